"""What users hand to a statistic, and what is refused."""

import datetime
import decimal
import pickle

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from pyspark.ml.linalg import Vectors

import sparkflow as sf

ALL = {
    "moments": sf.Moments,
    "quantiles": lambda **name: sf.Quantiles([0, 0.5, 1], **name),
    "distinct": sf.Distinct,
    "top": lambda **name: sf.TopK(2, **name),
}
EXPECTED = {
    "moments": {
        "count": 4,
        "nulls": 1,
        "mean": 3,
        "variance": pytest.approx(14 / 3),
        "min": 1,
        "max": 6,
    },
    "quantiles": [1, 2, 6],
    "distinct": 4,
    "top": [(1, 1), (2, 1)],
}
WITH_A_HOLE = [1, 2, None, 3, 6]
BLOCKS = {
    "list": WITH_A_HOLE,
    "list with NaN": [1, 2.0, float("nan"), 3, 6],
    "NumPy scalars": [np.int8(1), np.float32(2), np.ma.masked, np.uint64(3), np.float16(6)],
    "iterator": lambda: iter(WITH_A_HOLE),
    "float32": np.array(WITH_A_HOLE, np.float32),
    "float16": np.array(WITH_A_HOLE, np.float16),
    "big-endian": np.array(WITH_A_HOLE, ">f8"),
    "objects": np.array(WITH_A_HOLE, object),
    "masked": np.ma.masked_equal(np.array([1, 2, 9, 3, 6], np.uint8), 9),
    "Arrow": pa.array([0, *WITH_A_HOLE])[1:],
    "chunks": pa.chunked_array([[1, 2], [], [None, 3, 6]], pa.int16()),
    "dictionary": pa.array(WITH_A_HOLE).dictionary_encode(),
    "pandas": pd.Series(WITH_A_HOLE),
    "pandas nullable": pd.Series(WITH_A_HOLE, dtype="Int64"),
    "pandas objects": pd.Series([1, 2, pd.NA, 3, 6], dtype=object),
    "pandas categories": pd.Series(WITH_A_HOLE, dtype="category"),
    "Polars": pl.Series(WITH_A_HOLE),
}


def filled(statistic, *blocks):
    for block in blocks:
        statistic.accumulate(block)
    return statistic


def plain(value):
    return value.tolist() if isinstance(value, np.ndarray) else value


@pytest.mark.parametrize("block", BLOCKS)
def test_every_form_of_a_block_gives_the_same(block):
    for kind, make in ALL.items():
        values = BLOCKS[block]() if block == "iterator" else BLOCKS[block]
        assert plain(filled(make(), values, []).value) == EXPECTED[kind], kind


def test_single_values_on_the_driver_and_in_rows_and_blocks():
    frame = pa.table({"x": WITH_A_HOLE})
    for kind, make in ALL.items():
        rows, blocks = make(), make()
        found = [
            filled(make(), *WITH_A_HOLE).value,
            sf.reduce(rows, sf.map_rows(lambda x, s=rows: s.accumulate(x), frame)),
            sf.reduce(
                blocks, sf.map_blocks(lambda x, s=blocks: s.accumulate(x), frame, nulls="mask")
            ),
        ]
        assert [plain(value) for value in found] == [EXPECTED[kind]] * 3


def test_with_no_values():
    for blocks in [], [None, [], np.array([np.nan])]:
        moments, quantiles, distinct, top = (filled(make(), *blocks) for make in ALL.values())
        unknown = dict.fromkeys(["mean", "variance", "min", "max"], np.nan)
        np.testing.assert_equal(moments.value, {"count": 0, "nulls": 2 * bool(blocks), **unknown})
        assert np.isnan([*quantiles.value, quantiles.quantile(0.5), quantiles.rank(1)]).all()
        assert (distinct.value, top.value, top.error) == (0, [], 0)
        assert filled(top, "a").value == [("a", 1)]
    assert np.isnan(filled(sf.Moments(), 5).value["variance"])


