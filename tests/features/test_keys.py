"""Every kind of key, and text: a frame, a pandas batch and a record get the same."""

import collections
import datetime
import json
import re
import zlib
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pyspark import Row

import sparkflow as sf
from sparkflow.features import Index, Standardize, TargetMean, fit
from tests.support.engines import plain

NAN, INF, DAY = float("nan"), float("inf"), datetime.date(2024, 2, 29)
DDL = "s string, n long, b boolean, d date, raw binary, x double, f float, ds array<date>, y double"
NAMES = re.findall(r"(\w+) [\w<>]+", DDL)
TRAIN = [
    ("İ Straße 1:a", 7, True, DAY, b"\xff", -0.0, 0.1, [DAY, None], 1.0),
    ("İ Straße 1:a", 7, True, DAY, b"\xff", 0.0, 0.1, [DAY], 3.0),
    ("-", -1, False, datetime.date(1, 1, 1), b"", INF, 2.0, [], 8.0),
    (None, None, None, None, None, NAN, None, None, 4.0),
]
UNSEEN = [("ΟΔΟΣ 東京 straße", 2**40, None, datetime.date(9999, 1, 1), b"?", 0.1, 0.3, [None], 0.0)]
KEYS = [*NAMES[:-2], ["s", "n"], ["raw", "f", "b", "d"], ["n"]]
STEPS = {
    **{f"id {key}": Index(key, num_oov_buckets=1000) for key in [*KEYS, "ds"]},
    **{f"all {key}": Index(key, missing="category", num_oov_buckets=1000) for key in [*KEYS, "ds"]},
    **{f"mean {key}": TargetMean(key, "y") for key in KEYS},
    **{f"every {key}": TargetMean(key, "y", missing="category") for key in KEYS},
    "words": Index("s", pattern=r"\w+", lower=True, num_oov_buckets=1000),
    "grouped": Index("s", pattern=r"(\w)\w*|", missing="category"),
    "lower": Index("s", lower=True, num_oov_buckets=1000),
}
RECORDS = [dict(zip(NAMES, row, strict=True)) for row in TRAIN + UNSEEN]


def outputs(records):
    return [[record[name] for name in STEPS] for record in records]


def assert_learned(fitted):
    assert fitted["id x"].tokens == [0, INF] and fitted["all x"].tokens == [0, INF, None]
    assert (fitted["id b"].tokens, fitted["id b"].num_ids) == ([True, False], 1002)
    assert fitted["all ds"].tokens == [DAY, None]
    assert fitted["all ['s', 'n']"].tokens == [(TRAIN[0][0], 7), ("-", -1), (None, None)]
    assert fitted["words"].tokens == ["1", "a", "i", "straße"]
    assert fitted["every raw"].means == {b"": 8, b"\xff": 2, None: 4}
    assert (fitted["mean d"].means[DAY], fitted["mean d"].prior) == (2, 4)
    known, _, _, nulls, unseen = fitted.transform(RECORDS)
    assert all(known[f"id {key}"] == 0 and known[f"mean {key}"] == 2 for key in KEYS)
    assert all(nulls[f"id {key}"] is None is nulls[f"mean {key}"] for key in KEYS)
    assert all((nulls[f"all {key}"], nulls[f"every {key}"]) == (2, 4) for key in KEYS)
    assert (known["words"], nulls["words"], nulls["all ds"]) == ([2, 3, 0, 1], None, None)
    assert unseen["words"][1:] == [4 + zlib.crc32("東京".encode()) % 1000, 3]
    assert unseen["id ['s', 'n']"] == 2 + zlib.crc32(f"14:{UNSEEN[0][0]}13:{2**40}".encode()) % 1000


@pytest.mark.contract
def test_a_frame_a_pandas_batch_and_a_record_agree(engine, tmp_path):
    fit(STEPS, engine.frame(DDL, TRAIN)).save(tmp_path)
    fitted = sf.features.load(tmp_path)
    assert_learned(fitted)
    expected = outputs(fitted.transform(RECORDS))
    result = fitted.transform(engine.frame(DDL, TRAIN + UNSEEN))
    assert [list(row[len(NAMES) :]) for row in engine.rows(result)] == expected
    assert outputs(fitted.transform([Row(**record) for record in RECORDS])) == expected
    for rows in slice(None), slice(3, 4), slice(4, 5):
        batch = pd.DataFrame(RECORDS).replace({None: NAN})[rows].infer_objects()
        assert outputs(fitted.transform(batch.to_dict("records"))) == expected[rows]
        found = fitted.transform(batch)[list(STEPS)].astype(object)
        assert plain(found.where(found.notna(), None).to_numpy().tolist()) == expected[rows]


def test_a_transform_that_was_saved_in_version_2():
    golden = Path(__file__).parent / "golden/format2"
    assert_learned(fitted := sf.features.load(golden))
    assert outputs(fitted.transform(RECORDS)) == json.loads((golden / "outputs.json").read_text())


