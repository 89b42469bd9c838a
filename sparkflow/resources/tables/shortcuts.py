"""Single-row `lookup` and `accumulate` in one Python call, for a table in a Spark task.

These stand in for the handle's methods. Whatever is not plainly valid goes on to those.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, TypeAlias

import numpy as np

from sparkflow.arrays.arithmetic import limits
from sparkflow.state.buffers import FULL, LONGEST
from sparkflow.state.copies.access import Access
from sparkflow.state.table.value import TableLayout

Shortcuts: TypeAlias = dict[str, Callable[..., object]]  # by the name of the method


def lookup(access: Access, layout: TableLayout, general: Callable[..., Any]) -> Callable[..., Any]:
    """Answers from the access's memo."""
    key_class, pending, remembered = _key_class(layout), access.pending, access.memo.get

    def lookup(keys: Any, default: Any = None, ragged: bool = False) -> Any:
        if type(keys) is key_class and not pending and not ragged:
            value = remembered(keys)
            if value is not None:
                return value
        return general(keys, default, ragged=ragged)

    return lookup


def token_lookup(
    access: Access, layout: TableLayout, general: Callable[..., Any]
) -> Callable[..., Any]:
    """The same for a vocabulary, which takes no default and has no pending writes."""
    key_class, remembered = _key_class(layout), access.memo.get

    def lookup(tokens: Any, ragged: bool = False) -> Any:
        if type(tokens) is key_class and not ragged:
            value = remembered(tokens)
            if value is not None:
                return value
        return general(tokens, ragged=ragged)

    return lookup


def _key_class(layout: TableLayout) -> type:
    (part,) = layout.key_type.parts
    return part if isinstance(part, type) else int


def accumulate(
    access: Access, layout: TableLayout, general: Callable[..., None]
) -> Callable[..., None]:
    """Appends to the access's buffer, while that takes writes."""
    (part,), dtype = layout.key_type.parts, layout.fields[0].part
    assert isinstance(dtype, np.dtype)
    pending = access.pending
    low, high = layout.rule.number_range(dtype)
    first, last = (0, 0) if isinstance(part, type) else limits(part)
    key_class: Any = _key_class(layout)
    floats = float if dtype == np.float64 else None
    integers = key_class is int

    def accumulate(keys: Any, values: Any, ragged: bool = False) -> None:
        if (
            type(keys) is key_class
            and (first <= keys <= last if integers else keys.isascii() and len(keys) < LONGEST)
            and (low <= values <= high if type(values) is int else type(values) is floats)
            and not ragged
        ):
            pending.extend((keys, values))
            if len(pending) >= FULL:
                access.flush()
        else:
            general(keys, values, ragged=ragged)

    armed = key_class

    def switch(on: bool) -> None:
        nonlocal key_class
        key_class = armed if on else None

    access.buffer.on_switch.append(switch)
    return accumulate
