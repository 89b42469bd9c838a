"""State that is large beside a JVM's heap. Smaller budgets stand in for larger state."""

import os
import tracemalloc
from pathlib import Path

import numpy as np
import pytest
from pyspark import TaskContext

import sparkflow as sf
from sparkflow.arrays.keys.store import Store
from sparkflow.commit import pieces
from sparkflow.engines.classic import shipper
from tests.support.clusters import local_dir
from tests.support.engines import CONNECT

WIDTH = 32


def noise(id):
    """Values that do not compress, and whose first column is the id."""
    values = np.random.default_rng(id[0]).random((len(id), WIDTH), np.float32)
    values[:, 0] = id
    return values


def fill_and_read(spark, trace, keys, scope="partition"):
    """Gives the most that Python allocated during `reduce`, as a multiple of the table."""
    table = sf.MutableHashTable(int, np.float32, np.zeros(WIDTH), merge="sum", scope=scope)

    def fill(id) -> None:
        trace.add(len(id))
        table.accumulate(id, noise(id))

    frame = spark.range(0, keys, 1, 4)
    mapped = sf.map_blocks(fill, frame)
    if scope == "executor":
        mapped.count()
        assert sum(map(len, sf.gather(table).values())) == keys
    tracemalloc.start()
    try:
        sf.reduce(table, mapped)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert (len(table), sum(trace.numbers())) == (keys, keys)
    read = sf.map_blocks(lambda id: table.lookup(id)[:, 0], frame, schema="first float")
    assert read.where("first = id").count() == keys
    return peak / (keys * WIDTH * 4)


@pytest.mark.once
@pytest.mark.slow
def test_a_large_table_is_reduced_once_within_its_memory(spark, trace):
    assert fill_and_read(spark, trace, 1_000_000) <= 2.5


@pytest.fixture
def narrow(own_spark):
    return own_spark("local[2]", {"spark.driver.maxResultSize": "16m"})


@pytest.mark.once
@pytest.mark.own_spark("narrow")
def test_executor_scope_that_outgrows_its_snapshot_is_gathered_and_reduced(narrow, trace):
    fill_and_read(narrow, trace, 150_000, "executor")


@pytest.mark.once
@pytest.mark.own_spark("narrow")
def test_a_mergeable_may_be_larger_than_a_result(narrow):
    blobs = sf.Mergeable(list, list.__add__)
    frame = narrow.range(0, 2, 1, 2)
    mapped = sf.map_rows(lambda id: blobs.local.append(os.urandom(10 * 2**20)), frame)
    assert list(map(len, sf.reduce(blobs, mapped))) == [10 * 2**20] * 2


@pytest.mark.once
@pytest.mark.own_spark("narrow")
def test_the_results_of_blocks_may_be_larger_than_a_result(narrow, trace):
    def draw(id):
        trace.add(id[0])
        return {"v": np.random.default_rng(id[0]).random(2**20)}

    total = sf.reduce_blocks(draw, narrow.range(0, 3, 1, 3), merge="sum")
    assert trace.numbers() == [0, 1, 2]
    np.testing.assert_allclose(total["v"], sum(draw([n])["v"] for n in range(3)))


@pytest.mark.once
@pytest.mark.own_spark("narrow")
@pytest.mark.parametrize("harm", [None, Path.unlink, lambda path: path.write_bytes(b"torn")])
def test_a_local_driver_reads_the_partials_itself(narrow, trace, harm):
    counts, sc = sf.MutableHashTable(str, np.int64, 0, merge="sum"), narrow.sparkContext

    def count(id):
        trace.add(id[0], local_dir())
        counts.accumulate(np.char.add("a long key ", (id % 90_000).astype(str)), 1)

    mapped = sf.map_blocks(count, narrow.range(0, 180_000, 1, 2))
    assert mapped.count() == 180_000
    partials = sorted(Path(trace.lines()[0][1]).rglob("*.partial"), key=os.path.getmtime)[-2:]
    assert len(partials) == 2
    if harm:
        harm(partials[0])
    calls = len(trace.lines())
    sc.setJobGroup(group := str(trace.path), "")
    try:
        assert sf.reduce(counts, mapped).to_dict() == {f"a long key {n}": 2 for n in range(90_000)}
    finally:
        sc._jsc.clearJobGroup()
    assert len(trace.lines()) == calls * (1.5 if harm else 1)
    sc._jsc.sc().listenerBus().waitUntilEmpty()  # the tracker learns of a job a little later
    assert bool(sc.statusTracker().getJobIdsForGroup(group)) == bool(harm)


@pytest.mark.once
@CONNECT
def test_a_table_comes_from_spark_connect_in_several_queries(connect, trace, monkeypatch):
    monkeypatch.setattr("sparkflow.engines.spark.cluster._QUERY_BYTES", 12 * 2**20)
    fill_and_read(connect, trace, 150_000)


@pytest.mark.classic
def test_a_snapshot_in_parts_is_mapped_as_one_file(spark, monkeypatch):
    monkeypatch.setattr(shipper, "_PART_BYTES", 100_001)
    table = sf.HashTable(np.arange(20_000), np.arange(20_000) * 2, -1)

    def read(id):
        assert list(Path(os.environ["SPARK_LOCAL_DIRS"].split(",")[0]).rglob("*.sparkflow"))
        return table.lookup(id)

    mapped = sf.map_blocks(read, spark.range(0, 20_000, 1, 2), schema="twice long")
    assert mapped.where("twice = 2 * id").count() == 20_000


def test_running_out_of_memory_is_not_taken_for_a_lost_executor(spark, trace, caplog):
    def merge(a, b):
        task = TaskContext.get()
        if task and "fetch" in task.getLocalProperty("spark.job.description"):
            raise MemoryError("no room to merge")
        return a + b

    blobs = sf.Mergeable(bytes, merge)

    def fill(id) -> None:
        trace.add(id)
        blobs.local = bytes(17 * 2**20)  # too large for a receipt

    mapped = sf.map_rows(fill, spark.range(0, 2, 1, 2))
    with pytest.raises(MemoryError, match="no room to merge"):
        sf.reduce(blobs, mapped)
    assert trace.numbers() == [0, 1]
    assert "lost" not in caplog.text


def test_spooled_changes_merge_with_others_and_can_be_read_again(monkeypatch):
    monkeypatch.setattr("sparkflow.commit.spool._MEMORY_BYTES", 1)
    layout = sf.MutableHashTable(str, int, 0, merge="sum")._layout
    layouts, total = {"t": layout}, pieces.Total({"t": layout})
    for shards in (1, 3, 1, 5):
        overlay, keys = layout.create().overlay(Store()), layout.key_type.parse(list("abcdef"), "")
        overlay.accumulate(keys, np.full(6, shards))
        records = [
            data for _, data in pieces.cut(0, None, {"t": overlay.changes(6)}, layouts, shards)
        ]
        total.add(pieces.assemble(records, layouts, shards, on_disk=True).changes)
    for _ in range(2):
        table = layout.create()
        for rows in total.result()["t"]:
            table.absorb(rows)
        assert (table.size(), table.get(keys)[0][0].tolist()) == (6, [10] * 6)
