"""`reduce_blocks` of `{column: rule}` gives what `aggregate` gives for one key."""

import datetime
from decimal import Decimal

import numpy as np
import pyarrow as pa
import pytest

import sparkflow as sf
from tests.support.engines import plain


@pytest.mark.contract
def test_rules_and_statistics_in_one_scan(engine):
    day, second = datetime.date(2020, 1, 1), datetime.timedelta(seconds=1)
    ddl = "x double, n long, word string, cents decimal(9,2), v array<int>, day date, last string, "
    ddl += "span interval day to second, none long, f long"
    rows = [
        (1.0, 2**62 + 1, "u", Decimal("0.01"), [1, 2], day, "p", second, None, 2),
        (float("nan"), 7, "v", None, None, None, "q", None, None, 3),
        (None, None, None, Decimal("0.03"), [2**31 - 1, 4], day.replace(day=2), "r", None, None, 5),
        (3.0, 2**62 + 3, "v", Decimal("0.01"), [0, 0], None, None, 2 * second, None, None),
    ]
    top = sf.TopK(1)
    top.accumulate(["left out"] * 9)
    rules = {"x": sf.Moments(), "n": sf.Quantiles([0, 1]), "word": top, "cents": "sum", "v": "sum"}
    rules |= {"day": "max", "last": "last", "span": "mean", "none": "min", "f": np.multiply}
    found = sf.reduce_blocks(rules, engine.frame(ddl, rows), nulls="skip")
    assert {name: plain(value) for name, value in found.items()} == {
        "x": {"count": 2, "nulls": 2, "mean": 2, "variance": 2, "min": 1, "max": 3},
        "n": [7, 2**62 + 3],
        "word": [["v", 2]],
        "cents": Decimal("0.05"),
        "v": [2**31, 6],
        "day": day.replace(day=2),
        "last": "r",
        "span": 1.5 * second,
        "none": None,
        "f": 30,
    }
    assert found["v"].flags.writeable
    assert top.value == [("left out", 9)]


@pytest.mark.contract
@pytest.mark.parametrize("rows", [[], [(None,) * 5]], ids=["no rows", "only nulls"])
def test_no_values(engine, rows):
    frame = engine.frame("m double, q long, d string, t string, s long", rows)
    rules = {"m": sf.Moments(), "q": sf.Quantiles([0.5]), "d": sf.Distinct(), "t": sf.TopK(2)}
    found = sf.reduce_blocks(rules | {"s": "sum"}, frame, nulls="skip")
    assert (found["m"]["count"], found["m"]["nulls"]) == (0, len(rows))
    assert np.isnan([found["m"]["mean"], *found["q"]]).tolist() == [True, True]
    assert (found["d"], found["t"], found["s"]) == (0, [], None)


@pytest.mark.classic
def test_many_partitions(engine):
    def copies(id):
        return {"last": id, "sum": id, "distinct": id % 11, "top": np.minimum(id, 30)}

    frame = sf.map_blocks(copies, engine.range(40, 20), trim=True)
    rules = {"last": "last", "sum": "sum", "distinct": sf.Distinct(), "top": sf.TopK(1)}
    expected = {"last": 39, "sum": 780, "distinct": 11, "top": [(30, 10)]}
    assert sf.reduce_blocks(rules, frame) == expected
    assert sf.reduce_blocks(rules, sf.cache_blocks(frame)) == expected


def test_statistics_past_their_bounds_keep_their_promises():
    values = np.random.default_rng(0).permutation(100_000)
    pairs = pa.FixedSizeListArray.from_arrays(values, 2)
    frame, whole = pa.table({"q": values, "d": values}), sf.Distinct()
    whole.accumulate(values)
    found = sf.reduce_blocks({"q": sf.Quantiles([0, 0.5, 1], 0.01), "d": sf.Distinct()}, frame)
    assert found["q"].tolist() == [0, pytest.approx(50_000, abs=1000), 99_999]
    assert found["d"] == whole.value
    moments = sf.reduce_blocks({"v": sf.Moments(2)}, pa.table({"v": pairs}))["v"]
    assert moments["variance"] == pytest.approx(values.reshape(-1, 2).var(axis=0, ddof=1))


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda f: sf.reduce_blocks({}, f), "at least one column"),
        (lambda f: sf.reduce_blocks({"x": "sum"}, f, "sum"), "takes no merge"),
        (lambda f: sf.reduce_blocks({"x": "again"}, f), "not a rule"),
        (lambda f: sf.reduce_blocks({"y": "sum"}, f), "'y'"),
        (lambda f: sf.reduce_blocks({"s": "sum"}, f), "string, which 'sum' cannot merge"),
        (lambda f: sf.reduce_blocks({"s": sf.Moments()}, f), "it takes numbers"),
        (lambda f: sf.reduce_blocks({"n": "sum"}, f), "has nulls"),
        (lambda f: sf.reduce_blocks({"x": "sum"}, f), "overflows"),
        (lambda f: sf.reduce_blocks({"x": "max"}, f, nulls="drop"), "nulls='drop'"),
        (lambda f: sf.reduce_blocks(lambda x: {"x": 1}, f), "merge is None"),
        (lambda f: sf.reduce_blocks(lambda x: {"x": x}, f, sf.TopK(1)), "in place of the function"),
        (lambda f: sf.aggregate(lambda x: {"x": x}, f, "s", {"x": sf.TopK(1)}), "in place of"),
    ],
)
def test_bad_input(local, call, message):
    with pytest.raises(sf.SparkflowError, match=message):
        call(local.frame("s string, x long, n int", [("a", 2**62, None)] * 4))
