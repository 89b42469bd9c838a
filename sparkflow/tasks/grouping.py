"""Finding the rows of a batch that have equal keys, as Spark's `groupBy` would."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from sparkflow.arrays.arithmetic import Array, runs
from sparkflow.arrays.columns.batches import batch_of
from sparkflow.arrays.columns.decode import to_rows
from sparkflow.arrays.columns.encode import block_to_arrow
from sparkflow.arrays.columns.types import describe, is_number
from sparkflow.arrays.keys.casting import list_lengths, null_mask, whole
from sparkflow.errors import BadTypeError


@dataclass(frozen=True)
class Grouping:
    """The positions of the columns that make a key, and of those that sort each key's rows."""

    keys: list[int]
    order_by: list[int]


def normal_key(column: pa.Array) -> pa.Array:
    """A key column in which -0.0 is 0.0, and every NaN the same one."""
    column = whole(column)
    if not pa.types.is_floating(column.type):
        return column
    values = column.to_numpy(zero_copy_only=False) + 0
    nulls = null_mask(column)
    return pa.array(np.where(np.isnan(values), np.nan, values).astype(values.dtype), mask=nulls)


def _codes(column: pa.Array) -> tuple[Array, int]:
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


def groups(keys: list[pa.Array]) -> tuple[Array, Array]:
    """An order that brings equal keys together, and where each run starts. Null is a key.

    Groups come in the order of their first rows, and keep the order of their own.
    """
    codes, _ = _codes(keys[0])
    for column in keys[1:]:
        more, count = _codes(column)
        codes, _ = _codes(pa.array(codes * count + more))
    return runs(codes)


def reordered(column: pa.Array, order: Array) -> pa.Array:
    """A column with all its rows in another order. Arrow would move a list an item at a time."""
    if pa.types.is_list(column.type) and is_number(column.type.value_type) and len(column):
        items, lengths = column.flatten(), list_lengths(column)
        if not (column.null_count or items.null_count) and lengths.min() == lengths.max() > 0:
            rows = items.to_numpy(zero_copy_only=False).reshape(len(column), -1)
            # Arrow's pool uses memory again, where NumPy would have the system clear new pages.
            moved = np.frombuffer(pa.allocate_buffer(rows.nbytes), rows.dtype).reshape(rows.shape)
            rows.take(order, axis=0, out=moved, mode="clip")
            return block_to_arrow(moved, column.type, "a column")
    return column.take(order)


def sorted_groups(
    keys: list[pa.Array], order_by: dict[str, pa.Array], first: int | None
) -> tuple[Array, Array]:
    """An order by key and then as Spark sorts, and where in it each group starts or ends.

    With `first`, only for the keys of that many first rows.
    """
    if not len(keys[0]):
        return np.zeros(0, np.intp), np.zeros(1, np.intp)
    order, starts = groups(list(map(normal_key, keys)))
    bounds = np.append(starts, len(order))
    if first is not None:
        bounds = bounds[: np.count_nonzero(order[starts] < first) + 1]
        order = order[: bounds[-1]]
    columns = [pa.array(np.repeat(bounds[:-1], np.diff(bounds)))]
    for name, column in order_by.items():
        if pa.types.is_nested(column.type):
            raise BadTypeError(
                f"column {name!r} is {describe(column.type)}, which cannot be sorted in process; "
                "order by its parts"
            )
        # Nulls come first. Arrow puts NaN after the numbers, as Spark does.
        columns += [column.is_valid().take(order), normal_key(column).take(order)]
    table = batch_of([column for column in columns if column.type != pa.null()])
    ranks = pc.sort_indices(table, [(name, "ascending") for name in table.schema.names])
    return order[ranks.to_numpy()], bounds
