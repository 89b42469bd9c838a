"""The private calls into Spark's scheduler: its executors, where tasks run, and how they went."""

from __future__ import annotations

import re
from typing import TYPE_CHECKING, Any, NamedTuple

from pyspark.sql import DataFrame, SparkSession

from sparkflow.engines.private.jvm import gateway, is_local, seq, static
from sparkflow.engines.private.releases import checked

if TYPE_CHECKING:
    from pyspark import SparkContext


@checked
def catch_up(sc: SparkContext) -> bool:
    """Wait for the driver's record to catch up with the scheduler. False if it is still behind."""
    try:
        sc._jsc.sc().listenerBus().waitUntilEmpty(2000)
    except Exception as error:
        if "TimeoutException" not in str(error):
            raise
        return False
    return True


@checked
def status(sc: SparkContext) -> Any:
    """The driver's record of the application. On a busy driver it may be a little behind."""
    catch_up(sc)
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
    listed = status(sc).executorList(True).iterator()
    while listed.hasNext():
        summary = listed.next()
        if (name := summary.id()) != "driver":
            location = f"executor_{summary.hostPort().rpartition(':')[0]}_{name}"
            executor = Executor(name, location, summary.totalCores(), summary.resourceProfileId())
            found.setdefault(executor.profile, []).append(executor)
    return found


def _placed_rdd(sc: SparkContext, places: list[Executor]) -> Any:
    """A JVM RDD of one string per partition, each preferring one executor. They share a profile."""
    pairs = [gateway(sc).jvm.scala.Tuple2(at.location, seq(sc, [at.location])) for at in places]
    tag = static(sc, "scala.reflect.ClassTag").AnyRef()
    rdd = sc._jsc.sc().makeRDD(gateway(sc).jvm.PythonUtils.toSeq(pairs), tag)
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
        storage, rdd = gateway(sc).jvm.org.apache.spark.storage, self._rdd.id()
        self._ids = gateway(sc).new_array(storage.BlockId, len(places))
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
def placed(spark: SparkSession, places: list[Executor]) -> DataFrame:
    """A frame of one row per partition, each preferring one executor. They share a profile."""
    sc = spark.sparkContext
    text = gateway(sc).jvm.org.apache.spark.sql.Encoders.STRING()
    dataset = spark._jsparkSession.createDataset(_placed_rdd(sc, places), text)
    return DataFrame(dataset.toDF(), spark)


@checked
def task_failures(sc: SparkContext, tag: str) -> list[str]:
    """Why tasks failed in the jobs that have a tag, whether or not Spark then ran them again."""
    store, tracker = status(sc), sc.statusTracker()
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
    """How many times a stage was started; None if the driver's record cannot tell."""
    current = catch_up(sc)
    info = sc.statusTracker().getStageInfo(stage)
    # A record that is behind may not have heard of a second attempt.
    if info is None or not (current or info.currentAttemptId):
        return None
    return int(info.currentAttemptId) + 1
