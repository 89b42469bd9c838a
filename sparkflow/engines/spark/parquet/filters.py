"""The `filters` of `read_parquet`, as a Spark `Column` and as conditions for the workers."""

from __future__ import annotations

import datetime
import decimal
import hashlib
import json
import operator
import re
import reprlib
from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import dataclass
from typing import TypeAlias

import numpy as np
import pyarrow as pa
from pyspark.sql import Column, types
from pyspark.sql import functions as sql

from sparkflow.arrays.columns.frames import quoted
from sparkflow.arrays.columns.types import to_arrow
from sparkflow.engines.spark.parquet.conditions import NULL_TESTS, Condition, Stored
from sparkflow.errors import BadTypeError, BadValueError

Value: TypeAlias = "int | float | str | bytes | decimal.Decimal | datetime.date | None"
Triple: TypeAlias = "tuple[str, str, Value | Collection[Value]]"
Filters: TypeAlias = "Sequence[Triple] | Sequence[Sequence[Triple]]"

_COMPARE: dict[str, Callable[[Column, Column], Column]] = {
    "==": operator.eq,
    "!=": operator.ne,
    "<": operator.lt,
    "<=": operator.le,
    ">": operator.gt,
    ">=": operator.ge,
}
_OPERATORS = ("=", *_COMPARE, "in", "not in")
_EPOCH = datetime.datetime(1970, 1, 1)
_MICROSECOND = datetime.timedelta(microseconds=1)
_DAY = re.compile(r"\d{4}-\d\d-\d\d", re.ASCII)
_LONGEST_TEXT = 200


@dataclass(frozen=True)
class Comparison:
    """One tuple of `filters`. `condition` is None where only Spark can make the comparison."""

    name: str
    column: Column
    condition: Condition | None
    text: str  # the same in every process and release, because an update stores it


def parse(filters: Filters, find: Callable[[str], types.StructField]) -> list[list[Comparison]]:
    """The alternatives, each a list of comparisons that all have to hold."""

    def is_triple(item: object) -> bool:
        return isinstance(item, tuple | list) and len(item) == 3 and isinstance(item[0], str)

    def is_filled(item: object) -> bool:
        return isinstance(item, tuple | list) and bool(item)

    nested: Sequence[Sequence[Triple]] = filters  # type: ignore[assignment]  # checked below
    if is_filled(filters) and is_triple(filters[0]):
        nested = [filters]  # type: ignore[list-item]
    if not (is_filled(nested) and all(is_filled(s) and all(map(is_triple, s)) for s in nested)):
        raise BadTypeError(
            f"filters={reprlib.repr(filters)}; expected a list of (column, operator, value), such "
            "as [('year', '>=', 2020)], or a list of such lists, of which a row has to pass one"
        )
    return [[_comparison(find(name), *rest) for name, *rest in some] for some in nested]


def either(alternatives: Sequence[Sequence[Comparison]]) -> Column:
    """Whether a row passes."""
    return _joined(operator.or_, list(map(both, alternatives)))


def both(comparisons: Sequence[Comparison]) -> Column:
    """Whether a row passes all of these."""
    return _joined(operator.and_, [c.column for c in comparisons] or [sql.lit(True)])


def conditions(comparisons: Iterable[Comparison]) -> list[Condition]:
    """Those of some comparisons that the workers can make."""
    return [each.condition for each in comparisons if each.condition]


def on_rows_text(alternatives: Sequence[Sequence[Comparison]], folders: Collection[str]) -> str:
    """Which rows of a file pass, in words that an update stores.

    The comparisons of the columns `folders` only choose files, and are left out, unless they also
    choose which of the others hold for a file.
    """
    pairs = {
        (
            frozenset(c.text for c in some if c.name in folders),
            frozenset(c.text for c in some if c.name not in folders),
        )
        for some in alternatives
    }
    on_folders, on_rows = ({pair[side] for pair in pairs} for side in (0, 1))
    is_tied = len(pairs) < len(on_folders) * len(on_rows)
    counted = {first | second for first, second in pairs} if is_tied else on_rows
    if not all(counted):
        return "none"
    text = " or ".join(sorted(" and ".join(sorted(some)) for some in counted))
    if len(text) <= _LONGEST_TEXT:
        return text
    digest = hashlib.sha256(text.encode(errors="surrogatepass")).hexdigest()[:32]
    return f"{text[:_LONGEST_TEXT]}... (SHA-256 {digest})"


