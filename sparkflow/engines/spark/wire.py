"""Columns between the JVM and Python: safe names, and types that Arrow carries."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Callable, Iterator, Sequence

import pyarrow as pa
from pyspark.sql import Column, DataFrame, types
from pyspark.sql import functions as sql

from sparkflow.arrays.columns.batches import wire_name
from sparkflow.engines.private.deriving import unnoted
from sparkflow.tasks.functions.site import Batches, Body, TaskSite

FIXED = (types.NumericType, types.BooleanType, types.DateType, types.TimestampType)  # in size


def renamed(frame: DataFrame) -> DataFrame:
    """A frame whose column names cannot clash, repeat or need quoting."""
    names = map(wire_name, range(len(frame.columns)))
    return unnoted(frame).toDF(*names)


def chosen(frame: DataFrame, columns: Sequence[int | Column]) -> DataFrame:
    """A frame of columns given by place or as expressions, with wire names like `frame` itself.

    The former are named in text, since each `Column` costs a dozen calls into the JVM. An
    expression keeps its metadata, which `withColumns` would drop on Spark Connect.
    """
    width = len(frame.columns)
    added = [column for column in columns if not isinstance(column, int)]
    after = itertools.count(width)
    places = [column if isinstance(column, int) else next(after) for column in columns]
    if added:
        frame = renamed(frame.select("*", *added))
    if places == list(range(width + len(added))):
        return frame
    return frame.selectExpr([f"{wire_name(old)} {wire_name(n)}" for n, old in enumerate(places)])


def _mapped(
    kind: types.DataType, leaf: Callable[[types.DataType], types.DataType]
) -> types.DataType:
    if isinstance(kind, types.ArrayType):
        return types.ArrayType(_mapped(kind.elementType, leaf), kind.containsNull)
    if isinstance(kind, types.MapType):
        key, value = _mapped(kind.keyType, leaf), _mapped(kind.valueType, leaf)
        return types.MapType(key, value, kind.valueContainsNull)
    if isinstance(kind, types.StructType):
        names = kind.fieldNames()
        if len(set(names)) < len(names):
            names = [f"{name}_{place}" for place, name in enumerate(names)]
        fields = [
            types.StructField(name, _mapped(field.dataType, leaf), field.nullable, field.metadata)
            for name, field in zip(names, kind.fields, strict=True)
        ]
        return types.StructType(fields)
    return leaf(kind)


def _months(kind: types.DataType) -> types.DataType:
    return types.YearMonthIntervalType() if isinstance(kind, types.YearMonthIntervalType) else kind


def _carried(kind: types.DataType) -> types.DataType:
    if isinstance(kind, types.YearMonthIntervalType):
        return types.IntegerType()
    texts = ("CalendarIntervalType", "CharType", "VarcharType")
    collated = getattr(kind, "collation", "UTF8_BINARY") != "UTF8_BINARY"
    return types.StringType() if collated or type(kind).__name__ in texts else kind


def wire_type(kind: types.DataType) -> types.DataType:
    """The type in which a column crosses. PySpark's Arrow path lacks a few of Spark's types."""
    carried = _mapped(kind, _carried)
    return kind if carried == kind else nullable(carried)


def is_cast(kind: types.DataType) -> bool:
    """Whether a column of this type crosses as another."""
    return wire_type(kind) != kind


def nullable(kind: types.DataType) -> types.DataType:
    """A type that allows nulls at every depth. Spark refuses a cast to any other."""
    if isinstance(kind, types.ArrayType):
        return types.ArrayType(nullable(kind.elementType))
    if isinstance(kind, types.MapType):
        return types.MapType(nullable(kind.keyType), nullable(kind.valueType))
    if isinstance(kind, types.StructType):
        return types.StructType([types.StructField(f.name, nullable(f.dataType)) for f in kind])
    return kind


def outgoing(name: str, kind: types.DataType) -> Column:
    """A column on its way to Python."""
    return _cast(name, kind, wire_type(kind))


def incoming(name: str, field: types.StructField) -> Column:
    """A column back from Python, with its own type and metadata."""
    column = _cast(name, field.dataType, nullable(field.dataType))
    return column.alias(field.name, metadata=field.metadata)


def restored(frame: DataFrame, fields: list[types.StructField]) -> DataFrame:
    """A frame that came from Python, with the names, types and metadata of `fields`."""
    columns = [
        incoming(wire_name(n), field) if is_cast(field.dataType) else n
        for n, field in enumerate(fields)
    ]
    return chosen(frame, columns).toDF(*(field.name for field in fields))


def _cast(name: str, kind: types.DataType, target: types.DataType) -> Column:
    column = sql.col(name)
    return column.cast(nullable(_mapped(kind, _months))).cast(target) if is_cast(kind) else column


def schema(fields: list[types.StructField]) -> types.StructType:
    """The schema in which these fields come back from Python; one filler, for none."""
    fields = fields or [types.StructField("", types.BooleanType())]
    return types.StructType(
        [
            types.StructField(wire_name(place), wire_type(f.dataType), f.nullable, f.metadata)
            for place, f in enumerate(fields)
        ]
    )


def declared(
    body: Body, nulls: list[bool], batches: Batches, site: TaskSite
) -> Iterator[pa.RecordBatch]:
    """A body's batches, marked with which columns may hold nulls: Spark can be set to check."""
    for batch in body(batches, site):
        fields = map(pa.Field.with_nullable, batch.schema, nulls)
        yield pa.RecordBatch.from_arrays(batch.columns, schema=pa.schema(fields))


@functools.cache
def labels(shards: int) -> tuple[int, ...]:
    """For each shard, an integer that `repartition(shards, column)` sends to its own partition."""
    found: dict[int, int] = {}
    label = 0
    while len(found) < shards:
        found.setdefault(_murmur3(label) % shards, label)
        label += 1
    return tuple(found[shard] for shard in range(shards))


def _murmur3(number: int) -> int:
    """Spark's `hash` of an int. Were it to change, shards would only be spread less evenly."""

    def turn(word: int, bits: int) -> int:
        word &= 0xFFFFFFFF
        return (word << bits | word >> 32 - bits) & 0xFFFFFFFF

    word = turn(turn(number * 0xCC9E2D51, 15) * 0x1B873593 ^ 42, 13) * 5 + 0xE6546B64
    word = (word ^ 4) & 0xFFFFFFFF
    for shift, factor in ((16, 0x85EBCA6B), (13, 0xC2B2AE35), (16, 1)):
        word = (word ^ word >> shift) * factor & 0xFFFFFFFF
    return word - (word >> 31 << 32)
