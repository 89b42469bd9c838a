"""The contents of a table: an index and its cells, whole or as changes on top of another."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, ClassVar

import numpy as np

from sparkflow.arrays.arithmetic import Array, runs, subtract
from sparkflow.arrays.keys.casting import exact
from sparkflow.arrays.keys.index import mix
from sparkflow.arrays.keys.keys import Column, Keys
from sparkflow.arrays.keys.store import Store
from sparkflow.state.buffers import Buffer
from sparkflow.state.combiners.base import State, put_rows
from sparkflow.state.combiners.mean import divided
from sparkflow.state.combiners.ufuncs import Sum
from sparkflow.state.numeric import Numeric, NumericKeys
from sparkflow.state.optimizers import carried_over
from sparkflow.state.protocols import ABSENT, MERGED, REMOVED, SET, Layout, Write
from sparkflow.state.table import drafts
from sparkflow.state.table.buffers import TableBuffer
from sparkflow.state.table.cells import Rows
from sparkflow.state.table.reading import ReadableTable
from sparkflow.state.table.requests import are_parsed
from sparkflow.state.table.schema import TableSchema

_IN_PLACE = 4  # changes to more than one key in this many go into a copy of the table


@dataclass(frozen=True, eq=False)
class TableLayout(TableSchema, Layout):
    """Makes, merges and splits the contents of tables with a schema."""

    spooled: ClassVar[bool] = True

    @property
    def writes(self) -> tuple[Write, ...]:
        return (
            TableValue.insert,
            TableValue.accumulate,
            TableValue.remove,
            TableValue.apply_gradient,
        )

    def create(self) -> TableValue:
        """An empty whole table."""
        return TableValue(self, Store())

    def thaw(self, frozen: dict[str, Array]) -> TableValue:
        return TableValue(self, Store(dict(frozen)))

    def merger(self) -> _Merger:
        return _Merger(self)

    def split(self, changes: Rows, shards: int) -> list[Rows | None]:
        # Low bits, because the index places by the high ones.
        owner = (mix(_keys(changes).tags()) >> np.uint64(8) & np.uint64(2**20 - 1)).view(np.int64)
        order, starts = runs(owner % shards)
        pieces: list[Rows | None] = [None] * shards
        for rows in np.split(order, starts[1:]):
            pieces[owner[rows[0]] % shards] = changes.take(rows)
        return pieces

    def steps(self, changes: Rows | Iterable[Rows]) -> Iterator[Rows]:
        for rows in [changes] if isinstance(changes, Rows) else changes:
            yield from drafts.steps(rows)

    def buffer(self) -> Buffer:
        allowed = self.rule.task_writes
        if "accumulate" in allowed:
            return TableBuffer(self, (TableValue.accumulate,), accumulating=True)
        return self.replacing_buffer() if allowed else Buffer()

    def replacing_buffer(self) -> Buffer:
        """The buffer for `insert` and `remove`, which the driver's copy has under any rule."""
        return TableBuffer(self, (TableValue.insert, TableValue.remove), accumulating=False)

    def numeric(self, options: Mapping[str, Any]) -> Numeric | None:
        key, field = self.key_type.parts[0], self.fields[0]
        single = self.key_type.form == "single" and not self.named
        if not single or isinstance(key, type) or isinstance(field.part, type):
            return None

        def arguments(method: Write, keys: Array | None, values: Array) -> list[object]:
            assert keys is not None
            batch = Keys([keys.astype(key)], keys.shape)
            parse = self.parse_values if method is TableValue.insert else self.parse_addends
            return [batch, parse(values, batch)]

        vocabulary = "num_oov_buckets" in options
        fills = vocabulary or self.initializer is not None
        keys = NumericKeys(key, field.default, fills, options.get("empty_key"), vocabulary)
        return Numeric(field.part, field.shape, TableValue.plain_arrays, arguments, keys)

    @property
    def served_reads(self) -> tuple[Callable[..., Any], ...]:
        t = TableValue
        return t.get, t.get_one, t.contains, t.size, t.num_buckets, t.export

    def accepts(self, method: Callable[..., Any], arguments: Sequence[Any]) -> bool:
        return are_parsed(self, method.__name__, arguments)


