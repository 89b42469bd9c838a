"""The value columns of a table, a row per entry of its index."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np

from sparkflow.values import strings
from sparkflow.values.casting import Array, exact, fold_at
from sparkflow.values.fields import Field
from sparkflow.values.keys import Column, concatenate, take
from sparkflow.values.protocols import ABSENT, FOLDED
from sparkflow.values.rules import Rule, runs
from sparkflow.values.store import Store
from sparkflow.values.variable import add_rows

_LIVE, _USED, _PEAK, _WRITTEN = range(4)


@dataclass
class Rows:
    """Some rows of a table. Under "mean" a value is a total; only "last" has stamps."""

    keys: list[Column]
    values: list[Column]
    marks: Array
    weights: Array | None = None
    stamps: Array | None = None

    def __len__(self) -> int:
        return len(self.marks)

    def take(self, rows: Array) -> Rows:
        """Some of the rows."""
        extras: list[Any] = [None if extra is None else extra.take(rows) for extra in self._extras]
        return Rows(
            [take(column, rows) for column in self.keys],
            [take(column, rows) for column in self.values],
            *extras,
        )

    def where(self, mask: Array) -> Rows:
        """The rows where `mask` is true."""
        return self if mask.all() else self.take(np.flatnonzero(mask))

    @property
    def _extras(self) -> list[Any]:
        return [self.marks, self.weights, self.stamps]

    @staticmethod
    def concatenate(parts: list[Rows]) -> Rows:
        """The rows of all the parts."""

        def join(columns: list[list[Any]]) -> list[Any]:
            groups = zip(*columns, strict=True)
            return [None if group[0] is None else concatenate(list(group)) for group in groups]

        return Rows(
            join([part.keys for part in parts]),
            join([part.values for part in parts]),
            *join([part._extras for part in parts]),
        )


class Cells:
    """Values, marks, weights and stamps by entry. Entry 0 is always absent.

    A string value is a number in a pool, so writing over it leaves the old string as waste
    until the table is rebuilt.
    """

    def __init__(self, fields: tuple[Field, ...], rule: Rule, store: Store, *, changes: bool):
        self._rule, self._store = rule, store
        self._pools = {
            place: strings.Pool(store, f"text{place}", field.part)
            for place, field in enumerate(fields)
            if isinstance(field.part, type)
        }
        columns: dict[str, tuple[tuple[int, ...], Any]] = {"mark": ((), np.uint8)}
        for place, field in enumerate(fields):
            dtype = np.dtype(np.int64) if isinstance(field.part, type) else field.part
            wide = changes or rule.name == "mean"
            columns[f"value{place}"] = field.shape, rule.working_dtype(dtype) if wide else dtype
        if rule.name == "mean":
            columns["weight"] = (), np.int64
        if rule.name == "last" and changes:
            columns["stamp"] = (), np.int64
        if "counts" not in store.arrays:
            store.allocate("counts", (4,), np.int64)
            for name, (shape, kind) in columns.items():
                store.allocate(name, (1, *shape), kind)
        self._names, self._width = list(columns), len(fields)

    @property
    def live(self) -> int:
        """How many entries have a value."""
        return int(self._store.arrays["counts"].item(_LIVE))

    @property
    def peak(self) -> int:
        """The most entries that ever had a value at once."""
        return int(self._store.arrays["counts"].item(_PEAK))

    @peak.setter
    def peak(self, count: int) -> None:
        self._store.arrays["counts"][_PEAK] = count

    @property
    def marks(self) -> Array:
        """The mark of every entry, with absent ones at the end."""
        return self._store.arrays["mark"]

    def wasteful(self, entries: int) -> bool:
        """Whether absent entries, or replaced strings, outnumber those in use."""
        counts = self._store.arrays["counts"]
        return bool(max(entries, counts.item(_WRITTEN)) > 2 * counts.item(_USED) + 1024)

    def reserve(self, entries: int) -> None:
        """Make room for entries up to this number."""
        if entries >= len(self.marks):
            for name in reversed(self._names):  # the marks last: their length stands for all
                self._store.reserve(name, entries + 1)

    def read(self, entries: Array, marks: Array | None = None) -> Rows:
        """Copies of some entries' cells, without their keys."""
        arrays = self._store.arrays
        values = [arrays[f"value{p}"].take(entries, axis=0) for p in range(self._width)]
        for place, pool in self._pools.items():
            values[place] = pool.view().take(values[place])
        weights, stamps = (
            arrays[name].take(entries) if name in arrays else None for name in ("weight", "stamp")
        )
        marks = self.marks.take(entries) if marks is None else marks
        return Rows([], values, marks, weights, stamps)

    def item(self, entry: int) -> Any:
        """One scalar value of the first column."""
        value = self._store.arrays["value0"].item(entry)
        return self._pools[0].text(value) if self._pools else value

    def put(self, entries: Array, rows: Rows) -> None:
        """Write over distinct entries. Rows without values only change the marks."""
        arrays = self._store.arrays
        for place, column in enumerate(rows.values):
            if place in self._pools:
                first = self._pools[place].append(column)
                column = np.arange(first, first + len(column))
            arrays[f"value{place}"][entries] = column
        if self._pools and rows.values:
            arrays["counts"][_WRITTEN] += len(entries)
        for name, extra in (("weight", rows.weights), ("stamp", rows.stamps)):
            if name in arrays:
                arrays[name][entries] = 0 if extra is None else extra
        self.mark(entries, rows.marks)

    def mark(self, entries: Array, marks: Array) -> None:
        """Set the marks of distinct entries."""
        old = self.marks.take(entries)
        self.marks[entries] = marks
        counts = self._store.arrays["counts"]
        counts[_LIVE] += np.count_nonzero(marks & FOLDED) - np.count_nonzero(old & FOLDED)
        counts[_USED] += np.count_nonzero(marks) - np.count_nonzero(old)
        counts[_PEAK] = max(counts.item(_PEAK), counts.item(_LIVE))

    def fold(self, entries: Array, values: Array, weights: Array | None, what: str) -> None:
        """Combine values into entries, which may repeat. An error changes nothing."""
        arrays, rule = self._store.arrays, self._rule
        target = arrays["value0"]
        if rule.adds and "weight" not in arrays and self.live == arrays["entries"].item(0):
            add_rows(target, entries, values, what)  # every entry has a value to add to
            return
        started = self.marks.take(entries) & FOLDED
        if "weight" in arrays:
            started &= arrays["weight"].take(entries) > 0  # an inserted value is no observation
        fresh = np.flatnonzero(started == 0)
        new = entries.take(fresh)
        if rule.adds:
            target[new] = 0
            add_rows(target, entries, values, what)
        elif rule.ufunc is not None and target.ndim == 1:
            target[new] = values.take(fresh)
            with np.errstate(invalid="ignore"):
                fold_at(rule.ufunc, target, entries, values)
        else:
            order, starts = runs(entries)
            touched = entries.take(order.take(starts))
            totals = np.array(rule.fold_runs(values.take(order, axis=0), starts, what))
            old = np.flatnonzero(started.take(order.take(starts)))
            if len(old):
                totals[old] = rule.combine(target[touched[old]], totals[old], what)
            target[touched] = exact(totals, target.dtype, what)
        if "weight" in arrays:
            arrays["weight"][new] = 0
            fold_at(
                np.add, arrays["weight"], entries, np.asarray(1 if weights is None else weights)
            )
        if len(new):
            new = distinct(new)
            self.mark(new, self.marks.take(new) | np.uint8(FOLDED))

    def occupied(self, entries: int) -> Array:
        """The entries that are not absent."""
        return np.flatnonzero(self.marks[: entries + 1] != ABSENT)

    def used(self, entries: int) -> dict[str, Array]:
        """The arrays that have spare room, without it."""
        used = {name: self._store.arrays[name][: entries + 1] for name in self._names}
        for pool in self._pools.values():
            used.update(pool.used())
        return used


def distinct(entries: Array) -> Array:
    """The distinct entries, in ascending order."""
    if len(entries) < 2 or (entries[1:] > entries[:-1]).all():
        return entries
    low, high = int(entries.min()), int(entries.max())
    if high - low > 8 * len(entries):
        ordered = np.sort(entries)
        return np.compress(np.diff(ordered, prepend=-1) != 0, ordered)
    seen = np.zeros(high - low + 1, bool)  # new entries are neighbours
    seen[entries - low] = True
    return np.flatnonzero(seen) + low
