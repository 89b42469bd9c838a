"""Changes on their way into a sharded table: files in its folder that are sorted by position.

A task writes its changes as *runs*, and only their names go through `reduce`, which chooses one
call's for each partition as it does for any other changes. A run is a series of blocks, each an
Arrow stream, and then an index of them, so that a range of positions can be read by itself.
"""

from __future__ import annotations

import secrets
import zlib
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field

import numpy as np
import pyarrow as pa

from sparkflow.arrays.arithmetic import Array
from sparkflow.arrays.keys import xxhash
from sparkflow.arrays.keys.keys import Column, concatenate
from sparkflow.errors import DamagedError, StorageError
from sparkflow.files.datasets import from_arrow, to_arrow
from sparkflow.resources.sharded.folder import TableFolder
from sparkflow.state.table.cells import Rows
from sparkflow.state.table.value import TableLayout

RUN_BYTES = 64 * 2**20
_BLOCK_BYTES = 2**18
_SAMPLE = 64  # of the smallest hashes, which tell the number of distinct keys to about 12%


@dataclass(frozen=True)
class Run:
    """One file. Its index is what follows its `bytes` of blocks, and has this checksum."""

    name: str
    rows: int
    bytes: int
    crc: int
    low: int  # its first and last positions
    high: int


@dataclass
class Staged:
    """Runs, whose rows have yet to be merged with one another.

    With `duplicates`, they are not changes but the rows of a new table, and it says what two rows
    for one key mean.
    """

    runs: list[Run] = field(default_factory=list)
    smallest: Array = field(default_factory=lambda: np.zeros(0, np.uint64))
    duplicates: str | None = None

    def __len__(self) -> int:
        return sum(run.rows for run in self.runs)

    @property
    def bytes(self) -> int:
        """The size of the runs."""
        return sum(run.bytes for run in self.runs)

    @property
    def files(self) -> tuple[str, ...]:
        """The names of the runs."""
        return tuple(run.name for run in self.runs)

    @property
    def prefix(self) -> str:
        """How the names of these runs start, and those of no other map's."""
        return self.runs[0].name.rpartition("-")[0]

    def merged_bytes(self) -> int:
        """About how large they are once each key has one row."""
        keys = len(self.smallest)
        if keys == _SAMPLE:
            keys = (_SAMPLE - 1) * 2**64 // (self.smallest.item(-1) + 1)
        return self.bytes * min(keys, len(self)) // max(len(self), 1)

    def add(self, changes: Staged) -> None:
        """Take on more runs. With `result`, this makes it a `Merger`."""
        self.runs += changes.runs
        self.smallest = np.union1d(self.smallest, changes.smallest)[:_SAMPLE]

    def result(self) -> Staged | None:
        """Itself, unless it is empty."""
        return self if self.runs else None

    def write(self, folder: TableFolder, prefix: str, rows: Rows) -> None:
        """Add a run of some rows, of which there is at least one."""
        hashes = xxhash.of_columns(rows.keys)
        order = np.argsort((hashes >> np.uint64(48)).astype(np.uint16), kind="stable")
        step, index, size = len(rows) * _BLOCK_BYTES // rows.nbytes + 1, [], 0
        name = f"{prefix}-{secrets.token_hex(16)}.run"
        with (folder.staging / name).writing(durable=False) as file:
            for start in range(0, len(rows), step):
                some = order[start : start + step]
                positions = (hashes.take(some) >> np.uint64(32)).astype(np.uint32)
                block = _encode(rows.take(some), positions)
                index.append(
                    (positions.min(), positions.max(), size, len(block), zlib.crc32(block))
                )
                size += len(block)
                file.write(block)
            table = np.array(index, "<i8")
            file.write(table.tobytes())
        low, high = int(table[:, 0].min()), int(table[:, 1].max())
        run = Run(name, len(rows), size, zlib.crc32(table.tobytes()), low, high)
        most = min(_SAMPLE**2, len(rows))  # more than a sample, since a frame's keys may repeat
        self.add(Staged([run], np.partition(hashes, most - 1)[:most]))

    def read(self, folder: TableFolder, layout: TableLayout, low: int, end: int) -> Iterator[Rows]:
        """From each run, the rows whose positions are at least `low` and below `end`."""
        for run in self.runs:
            if run.low < end and run.high >= low and (blocks := _blocks(folder, run, low, end)):
                parts = [_decode(block, layout, low, end) for block in blocks]
                if len(rows := joined(parts)):
                    yield rows