def _keys(rows: Rows) -> Keys:
    return Keys(rows.keys, (len(rows),))


class TableValue(ReadableTable):
    """A hash table in flat arrays. A write that raises stores nothing. Not thread-safe."""

    layout: TableLayout
    base: TableValue | None

    def insert(self, keys: Keys, values: list[Column]) -> None:
        """Set the values of some keys. Of repeated keys, the last wins."""
        marks = np.full(len(keys), MERGED if self.base is None else SET, np.uint8)
        rule = self.layout.rule
        state = values if rule.plain else rule.assigned(np.asarray(values[0]))
        self._put(keys, Rows([], state, marks, self._stamps(len(keys))))

    def remove(self, keys: Keys) -> None:
        """Forget some keys, whether or not they are there."""
        if self.base is None:
            entries = self.index.find(keys)
            entries = np.unique(entries[entries != 0])
            self.cells.mark(entries, np.zeros(len(entries), np.uint8))
            self._tidy()
            return
        marks = np.full(len(keys), REMOVED, np.uint8)
        if not self.layout.rule.replaces:  # there, it must outrank another task's insert
            marks *= self.base.contains(keys)
        self._put(keys, Rows([], [], marks, self._stamps(len(keys))))

    def accumulate(self, keys: Keys, values: Column) -> None:
        """Combine values into some keys by the rule. A key's first value starts it."""
        if self.layout.rule.replaces:
            self.insert(keys, [values])
        elif len(keys):
            with self._starting(keys) as entries:
                self.cells.update(entries, np.asarray(values), self.layout.what)

    @contextlib.contextmanager
    def _starting(self, keys: Keys) -> Iterator[Array]:
        """The entries of keys that are about to be combined into, with their initial values.

        An overlay holds only the change to a key, unless it has removed that key. So an initial
        value is added once, by the whole table, however many overlays wrote the key.
        """
        entries = self.entries_for(keys)
        if not self.layout.initializer:
            yield entries
            return
        absent = ABSENT if self.base is None else REMOVED
        rows = np.flatnonzero(self.cells.marks.take(entries) == absent)
        new, first = np.unique(entries.take(rows), return_index=True)
        marks = np.full(len(new), absent, np.uint8)
        self.cells.put(new, Rows([], self._initial_state(keys.take(rows[first])), marks | MERGED))
        try:
            yield entries
        except BaseException:
            self.cells.mark(new, marks)
            raise

    def apply_gradient(self, keys: Keys, gradients: Array) -> None:
        """Take a step of the optimizer for each distinct key, with the sum of its gradients."""
        optimizer, what = self.layout.require_optimizer(), self.layout.what
        if not len(keys):
            return
        order, starts = runs(self.entries_for(keys))
        keys = keys.take(order.take(starts))
        (gradients,) = Sum().merge_runs([gradients.take(order, axis=0)], starts, what)
        state = self.optimizer_state(keys)
        before = {  # a count of steps is broadcast over its key's value
            part: held.reshape(held.shape + (1,) * (gradients.ndim - held.ndim)).astype(np.float64)
            for part, held in zip(optimizer._parts, state, strict=True)
        }
        dtype = np.dtype(self.layout.fields[0].part)
        step, after = optimizer._checked_step(gradients, before, dtype, what)
        self.accumulate(keys, step)
        shaped = zip(after.values(), state, strict=True)
        self._keep_state(keys, [new.reshape(old.shape) for new, old in shaped])

    def _keep_state(self, keys: Keys, state: State) -> None:
        if state:
            entries, extras = self.index.find(keys), self.cells.extras()
            put_rows(extras[: len(state)], entries, state, self.layout.what)
            if self.base is not None:
                extras[len(state)][entries] = 1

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
        return self._published(self.rows(), rows)

    def _published(self, changes: Rows, rows: int) -> Rows | None:
        """Some of this overlay's rows, as they merge with those of other overlays."""
        rule = self.layout.rule
        assigned = np.flatnonzero(changes.marks == SET)
        if rule.additive and rule.merges and len(assigned) and self.base is not None:
            # Two copies that each went from 10 to 15 make 20, not 30.
            (old,), found = self.base.get(_keys(changes).take(assigned))
            new = _keys(changes).take(assigned[~found])
            old[~found] = self.layout.initial(new) if self.layout.initializer else 0
            values = changes.values[0]
            values[assigned] = subtract(values[assigned], np.asarray(old), self.layout.what)
            changes.marks[assigned] = MERGED
        changes.values = rule.publish(changes.values, rows)
        if rule.per_writer:
            changes.extras[-1][:] = 1
        return changes if len(changes) else None

    def absorb(self, changes: Rows) -> None:
        if self.layout.rule.per_writer:
            changes = replace(changes, values=[divided(changes.values[0], changes.extras[-1])])
        if (changes.marks & REMOVED).any():
            self.remove(_keys(changes.where(changes.marks & REMOVED != 0)))
        for mark in (MERGED, SET):
            rows = changes.where(changes.marks == mark)
            if len(rows) and mark == MERGED:
                with self._starting(_keys(rows)) as entries:
                    self.cells.merge(entries, rows.values, self.layout.what)
            elif len(rows):
                values = rows.values[0]
                if isinstance(values, np.ndarray):
                    values = exact(values, self.store.arrays["value0"].dtype, self.layout.what)
                self._put(_keys(rows), Rows([], [values, *rows.values[1:]], rows.marks & MERGED))
        if parts := len(self.layout.optimizer._parts if self.layout.optimizer else ()):
            rows = changes.where(changes.extras[parts] > 0)
            state = [divided(total, rows.extras[parts]) for total in rows.extras[:parts]]
            self._keep_state(_keys(rows), state)

    def copy(self) -> TableValue:
        if self.base is None:
            return self.layout.thaw({name: array.copy() for name, array in self.freeze().items()})
        whole = self.base.copy()
        whole.absorb(self.rows())
        return whole

    def freeze(self) -> dict[str, Array]:
        return self.store.arrays | self.index.used() | self.cells.used(len(self.index))

    def successor(
        self, changes: Sequence[Any], is_lent: Callable[[], bool]
    ) -> tuple[TableValue, Callable[[], None]]:
        count = sum(map(len, changes))
        if count * _IN_PLACE > len(self.index) or is_lent():
            return self._copy_with_room(count), lambda: None
        steps = (rows for part in changes for rows in self.layout.steps(part))
        arrays, undo = drafts.in_place(self.layout, self.store.arrays, self.index, steps)
        return self.layout.thaw(arrays), undo

    def _copy_with_room(self, rows: int) -> TableValue:
        """A copy that takes `rows` more keys without moving its values, and so holding them twice.

        Room that is never written takes no memory.
        """
        shared = self.freeze()
        draft = self.layout.thaw(shared)
        draft.cells.reserve(len(self.index) + rows)
        own = draft.store.arrays
        own.update({name: array.copy() for name, array in shared.items() if own[name] is array})
        draft.index.reserve(rows)
        return draft

    def under(self, layout: TableLayout) -> TableValue:
        arrays = carried_over(self.store.arrays, self.layout.optimizer, layout.optimizer)
        for name, (dtype, shape) in layout.extras(changes=False).items():
            if name not in arrays:
                arrays[name] = np.zeros((len(arrays["mark"]), *shape), dtype)
        return layout.thaw(arrays)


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
        valued = changes.marks & MERGED != 0
        rows = changes.where(valued)
        if len(rows):
            cells.merge(entries[valued], rows.values, table.layout.what)
            for total, extra in zip(cells.extras(), rows.extras, strict=True):
                total[entries[valued]] += extra
        if (changes.marks & REMOVED).any():
            cells.mark(entries, cells.marks.take(entries) | changes.marks)

    def result(self) -> Rows | None:
        rows = self._table.rows() if self._only is None else self._only
        return rows if len(rows) else None
