"""Types, shapes, scalars and merge rules as the manifest spells them."""

from __future__ import annotations

import math
import reprlib
from typing import Any, NoReturn

import numpy as np

from sparkflow.arrays.keys.keys import Part, parse_part, part_name
from sparkflow.errors import BadTypeError, BadValueError
from sparkflow.files.manifest import Fields, count, get

_INTEGERS = [f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)]
_TYPES = ("bool", *_INTEGERS, "float16", "float32", "float64", "str", "bytes")
_NOT_FINITE = ("nan", "inf", "-inf")

Scalar = bool | int | float | str


def spell_type(part: Part, what: str) -> str:
    """A type's name."""
    if (name := part_name(part)) not in _TYPES:
        raise BadTypeError(f"{what} holds {name}, which differs between machines; use float64")
    return name


def read_type(name: str) -> Part:
    """The type of this name."""
    if name not in (*_TYPES, np.dtype(np.longdouble).name):  # which only an old pickle can hold
        raise ValueError(f"{reprlib.repr(name)} is not a type")
    return parse_part(name, "a type")


def read_shape(fields: Fields) -> tuple[int, ...]:
    """The `shape` field."""
    return tuple(count({"shape": size}, "shape") for size in get(fields, "shape", list))


def spell_scalar(item: Scalar | bytes) -> Scalar:
    """A Python scalar as JSON, which has no bytes and only finite numbers."""
    if isinstance(item, bytes):
        return item.hex()
    return str(item) if isinstance(item, float) and not math.isfinite(item) else item


def read_scalar(item: Any, part: Part) -> Any:
    """The Python scalar that was spelled so."""
    if part is bytes:
        return bytes.fromhex(item)
    floating = isinstance(part, np.dtype) and part.kind == "f"
    return float(item) if floating and item in _NOT_FINITE else item


def read_sharing(fields: Fields) -> dict[str, Any]:
    """The `merge`, `scope` and `staleness` arguments of a saved resource."""
    merge = get(fields, "merge", str, type(None))
    return {
        "merge": _unsaved_function if merge == "function" else merge,
        "scope": get(fields, "scope", str),
        "staleness": count(fields, "staleness"),
    }


def _unsaved_function(a: Any, b: Any) -> NoReturn:
    raise BadValueError(
        "this resource came from sf.load, and its merge function was not saved; declare it with "
        "the function, and fill it with Checkpoint.restore"
    )
