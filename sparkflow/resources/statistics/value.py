"""The contents of a statistic's resource."""

from __future__ import annotations

import datetime
from dataclasses import dataclass
from decimal import Decimal
from typing import Any, ClassVar

import numpy as np
import pyarrow as pa
from numpy.typing import ArrayLike

from sparkflow.arrays.arithmetic import Array
from sparkflow.arrays.keys.casting import whole
from sparkflow.arrays.keys.store import Store
from sparkflow.files.datasets import Saved
from sparkflow.files.manifest import Fields
from sparkflow.resources.statistics import stored_form
from sparkflow.resources.statistics.base import Entries, Statistic
from sparkflow.state.buffers import SHORT_LIST, Buffer, Check, part_check, text_check
from sparkflow.state.protocols import Capture, Description, Layout, Value, Write

_WAITING_BYTES = 2**19
_BLOCK_BYTES = 256  # what Python takes to hold a block, however short
_STEP = 2**17  # values taken in at once, so that the temporaries stay in the processor's cache


@dataclass(frozen=True, eq=False)
class StatisticLayout(Layout):
    """A statistic's declaration. Its changes are `Entries` of one group."""

    fixed_size: ClassVar[bool] = True

    rule: Statistic
    what: str

    @property
    def writes(self) -> tuple[Write, ...]:
        return StatisticValue.accumulate, StatisticValue.merge

    def describe(self) -> Description:
        return {name: str(setting) for name, setting in vars(self.rule).items()}

    def thaw(self, frozen: dict[str, Entries | None]) -> StatisticValue:
        return StatisticValue(self, frozen["entries"])

    def merger(self) -> StatisticValue:
        return StatisticValue(self)

    def buffer(self) -> StatisticBuffer:
        return StatisticBuffer(self)

    def changes_form(self) -> Fields:
        return self.rule.settings

    def capture_changes(self, changes: Entries) -> Capture:
        return stored_form.capture(self.rule, changes)

    def read_changes(self, saved: Saved) -> Entries:
        return stored_form.read(self.rule, saved, "statistic of its kind") or self.rule.empty()

    def parse(self, values: Any) -> pa.Array:
        """A checked copy of one value or a block, as `StatisticValue.accumulate` takes it."""
        column = self.rule.column_of(values, self.what)
        return pa.concat_arrays([self.rule.parse(column, np.zeros(0, int), self.what)[0]])


