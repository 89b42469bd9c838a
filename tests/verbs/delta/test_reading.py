"""`read_delta` gives the rows of one version, to the workers and to Spark, or raises."""

import datetime as dt
import json
import random

import deltalake
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import sparkflow as sf
from sparkflow.engines.spark.delta import skipping
from sparkflow.engines.spark.parquet import filters
from sparkflow.errors import BadTypeError, BadValueError, DamagedError, StorageError
from sparkflow.files.delta.table import Table
from sparkflow.files.stores.locating import locate
from tests import LONG
from tests.engines.spark.parquet.samples import last_read
from tests.engines.spark.parquet.test_object_store import mirrored
from tests.files.stores.s3 import KEY, SECRET, bucket, s3  # noqa: F401
from tests.verbs.delta import histories, tables
from tests.verbs.update.jobs import on_both_engines
from tests.verbs.write.tally import ids

_KEYS = [["text", "day"], [], ["instant", "f64", "cents"], ["wall", "flag", "i8", "f32"]]


def shown(table, schema):
    """The rows in order, as text, so that NaN and -0.0 show."""
    return list(map(repr, table.cast(schema).sort_by("id").to_pylist()))


def by_workers(frame, folder):
    """The rows as tasks read them, which a write passes on as they are."""
    sf.write(frame, folder, mode="overwrite")
    assert last_read(frame.sparkSession) == ("workers", None)
    return pq.read_table(folder)


def by_spark(frame, folder):
    frame.write.option("compression", "none").parquet(str(folder), mode="overwrite")
    return pq.read_table(folder, coerce_int96_timestamp_unit="us")


def total(frame):
    return int(sf.reduce_blocks({"id": "sum"}, frame)["id"])


@pytest.mark.once
@pytest.mark.timeout(1800 if LONG else 300)
@pytest.mark.parametrize("seed", range(8 if LONG else 1))
def test_every_version_has_the_rows_of_the_packages_own_engine(spark, tmp_path, seed):
    path = tmp_path / "table"
    for version in histories.History(path, seed, _KEYS[seed % 4]).run(2 if LONG else 1):
        frame, expected = (
            sf.read_delta(spark, path, version=version),
            tables.queried(path, version=version),
        )
        found = by_workers(frame, tmp_path / "workers")
        assert sorted(frame.columns) == sorted(expected.column_names)
        rows = shown(expected.select(frame.columns), found.schema)
        assert shown(found, found.schema) == rows
        assert shown(by_spark(frame, tmp_path / "spark"), found.schema) == rows


@pytest.mark.contract
@on_both_engines
def test_partition_values_have_their_types_in_any_zone(engine, tmp_path):
    keys, path = [name for some in _KEYS for name in some], tmp_path / "it's a {table}, 5%"
    histories.History(path, 1, keys).delete()
    before = engine.spark.conf.get("spark.sql.session.timeZone")
    engine.spark.conf.set("spark.sql.session.timeZone", "America/New_York")
    try:
        frame = sf.read_delta(engine.spark, path)
        found = [read(frame, tmp_path / read.__name__) for read in (by_workers, by_spark)]
    finally:
        engine.spark.conf.set("spark.sql.session.timeZone", before)
    rows = shown(tables.queried(path).select(frame.columns), schema := found[0].schema)
    assert [shown(each, schema) for each in found] == [rows, rows]
    assert dict(frame.dtypes).items() >= {"wall": "timestamp_ntz", "cents": "decimal(7,2)"}.items()


@pytest.mark.contract
@on_both_engines
def test_a_frame_keeps_its_version_until_a_vacuum_takes_the_files(engine, tmp_path):
    spark, path = engine.spark, tmp_path / "table"
    deltalake.write_deltalake(path, ids(1, 2))
    first = sf.read_delta(spark, path)
    sf.write(
        sf.map_blocks(lambda id: {"id": id * 10}, first, trim=True),
        tmp_path / "next",
        format="delta",
    )
    deltalake.write_deltalake(path, tables.queried(tmp_path / "next"), mode="overwrite")
    second = sf.read_delta(spark, path)
    assert (total(first), total(second)) == (3, 30) and last_read(spark) == ("workers", None)
    both = first.groupBy("id").count().union(second.groupBy("id").count())
    assert sorted(row.id for row in both.collect()) == [1, 2, 10, 20]
    with pytest.raises(BadValueError, match="reads files in"):
        sf.write(second, path, mode="overwrite", format="delta")
    tables.vacuum(path)
    with pytest.raises(StorageError, match="has gone"):
        total(first)
    with pytest.raises(Exception, match="has gone|does not exist"):
        first.collect()
    with pytest.raises(DamagedError, match="version 0 .* a vacuum deletes"):
        sf.read_delta(spark, path, version=0)


