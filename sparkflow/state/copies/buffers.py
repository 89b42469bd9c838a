"""A bridge for the kinds that do not subclass `Layout` and `Value`. Delete it once they all do."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

from sparkflow.state.buffers import SHORT_LIST, Buffer, Check, part_check, text_check
from sparkflow.state.protocols import Layout, Value

__all__ = [
    "SHORT_LIST",
    "Buffer",
    "Check",
    "lend_defaults",
    "part_check",
    "task_buffer",
    "text_check",
]


@functools.cache
def lend_defaults(layout: type, value: type) -> None:
    """Give a kind's classes the members that they would inherit."""
    for kind, base in ((layout, Layout), (value, Value)):
        for name, member in vars(base).items():
            if not (name.startswith("_") or hasattr(kind, name)):
                setattr(kind, name, member)


class _TaskBuffer:
    def register(self, layout: Any, buffer: Callable[[Any], Buffer]) -> None:
        layout.buffer = lambda self: buffer(self)


task_buffer = _TaskBuffer()
