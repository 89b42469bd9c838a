"""Polars frames, which run in process."""

import datetime

import numpy as np
import polars as pl
import pytest
from polars.testing import assert_frame_equal

import sparkflow as sf

FRAME = pl.DataFrame(
    {
        "k": pl.Series(["a", "b", "a"], dtype=pl.Categorical),
        "text": ["x y", "", None],
        "n": pl.Series([1, 2, 3], dtype=pl.UInt8),
        "v": pl.Series([[1.0, 2.0]] * 3, dtype=pl.Array(pl.Float32, 2)),
        "at": [datetime.datetime(2024, 1, 1)] * 3,
    }
)


def test_maps_keep_the_other_columns_and_fill_state():
    total = sf.Variable(0, merge="sum")

    def describe(n, text, at):
        total.accumulate(n)
        return {"size": (text and len(text)) or None, "year": at.year}

    mapped = sf.map_blocks(
        lambda v: pl.DataFrame({"sum": v.sum(axis=1)}), sf.map_rows(describe, FRAME)
    )
    added = {"size": [3, None, None], "year": [2024] * 3, "sum": np.full(3, 3, np.float32)}
    assert_frame_equal(mapped, FRAME.hstack(pl.DataFrame(added)))
    assert sf.reduce(total, mapped) == 6


def test_generators_errors_and_groups():
    def words(text):
        yield from text.split()

    mapped = sf.map_rows(words, FRAME, schema="word string", on_error="column")
    assert mapped.select("n", "word", pl.col("error").struct["type"]).rows() == [
        (1, "x", None),
        (1, "y", None),
        (3, None, "AttributeError"),
    ]
    running = sf.map_groups(lambda n: {"sum": pl.Series(n).cum_sum()}, FRAME, "k")
    assert running.rows() == [("a", 1), ("a", 4), ("b", 2)]


def test_reductions_and_shapes():
    assert sf.aggregate({"n": "sum"}, FRAME, "k").rows() == [("a", 4), ("b", 2)]
    assert sf.reduce_rows(max, FRAME, "n") == 3
    assert sf.HashTable.from_df(FRAME, "n", "k", "").to_dict() == {1: "a", 2: "b", 3: "a"}
    assert sf.map_rows(lambda n: {"y": n}, FRAME.clear()).columns == [*FRAME.columns, "y"]
    with pytest.raises(TypeError, match="no column metadata"):
        sf.append_shape(FRAME, "v", [2])
    with pytest.raises(TypeError, match="not LazyFrame"):
        sf.map_rows(lambda n: None, FRAME.lazy())
