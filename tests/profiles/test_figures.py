"""Profiles and distances beside pandas and SciPy, within the errors that the manual states."""

import functools

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats

import sparkflow as sf
from tests.resources.statistics.test_promises import rank_errors

RANK_ERROR, DISTINCT_ERROR, CAPACITY = 0.002, 0.01, 1000


def in_parts(frame, cuts):
    """The profile of a frame, merged from those of its parts."""
    parts = [frame.iloc[a:b] for a, b in zip([0, *cuts], [*cuts, len(frame)], strict=True)]
    return functools.reduce(sf.Profile.merge, map(sf.profile, parts))


def drawn(random, rows, shift=0.0):
    holes = random.random(rows) < 0.1
    days = pd.to_timedelta(random.integers(0, 2000, rows) + int(100 * shift), "D")
    return pd.DataFrame(
        {
            "normal": np.where(holes, np.nan, random.normal(1e9 + shift, 1, rows)),
            "skewed": random.zipf(1.3 + shift / 10, rows),
            "sorted": np.arange(rows) * (1 + shift),
            "day": pd.Timestamp("2020-01-01") + days,
            "few": random.choice(
                list("abcd"), rows, p=[0.1, 0.2, 0.3 + shift / 5, 0.4 - shift / 5]
            ),
            "words": pd.Series(random.zipf(1.2 + shift / 10, rows) % 10**6).astype(str),
        }
    )


def assert_describes(found, series):
    values = series.dropna()
    counts = values.value_counts()
    assert (found["count"], found["nulls"]) == (len(values), series.isna().sum())
    is_few = len(counts) <= 4096
    assert found["distinct"] == pytest.approx(len(counts), rel=0 if is_few else 4 * DISTINCT_ERROR)
    slack = 0 if len(counts) <= CAPACITY else len(values) / CAPACITY
    assert len(found["top"]) == min(len(counts), 10)
    assert all(0 <= counts[value] - count <= slack for value, count in found["top"])
    assert all(n - count <= slack for n, (_, count) in zip(counts, found["top"], strict=False))
    if "lengths" in found:
        assert_describes(found["lengths"], series.str.len())
        return
    assert (found["min"], found["max"]) == (values.min(), values.max())
    shares, quantiles = map(list, zip(*found["quantiles"].items(), strict=True))
    ordered = np.sort(values.to_numpy())
    errors = rank_errors(ordered, np.array(quantiles, ordered.dtype), np.array(shares))
    assert errors.max() <= (1e-12 if len(values) <= 3300 else RANK_ERROR)
    if "mean" in found:
        assert found["mean"] == pytest.approx(values.astype(float).mean(), rel=1e-12)
        assert found["std"] == pytest.approx(
            (values - values.iloc[0]).astype(float).std(), rel=1e-9
        )


def total_variation(a, b):
    shares = (each.value_counts(normalize=True) for each in (a, b))
    return pd.Series.sub(*shares, fill_value=0).abs().sum() / 2


