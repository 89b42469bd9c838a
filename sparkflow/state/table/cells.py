"""The value columns of a table, a row per entry of its index."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any

import numpy as np

from sparkflow.arrays.arithmetic import Array
from sparkflow.arrays.keys import strings
from sparkflow.arrays.keys.keys import Column, Keys, take
from sparkflow.arrays.keys.store import Store
from sparkflow.state.combiners.base import State
from sparkflow.state.protocols import ABSENT, MERGED, Scalar
from sparkflow.state.table.schema import TableSchema

_LIVE, _USED, _PEAK, _WRITTEN = range(4)


@dataclass
class Rows:
    """Some rows of a table. `values` are the columns of the rule's state."""

    keys: list[Column]
    values: list[Any]  # a `Column` each; only its field says which kind
    marks: Array
    stamps: Array | None = None
    extras: list[Array] = field(default_factory=list)  # see `TableSchema.extras`

    def __len__(self) -> int:
        return len(self.marks)

    @property
    def nbytes(self) -> int:
        """Their size, without the stamps."""
        return sum(c.nbytes for c in (*self.keys, *self.values, *self.extras, self.marks))

    def as_keys(self) -> Keys:
        """Their keys, as one batch."""
        return Keys(self.keys, (len(self),))

    def take(self, rows: Array) -> Rows:
        """Some of the rows."""
        keys, values = ([take(c, rows) for c in columns] for columns in (self.keys, self.values))
        stamps = None if self.stamps is None else self.stamps.take(rows)
        extras = [column.take(rows, axis=0) for column in self.extras]
        return Rows(keys, values, self.marks.take(rows), stamps, extras)

    def where(self, mask: Array) -> Rows:
        """The rows where `mask` is true."""
        return self if mask.all() else self.take(np.flatnonzero(mask))


class Cells:
    """The rule's state, marks and stamps by entry. Entry 0 is always absent.

    A string value is a number in a pool, so writing over it leaves the old string as waste
    until the table is rebuilt.
    """

    def __init__(self, layout: TableSchema, store: Store, *, changes: bool) -> None:
        fields, rule, extras = layout.fields, layout.rule, layout.extras(changes=changes)
        self._rule, self._store, self._extras = rule, store, list(extras)
        self._pools = {
            place: strings.Pool(store, f"text{place}", column.part)
            for place, column in enumerate(fields)
            if isinstance(column.part, type)
        }
        columns: dict[str, tuple[tuple[int, ...], Any]] = {"mark": ((), np.uint8)}
        for place, column in enumerate(fields):
            dtype = np.dtype(np.int64) if isinstance(column.part, type) else column.part
            if changes:
                forms = rule.columns(rule.working_dtype(dtype), column.shape)
            else:
                forms = rule.kept_columns(dtype, column.shape)
            kind, shape = forms.pop("value")
            columns[f"value{place}"] = shape, kind
            columns |= {name: (shape, kind) for name, (kind, shape) in forms.items()}
        self._values = list(columns)[1:]
        columns |= {name: (shape, kind) for name, (kind, shape) in extras.items()}
        if layout.stamped and changes:
            columns["stamp"] = (), np.int64
        if "counts" not in store.arrays:
            store.allocate("counts", (4,), np.int64)
            for name, (shape, kind) in columns.items():
                store.allocate(name, (1, *shape), kind)
        self._names = list(columns)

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
        values: list[Column] = [arrays[name].take(entries, axis=0) for name in self._values]
        for place, pool in self._pools.items():
            values[place] = pool.view().take(values[place])
        stamps = arrays["stamp"].take(entries) if "stamp" in arrays else None
        return Rows([], values, self.marks.take(entries) if marks is None else marks, stamps)

    def extras(self) -> list[Array]:
        """The extra columns themselves. They mean nothing where an entry is absent."""
        return [self._store.arrays[name] for name in self._extras]

    def item(self, entry: int) -> Scalar:
        """One scalar value of the first column."""
        value: int = self._store.arrays["value0"].item(entry)
        return self._pools[0].text(value) if self._pools else value

    def put(self, entries: Array, rows: Rows) -> None:
        """Write over distinct entries. Rows without values change the marks, and clear extras."""
        arrays = self._store.arrays
        for place, column in enumerate(rows.values):
            if place in self._pools:
                first = self._pools[place].append(column)
                column = np.arange(first, first + len(column))
            arrays[self._values[place]][entries] = column
        if self._pools and rows.values:
            arrays["counts"][_WRITTEN] += len(entries)
        if "stamp" in arrays:
            arrays["stamp"][entries] = 0 if rows.stamps is None else rows.stamps
        for place, extra in enumerate(self.extras()):
            extra[entries] = rows.extras[place] if rows.extras else 0
        self.mark(entries, rows.marks)

    def mark(self, entries: Array, marks: Array) -> None:
        """Set the marks of distinct entries."""
        old = self.marks.take(entries)
        self.marks[entries] = marks
        counts = self._store.arrays["counts"]
        counts[_LIVE] += np.count_nonzero(marks & MERGED) - np.count_nonzero(old & MERGED)
        counts[_USED] += np.count_nonzero(marks) - np.count_nonzero(old)
        counts[_PEAK] = max(counts.item(_PEAK), counts.item(_LIVE))

    def update(self, entries: Array, values: Array, what: str) -> None:
        """Combine values into entries, which may repeat. An error changes nothing."""
        fresh = self._fresh(entries)
        self._rule.update(self._state(), entries, values, fresh, what)
        self._start(entries.take(fresh))

    def merge(self, entries: Array, other: State, what: str) -> None:
        """`update`, with rows of the rule's state in place of values."""
        fresh = self._fresh(entries)
        self._rule.merge_at(self._state(), entries, other, fresh, what)
        self._start(entries.take(fresh))

    def _state(self) -> State:
        return [self._store.arrays[name] for name in self._values]

    def _fresh(self, entries: Array) -> Array:
        if self.live == self._store.arrays["entries"].item(0):  # spares a gather
            return entries[:0]
        return np.flatnonzero(self.marks.take(entries) & MERGED == 0)

    def _start(self, new: Array) -> None:
        if len(new):
            new = distinct(new)
            for extra in self.extras():
                extra[new] = 0
            self.mark(new, self.marks.take(new) | np.uint8(MERGED))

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
