"""Spark's types as Arrow types and back. Nothing here needs a JVM."""

from __future__ import annotations

import json
from typing import Any

import pyarrow as pa
from pyspark.sql import types as spark

from sparkflow.errors import BadTypeError
from sparkflow.values.casting import is_list
from sparkflow.values.strings import is_bytes, is_text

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

# By class name, because some of the classes are not in every supported PySpark.
_SIMPLE = {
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
_BYTES = [pa.field(name, pa.binary(), nullable=False) for name in ("value", "metadata", "wkb")]
_SHAPES = pa.struct([pa.field("srid", pa.int32(), nullable=False), _BYTES[2]])
_ONE_WAY = {
    "CharType": pa.string(),
    "VarcharType": pa.string(),
    "YearMonthIntervalType": pa.int32(),  # months
    "CalendarIntervalType": pa.string(),
    "VariantType": pa.struct(_BYTES[:2]),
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


def is_number(kind: Any) -> bool:
    """Whether an Arrow type is a bool, integer or float."""
    return bool(pa.types.is_integer(kind) or pa.types.is_floating(kind) or kind == pa.bool_())


def is_vector(kind: Any) -> bool:
    """Whether an Arrow type is the struct in which an ML vector arrives."""
    if not pa.types.is_struct(kind) or [f.name for f in kind] != [f.name for f in VECTOR]:
        return False
    return bool(kind[0].type == pa.int8() and is_list(kind[2].type) and is_list(kind[3].type))


def list_of(kind: Any, nullable: bool = True) -> Any:
    """The Arrow type of a Spark array."""
    return pa.list_(pa.field("element", kind, nullable))


def to_arrow(kind: spark.DataType) -> Any:
    """The Arrow type in which a Spark type reaches Python."""
    if isinstance(kind, spark.UserDefinedType):
        return to_arrow(kind.sqlType())
    if isinstance(kind, spark.DecimalType):
        return pa.decimal128(kind.precision, kind.scale)
    if isinstance(kind, spark.ArrayType):
        return list_of(to_arrow(kind.elementType), kind.containsNull)
    if isinstance(kind, spark.MapType):
        value = pa.field("value", to_arrow(kind.valueType), kind.valueContainsNull)
        return pa.map_(to_arrow(kind.keyType), value)
    if isinstance(kind, spark.StructType):
        return pa.struct([pa.field(f.name, to_arrow(f.dataType), f.nullable) for f in kind.fields])
    found = (_SIMPLE | _ONE_WAY).get(type(kind).__name__)
    if found is None:
        raise BadTypeError(f"the Spark type {kind.simpleString()} has no Arrow form; cast it first")
    return found


def to_arrow_field(field: spark.StructField) -> Any:
    """An Arrow field that remembers the Spark field, since several types share one Arrow type."""
    metadata = {_SPARK_FIELD: field.json()}
    if SHAPE in field.metadata:
        metadata[SHAPE.encode()] = json.dumps(field.metadata[SHAPE])
    return pa.field(field.name, to_arrow(field.dataType), field.nullable, metadata)


def plain_field(field: Any) -> Any:
    """An Arrow field without its Spark field."""
    metadata = {key: text for key, text in (field.metadata or {}).items() if key != _SPARK_FIELD}
    return field.with_metadata(metadata) if metadata else field.remove_metadata()


def shape_of(field: Any) -> tuple[int, ...] | None:
    """The declared shape of one row of a column."""
    text = (field.metadata or {}).get(SHAPE.encode())
    return None if text is None else tuple(json.loads(text))


def normal(kind: Any) -> Any:
    """The nearest Arrow type that Spark has too."""
    if pa.types.is_dictionary(kind):
        return normal(kind.value_type)
    if is_vector(kind):
        return VECTOR
    if is_list(kind):
        return list_of(normal(kind.value_type))
    if pa.types.is_map(kind):
        return pa.map_(normal(kind.key_type), normal(kind.item_type))
    if pa.types.is_struct(kind):
        return pa.struct([pa.field(field.name, normal(field.type)) for field in kind])
    if pa.types.is_timestamp(kind):
        return pa.timestamp("us", kind.tz and "UTC")
    if pa.types.is_duration(kind):
        return pa.duration("us")
    if pa.types.is_time(kind):
        return pa.time64("ns")
    return (
        pa.string() if is_text(kind) else pa.binary() if is_bytes(kind) else _WIDER.get(kind, kind)
    )


def to_spark(kind: Any) -> spark.DataType:
    """The Spark type for an Arrow type."""
    kind = normal(kind)
    if is_vector(kind):
        from pyspark.ml.linalg import VectorUDT  # slow to import

        return VectorUDT()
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


def to_spark_field(field: Any) -> spark.StructField:
    """The Spark field for an Arrow field: the very one, if it came from Spark."""
    if text := (field.metadata or {}).get(_SPARK_FIELD):
        return spark.StructField.fromJson(json.loads(text))
    return spark.StructField(field.name, to_spark(field.type), field.nullable)


def describe(kind: Any) -> str:
    """An Arrow type as Spark would name it."""
    try:
        return "vector" if is_vector(kind) else to_spark(kind).simpleString()
    except BadTypeError:
        return str(kind)
