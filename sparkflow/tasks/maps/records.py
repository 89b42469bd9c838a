"""Telling a tuple or a dataclass of the outputs from one that is the only output's value."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import pyarrow as pa

from sparkflow.arrays.columns.encode import block_to_arrow, rows_to_arrow
from sparkflow.arrays.columns.results import SMALL, TEXT
from sparkflow.arrays.columns.types import by_name, is_dataclass
from sparkflow.errors import CastError


def is_record(result: object) -> bool:
    """Whether a result is a tuple, with or without names, or a dataclass."""
    return isinstance(result, tuple) or is_dataclass(result)


def is_cell(record: Any, field: pa.Field) -> bool:
    """Whether a row function's record is the value of its only output."""
    named, kind = by_name(record), field.type
    if named is record:
        return len(record) != 1 or (
            pa.types.is_nested(kind) and _fits(rows_to_arrow, [record], kind)
        )
    if not pa.types.is_nested(kind):
        return False
    if list(named) != [field.name]:
        return True
    if pa.types.is_struct(kind) and kind.get_field_index(field.name) >= 0:
        return _fits(rows_to_arrow, [record], kind)
    # As an array, `Result(v=None)` would be `[None]`, which nobody means.
    inner = named[field.name]
    is_scalar = inner is not None and (type(inner) in SMALL or type(inner) in TEXT)
    return is_scalar and _fits(rows_to_arrow, [record], kind)


def is_block(record: Any, field: pa.Field, rows: int | None) -> bool:
    """Whether a block function's record is its only output, of so many rows or of any number."""
    if not isinstance(record, tuple):
        return False
    named = by_name(record)
    if named is record and len(record) != 1:
        return True
    if named is not record and field.name in named and pa.types.is_nested(field.type):
        return False
    return rows in (None, len(record)) and _fits(block_to_arrow, record, field.type)


def _fits(convert: Callable[[Any, pa.DataType, str], pa.Array], values: Any, kind: Any) -> bool:
    try:
        convert(values, kind, "")
    except CastError:
        return False
    return True
