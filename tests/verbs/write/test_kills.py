"""Drivers that are killed during a write leave the old commit or the new, and the next succeeds."""

import collections
import contextlib
import itertools
import random
from unittest import mock

import pytest

import sparkflow as sf
from sparkflow.engines.spark.parquet import outputs
from tests import LONG
from tests.files.stores.s3 import bucket, s3  # noqa: F401
from tests.verbs.write import ledger
from tests.verbs.write.moments import STAGES
from tests.verbs.write.victim import Victims


class Trial:
    """An output, what it has to hold, and the drivers that write to it."""

    def __init__(self, victims, uri, seed, reader=None):
        self.victims, self.out, self.bad = victims, uri("out"), uri("bad")
        self.random, self.reader, self.on_spark = random.Random(seed), reader, False
        self.numbers = itertools.count()
        self.held, self.committed = set(), set()  # the writes in the output, now and ever
        self.points = {}  # the state, as it was last seen
        self.failed = []  # the ids in the quarantine, for each commit that was seen
        self.steps = {}  # in each stage, by mode
        self.landed = collections.Counter()

    def fill(self):
        """Write in each mode, and so learn how long the stages are."""
        for mode in ("error", "overwrite", "append"):  # no later write has fewer steps
            self.write(mode)
            steps = collections.Counter(self.victims.stages())
            self.steps[mode] = steps | collections.Counter(repair=6)

    def _order(self, mode, batch_id, moment):
        number = next(self.numbers)
        options = {"number": number, "mode": mode, "batch_id": batch_id, "moment": moment}
        answer = self.victims.order(
            "write", out=self.out, bad=self.bad, on_spark=self.on_spark, **options
        )
        return answer, {number} | (self.held if mode == "append" else set())

    def write(self, mode, batch_id=None, skips=False):
        """A write that is left to finish. All that the dead ones left has to go."""
        answer, new = self._order(mode, batch_id, {})
        assert answer == ["returned", "skipped" if skips else "written"]
        self._see_state(self.held if skips else new)
        ledger.assert_holds(self.out, self.bad, self.held)
        if not skips:
            for uri in (self.out, self.bad):
                ledger.assert_tidy(uri)

    def kill(self, stage, mode, batch_id=None, waits=True):
        """Kill a write at a random step of a stage, or soon after. True if it had committed."""
        steps = ledger.ROWS if self.on_spark and stage == "tasks" else self.steps[mode][stage]
        moment = {"stage": stage, "steps": self.random.randrange(steps), "waits": waits}
        _, new = self._order(mode, batch_id, moment)
        self.victims.kill(0 if waits else self.random.uniform(0, 0.002))
        landed = ["repair", *self.victims.stages()][-1]
        allowed = {"repair": [self.held], "tasks": [self.held], "state": [self.held]}
        self._see_state(*allowed.get(landed, [self.held, new] if landed == "manifest" else [new]))
        self.landed[landed, "new" if self.held == new else "old"] += 1
        for uri in (self.out, self.bad):
            ids = [row["id"] for row in ledger.visible_rows(uri)]
            assert ledger.numbers_of(ids) <= self.committed and len(set(ids)) == len(ids)
        if self.reader is not None:
            self._read_with_spark(whole=landed in ("tasks", "state", "vacuum", "returned"))
        return self.held == new

    def _see_state(self, *allowed):
        try:
            points = ledger.stored_points(self.out)
        except sf.SparkflowError:
            if self.committed:
                raise
            points = {}
        held = ledger.numbers_of(points)
        assert held in allowed
        kept = {id: won for id, won in self.points.items() if id // ledger.ROWS in held}
        assert kept == {id: won for id, won in points.items() if id // ledger.ROWS in self.held}
        self.points, self.held, self.committed = points, held, self.committed | held
        self.failed.append(
            [id for n in sorted(held) for id in ledger.ids_of(n) if id not in points]
        )

    def _read_with_spark(self, whole):
        """Each folder gives one commit, or raises unless it is `whole`. The quarantine may lag."""
        refusals = [] if whole else [sf.SparkflowError]
        with mock.patch.object(outputs, "_PAUSES", ()):  # no writer is worth waiting for
            with contextlib.suppress(*refusals):
                rows = sf.read_parquet(self.reader, self.out).select("id", "points").collect()
                assert sorted(map(tuple, rows)) == sorted(self.points.items())
            with contextlib.suppress(*refusals):
                ids = sorted(row.id for row in sf.read_parquet(self.reader, self.bad).collect())
                assert ids in self.failed[-1 if whole else -3 :]

    def kill_and_go_on(self, stage, waits=True):
        """One kill, and the next driver's write. That one repeats a batch that had an id."""
        modes = ["overwrite"] if stage == "deleting" else ["overwrite", "append", "append"]
        mode, batch_id = self.random.choice(modes), None
        if mode == "append" and self.random.random() < 0.5:
            batch_id = f"batch {self.random.random()}"
        if stage == "repair":  # it needs a commit that was cut short
            self.kill("moving", self.random.choice(modes))
        committed = self.kill(stage, mode, batch_id, waits)
        if batch_id is not None:
            self.write("append", batch_id, skips=committed)
        if batch_id is None or committed:
            self.write(self.random.choice(["overwrite", "append", "append"]))

    def report(self):
        """Where the kills landed, and which commit they left. `pytest -rP` shows it."""
        print(f"{self.landed.total()} kills:", dict(sorted(self.landed.items())))
        return {stage for stage, _ in self.landed}


@pytest.fixture(params=["disk", pytest.param("s3", marks=pytest.mark.once)])
def uri(request, tmp_path):
    """Names a place on each kind of store."""
    on_disk = request.param == "disk"
    return (lambda name: str(tmp_path / name)) if on_disk else request.getfixturevalue("bucket").uri


@pytest.fixture
def victims(uri, tmp_path):
    """They start after the store, whose settings they inherit."""
    with contextlib.closing(Victims(tmp_path / "scratch")) as started:
        yield started


@pytest.mark.timeout(1800 if LONG else 300)
def test_drivers_in_process_are_killed(victims, uri):
    trial = Trial(victims, uri, seed=25)
    trial.fill()
    stages, rounds = STAGES, 12 if LONG else 3
    if "://" in trial.out and not LONG:  # each write there takes a second
        stages, rounds = ("moving",), 1
    for round, stage in itertools.product(range(rounds), stages):
        trial.kill_and_go_on(stage, waits=round % 3 < 2)
    assert trial.report() >= set(stages)


@pytest.mark.parametrize("uri", ["disk", *["s3"] * LONG], indirect=True)
def test_the_first_write_to_a_folder_is_killed(victims, uri):
    (measured := Trial(victims, uri, seed=0)).fill()
    for seed, stage in enumerate(["tasks", "state", "manifest", "manifest", "moving"]):
        trial = Trial(victims, lambda name, seed=seed: uri(f"{seed}/{name}"), seed)
        trial.steps = measured.steps
        trial.write("append" if trial.kill(stage, "error") else "error")
        assert trial.report() == {stage}


@pytest.mark.parametrize("uri", ["disk"], indirect=True)
def test_read_parquet_gives_a_whole_commit_or_raises(victims, uri, spark):
    trial = Trial(victims, uri, seed=1, reader=spark)
    trial.fill()
    stages = STAGES * 3 if LONG else ("deleting", "vacuum")
    for stage in stages:
        trial.kill_and_go_on(stage)
    assert trial.report() >= set(stages)


if LONG:  # 25 drivers on each store, five to a test
    _STAGES = [*STAGES[1:] * 4, "tasks"]
    _PARTS = [(store, n, _STAGES[n::5]) for store in ("disk", "s3") for n in range(5)]
else:
    _PARTS = [("s3", 0, ["tasks"])]  # test_streams.py kills one on a disk


@pytest.mark.slow
@pytest.mark.spark
@pytest.mark.parametrize(
    ("uri", "part", "stages"), _PARTS, indirect=["uri"], ids=[f"{s}-{n}" for s, n, _ in _PARTS]
)
def test_spark_drivers_are_killed(request, victims, uri, part, stages):
    """In the long form, each driver first makes the write that follows the last one's death."""
    on_disk = "://" not in uri("out")  # Spark has no library for S3 here
    trial = Trial(victims, uri, part, request.getfixturevalue("spark") if on_disk else None)
    trial.fill()
    for count, stage in enumerate(stages):
        trial.on_spark = True
        if count:
            trial.write(trial.random.choice(["overwrite", "append"]))
        modes = ["overwrite"] if stage == "deleting" else ["overwrite", "append"]
        trial.kill(stage, trial.random.choice(modes), waits=count != 3)
    trial.on_spark = LONG
    trial.write("append")
    assert trial.report() >= {stage for count, stage in enumerate(stages) if count != 3}
