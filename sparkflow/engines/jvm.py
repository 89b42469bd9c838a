"""Every call into Spark that is not public API. Each is tested on PySpark 3.5 and 4.x."""

from __future__ import annotations

import contextlib
import functools
import gc
import json
import signal
import threading
from collections.abc import Iterable, Iterator, Sequence
from typing import IO, Any

import pyspark
from pyspark.sql import DataFrame

from sparkflow import context
from sparkflow.cache import packing

SPARK_4 = int(pyspark.__version__.split(".")[0]) >= 4


def running_context() -> Any:
    """The `SparkContext` of this process, if one is running."""
    kind = getattr(pyspark, "SparkContext", None)
    return kind and kind._active_spark_context


def is_running(sc: Any) -> bool:
    """Whether `stop` has not been called."""
    return sc._jsc is not None


def is_local(sc: Any) -> bool:
    """Whether tasks run in the driver's JVM."""
    return bool(sc.master == "local" or sc.master.startswith("local["))


def is_being_pickled_by_spark() -> bool:
    """Whether the caller was called by Spark, to pickle a UDF or an RDD's function."""
    return any(frame.f_code.co_name == "_prepare_for_python_RDD" for frame in context.frames())


def flag(sc: Any, name: str, default: bool = False) -> bool:
    """A setting of the application that is true or false."""
    return bool(sc._jsc.sc().conf().getBoolean(name, default))


def byte_setting(sc: Any, name: str, default: str) -> int:
    """A setting such as `1g`, in bytes."""
    return int(sc._jsc.sc().conf().getSizeAsBytes(name, default))


def collect_garbage(sc: Any) -> None:
    """Have the driver's JVM find broadcasts that no plan needs, so that Spark deletes them."""
    gc.collect()  # py4j's proxies are in cycles, and each holds its object in the JVM
    # Its own thread releases them, but up to a second from now.
    queue: Any = getattr(sc._gateway._gateway_client, "finalizer_deque", [])
    with contextlib.suppress(IndexError):
        while isinstance(task := queue.pop(), tuple):
            client, target = task
            client.garbage_collect_object(target, False)
        queue.append(task)  # that thread's order to stop
    sc._jvm.System.gc()


def _static(sc: Any, name: str) -> Any:
    """A Scala object."""
    return getattr(getattr(sc._jvm, f"{name}$"), "MODULE$")


def _seq(sc: Any, items: Iterable[Any]) -> Any:
    """A Scala sequence of numbers or strings, in one call: py4j makes one per list element."""
    mapper = sc._jvm.com.fasterxml.jackson.databind.ObjectMapper()
    kind = sc._jvm.java.lang.Class.forName("java.util.ArrayList")
    return sc._jvm.PythonUtils.toSeq(mapper.readValue(json.dumps(list(items)), kind))


@functools.cache
def _broadcast_class() -> Any:
    class PackedBroadcast(pyspark.Broadcast):  # type: ignore[type-arg]
        def dump(self, value: packing.Packed, f: IO[bytes]) -> None:
            with f:
                value.write(f)

    return PackedBroadcast


def broadcast_file(sc: Any, packed: packing.Packed) -> Any:
    """A broadcast whose one file on each executor can be mapped, in place of Spark's pickle."""
    return _broadcast_class()(sc, packed, sc._pickled_broadcast_vars)


def broadcast_path(broadcast: Any) -> str:
    """Where a broadcast's file is, on the driver or on an executor."""
    return str(broadcast._path)


class Watch:
    """Tells when the JVM has let go of a broadcast."""

    def __init__(self, sc: Any, broadcast: Any) -> None:
        self._reference = sc._jvm.java.lang.ref.WeakReference(broadcast._jbroadcast)

    def is_gone(self) -> bool:
        return self._reference.get() is None


@contextlib.contextmanager
def local_properties(sc: Any, properties: dict[str, str]) -> Iterator[None]:
    """Set properties of this thread's jobs, and put the user's back afterwards."""
    before = {name: sc.getLocalProperty(name) for name in properties}
    try:
        for name, value in properties.items():
            sc.setLocalProperty(name, value)
        yield
    finally:
        if is_running(sc):
            for name, value in before.items():
                sc.setLocalProperty(name, value)


@contextlib.contextmanager
def plain_interrupts() -> Iterator[None]:
    """Have Ctrl-C simply raise. PySpark's handler calls the JVM on the connection that it has
    interrupted, which on 3.5 can fail and cancel nothing."""
    handler = signal.getsignal(signal.SIGINT)
    own = (getattr(handler, "__module__", None) or "").startswith("pyspark.")
    if not own or threading.current_thread() is not threading.main_thread():
        yield
        return
    signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        yield
    finally:
        signal.signal(signal.SIGINT, handler)


