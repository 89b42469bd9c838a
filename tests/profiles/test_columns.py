"""Columns of every type, on every engine, and the choice of them."""

import datetime
import decimal

import numpy as np
import pyarrow as pa
import pytest
from pyspark.ml.linalg import Vectors

import sparkflow as sf

NAN, INF, D = float("nan"), float("inf"), decimal.Decimal
DAY, NOON = datetime.date(2024, 2, 29), datetime.datetime(2024, 2, 29, 12)
AWARE, HOUR = NOON.replace(tzinfo=datetime.timezone.utc), datetime.timedelta(hours=1)
DDL = (
    "tiny tinyint, big long, `x.y` float, cents decimal(9,2), flag boolean, text string, "
    "blob binary, day date, at timestamp, wall timestamp_ntz, span interval day to second, "
    "tags array<string>, pairs map<string,int>, v vector, s struct<a:int,b:struct<c:string>>, "
    "nothing string"
)
FIRST = 1, 2**62 + 1, 0.5, D("0.10"), True, "Łódź", b"\xff", DAY, AWARE, NOON, HOUR
SECOND = 3, -(2**63), INF, D("2.00"), True, "", b"", datetime.date(1999, 1, 1), AWARE + HOUR
ROWS = [
    (*FIRST, ["a", None], {"k": 1}, Vectors.dense(1, 2), (1, ("x",)), None),
    (*FIRST, [], {}, Vectors.sparse(9, [], []), (None, None), None),
    (*SECOND, NOON - HOUR, -HOUR, ["b"], {"k": 1}, Vectors.dense(1, 2), (5, ("y",)), None),
    (None, None, NAN, *[None] * 13),
]
BASIC, SCALAR = {"count", "nulls"}, {"count", "nulls", "distinct", "top"}
ORDERED = SCALAR | {"min", "max", "quantiles"}
NUMBER = ORDERED | {"mean", "std", "nans"}


def assert_all_types(profile):
    names = [part.split()[0].strip("`") for part in DDL.split(", ")]
    assert (profile.rows, profile.columns) == (4, [*names[:-1], "s.a", "s.b", "s.b.c", "nothing"])
    keys = [NUMBER] * 4 + [SCALAR] + [SCALAR | {"lengths"}] * 2 + [ORDERED] * 4
    keys += [BASIC | {"lengths"}] * 3 + [BASIC, NUMBER, BASIC] + [SCALAR | {"lengths"}] * 2
    assert [set(profile[name]) for name in profile] == keys
    for name, value in zip(names, FIRST, strict=False):
        assert (profile[name]["count"], profile[name]["top"][0][0]) == (3, value)
        assert type(profile[name]["top"][0][0]) is type(value)
    ends = {name: (profile[name]["min"], profile[name]["max"]) for name in names[:4] + names[7:11]}
    assert list(ends.values()) == [
        *((1, 3), (-(2**63), 2**62 + 1), (0.5, INF), (0.1, 2)),
        *((SECOND[7], DAY), (AWARE, AWARE + HOUR), (NOON - HOUR, NOON), (-HOUR, HOUR)),
    ]
    assert [profile["x.y"][key] for key in ("nulls", "nans", "mean")] == [0, 1, INF]
    assert profile["at"]["quantiles"][0.5] == AWARE
    lengths = [profile[name]["lengths"] for name in ("text", "blob", "tags", "pairs", "v")]
    assert [(each["min"], each["max"], each["nulls"]) for each in lengths] == [
        *((0, 4, 1), (0, 1, 1), (0, 2, 1), (0, 1, 1), (2, 9, 1))
    ]
    assert set(lengths[0]) == NUMBER
    assert [profile[name]["nulls"] for name in ("s", "s.a", "s.b", "s.b.c")] == [1, 2, 2, 2]
    assert (profile["nothing"]["top"], profile["nothing"]["lengths"]["mean"]) == ([], None)


@pytest.mark.contract
def test_every_type(engine):
    frame = engine.frame(DDL, ROWS)
    profile = sf.profile(frame)
    assert_all_types(profile)
    table = profile.to_pandas()
    assert (list(table.index), table["max"]["big"]) == (profile.columns, 2**62 + 1)
    assert len(repr(profile).splitlines()) == 2 + len(profile.columns)
    assert profile.compare(profile).distance.dropna().tolist() == [0] * 17
    empty = sf.profile(engine.frame(DDL, []))
    assert (empty.rows, empty["day"]["min"], empty["tiny"]["mean"]) == (0, None, None)
    assert_all_types(empty.merge(profile))


