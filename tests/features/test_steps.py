"""What the steps give, beside scikit-learn, and for a record beside its row."""

import decimal

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st
from pyspark import Row
from pyspark.ml.linalg import Vectors

import sparkflow as sf
from sparkflow.features import Bucketize, Index, Standardize, TargetMean, buckets, fit

NAN, INF = float("nan"), float("inf")
ODD = "a.b `c` d"
DDL = (
    "city string, code long, tags array<string>, x double, `a.b ``c`` d` float, "
    "cents decimal(9,2), flag boolean, v vector, xs array<double>"
)
STEPS = {
    "city_id": Index("city", top_k=1, num_oov_buckets=5),
    "code_id": Index("code", num_oov_buckets=3),
    "rare": Index("code", min_count=9, num_oov_buckets=0),
    "tags": Index("tags"),
    "x": Standardize("x"),
    "x filled": Standardize("x", fill="median"),
    "x.bucket": Bucketize("x", 2),
    f"{ODD}!": Standardize(ODD, fill=7),
    "cents_bucket": Bucketize("cents", 3, fill="mean"),
    "rate": TargetMean("city", "flag", smoothing=1),
    "by_code": TargetMean("code", "cents"),
    "v_scaled": Standardize("v"),
    "v_filled": Standardize("v", fill="median"),
    "xs_scaled": Standardize("xs"),
    "xs_filled": Standardize("xs", fill="mean"),
}
D = decimal.Decimal
TRAIN = [
    ("Oslo", 2**62 + 1, ["a", "b"], 1.0, 0.5, D("0.10"), True, Vectors.dense(1, 5), [1.0, 4.0]),
    ("Oslo", -7, ["b", None], 2.0, 0.5, D("0.30"), True, Vectors.sparse(2, [1], [5]), [3.0, None]),
    ("Łódź", -7, [], 6.0, None, D("0.70"), False, Vectors.dense(5, 5), [5.0, 4.0]),
    (None, None, None, NAN, 0.5, None, False, None, None),
]
UNSEEN = [
    ("Lima", 2**62, ["?"], INF, 0.25, D("0.29"), None, Vectors.dense(NAN, 9), [None, NAN]),
    ("", 0, [None], None, NAN, D("0.30"), None, Vectors.sparse(2, [], []), [None, None]),
]


@pytest.mark.contract
def test_every_step_on_awkward_columns(engine):
    fitted = fit(STEPS, engine.frame(DDL, TRAIN))
    frame = engine.frame(DDL, TRAIN + UNSEEN)
    result = fitted.transform(frame)
    names, inputs = engine.names(result), engine.names(frame)
    assert names == inputs + [name for name in STEPS if name not in inputs]
    types = dict(zip(names, engine.types(result), strict=True))
    assert [types[name] for name in ("tags", "x.bucket", "v_scaled", "v_filled", "xs_filled")] == [
        *("array<bigint>", "bigint", "vector", "vector", "array<double>")
    ]
    rows = [dict(zip(names, row, strict=True)) for row in engine.rows(result)]
    for cells, row in zip(TRAIN + UNSEEN, rows, strict=True):
        record = fitted.transform(dict(zip(inputs, cells, strict=True)))
        assert list(record) == names
        np.testing.assert_equal([record[name] for name in STEPS], [row[name] for name in STEPS])
    vocabulary, std = sf.Vocabulary(["Oslo"], num_oov_buckets=5), 7**0.5
    expected = {
        "city_id": [0, 0, vocabulary["Łódź"], None, vocabulary["Lima"], vocabulary[""]],
        "rare": [-1, -1, -1, None, -1, -1],
        "tags": [[1, 0], [0, None], [], None, [2], [None]],
        "x": pytest.approx([-2 / std, -1 / std, 3 / std, None, INF, None]),
        "x filled": pytest.approx([-2 / std, -1 / std, 3 / std, -1 / std, INF, -1 / std]),
        "x.bucket": [0, 1, 1, None, 1, None],
        f"{ODD}!": [0] * 6,
        "cents_bucket": [0, 1, 2, 1, 0, 1],
        "rate": [2.5 / 3, 2.5 / 3, 0.25, None, 0.5, 0.5],
        "by_code": pytest.approx([0.1, 0.5, 0.5, None, 1.1 / 3, 1.1 / 3]),
        "xs_filled": [[-1, 0], [0, 0], [1, 0], [0, 0], [0, 0], [0, 0]],
    }
    assert {name: [row[name] for row in rows] for name in expected} == expected
    assert (rows[3]["v_scaled"], rows[1]["xs_scaled"]) == (None, [0, None])
    assert rows[3]["v_filled"] == pytest.approx([-1 / std, 0])


