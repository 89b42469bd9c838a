"""Whether pyarrow reads a column of a file as Spark does. Whatever is not listed here does not."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING

import pyarrow as pa

from sparkflow.arrays.columns.types import describe
from sparkflow.engines.spark.parquet.pages import HADOOP_LZ4

if TYPE_CHECKING:
    from pyarrow.parquet import ColumnChunkMetaData, FileMetaData, Statistics

_CODECS = {"UNCOMPRESSED", "SNAPPY", "GZIP", "ZSTD", "LZ4", "LZ4_RAW", HADOOP_LZ4}
_SAME = {  # what a file has, and what Spark makes of the same values
    (pa.uint8(), pa.int16()),
    (pa.uint16(), pa.int32()),
    (pa.uint32(), pa.int64()),
    (pa.uint64(), pa.decimal128(20, 0)),
    (pa.int64(), pa.duration("us")),
    (pa.timestamp("ms"), pa.timestamp("us")),
    (pa.timestamp("ms", "UTC"), pa.timestamp("us", "UTC")),
}
# From these on, Spark's legacy calendar and the Gregorian one agree.
_FIRST_DAY, _FIRST_SECOND = -141_427, -2_208_988_800
_PER_SECOND = {"ms": 10**3, "us": 10**6}

Bound = int | float | bytes


@dataclass(frozen=True)
class Calendars:
    """Spark's settings for the dates and times of a file."""

    corrected: bool  # whether those that Spark did not write are taken as they are
    shifts_int96: bool


class _MismatchError(Exception):
    """Why a column has to be read by the JVM."""


@dataclass(frozen=True)
class _Leaf:
    path: str
    found: pa.DataType
    wanted: pa.DataType


def _leaves(found: pa.Field, wanted: pa.Field, path: str) -> Iterator[_Leaf]:
    """The values inside a column, with the paths that the standard nesting gives them."""
    own, kind = found.type, wanted.type
    if found.nullable and not wanted.nullable:
        raise _MismatchError("may hold a null where Spark's type has none")
    if pa.types.is_map(own) and pa.types.is_map(kind):
        yield from _leaves(own.key_field, kind.key_field, f"{path}.key_value.key")
        yield from _leaves(own.item_field, kind.item_field, f"{path}.key_value.value")
    elif pa.types.is_list(own) and pa.types.is_list(kind):
        name = "item" if own.value_field.name == "item" else "element"
        yield from _leaves(own.value_field, kind.value_field, f"{path}.list.{name}")
    elif pa.types.is_struct(own) and pa.types.is_struct(kind) and own.names == kind.names:
        for part, wanted_part in zip(own, kind, strict=True):
            yield from _leaves(part, wanted_part, f"{path}.{part.name}")
    else:
        yield _Leaf(path, own, kind)


def _usual(path: str) -> str:
    """deltalake has another name for the pairs of a map, which means the same to every reader."""
    return path.replace(".entries.", ".key_value.")


