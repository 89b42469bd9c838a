"""The types of a function's outputs, from sample values or from its annotations.

A type that the evidence leaves open is Arrow's null type, or has it inside.
"""

from __future__ import annotations

import collections.abc
import datetime
import decimal
import functools
import itertools
import reprlib
import types
import typing
from collections.abc import Collection, Iterable, Mapping
from typing import Any

import numpy as np
import pyarrow as pa

from sparkflow.arrays.arithmetic import NUMERIC, DType
from sparkflow.arrays.columns import vectors
from sparkflow.arrays.columns.encode import from_pandas, unwrap
from sparkflow.arrays.columns.types import (
    VARIANT,
    VECTOR,
    by_name,
    describe,
    field_names,
    is_number,
    list_of,
    normal,
)
from sparkflow.arrays.keys.casting import is_list
from sparkflow.errors import CastError

# A subclass stands before its base.
_PYTHON: dict[type, pa.DataType] = {
    bool: pa.bool_(),
    int: pa.int64(),
    float: pa.float64(),
    str: pa.string(),
    bytes: pa.binary(),
    bytearray: pa.binary(),
    memoryview: pa.binary(),
    decimal.Decimal: pa.decimal128(38, 18),
    datetime.datetime: pa.timestamp("us", "UTC"),
    datetime.date: pa.date32(),
    datetime.timedelta: pa.duration("us"),
    datetime.time: pa.time64("ns"),
}
_VARYING = (decimal.Decimal, datetime.datetime)
# The classes whose values all have one type.
_BY_CLASS = {
    type(None): pa.null(),
    **{cls: kind for cls, kind in _PYTHON.items() if cls not in _VARYING},
    **{np.dtype(code).type: normal(pa.from_numpy_dtype(np.dtype(code))) for code in "?bhilBHILefd"},
}


def is_known(kind: pa.DataType) -> bool:
    """Whether no part of a type is left open."""
    parts = (kind.field(place).type for place in range(kind.num_fields))
    return kind != pa.null() and all(map(is_known, parts))


def block_type(block: Any, name: str) -> pa.DataType:
    """The type of one row of a block."""
    block = from_pandas(block)
    if isinstance(block, pa.Array | pa.ChunkedArray):
        return normal(block.type)
    if vectors.is_sparse(block):
        return VECTOR
    if isinstance(block, Mapping):
        return pa.struct([(key, block_type(part, name)) for key, part in block.items()])
    if isinstance(block, list | tuple | range):
        return rows_type(block, name)
    array = np.asanyarray(block)
    if array.dtype.names is not None:
        flat = array.reshape(-1)
        kind = pa.struct([(key, block_type(flat[key], name)) for key in array.dtype.names])
    elif array.dtype.kind == "O":
        kind = rows_type(array.ravel().tolist(), name)
    else:
        kind = _numpy_type(array.dtype, name)
    for _ in range(array.ndim - 1):
        kind = list_of(kind)
    return kind


def _numpy_type(dtype: DType, name: str) -> pa.DataType:
    if dtype.kind in NUMERIC:
        return normal(pa.from_numpy_dtype(dtype)) if dtype.itemsize <= 8 else pa.float64()
    if dtype.kind == "M":
        days = np.datetime_data(dtype)[0] in ("Y", "M", "W", "D")
        return pa.date32() if days else pa.timestamp("us", "UTC")
    others = {"m": pa.duration("us"), "U": pa.string(), "T": pa.string(), "S": pa.binary()}
    if dtype.kind not in others:
        raise CastError(f"output {name!r} is of type {dtype}, which Spark does not have")
    return others[dtype.kind]


def rows_type(rows: Collection[Any], name: str) -> pa.DataType:
    """The type that holds all these values."""
    classes = set(map(type, rows))
    by_class = classes & _BY_CLASS.keys()  # so that a list of a million numbers is not walked
    others = () if by_class == classes else (row for row in rows if type(row) not in by_class)
    kinds = {_value_type(row, name) for row in others}
    return common(kinds | {_BY_CLASS[cls] for cls in by_class}, name)


def common(kinds: Iterable[pa.DataType], name: str) -> pa.DataType:
    """The type that holds values of all these types."""
    return functools.reduce(lambda a, b: unify(a, b, name), sorted(kinds, key=str), pa.null())


