"""The contents of a variable whose rule keeps a total, to which writes add in place."""

from __future__ import annotations

from types import EllipsisType
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from sparkflow.arrays.arithmetic import Array, subtract
from sparkflow.arrays.keys.store import Store
from sparkflow.state.combiners.base import State
from sparkflow.state.combiners.ufuncs import add_rows
from sparkflow.state.optimizers import PREFIX, OptimizerState
from sparkflow.state.protocols import ABSENT, MERGED, SET, Value
from sparkflow.state.variable.patched import PatchedArray, or_zeros
from sparkflow.state.variable.value import MARK, VariableValue


class SummedVariable(VariableValue):
    """A total. An overlay holds only what was added, and so does not have to read its base."""

    def _merge_in(self, state: State) -> None:
        mark = self._state.item(MARK)
        if mark == ABSENT:
            self.keep(state, MERGED)
        elif self._dtype == np.float64:
            own = self._own()
            own += state[0][0, ...]
        else:
            self.keep(self._merge(self._held(), state), mark)

    def _add(self, delta: ArrayLike) -> None:
        if self._dtype != np.float32 or not self._add_narrow(delta):
            self._merge_in([self.layout.parse(delta)[None]])

    def _add_narrow(self, delta: ArrayLike) -> bool:
        """Add float32 to float32 without widening, which rounds the same. False if it cannot."""
        if type(delta) is not np.ndarray:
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

    def _add_rows(self, rows: Array, values: Array) -> None:
        add_rows(self._own(), rows, values, self.layout.what)
        self._state[MARK] |= MERGED

    def _change(self, mark: int) -> tuple[State, int]:
        if mark != SET or self.base is None:
            return self._held(), mark
        # Two copies that each went from 10 to 15 make 20, not 30.
        return [subtract(self._held()[0], self.base.read(), self.layout.what)], MERGED

    def overlay(self, store: Store) -> SummedVariable:
        return SummedVariable(self.layout, store, self)

    def draft(self) -> Value:
        return PatchedVariable(self)


class PatchedVariable(SummedVariable):
    """Goes on from the overlay of a total, and is valid until that is written.

    It does the arithmetic that the overlay would, so the two agree to the last bit. The first
    write to the whole variable gives it a whole array of its own.
    """

    def __init__(self, below: SummedVariable) -> None:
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
        self._state[MARK] |= MERGED

    def _optimizer(self) -> OptimizerState:
        layout = self.layout
        assert layout.optimizer is not None
        return OptimizerState(layout.optimizer, layout.shape, layout.dtype, self._trained, None)
