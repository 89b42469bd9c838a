"""`select`, `where` and the like on a direct frame: Spark's rows, read by the workers."""

import gc
import os
import random
import weakref

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from pyspark.sql import functions as F

import sparkflow as sf
from tests import LONG
from tests.engines.spark.parquet import chains
from tests.engines.spark.parquet.samples import NAN, ROWS, TOTAL, last_read, seen
from tests.engines.spark.parquet.test_same_rows import written_by_pyarrow

pytestmark = pytest.mark.spark
WORKERS = "workers", None


@pytest.fixture
def spark_in_new_york(either):
    before = either.conf.get("spark.sql.session.timeZone")
    either.conf.set("spark.sql.session.timeZone", "America/New_York")
    yield either
    either.conf.set("spark.sql.session.timeZone", before)


def total(frame, name="id"):
    found = sf.reduce_blocks(lambda x: {"s": x.sum()}, frame, "sum", feed_dict={"x": name})
    return found.get("s")


@pytest.mark.classic
def test_any_chain_gives_sparks_rows(spark_in_new_york, tmp_path):
    spark, path = spark_in_new_york, written_by_pyarrow(tmp_path, 0)
    files = [sf.read_parquet(spark, path), spark.read.parquet(path)]
    mapped = [sf.map_blocks(lambda id: id + 0, frame, schema="id long") for frame in files]
    direct = 0
    for seed in range(400 if LONG else 10):
        chain, is_mapped = chains.draw(random.Random(seed)), seed % 4 == 3
        ours, plain = mapped if is_mapped else files
        expected = sorted(seen(chain(plain)))
        assert sorted(seen(chain(ours))) == expected, seed
        by, reason = last_read(spark)
        direct += by == "workers"
        if chain.is_simple and by != "workers":  # pyarrow's statistics would mislead Spark
            assert "NaN" in reason and chain.tested & {"f32", "f64"} and not is_mapped, seed
    assert direct >= 6


@pytest.mark.once
def test_floats_are_direct_unless_spark_would_skip_their_rows(spark, tmp_path):
    values = [1.0, NAN, -0.0, 7.0, None, NAN]
    table = pa.table({"id": 2 ** np.arange(6), "x": values})
    pq.write_table(table, tmp_path / "arrow", row_group_size=3)
    spark.read.parquet(str(tmp_path / "arrow")).write.parquet(str(tmp_path / "spark"))
    for name, condition, is_direct in [
        ("arrow", "x > 0.5", True),
        ("arrow", "x < 5", True),
        ("arrow", "x > 5", False),
        ("arrow", "x = 0", False),
        ("spark", "x > 9", True),
    ]:
        ours = sf.read_parquet(spark, tmp_path / name).where(condition)
        assert total(ours) == ours.agg(F.sum("id")).first()[0], condition
        assert (last_read(spark) == WORKERS) == is_direct, condition


def test_every_verb_and_the_step_that_stops_it(either, folder):
    frame = sf.read_parquet(either, folder, filters=[("id", "<", 100)])
    chosen = frame.where(frame.k != 1).withColumnRenamed("id", "n").select("v", "N", "k")
    ids = [n for n in range(100) if n % 3 != 1]
    assert (total(chosen, "n"), last_read(either)) == (sum(ids), WORKERS)
    assert sorted(sf.aggregate({"n": "max"}, chosen, "k").collect()) == [(0, 99), (2, 98)]
    assert last_read(either) == WORKERS
    assert (sf.profile(chosen.drop("v"))["N"]["count"], last_read(either)) == (len(ids), WORKERS)
    assert sf.map_rows(lambda id: {"y": -id}, frame.select("k", "id")).first().y == 0
    for step, made in {
        "withColumn": frame.withColumn("j", F.lit(1)).select("id"),
        "select": frame.select((frame.id + 0).alias("id")).where(F.col("id") >= 0),
        "where": frame.where(frame.id + 1 > 0).drop("k"),
    }.items():
        assert total(made) == 4950
        assert last_read(either) == ("JVM", f"only Spark can apply this frame's {step}()")


