"""The workers give the rows that Spark's reader gives, or leave the reading to it."""

import datetime
import functools
import operator
import random

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from pyspark.ml.linalg import Vectors
from pyspark.sql import functions as F

import sparkflow as sf
from tests import LONG
from tests.engines.spark.parquet import samples
from tests.engines.spark.parquet.samples import last_read, seen
from tests.support.engines import CONNECT

SEEDS = range(2 if LONG else 1)
METHODS = {
    "==": "__eq__",
    "!=": "__ne__",
    "<": "__lt__",
    "<=": "__le__",
    ">": "__gt__",
    ">=": "__ge__",
}


@pytest.fixture
def setting(spark):
    """Call it to set something for this test."""
    before = {}

    def change(name, value):
        before.setdefault(name, spark.conf.get(name))
        spark.conf.set(name, value)

    yield change
    for name, value in before.items():
        spark.conf.set(name, value)


def written_by_pyarrow(folder, seed):
    chance = random.Random(seed)
    for number, part in enumerate(
        ["k=1/s=a%2Fb c", "k=02/s=__HIVE_DEFAULT_PARTITION__", "k=3/s=7"]
    ):
        (folder / part).mkdir(parents=True)
        pq.write_table(
            samples.table(3 * seed + number, [40, 25, 0][number], 40 * number),
            folder / part / "rows.parquet",
            row_group_size=chance.choice([3, 8]),
            compression=chance.choice(["none", "snappy", "zstd", "gzip", "lz4"]),
            use_dictionary=chance.random() < 0.5,
            data_page_version=chance.choice(["1.0", "2.0"]),
        )
    (folder / "_SUCCESS").touch()
    return str(folder)


def assert_same(spark, path, by="workers", reason=""):
    ours, plain = sf.read_parquet(spark, path), spark.read.parquet(path)
    assert ours.schema == plain.schema
    assert sorted(seen(ours)) == sorted(seen(plain))
    assert last_read(spark)[0] == by and reason in (last_read(spark)[1] or "")
    return ours, plain


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.classic
def test_every_type_from_both_writers(spark, tmp_path, setting, seed):
    setting("spark.sql.session.timeZone", "America/New_York")
    ours, plain = assert_same(spark, written_by_pyarrow(tmp_path / "arrow", seed))
    assert (passed := sf.map_rows(lambda: None, ours)).schema == plain.schema
    assert sorted(map(repr, passed.collect())) == sorted(map(repr, plain.collect()))

    vectors = [Vectors.dense(1, 2), Vectors.sparse(3, [1], [5]), None]
    more = spark.createDataFrame(enumerate(vectors, 1), ["k", "vector"])
    more = more.withColumn("gap", F.expr("make_dt_interval(k)"))
    kind = ["INT96", "TIMESTAMP_MICROS", "TIMESTAMP_MILLIS"][seed % 3]
    setting("spark.sql.parquet.outputTimestampType", kind)
    rows = plain.withColumn("k", F.col("id") % 3 + 1).join(more, "k").coalesce(1)
    rows.write.partitionBy("day", "flag").parquet(again := str(tmp_path / "spark"))
    assert_same(spark, again)


def by_spark(frame, alternatives):
    def test(name, word, value):
        if name == "wall":  # PySpark takes every datetime for an instant
            wall = lambda time: F.lit(time and str(time)).cast("timestamp_ntz")  # noqa: E731
            value = list(map(wall, value)) if "in" in word else wall(value)
        column = frame["`" + name.replace("`", "``") + "`"]
        found = getattr(column, METHODS.get(word, "isin"))(value)
        return ~found if word == "not in" else found

    each = [functools.reduce(operator.and_, [test(*c) for c in some]) for some in alternatives]
    return functools.reduce(operator.or_, each)


@pytest.mark.parametrize("seed", SEEDS)
def test_filters(spark, tmp_path, seed):
    path, chance = written_by_pyarrow(tmp_path, seed), random.Random(seed)
    on_folders = [("k", "==", 1), ("k", ">", 1), ("s", "!=", "7"), ("s", "in", ["a/b c"])]
    drawn = [
        [
            [samples.comparison(chance), *chance.sample(on_folders, chance.randint(0, 1))]
            for _ in range(chance.randint(1, 2))
        ]
        for _ in range(8 if LONG else 1)
    ]
    drawn.append([[("f64", ">", 2), ("k", "==", 1)], [("f32", "==", 0), ("id", ">=", 45)]])
    plain = spark.read.parquet(path)
    # As columns, so that nothing is pushed down to Spark's statistics, which miss NaN and -0.0.
    verdicts = plain.select("id", *(by_spark(plain, each) for each in drawn)).collect()
    for place, filters in enumerate(drawn, 1):
        expected = sorted(row[0] for row in verdicts if row[place])
        ours = sf.read_parquet(spark, path, filters=filters)
        ids = sf.map_blocks(lambda id: id, ours, schema="id long", trim=True)
        both = ids.select("id", F.lit(0)).union(ours.select("id", F.lit(1))).collect()
        for way in (0, 1):
            assert sorted(row[0] for row in both if row[1] == way) == expected, (way, filters)
        assert last_read(spark) == ("workers", None), filters


