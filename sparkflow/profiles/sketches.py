"""The statistics that a profile keeps of some values, each under its name.

A block is sorted or counted once, and every statistic is made from that. The settings here are
part of the stored format.
"""

from __future__ import annotations

import hashlib
from dataclasses import dataclass
from typing import TypeAlias

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from sparkflow.arrays.arithmetic import Array
from sparkflow.resources.statistics.base import Entries, Statistic
from sparkflow.resources.statistics.distinct import DistinctRule
from sparkflow.resources.statistics.moments import MomentsRule
from sparkflow.resources.statistics.quantiles import QuantilesRule
from sparkflow.resources.statistics.topk import TopKRule

Sketches: TypeAlias = dict[str, Entries]

LENGTHS = "lengths."  # starts the names of those that are of the values' lengths
LONGEST = 256  # bytes of a value that are kept. A digest stands for the rest.


@dataclass(frozen=True)
class TallyRule(DistinctRule):
    """`Distinct` for one group, which also counts the values whose hashes it keeps.

    A hash that is the least of its register was so in every part that had it. So the counts are
    exact, and two tallies share a fair sample of their different values.
    """

    def counted(self, keys: pa.Array, counts: Array) -> Entries:
        """The compact state of some different keys, which occur so often."""
        lengths = np.array([len(keys)])
        return self.compact(Entries.of(lengths, hash=self.hashes(keys), count=counts))

    def hashes(self, keys: pa.Array) -> Array:
        """The hash of each key."""
        return self.entries(self.checked(keys, ""), np.array([len(keys)]))["hash"]

    def compact(self, entries: Entries) -> Entries:
        kept = super().compact(Entries.of(entries.lengths, hash=entries["hash"]))["hash"]
        return Entries.of(np.array([len(kept)]), hash=kept, count=counts_of(kept, entries))


def counts_of(hashes: Array, entries: Entries) -> Array:
    """How often each of some different hashes occurs, by the columns `hash` and `count`."""
    places = pc.index_in(entries.rows.column("hash"), pa.array(hashes)).fill_null(len(hashes))
    counts = np.zeros(len(hashes) + 1, np.int64)
    np.add.at(counts, places.to_numpy(), entries["count"])
    return counts[:-1]


MOMENTS = MomentsRule(())
QUANTILES = QuantilesRule((0.01, 0.05, 0.1, 0.25, 0.5, 0.75, 0.9, 0.95, 0.99), 0.002)
DISTINCT, TALLY = DistinctRule(0.01), TallyRule(0.01)
_FIXED = {"moments": MOMENTS, "quantiles": QUANTILES, "distinct": DISTINCT, "tally": TALLY}


def top_rule(top_k: int) -> TopKRule:
    """The rule of the sketch `top`."""
    return TopKRule(top_k, max(100 * top_k, 1000))


def rule_of(name: str, top: TopKRule) -> Statistic:
    """The rule of a sketch."""
    return _FIXED.get(name.removeprefix(LENGTHS), top)


def of_order(ordered: Array) -> Sketches:
    """The moments and quantiles of numbers without NaN."""
    values, lengths = pa.array(ordered), np.array([len(ordered)])
    return {
        "moments": MOMENTS.entries(values, lengths),
        "quantiles": QUANTILES.compact(QUANTILES.entries(values, lengths)),
    }


def of_numbers(numbers: Array, top: TopKRule, *, tallied: bool = False) -> Sketches:
    """All the sketches of int64 or float64 numbers without NaN."""
    ordered = np.sort(numbers)
    ordered += 0  # -0.0 is 0.0
    is_first = np.ones(len(ordered), bool)
    np.not_equal(ordered[1:], ordered[:-1], out=is_first[1:])
    firsts = np.flatnonzero(is_first)
    keys, counts = pa.array(ordered[firsts]), np.diff(firsts, append=len(ordered))
    return of_order(ordered) | of_counts(keys, counts, top, tallied=tallied)


def of_counts(keys: pa.Array, counts: Array, top: TopKRule, *, tallied: bool) -> Sketches:
    """How many different values there are and the most frequent, from how often each occurs."""
    frequent = {"top": top.counted(keys, counts)}
    if tallied:
        return frequent | {"tally": TALLY.counted(keys, counts)}
    hashes = DISTINCT.entries(DISTINCT.checked(keys, ""), np.array([len(keys)]))
    return frequent | {"distinct": DISTINCT.compact(hashes)}


def of_lengths(lengths: Array, top: TopKRule, *, tallied: bool) -> Sketches:
    """The sketches of the values' lengths."""
    found = of_numbers(lengths.astype(np.int64), top, tallied=tallied)
    return {LENGTHS + name: entries for name, entries in found.items()}


def value_counts(values: pa.Array) -> tuple[pa.Array, Array]:
    """The different values of a column without nulls, and how often each occurs."""
    keys, counts = values.value_counts().flatten()
    return keys, counts.to_numpy()


def shortened(keys: pa.Array) -> pa.Array:
    """Strings or bytes as bytes, with the long ones cut, and still different."""
    keys = keys.cast(pa.binary())
    is_long = pc.greater(pc.binary_length(keys), LONGEST)
    if not is_long.true_count:
        return keys
    wholes = (key.as_py() for key in keys.filter(is_long))
    cut = [whole[:LONGEST] + hashlib.sha256(whole).digest()[:16] for whole in wholes]
    short: pa.Array = pc.replace_with_mask(keys, is_long, pa.array(cut, pa.binary()))
    return short
