"""The contents of a variable: one array, whole or as changes on top of another."""

from __future__ import annotations

from types import EllipsisType

import numpy as np
from numpy.typing import ArrayLike

from sparkflow.arrays.arithmetic import NUMERIC, Array, add
from sparkflow.arrays.keys.casting import exact, read_only
from sparkflow.arrays.keys.store import Store
from sparkflow.state.combiners.base import ONE_RUN, State
from sparkflow.state.combiners.ufuncs import add_rows
from sparkflow.state.optimizers import PREFIX, OptimizerState, carried_over
from sparkflow.state.protocols import ABSENT, MERGED, REMOVED, SET, Value
from sparkflow.state.variable.changes import VariableChanges
from sparkflow.state.variable.schema import VariableSchema

MARK, STAMP = range(2)  # the places in the array "state"


class VariableValue(Value):
    """One array. Every write checks first, so an error changes nothing. Not thread-safe."""

    def __init__(
        self, layout: VariableSchema, store: Store, base: VariableValue | None = None
    ) -> None:
        self.layout, self.store, self.base = layout, store, base
        self.stamp = 0
        if "state" not in store.arrays:
            store.allocate("state", (2,), np.int64)
        self._dtype = (layout.kept_columns if base is None else layout.columns)["value"][0]
        self._state = store.arrays["state"]

    def read(self) -> Array:
        """The current value. It may be a view that the next write changes."""
        return self._declared(self.layout.rule.finish(self.state())[0, ...])

    def snapshot(self) -> Array | np.generic:
        """The current value, read-only and safe from later writes."""
        value = self.read()
        if not value.shape:
            return value[()]
        own = self.store.arrays.get("value")
        changing = own is not None and own.flags.writeable and np.may_share_memory(value, own)
        return read_only(value.copy() if changing else value)

    def take(self, indices: ArrayLike) -> Array:
        """A copy of some rows."""
        rows = self.layout.parse_indices(indices)
        return np.array(self._declared(self.layout.rule.finish_rows(self.state, rows)))

    def state(self, rows: Array | EllipsisType = ...) -> State:
        """The rule's state, as one group. Under an elementwise rule, it may be of some rows."""
        mark = self._state.item(MARK)
        if self.base is None or mark == SET:
            return self._held(rows)
        theirs = self.base.state(rows)
        return theirs if mark == ABSENT else self._merge(theirs, self._held(rows))

    def _held(self, rows: Array | EllipsisType = ...) -> State:
        held = [self.store.arrays[name][None] for name in self.layout.columns]
        return held if rows is ... else [held[0].take(rows, axis=1), *held[1:]]

    def _merge(self, old: State, new: State) -> State:
        old[0] = old[0].astype(self.layout.columns["value"][0], copy=False)
        return self.layout.rule.merge(old, new, self.layout.what)

    def _declared(self, value: Array) -> Array:
        """A result of the rule in the declared type."""
        if value.dtype == self.layout.dtype or value.dtype.kind not in NUMERIC:
            return value
        return exact(value, self.layout.dtype, self.layout.what)

    def keep(self, state: State, mark: int = SET) -> None:
        """Replace the rule's state."""
        value = exact(state[0], self._dtype, self.layout.what)
        for place, name in enumerate(self.layout.columns):
            self._own(name)[...] = state[place] if place else value
        self._state[MARK], self._state[STAMP] = mark, self.stamp

    def _own(self, name: str = "value") -> Array:
        if name not in self.store.arrays:
            dtype, shape = self.layout.columns[name]
            self.store.allocate(name, shape, self._dtype if name == "value" else dtype)
        return self.store.arrays[name]

    def _merge_in(self, state: State) -> None:
        mark = self._state.item(MARK)
        if mark == ABSENT:
            self.keep(state, SET if self.layout.rule.needs_order() else MERGED)
        else:
            self.keep(self._merge(self._held(), state), mark)

    def assign(self, value: ArrayLike) -> None:
        layout = self.layout
        values = exact(layout.parse(value), layout.dtype, layout.what)[None]
        self.keep(layout.rule.assigned([values]))

    def assign_add(self, delta: ArrayLike) -> None:
        self.layout.require_numbers()
        self._add(delta)

    def _add(self, delta: ArrayLike) -> None:
        self.assign(add(self.read(), self.layout.parse(delta), self.layout.what))

    def accumulate(self, value: ArrayLike) -> None:
        layout = self.layout
        batch = layout.parse_batch(value)
        if len(batch):
            one = len(batch) == 1 and layout.holds_values
            self._merge_in([batch] if one else layout.rule.summarize(batch, ONE_RUN, layout.what))

    def scatter_add(self, indices: ArrayLike, delta: ArrayLike) -> None:
        layout = self.layout
        layout.require_numbers()
        rows, values = layout.parse_rows(indices, delta)
        if len(rows):
            self._add_rows(rows, values)

    def _add_rows(self, rows: Array, values: Array) -> None:
        changed = self.read().copy()
        add_rows(changed, rows, values, self.layout.what)
        self.assign(changed)

    def apply_gradient(self, gradient: ArrayLike, indices: ArrayLike | None = None) -> None:
        gradient, rows = self.layout.parse_gradient(gradient, indices)
        if rows is not None and not len(rows):
            return
        optimizer, chosen = self._optimizer(), ... if rows is None else rows
        step, state = optimizer.step(gradient, chosen, self.layout.what)
        if rows is None:
            self.assign_add(step)
        else:
            self.scatter_add(rows, step)
        optimizer.keep(state, chosen)

    def _optimizer(self) -> OptimizerState:
        layout, base = self.layout, None if self.base is None else self.base.store
        assert layout.optimizer is not None
        return OptimizerState(layout.optimizer, layout.shape, layout.dtype, self.store, base)

    def count_rows(self, rows: int) -> None:
        if "rows" not in self.store.arrays:
            self.store.allocate("rows", (), np.int64)
        self.store.arrays["rows"] += rows

    def overlay(self, store: Store) -> VariableValue:
        return VariableValue(self.layout, store, self)

    def changes(self, rows: int) -> VariableChanges | None:
        rule, (mark, stamp) = self.layout.rule, self._state.tolist()
        rows += int(self.store.arrays.get("rows", 0))
        if mark == ABSENT:
            weight = rule.weight(rows)
            return VariableChanges([], ABSENT, weight, stamp) if weight else None
        (held, mark), rows = self._change(mark), max(rows, 1)
        changes = VariableChanges(rule.publish(held, rows), mark, rows, stamp)
        if self.layout.optimizer and (state := self._optimizer().flat()) is not None:
            changes.optimizer, changes.trained = state * rows, rows
        return changes

    def _change(self, mark: int) -> tuple[State, int]:
        """What this overlay holds, and its mark, as they merge with those of other overlays."""
        return self._held(), mark

    def absorb(self, changes: VariableChanges) -> None:
        if not changes.written:
            return
        first, *others = self.layout.rule.receive(changes.state, changes.rows)
        state = [first.reshape(1, *self.layout.columns["value"][1]), *others]
        if changes.mark & REMOVED:
            self.keep(state)
        else:
            self._merge_in(state)
        if changes.optimizer is not None:
            self._optimizer().assign(changes.optimizer / changes.trained)

    def copy(self) -> VariableValue:
        if self.base is None:
            arrays = {name: array.copy() for name, array in self.freeze().items()}
            return type(self)(self.layout, Store(arrays))
        whole = self.base.copy()
        whole.stamp = self._state.item(STAMP)
        whole.keep(self.state())
        whole.store.replace({n: a for n, a in self.store.arrays.items() if n.startswith(PREFIX)})
        return whole

    def freeze(self) -> dict[str, Array]:
        return dict(self.store.arrays)

    @property
    def nbytes(self) -> int:
        return sum(array.nbytes for array in list(self.store.arrays.values()))

    def under(self, layout: VariableSchema) -> VariableValue:
        arrays = carried_over(self.store.arrays, self.layout.optimizer, layout.optimizer)
        return type(self)(layout, Store(dict(arrays)))
