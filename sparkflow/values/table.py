"""The contents of a table: an index and its cells, whole or as changes on top of another."""

from __future__ import annotations

from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, ClassVar

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from sparkflow.errors import BadTypeError, BadValueError
from sparkflow.values import buckets
from sparkflow.values.casting import Array, exact
from sparkflow.values.cells import Cells, Rows
from sparkflow.values.fields import Field
from sparkflow.values.index import mix
from sparkflow.values.keyindex import KeyIndex
from sparkflow.values.keys import Column, Keys, KeyType
from sparkflow.values.protocols import ABSENT, FOLDED, REMOVED, SET
from sparkflow.values.rules import Rule, runs
from sparkflow.values.store import Store
from sparkflow.values.variable import subtract


@dataclass(frozen=True, eq=False)
class TableLayout:
    """A table's key type, value columns and rule. Only a static table has several columns."""

    writes: ClassVar[tuple[str, ...]] = ("insert", "accumulate", "remove")
    fixed_size: ClassVar[bool] = False

    key_type: KeyType
    fields: tuple[Field, ...]
    rule: Rule
    what: str = field(compare=False)

    def describe(self) -> dict[str, Any]:
        return {
            "key type": str(self.key_type),
            "value type": ", ".join(map(str, self.fields)),
            "merge rule": self.rule,
        }

    @property
    def named(self) -> bool:
        """Whether the values are a dict of columns."""
        return self.fields[0].name is not None

    @cached_property
    def plain(self) -> bool:
        """Whether a key and a value are each one Python scalar."""
        return self.key_type.form == "single" and not self.named and not self.fields[0].shape

    @cached_property
    def plain_default(self) -> Any:
        """The default of a plain table, as a Python scalar."""
        default = self.fields[0].default
        return default.item() if isinstance(default, np.ndarray) else default

    def create(self) -> TableValue:
        """An empty whole table."""
        return TableValue(self, Store())

    def thaw(self, frozen: dict[str, Any]) -> TableValue:
        return TableValue(self, Store(dict(frozen)))

    def merger(self) -> _Merger:
        return _Merger(self)

    def split(self, changes: Rows, shards: int) -> list[Any]:
        # Low bits, because the index places by the high ones.
        owner = (mix(_keys(changes).tags()) >> np.uint64(8) & np.uint64(2**20 - 1)).view(np.int64)
        order, starts = runs(owner % shards)
        pieces: list[Rows | None] = [None] * shards
        for rows in np.split(order, starts[1:]):
            pieces[owner[rows[0]] % shards] = changes.take(rows)
        return pieces

    def join(self, pieces: list[Any]) -> Any:
        return Rows.concatenate(pieces)

    def parse_values(self, values: Any, keys: Keys, *, wide: bool = False) -> list[Column]:
        """Check the values for a batch of keys: a dict of columns, where there are several."""
        parsed = []
        for column in self.fields:
            given = values if column.name is None else values[column.name]
            part = column.part
            dtype = self.rule.working_dtype(part) if wide and isinstance(part, np.dtype) else None
            what = f"the value{'' if column.name is None else f' {column.name!r}'} for {self.what}"
            parsed.append(column.parse(given, keys.shape, dtype, what))
        return parsed

    def parse_addends(self, values: Any, keys: Keys) -> Column:
        """Check the values that are to be accumulated."""
        part = self.fields[0].part
        if self.rule.adds and (isinstance(part, type) or part.kind == "b"):
            raise BadTypeError(f"{self.what} holds {self.fields[0]} values, which cannot be added")
        return self.parse_values(values, keys, wide=True)[0]

    def present(self, values: list[Column], found: Array, keys: Keys, default: Any) -> Any:
        """A lookup's answer. `default` stands in for the table's own."""
        if self.named and default is not None:
            names = [column.name for column in self.fields]
            if not isinstance(default, dict) or not set(default) <= set(names):
                raise BadValueError(f"default is {default!r}; expected a dict of {names}")
        answers = {}
        for column, held in zip(self.fields, values, strict=True):
            given = default if column.name is None or default is None else default.get(column.name)
            miss = column.default if given is None else column.parse_default(given, "default")
            answers[column.name] = column.present(held, found, keys.shape, miss)
        return answers.get(None, answers)


def _keys(rows: Rows) -> Keys:
    return Keys(rows.keys, (len(rows),))


