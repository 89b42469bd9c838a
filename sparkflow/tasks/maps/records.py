"""Telling a tuple or a dataclass of the outputs from one that is the only output's value."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import pyarrow as pa

from sparkflow.arrays.columns.encode import block_to_arrow, rows_to_arrow
from sparkflow.arrays.columns.results import SMALL, TEXT
from sparkflow.arrays.columns.types import by_name, is_dataclass
from sparkflow.arrays.keys.casting import is_list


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
    # Where both readings fit, the name decides: nobody means `[None]` by `Result(v=None)`.
    inner = named[field.name]
    may_be_item = type(inner) in SMALL | TEXT or (
        is_list(kind) and pa.types.is_nested(kind.value_type)
    )
    return (
        may_be_item
        and not _fits(rows_to_arrow, [inner], kind)
        and _fits(rows_to_arrow, [record], kind)
    )


def is_block(record: Any, field: pa.Field, rows: int | None) -> bool:
    """Whether a block function's record is its only output, of so many rows or of any number."""
    if not isinstance(record, tuple):
        return False
    named = by_name(record)
    if named is record and len(record) != 1:
        return True
    if rows not in (None, len(record)) or not _fits(block_to_arrow, record, field.type):
        return False
    is_named = named is not record and field.name in named and pa.types.is_nested(field.type)
    return not (is_named and _fits(block_to_arrow, named[field.name], field.type))


def _fits(convert: Callable[[Any, pa.DataType, str], pa.Array], values: Any, kind: Any) -> bool:
    try:
        convert(values, kind, "")
    except (TypeError, ValueError):
        return False
    return True
