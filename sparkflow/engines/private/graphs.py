"""The private calls into the driver's record of which RDDs each stage computes."""

from __future__ import annotations

import re
from collections.abc import Iterable, Set
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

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


@checked
def of_jobs(sc: SparkContext, tags: Iterable[str]) -> dict[int, Graph] | None:
    """By stage, the graphs of the jobs that have these tags. None unless the record has all."""
    if not catch_up(sc):
        return None
    tracker, found = sc.statusTracker(), dict[int, Graph]()
    for job in (n for tag in tags for n in sc._jsc.sc().statusTracker().getJobIdsForTag(tag)):
        if (info := tracker.getJobInfo(job)) is None:
            return None
        for stage in info.stageIds:
            if (graph := found.get(stage) or of_stage(sc, stage)) is None:
                return None
            found[stage] = graph
    if found and not any(graph.python_maps for graph in found.values()):
        raise differs("no stage of a mapInArrow has a scope whose name ends in MapInArrow")
    return found or None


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
def has_lost_executors(sc: SparkContext) -> bool:
    """Whether the record has an executor that is no longer alive."""
    store = _store(sc)
    return bool(store.executorList(False).size() > store.executorList(True).size())
