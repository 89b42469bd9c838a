"""Which stages gave a job the rows of a map, as the driver's record of their RDDs shows.

A stage of the job itself did, unless it only sampled the rows for a sort. An earlier stage did if
it filled a cache that the job reads, or wrote a shuffle that a later map's pinned input has kept.
Nothing links a broadcast to the cache or pinned input that holds it, so any earlier one may be it.
"""

from __future__ import annotations

import functools
import itertools
from dataclasses import replace
from typing import TYPE_CHECKING

from sparkflow.commit.cluster import Cluster
from sparkflow.commit.receipts import ReceiptLog
from sparkflow.commit.stages import StageLog
from sparkflow.commit.traces import Feeding, Trace, UnsureError
from sparkflow.engines.classic.lineage import Lineage
from sparkflow.engines.private import graphs, rdds
from sparkflow.engines.private.graphs import Graph

if TYPE_CHECKING:
    from pyspark import SparkContext


class JobTrace(Trace):
    """RDDs are numbered in the order of their making."""

    def __init__(self, cluster: Cluster, sc: SparkContext, lineage: Lineage) -> None:
        super().__init__()
        self._cluster, self._sc, self._lineage = cluster, sc, lineage
        self._start = rdds.next_rdd_id(sc)

    @functools.cached_property
    def _jobs(self) -> graphs.Jobs:
        if (found := graphs.of_jobs(self._sc, self.tags)) is None:
            raise UnsureError(
                "Spark's record of the write's stages is behind or incomplete, so it is not known "
                "which calls gave the rows; write again, or raise spark.ui.retainedStages"
            )
        return found

    def feeding(self, log: ReceiptLog, *, repeated: bool) -> Feeding:
        assert isinstance(log, StageLog)
        (job, abandoned), born = self._jobs, self._lineage.born(log)
        used = {rdd for graph in job.values() for rdd in graph.rdds}
        caches = {rdd for graph in job.values() for rdd in graph.cached if rdd > born}
        kept = {graph.top for graph in job.values() if born < graph.top < self._start}
        # Of the RDDs that came after the map and may hold its rows from an earlier job, the last.
        holder = max({rdd for rdd in used if born < rdd < self._start} | caches, default=0)
        heard = {n: job.get(n) or graphs.of_stage(self._sc, n) for n in log.stages()}
        maps = {rdd for graph in job.values() for rdd in graph.python_maps}
        wanted = (graph for stage, graph in heard.items() if stage not in abandoned)
        idle = all(graph is not None and graph.top < self._start for graph in wanted)
        if idle and not holder and len(maps) <= 1:
            return Feeding()  # that one is the writer, so Spark has planned the map away
        known = {stage: graph for stage, graph in heard.items() if graph is not None}
        ran = {stage: graph for stage, graph in known.items() if stage in job}
        own = {stage for stage in ran if repeated or not self._only_samples(stage, ran)}
        filling = {stage for stage, graph in known.items() if graph.rdds & caches}
        shuffling = {stage for stage, graph in known.items() if graph.top in kept}
        unlinked = {n for n in heard.keys() - known.keys() if holder or n > min(job, default=-1)}
        if repeated or not own | filling | shuffling:
            older = (n for n, graph in known.items() if graph.top < holder)
            apart = {n for n in older if repeated or not known[n].rdds & used}
            unlinked |= graphs.broadcasting(self._sc, apart)
        # A shuffle has one output for each partition, but what was made from it may have older.
        replaces = len(kept) == 1 and not (caches or repeated or unlinked)
        earlier = (filling | shuffling | unlinked) - own
        found = log.feeding(own, earlier, replaces=replaces, repeated=repeated)
        if filling and not self._filled_by(found, filling):
            found = replace(found, whole=False)
        settles = bool(own) and not filling and (replaces or not earlier)
        return replace(found, lasting=bool(holder) and not settles)

    def _only_samples(self, stage: int, ran: dict[int, Graph]) -> bool:
        """Whether a later stage computed the same new RDDs again, to another end."""
        graph = ran[stage]
        later = (other for number, other in ran.items() if number > stage)
        shared = (rdd for o in later if o.top != graph.top for rdd in o.rdds & graph.rdds)
        return any(rdd > self._start for rdd in shared)

    def _filled_by(self, found: Feeding, stages: set[int]) -> bool:
        """Whether a cache holds the rows of these calls.

        A task that fails or is killed sends no receipt, though its block may stay in the cache.
        """
        if any(graphs.killed_tasks(self._sc, stage) for stage in stages):
            return False
        if not graphs.has_lost_executors(self._sc):
            return True
        return self._cluster.still_has(map(itertools.chain.from_iterable, found.parts))
