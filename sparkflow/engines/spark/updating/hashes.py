"""The hashes of input rows in the workers: on their way into a piece, and back to the JVM.

The JVM does not read those files itself, since it may not reach the store that the workers do.
"""

from __future__ import annotations

import collections
import zlib
from collections.abc import Iterator
from dataclasses import dataclass, field

import numpy as np
import pyarrow as pa

from sparkflow.arrays.arithmetic import Array
from sparkflow.arrays.columns.batches import batch_of
from sparkflow.arrays.keys.index import WORD
from sparkflow.commit.partials import fresh_id
from sparkflow.commit.receipts import Content
from sparkflow.commit.updating.inputs import Coverage, Done, Work
from sparkflow.errors import DamagedError
from sparkflow.files.outputs.pieces import HASH_BYTES
from sparkflow.files.stores.locating import Location
from sparkflow.state.copies.access import ShippedData
from sparkflow.tasks.functions.site import Batches, TaskSite

SCHEMA = "low long, high long, piece int"
_READ_BYTES = 8 * 2**20


class _HashedRows:
    """A task's input, whose last two columns are the halves of each row's hash."""

    def __init__(self, batches: Batches) -> None:
        self._batches, self._waiting = batches, collections.deque[Array]()
        self.rows = self.digest = 0

    def batches(self) -> Batches:
        for batch in self._batches:
            halves = [column.to_numpy() for column in batch.columns[-2:]]
            self._waiting.append(np.column_stack(halves))
            self.rows += batch.num_rows
            self.digest = self.digest + int(halves[0].sum()) & WORD
            yield batch_of(batch.columns[:-2])

    def note(self, rows: int, piece: Coverage | None) -> None:
        while rows:
            first = self._waiting.popleft()
            if len(first) > rows:
                self._waiting.appendleft(first[rows:])
            if piece is not None and len(first):
                piece.add_hashes(first[:rows].reshape(-1).view(np.uint8).data)
            rows -= min(rows, len(first))

    def end(self, piece: Coverage) -> None:
        """All of this input is rows."""


def worked(work: Work, batches: Batches, site: TaskSite) -> tuple[Done, Content]:
    """Do a task's work. It comes with the rows' count, and the sum of their hashes' low halves."""
    source = _HashedRows(batches)
    return work(source, site), (source.rows, source.digest)


@dataclass(frozen=True)
class Claims:
    """The body that gives a row of `SCHEMA` for each input row of the pieces with some numbers."""

    folder: Location
    files: ShippedData  # for each piece, the name, the size and the CRC-32 of its file
    nonce: int = field(default_factory=fresh_id)  # Spark shares a cache between equal plans

    def __call__(self, batches: Batches, site: TaskSite) -> Iterator[pa.RecordBatch]:
        files = self.files.open()
        for number in [number for batch in batches for number in batch.column(0).to_pylist()]:
            for hashes in self._read(*files[number]):
                columns = *hashes.T, np.full(len(hashes), number, np.int32)
                yield batch_of(list(map(pa.array, columns)))

    def _read(self, name: str, size: int, crc: int) -> Iterator[Array]:
        place, found = self.folder / name, 0
        for start in range(0, size, _READ_BYTES):
            data = place.read(start, min(_READ_BYTES, size - start))
            found = zlib.crc32(data, found)
            if not len(data) % HASH_BYTES:
                yield np.frombuffer(data, "<i8").reshape(-1, 2)
        if found != crc:
            raise DamagedError(f"{place} is damaged; delete it, and its rows are done again")
