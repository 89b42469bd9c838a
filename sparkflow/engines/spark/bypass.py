"""A map as an Arrow UDF, past which the columns that its function does not take stay on the JVM."""

from __future__ import annotations

import functools
from collections.abc import Iterator
from dataclasses import replace

import pyarrow as pa
from pyspark.sql import DataFrame
from pyspark.sql import functions as sql
from pyspark.sql.types import StructField

from sparkflow.arrays.columns.batches import batch_of, wire_name
from sparkflow.arrays.columns.types import to_arrow, to_spark_field
from sparkflow.commit.map_task import MapTask
from sparkflow.engines.frame import Output
from sparkflow.engines.spark import udfs, wire
from sparkflow.engines.spark.cluster import SparkCluster
from sparkflow.tasks.functions.site import Batches, TaskSite

_WIDE = 4  # numbers, or one string or array


def pays(task: MapTask, untaken: list[StructField]) -> bool:
    """Whether to keep these columns of a map's result on the JVM.

    That needs an Arrow UDF (PySpark 4.1), which Spark may skip or cut short, so it is only
    for functions that write nothing. It queues each row, which pays only for wide ones.
    """
    width = sum(1 if isinstance(field.dataType, wire.FIXED) else _WIDE for field in untaken)
    possible = udfs.ARROW and task.step.outputs and not task.bound.writes
    return bool(possible and task.step.same_rows and width >= _WIDE)


def mapped(
    cluster: SparkCluster,
    source: DataFrame,
    task: MapTask,
    columns: list[int],
    outputs: list[Output],
) -> DataFrame:
    """Apply a task to the columns that it takes, beside the others."""
    own, fields = source.schema.fields, list(map(to_spark_field, task.step.outputs))
    task = replace(task, order=tuple(~place for place in range(len(fields))), prompt=True)
    schema = wire.schema([StructField("", field.dataType) for field in fields])
    body = functools.partial(_in_structs, task, to_arrow(schema))
    # Nondeterministic, or a filter on the output would call the function a second time.
    udf = udfs.scalar(cluster, body, 1, schema, task.step.verb, task.step.what).asNondeterministic()
    taken = [wire.outgoing(wire_name(n), own[n].dataType) for n in columns]
    given = sql.struct([c.alias(wire_name(n)) for n, c in enumerate(taken or [sql.lit(False)])])
    names = [out.field.name if out.field else own[out.position or 0].name for out in outputs]
    struct = wire_name(len(own))
    new = {f.name: wire.incoming(f"{struct}.{wire_name(n)}", f) for n, f in enumerate(fields)}
    chosen = [new[out.field.name] if out.position is None else out.position for out in outputs]
    return wire.chosen(wire.renamed(source).withColumn(struct, udf(given)), chosen).toDF(*names)


def _in_structs(
    task: MapTask, kind: pa.DataType, batches: Batches, site: TaskSite
) -> Iterator[pa.RecordBatch]:
    """Run a task whose columns come as one struct, and whose outputs leave as another."""
    given = (batch_of(list(batch.column(0).flatten())) for batch in batches)
    for batch in task.map(given, site, None):
        yield batch_of([pa.StructArray.from_arrays(batch.columns, fields=list(kind))])
