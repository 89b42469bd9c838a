"""A statistic that is defined in this one file works wherever a statistic does."""

from dataclasses import dataclass
from typing import ClassVar

import numpy as np
import pyarrow as pa
import pytest

import sparkflow as sf
from sparkflow.resources.handle import label
from sparkflow.resources.statistics.base import Entries, Statistic, present
from sparkflow.resources.statistics.handles import StatisticHandle
from sparkflow.resources.statistics.inputs import numbers


@dataclass(frozen=True)
class SmallestRule(Statistic):
    """A group's entries are its `k` smallest values, in order."""

    k: int
    name = "smallest"
    saved_columns: ClassVar = {"value": None}

    def checked(self, values, what):
        return numbers(values, what)

    def entries(self, values, lengths):
        values, lengths = present(values, lengths)
        return Entries.of(lengths, value=values)

    def compact(self, entries):
        values, groups = entries["value"], entries.groups
        ordered = values[np.lexsort((values, groups))]
        ranks = np.arange(len(values)) - entries.starts[groups]
        return Entries.of(np.minimum(entries.lengths, self.k), value=ordered[ranks < self.k])

    def results(self, entries):
        offsets = pa.array(np.append(0, np.cumsum(entries.lengths)), pa.int32())
        return pa.ListArray.from_arrays(offsets, entries.rows.column("value"))


class Smallest(StatisticHandle[list]):
    """The `k` smallest values, with their repeats."""

    _saved_arguments: ClassVar = {"k": int}

    def __init__(self, k, *, name=None):
        self._start("Smallest", name, label("Smallest", name), SmallestRule(k))


ROWS = [(n % 3, None if n % 7 == 0 else n * 37 % 101 - 50) for n in range(200)] + [(3, None)]


def smallest(rows):
    return sorted(x for _, x in rows if x is not None)[:5]


@pytest.mark.contract
def test_in_a_map_in_aggregate_and_in_reduce_blocks(engine):
    frame, least = engine.frame("k long, x long", ROWS), Smallest(5)
    least.accumulate(-99)

    by_key = engine.rows(sf.aggregate({"x": least}, frame, "k"))
    assert dict(by_key) == {k: smallest(row for row in ROWS if row[0] == k) for k in range(4)}
    assert sf.reduce_blocks({"x": least}, frame) == {"x": smallest(ROWS)}

    mapped = sf.map_rows(lambda x: least.accumulate(x), frame, schema="")
    assert sf.reduce(least, mapped) == smallest([*ROWS, (0, -99)])


def test_with_no_values(local):
    assert Smallest(2).value == []
    assert sf.reduce_blocks({"id": Smallest(2)}, local.range(0)) == {"id": []}


def test_in_a_checkpoint(tmp_path):
    least = Smallest(3)
    least.accumulate([4.5, None, -1, 9, 7])
    path = sf.Checkpoint(least=least).save(tmp_path / "saved")
    loaded = sf.load(path)["least"]
    loaded.accumulate(5)
    assert (type(loaded), loaded.value) == (Smallest, [-1, 4.5, 5])
    with pytest.raises(sf.SparkflowError, match="saved with k 3"):
        sf.Checkpoint(least=Smallest(2)).restore(path)
