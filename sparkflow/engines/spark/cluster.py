"""Running sparkflow's own jobs, through the public DataFrame API alone.

A result that is known to be small is simply collected. Any other has to stay within
`spark.driver.maxResultSize` and the driver's heap, which `_through_cache` does on every engine.
Classic Spark has a shortcut for each of two common cases, and falls back to that method:

- Merged shards are streamed, a partition at a time. That writes nothing to disk, and Spark makes a
  lost shard again. It would run any other job's tasks one after another, and it cannot cut a
  partition that is too large.
- The states of a reduction, whose size is not known beforehand, come straight back unless they
  turn out large (`engines/classic/results.py`). Spark's cache would slow all the small ones.
"""

from __future__ import annotations

import contextlib
import functools
from abc import abstractmethod
from collections.abc import Callable, Generator, Iterator, Sequence

from pyspark import StorageLevel
from pyspark.errors import PySparkException
from pyspark.sql import DataFrame, SparkSession
from pyspark.sql.types import StructField, StructType

from sparkflow.commit import pieces
from sparkflow.commit.cluster import Cluster, T
from sparkflow.commit.pieces import Fetched
from sparkflow.engines.spark import chunks, wire, worker
from sparkflow.files.cache.folder import CacheSettings
from sparkflow.files.cache.packing import Buffer, pack, unpack
from sparkflow.state.copies.access import ShippedData
from sparkflow.state.progress import showing
from sparkflow.tasks.functions import loaded
from sparkflow.tasks.functions.faults import recognise
from sparkflow.tasks.functions.site import Batches, Body, Records, TaskSite

_DIRECT_BYTES = 64 * 2**20  # below this in all, a shuffle costs more than it saves the driver
# These suit Spark's default heap of 1 GB, in which a result is copied several times.
_RECORD_BYTES = 32 * 2**20
_SHARD_BYTES = 16 * 2**20
_QUERY_BYTES = 96 * 2**20
_MAX_SHARDS = 4096
_FEW_TASKS, _MANY_TASKS = 16, 64


def _each(work: Callable[[int], object], batches: Batches, site: TaskSite) -> Records:
    for batch in batches:
        for number in batch.column(0).to_pylist():
            yield 0, pack(work(number))


