"""The contents of a variable: one array, whole or as changes on top of another."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np

from sparkflow.values.casting import (
    Array,
    add,
    exact,
    fits,
    fold_at,
    magnitude,
    read_only,
)
from sparkflow.values.optimizers import PREFIX, OptimizerState
from sparkflow.values.protocols import ABSENT, FOLDED, REMOVED, SET
from sparkflow.values.store import Store
from sparkflow.values.variable_changes import VariableChanges, VariableMerger
from sparkflow.values.variable_type import VariableType, sum_repeats

_MARK, _WEIGHT, _STAMP = range(3)


@dataclass(frozen=True)
class VariableLayout(VariableType):
    """How a variable of some type is made, shipped and merged."""

    writes: ClassVar[tuple[str, ...]] = (
        "assign",
        "assign_add",
        "scatter_add",
        "accumulate",
        "apply_gradient",
    )
    fixed_size: ClassVar[bool] = True

    def describe(self) -> dict[str, Any]:
        return {"type": self.dtype.name, "shape": self.shape, "merge rule": self.rule}

    def create(self, initial: Array) -> VariableValue:
        """A whole value that starts at `initial`."""
        value = VariableValue(self, Store())
        value.assign(initial)
        return value

    def thaw(self, frozen: dict[str, Any]) -> VariableValue:
        return VariableValue(self, Store(dict(frozen)))

    def merger(self) -> VariableMerger:
        return VariableMerger(self.rule, self.what)

    def split(self, changes: VariableChanges, shards: int) -> list[Any]:
        return changes.split(shards)

    def join(self, pieces: list[Any]) -> Any:
        return VariableChanges.join(pieces)


class VariableValue:
    """One array. Every write checks first, so an error changes nothing. Not thread-safe."""

    def __init__(
        self, layout: VariableLayout, store: Store, base: VariableValue | None = None
    ) -> None:
        self.layout, self.store, self.base = layout, store, base
        self.stamp = 0
        if "state" not in store.arrays:
            store.allocate("state", (3,), np.int64)
        narrow = base is None and layout.rule.name != "mean"
        self._dtype = layout.dtype if narrow else layout.wide
        self._state = store.arrays["state"]

    def read(self) -> Array:
        """The current value. It may be a view that the next write changes."""
        return self._finish(*self._current(...))

    def snapshot(self) -> Any:
        """The current value, read-only and safe from later writes."""
        value = self.read()
        if not value.shape:
            return value[()]
        own = self.store.arrays.get("value")
        changing = own is not None and own.flags.writeable and np.may_share_memory(value, own)
        return read_only(value.copy() if changing else value)

    def take(self, indices: Any) -> Array:
        """A copy of some rows."""
        return np.array(self._finish(*self._current(self.layout.parse_indices(indices))))

    def _current(self, rows: Any) -> tuple[Array, int]:
        mark, weight = self._state.item(_MARK), self._state.item(_WEIGHT)
        if self.base is None or mark == SET:
            return np.asarray(self.store.arrays["value"][rows]), weight
        theirs, their_weight = self.base._current(rows)
        if mark == ABSENT:
            return theirs, their_weight
        return self._combine(theirs, their_weight, self.store.arrays["value"][rows], weight)

    def _combine(self, old: Array, old_weight: int, new: Array, weight: int) -> tuple[Array, int]:
        layout = self.layout
        if layout.rule.name == "mean" and not old_weight:  # an assigned value is no observation
            return np.asarray(new), weight
        wide = old.astype(layout.wide, copy=False)
        return layout.rule.combine(wide, np.asarray(new), layout.what), old_weight + weight

    def _finish(self, values: Array, weight: int) -> Array:
        if self.layout.rule.name == "mean":
            values = np.asarray(values / max(weight, 1))
        return exact(values, self.layout.dtype, self.layout.what)

    def _keep(self, values: Array, mark: int, weight: int) -> None:
        values = exact(values, self._dtype, self.layout.what)
        self._own()[...] = values
        self._state[:] = mark, weight, self.stamp

    def _own(self) -> Array:
        if "value" not in self.store.arrays:
            self.store.allocate("value", self.layout.shape, self._dtype)
        return self.store.arrays["value"]

    def _fold(self, values: Array, weight: int) -> None:
        layout, mark = self.layout, self._state.item(_MARK)
        if mark == ABSENT:
            self._keep(values, SET if layout.rule.name == "last" else FOLDED, weight)
        elif self._adds and self._dtype == np.float64:
            own = self._own()
            own += values
        else:
            total, weight = self._combine(self._own(), self._state.item(_WEIGHT), values, weight)
            self._keep(total, mark, weight)

    @property
    def _adds(self) -> bool:
        return self.layout.rule.adds and self.layout.rule.name != "mean"

    def assign(self, value: Any) -> None:
        layout = self.layout
        self._keep(exact(layout.parse(value), layout.dtype, layout.what), SET, 0)

    def assign_add(self, delta: Any) -> None:
        layout = self.layout
        layout.require_numbers()
        if not self._adds:
            self.assign(add(self.read(), layout.parse(delta), layout.what))
        elif not self._add_narrow(delta):
            self._fold(layout.parse(delta), 0)

    def _add_narrow(self, delta: Any) -> bool:
        """Add float32 to float32 without widening, which rounds the same. False if it cannot."""
        plain = self._dtype == np.float32 and type(delta) is np.ndarray
        if not (plain and delta.dtype == np.float32 and delta.shape == self.layout.shape):
            return False
        own = self._own()
        try:
            with np.errstate(over="raise"):
                own[...] = own + delta
        except FloatingPointError:
            return False
        return True

    def accumulate(self, value: Any) -> None:
        layout = self.layout
        if layout.rule.adds:
            layout.require_numbers()
        batch = layout.parse_batch(value)
        if len(batch):
            folded = batch[0, ...] if len(batch) == 1 else layout.rule.fold(batch, layout.what)
            self._fold(folded, len(batch))

    def scatter_add(self, indices: Any, delta: Any) -> None:
        layout = self.layout
        layout.require_numbers()
        rows, values = layout.parse_rows(indices, delta)
        if not len(rows):
            return
        if self._adds:
            add_rows(self._own(), rows, values, layout.what)
            self._state[_MARK] |= FOLDED
        else:
            changed = self.read().copy()
            add_rows(changed, rows, values, layout.what)
            self.assign(changed)

    def apply_gradient(self, gradient: Any, indices: Any = None) -> None:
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
        """Add a task's rows to an overlay that outlives it: its weight under "replica_mean"."""
        if "rows" not in self.store.arrays:
            self.store.allocate("rows", (), np.int64)
        self.store.arrays["rows"] += rows

    def overlay(self, store: Store) -> VariableValue:
        return VariableValue(self.layout, store, self)

    def changes(self, rows: int) -> VariableChanges | None:
        mark, weight, stamp = self._state.tolist()
        rows += int(self.store.arrays.get("rows", 0))
        averaged = self.layout.rule.name == "replica_mean"
        if mark == ABSENT:
            return VariableChanges(np.zeros(0), ABSENT, rows, stamp) if averaged and rows else None
        values, rows = self.store.arrays["value"], max(rows, 1)
        if mark == SET and self._adds and self.base is not None:
            # Two copies that each went from 10 to 15 make 20, not 30.
            values, mark = subtract(values, self.base.read(), self.layout.what), FOLDED
        if averaged:
            values, weight = np.asarray(values * rows), rows
        changes = VariableChanges(values.reshape(-1), mark, max(weight, 1), stamp)
        if self.layout.optimizer and (state := self._optimizer().flat()) is not None:
            changes.optimizer, changes.trained = state * rows, rows
        return changes

    def absorb(self, changes: VariableChanges) -> None:
        if not changes.written:
            return
        values = changes.values.reshape(self.layout.shape)
        if self.layout.rule.name == "replica_mean":
            self._fold(np.asarray(values / changes.weight), 0)
        elif changes.mark & REMOVED:
            self._keep(values, SET, changes.weight)
        else:
            self._fold(values, changes.weight)
        if changes.optimizer is not None:
            self._optimizer().assign(changes.optimizer / changes.trained)

    def copy(self) -> VariableValue:
        if self.base is None:
            return self.layout.thaw({name: array.copy() for name, array in self.freeze().items()})
        whole, (values, weight) = self.base.copy(), self._current(...)
        whole.stamp = self._state.item(_STAMP)
        whole._keep(values, SET, weight)
        whole.store.replace({n: a for n, a in self.store.arrays.items() if n.startswith(PREFIX)})
        return whole

    def freeze(self) -> dict[str, Any]:
        return dict(self.store.arrays)


def subtract(a: Array, b: Array, what: str) -> Array:
    """`a - b` in the type of `a`; an integer overflow raises."""
    if a.dtype.kind == "f" or (a.dtype.kind == "i" and fits(magnitude(a) + magnitude(b), a.dtype)):
        return np.asarray(a - b)
    difference = np.asarray(a.astype(object) - b.astype(object), object)
    return exact(difference, a.dtype, f"the change to {what}")


def add_rows(target: Array, rows: Array, values: Array, what: str) -> None:
    """`target[rows] += values`, where repeated rows add up and an overflow changes nothing."""
    safe = target.dtype == values.dtype
    if safe and target.dtype.kind != "f":
        # Scanning all of a target is cheaper than gathering many of its rows.
        touched = target if len(target) < 4 * len(rows) else target.take(rows, axis=0)
        largest = magnitude(values if values.strides[0] else values[:1])
        safe = fits(magnitude(touched) + largest * len(rows), target.dtype)
    if safe and target.ndim == 1:
        fold_at(np.add, target, rows, values)
        return
    touched, totals = sum_repeats(rows, values, what)
    totals = add(totals, target[touched].astype(totals.dtype), f"the sum for {what}")
    target[touched] = exact(totals, target.dtype, f"the sum for {what}")
