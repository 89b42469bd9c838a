"""A function's results as Arrow columns of the declared type.

Spark checks nothing that comes back from Python, so a value that does not fit raises here.
"""

from __future__ import annotations

import datetime
import decimal
import itertools
import numbers
import reprlib
import struct
from collections.abc import Callable, Collection, Mapping
from types import NoneType
from typing import Any, TypeVar

import numpy as np
import pyarrow as pa

from sparkflow.arrays.arithmetic import NUMERIC, Array, DType
from sparkflow.arrays.columns import vectors
from sparkflow.arrays.columns.decode import relabelled, to_rows
from sparkflow.arrays.columns.types import (
    by_name,
    describe,
    is_number,
    is_variant,
    is_vector,
    normal,
)
from sparkflow.arrays.keys.casting import exact, is_list, list_lengths, null_mask, whole
from sparkflow.arrays.keys.strings import is_bytes, is_text
from sparkflow.errors import CastError

_T = TypeVar("_T")
_MASKED = type(np.ma.masked)
_PANDAS = ("NAType", "NaTType")
_NUMBERS = (numbers.Integral, float, np.floating, np.bool_)
_PACKED = {pa.int64(): "q", pa.int32(): "i", pa.float64(): "d"}
_REFUSALS = (pa.ArrowException, OverflowError, UnicodeError, TypeError, ValueError)


def _unfit(value: Any, kind: pa.DataType, what: str) -> CastError:
    return CastError(f"{what} has {reprlib.repr(value)}, which is not of type {describe(kind)}")


def _dtype(kind: pa.DataType) -> DType:
    return np.dtype(f"f{kind.bit_width // 8}" if pa.types.is_floating(kind) else str(kind))


def check_nulls(column: pa.Array, nullable: bool, what: str) -> pa.Array:
    """Refuse a null where the schema allows none: Spark would read it as a zero."""
    if not nullable and column.null_count:
        raise CastError(f"{what} has a null where its schema says NOT NULL")
    return column


def fitted(
    convert: Callable[[_T, pa.DataType, str], pa.Array],
    values: _T,
    field: pa.Field,
    function: str,
    remedy: str,
) -> pa.Array:
    """One output of a function as its field's column. `remedy` ends the error if it is none."""
    what = f"output {field.name!r} of {function}"
    try:
        return check_nulls(convert(values, field.type, what), field.nullable, what)
    except CastError as error:
        raise type(error)(f"{error}; {remedy}") from None


def from_pandas(block: Any) -> Any:
    """A pandas column as an Arrow array, or a list of its objects. Any other block as it is."""
    named = type(block).__name__ in ("Series", "Index", "Categorical")
    if named or hasattr(block, "__arrow_array__"):
        return pa.array(block) if block.dtype != object else list(block)
    return block


def block_to_arrow(block: Any, kind: pa.DataType, what: str) -> pa.Array:
    """A column from anything that has rows on axis 0."""
    block = from_pandas(block)
    if isinstance(block, pa.Array | pa.ChunkedArray):
        return _from_arrow(whole(block), kind, what)
    if vectors.is_sparse(block):
        if is_vector(kind):
            return vectors.from_block(block, what)
        raise CastError(f"{what} is a sparse matrix, which needs the type vector")
    if isinstance(block, Mapping) and pa.types.is_struct(kind):
        _check_names(block, kind, what)
        children = [block_to_arrow(block[f.name], f.type, what) for f in kind]
        return _struct(children, kind, None, what)
    if isinstance(block, list | tuple | range):
        return rows_to_arrow(list(block), kind, what)
    return _from_numpy(np.asanyarray(block), kind, what)


def _from_numpy(block: Array, kind: pa.DataType, what: str) -> pa.Array:
    masked = isinstance(block, np.ma.MaskedArray)
    data = np.asarray(block)
    if data.ndim > 1 or data.dtype.names is not None:
        nulls = _whole_rows_masked(np.ma.getmaskarray(block)) if masked else None
        return _from_tensor(block if masked else data, nulls, kind, what)
    mask = np.ma.getmaskarray(block) if masked and np.ma.is_masked(block) else None
    if data.dtype.kind in NUMERIC and is_number(kind):
        filled = data if mask is None else np.where(mask, data.dtype.type(0), data)
        return pa.array(exact(filled, _dtype(kind), what), kind, mask=mask)
    if data.dtype.kind in "mM":
        return _from_arrow(_temporal(data, mask, what), kind, what)
    return rows_to_arrow(block.tolist(), kind, what)


