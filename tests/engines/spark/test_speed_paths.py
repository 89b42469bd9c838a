"""The shortcuts give the answers of the long way."""

import gc
import importlib
import os
import subprocess
import sys
import zipimport
from pathlib import Path

import numpy as np
import pytest

import sparkflow as sf
from sparkflow.engines.private import tuning
from tests.commit.test_counted_once import Summing
from tests.support.clusters import ROOT, kill_executor, local_dir, own_executor


def traced_input(spark, trace, shift=lambda: 0):
    def note(id):
        trace.meet()
        for number in id:
            trace.add(number, own_executor().pid, local_dir())
        return (id + shift()) % 96

    return sf.map_blocks(note, spark.range(0, 96, 1, 4), schema="x long", trim=True)


def total_of(frame):
    return sf.reduce_blocks(
        lambda x: {"sum": x.sum(), "last": x[-1]}, frame, {"sum": "sum", "last": "last"}
    )


def test_cached_blocks_are_read_once_and_repaired_from_lineage(spark, trace):
    cached = sf.cache_blocks(traced_input(spark, trace))
    total = sf.Variable(0, merge="sum")
    assert total_of(cached) == total_of(cached) == {"sum": 4560, "last": 95}
    assert sf.reduce_blocks(lambda x: {"n": len(x)}, cached, "sum") == {"n": 96}
    assert sf.reduce(total, sf.map_blocks(lambda x: total.accumulate(x), cached, schema="")) == 4560
    assert trace.numbers() == list(range(96))

    victim = trace.lines()[0][1]
    lost = sorted(int(id) for id, pid, _ in trace.lines() if pid == victim)
    trace.clear()
    kill_executor(spark, int(victim))
    assert sf.reduce(total, sf.map_blocks(lambda x: total.accumulate(x), cached, schema="")) == 9120
    assert total_of(cached)["sum"] == 4560
    assert trace.numbers() == lost


def test_cached_blocks_of_an_input_that_changed_are_not_mixed(spark, trace, tmp_path, session):
    moved = tmp_path / "moved"
    cached = sf.cache_blocks(traced_input(spark, trace, lambda: 10 * moved.exists()))
    total_of(cached)
    moved.touch()
    folder = Path(trace.lines()[0][2])
    os.truncate(max(folder.rglob("*.blocks"), key=os.path.getmtime), 50)
    assert total_of(cached) == total_of(cached) == {"sum": 4560, "last": 9}
    assert "cache_blocks" in session.stats()["recomputed"][-1]["of"]
    del cached
    gc.collect()
    session.stats()  # a task on every executor
    assert not list(folder.rglob("*.blocks"))


@pytest.mark.contract
def test_cache_blocks_gives_the_same_rows(engine):
    cached = sf.cache_blocks(engine.range(2, 4))
    assert engine.rows(cached) == [(0,), (1,)]
    assert [sf.reduce_rows(max, cached) for _ in range(2)] == [1, 1]


@pytest.mark.classic
def test_reduce_gives_a_task_several_partitions_of_a_large_state(spark, trace):
    from pyspark import TaskContext

    def before(id):
        if id == 50 and trace.first():
            raise RuntimeError("first attempt")
        trace.add(TaskContext.get().partitionId())

    summing = Summing()
    frame = spark.range(0, 160, 1, 32).filter("id < 100")
    assert summing.reduce(summing.map(frame, before)) == 4950
    assert 2 < len(set(trace.numbers())) <= 6


@pytest.mark.once
def test_kmeans_equals_numpy(spark, monkeypatch, capsys):
    monkeypatch.syspath_prepend(ROOT / "examples")
    import kmeans

    frame = kmeans.made_up_points(spark, 500, 3, 4)
    points = np.array([row.features for row in frame.collect()])
    centres = points[10:16]
    found, costs = kmeans.kmeans(frame, centres, 3)
    for cost in costs:
        distances = ((points[:, None] - centres) ** 2).sum(axis=2)
        assert cost == pytest.approx(distances.min(axis=1).sum())
        centres = np.array([points[distances.argmin(axis=1) == k].mean(axis=0) for k in range(6)])
    np.testing.assert_allclose(found, centres)
    kmeans.main(["--rows", "100", "--iterations", "1"])
    assert "iteration 1: cost" in capsys.readouterr().out


