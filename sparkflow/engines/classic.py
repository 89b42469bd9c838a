"""The engine for classic Spark, where the driver has a `SparkContext`."""

from __future__ import annotations

import contextlib
import functools
import logging
import uuid
import warnings
import weakref
from collections.abc import Iterator
from typing import Any

from pyspark import AccumulatorParam
from pyspark.sql import functions as sql

from sparkflow import context
from sparkflow.cache.folder import CacheSettings
from sparkflow.context import Parcel
from sparkflow.engines import jvm, wire
from sparkflow.engines.base import Errand, Frame, Output, Pinned
from sparkflow.engines.parcels import Post
from sparkflow.engines.spark_frame import SparkEngine, SparkFrame
from sparkflow.engines.worker import Visit
from sparkflow.errors import SparkflowWarning
from sparkflow.phase.inputs import wire_name
from sparkflow.phase.pieces import Haul
from sparkflow.phase.receipts import Receipt
from sparkflow.phase.replica import Place
from sparkflow.phase.task import INLINE_BYTES, Job, MapTask
from sparkflow.resources.home import Home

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
        default, size = CacheSettings(), functools.partial(jvm.byte_setting, sc)
        _settings[sc] = CacheSettings(
            size("spark.sparkflow.cache.foldSize", str(default.fold_bytes)),
            size("spark.sparkflow.cache.maxPartialSize", str(default.partial_bytes)),
            size("spark.sparkflow.cache.maxSharedSize", str(default.shared_bytes)),
            plain_text=jvm.flag(sc, "spark.sparkflow.cache.allowPlainText")
            or not jvm.flag(sc, "spark.io.encryption.enabled"),
        )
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
        self.post = Post(sc)
        self.report = functools.partial(_report, sc.accumulator([], _Inbox(self)))

    @property
    def alive(self) -> bool:
        return jvm.is_running(self.sc)

    def frame(self, source: Any) -> Frame:
        return ClassicFrame(self, source)

    def parcel(self, data: Any) -> Parcel:
        return self.post.parcel(data)

    def snapshot(self, home: Home) -> Parcel:
        return self.post.parcel(home.current().freeze(), home.spec.what)

    def release(self, parcel: Parcel) -> None:
        self.post.release(parcel)

    @contextlib.contextmanager
    def titled(self, title: str) -> Iterator[None]:
        tag = f"sparkflow-{uuid.uuid4().hex}"  # a tag, because the job group is the user's
        self.sc.addJobTag(tag)
        try:
            with jvm.local_properties(self.sc, {"spark.job.description": title}):
                yield
        except KeyboardInterrupt:
            self.sc.cancelJobsWithTag(tag)
            raise
        finally:
            if self.alive:
                self.sc.removeJobTag(tag)

    def visit(self, errand: Errand, layouts: Parcel, shards: int, attempt: int, title: str) -> Haul:
        executors = jvm.executors(self.sc)
        # Spark promises no placement. After a miss, ask for every core twice.
        locations = [name for name, cores in executors for _ in range(2 * cores if attempt else 1)]
        source = (
            jvm.placed(self.spark, locations) if locations else self.spark.range(1, numPartitions=1)
        )
        lease = self.leases.take()
        try:
            haul = self.haul(source, Visit(errand, lease), layouts, shards, title)
        finally:
            self.leases.end(lease)
        haul.executors = max(len(executors), 1)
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

    def pin(self, columns: list[int], outputs: list[Output]) -> Pinned:
        with self.engine.job("fix the input's partitions"):
            return _Pinned(self.engine, self.outgoing(self.carried(columns, outputs)), len(columns))

    def map(
        self, task: MapTask, columns: list[int], outputs: list[Output], pinned: Pinned | None
    ) -> Any:
        carried = self.carried(columns, outputs)
        source = pinned.whole() if isinstance(pinned, _Pinned) else self.outgoing(carried)
        return self.mapped(source, task, self.engine.report, carried, outputs)


class _Pinned(Pinned):
    def __init__(self, engine: ClassicEngine, frame: Any, taken: int) -> None:
        self._engine, self._rdd = engine, jvm.PinnedRdd(frame)
        self._taken = frame.schema.fields[:taken]
        self.count = self._rdd.count
        if self._rdd.hides_observation():
            warnings.warn(
                "the input of a map that writes state has an observe(), which Spark will not "
                "report, so Observation.get may wait for ever; observe the mapped frame instead",
                SparkflowWarning,
                stacklevel=context.caller_level(),
            )

    def _tagged(self, frame: Any, columns: list[str]) -> Any:
        # After pinning, because before it a local relation gives every row partition 0.
        partition = sql.spark_partition_id().alias("partition")
        return frame.select(*columns, partition, wire.row_hash(self._taken).alias("hash"))

    def whole(self) -> Any:
        """Every column and partition, for the user's own actions."""
        return self._tagged(self._rdd.frame(), ["*"])

    def run(self, task: MapTask, job: Job, layouts: Parcel, properties: dict[str, str]) -> Haul:
        taken = [wire_name(place) for place in range(len(self._taken))]
        source = self._tagged(self._rdd.only(job.partitions), taken)
        engine, title = self._engine, f"reduce: run {task.step.what}"
        with jvm.local_properties(engine.sc, properties):
            return engine.haul(
                source, functools.partial(job.run, task), layouts, job.shards or 1, title
            )

    def doubt(self, stage: int, *, own: bool) -> str | None:
        attempts = jvm.stage_attempts(self._engine.sc, stage)
        if attempts is None:
            return None if own else "Spark no longer has its record"
        if attempts > 1:
            return "Spark ran it in several attempts, between which its input may have changed"
        return None
