"""A write's own tasks run the maps behind a Spark frame, and give what any other action would."""

import datetime
import random

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from pyspark.sql import functions as sql

import sparkflow as sf
from sparkflow.engines.ownership import frame_of
from sparkflow.engines.spark import chunks
from sparkflow.engines.spark.frame import SparkFrame
from sparkflow.engines.spark.parquet.direct import rows_of
from tests.support.engines import CONNECT
from tests.verbs.write.tally import assert_holds, column, counted, everything, ids, tally, write


@pytest.fixture(
    params=[
        pytest.param("spark", marks=[pytest.mark.spark, pytest.mark.classic]),
        pytest.param("connect", marks=CONNECT),
    ]
)
def either(request):
    return request.getfixturevalue(request.param)


def parquet(spark, path, **columns):
    pq.write_table(pa.table(columns), path)
    return sf.read_parquet(spark, str(path))


def stored(path):
    return sorted(tuple(row.values()) for row in pq.read_table(path).to_pylist())


def test_no_row_enters_the_jvm_after_read_parquet(either, tmp_path, trace, monkeypatch):
    state, out = tally(), tmp_path / "out"
    rows = parquet(either, tmp_path / "in.parquet", id=[1, 2, 3], text=["a", "b", "c"])
    first = counted(state, rows, trace)
    plus = sf.map_blocks(lambda twice: twice + 10, first, schema="id long")
    mapped = counted(state, plus, trace)
    rows_of(rows).scan.look()  # the job over the footers, which reads no rows
    cluster, jobs = type(frame_of(rows).cluster), []
    collect = cluster.collect

    def watched(self, frame, body):
        payloads = list(collect(self, frame, body))
        jobs.append((frame.inputFiles(), frame.count(), len(payloads)))
        return iter(payloads)

    monkeypatch.setattr(cluster, "collect", watched)
    monkeypatch.setattr(SparkFrame, "outgoing", None)
    written = sf.write(mapped, out, state)
    assert jobs == [([], 1, 1)]  # the number of one split went in, and one piece came out
    assert stored(out) == [(12, "a", 24), (14, "b", 28), (16, "c", 32)]
    assert trace.numbers() == [1, 2, 3, 12, 14, 16] and written.state["total"] == 148


def test_each_row_is_called_once_after_a_shuffle(either, tmp_path, trace):
    seen = sql.udf(lambda id: trace.add(id + 10) or id, "long").asNondeterministic()
    rows = either.range(0, 4, 1, 2).select(seen("id").alias("id")).repartition(2)
    sf.write(counted(state := tally(), rows, trace), tmp_path / "out", state)
    assert trace.numbers() == [0, 1, 2, 3, 10, 11, 12, 13]
    assert_holds(tmp_path / "out", range(4), state)


def test_an_input_that_differs_in_each_job_is_checked_by_its_other_columns(
    either, tmp_path, monkeypatch
):
    """On a busy server other tasks begin among a write's own, as they do after a lost shuffle."""
    rows = either.range(0, 4, 1, 2).repartition(2).selectExpr("id", "current_timestamp() now")
    monkeypatch.setattr(type(frame_of(rows)), "restarted", lambda *_: None)
    write(state := tally(), rows, tmp_path)
    assert_holds(tmp_path, range(4), state)


@CONNECT
def test_a_busy_server_does_not_repeat_a_write_with_no_shuffle(
    connect, tmp_path, trace, monkeypatch
):
    monkeypatch.setattr(SparkFrame, "restarted", lambda *_: None)
    rows = connect.range(0, 4, 1, 2).selectExpr("id", "current_timestamp() now")
    sf.write(counted(state := tally(), rows, trace), tmp_path / "out", state)
    assert trace.numbers() == [0, 1, 2, 3]


