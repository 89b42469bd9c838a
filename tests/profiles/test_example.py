"""The example that compares two months of flights."""

import pandas as pd
import pytest
from scipy import stats

import sparkflow as sf
from tests.examples.test_text_examples import load


@pytest.mark.once
@pytest.mark.slow
def test_the_example(spark, monkeypatch, tmp_path, capsys):
    example = load("flight_drift", monkeypatch)
    example.main(["--output", str(tmp_path)])
    flights = pd.read_csv(example.data_file("flights.csv.zip"), usecols=["month", "arr_delay"])
    then, now = (flights.arr_delay[flights.month == month] for month in (9, 12))
    drift = pd.read_csv(tmp_path / "drift.csv", index_col="column")
    expected = stats.ks_2samp(now.dropna(), then.dropna()).statistic
    assert drift.distance["arr_delay"] == pytest.approx(expected, abs=0.004)
    assert sf.Profile.load(tmp_path / "flights.profile")["arr_delay"]["nulls"] == now.isna().sum()
    printed = capsys.readouterr().out
    assert "  arr_delay: distance" in printed and "  carrier:" not in printed
    assert (tmp_path / "report.html").read_text("utf-8").count('scope="row"') == len(drift)
