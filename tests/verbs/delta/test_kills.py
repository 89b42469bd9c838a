"""Drivers that are killed during a commit to a Delta table leave rows and state that agree."""

import collections
import itertools
import random
from pathlib import Path

import pytest

import sparkflow as sf
from tests import LONG
from tests.files.stores.s3 import bucket, s3  # noqa: F401
from tests.verbs.delta import tables
from tests.verbs.write import ledger
from tests.verbs.write.test_kills import uri, victims  # noqa: F401

# The state is stored, then the manifest, and the files are copied into place. After the table's
# commit, the quarantine's files move, and what is no longer needed is deleted.
STAGES = ("state", "manifest", "copy", "commit", "moving", "vacuum")


class Trial:
    """A table, the writes that it has to hold, and the drivers that write to it."""

    def __init__(self, drivers, place, seed):
        self.drivers, self.out, self.bad = drivers, place("out"), place("bad")
        self.random, self.numbers, self.on_spark = random.Random(seed), itertools.count(), False
        self.held, self.turns, self.landed = set(), {}, collections.Counter()

    def _order(self, mode, batch_id, moment):
        number = next(self.numbers)
        options = {"number": number, "mode": mode, "batch_id": batch_id, "moment": moment}
        answer = self.drivers.order(
            "write", out=self.out, bad=self.bad, on_spark=self.on_spark, format="delta", **options
        )
        return answer, {number} | (self.held if mode == "append" else set())

    def _see(self, *allowed):
        """Each row's random points are in the state, and no others."""
        try:
            points = ledger.stored_points(self.out)
        except FileNotFoundError:
            points = {}
            assert not list(Path(self.out).glob("_delta_log/*.json"))
        rows = tables.rows(self.out) if points else []
        assert sorted((row["id"], row["points"]) for row in rows) == sorted(points.items())
        self.held = ledger.numbers_of(points)
        assert self.held in allowed

    def write(self, mode, batch_id=None, skips=False):
        """One that is left to finish, after which the quarantine has the other rows."""
        answer, new = self._order(mode, batch_id, {})
        assert answer == ["returned", "skipped" if skips else "written"]
        for stage, count in collections.Counter(self.drivers.stages()).items():
            steps = [0, *self.random.sample(range(1, count), count - 1)]
            self.turns.setdefault(stage, itertools.cycle(steps))
        self._see(self.held if skips else new)
        rows = tables.rows(self.out) + ledger.visible_rows(self.bad)
        expected = [id for number in sorted(self.held) for id in ledger.ids_of(number)]
        assert sorted(row["id"] for row in rows) == expected

    def kill(self, stage, mode, batch_id=None, waits=True):
        """True if it had committed. Unless it `waits`, the driver may get into the package."""
        steps = next(self.turns[stage]) if waits else 0
        _, new = self._order(mode, batch_id, {"stage": stage, "steps": steps, "waits": waits})
        self.drivers.kill(0 if waits else self.random.uniform(0, 0.001))
        landed = self.drivers.stages()[-1]
        is_before, is_after = landed in STAGES[:3], landed not in STAGES[:4]
        self._see(*[self.held] * (not is_after), *[new] * (not is_before))
        self.landed[landed, "new" if self.held == new else "old"] += 1
        return self.held == new

    def kill_and_go_on(self, stage, waits=True):
        """The next driver repeats a batch that had an id. A vacuum may come between the two."""
        mode = self.random.choice(["overwrite", "append", "append"])
        batch_id = f"batch {self.random.random()}" if mode == "append" else None
        committed = self.kill(stage, mode, batch_id, waits)
        if self.random.random() < 0.5:
            tables.vacuum(self.out)
        self.write(mode, batch_id, skips=committed and batch_id is not None)

    def report(self):
        """Where the kills landed, and which commit they left. `pytest -rP` shows it."""
        print(f"{self.landed.total()} kills:", dict(sorted(self.landed.items())))
        return {stage for stage, _ in self.landed}


@pytest.mark.timeout(1800 if LONG else 300)
def test_drivers_in_process_are_killed(victims, uri):  # noqa: F811
    (trial := Trial(victims, uri, seed=27)).write("error")
    stages, rounds = (("commit",), 1) if "://" in trial.out and not LONG else (STAGES, 4)
    for stage in stages * rounds:
        trial.kill_and_go_on(stage)
    for _ in range(2 * rounds):
        trial.kill_and_go_on("commit", waits=False)
    assert trial.report() >= set(stages)
    assert rounds == 1 or (trial.landed["commit", "old"] and trial.landed["commit", "new"])


@pytest.mark.parametrize("uri", ["disk"], indirect=True)
def test_the_first_write_to_a_folder_is_killed(victims, uri):  # noqa: F811
    (measured := Trial(victims, uri, seed=0)).write("error")
    for seed, stage in enumerate(["manifest", "copy", "commit", "commit", "commit"]):
        trial = Trial(victims, lambda name, seed=seed: uri(f"{seed}/{name}"), seed)
        trial.turns = measured.turns
        committed = trial.kill(stage, "error", waits=seed < 4)
        if list(Path(trial.out).glob("*/*.parquet")):  # which must not be taken for committed
            with pytest.raises(sf.SparkflowError, match="folder of a Delta table"):
                sf.write(ledger.table_of(0), trial.out, mode="append")
        trial.write("append" if committed else "error")


@pytest.mark.skipif(not LONG, reason="the tasks are those of any write, which other tests kill")
@pytest.mark.own_spark
@pytest.mark.timeout(1800)
@pytest.mark.parametrize("uri", ["disk"], indirect=True)
def test_spark_drivers_are_killed(no_spark, victims, uri):  # noqa: F811
    (trial := Trial(victims, uri, seed=30)).write("error")
    trial.on_spark = True
    for stage in STAGES * 4:
        trial.kill_and_go_on(stage)
    for _ in range(6):
        trial.kill_and_go_on("commit", waits=False)
    assert trial.report() >= set(STAGES)
