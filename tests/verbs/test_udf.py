"""`udf`."""

import datetime
import decimal
import math

import numpy as np
import pyarrow as pa
import pytest
from pyspark.ml.linalg import Vectors
from pyspark.sql import functions as F

import sparkflow as sf
from tests.support.engines import plain

ARROW = hasattr(F, "arrow_udf")


@pytest.mark.classic
def test_resources_are_read_as_they_are_when_it_is_applied_or_registered(either):
    scale = sf.Variable(2)
    names = sf.HashTable(np.arange(20_000), np.arange(20_000).astype(str), "")

    @sf.udf(returnType="long")
    def scaled(x, plus=0):
        return x * scale.value + plus

    name = sf.udf(lambda ids: names[ids], "string", blocks=True)
    early = scaled("id")
    scale.assign(3)
    either.udf.register("scaled", scaled)
    scale.assign(4)
    late = F.when(F.col("id") > 1, scaled("id", F.lit(1)))
    constant = sf.udf(lambda: 7, "int")()
    frame = either.range(0, 4, 1, 1).filter(name("id") != "0")
    rows = frame.select(early, F.expr("scaled(id, id)"), late, constant).collect()
    assert list(map(tuple, rows)) == [(2, 4, None, 7), (4, 8, 9, 7), (6, 12, 13, 7)]


@pytest.mark.classic
def test_values_are_exact(spark):
    columns = {
        "long": [2**53 - 1, None, 0],
        "double": [math.nan, None, -0.5],
        "boolean": [True, None, False],
        "string": ["é", None, ""],
        "date": [datetime.date(1, 1, 1), None, datetime.date(2024, 2, 29)],
        "decimal(20,2)": [decimal.Decimal("123456789012345678.91"), None, decimal.Decimal(0)],
        "array<long>": [[2**62 + 1], None, []],
    }
    if ARROW:
        columns["long"][0] = 2**62 + 1
        columns["timestamp"] = [datetime.datetime(2024, 1, 1, 0, 0, 0, 1), None, None]
        columns["struct<a:int>"] = [(None,), None, (1,)]
        columns["map<string,int>"] = [{"result": None}, None, {}]
    schema = ", ".join(f"c{n} {kind}" for n, kind in enumerate(columns))
    frame = spark.createDataFrame(list(zip(*columns.values(), strict=True)), schema).coalesce(1)
    frame = frame.withColumn("v", F.udf(lambda: Vectors.dense(1, 2), Vectors.dense(0).__UDT__)())
    same = [sf.udf(lambda x: x, kind)(f"c{n}") for n, kind in enumerate(columns)]
    total = sf.udf(lambda v: v.sum(axis=1), "double", blocks=True)("v")
    skipped = sf.udf(lambda x: x // 2**52, "long", blocks=True, nulls="skip")("c0")
    rows = frame.select(F.struct("*").dropFields("v"), F.struct(*same), total, skipped).collect()
    for given, returned, summed, _ in rows:
        assert repr(list(plain(returned).values())) == repr(list(plain(given).values()))
        assert summed == 3
    assert [row[3] for row in rows] == [1024 if ARROW else 1, None, 0]


@pytest.mark.classic
def test_filters_and_pruning_reach_the_source(spark, tmp_path, capsys):
    pytest.importorskip("pyarrow.parquet").write_table(
        pa.table({"a": [1], "b": [2], "c": [3]}), tmp_path / "0.parquet"
    )
    frame, double = spark.read.parquet(str(tmp_path)), sf.udf(lambda x: 2 * x, "long")
    frame.withColumn("y", double(frame.b)).filter(frame.a > 0).select("y").explain("formatted")
    plan = capsys.readouterr().out
    assert "GreaterThan(a,0)" in plan and "struct<a:bigint,b:bigint>" in plan
    frame.withColumn("y", double.asNondeterministic()("b")).filter("a > 0").explain("formatted")
    assert "GreaterThan(a,0)" not in capsys.readouterr().out


def test_a_write_raises(spark):
    total = sf.Variable(0, merge="sum")
    with pytest.raises(Exception, match="cannot be written"):
        spark.range(0, 1, 1, 1).select(sf.udf(lambda x: total.assign_add(x), "int")("id")).first()


def test_what_pandas_blurs_is_refused():
    import pandas as pd

    from sparkflow.engines.spark.pandas_columns import to_arrow, to_series

    marks = pd.Series([None, "bigint"])
    assert to_arrow([pd.Series([1.0, None]), marks], 1, "f")[0] == pa.array([1, None])
    for given, count in [
        ([pd.Series([2.0**53, None]), marks], 1),
        ([pd.Series([1.0, None])], None),
        ([pd.Series([np.array([1.0, np.nan])])], None),
        ([pd.Series([{"a": 1}])], None),
        ([pd.Series(pd.to_datetime(["2024-01-01"]))], None),
        ([pd.DataFrame({"a": [1]})], None),
    ]:
        with pytest.raises(sf.SparkflowError, match=r"before Spark 4\.1"):
            to_arrow(given, count, "f")
    with pytest.raises(sf.SparkflowError, match="NaN in a returned array"):
        to_series(pa.array([[math.nan]]), "f")


def test_refusals():
    def same(x):
        return x

    for make, message in [
        (lambda: sf.udf(same), "needs a returnType"),
        (lambda: sf.udf("double"), "needs a returnType"),
        (lambda: sf.udf(same, "doubel"), "cannot be read"),
        (lambda: sf.udf(same, float), "expected DDL"),
        (lambda: sf.udf(same, "double", nulls="skip"), "needs blocks=True"),
        (lambda: sf.udf(lambda x: (yield x), "double"), "not yield or await"),
        (lambda: sf.udf(same, "double")(3), "use lit"),
        (lambda: sf.udf(same, "double")("a", "b"), "cannot take 2 columns"),
        *[(lambda: sf.udf(same, "a int, b int"), r"before Spark 4\.1")] * (not ARROW),
    ]:
        with pytest.raises(sf.SparkflowError, match=message):
            make()
