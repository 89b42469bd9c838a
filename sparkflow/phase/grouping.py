"""Finding the rows of a batch that have equal keys, as Spark's `groupBy` would."""

from __future__ import annotations

from typing import Any

import numpy as np
import pyarrow as pa

from sparkflow.columns.decode import to_rows
from sparkflow.columns.encode import block_to_arrow
from sparkflow.columns.types import is_number
from sparkflow.values.casting import Array, list_lengths, whole
from sparkflow.values.rules import runs


def normal_key(column: Any) -> Any:
    """A key column in which -0.0 is 0.0, and every NaN the same one."""
    column = whole(column)
    if not pa.types.is_floating(column.type):
        return column
    values = column.to_numpy(zero_copy_only=False) + 0
    nulls = column.is_null().to_numpy(zero_copy_only=False)
    return pa.array(np.where(np.isnan(values), np.nan, values).astype(values.dtype), mask=nulls)


def _codes(column: Any) -> tuple[Array, int]:
    if pa.types.is_null(column.type):
        return np.zeros(len(column), np.int64), 1
    if pa.types.is_nested(column.type):
        column = pa.array([repr(_listed(row)) for row in to_rows(column, "a key")], pa.string())
    coded = column.dictionary_encode(null_encoding="encode")
    return coded.indices.to_numpy().astype(np.int64), len(coded.dictionary)


def _listed(value: Any) -> Any:
    if isinstance(value, np.ndarray):
        value = value.tolist()
    if isinstance(value, dict):
        value = list(value.values())
    if isinstance(value, list | tuple):
        return list(map(_listed, value))
    return value + 0 if isinstance(value, float) else value


def groups(keys: list[Any]) -> tuple[Array, Array]:
    """An order that brings equal keys together, and where each run starts. Null is a key.

    Groups come in the order of their first rows, and keep the order of their own.
    """
    codes, _ = _codes(keys[0])
    for column in keys[1:]:
        more, count = _codes(column)
        codes, _ = _codes(pa.array(codes * count + more))
    return runs(codes)


def reordered(column: Any, order: Array) -> Any:
    """A column with all its rows in another order. Arrow would move a list an item at a time."""
    if pa.types.is_list(column.type) and is_number(column.type.value_type) and len(column):
        items, lengths = column.flatten(), list_lengths(column)
        if not (column.null_count or items.null_count) and lengths.min() == lengths.max() > 0:
            rows = items.to_numpy(zero_copy_only=False).reshape(len(column), -1)
            return block_to_arrow(rows.take(order, axis=0), column.type, "a column")
    return column.take(order)
