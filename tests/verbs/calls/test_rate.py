"""`rate=` in whole jobs. A busy machine only spreads calls out, so these check that they are."""

import time

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import sparkflow as sf
from sparkflow.engines import runtime
from sparkflow.engines.private import post
from sparkflow.verbs.origins import origin_of
from tests.support.clusters import (
    kill_executor,
    local_dir,
    own_executor,
    wait_for_executors,
    wait_until,
)
from tests.support.engines import CONNECT, ConnectEngine
from tests.verbs.calls.kinds import mapped, of_each_kind, spent
from tests.verbs.update.jobs import on_both_engines

RATE = 200


def timed(trace):
    def note(id):
        trace.add(id, time.time())
        return id

    return note


def assert_keeps_to_it(trace, calls=None, rate=RATE):
    """A call is noted a little after its turn, so a window gets a quarter of a second more."""
    times = np.sort([float(line[1]) for line in trace.lines()])
    assert calls in (None, len(times))
    for count in (len(times), min(len(times), 2 * rate)):
        assert (times[count - 1 :] - times[: len(times) - count + 1]).min() > count / rate - 0.25


@of_each_kind
def test_each_kind_of_function_keeps_to_it_with_its_retries(local, trace, kind):
    note = timed(trace)

    def flaky(id):
        note(id)
        if trace.first(str(id)):
            raise ConnectionError
        return id

    result = mapped(kind, flaky, local.range(50), rate=RATE, retries=1)
    assert local.column(result, "y") == list(range(50))
    assert_keeps_to_it(trace, 100)


@pytest.mark.contract
@on_both_engines
@pytest.mark.parametrize("kind", ["plain", "async"])
def test_all_tasks_together_keep_to_it(engine, trace, kind):
    total, note = sf.Variable(0, merge="sum"), timed(trace)

    def add(id):
        total.assign_add(note(id))
        return id

    result = mapped(kind, add, engine.range(300, partitions=5), rate=RATE)
    assert engine.column(result, "y") == list(range(300))
    assert sf.reduce(total, result) == sum(range(300))
    assert_keeps_to_it(trace, 300)


@pytest.mark.contract
@pytest.mark.once
@on_both_engines
@pytest.mark.parametrize(
    ("mode", "source"), [("error", "files"), ("update", "files"), ("update", "rows")]
)
def test_a_write_keeps_to_it(engine, trace, tmp_path, mode, source):
    for number in range(4):
        pq.write_table(pa.table({"id": range(number, 240, 4)}), tmp_path / f"{number}.parquet")
    files = str(tmp_path / "*.parquet")
    frame = sf.read_parquet(engine.spark, files) if source == "files" else engine.range(240, 4)
    total = sf.Variable(0, merge="sum")
    first = sf.map_rows(lambda id: id, frame, schema="same long")
    asked = mapped("threads", timed(trace), first, rate=RATE)
    added = sf.map_rows(lambda y: total.assign_add(y), asked, schema="")
    written = sf.write(added, tmp_path / "out", {"total": total}, mode=mode)
    assert (written.rows, written.state["total"]) == (240, sum(range(240)))
    assert_keeps_to_it(trace, 240)


@pytest.mark.contract
@pytest.mark.once
@on_both_engines
def test_a_trial_and_reduces_own_job_keep_to_it(engine, trace):
    total, note = sf.Variable(0, merge="sum"), timed(trace)

    def add(id):
        total.assign_add(note(id))
        return {"y": id}

    result = sf.map_rows(add, engine.range(200, partitions=4), rate=RATE)
    assert sf.reduce(total, result) == sum(range(200))
    assert_keeps_to_it(trace, 216)


@pytest.mark.contract
@pytest.mark.once
@on_both_engines
def test_it_holds_when_an_executor_comes_and_another_goes(engine, trace):
    spark, note = engine.spark, timed(trace)

    def ask(id):
        if id == 50 and trace.first():
            own_executor().kill()
        return note(id)

    result = mapped("async", ask, engine.range(1200, partitions=6), rate=RATE)
    assert engine.column(result, "y") == list(range(1200))
    assert_keeps_to_it(trace)
    if engine.name == "spark":
        wait_for_executors(spark)
    else:
        two = spark.range(2, numPartitions=2)
        where = sf.map_rows(lambda: time.sleep(0.5) or local_dir(), two, schema="at string")
        wait_until(lambda: len(set(where.select("at").collect())) == 2, "the new executor")


@pytest.mark.classic
def test_a_new_executor_takes_no_more_and_what_the_old_one_spent_is_kept(spark, session, trace):
    earlier = sf.map_rows(lambda id: id, spark.range(100, numPartitions=4), schema="y long")
    assert earlier.collect() == earlier.collect()
    kill_executor(spark)
    result = mapped("plain", timed(trace), spark.range(400, numPartitions=2), rate=RATE)
    wait_for_executors(spark)
    assert len(result.collect()) == 400
    assert_keeps_to_it(trace, 400)
    assert (spent(session, -2), spent(session)) == ((200, 200, 0, 0), (400, 400, 0, 0))


@pytest.mark.classic
def test_the_only_task_is_dealt_every_turn(spark):
    box = int(runtime.cluster_of(spark).token, 16)

    def wait_for_all():
        def has_all():
            try:
                return 0 not in post.find(box).read_bytes()
            except (AttributeError, FileNotFoundError):
                return False

        return wait_until(has_all, "the idle executor's turns")

    result = sf.map_rows(wait_for_all, spark.range(1, numPartitions=1), schema="y boolean", rate=9)
    assert result.first().y


@CONNECT
def test_on_connect_a_job_has_no_more_tasks_than_shares(connect):
    engine = ConnectEngine(connect)

    def tasks(frame):
        result = sf.map_rows(lambda id: id, frame, schema="y long", rate=1e6)
        lanes = origin_of(result).replay.task.most_tasks
        return lanes, result.selectExpr("spark_partition_id()").distinct().count()

    assert tasks(engine.range(90, partitions=9)) == (2, 2)
    assert tasks(engine.range(90, partitions=1).where("id > 3")) == (1, 1)
    assert tasks(engine.range(90).repartition(9)) == (2, 2)


def test_waiting_for_a_turn_is_no_part_of_a_timeout(local):
    result = mapped("async", abs, local.range(2), rate=2, timeout=0.3)
    assert local.column(result, "y") == [0, 1]


@pytest.mark.parametrize("kind", ["threads", "async"])
def test_calls_that_wait_for_a_turn_end_with_their_task(local, kind):
    with pytest.raises(ZeroDivisionError):
        mapped(kind, lambda id: 1 // id, local.range(400), rate=1e-3)
