"""The private calls into a classic Spark application and its JVM."""

from __future__ import annotations

import contextlib
import functools
import gc
import json
import re
import signal
import threading
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import IO, TYPE_CHECKING, Any, NamedTuple

import pyarrow as pa
import pyspark
from pyspark.sql import DataFrame, SparkSession
from pyspark.sql import functions as sql

from sparkflow.engines.private.releases import checked, differs
from sparkflow.files.cache import packing
from sparkflow.state import stack

if TYPE_CHECKING:
    from pyspark import Broadcast, SparkContext

SPARK_4 = int(pyspark.__version__.split(".")[0]) >= 4


@checked
def running_context() -> SparkContext | None:
    """The `SparkContext` of this process, if one is running."""
    kind = getattr(pyspark, "SparkContext", None)
    return kind._active_spark_context if kind else None


@checked
def is_running(sc: SparkContext) -> bool:
    """Whether `stop` has not been called."""
    return sc._jsc is not None


def is_local(sc: SparkContext) -> bool:
    """Whether tasks run in the driver's JVM."""
    return str(sc.master).partition("[")[0] == "local"


def is_being_pickled_by_spark() -> bool:
    """Whether the caller was called by Spark, to pickle a UDF or an RDD's function.

    Only then does a broadcast in the pickle reach the executors, and Spark sets no flag for it.
    """
    return any(frame.f_code.co_name == "_prepare_for_python_RDD" for frame in stack.frames())


@checked
def flag(sc: SparkContext, name: str, default: bool = False) -> bool:
    """A setting of the application that is true or false."""
    return bool(sc._jsc.sc().conf().getBoolean(name, default))


@checked
def byte_setting(sc: SparkContext, name: str, default: str) -> int:
    """A setting such as `1g`, in bytes."""
    return int(sc._jsc.sc().conf().getSizeAsBytes(name, default))


@checked
def collect_garbage(sc: SparkContext) -> None:
    """Have the driver's JVM find broadcasts that no plan needs, so that Spark deletes them."""
    gc.collect()  # py4j's proxies are in cycles, and each holds its object in the JVM
    # Its own thread releases them, but up to a second from now.
    queue: Any = getattr(_gateway(sc)._gateway_client, "finalizer_deque", [])
    with contextlib.suppress(IndexError):
        while isinstance(task := queue.pop(), tuple):
            client, target = task
            client.garbage_collect_object(target, False)
        queue.append(task)  # that thread's order to stop
    _gateway(sc).jvm.System.gc()


def _gateway(sc: SparkContext) -> Any:
    """py4j's connection, whose `jvm` holds the JVM's packages."""
    return sc._gateway


def _static(sc: SparkContext, name: str) -> Any:
    """A Scala object."""
    return getattr(getattr(_gateway(sc).jvm, f"{name}$"), "MODULE$")


def _seq(sc: SparkContext, items: Iterable[int | str]) -> Any:
    """A Scala sequence of numbers or strings, in one call: py4j makes one per list element."""
    mapper = _gateway(sc).jvm.com.fasterxml.jackson.databind.ObjectMapper()
    kind = _gateway(sc).jvm.java.lang.Class.forName("java.util.ArrayList")
    return _gateway(sc).jvm.PythonUtils.toSeq(mapper.readValue(json.dumps(list(items)), kind))


@functools.cache
def _broadcast_class() -> Callable[..., Broadcast[bytes]]:
    class PackedBroadcast(pyspark.Broadcast):  # type: ignore[type-arg]
        def dump(self, value: packing.Packed, f: IO[bytes]) -> None:
            with f:
                value.write(f)
            self.is_packed = True

    return PackedBroadcast


@checked
def broadcast_file(sc: SparkContext, packed: packing.Packed) -> Broadcast[bytes]:
    """A broadcast whose one file on each executor can be mapped, in place of Spark's pickle."""
    made = _broadcast_class()(sc, packed, sc._pickled_broadcast_vars)
    if not hasattr(made, "is_packed"):
        raise differs("a broadcast's file is not written by Broadcast.dump")
    return made


@checked
def broadcast_path(broadcast: Broadcast[bytes]) -> str:
    """Where a broadcast's file is, on the driver or on an executor."""
    return str(broadcast._path)


class BroadcastWatch:
    """Tells when the JVM has let go of a broadcast."""

    @checked
    def __init__(self, sc: SparkContext, broadcast: Broadcast[bytes], size: int) -> None:
        self.path, self.size = broadcast_path(broadcast), size
        self._reference = _gateway(sc).jvm.java.lang.ref.WeakReference(broadcast._jbroadcast)

    def is_gone(self) -> bool:
        return self._reference.get() is None


