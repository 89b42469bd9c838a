"""A merge function gives what a plain Python fold gives, wherever it is used, or it raises."""

import datetime
import functools
import math
from decimal import Decimal

import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import sparkflow as sf


def span(a, b):
    return np.array([np.minimum(a[0], b[0]), np.maximum(a[1], b[1])])


def add_in_place(a, b):
    a += b
    return a


# Each with the shape of its values, and the same function of Python's lists and integers.
FUNCTIONS = {
    "span": (span, (2,), lambda a, b: [min(a[0], b[0]), max(a[1], b[1])]),
    "larger row": (lambda a, b: a if tuple(a) > tuple(b) else b, (3,), max),
    "two largest": (
        lambda a, b: np.sort(np.concatenate([a, b]))[-2:],
        (2,),
        lambda a, b: sorted(a + b)[-2:],
    ),
    "larger matrix": (lambda a, b: a if a.tolist() > b.tolist() else b, (2, 2), max),
    "vector sum": (add_in_place, (2,), lambda a, b: [a[0] + b[0], a[1] + b[1]]),
    "vector max": (max, (2,), lambda a, b: list(map(max, a, b))),
    "sum and bits": (
        lambda a, b: np.array([a[0] + b[0], a[1] | b[1]]),
        (2,),
        lambda a, b: [a[0] + b[0], a[1] | b[1]],
    ),
    "xor": (np.bitwise_xor, (), lambda a, b: a ^ b),
    "gcd": (math.gcd, (), math.gcd),
    "where": (lambda a, b: np.where(a > b, a, b), (), max),
    "modular": (lambda a, b: a * b % (2**61 - 1), (), lambda a, b: a * b % (2**61 - 1)),
}


def everywhere(merge, keys, values, plain=lambda a, b: a):
    """Functions that each merge the values of every key in another place."""
    frame = pa.table({"k": keys, "n": range(len(keys))})
    wanted, shape = sorted(set(keys)), values.shape[1:]

    def fold(n):
        return {"v": np.array(functools.reduce(plain, values[n].tolist()))}

    def by_key(out):
        return dict(zip(out["k"].to_pylist(), out["v"].to_pylist(), strict=True))

    def column():
        kind = functools.reduce(lambda t, _: pa.list_(t), shape, pa.from_numpy_dtype(values.dtype))
        rows = pa.table({"k": keys, "v": pa.array(values.tolist(), kind)})
        return by_key(sf.aggregate({"v": merge}, rows, "k"))

    def blocks():
        parts = {k: frame.filter(pa.array(np.equal(keys, k))) for k in wanted}
        return {k: sf.reduce_blocks(fold, parts[k], merge)["v"].tolist() for k in wanted}

    def variable(key):
        first, *rest = np.flatnonzero(np.equal(keys, key))
        total = sf.Variable(values[first], merge=merge)
        rows = pa.table({"n": pa.array(rest, pa.int64())})
        return sf.reduce(total, sf.map_blocks(lambda n: total.accumulate(values[n]), rows)).tolist()

    def table():
        totals = sf.MutableHashTable(int, values.dtype, np.zeros(shape, int), merge=merge)
        totals.accumulate(keys[0], values[0])
        sf.reduce(totals, sf.map_blocks(lambda k, n: totals.accumulate(k, values[n]), frame[1:]))
        return {k: totals.lookup([k])[0].tolist() for k in wanted}

    return {
        "column": column,
        "aggregate": lambda: by_key(sf.aggregate(fold, frame, "k", merge)),
        "reduce_blocks": blocks,
        "variable": lambda: {key: variable(key) for key in wanted},
        "table": table,
    }


@pytest.mark.parametrize("name", FUNCTIONS)
@settings(max_examples=8, derandomize=True)
@given(keys=st.lists(st.integers(0, 2), min_size=2, max_size=24), seed=st.integers(0, 99))
def test_every_place_agrees_with_a_python_fold(name, keys, seed):
    merge, shape, plain = FUNCTIONS[name]
    values = np.random.default_rng(seed).integers(1, 2**40, (len(keys), *shape))
    expected = {k: functools.reduce(plain, values[np.equal(keys, k)].tolist()) for k in set(keys)}
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("sparkflow.engines.local.frame.BLOCK_ROWS", 3)
        for place, run in everywhere(merge, keys, values, plain).items():
            assert run() == expected, place


@pytest.mark.parametrize("place", ["column", "aggregate", "reduce_blocks", "variable", "table"])
@pytest.mark.parametrize(
    ("merge", "value"),
    [
        (lambda a, b: a + b, np.int64(2**62)),
        (np.multiply, np.int64(2**20)),
        (lambda a, b: int(np.prod([a, b])), np.int64(2**20)),
        (lambda a, b: np.sum([a, b], axis=0), np.int64(2**62)),
        (lambda a, b: a << 30 | b, np.int64(2**40)),
        (add_in_place, np.array([1, 2**62])),
        (np.matmul, np.full((2, 2), 2**20)),
        (lambda a, b: np.array([a[0] | b[0], a[1] * b[1]]), np.array([1, 2**20])),
        (lambda a, b: np.array([a[0], np.multiply(a[1], b[1])]), np.array([1, 2**20])),
    ],
)
def test_an_integer_that_would_wrap_raises(place, merge, value):
    with pytest.raises(sf.SparkflowError, match="overflows"):
        everywhere(merge, [0] * 8, np.stack([value] * 8))[place]()


