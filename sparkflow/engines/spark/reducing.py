"""The shuffles in which the states of a reduction or an aggregation merge."""

from __future__ import annotations

import functools
import itertools
import math
from collections.abc import Sequence

import pyarrow as pa
from pyspark.sql import DataFrame
from pyspark.sql import functions as sql
from pyspark.sql.types import LongType, StructField

from sparkflow.arrays.columns.batches import wire_name
from sparkflow.arrays.columns.types import to_spark_field
from sparkflow.engines.spark import chunks
from sparkflow.engines.spark.cluster import SparkCluster
from sparkflow.engines.spark.parquet.direct import Feed
from sparkflow.files.cache.packing import Buffer
from sparkflow.tasks.functions.site import Batches, Records, TaskSite
from sparkflow.tasks.reductions.aggregation import Aggregation
from sparkflow.tasks.reductions.reduction import ReductionTask

_FEW_STATES = 16  # partitions whose states the driver merges without help


def states(
    cluster: SparkCluster, task: ReductionTask, feed: Feed, count: int | None, title: str
) -> Sequence[Buffer]:
    """A reduction's states, few enough for the driver. The feed has about `count` partitions."""
    frame, body = feed.into(task.partition)
    if count is None or count > (task.most_states or _FEW_STATES):
        # Neighbours merge with one another, so that the order of the rows is kept.
        width, most = max(math.isqrt(count or 0), _FEW_STATES), task.most_states or 2**31
        chunked, group = cluster.chunks(frame, body), sql.expr(f"(c0 div {width}) % {most}")
        count = min(-(-(count or 0) // width), most)
        shuffled = chunked.repartition(count, group) if count else chunked.repartition(group)
        frame = shuffled.sortWithinPartitions(group, "c0")
        body = functools.partial(_combine_states, task, width, most)
    return cluster.results(frame, body, count, title)


def _combine_states(
    task: ReductionTask, width: int, most: int, batches: Batches, site: TaskSite
) -> Records:
    """Merge each run of `width` partitions, or with `most` groups several runs. They are sorted."""
    rows = chunks.joined(chunks.rows_of(batches))
    for _, group in itertools.groupby(rows, lambda row: row[0] // width % most):
        yield from task.combine((payload for _, payload in group), site)


def aggregated(
    cluster: SparkCluster, task: Aggregation, feed: Feed, fields: list[StructField]
) -> DataFrame:
    """A row for each key, in the wire names and types of `fields`, which start with the keys."""
    held = [to_spark_field(pa.field("", kind)) for each in task.carried for kind in each.state]
    partial = [*fields[: task.keys], *held, StructField("", LongType())]
    combined = cluster.applied(*feed.into(task.before), partial, "aggregate")
    names = [wire_name(n) for n in range(len(partial))]
    # Spark's sort spills, so no group and no number of groups has to fit in memory.
    shuffled = combined.repartition(*names[: task.keys])
    ordered = shuffled.sortWithinPartitions(*names[: task.keys], names[-1])
    return cluster.applied(ordered, task.after, fields, "aggregate")
