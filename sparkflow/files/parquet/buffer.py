"""Batches of any size, gathered into groups of one size."""

from __future__ import annotations

from collections.abc import Iterator

import pyarrow as pa

Group = list[pa.RecordBatch]

_ARRAY_BYTES = 256  # what Arrow needs for an array beside its values
_LOOSE = 256  # batches that are held before they are joined


class Buffer:
    """Holds rows until they are `rows` many, or another batch like the last would not fit `size`.

    So a group has from half to five quarters of `size` bytes, unless a single row makes it larger.
    """

    def __init__(self, size: int, rows: int) -> None:
        self._size, self._most_rows = size, rows
        self._joined: Group = []
        self._loose: Group = []
        self._bytes = self._rows = 0

    def add(self, batch: pa.RecordBatch, *, borrowed: bool = False) -> Iterator[Group]:
        """The groups that this batch completes.

        What is kept of a `borrowed` batch is copied. It may be a slice that pins a far larger
        array, or the memory of a NumPy array that its function is about to fill again.
        """
        for piece, size in self._pieces(batch):
            self._bytes, self._rows = self._bytes + size, self._rows + piece.num_rows
            if self._bytes + size > self._size or self._rows >= self._most_rows:
                yield [*self.take(), piece]
                continue
            self._loose.append(one([piece]) if borrowed else piece)
            if len(self._loose) == _LOOSE:
                self._joined.append(one(self._loose))
                self._bytes += _ARRAY_BYTES * piece.num_columns
                self._loose = []

    def _pieces(self, batch: pa.RecordBatch) -> Iterator[tuple[pa.RecordBatch, int]]:
        if (rows := batch.num_rows) > (room := self._most_rows - self._rows):
            yield from self._pieces(batch.slice(0, room))
            for start in range(room, rows, self._most_rows):
                yield from self._pieces(batch.slice(start, self._most_rows))
        elif rows:
            size = batch.nbytes
            if rows == 1 or self._bytes + size <= self._size * 5 // 4:
                yield batch, size
            else:
                yield from self._pieces(batch.slice(0, rows // 2))
                yield from self._pieces(batch.slice(rows // 2))

    def take(self) -> Group:
        """All that it holds, which may be nothing."""
        group = self._joined + self._loose
        self._joined, self._loose = [], []
        self._bytes = self._rows = 0
        return group


def one(group: Group) -> pa.RecordBatch:
    """A copy of some batches, as one."""
    columns = zip(*(batch.columns for batch in group), strict=True)
    copies = [pa.concat_arrays(parts) for parts in columns]
    return pa.RecordBatch.from_arrays(copies, schema=group[0].schema)
