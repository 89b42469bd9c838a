"""Which files of a version may have rows that pass some filters, by what its log says of them."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from sparkflow.arrays.arithmetic import Array
from sparkflow.engines.spark.parquet.conditions import Condition
from sparkflow.engines.spark.parquet.filters import Comparison
from sparkflow.files.delta.snapshot import Snapshot

_PREFIX = 32  # characters of a string's bound that every writer keeps
_ENDINGS = "\x7f\ufffd\U0010ffff"  # which writers put after a string that they have cut short
_MILLISECOND = 1000  # to which they round timestamps down


def chosen(snapshot: Snapshot, alternatives: Sequence[Sequence[Comparison]]) -> Array:
    """The places of those files among the snapshot's."""
    wanted = np.zeros(len(snapshot.files), bool)
    for comparisons in alternatives:
        left, keys = np.flatnonzero(~wanted), snapshot.terms.partition_by
        conditions = [each.condition for each in comparisons if each.condition is not None]
        for condition in sorted(conditions, key=lambda each: each.field.name not in keys):
            test = _by_value if condition.field.name in keys else _by_bounds
            left = left[test(snapshot, condition, left)] if len(left) else left
        wanted[left] = True
    return np.flatnonzero(wanted)


def _by_value(snapshot: Snapshot, condition: Condition, files: Array) -> Array:
    values = snapshot.column("partition", condition.field.name)
    assert values is not None
    passed: Array = condition.passes(values.take(files)).to_numpy(zero_copy_only=False)
    return passed


def _by_bounds(snapshot: Snapshot, condition: Condition, files: Array) -> Array:
    """Writers have rounded the bounds of decimals, so those are not used."""
    low, high = (snapshot.column(side, condition.field.name) for side in ("min", "max"))
    if low is None or high is None or pa.types.is_decimal(low.type):
        return np.ones(len(files), bool)
    pairs = zip(_raw(low.take(files), upper=False), _raw(high.take(files), upper=True), strict=True)
    return np.array([None in pair or not condition.rules_out(pair) for pair in pairs], bool)


def _raw(bounds: pa.Array, *, upper: bool) -> list[Any]:
    """As a footer would give them, and wide enough for what any writer has rounded away."""
    if pa.types.is_temporal(bounds.type):
        slack = _MILLISECOND * pa.types.is_timestamp(bounds.type) * (1 if upper else -1)
        ticks = bounds.view(pa.int32() if pa.types.is_date(bounds.type) else pa.int64())
        return [each if each is None else each + slack for each in ticks.to_pylist()]
    return [_bytes(each, upper) if isinstance(each, str) else each for each in bounds.to_pylist()]


def _bytes(text: str, upper: bool) -> bytes:
    return text.rstrip(_ENDINGS)[:_PREFIX].encode() + b"\xff" * upper
