"""`reduce_rows`, `reduce_blocks` and `aggregate`, on every engine."""

import datetime
import math
import zipfile
from decimal import Decimal

import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

import sparkflow as sf
from sparkflow.tasks.reductions import aggregation
from tests.support.clusters import ROOT


def in_order(rows):
    return sorted(rows, key=repr)


@pytest.mark.contract
def test_reduce_rows(engine):
    def add(a, b):
        a += b
        return a

    rows = [(None if n == 4 else n, [n, -n], str(n), None) for n in range(10)]
    frame = engine.frame("x long, y array<long>, s string, none int", rows)
    found = sf.reduce_rows({"x": add, "y": add, "s": max, "none": add}, frame)
    assert (found["x"], found["y"].tolist(), found["s"], found["none"]) == (
        41,
        [45, -45],
        "9",
        None,
    )
    assert sf.reduce_rows(min, frame, "x") == 0
    assert sf.reduce_rows(add, engine.range(0)) is None


@pytest.mark.classic
def test_many_partitions_merge_in_order(engine):
    frame = sf.map_blocks(lambda id: {"s": id.astype(str)}, engine.range(15, 20), trim=True)
    assert sf.reduce_rows(lambda a, b: f"{a} {b}", frame) == " ".join(map(str, range(15)))


def test_sum_and_minimum_in_one_call(engine):
    frame = engine.frame("y array<long>", [([i, -i],) for i in range(10)])
    found = sf.reduce_blocks(
        lambda y: {"sum": y.sum(axis=0), "min": y.min(axis=0)}, frame, {"sum": "sum", "min": "min"}
    )
    assert {name: value.tolist() for name, value in found.items()} == {
        "sum": [45, -45],
        "min": [0, -9],
    }


@pytest.mark.contract
def test_every_block_rule(engine):
    weight = sf.Variable(2)

    def summary(x):
        return {
            "mean": x.mean(),
            "x": x.max(),
            "last": x[-1],
            "set": set(x.tolist()),
            "n": len(x) * weight.value,
            "any": (x > 9).any(),
        }

    merge = {
        "mean": "mean",
        "x": "again",
        "last": "last",
        "set": set.union,
        "n": "sum",
        "any": "max",
    }
    frame = engine.frame("id long", [(n,) for n in (1, 10, None, 2, 3)])
    found = sf.reduce_blocks(summary, frame, merge, feed_dict={"x": "id"}, nulls="skip")
    assert found == {"mean": 4, "x": 10, "last": 3, "set": {1, 2, 3, 10}, "n": 8, "any": True}


@pytest.mark.classic
def test_blocks_with_no_rows_or_no_columns(engine):
    assert sf.reduce_blocks(lambda id: {"n": len(id)}, engine.range(0), {"n": "sum"}) == {"n": None}
    assert sf.reduce_blocks(lambda id: {"n": len(id)}, engine.range(2, 8), "sum") == {"n": 2}
    assert sf.reduce_blocks(lambda: {"one": 1}, engine.range(5), "max") == {"one": 1}


PAIRS = [("a", [1, 2]), ("a", [3, 4]), ("b", [5, 6]), (None, [7, 8])]


@pytest.mark.parametrize(
    "how", [({"v": "mean"},), (lambda v: {"v": v.mean(axis=0)}, "mean")], ids=["rule", "function"]
)
def test_mean_per_key(engine, how):
    out = sf.aggregate(how[0], engine.frame("k string, v array<int>", PAIRS), "k", *how[1:])
    assert (engine.names(out), engine.types(out)) == (["k", "v"], ["string", "array<double>"])
    assert in_order(engine.rows(out)) == [("a", [2, 3]), ("b", [5, 6]), (None, [7, 8])]