def test_the_steps_agree_with_scikit_learn():
    from sklearn import impute, preprocessing

    random, n = np.random.default_rng(0), 30_000
    x, key = random.lognormal(size=n) + 1e9, random.zipf(1.5, n) % 50
    y, holed = key + random.normal(size=n), np.where(random.random(n) < 0.1, np.nan, x)
    steps = {"z": Standardize("holed"), "filled": Standardize("holed", fill="median")}
    steps |= {"bin": Bucketize("x", 10), "mean": TargetMean("key", "y", smoothing=20)}
    frame = pd.DataFrame({"x": x, "holed": holed, "key": key, "y": y})
    found = fit(steps, frame).transform(frame)

    scaler = preprocessing.StandardScaler().fit(holed[:, None])
    to_sample = np.sqrt(1 - 1 / scaler.n_samples_seen_)  # its std is that of a population
    np.testing.assert_allclose(
        found.z, scaler.transform(holed[:, None])[:, 0] * to_sample, atol=1e-4
    )
    imputed = impute.SimpleImputer(strategy="median").fit_transform(holed[:, None])
    theirs = scaler.transform(imputed)[:, 0] * to_sample
    np.testing.assert_allclose(found.filled, theirs, atol=0.002)
    assert abs((found.z.dropna() <= found.filled[found.z.isna()].iloc[0]).mean() - 0.5) <= 0.001
    options = {"encode": "ordinal", "quantile_method": "averaged_inverted_cdf"}
    bins = preprocessing.KBinsDiscretizer(10, **options).fit_transform(x[:, None])[:, 0]
    assert np.abs(found.bin - bins).max() <= 1
    assert all(((found.bin < b) != (bins < b)).mean() <= 0.001 for b in range(1, 10))
    encoder = preprocessing.TargetEncoder(smooth=20, target_type="continuous").fit(key[:, None], y)
    np.testing.assert_allclose(found["mean"], encoder.transform(key[:, None])[:, 0])


@pytest.mark.parametrize(
    ("values", "buckets", "sizes"),
    [
        (range(100), 4, [25] * 4),
        ([3] * 9, 4, [9]),
        ([0] * 50 + [1] * 50, 4, [50, 50]),
        ([0] * 10 + [1] * 90, 4, [10, 90]),
        ([-INF, 0.0, INF, INF], 4, [1, 1, 2]),
        ([0] * 17 + [40, 250, 900], 4, [17, 1, 1, 1]),
        ([10] * 7 + [20] * 3, 3, [7, 3]),
        ([4] * 10 + [5] * 6 + [6, 6, 7, 7], 3, [10, 6, 4]),
        ([1, 2, 3, 4] + [5] * 90 + [6, 7], 4, [2, 2, 90, 2]),
        ([1] + [5] * 90 + [6, 7], 2, [91, 2]),
        ([0] * 300_000 + list(range(1, 31)), 4, [300_000, 10, 10, 10]),
    ],
)
def test_a_common_value_has_a_bucket_and_the_rest_are_equally_filled(values, buckets, sizes):
    frame = pl.DataFrame({"x": list(values)})
    found = fit({"x": Bucketize("x", buckets)}, frame).transform(frame)
    assert np.bincount(found["x"]).tolist() == sizes


