"""A table of the driver's, as a DataFrame."""

from __future__ import annotations

import functools
from collections.abc import Iterator

import pyarrow as pa
from pyspark.sql import DataFrame, SparkSession

from sparkflow.arrays.columns.batches import wire_name
from sparkflow.arrays.columns.types import to_spark_field
from sparkflow.engines.spark import wire
from sparkflow.engines.spark.cluster import SparkCluster
from sparkflow.state.copies.access import ShippedData
from sparkflow.tasks.functions.site import Batches, TaskSite


def from_arrow(cluster: SparkCluster, spark: SparkSession, table: pa.Table) -> DataFrame:
    """A DataFrame from an Arrow table, with no `Row` objects and no trip through pandas."""
    fields = [to_spark_field(field) for field in table.schema]
    batches = table.rename_columns([wire_name(n) for n in range(len(fields))]).to_batches(2**16)
    parts = max(min(len(batches), table.nbytes // 2**23), 1)
    source = spark.range(parts, numPartitions=parts)
    body = functools.partial(_unpack, cluster.shipper.ship(batches), parts)
    return wire.restored(cluster.applied(source, body, fields, "from_arrow"), fields)


def _unpack(
    shipped: ShippedData, parts: int, batches: Batches, site: TaskSite
) -> Iterator[pa.RecordBatch]:
    held = shipped.open()
    for batch in batches:
        for part in batch.column(0).to_pylist():
            yield from held[len(held) * part // parts : len(held) * (part + 1) // parts]
