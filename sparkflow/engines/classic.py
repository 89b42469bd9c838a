"""The engine for classic Spark, where the driver has a `SparkContext`."""

from __future__ import annotations

import contextlib
import functools
import logging
import uuid
import weakref
from collections.abc import Callable, Iterator
from typing import Any

from pyspark import AccumulatorParam

from sparkflow.cache.folder import CacheSettings
from sparkflow.context import Parcel
from sparkflow.engines import jvm, package
from sparkflow.engines.base import Errand, Frame, Output, Pinned
from sparkflow.engines.blocks import Blocks
from sparkflow.engines.holding import Holder
from sparkflow.engines.parcels import Post
from sparkflow.engines.pinned import PinnedInput, PinnedPhase
from sparkflow.engines.spark_engine import SparkEngine
from sparkflow.engines.spark_frame import SparkFrame
from sparkflow.engines.worker import Visit
from sparkflow.phase.blocks import Work
from sparkflow.phase.folding import FoldTask
from sparkflow.phase.pieces import Haul
from sparkflow.phase.receipts import Receipt
from sparkflow.phase.replica import Place
from sparkflow.phase.task import INLINE_BYTES, MapTask

_log = logging.getLogger("sparkflow")


class _Inbox(AccumulatorParam[list[Receipt]]):
    """Carries receipts. On the driver it hands them on at once, so it never grows."""

    def __init__(self, engine: ClassicEngine | None = None) -> None:
        self._engine = None if engine is None else weakref.ref(engine)

    def __reduce__(self) -> tuple[Any, ...]:
        return _Inbox, ()

    def zero(self, value: list[Receipt]) -> list[Receipt]:
        return []

    def addInPlace(self, value1: list[Receipt], value2: list[Receipt]) -> list[Receipt]:  # noqa: N802
        if self._engine is None:
            return value1 + value2
        if (engine := self._engine()) is not None:
            try:
                for receipt in value2:
                    engine.deliver(receipt)
            except Exception:  # raising here would break every accumulator of the application
                _log.exception("a receipt was lost; reduce will run its partition again")
        return value1


def _report(inbox: Any, receipt: Receipt) -> None:
    inbox.add([receipt])


def _nothing(place: Place) -> Iterator[tuple[int, bytes]]:
    return iter(())


_settings: weakref.WeakKeyDictionary[Any, CacheSettings] = weakref.WeakKeyDictionary()


def cache_settings(sc: Any) -> CacheSettings:
    """The application's settings for the session cache."""
    if sc not in _settings:
        readers = functools.partial(jvm.byte_setting, sc), functools.partial(jvm.flag, sc)
        _settings[sc] = CacheSettings.read(*readers)
    return _settings[sc]


