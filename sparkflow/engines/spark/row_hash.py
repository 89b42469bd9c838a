"""A hash of each row, by which two runs of an input are compared."""

from __future__ import annotations

from collections.abc import Sequence

from pyspark.sql import Column, DataFrame, types
from pyspark.sql import functions as sql

from sparkflow.arrays.columns.batches import wire_name
from sparkflow.arrays.keys.index import WORD
from sparkflow.commit.receipts import Content
from sparkflow.engines.spark import wire

_SHIFTS = (0, 22, 44)  # a hash is summed in parts, since Spark raises where a sum overflows
_RARE = -113  # any number would do, and this one fits in a byte

Seed = Sequence[Column]


def row_hash(fields: list[types.StructField]) -> Column:
    """A hash of some columns, which have wire types.

    Spark's own skips nulls and the ends of lists, and refuses maps and variants.
    """
    parts = [part for field in fields for part in _parts(sql.col(field.name), field.dataType)]
    return sql.xxhash64(sql.lit(0), *parts)


def content_of(frame: DataFrame, hashes: Column) -> Content:
    """A frame's number of rows, and the sum of their hashes. It runs a job."""
    sums = (f"sum(shiftrightunsigned(hash, {shift}) & {2**22 - 1})" for shift in _SHIFTS)
    ((rows, *parts),) = frame.select(hashes.alias("hash")).selectExpr("count(1)", *sums).collect()
    return rows, sum((part or 0) << n for part, n in zip(parts, _SHIFTS, strict=True)) & WORD


def column_sums(frame: DataFrame, fields: list[types.StructField]) -> list[int | None]:
    """A number for each column, which does not depend on the order of its values. It runs a job."""
    parts = (row_hash([field]).bitwiseAND(2**22 - 1) for field in fields)
    return list(frame.select(*map(sql.sum, parts)).collect()[0])


def hash_by_column(fields: list[types.StructField]) -> Column:
    """A hash of each row whose sum depends only on each column's values, in whatever rows."""
    zero = sql.lit(0).cast("long")
    parts = (sql.shiftrightunsigned(row_hash([field]), 20) for field in fields)
    return sql.aggregate(sql.array(zero, *parts), zero, lambda total, part: total + part)


def lasting_hashes(fields: list[types.StructField]) -> list[Column]:
    """The two halves of a hash that an update stores, so that no release may change it.

    It does not depend on which values may be null, since two readings of one input differ in that.
    """
    kinds = [(sql.col(field.name), wire.nullable(field.dataType)) for field in fields]
    return [
        sql.xxhash64(*seed, *(part for each in kinds for part in _parts(*each, seed)))
        for seed in ([sql.lit(1)], [sql.lit(2)])
    ]


def _parts(value: Column, kind: types.DataType, seed: Seed = ()) -> list[Column]:
    """Expressions that Spark hashes in full, and from which the value could be rebuilt.

    Only a lasting hash has a `seed`, which keeps its halves apart where elements are hashed first.
    """
    return [value.isNull(), *_contents(value, kind, seed)]


def _contents(value: Column, kind: types.DataType, seed: Seed) -> list[Column]:
    if isinstance(kind, types.UserDefinedType):
        return _contents(sql.unwrap_udt(value), kind.sqlType(), seed)
    if isinstance(kind, types.ArrayType):
        size = sql.coalesce(sql.size(value), sql.lit(-1))  # that of a null depends on ANSI mode
        return [size, *_elements(value, kind, seed)]
    if isinstance(kind, types.MapType):
        keys = types.ArrayType(kind.keyType, containsNull=False)
        values = types.ArrayType(kind.valueType, kind.valueContainsNull)
        of_keys = _contents(sql.map_keys(value), keys, seed)
        return of_keys + _elements(sql.map_values(value), values, seed)
    if isinstance(kind, types.StructType):
        fields = kind.fields
        if len({field.name.lower() for field in fields}) < len(fields):  # else it is ambiguous
            fields = [types.StructField(wire_name(n), f.dataType) for n, f in enumerate(fields)]
            value = value.cast(types.StructType(fields))
        return [part for f in fields for part in _parts(value[f.name], f.dataType, seed)]
    if type(kind).__name__ == "VariantType":
        text = sql.to_json(value, {"timeZone": "UTC"})
        return [text, sql.call_function("schema_of_variant", value)]
    if type(kind).__name__ in ("GeometryType", "GeographyType"):
        return [sql.call_function(name, value) for name in ("st_asbinary", "st_srid")]
    if seed and isinstance(kind, types.FloatType | types.DoubleType):
        return [value, sql.when(value == 0, value.cast("string"))]  # Spark hashes -0.0 as 0.0
    return [value]


def _elements(array: Column, kind: types.ArrayType, seed: Seed) -> list[Column]:
    element = kind.elementType
    if not isinstance(element, types.NumericType) or isinstance(element, types.DecimalType):
        return [
            sql.transform(array, lambda item: sql.xxhash64(*seed, *_parts(item, element, seed)))
        ]
    if seed and isinstance(element, types.FloatType | types.DoubleType):
        # The text of a float differs between releases of Java. Its inverse has the sign of a zero.
        signs = sql.transform(
            array, lambda item: sql.coalesce((item**-1 < 0).cast("int"), sql.lit(2))
        )
        return [array, sql.when(~_lacks(array, 0, element), signs)]
    if not kind.containsNull:
        return [array]
    return [array, sql.when(~_lacks(array, _RARE, element), array.cast("string"))]


def _lacks(array: Column, number: int, element: types.DataType) -> Column:
    """Whether an array has neither a number nor a null, and so needs no slow look at each element.

    Spark interprets a lambda, which is slow for tensors. A search gives false only if it met no
    null.
    """
    return sql.array_contains(array, sql.lit(number).cast(element)).eqNullSafe(False)
