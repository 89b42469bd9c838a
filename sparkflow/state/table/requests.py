"""The check of a request to the parameter server, since a table trusts its arguments."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from sparkflow.arrays.keys import strings
from sparkflow.arrays.keys.keys import Keys, Part
from sparkflow.state.table.buffers import key_check
from sparkflow.state.table.schema import TableSchema


def are_parsed(layout: TableSchema, method: str, args: Sequence[Any]) -> bool:
    """Whether these are arguments that a handle could have given to the method of this name."""
    if method == "get_one":
        return layout.plain and key_check(layout.key_type)(*args)
    if not args:
        return True
    keys, parts = args[0], layout.key_type.parts
    if not isinstance(keys, Keys) or len(keys.columns) != len(parts):
        return False
    rows: tuple[int, ...] = (len(keys),)
    field = layout.fields[0]
    wanted = [(column, part, rows) for column, part in zip(keys.columns, parts, strict=True)]
    if keys.nulls is not None:
        wanted.append((keys.nulls, np.dtype(bool), rows))
    if method == "insert":
        wanted += [(column, field.part, rows + field.shape) for column in args[1]]
    elif method in ("accumulate", "apply_gradient"):
        part = field.part if isinstance(field.part, type) else layout.rule.working_dtype(field.part)
        wanted.append((args[1], part, rows + field.shape))
    complete = len(args) <= 2 and (method != "insert" or len(args[1]) == 1)
    return complete and all(_is_column(*item) for item in wanted)


def _is_column(column: object, part: Part, shape: tuple[int, ...]) -> bool:
    if isinstance(part, type):
        kind = strings.arrow_type(part)
        return isinstance(column, pa.Array) and column.type == kind and (len(column),) == shape
    return isinstance(column, np.ndarray) and column.dtype == part and column.shape == shape
