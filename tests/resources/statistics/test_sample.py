"""`Sample`: what it takes, and that it is uniform."""

import collections
import datetime
import itertools
import os

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from pyspark import Row, TaskContext
from scipy import stats

import sparkflow as sf

DAY = datetime.date(2024, 2, 29)


def is_uniform(counts):
    return stats.chisquare(counts).pvalue > 0.001


def test_every_pair_is_as_likely_over_uneven_parts():
    pairs = collections.Counter()
    for seed in range(600):
        whole = sf.Sample(2, seed=seed)
        for values in [0], [1, 2, 3, 4], [5]:
            part = sf.Sample(2, seed=seed)
            part.accumulate(values)
            whole.merge(part)
        pairs[frozenset(whole.value)] += 1
    assert is_uniform([pairs[frozenset(pair)] for pair in itertools.combinations(range(6), 2)])


def test_equal_blocks_draw_apart():
    """Were their priorities the same, the sample would be many copies of a few values."""
    frame, sample = pa.table({"x": np.tile(np.arange(10_000), 16)}), sf.Sample(200, seed=0)
    found = [sf.reduce_blocks({"x": sample}, frame)["x"]]
    for _ in range(8):
        sf.reduce(sample, sf.map_blocks(lambda x: sample.accumulate(x), frame))
    alone = sf.Sample(200, seed=0)
    for _ in range(16):
        alone.accumulate(np.arange(10_000))
        assert len(alone.value) == 200
    assert all(len(set(values)) > 190 for values in (*found, sample.value, alone.value))


@pytest.mark.contract
def test_uniform_over_uneven_partitions_with_errors_and_retries(engine, tmp_path):
    sample, is_spark = sf.Sample(1000, seed=1), hasattr(engine, "spark")

    def take(id):
        if id < 2000 or id % 10 == 0:  # so the first partition has most of the values
            sample.accumulate({"id": id, "text": str(id)})
        if id % 2000 == 1 or (id % 200 == 0 and id not in tried and not tried.add(id)):
            raise KeyError(id)
        if id == 1990 and is_spark and not (tmp_path / "killed").exists():
            (tmp_path / "killed").write_text(str(TaskContext.get().attemptNumber()))
            os._exit(1)

    def draw():
        tried.clear()
        options = {"on_error": "column", "retries": 1, "schema": ""}
        sample.reset()
        return sf.reduce(sample, sf.map_rows(take, engine.range(8000, 4), **options))

    tried = set()
    rows = draw()
    assert (tmp_path / "killed").exists() == is_spark
    assert sample._as_rule().progress(sample._entries()) == 2599  # each good row drew once
    assert rows == draw()  # which has no failed task
    chosen = {row["id"] for row in rows if row["text"] == str(row["id"])}
    good = [id for id in range(8000) if (id < 2000 or id % 10 == 0) and id != 1]
    assert len(chosen) == 1000 and chosen <= set(good)
    assert is_uniform([len(chosen.intersection(part)) for part in np.array_split(good, 13)])
    retried = sum(id % 200 == 0 for id in chosen)
    assert stats.binomtest(retried, 40, 1000 / len(good)).pvalue > 0.001


@pytest.mark.contract
def test_for_each_key(engine):
    at = datetime.datetime(2024, 2, 29, tzinfo=datetime.timezone.utc)
    rows = [(n // 5, n % 5, (n, [at])) for n in range(2500)] + [(-1, None, None), (-2, 7, (1, []))]
    frame = engine.frame("k long, x long, s struct<n:int,at:array<timestamp>>", rows)
    rules = {"x": sf.Sample(2, seed=0), "s": sf.Sample(1)}
    found = {k: rest for k, *rest in engine.rows(sf.aggregate(rules, frame, "k"))}
    assert (found.pop(-1), found.pop(-2)) == ([[], []], [[7], [{"n": 1, "at": []}]])
    assert all(row["n"] // 5 == k and len(row["at"]) == 1 for k, (_, (row,)) in found.items())
    pairs = collections.Counter(frozenset(pair) for pair, _ in found.values())
    assert len(pairs) == 10 and is_uniform(list(pairs.values()))


def test_without_a_seed_each_draw_is_new():
    sample, frame = sf.Sample(20), pa.table({"x": np.arange(1000)})
    assert sf.reduce_blocks({"x": sample}, frame) != sf.reduce_blocks({"x": sample}, frame)


@pytest.mark.parametrize(
    ("given", "expected"),
    [
        ([3, None, float("nan"), np.ma.masked_equal([4, 0], 0)], [3, 4]),
        ([1, 2.5], [1, 2.5]),
        (["text", ["a", None]], ["text", "a"]),
        ([DAY], [DAY]),
        ([np.arange(4).reshape(2, 2)], [[0, 1], [2, 3]]),
        ([{"a": None, "b": "x"}, {"b": "y", "a": 1}], [{"a": None, "b": "x"}, {"a": 1, "b": "y"}]),
        ([{"a": np.arange(2), "b": ["x", None]}], [{"a": 0, "b": "x"}, {"a": 1, "b": None}]),
        ([{"a": 1, "v": np.ones(2)}, Row(a=2, v=[])], [{"a": 1, "v": [1, 1]}, {"a": 2, "v": []}]),
        ([[{"v": [1, 2]}]], [{"v": [1, 2]}]),
        ([pd.DataFrame({"a": [1]}), pa.table({"a": [2]})], [{"a": 1}, {"a": 2}]),
        ([], []),
    ],
)
def test_what_it_takes_and_saves(given, expected, tmp_path):
    sample, held = sf.Sample(9), sf.Sample(9)
    for values in given:
        sample.accumulate(values)
    each = pa.table({"n": pa.array(range(len(given)), pa.int64())})
    mapped = sf.map_rows(lambda n: held.accumulate(given[n]), each, schema="", on_error="column")
    loaded = sf.load(sf.Checkpoint(it=sample).save(tmp_path / "saved"))["it"]
    assert loaded.value == sample.value
    for found in sample.value, sf.reduce(held, mapped):
        assert len(found) == len(expected) and all(value in found for value in expected)


def test_it_keeps_its_own_copy_and_goes_on_in_an_output(tmp_path):
    sample, row = sf.Sample(9, seed=0), {}

    def take(x):
        row["x"] = x
        sample.accumulate(row)

    for values in [1, 2], [3]:
        mapped = sf.map_rows(take, pa.table({"x": values * 2}))
        written = sf.write(mapped, tmp_path, {"sample": sample}, mode="append")
    assert sorted(row["x"] for row in written.state["sample"]) == [1, 1, 2, 2, 3, 3]
    assert sf.load(tmp_path)["sample"].value == sample.value


def test_mistakes():
    sample = sf.Sample(2)
    sample.accumulate(1)
    for mistake, message in [
        (lambda: sf.Sample(0), "k of"),
        (lambda: sf.Sample(1, seed=-1), "seed"),
        (lambda: sf.Sample(1, seed="a"), "seed"),
        (lambda: sample.accumulate("a"), "int64 and string"),
        (lambda: sample.accumulate({"a": [1], "b": [1, 2]}), "lengths"),
        (lambda: sample.merge(sf.Sample(3)), "declare them alike"),
    ]:
        with pytest.raises(sf.SparkflowError, match=message):
            mistake()
    assert sample.value == [1]
