"""Frames whose rows a Python worker can make by itself: those of `read_parquet`, and maps of them.

Columns go by their position in the frame.
"""

from __future__ import annotations

import functools
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, replace

from pyspark.sql import DataFrame
from pyspark.sql.types import StructField

from sparkflow.arrays.columns.batches import wire_name
from sparkflow.commit.map_task import MapTask, Report
from sparkflow.engines.frame import BLOCK_ROWS, Output
from sparkflow.engines.private import deriving, late
from sparkflow.engines.records import recall, remember
from sparkflow.engines.spark import wire
from sparkflow.engines.spark.parquet import readers
from sparkflow.engines.spark.parquet.conditions import Alternatives, Sieve
from sparkflow.engines.spark.parquet.readers import Reader
from sparkflow.engines.spark.parquet.scan import Scan
from sparkflow.engines.spark.settings import setting
from sparkflow.tasks.functions.fingerprint import fingerprint
from sparkflow.tasks.functions.site import Body

_SPLITS_PER_TASK = 4
_NARROW_BLOCK = 2**16  # rows
_ZONED = "timestamp_micros(0)"  # it reaches a task in the time zone that the session has by then
_PADDING = [f"binary(null) pad{n}" for n in range(4)]  # Spark counts each as 100 bytes
_ROW_BYTES = 140  # less than the 212 that Spark then reckons for each number of the range


@dataclass(frozen=True)
class Feed:
    """The input of a job: a frame of its rows, or of the numbers of splits for a `reader`."""

    frame: DataFrame
    reader: Reader | None = None

    def into(self, body: Body) -> tuple[DataFrame, Body]:
        """The frame to map, and the body to map it with."""
        if self.reader is None:
            return self.frame, body
        return self.frame, functools.partial(readers.fed, self.reader, body)


@dataclass(frozen=True)
class Delivery:
    """The size of blocks, unless the action's own settings give one."""

    block: int
    narrow_block: int = 0  # how many narrow rows of a file may make a block instead
    prompt: bool = False  # whether the rows of a slow map may come ahead of a whole block


