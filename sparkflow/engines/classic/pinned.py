"""A DataFrame fixed to one physical RDD, whose rows carry their partition and a hash."""

from __future__ import annotations

import functools
from collections.abc import Sequence

from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as sql

from sparkflow.arrays.columns.batches import wire_name
from sparkflow.commit.map_task import MapTask
from sparkflow.engines.classic.cluster import ClassicCluster
from sparkflow.engines.classic.fixed import FixedInput, Shuffled
from sparkflow.engines.frame import Output
from sparkflow.engines.private import graphs, plans, rdds, scheduler
from sparkflow.engines.spark.frame import SparkFrame
from sparkflow.engines.spark.parquet.direct import Feed
from sparkflow.engines.spark.row_hash import row_hash
from sparkflow.errors import BadValueError


class PinnedInput(FixedInput):
    """The frame has wire names. Its first `hashed` columns go into the hash."""

    def __init__(self, cluster: ClassicCluster, frame: DataFrame, hashed: int) -> None:
        self.cluster = cluster
        if plans.has_observation(frame):
            raise BadValueError(
                "this frame has an observe(), which Spark would never report once a map that "
                "fills state, or cache_blocks, has fixed its partitions; pass the frame from "
                "before observe(), and observe the last mapped frame instead"
            )
        self._lost_before = graphs.lost_executors(cluster.sc)
        with cluster.job("fix the input's partitions"):
            self._rdd = rdds.PinnedRdd(frame)
        self._source, self._fields, self._hashed = frame, frame.schema.fields, hashed
        self.count = self._rdd.count
        self.barrier = self._rdd.is_barrier()

    @functools.cached_property
    def _tags(self) -> list[Column]:
        # Added after pinning, because before it a local relation gives every row partition 0.
        hashed = row_hash(self._fields[: self._hashed])
        return [sql.spark_partition_id().alias("partition"), hashed.alias("hash")]

    def _tagged(self, frame: DataFrame, columns: list[int] | None) -> DataFrame:
        every = columns is None or columns == list(range(len(self._fields)))
        return frame.select(*(["*"] if every else map(wire_name, columns or ())), *self._tags)

    def mapped(
        self,
        frame: SparkFrame,
        task: MapTask,
        columns: list[int],
        outputs: list[Output],
        carried: list[int],
    ) -> DataFrame:
        # Spark refuses to overwrite what the analysed plan reads, and an RDD shows it nothing.
        # This branch keeps the source in that plan, and the optimizer then removes it.
        unread = self._source.where(sql.lit(False))
        rows = self._tagged(self._rdd.frame().union(unread), carried)
        return frame.mapped(rows, task, self.cluster.report, columns, outputs)

    def only(self, partitions: Sequence[int], places: list[int] | None = None) -> Feed:
        return Feed(self._tagged(self._rdd.only(partitions), places))

    def shuffled(self) -> Shuffled | None:
        if rdds.partitions(self._source) is not None:
            return None
        return Shuffled(self._rdd.frame(), self._source, self._lost_before)

    def reads_once(self, stage: int) -> bool:
        return self._rdd.is_read_once(stage)

    def doubt(self, stage: int, *, own: bool) -> str | None:
        attempts = scheduler.stage_attempts(self.cluster.sc, stage)
        if attempts is None:
            return None if own else "Spark has no current record of it"
        if attempts > 1:
            return "Spark ran it in several attempts, between which its input may have changed"
        return None