def _value_type(value: Any, name: str) -> pa.DataType:
    if (value := unwrap(value)) is None:
        return pa.null()
    if isinstance(value, np.generic | np.ndarray):
        return block_type(value[None] if isinstance(value, np.ndarray) else np.array([value]), name)
    if isinstance(value, pa.Array):
        return list_of(normal(value.type))
    if vectors.is_sparse(value) or vectors.is_ml_vector(value):
        return VECTOR
    if type(value).__name__ == "VariantVal":
        return VARIANT
    if isinstance(value, datetime.datetime) and value.tzinfo is None:
        return pa.timestamp("us")
    if isinstance(value, decimal.Decimal) and value.is_finite() and value.adjusted() >= 20:
        return pa.decimal128(38, max(37 - value.adjusted(), 0))
    value = by_name(value)
    if isinstance(value, Mapping):
        if not value:
            return pa.null()
        if all(isinstance(key, str) for key in value):
            return pa.struct([(key, _value_type(part, name)) for key, part in value.items()])
        return pa.map_(rows_type(value.keys(), name), rows_type(value.values(), name))
    if isinstance(value, list | tuple):
        return list_of(rows_type(value, name))
    for cls, kind in _PYTHON.items():
        if isinstance(value, cls):
            return kind
    raise CastError(f"output {name!r} is {reprlib.repr(value)}, which has no Spark type")


def unify(a: pa.DataType, b: pa.DataType, name: str) -> pa.DataType:
    """The type that holds values of both."""
    if a == b or b == pa.null():
        return a
    if a == pa.null():
        return b
    if is_number(a) and is_number(b):
        floats = pa.types.is_floating(a) or pa.types.is_floating(b)
        return pa.float64() if floats else max(a, b, key=lambda kind: kind.bit_width)
    if pa.types.is_decimal(a) and pa.types.is_decimal(b):
        return pa.decimal128(38, min(a.scale, b.scale))
    if is_list(a) and is_list(b):
        return list_of(unify(a.value_type, b.value_type, name))
    if VECTOR in (a, b) and (is_list(a) or is_list(b)):
        return VECTOR
    if pa.types.is_map(a) and pa.types.is_map(b):
        return pa.map_(unify(a.key_type, b.key_type, name), unify(a.item_type, b.item_type, name))
    if pa.types.is_struct(a) and pa.types.is_struct(b) and VECTOR not in (a, b):
        fields: dict[str, pa.DataType] = {}
        for field in itertools.chain(a, b):
            fields[field.name] = unify(fields.get(field.name, pa.null()), field.type, name)
        return pa.struct(list(fields.items()))
    raise CastError(f"output {name!r} has both {describe(a)} and {describe(b)} values")


def is_typed_dict(hint: Any) -> bool:
    """Whether an annotation is a `TypedDict`, from `typing` or from `typing_extensions`."""
    return isinstance(hint, type) and issubclass(hint, dict) and hasattr(hint, "__total__")


def field_hints(hint: Any) -> dict[str, Any] | None:
    """The annotations of the fields of a `TypedDict`, a named tuple or a dataclass; else None."""
    if not isinstance(hint, type) or typing.get_origin(hint) is not None:
        return None
    if (names := hint.__annotations__ if is_typed_dict(hint) else field_names(hint)) is None:
        return None
    try:
        hints = typing.get_type_hints(hint)
    except NameError:
        hints = {}
    return {name: hints.get(name) for name in names}


def without_none(hint: Any) -> Any:
    """`X` for `X | None`."""
    if typing.get_origin(hint) in (typing.Union, types.UnionType):
        options = [option for option in typing.get_args(hint) if option is not type(None)]
        return options[0] if len(options) == 1 else hint
    return hint


def hinted_type(hint: Any, outer: tuple[Any, ...] = ()) -> pa.DataType:
    """The type of a value with this annotation. An array's says nothing of its axes.

    `outer` are the classes that it is a field of. A `TypedDict` fixes the types of no other class.
    """
    hint = without_none(hint)
    origin, arguments = typing.get_origin(hint), typing.get_args(hint)
    if (hints := field_hints(hint)) is not None:
        if hint in outer or (any(map(is_typed_dict, outer)) and not is_typed_dict(hint)):
            return pa.null()
        return pa.struct(
            [(name, hinted_type(part, (*outer, hint))) for name, part in hints.items()]
        )
    if origin in (list, collections.abc.Sequence) and arguments:
        return list_of(hinted_type(arguments[0], outer))
    if origin in (dict, collections.abc.Mapping) and arguments:
        key = hinted_type(arguments[0], outer)
        return pa.map_(key, hinted_type(arguments[1], outer)) if is_known(key) else pa.null()
    if isinstance(hint, type) and origin is None:
        if hint in set(np.sctypeDict.values()) and np.dtype(hint).kind in NUMERIC:
            return _numpy_type(np.dtype(hint), "")
        return _PYTHON.get(hint, pa.null())
    return pa.null()