@pytest.mark.contract
def test_rules_on_other_types_and_keys(engine):
    day, big = datetime.date(2020, 1, 1), Decimal("9" * 30 + ".25")
    rows = [
        (0.0, [1], big, "x", day, 100, [1.0], None, True),
        (-0.0, [1], big, "y", day.replace(day=2), 100, [2.0], None, True),
        (math.nan, None, Decimal(1), None, day, 1, [1.0, 2.0], 5, False),
        (-math.nan, None, None, "z", None, 1, None, 6, True),
    ]
    ddl = "f double, k array<int>, d decimal(33,2), s string, t date, b tinyint, "
    ddl += "v array<double>, l int, c boolean"
    rules = {"d": "sum", "s": "max", "t": "min", "b": "sum", "v": "sum", "l": "last", "c": "sum"}
    out = sf.aggregate(rules, engine.frame(ddl, rows), ["f", "k"], nulls="skip")
    assert [row[1:] for row in in_order(engine.rows(out))] == [
        ([1], Decimal("1" + "9" * 29 + "8.50"), "y", day, 200, [3], None, 2),
        (None, 1, "z", day, 2, [1, 2], 6, 1),
    ]


@pytest.mark.contract
def test_functions_again_and_a_declared_schema(engine):
    def summary(x):
        return {"x": x.max(), "n": len(x), "product": x.prod()}

    frame = engine.frame("k int, x long", [(n % 2, n + 1) for n in range(6)] + [(2, None)])
    merge = {"x": "again", "n": "sum", "product": np.multiply}
    out = sf.aggregate(
        summary, frame, "k", merge, schema="x int, n smallint, product double", nulls="skip"
    )
    assert engine.types(out) == ["int", "int", "smallint", "double"]
    assert in_order(engine.rows(out)) == [(0, 5, 3, 15), (1, 6, 3, 48), (2, None, None, None)]
    assert engine.rows(sf.aggregate({"x": "sum"}, engine.frame("k int, x long", []), "k")) == []


@given(
    rows=st.lists(
        st.tuples(
            st.sampled_from(["a", "", None]),
            st.sampled_from([1, 2, None]),
            st.integers(-9, 9) | st.none(),
        ),
        max_size=60,
    ),
    rule=st.sampled_from(["sum", "min", "max", "mean", "last"]),
    with_function=st.booleans(),
)
def test_aggregate_agrees_with_numpy_when_it_spills(rows, rule, with_function):
    numpy = {"last": lambda x: x[-1]}.get(rule) or getattr(np, rule)
    groups = {}
    for *key, x in rows:
        groups.setdefault(tuple(key), []).extend([] if x is None else [x])
    frame = pa.table(
        [
            pa.array([row[n] for row in rows], kind)
            for n, kind in enumerate(["string", "int8", "int8"])
        ],
        names=list("jkx"),
    )
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("sparkflow.engines.local.frame.BLOCK_ROWS", 3)
        patch.setattr(aggregation, "CHUNK_BYTES", 150)
        patch.setattr(aggregation, "HELD_BYTES", 200)
        how = (lambda x: {"x": numpy(x)}, rule) if with_function else ({"x": rule}, None)
        out = sf.aggregate(how[0], frame, ["j", "k"], how[1], nulls="skip", schema="x double")
    assert len(out) == len(groups)
    for row in out.to_pylist():
        values = groups[row["j"], row["k"]]
        assert row["x"] == (pytest.approx(numpy(np.array(values))) if values else None)


@pytest.mark.parametrize("keys", [1, 10**9], ids=["one hot key", "all cold"])
def test_aggregate_holds_bounded_memory(monkeypatch, keys):
    monkeypatch.setattr(aggregation, "CHUNK_BYTES", 2**18)
    monkeypatch.setattr(aggregation, "HELD_BYTES", 2**18)
    largest, merge = [], aggregation.Aggregation._grouped
    monkeypatch.setattr(
        aggregation.Aggregation,
        "_grouped",
        lambda self, batch: largest.append(batch.num_rows) or merge(self, batch),
    )
    out = sf.aggregate(
        {"x": "sum"}, pa.table({"k": np.arange(400_000) % keys, "x": np.ones(400_000)}), "k"
    )
    assert (len(out), out["x"].to_numpy().sum()) == (min(keys, 400_000), 400_000)
    assert max(largest) <= 20_000