class ClassicEngine(SparkEngine):
    """One Spark application."""

    def __init__(self, spark: Any) -> None:
        self.spark, self.sc = spark, spark.sparkContext
        sc = self.sc
        size = functools.partial(jvm.byte_setting, sc)
        super().__init__(cache_settings(sc), size("spark.driver.maxResultSize", "1g"))
        inline = size("spark.sparkflow.maxReceiptSize", str(INLINE_BYTES))
        self.inline_bytes = min(inline, self.result_bytes // 4)
        self.post = Post(sc, self.settings)
        self._holder = Holder(sc) if jvm.flag(sc, "spark.dynamicAllocation.enabled") else None
        if (
            not jvm.is_local(sc)
            and jvm.flag(sc, "spark.sparkflow.shipPackage", True)
            and (archive := package.zipped(jvm.temporary_folder(sc)))
        ):
            sc.addPyFile(archive)
        self.blocks: dict[int, Blocks] = {}  # by the id of the frame that `cache_blocks` returned
        self._placed: dict[int, tuple[list[str], Any]] = {}
        self.report = functools.partial(_report, sc.accumulator([], _Inbox(self)))

    @property
    def alive(self) -> bool:
        return jvm.is_running(self.sc)

    def frame(self, source: Any) -> Frame:
        return ClassicFrame(self, source)

    def parcel(self, data: Any, what: str = "a function's data") -> Parcel:
        return self.post.parcel(data, what)

    def progress(self) -> str:
        tracker = self.sc.statusTracker()
        stages = [info for info in map(tracker.getStageInfo, tracker.getActiveStageIds()) if info]
        done, tasks = sum(s.numCompletedTasks for s in stages), sum(s.numTasks for s in stages)
        return f", {done} of {tasks} tasks" if tasks else ""

    def hold(self, key: Any, needed: Callable[[], bool]) -> None:
        if self._holder is not None:
            self._holder.hold(key, needed)

    def shipped_bytes(self) -> int:
        return self.post.live_bytes()

    def release(self, parcel: Parcel) -> None:
        self.post.release(parcel)

    @contextlib.contextmanager
    def titled(self, title: str) -> Iterator[None]:
        tag = f"sparkflow-{uuid.uuid4().hex}"  # a tag, because the job group is the user's
        self.sc.addJobTag(tag)
        try:
            with (
                jvm.local_properties(self.sc, {"spark.job.description": title}),
                jvm.plain_interrupts(),
            ):
                yield
        except KeyboardInterrupt:
            self.sc.cancelJobsWithTag(tag)
            raise
        finally:
            if self.alive:
                self.sc.removeJobTag(tag)

    def placed(self, per_core: int = 0) -> tuple[Any, int]:
        """A frame with partitions placed on every executor, and the number of executors.

        An executor gets `per_core` partitions for each of its cores, or else one.
        """
        live = jvm.executor_ids(self.sc)
        known = self._placed.get(per_core)
        if known is None or known[0] != live:
            executors = jvm.executors(self.sc)
            places = [name for name, cores in executors for _ in range(per_core * cores or 1)]
            anywhere = per_core * self.sc.defaultParallelism or 1  # local mode has no executors
            frame = (
                jvm.placed(self.spark, places)
                if places
                else self.spark.range(anywhere, numPartitions=anywhere)
            )
            known = live, frame
            if len(executors) == len(live):  # else the driver's record is behind
                self._placed[per_core] = known
        return known[1], max(len(live), 1)

    def visit(self, errand: Errand, layouts: Parcel, shards: int, attempt: int, title: str) -> Haul:
        # Spark promises no placement. After a miss, ask for every core twice.
        source, executors = self.placed(per_core=2 if attempt else 0)
        with self.leases.held() as lease:
            haul = self.haul(source, Visit(errand, lease), layouts, shards, title)
        haul.executors = executors
        return haul

    def sweep(self) -> None:
        if self.alive:
            self.post.tidy(now=True)
            self.visit(_nothing, self.parcel({}), 1, 0, "sweep the session cache")


class ClassicFrame(SparkFrame):
    """A DataFrame of classic Spark."""

    engine: ClassicEngine

    def head(self, rows: int) -> Frame:
        with self.engine.job("sample rows"):
            return self.engine.frame(jvm.head(self.source, rows).coalesce(1))

    def batches(self, frame: Any) -> list[Any]:
        return jvm.collect_arrow(frame)

    def partitions(self, frame: Any) -> int | None:
        return jvm.partitions(frame)

    def cached(self) -> Any:
        same = self.source.select("*")
        blocks = self.engine.blocks
        blocks[id(same)] = Blocks(self.engine, self.outgoing(list(range(len(self.names)))))
        weakref.finalize(same, blocks.pop, id(same), None).atexit = False
        return same

    def fold(self, task: FoldTask, columns: list[int], title: str) -> list[Any]:
        blocks = self.engine.blocks.get(id(self.source))
        if blocks is None:
            return super().fold(task, columns, title)
        work = Work(task.partition, tuple(columns), None if task.ordered else task.combine)
        return blocks.run(work, range(blocks.input.count), title)

    def pin(self, columns: list[int], outputs: list[Output]) -> Pinned:
        carried = self.carried(columns, outputs)
        if (blocks := self.engine.blocks.get(id(self.source))) is not None:
            return PinnedPhase(blocks.input, columns, carried, blocks)
        source = PinnedInput(self.engine, self.outgoing(carried), len(columns))
        return PinnedPhase(source, list(range(len(columns))), list(range(len(carried))), None)

    def map(
        self, task: MapTask, columns: list[int], outputs: list[Output], pinned: Pinned | None
    ) -> Any:
        if pinned is None and self.worth_bypassing(task, columns, outputs):
            return self.bypassed(task, columns, outputs)
        carried = self.carried(columns, outputs)
        source = pinned.whole() if isinstance(pinned, PinnedPhase) else self.outgoing(carried)
        return self.mapped(source, task, self.engine.report, carried, outputs)