class SparkCluster(Cluster):
    """What classic Spark and Spark Connect have in common."""

    spark: SparkSession
    streams = True  # whether `toLocalIterator` keeps one partition at a time in the driver's JVM

    def __init__(self, settings: CacheSettings, result_bytes: int) -> None:
        super().__init__(settings)
        self.result_bytes = result_bytes or 2**62  # spark.driver.maxResultSize, where 0 is no limit

    def progress(self) -> str:
        """How far the running jobs are, to follow a title."""
        return ""

    @abstractmethod
    def cores(self, spark: SparkSession) -> int:
        """How many tasks Spark makes of a small input."""

    def shards(self, size: int, sources: int) -> int:
        shard = min(_SHARD_BYTES, self.result_bytes // 4)
        if size <= _RECORD_BYTES and self._is_small(size * sources):
            return 1
        return min(max(-(-size // shard), 2), _MAX_SHARDS)

    def _is_small(self, size: int) -> bool:
        return size <= min(_DIRECT_BYTES, self.result_bytes // 2)

    def spread(self, work: Callable[[int], T], tasks: int, title: str) -> list[T]:
        source, body = self.spark.range(tasks, numPartitions=tasks), functools.partial(_each, work)
        with self.job(title):
            return list(map(unpack, self.collect(source, body)))

    def merge_records(
        self, frame: DataFrame, body: Body, layouts: ShippedData, shards: int, title: str
    ) -> Fetched:
        """Run `body` and merge its records: on the executors first, if they come in shards."""
        payloads = self._payloads(frame, body, layouts, shards)
        with self.job(title), contextlib.closing(payloads) as got:
            return pieces.assemble(got, layouts.open(), shards, on_disk=self.settings.plain_text)

    def _payloads(
        self, frame: DataFrame, body: Body, layouts: ShippedData, shards: int
    ) -> Generator[bytearray, None, None]:
        if shards == 1:
            yield from self.collect(frame, body)
            return
        kinds = layouts.open().values()
        if not kinds:  # only the notes are large, and they do not merge
            yield from self._through_cache(self.chunks(frame, body))
            return
        shuffled = self.chunks(frame, body, wire.labels(shards)).repartition(shards, "c0")
        merged = self.chunks(shuffled, chunks.Combine(layouts))
        at_once = self._is_small(shards * _SHARD_BYTES)
        uneven = any(layout.uneven for layout in kinds)
        if not self.streams or (uneven and not at_once):
            yield from self._through_cache(merged)
            return
        # The frame's own iterator runs jobs after its query has ended, and in recent releases the
        # scheduler then keeps every one of their results on the heap.
        rows = merged.collect() if at_once else merged.rdd.toLocalIterator(prefetchPartitions=True)
        yield from chunks.payloads(rows)

    def results(
        self, frame: DataFrame, body: Body, tasks: int | None, title: str
    ) -> Sequence[Buffer]:
        """The payloads that `body` yields, whatever their size, in about `tasks` records."""
        return list(self._through_cache(self.chunks(frame, body)))

    def _share(self, tasks: int | None) -> int:
        """The bytes that each of some tasks can simply return."""
        return min(_DIRECT_BYTES, self.result_bytes // 2) // max(tasks or _MANY_TASKS, _FEW_TASKS)

    def persist(self, frame: DataFrame) -> None:
        """Have Spark keep a frame of sparkflow's own on the executors' disks."""
        frame.persist(StorageLevel.DISK_ONLY)

    def _through_cache(self, chunked: DataFrame) -> Iterator[bytearray]:
        """The payloads in a frame of chunks, whatever their size.

        The frame runs once, into Spark's cache on the executors' disks, and several queries then
        read it from there.
        """
        try:
            self.persist(chunked)
        except PySparkException:  # some Spark Connect services have no cache
            yield from chunks.payloads(chunked.collect())
            return
        try:
            rows = chunks.in_queries(chunked, min(_QUERY_BYTES, self.result_bytes // 2))
            yield from chunks.payloads(rows)
        finally:
            if self.alive:
                chunked.unpersist()

    @abstractmethod
    def titled(self, title: str) -> contextlib.AbstractContextManager[str]:
        """Surrounds a job of sparkflow's own, to name it and cancel it on Ctrl-C. Gives its tag."""

    @contextlib.contextmanager
    def job(self, title: str) -> Iterator[None]:
        """Surrounds a job of sparkflow's own. An error from its tasks is raised as itself."""
        try:
            with self.titled(f"sparkflow {title}"), showing(f"sparkflow {title}", self.progress):
                yield
        except Exception as error:
            if (own := recognise(str(error))) is None:
                raise
            raise own from None

    def apply(self, frame: DataFrame, body: Body, schema: StructType | str, name: str) -> DataFrame:
        """`mapInArrow`, for a frame whose columns have wire names and types."""
        return frame.mapInArrow(worker.entry(self.driver_info(), body, name), schema)

    def applied(
        self, frame: DataFrame, body: Body, fields: list[StructField], name: str
    ) -> DataFrame:
        """The frame of the batches that `body` yields, in the wire names and types of `fields`."""
        schema = wire.schema(fields)
        nullable = [field.nullable for field in schema]
        if not all(nullable):
            body = functools.partial(wire.declared, body, nullable)
        return self.apply(frame, body, schema, name)

    def driver_info(self) -> worker.DriverInfo:
        """What a task that is made now has to know of the driver."""
        expiry, epochs = self.leases.expiry(), loaded.epochs.copy()
        return worker.DriverInfo(self.token, self.settings, expiry, epochs)

    def collect(self, frame: DataFrame, body: Body) -> Iterator[bytearray]:
        """The payloads of the records that `body` yields, which have to be small.

        Arrow would be quicker, but PySpark's collection of it waits for the job after Ctrl-C.
        """
        return chunks.payloads(self.chunks(frame, body).collect())

    def chunks(
        self, frame: DataFrame, body: Body, labels: tuple[int, ...] | None = None
    ) -> DataFrame:
        """The frame of the chunks of the records that `body` yields."""
        return self.apply(frame, chunks.Chunked(body, labels), chunks.SCHEMA, "sparkflow")
