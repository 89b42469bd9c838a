"""Where the buckets of `Bucketize` start."""

from __future__ import annotations

import heapq
import itertools

import numpy as np

from sparkflow.arrays.arithmetic import Array


def firsts(weights: Array, buckets: int) -> list[int]:
    """The place of each bucket's first value, among different values that occur so often.

    A value that would fill a bucket has one of its own, and the runs between share the others.
    """
    if len(weights) <= buckets:
        return list(range(len(weights)))
    if buckets == 1:
        return [0]
    common = _common(weights, buckets)
    if not len(common):
        reached = np.cumsum(weights)
        shares = [int(reached[-1]) * n // buckets for n in range(buckets)]
        return np.unique(np.searchsorted(reached, shares, side="right")).tolist()  # type: ignore[no-any-return]
    starts = np.setdiff1d([0, *common, *(common + 1)], [len(weights)]).tolist()
    if len(starts) >= buckets:
        return _joined(starts, weights, buckets)
    runs = [weights[start:end] for start, end in itertools.pairwise([*starts, len(weights)])]
    dealt = zip(starts, runs, _dealt(runs, buckets), strict=True)
    return [start + first for start, run, count in dealt for first in firsts(run, count)]


def _common(weights: Array, buckets: int) -> Array:
    """The values that each have an equal share, or more, of what the heavier ones leave."""
    order = np.argsort(-weights, kind="stable")[:buckets]
    left = weights.sum() - np.cumsum(weights[order]) + weights[order]
    fills = weights[order] >= left / (buckets - np.arange(buckets))
    return np.sort(order[np.logical_and.accumulate(fills)])


def _joined(starts: list[int], weights: Array, buckets: int) -> list[int]:
    """Runs that are too many. The two lightest neighbours join, until they are few enough."""
    kept, sums = np.array(starts), np.add.reduceat(weights, starts)
    while len(kept) > buckets:
        place = int(np.argmin(sums[:-1] + sums[1:]))
        sums[place] += sums[place + 1]
        kept, sums = np.delete(kept, place + 1), np.delete(sums, place + 1)
    return kept.tolist()  # type: ignore[no-any-return]


def _dealt(runs: list[Array], buckets: int) -> list[int]:
    """How many buckets each run gets. The next always goes to the run whose buckets are fullest."""
    counts, sums = [1] * len(runs), [float(run.sum()) for run in runs]
    fullest = sorted((-sums[place], place) for place, run in enumerate(runs) if len(run) > 1)
    for _ in range(buckets - len(runs)):
        _, place = heapq.heappop(fullest)
        counts[place] += 1
        if counts[place] < len(runs[place]):
            heapq.heappush(fullest, (-sums[place] / counts[place], place))
    return counts
