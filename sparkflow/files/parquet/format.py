"""How the columns of a frame are stored."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from pyspark.sql.types import StructField, StructType

from sparkflow.errors import BadValueError
from sparkflow.files.outputs.contents import DataFile, Dataset


@dataclass(frozen=True)
class Format:
    """All that a task needs to write the files of one folder."""

    fields: tuple[StructField, ...]
    partition_by: tuple[int, ...]
    codec: str

    @classmethod
    def of(
        cls,
        fields: Sequence[StructField],
        partition_by: Sequence[int],
        compression: str,
        *,
        zone: str,
        case_sensitive: bool,
    ) -> Format:
        """The format for these columns."""
        if len(partition_by) == len(fields):
            raise BadValueError("no column is left for the files")
        return cls(tuple(fields), tuple(partition_by), compression.replace("uncompressed", "none"))

    def dataset(self, files: Sequence[DataFile]) -> Dataset:
        """The record of files in this format."""
        names = tuple(self.fields[place].name for place in self.partition_by)
        return Dataset(StructType(list(self.fields)).jsonValue(), names, tuple(files))
