"""A task's batches as Parquet files, in bounded memory and with about one file for each folder."""

from __future__ import annotations

import itertools
import operator
from collections.abc import Iterator

import numpy as np
import pyarrow as pa

from sparkflow.files.outputs.data_file import DataFile
from sparkflow.files.parquet.buffer import Buffer, Group, one
from sparkflow.files.parquet.columns import conformed
from sparkflow.files.parquet.file import OpenFile, Places
from sparkflow.files.parquet.folders import Folders
from sparkflow.files.parquet.format import Format
from sparkflow.files.parquet.runs import Runs, numbered
from sparkflow.files.parquet.series import Series

GROUP_BYTES, GROUP_ROWS = 32 * 2**20, 2**20  # in memory, of a row group or of what is sorted
STREAMS = 8  # folders whose files are written as the rows come
_STEPS = 16  # in which sorted rows are copied
_LARGE = 1 / 16  # the share of a buffer's rows that earns a folder a stream


class FileWriter:
    """Writes the rows of one task. One thread uses it, and ends it with `close` or `abort`.

    `places` gives a place for each file. `scratch` gives one for each run of rows that has to
    wait, because there are too many folders to keep a file open for each.
    """

    def __init__(self, format: Format, places: Places, scratch: Places) -> None:
        self._format = format
        self._series = Series(format.data, places)
        self._rows: _Stream | _Partitioned
        if format.levels:
            self._rows = _Partitioned(format, self._series, scratch)
        else:
            self._rows = _Stream(self._series, "", GROUP_BYTES, borrows=True)

    def write(self, batch: pa.RecordBatch) -> None:
        """Take rows with the format's columns, by position. It keeps no reference to them."""
        if batch.num_rows:
            schema = self._format.whole.schema
            columns = list(itertools.starmap(conformed, zip(batch.columns, schema, strict=True)))
            self._rows.add(pa.RecordBatch.from_arrays(columns, schema=schema))

    def close(self) -> list[DataFile]:
        """The files, once they are stored. There are none if there were no rows."""
        self._rows.end()
        return self._series.close()

    def abort(self) -> None:
        """Delete all that was written, also after `close`. It never raises."""
        self._rows.drop()
        self._series.abort()


class _Stream:
    """The rows of one folder, on their way into row groups of `size` bytes."""

    def __init__(self, series: Series, folder: str, size: int, *, borrows: bool = False) -> None:
        self._series, self._folder, self._borrows = series, folder, borrows
        self._buffer = Buffer(size, GROUP_ROWS)

    def add(self, batch: pa.RecordBatch) -> None:
        for group in self._buffer.add(batch, borrowed=self._borrows):
            self._series.add(self._folder, group)

    def end(self) -> None:
        self._series.add(self._folder, self._buffer.take())
        self._series.end(self._folder)

    def drop(self) -> None:
        self._buffer.take()


class _Partitioned:
    """The rows of an output with folders, which are dealt out a buffer at a time.

    A few folders get a stream, if they have a large share of the buffer in which they first come.
    The rows of the others wait in sorted runs, which are merged at the end.
    """

    def __init__(self, format: Format, series: Series, scratch: Places) -> None:
        self._series, self._runs, self._folders = series, Runs(scratch), Folders(format.levels)
        self._by = format.partition_by
        self._kept = [n for n in range(len(format.whole.schema)) if n not in self._by]
        self._buffer = Buffer(GROUP_BYTES, GROUP_ROWS)
        self._streams: dict[int, _Stream] = {}

    def add(self, batch: pa.RecordBatch) -> None:
        for group in self._buffer.add(batch, borrowed=True):
            if run := self._deal(group):
                self._runs.add(run)

    def _deal(self, group: Group) -> Iterator[pa.RecordBatch] | None:
        """Give the streams their rows, and return the rest as a run. It empties `group`."""
        if not group:
            return None
        batch, known = one(group), len(self._folders.paths)
        group.clear()
        numbers = self._folders.numbers(list(map(batch.column, self._by)))
        batch, counts = batch.select(self._kept), np.bincount(numbers)
        large = known + np.flatnonzero(counts[known:] >= _LARGE * len(numbers))
        for number in large[: STREAMS - len(self._streams)].tolist():
            self._streams[number] = self._stream(number, GROUP_BYTES // 4)
        order, ends = np.argsort(numbers, kind="stable"), np.cumsum(counts)
        waits = np.ones(len(order), bool)
        for number, stream in self._streams.items():
            if number < len(counts) and counts[number]:
                own = slice(ends[number] - counts[number], ends[number])
                stream.add(batch if counts[number] == len(order) else batch.take(order[own]))
                waits[own] = False
        if not len(order := order[waits]):
            return None
        steps = np.array_split(order, min(_STEPS, len(order)))
        return (numbered(batch.take(step), numbers[step]) for step in steps)

    def _stream(self, number: int, size: int) -> _Stream:
        return _Stream(self._series, self._folders.paths[number], size)

    def end(self) -> None:
        last = self._deal(self._buffer.take()) or ()
        for stream in self._streams.values():
            stream.end()
        for number, own in itertools.groupby(self._runs.merged(last), operator.itemgetter(0)):
            stream = self._stream(number, GROUP_BYTES)
            for _, stretch in own:
                stream.add(stretch)
            stream.end()
        self._runs.delete()

    def drop(self) -> None:
        self._buffer.take()
        self._streams.clear()
        self._runs.delete()


def empty_file(format: Format, places: Places) -> DataFile:
    """A file with every column and no rows, which shows readers the schema of an empty output."""
    file = OpenFile("", places)
    try:
        file.start(format.whole, [], ())
        return file.finish()
    except BaseException:
        file.discard()
        raise
