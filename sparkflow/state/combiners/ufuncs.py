"""The rules that are one NumPy function: sum, minimum and maximum."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import ClassVar

import numpy as np
import pyarrow as pa

from sparkflow.arrays.arithmetic import (
    NUMERIC,
    Array,
    DType,
    add,
    convert,
    decimal_room,
    fits,
    magnitude,
    runs,
    subtract,
    ticks,
    ufunc_at,
)
from sparkflow.arrays.columns.types import is_number, is_vector, list_of
from sparkflow.arrays.keys.casting import is_list
from sparkflow.arrays.keys.keys import Part
from sparkflow.errors import BadTypeError
from sparkflow.state.buffers import Check, number_check, number_range
from sparkflow.state.combiners.base import Combiner, State
from sparkflow.state.combiners.columns import element_of, form_of
from sparkflow.state.combiners.elementwise import Elementwise
from sparkflow.state.combiners.plain import PlainCombiner

_WIDE = 8  # numbers in a row
_SHORT = 32  # rows in a run; such runs are merged side by side, and longer ones each by itself


class _Ufunc(Elementwise, PlainCombiner):
    ufunc: ClassVar[np.ufunc]

    def merge(self, a: State, b: State, what: str) -> State:
        return [self.ufunc(a[0], b[0])]

    def merge_runs(self, state: State, starts: Array, what: str) -> State:
        (rows,) = state
        if len(starts) == len(rows):
            return state
        if rows.dtype.kind in NUMERIC and len(starts) == 1:
            return [self.ufunc.reduce(rows, axis=0, dtype=rows.dtype.type, keepdims=True)]
        if rows.dtype.kind in "iuf" and rows[:1].size >= _WIDE:
            return [_merge_wide(self.ufunc, rows, starts, rows.dtype)]
        with decimal_room():
            return [self.ufunc.reduceat(rows, starts, axis=0, dtype=rows.dtype.type)]

    def merge_at(self, state: State, ids: Array, other: State, fresh: Array, what: str) -> None:
        if state[0].ndim > 1:
            super().merge_at(state, ids, other, fresh, what)
            return
        state[0][ids.take(fresh)] = other[0].take(fresh)
        with np.errstate(invalid="ignore"):
            ufunc_at(self.ufunc, state[0], ids, other[0])


class Min(_Ufunc):
    """The smallest value."""

    name, ufunc = "min", np.minimum


class Max(_Ufunc):
    """The largest value."""

    name, ufunc = "max", np.maximum


class Adding(Combiner):
    """A rule that adds its values up, and so takes only those that can be added."""

    def variable_dtype(self, dtype: DType, what: str, *, given: bool) -> DType:
        if dtype.kind == "b":
            raise BadTypeError(f"{what} holds bools, which have no sum; use 0, or merge='max'")
        return dtype

    def check_table(self, part: Part, what: str) -> None:
        super().check_table(part, what)
        if np.dtype(part).kind == "b":
            raise BadTypeError(
                f"{what} holds bools, which have no sum; use integers, or merge='max'"
            )

    def check_non_numbers(self, refusal: str) -> None:
        raise BadTypeError(refusal)

    def number_range(self, dtype: DType) -> tuple[int, int]:
        return number_range(dtype, adding=True)

    def number_check(self, dtype: DType) -> Check:
        return number_check(dtype, adding=True)

    def takes(self, kind: pa.DataType) -> bool:
        element = element_of(kind)
        numbers = is_number(element) or pa.types.is_decimal(element)
        return bool(numbers or is_vector(kind) or pa.types.is_duration(kind))

    def working_type(self, kind: pa.DataType) -> pa.DataType:
        """Decimals widen as integers do, and so do the elements of arrays."""
        if is_list(kind):
            return list_of(self.working_type(kind.value_type))
        if not (is_number(kind) or pa.types.is_decimal(kind)):
            return kind
        own = form_of(kind)[0]
        wide = self.working_dtype(own if own.kind == "f" else np.dtype(np.int64))
        if pa.types.is_decimal(kind) and wide.kind != "f":
            return pa.decimal128(38, kind.scale)
        return pa.from_numpy_dtype(wide)


class Sum(Adding, _Ufunc):
    """The total, in 64 bits. An integer or an interval that overflows raises."""

    name, ufunc = "sum", np.add
    _task_writes: ClassVar[tuple[str, ...]] = ("accumulate", "assign_add", "scatter_add")

    def check_table_optimizer(self, what: str) -> None:
        pass

    def state_is_total(self) -> bool:
        return True

    def working_dtype(self, dtype: DType) -> DType:
        if dtype.kind not in "iuf" or dtype == np.uint64:
            return dtype
        return np.dtype(np.float64 if dtype.kind == "f" else np.int64)

    def lift(self, values: Array, rows: Array | int = 1) -> State:
        wide = np.int64 if values.dtype.kind == "b" else self.working_dtype(values.dtype)
        return [values if values.dtype == wide else values.astype(wide)]

    def merge(self, a: State, b: State, what: str) -> State:
        return [add(a[0], b[0], f"the sum for {what}")]

    def summarize(self, values: Array, starts: Array, what: str) -> State:
        """Vectors of floats are added up as they are, which spares a wider copy of them all."""
        if values.dtype.kind == "f" and values[:1].size >= _WIDE and len(starts) > 1:
            return [_merge_wide(np.add, values, starts, self.working_dtype(values.dtype))]
        return super().summarize(values, starts, what)

    def merge_runs(self, state: State, starts: Array, what: str) -> State:
        (rows,) = state
        if rows.dtype.kind == "m":
            self.merge_runs([ticks(rows)], starts, what)  # raises where NumPy would wrap
        elif rows.dtype.kind in "iu" and not fits(magnitude(rows) * len(rows), rows.dtype):
            totals = np.add.reduceat(rows.astype(object), starts, axis=0)
            return [convert(totals, rows.dtype, f"the sum for {what}")]
        return super().merge_runs(state, starts, what)

    def merge_at(self, state: State, ids: Array, other: State, fresh: Array, what: str) -> None:
        state[0][ids.take(fresh)] = 0
        add_rows(state[0], ids, other[0], what)

    def merge_into(self, owned: State, other: State, what: str) -> State:
        if owned[0].dtype.kind != "f":
            return self.merge(owned, other, what)
        owned[0] += other[0]
        return owned

    def subtract_old(self, state: State, rows: Array, old: Callable[[], Array], what: str) -> bool:
        """Two copies that each went from 10 to 15 make 20, not 30."""
        state[0][rows] = subtract(state[0][rows], old(), what)
        return True


class NoMerge(Sum):
    """No rule: partition-scope state is read-only in tasks, and elsewhere accumulating adds.

    The values may be of any type, since they may only ever be set.
    """

    name, _task_writes = "none", ()

    @property
    def argument(self) -> None:
        return None

    @property
    def stored(self) -> None:
        return None

    def refusal(self, writes: Iterable[Callable[..., object]]) -> str:
        return "it has no merge rule, so it is read-only there; declare it with merge='sum', say"

    def variable_dtype(self, dtype: DType, what: str, *, given: bool) -> DType:
        return dtype

    def check_table(self, part: Part, what: str) -> None:
        pass

    def subtract_old(self, state: State, rows: Array, old: Callable[[], Array], what: str) -> bool:
        return False


def sum_repeats(rows: Array, values: Array, what: str) -> tuple[Array, Array]:
    """The distinct rows, and the sum of the values for each."""
    order, starts = runs(rows)
    return rows[order[starts]], Sum().merge_runs([values.take(order, axis=0)], starts, what)[0]


def add_rows(target: Array, rows: Array, values: Array, what: str) -> None:
    """`target[rows] += values`, where repeated rows add up and an overflow changes nothing."""
    safe = target.dtype == values.dtype
    if safe and target.dtype.kind != "f":
        # Scanning all of a target is cheaper than gathering many of its rows.
        touched = target if len(target) < 4 * len(rows) else target.take(rows, axis=0)
        largest = magnitude(values if values.strides[0] else values[:1])
        safe = fits(magnitude(touched) + largest * len(rows), target.dtype)
    if safe and target.ndim == 1:
        ufunc_at(np.add, target, rows, values)
        return
    touched, totals = sum_repeats(rows, values, what)
    totals = add(totals, target[touched].astype(totals.dtype), f"the sum for {what}")
    target[touched] = convert(totals, target.dtype, f"the sum for {what}")


def _merge_wide(ufunc: np.ufunc, rows: Array, starts: Array, dtype: DType) -> Array:
    """`ufunc.reduceat`, which walks down one column at a time, done a whole row at a time."""
    lengths = np.diff(starts, append=len(rows))
    longest_first = np.argsort(-lengths)
    starts, lengths = starts[longest_first], lengths[longest_first]
    totals = rows.take(starts, axis=0).astype(dtype, copy=False)
    long = np.count_nonzero(lengths > _SHORT)
    for run in range(long):
        whole = rows[starts[run] : starts[run] + lengths[run]]
        ufunc.reduce(whole, axis=0, dtype=dtype.type, out=totals[run])
    for step in range(1, _SHORT):
        part = slice(long, np.count_nonzero(lengths > step))
        if part.stop == long:
            break
        ufunc(totals[part], rows.take(starts[part] + step, axis=0), out=totals[part])
    ordered = np.empty_like(totals)
    ordered[longest_first] = totals
    return ordered
