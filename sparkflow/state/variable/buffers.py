"""Single-row writes to a variable."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from sparkflow.state.buffers import Buffer, Methods, number_check
from sparkflow.state.protocols import KeysLike
from sparkflow.state.variable.schema import VariableSchema


class ScalarBuffer(Buffer):
    """Numbers for a scalar variable."""

    def __init__(self, layout: VariableSchema, methods: Methods) -> None:
        super().__init__()
        self.methods = methods
        self._is_value = layout.rule.number_check(layout.dtype)
        self._dtype = layout.wide

    def offer(self, key: KeysLike, value: ArrayLike) -> bool:
        if self._is_value(value) or (
            isinstance(value, np.generic) and self._is_value(value := value.item())
        ):
            self.pending.append(value)
            return True
        return False

    def apply(self, target: Any, items: list[float]) -> None:
        target.accumulate(np.array(items, self._dtype))


class ScatterBuffer(Buffer):
    """Indices and numbers in turn, for `scatter_add` on a vector: a histogram."""

    def __init__(self, layout: VariableSchema, methods: Methods) -> None:
        super().__init__()
        self.methods = methods
        self._length, self._dtype = layout.shape[0], layout.wide
        self._is_value = number_check(layout.dtype, adding=True)

    def offer(self, key: KeysLike, value: ArrayLike) -> bool:
        key = key.item() if isinstance(key, np.generic) else key
        if type(key) is int and 0 <= key < self._length and self._is_value(value):
            self.pending += (key, value)
            return True
        return False

    def apply(self, target: Any, items: list[float]) -> None:
        target.scatter_add(items[::2], np.array(items[1::2], self._dtype))