def is_intact(folder: TableFolder, run: Run) -> bool:
    """Whether all of a run is there as it was written."""
    try:
        _blocks(folder, run, run.low, run.high + 1)
    except DamagedError:
        return False
    except StorageError:
        if (folder.staging / run.name).size() is not None:  # else it went as it was read
            raise
        return False
    return True


def in_runs(parts: Iterable[Rows]) -> Iterator[Rows]:
    """The rows of the parts, joined to the size of a run."""
    held, size = [], 0
    for rows in filter(len, parts):
        held.append(rows)
        if (size := size + rows.nbytes) >= RUN_BYTES:
            rows, held, size = joined(held), [], 0
            yield rows
    if held:
        yield joined(held)


def joined(parts: list[Rows]) -> Rows:
    """The rows of all the parts."""

    def join(columns: list[list[Column]]) -> list[Column]:
        return [concatenate(list(group)) for group in zip(*columns, strict=True)]

    stamps = [part.stamps for part in parts if part.stamps is not None]
    return Rows(
        join([part.keys for part in parts]),
        join([part.values for part in parts]),
        np.concatenate([part.marks for part in parts]),
        np.concatenate(stamps) if stamps else None,
        list(map(np.asarray, join([list(part.extras) for part in parts]))),
    )


def _encode(rows: Rows, positions: Array) -> pa.Buffer:
    stamps = [] if rows.stamps is None else [rows.stamps]
    groups = rows.keys, rows.values, [rows.marks], stamps, rows.extras, [positions]
    names = [str(number) for number, group in enumerate(groups) for _ in group]
    batch = pa.RecordBatch.from_arrays([to_arrow(c) for group in groups for c in group], names)
    sink = pa.BufferOutputStream()
    with pa.ipc.new_stream(sink, batch.schema) as writer:
        writer.write_batch(batch)
    return sink.getvalue()


def _decode(block: pa.Buffer, layout: TableLayout, low: int, end: int) -> Rows:
    batch = pa.ipc.open_stream(block).read_next_batch()
    groups: list[list[Column]] = [[] for _ in range(6)]
    for name, column in zip(batch.schema.names, batch.columns, strict=True):
        shape = layout.fields[0].shape if pa.types.is_fixed_size_list(column.type) else ()
        groups[int(name)].append(from_arrow(column, shape))
    marks, stamps, extras, (positions,) = ([np.asarray(c) for c in group] for group in groups[2:])
    rows = Rows(groups[0], groups[1], marks[0], stamps[0] if stamps else None, extras)
    return rows.where((positions >= low) & (positions <= end - 1))


def _blocks(folder: TableFolder, run: Run, low: int, end: int) -> list[pa.Buffer]:
    place = folder.staging / run.name

    def require(intact: bool, fault: str) -> None:
        if not intact:
            raise DamagedError(f"{place} is {fault}, so nothing was committed; try again")

    size = place.size()
    require(size is not None, "missing: it was deleted, or vacuumed")
    require((size or 0) > run.bytes, "cut short")
    data = place.read(run.bytes)
    require(zlib.crc32(data) == run.crc, "damaged")
    index = np.frombuffer(data, "<i8").reshape(-1, 5)
    wanted = index[(index[:, 0] < end) & (index[:, 1] >= low), 2:].tolist()
    if not wanted:
        return []
    first = wanted[0][0]
    data = place.read(first, wanted[-1][0] + wanted[-1][1] - first)
    blocks = [data.slice(start - first, size) for start, size, _ in wanted]
    require([zlib.crc32(block) for block in blocks] == [crc for *_, crc in wanted], "damaged")
    return blocks
