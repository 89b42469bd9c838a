"""Where a private part of classic Spark is missing or differs, the total is right or none comes."""

import sys
import types

import numpy as np
import pyspark
import pytest
from pyspark.sql import functions as F

import sparkflow as sf
from sparkflow.engines.private import (
    broadcasts,
    jvm,
    late,
    members,
    plans,
    rdds,
    releases,
    scheduler,
    streams,
)
from sparkflow.errors import BadTypeError
from sparkflow.files.cache import packing
from tests.engines.private.releases import release_error
from tests.support.clusters import wait_until

pytestmark = pytest.mark.classic


def counting(frame, rows):
    return sf.map_blocks(lambda id: rows.accumulate(len(id)), frame, schema="")


def renamed_in_the_jvm(monkeypatch, name):
    """From now on Py4J asks the JVM for a method or a class that it does not have."""
    from py4j.java_gateway import GatewayClient

    send = GatewayClient.send_command

    def altered(client, command, *args, **options):
        return send(client, command.replace(f"{name}\n", f"{name}Gone\n"), *args, **options)

    monkeypatch.setattr(GatewayClient, "send_command", altered)


def test_a_missing_member_names_the_releases(monkeypatch):
    with monkeypatch.context() as patch:
        patch.delattr(pyspark.SparkContext, "_active_spark_context")
        with release_error("_active_spark_context"):
            jvm.running_context()


def test_other_errors_are_not_blamed_on_the_release():
    with pytest.raises(AttributeError, match="NoneType"):
        rdds.next_rdd_id(types.SimpleNamespace(_jsc=None))  # as after `stop`
    with pytest.raises(BadTypeError, match=r"^its own$"), releases.checked:
        raise BadTypeError("its own")


def test_a_frame_of_an_unknown_make_is_not_taken_for_a_classic_one():
    with release_error("neither _jdf nor _plan"):
        late.is_remote(types.SimpleNamespace(_logical_plan=None))


def test_a_session_from_an_unknown_module_is_not_taken_for_a_classic_one():
    def session(module):
        return type("SparkSession", (), {"__module__": module})()

    assert members.is_remote_session(session("pyspark.sql.connect.session"))
    assert not members.is_remote_session(session("a_mock"))
    with release_error("pyspark.remote"):
        members.is_remote_session(session("pyspark.remote"))


def test_the_parent_of_a_parameter(monkeypatch):
    from pyspark.ml.param import Param, Params

    assert Param(members.no_parent(), "steps", "").parent == "undefined"
    monkeypatch.delattr(Params, "_dummy")
    with release_error("_dummy"):
        members.no_parent()


@pytest.mark.parametrize(
    ("tags", "operation"), [("a,S_Operation_12-ab", "12-ab"), ("S_Request_1", None), (None, None)]
)
def test_a_task_claims_a_request_only_by_a_known_tag(tags, operation):
    task = types.SimpleNamespace(getLocalProperty={"spark.job.tags": tags}.get)
    assert members.operation_of(task) == operation


def test_a_moved_batch_worker_is_not_taken_for_code_outside_a_stream(monkeypatch):
    spec = types.SimpleNamespace(name="pyspark.sql.workers.each_batch")
    monkeypatch.setattr(sys.modules["__main__"], "__spec__", spec)
    monkeypatch.setattr(streams, "_CONNECT_WORKER", "pyspark.sql.gone")
    with release_error("pyspark.sql.gone"):
        streams.running_query()


@pytest.mark.parametrize(
    "name", ["toRdd", "fromDataset", "functionExpr", "logical.CollectMetrics", "waitUntilEmpty"]
)
def test_a_job_that_needs_a_missing_part_of_the_jvm_changes_nothing(spark, monkeypatch, name):
    rows = sf.Variable(0, merge="sum")

    def job():
        mapped = counting(spark.range(0, 100, 1, 2), rows)
        mapped.collect()
        return sf.reduce(rows, mapped)

    with monkeypatch.context() as patch:
        renamed_in_the_jvm(patch, name)
        with release_error(name):
            job()
    assert job() == 100


