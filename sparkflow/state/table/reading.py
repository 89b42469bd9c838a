"""Reading a table's contents, through its own changes to those of the table beneath."""

from __future__ import annotations

from abc import abstractmethod
from dataclasses import replace
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from sparkflow.arrays.arithmetic import Array
from sparkflow.arrays.keys.casting import exact
from sparkflow.arrays.keys.keyindex import KeyIndex
from sparkflow.arrays.keys.keys import Column, Keys
from sparkflow.arrays.keys.store import Store
from sparkflow.state.combiners.base import State, put_rows, rows_of
from sparkflow.state.protocols import ABSENT, MERGED, REMOVED, Scalar, Value
from sparkflow.state.table.cells import Cells, Rows
from sparkflow.state.table.fields import differing
from sparkflow.state.table.schema import TableSchema


def _buckets(least: int, keys: int) -> int:
    """The buckets of a dense table that started with `least`, and has held this many keys."""
    while 5 * keys > 4 * least:
        least *= 2
    return least


class ReadableTable(Value):
    """An index and its cells, with the methods of a `TableValue` that change nothing."""

    def __init__(
        self, layout: TableSchema, store: Store, base: ReadableTable | None = None
    ) -> None:
        self.layout, self.store, self.base = layout, store, base
        self.stamp = 0
        self.index = KeyIndex(layout.key_type, store)
        self.cells = Cells(layout, store, changes=base is not None)
        self._cells_answer = base is None and layout.holds_values

    @abstractmethod
    def copy(self) -> ReadableTable: ...

    def get(self, keys: Keys) -> tuple[list[Column], Array]:
        """The values of some keys, with anything for a miss, and which keys were found."""
        rows = self._get(keys)
        return self._finish(rows), (rows.marks & MERGED).view(bool)

    def get_one(self, key: int | str | bytes) -> Scalar:
        """The value of one valid key of a plain table, or None."""
        entry = self.index.find_one(key.encode() if isinstance(key, str) else key)
        mark = self.cells.marks.item(entry)
        if mark == ABSENT:
            return None if self.base is None else self.base.get_one(key)
        if self._cells_answer:
            return self.cells.item(entry)
        (values,), found = self.get(self.layout.key_type.parse(key, self.layout.what))
        return values.tolist()[0] if found[0] else None

    def contains(self, keys: Keys) -> Array:
        """Which keys have a value."""
        marks = self.cells.marks.take(self.index.find(keys))
        found: Array = (marks & MERGED).view(bool)
        return found if self.base is None else found | (marks == ABSENT) & self.base.contains(keys)

    def size(self) -> int:
        """How many keys have a value."""
        if self.base is None:
            return self.cells.live
        touched = self.index.columns(self.cells.occupied(len(self.index)))
        hidden = self.base.contains(Keys(touched, (len(touched[0]),)))
        return self.base.size() - int(hidden.sum()) + self.cells.live

    def num_buckets(self) -> int:
        """The buckets of a dense table."""
        if self.base is not None:
            return _buckets(self.base.num_buckets(), self.size())
        return _buckets(self.store.arrays["buckets"].item(0), self.cells.peak)

    def export(self, most: int | None = None) -> tuple[list[Column], list[Column]]:
        """Copies of the live keys and values, or of the first few."""
        table = self if self.base is None else self.copy()
        rows = table.rows(table.cells.occupied(len(table.index))[:most])
        return rows.keys, self._finish(rows)

    def rows(self, entries: Array | None = None) -> Rows:
        """Copies of this layer's own rows as they are kept: all of them, or some entries."""
        entries = self.cells.occupied(len(self.index)) if entries is None else entries
        extras = rows_of(self.cells.extras(), entries)
        return replace(self.cells.read(entries), keys=self.index.columns(entries), extras=extras)

    def _get(self, keys: Keys) -> Rows:
        if self.base is not None and not len(self.index):
            return self.base._get(keys)
        entries = self.index.find(keys)
        full = self.base is None and self.cells.live == len(self.index)  # spares a gather
        mine = self.cells.read(entries, (entries != 0).view(np.uint8) if full else None)
        if self.base is None or (mine.marks & REMOVED).all():
            return mine
        theirs = self.base._get(keys)
        if self.layout.initializer:
            new = np.flatnonzero((mine.marks == MERGED) & (theirs.marks == ABSENT))
            put_rows(theirs.values, new, self._initial_state(keys.take(new)), self.layout.what)
            theirs.marks[new] = MERGED
        untouched = mine.marks == ABSENT
        both = np.flatnonzero((mine.marks == MERGED) & (theirs.marks != ABSENT))
        values, base_values = mine.values[0], theirs.values[0]
        if isinstance(values, np.ndarray):
            if len(both):
                old, what = rows_of(theirs.values, both), self.layout.what
                old[0] = old[0].astype(values.dtype, copy=False)
                merged = self.layout.rule.merge(old, rows_of(mine.values, both), what)
                put_rows(mine.values, both, merged, what)
            for column, base_column in zip(mine.values, theirs.values, strict=True):
                column[untouched] = base_column[untouched]
        else:
            mine.values[0] = pc.if_else(pa.array(untouched), base_values, values)
        mine.marks = np.where(untouched, theirs.marks, mine.marks)
        return mine

    def _finish(self, rows: Rows) -> list[Column]:
        """Kept values as users see them: means divided, and in the declared type."""
        layout, dtype = self.layout, self.layout.fields[0].part
        if isinstance(dtype, type) or (layout.holds_values and rows.values[0].dtype == dtype):
            return rows.values
        rows.values[0][rows.marks & MERGED == 0] = 0
        return [exact(layout.rule.finish(rows.values), dtype, f"a value of {layout.what}")]

    def _initial_state(self, keys: Keys) -> State:
        return self.layout.rule.assigned([self.layout.initial(keys)])

    def optimizer_state(self, keys: Keys) -> State:
        """A copy of each part of the optimizer's state. It is zeros before a key's first step."""
        parts = len(self.layout.require_optimizer()._parts)
        if not parts:
            return []
        entries = self.index.find(keys)
        extras, marks = rows_of(self.cells.extras(), entries), self.cells.marks.take(entries)
        for column in extras:
            column[marks == ABSENT] = 0
        if self.base is not None:
            old = np.flatnonzero((extras[parts] == 0) & (marks & REMOVED == 0))
            put_rows(
                extras[:parts], old, self.base.optimizer_state(keys.take(old)), self.layout.what
            )
        return extras[:parts]

    @property
    def nbytes(self) -> int:
        return sum(array.nbytes for array in list(self.store.arrays.values()))

    def contents(self) -> list[Any]:
        return [self.export(), [field.default for field in self.layout.fields]]

    def has_contents_of(self, other: ReadableTable) -> bool:
        keys, values = self.export()
        theirs, found = other.get(Keys(keys, (self.size(),)))
        defaults = [[repr(field.default) for field in t.layout.fields] for t in (self, other)]
        same = self.size() == other.size() and found.all() and defaults[0] == defaults[1]
        pairs = zip(values, theirs, strict=True)
        return bool(same and not any(differing(*pair).any() for pair in pairs))

    @property
    def edition(self) -> int:
        return int((self.base or self).store.arrays.get("edition", [0])[0])

    def plain_arrays(self) -> dict[str, Array] | None:
        """The arrays of one whole table that answer every lookup by themselves, if any do."""
        if self.base is not None:
            return None if len(self.index) else self.base.plain_arrays()
        return self.store.arrays if self._cells_answer else None