@pytest.mark.once
@pytest.mark.slow
def test_aggregate_equals_spark_sql_on_the_flights(spark, tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(ROOT / "examples")
    from flight_delays import data_file

    with zipfile.ZipFile(data_file("flights.csv.zip")) as archive:
        path = archive.extract("flights.csv", tmp_path)
    casts = [
        "tailnum",
        "origin",
        *(f"int({c}) {c}" for c in ("arr_delay", "dep_delay", "air_time", "distance")),
    ]
    flights = spark.read.csv(path, header=True, nullValue="NA").selectExpr(*casts).cache()
    rules = {"arr_delay": "sum", "dep_delay": "min", "air_time": "mean", "distance": "max"}
    expected = flights.groupBy("tailnum", "origin").agg(rules)
    expected = expected.select(
        "tailnum", "origin", "sum(arr_delay)", "min(dep_delay)", "avg(air_time)", "max(distance)"
    )
    found = in_order(
        map(tuple, sf.aggregate(rules, flights, ["tailnum", "origin"], nulls="skip").collect())
    )
    assert found == in_order(map(tuple, expected.collect()))
    assert len(found) > 7000 and any(row[0] is None for row in found)
    counted = sf.aggregate(lambda distance: {"count": len(distance)}, flights, "tailnum", "sum")
    assert in_order(counted.collect()) == in_order(flights.groupBy("tailnum").count().collect())
    flights.unpersist()


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda f: sf.reduce_rows(max, f), "needs column="),
        (lambda f: sf.reduce_rows(lambda a, b: None, f, "x"), "returned None"),
        (lambda f: sf.reduce_rows(lambda a, b: a / 0, f, "x"), "ZeroDivisionError"),
        (lambda f: sf.reduce_blocks(lambda x: x.sum(), f, "sum"), r"return \{name: value\}"),
        (lambda f: sf.reduce_blocks(lambda x: {"a": 1}, f, "avg"), "not a rule"),
        (lambda f: sf.reduce_blocks(lambda x: {"a": 1}, f, {"b": "sum"}), "no rule for output 'a'"),
        (
            lambda f: sf.reduce_blocks(lambda x: {"a": 1, "b": 1}, f, "again"),
            "one for each parameter",
        ),
        (lambda f: sf.reduce_blocks(lambda x: {"a": np.ones(x[0])}, f, "sum"), "for one block and"),
        (lambda f: sf.reduce_blocks(lambda x: {"a": 2**62}, f, "sum"), "overflows"),
        (lambda f: sf.reduce_blocks(lambda n: {"a": 1}, f, "sum"), "has nulls"),
        (lambda f: sf.aggregate(lambda x: {"a": 1}, f, "k"), "needs merge="),
        (lambda f: sf.aggregate({"x": "sum"}, f, []), "use reduce_blocks"),
        (lambda f: sf.aggregate({"x": "sum"}, f, "x"), "name of a key"),
        (lambda f: sf.aggregate({"k": "sum"}, f, "x"), "string, which 'sum' cannot merge"),
        (lambda f: sf.aggregate({"n": "sum"}, f, "k"), "has nulls"),
        (lambda f: sf.aggregate({"v": "sum"}, f, "k"), "ragged"),
        (lambda f: sf.aggregate({"x": "mean"}, f, "k", schema="x int"), "2.5"),
    ],
)
def test_bad_input(local, call, message):
    rows = [("a", n, None, [0] * n) for n in (1, 2, 3, 4)]
    with pytest.raises(sf.SparkflowError, match=message):
        call(local.frame("k string, x long, n int, v array<int>", rows))


def test_a_reduction_cannot_write_to_a_resource(local):
    total = sf.Variable(0, merge="sum")
    with pytest.raises(
        sf.SparkflowError, match="only sf.map_rows, sf.map_blocks and sf.map_groups write"
    ):
        sf.reduce_blocks(lambda id: total.assign_add(1), local.range(3), "sum")
