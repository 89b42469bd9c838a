"""The private calls into a classic frame's physical plan and its RDD."""

from __future__ import annotations

import re
from collections.abc import Sequence
from typing import TYPE_CHECKING

import pyarrow as pa
from pyspark.sql import DataFrame
from pyspark.sql import functions as sql

from sparkflow.engines.private.jvm import SPARK_4, local_properties, seq, static
from sparkflow.engines.private.releases import checked
from sparkflow.engines.private.scheduler import status

if TYPE_CHECKING:
    from pyspark import SparkContext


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
        listed = status(self._sc).operationGraphForStage(stage).edges().mkString()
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
        logical = static(sc, "org.apache.spark.sql.execution.LogicalRDD")
        extra = "fromDataset$default$4"  # a fourth argument came in a 4.x release
        more = [getattr(logical, extra)()] if SPARK_4 and extra in dir(logical) else []
        plan = logical.fromDataset(self._rdd, self._jdf, False, *more)
        dataset = static(sc, f"org.apache.spark.sql.{'classic.' if SPARK_4 else ''}Dataset")
        return DataFrame(dataset.ofRows(session, plan), self._spark)

    @checked
    def only(self, partitions: Sequence[int]) -> DataFrame:
        """Some partitions, in ascending order."""
        rdd = self._rdd
        if len(partitions) < self.count:
            pruning = static(self._sc, "org.apache.spark.rdd.PartitionPruningRDD")
            rdd = pruning.create(rdd, seq(self._sc, partitions).toSet())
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
