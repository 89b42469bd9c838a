"""What one commit of an output holds. docs/formats.md defines how it is stored."""

from __future__ import annotations

import itertools
from collections.abc import Mapping
from dataclasses import dataclass, field

from pyspark.sql.types import StructType

from sparkflow.errors import BadValueError
from sparkflow.files.batch_ids import Batches
from sparkflow.files.manifest import Entry, Fields
from sparkflow.files.outputs.data_file import DataFile
from sparkflow.files.outputs.pieces import Ledger


@dataclass(frozen=True)
class Dataset:
    """The Parquet files of one folder."""

    schema: Fields  # as Spark's JSON, with the partition columns where the frame had them
    partition_by: tuple[str, ...]
    files: tuple[DataFile, ...]

    @property
    def rows(self) -> int:
        """How many rows its files have."""
        return sum(file.rows for file in self.files)

    def require_same(self, new: Dataset, what: str, *, with_keys: bool = False) -> None:
        """Raise unless new files can join these. `with_keys` compares the partitions' types too."""
        if self.partition_by != new.partition_by:
            raise BadValueError(
                f"{what} has partition_by={list(self.partition_by)}, and this append has "
                f"{list(new.partition_by)}; pass the same, or use mode='overwrite'"
            )
        both = self._columns(with_keys), new._columns(with_keys)
        for old, own in itertools.zip_longest(*both, fillvalue="no more"):
            if old != own:
                raise BadValueError(
                    f"this append has other columns than {what}: {own} where that has {old}; give "
                    "it the same columns, types and order, or use mode='overwrite'"
                )

    def _columns(self, with_keys: bool) -> list[str]:
        """Those inside the files come first. Nullability and metadata may differ among files."""
        fields = StructType.fromJson(self.schema).fields
        keys = [each for key in self.partition_by for each in fields if each.name == key]
        chosen = [each for each in fields if each.name not in self.partition_by] + keys * with_keys
        return [f"{each.name!r} {each.dataType.simpleString()}" for each in chosen]


@dataclass(frozen=True)
class Contents:
    """The rows of a whole output, and the state that describes them."""

    data: Dataset
    quarantine: Dataset | None = None
    failed_rows: int = 0  # in both datasets
    batches: Batches = field(default_factory=Batches)
    state: Mapping[str, Entry] = field(default_factory=dict)  # by keyword, as in a checkpoint
    starts: Mapping[str, Entry] = field(default_factory=dict)  # the starting values of variables
    ledger: Ledger | None = None  # if an update made them
    profile: Entry | None = None

    @property
    def is_described(self) -> bool:
        """Whether it has a state or a profile, which would be wrong for any other rows."""
        return bool(self.state or self.profile)
