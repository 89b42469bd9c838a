"""The executors of a classic Spark application: visiting them, and hearing from their tasks."""

from __future__ import annotations

import contextlib
import functools
import logging
import re
import uuid
import weakref
from collections.abc import Callable, Hashable, Iterator, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING

from pyspark import AccumulatorParam, TaskContext
from pyspark.sql import DataFrame, SparkSession

from sparkflow.commit.map_task import INLINE_BYTES
from sparkflow.commit.pieces import Fetched, Total
from sparkflow.commit.receipts import Receipt
from sparkflow.commit.traces import Following
from sparkflow.engines.classic import results
from sparkflow.engines.classic.dealing import Dealer
from sparkflow.engines.classic.holding import ExecutorKeeper
from sparkflow.engines.classic.lineage import Lineage
from sparkflow.engines.classic.shipper import BroadcastShipper
from sparkflow.engines.classic.tracing import JobTrace
from sparkflow.engines.private import jvm, scheduler
from sparkflow.engines.spark import package
from sparkflow.engines.spark.cluster import SparkCluster
from sparkflow.engines.spark.worker import DriverInfo, Visit
from sparkflow.errors import LimitError
from sparkflow.files.cache.folder import CacheSettings
from sparkflow.files.cache.packing import Buffer, unpack
from sparkflow.state.copies.access import ShippedData
from sparkflow.tasks.functions.faults import recognise
from sparkflow.tasks.functions.site import Body, ExecutorWork, Records, TaskSite

if TYPE_CHECKING:
    from pyspark import Accumulator, SparkContext

_log = logging.getLogger("sparkflow")
_OWN_BYTES = 128 * 2**20  # larger changes come in shards, which the driver keeps on its disk
_OUT_OF_MEMORY = re.compile(r"[\w.]*MemoryError.*|exited with code 52\b.*")  # a JVM's, for its heap


class _ReceiptParam(AccumulatorParam[list[Receipt]]):
    """Carries receipts. On the driver it hands them on at once, so it never grows."""

    def __init__(self, cluster: ClassicCluster | None = None) -> None:
        self._cluster = None if cluster is None else weakref.ref(cluster)

    def __reduce__(self) -> tuple[type[_ReceiptParam], tuple[()]]:
        return _ReceiptParam, ()

    def zero(self, value: list[Receipt]) -> list[Receipt]:
        return []

    def addInPlace(self, value1: list[Receipt], value2: list[Receipt]) -> list[Receipt]:  # noqa: N802
        if self._cluster is None:
            return value1 + value2
        if (cluster := self._cluster()) is not None:
            try:
                for receipt in value2:
                    cluster.deliver(receipt)
            except Exception:  # raising here would break every accumulator of the application
                _log.exception("a receipt was lost; reduce will run its partition again")
        return value1


def _report(accumulator: Accumulator[list[Receipt]], receipt: Receipt) -> None:
    task = TaskContext.get()
    assert task is not None
    accumulator.add([replace(receipt, task=(task.partitionId(), task.attemptNumber()))])


def _nothing(site: TaskSite) -> Records:
    return iter(())


def _raise_unless_lost(failure: str, title: str, *, steady: bool) -> None:
    """Raise a task's failure if computing the state again would only meet it once more.

    `steady` means that no executor has come or gone.
    """
    if (own := recognise(failure)) is not None:
        raise own
    if found := _OUT_OF_MEMORY.search(failure):
        raise LimitError(
            f"a task of {title!r} ran out of memory ({found[0]}), and nothing has changed; "
            "raise spark.executor.memory for a JVM's error, and for Python's the machine's memory "
            "or spark.executor.pyspark.memory"
        )
    if steady and failure.startswith("TaskResultLost"):
        raise LimitError(
            f"the driver could not fetch a result of {title!r} from a live executor ({failure}), "
            "and nothing has changed; its heap is probably full, so raise spark.driver.memory"
        )


_settings: weakref.WeakKeyDictionary[SparkContext, CacheSettings] = weakref.WeakKeyDictionary()


def settings_of(sc: SparkContext) -> CacheSettings:
    """The application's settings for the session cache."""
    if sc not in _settings:
        readers = functools.partial(jvm.byte_setting, sc), functools.partial(jvm.flag, sc)
        _settings[sc] = CacheSettings.read(*readers)
    return _settings[sc]


