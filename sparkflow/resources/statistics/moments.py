"""Counts, means and variances, merged as in Chan, Golub and LeVeque (1979).

A mean is kept as `origin + rest`, where `origin` is a float close to it. Deviations are taken from
the origin first, which is exact for values near it, so a large offset costs no digits.
"""

from __future__ import annotations

import datetime
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np
import pyarrow as pa

from sparkflow.arrays.arithmetic import Array
from sparkflow.arrays.columns.decode import fit, to_block
from sparkflow.arrays.columns.types import is_vector, list_of
from sparkflow.arrays.keys.casting import is_list, null_mask
from sparkflow.arrays.keys.ragged import depth
from sparkflow.errors import BadValueError
from sparkflow.resources.statistics import times
from sparkflow.resources.statistics.base import SAVED_TIMES, Entries, Statistic, present
from sparkflow.resources.statistics.inputs import (
    flattened,
    numbers,
    ordered,
    to_column,
    with_elements,
)
from sparkflow.state.combiners.ufuncs import Max, Min, Sum

_LOW_BITS = 2**11 - 1  # an int64 without these is exactly a float
_SCALE = 2.0**64  # a total that is divided by this cannot overflow
_COLUMNS: dict[str, str | None] = {
    **dict.fromkeys(["min", "max"]),
    **dict.fromkeys(["count", "nulls"], "int64"),
    **dict.fromkeys(["origin", "rest", "squares"], "float64"),
}


