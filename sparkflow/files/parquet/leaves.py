"""Which of a file's columns get a dictionary, and which get statistics.

pyarrow takes both choices once for a file, as lists of the dotted paths of leaves.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence

import numpy as np
import pyarrow as pa

from sparkflow.arrays.columns.decode import entries
from sparkflow.files.parquet.buffer import one

_SAMPLE = 4096  # values
_LEAST_REPEATS = 1 / 16  # as when a column has about eight times as many values as the sample


def _leaves(batch: pa.RecordBatch, *, in_lists: bool) -> Iterator[tuple[str, pa.Array]]:
    def inside(path: str, column: pa.Array) -> Iterator[tuple[str, pa.Array]]:
        if pa.types.is_struct(kind := column.type):
            for field, part in zip(kind, column.flatten(), strict=True):
                yield from inside(f"{path}.{field.name}", part)
        elif not pa.types.is_nested(kind):
            yield path, column
        elif in_lists and pa.types.is_map(kind):
            yield from inside(f"{path}.key_value", entries(column).flatten())
        elif in_lists:
            yield from inside(f"{path}.list.element", column.flatten())

    for name, column in zip(batch.schema.names, batch.columns, strict=True):
        yield from inside(name, column)


def repeating(group: Sequence[pa.RecordBatch]) -> list[str]:
    """The leaves whose first values repeat. A dictionary would make the others twice as slow."""
    first, wanted = [], _SAMPLE
    for batch in group:
        if wanted > 0:
            first.append(batch.slice(0, wanted))
            wanted -= batch.num_rows
    sample = one(first)
    share = sample.num_rows / sum(batch.num_rows for batch in group)
    return [path for path, leaf in _leaves(sample, in_lists=True) if _repeats(leaf, share)]


def _repeats(leaf: pa.Array, share: float) -> bool:
    """`leaf` is this share of a row group. If it is all of it, half its values have to repeat."""
    values = leaf.drop_null()[:_SAMPLE]
    if not len(values):
        return True  # later ones are likely to be few
    needed = max(share * len(values) / (len(leaf) - leaf.null_count) / 2, _LEAST_REPEATS)
    return bool(1 - len(values.unique()) / len(values) >= needed)


def comparable(batch: pa.RecordBatch) -> set[str]:
    """The leaves that are in no list, and so the ones by which a reader can skip row groups."""
    return {path for path, _ in _leaves(batch, in_lists=False)}


def floats(batch: pa.RecordBatch) -> dict[str, pa.Array]:
    """Those of them that are floats."""
    leaves = _leaves(batch, in_lists=False)
    return {path: leaf for path, leaf in leaves if pa.types.is_floating(leaf.type)}


def with_nan(group: Sequence[pa.RecordBatch]) -> set[str]:
    """Those of them that hold a NaN, and so must have no statistics.

    pyarrow leaves NaN out of the greatest value, while Spark takes it to be greater than any.
    A filter such as `x > 5` would then skip a row group that has matching rows.
    """
    leaves = (leaf for batch in group for leaf in _leaves(batch, in_lists=False))
    return {path for path, leaf in leaves if pa.types.is_floating(leaf.type) and _has_nan(leaf)}


def _has_nan(leaf: pa.Array) -> bool:
    size = leaf.type.byte_width
    values = np.frombuffer(leaf.buffers()[1], f"f{size}", len(leaf), size * leaf.offset)
    if not np.isnan(values.max()):
        return False
    return bool(leaf.is_nan().true_count)  # what pandas makes has NaN under its nulls
