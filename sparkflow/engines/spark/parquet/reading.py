"""Reading one task's row groups, a few megabytes at a time."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

import pyarrow as pa

from sparkflow.arrays.columns.batches import batch_of, filler
from sparkflow.engines.spark.parquet import int96, sizing
from sparkflow.engines.spark.parquet.conditions import Alternatives, passing
from sparkflow.engines.spark.parquet.files import CAN_BUFFER, File, parse_footer

if TYPE_CHECKING:
    from pyarrow.parquet import FileMetaData, ParquetFile

_BUFFER_BYTES = 32 * 2**20  # of all the columns that are being read from a remote file
_LEAST_BUFFER, _MOST_BUFFER = 2**16, 4 * 2**20


def parquet_file(opened: pa.NativeFile, metadata: FileMetaData, buffer: int = 0) -> ParquetFile:
    """With a buffer, the reader holds a page of each column at a time, and not a row group."""
    from pyarrow.parquet import ParquetFile

    return ParquetFile(
        opened,
        metadata=metadata,
        buffer_size=buffer if CAN_BUFFER else 0,
        pre_buffer=False,
        coerce_int96_timestamp_unit="us",
        page_checksum_verification=True,
    )


@dataclass(frozen=True)
class Piece:
    """Some row groups of a file."""

    file: File
    groups: tuple[int, ...]
    values: dict[str, pa.Array]  # one row of each Hive partition column
    passed: tuple[int, ...]  # the filter's alternatives that those values pass

    def read(
        self, fields: Sequence[pa.Field], alternatives: Alternatives, block: int
    ) -> Iterator[pa.RecordBatch]:
        """The rows that pass, a whole number of blocks of `block` rows at a time where they fit."""
        for _, batch, passes in self.unfiltered(fields, alternatives, block, self.file.starts[-1]):
            yield batch if passes is None else batch.filter(passes)

    def unfiltered(
        self, fields: Sequence[pa.Field], alternatives: Alternatives, block: int, stop: int
    ) -> Iterator[tuple[int, pa.RecordBatch, pa.Array | None]]:
        """The batches that start before the file's row `stop`.

        Each comes with the number of its first row, and with which rows pass unless all do.
        """
        own = [alternatives[number] for number in self.passed]
        own = own if all(own) else []  # an alternative with nothing left to test passes every row
        tested = [condition.field for conditions in own for condition in conditions]
        needed = {field.name: field for field in [*tested, *fields]}
        share = min(_BUFFER_BYTES // max(len(needed), 1), _MOST_BUFFER)
        buffer = 0 if self.file.uri.startswith("file:") else share  # each read there is a request
        with self.file.opened() as (opened, footer):
            wanted = [field for field in needed.values() if field.name not in self.values]
            stored = _Stored(opened, footer, max(buffer, _LEAST_BUFFER), self.groups, wanted)
            for group in self.groups:
                first = self.file.starts[group]
                for rows, columns in stored.batches(group, block):
                    if first >= stop:
                        break
                    for field in needed.values():
                        if field.name not in columns:
                            columns[field.name] = self._constant(field, rows)
                    batch = batch_of([columns[field.name] for field in fields] or [filler(rows)])
                    yield first, batch, passing(own, columns) if own else None
                    first += rows

    def _constant(self, field: pa.Field, rows: int) -> pa.Array:
        if field.name not in self.values:
            return pa.nulls(rows, field.type)
        repeated: pa.Array = pa.repeat(self.values[field.name][0], rows)
        return repeated.cast(field.type)


class _Stored:
    """Those of some columns that an open file has."""

    def __init__(
        self,
        opened: pa.NativeFile,
        footer: bytes,
        buffer: int,
        groups: Sequence[int],
        wanted: list[pa.Field],
    ) -> None:
        self._opened, self._metadata = opened, parse_footer(footer)
        self._reader = parquet_file(opened, self._metadata, buffer)
        present = set(self._reader.schema_arrow.names)
        self._fields = [field for field in wanted if field.name in present]
        varying = [field for field in self._fields if not pa.types.is_primitive(field.type)]
        times = [field for field in self._fields if pa.types.is_timestamp(field.type)]
        self._fixed, self._varying = len(self._fields) - len(varying), self._leaves(varying)
        raw = int96.unproved(opened, self._metadata, groups, self._varying + self._leaves(times))
        self._convert = int96.converted if raw else as_type
        if raw:
            declared = parse_footer(int96.as_bytes(footer, self._metadata, raw))
            self._reader = parquet_file(opened, declared, buffer)

    def _leaves(self, fields: list[pa.Field]) -> list[int]:
        schema, tops = self._metadata.schema, {field.name.partition(".")[0] for field in fields}
        every = range(len(schema) if tops else 0)
        return [n for n in every if schema.column(n).path.partition(".")[0] in tops]

    def batches(self, group: int, block: int) -> Iterator[tuple[int, dict[str, pa.Array]]]:
        """A row group's columns in batches, each with its number of rows."""
        left = self._metadata.row_group(group).num_rows
        if not self._fields:
            yield from ((min(block, left - start), {}) for start in range(0, left, block))
            return
        sizes = sizing.sizes(self._opened, self._metadata, group, self._fixed, self._varying, block)
        for batch in sizes.gathered(self._reads(group, sizes.read)):
            left -= batch.num_rows
            columns = zip(self._fields, batch.columns, strict=True)
            yield batch.num_rows, {field.name: column for field, column in columns}
        if left:
            raise pa.ArrowInvalid(f"row group {group} lacks rows that the footer promises")

    def _reads(self, group: int, rows: int) -> Iterator[pa.RecordBatch]:
        names = [field.name for field in self._fields]
        return map(self._typed, self._reader.iter_batches(rows, [group], names, use_threads=False))

    def _typed(self, read: pa.RecordBatch) -> pa.RecordBatch:
        return batch_of([self._convert(read.column(f.name), f.type) for f in self._fields])


def as_type(column: pa.Array, kind: pa.DataType) -> pa.Array:
    """A column in a type that has the same values."""
    return column if column.type == kind else column.cast(kind)
