"""Verbs on the frames of `read_parquet`: their results, the guarantee, and their errors."""

import os
import random

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from pyspark.errors import AnalysisException

import sparkflow as sf
from sparkflow.engines import runtime
from tests.engines.spark.parquet.samples import ROWS, TOTAL, last_read


@pytest.mark.spark
@pytest.mark.classic
def test_every_verb_reads_in_the_workers(either, folder, session):
    frame = sf.read_parquet(either, folder)
    for cluster in runtime.of(either).clusters():  # earlier tests have used other sessions too
        cluster.reads.clear()
    assert sf.reduce_blocks(lambda id: {"s": id.sum()}, frame, "sum") == {"s": TOTAL}
    texts = sf.map_rows(lambda id: {"text": f"{id} "}, frame)
    assert sf.reduce_rows(lambda a, b: a + b, texts, "text").split() == list(map(str, range(ROWS)))
    assert sorted(sf.aggregate({"v": "sum"}, frame, "k").collect())[0] == (0, [2340, 40])
    assert sf.analyze(frame).schema["v"].metadata == {"sparkflow.shape": [2]}
    total = sf.Variable(0, merge="sum")
    assert (
        sf.reduce(total, sf.map_blocks(lambda id: total.accumulate(id), frame, schema="")) == TOTAL
    )
    stats = session.stats()
    assert [read["by"] for read in stats["reads"]] == ["workers"] * 6
    assert "aggregate" in repr(stats)


@pytest.mark.spark
def test_chained_maps_run_in_one_task_and_count_once(either, folder):
    first, second = sf.Variable(0, merge="sum"), sf.Variable(0, merge="sum")

    def double(id):
        first.accumulate(id)
        return {"twice": 2 * id, "pid": np.full(len(id), os.getpid())}

    def check(twice, pid):
        second.accumulate(twice)
        return {"same": pid == os.getpid()}

    frame = sf.read_parquet(either, folder, filters=[("id", "!=", 100)])
    mapped = sf.map_blocks(check, sf.map_blocks(double, frame))
    rows = mapped.collect()
    assert len(rows) == ROWS - 1 and all(row.same and row.twice == 2 * row.id for row in rows)
    assert sf.reduce([first, second], mapped) == [TOTAL - 100, 2 * (TOTAL - 100)]


def test_a_retry_and_an_empty_split_need_no_second_pass(spark, folder, trace):
    total = sf.Variable(0, merge="sum")

    def add(id):
        total.accumulate(id)
        if id == 32 and trace.first():
            raise RuntimeError("once")

    mapped = sf.map_rows(
        add, sf.read_parquet(spark, folder, filters=[("id", "not in", list(range(60, ROWS)))])
    )
    assert mapped.count() == 60 and mapped.rdd.getNumPartitions() == 2
    for file in folder.iterdir():
        file.unlink()
    assert sf.reduce(total, mapped, recompute=False) == sum(range(60))


@pytest.mark.once
def test_a_map_that_differs_between_runs_is_reported(spark, folder):
    total = sf.Variable(0.0, merge="sum")
    frame = sf.read_parquet(spark, folder)
    noisy = sf.map_rows(lambda: random.SystemRandom().random(), frame, schema="r double")
    mapped = sf.map_rows(lambda r: total.accumulate(r), noisy, schema="")
    mapped.count(), mapped.count()
    with pytest.raises(sf.SparkflowError, match="changed between runs"):
        sf.reduce(total, mapped, recompute=False)


@pytest.mark.once
def test_cached_blocks_are_read_from_the_files_once(spark, folder):
    cached, total = sf.cache_blocks(sf.read_parquet(spark, folder)), sf.Variable(0, merge="sum")
    assert last_read(spark) == ("workers", None)
    assert sf.reduce_blocks(lambda id: {"s": id.sum()}, cached, "sum") == {"s": TOTAL}
    mapped = sf.map_blocks(lambda k, id: total.accumulate(id), cached, schema="")
    assert sf.reduce(total, mapped) == TOTAL
    assert sorted(row.id for row in mapped.collect()) == list(range(ROWS))


