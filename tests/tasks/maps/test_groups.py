"""`map_groups`."""

import math

import numpy as np
import pyarrow as pa
import pytest

import sparkflow as sf
from sparkflow.tasks.functions.inputs import Inputs
from sparkflow.tasks.maps.map_groups import GroupStep

FRAME = pa.table({"k": ["a", "b", "a", "c", "a"], "x": [3, 5, 1, None, 2]})


@pytest.fixture
def small_batches(engine, monkeypatch):
    monkeypatch.setattr("sparkflow.engines.local.frame.BLOCK_ROWS", 3)
    name = "spark.sql.execution.arrow.maxRecordsPerBatch"
    if spark := getattr(engine, "spark", None):
        spark.conf.set(name, "3")
    yield
    if spark:
        spark.conf.unset(name)


@pytest.mark.contract
@pytest.mark.usefixtures("small_batches")
def test_whole_groups_in_order_with_state(engine):
    keys = [None, math.nan, 0.0, -0.0, 1.5]
    rows = [(keys[n % 5], n, None if n == 39 else -n) for n in range(40)]
    groups = sf.Variable(0, merge="sum")

    def summarize(x):
        assert len(x) in (8, 16), "a group was cut, perhaps for the trial"
        groups.assign_add(1)
        return {"first": x[:2], "size": len(x)}

    frame = engine.frame("k double, x long, t long", rows)
    mapped = sf.map_groups(summarize, frame, "k", order_by="t")
    assert engine.names(mapped) == ["k", "first", "size"]
    found = {}
    for key, first, size in engine.rows(mapped):
        found.setdefault((str(key and key + 0).lstrip("-"), size), []).append(first)
    if engine.name == "pandas":  # which reads back its own NaN as a null
        found = {(key.replace("nan", "None"), size, *first) for (key, size), first in found.items()}
        assert {("1.5", 8, 39, 34), ("0.0", 16, 38, 37)} < found
    else:
        assert found == {
            ("None", 8): [35, 30],
            ("nan", 8): [36, 31],
            ("0.0", 16): [38, 37],
            ("1.5", 8): [39, 34],
        }
    assert sf.reduce(groups, mapped) == 4


@pytest.mark.parametrize("size", [1, 2, 3, 7])
def test_batches_are_cut_only_between_groups(size):
    keys = [1, 1, 1, 1, 2, None, None, 3, 3, 3, 3, 3, 4]
    batches = pa.table({"c0": keys}).to_batches(size)
    cut = [
        b.column(0).to_pylist() for b in GroupStep("f", Inputs(()), False, keys=("k",)).cut(batches)
    ]
    assert [key for part in cut for key in part] == keys and all(cut)
    assert sum(len(set(part)) for part in cut) == 5


def test_outputs_of_any_length():
    def describe(k, x):
        return {
            "a": {"y": x, "v": np.outer(x, [1, 2]), "tag": "all"},
            "b": {"y": 7, "v": [[0, 0]], "tag": None},
        }[k[0]]

    options = {"schema": "y long, v array<long>, tag string", "nulls": "skip", "order_by": "x"}
    assert sf.map_groups(describe, FRAME, ["k"], **options).to_pydict() == {
        "k": ["a", "a", "a", "b"],
        "y": [1, 2, 3, 7],
        "v": [[1, 2], [2, 4], [3, 6], [0, 0]],
        "tag": ["all", "all", "all", None],
    }
    masked = sf.map_groups(lambda x: x.count(), FRAME, "k", schema="n int", nulls="mask")
    assert masked["n"].to_pylist() == [3, 1, 0]
    some = sf.map_groups(lambda x: x[x < 3], FRAME, "k", schema="y long", nulls="skip")
    assert some.to_pydict() == {"k": ["a", "a"], "y": [1, 2]}
    assert sf.map_groups(lambda k: None, FRAME, "k").to_pydict() == {"k": ["a", "b", "c"]}
    assert sf.map_groups(lambda x: {"n": len(x)}, FRAME[:0], "k").to_pydict() == {"k": [], "n": []}


def test_a_reused_buffer_several_keys_and_sparks_order():
    buffer = np.zeros(1)

    def last(n):
        buffer[0] = n[-1]
        return buffer

    frame = pa.table({"a": [1] * 5, "b": [[1], [1], [1], [2], [2]], "n": range(5)})
    frame = frame.append_column("t", pa.array([math.nan, math.inf, None, 1.0, None]))
    mapped = sf.map_groups(last, frame, ["a", "b"], order_by="t", schema="y double")
    assert mapped.to_pydict() == {"a": [1, 1], "b": [[1], [2]], "y": [0.0, 3.0]}


def test_refusals():
    with pytest.raises(ValueError, match="name of a key"):
        sf.map_groups(lambda k: {"k": k}, FRAME, "k")
    with pytest.raises(ValueError, match="by names no column"):
        sf.map_groups(lambda k: None, FRAME, [])
    with pytest.raises(ValueError, match="order_by needs a column 'z'"):
        sf.map_groups(lambda k: None, FRAME, "k", order_by="z")
    with pytest.raises(ValueError, match=r"\{'y': 3, 'z': 1\} rows"):
        sf.map_groups(lambda k: {"y": k, "z": k[:1]}, FRAME, "k")