def _temporal(data: Array, mask: Array | None, what: str) -> pa.Array:
    unit = np.datetime_data(data.dtype)[0]
    missing = np.isnat(data) if mask is None else np.isnat(data) | mask
    if unit in ("ps", "fs", "as"):
        fine, data = data, data.astype(f"{data.dtype.kind}8[ns]")
        if (lost := (fine != data) & ~missing).any():
            raise CastError(f"{what} has {fine[lost][0]}, which does not fit in nanoseconds")
    elif unit not in ("s", "ms", "us", "ns"):
        days = data.dtype.kind == "M" and unit in ("Y", "M", "W", "D")
        data = data.astype("M8[D]" if days else f"{data.dtype.kind}8[s]")
    return pa.array(np.where(missing, np.zeros((), data.dtype), data), mask=missing)


def _whole_rows_masked(mask: Array) -> Array:
    """A row whose entries are all masked is a null row."""
    if mask.dtype.names is not None:
        parts = [_whole_rows_masked(mask[name]) for name in mask.dtype.names]
        return np.logical_and.reduce(parts) if parts else np.zeros(len(mask), bool)
    return np.asarray(mask.all(axis=tuple(range(1, mask.ndim))) & (mask.size > 0))


def _from_tensor(block: Array, nulls: Array | None, kind: pa.DataType, what: str) -> pa.Array:
    if nulls is not None and nulls.any():
        return spread(_from_tensor(block[~nulls], None, kind, what), ~nulls)
    if is_vector(kind) and block.ndim == 2:
        return vectors.from_block(exact(block, np.dtype(np.float64), what), what)
    if is_list(kind) and block.ndim > 1:
        flat = block.reshape(block.shape[0] * block.shape[1], *block.shape[2:])
        items = _from_numpy(flat, kind.value_type, what)
        return _list(items, np.full(len(block), block.shape[1]), None, kind, what)
    if pa.types.is_struct(kind) and block.ndim == 1:
        _check_names(block.dtype.names or (), kind, what)
        children = [_from_numpy(_part(block, field.name), field.type, what) for field in kind]
        return (
            _struct(children, kind, None, what) if children else pa.array([{}] * len(block), kind)
        )
    raise CastError(f"{what} has rows of shape {block.shape[1:]}, which is not {describe(kind)}")


def _part(block: Array, name: str) -> Array:
    """One field of a structured array. A masked array's own indexing warns of its fill value."""
    data, mask = np.asarray(block)[name], getattr(block, "mask", None)
    return data if mask is None else np.ma.MaskedArray(data, mask[name])


def spread(column: pa.Array, kept: Array) -> pa.Array:
    """The rows of `column` at the places where `kept` is true, and nulls between."""
    if not len(column):
        return pa.array([None] * len(kept), column.type)
    rows = np.minimum(np.cumsum(kept) - kept, len(column) - 1)
    if pa.types.is_struct(column.type) and not all(field.nullable for field in column.type):
        # Such a field has to have some value even in a null row.
        filled, nulls = column.take(rows), ~kept
        children = [filled.field(place) for place in range(column.type.num_fields)]
        mask = pa.array(nulls | null_mask(filled))
        return pa.StructArray.from_arrays(children, fields=list(column.type), mask=mask)
    return column.take(pa.array(rows, mask=~kept))


def _from_arrow(column: pa.Array, kind: pa.DataType, what: str) -> pa.Array:
    found = column.type
    if found == kind and not pa.types.is_nested(kind):
        return column
    if column.null_count == len(column):
        return pa.array([None] * len(column), kind)
    nulls = null_mask(column) if column.null_count else None
    if is_number(found) and is_number(kind):
        values = column.drop_null().to_numpy(zero_copy_only=False)
        cast = pa.array(exact(values, _dtype(kind), what), kind)
        return cast if nulls is None else spread(cast, ~nulls)
    if is_list(found) and is_list(kind):
        items = _from_arrow(whole(column.flatten()), kind.value_type, what)
        return _list(items, list_lengths(column), nulls, kind, what)
    if pa.types.is_struct(found) and pa.types.is_struct(kind) and kind.num_fields:
        _check_names([field.name for field in found], kind, what)
        present = column.drop_null()
        children = [_from_arrow(whole(present.field(f.name)), f.type, what) for f in kind]
        return _struct(children, kind, nulls, what)
    both = (pa.types.is_timestamp, pa.types.is_decimal)
    if not pa.types.is_nested(kind) and (
        normal(found) == normal(kind) or any(test(found) and test(kind) for test in both)
    ):
        try:
            return column.cast(kind)
        except pa.ArrowException as error:
            raise CastError(f"{what} does not fit {describe(kind)}: {error}") from None
    return rows_to_arrow(list(to_rows(column, what)), kind, what)


