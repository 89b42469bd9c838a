"""On Spark Connect the state is that of the rows that an action read, or `reduce` raises."""

import numpy as np
import pyarrow.parquet as pq
import pytest
from pyspark.sql import functions as F

import sparkflow as sf
from sparkflow.engines import runtime
from tests.support.engines import CONNECT

pytestmark = CONNECT


def counting(frame):
    rows = sf.Variable(0, merge="sum")
    return rows, sf.map_blocks(lambda id: rows.accumulate(len(id)), frame, schema="")


@pytest.fixture
def new_rows(connect):
    """The 700 of 1,000 ids that the table `done` lacks. One partition is empty."""
    connect.range(250, 550, 1, 1).write.saveAsTable("done")
    yield connect.range(0, 1000, 1, 4).join(connect.table("done"), "id", "left_anti")
    connect.sql("drop table done")


def append(frame):
    frame.write.mode("append").saveAsTable("done")


def joined(frame):
    return frame.join(frame.sparkSession.range(1000), "id")


def inserted(frame):
    frame.createOrReplaceTempView("mapped")
    frame.sparkSession.sql("insert into done select id from mapped")
    frame.sparkSession.catalog.dropTempView("mapped")


@pytest.mark.parametrize(
    "action",
    [
        append,
        lambda m: (m.show(3), append(m.orderBy("id").select("id")), m.show(3)),
        lambda m: append(joined(m)),
    ],
    ids=["append", "shown and sorted", "joined"],
)
def test_rows_are_appended_to_the_table_that_they_were_checked_against(connect, new_rows, action):
    rows, mapped = counting(new_rows)
    action(mapped)
    assert connect.table("done").count() == 1000
    assert sf.reduce(rows, mapped, recompute=False) == 700


@pytest.mark.parametrize("action", [inserted, lambda m: append(m.limit(5))], ids=["SQL", "limit"])
def test_an_action_that_cannot_be_proved_whole_raises(new_rows, action):
    rows, mapped = counting(new_rows)
    action(mapped)
    with pytest.raises(sf.SparkflowError, match="input changed.*run='last'"):
        sf.reduce(rows, mapped)
    assert sf.reduce(rows, mapped, run="last") == new_rows.count() < 700


def test_a_count_after_the_append_is_another_run(new_rows):
    rows, mapped = counting(new_rows)
    append(mapped)
    assert mapped.count() == 0
    with pytest.raises(sf.SparkflowError, match="input changed.*run='first'"):
        sf.reduce(rows, mapped)
    assert sf.reduce(rows, mapped, run="first") == 700


def test_receipts_past_their_budget_do_not_hide_a_change(connect, new_rows, monkeypatch):
    monkeypatch.setattr(runtime.cluster_of(connect), "trailer_bytes", 100)
    rows, mapped = counting(new_rows)
    append(mapped)
    with pytest.raises(sf.SparkflowError, match="input changed"):
        sf.reduce(rows, mapped)


@pytest.mark.parametrize("before", [0, 5])
def test_a_source_grows_after_the_write(connect, before):
    connect.range(0, before, 1, 1).write.saveAsTable("done")
    rows, mapped = counting(connect.table("done"))
    assert len(mapped.collect()) == before
    append(connect.range(3))
    assert sf.reduce(rows, mapped, recompute=False) == before
    connect.sql("drop table done")


@pytest.mark.parametrize("prompt", [True, False], ids=["4.3", "earlier"])
def test_a_filter_on_the_time_of_the_query(connect, tmp_path, monkeypatch, prompt):
    monkeypatch.setattr(runtime.cluster_of(connect).watcher, "_prompt", prompt)
    frame = connect.range(0, 1000, 1, 2).where("hash(id, current_timestamp()) % 2 = 0")
    total = sf.Variable(0, merge="sum")
    mapped = sf.map_blocks(lambda id: total.accumulate(id), frame, schema="")
    mapped.write.parquet(str(tmp_path / "out"))
    assert sf.reduce(total, mapped) == pq.read_table(tmp_path / "out")["id"].to_numpy().sum()


@pytest.mark.parametrize(
    "action",
    [
        lambda m: m.select(F.lit(1)).distinct().collect(),
        lambda m: m.where(F.lit(False)).count(),
        lambda m: m.limit(3).write.format("noop").mode("overwrite").save(),
        lambda m: (m.cache().show(3), m.count(), m.unpersist()),
        lambda m: (
            m.hint("shuffle_replicate_nl").crossJoin(m.sparkSession.range(0, 2, 1, 2)).count()
        ),
    ],
    ids=["optimized", "planned away", "limit", "cached in part", "product"],
)
def test_an_action_that_reads_a_steady_input_oddly_needs_no_choice(connect, action):
    rows, mapped = counting(connect.range(0, 90, 1, 3).where("id >= 30"))
    action(mapped)
    assert sf.reduce(rows, mapped) == 60


def test_a_server_that_answers_without_the_receipts_hides_no_change(connect, new_rows, monkeypatch):
    """Spark 4.0 does so when it is busy."""
    monkeypatch.setattr(runtime.cluster_of(connect).watcher, "_prompt", False)
    monkeypatch.setattr("pyspark.sql.connect.client.core.PlanObservedMetrics.pairs", {})
    (rows, mapped), (others, steady) = counting(new_rows), counting(connect.range(0, 5, 1, 1))
    append(mapped)
    steady.collect()
    with pytest.raises(sf.SparkflowError, match="input changed"):
        sf.reduce(rows, mapped)
    assert sf.reduce(others, steady) == 5


def test_a_map_is_joined_and_unioned_with_itself_by_an_earlier_client(connect, monkeypatch):
    """Before 4.2 a client merges both sides' observations as keywords (SPARK-56322)."""
    for kind, side in [("SetOperation", "other"), ("Join", "right")]:
        both = lambda n, side=side: dict(**n._child.observations, **vars(n)[side].observations)  # noqa: E731
        monkeypatch.setattr(f"pyspark.sql.connect.plan.{kind}.observations", property(both))
    rows, mapped = counting(connect.range(0, 5, 1, 1))
    assert mapped.union(mapped).count() == 2 * mapped.join(mapped, "id").count() == 10
    assert sf.reduce(rows, mapped) == 5


def test_a_loop_does_not_copy_the_earlier_versions_of_a_variable(connect, sparks):
    def stored():
        """On the server, which keeps its artifacts in its temporary folder."""
        return sum(path.stat().st_size for path in sparks.scratch.rglob("*.snapshot"))

    weights, before = sf.Variable(np.zeros(2**19), merge="sum"), stored()
    frame = connect.range(0, 1, 1, 1)
    for step in range(1, 5):
        mapped = sf.map_rows(lambda: weights.assign_add(np.ones(2**19)), frame, schema="")
        assert sf.reduce(weights, mapped)[0] == step
    # The server has each version as an artifact, and again among the files that it serves.
    assert (stored() - before) // 2**22 == 2 * 4