@pytest.mark.once
def test_maps_that_share_a_class_keep_their_own_copies_of_it(spark, folder):
    class Scale:
        factor = 2

    def scale(id):
        return id * Scale.factor

    doubled = sf.map_rows(scale, sf.read_parquet(spark, folder), schema="id long", trim=True)
    Scale.factor = 5
    assert (
        sum(row.id for row in sf.map_rows(scale, doubled, schema="id long").collect()) == 10 * TOTAL
    )
    assert last_read(spark)[0] == "JVM" and "class" in last_read(spark)[1]


@pytest.mark.once
def test_a_changed_or_missing_file_is_named(spark, folder):
    frame = sf.read_parquet(spark, folder)
    through_jvm = sf.read_parquet(spark, folder, filters=[("id", ">", "-1")])
    pq.write_table(pq.read_table(folder / "1.parquet")[::-1], folder / "1.parquet")
    for each in (frame, through_jvm):
        with pytest.raises(sf.SparkflowError, match=r"1\.parquet has changed"):
            sf.reduce_blocks(lambda id: {"s": id.sum()}, each, "sum")
    with pytest.raises(sf.SparkflowError, match=r"1\.parquet has changed"):
        sf.map_groups(lambda id: {"n": len(id)}, frame, "k", schema="n long")
    (folder / "1.parquet").write_bytes(b"PAR1 cut short")
    with pytest.raises(sf.SparkflowError, match=r"1\.parquet is damaged"):
        sf.map_rows(lambda id: {"y": id}, sf.read_parquet(spark, folder))
    with pytest.raises(sf.SparkflowError, match="Spark cannot read .*absent"):
        sf.read_parquet(spark, folder / "absent")


@pytest.mark.classic
def test_spark_still_sees_the_source_and_its_size(spark, folder):
    spark.catalog.createTable("files", str(folder), "parquet")
    try:
        frame, total = sf.read_parquet(spark, folder), sf.Variable(0, merge="sum")
        counted = sf.map_rows(lambda id: total.accumulate(id), frame, schema="")
        grouped = sf.aggregate({"k": "max", "v": "sum"}, frame, "id")
        for made in (frame, counted, sf.map_rows(lambda: None, counted), grouped):
            with pytest.raises(AnalysisException, match="UNSUPPORTED_OVERWRITE|Cannot overwrite"):
                made.write.insertInto("files", overwrite=True)
    finally:
        spark.sql("DROP TABLE files")
    assert pq.read_table(folder).num_rows == ROWS
    estimate = counted._jdf.queryExecution().optimizedPlan().stats().sizeInBytes()
    assert int(str(estimate)) >= sum(file.stat().st_size for file in folder.iterdir())


def test_a_broadcast_reaches_every_job_that_runs_its_function(spark, folder):
    factor, total = spark.sparkContext.broadcast(2), sf.Variable(0, merge="sum")
    doubled = sf.map_blocks(lambda id: {"id": id * factor.value}, sf.read_parquet(spark, folder))
    assert sf.reduce(total, sf.map_blocks(lambda id: total.accumulate(id), doubled)) == 2 * TOTAL


@pytest.mark.once
def test_blocks_follow_the_setting(spark, tmp_path):
    pq.write_table(pa.table({"x": np.arange(70_000)}), tmp_path / "x.parquet")
    frame = sf.read_parquet(own := spark.newSession(), tmp_path)
    sizes = sf.map_blocks(lambda x: [len(x)], frame, schema="n long", trim=True)
    assert {row.n for row in sizes.collect()} == {10_000}
    assert sf.reduce_blocks(lambda x: {"n": len(x)}, frame, "max") == {"n": 2**16}
    own.conf.set("spark.sql.execution.arrow.maxRecordsPerBatch", 10_000)
    assert sf.reduce_blocks(lambda x: {"n": len(x)}, frame, "max") == {"n": 10_000}