def spelled(value: Value) -> str:
    """A value in words that an update stores."""
    if isinstance(value, datetime.datetime) and value.tzinfo is not None:
        return (_EPOCH + (value - _EPOCH.replace(tzinfo=datetime.timezone.utc))).isoformat() + "Z"
    if isinstance(value, datetime.date):
        return value.isoformat()
    if isinstance(value, bytes):
        return f"0x{value.hex()}"
    return json.dumps(value) if isinstance(value, int | float | str | None) else str(value)


def _text(field: types.StructField, word: str, values: list[Value]) -> str:
    def meant(value: Value) -> Value:
        """A time with no zone is the driver's, and the next driver's zone may be another."""
        if isinstance(value, datetime.datetime) and isinstance(field.dataType, types.TimestampType):
            ticks = field.dataType.toInternal(value)
            return _EPOCH.replace(tzinfo=datetime.timezone.utc) + ticks * _MICROSECOND
        return value

    listed = ", ".join(sorted({spelled(meant(value)) for value in values}))
    return f"{quoted(field.name)} {word} {listed if word in _COMPARE else f'[{listed}]'}"


def _joined(join: Callable[[Column, Column], Column], parts: list[Column]) -> Column:
    """By halves, since Spark and its protocol can nest only so many expressions."""
    half = len(parts) // 2
    return join(_joined(join, parts[:half]), _joined(join, parts[half:])) if half else parts[0]


def _comparison(field: types.StructField, word: object, given: object) -> Comparison:
    what = f"the filter on {field.name!r}"
    if not isinstance(word, str) or word not in _OPERATORS:
        raise BadValueError(f"{what} has the operator {word!r}; expected one of {_OPERATORS}")
    word = "==" if word == "=" else word
    if word in _COMPARE:
        values = [_plain(given, what)]
    elif isinstance(given, Collection) and not isinstance(given, str | bytes):
        values = [_plain(value, what) for value in given]
    else:
        raise BadTypeError(f"{what} has {word!r}, which takes a list of values, not {given!r}")
    return comparison(field, word, values)


def comparison(field: types.StructField, word: str, values: list[Value]) -> Comparison:
    """A column against some values. `word` may also be one of `NULL_TESTS`, which take none."""
    column, known = sql.col(quoted(field.name)), [value for value in values if value is not None]
    if word in NULL_TESTS:
        tested = pa.field(field.name, to_arrow(field.dataType))
        column = column.isNull() if word == "is null" else column.isNotNull()
        condition = Condition(tested, word, (), tested.type)
        return Comparison(field.name, column, condition, f"{quoted(field.name)} {word}")
    kind, text = _common_type(field.dataType, known), _text(field, word, values)
    stored = [_stored(value, field.dataType) for value in known] if kind else [None]
    exact = [value for value in stored if value is not None]
    if kind is None or len(exact) < len(stored) or (word == "not in" and not values):
        literals = list(map(sql.lit, values))
        return Comparison(field.name, _compared(column, word, literals), None, text)
    arrow = pa.field(field.name, to_arrow(field.dataType))
    if not known or (word == "not in" and len(known) < len(values)):
        return Comparison(field.name, sql.lit(False), Condition(arrow, "in", (), kind), text)
    if kind == pa.float64():
        # Spark skips row groups by statistics that leave out NaN and tell -0.0 from 0.0, and so
        # loses rows. It does not for a sum.
        column = column.cast("double") + 0.0
        exact = [float(value) + 0.0 for value in exact]
    literals = [_literal(value, field.dataType) for value in exact]
    condition = Condition(arrow, word, tuple(exact), kind)
    return Comparison(field.name, _compared(column, word, literals), condition, text)


