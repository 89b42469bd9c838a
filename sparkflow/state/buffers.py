"""Single-row writes, checked at once and applied in batches.

A buffer takes only what is plainly valid. Anything else takes the batch path, which converts it
or explains what is wrong, so a bad row never spoils the rows buffered around it.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import ArrayLike

from sparkflow.arrays.arithmetic import DType, limits
from sparkflow.arrays.keys.keys import MAX_KEY_BYTES, Part

FULL = 2**16  # items in `pending` at which the handle flushes
SHORT_LIST = 2**10
LONGEST = MAX_KEY_BYTES // 4

Check = Callable[[Any], bool]
Methods: TypeAlias = tuple[Callable[..., object], ...]


class Buffer:
    """Takes nothing. `pending` is only ever extended in one call, so threads need no lock."""

    methods: Methods = ()  # those of the value, whose writes it takes

    def __init__(self) -> None:
        self.pending: list[Any] = []
        self.on_switch: list[Callable[[bool], None]] = []  # told whether it takes writes
        self._pauses: list[Methods] = []  # `methods`, as each pause found them

    def pause(self) -> None:
        """Take no writes until `resume`. Pauses nest; hold the lock of the copy."""
        self._pauses.append(self.methods)
        self._switch(())

    def resume(self) -> None:
        """Undo one `pause`."""
        self._switch(self._pauses.pop())

    def _switch(self, methods: Methods) -> None:
        self.methods = methods
        for switch in self.on_switch:
            switch(bool(methods))

    def offer(self, key: Any, value: ArrayLike) -> bool:
        """Take one write, or decline it."""
        return False

    def apply(self, target: Any, items: list[Any]) -> None:
        """Write items that were taken."""


def text_check(kind: type[str] | type[bytes]) -> Check:
    return lambda key: (
        type(key) is kind and len(key) < LONGEST and (key.isascii() or _encodable(key))
    )


def _encodable(text: str | bytes) -> bool:
    try:
        return isinstance(text, bytes) or bool(text.encode())
    except UnicodeEncodeError:
        return False


def part_check(part: Part) -> Check:
    if isinstance(part, type):
        return text_check(part)
    low, high = limits(part)
    return lambda key: type(key) is int and low <= key <= high


def number_range(dtype: DType, *, adding: bool) -> tuple[int, int]:
    """The Python integers that may be buffered as values of this type."""
    if dtype.kind == "f":
        return -(2 ** np.finfo(dtype).nmant), 2 ** np.finfo(dtype).nmant
    low, high = limits(dtype)
    # A large addend goes at once, so that an overflow is raised at its own line.
    return (max(low, -(2**32)), min(high, 2**32)) if adding else (low, high)


def number_check(dtype: DType, *, adding: bool) -> Check:
    """A test for one plain Python number that may be buffered as a value of this type."""
    if dtype.kind == "b":
        return lambda value: type(value) is bool
    low, high = number_range(dtype, adding=adding)
    if dtype.kind != "f":
        # A total may overflow and come back inside one batch. So every small addend is batched,
        # whatever its class, as it is by compiled rows.
        whole_too = (bool, float) if adding else ()
        return lambda value: (
            (type(value) is int or (type(value) in whole_too and value % 1 == 0))
            and low <= value <= high
        )
    largest = float(np.finfo(dtype).max)
    return lambda value: (
        -largest <= value <= largest
        if type(value) is float
        else type(value) is int and low <= value <= high
    )
