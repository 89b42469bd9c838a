"""The private calls into the driver's record of which RDDs each stage computes."""

from __future__ import annotations

import re
from collections.abc import Iterable, Set
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, NamedTuple

from sparkflow.engines.private.jvm import static
from sparkflow.engines.private.releases import checked, differs
from sparkflow.engines.private.scheduler import catch_up

if TYPE_CHECKING:
    from pyspark import SparkContext

_RDD = re.compile(r"^\s*(\d+) \[", re.MULTILINE)
_PYTHON_MAP = re.compile(r'label="\w*MapInArrow";[^\[]*?^\s*(\d+) \[', re.MULTILINE)
_CACHED = re.compile(r"RDDOperationNode\((\d+),")


@dataclass(frozen=True)
class Graph:
    """The ids of a stage's RDDs. Those behind a cache are there even if it was full."""

    rdds: frozenset[int]
    cached: frozenset[int]
    python_maps: frozenset[int]  # one for each `mapInArrow`

    @property
    def top(self) -> int:
        """The RDD that its tasks compute."""
        return max(self.rdds)


def _store(sc: SparkContext) -> Any:
    return sc._jsc.sc().statusStore()


@checked
def of_stage(sc: SparkContext, stage: int) -> Graph | None:
    """A stage's graph, unless the record has dropped it."""
    try:
        graph = _store(sc).operationGraphForStage(stage)
    except Exception as error:
        if "NoSuchElementException" not in str(error):
            raise
        return None
    text = static(sc, "org.apache.spark.ui.scope.RDDOperationGraph").makeDotFile(graph)
    cached = graph.rootCluster().getCachedNodes().mkString()
    found = _RDD.findall(text), _CACHED.findall(cached), _PYTHON_MAP.findall(text)
    if not found[0] or bool(cached) != bool(found[1]):
        raise differs("a stage's graph does not list its RDDs by number")
    rdds, in_cache, maps = (frozenset(map(int, some)) for some in found)
    return Graph(rdds, in_cache, maps)


class Jobs(NamedTuple):
    """The stages of some jobs, with those that Spark skipped because their output was there."""

    stages: dict[int, Graph]
    abandoned: set[int]  # those of the jobs that a new plan had no use for


@checked
def of_jobs(sc: SparkContext, tags: Iterable[str]) -> Jobs | None:
    """The jobs that have the tags of a finished query. None unless the record has them all."""
    if not catch_up(sc):
        return None
    tracker, found, abandoned = sc.statusTracker(), dict[int, Graph](), set[int]()
    running = sc._jsc.sc().dagScheduler().jobIdToActiveJob()
    for job in (n for tag in tags for n in sc._jsc.sc().statusTracker().getJobIdsForTag(tag)):
        if (info := tracker.getJobInfo(job)) is None:
            return None
        if info.status == "FAILED" or running.contains(job):
            abandoned.update(info.stageIds)
            continue
        for stage in info.stageIds:
            if (graph := found.get(stage) or of_stage(sc, stage)) is None:
                return None
            found[stage] = graph
    return Jobs(found, abandoned)


@checked
def broadcasting(sc: SparkContext, stages: Set[int]) -> set[int]:
    """Those of some stages whose rows went into a broadcast."""
    found, jobs = set[int](), _store(sc).jobsList(None).iterator()
    while stages and jobs.hasNext():
        job = jobs.next()
        last = max(map(int, job.stageIds().mkString(" ").split()), default=-1)
        if last in stages and "broadcast exchange" in job.jobTags().mkString():
            found.add(last)
    return found


@checked
def killed_tasks(sc: SparkContext, stage: int) -> int:
    """How many tasks of a stage were killed, as the slower of two attempts is."""
    return int(_store(sc).lastStageAttempt(stage).numKilledTasks())


@checked
def lost_executors(sc: SparkContext) -> int:
    """How many executors the record has that are no longer alive. It may be a little behind."""
    store = _store(sc)
    return int(store.executorList(False).size() - store.executorList(True).size())


def has_lost_executors(sc: SparkContext, before: int = 0) -> bool:
    """Whether an executor may have gone since `lost_executors` gave a number."""
    if not catch_up(sc):
        return True
    most = int(sc.getConf().get("spark.ui.retainedDeadExecutors", "100"))
    return (now := lost_executors(sc)) > before or now >= most
