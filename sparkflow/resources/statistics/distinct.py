"""Distinct counts by HyperLogLog (Flajolet and others, 2007), with Ertl's estimator (2017).

An entry is a value's hash, whose first bits name a register. While at most a quarter of the
registers are in use every hash is kept, and the count is exact. After that each register keeps its
least hash, which has its longest run of zeros. Either way the state depends only on the set of
values, and not on their order or on how they were split.
"""

from __future__ import annotations

import datetime
import decimal
import math
from dataclasses import dataclass
from typing import ClassVar

import numpy as np
import pyarrow as pa

from sparkflow.arrays.arithmetic import Array, decimal_room
from sparkflow.arrays.keys import strings, xxhash
from sparkflow.resources.statistics import times
from sparkflow.resources.statistics.base import Entries, Statistic, present
from sparkflow.resources.statistics.inputs import numbers, wrong_type

_UNUSED = np.uint64(2**64 - 1)
_LEAST_BITS = 8


@dataclass(frozen=True)
class DistinctRule(Statistic):
    """Checkpoints hold these hashes, so how a value is hashed can never change."""

    error: float
    name = "distinct"
    singles = Statistic.singles | {str, bytes, datetime.date, datetime.datetime}
    saved_columns: ClassVar = {"hash": "int64"}

    @property
    def bits(self) -> int:
        """There are `2**bits` registers."""
        return max(math.ceil(2 * math.log2(1.04 / self.error)), _LEAST_BITS)

    @property
    def exact(self) -> int:
        """Up to how many values the count is exact."""
        return 1 << self.bits - 2

    def checked(self, values: pa.Array, what: str) -> pa.Array:
        kind = values.type
        if strings.is_text(kind) or strings.is_bytes(kind):
            return values.cast(strings.arrow_type(str if strings.is_text(kind) else bytes))
        if pa.types.is_decimal(kind):
            coded = values.dictionary_encode()
            with decimal_room():
                texts = list(map(_text, coded.dictionary.to_pylist()))
            return pa.array(texts, pa.large_string()).take(coded.indices)
        if times.is_time(kind) or pa.types.is_duration(kind):
            return times.ticks(times.whole_times(values, what))
        if pa.types.is_nested(kind) or pa.types.is_time(kind):
            raise wrong_type(kind, what, "numbers, strings, bytes, dates and timestamps")
        return values.cast(pa.int64(), safe=False) if kind == pa.uint64() else numbers(values, what)

    def entries(self, values: pa.Array, lengths: Array) -> Entries:
        values, lengths = present(values, lengths)
        words: Array | pa.Array = values
        if pa.types.is_floating(values.type):
            floats = values.to_numpy()
            with np.errstate(invalid="ignore"):
                integers = floats.astype(np.int64)
            whole = (integers == floats) & (floats < 2.0**63)
            words = np.where(whole, integers, floats.view(np.int64))
        elif pa.types.is_integer(values.type):
            words = values.to_numpy()
        return Entries.of(lengths, hash=xxhash.of_columns([words]).view(np.int64))

    def compact(self, entries: Entries) -> Entries:
        if (entries.lengths <= self.exact).any():
            entries = _without_repeats(entries)
        return entries.shortened(self.exact, self._thinned)

    def _registers(self, hashes: Array) -> Array:
        """The least hash of each register that is in use."""
        least, hashes = np.full(1 << self.bits, _UNUSED), hashes.view(np.uint64)
        np.minimum.at(least, (hashes >> np.uint64(64 - self.bits)).view(np.int64), hashes)
        return np.asarray(least[least != _UNUSED])

    def _thinned(self, entries: Entries) -> Entries:
        kept = self._registers(entries["hash"]).view(np.int64)
        if len(kept) <= self.exact:
            kept = np.sort(entries.rows.column("hash").unique().to_numpy())
        return Entries.of(np.array([len(kept)]), hash=kept)

    def results(self, entries: Entries) -> pa.Array:
        counts, starts, hashes = entries.lengths.astype(np.int64), entries.starts, entries["hash"]
        for group in entries.longer_than(self.exact):
            least = self._registers(hashes[starts[group] : starts[group] + counts[group]])
            if len(least) > self.exact:
                counts[group] = self._estimate(least)
        return pa.array(counts)

    def _estimate(self, least: Array) -> int:
        registers, width = 1 << self.bits, 64 - self.bits
        ranks = width + 1 - np.frexp((least & np.uint64((1 << width) - 1)).astype(float))[1]
        unused = 1 - len(least) / registers
        sigma = unused + sum(unused ** (2**n) * 2 ** (n - 1) for n in range(1, 12))
        total = registers * sigma + float(np.sum(0.5**ranks))
        return int(max(round(registers**2 / (2 * math.log(2)) / total), len(least)))


def _text(number: decimal.Decimal) -> str:
    return format(number.normalize(), "f")


def _without_repeats(entries: Entries) -> Entries:
    groups, hashes = entries.groups, entries["hash"]
    hashes = hashes[np.lexsort((hashes, groups))]
    first = np.ones(len(hashes), bool)
    first[1:] = (hashes[1:] != hashes[:-1]) | (groups[1:] != groups[:-1])
    return Entries.of(
        np.bincount(groups[first], minlength=len(entries.lengths)), hash=hashes[first]
    )
