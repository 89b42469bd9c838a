"""A uniform sample: each value draws a priority, and those with the `k` lowest stay.

So samples merge in any order to the same result. A seeded draw depends on the seed, the block's
place and the block's values, so no two blocks of a job share their priorities, and an attempt that
Spark repeats draws the same ones.
"""

from __future__ import annotations

import datetime
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, ClassVar

import numpy as np
import pyarrow as pa

from sparkflow.arrays.arithmetic import Array
from sparkflow.arrays.columns import frames, infer
from sparkflow.arrays.columns.checksum import checksum
from sparkflow.arrays.columns.encode import block_to_arrow, rows_to_arrow
from sparkflow.arrays.columns.types import by_name, is_vector, list_of, normal
from sparkflow.arrays.columns.vectors import is_ml_vector, to_ml_vectors
from sparkflow.errors import BadValueError, CastError
from sparkflow.resources.statistics import times
from sparkflow.resources.statistics.base import Entries, Statistic, present
from sparkflow.resources.statistics.inputs import to_column

_OWN_COLUMNS = [pa.field("priority", pa.float64()), pa.field("seen", pa.int64())]


@dataclass(frozen=True)
class SampleRule(Statistic):
    """A group has at most `k` entries. Its `seen` column adds up to how many values it has had."""

    k: int
    seed: int | None
    name = "sample"
    singles = Statistic.singles | {str, bytes, datetime.date, datetime.datetime, dict}
    saved_columns: ClassVar = {"stream": None}
    saved_types = ("bytes",)

    @property
    def settings(self) -> dict[str, Any]:
        return {"k": self.k}

    def at(self, *place: int) -> SampleRule:
        return _Placed(self.k, self.seed, place)

    def progress(self, entries: Entries) -> int:
        return int(entries["seen"].sum())

    def column_of(self, values: Any, what: str) -> pa.Array:
        if frames.is_table(values):
            names = frames.names(values)
            values = {name: frames.column(values, place) for place, name in enumerate(names)}
        if isinstance(values := by_name(values), Mapping):
            if values and all(map(_is_block, values.values())):
                return _rows_of_blocks(values, what)
            values = [values]
        if isinstance(values, list) and any(isinstance(by_name(row), Mapping) for row in values):
            return rows_to_arrow(values, infer.rows_type(values, what), what)
        return to_column(values, what)

    def parse(self, column: pa.Array, bounds: Array, what: str) -> tuple[pa.Array, Array]:
        """Each row is one value, whatever its type."""
        kind = pa.int64() if pa.types.is_null(column.type) else normal(column.type)
        return column if column.type == kind else block_to_arrow(column, kind, what), bounds

    def entries(self, values: pa.Array, lengths: Array) -> Entries:
        values, lengths = present(values, lengths)
        priorities, seen = self._generator(values).random(len(values)), np.ones(len(values), "i8")
        return Entries.of(lengths, value=values, priority=priorities, seen=seen)

    def _generator(self, values: pa.Array) -> np.random.Generator:
        return np.random.default_rng()

    def merged(self, parts: Sequence[Entries], what: str) -> Entries:
        """One row's null has no type, so the parts take the type that holds them all."""
        filled = [part for part in parts if len(part.rows)]
        kinds = {part.kind for part in filled}
        if len(kinds) > 1:
            try:
                kind = infer.common(kinds, what)
                parts = [_retyped(part, kind, what) for part in filled]
            except CastError:
                names = " and ".join(sorted(map(str, kinds)))
                raise CastError(
                    f"{what} was given values of the types {names}; convert them to one type"
                ) from None
        return super().merged(parts, what)

    def compact(self, entries: Entries) -> Entries:
        if not len(entries.rows):
            return entries
        priorities, groups, lengths = entries["priority"], entries.groups, entries.lengths
        if len(lengths) == 1 and lengths[0] > self.k:
            kept = np.argpartition(priorities, self.k)[: self.k]
            kept = kept[np.argsort(priorities[kept])]
        else:
            kept = np.lexsort((priorities, groups))
            kept = kept[np.arange(len(kept)) - entries.starts[groups] < self.k]
        seen, values = np.zeros(len(kept), np.int64), entries.rows.column("value").take(kept)
        filled, lengths = lengths > 0, np.minimum(lengths, self.k)
        firsts = (np.cumsum(lengths) - lengths)[filled]
        seen[firsts] = np.add.reduceat(entries["seen"], entries.starts[filled])
        return Entries.of(lengths, value=values, priority=priorities[kept], seen=seen)

    def results(self, entries: Entries) -> pa.Array:
        offsets = pa.array(np.append(0, np.cumsum(entries.lengths)), pa.int32())
        return pa.ListArray.from_arrays(offsets, entries.rows.column(0), list_of(entries.kind))

    def value(self, entries: Entries) -> list[Any]:
        values = entries.rows.column("value")
        return to_ml_vectors(values) if is_vector(values.type) else times.listed(values)

    def to_saved(self, entries: Entries) -> Entries:
        """A dataset holds neither nulls nor nested types, so its one cell is an Arrow stream."""
        sink = pa.BufferOutputStream()
        with pa.ipc.new_stream(sink, entries.rows.schema) as writer:
            writer.write_batch(entries.rows)
        streams = [sink.getvalue().to_pybytes()] if len(entries.rows) else []
        return Entries.of(np.array([len(streams)]), stream=pa.array(streams, pa.binary()))

    def from_saved(self, entries: Entries, what: str) -> Entries:
        (stream,) = entries.rows.column("stream").to_pylist()
        (rows,) = pa.ipc.open_stream(stream)
        rows.validate(full=True)
        own = rows.columns[1:]
        if list(rows.schema)[1:] != _OWN_COLUMNS or any(column.null_count for column in own):
            raise ValueError(f"{what} has the columns {rows.schema.names}, which no sample has")
        return self.compact(Entries(rows, np.array([len(rows)])))


@dataclass(frozen=True)
class _Placed(SampleRule):
    """The rule for one block."""

    place: tuple[int, ...]

    def _generator(self, values: pa.Array) -> np.random.Generator:
        if self.seed is None:
            return np.random.default_rng()
        words = np.array([*self.place, checksum([values])], np.uint64).view(np.uint32)
        return np.random.default_rng([*words.tolist(), self.seed])


def _is_block(value: Any) -> bool:
    single = isinstance(value, str | bytes | bytearray | Mapping | tuple | pa.Scalar)
    sized = hasattr(value, "__len__") and getattr(value, "ndim", 1) > 0
    return sized and not (single or is_ml_vector(value))


def _rows_of_blocks(blocks: Mapping[Any, Any], what: str) -> pa.Array:
    columns = [to_column(block, what) for block in blocks.values()]
    if len(set(map(len, columns))) > 1:
        raise BadValueError(
            f"{what} was given columns of the lengths {sorted(set(map(len, columns)))}; expected "
            "one length. To give one row whose values are all arrays, put its dict in a list"
        )
    return pa.StructArray.from_arrays(columns, list(map(str, blocks)))


def _retyped(entries: Entries, kind: pa.DataType, what: str) -> Entries:
    values = block_to_arrow(entries.rows.column(0), kind, what)
    return replace(entries, rows=entries.rows.set_column(0, "value", values))
