"""Columns between the JVM and Python: safe names, types that Arrow carries, and row hashes."""

from __future__ import annotations

import functools
from typing import Any

from pyspark.sql import functions as sql
from pyspark.sql import types

from sparkflow.phase.inputs import wire_name

RECORDS = "c0 int, c1 binary"


def renamed(frame: Any) -> Any:
    """A frame whose column names cannot clash, repeat or need quoting."""
    return frame.toDF(*map(wire_name, range(len(frame.columns))))


def _mapped(kind: types.DataType, leaf: Any) -> types.DataType:
    if isinstance(kind, types.ArrayType):
        return types.ArrayType(_mapped(kind.elementType, leaf), kind.containsNull)
    if isinstance(kind, types.MapType):
        key, value = _mapped(kind.keyType, leaf), _mapped(kind.valueType, leaf)
        return types.MapType(key, value, kind.valueContainsNull)
    if isinstance(kind, types.StructType):
        names = kind.fieldNames()
        if len(set(names)) < len(names):
            names = [f"{name}_{place}" for place, name in enumerate(names)]
        return types.StructType(
            [
                types.StructField(
                    name, _mapped(field.dataType, leaf), field.nullable, field.metadata
                )
                for name, field in zip(names, kind.fields, strict=True)
            ]
        )
    return leaf(kind)  # type: ignore[no-any-return]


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
    return kind if carried == kind else _nullable(carried)


def _nullable(kind: types.DataType) -> types.DataType:
    """Spark refuses a cast to a type that promises no nulls."""
    if isinstance(kind, types.ArrayType):
        return types.ArrayType(_nullable(kind.elementType))
    if isinstance(kind, types.MapType):
        return types.MapType(_nullable(kind.keyType), _nullable(kind.valueType))
    if isinstance(kind, types.StructType):
        return types.StructType([types.StructField(f.name, _nullable(f.dataType)) for f in kind])
    return kind


def outgoing(name: str, kind: types.DataType) -> Any:
    """A column on its way to Python."""
    column, carried = sql.col(name), wire_type(kind)
    return (
        column if carried == kind else column.cast(_nullable(_mapped(kind, _months))).cast(carried)
    )


def incoming(name: str, field: types.StructField) -> Any:
    """A column back from Python, with its own name, type and metadata."""
    column, kind = sql.col(name), field.dataType
    if wire_type(kind) != kind:
        column = column.cast(_nullable(_mapped(kind, _months))).cast(_nullable(kind))
    return column.alias(field.name, metadata=field.metadata)


def schema(fields: list[types.StructField]) -> types.StructType:
    """The schema in which these fields come back from Python; one filler, for none."""
    fields = fields or [types.StructField("", types.BooleanType())]
    return types.StructType(
        [
            types.StructField(wire_name(place), wire_type(field.dataType), field.nullable)
            for place, field in enumerate(fields)
        ]
    )


def row_hash(fields: list[types.StructField]) -> Any:
    """A hash of some columns. Spark's own skips nulls and list boundaries, and refuses maps."""
    parts = [sql.lit(0)]
    for field in fields:
        column, kind = sql.col(field.name), field.dataType
        if isinstance(kind, types.ArrayType) and isinstance(kind.elementType, types.NumericType):
            parts += [column, sql.size(column)]
        elif isinstance(kind, types.ArrayType | types.MapType | types.StructType):
            parts.append(sql.to_json(sql.struct(column)))
        elif type(kind).__name__ in ("VariantType", "GeometryType", "GeographyType"):
            parts.append(column.cast("string"))
        else:
            parts.append(column)
        parts.append(column.isNull())
    return sql.xxhash64(*parts)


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