@given(st.lists(st.integers(1, 50) | st.just(1), min_size=1, max_size=30), st.integers(1, 12))
def test_every_bucket_is_used_while_there_are_values(weights, count):
    firsts = buckets.firsts(np.array(weights), count)
    assert firsts == sorted({0, *firsts}) and len(firsts) == min(count, len(weights))


@pytest.mark.parametrize(
    ("values", "std"),
    [
        ([0.3, 0.1 + 0.2] * 10, 0),
        (np.float32([0.3, np.nextafter(np.float32(0.3), 1)] * 10), 0),
        ([1e-15, 2e-15, 3e-15], 1e-15),
        ([10**15, 10**15 + 1, 10**15 + 2], 1),
    ],
)
def test_a_spread_that_is_only_rounding_is_none(values, std):
    frame = pa.table({"x": values, "v": [[value] for value in values]})
    fitted = fit({"x": Standardize("x"), "v": Standardize("v")}, frame)
    assert [fitted["x"].std] == fitted["v"].std == [pytest.approx(std, rel=1e-9, abs=0)]
    found = fitted.transform({"x": 0.31, "v": [0.31]})
    assert [found["x"]] == found["v"] == [(0.31 - fitted["x"].mean) / fitted["x"].std if std else 0]


def test_a_column_with_no_values_gives_0_if_it_is_filled_with_a_number():
    steps = {"z": Standardize("c", fill=0), "b": Bucketize("c", 3, fill=0)}
    steps |= {"v": Standardize("v", fill=7), "id": Index("k")}
    frame = pd.DataFrame({"c": [NAN, NAN], "v": [[1, None], [1, None]], "k": ["a", "b"]})
    fitted = fit(steps, frame)
    assert fitted.transform(frame)[["z", "b", "id"]].to_numpy().tolist() == [[0, 0, 0], [0, 0, 1]]
    found = fitted.transform({"c": 5, "v": [1, 5], "k": None})
    assert (found["z"], found["b"], found["v"], fitted["b"].boundaries) == (0, 0, [0, 0], [])


def test_what_a_step_shows_is_a_copy():
    fitted = fit({"id": Index("k"), "b": Bucketize("k", 2)}, pa.table({"k": [5, 6]}))
    fitted["id"].tokens.reverse()
    fitted["b"].boundaries.clear()
    assert (list(fitted), fitted.transform(Row(k=6))) == (["id", "b"], {"k": 6, "id": 1, "b": 1})


def test_frames_with_no_rows_or_no_values_are_transformed(local):
    fitted, frame = fit(STEPS, local.frame(DDL, TRAIN)), local.frame(DDL, TRAIN[3:])
    expected = fitted.transform(dict.fromkeys(frame.schema.names))
    assert fitted.transform(frame[:0]).schema == fitted.transform(frame).schema
    untyped = pa.table(dict.fromkeys(frame.schema.names, pa.nulls(1)))
    assert fitted.transform(untyped).to_pylist() == [expected]