@contextlib.contextmanager
def local_properties(sc: SparkContext, properties: dict[str, str]) -> Iterator[None]:
    """Set properties of this thread's jobs, and put the user's back afterwards."""
    before = {name: sc.getLocalProperty(name) for name in properties}
    try:
        for name, value in properties.items():
            sc.setLocalProperty(name, value)
        yield
    finally:
        if is_running(sc):
            for name, earlier in before.items():
                sc.setLocalProperty(name, earlier)  # type: ignore[arg-type]  # None unsets it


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

    @checked
    def __init__(self, frame: DataFrame) -> None:
        self._spark, self._jdf = frame.sparkSession, frame._jdf
        self._sc = sc = self._spark.sparkContext
        # Under adaptive execution this runs the upstream shuffles, whose tasks read their SQL
        # settings from local properties.
        listed = str(self._spark._jsparkSession.conf().getAll().keys().mkString("\n")).split("\n")
        names = [name for name in listed if name.startswith("spark.sql.")]
        with local_properties(sc, {name: str(self._spark.conf.get(name)) for name in names}):
            self._rdd = self._jdf.queryExecution().toRdd()
        self.count = int(self._rdd.getNumPartitions())

    @checked
    def is_barrier(self) -> bool:
        """Whether it is computed in a barrier stage, which cannot be pruned or coalesced."""
        return bool(self._rdd.isBarrier())

    @checked
    def is_read_once(self, stage: int) -> bool:
        """Whether a stage's last RDD comes from this one by steps that have no other input.

        Such steps may join or drop partitions, but only a union or a product repeats one.
        """
        if self._sc.statusTracker().getStageInfo(stage) is None:
            return False
        listed = _status(self._sc).operationGraphForStage(stage).edges().mkString()
        edges = [(int(a), int(b)) for a, b in re.findall(r"(\d+),(\d+)", listed)]
        first = rdd = int(self._rdd.id())
        while children := [child for parent, child in edges if parent == rdd]:
            rdd = children[0]
            if len(children) > 1 or sum(child == rdd for _, child in edges) > 1:
                return False
        return rdd != first

    @checked
    def frame(self) -> DataFrame:
        """All the partitions, with the plan's size estimate."""
        sc, session = self._sc, self._spark._jsparkSession
        logical = _static(sc, "org.apache.spark.sql.execution.LogicalRDD")
        extra = "fromDataset$default$4"  # a fourth argument came in a 4.x release
        more = [getattr(logical, extra)()] if SPARK_4 and extra in dir(logical) else []
        plan = logical.fromDataset(self._rdd, self._jdf, False, *more)
        dataset = _static(sc, f"org.apache.spark.sql.{'classic.' if SPARK_4 else ''}Dataset")
        return DataFrame(dataset.ofRows(session, plan), self._spark)

    @checked
    def only(self, partitions: Sequence[int]) -> DataFrame:
        """Some partitions, in ascending order."""
        rdd = self._rdd
        if len(partitions) < self.count:
            pruning = _static(self._sc, "org.apache.spark.rdd.PartitionPruningRDD")
            rdd = pruning.create(rdd, _seq(self._sc, partitions).toSet())
        jdf = self._spark._jsparkSession.internalCreateDataFrame(rdd, self._jdf.schema(), False)
        return DataFrame(jdf, self._spark)


@checked
def next_rdd_id(sc: SparkContext) -> int:
    """A number above the id of every RDD so far, and below that of every later one."""
    return int(sc._jsc.sc().newRddId())


@checked
def partitions(frame: DataFrame) -> int | None:
    """A frame's number of partitions; None where finding out would run its shuffles."""
    execution = frame._jdf.queryExecution()
    plan = execution.executedPlan()
    if plan.nodeName() == "AdaptiveSparkPlan" or "Exchange" in plan.treeString():
        return None
    return int(execution.toRdd().getNumPartitions())


@checked
def head(frame: DataFrame, rows: int) -> DataFrame:
    """The first rows as a local relation. Spark reads only as many partitions as that takes."""
    try:
        taken = frame._jdf.toDF().takeAsList(rows)
    except Exception as error:
        if "BarrierJobUnsupportedRDDChainException" not in str(error):
            raise
        # A barrier stage has to run whole, and the first rows of a sort come from all its tasks.
        taken = frame.orderBy(sql.monotonically_increasing_id())._jdf.takeAsList(rows)
    spark = frame.sparkSession
    return DataFrame(spark._jsparkSession.createDataFrame(taken, frame._jdf.schema()), spark)


@checked
def collect_arrow(frame: DataFrame) -> list[pa.RecordBatch]:
    """A frame's Arrow batches. `toArrow` is not in 3.5."""
    return list(frame._collect_as_arrow())  # type: ignore[operator]


@checked
def _status(sc: SparkContext) -> Any:
    """The driver's record of the application, once it has caught up with the scheduler."""
    try:
        sc._jsc.sc().listenerBus().waitUntilEmpty(2000)
    except Exception as error:
        if "TimeoutException" not in str(error):  # a time-out leaves it a little behind
            raise
    return sc._jsc.sc().statusStore()


