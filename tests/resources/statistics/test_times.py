"""Dates and timestamps in statistics. The files under golden/ are never written again."""

import datetime
import math
from pathlib import Path

import numpy as np
import pytest

import sparkflow as sf

UTC = datetime.timezone.utc
DAY, NOON = datetime.date(2024, 2, 29), datetime.datetime(2024, 2, 29, 12, 0, 0, 1)
AWARE = NOON.replace(tzinfo=datetime.timezone(datetime.timedelta(hours=2)))
STARTS = {"date": DAY, "naive": NOON, "aware": AWARE}


def after(start, days):
    return start + datetime.timedelta(days=days)


def filled():
    made = {"rows": sf.Sample(3, seed=1), "unseeded": sf.Sample(1)}
    made["rows"].accumulate({"day": [DAY, None], "tags": [["a"], []]})
    for name, start in STARTS.items():
        own = {"moments": sf.Moments(), "quantiles": sf.Quantiles([0, 0.5]), "top": sf.TopK(1)}
        for kind, statistic in own.items():
            statistic.accumulate(None)
            statistic.accumulate([after(start, 2), start, None, start])
            made[f"{name}_{kind}"] = statistic
    return made


@pytest.mark.parametrize("way", ["fresh", "golden", "saved"])
def test_they_are_given_back(way, tmp_path):
    found = sf.load(Path(__file__).parent / "golden/format6") if way == "golden" else filled()
    if way == "saved":
        found = sf.load(sf.Checkpoint(**found).save(tmp_path / "saved"))
    rows = sorted(found["rows"].value, key=str)
    assert rows == [{"day": None, "tags": []}, {"day": DAY, "tags": ["a"]}]
    assert found["unseeded"].value == []
    for name, start in STARTS.items():
        moments, quantiles = found[f"{name}_moments"].value, found[f"{name}_quantiles"]
        assert [moments[key] for key in ("count", "nulls", "min", "max")] == [
            3,
            2,
            start,
            after(start, 2),
        ]
        assert math.isnan(moments["mean"]) and math.isnan(moments["variance"])
        assert (quantiles.value.tolist(), quantiles.quantile(1)) == ([start] * 2, after(start, 2))
        assert quantiles.rank([start, after(start, -1)]).tolist() == [2 / 3, 0]
        found[f"{name}_top"].accumulate(start)
        assert found[f"{name}_top"].value == [(start, 3)]


@pytest.mark.contract
def test_in_maps_and_reductions(engine):
    rows = [(n % 2, after(DAY, n), after(AWARE, n), after(AWARE, n // 400)) for n in range(500)]
    frame = engine.frame(
        "k long, day date, at timestamp, same timestamp", [*rows, (2, *[None] * 3)]
    )
    rules = {"day": sf.Moments(), "at": sf.Quantiles([0, 1], 0.1), "same": sf.TopK(1)}
    found = sf.reduce_blocks(rules, frame)
    assert (found["day"]["max"], found["same"]) == (after(DAY, 499), [(AWARE, 400)])
    assert found["at"].tolist() == [AWARE, after(AWARE, 499)]
    by_key = {row[0]: row[1:] for row in engine.rows(sf.aggregate(rules, frame, "k"))}
    assert (by_key[1][0]["min"], by_key[1][0]["mean"]) == (after(DAY, 1), None)
    assert [at.astimezone(UTC) for at in by_key[1][1]] == [after(AWARE, 1), after(AWARE, 499)]
    assert (by_key[2][0]["min"], *by_key[2][1:]) == (None, None, [])
    moments = sf.Moments()
    value = sf.reduce(moments, sf.map_rows(lambda at: moments.accumulate(at), frame, schema=""))
    assert (value["min"], value["nulls"]) == (AWARE, 1)


@pytest.mark.parametrize("make", [sf.Moments, sf.Quantiles, lambda: sf.TopK(1)])
@pytest.mark.parametrize("other", [1, DAY, AWARE, np.datetime64(1, "ns"), [NOON, AWARE]])
def test_one_statistic_holds_one_type(make, other):
    statistic = make()
    statistic.accumulate(NOON)
    before = repr(statistic.value)
    with pytest.raises(sf.SparkflowError):
        statistic.accumulate(other)
    assert repr(statistic.value) == before


def test_a_rank_needs_a_point_of_the_same_type():
    quantiles = sf.Quantiles()
    assert math.isnan(quantiles.rank(DAY))
    quantiles.accumulate(DAY)
    for point in 19_782, NOON:
        with pytest.raises(sf.SparkflowError, match="cannot rank"):
            quantiles.rank(point)
