"""An array with some rows replaced, of which only those rows are copied."""

from __future__ import annotations

from types import EllipsisType

import numpy as np

from sparkflow.arrays.arithmetic import Array, DType


class PatchedArray:
    """An array whose rows can be read and replaced, while the original stays as it is."""

    def __init__(self, original: Array) -> None:
        self._original = original
        self.patches: dict[int, Array] = {}

    def __getitem__(self, rows: Array | EllipsisType) -> Array:
        if rows is ...:
            whole = self._original.copy()
            if self.patches:
                whole[list(self.patches)] = list(self.patches.values())
            return whole
        flat = rows.reshape(-1)
        taken = self._original[flat]
        for place, row in enumerate(flat.tolist() if self.patches else ()):
            if row in self.patches:
                taken[place] = self.patches[row]
        return taken.reshape(rows.shape + taken.shape[1:])

    def __setitem__(self, rows: Array | EllipsisType, values: Array) -> None:
        if rows is ...:
            self._original, self.patches = np.array(values, self._original.dtype), {}
        else:
            self.patches.update(zip(rows.tolist(), values.copy(), strict=True))


def or_zeros(array: Array | None, dtype: DType, shape: tuple[int, ...]) -> Array:
    """The array, or else read-only zeros that take no memory."""
    return np.broadcast_to(np.zeros((), dtype), shape) if array is None else array
