"""Streams that append with `batch_id` have each row and each count once, whenever they die."""

import contextlib
import itertools
import os
import signal

import pytest

import sparkflow as sf
from sparkflow.engines import runtime
from tests import LONG
from tests.support.engines import CONNECT
from tests.verbs.write.ledger import ROWS, Ledger, assert_holds, numbers_of, stored_points
from tests.verbs.write.victim import Victims, add_batch, start_query

# Where each query is when the driver dies, and whether its batch is committed by then. A later
# write would finish the commit whose files are moving, so that query comes last.
STOPS = {
    "tasks": ({"stage": "tasks", "steps": 70}, False),
    **({"manifest": ({"stage": "manifest", "steps": 2}, False)} if LONG else {}),
    "returned": ({}, True),  # Spark has yet to commit the batch
    "moving": ({"stage": "moving", "steps": 3}, True),
}


@pytest.mark.slow
@pytest.mark.classic
def test_queries_that_feed_one_output_are_killed_and_restarted(spark, tmp_path):
    """All the queries use the same ids. One kill finds each at another point of a batch."""
    out, bad = str(tmp_path / "out"), str(tmp_path / "bad")
    numbers, given = itertools.count(), {name: [] for name in STOPS}

    def feed(name):
        given[name].append(next(numbers))
        add_batch(tmp_path / name, given[name][-1])

    with contextlib.closing(Victims(tmp_path / "scratch")) as victims:
        for batch_id in range(3 if LONG else 1):
            for name, (moment, _) in STOPS.items():
                feed(name)
                source = str(tmp_path / name)
                victims.order(
                    "stream", out=out, bad=bad, source=source, last=batch_id, moment=moment
                )
                assert victims.stages()[-1] == name
            victims.kill()
            lost = {given[name][-1] for name, (_, committed) in STOPS.items() if not committed}
            assert numbers_of(stored_points(out)) == set(itertools.chain(*given.values())) - lost

    ledger, skipped = Ledger(out, bad), {name: [] for name in STOPS}

    def restart(name):
        def each_batch(frame, id):
            skipped[name].append((id, ledger.write(ledger.mapped(frame), batch_id=id).skipped))

        feed(name)
        return start_query(spark, tmp_path / name, each_batch)

    for query in list(map(restart, STOPS)):
        query.awaitTermination()
    for name, (_, committed) in STOPS.items():
        assert skipped[name] == [(batch_id, committed), (batch_id + 1, False)]
    assert_holds(out, bad, range(next(numbers)))
    assert ledger.points.to_dict() == stored_points(out)


def _twice(out, bad):
    """A function that Spark Connect can pickle. It declares its resources itself."""

    def each_batch(frame, batch_id):
        with sf.Session():
            ledger = Ledger(out, bad)
            mapped = ledger.mapped(frame)
            assert not ledger.write(mapped, batch_id=batch_id).skipped
            for same in (mapped, ledger.mapped(frame)):
                assert ledger.write(same, batch_id=batch_id).skipped
            later = frame.selectExpr(f"id + {ROWS} as id")
            for other in (ledger.mapped(later), ledger.mapped(frame, abs)):
                with pytest.raises(sf.SparkflowError, match="already appended another frame"):
                    ledger.write(other, batch_id=batch_id)
            assert not ledger.write(ledger.mapped(later), batch_id=f"{batch_id}-later").skipped

    return each_batch


@pytest.mark.parametrize(
    "kind",
    [
        pytest.param("spark", marks=[pytest.mark.spark, pytest.mark.classic]),
        *[pytest.param("connect", marks=CONNECT)] * LONG,
    ],
)
def test_a_second_frame_under_one_id_raises_unless_it_is_the_same(request, kind, tmp_path):
    spark, out, bad = request.getfixturevalue(kind), str(tmp_path / "out"), str(tmp_path / "bad")
    runtime.cluster_of(spark)  # which sends sparkflow to a server
    add_batch(tmp_path / "in", 0)
    start_query(spark, tmp_path / "in", _twice(out, bad)).awaitTermination()
    assert_holds(out, bad, {0, 1})


def _appending(out, bad, trace, *, dies=False):
    def each_batch(frame, batch_id):
        with sf.Session():
            ledger = Ledger(out, bad)
            trace.add(batch_id, ledger.write(ledger.mapped(frame), batch_id=batch_id).skipped)
        if dies:
            os.kill(os.getpid(), signal.SIGKILL)

    return each_batch


@CONNECT
@pytest.mark.slow
def test_on_connect_a_function_is_killed_after_its_write(connect, tmp_path, trace):
    """The server runs the function in a Python process of its own, which is the write's driver."""
    out, bad = str(tmp_path / "out"), str(tmp_path / "bad")
    runtime.cluster_of(connect)

    def run(name, number, **options):
        add_batch(tmp_path / name, number)
        each_batch = _appending(out, bad, trace, **options)
        start_query(connect, tmp_path / name, each_batch).awaitTermination()

    with pytest.raises(Exception, match="crashed|exited unexpectedly"):
        run("first", 0, dies=True)
    run("first", 1)
    assert trace.lines() == [["0", "False"], ["0", "True"], ["1", "False"]]
    assert_holds(out, bad, {0, 1})
    if LONG:
        run("second", 2)  # whose batch 0 is its own
        assert_holds(out, bad, {0, 1, 2})