class StatisticValue(Value):
    """One group's state, and blocks that wait until there are enough to be worth taking in.

    Only a block that is sure to merge waits, so a bad one fails its own write. It is its own
    `Merger`.
    """

    def __init__(
        self,
        layout: StatisticLayout,
        entries: Entries | None = None,
        base: StatisticValue | None = None,
    ) -> None:
        self.layout, self.base, self.stamp = layout, base, 0
        self._entries = entries
        self._waiting: list[pa.Array] = []
        self._waiting_bytes = 0
        self._sure: pa.DataType | None = None  # the type of the blocks that may wait

    @property
    def nbytes(self) -> int:
        """The size of what it holds."""
        return self._waiting_bytes + (0 if self._entries is None else self._entries.rows.nbytes)

    def accumulate(self, values: pa.Array) -> None:
        """Take what `StatisticLayout.parse` gave."""
        if self._sure is None or values.type != self._sure:
            self._settled()
            self._take(values)
            return
        self._waiting.append(values)
        self._waiting_bytes += values.get_total_buffer_size() + _BLOCK_BYTES
        if self._waiting_bytes >= max(_WAITING_BYTES, self.nbytes // 2):
            self._settled()

    def _take(self, values: pa.Array) -> None:
        rule, entries, sure = self.layout.rule, self._entries, None
        held = 0 if entries is None else len(entries.rows)
        step = (max(_STEP, held) // rule.width + 1) * rule.width
        for start in range(0, len(values), step):
            part = values.slice(start, step)
            new = rule.at(*self._place(entries)).entries(part, np.array([len(part)]))
            entries = rule.merged([new] if entries is None else [entries, new], self.layout.what)
            sure = values.type if entries.rows.schema == new.rows.schema else None
        self._entries, self._sure, self._waiting, self._waiting_bytes = entries, sure, [], 0

    def _place(self, entries: Entries | None) -> list[int]:
        """The task's partition, and how far this value and those beneath it have come."""
        own = 0 if entries is None else self.layout.rule.progress(entries)
        below = [] if self.base is None else self.base._place(self.base._settled())
        return [self.stamp % 2**32, own, *below]

    def _settled(self) -> Entries | None:
        if waiting := self._waiting:
            self._take(waiting[0] if len(waiting) == 1 else pa.concat_arrays(waiting))
        return self._entries

    def merge(self, other: Entries) -> None:
        """Take in another state."""
        if (own := self._settled()) is not None:
            other = self.layout.rule.merged([own, other], self.layout.what)
        self._entries, self._sure = other, None

    add = absorb = merge

    def entries(self) -> Entries:
        """The whole state."""
        rule, own = self.layout.rule, self._settled()
        if self.base is None:
            return own or rule.empty()
        below = self.base.entries()
        return below if own is None else rule.merged([below, own], self.layout.what)

    def snapshot(self) -> Any:
        """The result."""
        return self.layout.rule.value(self.entries())

    def overlay(self, store: Store) -> StatisticValue:
        return StatisticValue(self.layout, base=self)

    def changes(self, rows: int) -> Entries | None:
        return self._settled()

    def result(self) -> Entries | None:
        return self._settled()

    def copy(self) -> StatisticValue:
        return StatisticValue(self.layout, self.entries())

    def freeze(self) -> dict[str, Entries | None]:
        return {"entries": self._settled()}


# Whether Arrow takes a value, whatever others of its class are with it.
_FITS: dict[type, Check] = {
    int: part_check(np.dtype(np.int64)),
    str: text_check(str),
    Decimal: lambda x: x.is_finite() and x.adjusted() < 38 and x.as_tuple().exponent >= -38,
}


class StatisticBuffer(Buffer):
    """Single values for a statistic, which come as the key, and the items of short lists."""

    methods = (StatisticValue.accumulate,)

    def __init__(self, layout: StatisticLayout) -> None:
        super().__init__()
        self._layout, self._shape = layout, layout.rule.value_shape
        self._kinds = frozenset() if self._shape else layout.rule.singles

    def _is_single(self, value: Any) -> bool:
        kind = type(value)
        return (
            kind in self._kinds and kind is not dict and (kind not in _FITS or _FITS[kind](value))
        )

    def _is_row(self, row: dict[Any, Any]) -> bool:
        named = dict in self._kinds and set(map(type, row)) == {str}
        return named and all(map(self._is_single, row.values()))

    def offer(self, key: Any, value: ArrayLike) -> bool:
        if self._is_single(key):
            self.pending.append(key)
        elif isinstance(key, np.generic) and key.dtype.kind in "biuf":
            return type(item := key.item()) in self._kinds and self.offer(item, value)
        elif type(key) is list and len(key) <= SHORT_LIST and all(map(self._is_single, key)):
            self.pending += key
        elif type(key) is dict and self._is_row(key):
            self.pending.append(key.copy())
        elif type(key) is np.ndarray and key.shape == self._shape and self._is_short(key):
            self.pending.append(key.astype(np.float64))
        else:
            return False
        return True

    def _is_short(self, vector: Array) -> bool:
        return vector.dtype.kind == "f" and vector.ndim > 0 and vector.size <= 128

    def apply(self, target: StatisticValue, items: list[Any]) -> None:
        if self._shape:
            target.accumulate(self._layout.parse(np.array(items)))
            return
        kinds = set(map(type, items))
        for kind in sorted(kinds, key=str):
            alike = items if len(kinds) == 1 else [item for item in items if type(item) is kind]
            # Arrow would mix times that have a zone with those that have none.
            block = alike if kind in (dict, datetime.datetime) else whole(pa.array(alike))
            target.accumulate(self._layout.parse(block))
