"""How many rounds `Cluster.fetch` makes for each errand, when rounds miss executors."""

from dataclasses import replace

import pyarrow as pa
import pytest

import sparkflow as sf
from sparkflow.commit.errands import ROUNDS
from sparkflow.commit.partials import Found, WantedPartials
from sparkflow.commit.pieces import Fetched, Total
from sparkflow.commit.receipts import Receipt
from sparkflow.engines.local.cluster import LocalCluster
from sparkflow.engines.ownership import frame_of
from tests.commit.simulation import Adding


class Scripted(LocalCluster):
    """Each round takes a second, and reaches the executors whose letters the script has next."""

    def __init__(self, script, executors):
        super().__init__()
        self.script, self.executors, self.rounds = iter(script), executors, 0

    def now(self):
        return self.rounds

    def _reached(self):
        self.rounds += 1
        return next(self.script, "")

    def visit(self, work, layouts, shards, attempt, title):
        return Fetched([(name, attempt) for name in self._reached()], {}, self.executors)

    def ask_for_partials(self, wanted, attempt):
        notes = [
            Found(name, tuple(call.call for call in wanted if call.executor == name))
            for name in self._reached()
        ]
        return Fetched(notes, {"r": sum(sum(note.calls) for note in notes)}, self.executors)


@pytest.mark.parametrize(
    ("script", "executors", "rounds", "results"),
    [
        (["ab"], 2, 1, {"a": 0, "b": 0}),
        (["a", "a", "b"], 2, 3, {"a": 1, "b": 2}),
        (["a"], 2, ROUNDS, {"a": 0}),
        (["a", "b"], 0, 1, {"a": 0}),
    ],
)
def test_a_poll_ends_when_every_executor_has_answered(script, executors, rounds, results):
    cluster = Scripted(script, executors)
    assert (cluster.poll(str, "a poll"), cluster.rounds) == (results, rounds)


def test_a_poll_runs_its_work_on_the_executor():
    ((executor, result),) = LocalCluster().poll(lambda site: site.folder.executor, "a poll").items()
    assert result == executor


@pytest.mark.parametrize(
    ("script", "executors", "seconds", "rounds", "total"),
    [
        pytest.param(["ab"], 3, 0, 1, 11, id="nobody else has any"),
        pytest.param(["ac"], 2, 99, 1, 1, id="its executor was replaced"),
        pytest.param(["a", "b"], 0, 0, 2, 11, id="the executors are not counted"),
        pytest.param(["aab", "ab"], 2, 0, 2, 11, id="an answer came twice"),
        pytest.param(["a"], 2, 0, ROUNDS, 1, id="it is quick to compute"),
        pytest.param(["a"], 2, 9.5, 10, 1, id="it is slow to compute"),
    ],
)
def test_partials_are_asked_for_while_that_pays(script, executors, seconds, rounds, total):
    cluster, merged = Scripted(script, executors), Total({"r": Adding()})
    wanted = {
        call: Receipt(0, call, 0, call=call, executor=name, seconds=seconds)
        for call, name in [(1, "a"), (10, "b")]
    }
    cluster.fetch(WantedPartials(cluster, wanted, merged))
    assert (cluster.rounds, merged.result()["r"], sum(wanted)) == (rounds, total, 11 - total)


@pytest.mark.parametrize(
    ("misses", "alive", "rounds", "lost"),
    [(2, 0, 3, False), (3, 0, 3, True), (7, 1, 8, False), (8, 1, 8, True)],
)
def test_an_executors_copy_is_asked_for_again(monkeypatch, misses, alive, rounds, lost):
    total, table = sf.Variable(0, merge="sum", scope="executor"), pa.table({"x": [1, 2, 3]})
    mapped = sf.map_rows(lambda x: total.accumulate(x), table, schema="")
    cluster, attempts = frame_of(table).cluster, []

    def visit(work, layouts, shards, attempt, title, real=cluster.visit):
        attempts.append(attempt)
        fetched = Fetched() if attempt < misses else real(work, layouts, shards, attempt, title)
        return replace(fetched, executors=alive)

    with monkeypatch.context() as patch:
        patch.setattr(cluster, "visit", visit)
        if lost:
            with pytest.raises(sf.StateLostError, match="allow_lost"):
                sf.reduce(total, mapped)
        else:
            sf.reduce(total, mapped)
    assert attempts == list(range(rounds))
    assert sf.reduce(total, mapped) == 6
