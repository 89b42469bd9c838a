"""Maps whose tasks end in a trailer, and the observation that takes it to the client."""

from __future__ import annotations

import functools
import uuid
from collections.abc import Sequence
from dataclasses import dataclass, field, replace

import pyarrow as pa
from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as sql
from pyspark.sql.types import StringType, StructField

from sparkflow.arrays.columns.batches import wire_name
from sparkflow.arrays.columns.types import to_arrow
from sparkflow.arrays.keys.index import WORD
from sparkflow.commit.map_task import MapTask
from sparkflow.commit.receipts import Content
from sparkflow.engines.connect import trailers
from sparkflow.engines.connect.trailers import Input
from sparkflow.engines.frame import Output
from sparkflow.engines.spark import wire
from sparkflow.engines.spark.frame import SparkFrame
from sparkflow.engines.spark.parquet import readers
from sparkflow.engines.spark.parquet.direct import Direct, MappedRows
from sparkflow.engines.spark.row_hash import content_of, row_hash


@dataclass(frozen=True, eq=False)
class Link:
    """A map of `frame`. Its workers make its `rows`, or it follows a map `before`, or neither.

    A chain of links is checked against the first one's input, so that no function runs for that.
    """

    frame: SparkFrame
    task: MapTask
    columns: list[int]
    outputs: list[Output]
    rows: Direct | None
    before: Link | None
    budget: int  # the most bytes of trailers that one action may send
    earlier: tuple[int, ...]  # the phases before it whose receipts its trailers carry
    name: str = field(default_factory=lambda: f"sparkflow-{uuid.uuid4().hex}")  # of its observation

    @property
    def phases(self) -> tuple[int, ...]:
        """All whose receipts its trailers carry."""
        return self.earlier if self.task.phase is None else (*self.earlier, self.task.phase)

    @property
    def kind(self) -> Input:
        """What the JVM sends its tasks."""
        return Input.SPLITS if self.rows else Input.MAPPED if self.before else Input.ROWS

    def source(self, carried: list[int], later: Sequence[list[int]] = ()) -> DataFrame:
        """Some columns, as `kind` describes them. Each later map depends on some of those."""
        hashed = [self.columns if self.task.phase is not None else [], *later]
        if self.before is None:
            own, *others = (self._hash(carried, some) for some in hashed)
            return self.frame.outgoing(carried).select("*", *others, sql.spark_partition_id(), own)
        mapped = self.before.trailed(hashed)
        chosen = [*map(wire_name, carried)] or ["false"]
        fields = wire.schema(self.frame.fields).fields
        own = row_hash([fields[position] for position in hashed[0]])
        return mapped.select(
            *map(sql.expr, chosen), mapped.columns[-1], sql.spark_partition_id(), own
        )

    def _hash(self, carried: list[int], hashed: list[int]) -> Column:
        fields = wire.schema([self.frame.fields[position] for position in carried]).fields
        return row_hash([fields[carried.index(position)] for position in hashed])

    def _behind(self, columns: list[int]) -> list[int]:
        """The input's columns on which some of the result's depend."""
        kept = (self.outputs[column].position for column in columns)
        return sorted({*self.columns, *(position for position in kept if position is not None)})

    @functools.cached_property
    def made(self) -> MappedRows:
        """How a worker makes the result's rows, if it makes the input's."""
        assert self.rows is not None
        report = None if self.task.phase is None else trailers.report
        fields = self.frame.fields_of(self.outputs)
        return MappedRows(
            self.rows, self.task, self.columns, self.outputs, fields, report, self.columns
        )

    def trailed(self, later: Sequence[list[int]] = ()) -> DataFrame:
        """The result in wire names and types, with the trailer's column."""
        task, fields = self.task, wire.schema(self.frame.fields_of(self.outputs)).fields
        if self.rows is not None:
            source = self.rows.lasting_numbers(self.rows.count)
            reader = self.made.output(list(range(len(self.outputs))))
            body = functools.partial(readers.rows_of, reader)
            order: tuple[int, ...] = ()
        else:
            carried = Output.carried(self.columns, self.outputs)
            source = wire.renamed(self.source(carried, list(map(self._behind, later))))
            order = Output.order(self.outputs, carried, task.step.outputs)
            body = functools.partial(trailers.mapping, replace(task, order=order, prompt=True))
        kept = {at: place for at, place in enumerate(order) if place >= 0}
        fillers = [kept[at] if at in kept else _blank(each) for at, each in enumerate(fields)]
        body = functools.partial(trailers.trailed, self.kind, 1 + len(later), body, fillers)
        fields = [*fields, StructField("", StringType())]
        return self.frame.cluster.applied(source, body, fields, task.step.verb)

    def observed(self) -> DataFrame:
        """The result as the user gets it."""
        frame = self.trailed()
        name = frame.columns[-1]
        # Null past the budget, since a message that is too large would fail the user's action.
        fits = f"coalesce(sum(length({name})), 0) <= {self.budget}"
        metrics = [
            f"if({fits}, concat_ws(' ', collect_list({name})), null)",
            "count(1)",
            *(f"sum(bigint(split_part({name}, ',', {place})))" for place in (1, 2)),
        ]
        named = (sql.expr(metric).alias(f"sparkflow{n}") for n, metric in enumerate(metrics))
        rows = frame.observe(self.name, *named).where(f"{name} is null")
        return wire.restored(rows, self.frame.fields_of(self.outputs))

    def content(self, columns: list[int]) -> Content:
        """What the receipts of a whole run add up to, for a function that takes these columns."""
        if self.rows is not None:
            return self.rows.count, sum(map(trailers.split_hash, range(self.rows.count))) & WORD
        if self.before is not None:
            return self.before.content(self.before._behind(columns))
        with self.frame.cluster.job("reduce: count the input"):
            return content_of(self.frame.outgoing(columns), self._hash(columns, columns))


def _blank(column: StructField) -> pa.Array:
    kind = to_arrow(column.dataType)
    return pa.array([_some_value(kind, column.nullable)], kind)


def _some_value(kind: pa.DataType, nullable: bool) -> object:
    if nullable or pa.types.is_null(kind):
        return None
    if pa.types.is_struct(kind):
        return {part.name: _some_value(part.type, part.nullable) for part in kind}
    if pa.types.is_nested(kind):
        return []
    # These bytes are also valid as the metadata of a variant.
    return {pa.string(): "", pa.binary(): b"\x01\x00\x00", pa.bool_(): False}.get(kind, 0)