@checked
def executor_ids(sc: SparkContext) -> list[str]:
    """The executors that the scheduler has just now; none in local mode."""
    if is_local(sc):
        return []
    return sorted(filter(None, sc._jsc.sc().getExecutorIds().mkString(",").split(",")))


class Executor(NamedTuple):
    """A live executor. Only the tasks of its resource profile run on it."""

    id: str
    location: str
    cores: int
    profile: int


@checked
def executors(sc: SparkContext) -> dict[int, list[Executor]]:
    """The live executors, by resource profile."""
    found: dict[int, list[Executor]] = {}
    listed = _status(sc).executorList(True).iterator()
    while listed.hasNext():
        summary = listed.next()
        if (name := summary.id()) != "driver":
            location = f"executor_{summary.hostPort().rpartition(':')[0]}_{name}"
            executor = Executor(name, location, summary.totalCores(), summary.resourceProfileId())
            found.setdefault(executor.profile, []).append(executor)
    return found


def _placed_rdd(sc: SparkContext, places: list[Executor]) -> Any:
    """A JVM RDD of one string per partition, each preferring one executor. They share a profile."""
    pairs = [_gateway(sc).jvm.scala.Tuple2(at.location, _seq(sc, [at.location])) for at in places]
    tag = _static(sc, "scala.reflect.ClassTag").AnyRef()
    rdd = sc._jsc.sc().makeRDD(_gateway(sc).jvm.PythonUtils.toSeq(pairs), tag)
    if profile := places[0].profile:
        rdd.withResources(sc._jsc.sc().resourceProfileManager().resourceProfileFromId(profile))
    return rdd


class CachedBlocks:
    """Starts a job that caches a tiny block on each executor, unless Spark runs it elsewhere."""

    @checked
    def __init__(self, sc: SparkContext, places: list[Executor]) -> None:
        self.asked = {place.id for place in places}
        self._rdd = _placed_rdd(sc, places).setName("sparkflow: keeps executors that hold state")
        self._job = self._rdd.cache().toJavaRDD().countAsync()
        # Not through SparkEnv, on which py4j fails in 4.3 for want of a protobuf class.
        scheduler = sc._jsc.sc().dagScheduler()
        field = scheduler.getClass().getDeclaredField("blockManagerMaster")
        field.setAccessible(True)
        self._master = field.get(scheduler)
        storage, rdd = _gateway(sc).jvm.org.apache.spark.storage, self._rdd.id()
        self._ids = _gateway(sc).new_array(storage.BlockId, len(places))
        for number in range(len(places)):
            self._ids[number] = storage.RDDBlockId(rdd, number)

    @checked
    def is_done(self) -> bool:
        """Whether the job has ended, in any way."""
        return bool(self._job.isDone())

    @checked
    def holders(self) -> set[str]:
        """The executors that have one of the blocks just now."""
        listed = self._master.getLocations(self._ids).mkString()
        return set(re.findall(r"BlockManagerId\(([^,]+),", listed))

    @checked
    def drop(self) -> None:
        """End the job, and delete the blocks."""
        self._job.cancel(False)
        self._rdd.unpersist(False)


@checked
def temporary_folder(sc: SparkContext) -> str:
    """A folder on the driver that Spark deletes when it ends."""
    return str(sc._temp_dir)


@checked
def placed(spark: SparkSession, places: list[Executor]) -> DataFrame:
    """A frame of one row per partition, each preferring one executor. They share a profile."""
    sc = spark.sparkContext
    text = _gateway(sc).jvm.org.apache.spark.sql.Encoders.STRING()
    dataset = spark._jsparkSession.createDataset(_placed_rdd(sc, places), text)
    return DataFrame(dataset.toDF(), spark)


@checked
def task_failures(sc: SparkContext, tag: str) -> list[str]:
    """Why tasks failed in the jobs that have a tag, whether or not Spark then ran them again."""
    store, tracker = _status(sc), sc.statusTracker()
    jobs = map(tracker.getJobInfo, sc._jsc.sc().statusTracker().getJobIdsForTag(tag))
    failures = []
    for stage in map(tracker.getStageInfo, {n for job in jobs if job for n in job.stageIds}):
        if stage and stage.numFailedTasks:
            tasks = store.taskList(stage.stageId, stage.currentAttemptId, 2**31 - 1).iterator()
            while tasks.hasNext():
                if (message := tasks.next().errorMessage()).isDefined():
                    failures.append(str(message.get()))
    return failures


def stage_attempts(sc: SparkContext, stage: int) -> int | None:
    """How many times a stage was started; None if the driver no longer knows."""
    _status(sc)
    info = sc.statusTracker().getStageInfo(stage)
    return None if info is None else int(info.currentAttemptId) + 1
