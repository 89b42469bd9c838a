"""Single-row writes to a table."""

from __future__ import annotations

import functools
import struct
from typing import Any

import numpy as np
import pyarrow as pa

from sparkflow.arrays.keys import strings
from sparkflow.arrays.keys.keys import Keys, KeyType
from sparkflow.state.buffers import (
    SHORT_LIST,
    Buffer,
    Check,
    Methods,
    number_check,
    part_check,
    text_check,
)
from sparkflow.state.protocols import KeysLike
from sparkflow.state.table.schema import TableSchema

REMOVE: Any = object()


@functools.lru_cache(maxsize=64)
def key_check(key_type: KeyType) -> Check:
    """A test for one plain Python key of this type."""
    checks = [part_check(part) for part in key_type.parts]
    if key_type.form == "single":
        return checks[0]
    width = len(checks) if key_type.form == "tuple" else None

    def check(key: KeysLike) -> bool:
        if type(key) is not tuple or len(key) != width:
            return False
        return all(fits(part) for fits, part in zip(checks, key, strict=True))

    return check


class TableBuffer(Buffer):
    """Keys and values in turn: for `accumulate`, or else for `insert` and `remove`."""

    def __init__(self, layout: TableSchema, methods: Methods, *, accumulating: bool) -> None:
        super().__init__()
        self._layout, self.methods, self._accumulating = layout, methods, accumulating
        self._is_key = key_check(layout.key_type)
        field = self._field = layout.fields[0]
        self._is_value: Check
        if isinstance(field.part, type):
            self._is_value = text_check(field.part)
        elif accumulating:
            self._is_value = layout.rule.number_check(field.part)
        else:
            self._is_value = number_check(field.part, adding=False)

    def offer(self, key: Any, value: Any) -> bool:
        if value is REMOVE:
            pass
        elif self._field.shape:
            value = self._vector(value)
            if value is None:
                return False
        elif not self._is_value(value) and not (
            isinstance(value, np.generic) and self._is_value(value := value.item())
        ):
            return False
        if self._is_key(key) or (isinstance(key, np.generic) and self._is_key(key := key.item())):
            self.pending += (key, value)
            return True
        if type(key) is list and len(key) <= SHORT_LIST and self._are_keys(key):
            items = [value] * (2 * len(key))
            items[::2] = key
            self.pending += items
            return True
        return False

    def _are_keys(self, keys: list[Any]) -> bool:
        if self._layout.key_type.parts == (str,) and self._layout.key_type.form == "single":
            try:
                return self._is_key("".join(keys))
            except TypeError:
                return False
        return all(map(self._is_key, keys))

    def _vector(self, value: Any) -> list[float] | None:
        """A short, flat vector as a list of its own: the caller may reuse the original."""
        shape = self._field.shape
        if type(value) is np.ndarray and value.shape == shape and len(value) <= 32:
            value = value.tolist()
        if type(value) in (list, tuple) and (len(value),) == shape:
            return list(value) if all(map(self._is_value, value)) else None
        return None

    def _batch(self, keys: list[KeysLike]) -> Keys:
        key_type = self._layout.key_type
        if key_type.form != "single":
            return key_type.parse(keys, self._layout.what)
        (part,) = key_type.parts
        if isinstance(part, type):
            return Keys([pa.array(keys, strings.arrow_type(part))], (len(keys),))
        packed = struct.pack(f"{len(keys)}{part.char}", *keys)  # twice as fast as np.fromiter
        return Keys([np.frombuffer(packed, part)], (len(keys),))

    def apply(self, target: Any, items: list[Any]) -> None:
        layout = self._layout
        keys, values = items[::2], items[1::2]
        if self._accumulating:
            batch = self._batch(keys)
            dtype: Any = layout.rule.working_dtype(self._field.part)  # type: ignore[arg-type]
            # They were checked as they came, so the quickest conversions are safe.
            if self._field.shape:
                column = np.array(values, dtype)
            elif type(values[0]) is int and values.count(values[0]) == len(values):  # counting
                column = np.broadcast_to(np.array(values[0], dtype), len(values))
            else:
                column = np.fromiter(values, dtype, len(values))
            target.accumulate(batch, column)
            return
        latest = dict(zip(keys, values, strict=True))
        if gone := [key for key, value in latest.items() if value is REMOVE]:
            target.remove(self._batch(gone))
        if kept := {key: value for key, value in latest.items() if value is not REMOVE}:
            batch = self._batch(list(kept))
            target.insert(batch, layout.parse_values(list(kept.values()), batch))
