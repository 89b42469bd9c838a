"""Spark reads back from `sf.write` what it does from its own writer, and other readers agree."""

import datetime as dt
import random
from decimal import Decimal

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from pyspark.ml.linalg import Matrices, Vectors
from pyspark.sql import functions as sql
from pyspark.sql import types as T

import sparkflow as sf
from sparkflow.engines.spark.parquet.direct import rows_of
from tests.support.engines import CONNECT
from tests.verbs.write import drawn
from tests.verbs.write.drawn import RELEASE, assert_same, configured, seeded, write_both


def through_the_jvm(spark, path):
    """The columns that `sf.read_parquet` does not read in the workers."""
    df = sf.read_parquet(spark, path)
    return {name for n, name in enumerate(df.columns) if rows_of(df).obstacle([n])}


def check_every_type(spark, chance, folder):
    columns = []
    for column in drawn.LEAVES.items():
        for _ in range(chance.choice([0, 0, 1, 2])):
            column = drawn.nested(chance, *column)
        columns.append(column)
    zone = chance.choice(["UTC", "America/Los_Angeles", "+05:30"])
    with configured(spark, zone, vectorized=chance.random() < 0.6):
        df = drawn.frame(spark, chance, columns, rows=5)
        df = df.withMetadata("id", {"comment": "é\n", "ml": {"n": 2**40, "x": [0.5], "b": True}})
        ours, theirs = write_both(df, folder)
        assert assert_same(spark, ours, theirs) == 5
        assert through_the_jvm(spark, ours) <= through_the_jvm(spark, theirs)
    for found in read_by_all(ours):
        assert sorted(found["id"].to_pylist()) == list(range(5))


@pytest.mark.classic
@seeded
def test_every_type(spark, tmp_path_factory, chance):
    check_every_type(spark, chance, tmp_path_factory.mktemp("types"))


@CONNECT
def test_every_type_on_connect(connect, tmp_path):
    check_every_type(connect, random.Random(0), tmp_path)


class Pair(T.UserDefinedType):
    """A type that only Python knows."""

    @classmethod
    def sqlType(cls):  # noqa: N802
        return T.ArrayType(T.DoubleType(), False)

    @classmethod
    def module(cls):
        return __name__

    def serialize(self, obj):
        return [obj.real, obj.imag]

    def deserialize(self, datum):
        return Point(*datum)


class Point(complex):
    __UDT__ = Pair()


@pytest.mark.classic
def test_user_defined_types(spark, tmp_path):
    dense, sparse = Vectors.dense([1.5, -2]), Vectors.sparse(3, {1: 4.0})
    rows = [
        (0, dense, [sparse, None], Matrices.dense(1, 2, [1, 2]), Point(1, 2)),
        (1, None, None, None, None),
        (2, sparse, [dense], Matrices.sparse(2, 1, [0, 1], [1], [3]), Point(3, 4)),
    ]
    df = spark.createDataFrame(rows, ["id", "vector", "vectors", "matrix", "point"])
    ours, theirs = (spark.read.parquet(str(path)) for path in write_both(df, tmp_path))
    assert ours.schema == theirs.schema
    assert sorted(map(tuple, ours.collect())) == rows
    assert not through_the_jvm(spark, tmp_path / "ours")


def test_char_and_varchar_keep_their_lengths(spark, tmp_path):
    spark.sql("select 'a' c, array('b') v").write.parquet(path := str(tmp_path / "table"))
    columns = "c char(3), v array<varchar(2)>"
    spark.sql(f"create table padded ({columns}) using parquet location '{path}'")
    try:
        assert assert_same(spark, *write_both(spark.table("padded"), tmp_path)) == 1
    finally:
        spark.sql("drop table padded")


@pytest.mark.skipif(RELEASE < (4, 2), reason="Spark has shapes in Parquet from 4.2")
def test_shapes(spark, tmp_path):
    point = "if(id < 2, X'0101000000000000000000F03F0000000000000040', null)"
    shapes = f"st_geomfromwkb({point}) m", f"array(st_geogfromwkb({point})) g"
    df = spark.range(3, numPartitions=1).selectExpr("id", *shapes)
    ours, theirs = (spark.read.parquet(str(path)) for path in write_both(df, tmp_path))
    parts = "id", "st_asbinary(m)", "st_srid(m)", "st_asbinary(g[0])", "st_srid(g[0])"
    assert ours.schema == theirs.schema
    assert ours.selectExpr(*parts).collect() == df.selectExpr(*parts).collect()
    with pytest.raises(TypeError, match="the same SRID"):
        sf.write(df.selectExpr("cast(m as geometry(any)) m"), tmp_path / "mixed")


