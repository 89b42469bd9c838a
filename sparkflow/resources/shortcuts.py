"""Single-row `lookup` and `accumulate` in one Python call, for a table in a Spark task.

These stand in for the handle's methods. Whatever is not plainly valid goes on to those.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from sparkflow.resources.access import Access
from sparkflow.resources.buffers import FULL, LONGEST, number_range
from sparkflow.values.casting import limits
from sparkflow.values.table import TableLayout


def lookup(access: Access, layout: TableLayout, general: Callable[..., Any]) -> Callable[..., Any]:
    """Answers from the access's memo."""
    (part,) = layout.key_type.parts
    key_class, pending, remembered = (
        part if isinstance(part, type) else int,
        access.pending,
        access.memo.get,
    )

    def lookup(keys: Any, default: Any = None) -> Any:
        if type(keys) is key_class and not pending:
            value = remembered(keys)
            if value is not None:
                return value
        return general(keys, default)

    return lookup


def accumulate(
    access: Access, layout: TableLayout, general: Callable[..., None]
) -> Callable[..., None]:
    """Appends to the access's buffer, until the access changes it for another."""
    (part,), dtype = layout.key_type.parts, layout.fields[0].part
    assert isinstance(dtype, np.dtype)
    pending = access.pending
    low, high = number_range(dtype, adding=layout.rule.adds)
    first, last = (0, 0) if isinstance(part, type) else limits(part)
    key_class: Any = part if isinstance(part, type) else int
    floats = float if dtype == np.float64 else None

    integers = key_class is int

    def accumulate(keys: Any, values: Any) -> None:
        if (
            type(keys) is key_class
            and (first <= keys <= last if integers else keys.isascii() and len(keys) < LONGEST)
            and (low <= values <= high if type(values) is int else type(values) is floats)
        ):
            pending.extend((keys, values))
            if len(pending) >= FULL:
                access.flush()
        else:
            general(keys, values)

    def disarm() -> None:
        nonlocal key_class
        key_class = None

    access.buffer.on_retire.append(disarm)
    return accumulate
