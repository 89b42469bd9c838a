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
    """Half the sum of the differences between the values' shares.

    `top` proves a part of each frequent value to be common to both sides, and a part to differ.
    Only the rest is estimated, from the tallies' common sample, so no one value weighs much there.
    """
    tallies, totals = [a["tally"], b["tally"]], np.array([[a_count], [b_count]])

    def shares(hashes: Array, sides: list[Entries]) -> Array:
        return np.asarray([counts_of(hashes, side) for side in sides] / totals)

    if [tally["count"].sum() for tally in tallies] == [a_count, b_count]:  # they have every value
        exact = shares(np.union1d(*(tally["hash"] for tally in tallies)), tallies)
        return min(float(np.abs(exact[0] - exact[1]).sum() / 2), 1.0)
    tops = [_hashed(a["top"]), _hashed(b["top"])]
    errors = np.array([[top["error"].sum()] for top in tops]) / totals

    def proved(hashes: Array) -> tuple[float, float]:
        least = shares(hashes, tops)
        return 2 * least.min(axis=0).sum(), np.maximum(least - (least + errors)[::-1], 0).sum()

    common, different = proved(np.union1d(*(top["hash"] for top in tops)))
    sample = TALLY.merged(tallies, "")["hash"]
    sampled, (sampled_common, sampled_different) = shares(sample, tallies), proved(sample)
    rest = sampled.sum() - sampled_common - sampled_different
    differing = np.abs(sampled[0] - sampled[1]).sum() - sampled_different
    estimated = (2 - common - different) * differing / rest if rest > 1e-15 else 0
    return float(np.clip((different + estimated) / 2, 0, 1))


def _hashed(top: Entries) -> Entries:
    hashes = pa.array(TALLY.hashes(top.rows.column("key")))
    return Entries(top.rows.append_column("hash", hashes), top.lengths)
