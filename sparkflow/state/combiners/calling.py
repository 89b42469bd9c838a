"""Calling a user's merge function so that it sees whole values, and its integers do not wrap."""

from __future__ import annotations

import contextlib
import itertools
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np

from sparkflow.arrays.arithmetic import NUMERIC, Array, DType, convert, decimal_room, magnitude
from sparkflow.arrays.columns.encode import classes_of
from sparkflow.errors import BadTypeError, BadValueError, CastError, RangeError
from sparkflow.state.combiners.tracing import Merge, traced

_SMALL = 2**26  # a product of two such integers is exact as a float


def merge_rows(function: Merge, a: Array, b: Array, what: str) -> Array:
    """`function` of each pair of rows, in their type and shape. Neither array is changed."""
    what = f"the result of the merge function for {what}"
    result = traced(function, a, b) if a.size else a
    if result is None:
        batched = a.ndim == 1 and len(a) > 1 and a.dtype.kind in NUMERIC
        call = _whole_or_each if batched else _each_pair
        result = _unwrapped(lambda pair: call(function, *pair), (a, b), what)
    if result.shape != a.shape:
        raise BadValueError(f"{what} has shape {result.shape[1:]}; expected {a.shape[1:]}")
    return _as_type(result, a.dtype, what)


def merge_pair(function: Merge, a: Array, b: Array, what: str) -> Array:
    """`function` of two batches of one value each, in whatever type and shape it returns."""
    what = f"the result of the merge function for {what}"
    result = traced(function, a, b)
    if result is None:
        result = _unwrapped(lambda pair: _each_pair(function, *pair), (a, b), what)
    return _narrowed(result, a.dtype, what)


def fold(function: Merge, values: Iterable[Any], caller: str) -> Any:
    """`function` over Python's values in order, without the nulls. None if there are no others.

    Python's integers cannot wrap, but NumPy's can: in arrays, or if the function makes them.
    """
    what, rest = f"the result of {caller}", iter(values)

    def in_turn(values: Iterable[Any]) -> Any:
        return _in_turn(function, values, caller)

    first = next((value for value in rest if value is not None), None)
    if isinstance(first, int | np.integer):
        numbers = [first, *rest]
        if not isinstance(total := in_turn(numbers), np.integer):
            return total
        block = np.array([number for number in numbers if number is not None])
        total = _unwrapped(lambda one: in_turn(one[0].tolist()), [block], what)
        return _narrowed(np.asarray(total), block.dtype, what)[()]
    if not (isinstance(first, np.ndarray) and first.dtype.kind in "iu"):
        return in_turn(itertools.chain([first], rest))
    arrays: list[Any] = [first, *[value for value in rest if value is not None]]
    classes = classes_of(arrays)
    if not all(issubclass(kind, np.ndarray) for kind in classes):
        return in_turn(arrays)
    total = _by_halves(function, arrays, what) if classes == {np.ndarray} else None
    if total is None:
        total = _unwrapped(in_turn, arrays, what)
    return _narrowed(total, first.dtype, what) if isinstance(total, np.ndarray) else total


def _in_turn(function: Merge, values: Iterable[Any], caller: str) -> Any:
    total = None
    for value in values:
        if value is not None and total is None:
            total = value.copy() if isinstance(value, np.ndarray) else value  # for `a += b`
        elif value is not None:
            total = function(total, value)
            if total is None:
                raise BadTypeError(f"{caller} returned None; return the result")
    return total


def _by_halves(function: Merge, arrays: list[Array], what: str) -> Array | None:
    """Merge neighbours a batch at a time. None unless the function is provably elementwise."""
    try:
        rows = np.array(arrays)
    except ValueError:  # they differ in shape
        return None
    while len(rows) > 1:
        merged = traced(function, rows[:-1:2], rows[1::2])
        if merged is None:
            return None
        merged = _narrowed(merged, rows.dtype, what)
        rows = np.concatenate([merged, rows[-1:]]) if len(rows) % 2 else merged
    total: Array = rows[0]
    return total


