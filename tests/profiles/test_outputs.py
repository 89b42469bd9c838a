"""`sf.write(..., profile=True)`: the profile is that of the rows which the output has."""

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import sparkflow as sf
from tests.profiles.test_columns import DDL, ROWS, assert_all_types
from tests.verbs.update.jobs import Nightly, on_both_engines
from tests.verbs.write import tally
from tests.verbs.write.tally import everything, ids

formats = pytest.mark.parametrize("format", ["parquet", "delta"])


def assert_of(profile, numbers):
    found = profile["id"]
    assert (profile.rows, found["distinct"]) == (len(numbers), len(set(numbers)))
    assert (found["min"], found["max"]) == (min(numbers, default=None), max(numbers, default=None))
    assert found["mean"] == (pytest.approx(sum(numbers) / len(numbers)) if numbers else None)


@pytest.mark.contract
def test_every_type_from_the_same_pass(engine, tmp_path):
    written = sf.write(engine.frame(DDL, ROWS), tmp_path, profile=True)
    assert_all_types(written.profile)
    assert_all_types(sf.Profile.load(tmp_path))
    assert (written.earlier_profile, written.state, sf.load(tmp_path)) == (None, {}, {})


@formats
def test_appends_and_overwrites(format, tmp_path):
    def write(*numbers, **options):
        frame = ids(*numbers)
        return tally.write(tally.tally(), frame, tmp_path, format=format, profile=True, **options)

    assert_of(write(mode="append").profile, [])
    write(1, 2, mode="append", batch_id=0)
    written = write(2, 9, mode="append", batch_id=1)
    assert written.profile.columns == ["id", "twice"]
    assert_of(written.profile, [1, 2, 2, 9])
    assert_of(written.added_profile, [2, 9])
    assert_of(written.earlier_profile, [1, 2])
    skipped = write(2, 9, mode="append", batch_id=1)
    assert_of(skipped.profile, [1, 2, 2, 9])
    assert_of(skipped.added_profile, [])
    assert_of(write(mode="append").profile, [1, 2, 2, 9])
    assert_of(write(5, mode="overwrite").earlier_profile, [1, 2, 2, 9])
    assert_of(sf.Profile.load(tmp_path), [5])
    assert sf.write(ids(7), tmp_path, mode="overwrite", format=format).profile is None
    with pytest.raises(FileNotFoundError, match="without profile=True"):
        sf.Profile.load(tmp_path)


def test_a_check_refuses_a_batch_that_has_drifted(tmp_path):
    def is_steady(written):
        earlier = written.earlier_profile
        return earlier is None or written.added_profile.compare(earlier).distance.max() < 0.2

    options = {"mode": "append", "profile": True, "check": is_steady}
    sf.write(ids(*range(1000)), tmp_path, **options)
    sf.write(ids(*range(0, 1000, 100)), tmp_path, **options)
    before = everything(tmp_path)
    with pytest.raises(sf.CheckError):
        sf.write(ids(5000, 5001), tmp_path, **options)
    assert everything(tmp_path) == before and sf.Profile.load(tmp_path).rows == 1010


def test_only_the_rows_and_columns_that_the_output_keeps(tmp_path):
    frame = pa.table({"id": [1, 2, 3], "k": ["a", "", "a"]})
    mapped = tally.counted(tally.tally(), frame, bad=[3], on_error="column")
    options = {"columns": ["k", "id"], "partition_by": "k", "quarantine": tmp_path / "bad"}
    profile = sf.write(mapped, tmp_path / "out", profile=True, **options).profile
    assert_of(profile, [1, 2])
    assert (profile.columns, profile["k"]["nulls"], profile["k"]["top"]) == (
        ["k", "id"],
        1,
        [("a", 1)],
    )


@formats
def test_no_append_leaves_a_profile_of_only_some_rows(format, tmp_path):
    for name, has in ("with", True), ("without", False):
        sf.write(ids(1), tmp_path / name, format=format, profile=has)
        with pytest.raises(ValueError, match="describes all of an output's rows"):
            sf.write(ids(2), tmp_path / name, mode="append", format=format, profile=not has)
    if format == "delta":
        pytest.importorskip("deltalake").write_deltalake(tmp_path / "with", ids(5), mode="append")
    else:
        pq.write_table(ids(5), tmp_path / "with/theirs.parquet")
    with pytest.raises(ValueError, match=r"profile .*does not (count|describe)"):
        sf.write(ids(2), tmp_path / "with", mode="append", format=format, profile=True)


def test_a_damaged_profile_stops_an_append_and_not_an_overwrite(tmp_path):
    sf.write(ids(1), tmp_path, profile=True)
    (file,) = tmp_path.glob("_sparkflow/_state/*")
    file.write_bytes(file.read_bytes()[::-1])
    with pytest.raises(sf.SparkflowError, match="damaged"):
        sf.write(ids(2), tmp_path, mode="append", profile=True)
    assert_of(sf.write(ids(2), tmp_path, mode="overwrite", profile=True).profile, [2])


@pytest.mark.classic
@on_both_engines
def test_updates(engine, tmp_path, trace):
    job = Nightly(engine.spark, tmp_path, trace, "files")
    job.put("a", [1, 2, 3])
    failing = {"bad": [30], "on_error": "column"}
    job.update(failing, profile=True)
    job.put("b", [20, 30])
    written = job.update(failing, profile=True)
    assert_of(written.profile, job.numbers)
    assert_of(written.added_profile, [20, 30])
    assert (written.computed_rows, written.profile["error"]["count"]) == (2, 1)
    assert_of(job.update(failing, profile=True).profile, job.numbers)
    job.remove("a")
    job.put("c", [7])
    with pytest.raises(ValueError, match="profile=True is no longer used"):
        job.update(failing, gone="drop")
    written = job.update(failing, profile=True, gone="drop")
    assert_of(sf.Profile.load(job.output), tally.column(job.output))
    assert_of(written.profile, job.numbers)
    assert written.added_profile.rows == written.computed_rows
