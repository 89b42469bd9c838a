"""The first rows of a classic DataFrame, on which a function without a schema is tried."""

from __future__ import annotations

from pyspark.sql import DataFrame, types

from sparkflow.arrays.columns.frames import quoted
from sparkflow.engines.private import rdds
from sparkflow.engines.spark import wire

_DRIVER_BYTES = 8 * 2**20  # rows that pass through the driver go out again inside one task


def first_rows(frame: DataFrame, rows: int) -> DataFrame:
    """The first rows, in one partition.

    Fetching them to the driver lets Spark search many partitions at once. Large rows would run
    it out of memory, so they come as nulls, and then one task reads the partitions in turn.
    """
    if all(isinstance(field.dataType, wire.FIXED) for field in frame.schema):
        return rdds.head(frame, rows).coalesce(1)
    named = wire.renamed(frame)
    size = _total([_bytes(field.name, field.dataType) for field in named.schema])
    small = named.selectExpr(f"if({size} <= {_DRIVER_BYTES // rows}, struct(*), null) small")
    fetched = rdds.head(small, rows)
    if fetched.where("small is null").isEmpty():
        return fetched.select("small.*").toDF(*frame.columns).coalesce(1)
    return frame.coalesce(1).limit(rows)


def _total(sizes: list[str]) -> str:
    """Not a chain of `+`, which for a thousand columns is deeper than Spark's stack."""
    return f"aggregate(array({', '.join(['0L', *sizes])}), 0L, (sum, part) -> sum + part)"


def _can_be_named(kind: types.StructType) -> bool:
    """Whether SQL can name each field. Spark would take `${...}` for a setting."""
    return len({name.lower() for name in kind.names if "${" not in name}) == len(kind)


def _bytes(value: str, kind: types.DataType) -> str:
    """SQL for about how large a value is, and 0 for a null."""
    if isinstance(kind, wire.FIXED):
        return "8"
    if isinstance(kind, types.ArrayType):
        size = f"aggregate({value}, 0L, (sum, item) -> sum + {_bytes('item', kind.elementType)})"
    elif isinstance(kind, types.MapType):
        keys = _bytes(f"map_keys({value})", types.ArrayType(kind.keyType))
        size = f"{keys} + {_bytes(f'map_values({value})', types.ArrayType(kind.valueType))}"
    elif isinstance(kind, types.StructType) and _can_be_named(kind):
        size = _total([_bytes(f"{value}.{quoted(f.name)}", f.dataType) for f in kind])
    elif isinstance(kind, types.BinaryType):
        size = f"length({value})"
    elif type(kind).__name__ in ("GeometryType", "GeographyType"):
        size = f"length(st_asbinary({value}))"
    else:
        size = f"octet_length(cast({value} as string))"
    return f"coalesce({size}, 0L)"