def test_shuffles_that_ran_once_are_not_run_again_for_a_check(either, tmp_path, trace):
    seen = sql.udf(lambda id: trace.add(id + 10) or id, "long").asNondeterministic()
    dealt = either.range(0, 4, 1, 2).select(seen("id").alias("id")).repartition(2)
    rows = dealt.groupBy("id").count().orderBy("count", "id").select("id")
    sf.write(counted(state := tally(), rows, trace), tmp_path / "out", state)
    assert trace.numbers() == [0, 1, 2, 3, 10, 11, 12, 13]


def test_a_chain_through_map_groups(either, tmp_path, trace):
    state, sizes = tally(), sf.MutableHashTable(int, int, 0, merge="sum")

    def summed(key, twice):
        trace.add(100 + key[0])
        sizes.accumulate(key[0], len(twice))
        return {"id": twice.sum(), "first": twice[0]}

    rows = counted(state, either.range(0, 5, 1, 2).selectExpr("id", "id % 2 key"), trace)
    groups = sf.map_groups(summed, rows, "key", order_by="id", schema="id long, first long")
    sf.write(counted(state, groups, trace), tmp_path / "out", state | {"sizes": sizes})
    assert stored(tmp_path / "out") == [(0, 12, 0, 24), (1, 8, 2, 16)]
    assert trace.numbers() == [0, 1, 2, 3, 4, 8, 12, 100, 101]
    assert state["total"].value == 130 and sizes.to_dict() == {0: 3, 1: 2}


def test_an_overwrite_of_the_input_raises_before_any_call(either, tmp_path, trace):
    out, state = tmp_path / "an output", tally()
    sf.write(ids(1, 2), out / "inner")
    (tmp_path / "link").symlink_to(out)
    before = everything(out)
    inner = str(out / "inner")
    for frame in (sf.read_parquet(either, inner), either.read.parquet(inner)):
        mapped = counted(state, frame, trace)
        for path in (inner, tmp_path / "link"):
            with pytest.raises(ValueError, match="reads files in"):
                sf.write(mapped, path, state, mode="overwrite")
    assert trace.lines() == [] and everything(out) == before


def test_sparks_cache_of_an_output_does_not_outlast_a_write(either, tmp_path):
    sf.write(ids(7), out := str(tmp_path / "an output"))
    cached = either.read.parquet(out).cache()
    try:
        assert cached.count() == 1
        sf.write(either.range(0, 2, 1, 1), out, mode="overwrite")
        assert sorted(row.id for row in either.read.parquet(out).collect()) == [0, 1]
    finally:
        cached.unpersist()


def test_a_job_that_spark_cannot_roll_back_is_run_again(spark, tmp_path, monkeypatch):
    rows, ended = spark.range(0, 4, 1, 2), []
    collected = chunks.payloads

    def aborting(results):
        payloads = list(collected(results))
        if len(payloads) > 1 and not ended:
            ended.append(len(payloads))
            raise RuntimeError(
                "A shuffle map stage with indeterminate output was failed and retried"
            )
        return iter(payloads)

    monkeypatch.setattr(chunks, "payloads", aborting)
    write(state := tally(), rows, tmp_path)
    assert ended == [2]
    assert_holds(tmp_path, range(4), state)


def test_a_map_of_cached_blocks(spark, tmp_path, trace):
    rows = sf.cache_blocks(spark.range(0, 4, 1, 2).selectExpr("-id other", "id").repartition(2))
    sf.write(counted(state := tally(), rows, trace), tmp_path / "out", state)
    assert stored(tmp_path / "out") == sorted((-n, n, 2 * n) for n in range(4))
    assert trace.numbers() == [0, 1, 2, 3]
    assert_holds(tmp_path / "out", range(4), state)


def test_a_cached_link_is_not_called_again(spark, tmp_path, trace):
    first = counted(state := tally(), spark.range(0, 4, 1, 2), trace).cache()
    other = sf.Variable(0, merge="sum")
    try:
        first.count()
        mapped = sf.map_rows(lambda twice: other.accumulate(twice), first, schema="")
        sf.write(mapped, tmp_path / "out", state)
        assert sf.reduce(other, mapped) == 12
    finally:
        first.unpersist()
    assert trace.numbers() == [0, 1, 2, 3]
    assert_holds(tmp_path / "out", range(4), state)


