"""How far the values of a column are from those of another, from 0 to 1."""

from __future__ import annotations

import math

import numpy as np
import pyarrow as pa

from sparkflow.arrays.arithmetic import Array
from sparkflow.profiles.kinds import VOID, of_lengths
from sparkflow.profiles.sketches import TALLY, Sketches, counts_of
from sparkflow.profiles.summaries import Summary
from sparkflow.resources.statistics.base import Entries
from sparkflow.resources.statistics.quantiles import ranks_of_one


def distance(a: Summary, b: Summary) -> float:
    """NaN if they cannot be compared. If only one has values, they are as far apart as can be."""
    families = {each.kind.family for each in (a, b) if each.kind != VOID}
    if len(families) > 1 or "" in families:
        return math.nan
    if not (a.count and b.count):
        return float(bool(a.count or b.count))
    if "quantiles" in a.sketches:
        return _kolmogorov_smirnov(a.sketches["quantiles"], b.sketches["quantiles"])
    ours, theirs = (s if "tally" in s else of_lengths(s) for s in (a.sketches, b.sketches))
    return _total_variation(ours, a.count, theirs, b.count)


def _kolmogorov_smirnov(a: Entries, b: Entries) -> float:
    points = np.concatenate([a["value"], b["value"]])
    return float(np.abs(ranks_of_one(a, points) - ranks_of_one(b, points)).max())


def _total_variation(a: Sketches, a_count: int, b: Sketches, b_count: int) -> float:
    """Frequent values count by `top`, and the tallies' common sample stands for all the others."""
    tallies, totals = [a["tally"], b["tally"]], [a_count, b_count]
    if all(tally["count"].sum() == total for tally, total in zip(tallies, totals, strict=True)):
        hashes = np.union1d(*(tally["hash"] for tally in tallies))  # each has all its values
        shares = [counts_of(hashes, t) / total for t, total in zip(tallies, totals, strict=True)]
    else:
        tops = [_hashed(a["top"]), _hashed(b["top"])]
        frequent = np.union1d(*(top["hash"][top["count"] > top["error"].sum()] for top in tops))
        sample = np.setdiff1d(TALLY.merged(tallies, "")["hash"], frequent)
        shares = [
            _shares(counts_of(frequent, top), counts_of(sample, tally), total, side)
            for side, (top, tally, total) in enumerate(zip(tops, tallies, totals, strict=True))
        ]
    return min(float(np.abs(shares[0] - shares[1]).sum() / 2), 1.0)


def _hashed(top: Entries) -> Entries:
    hashes = pa.array(TALLY.hashes(top.rows.column("key")))
    return Entries(top.rows.append_column("hash", hashes), top.lengths)


def _shares(frequent: Array, sampled: Array, total: int, side: int) -> Array:
    """They add up to 1. A rest that the sample has missed is taken for values of one side alone."""
    rest, missed = total - frequent.sum(), np.zeros(2)
    missed[side] = 0 if sampled.any() else rest
    return np.concatenate([frequent, sampled * (rest / max(sampled.sum(), 1)), missed]) / total
