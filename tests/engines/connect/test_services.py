"""Sessions of Spark Connect that are cloned, serverless, or a stream's."""

import logging
import pickle

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from pyspark.sql import SparkSession

import sparkflow as sf
from sparkflow.engines import runtime
from tests.commit.test_counted_once import Summing
from tests.engines.connect.serverless import serverless
from tests.engines.connect.test_one_pass import IDS, LARGE, write
from tests.support.clusters import ROOT
from tests.support.engines import CONNECT
from tests.test_manual import code_of

pytestmark = CONNECT


@pytest.fixture
def another(connect):
    """A second client of the session, which has sparkflow already."""
    runtime.cluster_of(connect)
    url = f"sc://{connect.client._builder.endpoint}/;session_id={connect.session_id}"
    spark = SparkSession.builder.remote(url).create()
    yield spark
    spark.client.close()  # `stop` would end the session, and take PySpark out of Connect mode


def test_a_first_verb_after_reconnecting_or_cloning(connect, another):
    assert (
        sf.map_rows(lambda id: id + 1, another.range(1, numPartitions=1), schema="y long").first().y
    )
    if hasattr(connect, "cloneSession"):
        clone = connect.cloneSession()
        runtime.cluster_of(clone)
        clone.client.release_session()
        clone.client.close()


def test_a_service_that_refuses_settings_and_persist(another, trace, tmp_path, caplog):
    spark, refused = another, serverless(another)
    pq.write_table(pa.table({"ID": IDS}), tmp_path / "ids.parquet")
    small, large = sf.Variable(0, merge="sum"), Summing(LARGE)
    frame = sf.read_parquet(spark, tmp_path / "ids.parquet")
    first = sf.map_rows(lambda id: small.assign_add(id), frame, schema="")
    mapped = large.map(sf.map_rows(lambda id: {"y": id}, first), trace.add)
    write(mapped)
    with caplog.at_level(logging.WARNING, "sparkflow"):
        assert large.reduce(mapped) == sf.reduce(small, mapped) == 4950
    assert not runtime.cluster_of(spark).settings.plain_text
    assert "could not store their state" in caplog.text and "allowPlainText" in caplog.text
    assert {"persist", "spark.io.encryption.enabled"} <= set(refused)


def test_settings_on_the_client_give_such_a_service_one_pass(another, trace, monkeypatch):
    spark, summing = another, Summing(LARGE)
    serverless(spark)
    monkeypatch.setenv("SPARKFLOW_SETTINGS", "allowPlainText")
    with pytest.raises(sf.SparkflowError, match="SPARKFLOW_SETTINGS has 'allowPlainText'"):
        summing.map(spark.range(1))
    given = "spark.sparkflow.cache.allowPlainText=true spark.sparkflow.maxSnapshotSize=1g"
    monkeypatch.setenv("SPARKFLOW_SETTINGS", given)
    mapped = summing.map(spark.range(0, 100, 1, 1), trace.add)
    write(mapped)
    assert summing.reduce(mapped, recompute=False) == 4950 and trace.numbers() == IDS
    assert runtime.cluster_of(spark).settings.snapshot_bytes == 2**30


@pytest.mark.slow
def run_stream(connect, folder, each_batch):
    (folder / "in").mkdir()
    (folder / "in" / "lines").write_text("a b")
    runtime.cluster_of(connect)  # which sends sparkflow to the server
    lines = connect.readStream.text(str(folder / "in"))
    writer = lines.writeStream.foreachBatch(each_batch).trigger(availableNow=True)
    writer.option("checkpointLocation", str(folder / "offsets")).start().awaitTermination()


def test_the_manuals_recipe_for_a_stream(connect, tmp_path):
    (recipe,) = (code for code in code_of(ROOT / "docs/running.md") if "batch_id" in code)
    names = {"sf": sf, "__name__": "__main__"}
    exec(recipe.replace('"out/', f'"{tmp_path}/'), names)
    names["each_batch"](connect.createDataFrame([("a",)], "value string"), 0)
    run_stream(connect, tmp_path, names["each_batch"])
    assert sf.load(tmp_path / "lines")["table"].to_dict() == {"a": 2, "b": 1}


def test_a_stream_keeps_its_state_alone_in_checkpoints(connect, tmp_path):
    def each_batch(lines, batch_id):
        with sf.Session():
            table = sf.MutableHashTable(str, int, 0, merge="sum")
            manager = sf.CheckpointManager(sf.Checkpoint(table=table), tmp_path / "counts")
            manager.restore_latest()
            mapped = sf.map_rows(lambda value: table.accumulate(value.split(), 1), lines, schema="")
            sf.reduce(table, mapped, batch_id=batch_id)
            manager.save()

    earlier = sf.MutableHashTable(str, int, 0, merge="sum")
    earlier.insert("a", 1)
    sf.CheckpointManager(sf.Checkpoint(table=earlier), tmp_path / "counts").save()
    run_stream(connect, tmp_path, each_batch)
    assert sf.load(tmp_path / "counts" / "ckpt-2")["table"].to_dict() == {"a": 2, "b": 1}


def test_a_pickled_handle_points_to_that_recipe(connect):
    total = sf.Variable(0, merge="sum")
    mapped = sf.map_rows(lambda id: total.accumulate(id), connect.range(1), schema="")
    with pytest.raises(ValueError, match="foreachBatch.*inside the function.*running.md"):
        sf.reduce(pickle.loads(pickle.dumps(total)), mapped)