@pytest.mark.classic
def test_the_types_that_only_spark_has(spark):
    columns = ["null void", "make_ym_interval(id) months"]
    columns += ["cast('a' as char(2)) padded", "cast(x'ff' as string) broken"]
    columns += ["make_date(12000, 1, 1) far", "named_struct('a', id, 'a', 2) twice"]
    if spark.version >= "4":  # before that, PySpark has no schema for a calendar interval
        columns += ["make_interval(id) span", "parse_json('1') any", "collate('a', 'UNICODE') u"]
    frame = spark.range(0, 2, 1, 1).selectExpr(*columns)
    with pytest.raises(sf.SparkflowError, match="ambiguous"):
        sf.profile(frame)
    profile = sf.profile(frame.drop("twice"))
    assert (profile["void"], profile["months"]["max"]) == ({"count": 0, "nulls": 2}, 12)
    assert profile["broken"]["top"] == [("\ufffd", 2)]
    assert spark.version < "4" or profile["span"]["distinct"] == 2
    assert profile["far"]["max"] == np.datetime64("12000-01-01")
    assert all(profile[name]["count"] == 2 for name in profile.columns[1:])
    assert "12000-01-01" in profile._repr_html_()


@pytest.mark.contract
def test_many_partitions_and_a_map_s_state_are_counted_once(engine):
    total = sf.Variable(0, merge="sum")

    def widen(id):
        total.accumulate(id.sum())
        return {f"c{n}": id % (n + 1) for n in range(60)}

    schema = ", ".join(f"c{n} long" for n in range(60))
    wide = sf.map_blocks(widen, engine.range(600, 9), schema=schema)
    profile = sf.profile(wide)
    assert (profile.rows, profile["id"]["distinct"], profile["c59"]["max"]) == (600, 600, 59)
    assert sf.reduce(total, wide) == 600 * 599 // 2


@pytest.mark.once
def test_a_thousand_columns(tmp_path):
    numbers = np.arange(50)
    table = pa.table({f"c{n}": numbers + n if n % 2 else numbers.astype(str) for n in range(1000)})
    sf.profile(table).save(tmp_path / "wide")
    profile = sf.Profile.load(tmp_path / "wide")
    assert (profile["c999"]["max"], profile["c998"]["distinct"]) == (1048, 50)
    assert profile._repr_html_().count("<svg") == 1000


def test_long_values_are_cut_and_told_apart():
    long = ["é" * 10**5 + end for end in "aab"]
    profile = sf.profile(pa.table({"s": long}))
    assert profile["s"]["top"] == [("é" * 128 + "...", 2), ("é" * 128 + "...", 1)]
    assert (profile["s"]["distinct"], profile["s"]["lengths"]["max"]) == (2, 10**5 + 1)
    assert len(profile.__getstate__()) < 20_000


def test_choosing_columns():
    table = pa.table({"s": [{"a": 1, "b": {"c": 2}}], "s.a": [3], "t": [4]})
    assert sf.profile(table).columns == ["s", "`s`.`a`", "s.b", "s.b.c", "s.a", "t"]
    chosen = sf.profile(table, columns=["t", "s.b", "s.a"])
    assert [chosen[name].get("max") for name in chosen] == [4, None, 2, 3]
    assert sf.profile(table, columns="t").columns == ["t"]
    assert (sf.profile(table, columns=[]).rows, "t" in chosen, "s" in chosen) == (1, True, False)
    with pytest.raises(KeyError, match="no column 's'"):
        chosen["s"]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"columns": ["nope"]}, "needs a column 'nope'"),
        ({"columns": {"x"}}, "list of names"),
        ({"columns": [3]}, "column name"),
        ({"top_k": 0}, "top_k"),
        ({"top_k": 10**6}, "at most 1,000"),
        ({"columns": "fine"}, "'fine' takes times in whole microseconds"),
    ],
)
def test_mistakes(options, message):
    with pytest.raises(sf.SparkflowError, match=message):
        sf.profile(pa.table({"x": [1], "fine": pa.array([1], pa.timestamp("ns"))}), **options)
