"""An update beside the other modes and other programs' files, and in a copy of its output."""

import shutil

import pyarrow.parquet as pq
import pytest

import sparkflow as sf
from tests.verbs.update.jobs import Nightly, from_both_inputs
from tests.verbs.write import tally


@pytest.fixture
def job(spark, tmp_path, trace):
    job = Nightly(spark, tmp_path, trace, "files")
    job.put("a", range(4))
    return job


def test_the_other_modes_neither_add_to_its_work_nor_leave_it_behind(job):
    job.update()
    before = tally.everything(job.output)
    for mode, message in {"append": 'written with mode="update"', "error": "has data"}.items():
        with pytest.raises(ValueError, match=message):
            tally.write(tally.tally(), tally.ids(9), job.output, mode=mode)
    assert tally.everything(job.output) == before

    tally.write(tally.tally(), tally.ids(9), job.output, mode="overwrite")
    assert not list(job.output.rglob("piece-*"))
    with pytest.raises(ValueError, match="updates did not write.*changed='redo'"):
        job.update(changed="keep", gone="drop")
    tally.assert_holds(job.output, [9])
    job.assert_holds(job.update(changed="redo"))
    assert job.trace.numbers() == job.numbers


def test_files_of_other_programs(job):
    job.update()
    (notes := job.output / "notes.txt").write_text("mine")
    with pytest.raises(ValueError, match="notes.txt"):
        job.update(changed="redo", gone="drop")
    notes.unlink()
    pq.write_table(tally.ids(9), job.output / "theirs.parquet")
    with pytest.raises(ValueError, match="theirs.parquet"):
        job.update(changed="keep", gone="drop")
    job.assert_holds(job.update(changed="redo"))
    assert job.trace.lines() == []


def test_it_does_not_read_its_own_output(spark, job):
    job.update()
    for rows in (sf.read_parquet(spark, job.output), spark.read.parquet(str(job.output))):
        mapped = sf.map_rows(lambda id: id, rows, schema="same long")
        with pytest.raises(ValueError, match="reads files in"):
            sf.write(mapped, job.output, mode="update", changed="redo", gone="drop")
    tally.assert_holds(job.output, job.numbers)


@from_both_inputs
def test_a_copy_goes_on_from_the_committed_and_the_saved_work(spark, tmp_path, trace, kind):
    job, first, second = Nightly(spark, tmp_path, trace, kind), tmp_path / "1", tmp_path / "2"

    def update(folder, **options):
        job.output, mapping = folder / "out", {"bad": (1, 5), "on_error": "column"}
        return job.update(mapping, quarantine=folder / "bad", **options)

    job.put("a", range(4))
    update(first)
    job.put("b", range(4, 8))
    with pytest.raises(sf.CheckError):
        update(first, check=lambda written: False)
    before = tally.everything(first)
    shutil.copytree(first, second, copy_function=shutil.copyfile)  # which keeps no times
    job.assert_holds(update(second), [0, 2, 3, 4, 6, 7])
    assert trace.lines() == [] and tally.column(second / "bad") == [1, 5]
    assert tally.everything(first) == before
