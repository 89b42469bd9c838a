"""Sets of row numbers, as sorted ranges that neither overlap nor touch."""

from __future__ import annotations

import bisect
from collections.abc import Iterable

Range = tuple[int, int]  # the first row, and the one after the last
Ranges = tuple[Range, ...]


def union(ranges: Iterable[Range]) -> Ranges:
    """The rows that are in any of some ranges."""
    joined: list[Range] = []
    for start, stop in sorted(ranges):
        if joined and start <= joined[-1][1]:
            joined[-1] = joined[-1][0], max(stop, joined[-1][1])
        elif start < stop:
            joined.append((start, stop))
    return tuple(joined)


def within(ranges: Ranges, start: int, stop: int) -> Ranges:
    """Those of the rows that are from `start` and before `stop`."""
    first = bisect.bisect_right(ranges, start, key=lambda each: each[1])
    last = bisect.bisect_left(ranges, stop, key=lambda each: each[0])
    return union((max(a, start), min(b, stop)) for a, b in ranges[first:last])


def others(ranges: Ranges, rows: int) -> Ranges:
    """The other rows of a file that has so many."""
    edges = [0, *(edge for each in ranges for edge in each), rows]
    return union(zip(edges[::2], edges[1::2], strict=True))


def size(ranges: Iterable[Range]) -> int:
    """How many rows they are."""
    return sum(stop - start for start, stop in ranges)
