"""Spark's types as Arrow types and back. Nothing here needs a JVM."""

from __future__ import annotations

import dataclasses
import json
from collections.abc import Iterable
from typing import Any

import pyarrow as pa
from pyspark.sql import types as spark

from sparkflow.arrays.keys.casting import is_list
from sparkflow.arrays.keys.strings import is_bytes, is_text
from sparkflow.errors import BadTypeError

SHAPE = "sparkflow.shape"  # column metadata: the shape of one row's tensor, -1 where it varies
_SPARK_FIELD = b"sparkflow.spark"

VECTOR = pa.struct(
    [
        pa.field("type", pa.int8(), nullable=False),  # 0 is sparse and 1 is dense
        pa.field("size", pa.int32()),
        pa.field("indices", pa.list_(pa.field("element", pa.int32(), nullable=False))),
        pa.field("values", pa.list_(pa.field("element", pa.float64(), nullable=False))),
    ]
)
VARIANT = pa.struct(
    [
        pa.field("value", pa.binary(), nullable=False),
        pa.field("metadata", pa.binary(), nullable=False, metadata={"variant": "true"}),
    ]
)

# By class name, because some of the classes are not in every supported PySpark.
_SIMPLE: dict[str, pa.DataType] = {
    "BooleanType": pa.bool_(),
    "ByteType": pa.int8(),
    "ShortType": pa.int16(),
    "IntegerType": pa.int32(),
    "LongType": pa.int64(),
    "FloatType": pa.float32(),
    "DoubleType": pa.float64(),
    "StringType": pa.string(),
    "BinaryType": pa.binary(),
    "DateType": pa.date32(),
    "TimestampType": pa.timestamp("us", "UTC"),
    "TimestampNTZType": pa.timestamp("us"),
    "DayTimeIntervalType": pa.duration("us"),
    "TimeType": pa.time64("ns"),
    "NullType": pa.null(),
}
_SHAPES = pa.struct(
    [pa.field("srid", pa.int32(), nullable=False), pa.field("wkb", pa.binary(), nullable=False)]
)
_ONE_WAY: dict[str, pa.DataType] = {
    "CharType": pa.string(),
    "VarcharType": pa.string(),
    "YearMonthIntervalType": pa.int32(),  # months
    "CalendarIntervalType": pa.string(),
    "VariantType": VARIANT,
    "GeometryType": _SHAPES,
    "GeographyType": _SHAPES,
}
_WIDER = {
    pa.uint8(): pa.int16(),
    pa.uint16(): pa.int32(),
    pa.uint32(): pa.int64(),
    pa.uint64(): pa.int64(),
    pa.float16(): pa.float32(),
    pa.date64(): pa.date32(),
}


def is_number(kind: pa.DataType) -> bool:
    """Whether an Arrow type is a bool, integer or float."""
    return bool(pa.types.is_integer(kind) or pa.types.is_floating(kind) or kind == pa.bool_())


def is_vector(kind: pa.DataType) -> bool:
    """Whether an Arrow type is the struct in which an ML vector arrives."""
    if not pa.types.is_struct(kind) or [f.name for f in kind] != [f.name for f in VECTOR]:
        return False
    return bool(kind[0].type == pa.int8() and is_list(kind[2].type) and is_list(kind[3].type))


def is_variant(kind: pa.DataType) -> bool:
    """Whether an Arrow type is the struct in which a VARIANT arrives. Spark marks one field."""
    if not (isinstance(kind, pa.StructType) and hasattr(spark, "VariantVal")):
        return False
    return any((field.metadata or {}).get(b"variant") == b"true" for field in kind)


def list_of(kind: pa.DataType, nullable: bool = True) -> pa.DataType:
    """The Arrow type of a Spark array."""
    return pa.list_(pa.field("element", kind, nullable))


def to_arrow(kind: spark.DataType, zone: str = "UTC") -> pa.DataType:
    """The Arrow type in which a Spark type reaches Python, in a session with this time zone."""
    if isinstance(kind, spark.TimestampType):
        return pa.timestamp("us", zone)
    if isinstance(kind, spark.UserDefinedType):
        return to_arrow(kind.sqlType(), zone)
    if isinstance(kind, spark.DecimalType):
        return pa.decimal128(kind.precision, kind.scale)
    if isinstance(kind, spark.ArrayType):
        return list_of(to_arrow(kind.elementType, zone), kind.containsNull)
    if isinstance(kind, spark.MapType):
        value = pa.field("value", to_arrow(kind.valueType, zone), kind.valueContainsNull)
        return pa.map_(to_arrow(kind.keyType, zone), value)
    if isinstance(kind, spark.StructType):
        return pa.struct([pa.field(f.name, to_arrow(f.dataType, zone), f.nullable) for f in kind])
    found = (_SIMPLE | _ONE_WAY).get(type(kind).__name__)
    if found is None:
        raise BadTypeError(f"the Spark type {kind.simpleString()} has no Arrow form; cast it first")
    return found