def classes_of(rows: list[Any]) -> set[type]:
    """The classes of some values. Counting finds that they are all of one faster than a set."""
    classes = list(map(type, rows))
    return set(classes[:1] if rows and classes.count(classes[0]) == len(rows) else classes)


def rows_to_arrow(
    rows: list[Any], kind: pa.DataType, what: str, classes: set[type] | None = None
) -> pa.Array:
    """A column from one Python value per row. `classes` are theirs, if they are known already."""
    classes = classes_of(rows) if classes is None else set(classes)
    if any(
        cls is _MASKED or issubclass(cls, pa.Scalar) or cls.__name__ in _PANDAS for cls in classes
    ):
        rows = list(map(unwrap, rows))
        classes = classes_of(rows)
    holes = NoneType in classes
    classes.discard(NoneType)
    if not classes:
        return pa.array(rows, kind)
    if is_vector(kind):
        return vectors.from_rows(rows, what)
    if (classes == {int} and pa.types.is_integer(kind)) or (
        classes == {float} and kind == pa.float64()
    ):
        try:
            if holes or kind not in _PACKED:
                return pa.array(rows, kind)
            packed = struct.pack(f"{len(rows)}{_PACKED[kind]}", *rows)  # twice as fast
            return pa.Array.from_buffers(kind, len(rows), [None, pa.py_buffer(packed)])
        except (*_REFUSALS, struct.error):
            pass  # the general path names the value
    if not (is_number(kind) or pa.types.is_nested(kind)):
        return _scalars(rows, classes, kind, what)
    nulls = np.array([row is None for row in rows]) if holes else None
    present = [row for row in rows if row is not None] if holes else rows
    if is_number(kind):
        column = _numbers(present, classes, kind, what)
        return column if nulls is None else spread(column, ~nulls)
    if pa.types.is_struct(kind):
        return _structs(present, nulls, kind, what)
    allowed = (Mapping, list) if pa.types.is_map(kind) else (list, tuple, np.ndarray, pa.Array)
    for row in present:
        if not isinstance(row, allowed) or getattr(row, "ndim", 1) == 0:
            raise _unfit(row, kind, what)
    lengths = np.array([0 if row is None else len(row) for row in rows])
    if pa.types.is_map(kind):
        return _maps(present, lengths, nulls, kind, what)
    return _list(_items(present, classes, kind.value_type, what), lengths, nulls, kind, what)


def unwrap(value: Any) -> Any:
    """A plain value for an Arrow scalar, and None for every spelling of a null."""
    if value is np.ma.masked or type(value).__name__ in _PANDAS:
        return None
    return value.as_py() if isinstance(value, pa.Scalar) else value


def _numbers(rows: list[Any], classes: set[type], kind: pa.DataType, what: str) -> pa.Array:
    if not all(issubclass(cls, _NUMBERS) for cls in classes):
        rows = [row.item() if isinstance(row, np.ndarray) and not row.ndim else row for row in rows]
        for row in rows:
            if not isinstance(row, _NUMBERS):
                raise _unfit(row, kind, what)
    return pa.array(exact(rows, _dtype(kind), what), kind)


def _scalars(rows: list[Any], classes: set[type], kind: pa.DataType, what: str) -> pa.Array:
    if classes & {np.datetime64, np.timedelta64}:
        parts = [
            _from_numpy(np.array([row]), kind, what)
            if isinstance(row, np.generic)
            else rows_to_arrow([row], kind, what)
            for row in rows
        ]
        return pa.concat_arrays(parts)
    allowed = _scalar_classes(kind)
    for cls in classes:
        too_fine = pa.types.is_date(kind) and issubclass(cls, datetime.datetime)
        if too_fine or not issubclass(cls, allowed):
            raise _unfit(next(row for row in rows if type(row) is cls), kind, what)
    if pa.types.is_timestamp(kind):
        rows = [row and _instant(row, kind, what) for row in rows]
    elif pa.types.is_decimal(kind):
        rows = [int(row) if isinstance(row, np.integer) else row for row in rows]
    elif kind == pa.duration("us") and (fine := [r for r in rows if getattr(r, "nanoseconds", 0)]):
        raise _unfit(fine[0], kind, what)
    try:
        return whole(pa.array(rows, kind))
    except _REFUSALS as error:
        raise CastError(f"{what} does not fit {describe(kind)}: {error}") from None


