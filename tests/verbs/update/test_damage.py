"""A damaged file is named and its rows are done again, or the update raises."""

import contextlib

import pytest

import sparkflow as sf
from tests.verbs.update.jobs import Nightly
from tests.verbs.write import tally


def flip(file):
    data = bytearray(file.read_bytes())
    data[len(data) // 2] ^= 1
    file.write_bytes(data)


def cut(file):
    file.write_bytes(file.read_bytes()[:-1])


def delete(file):
    file.unlink()


@pytest.mark.parametrize(
    ("kind", "ending", "is_committed", "harm"),
    [
        ("files", "record", False, flip),
        ("files", "staged", False, flip),
        ("files", "changes", False, flip),
        ("files", "parquet", True, flip),
        ("files", "parquet", True, delete),
        ("files", "changes", True, delete),
        ("rows", "hashes", True, flip),
    ],
)
def test_just_its_piece_is_done_again(
    spark, tmp_path, trace, caplog, kind, ending, is_committed, harm
):
    job = Nightly(spark, tmp_path, trace, kind)
    job.put("a", range(3))
    job.put("b", range(3, 6))
    with contextlib.nullcontext() if is_committed else pytest.raises(sf.CheckError):
        job.update(check=lambda written: is_committed)
    file, _ = job.output.rglob(f"p*.{ending}")
    harm(file)
    job.assert_holds(job.update())
    assert trace.numbers() in job.files.values() and file.name in caplog.text


def test_rows_whose_input_has_gone_are_not_lost_in_silence(spark, tmp_path, trace):
    job = Nightly(spark, tmp_path, trace, "files")
    job.put("a", range(3))
    job.update()
    (file,) = job.output.glob("*.parquet")
    job.remove("a")
    job.put("b", [7])
    cut(file)
    with pytest.raises(ValueError, match="input that is gone"):
        job.update()
    with pytest.raises(sf.SparkflowError, match=f"{file.name}.* cannot be done again"):
        job.update(gone="keep")
    job.assert_holds(job.update(gone="drop"))


def test_damaged_state_is_merged_again_even_if_the_resources_hold_it(spark, tmp_path, trace):
    job, state = Nightly(spark, tmp_path, trace, "files"), tally.tally()
    job.put("a", range(3))
    mapped = tally.counted(state, job.frame(), trace)
    sf.write(mapped, job.output, state, mode="update")
    for place in (0, -1):  # a total, and a starting value
        files = job.output.glob(f"_sparkflow/_state/*-{1 - place}-*")
        flip(sorted(files)[place])
        job.assert_holds(sf.write(mapped, job.output, state, mode="update"))
    assert trace.numbers() == job.numbers
