"""The Arrow type in which each Spark type is stored, and columns brought into that type."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass
from typing import NoReturn

import numpy as np
import pyarrow as pa
from pyspark.sql import types as spark

from sparkflow.arrays.columns.decode import entries
from sparkflow.arrays.columns.types import to_arrow
from sparkflow.arrays.keys.casting import is_list, list_lengths, null_mask, whole
from sparkflow.errors import BadTypeError, BadValueError, CastError

_SPATIAL = ("GeometryType", "GeographyType")
_SINCE = {"NullType": (4, 1), **dict.fromkeys(_SPATIAL, (4, 2))}  # Spark has them in Parquet
_MOST_DIGITS = 38
_MICROSECOND_DIGITS = 6


@dataclass(frozen=True)
class Storage:
    """What a session of this release of Spark can read back from Parquet."""

    release: tuple[int, ...]
    case_sensitive: bool

    def check_names(self, names: Iterable[str], where: str) -> None:
        """Raise for two names that Spark cannot tell apart."""
        seen: dict[str, str] = {}
        for name in names:
            if (key := name if self.case_sensitive else name.lower()) in seen:
                raise BadValueError(
                    f"{where} has both {seen[key]!r} and {name!r}, which Spark cannot tell apart "
                    "in a Parquet file; rename or drop one of them"
                )
            seen[key] = name

    def field(self, column: spark.StructField) -> pa.Field:
        """How a column is stored. Raises if it cannot be."""
        return self._field(column.name, column.dataType, f"column {column.name!r}")

    def _field(
        self, name: str, kind: spark.DataType, what: str, fixed: bool = False, nullable: bool = True
    ) -> pa.Field:
        """Spark reads all as nullable but what is `fixed`: the inside of a user-defined type.

        Storing it that way also keeps the files alike when appended frames differ in nullability.
        """
        stored = self._type(kind, what, fixed)
        return pa.field(name, stored, nullable or not fixed or pa.types.is_null(stored))

    def _type(self, kind: spark.DataType, what: str, fixed: bool) -> pa.DataType:
        if isinstance(kind, spark.UserDefinedType):
            return self._type(kind.sqlType(), what, True)
        if isinstance(kind, spark.ArrayType):
            element = self._field("element", kind.elementType, what, fixed, kind.containsNull)
            return pa.list_(element)
        if isinstance(kind, spark.MapType):
            if isinstance(kind.keyType, spark.NullType):
                _refuse(kind, what, "the keys of a map need a type")
            value = self._field("value", kind.valueType, what, fixed, kind.valueContainsNull)
            return pa.map_(self._type(kind.keyType, what, fixed), value)
        if isinstance(kind, spark.StructType):
            if not kind.fields:
                _refuse(kind, what, "a struct needs a field")
            self.check_names(kind.fieldNames(), f"a struct in {what}")
            return pa.struct(
                [self._field(f.name, f.dataType, what, fixed, f.nullable) for f in kind]
            )
        return self._leaf(kind, what)

    def _leaf(self, kind: spark.DataType, what: str) -> pa.DataType:
        name = type(kind).__name__  # some of the classes are not in every supported PySpark
        if self.release < (since := _SINCE.get(name, ())):
            _refuse(kind, what, "Spark reads it only from release {}.{} on".format(*since))
        if name == "CalendarIntervalType":
            _refuse(kind, what, "of intervals it holds year to month, and day to second")
        if isinstance(kind, spark.DecimalType) and not (
            0 <= kind.scale <= kind.precision <= _MOST_DIGITS
        ):
            _refuse(kind, what, f"a decimal needs 0 <= scale <= precision <= {_MOST_DIGITS}")
        if name in _SPATIAL:
            if vars(kind)["srid"] < 0:
                _refuse(kind, what, "all the shapes of a column need the same SRID")
            return pa.binary()
        if name == "TimeType" and vars(kind)["precision"] <= _MICROSECOND_DIGITS:
            return pa.time64("us")
        try:
            return to_arrow(kind)
        except BadTypeError:
            _refuse(kind, what, "it has no Arrow form")


def _refuse(kind: spark.DataType, what: str, why: str) -> NoReturn:
    raise BadTypeError(
        f"{what} has the type {kind.simpleString()}, which cannot be written as Parquet: {why}. "
        "Cast the column, or leave it out"
    )


def conformed(column: pa.Array, field: pa.Field) -> pa.Array:
    """The same values in a column's stored type. Raises if that would change one."""
    return _conformed(column, field, 0, f"column {field.name!r}")


def _conformed(column: pa.Array, field: pa.Field, absent: int, what: str) -> pa.Array:
    """`absent` of the rows are null only because their struct is.

    Nested columns are always built anew, from their own buffers. The Parquet writer refuses
    elements under a null list, and nulls in a field that has none, even under a null struct.
    """
    kind, column = field.type, whole(column)
    if not len(column):
        return pa.array([], kind)
    if not field.nullable and column.null_count > absent:
        raise CastError(f"{what} has a null in {field.name!r}, where its type allows none")
    if pa.types.is_null(column.type) and not pa.types.is_null(kind):
        column = pa.nulls(len(column), kind)
    if not pa.types.is_nested(kind):
        column = _cast(column, kind, what)
        if field.nullable or not column.null_count:
            return column
        unmasked = [None, *column.buffers()[1:]]
        return pa.Array.from_buffers(kind, len(column), unmasked, 0, column.offset)
    buffers = [None]
    if field.nullable and column.null_count:
        buffers = [pa.py_buffer(np.packbits(~null_mask(column), bitorder="little"))]
    if pa.types.is_struct(kind):
        parts = zip(column.flatten(), kind, strict=True)
        children = [_conformed(part, own, column.null_count, what) for part, own in parts]
    else:
        lists = column if is_list(column.type) else entries(column)
        offsets = np.zeros(len(lists) + 1, np.int32)
        np.cumsum(list_lengths(lists), out=offsets[1:])
        buffers.append(pa.py_buffer(offsets))
        children = [_conformed(lists.flatten(), kind.field(0), 0, what)]
    return pa.Array.from_buffers(kind, len(column), buffers, children=children)


def _cast(column: pa.Array, kind: pa.DataType, what: str) -> pa.Array:
    if column.type == kind:
        return column
    if pa.types.is_struct(column.type):  # a shape, whose SRID is in the column's type
        return _cast(column.flatten()[column.type.get_field_index("wkb")], kind, what)
    try:
        return column.cast(kind)
    except pa.ArrowInvalid:
        if getattr(column.type, "unit", None) == "ns":
            raise CastError(
                f"{what} has a time with nanoseconds, and Spark's type holds only microseconds; "
                "round the column, or store it as integers"
            ) from None
        raise CastError(
            f"{what} has a value of {column.type} that does not fit in {kind}, in which Spark "
            "reads it; cast the column first"
        ) from None