class Footer:
    """One file's columns, compared with those of Spark's frame.

    `ordered` is whether it gives the order of its statistics. `reads_lz4` judges a chunk in
    Hadoop's LZ4.
    """

    def __init__(
        self,
        metadata: FileMetaData,
        schema: pa.Schema,
        calendars: Calendars,
        reads_lz4: Callable[[ColumnChunkMetaData], bool],
        *,
        ordered: bool,
    ) -> None:
        self._metadata, self._schema, self._calendars = metadata, schema, calendars
        self._reads_lz4, self._ordered = reads_lz4, ordered
        self._writer: str = metadata.created_by
        self._groups = [metadata.row_group(n) for n in range(metadata.num_row_groups)]
        self._notes: dict[bytes, bytes] = metadata.metadata or {}
        self._spellings: dict[str, list[str]] = {}
        for name in schema.names:
            self._spellings.setdefault(name.lower(), []).append(name)
        self._paths: dict[str, list[tuple[str, int]]] = {}  # by what stands before the first dot
        for number in range(metadata.num_columns):
            path = metadata.schema.column(number).path
            self._paths.setdefault(path.partition(".")[0], []).append((path, number))

    def doubt(self, field: pa.Field) -> str | None:
        """Why pyarrow may not give Spark's values for a column. One that is absent is all null."""
        spellings = self._spellings.get(field.name.lower())
        if spellings is None:
            return None
        if spellings != [field.name]:
            return f"is spelled {' and '.join(map(repr, spellings))}"
        try:
            leaves = list(_leaves(self._schema.field(field.name), field, field.name))
            stored = self._stored(field.name)
            for leaf, (_, number) in zip(leaves, stored, strict=False):
                self._check(leaf, number)
        except _MismatchError as mismatch:
            return str(mismatch)
        if [_usual(path) for path, _ in stored] != [_usual(leaf.path) for leaf in leaves]:
            return "is nested in an old or ambiguous way"
        return None

    def _stored(self, name: str) -> list[tuple[str, int]]:
        """The leaves that pyarrow reads when it is asked for a name."""
        near = self._paths.get(name.partition(".")[0], [])
        return [(path, number) for path, number in near if f"{path}.".startswith(f"{name}.")]

    def _check(self, leaf: _Leaf, number: int) -> None:
        own, kind = leaf.found, leaf.wanted
        chunks = [group.column(number) for group in self._groups]
        if codecs := {chunk.compression for chunk in chunks} - _CODECS:
            raise _MismatchError(f"is compressed with {codecs.pop()}")
        if not all(self._reads_lz4(chunk) for chunk in chunks if chunk.compression == HADOOP_LZ4):
            raise _MismatchError("is in Hadoop's LZ4, whose large pages pyarrow may not read")
        if self._writer.startswith("DuckDB") and any(map(self._has_wide_steps, chunks)):
            raise _MismatchError("has differences of 33 bits, which pyarrow does not read")
        if self._metadata.schema.column(number).physical_type == "INT96":
            by_spark = self._writer.startswith("parquet-mr")
            modern = by_spark and self._is_gregorian(b"3.1.0", b"INT96", otherwise=False)
            if not modern or self._calendars.shifts_int96 or kind != pa.timestamp("us", "UTC"):
                raise _MismatchError("has INT96 timestamps, whose calendar or zone is in doubt")
            return
        padded = pa.types.is_fixed_size_binary(own) and not pa.types.is_decimal(own)
        same = own == kind or (own, kind) in _SAME or (padded and kind == pa.binary())
        if not same or pa.types.is_null(own) or pa.types.is_time(own):
            raise _MismatchError(f"is {own}, which Spark reads as {describe(kind)}")
        if pa.types.is_date(own) or pa.types.is_timestamp(own):
            first = _FIRST_DAY if pa.types.is_date(own) else _FIRST_SECOND * _PER_SECOND[own.unit]
            gregorian = self._is_gregorian(b"3.0.0", b"DateTime", self._calendars.corrected)
            if not (gregorian or all(self._starts_from(chunk, first) for chunk in chunks)):
                raise _MismatchError("may hold old dates, which Spark moves to another calendar")

    def _is_gregorian(self, since: bytes, kind: bytes, otherwise: bool) -> bool:
        """Whether Spark takes a file's dates as they are. It compares versions as text, too."""
        version = self._notes.get(b"org.apache.spark.version")
        if version is None:
            return otherwise
        return version >= since and b"org.apache.spark.legacy" + kind not in self._notes

    def bounds(self, name: str, group: int) -> tuple[Bound, Bound] | None:
        """The least and greatest value of a flat column in a row group, NaN apart, if known.

        A date is in days, a timestamp in microseconds, and a string in bytes.
        """
        if name not in self._spellings.get(name.lower(), ()):
            return None
        kind = self._schema.field(name).type
        if pa.types.is_unsigned_integer(kind) or pa.types.is_decimal(kind):
            return None
        found = self._statistics(self._groups[group].column(self._stored(name)[0][1]))
        if found is None or not found.has_min_max:
            return None
        if pa.types.is_timestamp(kind) and kind.unit == "ms":
            return found.min_raw * 1000, found.max_raw * 1000
        return found.min_raw, found.max_raw

    def has_foreign_index(self, name: str, group: int) -> bool:
        """Whether a flat column has statistics by page, from another writer than Spark's own."""
        chunk = self._groups[group].column(self._stored(name)[0][1])
        return bool(chunk.has_column_index) and not self._writer.startswith("parquet-mr")

    def _statistics(self, chunk: ColumnChunkMetaData) -> Statistics | None:
        """A chunk's statistics, if they can be trusted."""
        # A writer may cut those of fixed binary short, and pyarrow then ends the process.
        if chunk.physical_type in ("INT96", "FIXED_LEN_BYTE_ARRAY"):
            return None
        if chunk.physical_type == "BYTE_ARRAY" and not self._ordered:
            return None
        if self._writer.startswith("fastparquet") and chunk.has_dictionary_page:
            return None  # they follow the order of pandas' categories
        return chunk.statistics

    def _starts_from(self, chunk: ColumnChunkMetaData, first: int) -> bool:
        found = self._statistics(chunk)
        if found is None:
            return not chunk.num_values
        return bool(
            found.min_raw >= first if found.has_min_max else found.null_count == chunk.num_values
        )

    def _has_wide_steps(self, chunk: ColumnChunkMetaData) -> bool:
        """DuckDB does not wrap the differences between 32-bit values, as the format says to."""
        if chunk.physical_type != "INT32" or "DELTA_BINARY_PACKED" not in chunk.encodings:
            return False
        found = self._statistics(chunk)
        return not (found and found.has_min_max and 0 <= found.max_raw - found.min_raw < 2**31)