class TableValue:
    """A hash table in flat arrays. A write that raises stores nothing. Not thread-safe."""

    def __init__(self, layout: TableLayout, store: Store, base: TableValue | None = None) -> None:
        self.layout, self.store, self.base = layout, store, base
        self.stamp = 0
        self.index = KeyIndex(layout.key_type, store)
        self.cells = Cells(layout.fields, layout.rule, store, changes=base is not None)

    def get(self, keys: Keys) -> tuple[list[Column], Array]:
        """The values of some keys, with anything for a miss, and which keys were found."""
        rows = self._get(keys)
        return self._finish(rows), (rows.marks & FOLDED).view(bool)

    def get_one(self, key: Any) -> Any:
        """The value of one valid key of a plain table, or None."""
        entry = self.index.find_one(key.encode() if isinstance(key, str) else key)
        mark = self.cells.marks.item(entry)
        if mark == ABSENT:
            return None if self.base is None else self.base.get_one(key)
        if self.base is None and self.layout.rule.name != "mean":
            return self.cells.item(entry)
        (values,), found = self.get(self.layout.key_type.parse(key, self.layout.what))
        return values.tolist()[0] if found[0] else None

    def contains(self, keys: Keys) -> Array:
        """Which keys have a value."""
        marks = self.cells.marks.take(self.index.find(keys))
        found: Array = (marks & FOLDED).view(bool)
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
            return buckets.count(self.base.num_buckets(), self.size())
        return buckets.count(self.store.arrays["buckets"].item(0), self.cells.peak)

    def export(self) -> tuple[list[Column], list[Column]]:
        """Copies of the live keys and values."""
        rows = (self if self.base is None else self.copy()).rows()
        return rows.keys, self._finish(rows)

    def rows(self, entries: Array | None = None) -> Rows:
        """Copies of this layer's own rows as they are kept: all of them, or some entries."""
        entries = self.cells.occupied(len(self.index)) if entries is None else entries
        return replace(self.cells.read(entries), keys=self.index.columns(entries))

    def _get(self, keys: Keys) -> Rows:
        if self.base is not None and not len(self.index):
            return self.base._get(keys)
        entries = self.index.find(keys)
        full = self.base is None and self.cells.live == len(self.index)  # spares a gather
        mine = self.cells.read(entries, (entries != 0).view(np.uint8) if full else None)
        if self.base is None or (mine.marks & REMOVED).all():
            return mine
        theirs = self.base._get(keys)
        untouched = mine.marks == ABSENT
        both = (mine.marks == FOLDED) & (theirs.marks != ABSENT)
        values, base_values = mine.values[0], theirs.values[0]
        if mine.weights is not None and theirs.weights is not None:
            both &= theirs.weights > 0
            mine.weights += theirs.weights * (both | untouched)
        if isinstance(values, np.ndarray):
            if both.any():
                old = base_values[both].astype(values.dtype)
                values[both] = self.layout.rule.combine(old, values[both], self.layout.what)
            values[untouched] = base_values[untouched]
        else:
            mine.values[0] = pc.if_else(pa.array(untouched), base_values, values)
        mine.marks = np.where(untouched, theirs.marks, mine.marks)
        return mine

    def _finish(self, rows: Rows) -> list[Column]:
        """Kept values as users see them: means divided, and in the declared type."""
        values, dtype = rows.values[0], self.layout.fields[0].part
        if isinstance(dtype, type) or (rows.weights is None and values.dtype == dtype):
            return rows.values
        values[rows.marks & FOLDED == 0] = 0
        if rows.weights is not None:
            values = (values.T / np.maximum(rows.weights, 1)).T
        return [exact(values, dtype, f"a value of {self.layout.what}")]

    def insert(self, keys: Keys, values: list[Column]) -> None:
        """Set the values of some keys. Of repeated keys, the last wins."""
        marks = np.full(len(keys), FOLDED if self.base is None else SET, np.uint8)
        self._put(keys, Rows([], values, marks, None, self._stamps(len(keys))))

    def remove(self, keys: Keys) -> None:
        """Forget some keys, whether or not they are there."""
        if self.base is None:
            entries = self.index.find(keys)
            entries = np.unique(entries[entries != 0])
            self.cells.mark(entries, np.zeros(len(entries), np.uint8))
            self._tidy()
            return
        marks = np.full(len(keys), REMOVED, np.uint8)
        if self.layout.rule.name != "last":  # there, it must outrank another task's insert
            marks *= self.base.contains(keys)
        self._put(keys, Rows([], [], marks, None, self._stamps(len(keys))))

    def accumulate(self, keys: Keys, values: Column, weights: Array | None = None) -> None:
        """Combine values into some keys by the rule. A key's first value starts it."""
        if self.layout.rule.name == "last":
            self.insert(keys, [values])
        elif len(keys):
            self.cells.fold(self.entries_for(keys), values, weights, self.layout.what)

    def _stamps(self, count: int) -> Array | None:
        return np.full(count, self.stamp) if "stamp" in self.store.arrays else None

    def entries_for(self, keys: Keys) -> Array:
        """The entry of each key. A new one is absent until its cells are written."""
        entries = self.index.add(keys)
        self.cells.reserve(len(self.index))
        return entries

    def _put(self, keys: Keys, rows: Rows) -> None:
        before = len(self.index)
        entries = self.entries_for(keys)
        if len(entries) > 1 and len(self.index) - before < len(entries):
            order, starts = runs(entries)
            last = order.take(np.append(starts[1:], len(order)) - 1)
            entries, rows = entries.take(last), rows.take(last)
        self.cells.put(entries, rows)
        self._tidy()

    def _tidy(self) -> None:
        if self.cells.wasteful(len(self.index)):
            rebuilt, rows = TableValue(self.layout, Store(), self.base), self.rows()
            rebuilt._put(_keys(rows), rows)
            rebuilt.cells.peak = self.cells.peak
            self.store.replace(rebuilt.store.arrays)

    def overlay(self, store: Store) -> TableValue:
        return TableValue(self.layout, store, self)

    def changes(self, rows: int) -> Rows | None:
        changes = self.rows()
        assigned = np.flatnonzero(changes.marks == SET)
        if changes.weights is not None:
            changes.weights[assigned] = np.maximum(changes.weights[assigned], 1)
        elif self.layout.rule.name == "sum" and len(assigned) and self.base is not None:
            # Two copies that each went from 10 to 15 make 20, not 30.
            (old,), found = self.base.get(_keys(changes).take(assigned))
            old[~found] = 0
            values = changes.values[0]
            values[assigned] = subtract(values[assigned], old, self.layout.what)
            changes.marks[assigned] = FOLDED
        return changes if len(changes) else None

    def absorb(self, changes: Rows) -> None:
        if (changes.marks & REMOVED).any():
            self.remove(_keys(changes.where(changes.marks & REMOVED != 0)))
        for mark in (FOLDED, SET):
            rows = changes.where(changes.marks == mark)
            if len(rows) and mark == FOLDED:
                self.accumulate(_keys(rows), rows.values[0], rows.weights)
            elif len(rows):
                values = rows.values[0]
                if isinstance(values, np.ndarray):
                    values = exact(values, self.store.arrays["value0"].dtype, self.layout.what)
                self._put(_keys(rows), Rows([], [values], rows.marks & FOLDED, rows.weights))

    def copy(self) -> TableValue:
        if self.base is None:
            return self.layout.thaw({name: array.copy() for name, array in self.freeze().items()})
        whole = self.base.copy()
        whole.absorb(self.rows())
        return whole

    def freeze(self) -> dict[str, Any]:
        return self.store.arrays | self.index.used() | self.cells.used(len(self.index))


class _Merger:
    """Merges changes in an overlay on an empty table. A single set of changes is not indexed."""

    def __init__(self, layout: TableLayout) -> None:
        self._table = layout.create().overlay(Store())
        self._only: Rows | None = None

    def add(self, changes: Rows) -> None:
        if self._only is None and not len(self._table.index):
            self._only = changes
            return
        if self._only is not None:
            self._merge(self._only)
            self._only = None
        self._merge(changes)

    def _merge(self, changes: Rows) -> None:
        table, cells = self._table, self._table.cells
        entries = table.entries_for(_keys(changes))
        if changes.stamps is not None:
            later = changes.stamps >= table.store.arrays["stamp"].take(entries)
            cells.put(entries[later], changes.where(later))
            table._tidy()
            return
        valued = changes.marks & FOLDED != 0
        rows = changes.where(valued)
        if len(rows):
            cells.fold(entries[valued], rows.values[0], rows.weights, table.layout.what)
        if (changes.marks & REMOVED).any():
            cells.mark(entries, cells.marks.take(entries) | changes.marks)

    def result(self) -> Rows | None:
        rows = self._table.rows() if self._only is None else self._only
        return rows if len(rows) else None
