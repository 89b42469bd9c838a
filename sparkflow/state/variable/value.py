"""The contents of a variable: one array, whole or as changes on top of another."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from types import EllipsisType
from typing import Any, ClassVar

import numpy as np
from numpy.typing import ArrayLike

from sparkflow.arrays.arithmetic import NUMERIC, Array, add, subtract
from sparkflow.arrays.keys.casting import exact, read_only
from sparkflow.arrays.keys.store import Store
from sparkflow.state.buffers import Buffer
from sparkflow.state.combiners.base import ONE_RUN, State
from sparkflow.state.combiners.ufuncs import add_rows
from sparkflow.state.numeric import Numeric
from sparkflow.state.optimizers import PREFIX, OptimizerState, carried_over
from sparkflow.state.protocols import ABSENT, MERGED, REMOVED, SET, Layout, Value, Write
from sparkflow.state.variable.buffers import ScalarBuffer, ScatterBuffer
from sparkflow.state.variable.changes import VariableChanges, VariableMerger
from sparkflow.state.variable.patched import PatchedArray, or_zeros
from sparkflow.state.variable.schema import VariableSchema

_MARK, _STAMP = range(2)


@dataclass(frozen=True)
class VariableLayout(VariableSchema, Layout):
    """Makes, merges and splits the contents of variables with a schema."""

    fixed_size: ClassVar[bool] = True

    @property
    def writes(self) -> tuple[Write, ...]:
        v = VariableValue
        return v.assign, v.assign_add, v.scatter_add, v.accumulate, v.apply_gradient

    def create(self, initial: Array) -> VariableValue:
        """A whole value that starts at `initial`."""
        value = VariableValue(self, Store())
        value.assign(initial)
        return value

    def thaw(self, frozen: dict[str, Array]) -> VariableValue:
        return VariableValue(self, Store(dict(frozen)))

    def merger(self) -> VariableMerger:
        return VariableMerger(self.rule, self.what)

    def split(self, changes: VariableChanges, shards: int) -> Sequence[VariableChanges | None]:
        if not self.rule.elementwise:
            return [changes, *[None] * (shards - 1)]
        return changes.split(shards)

    def join(self, pieces: list[VariableChanges]) -> VariableChanges:
        return VariableChanges.join(pieces)

    def buffer(self) -> Buffer:
        v, allowed = VariableValue, self.rule.task_writes
        if not self.shape and "accumulate" in allowed:
            adding = self.rule.additive and self.rule.merges
            return ScalarBuffer(self, (v.accumulate, v.assign_add) if adding else (v.accumulate,))
        if len(self.shape) == 1 and "scatter_add" in allowed:
            return ScatterBuffer(self, (v.scatter_add,))
        return Buffer()

    def checked(self, method: Write, arguments: Sequence[Any]) -> Sequence[Any]:
        if method is VariableValue.apply_gradient:
            return self.parse_gradient(*arguments)
        if method is VariableValue.assign:
            return [exact(self.parse(*arguments), self.dtype, self.what)]
        if method is not VariableValue.accumulate or self.rule.adds:
            self.require_numbers()
        if method is VariableValue.scatter_add:
            return self.parse_rows(*arguments)
        if method is VariableValue.accumulate:
            return [self.parse_batch(*arguments)]
        return [self.parse(*arguments)]

    def numeric(self, options: Mapping[str, Any]) -> Numeric:
        def arguments(method: Write, rows: Array | None, values: Array) -> list[Array]:
            return [values] if rows is None else [rows, values]

        return Numeric(self.dtype, self.shape, VariableValue.snapshot, arguments)

    @property
    def overwrites(self) -> tuple[Write, ...]:
        return (VariableValue.assign,)

    @property
    def served_reads(self) -> tuple[Callable[..., Any], ...]:
        return (VariableValue.take,)

    @property
    def pulled_reads(self) -> tuple[Callable[..., Any], ...]:
        return (VariableValue.snapshot,)

    def sendable(self, method: Callable[..., Any], arguments: Sequence[Any]) -> Sequence[Array]:
        if method is VariableValue.take:
            return (self.parse_indices(*arguments),)
        if method is VariableValue.scatter_add:
            return self.parse_indices(arguments[0]), self.numbers_as_given(arguments[1])
        if method is VariableValue.apply_gradient and arguments[1] is not None:
            return self.numbers_as_given(arguments[0]), self.parse_indices(arguments[1])
        return (self.numbers_as_given(arguments[0]),)

    def accepts(self, method: Callable[..., Any], arguments: Sequence[Any]) -> bool:
        return True  # each method of the value checks its own arguments


class VariableValue(Value):
    """One array. Every write checks first, so an error changes nothing. Not thread-safe."""

    def __init__(
        self, layout: VariableLayout, store: Store, base: VariableValue | None = None
    ) -> None:
        self.layout, self.store, self.base = layout, store, base
        self.stamp = 0
        if "state" not in store.arrays:
            store.allocate("state", (2,), np.int64)
        plain = base is None and layout.rule.plain
        self._dtype = layout.dtype if plain else layout.columns["value"][0]
        self._state = store.arrays["state"]

    def read(self) -> Array:
        """The current value. It may be a view that the next write changes."""
        return self._finish(self.state())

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
        return np.array(
            self._finish(self.state(rows)) if self.layout.rule.elementwise else self.read()[rows]
        )

    def state(self, rows: Array | EllipsisType = ...) -> State:
        """The rule's state, as one group. Under an elementwise rule, it may be of some rows."""
        mark = self._state.item(_MARK)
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

    def _finish(self, state: State) -> Array:
        value = self.layout.rule.finish(state)[0, ...]
        if value.dtype == self.layout.dtype or value.dtype.kind not in NUMERIC:
            return value
        return exact(value, self.layout.dtype, self.layout.what)

    def keep(self, state: State, mark: int = SET) -> None:
        """Replace the rule's state."""
        value = exact(state[0], self._dtype, self.layout.what)
        for place, name in enumerate(self.layout.columns):
            self._own(name)[...] = state[place] if place else value
        self._state[_MARK], self._state[_STAMP] = mark, self.stamp

    def _own(self, name: str = "value") -> Array:
        if name not in self.store.arrays:
            dtype, shape = self.layout.columns[name]
            self.store.allocate(name, shape, self._dtype if name == "value" else dtype)
        return self.store.arrays[name]

    def _merge_in(self, state: State) -> None:
        rule, mark = self.layout.rule, self._state.item(_MARK)
        if mark == ABSENT:
            self.keep(state, SET if rule.replaces else MERGED)
        elif rule.additive and self._dtype == np.float64:
            own = self._own()
            own += state[0][0, ...]
        else:
            self.keep(self._merge(self._held(), state), mark)

    def assign(self, value: ArrayLike) -> None:
        layout = self.layout
        values = exact(layout.parse(value), layout.dtype, layout.what)[None]
        self.keep([values] if layout.rule.plain else layout.rule.assigned(values))

    def assign_add(self, delta: ArrayLike) -> None:
        layout = self.layout
        layout.require_numbers()
        if not layout.rule.additive:
            self.assign(add(self.read(), layout.parse(delta), layout.what))
        elif not self._add_narrow(delta):
            self._merge_in([layout.parse(delta)[None]])

    def _add_narrow(self, delta: ArrayLike) -> bool:
        """Add float32 to float32 without widening, which rounds the same. False if it cannot."""
        if self._dtype != np.float32 or type(delta) is not np.ndarray:
            return False
        if delta.dtype != np.float32 or delta.shape != self.layout.shape:
            return False
        own = self._own()
        try:
            with np.errstate(over="raise"):
                own[...] = own + delta
        except FloatingPointError:
            return False
        return True

    def accumulate(self, value: ArrayLike) -> None:
        layout = self.layout
        if layout.rule.adds:
            layout.require_numbers()
        batch = layout.parse_batch(value)
        if len(batch):
            one = len(batch) == 1 and layout.rule.plain
            self._merge_in([batch] if one else layout.rule.summarize(batch, ONE_RUN, layout.what))

    def scatter_add(self, indices: ArrayLike, delta: ArrayLike) -> None:
        layout = self.layout
        layout.require_numbers()
        rows, values = layout.parse_rows(indices, delta)
        if not len(rows):
            return
        if layout.rule.additive:
            self._add_rows(rows, values)
            self._state[_MARK] |= MERGED
        else:
            changed = self.read().copy()
            add_rows(changed, rows, values, layout.what)
            self.assign(changed)

    def _add_rows(self, rows: Array, values: Array) -> None:
        add_rows(self._own(), rows, values, self.layout.what)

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
            return VariableChanges([], ABSENT, rows, stamp) if rule.per_replica and rows else None
        held, rows = self._held(), max(rows, 1)
        if mark == SET and rule.additive and self.base is not None:
            # Two copies that each went from 10 to 15 make 20, not 30.
            held, mark = [subtract(held[0], self.base.read(), self.layout.what)], MERGED
        changes = VariableChanges(rule.publish(held, rows), mark, rows, stamp)
        if self.layout.optimizer and (state := self._optimizer().flat()) is not None:
            changes.optimizer, changes.trained = state * rows, rows
        return changes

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
            return self.layout.thaw({name: array.copy() for name, array in self.freeze().items()})
        whole = self.base.copy()
        whole.stamp = self._state.item(_STAMP)
        whole.keep(self.state())
        whole.store.replace({n: a for n, a in self.store.arrays.items() if n.startswith(PREFIX)})
        return whole

    def freeze(self) -> dict[str, Array]:
        return dict(self.store.arrays)

    @property
    def nbytes(self) -> int:
        return sum(array.nbytes for array in list(self.store.arrays.values()))

    def draft(self) -> Value:
        return PatchedVariable(self) if self.layout.rule.additive else super().draft()

    def under(self, layout: VariableLayout) -> VariableValue:
        return layout.thaw(carried_over(self.store.arrays, self.layout.optimizer, layout.optimizer))