@pytest.mark.once
def test_kmeans_of_a_parquet_file(spark, monkeypatch, capsys, tmp_path):
    monkeypatch.syspath_prepend(ROOT / "examples")
    import kmeans

    path = str(tmp_path / "points")
    spark.range(0, 4, 1, 1).selectExpr("id", "array(double(id)) AS v").write.parquet(path)
    kmeans.main([path, "--column", "v", "--k", "1", "--iterations", "2"])
    assert "iteration 2: cost 5\ncentres:\n[[1.5]]" in capsys.readouterr().out
    with pytest.raises(kmeans.InputError, match="no array or vector is named 'id'"):
        kmeans.main([path, "--column", "id"])


@pytest.mark.classic
def test_untaken_columns_stay_on_the_jvm(spark):
    from pyspark.sql import functions as F

    frame = spark.range(0, 25_000, 1, 1).selectExpr("id", "string(id) `a.b`", "array(id) new")
    frame = frame.withMetadata("new", {"unit": "m"})
    out = sf.map_blocks(
        lambda id: {"id": id + 1, "n": np.full(len(id), len(id))}, frame, block_size=15_000
    )
    if hasattr(F, "arrow_udf"):
        assert "MapInArrow" not in out._jdf.queryExecution().executedPlan().toString()
    assert out.schema["new"].metadata == {"unit": "m"}
    assert [tuple(row) for row in out.filter("id % 12000 = 0").collect()] == [
        (12_000, "11999", [11_999], 15_000),
        (24_000, "23999", [23_999], 10_000),
    ]


def test_single_row_shortcuts_check_as_the_methods_do(spark):
    words = sf.MutableHashTable(str, np.int8, -1, merge="max")
    sums = sf.MutableHashTable(np.int32, float, -1, merge="sum")

    def work():
        seen = [words.lookup("a"), words.lookup("a", 7)]
        for value in (1, 3, 2):
            words.accumulate("a", value)
            words.accumulate("é", value)
            seen.append(words.lookup("a"))
        for number in range(70_000):
            sums.accumulate(number % 2, 0.5)
        for table, key, value in [
            (words, "a", 200),
            (words, "a", 0.5),
            (words, 1, 1),
            (sums, 2**31, 1),
            (sums, 1, "1"),
        ]:
            with pytest.raises(sf.SparkflowError):
                table.accumulate(key, value)
        return seen

    mapped = sf.map_rows(work, spark.range(0, 1, 1, 1), schema="seen array<int>")
    assert mapped.collect()[0].seen == [-1, 7, 1, 3, 3]
    sf.reduce([words, sums], mapped)
    assert (words.to_dict(), sums.to_dict()) == ({"a": 3, "é": 3}, {0: 17_500, 1: 17_500})


@pytest.mark.classic
def test_a_worker_does_not_read_the_shipped_zip_again(spark):
    def keeps_listing():
        archive = tuning.__spec__.loader.archive
        tuning.tune()  # as the next task would
        listing = zipimport._zip_directory_cache[archive]
        importlib.invalidate_caches()  # as PySpark does before each task
        return zipimport._zip_directory_cache.get(archive) is listing

    assert sf.map_rows(keeps_listing, spark.range(1), schema="kept boolean").first().kept


def test_a_socket_is_tuned_although_other_code_froze_it():
    worker = """
import gc, socket
from sparkflow.engines.private import tuning
jvm = socket.create_server(("127.0.0.1", 0))
connection = socket.create_connection(jvm.getsockname())
gc.freeze()
tuning.tune()
print(bool(connection.getsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY)))
connection.close()
tuning.tune()
"""
    assert subprocess.check_output([sys.executable, "-c", worker], text=True) == "True\n"
