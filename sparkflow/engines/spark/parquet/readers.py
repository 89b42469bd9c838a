"""Task bodies that take their rows from files, and from other maps, in place of the JVM.

The JVM sends such a task only the numbers of its splits, each with a time that shows its zone.
"""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa
from pyspark.sql.types import StructField

from sparkflow.arrays.columns.batches import batch_of, sliced
from sparkflow.arrays.columns.checksum import checksum
from sparkflow.arrays.columns.types import to_arrow
from sparkflow.commit.map_task import MapTask, Report
from sparkflow.commit.receipts import Receipt
from sparkflow.engines.spark.parquet.conditions import Alternatives, Sieve
from sparkflow.engines.spark.parquet.reading import Piece, as_type
from sparkflow.files.cache.packing import unpack
from sparkflow.state.copies.access import ShippedData
from sparkflow.tasks.functions.site import Batches, Body, Records, TaskSite

BLOCK_SETTING = "spark.sql.execution.arrow.maxRecordsPerBatch"
_UNLIMITED_BLOCK = 2**20
_HALF = 2**32  # of a row's hash
_SCATTER = 0x9E3779B1  # keeps the places of different splits' rows apart


@dataclass(frozen=True)
class Split:
    """A split, with the settings of the action that reads it. `block` is 0 if it has none."""

    number: int
    zone: str = "UTC"
    block: int = 0

    def fields(self, fields: Sequence[StructField]) -> list[pa.Field]:
        """Some columns as the JVM would send them."""
        return [pa.field(field.name, to_arrow(field.dataType, self.zone)) for field in fields]


Reader = Callable[[Split, TaskSite], Iterator[pa.RecordBatch]]  # gives the rows of a split


def block_of(setting: str | None) -> int:
    """The rows of a block by `BLOCK_SETTING`, or 0 if that is not set."""
    if not setting:
        return 0
    return int(setting) if int(setting) > 0 else _UNLIMITED_BLOCK


def _pieces(splits: ShippedData, number: int) -> list[Piece]:
    pieces: list[Piece] = unpack(splits.open()[number].as_py())
    return pieces


def splits_of(batches: Batches, site: TaskSite) -> Iterator[Split]:
    """The splits whose numbers are in the batches."""
    block = block_of(site.property(BLOCK_SETTING))  # a query's tasks get the session's settings
    for batch in list(batches):
        for number in batch.column(0).to_pylist():
            yield Split(number, batch.column(1).type.tz, block)


def rows_of(reader: Reader, batches: Batches, site: TaskSite) -> Iterator[pa.RecordBatch]:
    """The rows of those splits."""
    for split in splits_of(batches, site):
        yield from reader(split, site)


def fed(reader: Reader, body: Body, batches: Batches, site: TaskSite) -> Iterator[object]:
    """What a body makes of those rows."""
    return body(rows_of(reader, batches, site), site)


def verify(splits: ShippedData, batches: Batches, site: TaskSite) -> Records:
    """Raise if a file of those splits has changed."""
    for number in [number for batch in batches for number in batch.column(0).to_pylist()]:
        for piece in _pieces(splits, number):
            with piece.file.opened():
                pass
    return iter(())


@dataclass(frozen=True)
class FileReader:
    """Some columns of the files, in blocks of `block` rows, or if they are narrow up to `most`."""

    splits: ShippedData  # an array with the packed pieces of each split
    fields: tuple[StructField, ...]
    alternatives: Alternatives
    block: int
    most: int

    def __call__(self, split: Split, site: TaskSite) -> Iterator[pa.RecordBatch]:
        fields = split.fields(self.fields)
        for piece in _pieces(self.splits, split.number):
            for batch in piece.read(fields, self.alternatives, split.block or self.block):
                yield from sliced(batch, split.block or self.most)


@dataclass(frozen=True)
class HeadReader:
    """The first rows of `count` splits, as one split."""

    source: Reader
    count: int
    rows: int

    def __call__(self, split: Split, site: TaskSite) -> Iterator[pa.RecordBatch]:
        left, splits = self.rows, (Split(number, split.zone) for number in range(self.count))
        for batch in itertools.chain.from_iterable(self.source(each, site) for each in splits):
            yield batch.slice(0, left)
            if (left := left - batch.num_rows) <= 0:
                return


@dataclass(frozen=True)
class MapReader:
    """The rows that a map makes of a split. Its receipt names the split even if that is empty."""

    source: Reader
    task: MapTask
    report: Report

    def __call__(self, split: Split, site: TaskSite) -> Iterator[pa.RecordBatch]:
        def report(receipt: Receipt) -> None:
            if self.report is not None:
                self.report(replace(receipt, partition=split.number))

        return self.task.map(self.source(split, site), site, report, split.number)


@dataclass(frozen=True)
class Retyped:
    """A map's rows as the JVM would pass them on: in the session's time zone, and in blocks."""

    source: Reader
    fields: tuple[StructField, ...]
    block: int

    def __call__(self, split: Split, site: TaskSite) -> Iterator[pa.RecordBatch]:
        fields = split.fields(self.fields)
        for batch in self.source(split, site):
            columns = [as_type(c, f.type) for c, f in zip(batch.columns, fields, strict=False)]
            yield from sliced(batch_of(columns) if columns else batch, split.block or self.block)


@dataclass(frozen=True)
class Sieved:
    """The rows of a split that pass."""

    source: Reader
    sieve: Sieve

    def __call__(self, split: Split, site: TaskSite) -> Iterator[pa.RecordBatch]:
        return (batch for batch in map(self.sieve, self.source(split, site)) if batch.num_rows)


@dataclass(frozen=True)
class Tagged:
    """The first `width` columns, then the two that a phase takes: the partition, and a hash.

    The rows of a file cannot change unseen, so the low half of a hash is only the row's place.
    The high halves add up to a checksum of the `hashed` columns, which functions made, wherever
    the batches are cut. With `partitions`, a number is a place in that list.
    """

    source: Reader
    width: int
    hashed: tuple[int, ...]
    partitions: Sequence[int] | None = None

    def __call__(self, split: Split, site: TaskSite) -> Iterator[pa.RecordBatch]:
        number = split.number
        split = split if self.partitions is None else replace(split, number=self.partitions[number])
        place, summed, streams = split.number * _SCATTER, 0, dict[bytes, int]()
        numbers = pa.array([], pa.int64())
        for batch in self.source(split, site):
            if len(numbers) != (rows := batch.num_rows):
                numbers = pa.array(np.full(rows, number, np.int64))
            hashes = np.arange(place, place + rows, dtype=np.uint64)
            hashes &= np.uint64(_HALF - 1)
            place += rows
            if self.hashed and rows:
                before, summed = summed, checksum(list(map(batch.column, self.hashed)), streams)
                hashes[0] |= np.uint64((summed - before) % _HALF * _HALF)
            tags = numbers, pa.array(hashes.view(np.int64))
            yield batch_of([*batch.columns[: self.width or 1], *tags])
