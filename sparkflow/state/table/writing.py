"""Writing keys of a table, whole or as changes on top of another."""

from __future__ import annotations

import contextlib
from abc import abstractmethod
from collections.abc import Iterator

import numpy as np

from sparkflow.arrays.arithmetic import Array, runs
from sparkflow.arrays.keys.keys import Column, Keys
from sparkflow.state.combiners.base import State, put_rows
from sparkflow.state.combiners.ufuncs import Sum
from sparkflow.state.protocols import ABSENT, MERGED, REMOVED, SET
from sparkflow.state.table.cells import Rows
from sparkflow.state.table.reading import ReadableTable


class WritableTable(ReadableTable):
    """The methods of a `TableValue` that write some keys. One that raises stores nothing."""

    @abstractmethod
    def _emptied(self) -> WritableTable:
        """A table on the same base, with no rows of its own."""

    def insert(self, keys: Keys, values: list[Column]) -> None:
        """Set the values of some keys. Of repeated keys, the last wins."""
        marks = np.full(len(keys), MERGED if self.base is None else SET, np.uint8)
        state = self.layout.rule.assigned(values)
        self._put(keys, Rows([], state, marks, self._stamps(len(keys))))

    def remove(self, keys: Keys) -> None:
        """Forget some keys, whether or not they are there."""
        if self.base is None:
            entries = self.index.find(keys)
            entries = np.unique(entries[entries != 0])
            self.cells.mark(entries, np.zeros(len(entries), np.uint8))
            self.tidy()
            return
        marks = np.full(len(keys), REMOVED, np.uint8)
        if not self.layout.stamped:  # there, it must outrank another task's insert
            marks *= self.base.contains(keys)
        self._put(keys, Rows([], [], marks, self._stamps(len(keys))))

    def accumulate(self, keys: Keys, values: Column) -> None:
        """Combine values into some keys by the rule. A key's first value starts it."""
        if self.layout.stamped:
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
        self.tidy()

    def tidy(self) -> None:
        """Build the arrays again if most of what they hold is no longer in use."""
        if self.cells.wasteful(len(self.index)):
            rebuilt, rows = self._emptied(), self.rows()
            rebuilt._put(rows.as_keys(), rows)
            rebuilt.cells.peak = self.cells.peak
            self.store.replace(rebuilt.store.arrays)
