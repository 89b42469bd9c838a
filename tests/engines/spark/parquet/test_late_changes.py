"""What changes between a call and its action: the folder, Spark's cache, and the settings."""

import datetime
import uuid

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from pyspark import cloudpickle

import sparkflow as sf
from tests.engines.spark.parquet.samples import TOTAL, UTC, last_read
from tests.support.engines import CONNECT

pytestmark = pytest.mark.spark


def drawn(frame):
    return sf.map_rows(lambda: uuid.uuid4().int % 2**40, frame, schema="r long")


def copied(frame, name="again"):
    return sf.map_blocks(lambda r: r, frame, schema=f"{name} long")


def total(frame):
    return sf.reduce_blocks(lambda r: {"s": r.sum()}, frame, "sum")["s"]


def forget_plans(connect):
    """The server keeps its 32 latest plans, each with its list of files."""
    for number in range(40):
        assert connect.range(number).schema


@CONNECT
def test_the_files_stay_fixed_on_spark_connect(connect, tmp_path):
    def add(name, ids):
        (path := tmp_path / name).parent.mkdir(exist_ok=True)
        pq.write_table(pa.table({"id": ids}), path)

    add("k=1/a b%.parquet", [1, 2])
    add("k=2/a.parquet", [3])
    frame = sf.read_parquet(connect, tmp_path, filters=[("id", ">", 1)])
    derived = frame.select("id", "_metadata.file_name")
    add("k=1/0.parquet", [4])
    add("k=3/a.parquet", [5])
    forget_plans(connect)
    assert frame.count() == 2
    assert sorted(derived.collect()) == [(2, "a%20b%25.parquet"), (3, "a.parquet")]
    groups = sf.map_groups(lambda id: {"s": id.sum()}, frame, "k", schema="s long")
    assert sorted(groups.collect()) == [(1, 2), (2, 3)]
    assert cloudpickle.loads(cloudpickle.dumps(derived._plan)).plan(connect.client)
    (tmp_path / "k=2/a.parquet").unlink()
    with pytest.raises(sf.SparkflowError, match=r"k=2/a\.parquet has gone"):
        derived.count()


@CONNECT
def test_a_time_in_a_folders_name_keeps_its_zone_on_spark_connect(connect, tmp_path):
    (day := tmp_path / "t=1970-01-02 00%3A00%3A00").mkdir()
    pq.write_table(pa.table({"id": [1]}), day / "a.parquet")
    seconds = sf.read_parquet(connect, tmp_path).selectExpr("unix_seconds(t)")
    connect.conf.set("spark.sql.session.timeZone", "Asia/Tokyo")
    try:
        forget_plans(connect)
        assert seconds.collect() == [(86_400,)]
    finally:
        connect.conf.set("spark.sql.session.timeZone", "UTC")


@pytest.mark.classic
def test_a_map_that_sql_cached_does_not_run_again(either, folder):
    first = drawn(sf.read_parquet(either, folder))
    first.createOrReplaceTempView("drawn")
    try:
        either.sql("CACHE TABLE drawn")
        assert total(first) == sum(row.r for row in first.collect())
        assert last_read(either) == ("JVM", "the frame is cached")
    finally:
        either.catalog.dropTempView("drawn")


@pytest.mark.classic
def test_a_map_that_is_cached_after_the_next_verb_does_not_run_again(either, folder):
    first = drawn(sf.read_parquet(either, folder))
    second = copied(first)
    third, sums = copied(second, "third"), sf.aggregate({"r": "sum"}, first, "k")
    try:
        kept = {row.id: row.r for row in first.cache().collect()}
        assert sum(kept) == TOTAL
        assert {row.id: row.third for row in third.collect()} == kept
        assert total(second) == sum(row[1] for row in sums.collect()) == sum(kept.values())
        second.cache().count()
        first.unpersist()
        assert dict(second.select("id", "again").collect()) == kept
    finally:
        either.catalog.clearCache()


@pytest.mark.once
def test_a_cached_map_that_fills_state_counts_once(either, folder):
    added = sf.Variable(0, merge="sum")

    def draw(id):
        added.accumulate(id)
        return uuid.uuid4().int % 2**40

    first = sf.map_rows(draw, sf.read_parquet(either, folder), schema="r long")
    second = copied(first)
    try:
        kept = sorted(row.r for row in first.cache().collect())
        assert sorted(row.again for row in second.collect()) == kept
        assert sf.reduce(added, second) == TOTAL
    finally:
        either.catalog.clearCache()


@pytest.mark.classic
def test_arguments_follow_the_settings_at_the_action(either, tmp_path):
    noon = datetime.datetime(2020, 1, 1, 12, tzinfo=UTC)
    pq.write_table(pa.table({"t": [noon] * 6, "ts": [[noon]] * 6}), tmp_path / "a.parquet")
    shown = sf.map_rows(
        lambda t, ts: f"{t.hour} {ts[0].hour}", sf.read_parquet(either, tmp_path), schema="a string"
    )
    chained = sf.map_rows(lambda t: t.hour, shown, schema="b long")
    sized = sf.map_blocks(lambda b: [len(b)] * len(b), chained, schema="n long")
    either.conf.set("spark.sql.session.timeZone", "Asia/Tokyo")
    either.conf.set("spark.sql.execution.arrow.maxRecordsPerBatch", "3")
    try:
        assert {(row.a, row.b, row.n) for row in sized.collect()} == {("21 21", 21, 3)}
    finally:
        either.conf.set("spark.sql.session.timeZone", "UTC")
        either.conf.unset("spark.sql.execution.arrow.maxRecordsPerBatch")
    assert last_read(either) == ("workers", None)
