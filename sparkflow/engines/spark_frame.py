"""Spark DataFrames, through the public DataFrame API alone."""

from __future__ import annotations

import functools
import math
from abc import abstractmethod
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import pyarrow as pa
from pyspark.sql import functions as sql
from pyspark.sql import types
from pyspark.sql.types import LongType, StructField

from sparkflow.columns.types import SHAPE, to_arrow, to_arrow_field, to_spark_field
from sparkflow.engines import wire, worker
from sparkflow.engines.base import Body, Frame, Output
from sparkflow.engines.spark_engine import SparkEngine
from sparkflow.errors import BadTypeError
from sparkflow.phase.aggregation import Aggregation
from sparkflow.phase.folding import FoldTask
from sparkflow.phase.inputs import wire_name
from sparkflow.phase.task import MapTask
from sparkflow.values.casting import whole

_WIDE = 4  # numbers, or one string or array
_FEW_STATES = 16  # partitions whose states the driver merges without help


class SparkFrame(Frame):
    """A DataFrame. Nothing here runs a job, apart from `collect`."""

    engine: SparkEngine

    def __init__(self, engine: SparkEngine, source: Any) -> None:
        self.engine, self.source = engine, source
        self.fields = list(source.schema.fields)
        self.names = [field.name for field in self.fields]
        self.streaming = source.isStreaming

    @functools.cached_property
    def case_sensitive(self) -> bool:  # type: ignore[override]
        return bool(self.source.sparkSession.conf.get("spark.sql.caseSensitive").lower() == "true")

    def field(self, position: int) -> Any:
        return to_arrow_field(self.fields[position])

    def outgoing(self, columns: list[int]) -> Any:
        """A fresh plan of some columns, as Python takes them; a filler, for none."""
        chosen = [wire.outgoing(wire_name(n), self.fields[n].dataType) for n in columns]
        named = [c.alias(wire_name(n)) for n, c in enumerate(chosen or [sql.lit(False)])]
        return wire.renamed(self.source).select(named)

    def like(self, table: Any) -> Frame:
        fields = [to_spark_field(field) for field in table.schema]
        return self.engine.frame(from_arrow(self.engine, self.source.sparkSession, table, fields))

    def collect(self, body: Body, columns: list[int], title: str) -> list[Any]:
        with self.engine.job(title):
            return [row[1] for row in self.engine.records(self.outgoing(columns), body).collect()]

    @abstractmethod
    def batches(self, frame: Any) -> list[Any]:
        """Collect a DataFrame as Arrow batches."""

    def arrays(self, columns: list[int]) -> list[Any]:
        with self.engine.job("collect columns"):
            batches = self.batches(self.outgoing(columns))
        if not batches:
            return [pa.array([], self.field(position).type) for position in columns]
        return [whole(column) for column in pa.Table.from_batches(batches).columns]

    def partitions(self, frame: Any) -> int | None:
        """About how many partitions a frame has, where that is cheap to know."""
        return None

    def fold(self, task: FoldTask, columns: list[int], title: str) -> list[Any]:
        source = self.outgoing(columns)
        with self.engine.job(title):
            states = self.engine.records(source, task.partition)
            count = self.partitions(source)
            if count is None or count > _FEW_STATES:
                # Neighbours merge with one another, so that the order of the rows is kept.
                width = max(math.isqrt(count or 0), _FEW_STATES)
                group = sql.expr(f"c0 div {width}")
                shuffled = states.repartition(*[-(-count // width)] if count else [], group)
                body = functools.partial(worker.combine_states, task, width)
                states = self.engine.records(shuffled.sortWithinPartitions("c0"), body)
            return [row[1] for row in states.collect()]

    def aggregate(self, task: Aggregation, columns: list[int]) -> Any:
        keys = [self.fields[position] for position in columns[: task.keys]]
        for key in keys:
            if "collate" in key.dataType.simpleString():
                raise BadTypeError(
                    f"column {key.name!r} has a collation, and aggregate compares keys by their "
                    "bytes; cast it to string, after lower() if case should not count"
                )
        count = StructField("", LongType())
        cells = [field for held in task.carried for field in (to_spark_field(held), count)]
        partial = wire.schema([*keys, *cells, count])
        combined = self.engine.apply(self.outgoing(columns), task.before, partial, "aggregate")
        names = partial.fieldNames()
        # Spark's sort spills, so no group and no number of groups has to fit in memory.
        shuffled = combined.repartition(*names[: task.keys])
        ordered = shuffled.sortWithinPartitions(*names[: task.keys], names[-1])
        fields = [*keys, *map(to_spark_field, task.outputs)]
        return restored(
            self.engine.apply(ordered, task.after, wire.schema(fields), "aggregate"), fields
        )

    def with_shapes(self, shapes: dict[int, tuple[int, ...]]) -> Any:
        added = [{SHAPE: list(shapes[n])} if n in shapes else {} for n in range(len(self.fields))]
        return wire.renamed(self.source).select(
            [
                sql.col(wire_name(n)).alias(field.name, metadata=field.metadata | added[n])
                for n, field in enumerate(self.fields)
            ]
        )

    def type_name(self, position: int) -> str:
        return str(self.fields[position].dataType.simpleString())

    def carried(self, columns: list[int], outputs: list[Output]) -> list[int]:
        """The columns that go to Python: those that the function takes, then the rest."""
        kept = [output.position for output in outputs if output.position is not None]
        return columns + [position for position in kept if position not in columns]

    def worth_bypassing(self, task: MapTask, columns: list[int], outputs: list[Output]) -> bool:
        """Whether to keep the columns that a function does not take on the JVM.

        That needs an Arrow UDF (PySpark 4.1), which Spark may skip or cut short, so it is only
        for functions that write nothing. It queues each row, which pays only for wide ones.
        """
        kept = [self.fields[n].dataType for n in self.carried(columns, outputs)[len(columns) :]]
        fixed = (types.NumericType, types.BooleanType, types.DateType, types.TimestampType)
        width = sum(1 if isinstance(kind, fixed) else 4 for kind in kept)
        possible = hasattr(sql, "arrow_udf") and task.step.outputs and not task.bound.writes
        return bool(possible and width >= _WIDE)

    def bypassed(self, task: MapTask, columns: list[int], outputs: list[Output]) -> Any:
        """Apply a task to the columns that it takes, beside the others."""
        fields = list(map(to_spark_field, task.step.outputs))
        task = replace(task, order=tuple(~place for place in range(len(fields))))
        body = functools.partial(task.map, report=None)
        schema = wire.schema([StructField("", field.dataType) for field in fields])
        function = worker.column_entry(self.engine.site(), body, to_arrow(schema), task.step.verb)
        # Nondeterministic, or a filter on the output would call the function a second time.
        udf = vars(sql)["arrow_udf"](function, schema).asNondeterministic()
        taken = [wire.outgoing(wire_name(n), self.fields[n].dataType) for n in columns]
        given = sql.struct([c.alias(wire_name(n)) for n, c in enumerate(taken or [sql.lit(False)])])
        names = [out.field.name if out.field else self.names[out.position or 0] for out in outputs]
        new = {f.name: wire.incoming(f"new.{wire_name(n)}", f) for n, f in enumerate(fields)}
        chosen = [
            new[name] if out.position is None else sql.col(wire_name(out.position)).alias(name)
            for name, out in zip(names, outputs, strict=True)
        ]
        return wire.renamed(self.source).withColumn("new", udf(given)).select(chosen)

    def mapped(
        self, source: Any, task: MapTask, report: Any, carried: list[int], outputs: list[Output]
    ) -> Any:
        """Apply a task to `source`, which has the `carried` columns, and name the result's."""
        order = tuple(
            ~task.step.outputs.index(out.field)
            if out.position is None
            else carried.index(out.position)
            for out in outputs
        )
        fields = [
            to_spark_field(out.field) if out.position is None else self.fields[out.position]
            for out in outputs
        ]
        body = functools.partial(replace(task, order=order).map, report=report)
        return restored(
            self.engine.apply(source, body, wire.schema(fields), task.step.verb), fields
        )


def restored(frame: Any, fields: list[Any]) -> Any:
    """A frame that came from Python, with the names, types and metadata of `fields`."""
    return frame.select([wire.incoming(wire_name(n), field) for n, field in enumerate(fields)])


def from_arrow(engine: SparkEngine, spark: Any, table: Any, fields: list[Any]) -> Any:
    """A DataFrame from an Arrow table, with no `Row` objects and no trip through pandas."""
    batches = table.rename_columns([wire_name(n) for n in range(len(fields))]).to_batches(2**16)
    parts = max(min(len(batches), table.nbytes // 2**23), 1)
    source = spark.range(parts, numPartitions=parts)
    body = functools.partial(_unpack, engine.parcel(batches), parts)
    return restored(engine.apply(source, body, wire.schema(fields), "from_arrow"), fields)


def _unpack(parcel: Any, parts: int, batches: Any, place: Any) -> Iterator[Any]:
    held = parcel.open()
    for batch in batches:
        for part in batch.column(0).to_pylist():
            yield from held[len(held) * part // parts : len(held) * (part + 1) // parts]
