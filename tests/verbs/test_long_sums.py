"""Sums and means of intervals, decimals and narrow floats are true, or they raise."""

import datetime
from decimal import Decimal

import numpy as np
import pyarrow as pa
import pytest

import sparkflow as sf

CENTURY = datetime.timedelta(days=36_500)


@pytest.mark.contract
@pytest.mark.once
def test_the_mean_of_long_intervals(engine):
    def centuries(id):
        return {"k": id * 0, "d": np.full(len(id), np.timedelta64(CENTURY))}

    frame = sf.map_blocks(centuries, engine.range(4000), trim=True)
    assert engine.rows(sf.aggregate({"d": "mean"}, frame, "k")) == [(0, CENTURY)]
    assert sf.reduce_blocks(lambda d: {"d": d[0]}, frame, "mean") == {"d": CENTURY}


@pytest.mark.parametrize("first", [lambda d: d[0], lambda d: d[0].item()])
@pytest.mark.parametrize("sign", [1, -1])
def test_the_mean_of_intervals_that_a_function_returns(first, sign):
    long = sign * (CENTURY + datetime.timedelta(microseconds=1))
    frame = pa.table({"k": [1] * 16_000, "d": [long] * 16_000})
    assert sf.aggregate(lambda d: {"d": first(d)}, frame, "k", "mean")["d"].to_pylist() == [long]


def test_a_sum_of_intervals_that_does_not_fit_raises():
    frame = pa.table({"k": [1] * 4000, "d": [CENTURY] * 4000})
    assert sf.aggregate({"d": "sum"}, frame[:2000], "k")["d"].to_pylist() == [2000 * CENTURY]
    with pytest.raises(sf.SparkflowError, match="overflows"):
        sf.aggregate({"d": "sum"}, frame, "k")
    with pytest.raises(sf.SparkflowError, match="overflows"):
        sf.reduce_blocks(lambda d: {"d": d.sum()}, frame, "sum")


@pytest.mark.parametrize("rule", ["sum", "mean"])
def test_timestamps_have_no_sum(rule):
    frame = pa.table({"k": [1] * 8, "t": [datetime.datetime(2020, 1, 1)] * 8})
    with pytest.raises(sf.SparkflowError, match="cannot merge"):
        sf.aggregate({"t": rule}, frame, "k")
    with pytest.raises(sf.SparkflowError):
        sf.reduce_blocks(lambda t: {"t": t.max()}, frame, rule)


def test_decimals_keep_every_digit_or_raise():
    big = Decimal("9" * 37 + "1")
    frame = pa.table({"k": [1] * 8, "d": pa.array([big] * 8, pa.decimal128(38, 0))})
    assert sf.reduce_blocks(lambda d: {"d": d[0]}, frame, "mean") == {"d": big}
    with pytest.raises(sf.SparkflowError, match="does not fit"):
        sf.aggregate({"d": "sum"}, frame, "k")


@pytest.mark.parametrize("rule", ["sum", "mean"])
def test_vectors_of_narrow_floats_add_up_in_doubles(rule):
    random = np.random.default_rng(0)
    keys = random.permutation(np.repeat(np.arange(6), [1, 2, 31, 32, 33, 500]))
    vectors = (random.random((len(keys), 8)) * 2**24).astype(np.float32).round()
    frame = pa.table({"k": keys, "v": pa.array(list(vectors))})
    found = sf.aggregate({"v": rule}, frame, "k", schema="v array<double>").sort_by("k")
    expected = [getattr(vectors[keys == k].astype(np.float64), rule)(axis=0) for k in range(6)]
    np.testing.assert_array_equal(found["v"].to_pylist(), expected)
