"""What a variable or a table may be declared with, and which values it takes, under a rule."""

from __future__ import annotations

from sparkflow.arrays.arithmetic import DType
from sparkflow.arrays.keys.keys import Part
from sparkflow.errors import BadTypeError, BadValueError
from sparkflow.state.buffers import Check, number_check, number_range
from sparkflow.state.combiners.rule import Rule


class Declarable(Rule):
    """The checks of a `Combiner`. By default it takes numbers and bools, in any scope."""

    def variable_dtype(self, dtype: DType, what: str, *, given: bool) -> DType:
        """The type of a variable. `dtype` was `given` by the user, or is the initial value's."""
        return dtype

    def check_table(self, part: Part, what: str) -> None:
        """Raise unless a table may have values of this type."""
        if isinstance(part, type):
            raise BadTypeError(f"{what} holds strings, which merge only by 'last'")

    def check_table_optimizer(self, what: str) -> None:
        """Raise unless a table may have an optimizer, whose steps it accumulates."""
        raise BadValueError(
            f"{what} has an optimizer, whose steps merge={self.argument!r} cannot add; use "
            "merge='writer_mean'"
        )

    def check_scope(self, scope: str, what: str) -> None:
        """Raise unless a resource may have this scope."""

    def check_non_numbers(self, refusal: str) -> None:
        """Raise an error with this text unless bools or strings may be accumulated."""

    def number_range(self, dtype: DType) -> tuple[int, int]:
        """The Python integers that may wait in a buffer, to be accumulated into this type."""
        return number_range(dtype, adding=False)

    def number_check(self, dtype: DType) -> Check:
        """A test for one plain Python number that may wait so."""
        return number_check(dtype, adding=False)
