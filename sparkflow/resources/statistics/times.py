"""Dates and timestamps, which statistics order and count as whole days or microseconds."""

from __future__ import annotations

import datetime
from typing import Any

import pyarrow as pa

from sparkflow.arrays.columns.types import normal
from sparkflow.errors import CastError


def is_time(kind: pa.DataType) -> bool:
    """Whether this is a date or a timestamp."""
    return bool(pa.types.is_date(kind) or pa.types.is_timestamp(kind))


def whole_times(values: pa.Array, what: str) -> pa.Array:
    """Dates, timestamps or intervals in Spark's own units. One with a zone is in UTC."""
    try:
        return values.cast(normal(values.type))
    except pa.ArrowInvalid:
        raise CastError(
            f"{what} takes times in whole microseconds; cast finer ones to integers"
        ) from None


def ticks(values: pa.Array) -> pa.Array:
    """Such values as int64. Those of any other type as they are."""
    if not pa.types.is_temporal(values.type):
        return values
    return values.view(_integer(values.type)).cast(pa.int64())


def _integer(kind: pa.DataType) -> pa.DataType:
    return pa.int32() if kind.bit_width == 32 else pa.int64()


def of_ticks(values: pa.Array, kind: pa.DataType) -> pa.Array:
    """The reverse of `ticks`, for values that had this type."""
    if not pa.types.is_temporal(kind):
        return values
    return ticks(values).cast(_integer(kind)).view(kind)


def listed(values: pa.Array) -> list[Any]:
    """Python's own values. A time outside the years 1 to 9999 has to be a `np.datetime64`."""
    if not is_time(values.type):
        return list(values.to_pylist())
    zone = datetime.timezone.utc if getattr(values.type, "tz", None) else None
    times = values.to_numpy(zero_copy_only=False)
    return [
        time if isinstance(own, int) else own.replace(tzinfo=zone) if own and zone else own
        for time, own in zip(times, times.tolist(), strict=True)
    ]