def to_arrow_field(field: spark.StructField) -> pa.Field:
    """An Arrow field that remembers the Spark field, since several types share one Arrow type."""
    metadata = {_SPARK_FIELD: field.json()}
    if SHAPE in field.metadata:
        metadata[SHAPE.encode()] = json.dumps(field.metadata[SHAPE])
    return pa.field(field.name, to_arrow(field.dataType), field.nullable, metadata)


def plain_field(field: pa.Field) -> pa.Field:
    """An Arrow field without its Spark field."""
    metadata = {key: text for key, text in (field.metadata or {}).items() if key != _SPARK_FIELD}
    return pa.field(field.name, field.type, field.nullable, metadata or None)


def shape_of(field: pa.Field) -> tuple[int, ...] | None:
    """The declared shape of one row of a column."""
    text = (field.metadata or {}).get(SHAPE.encode())
    return None if text is None else tuple(json.loads(text))


def normal(kind: pa.DataType, unit: str = "us") -> pa.DataType:
    """The nearest Arrow type that Spark has too, unless `unit` makes its times finer."""
    if pa.types.is_dictionary(kind):
        return normal(kind.value_type, unit)
    if is_vector(kind):
        return VECTOR
    if is_variant(kind):
        return VARIANT
    if is_list(kind):
        return list_of(normal(kind.value_type, unit))
    if pa.types.is_map(kind):
        return pa.map_(normal(kind.key_type, unit), normal(kind.item_type, unit))
    if pa.types.is_struct(kind):
        return pa.struct([pa.field(field.name, normal(field.type, unit)) for field in kind])
    if pa.types.is_timestamp(kind):
        return pa.timestamp(unit, kind.tz and "UTC")
    if pa.types.is_duration(kind):
        return pa.duration(unit)
    if pa.types.is_time(kind):
        return pa.time64("ns")
    if is_text(kind):
        return pa.string()
    return pa.binary() if is_bytes(kind) else _WIDER.get(kind, kind)


def as_fine_as(kind: pa.DataType, columns: Iterable[pa.DataType]) -> pa.DataType:
    """The type for what is made from some columns: in nanoseconds, if one of them is.

    Only a frame in process has such columns.
    """
    fine = any(normal(column, "ns") == column != normal(column) for column in columns)
    return normal(kind, "ns") if fine else kind


def to_spark(kind: pa.DataType) -> spark.DataType:
    """The Spark type for an Arrow type."""
    kind = normal(kind)
    if is_vector(kind):
        from pyspark.ml.linalg import VectorUDT  # slow to import

        return VectorUDT()
    if is_variant(kind):
        return spark.VariantType()
    if pa.types.is_decimal(kind):
        return spark.DecimalType(kind.precision, kind.scale)
    if is_list(kind):
        return spark.ArrayType(to_spark(kind.value_type))
    if pa.types.is_map(kind):
        return spark.MapType(to_spark(kind.key_type), to_spark(kind.item_type))
    if pa.types.is_struct(kind):
        return spark.StructType([spark.StructField(f.name, to_spark(f.type)) for f in kind])
    for name, arrow in _SIMPLE.items():
        if arrow == kind and hasattr(spark, name):
            return getattr(spark, name)()  # type: ignore[no-any-return]
    raise BadTypeError(f"the Arrow type {kind} has no Spark form")


def to_spark_field(field: pa.Field) -> spark.StructField:
    """The Spark field for an Arrow field: the very one, if it came from Spark."""
    if text := (field.metadata or {}).get(_SPARK_FIELD):
        return spark.StructField.fromJson(json.loads(text))
    return spark.StructField(field.name, to_spark(field.type), field.nullable)


def describe(kind: pa.DataType) -> str:
    """An Arrow type as Spark would name it."""
    try:
        return "vector" if is_vector(kind) else to_spark(kind).simpleString()
    except BadTypeError:
        return str(kind)


def is_dataclass(value: object) -> bool:
    """Whether this is an instance of a dataclass."""
    return hasattr(type(value), "__dataclass_fields__")


def field_names(kind: type) -> tuple[str, ...] | None:
    """The fields of a dataclass or a named tuple; None for any other class."""
    if dataclasses.is_dataclass(kind):
        return tuple(field.name for field in dataclasses.fields(kind))
    return getattr(kind, "_fields", None) if issubclass(kind, tuple) else None


def by_name(value: Any) -> Any:
    """A `Row`, a named tuple or a dataclass as a dict. Any other value is returned as it is."""
    if isinstance(value, spark.Row):
        try:
            return value.asDict()
        except TypeError:  # it was made without names
            return value
    if isinstance(value, tuple) and (fields := getattr(value, "_fields", None)):
        return dict(zip(fields, value, strict=True))
    if is_dataclass(value):
        return {name: getattr(value, name) for name in field_names(type(value)) or ()}
    return value