def _write(folder, *tables, **options):
    for number, columns in enumerate(tables):
        pq.write_table(pa.table(columns), folder / f"{number}.parquet", **options)


def _by_spark(spark, folder, setting, expression, settings):
    for name, value in settings.items():
        setting(f"spark.sql.parquet.{name}", value)
    spark.range(0, 2, 1, 1).selectExpr(f"{expression} x").write.mode("append").parquet(str(folder))


def _streamed(spark, folder, _):
    (source := folder.with_name(f"{folder.name}-source")).mkdir()
    _write(source, {"x": [1, 2]})
    writer = spark.readStream.schema("x long").parquet(str(source)).writeStream
    writer = writer.trigger(availableNow=True).option("checkpointLocation", f"{source}-log")
    writer.start(str(folder), "parquet").awaitTermination()
    _write(folder, {"x": [3]})


OLD_DAY = {"x": [datetime.date(1000, 1, 1)]}
# How to make the files, who has to read them, and a word of the reason.
TRAPS = {
    "a column that a file lacks": (
        lambda _, folder, __: _write(folder, {"x": [1], "y": [[2]]}, {"x": [3]}),
        "workers",
        "",
    ),
    "letter case": (lambda _, folder, __: _write(folder, {"x": [1]}, {"X": [2]}), "JVM", "spelled"),
    "a field that a file lacks": (
        lambda _, folder, __: _write(folder, {"x": [{"a": 1, "b": 2}]}, {"x": [{"b": 3}]}),
        "JVM",
        "struct",
    ),
    "INT96 from another writer": (
        lambda _, folder, __: _write(
            folder, {"x": [datetime.datetime(1960, 1, 1, 5)]}, use_deprecated_int96_timestamps=True
        ),
        "JVM",
        "INT96",
    ),
    "nanoseconds": (
        lambda _, folder, setting: (
            setting("spark.sql.legacy.parquet.nanosAsLong", "true"),
            _write(folder, {"x": pa.array([1], pa.timestamp("ns"))}),
        ),
        "JVM",
        "timestamp[ns]",
    ),
    "old dates, read as legacy": (
        lambda _, folder, setting: (
            setting("spark.sql.parquet.datetimeRebaseModeInRead", "LEGACY"),
            _write(folder, OLD_DAY),
        ),
        "JVM",
        "calendar",
    ),
    "old dates, written as legacy": (
        lambda *given: _by_spark(
            *given, "date'1000-01-01'", {"datetimeRebaseModeInWrite": "LEGACY"}
        ),
        "JVM",
        "calendar",
    ),
    "old INT96, written as legacy": (
        lambda *given: _by_spark(
            *given, "timestamp'1000-01-01'", {"int96RebaseModeInWrite": "LEGACY"}
        ),
        "JVM",
        "INT96",
    ),
    "old INT96, written as it is": (
        lambda *given: _by_spark(
            *given, "timestamp'1000-01-01'", {"int96RebaseModeInWrite": "CORRECTED"}
        ),
        "workers",
        "",
    ),
    "old lists": (
        lambda *given: _by_spark(*given, "array(id, null)", {"writeLegacyFormat": "true"}),
        "JVM",
        "column 'x'",
    ),
    "a variant": (
        lambda *given: _by_spark(*given, "parse_json('[1]')", {}),
        "JVM",
        "type of column 'x'",
    ),
    "the output of a stream, beside a file that it did not write": (_streamed, "workers", ""),
    "bytes as strings": (
        lambda _, folder, setting: (
            setting("spark.sql.parquet.binaryAsString", "true"),
            _write(folder, {"x": [b"a"]}),
        ),
        "JVM",
        "binary",
    ),
    "a partition column that the files have too": (
        lambda _, folder, __: (
            (folder / "x=2020-01-02 03%3A04%3A05").mkdir(),
            _write(folder / "x=2020-01-02 03%3A04%3A05", {"x": [1], "y": [2]}),
        ),
        "workers",
        "",
    ),
    "a partition column named length": (
        lambda _, folder, __: (
            (folder / "length=5").mkdir(),
            _write(folder / "length=5", {"x": [1]}),
        ),
        "JVM",
        "partition",
    ),
    "skipping damaged files": (
        lambda _, folder, setting: (
            setting("spark.sql.files.ignoreCorruptFiles", "true"),
            _write(folder, {"x": [1]}),
            (folder / "1.parquet").write_text("not Parquet"),
        ),
        "JVM",
        "ignoreCorruptFiles",
    ),
}


@pytest.mark.once
@pytest.mark.parametrize("trap", TRAPS)
def test_where_the_readers_could_differ(spark, tmp_path, setting, trap, caplog):
    make, by, reason = TRAPS[trap]
    if trap == "a variant" and not hasattr(F, "parse_json"):
        pytest.skip("VARIANT came with Spark 4")
    make(spark, tmp_path, setting)
    assert_same(spark, str(tmp_path), by, reason)
    assert ("goes through the JVM" in caplog.text) == (by == "JVM")


@CONNECT
@pytest.mark.skipif(not LONG, reason="the long form only")
def test_every_type_on_spark_connect(connect, tmp_path):
    assert_same(connect, written_by_pyarrow(tmp_path, 0))
