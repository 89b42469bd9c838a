"""What a variable was declared with, and the checks of what is written to it."""

from __future__ import annotations

from dataclasses import dataclass, field
from functools import cached_property

import numpy as np
from numpy.typing import ArrayLike

from sparkflow.arrays.arithmetic import NUMERIC, Array, DType
from sparkflow.arrays.keys.casting import as_numbers, exact, numbers_for, widened
from sparkflow.errors import BadIndexError, BadTypeError, BadValueError
from sparkflow.state.combiners.base import Combiner, Form
from sparkflow.state.combiners.ufuncs import sum_repeats
from sparkflow.state.optimizers import Optimizer
from sparkflow.state.protocols import Description


@dataclass(frozen=True)
class VariableSchema:
    """A variable's type, shape, rule and optimizer, and the checks that need no more than those."""

    dtype: DType
    shape: tuple[int, ...]
    rule: Combiner
    what: str = field(compare=False)
    optimizer: Optimizer | None = None

    @property
    def wide(self) -> DType:
        """The type in which changes are kept."""
        return self.rule.working_dtype(self.dtype)

    @cached_property
    def columns(self) -> dict[str, Form]:
        """The columns of the rule's state."""
        return self.rule.columns(self.wide, self.shape)

    @cached_property
    def kept_columns(self) -> dict[str, Form]:
        """The same in a whole variable, which may keep its value in the declared type."""
        return self.rule.kept_columns(self.dtype, self.shape)

    @cached_property
    def holds_values(self) -> bool:
        """Whether a value is a state of the rule, as it is."""
        return self.rule.state_is_value()

    def describe(self) -> Description:
        return {"type": self.dtype.name, "shape": self.shape, "merge rule": self.rule}

    def numbers(self, value: ArrayLike) -> Array:
        """Check the numbers of a write, and give them in the type in which changes are kept."""
        return widened(value, self.dtype, self.wide, f"the value for {self.what}")

    def numbers_as_given(self, value: ArrayLike) -> Array:
        """The numbers of a write as an array, no wider than they came."""
        array = numbers_for(value, self.dtype, f"the value for {self.what}")
        return array if array.dtype.kind in NUMERIC else self.numbers(array)

    def parse(self, value: ArrayLike, shape: tuple[int, ...] | None = None) -> Array:
        """Check a value, or a change, and spread it over `shape` (by default, the variable's)."""
        shape = self.shape if shape is None else shape
        array = self.numbers(value)
        if array.shape == shape:
            return array
        try:
            return np.broadcast_to(array, shape)
        except ValueError:
            raise BadValueError(
                f"the value for {self.what} has shape {array.shape}; expected {shape}"
            ) from None

    def parse_indices(self, indices: ArrayLike) -> Array:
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

    def parse_rows(self, indices: ArrayLike, values: ArrayLike) -> tuple[Array, Array]:
        """Check row numbers and a change for each, and flatten both to one leading axis."""
        rows = self.parse_indices(indices)
        array = self.parse(values, rows.shape + self.shape[1:])
        return rows.reshape(-1), array.reshape(rows.size, *self.shape[1:])

    def parse_batch(self, value: ArrayLike) -> Array:
        """Check one value or a batch of them that is to be accumulated, and give it as a batch."""
        if self.dtype.kind == "b":
            self.rule.check_non_numbers(self._not_addable)
        array = self.numbers(value)
        if array.shape == self.shape:
            return array[np.newaxis]
        if array.shape == (0,) or (array.ndim and array.shape[1:] == self.shape):
            return array.reshape(len(array), *self.shape)
        raise BadValueError(
            f"the value for {self.what} has shape {array.shape}; expected {self.shape}, "
            "or that with one leading axis of rows"
        )

    def parse_gradient(
        self, gradient: ArrayLike, indices: ArrayLike | None = None
    ) -> tuple[Array, Array | None]:
        """Check a gradient. With `indices`, give the distinct rows and a sum for each."""
        if self.optimizer is None:
            raise BadValueError(
                f"{self.what} has no optimizer to apply a gradient; declare it with "
                "optimizer=sf.optim.SGD(0.1), say"
            )
        rows = None
        if indices is None:
            values = self.parse(gradient)
        else:
            rows, values = sum_repeats(*self.parse_rows(indices, gradient), self.what)
        if not np.isfinite(values).all():
            raise BadValueError(f"the gradient for {self.what} has a NaN or an infinity")
        return values, rows

    def require_numbers(self) -> None:
        """Raise unless its elements can be added to."""
        if self.dtype.kind == "b":
            raise BadTypeError(self._not_addable)

    @cached_property
    def _not_addable(self) -> str:
        return f"{self.what} holds bools, which cannot be added to"