@pytest.mark.classic
def test_what_spark_cannot_read_back_raises_before_any_work(spark, tmp_path):
    columns = ["named_struct('a', 1, 'A', 2)", "1 ID", *(["null"] if RELEASE < (4, 1) else [])]
    if RELEASE >= (4, 0):  # PySpark 3.5 cannot even give the schema of such a frame
        columns += ["make_interval(1, 2)", "array(struct())"]
    for column in columns:
        df = spark.range(1).selectExpr("id + cast(raise_error('ran') as int) id", column)
        with pytest.raises(sf.SparkflowError, match=r"cannot be written|cannot tell apart"):
            sf.write(df, tmp_path / "out")
    assert not (tmp_path / "out").exists()


@pytest.mark.classic
def test_a_filter_finds_nan_and_reads_every_codec(spark, tmp_path):
    rows = np.arange(20_000)
    x = np.where(rows == 7, np.nan, 1.0)
    table = pa.table({"x": x, "s": pa.StructArray.from_arrays([x], ["x"]), "k": rows // 8})
    codecs = ["snappy", "zstd", "gzip", "lz4", "none"]
    for codec in codecs:
        sf.write(table, tmp_path / "out", mode="append", compression=codec)
    df = spark.read.parquet(str(tmp_path / "out"))
    found = df.where("x > 5 and s.x > 5 and k = 0").agg(sql.count("*"), sql.sum("k"))
    assert tuple(found.first()) == (len(codecs), 0)


MOMENT = dt.datetime(2020, 2, 29, 1, 2, 3, 4)
PLAIN = {
    "a b.é": [1, 2, None],
    "text": ["", None, "é"],
    "bytes": [b"\xff", b"", None],
    "flag": [True, None, False],
    "cents": [Decimal("1.25"), None, Decimal("-0.01")],
    "huge": [Decimal(10**30), None, Decimal(-1)],
    "day": [dt.date(1500, 1, 1), MOMENT.date(), None],
    "wall": [MOMENT, None, MOMENT],
    "list": [[1.5, None], [], None],
    "record": [{"a": [1]}, None, {"a": None}],
}


def read_by_all(path):
    """What pyarrow, pandas, Polars and DuckDB make of a folder, as Arrow tables."""
    import duckdb
    import polars

    yield pq.read_table(path)
    yield pa.table(pd.read_parquet(path, dtype_backend="pyarrow"))
    # Given a bare folder, Polars refuses any file that is not Parquet, even a hidden one.
    yield polars.read_parquet(f"{path}/**/*.parquet", hive_partitioning=True).to_arrow()
    with duckdb.connect(config={"autoinstall_known_extensions": False}) as database:
        yield pa.table(database.sql("from read_parquet(?)", params=[str(path)]))


@pytest.mark.parametrize("partition_by", [None, "p"])
def test_other_readers_take_the_folder_as_it_is(tmp_path, partition_by):
    total = sf.Variable(0, merge="sum")
    table = pa.table({"id": [0, 1, 2], **PLAIN, "p": ["a/b=%c", "é 'x'", "../y"]})
    for mode, part in ("error", table), ("overwrite", table[:2]), ("append", table[2:]):
        mapped = sf.map_rows(lambda id: total.accumulate(id), part)
        sf.write(mapped, tmp_path, {"total": total}, mode=mode, partition_by=partition_by)
    for found in read_by_all(tmp_path):
        assert sorted(found.to_pylist(), key=lambda row: row["id"]) == table.to_pylist()


def test_other_readers_see_the_columns_of_an_empty_output(tmp_path):
    table = pa.table({**PLAIN, "p": [1, 2, 3]})[:0]
    sf.write(table, tmp_path, partition_by="p")
    for found in read_by_all(tmp_path):
        assert (found.column_names, len(found)) == (table.column_names, 0)


def test_a_pandas_frame_keeps_its_times_or_raises(tmp_path):
    times = pd.Series([pd.Timestamp("2020-01-01 01:02:03.000004", tz="Asia/Tokyo").as_unit("ns")])
    sf.write(pd.DataFrame({"at": times}), tmp_path / "out")
    assert pd.read_parquet(tmp_path / "out")["at"][0] == times[0]
    with pytest.raises(ValueError, match="column 'at' has a time with nanoseconds"):
        sf.write(pd.DataFrame({"at": times + pd.Timedelta(1)}), tmp_path / "out", mode="overwrite")
    assert pd.read_parquet(tmp_path / "out")["at"][0] == times[0]
