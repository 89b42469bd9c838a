"""A map task as one of Spark's scalar UDFs: through Arrow from PySpark 4.1, else through pandas."""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

import pyarrow as pa
from pyspark.sql import Column
from pyspark.sql import functions as sql
from pyspark.sql.types import DataType

from sparkflow.arrays.columns.batches import batch_of
from sparkflow.commit.map_task import MapTask
from sparkflow.engines.spark import pandas_columns, wire, worker
from sparkflow.engines.spark.cluster import SparkCluster
from sparkflow.errors import BadTypeError
from sparkflow.tasks.functions.inputs import Input
from sparkflow.tasks.functions.site import Batches, Body, TaskSite

if TYPE_CHECKING:
    from pyspark.sql._typing import UserDefinedFunctionLike

_SALT_ROWS = 16
ARROW = hasattr(sql, "arrow_udf")
EVAL_TYPE = vars(sql)["ArrowUDFType" if ARROW else "PandasUDFType"].SCALAR_ITER


def check_result(kind: DataType, what: str) -> None:
    """Raise unless a UDF can return this type exactly."""
    if wire.is_cast(kind) or not (ARROW or pandas_columns.can_return(kind)):
        when = "" if wire.is_cast(kind) else " before Spark 4.1, where pandas would change it"
        raise BadTypeError(
            f"the UDF of {what} cannot return {kind.simpleString()}{when}; use sf.map_rows or "
            "sf.map_blocks"
        )


def sent(columns: Sequence[Column | str]) -> list[Column]:
    """The arguments of the UDF that `make` gives for this many columns."""
    given = [sql.col(column) if isinstance(column, str) else column for column in columns]
    return given + ([] if ARROW else list(map(pandas_columns.nulls, given))) or [sql.lit(False)]


def make(
    cluster: SparkCluster, task: MapTask, columns: int | None, kind: DataType, name: str
) -> UserDefinedFunctionLike:
    """The UDF for what `sent` makes of some columns. With None, it takes SQL's as they come."""
    return scalar(cluster, _Body(task, columns), columns, kind, name, task.step.what)


def scalar(
    cluster: SparkCluster, body: Body, columns: int | None, kind: DataType, name: str, what: str
) -> UserDefinedFunctionLike:
    """The UDF of a body that gets the arguments as batches, and yields one column.

    `columns` is as in `make`. Spark shows it in plans under `name`, and errors call it `what`.
    """
    batched, arrow = worker.entry(cluster.driver_info(), body, name), ARROW

    def function(batches):  # type: ignore[no-untyped-def]
        given = (batch if isinstance(batch, tuple) else (batch,) for batch in batches)
        if arrow:
            return (out.column(0) for out in batched(batch_of(list(each)) for each in given))
        arrays = (pandas_columns.to_arrow(each, columns, what) for each in given)
        results = batched(map(batch_of, arrays))
        return (pandas_columns.to_series(out.column(0), what) for out in results)

    column = pa.Array if arrow else pandas_columns.series_class()
    function.__annotations__ = {"batches": Iterator[column], "return": Iterator[column]}  # type: ignore[valid-type]
    function.__name__ = name
    return vars(sql)["arrow_udf" if arrow else "pandas_udf"](function, kind)  # type: ignore[no-any-return]


@dataclass(frozen=True)
class _Body:
    """Feeds a function as many parameters as there are columns, which SQL decides at each call."""

    task: MapTask
    columns: int | None

    def __call__(self, batches: Batches, site: TaskSite) -> Iterator[pa.RecordBatch]:
        rest, step = iter(batches), self.task.step
        for first in rest:
            count = first.num_columns if self.columns is None else self.columns
            named = step.inputs.parameters
            more = [Input(None, n, f"{n + 1}", parameter=f"{n + 1}") for n in range(count)]
            inputs = replace(step.inputs, parameters=(*named[:count], *more[len(named) :]))
            task = replace(self.task, step=replace(step, inputs=inputs))
            if self.columns is None and task.bound.seeds.draws:
                # It is registered once for all queries, which should not draw alike for other rows.
                rows = [str(column[:_SALT_ROWS]) for column in first.columns]
                seeds = replace(task.bound.seeds, salt=repr(rows))
                task = replace(task, bound=replace(task.bound, seeds=seeds))
            yield from task.map(itertools.chain([first], rest), site, None)
