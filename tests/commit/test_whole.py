"""Covering an input that cannot be pinned, on a cluster that repeats, cuts and deals anew."""

import itertools
import random
from dataclasses import replace

import pytest

from sparkflow.commit.actions import ActionLog, Run, last_attempts
from sparkflow.commit.choice import Choice
from sparkflow.commit.pieces import Fetched
from sparkflow.commit.receipts import content_of
from sparkflow.commit.whole import WholeCover
from sparkflow.errors import IncompleteError
from tests.commit.simulation import Cluster


class Unpinned(Cluster):
    """Every stage cuts the rows into its own number of partitions."""

    def __init__(self, seed, **options):
        super().__init__(seed, 6, 3, **options)
        self.serials, self.passes, self.reasons = itertools.count(), 0, []
        self.log = ActionLog("the map", [])

    def _tasks(self, *, direct=False):
        """A stage's receipts. Where it was retried, its later tasks read another deal."""
        self.count, stage = self.random.randint(1, 8), next(self.ids)
        dealt = self._deal()
        for index in range(self.count):
            if self._happens(0.3):
                dealt, _ = self._deal(), next(self.serials)
            receipt = self._call(stage, index, dealt[index], direct=direct)
            yield replace(receipt, task=(index, next(self.serials)))

    def act(self, kind):
        if kind != "limit":
            self.log.saw_input(self.content())
        receipts = list(self._tasks())
        if kind == "limit":
            receipts = receipts[: self.random.randrange(len(receipts))]
        if kind == "sort":
            receipts += self._tasks()
        if kind == "product":
            receipts += [replace(r, task=(r.task[0] + 100, r.task[1])) for r in receipts]
        self.random.shuffle(receipts)
        self.log.add_run(Run(last_attempts(receipts), peek=kind == "limit"))

    def reduce(self, **options):
        cover = WholeCover(self.log, self, self, Choice("the map", **options))
        return cover.collect()["r"]

    def content(self):
        return len(self.weights), sum(self.weights)

    def run_all(self):
        self.passes += 1
        receipts = list(self._tasks(direct=True))
        return Fetched(receipts, {"r": content_of(receipts)[1]})

    def falling_back(self, reason, repeated, *, silenced):
        self.reasons.append(reason)


def test_whatever_happened_each_row_counts_once_or_reduce_raises():
    outcomes = []
    for seed in range(400):
        cluster, chance = Unpinned(seed), random.Random(seed)
        for kind in chance.choices(["write", "limit", "sort", "product"], k=chance.randrange(4)):
            cluster.act(kind)
        cluster.lose(chance.choice([0, 0, 0.4]))
        try:
            assert cluster.reduce() == sum(cluster.weights), seed
        except IncompleteError:
            continue
        assert len(cluster.reasons) == bool(cluster.passes)
        outcomes.append(cluster.passes)
    assert len(outcomes) > 390 and {0, 1, 2} <= set(outcomes)


def test_a_write_outlasts_any_number_of_shows():
    cluster = Unpinned(1, trouble=0)
    for kind in ["write"] + 20 * ["limit"]:
        cluster.act(kind)
    assert cluster.reduce(recompute=False) == sum(cluster.weights)


def test_as_many_rows_are_not_enough():
    cluster = Unpinned(1, trouble=0)
    cluster.act("write")
    cluster.weights[0] += 1
    cluster.act("write")
    with pytest.raises(IncompleteError, match="changed between runs"):
        cluster.reduce()
    assert cluster.reduce(run="last") == sum(cluster.weights) == cluster.reduce(run="first") + 1
