"""The values of a record, from whatever library they come."""

from __future__ import annotations

import decimal
import reprlib
from typing import Any

from sparkflow.errors import CastError


def plain(value: Any) -> Any:
    """A value of NumPy, Arrow, pandas or Spark ML as Python's own. A masked one is None."""
    if hasattr(value, "toArray"):
        value = value.toArray()
    if hasattr(value, "as_py"):
        return value.as_py()
    if getattr(getattr(value, "dtype", None), "kind", "O") in "mM":
        # NumPy makes integers of times that are finer than Python's.
        return list(value) if value.ndim else value if value == value else None
    if hasattr(value, "tolist") and not isinstance(value, memoryview):
        return value.tolist()
    if isinstance(value, tuple):
        return list(value)
    return None if type(value).__name__ in ("NAType", "NaTType") else value


def is_missing(value: Any) -> bool:
    """pandas has NaN for a missing value of any type."""
    return value is None or (isinstance(value, float) and value != value)


def number(value: Any) -> float | None:
    """A number of any type as a float."""
    if type(value) is float or (value := plain(value)) is None:
        return value
    if not isinstance(value, int | float | decimal.Decimal):
        raise wrong(value, "a number")
    try:
        return float(value)
    except OverflowError:
        raise wrong(value, "a number that a float can hold") from None


def wrong(value: Any, expected: str) -> CastError:
    """The error for a value that a step cannot take."""
    return CastError(f"it has {reprlib.repr(value)}, where {expected} is expected")
