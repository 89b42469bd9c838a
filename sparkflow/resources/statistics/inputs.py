"""Whatever a user accumulates, as an Arrow column that keeps its nulls."""

from __future__ import annotations

import datetime
import reprlib
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
import pyarrow as pa

from sparkflow.arrays.arithmetic import Array
from sparkflow.arrays.columns.decode import to_block
from sparkflow.arrays.columns.types import describe, is_number, is_vector
from sparkflow.arrays.columns.vectors import is_ml_vector
from sparkflow.arrays.keys.casting import is_list, list_lengths, refuse_spark, whole
from sparkflow.errors import CastError, RangeError
from sparkflow.resources.statistics import times

_PLAIN = {int, float, bool, str, bytes, type(None)}


def to_column(values: Any, what: str) -> pa.Array:
    """A block, or one value as a block of one. It may share the memory of `values`."""
    refuse_spark(values, f"what {what} was given")
    try:
        return whole(_to_column(values))
    except OverflowError:
        raise RangeError(f"{what} was given an integer that overflows int64") from None
    except (pa.ArrowException, TypeError, ValueError) as error:
        raise CastError(
            f"{what} was given {reprlib.repr(values)}; expected one value, or a block of values of "
            f"one type ({error})"
        ) from None


def _to_column(values: Any) -> pa.Array | pa.ChunkedArray:
    if isinstance(values, pa.Array | pa.ChunkedArray):
        return values
    if hasattr(values, "to_arrow") and hasattr(values, "dtype"):  # a Polars column
        return _to_column(values.to_arrow())
    if hasattr(values, "isna") and np.ndim(values) == 1 and values.dtype != object:  # pandas'
        return pa.array(values, from_pandas=True)
    if hasattr(values, "__array__") and not is_ml_vector(values):
        block = np.atleast_1d(np.asanyarray(values))
        if block.dtype.kind not in "OT":
            return _from_numpy(block)
        values = block
    values = _plain(values)
    return pa.array(values if isinstance(values, list) else [values], from_pandas=True)


def _from_numpy(block: Array) -> pa.Array:
    mask = np.ma.getmaskarray(block).reshape(-1) if np.ma.is_masked(block) else None
    flat = np.asarray(block, block.dtype.newbyteorder("=") if block.dtype.kind in "iuf" else None)
    column = whole(pa.array(flat.reshape(-1), mask=mask))
    for axis in range(block.ndim - 1, 0, -1):
        offsets = np.arange(np.prod(block.shape[:axis]) + 1) * block.shape[axis]
        column = pa.LargeListArray.from_arrays(offsets, column)
    return column


def _plain(values: Any) -> Any:
    """Python's own values and lists. Arrow would not see the mask of an array inside a list."""
    if isinstance(values, np.datetime64 | np.timedelta64):
        values = _from_numpy(np.atleast_1d(values))[0]
    if isinstance(values, pa.Scalar):
        values = values.as_py()
    if isinstance(values, datetime.datetime | datetime.timedelta) and (
        getattr(values, "nanosecond", 0) > 0 or getattr(values, "nanoseconds", 0) > 0
    ):
        raise ValueError("times are taken in whole microseconds; cast finer ones to integers")
    if is_ml_vector(values):
        values = values.toArray()
    if hasattr(values, "tolist"):
        values = values.tolist()
    if isinstance(values, tuple):
        raise TypeError("a tuple may be one key or several; pass a list, or join it into a string")
    if isinstance(values, str | bytes | bytearray | Mapping) or not isinstance(values, Iterable):
        return values
    values = list(values)
    if set(map(type, values)) <= _PLAIN:
        return values
    values = list(map(_plain, values))
    dates = [value for value in values if isinstance(value, datetime.date) and value == value]
    if len({isinstance(date, datetime.datetime) for date in dates}) > 1:
        raise TypeError("it has both dates and timestamps")  # Arrow would cut the times off
    if len({getattr(date, "tzinfo", None) is None for date in dates}) > 1:
        raise TypeError("it has timestamps both with and without a time zone")
    return values


def flattened(column: pa.Array, bounds: Array, what: str) -> tuple[pa.Array, Array]:
    """The elements of a column of arrays, and where some of its rows start among them."""
    while is_list(column.type):
        bounds = np.append(0, np.cumsum(list_lengths(column)))[bounds]
        column = whole(column.flatten())
    if is_vector(column.type):
        return flattened(_from_numpy(to_block(column, what, masked=True)), bounds, what)
    return column, bounds


def with_elements(column: pa.Array, values: pa.Array) -> pa.Array:
    """A column of arrays, with other elements."""
    if not is_list(column.type):
        return values
    offsets = np.append(0, np.cumsum(list_lengths(column)))
    items = with_elements(column.flatten(), values)
    nested: pa.Array = pa.LargeListArray.from_arrays(offsets, items, mask=column.is_null())
    return nested


def ordered(values: pa.Array, what: str) -> pa.Array:
    """Flat values as dates or timestamps, or else as `numbers`."""
    if times.is_time(values.type):
        return times.whole_times(values, what)
    return numbers(values, what, "numbers, dates and timestamps")


def numbers(values: pa.Array, what: str, expected: str = "numbers") -> pa.Array:
    """Flat values as int64, or as float64 if they are floats or decimals."""
    kind = values.type
    if pa.types.is_decimal(kind):  # Arrow's direct cast does not give the nearest float
        return values.cast(pa.large_string()).cast(pa.float64())
    if not (is_number(kind) or pa.types.is_null(kind)):
        raise wrong_type(kind, what, expected)
    try:
        return values.cast(pa.float64() if pa.types.is_floating(kind) else pa.int64())
    except pa.ArrowInvalid:
        raise RangeError(f"{what} was given an integer that overflows int64") from None


def wrong_type(kind: pa.DataType, what: str, expected: str) -> CastError:
    """The error for values that a statistic does not take."""
    return CastError(
        f"{what} was given values of type {describe(kind)}; it takes {expected}, so cast them first"
    )