@dataclass(frozen=True)
class MomentsRule(Statistic):
    """A group has an entry for each element of `shape`, or none before its first value."""

    shape: tuple[int, ...]
    name = "moments"
    singles = Statistic.singles | {datetime.date, datetime.datetime}
    saved_columns: ClassVar = _COLUMNS
    saved_types = Statistic.saved_types + SAVED_TIMES

    @property
    def settings(self) -> dict[str, Any]:
        return {"shape": list(self.shape)}

    @property
    def value_shape(self) -> tuple[int, ...]:
        return self.shape

    def from_saved(self, entries: Entries, what: str) -> Entries:
        if len(entries.rows) != self.width:
            raise ValueError(f"{what} has {len(entries.rows):,} entries, which is not its shape")
        return entries

    def column_of(self, values: Any, what: str) -> pa.Array:
        column, listed = to_column(values, what), not isinstance(values, pa.Array | pa.ChunkedArray)
        if not self.shape or is_vector(column.type) or depth(column) != len(self.shape):
            return column
        if pa.types.is_null(column.type) and not (listed and (len(column),) == self.shape):
            return column
        return pa.ListArray.from_arrays([0, len(column)], column) if len(column) else column[:0]

    def parse(self, column: pa.Array, bounds: Array, what: str) -> tuple[pa.Array, Array]:
        values, _ = flattened(column, bounds[:0], what)
        values = (numbers if self.shape else ordered)(values, what)
        nested = is_list(column.type) or is_vector(column.type)
        if pa.types.is_null(column.type):
            return pa.nulls(len(column) * self.width, values.type), bounds * self.width
        if nested != bool(self.shape):
            found = "arrays" if nested else "single numbers"
            raise BadValueError(
                f"{what} was given {found}, but takes values of shape {self.shape}; declare "
                "sf.Moments(shape=...) with the shape of one value"
            )
        if nested:
            column = column if is_vector(column.type) else with_elements(column, values)
            block = to_block(column, f"what {what} was given", self.shape, masked=True)
            fit(block.shape[1:], self.shape, what)
            values = pa.array(np.asarray(block).ravel(), mask=np.ma.getmaskarray(block).ravel())
        return values, bounds * self.width

    def entries(self, values: pa.Array, lengths: Array) -> Entries:
        return self._of_numbers(times.ticks(values), lengths).as_times(values.type, "min", "max")

    def _of_numbers(self, values: pa.Array, lengths: Array) -> Entries:
        if len(lengths) == self.width == 1 and (usual := _of_one_group(values, lengths)):
            return usual
        data = (values.fill_null(0) if values.null_count else values).to_numpy()
        missing = null_mask(values)
        if data.dtype.kind == "f":
            missing |= np.isnan(data)
            origin, rest = np.where(missing, 0, data) if missing.any() else data, np.zeros(1)
        else:
            origin = data.astype(float)
            rest = (data & ~_LOW_BITS) - origin + (data & _LOW_BITS)  # what that rounded away
        return self._pooled(lengths, data, data, ~missing, missing, origin, rest, np.zeros(1))

    def compact(self, entries: Entries) -> Entries:
        if (entries.lengths <= self.width).all():
            return entries
        pooled = self._pooled(entries.lengths, *(entries[name] for name in _COLUMNS))
        return pooled.as_times(entries.kind, "min", "max")

    def merged(self, parts: Sequence[Entries], what: str) -> Entries:
        """A part that has had only nulls was not told that they stood for times."""
        for kind in {part.kind for part in parts if times.is_time(part.kind)}:
            parts = [p if p["count"].any() else p.as_times(kind, "min", "max") for p in parts]
        return super().merged(parts, what)

    def _pooled(self, lengths: Array, *columns: Array) -> Entries:
        """Each group's entries as one for each element. A column may be one number for all."""
        size = len(columns[0])
        shaped = (np.broadcast_to(part, size).reshape(-1, self.width) for part in columns)
        low, high, count, nulls, origin, rest, squares = shaped
        rows = lengths[lengths > 0] // self.width
        starts = np.cumsum(rows) - rows

        def total(part: Array) -> Array:
            return Sum().merge_runs([part], starts, "")[0]

        def each(part: Array) -> Array:
            return part if len(part) == 1 else np.repeat(part, rows, axis=0)

        def seen(part: Array, otherwise: float) -> Array:
            return part if complete else np.where(count > 0, part, otherwise)

        complete, count = bool(count.all()), count.astype(float)
        most = np.inf if low.dtype.kind == "f" else 2**63 - 1
        counts = total(count)
        divisor, filled = np.maximum(counts, 1), counts > 0
        low = np.where(filled, Min().merge_runs([seen(low, most)], starts, "")[0], 0)
        high = np.where(filled, Max().merge_runs([seen(high, -most - 1)], starts, "")[0], 0)
        with np.errstate(all="ignore"):
            near = np.clip(total(origin / _SCALE * count) / divisor * _SCALE, low, high)
            deviations = seen(origin - each(near) + rest, 0)
            rest = total(deviations * count) / divisor
            deviations -= each(rest)
            squares = total(squares + deviations**2 * count)
        rest[~np.isfinite(rest)] = 0
        skipped = total(nulls.astype(float))
        pooled = low, high, counts.astype(np.int64), skipped.astype(np.int64), near, rest, squares
        flat = {name: part.reshape(-1) for name, part in zip(_COLUMNS, pooled, strict=True)}
        return Entries.of(np.minimum(lengths, self.width), **flat)

    def _parts(self, entries: Entries) -> dict[str, tuple[Array, Array]]:
        """Each part of the result, and where it is unknown."""
        count, is_time = entries["count"], times.is_time(entries.kind)
        return {
            "count": (count, count < 0),
            "nulls": (entries["nulls"], count < 0),
            "mean": (entries["origin"] + entries["rest"], (count < 1) | is_time),
            "variance": (entries["squares"] / np.maximum(count - 1, 1), (count < 2) | is_time),
            "min": (entries["min"], count < 1),
            "max": (entries["max"], count < 1),
        }

    def results(self, entries: Entries) -> pa.Array:
        columns = {}
        for name, (part, unknown) in self._parts(entries).items():
            column = pa.array(part, mask=unknown)
            column = times.of_ticks(column, entries.kind) if name in ("min", "max") else column
            for size in reversed(self.shape):
                offsets = pa.array(np.arange(0, len(column) + 1, size), pa.int32())
                column = pa.ListArray.from_arrays(offsets, column, list_of(column.type))
            columns[name] = column
        return pa.StructArray.from_arrays(list(columns.values()), list(columns))

    def value(self, entries: Entries) -> dict[str, Any]:
        if not len(entries.rows):
            zeros = dict.fromkeys(_COLUMNS, np.zeros(self.width, np.int64))
            entries = Entries.of(np.array([self.width]), **zeros)
        found = {}
        for name, (part, unknown) in self._parts(entries).items():
            part = np.where(unknown, np.nan, part) if unknown.any() else part.copy()
            found[name] = part.reshape(self.shape) if self.shape else part.item()
        if times.is_time(entries.kind) and found["count"]:
            found |= {name: times.listed(entries.rows.column(name))[0] for name in ("min", "max")}
        return found


def _of_one_group(values: pa.Array, lengths: Array) -> Entries | None:
    """`MomentsRule.entries` in fewer passes. None if there are no values, or some are huge."""
    data = present(values, lengths)[0].to_numpy()
    if not len(data):
        return None
    low, high = data.min(), data.max()
    if not -(2**53) < low <= high < 2**53:
        return None
    origin = np.clip(data.mean(), low, high)
    deviations = data - origin
    rest = deviations.mean()
    deviations -= rest
    squares = np.square(deviations, out=deviations).sum()
    row = low, high, len(data), len(values) - len(data), origin, rest, squares
    columns = {name: np.array([cell]) for name, cell in zip(_COLUMNS, row, strict=True)}
    return Entries.of(np.ones(1, np.int64), **columns)