def test_async_threaded_and_blocked_maps_in_one_chain(spark, tmp_path):
    total = sf.Variable(0, merge="sum")

    async def first(id):
        total.accumulate(1)
        return id + 1

    def second(a):
        total.accumulate(10)
        return a + 1

    async def third(b):
        total.accumulate(100)
        return b + 1

    mapped = sf.map_rows(first, spark.range(0, 5, 1, 1), schema="a long")
    mapped = sf.map_rows(second, mapped, schema="b long", concurrency=2)
    mapped = sf.map_rows(third, mapped, schema="c long", retries=1)
    mapped = sf.map_blocks(lambda c: np.full(len(c), len(c)), mapped, schema="n long", block_size=3)
    assert sf.write(mapped, tmp_path, {"total": total}, columns=["c", "n"]).state["total"] == 555
    assert stored(tmp_path) == [(3, 3), (4, 3), (5, 3), (6, 2), (7, 2)]


@pytest.mark.once
def test_a_compiled_map(spark, tmp_path):
    pytest.importorskip("numba")
    total = sf.Variable(0, merge="sum")

    def add(id):
        total.accumulate(id)
        return id + 1

    mapped = sf.map_rows(add, spark.range(0, 4, 1, 1), schema="y long", compile=True)
    assert sf.write(mapped, tmp_path, {"total": total}).state["total"] == 6
    assert column(tmp_path, "y") == [1, 2, 3, 4]


def test_two_maps_that_share_a_class(spark, tmp_path, trace):
    total = sf.Variable(0, merge="sum")

    class Adding:
        step = 1

        def __call__(self, id):
            trace.add(id)
            total.accumulate(self.step)
            return id + self.step

    rows = parquet(spark, tmp_path / "in.parquet", id=[0, 1])
    first = sf.map_rows(Adding(), rows, schema="id long")
    Adding.step = 10
    written = sf.write(
        sf.map_rows(Adding(), first, schema="id long"), tmp_path / "out", {"total": total}
    )
    assert column(tmp_path / "out") == [11, 12] and written.state["total"] == 22
    assert trace.numbers() == [0, 1, 1, 2]


def test_a_later_map_gets_times_in_the_sessions_zone(spark, tmp_path):
    noon = datetime.datetime(2024, 1, 1, 12, tzinfo=datetime.timezone.utc)
    spark.conf.set("spark.sql.session.timeZone", "Asia/Tokyo")
    try:
        rows = parquet(spark, tmp_path / "in.parquet", read=[noon])
        made = sf.map_rows(lambda: noon, rows, schema="made timestamp")
        mapped = sf.map_rows(lambda read, made: f"{read} {made}", made, schema="seen string")
        sf.write(mapped, tmp_path / "out")
        (row,) = mapped.select("seen").collect()
    finally:
        spark.conf.set("spark.sql.session.timeZone", "UTC")
    assert stored(tmp_path / "out") == [(noon, noon, row.seen)] and row.seen.count("21:00") == 2


def test_a_seeded_generator_draws_what_it_does_in_any_action(spark, tmp_path):
    rng, other = np.random.default_rng(0), random.Random(0)
    first = sf.map_rows(lambda: rng.random(), spark.range(0, 6, 1, 2), schema="a double")
    mapped = sf.map_rows(lambda: rng.random() + other.random(), first, schema="b double")
    sf.write(mapped, tmp_path)
    assert stored(tmp_path) == sorted(map(tuple, mapped.collect()))
    assert len({*column(tmp_path, "a"), *column(tmp_path, "b")}) == 12


def test_a_null_in_a_not_null_output_raises(spark, tmp_path):
    mapped = sf.map_rows(lambda id: id or None, spark.range(0, 2, 1, 1), schema="y long not null")
    with pytest.raises(sf.SparkflowError, match="NOT NULL"):
        sf.write(mapped, tmp_path / "out")
    assert not (tmp_path / "out").exists()