class ClassicCluster(SparkCluster):
    """One Spark application."""

    report: Callable[[Receipt], None]

    def __init__(self, spark: SparkSession) -> None:
        self.spark = spark
        self.sc = sc = spark.sparkContext
        size = functools.partial(jvm.byte_setting, sc)
        super().__init__(settings_of(sc), size("spark.driver.maxResultSize", "1g"))
        inline = size("spark.sparkflow.maxReceiptSize", str(INLINE_BYTES))
        self.inline_bytes = min(inline, self.result_bytes // 4)
        self.lineage = Lineage(sc)
        self.shipper: BroadcastShipper = BroadcastShipper(sc, self.settings, self.lineage)
        dynamic = jvm.flag(sc, "spark.dynamicAllocation.enabled")
        self._keeper = ExecutorKeeper(sc) if dynamic else None
        ships = not jvm.is_local(sc) and jvm.flag(sc, "spark.sparkflow.shipPackage", True)
        if ships and (archive := package.zipped(jvm.temporary_folder(sc))):
            sc.addPyFile(archive)
        self._placed: dict[int, tuple[list[str], list[DataFrame]]] = {}
        self._following = Following[JobTrace]()
        self.dealer = Dealer(sc, self.shipper, int(self.token, 16))
        self.report = functools.partial(_report, sc.accumulator([], _ReceiptParam(self)))

    @property
    def alive(self) -> bool:
        return jvm.is_running(self.sc)

    def progress(self) -> str:
        tracker = self.sc.statusTracker()
        stages = [info for info in map(tracker.getStageInfo, tracker.getActiveStageIds()) if info]
        done, tasks = sum(s.numCompletedTasks for s in stages), sum(s.numTasks for s in stages)
        return f", {done} of {tasks} tasks" if tasks else ""

    def cores(self, spark: SparkSession) -> int:
        return self.sc.defaultParallelism

    def reads_partials(self, size: int) -> bool:
        return jvm.is_local(self.sc) and size <= min(_OWN_BYTES, self.result_bytes // 2)

    def driver_info(self) -> DriverInfo:
        self.lineage.tidy()
        return super().driver_info()

    def hold_for(self, lease: int) -> None:
        def needed() -> bool:
            self.lineage.tidy(now=True)  # an idle driver would never find that the frame has gone
            return self.leases.is_held(lease)

        self.hold(lease, needed)

    def hold(self, key: Hashable, needed: Callable[[], bool]) -> None:
        if self._keeper is not None:
            self._keeper.hold(key, needed)

    def trace(self) -> JobTrace:
        return self._following.start(JobTrace(self, self.sc, self.lineage))

    @contextlib.contextmanager
    def titled(self, title: str) -> Iterator[str]:
        tag = f"sparkflow-{uuid.uuid4().hex}"  # a tag, because the job group is the user's
        self.sc.addJobTag(tag)
        try:
            with (
                self._following.job(tag),
                jvm.on_interrupt(functools.partial(self.sc.cancelJobsWithTag, tag)),
                jvm.local_properties(self.sc, {"spark.job.description": title}),
                jvm.plain_interrupts(),
            ):
                yield tag
        finally:
            if self.alive:
                self.sc.removeJobTag(tag)

    def placed(self, per_core: int = 0) -> tuple[list[DataFrame], int]:
        """Frames with partitions placed on every executor, and the number of executors.

        There is a frame for each resource profile, because a stage can have only one.
        An executor gets `per_core` partitions for each of its cores, or else one.
        """
        live = scheduler.executor_ids(self.sc)
        known = self._placed.get(per_core)
        if known is None or known[0] != live:
            profiles = scheduler.executors(self.sc).values()
            frames = [
                scheduler.placed(
                    self.spark, [e for e in some for _ in range(per_core * e.cores or 1)]
                )
                for some in profiles
            ]
            anywhere = per_core * self.sc.defaultParallelism or 1  # local mode has no executors
            known = live, frames or [self.spark.range(anywhere, numPartitions=anywhere)]
            if sum(map(len, profiles)) == len(live):  # else the driver's record is behind
                self._placed[per_core] = known
        return known[1], max(len(live), 1)

    def visit(
        self, work: ExecutorWork, layouts: ShippedData, shards: int, attempt: int, title: str
    ) -> Fetched:
        before = scheduler.executor_ids(self.sc)
        # Spark promises no placement. After a miss, ask for every core twice.
        sources, executors = self.placed(per_core=2 if attempt else 0)
        with self.leases.held() as lease, self.titled(f"sparkflow {title}") as tag:
            body = Visit(work, lease)
            parts = [self.merge_records(each, body, layouts, shards, title) for each in sources]
        fetched = parts[0]
        if len(parts) > 1:
            total = Total(layouts.open())
            for part in parts:
                total.add(part.changes)
            fetched = Fetched([note for part in parts for note in part.notes], total.result())
        if work is not _nothing and len(fetched.notes) < executors:
            # Spark's retry of a failed visit finds its executor taken, so it succeeds, empty.
            for failure in scheduler.task_failures(self.sc, tag):
                _raise_unless_lost(failure, title, steady=scheduler.executor_ids(self.sc) == before)
        fetched.executors = executors
        return fetched

    def results(
        self, frame: DataFrame, body: Body, tasks: int | None, title: str
    ) -> Sequence[Buffer]:
        # Only a cached block keeps an executor that goes idle while the job still runs.
        if self._keeper is None and self.settings.plain_text:
            with self.leases.held() as lease:
                storing = results.Storing(body, lease, self._share(tasks))
                got = list(map(unpack, self.collect(frame, storing)))
                stored = [each for each in got if isinstance(each, results.Stored)]
                found = results.fetch(self, lease, stored)
            if len(found) == len(stored):
                return [found[g.name] if isinstance(g, results.Stored) else g for g in got]
            self.recomputing(title, len(got), len(got), "a large result is lost or out of reach")
        return super().results(frame, body, tasks, title)

    def sweep(self) -> None:
        if self.alive:
            self.shipper.tidy(now=True)
            self.visit(_nothing, self.shipper.ship({}), 1, 0, "sweep the session cache")
