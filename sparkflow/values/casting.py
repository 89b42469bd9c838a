"""Casts and sums that are exact or raise: NumPy's own wrap round and truncate in silence."""

from __future__ import annotations

import decimal
import numbers
import reprlib
from typing import Any, TypeAlias

import numpy as np
import numpy.typing as npt
import pyarrow as pa

from sparkflow.errors import BadTypeError, CastError, RangeError

Array: TypeAlias = npt.NDArray[Any]
DType: TypeAlias = np.dtype[Any]

NUMERIC = "biuf"


def numeric_dtype(dtype: Any, what: str) -> DType:
    """Parse `dtype`, which has to name a bool, integer or float type."""
    try:
        parsed: DType = np.dtype(dtype)
    except TypeError:
        raise BadTypeError(f"{what} is {dtype!r}, which is not a NumPy type") from None
    if dtype is None or parsed.kind not in NUMERIC:
        raise BadTypeError(f"{what} is {dtype!r}; expected a bool, integer or float type")
    return parsed.newbyteorder("=")


def whole(column: Any) -> Any:
    """An Arrow column as one array of plain values."""
    if isinstance(column, pa.ChunkedArray):
        column = column.chunk(0) if column.num_chunks == 1 else column.combine_chunks()
    if isinstance(column, pa.ChunkedArray):  # older pyarrow keeps the wrapper when it is empty
        column = column.chunk(0) if column.num_chunks else pa.array([], column.type)
    if not len(column) and pa.types.is_nested(column.type):
        # Spark 3.5 sends an empty list with no offsets at all, and pyarrow crashes reading them.
        return pa.array([], column.type)
    return column.dictionary_decode() if pa.types.is_dictionary(column.type) else column


def is_list(kind: Any) -> bool:
    """Whether an Arrow type is any of the list types."""
    return isinstance(kind, pa.ListType | pa.LargeListType | pa.FixedSizeListType) and not (
        isinstance(kind, pa.MapType)
    )


def as_numbers(values: Any, what: str) -> Array:
    """`values` as an array with nothing lost: of objects, where no NumPy type holds them all."""
    if type(values) is np.ndarray and values.dtype.kind in NUMERIC:
        return values
    if isinstance(values, pa.Array | pa.ChunkedArray):
        return _from_arrow(whole(values), what)
    if isinstance(values, pa.Scalar):
        values = values.as_py()
    if np.ma.is_masked(values):
        raise CastError(f"{what} has a null (a masked entry); fill it or leave it out")
    try:
        array = np.asarray(values)
    except ValueError:
        raise CastError(f"{what} is ragged: its rows differ in length") from None
    # A list that mixes huge integers with floats, or with negative numbers, was just rounded.
    listed = isinstance(values, list | tuple)
    if listed and array.dtype.kind == "f" and (np.abs(array) >= np.float64(2**53)).any():
        array = np.array(values, dtype=object)
    if array.dtype.kind == "O":
        if array.size and isinstance(array.flat[0], np.ndarray | list) and not listed:
            return as_numbers(array.tolist(), what)
        for item in array.flat:
            if not isinstance(item, numbers.Integral | float | np.floating | np.bool_):
                found = "a null" if item is None else f"{reprlib.repr(item)}"
                raise CastError(f"{what} has {found}; expected numbers")
    elif array.dtype.kind not in NUMERIC and array.size:
        raise CastError(f"{what} is {reprlib.repr(values)}; expected numbers")
    return array


def _from_arrow(column: Any, what: str) -> Array:
    if column.null_count:
        raise CastError(f"{what} has a null; fill it or leave it out")
    if not is_list(column.type):
        return as_numbers(column.to_numpy(zero_copy_only=False), what)
    items = _from_arrow(column.flatten(), what)
    lengths = list_lengths(column)
    if len(column) and (lengths != lengths[0]).any():
        raise CastError(f"{what} is ragged: its rows differ in length")
    return items.reshape(len(column), lengths[0] if len(column) else 0, *items.shape[1:])


def list_lengths(column: Any) -> Array:
    """The length of each row of an Arrow list array; 0 for a null row."""
    if isinstance(column.type, pa.FixedSizeListType):
        lengths = np.full(len(column), column.type.list_size)
    elif not len(column):
        return np.zeros(0, np.int64)
    else:
        lengths = np.diff(column.offsets.to_numpy())
    if column.null_count:
        lengths = lengths * column.is_valid().to_numpy(zero_copy_only=False)
    return lengths


