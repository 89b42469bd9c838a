"""A function's results before they are converted: their size, and copies that it cannot change."""

from __future__ import annotations

import contextlib
import copy
import datetime
import decimal
from collections.abc import Collection, Iterator, Mapping
from typing import Any

import numpy as np
import pyarrow as pa

from sparkflow.arrays.arithmetic import Array
from sparkflow.arrays.columns import vectors
from sparkflow.arrays.columns.decode import objects
from sparkflow.arrays.columns.encode import from_pandas, unwrap
from sparkflow.arrays.columns.types import by_name, is_dataclass

BATCH_BYTES = 16 * 2**20  # the JVM holds a whole batch at once, outside its heap

# Values of these classes cannot change. Those of the first set are also small.
SMALL = frozenset(
    {type(None), bool, int, float, decimal.Decimal}
    | {datetime.date, datetime.datetime, datetime.time, datetime.timedelta}
    | {np.dtype(code).type for code in "?bhilqBHILQefdMm"}
)
TEXT = frozenset({str, bytes, np.str_, np.bytes_})
_UNCHANGING = SMALL | TEXT


def detached(value: Any) -> Any:
    """A value that stays as it is when the function fills the same buffer again."""
    if type(value) in _UNCHANGING:
        return value
    if isinstance(value, np.ndarray):
        if type(value) is np.ndarray and value.dtype.kind == "O":
            return objects(_each_detached(value.ravel())).reshape(value.shape)
        return copy.deepcopy(value) if value.dtype.hasobject else value.copy()
    if isinstance(value, list):
        return _each_detached(value)
    if isinstance(value, Mapping):
        return dict(zip(value, _each_detached(value.values()), strict=True))
    if isinstance(value, tuple):
        same = tuple.__new__(type(value), _each_detached(value))
        if hasattr(value, "__dict__"):  # a Row keeps the names of its fields there
            vars(same).update(vars(value))
        return same
    if isinstance(value, bytearray | memoryview):
        return bytes(value)
    if isinstance(value, pa.Array):
        return pa.concat_arrays([value])  # it may be a view of a NumPy array
    with contextlib.suppress(TypeError):  # what cannot be copied has no Spark type, and is refused
        return copy.deepcopy(unwrap(value))
    return value


def _each_detached(values: Collection[Any]) -> list[Any]:
    return list(values if _UNCHANGING.issuperset(map(type, values)) else map(detached, values))


def size_of(value: Any) -> int:
    """About how many bytes a value, or a block of them, takes in Arrow."""
    if isinstance(value, np.ndarray):
        return size_of(value.ravel().tolist()) if value.dtype.kind in "OT" else value.nbytes
    if isinstance(value, str | bytes | bytearray):
        return len(value)
    if isinstance(value, list | tuple):
        classes = set(map(type, value))
        if classes <= SMALL:
            return 8 * len(value)
        return sum(map(len if classes <= TEXT else size_of, value))
    if isinstance(value, Mapping):
        return size_of(list(value)) + size_of(list(value.values()))
    if is_dataclass(value):
        return size_of(by_name(value))
    if vectors.is_sparse(value):
        return 12 * int(value.nnz)
    if vectors.is_ml_vector(value):
        return size_of(value.values)
    if hasattr(value, "iloc") and getattr(value, "dtype", None) == np.dtype(object):
        return size_of(value.to_numpy())
    if type(value).__name__ == "VariantVal":
        return len(value.value) + len(value.metadata)
    return int(getattr(value, "nbytes", 8))


def in_parts(blocks: Mapping[str, Any], rows: int) -> Iterator[tuple[Mapping[str, Any], int]]:
    """Blocks of `rows` rows, cut into parts that fit a batch, each with its number of rows."""
    if rows > 1 and sum(map(size_of, blocks.values())) > BATCH_BYTES:
        half = rows // 2
        yield from in_parts(rows_of(blocks, slice(half)), half)
        yield from in_parts(rows_of(blocks, slice(half, None)), rows - half)
    else:
        yield blocks, rows


def rows_of(block: Any, rows: slice | Array) -> Any:
    """Some rows of a block: a slice of them, or those at some places."""
    if isinstance(block, Mapping):
        return {name: rows_of(part, rows) for name, part in block.items()}
    if vectors.is_sparse(block):
        return block.tocsr()[rows]
    if isinstance(rows, slice):
        return getattr(block, "iloc", block)[rows]
    if isinstance(block := from_pandas(block), list | tuple | range):
        return [block[place] for place in rows.tolist()]
    is_arrow = isinstance(block, pa.Array | pa.ChunkedArray)
    return block.take(rows) if is_arrow else np.asanyarray(block)[rows]


def bounded(batch: pa.RecordBatch) -> Iterator[pa.RecordBatch]:
    """A batch, cut into batches that are within the limit or have one row."""
    # The first measure is quick, but counts the whole of a buffer that a slice uses part of.
    if batch.num_rows > 1 and batch.get_total_buffer_size() > BATCH_BYTES < batch.nbytes:
        yield from bounded(batch.slice(0, batch.num_rows // 2))
        yield from bounded(batch.slice(batch.num_rows // 2))
    else:
        yield batch
