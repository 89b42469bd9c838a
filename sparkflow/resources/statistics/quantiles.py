"""Quantiles by the KLL sketch of Karnin, Lang and Liberty (2016).

An entry is a value that stands for `2**level` values. A level that is over its capacity is sorted,
and a coin chooses whether its odd or its even values move up a level. The rest are dropped.
"""

from __future__ import annotations

import datetime
import hashlib
import math
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np
import pyarrow as pa

from sparkflow.arrays.arithmetic import Array
from sparkflow.arrays.columns.decode import objects
from sparkflow.arrays.columns.types import list_of
from sparkflow.resources.statistics import times
from sparkflow.resources.statistics.base import SAVED_TIMES, Entries, Statistic, present
from sparkflow.resources.statistics.inputs import ordered

EXTREME = -1  # the level of a copy of the smallest or the largest value, which has no weight
# Halving a level moves a rank by at most that level's weight. With capacities that shrink by 2/3
# from k, the squares of those moves add up to under (2n / k)**2, so by Hoeffding's inequality a
# rank is off by `error * n` with a probability under 2 * exp(-(error * k)**2 / 8), which is 0.9%.
_ERROR_TIMES_K = 6.6
_LEAST_CAPACITY = 8


@dataclass(frozen=True)
class QuantilesRule(Statistic):
    """A group is exact up to `k` values, and never has much over `4 * k` entries."""

    probabilities: tuple[float, ...]
    error: float
    name = "quantiles"
    saved_columns: ClassVar = {"value": None, "level": "int8"}
    singles = Statistic.singles | {datetime.date, datetime.datetime}
    saved_types = Statistic.saved_types + SAVED_TIMES

    @property
    def settings(self) -> dict[str, Any]:
        return {"error": self.error}

    @property
    def k(self) -> int:
        """The capacity of the two highest levels."""
        return math.ceil(_ERROR_TIMES_K / self.error)

    def checked(self, values: pa.Array, what: str) -> pa.Array:
        return ordered(values, what)

    def entries(self, values: pa.Array, lengths: Array) -> Entries:
        values, lengths = present(values, lengths)
        return Entries.of(lengths, value=values, level=np.zeros(len(values), np.int8))

    def compact(self, entries: Entries) -> Entries:
        return entries.shortened(self.k, self._halved)

    def _halved(self, entries: Entries) -> Entries:
        values, levels = entries["value"], entries["level"]
        new = levels == 0  # nearly all of them, so the other levels are sought among the rest
        old, old_levels = values[~new], levels[~new]
        held = [values[new], *(old[old_levels == n] for n in range(1, int(levels.max()) + 1))]
        count = sum(len(part) << level for level, part in enumerate(held))
        top = max(((count - 1) // self.k).bit_length(), len(held) - 1)  # it holds at most k
        held += [values[:0]] * (top + 1 - len(held))
        rising = values[:0]
        for level, own in enumerate(held):
            capacity = max(self.k * (2 / 3) ** (top - 1 - level), _LEAST_CAPACITY)
            if level == top or len(own) + len(rising) <= capacity:
                held[level], rising = np.concatenate([own, rising]), values[:0]
                continue
            own = np.sort(own)
            if len(rising):
                own = np.sort(np.concatenate([own, rising]), kind="stable")  # merges the two runs
            odd = len(own) % 2
            held[level], rising = own[:odd], own[odd + _coin(own, count, level) :: 2]
        held.insert(0, np.array([values.min(), values.max()]))
        sizes = list(map(len, held))
        kept = np.repeat(np.arange(EXTREME, top + 1, dtype=np.int8), sizes)
        halved = Entries.of(np.array([sum(sizes)]), value=np.concatenate(held), level=kept)
        return halved.as_times(entries.kind, "value")

    def results(self, entries: Entries) -> pa.Array:
        found, filled = quantiles(entries, np.array(self.probabilities)), entries.lengths > 0
        offsets = pa.array(np.append(0, np.cumsum(filled)) * len(self.probabilities), pa.int32())
        items = times.of_ticks(pa.array(found.reshape(-1)), entries.kind)
        return pa.ListArray.from_arrays(offsets, items, list_of(items.type), mask=pa.array(~filled))

    def value(self, entries: Entries) -> Array:
        return quantiles_of_one(entries, np.array(self.probabilities))


def _coin(values: Array, count: int, level: int) -> int:
    """A toss that depends on the data alone, so that the same merges give the same result."""
    sample = values[:: len(values) // 64 + 1].tobytes()
    return hashlib.blake2b(sample + f"{count} {level} {len(values)}".encode()).digest()[0] & 1


def _sorted(entries: Entries) -> tuple[Array, Array]:
    """Each group's values in order, and the weight before each of them and after the last."""
    values, levels = entries["value"], entries["level"].astype(np.int64)
    order = np.lexsort((values, entries.groups))
    weights = np.where(levels == EXTREME, 0, 1 << np.maximum(levels, 0))
    return values[order], np.append(0, np.cumsum(weights[order]))


def quantiles(entries: Entries, probabilities: Array) -> Array:
    """For each group that has values, the least one that these shares of them do not exceed."""
    values, before = _sorted(entries)
    filled = entries.lengths > 0
    first, end = entries.starts[filled, None], np.cumsum(entries.lengths)[filled, None]
    # 0.07 * 100 is a little over 7 as a float, and has to give the seventh value.
    ranks = np.ceil((before[end] - before[first]) * probabilities * (1 - 2**-50))
    places = np.searchsorted(before, before[first] + ranks.astype(np.int64)) - 1
    return np.asarray(values[np.where(probabilities == 1, end - 1, np.maximum(places, first))])


def quantiles_of_one(entries: Entries, probabilities: Array) -> Array:
    """`quantiles` for a single group, shaped like `probabilities`. NaN if it has no values."""
    if not len(entries.rows):
        return np.full(probabilities.shape, np.nan)
    found = quantiles(entries, probabilities.reshape(-1)).reshape(-1)
    if times.is_time(entries.kind):
        found = objects(times.listed(times.of_ticks(pa.array(found), entries.kind)))
    return found.reshape(probabilities.shape)


def distribution(entries: Entries) -> tuple[Array, Array]:
    """A single group's different values in order, and how many values each stands for."""
    values, before = _sorted(entries)
    different, firsts = np.unique(values, return_index=True)
    return different, np.diff(before[np.append(firsts, len(values))])


def ranks_of_one(entries: Entries, points: Array) -> Array:
    """The share of a single group's values that are at most each point."""
    if not len(entries.rows):
        return np.full(points.shape, np.nan)
    values, before = _sorted(entries)
    shares = before[np.searchsorted(values, points, side="right")] / before[-1]
    return np.where(np.isnan(points), np.nan, shares)
