"""The bars of a column's histogram, from its sketch of quantiles."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from sparkflow.arrays.arithmetic import Array
from sparkflow.resources.statistics.base import Entries
from sparkflow.resources.statistics.quantiles import distribution

_BARS = 32


@dataclass(frozen=True)
class Histogram:
    """Bars of equal width. The outer ones also have any values past the `ends`."""

    shares: Array
    ends: Array  # two of the values
    is_open: tuple[bool, bool]  # whether there are values past each end


def histogram(quantiles: Entries) -> Histogram | None:
    """None if no value is finite."""
    values, weights = distribution(quantiles)
    finite = np.flatnonzero(np.isfinite(values))
    if not len(finite):
        return None
    halves = values / 2  # whose differences cannot overflow
    first, last = finite[0], finite[-1]
    # A few outliers would squeeze all the other values into one bar.
    inner = np.searchsorted(np.cumsum(weights) / weights.sum(), [0.005, 0.995]).clip(first, last)
    if 0 < (span := halves[inner[1]] - halves[inner[0]]) < (halves[last] - halves[first]) / 2:
        first = inner[0] if halves[inner[0]] - halves[first] > span / 2 else first
        last = inner[1] if halves[last] - halves[inner[1]] > span / 2 else last
    kept = values.clip(values[first], values[last])
    if _are_whole(kept):  # every bar has to cover as many integers as the others
        steps = (kept.astype(np.int64) - int(values[first])).view(np.uint64)
        places = steps // np.uint64(int(steps[-1]) // _BARS + 1)
    else:
        steps = kept / 2 - halves[first]
        places = np.minimum(steps / (steps[-1] or 1) * _BARS, _BARS - 1)
    shares = np.bincount(places.astype(np.intp), weights) / weights.sum()
    return Histogram(shares, values[[first, last]], (bool(first), bool(last < len(values) - 1)))


def _are_whole(values: Array) -> bool:
    is_float = values.dtype.kind == "f"
    return not is_float or bool((np.abs(values) < 2**53).all() and (values % 1 == 0).all())