class PatchedVariable(VariableValue):
    """Goes on from an overlay under an additive rule, and is valid until that is written.

    It does the arithmetic that the overlay would, so the two agree to the last bit. The first
    write to the whole variable gives it a whole array of its own.
    """

    def __init__(self, below: VariableValue) -> None:
        assert below.base is not None
        layout, own = below.layout, below.store.arrays
        super().__init__(layout, Store({"state": own["state"].copy()}), below.base)
        self._below = below
        self._changes = PatchedArray(or_zeros(own.get("value"), *layout.columns["value"]))
        self._trained = Store()
        forms = layout.optimizer._forms(layout.dtype, layout.shape) if layout.optimizer else {}
        for part, form in forms.items():
            name = PREFIX + part
            array = or_zeros(own.get(name, below.base.store.arrays.get(name)), *form)
            patched: Any = PatchedArray(array) if array.ndim else array.copy()
            self._trained.arrays[name] = patched

    @property
    def _is_whole(self) -> bool:
        return "value" in self.store.arrays

    def state(self, rows: Array | EllipsisType = ...) -> State:
        if rows is not ... or self._is_whole:
            return super().state(rows)
        # A view would be of the overlay's array or its base's.
        whole = np.require(self._below.state()[0], self.layout.wide, "O")
        if self._changes.patches:
            touched = np.array(list(self._changes.patches))
            whole[:, touched] = super().state(touched)[0]
        return [whole]

    def _held(self, rows: Array | EllipsisType = ...) -> State:
        return super()._held(rows) if self._is_whole else [self._changes[rows][None]]

    def _own(self, name: str = "value") -> Array:
        if not self._is_whole:
            self.store.arrays["value"] = self._changes[...]
        return super()._own(name)

    def _add_rows(self, rows: Array, values: Array) -> None:
        if self._is_whole:
            super()._add_rows(rows, values)
            return
        touched, places = np.unique(rows, return_inverse=True)
        totals = self._changes[touched]
        add_rows(totals, places, values, self.layout.what)
        self._changes[touched] = totals

    def _optimizer(self) -> OptimizerState:
        layout = self.layout
        assert layout.optimizer is not None
        return OptimizerState(layout.optimizer, layout.shape, layout.dtype, self._trained, None)