@pytest.mark.parametrize(("seed", "rows"), [(0, 900), (1, 40_000), (2, 300_000)])
def test_under_any_partitioning(seed, rows):
    random = np.random.default_rng(seed)
    frames, profiles = [drawn(random, rows), drawn(random, rows // 3 * 2, 0.5)], []
    for frame in frames:
        cuts = np.sort((len(frame) * random.random(random.integers(1, 6)) ** 3).astype(int))
        profiles.append(in_parts(frame, cuts.tolist()))
        assert (profiles[-1].rows, profiles[-1].columns) == (len(frame), list(frame))
        for name in frame:
            assert_describes(profiles[-1][name], frame[name])
    drift = profiles[1].compare(profiles[0])
    assert drift.change.tolist() == [None] * 6
    for name in frames[0]:
        then, now = (frame[name] for frame in frames)
        assert drift.null_change[name] == pytest.approx(now.isna().mean() - then.isna().mean())
        if name in ("few", "words"):
            expected, error = total_variation(now, then), 0.03 * (name == "words")
        else:
            pair = (pd.to_numeric(each.dropna()) for each in (now, then))
            expected, error = stats.ks_2samp(*pair, method="asymp").statistic, 2 * RANK_ERROR
        assert abs(drift.distance[name] - expected) <= (1e-12 + error * (rows > 1000))


@pytest.mark.parametrize(
    ("now", "then"),
    [
        (lambda r: np.arange(60_000), lambda r: np.arange(60_000)),
        (lambda r: np.arange(60_000), lambda r: np.arange(60_000, 120_000)),
        (lambda r: np.arange(60_000), lambda r: np.arange(15_000, 75_000)),
        (lambda r: r.integers(0, 8000, 200_000), lambda r: r.integers(0, 8000, 100_000)),
        (lambda r: r.integers(0, 8000, 200_000), lambda r: r.integers(4000, 9000, 100_000)),
        (lambda r: r.integers(0, 20, 100), lambda r: r.zipf(1.1, 100_000)),
        (lambda r: np.arange(5000), lambda r: np.arange(5000)),
        (lambda r: np.arange(4000, 5000), lambda r: np.arange(5000)),
        (lambda r: np.arange(45_000) // 50, lambda r: np.r_[np.arange(75_000) // 50, 2000:7000]),
    ],
)
@pytest.mark.parametrize("top_k", [10, 100])
def test_the_distance_of_strings_that_are_too_many_to_count(now, then, top_k):
    random = np.random.default_rng(0)
    columns = [pd.Series(draw(random)).astype(str) for draw in (now, then)]
    ours = sf.profile(columns[0].to_frame("s"), top_k=top_k)
    earlier = sf.profile(columns[1].to_frame("s"))
    assert ours.compare(earlier).distance["s"] == pytest.approx(total_variation(*columns), abs=0.03)
    assert ours.compare(ours).distance["s"] == 0


@settings(max_examples=25)
@given(
    st.lists(st.none() | st.floats() | st.sampled_from([0.0, -0.0, 1.0]), max_size=30),
    st.integers(0, 30),
)
def test_small_columns_are_exact_whatever_they_hold(values, cut):
    table = pa.table({"x": pa.array(values, pa.float64())})
    merged = sf.profile(table[cut:]).merge(sf.profile(table[:cut]))
    found, kept = merged["x"], sorted(x for x in values if x is not None and x == x)
    assert (found["count"], found["nulls"]) == (len(kept), values.count(None))
    assert found["count"] + found["nulls"] + found["nans"] == merged.rows == len(values)
    assert (found["min"], found["max"]) == ((kept[0], kept[-1]) if kept else (None, None))
    assert found["quantiles"][0.5] == (kept[(len(kept) - 1) // 2] if kept else None)
    assert found["distinct"] == len(set(kept))
    assert found["top"] == sorted({(x, kept.count(x)) for x in kept}, key=lambda p: (-p[1], p))[:10]
    assert "<table>" in merged._repr_html_() and "x" in repr(merged)


def test_what_has_changed():
    then = {"gone": [1], "wider": [1], "text": [1], "lost": [1.0], "none": [None], "s": [{"a": 1}]}
    now = {"new": [1], "wider": [1.0], "text": ["1"], "lost": [np.nan], "none": [None]}
    now["s"] = [{"a": 2, "b": [1]}]
    drift = sf.profile(pa.table(now)).compare(sf.profile(pa.table(then)))
    assert drift.index.name == "column"
    rows = drift.astype(object).where(drift.notna(), None).T.to_dict("list")
    assert rows == {
        "new": ["added", None, None],
        "wider": ["type", 0, 0],
        "text": ["type", 0, None],
        "lost": [None, 1, 1],
        "none": [None, 0, 0],
        "s": [None, 0, None],
        "s.a": [None, 0, 1],
        "s.b": ["added", None, None],
        "gone": ["removed", None, None],
    }
    assert drift.change["lost"] is None
    empty = sf.profile(pa.table(now)[:0]).compare(sf.profile(pa.table(now)))
    assert empty.distance.isna().all() and empty.null_change.isna().all()


def test_merging_what_pandas_makes_of_one_column():
    parts = [[1, 2], [None, 2], [None, None]]
    first, *others = (sf.profile(pd.DataFrame({"x": part}), top_k=1) for part in parts)
    merged = functools.reduce(sf.Profile.merge, others, first)
    assert (merged["x"]["top"], merged["x"]["nulls"], merged["x"]["distinct"]) == ([(2, 2)], 3, 2)
    assert (first.rows, merged.rows, merged.to_pandas().type["x"]) == (2, 6, "double")
    for full, hollow in (["a"], [np.nan]), ([[1]], [[]]):
        full, hollow = (sf.profile(pd.DataFrame({"x": part})) for part in (full, hollow))
        for both in full.merge(hollow), hollow.merge(full):
            assert (both.rows, both.to_pandas().type["x"]) == (2, full.to_pandas().type["x"])
    for other, message in [
        (sf.profile(pa.table({"x": ["1"]})), "is double in one profile and string"),
        (sf.profile(pa.table({"x": [2**53 + 1]})), r"past 2\*\*53"),
        (sf.profile(pa.table({"y": [1]})), "only one .* 'x'"),
        (pa.table({"x": [1]}), "needs a Profile"),
    ]:
        with pytest.raises(sf.SparkflowError, match=message):
            merged.merge(other)
