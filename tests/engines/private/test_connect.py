"""Where a private part of a Spark Connect client differs, the total is right or none comes."""

import pytest

import sparkflow as sf
from sparkflow.engines.private import late, members, requests
from tests.engines.connect.test_changing_input import counting
from tests.engines.private.releases import release_error
from tests.support.engines import CONNECT

pytestmark = CONNECT


@pytest.fixture
def fresh(connect):
    """A session whose requests are not watched yet."""
    spark = connect.builder.remote(f"sc://{connect.client._builder.endpoint}").create()
    yield spark
    spark.client.close()


def test_a_client_without_the_sender_is_refused(fresh, monkeypatch):
    monkeypatch.delattr(type(fresh.client), requests._SENDER)
    with release_error(requests._SENDER):
        counting(fresh.range(3))


def test_a_client_that_sends_in_another_way_is_refused(fresh, monkeypatch):
    kind = type(fresh.client)
    monkeypatch.setattr(requests, "_SENDER", "_unused")
    monkeypatch.setattr(kind, "_unused", kind._execute_and_fetch_as_iterator, raising=False)
    for _ in range(2):
        with release_error("does not send its requests through"):
            counting(fresh.range(3))


@pytest.mark.parametrize(
    ("module", "name"),
    [("client.core", "PlanObservedMetrics"), ("proto", "CachedRemoteRelation")],
)
def test_a_class_with_another_name_is_not_overlooked(fresh, monkeypatch, module, name):
    monkeypatch.delattr(f"pyspark.sql.connect.{module}.{name}")
    with release_error(name):
        counting(fresh.range(3))


def test_receipts_that_cannot_be_read_are_not_taken_for_none(connect, monkeypatch):
    from pyspark.sql.connect.client.core import PlanObservedMetrics

    answer = PlanObservedMetrics(f"sparkflow-{'0' * 32}", [], [])
    monkeypatch.setattr(PlanObservedMetrics, "pairs", property(lambda self: self.gone))
    with release_error("gone"):
        requests._take(requests.Request({}), answer, PlanObservedMetrics)


def test_a_checkpoint_whose_id_does_not_come_is_refused(connect, monkeypatch):
    rows, mapped = counting(connect.range(0, 10, 1, 2))
    take = requests._take
    with monkeypatch.context() as patch:
        patch.setattr(requests, "_take", lambda r, a, m: not isinstance(a, dict) and take(r, a, m))
        with release_error("id of a checkpoint"):
            mapped.localCheckpoint()
    assert sf.reduce(rows, mapped) == 10


def test_a_plan_that_cannot_be_replaced_is_refused(connect, monkeypatch):
    frame, other = connect.range(3), connect.range(5)
    assert late.replanned(frame, lambda: True, lambda: other).count() == 5
    monkeypatch.setattr(type(frame), "toDF", lambda self, *names: connect.range(3))
    with release_error("_child"):
        late.replanned(frame, lambda: True, lambda: other)


def test_an_action_with_a_compressed_plan_is_seen(connect, monkeypatch):
    """Unseen, it would leave `reduce` to count the rows that are left after it, which are none."""
    if not hasattr(connect.client, "_plan_compression_threshold"):
        pytest.skip("this client compresses no plan")
    connect.range(250, 550, 1, 1).write.saveAsTable("sent")
    try:
        new = connect.range(0, 1000, 1, 2).join(connect.table("sent"), "id", "left_anti")
        rows, mapped = counting(new)
        monkeypatch.setattr(connect.client, "_plan_compression_threshold", 0)
        assert mapped._plan.to_proto(connect.client).HasField("compressed_operation")
        assert mapped.count() == 700 and sf.reduce(rows, mapped, recompute=False) == 700
        rows, mapped = counting(new)
        mapped.write.mode("append").saveAsTable("sent")
        assert sf.reduce(rows, mapped) == 700
    finally:
        connect.sql("drop table sent")


def test_a_frames_files(connect, tmp_path, monkeypatch):
    assert members.is_remote_session(connect)
    connect.range(0, 2, 1, 2).write.parquet(folder := str(tmp_path / "files"))
    frame = connect.read.parquet(folder)
    assert sorted(requests.input_files(frame)) == sorted(frame.inputFiles()) != []
    monkeypatch.delattr(type(connect.client), "_analyze")
    with release_error("_analyze"):
        requests.input_files(frame)
