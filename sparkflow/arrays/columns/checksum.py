"""A checksum of columns that does not depend on where their batches are cut."""

from __future__ import annotations

import zlib
from collections.abc import Iterator, Sequence

import numpy as np
import pyarrow as pa

from sparkflow.arrays.columns.decode import entries
from sparkflow.arrays.keys.casting import list_lengths


def checksum(columns: Sequence[pa.Array], streams: dict[bytes, int] | None = None) -> int:
    """A hash of some columns' values, whatever lies under their nulls and around their slices.

    `streams` carries it on from the rows of earlier calls.
    """
    streams = {} if streams is None else streams
    for path, data in _streams(columns, b""):
        streams[path] = zlib.crc32(data, streams.get(path, 0))
    return sum(zlib.crc32(path, state) for path, state in streams.items() if state) % 2**32


def _streams(columns: Sequence[pa.Array], parent: bytes) -> Iterator[tuple[bytes, memoryview]]:
    """The nulls, lengths and values at each depth of some columns, under names of their own."""
    for place, given in enumerate(columns):
        path = b"%b/%d" % (parent, place)
        yield path + b"?", given.is_valid().to_numpy(zero_copy_only=False).data
        column = (entries(given) if pa.types.is_map(given.type) else given).drop_null()
        if not len(column):
            continue
        if pa.types.is_struct(kind := column.type):
            yield from _streams(list(column.flatten()), path)
        elif pa.types.is_list(kind):
            yield path + b"#", list_lengths(column).data
            yield from _streams([column.flatten()], path)
        elif kind == pa.bool_():
            yield path, column.to_numpy(zero_copy_only=False).data
        elif kind in (pa.string(), pa.binary()):
            _, offsets, data = column.buffers()
            ends = np.frombuffer(offsets, np.int32, len(column) + 1, 4 * column.offset)
            yield path + b"#", np.diff(ends).data
            yield path, memoryview(data[ends[0] : ends[-1]])
        else:
            size = kind.byte_width
            yield (
                path,
                memoryview(column.buffers()[1].slice(size * column.offset, size * len(column))),
            )
