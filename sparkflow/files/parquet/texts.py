"""Values as Spark casts them to strings, which is how it names the folders of partitions."""

from __future__ import annotations

import datetime as dt
import functools
import math
import zoneinfo
from collections.abc import Callable
from decimal import Decimal
from typing import Any

import numpy as np
import pyarrow as pa
from pyspark.sql import types as spark

from sparkflow.arrays.columns.zones import arrow_zone
from sparkflow.errors import BadValueError

Speller = Callable[[Any], str]  # takes one of the `raw` values that is not null

_SECOND, _DAY = 10**6, 86_400 * 10**6
_CYCLE = 146_097  # the days after which the calendar repeats, which are 400 years
_EPOCH = dt.datetime(1970, 1, 1, tzinfo=dt.timezone.utc)
_FIRST_DAY, _LAST_DAY = -719_000, 2_932_000  # a little inside the years that Python has
_UNITS = (("DAY", _DAY), ("HOUR", 3600 * _SECOND), ("MINUTE", 60 * _SECOND), ("SECOND", _SECOND))


def raw(column: pa.Array) -> pa.Array:
    """A stored column as values that Python holds exactly, and that differ if their texts do."""
    kind = column.type
    if pa.types.is_floating(kind) or pa.types.is_temporal(kind):
        kind = pa.int32() if kind.bit_width == 32 else pa.int64()
    viewed: pa.Array = column.view(pa.binary() if kind == pa.string() else kind)
    return viewed


def speller(kind: spark.DataType, stored: pa.DataType, zone: str, ansi: bool) -> Speller | None:
    """What spells the values of a type. None if Spark does not partition by it."""
    if isinstance(kind, spark.BooleanType):
        return _bool
    if isinstance(kind, spark.IntegralType):
        return str
    if isinstance(kind, spark.FloatType | spark.DoubleType):
        return functools.partial(_float, stored.byte_width)
    if isinstance(kind, spark.DecimalType):
        return _plain if ansi else str
    if isinstance(kind, spark.StringType | spark.CharType | spark.VarcharType | spark.BinaryType):
        collated = getattr(kind, "collation", None) not in (None, "UTF8_BINARY")
        return None if collated else bytes.decode
    if isinstance(kind, spark.DateType):
        return _date
    if isinstance(kind, spark.TimestampType):
        return functools.partial(_instant, _rules(zone))
    if isinstance(kind, spark.TimestampNTZType):
        return _timestamp
    if isinstance(kind, spark.YearMonthIntervalType):
        return functools.partial(_months, kind.startField, kind.endField)
    if isinstance(kind, spark.DayTimeIntervalType):
        return functools.partial(_duration, kind.startField, kind.endField)
    if type(kind).__name__ == "TimeType":
        return functools.partial(_time, 9 if stored.unit == "ns" else 6)
    return None


def _bool(value: bool) -> str:
    return "true" if value else "false"


def _plain(value: Decimal) -> str:
    return format(value, "f")


def _float(size: int, bits: int) -> str:
    """As `Double.toString` is specified. Before Java 19 it gave a few values needless digits."""
    (value,) = np.array([bits], f"i{size}").view(f"f{size}")
    if math.isnan(value):
        return "NaN"
    if math.isinf(value):
        return "Infinity" if value > 0 else "-Infinity"
    digits, exponent = np.format_float_scientific(value, min_digits=1).split("e")
    if -3 <= int(exponent) < 7:
        return np.format_float_positional(value, trim="0")
    return f"{digits}E{int(exponent)}"


def _date(days: int) -> str:
    cycles, days = divmod(days, _CYCLE)
    date = _EPOCH + dt.timedelta(days)
    year = date.year + 400 * cycles
    return f"{'-' if year < 0 else '+' if year > 9999 else ''}{abs(year):04}-{date:%m-%d}"


def _seconds(ticks: int, digits: int) -> str:
    seconds, fraction = divmod(ticks, 10**digits)
    return f"{seconds:02}.{fraction:0{digits}}".rstrip("0").rstrip(".")


def _time(digits: int, ticks: int) -> str:
    minutes, ticks = divmod(ticks, 60 * 10**digits)
    return f"{minutes // 60:02}:{minutes % 60:02}:{_seconds(ticks, digits)}"


def _timestamp(micros: int) -> str:
    days, micros = divmod(micros, _DAY)
    return f"{_date(days)} {_time(6, micros)}"


def _rules(zone: str) -> dt.tzinfo:
    """Those of `zoneinfo`, since pytz rounds old offsets and has no summer time after 2037."""
    known = arrow_zone(zone)
    if known[0] in "+-":
        return dt.datetime.strptime(known, "%z").tzinfo or dt.timezone.utc
    if zone in ("UTC", "UT", "Z"):
        return dt.timezone.utc
    try:
        return zoneinfo.ZoneInfo(zone if known == "UTC" else known)
    except (ValueError, KeyError, OSError):
        raise BadValueError(
            f"the folders of a timestamp are named in the session's time zone, and Python does "
            f"not know {zone!r}; set spark.sql.session.timeZone to a name such as 'Europe/Paris', "
            "or cast the partition column to a string"
        ) from None


def _instant(zone: dt.tzinfo, micros: int) -> str:
    days, rest = divmod(micros, _DAY)
    if days > _LAST_DAY:
        days = _LAST_DAY - (_LAST_DAY - days) % _CYCLE
    moment = _EPOCH + dt.timedelta(max(days, _FIRST_DAY), microseconds=rest)
    offset = moment.astimezone(zone).utcoffset() or dt.timedelta()
    return _timestamp(micros + offset // dt.timedelta(microseconds=1))


def _interval(value: int, text: str, first: str, last: str) -> str:
    fields = first if first == last else f"{first} TO {last}"
    return f"INTERVAL '{'-' if value < 0 else ''}{text}' {fields}"


def _months(start: int, end: int, months: int) -> str:
    years, rest = divmod(abs(months), 12)
    text = str(abs(months)) if start else f"{years}-{rest}" if end else str(years)
    return _interval(months, text, ("YEAR", "MONTH")[start], ("YEAR", "MONTH")[end])


def _duration(start: int, end: int, micros: int) -> str:
    text, rest = "", abs(micros)
    for name, size in _UNITS[start : end + 1]:
        if text:
            text += " " if name == "HOUR" else ":"
        if name == "SECOND":
            text += _seconds(rest, 6)
        else:
            count, rest = divmod(rest, size)
            text += str(count) if name == "DAY" else f"{count:02}"
    return _interval(micros, text, _UNITS[start][0], _UNITS[end][0])
