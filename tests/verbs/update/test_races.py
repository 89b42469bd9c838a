"""Updates that run at once double nothing, and a task that dies repeats at most an interval."""

import os
import signal
import threading
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import pytest
from pyspark import TaskContext
from pyspark.sql import functions as F

import sparkflow as sf
from sparkflow.errors import StorageError
from tests.chaos.outputs import Stored, Totals
from tests.chaos.updates import script
from tests.chaos.updates.stores import Folders
from tests.chaos.writes import RANDOM
from tests.support.clusters import Trace, own_executor, wait_until
from tests.verbs.update.jobs import Nightly, saving_every

pytestmark = pytest.mark.once
ROWS = 100  # of each of two tasks


class Script:
    """An update of two files with a random function. Each run has resources of its own."""

    def __init__(self, spark, folder, kind):
        self.trace = Trace(folder / "calls")
        self.job, self.folders = Nightly(spark, folder, self.trace, kind), Folders(folder / "out")
        self.job.put("a", [*range(ROWS - 2), 7, 7])
        self.job.put("b", range(ROWS, 2 * ROWS))

    def update(self, strike=None, frame=None, check=None):
        """Whenever it returns, the rows and the state are exact."""
        totals, output = Totals(), self.job.output
        frame = self.job.frame() if frame is None else frame
        mapped = script.mapped(frame, totals, self.trace, strike=strike)
        options = {"mode": "update", "check": check, "allow_pickle": True}
        written = sf.write(mapped, output, totals.state, **options)
        Stored(output).require_exact(written, totals, self.job.numbers)
        return written

    def calls(self):
        return Counter(call for _, _, call in script.calls_in(self.trace.lines()))

    def assert_is_done(self, strike=None):
        """The next run finds nothing to do, and clears away what the others have left."""
        written = self.update(strike)
        assert (written.computed_rows, written.reused_rows) == (0, 2 * ROWS)
        assert not self.folders.leftovers()

    def assert_repeats_an_interval(self):
        assert not self.trace.first("struck"), "no task got that far"
        assert 0 < self.calls().total() - 2 * ROWS <= script.MOST_UNSAVED
        assert not self.folders.leftovers()


@pytest.fixture(autouse=True)
def _short_intervals(spark):
    with saving_every(spark, script.SAVE_SECONDS):
        yield


def late_in_a_task(trace, action):
    """Something that the first task to come near its end does, when it has saved some pieces."""

    def strike(ids):
        own = str(TaskContext.get().taskAttemptId())
        if sum(line[1] == own for line in trace.lines()) > 0.75 * ROWS and trace.first("struck"):
            action()

    return strike


def kill_worker():
    os.kill(os.getpid(), signal.SIGKILL)


def kill_executor():
    own_executor().kill()
    kill_worker()


def test_of_two_updates_that_commit_at_once_one_raises(spark, tmp_path):
    run, both = Script(spark, tmp_path, "files"), threading.Barrier(2, timeout=90)
    with ThreadPoolExecutor() as pool:
        racers = [pool.submit(run.update, check=lambda _: both.wait() >= 0) for _ in range(2)]
    (error,) = filter(None, (racer.exception() for racer in racers))
    assert isinstance(error, StorageError) and "another writer" in str(error)
    run.assert_is_done()


@pytest.mark.parametrize(("kind", "winner"), [("files", "adopter"), ("rows", "saver")])
def test_an_update_adopts_the_pieces_of_one_that_still_runs(spark, tmp_path, kind, winner):
    run, gate = Script(spark, tmp_path, kind), Trace(tmp_path / "gate")

    def wait():
        gate.add("held")
        wait_until(lambda: ["open"] in gate.lines(), "the other update")

    def let_the_saver_win(written):
        assert written.reused_rows >= saved.total() and written.computed_rows
        gate.add("open")
        saver.result()

    strike = late_in_a_task(run.trace, wait)
    with ThreadPoolExecutor() as pool:
        saver = pool.submit(run.update, strike)
        try:
            wait_until(lambda: gate.lines() or saver.done(), "the first update")
            saved = run.folders.calls(run.folders.pieces())
            assert 0.75 * ROWS - script.MOST_UNSAVED < saved.total() < 2 * ROWS
            check = let_the_saver_win if winner == "saver" else None
            adopter = pool.submit(run.update, strike, check=check)
            adopter.exception()
        finally:
            gate.add("open")
    won, lost = (saver, adopter) if winner == "saver" else (adopter, saver)
    assert won.result().rows == 2 * ROWS
    with pytest.raises(StorageError, match="another writer"):
        lost.result()
    assert saved <= run.folders.calls(run.folders.pieces())
    run.assert_is_done(strike)


@pytest.mark.parametrize(("kind", "kill"), [("rows", kill_worker), ("files", kill_executor)])
def test_a_task_that_is_killed_goes_on_from_its_last_piece(spark, tmp_path, kind, kill):
    run = Script(spark, tmp_path, kind)
    run.update(late_in_a_task(run.trace, kill))
    run.assert_repeats_an_interval()
    assert len({line[0] for line in run.trace.lines()}) == 1, "it took a second job"


def test_a_retry_that_gets_its_rows_in_another_order_repeats_no_more(spark, tmp_path):
    run = Script(spark, tmp_path, "rows")
    shaken = run.job.frame().withColumn("r", F.expr(RANDOM)).sortWithinPartitions("r").drop("r")
    run.update(late_in_a_task(run.trace, kill_worker), shaken)
    run.assert_repeats_an_interval()


def test_an_executor_is_lost_with_its_part_of_a_shuffle(spark, tmp_path, trace):
    """Spark then begins the stage anew, and takes each of its tasks for a first attempt."""
    run = Script(spark, tmp_path, "rows")

    def hand(id):
        if id % ROWS == 0:
            trace.meet()  # so that each executor holds a part of the shuffle
        return id % 2

    dealt = run.job.frame().withColumn("hand", F.udf(hand, "int")("id"))
    shuffled = dealt.repartition(2, F.col("hand") * 2).drop("hand")
    run.update(late_in_a_task(run.trace, kill_executor), shuffled)
    run.assert_repeats_an_interval()