def test_the_ends_of_the_number_line():
    found = filled(sf.Moments(), [1.0, 2.0], np.inf, [3.0]).value
    assert (found["mean"], found["min"], found["max"]) == (np.inf, 1, np.inf)
    assert np.isnan([found["variance"], filled(sf.Moments(), np.inf, -np.inf).value["mean"]]).all()
    found = filled(sf.Moments(), [1e308, None, 1e308], [1e308]).value
    assert (found["mean"], found["variance"]) == (1e308, 0)
    found = filled(sf.Moments(), [2**63 - 1, None, 2**63 - 3], None).value
    assert (found["variance"], found["min"], found["max"]) == (2, 2**63 - 3, 2**63 - 1)
    assert filled(sf.Quantiles([0, 1]), [np.inf, 0, -np.inf]).value.tolist() == [-np.inf, np.inf]
    assert filled(sf.Distinct(), [0.0, -0.0, np.inf, -np.inf, 2.0**63], 0, 2**63 - 1).value == 5
    assert filled(sf.Distinct(), np.array([2**64 - 1, 2**64 - 2, 1], np.uint64), 1).value == 3
    assert filled(sf.TopK(1), [0.0, -0.0]).value == [(0, 2)]


def test_other_types():
    cents = [decimal.Decimal("0.10"), decimal.Decimal("0.3")]
    assert filled(sf.Quantiles([0, 1]), cents).value.tolist() == [0.1, 0.3]
    assert filled(sf.Distinct(), cents, decimal.Decimal("0.1")).value == 2
    assert filled(sf.Moments(), [True, False, True, True]).value["mean"] == 0.75
    day, noon = datetime.date(2024, 2, 29), datetime.datetime(2024, 2, 29, 12)
    assert (
        filled(sf.Distinct(), day, np.datetime64(day), np.array([day, "NaT"], "M8[D]")).value == 1
    )
    assert filled(sf.Distinct(), noon, np.datetime64(noon, "ns"), pd.Series([noon])).value == 1
    for key in day, True, b"\x00", "é", 2**62 + 1:
        assert filled(sf.TopK(1), key, [key, None], pa.scalar(key)).value == [(key, 3)]
    words = np.array(["a", "b"]), pd.Series(["a", None]), {"a"}, [["a"], [], None, ["b", None]]
    assert filled(sf.TopK(2), *words).value == [("a", 4), ("b", 2)]


def test_rows_of_other_types_count_as_their_block_does():
    days = [datetime.date(2024, 1, 1 + n % 3) for n in range(8)]
    cents = [decimal.Decimal(n % 5) / 4 for n in range(8)]
    times = [datetime.datetime(2024, 1, 1, n % 7, tzinfo=datetime.timezone.utc) for n in range(8)]
    for make, values in (ALL["top"], days), (sf.Quantiles, cents), (sf.Distinct, times):
        rows, column = make(), pa.array(values)
        sf.reduce(rows, sf.map_rows(lambda x, s=rows: s.accumulate(x), pa.table({"x": column})))
        np.testing.assert_equal(rows.value, filled(make(), column).value)
    assert filled(rows, column).value == 7


def test_moments_of_arrays():
    rows = [[1, 10], [3, None], None, [5, 30]]
    masked = np.ma.masked_invalid([[1, 10], [3, np.nan], [np.nan] * 2, [5, 30]])
    vectors = [
        Vectors.dense(1, 10),
        np.array([3, np.nan]),
        None,
        Vectors.sparse(2, [0, 1], [5, 30]),
    ]
    in_rows = sf.Moments(2)
    sf.reduce(
        in_rows, sf.map_rows(lambda v: in_rows.accumulate(v), pa.table({"v": masked.tolist()}))
    )
    forms = [rows], rows, [masked], [list(masked)], [pa.array(rows)], vectors, [vectors]
    for moments in in_rows, *(filled(sf.Moments([2]), *blocks) for blocks in forms):
        assert {name: part.tolist() for name, part in moments.value.items()} == {
            "count": [3, 2],
            "nulls": [1, 2],
            "mean": [3, 20],
            "variance": [4, 200],
            "min": [1, 10],
            "max": [5, 30],
        }
    cube = np.random.default_rng(0).random((50, 2, 3))
    found = filled(sf.Moments((2, 3)), cube[0], cube[1:], cube[:0], []).value
    np.testing.assert_allclose(found["variance"], cube.var(axis=0, ddof=1))


def test_a_buffer_that_is_filled_again_was_copied():
    quantiles, buffer = sf.Quantiles([0, 0.5, 1]), np.zeros(3)
    for number in range(3):
        buffer[:] = number
        quantiles.accumulate(buffer)
    buffer[:] = 9
    assert quantiles.value.tolist() == [0, 1, 2]


