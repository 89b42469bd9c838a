"""How a resource of plain numbers describes itself to compiled rows."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from sparkflow.arrays.arithmetic import Array, DType


@dataclass(frozen=True)
class NumericKeys:
    """The integer keys by which values are looked up, and what a miss gives."""

    dtype: DType
    default: Array | None
    fills: bool  # whether an absent key has a value of its own
    empty_key: int | None
    is_vocabulary: bool


@dataclass(frozen=True)
class Numeric:
    """One array of this type and shape or, with `keys`, such an array for each key."""

    dtype: DType
    shape: tuple[int, ...]
    integers: tuple[int, int]  # the least and the greatest that a write may log
    # From a value, it gives the array. With `keys`, it gives the arrays of the hash index and the
    # cells, or None if keys have to be looked up through the handle.
    read: Callable[[Any], Any]
    # It gives the arguments for a write from its method, its keys or rows if any, and its values.
    arguments: Callable[[Callable[..., object], Array | None, Array], Sequence[object]]
    keys: NumericKeys | None = None