@pytest.mark.contract
@pytest.mark.once
def test_arrays_merge_a_pair_at_a_time(engine):
    frame = engine.frame("k long, v long", [(1, 1), (2, 10), (1, 5), (2, 50)])
    out = sf.aggregate(
        lambda v: {"r": [v.min(), v.max()]},
        frame,
        "k",
        lambda a, b: np.array([np.minimum(a[0], b[0]), np.maximum(a[1], b[1])]),
        schema="r array<long>",
    )
    assert sorted(engine.rows(out)) == [(1, [1, 5]), (2, [10, 50])]


def test_strings_merge_a_pair_at_a_time(local):
    frame = local.frame("k long, s string", [(1, "a"), (1, "bbb"), (2, "cc"), (2, "d")])
    out = sf.aggregate({"s": lambda a, b: a if len(a) > len(b) else b}, frame, "k")
    assert sorted(local.rows(out)) == [(1, "bbb"), (2, "cc")]


@pytest.mark.parametrize("width", [None, 2])
def test_elementwise_functions_are_called_on_batches(width):
    calls = []
    values = np.ones(4096, int) if width is None else [[1] * width] * 4096
    frame = pa.table({"k": np.arange(4096) % 64, "v": values})
    out = sf.aggregate({"v": lambda a, b: calls.append(1) or a + b}, frame, "k")
    assert np.unique(out["v"].to_pylist()).tolist() == [64]
    assert len(calls) < 64


@pytest.mark.contract
@pytest.mark.once
def test_integers_do_not_wrap(engine):
    frame = engine.frame("k int, x int, v array<int>", [(1, 2**30, [2**30, 1])] * 4)
    with pytest.raises(Exception, match="overflows int32"):
        engine.rows(sf.aggregate({"x": lambda a, b: a + b}, frame, "k"))
    assert sf.reduce_rows(lambda a, b: a + b, frame, "v").tolist() == [2**32, 4]
    product = sf.Variable(1, merge=lambda a, b: a * b)
    with pytest.raises(Exception, match="overflows int64"):
        sf.reduce(product, sf.map_rows(lambda id: product.accumulate(id + 1), engine.range(30)))


def test_reduce_rows_of_arrays_that_is_not_elementwise(local):
    frame = local.frame("v array<int>", [([2**30, n],) for n in range(8)])
    found = sf.reduce_rows(lambda a, b: np.array([a[0] + b[0], max(a[1], b[1])]), frame)
    assert found.tolist() == [2**33, 7]
    assert len(sf.reduce_rows(lambda a, b: np.concatenate([a, b]), frame)) == 16
    with pytest.raises(sf.SparkflowError, match="overflows"):
        sf.reduce_rows(np.convolve, frame)


def test_bit_operations_use_every_bit():
    bits = sf.Variable(np.array([2**63, 1], np.uint64), merge=lambda a, b: ~(~a & ~b))
    bits.accumulate(np.array([[1, 2**63], [2, 2]], np.uint64))
    assert bits.value.tolist() == [2**63 + 3] * 2


def test_a_task_reads_some_rows_of_a_variable_that_merges_whole(local):
    both = sf.Variable([5, 5], merge=span)

    def read(id):
        both.accumulate([9, 9])
        return {"high": both.take([1])[0]}

    assert local.column(sf.map_rows(read, local.range(1)), "high") == [9]


def test_intervals_and_times_do_not_wrap_in_a_function():
    frame = pa.table({"k": [1] * 4000, "d": [datetime.timedelta(days=36_500)] * 4000})
    with pytest.raises(sf.SparkflowError, match="(?i)overflow"):
        sf.aggregate({"d": lambda a, b: a + b}, frame, "k")
    times = pa.table({"k": [1, 1], "t": [datetime.datetime(2020, 1, n) for n in (2, 1)]})
    assert sf.aggregate({"t": np.maximum}, times, "k")["t"].to_pylist() == [times["t"][0].as_py()]


def test_a_function_keeps_every_digit_of_a_decimal():
    big = Decimal("1" * 33)
    frame = pa.table({"k": [1] * 3, "d": pa.array([big] * 3, pa.decimal128(38, 0))})
    assert sf.aggregate({"d": lambda a, b: a + b}, frame, "k")["d"][0].as_py() == int("3" * 33)


@pytest.mark.parametrize("rows", [3, 200])
def test_reduce_rows_of_numbers_by_a_numpy_function(rows):
    frame = pa.table({"x": [2**30] * rows})
    assert sf.reduce_rows(np.add, frame) == rows * 2**30
    assert sf.reduce_rows(lambda a, b: a * b, frame) == 2 ** (30 * rows)
    with pytest.raises(sf.SparkflowError, match="overflows"):
        sf.reduce_rows(np.multiply, frame)