@pytest.mark.classic
def test_filters_skip_files_by_partition_and_by_statistics(spark, tmp_path):
    for start, key in [(0, "a"), (10, "a"), (20, "b"), (30, None)]:
        rows = pa.table(
            {"_metadata": pa.array([key] * 3, pa.string()), "id": range(start, start + 3)}
        )
        deltalake.write_deltalake(tmp_path, rows, mode="append", partition_by="_metadata")
    for add in tables.actions(tmp_path, "add"):
        if json.loads(add["stats"])["minValues"]["id"] in (0, 20):
            (tmp_path / add["path"]).unlink()  # so that to open it, or to ask for it, raises
    wanted = [[("_METADATA", "==", "a"), ("id", ">", 10)], [("id", "in", [31, 99])]]
    frame = sf.read_delta(spark, tmp_path, filters=wanted)
    assert sorted(map(tuple, frame.collect()), key=str) == [("a", 11), ("a", 12), (None, 31)]
    assert total(frame) == 54 and last_read(spark) == ("workers", None)
    nothing = sf.read_delta(spark, tmp_path, filters=[("id", "<", 0)])
    assert nothing.dtypes == frame.dtypes == [("_metadata", "string"), ("id", "bigint")]
    assert nothing.count() == sf.write(nothing, tmp_path.with_name("nothing")).rows == 0


@pytest.mark.once
@pytest.mark.parametrize("keys", _KEYS[:3])
def test_no_file_is_skipped_that_has_a_passing_row(spark, tmp_path, keys, monkeypatch):
    """The conditions are Spark's, as the tests of `read_parquet` show."""
    monkeypatch.setattr(histories, "_ROWS", 2)
    history, chance, skipped = histories.History(tmp_path, 2, keys), random.Random(3), 0
    for _ in range(12):
        history.append()
    snapshot, schema = Table(locate(tmp_path, "")).at(None), sf.read_delta(spark, tmp_path).schema
    files = [pq.ParquetFile(tmp_path / file.path).read() for file in snapshot.files]
    for _ in range(100):
        triple = histories.comparison(chance, schema)
        ((each,),) = comparisons = filters.parse([triple], schema.__getitem__)
        for place in set(range(len(files))).difference(skipping.chosen(snapshot, comparisons)):
            values = snapshot.column("partition", each.name)
            values = (
                files[place][each.name].combine_chunks() if values is None else values.take([place])
            )
            assert not each.condition.passes(values).true_count, (triple, values)
            skipped += 1
    assert skipped > 200


@pytest.mark.classic
def test_bounds_that_a_writer_has_rounded_lose_no_row(spark, tmp_path):
    """Spark cuts times to milliseconds, and has put U+FFFD after the start of a long string."""
    moment, text = dt.datetime(2020, 1, 1, 0, 0, 0, 999, dt.timezone.utc), "x" * 32 + "\U0001f600"
    old = pa.array([dt.date(1000, 1, 1)])
    deltalake.write_deltalake(tmp_path, pa.table({"t": [moment], "s": [text], "old": old}))
    bounds = {"t": "2020-01-01T00:00:00.000Z", "s": "x" * 32}
    stats = {"numRecords": 1, "minValues": bounds, "maxValues": bounds | {"s": "x" * 32 + "\ufffd"}}
    (add,) = tables.actions(tmp_path, "add")
    tables.commit(tmp_path, {"add": add | {"stats": json.dumps(stats)}})
    frame = sf.read_delta(spark, tmp_path, filters=[("t", ">=", moment), ("s", "==", text)])
    assert frame.selectExpr("string(old)").first()[0] == "1000-01-01"