PARTS = {
    pa.string(): st.text("a-:1Σİ\0", max_size=3),
    pa.int64(): st.integers(-(2**63), 2**63 - 1) | st.integers(0, 2),
    pa.binary(): st.binary(max_size=2),
    pa.float64(): st.floats(),
    pa.float32(): st.floats(width=32),
    pa.date32(): st.dates(),
    pa.bool_(): st.booleans(),
}


@settings(max_examples=30)
@given(st.data(), st.lists(st.sampled_from(list(PARTS)), min_size=1, max_size=3), st.booleans())
def test_any_keys_are_counted_and_found(data, kinds, lower):
    row = st.tuples(*(st.none() | PARTS[kind] for kind in kinds))
    rows, names = data.draw(st.lists(row, min_size=2, max_size=8)), list("abc")[: len(kinds)]
    table = pa.table(list(map(pa.array, zip(*rows, strict=True), kinds)), names)
    step = Index(names, missing="category", num_oov_buckets=2**20, lower=lower)
    fitted = fit({"id": step}, table[1:])
    found = fitted.transform(table)["id"].to_pylist()
    assert found == [record["id"] for record in fitted.transform(table.to_pylist())]
    keys = [
        tuple(x.lower() if lower and type(x) is str else x if x == x else None for x in r)
        for r in rows
    ]
    counts = collections.Counter(keys[1:])
    assert [fitted["id"].tokens[id] for id in found[1:]] == keys[1:]
    assert [counts[key] for key in fitted["id"].tokens] == sorted(counts.values(), reverse=True)


def test_what_pandas_makes_of_keys_with_gaps():
    train = pa.table({"k": ["a"], "n": [2**53 + 1], "d": [DAY], "v": [[1.0]], "m": [5]})
    steps = {name: Index(name) for name in "kdm"} | {"v": Standardize("v")}
    fitted = fit(steps | {"mean": TargetMean("m", "m")}, train)
    batch = pd.DataFrame({"k": NAN, "m": [5, None], "d": pd.to_datetime([DAY, None]), "v": NAN})
    expected = [{"k": None, "m": 0, "d": 0, "v": None, "mean": 5}, dict.fromkeys([*"kmdv", "mean"])]
    assert pa.Table.from_pandas(fitted.transform(batch)).to_pylist() == expected
    assert fitted.transform(batch.to_dict("records")) == expected
    for name, value in ("n", 2.0**53), ("n", 0.5), ("d", pd.Timestamp("2024-02-29 12:00")):
        for data in pd.DataFrame({name: [value]}), {name: value}:
            with pytest.raises(sf.SparkflowError, match="step 'id'"):
                fit({"id": Index(name)}, train).transform(data)
    ids = [2**53, 2**53 + 1, None]
    with pytest.raises(sf.SparkflowError, match="Int64"):
        fit({"id": Index("n")}, pd.DataFrame({"n": ids}))
    assert fit({"id": Index("n")}, pd.DataFrame({"n": ids}, dtype="Int64"))["id"].tokens == ids[:2]


def test_text_agrees_with_scikit_learn():
    from sklearn.feature_extraction.text import CountVectorizer

    texts = ["The naïve CAT, the 東京 cat's", "", "a_b 12 Straße"]
    fitted = fit({"ids": Index("t", pattern=r"\b\w\w+\b", lower=True)}, pa.table({"t": texts}))
    tokens = np.array(fitted["ids"].tokens)
    found = fitted.transform(pa.table({"t": texts}))["ids"].to_pylist()
    assert [tokens[ids].tolist() for ids in found] == list(
        map(CountVectorizer().build_analyzer(), texts)
    )


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (lambda: Index([]), "name of a column"),
        (lambda: Index("c", missing="zero"), "'category' or None"),
        (lambda: Index("c", pattern="("), "no regular expression"),
        (lambda: Index("c", pattern=re.compile("a")), "a string or None"),
        (lambda: Index(["c", "c"], pattern="a"), "one column"),
        (lambda: Standardize(["c"]), "name of a column"),
        (lambda: fit({"o": Index("c", pattern="a")}, pa.table({"c": [1]})), "needs strings"),
        (lambda: fit({"o": Index("c")}, pa.table({"c": [1]}))["p"], "no output 'p'"),
        (lambda: fit({"o": Index("c")}, pa.table({"c": [1]})).transform([1]), "a dict or a Row"),
        (
            lambda: fit({"o": Index("c", missing="category")}, pa.table({"c": [1]})).transform(
                pa.table({"c": [[1]]})
            ),
            "inside 0 arrays",
        ),
    ],
)
def test_mistakes(mistake, message):
    with pytest.raises(sf.SparkflowError, match=message):
        mistake()