@pytest.mark.classic
def test_sql_text_and_a_column_that_was_dropped(spark, folder):
    frame = sf.read_parquet(spark, folder).alias("t").selectExpr("t.id", "k AS key")
    chosen = frame.select("id").where("key IN (0, 1) AND NOT id BETWEEN 10 AND 115")
    assert total(chosen) == sum(n for n in range(ROWS) if n % 3 < 2 and not 10 <= n <= 115)
    assert last_read(spark) == WORKERS


def test_a_where_does_not_open_other_folders(either, tmp_path):
    for day in range(3):
        (tmp_path / f"day={day}").mkdir()
        pq.write_table(pa.table({"id": [day + 1]}), tmp_path / f"day={day}" / "0.parquet")
    (tmp_path / "day=1" / "0.parquet").write_bytes(b"no Parquet at all")
    frame = sf.read_parquet(either, tmp_path)
    assert (total(frame.where(frame.day != 1)), last_read(either)) == (4, WORKERS)


@pytest.mark.classic
@pytest.mark.parametrize("end", ["reduce", "action", "write"])
def test_a_where_between_two_maps_that_fill_state(either, folder, tmp_path, end):
    first, second = sf.Variable(0, merge="sum"), sf.Variable(0, merge="sum")

    def double(id):
        first.accumulate(id)
        return {"twice": 2 * id, "pid": np.full(len(id), os.getpid())}

    def check(n, pid):
        second.accumulate(n)
        return {"same": pid == os.getpid()}

    doubled = sf.map_blocks(double, sf.read_parquet(either, folder), schema="twice long, pid long")
    kept = doubled.where((doubled.twice > 20) & (doubled.k == 1)).toDF("n", "k", "v", "x", "pid")
    mapped = sf.map_blocks(check, kept.drop("k"), schema="same boolean")
    assert last_read(either) == WORKERS
    ids, last = list(range(13, ROWS, 3)), mapped.where(F.col("n") < 50).select("same", "x")
    rows = [{"same": True, "x": 2 * n} for n in ids if n < 50]
    if end == "write":
        written = sf.write(last, tmp_path / "out", {"first": first, "second": second})
        assert pq.read_table(tmp_path / "out").sort_by("x").to_pylist() == rows
        assert list(written.state.values()) == [TOTAL, sum(ids)]
        assert (written.computed_rows, last_read(either)) == (ROWS, WORKERS)
        return
    if end == "action":
        assert [row.asDict() for row in last.collect()] == rows
    assert sf.reduce([first, second], last) == [TOTAL, sum(ids)]


def test_a_cache_anywhere_among_the_steps_is_used(either, folder, trace):
    def note(id):
        trace.add(len(id))
        return id

    mapped = sf.map_blocks(note, sf.read_parquet(either, folder), schema="id long")
    middle = mapped.where(mapped.id < 10)
    for cached in mapped, middle:
        cached.cache().count()
        calls = len(trace.lines())
        assert (total(middle.select("id")), len(trace.lines())) == (45, calls)
        assert last_read(either) == ("JVM", "the frame is cached")
        cached.unpersist()


def test_an_update_knows_such_a_frame_by_its_files(either, folder, tmp_path):
    def update(least, name):
        frame = sf.read_parquet(either, folder).where(F.col("id") >= least)
        mapped = sf.map_blocks(lambda x: x, frame.select(frame[name].alias("x")), schema="y long")
        return sf.write(mapped, tmp_path / "out", mode="update")

    assert (update(100, "id").computed_rows, last_read(either)) == (20, WORKERS)
    pq.write_table(pq.read_table(folder / "1.parquet")[15:25], folder / "2.parquet")
    again = update(100, "id")
    assert (again.computed_rows, again.reused_rows, again.rows) == (5, 20, 25)
    for least, name, what in (90, "id", "filters on rows"), (100, "k", "input's columns"):
        with pytest.raises(sf.SparkflowError, match=what):
            update(least, name)


@pytest.mark.once
def test_only_a_simple_step_keeps_its_frame_alive(spark, folder):
    frame = sf.read_parquet(spark, folder)
    later, alive = frame.select("id").distinct(), weakref.ref(frame)
    del frame
    gc.collect()
    assert alive() is None and later.count() == ROWS