def _compared(column: Column, word: str, literals: list[Column]) -> Column:
    if word in _COMPARE:
        return _COMPARE[word](column, literals[0])
    return column.isin(literals) if word == "in" else ~column.isin(literals)


def _plain(value: object, what: str) -> Value:
    if isinstance(value, np.datetime64) and np.datetime_data(value.dtype)[0] == "ns":
        value = value.astype("M8[us]")
    if isinstance(value, np.generic) and not isinstance(value, np.timedelta64):
        value = value.item()
    if isinstance(value, datetime.datetime):  # pandas has a class of its own, and NaT
        return datetime.datetime.combine(value.date(), value.timetz()) if value == value else None
    if isinstance(value, int) and not -(2**63) <= value < 2**63:
        return decimal.Decimal(value)
    if isinstance(value, int | float | str | bytes | decimal.Decimal | datetime.date | None):
        return value
    raise BadTypeError(
        f"{what} has the value {reprlib.repr(value)}; expected a number, a string, bytes, a date, "
        "a datetime or None"
    )


def _common_type(kind: types.DataType, values: Sequence[Value]) -> pa.DataType | None:
    """The type in which the workers compare a column, if they do."""
    if isinstance(kind, types.FloatType | types.DoubleType):
        return pa.float64()
    if isinstance(kind, types.IntegralType):
        return pa.float64() if any(isinstance(value, float) for value in values) else pa.int64()
    if isinstance(kind, types.TimestampType | types.TimestampNTZType):
        return pa.int64()
    if isinstance(kind, types.DateType):
        return pa.int32()
    if kind in (types.StringType(), types.BinaryType()):
        return pa.binary()
    return to_arrow(kind) if isinstance(kind, types.BooleanType | types.DecimalType) else None


def _stored(value: Value, kind: types.DataType) -> Stored | None:
    """A value as a file would hold it, unless Spark would convert it or the column first."""
    if isinstance(value, bool):
        return value if isinstance(kind, types.BooleanType) else None
    if isinstance(kind, types.DecimalType) and isinstance(value, int | decimal.Decimal):
        exactly = decimal.Context(kind.precision, traps=[decimal.Inexact, decimal.InvalidOperation])
        try:
            held = exactly.quantize(value, decimal.Decimal(1).scaleb(-kind.scale))
        except decimal.DecimalException:
            return None
        return held if held.is_finite() else None
    if isinstance(value, int | float):
        rounds = isinstance(kind, types.FloatType) and isinstance(value, int) and abs(value) > 2**24
        numeric = isinstance(kind, types.IntegralType | types.FloatType | types.DoubleType)
        return value if numeric and not rounds else None
    if isinstance(value, str) and isinstance(kind, types.StringType):
        return value.encode()
    if isinstance(value, bytes):
        return value if isinstance(kind, types.BinaryType) else None
    return _ticks(value, kind)


def _ticks(value: Value, kind: types.DataType) -> int | None:
    """Days or microseconds since 1970."""
    if isinstance(value, datetime.datetime):
        if isinstance(kind, types.TimestampNTZType) and value.tzinfo is None:
            return (value - _EPOCH) // _MICROSECOND
        return kind.toInternal(value) if isinstance(kind, types.TimestampType) else None
    if not isinstance(kind, types.DateType):
        return None
    if isinstance(value, str) and _DAY.fullmatch(value):
        try:
            value = datetime.date.fromisoformat(value)
        except ValueError:
            return None
    return kind.toInternal(value) if isinstance(value, datetime.date) else None


def _literal(value: Stored, kind: types.DataType) -> Column:
    if isinstance(value, decimal.Decimal):
        return sql.lit(format(value, "f")).cast(kind)
    if isinstance(value, bytes):
        return sql.lit(value.decode() if isinstance(kind, types.StringType) else value)
    if isinstance(kind, types.TimestampNTZType):
        return sql.lit((_EPOCH + int(value) * _MICROSECOND).isoformat()).cast(kind)
    if isinstance(kind, types.TimestampType):
        return sql.timestamp_micros(sql.lit(value))
    if isinstance(kind, types.DateType):
        return sql.date_from_unix_date(sql.lit(value))
    return sql.lit(value)