@pytest.mark.parametrize("name", ["execution.LogicalRDD", "rdd.LocalCheckpointRDD"])
def test_a_checkpoint_is_not_overlooked_under_another_name(spark, monkeypatch, name):
    frame = spark.range(2).localCheckpoint()
    assert plans.fresh_starts(frame)
    renamed_in_the_jvm(monkeypatch, name)
    with release_error(name):
        plans.fresh_starts(frame)


def test_a_map_that_its_plan_does_not_show_is_refused(spark):
    with release_error("MapInArrow"):
        plans.NumberedMaps(spark.sparkContext).add(spark.range(1), 0)


def test_cached_blocks_are_found_on_this_release(spark):
    """The tests of dynamic allocation, which need these calls, run on one release alone."""
    sc = spark.sparkContext
    (places,) = scheduler.executors(sc).values()
    blocks = scheduler.CachedBlocks(sc, places)
    wait_until(blocks.is_done, "the job")
    assert set() < blocks.holders() <= set(scheduler.executor_ids(sc))
    blocks.drop()


def test_the_failures_of_tasks_are_found_on_this_release(spark):
    sc = spark.sparkContext
    sc.addJobTag("failing")
    try:
        with pytest.raises(Exception, match="no good"):
            spark.range(0, 1, 1, 1).selectExpr("raise_error('no good')").collect()
    finally:
        sc.removeJobTag("failing")
    assert {"no good" in failure for failure in scheduler.task_failures(sc, "failing")} == {True}


def test_a_missing_field_of_the_scheduler(spark):
    inner = spark.sparkContext._jsc.sc().dagScheduler()
    with release_error("NoSuchFieldException: gone"), releases.checked:
        inner.getClass().getDeclaredField("gone")


def test_a_broadcast_that_spark_writes_in_another_way_is_refused(spark, monkeypatch):
    monkeypatch.setattr(pyspark.Broadcast, "__init__", lambda *arguments: None)
    with release_error("Broadcast.dump"):
        broadcasts.broadcast_file(spark.sparkContext, packing.Packed(b"data"))


def test_a_udf_reads_the_same_table_if_sparks_pickling_goes_unnoticed(spark, monkeypatch):
    table = sf.HashTable(np.arange(20_000), np.arange(20_000) * 2, -1)
    counting(spark.range(1), sf.Variable(0, merge="sum"))  # which ships sparkflow
    monkeypatch.setattr(broadcasts, "is_being_pickled_by_spark", lambda: False)
    twice = F.udf(lambda id: int(table[id]), "long")
    assert [row[0] for row in spark.range(1, 4, 1, 1).select(twice("id")).collect()] == [2, 4, 6]


def test_a_stream_that_does_not_name_its_query_is_refused(spark, monkeypatch, tmp_path):
    spark.range(0, 1, 1, 1).write.json(source := str(tmp_path / "in"))
    seen = []

    def each_batch(frame, id):
        seen.append(streams.running_query())
        with monkeypatch.context() as patch:
            patch.setattr(streams, "_QUERY_ID", "sql.streaming.gone")
            with release_error("this thread"):
                streams.running_query()

    writer = spark.readStream.schema("id long").json(source).writeStream.foreachBatch(each_batch)
    writer = writer.option("checkpointLocation", str(tmp_path / "offsets"))
    query = writer.trigger(availableNow=True).start()
    query.awaitTermination()
    assert seen == [(query.id, query.runId)]
    assert streams.running_query() is None


def test_a_record_that_is_behind_does_not_vouch_for_a_stage(spark, monkeypatch):
    sc, rows = spark.sparkContext, sf.Variable(0, merge="sum")
    (stage,) = sc.parallelize([0], 1).map(lambda _: pyspark.TaskContext.get().stageId()).collect()
    assert scheduler.stage_attempts(sc, stage) == 1
    monkeypatch.setattr(scheduler, "catch_up", lambda sc: False)
    assert scheduler.stage_attempts(sc, stage) is None
    mapped = counting(spark.range(0, 100, 1, 2), rows)
    mapped.collect()
    assert sf.reduce(rows, mapped) == 100
