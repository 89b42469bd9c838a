"""Which stages gave a job the rows of a map, as the driver's record of their RDDs shows.

A stage of the job itself did, unless it only sampled the rows for a sort. An earlier stage did if
it filled a cache that the job reads, or wrote a shuffle that a later map's pinned input has kept.
"""

from __future__ import annotations

import functools
from dataclasses import replace
from typing import TYPE_CHECKING

from sparkflow.commit.cluster import Cluster
from sparkflow.commit.receipts import ReceiptLog
from sparkflow.commit.stages import StageLog
from sparkflow.commit.traces import Feeding, Trace, UnsureError
from sparkflow.engines.classic.lineage import Lineage
from sparkflow.engines.private import graphs, rdds
from sparkflow.engines.private.graphs import Graph
from sparkflow.tasks.functions.site import TaskSite

if TYPE_CHECKING:
    from pyspark import SparkContext


def _nothing(site: TaskSite) -> None:
    """Only who answers matters."""


class JobTrace(Trace):
    """RDDs are numbered in the order of their making."""

    def __init__(self, cluster: Cluster, sc: SparkContext, lineage: Lineage) -> None:
        super().__init__()
        self._cluster, self._sc, self._lineage = cluster, sc, lineage
        self._start = rdds.next_rdd_id(sc)

    @functools.cached_property
    def _job(self) -> dict[int, Graph]:
        """Its stages, with those that Spark skipped because their output was there."""
        if (found := graphs.of_jobs(self._sc, self.tags)) is None:
            raise UnsureError(
                "Spark's record of the write's stages is behind or incomplete, so it is not known "
                "which calls gave the rows; write again, or raise spark.ui.retainedStages"
            )
        return found

    def feeding(self, log: ReceiptLog, *, repeated: bool) -> Feeding:
        assert isinstance(log, StageLog)
        job, born = self._job, self._lineage.born(log)
        caches = {rdd for graph in job.values() for rdd in graph.cached if rdd > born}
        kept = {g.top for g in job.values() if not g.is_last and born < g.top < self._start}
        pinned = max((r for g in job.values() for r in g.rdds if r < self._start), default=0)
        maps = {rdd for graph in job.values() for rdd in graph.python_maps}
        if len(maps) == 1 and not caches and pinned < born:
            return Feeding()  # that one is the writer, so Spark has planned the map away
        heard = {
            stage: job.get(stage) or graphs.of_stage(self._sc, stage) for stage in log.stages()
        }
        known = {stage: graph for stage, graph in heard.items() if graph is not None}
        own = {s for s in known.keys() & job.keys() if repeated or not self._only_samples(s)}
        filling = {stage for stage, graph in known.items() if graph.rdds & caches}
        earlier = filling | {stage for stage, graph in known.items() if graph.top in kept}
        if caches or pinned > born:
            earlier |= heard.keys() - known.keys()
        # No record links a broadcast to the pinned input or the cache that holds it.
        unlinked = set[int]()
        if repeated or not own | earlier:
            unlinked = {s for s, graph in known.items() if graph.top < max([pinned, *caches])}
        # A shuffle has one output for each partition, but what was made from it may have older.
        replaces = len(kept) == 1 and not (caches or repeated or unlinked) and heard == known
        found = log.feeding(own, (earlier | unlinked) - own, replaces=replaces, repeated=repeated)
        lasting = bool(filling or unlinked or (earlier and not (replaces and own)))
        if filling and not self._filled_by(found, filling):
            found = replace(found, whole=False)
        return replace(found, lasting=lasting or (bool(caches) and not own))

    def _only_samples(self, stage: int) -> bool:
        """Whether a stage ended a job, and a later one computed the same new RDDs again."""
        graph = self._job[stage]
        later = (other for number, other in self._job.items() if number > stage)
        shared = (rdd for other in later for rdd in other.rdds & graph.rdds)
        return graph.is_last and any(rdd > self._start for rdd in shared)

    def _filled_by(self, found: Feeding, stages: set[int]) -> bool:
        """Whether a cache holds the rows of these calls.

        A task that fails or is killed sends no receipt, though its block may stay in the cache.
        """
        if any(graphs.killed_tasks(self._sc, stage) for stage in stages):
            return False
        if not graphs.has_lost_executors(self._sc):
            return True
        live = self._cluster.poll(_nothing, "write: find the executors")
        return all(any(calls[0].executor in live for calls in part) for part in found.parts)