def exact(values: Any, dtype: DType, what: str) -> Array:
    """`values` as `dtype`. A float may round to a narrower float; any other loss raises."""
    array = as_numbers(values, what)
    if array.dtype == dtype:
        return array
    if array.size == 0 or array.dtype.kind == "b":
        return array.astype(dtype)
    if array.dtype.kind == "O":
        return _exact_objects(array, dtype, what)
    if dtype.kind == "f":
        return _to_float(array, dtype, what)
    if array.dtype.kind == "f":
        broken = ~np.isfinite(array) | (array != np.trunc(array))
        if broken.any():
            raise CastError(f"{what} has {array[broken].flat[0]}, which {dtype} cannot hold")
    if not np.can_cast(array.dtype, dtype):
        _check_range(int(array.min()), int(array.max()), dtype, what)
    return array.astype(dtype)


def limits(dtype: DType) -> tuple[int, int]:
    """The lowest and highest value of a bool or integer type."""
    if dtype.kind == "b":
        return 0, 1
    bits = 8 * dtype.itemsize
    return (0, 2**bits - 1) if dtype.kind == "u" else (-(2 ** (bits - 1)), 2 ** (bits - 1) - 1)


def _check_range(low: int, high: int, dtype: DType, what: str) -> None:
    floor, ceiling = limits(dtype)
    if low < floor or high > ceiling:
        raise RangeError(f"{what} has {low if low < floor else high}, which overflows {dtype}")


def _to_float(array: Array, dtype: DType, what: str) -> Array:
    with np.errstate(over="ignore"):
        cast = array.astype(dtype)
    if array.dtype.kind == "f":
        if array.itemsize > dtype.itemsize and np.isinf(cast).any():
            lost = np.isinf(cast) & np.isfinite(array)
            if lost.any():
                raise RangeError(f"{what} has {array[lost].flat[0]}, which overflows {dtype}")
    elif magnitude(array) > 2 ** (np.finfo(dtype).nmant + 1):
        lost = np.asarray(cast.astype(object) != array.astype(object), dtype=bool)
        if lost.any():
            raise CastError(f"{what} has {array[lost].flat[0]}, which {dtype} cannot hold exactly")
    return cast


def _exact_objects(array: Array, dtype: DType, what: str) -> Array:
    items = [item.item() if isinstance(item, np.generic) else item for item in array.flat]
    if dtype.kind == "f":
        for item in items:
            if isinstance(item, int) and not (
                abs(item) <= float(np.finfo(dtype).max) and int(dtype.type(item)) == item
            ):
                raise CastError(f"{what} has {item}, which {dtype} cannot hold exactly")
        return exact(np.array(items, np.float64).reshape(array.shape), dtype, what)
    for item in items:
        if isinstance(item, float) and not item.is_integer():
            raise CastError(f"{what} has {item}, which {dtype} cannot hold")
    integers = [int(item) for item in items]
    _check_range(min(integers), max(integers), dtype, what)
    return np.array(integers, dtype).reshape(array.shape)


def natural(values: Any, what: str) -> Array:
    """`values` in the NumPy type that they suggest."""
    array = as_numbers(values, what)
    if array.dtype.kind in NUMERIC:
        return array
    if any(isinstance(item, float | np.floating) for item in array.flat) or not array.size:
        return exact(array, np.dtype(np.float64), what)
    return exact(array, np.dtype(np.int64 if array.max() < 2**63 else np.uint64), what)


def magnitude(array: Array) -> int:
    """The largest absolute value in an integer array."""
    if array.size == 1:
        return abs(int(array.item()))
    return max(-int(array.min()), int(array.max())) if array.size else 0


def fits(bound: int, dtype: DType) -> bool:
    """Whether no sum of `dtype` values overflows, given a bound on its absolute value."""
    return bound <= limits(dtype)[1]


def decimal_room() -> Any:
    """A context in which sums of decimals are exact: Python keeps 28 digits, and Spark 38."""
    return decimal.localcontext(decimal.Context(prec=80))


def add(a: Array, b: Array, what: str) -> Array:
    """`a + b` in the type of `a`; an integer overflow raises."""
    if a.dtype.kind == "O":
        with decimal_room():
            return np.asarray(a + b, object)
    if a.dtype.kind not in "iu":
        return np.asarray(a + b)
    if a.dtype == b.dtype and fits(magnitude(a) + magnitude(b), a.dtype):
        return np.asarray(a + b)
    return exact(np.asarray(a.astype(object) + b.astype(object), object), a.dtype, what)


def fold_at(ufunc: Any, target: Array, rows: Array, values: Array) -> None:
    """`ufunc.at`. It is ten times slower unless both have NumPy's very own dtype object, which
    a dtype that was pickled is not."""
    kind = target.dtype.type
    ufunc.at(target.view(kind), rows, values.astype(kind, copy=False).view(kind))


def read_only(array: Array) -> Array:
    """A view of `array` that refuses writes."""
    view = array.view()
    view.flags.writeable = False
    return view
