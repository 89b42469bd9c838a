"""The most frequent keys by Misra and Gries (1982), merged as in Agarwal and others (2012).

An entry has a key's `credit`, which is that algorithm's counter, and its `count`, which is all the
occurrences since the key was last dropped. The count is at least the credit and at most the truth,
so it is the better answer, and it is exact for a key that was never dropped.
"""

from __future__ import annotations

import datetime
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from sparkflow.arrays.arithmetic import Array, runs
from sparkflow.arrays.columns.types import is_number, list_of, normal
from sparkflow.resources.statistics import times
from sparkflow.resources.statistics.base import SAVED_TIMES, Entries, Statistic, present
from sparkflow.resources.statistics.inputs import numbers, wrong_type

_AS_THEY_ARE = pa.string(), pa.binary(), pa.bool_()
_SUMMED = "count", "credit", "error"


@dataclass(frozen=True)
class TopKRule(Statistic):
    """A group has at most `capacity` entries. Its error is the sum of their `error` column."""

    k: int
    capacity: int
    name = "top_k"
    singles = frozenset(
        {int, float, bool, str, bytes, datetime.date, datetime.datetime, type(None)}
    )
    saved_columns: ClassVar = {"key": None, "count": "int64", "credit": "int64", "error": "int64"}
    saved_types = "int64", "float64", "bool", "str", "bytes", *SAVED_TIMES

    @property
    def settings(self) -> dict[str, Any]:
        return {"capacity": self.capacity}

    def checked(self, values: pa.Array, what: str) -> pa.Array:
        if (kind := normal(values.type)) in _AS_THEY_ARE:
            return values.cast(kind)
        if times.is_time(kind):
            return times.whole_times(values, what)
        if not (is_number(kind) or pa.types.is_null(kind)):
            raise wrong_type(
                kind, what, "integers, floats, bools, strings, bytes, dates and timestamps"
            )
        values = numbers(values, what)
        return pc.add(values, 0.0) if pa.types.is_floating(kind) else values  # -0.0 is 0.0

    def entries(self, values: pa.Array, lengths: Array) -> Entries:
        keys, lengths = present(values, lengths)
        counts = np.ones(len(keys), np.int64)
        if len(lengths) == 1:
            keys, counted = keys.value_counts().flatten()
            counts, lengths = counted.to_numpy(), np.array([len(keys)])
        return Entries.of(lengths, key=keys, count=counts, credit=counts, error=0 * counts)

    def counted(self, keys: pa.Array, counts: Array) -> Entries:
        """The compact state of one group, from its different keys and how often each occurs."""
        lengths = np.array([len(keys)])
        entries = Entries.of(lengths, key=keys, count=counts, credit=counts, error=0 * counts)
        return entries.shortened(self.capacity, self._pruned)

    def compact(self, entries: Entries) -> Entries:
        if not len(entries.rows):
            return entries
        keys, groups = entries.rows.column("key"), entries.groups
        coded = keys.dictionary_encode()
        order, starts = runs(groups * len(coded.dictionary) + coded.indices.to_numpy())
        sums = {name: np.add.reduceat(entries[name][order], starts) for name in _SUMMED}
        lengths = np.bincount(groups[order[starts]], minlength=len(entries.lengths))
        summed = Entries.of(lengths, key=keys.take(order[starts]), **sums)
        return summed.shortened(self.capacity, self._pruned)

    def _pruned(self, entries: Entries) -> Entries:
        credits = entries["credit"]
        order = np.argpartition(-credits, self.capacity)
        kept, cut = order[: self.capacity], credits[order[self.capacity]]
        errors = np.zeros(self.capacity, np.int64)
        errors[0] = entries["error"].sum() + cut
        return Entries.of(
            np.array([self.capacity]),
            key=entries.rows.column("key").take(kept),
            count=entries["count"][kept],
            credit=credits[kept] - cut,
            error=errors,
        )

    def results(self, entries: Entries) -> pa.Array:
        groups, pairs = entries.groups, entries.rows.select(["key", "count"])
        by = [("group", "ascending"), ("count", "descending"), ("key", "ascending")]
        order: Array = pc.sort_indices(
            pairs.append_column("group", pa.array(groups)), by
        ).to_numpy()
        first = np.arange(len(order)) - entries.starts[groups] < self.k
        items = pairs.take(order[first]).to_struct_array()
        offsets = pa.array(np.append(0, np.cumsum(np.minimum(entries.lengths, self.k))), pa.int32())
        return pa.ListArray.from_arrays(offsets, items, list_of(items.type))

    def value(self, entries: Entries) -> list[tuple[Any, int]]:
        keys, counts = self.results(entries).flatten().flatten()
        return list(zip(times.listed(keys), counts.to_pylist(), strict=True))