class Direct(ABC):
    """How to make a frame's rows in `count` splits, without the JVM."""

    scan: Scan
    count: int
    classes: frozenset[int] = frozenset()  # see `Bound.classes`; of the maps on the way
    has_maps = False
    trial = False  # whether these are only the rows on which a function is tried
    reports = False  # whether a map on the way sends receipts
    bypassed = False  # whether the frame has taken another plan, to use an earlier map's cache

    @abstractmethod
    def obstacle(self, columns: list[int]) -> str | None:
        """Why these columns have to come through the JVM, if they do."""

    @abstractmethod
    def reader(self, columns: list[int], delivery: Delivery) -> Reader:
        """Makes these columns, or a filler for none."""

    def is_computed(self, column: int) -> bool:
        """Whether a function made a column, which may then differ from run to run."""
        return False

    def digest(self) -> str:
        """The same for the same files and steps, in any process. It leaves the maps out."""
        return self.scan.digest()

    def verify(self) -> None:  # noqa: B027
        """Before the JVM reads these rows, raise if a file has changed."""

    def delivery(self, *, reducing: bool = False) -> Delivery:
        """As the session is set just now. A reduction's results do not grow with its blocks."""
        if block := readers.block_of(setting(self.scan.spark, readers.BLOCK_SETTING, "")):
            return Delivery(block)
        return Delivery(BLOCK_ROWS, _NARROW_BLOCK if reducing else 0)

    def tagged(
        self,
        columns: list[int],
        hashed: Sequence[int],
        delivery: Delivery,
        partitions: Sequence[int] | None = None,
    ) -> Reader:
        """Makes the input of a phase: see `readers.Tagged`."""
        computed = [column for column in hashed if self.is_computed(column)]
        read = list(columns) + [column for column in computed if column not in columns]
        places = tuple(map(read.index, computed))
        return readers.Tagged(self.reader(read, delivery), len(columns), places, partitions)

    @property
    def tasks(self) -> int:
        """How many tasks a reduction has. Starting one takes as long as reading a whole split."""
        cores = self.scan.cores
        return min(self.count, -(-self.count // (_SPLITS_PER_TASK * cores)) * cores)

    def numbers(self, count: int | None = None, tasks: int | None = None) -> DataFrame:
        """The splits' numbers, by default one to a partition, for a job of sparkflow's own."""
        count = self.count if count is None else count
        return self.scan.spark.range(count, numPartitions=tasks or count).selectExpr("id", _ZONED)

    def lasting_numbers(self, tasks: int) -> DataFrame:
        """The same for a frame that the user gets, on which Spark plans as it would on the files.

        Spark would broadcast whatever is made of a few numbers, so they are picked from a range
        that, with some wide columns of nulls, it reckons to be as large as the files. And it
        refuses to overwrite only what the analysed plan reads, so the files are in a branch that
        the optimizer then removes.
        """
        shift = 0 if self.trial else (self.scan.size // self.count // _ROW_BYTES).bit_length()
        every = self.scan.spark.range(self.count << shift, numPartitions=tasks)
        picked = every.union(self.scan.unread).where(f"(id & {(1 << shift) - 1}L) = 0")
        return picked.selectExpr(f"shiftright(id, {shift})", _ZONED, *_PADDING)


class FileRows(Direct):
    """The rows of the files, with the scan's columns at some `places`, or else all."""

    def __init__(self, scan: Scan, places: list[int] | None = None) -> None:
        self.scan, self._chosen = scan, places
        self.places = list(range(len(scan.fields))) if places is None else places

    @functools.cached_property
    def count(self) -> int:  # type: ignore[override]
        return self.scan.count

    def obstacle(self, columns: list[int]) -> str | None:
        return self.scan.obstacle([self.places[column] for column in columns])

    def reader(self, columns: list[int], delivery: Delivery) -> Reader:
        fields = tuple(self.scan.fields[self.places[column]] for column in columns)
        scan, most = self.scan, max(delivery.block, delivery.narrow_block)
        return readers.FileReader(scan.splits, fields, scan.alternatives, delivery.block, most)

    def digest(self) -> str:
        whole = self.scan.digest()
        return whole if self._chosen is None else fingerprint([whole, self._chosen])

    def verify(self) -> None:
        cluster, body = self.scan.cluster, functools.partial(readers.verify, self.scan.splits)
        if self.scan.size:
            with cluster.job("check the Parquet files"):
                list(cluster.collect(self.numbers(), body))


class FirstRows(FileRows):
    """The first rows of the files, on which a function is tried."""

    trial = True

    def __init__(self, every: FileRows, rows: int) -> None:
        super().__init__(every.scan, every.places)
        self.count, self._rows = 1, rows

    def reader(self, columns: list[int], delivery: Delivery) -> Reader:
        source = super().reader(columns, replace(delivery, block=min(delivery.block, self._rows)))
        return readers.HeadReader(source, self.scan.count, self._rows)


class MappedRows(Direct):
    """The rows that a map makes of others. Its function takes the columns `taken`."""

    has_maps = True

    def __init__(
        self,
        source: Direct,
        task: MapTask,
        taken: list[int],
        outputs: list[Output],
        fields: list[StructField],
        report: Report,
        hashed: Sequence[int],
    ) -> None:
        self.scan, self.count, self.trial = source.scan, source.count, source.trial
        self.classes = source.classes | task.bound.classes
        self.reports = source.reports or report is not None
        self._source, self._task, self._taken, self._hashed = source, task, taken, hashed
        self._outputs, self._fields, self._report = outputs, fields, report
        self._delivery = source.delivery()

    def obstacle(self, columns: list[int]) -> str | None:
        cast = [field for n in columns if wire.is_cast((field := self._fields[n]).dataType)]
        return f"only the JVM makes the type of column {cast[0].name!r}" if cast else None

    def is_computed(self, column: int) -> bool:
        position = self._outputs[column].position
        return position is None or self._source.is_computed(position)

    def digest(self) -> str:
        return self._source.digest()

    def output(self, columns: list[int], *, prompt: bool = True) -> Reader:
        """Makes these columns as the map gives them to the JVM, and reads only what they need."""
        outputs = [self._outputs[column] for column in columns]
        carried = Output.carried(self._taken, outputs)
        step = self._task.step
        task = replace(
            self._task, order=Output.order(outputs, carried, step.outputs), prompt=prompt
        )
        delivery = replace(self._delivery, prompt=prompt and step.takes_any_batch)
        if task.phase is None:
            return readers.MapReader(self._source.reader(carried, delivery), task, None)
        source = self._source.tagged(carried, self._hashed, delivery)
        return readers.MapReader(source, task, self._report)

    def reader(self, columns: list[int], delivery: Delivery) -> Reader:
        fields = tuple(self._fields[column] for column in columns)
        return readers.Retyped(self.output(columns, prompt=delivery.prompt), fields, delivery.block)


class ChosenRows(Direct):
    """The columns at some `places` of a map's rows, or of those that pass some conditions.

    The conditions are of the columns `tested`, which they call by their wire names.
    """

    has_maps = True

    def __init__(
        self, source: Direct, places: list[int], conditions: Alternatives, tested: list[int]
    ) -> None:
        self.scan, self.count = source.scan, source.count
        self.classes, self.reports = source.classes, source.reports
        self._source, self._places = source, places
        self._conditions, self._tested = conditions, tested

    def taken(self, columns: list[int]) -> tuple[list[int], Sieve | None]:
        """The source's columns that these need, and what makes these of them, if they differ."""
        read = [self._places[column] for column in columns]
        read += [column for column in self._tested if column not in read]
        places = {wire_name(column): read.index(column) for column in self._tested}
        return read, Sieve(self._conditions, places, len(columns)) if places else None

    def obstacle(self, columns: list[int]) -> str | None:
        return self._source.obstacle(self.taken(columns)[0])

    def reader(self, columns: list[int], delivery: Delivery) -> Reader:
        read, sieve = self.taken(columns)
        source = self._source.reader(read, delivery)
        return source if sieve is None else readers.Sieved(source, sieve)

    def is_computed(self, column: int) -> bool:
        """Where a function decides which rows pass, any column may differ from run to run."""
        return any(map(self._source.is_computed, self.taken([column])[0]))

    def digest(self) -> str:
        return fingerprint([self._source.digest(), self._places, repr(self._conditions)])


def declared(frame: DataFrame, rows: Direct) -> DataFrame:
    """The same frame, with how to make its rows and those that simple steps take of them."""
    return remember(deriving.noting(frame), rows)


def rows_of(frame: DataFrame) -> Direct | None:
    """How to make the rows of this very frame, if that is known."""
    return recall(late.planned(frame), Direct)  # type: ignore[type-abstract]
