"""Folders that are more than their Parquet files: tables with a log, and a stream's output."""

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import sparkflow as sf
from tests.engines.spark.parquet.samples import last_read

# A data file and a file of the table's own, as each format's specification lays them out.
TABLES = {
    "Delta Lake": ("k=1/a.parquet", "_delta_log/00000000000000000000.json"),
    "Iceberg": ("data/k=1/a.parquet", "metadata/v1.metadata.json"),
    "Hudi": ("2020/01/a.parquet", ".hoodie/hoodie.properties"),
    "Paimon": ("k=1/bucket-0/a.parquet", "snapshot/snapshot-1"),
}


def made(root, data, *others):
    for name in (data, *others):
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text("{}")
    pq.write_table(pa.table({"x": [1, 2]}), root / data)
    return root / data


def total(frame):
    return sf.reduce_blocks(lambda x: {"s": x.sum()}, frame, "sum")["s"]


@pytest.mark.spark
@pytest.mark.classic
def test_the_files_of_a_table_with_a_log_are_refused(either, tmp_path):
    files = {name: made(tmp_path / f"{name}, é", *names) for name, names in TABLES.items()}
    plain = made(tmp_path / "plain", "data/a.parquet", "metadata/notes.json")
    paths = [
        ("Delta Lake", tmp_path / "Delta Lake, é"),
        ("Delta Lake", [plain, files["Delta Lake"]]),
        ("Iceberg", tmp_path / "Iceberg, é/data"),
        ("Hudi", tmp_path / "H*/2*/*"),
        ("Paimon", files["Paimon"].parent),
    ]
    for name, path in paths:
        with pytest.raises(sf.SparkflowError, match=f"{name}, é is a table of {name}.*deleted"):
            sf.read_parquet(either, path)
    made(tmp_path / "a:b", *TABLES["Delta Lake"])
    with pytest.raises(sf.SparkflowError, match="a:b is a table of Delta Lake"):
        sf.read_parquet(either, tmp_path / "a:b")
    assert sf.read_parquet(either, plain).count() == 2


@pytest.mark.once
def test_sparks_error_does_not_repeat_a_signature(spark, tmp_path):
    with pytest.raises(sf.SparkflowError, match="Spark cannot read .*absent") as raised:
        sf.read_parquet(spark, f"{tmp_path.as_uri()}/absent?sig=not-for-the-logs")
    assert "not-for" not in str(raised.value) and raised.value.__context__ is None


@pytest.mark.classic
def test_a_streams_output_has_only_the_files_that_it_committed(spark, tmp_path):
    (source := tmp_path / "in").mkdir()
    pq.write_table(pa.table({"x": [1, 2, 4], "k": [1, 1, 2]}), source / "a.parquet")
    writer = spark.readStream.schema("x long, k long").parquet(str(source)).writeStream
    writer = writer.trigger(availableNow=True).option("checkpointLocation", str(tmp_path / "log"))
    writer.partitionBy("k").start(str(tmp_path / "out"), "parquet").awaitTermination()
    made(tmp_path / "out", "k=1/left-by-a-failed-task.parquet")
    ours = sf.read_parquet(spark, tmp_path / "out")
    assert total(ours) == sum(row.x for row in ours.collect()) == 7
    assert last_read(spark) == ("workers", None)


@pytest.mark.spark
@pytest.mark.classic
def test_many_alternatives_and_a_partition_column_named_metadata(either, tmp_path):
    for number in (1, 2):
        made(tmp_path, f"_metadata={number}/a.parquet")
    filters = [[("_metadata", "==", 2), ("x", "==", 2 * n)] for n in range(300)]
    frame = sf.read_parquet(either, tmp_path, filters=filters)
    assert total(frame) == 2 and last_read(either) == ("workers", None)
    assert frame.collect() == [(2, 2)]


@pytest.mark.classic
def test_sparks_lz4_is_read_in_the_workers_unless_a_page_is_in_parts(spark, tmp_path):
    rows = spark.range(0, 40_000, 1, 1).selectExpr("id x", "repeat('ab', if(id = 5, 400000, 1)) s")
    rows.write.parquet(path := str(tmp_path / "rows"), compression="lz4")
    frame = sf.read_parquet(spark, path)
    assert total(frame) == sum(range(40_000)) and last_read(spark) == ("workers", None)
    longest = sf.reduce_blocks(lambda s: {"n": max(map(len, s))}, frame, "max")
    assert longest == {"n": 800_000} and "LZ4" in last_read(spark)[1]
