"""Cutting and joining the Arrow batches that tasks read and yield."""

from __future__ import annotations

from collections.abc import Iterable, Iterator

import numpy as np
import pyarrow as pa


def in_blocks(batches: Iterable[pa.RecordBatch], size: int | None) -> Iterator[pa.RecordBatch]:
    """The batches that have rows, cut and joined to `size` rows each, apart from the last."""
    held: list[pa.RecordBatch] = []
    count = 0
    for batch in batches:
        if size is None:
            if batch.num_rows:
                yield batch
            continue
        start = 0
        while start < batch.num_rows:
            held.append(batch.slice(start, size - count))
            start, count = start + held[-1].num_rows, count + held[-1].num_rows
            if count == size:
                yield joined(held)
                held, count = [], 0
    if held:
        yield joined(held)


def sliced(batch: pa.RecordBatch, rows: int) -> Iterator[pa.RecordBatch]:
    """A batch in parts of at most so many rows."""
    return (batch.slice(start, rows) for start in range(0, batch.num_rows, rows))


def joined(batches: list[pa.RecordBatch]) -> pa.RecordBatch:
    """One batch from several."""
    if len(batches) == 1:
        return batches[0]
    columns = zip(*(batch.columns for batch in batches), strict=True)
    return batch_of([pa.concat_arrays(list(parts)) for parts in columns])


def batch_of(columns: list[pa.Array]) -> pa.RecordBatch:
    """A batch whose columns have the names that engines use between the JVM and Python."""
    return pa.RecordBatch.from_arrays(columns, names=[wire_name(n) for n in range(len(columns))])


def wire_name(position: int) -> str:
    """Users' column names may repeat or hold dots, so columns travel under these."""
    return f"c{position}"


def filler(rows: int) -> pa.Array:
    """A column that only carries a number of rows."""
    return pa.array(np.zeros(rows, bool))
