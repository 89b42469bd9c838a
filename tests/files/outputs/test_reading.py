"""`sf.read_parquet` of an output gives one whole commit, or raises."""

import os

import pytest

import sparkflow as sf
from sparkflow.engines.spark.parquet import outputs, table_logs
from tests.files.outputs.samples import cut_short, put_rows, write
from tests.files.outputs.test_format import GOLDEN

pytestmark = pytest.mark.spark


@pytest.fixture(autouse=True)
def no_patience(monkeypatch):
    monkeypatch.setattr(outputs, "_PAUSES", ())


def read(spark, path):
    return sorted(row.x for row in sf.read_parquet(spark, path).select("x").collect())


@pytest.mark.once
def test_a_commit_that_was_cut_short_raises_until_it_is_finished(either, tmp_path, monkeypatch):
    out, bad = tmp_path / "an é out%", tmp_path / "bad"

    def torn(*paths):
        for path in paths:
            with pytest.raises(sf.SparkflowError, match="not all in place.*next sf.write"):
                sf.read_parquet(either, path)

    cut_short(monkeypatch, lambda: write(out, [1, -1], quarantine=bad), moves=0)
    torn(bad)
    write(out, [], quarantine=bad)
    cut_short(monkeypatch, lambda: write(out, [4, 2, -2], "overwrite", quarantine=bad), moves=2)
    torn(out, out / "k=1", out / "*/*.parquet")
    write(out, [], quarantine=bad)
    assert [read(either, path) for path in (out, out / "k=1")] == [[2, 4], [4]]


@pytest.mark.once
def test_a_listing_that_a_commit_overtakes_is_made_again(spark, out, monkeypatch):
    write(out, [1, 2])
    look, writes = table_logs.outputs_above, [[4, 5]]

    def overtaken(spark, uris):
        if writes:
            write(out, writes.pop(), "overwrite")
        return look(spark, uris)

    monkeypatch.setattr(table_logs, "outputs_above", overtaken)
    monkeypatch.setattr(outputs, "_PAUSES", (0,))
    assert read(spark, out / "k=1") == [4]


@pytest.mark.once
def test_files_that_others_add_are_read_and_missing_ones_raise(spark, out):
    (first,) = write(out, [1, 2], partition_by=None, columns=["x"]).files
    write(out, [3], partition_by=None, columns=["x"])
    put_rows(out / "more.parquet", [4])
    assert read(spark, out / "*") == [1, 2, 3, 4]
    os.unlink(first)
    with pytest.raises(sf.SparkflowError, match="is missing, though"):
        sf.read_parquet(spark, out)


@pytest.mark.once
def test_outputs_that_are_the_folders_of_one_dataset(spark, out, monkeypatch):
    write(out / "day=1", [1])
    cut_short(monkeypatch, lambda: write(out / "day=2", [1, 2]))
    with pytest.raises(sf.SparkflowError, match="day=2 are not all in place"):
        sf.read_parquet(spark, out)


def test_the_names_in_its_log_show_that_the_sample_is_whole(spark, monkeypatch):
    monkeypatch.setattr(outputs, "_read", lambda *_: pytest.fail("it read a manifest"))
    rows = sf.read_parquet(spark, GOLDEN / "rows").collect()
    assert sorted(row.initial for row in rows) == ["/", "a", "a", "b", "b"]