@pytest.mark.parametrize(
    ("make", "good", "bad", "message"),
    [
        (sf.Moments, 1, "7", "type string.*takes numbers"),
        (sf.Moments, 1, np.ones((2, 3)), "arrays.*shape"),
        (sf.Moments, 1, 2**64, "overflows int64"),
        (lambda **name: sf.Moments(2, **name), [1, 2], [1, 2, 3], r"\(3,\).*\(2,\)"),
        (lambda **name: sf.Moments(2, **name), [1, 2], [[1, 2], [3]], "ragged"),
        (lambda **name: sf.Moments(2, **name), [1, 2], 1, "shape"),
        (sf.Quantiles, 1, np.array([2**63], np.uint64), "overflows int64"),
        (sf.Quantiles, 0.5, [2**60 + 1], "exactly"),
        (sf.Quantiles, 1, datetime.date.min, "date32.* and int64"),
        (sf.Distinct, 1, [1, "a"], "of one type"),
        (sf.Distinct, 1, {"a": 1}, "struct"),
        (sf.Distinct, 1, ("a", "b"), "tuple"),
        (sf.Distinct, 1, np.datetime64(1, "ns"), "microseconds"),
        (ALL["top"], 1, "a", "int64 and string"),
        (ALL["top"], 1, decimal.Decimal(1), "decimal"),
        (ALL["top"], 1, object(), "expected one value"),
    ],
)
def test_a_bad_value_raises_and_changes_nothing(make, good, bad, message):
    statistic = filled(make(name="it"), good, good)
    with pytest.raises(sf.SparkflowError, match=f"'it'.*{message}"):
        statistic.accumulate(bad)
    np.testing.assert_equal(statistic.value, filled(make(), good, good).value)


@pytest.mark.parametrize(
    "mistake",
    [
        lambda: sf.Moments((0,)),
        lambda: sf.Moments("3"),
        lambda: sf.Moments((2**20, 2**20)),
        lambda: sf.Quantiles([50]),
        lambda: sf.Quantiles([np.nan]),
        lambda: sf.Quantiles(0.5),
        lambda: sf.Quantiles(error=0),
        lambda: sf.Quantiles().quantile(-1),
        lambda: sf.Quantiles().rank("a"),
        lambda: sf.Distinct("0.1"),
        lambda: sf.Distinct(1e-9),
        lambda: sf.TopK(0),
        lambda: sf.TopK(5, capacity=4),
        lambda: sf.TopK(2.5),
        lambda: sf.Distinct().merge(sf.Distinct(0.1)),
        lambda: sf.Distinct().merge(sf.Moments()),
        lambda: sf.Distinct().merge([1]),
        lambda: sf.reduce_blocks(lambda x: {"x": x}, pa.table({"x": [1]}), sf.Distinct()),
        lambda: sf.aggregate({"s": sf.Moments()}, pa.table({"k": [1], "s": ["a"]}), "k"),
        lambda: sf.aggregate({"x": sf.Moments(2)}, pa.table({"k": [1], "x": [1]}), "k"),
    ],
)
def test_mistakes(mistake):
    with pytest.raises(sf.SparkflowError):
        mistake()


def test_as_a_resource(session):
    top = filled(sf.TopK(3, name="top"), ["a", "a"])
    seen = []

    def count(word):
        top.accumulate([word])
        seen.append(dict(top.value))
        if word == "bad":
            raise ValueError(word)

    mapped = sf.map_rows(count, pa.table({"word": ["a", "bad", "b", "b"] * 2}), on_error="column")
    assert sf.reduce(top, mapped, batch_id=1) == sf.reduce(top, mapped) == [("a", 4), ("b", 4)]
    assert seen[:2] == [{"a": 3}, {"a": 3, "bad": 1}]
    assert session.get("top").value == pickle.loads(pickle.dumps(top)).value == top.value
    assert repr(top).startswith("<TopK 'top': k 3, capacity 10000")
    with pytest.raises(sf.SparkflowError, match="allows only accumulate"):
        sf.map_rows(lambda x: top.merge(top), pa.table({"x": [1]}))
    top.reset()
    assert top.value == []