@pytest.mark.classic
def test_a_feature_that_changes_the_rows_raises_with_its_name(spark, tmp_path):
    def table(name, **options):
        deltalake.write_deltalake(tmp_path / name, ids(1, 2, 3), **options)
        return tmp_path / name

    vectors = table("a", configuration={"delta.enableDeletionVectors": "true"})
    tables.delete_in_place(vectors, *tables.actions(vectors, "add"), row=1)
    deltalake.write_deltalake(vectors, ids(7), mode="append")
    mapped, widened, unknown, variant = map(table, "bcde")
    mapping = {"delta.columnMapping.id": 1, "delta.columnMapping.physicalName": "other"}
    metadata = tables.with_column(mapped, metadata=mapping)
    metadata["metaData"]["configuration"] = {"delta.columnMapping.mode": "name"}
    tables.commit(mapped, tables.protocol(["columnMapping"]), metadata)
    tables.commit(widened, tables.protocol(["typeWidening"]))
    tables.commit(unknown, tables.protocol(["fromTheFuture"]))
    tables.commit(
        variant, tables.protocol(["variantType"]), tables.with_column(variant, type="variant")
    )
    names = "deletionVectors", "columnMapping", "typeWidening", "fromTheFuture", "variant"
    for path, name in zip((vectors, mapped, widened, unknown, variant), names, strict=True):
        with pytest.raises(sf.SparkflowError, match=name):
            sf.read_delta(spark, path)
    assert sf.read_delta(spark, vectors, version=1).count() == 3
    assert sf.read_delta(spark, vectors, filters=[("id", ">", 3)]).first().id == 7


@pytest.mark.once
def test_the_names_of_columns_stay_text_and_their_metadata_is_kept(spark, tmp_path):
    rows = spark.sql("SELECT 1 AS _metadata, 2 AS `a.b ``c```, 'z' AS `k x`, 3 AS uri")
    rows = rows.withMetadata("uri", {"comment": "a note"})
    sf.write(rows, tmp_path, format="delta", partition_by=["a.b `c`", "uri"])
    frame = sf.read_delta(spark, tmp_path, filters=[("a.b `c`", "==", 2)])
    assert (frame.dtypes, frame.collect()) == (rows.dtypes, rows.collect())
    assert frame.schema["uri"].metadata == {"comment": "a note"}
    assert sf.map_rows(lambda uri: uri, frame, schema="same int").first() == (1, 2, "z", 3, 3)


@pytest.mark.once
def test_a_shallow_clone_reads_the_files_of_another_table(spark, tmp_path):
    deltalake.write_deltalake(source := tmp_path / "a source", ids(1, 2))
    deltalake.write_deltalake(clone := tmp_path / "clone", ids(4))
    (add,) = tables.actions(source, "add")
    tables.commit(clone, {"add": add | {"path": (source / add["path"]).as_uri()}})
    assert total(frame := sf.read_delta(spark, clone)) == 7 and frame.count() == 3


@pytest.mark.once
def test_bad_arguments_raise(spark, tmp_path):
    deltalake.write_deltalake(tmp_path / "t", ids(1))
    for name, options, error, message in [
        ("none", {}, StorageError, "is not a Delta table"),
        ("", {}, StorageError, "is not a Delta table"),
        ("t", {"version": 1}, StorageError, "cannot read version 1 of the Delta table"),
        ("t", {"version": -1}, BadValueError, "count from 0"),
        ("t", {"version": "0"}, BadTypeError, "expected the number of a version"),
        ("t", {"filters": [("x", "==", 1)]}, sf.SparkflowError, "'x'"),
        ("t", {"filters": "id > 1"}, BadTypeError, "expected a list"),
    ]:
        with pytest.raises(error, match=message):
            sf.read_delta(spark, tmp_path / name, **options)
    assert not (tmp_path / "none").exists()
    with pytest.raises(BadValueError, match="read it with sf.read_delta"):
        sf.read_parquet(spark, tmp_path / "t")


@pytest.mark.once
def test_a_table_in_a_bucket(spark, bucket, tmp_path):  # noqa: F811
    """Spark sees a copy of the files, with other times, as the test of `read_parquet` explains."""
    deltalake.write_deltalake(
        tmp_path, pa.table({"id": [1, 2], "k": ["a b", "c"]}), partition_by="k"
    )
    for file in filter(lambda file: file.is_file(), tmp_path.rglob("*")):
        bucket.put(f"data/{file.relative_to(tmp_path)}", file.read_bytes())
    with mirrored(spark, bucket, tmp_path) as session:
        frame = sf.read_delta(session, bucket.uri("data").replace("s3:", "s3a:"))
        assert total(frame) == 3 and last_read(spark) == ("workers", None)
        assert sorted(map(tuple, frame.collect())) == [(1, "a b"), (2, "c")]
        with pytest.raises(StorageError, match="Spark cannot list") as raised:
            sf.read_delta(session, bucket.uri("data"))  # it has no file system for "s3"
    assert KEY not in str(raised.value) and SECRET not in str(raised.value)