def _narrowed(result: Array, dtype: DType, what: str) -> Array:
    """Python's integers that came from NumPy's of this type, as 64-bit ones again."""
    if result.dtype.kind != "O" or dtype.kind not in "iu" or not _are_integers(result):
        return result
    return _as_type(result, dtype if dtype.itemsize == 8 else np.dtype(np.int64), what)


def _are_integers(array: Array) -> bool:
    return all(issubclass(kind, int | np.integer) for kind in set(map(type, array.flat)))


def _as_type(result: Array, dtype: DType, what: str) -> Array:
    if dtype.kind not in NUMERIC:
        return result.astype(dtype, copy=False)
    if result.dtype.kind not in NUMERIC + "O":
        raise CastError(f"{what} is of type {result.dtype}; expected numbers")
    try:
        return convert(result, dtype, what)
    except RangeError as error:
        raise RangeError(f"{error}; give the values a wider type, or make them floats") from None


def _whole_or_each(function: Merge, a: Array, b: Array) -> Array:
    """A function that is written for numbers, like `max` or `math.gcd`, takes each in turn."""
    with contextlib.suppress(TypeError, ValueError, AttributeError):  # a real fault comes again
        result = np.asarray(function(a.copy(), b.copy()))
        if result.ndim == a.ndim:
            return result
    return _packed(np.frompyfunc(function, 2, 1)(a, b), a.dtype)


def _packed(items: Array, dtype: DType) -> Array:
    """Results that are all Python's integers or all its floats, in NumPy's type if they fit."""
    kinds = set(map(type, items.flat))
    with contextlib.suppress(OverflowError):
        if dtype.kind != "O" and kinds in ({int}, {float}):
            return items.astype(kinds.pop())
    return items


def _each_pair(function: Merge, a: Array, b: Array) -> Array:
    with decimal_room():
        if a.ndim == 1 and a.dtype == object:
            return np.asarray(np.frompyfunc(function, 2, 1)(a, b))
        if a.ndim == 1:
            results = [np.asarray(function(x, y)) for x, y in zip(a, b, strict=True)]
        else:
            results = [_whole_or_each(function, x, y) for x, y in zip(a, b, strict=True)]
    if len(shapes := {result.shape for result in results}) > 1:
        raise BadValueError(
            f"a merge function gave shapes {sorted(shapes)}; expected {a.shape[1:]}"
        )
    mixed = a.dtype.kind in "iuO" and len({result.dtype for result in results}) > 1
    return np.stack([result.astype(object) for result in results] if mixed else results)


def _unwrapped(run: Callable[[Sequence[Array]], Any], arrays: Sequence[Array], what: str) -> Any:
    """`run(arrays)`, or its true value in Python's integers if NumPy's wrapped.

    NumPy does not report a wrap in an array, so the work is repeated in floats, which cannot
    wrap, and unless those settle it, in Python's integers.
    """
    if any(array.dtype.kind not in "iu" for array in arrays):
        return run(arrays)
    with np.errstate(over="ignore"):
        result = run(arrays)
    if not isinstance(result, np.ndarray | np.number):
        return result

    def again(kind: type) -> Array | None:
        try:
            with np.errstate(all="ignore"):
                other = np.asanyarray(run([array.astype(kind) for array in arrays]))
        except OverflowError as error:
            if kind is object:
                raise RangeError(f"{what} overflows its type ({error}); use floats") from None
            return None
        except Exception:  # it needs NumPy's integers, as bit operations on floats do
            return None
        return other if other.shape == result.shape else None

    rough = again(float)
    small = magnitude(np.concatenate(arrays, axis=None)) < _SMALL
    if small and rough is not None and np.array_equal(rough, result):
        return result
    true = again(object)
    if true is not None and true.dtype.kind in "iuO" and not np.array_equal(true, result):
        result = true
    if rough is not None and _are_integers(np.asarray(result)):
        # The function may itself have turned Python's integers into NumPy's.
        rough = rough.astype(float)
        apart = np.abs(rough - np.asarray(result, float)) >= np.abs(rough) / 1000
        if (apart & (np.abs(rough) >= 2.0**63)).any():
            raise RangeError(f"{what} overflows {arrays[0].dtype}; make the values floats")
    return result
