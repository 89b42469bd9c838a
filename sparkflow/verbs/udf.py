"""`udf`."""

from __future__ import annotations

import functools
from collections.abc import Callable
from dataclasses import replace
from typing import TYPE_CHECKING, NoReturn, overload

import pyarrow as pa
from pyspark.sql import Column, SparkSession
from pyspark.sql.types import DataType, StructField, StructType

from sparkflow.arrays.columns.ddl import parse_schema
from sparkflow.arrays.columns.types import to_spark_field
from sparkflow.commit.map_task import MapTask
from sparkflow.engines import ownership, runtime
from sparkflow.engines.spark import udfs
from sparkflow.errors import BadTypeError, BadValueError
from sparkflow.tasks.functions.binding import Mode
from sparkflow.tasks.functions.faults import name_of
from sparkflow.tasks.maps.map_blocks import BlockStep
from sparkflow.tasks.maps.map_rows import RowStep
from sparkflow.tasks.maps.step import Step
from sparkflow.verbs import parameters

if TYPE_CHECKING:
    from pyspark.sql._typing import UserDefinedFunctionLike


class Udf:
    """A function of `Column`s, with the members that `spark.udf.register` reads."""

    def __init__(self, function: Callable[..., object], step: Step, *, deterministic: bool) -> None:
        functools.update_wrapper(self, function, updated=())
        self._function, self._step, self.deterministic = function, step, deterministic
        self.returnType = to_spark_field(step.outputs[0]).dataType
        self.evalType = udfs.EVAL_TYPE

    def __call__(self, *columns: Column | str, **named: NoReturn) -> Column:
        what = self._step.what
        if named or not all(isinstance(column, Column | str) for column in columns):
            raise BadTypeError(
                f"the UDF of {what} takes Columns or column names, by position; for a constant use "
                "lit(), and to call the function itself use .__wrapped__"
            )
        try:
            parameters.signature(self._function).bind(*columns)
        except TypeError as error:
            raise BadTypeError(f"{what} cannot take {len(columns)} columns: {error}") from None
        made = self._made(len(columns))
        return (made if self.deterministic else made.asNondeterministic())(*udfs.sent(columns))

    @property
    def func(self) -> Callable[..., object]:
        """What Spark runs, with the resources as they are now."""
        return self._made(None).func

    def asNondeterministic(self) -> Udf:  # noqa: N802
        """The same function, which the optimizer will neither repeat nor move."""
        return Udf(self._function, self._step, deterministic=False)

    def _made(self, columns: int | None) -> UserDefinedFunctionLike:
        cluster = runtime.cluster_of(SparkSession.active())
        bound, _ = ownership.bind(cluster, self._function)
        task = MapTask(bound, self._step, order=(~0,), mode=Mode.READ, prompt=True)
        name = getattr(self, "__name__", "udf")
        return udfs.make(cluster, task, columns, self.returnType, name)


@overload
def udf(
    fn: Callable[..., object],
    returnType: DataType | str,  # noqa: N803
    *,
    blocks: bool = False,
    nulls: str = "raise",
) -> Udf: ...
@overload
def udf(
    *,
    returnType: DataType | str,  # noqa: N803
    blocks: bool = False,
    nulls: str = "raise",
) -> Callable[[Callable[..., object]], Udf]: ...
def udf(
    fn: Callable[..., object] | None = None,
    returnType: DataType | str | None = None,  # noqa: N803
    *,
    blocks: bool = False,
    nulls: str = "raise",
) -> Udf | Callable[[Callable[..., object]], Udf]:
    """A function of `Column`s, for `select`, `when`, `filter` and `spark.udf.register`.

    `fn` takes its columns by position, as `map_rows` passes them, or with `blocks=True` as
    `map_blocks` does, and returns the value of one column. It may read tables, variables and
    `cached` loaders, as they are each time the UDF is applied or registered, and may not write
    them. Spark optimizes around it as around any UDF, so filters still reach the source.

    >>> prices = sf.HashTable(["tea"], [2.5], 0.0)
    >>> @sf.udf(returnType="double")
    ... def price(item):
    ...     return prices[item]
    >>> price.returnType
    DoubleType()
    """
    if returnType is None:
        raise BadTypeError(
            "udf needs a returnType: write sf.udf(fn, 'double') or @sf.udf(returnType='double')"
        )
    if fn is None:
        return lambda function: udf(function, returnType, blocks=blocks, nulls=nulls)
    if parameters.check_nulls(nulls) != "raise" and not blocks:
        raise BadValueError(f"nulls={nulls!r} needs blocks=True; by rows, a null arrives as None")
    step = (BlockStep if blocks else RowStep)(
        name_of(fn), parameters.by_position(fn, nulls), trim=False, unnamed=True
    )
    field = _result(returnType)
    udfs.check_result(to_spark_field(field).dataType, step.what)
    return Udf(fn, replace(step, outputs=(field,)), deterministic=True)


def _result(kind: DataType | str) -> pa.Field:
    if isinstance(kind, DataType):
        return parse_schema(StructType([StructField("result", kind)]))[0]
    if not isinstance(kind, str):
        raise BadTypeError(f"returnType={kind!r}; expected DDL such as 'double', or a DataType")
    for ddl in (f"result {kind}", f"result struct<{kind}>"):  # PySpark takes 'a int, b int' too
        try:
            (field,) = parse_schema(ddl)
        except ValueError:
            continue
        return field.with_nullable(True)
    raise BadValueError(f"returnType={kind!r} cannot be read; write it like 'array<double>'")
