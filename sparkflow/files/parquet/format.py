"""How the columns of a frame are stored. The driver decides it, before any work."""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace

import pyarrow as pa
import pyspark
from pyspark.sql.types import StructField, StructType

from sparkflow.errors import BadTypeError, BadValueError
from sparkflow.files.manifest import Fields
from sparkflow.files.outputs.contents import Dataset
from sparkflow.files.outputs.data_file import DataFile
from sparkflow.files.parquet.columns import Storage
from sparkflow.files.parquet.file import Layout
from sparkflow.files.parquet.folders import Level

# Spark's names and pyarrow's. Spark has no library for Brotli or LZO, so it could not read those.
_CODECS = {
    **{name: name for name in ("snappy", "zstd", "gzip", "lz4", "none")},
    "lz4_raw": "lz4",
    "lz4raw": "lz4",
    "uncompressed": "none",
}


@dataclass(frozen=True)
class Format:
    """All that a task needs to write the files of one folder."""

    schema: Fields  # as Spark's JSON
    partition_by: tuple[int, ...]
    levels: tuple[Level, ...]  # for those columns
    whole: Layout  # of a file with every column
    data: Layout  # of one without the partition columns

    @classmethod
    def of(
        cls,
        fields: Sequence[StructField],
        partition_by: Sequence[int],
        compression: str,
        *,
        zone: str,
        case_sensitive: bool,
        release: str = pyspark.__version__,
        ansi: bool | None = None,
    ) -> Format:
        """The format for some columns, of which those at `partition_by` name folders.

        The keywords describe the Spark session. `ansi` is by default what it is in that release.
        Raises for all that cannot be written, or that Spark could not read back.
        """
        codec = _codec(compression)
        storage = Storage(tuple(map(int, re.findall(r"\d+", release)[:2])), case_sensitive)
        storage.check_names((field.name for field in fields), "the frame")
        storage.check_names((fields[place].name for place in partition_by), "partition_by")
        stored = list(map(storage.field, fields))
        ansi = storage.release >= (4,) if ansi is None else ansi
        levels = tuple(Level.of(fields[n], stored[n].type, zone, ansi) for n in partition_by)
        kept = [place for place in range(len(fields)) if place not in partition_by]
        if not kept:
            raise BadValueError(
                "a Parquet file needs a column, and the frame has none"
                + (" that is not in partition_by; leave one out of it" if fields else "; add one")
            )

        def layout(places: Sequence[int]) -> Layout:
            own = StructType([fields[place] for place in places])
            return Layout(pa.schema([stored[place] for place in places]), own.json(), codec)

        schema = StructType(list(fields)).jsonValue()
        return cls(schema, tuple(partition_by), levels, layout(range(len(fields))), layout(kept))

    def summed(self) -> Format:
        """The same, for files whose checksums are wanted."""
        return replace(self, data=replace(self.data, summed=True))

    def dataset(self, files: Sequence[DataFile]) -> Dataset:
        """The record of some files in this format."""
        return Dataset(self.schema, tuple(level.name for level in self.levels), tuple(files))


def _codec(compression: object) -> str:
    codec = _CODECS.get(compression.lower()) if isinstance(compression, str) else None
    if codec is None:
        error = BadValueError if isinstance(compression, str) else BadTypeError
        choices = ", ".join(map(repr, dict.fromkeys(_CODECS.values())))
        raise error(f"compression has to be one of {choices}, not {compression!r}")
    return codec
