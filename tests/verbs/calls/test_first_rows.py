"""`take` and `show` stop a slow function long before its first batch of 10,000 rows is done."""

import itertools
import time
import types

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import sparkflow as sf
from sparkflow.tasks.functions.handover import Handover
from tests.support.clusters import wait_until
from tests.verbs.calls.kinds import mapped, spent
from tests.verbs.update.jobs import on_both_engines


def slow(trace, seconds=0.005):
    def ask(id):
        trace.add(id)
        time.sleep(seconds)
        return id

    return ask


def calls_once_stopped(trace):
    def has_stopped():
        before = len(trace.lines())
        time.sleep(0.5)
        return len(trace.lines()) == before and before

    return wait_until(has_stopped, "the calls to stop")


@pytest.mark.contract
@on_both_engines
@pytest.mark.parametrize("kind", ["plain", "threads", "blocks"])
def test_take_stops_the_function(engine, trace, session, kind):
    frame = engine.range(1_000_000, partitions=1)
    frame = frame.selectExpr("id", "sha2(string(id), 256) text") if kind == "plain" else frame
    assert [row.y for row in mapped(kind, slow(trace), frame).take(2)] == [0, 1]
    assert spent(session)[0] <= calls_once_stopped(trace) < 3000


@pytest.mark.contract
@pytest.mark.once
@on_both_engines
def test_show_stops_a_chain_that_fills_state_and_it_still_counts_once(engine, trace, tmp_path):
    pq.write_table(pa.table({"id": range(20_000)}), tmp_path / "in.parquet")
    total, hurry = sf.Variable(0, merge="sum"), tmp_path / "hurry"

    def ask(id):
        total.assign_add(1)
        return id if hurry.exists() else slow(trace)(id)

    asked = mapped("async", ask, sf.read_parquet(engine.spark, tmp_path / "in.parquet"))
    result = sf.map_rows(lambda y: y + 1, asked, schema="z long")
    result.show()
    assert calls_once_stopped(trace) < 3000
    hurry.touch()
    assert sf.reduce(total, result) == 20_000


def test_take_stops_one_long_call_of_a_generator_and_slow_groups(spark, trace):
    ask = slow(trace)

    def pages():
        yield from map(ask, range(10**6))

    groups = sf.map_groups(lambda id: ask(id[0]), spark.range(50_000), "id", schema="y long")
    for result in (sf.map_rows(pages, spark.range(1, numPartitions=1), schema="y long"), groups):
        trace.clear()
        assert len(result.take(2)) == 2
        assert calls_once_stopped(trace) < 3000


def test_a_later_block_function_gets_whole_blocks_however_slow_the_first(spark, trace, tmp_path):
    pq.write_table(pa.table({"id": range(40)}), tmp_path / "in.parquet")
    asked = mapped("plain", slow(trace), sf.read_parquet(spark, tmp_path / "in.parquet"))
    sizes = sf.map_blocks(lambda y: [len(y)] * len(y), asked, schema="size long")
    assert {row.size for row in sizes.collect()} == {40}
    sf.write(sizes, tmp_path / "out")
    assert set(pq.read_table(tmp_path / "out")["size"].to_pylist()) == {40}


@pytest.mark.parametrize("options", [{}, {"retries": 1}, {"on_error": "column", "max_errors": 9}])
def test_a_float_sum_does_not_depend_on_when_rows_leave(monkeypatch, options):
    random = np.random.default_rng(0)
    frame = pa.table({"x": random.lognormal(0, 5, 300_000)})
    monkeypatch.setattr(Handover, "is_due", lambda self: random.random() < 0.3)
    monkeypatch.setattr(Handover, "learn", lambda self, _: vars(self).update(stride=draw()))

    def draw():
        return int(random.integers(1, 3000))

    def run():
        sums = sf.MutableHashTable(int, float, 0.0, merge="sum")
        total = sf.Variable(0.0, merge="sum")

        def add(x):
            total.assign_add(x)
            sums.accumulate(int(x) % 5, x)

        found = sf.reduce([total, sums], sf.map_rows(add, frame, **options))
        return float(found[0]), found[1].to_dict()

    assert run() == run() == run()


def test_a_function_that_gives_no_rows_is_not_stopped_after_each_call(monkeypatch):
    clock = types.SimpleNamespace(monotonic=itertools.count(1, 0.001).__next__)
    monkeypatch.setattr("sparkflow.tasks.functions.handover.time", clock)
    handover = Handover(prompt=True)
    assert 10 < sum(handover.is_due() for _ in range(1000)) < 80