class PinnedRdd:
    """The physical RDD of a fresh plan: a frame's own plan would keep its first file listing."""

    def __init__(self, frame: Any) -> None:
        self._spark, self._jdf = frame.sparkSession, frame._jdf
        self._sc = sc = self._spark.sparkContext
        # Under adaptive execution this runs the upstream shuffles, whose tasks read their SQL
        # settings from local properties.
        listed = str(self._spark._jsparkSession.conf().getAll().keys().mkString("\n")).split("\n")
        names = [name for name in listed if name.startswith("spark.sql.")]
        with local_properties(sc, {name: self._spark.conf.get(name) for name in names}):
            self._rdd = self._jdf.queryExecution().toRdd()
        self.count = int(self._rdd.getNumPartitions())

    def hides_observation(self) -> bool:
        """Whether the plan has an `observe`, which queries on the RDD no longer report."""
        return "CollectMetrics " in self._jdf.queryExecution().analyzed().treeString()

    def frame(self) -> DataFrame:
        """All the partitions, with the plan's size estimate."""
        sc, session = self._sc, self._spark._jsparkSession
        logical = _static(sc, "org.apache.spark.sql.execution.LogicalRDD")
        extra = "fromDataset$default$4"  # a fourth argument came in a 4.x release
        more = [getattr(logical, extra)()] if SPARK_4 and extra in dir(logical) else []
        plan = logical.fromDataset(self._rdd, self._jdf, False, *more)
        dataset = _static(sc, f"org.apache.spark.sql.{'classic.' if SPARK_4 else ''}Dataset")
        return DataFrame(dataset.ofRows(session, plan), self._spark)

    def only(self, partitions: Sequence[int]) -> DataFrame:
        """Some partitions, in ascending order."""
        rdd = self._rdd
        if len(partitions) < self.count:
            pruning = _static(self._sc, "org.apache.spark.rdd.PartitionPruningRDD")
            rdd = pruning.create(rdd, _seq(self._sc, partitions).toSet())
        jdf = self._spark._jsparkSession.internalCreateDataFrame(rdd, self._jdf.schema(), False)
        return DataFrame(jdf, self._spark)


def partitions(frame: Any) -> int | None:
    """A frame's number of partitions; None where finding out would run its shuffles."""
    execution = frame._jdf.queryExecution()
    if (
        execution.executedPlan().nodeName() == "AdaptiveSparkPlan"
        or "Exchange" in execution.executedPlan().treeString()
    ):
        return None
    return int(execution.toRdd().getNumPartitions())


def head(frame: Any, rows: int) -> DataFrame:
    """The first rows as a local relation. Spark reads only as many partitions as that takes."""
    taken = frame._jdf.toDF().takeAsList(rows)
    spark = frame.sparkSession
    return DataFrame(spark._jsparkSession.createDataFrame(taken, frame._jdf.schema()), spark)


def collect_arrow(frame: Any) -> list[Any]:
    """A frame's Arrow batches. `toArrow` is not in 3.5."""
    return list(frame._collect_as_arrow())


def _status(sc: Any) -> Any:
    """The driver's record of the application, once it has caught up with the scheduler."""
    with contextlib.suppress(Exception):  # a time-out leaves it a little behind
        sc._jsc.sc().listenerBus().waitUntilEmpty(2000)
    return sc._jsc.sc().statusStore()


def executor_ids(sc: Any) -> list[str]:
    """The executors that the scheduler has just now; none in local mode."""
    if is_local(sc):
        return []
    return sorted(filter(None, sc._jsc.sc().getExecutorIds().mkString(",").split(",")))


def executors(sc: Any, *, without_blocks: bool = False) -> list[tuple[str, int]]:
    """The location and number of cores of every live executor."""
    found = []
    listed = _status(sc).executorList(True).iterator()
    while listed.hasNext():
        summary = listed.next()
        if (name := summary.id()) != "driver" and not (without_blocks and summary.rddBlocks()):
            host = summary.hostPort().rpartition(":")[0]
            found.append((f"executor_{host}_{name}", int(summary.totalCores())))
    return found


def placed_rdd(sc: Any, locations: list[str]) -> Any:
    """A JVM RDD of one string per partition, each preferring one location."""
    pairs = [sc._jvm.scala.Tuple2(location, _seq(sc, [location])) for location in locations]
    tag = _static(sc, "scala.reflect.ClassTag").AnyRef()
    return sc._jsc.sc().makeRDD(sc._jvm.PythonUtils.toSeq(pairs), tag)


def cache_block_on(sc: Any, locations: list[str]) -> Any:
    """Cache a tiny RDD with a block at each location, unless Spark runs its tasks elsewhere."""
    rdd = placed_rdd(sc, locations).setName("sparkflow: keeps executors that hold state").cache()
    rdd.count()
    return rdd


def temporary_folder(sc: Any) -> str:
    """A folder on the driver that Spark deletes when it ends."""
    return str(sc._temp_dir)


def placed(spark: Any, locations: list[str]) -> DataFrame:
    """A frame of one row per partition, each preferring one location."""
    sc = spark.sparkContext
    text = sc._jvm.org.apache.spark.sql.Encoders.STRING()
    dataset = spark._jsparkSession.createDataset(placed_rdd(sc, locations), text)
    return DataFrame(dataset.toDF(), spark)


def stage_attempts(sc: Any, stage: int) -> int | None:
    """How many times a stage was started; None if the driver no longer knows."""
    _status(sc)
    info = sc.statusTracker().getStageInfo(stage)
    return None if info is None else int(info.currentAttemptId) + 1