def _scalar_classes(kind: pa.DataType) -> tuple[type, ...]:
    tests = (
        (is_text, (str,)),
        (is_bytes, (bytes, bytearray, memoryview)),
        (pa.types.is_decimal, (decimal.Decimal, int, np.integer)),
        (pa.types.is_date, (datetime.date,)),
        (pa.types.is_timestamp, (datetime.datetime,)),
        (pa.types.is_duration, (datetime.timedelta,)),
        (pa.types.is_time, (datetime.time,)),
    )
    return next((classes for test, classes in tests if test(kind)), ())


def _instant(moment: datetime.datetime, kind: pa.DataType, what: str) -> datetime.datetime:
    too_fine = getattr(moment, "nanosecond", 0) and kind.unit != "ns"
    if too_fine or (moment.tzinfo is not None and kind.tz is None):
        raise _unfit(moment, kind, what)
    # A naive time in a column of instants is local time, as it is for PySpark's own UDFs.
    return moment.astimezone() if moment.tzinfo is None and kind.tz is not None else moment


def _items(rows: list[Any], classes: set[type], kind: pa.DataType, what: str) -> pa.Array:
    if classes == {np.ndarray} and len({(row.dtype, row.shape[1:]) for row in rows}) == 1:
        return _from_numpy(np.concatenate(rows), kind, what)
    return rows_to_arrow(list(itertools.chain.from_iterable(rows)), kind, what)


def _list(
    items: pa.Array, lengths: Array, nulls: Array | None, kind: pa.DataType, what: str
) -> pa.Array:
    check_nulls(items, kind.value_field.nullable, what)
    return vectors.lists(items, lengths, nulls, kind, f"the size of {what}")


def _maps(
    rows: list[Any], lengths: Array, nulls: Array | None, kind: pa.DataType, what: str
) -> pa.Array:
    pairs = [pair for row in rows for pair in (row.items() if isinstance(row, Mapping) else row)]
    for pair in pairs:
        if not (isinstance(pair, tuple) and len(pair) == 2):
            raise _unfit(pair, kind, what)
    entry = pa.struct([kind.key_field, kind.item_field])
    listed = pa.list_(pa.field("entries", entry, nullable=False))
    return relabelled(_list(_structs(pairs, None, entry, what), lengths, nulls, listed, what), kind)


def _structs(rows: list[Any], nulls: Array | None, kind: pa.DataType, what: str) -> pa.Array:
    names = [field.name for field in kind]
    if is_variant(kind):
        rows = [vars(row) if type(row).__name__ == "VariantVal" else row for row in rows]
    records = []
    for row in rows:
        row = by_name(row)
        if isinstance(row, tuple) and len(row) == len(names):
            row = dict(zip(names, row, strict=True))
        if not isinstance(row, Mapping) or not row.keys() <= set(names):
            raise _unfit(row, kind, what)
        records.append(row)
    if not names:
        return pa.array(
            [{}] * len(rows) if nulls is None else [None if n else {} for n in nulls], kind
        )
    children = [rows_to_arrow([r.get(f.name) for r in records], f.type, what) for f in kind]
    return _struct(children, kind, nulls, what)


def _struct(
    children: list[pa.Array], kind: pa.DataType, nulls: Array | None, what: str
) -> pa.Array:
    """A struct column from the fields of the rows that are not null."""
    if len({len(child) for child in children}) > 1:
        raise CastError(f"{what} has fields of different lengths")
    for child, field in zip(children, kind, strict=True):
        check_nulls(child, field.nullable, f"field {field.name!r} of {what}")
    column = pa.StructArray.from_arrays(children, fields=list(kind))
    return column if nulls is None else spread(column, ~nulls)


def _check_names(names: Collection[str], kind: pa.DataType, what: str) -> None:
    if sorted(names) != sorted(field.name for field in kind):
        raise CastError(f"{what} has the fields {list(names)}, which is not {describe(kind)}")
