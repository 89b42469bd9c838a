"""The type of one value column of a table, and its default."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow.compute as pc
from numpy.typing import ArrayLike

from sparkflow.arrays.arithmetic import Array, DType
from sparkflow.arrays.keys import strings
from sparkflow.arrays.keys.casting import as_numbers, natural, widened
from sparkflow.arrays.keys.keys import Column, Part, part_name, text_kind
from sparkflow.errors import BadValueError, CastError


@dataclass(frozen=True, eq=False)
class Field:
    """A value column. `name` is None where it is the table's only one."""

    name: str | None
    part: Part
    shape: tuple[int, ...]
    default: Any

    @classmethod
    def declare(
        cls,
        name: str | None,
        part: Part,
        default: ArrayLike | None,
        shape: tuple[int, ...] | None = None,
    ) -> Field:
        """A field whose shape, unless given, is that of its default."""
        if shape is None:
            plain = default is None or isinstance(part, type)
            shape = () if plain else as_numbers(default, "default_value").shape
        bare = cls(name, part, shape, None)
        return cls(name, part, shape, bare.parse_default(default, "default_value"))

    @classmethod
    def infer(cls, name: str | None, values: Any, default: Any, key_axes: int) -> Field:
        """The field that holds `values` and `default`; the first `key_axes` axes run over keys."""
        if kind := text_kind(values):
            return cls.declare(name, kind, default)
        array = natural(values, "values")
        first = values[0] if isinstance(values, list) and values else values
        typed = hasattr(first, "dtype") or hasattr(first, "type")
        if not array.size and (kind := text_kind(default)):
            return cls.declare(name, kind, default)
        dtype = array.dtype
        if default is not None:
            fallback = natural(default, "default_value")
            if not typed:
                dtype = np.result_type(dtype, fallback.dtype) if array.size else fallback.dtype
            if fallback.shape:
                return cls.declare(name, dtype, default)
        return cls.declare(name, dtype, default, array.shape[key_axes:])

    def __str__(self) -> str:
        text = part_name(self.part) + (str(list(self.shape)) if self.shape else "")
        return text if self.name is None else f"{self.name}: {text}"

    def parse_default(self, default: ArrayLike | None, what: str) -> Array | str | bytes | None:
        """Check the answer for a miss."""
        if default is None:
            return None
        if isinstance(self.part, type):
            if not isinstance(default, self.part):
                raise CastError(f"{what} is {default!r}; expected {self.part.__name__}")
            return default
        return np.array(self.parse(default, (), self.part, what)[0, ...])

    def parse_misses(self, default: ArrayLike, keys: tuple[int, ...], what: str) -> Column:
        """Check a lookup's `default`: one for all the keys of shape `keys`, or one for each."""
        if not isinstance(self.part, type):
            return self.parse(default, keys, None, what)
        column, shape = strings.parse(default, self.part, what)
        if shape not in (keys, ()):
            raise self._mismatch(shape, keys, what)
        return np.asarray(column.to_numpy(zero_copy_only=False))

    def parse(
        self, values: ArrayLike, keys: tuple[int, ...], dtype: DType | None, what: str
    ) -> Column:
        """Check the values for keys of shape `keys`, and give one row per key."""
        count = math.prod(keys)
        if isinstance(self.part, type):
            column, shape = strings.parse(values, self.part, what)
            if column.null_count:
                raise CastError(f"{what} has a null; fill it or leave it out")
            if shape not in (keys, ()):
                raise self._mismatch(shape, keys, what)
            return column if shape == keys else column.take(np.zeros(count, np.intp))
        array = widened(values, self.part, dtype or self.part, what)
        if array.shape == keys + self.shape or not (count or array.size):
            return array.reshape(count, *self.shape)
        if array.shape not in (self.shape, ()):
            raise self._mismatch(array.shape, keys, what)
        return np.broadcast_to(array, (count, *self.shape))

    def _mismatch(self, found: tuple[int, ...], keys: tuple[int, ...], what: str) -> Exception:
        return BadValueError(
            f"{what} has shape {found}; expected {keys + self.shape}"
            + (f", or {self.shape} for all the keys" if keys else "")
        )

    def present(self, values: Column, found: Array, shape: tuple[int, ...], default: Any) -> Any:
        """A lookup's answer. `values` may be changed; a miss gives `default`, or null."""
        missed = None if found.all() else ~found
        if not isinstance(values, np.ndarray):
            values = values.to_numpy(zero_copy_only=False)
            if missed is not None:
                np.copyto(values, np.asarray(default, object), where=missed)
        elif default is None:
            if not shape and missed is not None:
                return None
            if shape:
                mask = np.zeros(values.shape, bool)
                mask[~found] = True
                values = np.ma.MaskedArray(values, mask)
        elif missed is not None:
            np.copyto(values, default, where=missed.reshape(-1, *[1] * len(self.shape)))
        return values.reshape(shape + self.shape) if shape or self.shape else values.item()


def differing(a: Column, b: Column) -> Array:
    """Which rows of two columns differ. NaN equals NaN here."""
    if not isinstance(a, np.ndarray):
        return np.asarray(pc.not_equal(a, b).to_numpy(zero_copy_only=False))
    unequal = (a != b) & ((a == a) | (b == b))
    return np.asarray(unequal.any(axis=tuple(range(1, a.ndim))))
