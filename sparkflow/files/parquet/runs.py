"""Rows that wait on disk, sorted by folder, until it is their folder's turn to be written."""

from __future__ import annotations

import contextlib
import heapq
import itertools
import operator
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field

import numpy as np
import pyarrow as pa

from sparkflow.arrays.arithmetic import Array
from sparkflow.files.parquet.buffer import Buffer, one
from sparkflow.files.parquet.file import Places
from sparkflow.files.stores.location import Location

Stretch = tuple[int, pa.RecordBatch]  # the number of a folder, and some of its rows

CHUNK_BYTES = 2**19  # what is read from a run at once
FAN_IN = 64  # runs that are merged at once
_CHUNK_ROWS = 2**16


def numbered(batch: pa.RecordBatch, numbers: Array) -> pa.RecordBatch:
    """Rows with the number of their folder as a last column, which is how runs hold them."""
    schema = batch.schema.append(pa.field("folder", pa.uint32()))
    return pa.RecordBatch.from_arrays(
        [*batch.columns, pa.array(numbers, pa.uint32())], schema=schema
    )


def _stretches(chunks: Iterable[pa.RecordBatch]) -> Iterator[Stretch]:
    for chunk in chunks:
        numbers = chunk.column(chunk.num_columns - 1).to_numpy()
        starts = (np.flatnonzero(numbers[1:] != numbers[:-1]) + 1).tolist()
        for start, end in itertools.pairwise([0, *starts, len(numbers)]):
            yield int(numbers[start]), chunk.slice(start, end - start)


def _merged(sources: Iterable[Iterable[pa.RecordBatch]]) -> Iterator[Stretch]:
    """Within a folder, the rows of an earlier source come first."""
    return heapq.merge(*map(_stretches, sources), key=operator.itemgetter(0))


@dataclass
class _Run:
    """A scratch file of Arrow batches. Reading it keeps no descriptor open."""

    place: Location
    merges: int  # that its rows have been through
    schema: pa.Schema | None = None
    ends: list[int] = field(default_factory=lambda: [0])

    def write(self, batches: Iterable[pa.RecordBatch]) -> None:
        buffer = Buffer(CHUNK_BYTES, _CHUNK_ROWS)

        def groups() -> Iterator[list[pa.RecordBatch]]:
            for batch in batches:
                yield from buffer.add(batch)
            yield buffer.take()

        with self.place.writing(durable=False) as file:
            for group in filter(None, groups()):
                self.schema, data = group[0].schema, one(group).serialize()
                file.write(data)
                self.ends.append(self.ends[-1] + data.size)

    def __iter__(self) -> Iterator[pa.RecordBatch]:
        for start, end in itertools.pairwise(self.ends):
            with self.place.doing("read"):
                chunk = pa.ipc.read_record_batch(self.place.read(start, end - start), self.schema)
            yield chunk


class Runs:
    """The sorted runs of one task, oldest first."""

    def __init__(self, scratch: Places) -> None:
        self._scratch = scratch
        self._runs: list[_Run] = []

    def add(self, batches: Iterable[pa.RecordBatch]) -> None:
        """Store `numbered` rows that are sorted by folder."""
        self._new(0).write(batches)
        while len(self._runs) >= FAN_IN and self._runs[-FAN_IN].merges == self._runs[-1].merges:
            self._merge_newest()

    def _new(self, merges: int) -> _Run:
        self._runs.append(_Run(next(self._scratch)[1], merges))
        return self._runs[-1]

    def _merge_newest(self) -> None:
        old = self._runs[-FAN_IN:]
        self._new(old[0].merges + 1).write(batch for _, batch in _merged(old))
        for run in old:
            run.place.delete()
        del self._runs[-FAN_IN - 1 : -1]

    def merged(self, last: Iterable[pa.RecordBatch]) -> Iterator[Stretch]:
        """All the rows and then those of a run in memory, by folder, without their numbers."""
        while len(self._runs) > FAN_IN:
            self._merge_newest()
        for number, batch in _merged([*self._runs, last]):
            yield number, batch.remove_column(batch.num_columns - 1)

    def delete(self) -> None:
        """Delete the files. It never raises, since the output's vacuum takes what is left."""
        while self._runs:
            with contextlib.suppress(Exception):
                self._runs.pop().place.delete()
