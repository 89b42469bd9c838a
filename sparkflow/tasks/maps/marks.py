"""The output by which a block function marks single rows as bad."""

from __future__ import annotations

import math
from collections.abc import Mapping
from typing import Any

import numpy as np
import pyarrow as pa

from sparkflow.arrays.columns.encode import unwrap
from sparkflow.errors import BadTypeError, BadValueError, SparkflowError


class RowError(Exception):
    """Stands for a mark that is only a message."""


def errors_in(marks: Any, rows: int, what: str) -> dict[int, BaseException]:
    """The errors of the marked rows, by their place in the block. `what` names the output."""
    if marks is None:
        return {}
    listed = _listed(marks)
    expected = f"expected an exception, a message or None for each of the block's {rows} rows"
    if listed is None or len(listed) != rows:
        found = f"is a {type(marks).__name__}" if listed is None else f"has {len(listed)} rows"
        raise _of_the_job(BadValueError(f"{what} {found}; {expected}"))
    errors: dict[int, BaseException] = {}
    for place, mark in enumerate(listed):
        if mark is None or (mark := unwrap(mark)) is None:
            continue
        if (
            isinstance(mark, str) and not mark
        ):  # some mean no error by it, and it may be `str(error)`
            raise _of_the_job(BadValueError(f"{what} has an empty message; {expected}"))
        if isinstance(mark, BaseException | str):
            errors[place] = RowError(str(mark)) if isinstance(mark, str) else mark
        elif not (isinstance(mark, float) and math.isnan(mark)):  # which is how pandas says None
            raise _of_the_job(BadTypeError(f"{what} has a {type(mark).__name__}; {expected}"))
    return errors


def _listed(marks: Any) -> list[Any] | None:
    if isinstance(marks, pa.Array | pa.ChunkedArray):
        return list(marks.to_pylist())
    if isinstance(marks, np.ndarray) and marks.dtype.kind in "UT" and marks.ndim:
        return [mark or None for mark in marks.tolist()]  # such an array has no place for None
    is_one = isinstance(marks, str | bytes | Mapping) or getattr(marks, "ndim", 1) == 0
    return None if is_one or not hasattr(marks, "__len__") else list(marks)


def _of_the_job(error: SparkflowError) -> SparkflowError:
    """To halve the block would send its rows again, and find the same fault in each half."""
    error._of_the_job = True
    return error