def test_a_record_may_hold_any_library_s_values(local):
    fitted = fit(STEPS, local.frame(DDL, TRAIN))
    plain = {"city": "Oslo", "code": -7, "tags": ["b", None], "x": 2, ODD: None, "cents": 1}
    plain |= {"v": [1, 2], "xs": [None, 4]}
    others = {
        "city": [np.str_("Oslo"), pa.scalar("Oslo")],
        "code": [np.int8(-7), np.array(-7)],
        "tags": [("b", NAN), np.array(["b", None]), pd.Series(["b", None])],
        "x": [np.float32(2), np.uint64(2), decimal.Decimal(2)],
        ODD: [NAN, np.float32("nan"), pd.NA, np.ma.masked, pa.scalar(None, pa.float32())],
        "cents": [True, np.True_],
        "v": [np.array([1, 2]), Vectors.dense(1, 2), pa.array([1, 2])],
        "xs": [np.ma.masked_equal([0, 4], 0)],
    }
    expected = [fitted.transform(plain)[name] for name in STEPS]
    for column, values in others.items():
        for value in values:
            found = fitted.transform(plain | {column: value})
            assert repr([found[name] for name in STEPS]) == repr(expected), (column, value)
    assert plain["x"] == 2
    wrong = {"city": 7, "code": 7.5, "tags": [1], "x": "2", "v": [1], "xs": 1, "cents": 10**400}
    for column, value in wrong.items():
        with pytest.raises(
            TypeError, match=rf"step '.*' \(\w+\) cannot take the record's '{column}'"
        ):
            fitted.transform(plain | {column: value})
    with pytest.raises(ValueError, match=r"step 'city_id' \(Index\) needs 'city'"):
        fitted.transform({})


@pytest.mark.parametrize(
    ("step", "column", "message"),
    [
        (Index("missing"), [1], "needs a column 'missing'"),
        (TargetMean("c", "missing"), [1], "needs a column 'missing'"),
        (Index("c"), [D(1)], "strings or integers or .*, but column 'c' is decimal"),
        (Standardize("c"), ["1"], "is string"),
        (Bucketize("c", 2), [[1]], "is array<bigint>"),
        (TargetMean("c", "c"), ["a"], "needs numbers"),
        (Standardize("c"), [[1], [1, 2]], "one size"),
        (Standardize("c"), [[1, None], [1, None]], "element 1 .* no values"),
        (Standardize("c"), [1, INF], "infinity"),
        (Bucketize("c", 2, fill="median"), [INF], "infinity"),
        (Index("c"), [None], "no values"),
        (Index("c"), [[], [None]], "no values"),
        (Standardize("c", fill="mean"), [NAN, None], "no values"),
        (Standardize("c", fill="median"), [[], None], "no values"),
        (Bucketize("c", 2), pa.array([], pa.int8()), "no values"),
        (TargetMean("c", "c"), pa.array([None], pa.int8()), "no values"),
    ],
)
def test_what_cannot_be_fitted_names_its_step(step, column, message):
    with pytest.raises(sf.SparkflowError, match=rf"step 'out' \(\w+\) .*{message}"):
        fit({"out": step}, pa.table({"c": column}))


def test_a_frame_that_is_not_as_it_was_fitted_names_the_step():
    fitted = fit({"id": Index("k"), "z": Standardize("v")}, pa.table({"k": [1], "v": [[1, 2]]}))
    for columns, message in [
        ({"k": ["1"], "v": [[1, 2]]}, "'id'.*needs integers"),
        ({"k": [1]}, "'z'.*needs a column 'v'"),
        ({"k": [1], "v": [[1]]}, "'z'.*met 2 and 1"),
    ]:
        with pytest.raises(sf.SparkflowError, match=message):
            fitted.transform(pa.table(columns))


@pytest.mark.parametrize(
    "mistake",
    [
        lambda: Index(7),
        lambda: Index("c", top_k=-1),
        lambda: Index("c", num_oov_buckets=1.5),
        lambda: Standardize("c", fill="mode"),
        lambda: Standardize("c", fill=NAN),
        lambda: Bucketize("c", 0),
        lambda: Bucketize("c", 10**9),
        lambda: TargetMean("c", None),
        lambda: TargetMean("c", "y", smoothing=-1),
        lambda: fit([Index("c")], pa.table({"c": [1]})),
        lambda: fit({}, pa.table({"c": [1]})),
        lambda: fit({"c": Index}, pa.table({"c": [1]})),
        lambda: fit({"c": Index("c")}, {"c": [1]}),
    ],
)
def test_mistakes(mistake):
    with pytest.raises(sf.SparkflowError):
        mistake()
