"""The contents of a variable: one array, whole or as changes on top of another."""

from __future__ import annotations

from dataclasses import dataclass, field, replace
from typing import Any, ClassVar

import numpy as np

from sparkflow.errors import BadIndexError, BadTypeError, BadValueError
from sparkflow.values.casting import (
    Array,
    DType,
    add,
    as_numbers,
    exact,
    fits,
    magnitude,
    read_only,
)
from sparkflow.values.protocols import ABSENT, FOLDED, REMOVED, SET
from sparkflow.values.rules import Rule, runs
from sparkflow.values.store import Store

_MARK, _WEIGHT, _STAMP = range(3)


@dataclass
class VariableChanges:
    """A flat array of changes. For a mean it is a total, and `weight` the count."""

    values: Array
    mark: int
    weight: int
    stamp: int


@dataclass(frozen=True)
class VariableLayout:
    """A variable's type, shape and rule."""

    writes: ClassVar[tuple[str, ...]] = ("assign", "assign_add", "scatter_add", "accumulate")
    fixed_size: ClassVar[bool] = True

    dtype: DType
    shape: tuple[int, ...]
    rule: Rule
    what: str = field(compare=False)

    @property
    def wide(self) -> DType:
        """The type in which changes are kept."""
        return self.rule.working_dtype(self.dtype)

    def describe(self) -> dict[str, Any]:
        return {"type": self.dtype.name, "shape": self.shape, "merge rule": self.rule}

    def create(self, initial: Array) -> VariableValue:
        """A whole value that starts at `initial`."""
        value = VariableValue(self, Store())
        value.assign(initial)
        return value

    def thaw(self, frozen: dict[str, Any]) -> VariableValue:
        return VariableValue(self, Store(dict(frozen)))

    def merger(self) -> _Merger:
        return _Merger(self)

    def split(self, changes: VariableChanges, shards: int) -> list[Any]:
        return [replace(changes, values=part) for part in np.array_split(changes.values, shards)]

    def join(self, pieces: list[Any]) -> Any:
        return replace(pieces[0], values=np.concatenate([piece.values for piece in pieces]))

    def parse(self, value: Any, shape: tuple[int, ...] | None = None) -> Array:
        """Check a value, or a change, and spread it over `shape` (by default, the variable's)."""
        shape = self.shape if shape is None else shape
        array = exact(value, self.wide, f"the value for {self.what}")
        if array.shape == shape:
            return array
        try:
            return np.broadcast_to(array, shape)
        except ValueError:
            raise BadValueError(
                f"the value for {self.what} has shape {array.shape}; expected {shape}"
            ) from None

    def parse_indices(self, indices: Any) -> Array:
        """Check row numbers. Negative ones are refused: -1 is usually a lookup that missed."""
        what = f"an index into {self.what}"
        if not self.shape:
            raise BadValueError(f"{self.what} is a scalar, so it has no rows to index")
        array = as_numbers(indices, what)
        if array.dtype.kind == "b":
            raise BadTypeError(f"{what} is a bool; pass np.flatnonzero(mask), or cast it to int")
        rows = exact(array, np.dtype(np.intp), what)
        if rows.size and not 0 <= rows.min() <= rows.max() < self.shape[0]:
            bad = rows.min() if rows.min() < 0 else rows.max()
            raise BadIndexError(f"{what} is {bad}, outside 0..{self.shape[0] - 1}")
        return rows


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
        elif layout.rule.name in ("sum", "none") and self._dtype == np.float64:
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
        self._require_numbers()
        if self._adds:
            self._fold(layout.parse(delta), 0)
        else:
            self.assign(add(self.read(), layout.parse(delta), layout.what))

    def accumulate(self, value: Any) -> None:
        layout = self.layout
        if layout.rule.adds:
            self._require_numbers()
        array = exact(value, layout.wide, f"the value for {layout.what}")
        if array.shape == layout.shape:
            self._fold(array, 1)
        elif array.ndim and array.shape[1:] == layout.shape:
            if len(array):
                self._fold(layout.rule.fold(array, layout.what), len(array))
        elif array.shape != (0,):
            raise BadValueError(
                f"the value for {layout.what} has shape {array.shape}; expected {layout.shape}, "
                "or that with one leading axis of rows"
            )

    def scatter_add(self, indices: Any, delta: Any) -> None:
        layout = self.layout
        self._require_numbers()
        rows = layout.parse_indices(indices)
        values = layout.parse(delta, rows.shape + layout.shape[1:])
        rows, values = rows.reshape(-1), values.reshape(rows.size, *layout.shape[1:])
        if not len(rows):
            return
        if self._adds:
            add_rows(self._own(), rows, values, layout.what)
            self._state[_MARK] |= FOLDED
        else:
            changed = self.read().copy()
            add_rows(changed, rows, values, layout.what)
            self.assign(changed)

    def _require_numbers(self) -> None:
        if self.layout.dtype.kind == "b":
            raise BadTypeError(f"{self.layout.what} holds bools, which cannot be added to")

    def overlay(self, store: Store) -> VariableValue:
        return VariableValue(self.layout, store, self)

    def changes(self, rows: int) -> VariableChanges | None:
        mark, weight, stamp = self._state.tolist()
        if mark == ABSENT:
            return None
        values = self.store.arrays["value"]
        if mark == SET and self._adds and self.base is not None:
            # Two copies that each went from 10 to 15 make 20, not 30.
            values, mark = subtract(values, self.base.read(), self.layout.what), FOLDED
        return VariableChanges(values.reshape(-1), mark, max(weight, 1), stamp)

    def absorb(self, changes: VariableChanges) -> None:
        values = changes.values.reshape(self.layout.shape)
        if changes.mark & REMOVED:
            self._keep(values, SET, changes.weight)
        else:
            self._fold(values, changes.weight)

    def copy(self) -> VariableValue:
        return self.layout.thaw({name: array.copy() for name, array in self.freeze().items()})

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
    safe = target.dtype == values.dtype and (
        target.dtype.kind == "f"
        or fits(magnitude(target.take(rows, axis=0)) + magnitude(values) * len(rows), target.dtype)
    )
    if safe and target.ndim == 1:
        np.add.at(target, rows, values)
        return
    order, starts = runs(rows)
    touched = rows[order[starts]]
    totals = Rule("sum").fold_runs(values.take(order, axis=0), starts, what)
    totals = add(totals, target[touched].astype(totals.dtype), f"the sum for {what}")
    target[touched] = exact(totals, target.dtype, f"the sum for {what}")


class _Merger:
    def __init__(self, layout: VariableLayout) -> None:
        self._layout = layout
        self._total: VariableChanges | None = None
        self._owned = False

    def add(self, changes: VariableChanges) -> None:
        rule, total = self._layout.rule, self._total
        if total is None or (rule.name == "last" and changes.stamp >= total.stamp):
            self._total = replace(changes)
        elif rule.name != "last":
            if self._owned and rule.adds and total.values.dtype.kind == "f":
                total.values += changes.values
            else:
                total.values = rule.combine(total.values, changes.values, self._layout.what)
                self._owned = True
            total.mark |= changes.mark
            total.weight += changes.weight

    def result(self) -> VariableChanges | None:
        return self._total
