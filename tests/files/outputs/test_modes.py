"""What each mode makes of the files that it finds."""

import os
import shutil

import pyarrow.parquet as pq
import pytest

import sparkflow as sf
from tests.files.outputs.samples import numbers, put, put_rows, staged, total, tree, write

MODES = ["error", "overwrite", "append"]


def refused(tmp_path, match, *arguments, **options):
    before = tree(tmp_path)
    with pytest.raises(sf.SparkflowError, match=match):
        write(*arguments, **options)
    assert tree(tmp_path) == before


def as_spark_leaves_it(folder):
    put_rows(folder / "k=7/part-0.snappy.parquet", [7, 70])
    for name in ("k=7/.part-0.snappy.parquet.crc", "._SUCCESS.crc", "_metadata"):
        put(folder / name)
    put(folder / "_SUCCESS", b"")


def test_error_takes_only_a_folder_without_data(tmp_path, out):
    (out / "k=9").mkdir(parents=True)
    write(out, [1], "error")
    assert sorted(os.listdir(out)) == ["_SUCCESS", "_sparkflow", "k=1"]
    refused(tmp_path, "already has data", out, [2], "error")
    as_spark_leaves_it(tmp_path / "plain")
    refused(tmp_path, "already has data", tmp_path / "plain", [2], "error")


def test_overwrite_replaces_a_plain_folder_and_an_output(out):
    as_spark_leaves_it(out)
    write(out, [1, 2], "overwrite")
    assert sorted(os.listdir(out)) == ["_SUCCESS", "_sparkflow", "k=1", "k=2"]
    put_rows(out / "k=2/added.parquet", [5])
    written = write(out, [3], "overwrite", partition_by=None)
    assert (numbers(out), total(out), staged(out)) == ([3], 3, [])
    assert [pq.read_table(file)["x"].to_pylist() for file in written.files] == [[3]]
    assert not list(out.glob("k=*"))


def test_a_name_that_an_overwrite_removed_can_be_used_again(out):
    put_rows(out / "k=1/data.parquet", [1])
    write(out, [2], "overwrite", state=False)
    put_rows(out / "k=1/data.parquet", [1])
    assert write(out, [3], state=False).rows == 3
    assert numbers(out) == [1, 2, 3]


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize(
    "name",
    [
        "notes.txt",
        "k=1/notes.txt",
        "_delta_log/00000000000000000000.json",
        "_spark_metadata/0",
        "2020/a.parquet",
        "k=1/_sparkflow/_versions/000000000001.json",
        "_SUCCESS/_SUCCESS",
    ],
)
def test_other_peoples_files_raise(tmp_path, out, bad, mode, name):
    put(out / name)
    refused(tmp_path, f"holds '{name[:3]}", out, [1], mode)
    refused(tmp_path, f"holds '{name[:3]}", bad, [1], mode, quarantine=out)


@pytest.mark.parametrize("name", ["k=1", "_sparkflow", "_sparkflow/_runs"])
def test_a_link_that_leads_out_raises(tmp_path, out, name):
    put_rows(tmp_path / "elsewhere/a.parquet", [5])
    (out / name).parent.mkdir(parents=True)
    (out / name).symlink_to(tmp_path / "elsewhere")
    refused(tmp_path, "is a link", out, [1], "overwrite")


def test_the_output_itself_may_be_a_link(tmp_path, out, bad):
    (tmp_path / "real").mkdir()
    out.symlink_to(tmp_path / "real")
    write(out, [1, -1], quarantine=bad)
    write(tmp_path / "real", [2], quarantine=bad)
    assert (numbers(out), total(out), numbers(bad)) == ([1, 2], 3, [-1])


def test_paths_that_cannot_be_an_output(tmp_path, out, bad):
    write(out, [1], quarantine=bad)
    put(tmp_path / "file", b"")
    (tmp_path / "link").symlink_to(out / "k=1")
    for path, match in {
        "file": "is a file",
        "file/under": "is a file",
        "out/k=5": "is inside the output",
        "link/more": "is inside the output",
        "bad/more": "is inside the output",
        "out/_sparkflow/more": "hidden folder",
        "bad": "is the quarantine of the output",
    }.items():
        refused(tmp_path, match, tmp_path / path, [1], "overwrite")
    for path in ("new/a", "new/a/_bad", "new", "new/b/../a"):
        refused(tmp_path, "overlaps", tmp_path / "new/a", [1], quarantine=tmp_path / path)
    refused(tmp_path, "is an output", tmp_path / "new", [1], "overwrite", quarantine=out)


@pytest.mark.parametrize("mode", MODES)
def test_a_first_write_that_fails_leaves_nothing(tmp_path, mode):
    options = {"quarantine": tmp_path / "b/bad", "check": lambda written: False}
    refused(tmp_path, "refused", tmp_path / "a/b/out", [1, -1], mode, **options)
    (tmp_path / "empty").mkdir()
    refused(tmp_path, "refused", tmp_path / "empty", [1, -1], mode, **options)


def test_what_would_stop_a_move_is_found_before_the_commit(out, monkeypatch):
    write(out, [1])
    with pytest.raises(sf.SparkflowError, match="k=2.*Not a directory"):
        write(out, [2], check=lambda written: put(out / "k=2") or True)
    (out / "k=2").unlink()
    with monkeypatch.context() as patch:
        patch.setattr(os, "access", lambda path, mode: not path.endswith("k=1"))
        with pytest.raises(sf.SparkflowError, match="cannot write to .*k=1.*Permission denied"):
            write(out, [3, 4])
    assert (numbers(out), total(out), staged(out)) == ([1], 1, [])
    assert not (out / "k=0").exists()


def test_two_partitions_cannot_share_a_folder(out, monkeypatch):
    listdir = os.listdir

    def folded(path):
        return [name.replace("k=2", "K=2") for name in listdir(path)]

    with pytest.raises(sf.SparkflowError, match="ignores case"):
        write(out, [2], check=lambda written: monkeypatch.setattr(os, "listdir", folded) or True)
    monkeypatch.undo()
    assert not out.exists()


def test_append_adopts_files_where_there_is_no_state(out):
    as_spark_leaves_it(out)
    assert write(out, [1], state=False).rows == 3
    put_rows(out / "k=1/more.parquet", [4, 40])
    written = write(out, [2], state=False)
    assert (written.rows, len(written.files), numbers(out)) == (6, 4, [1, 2, 4, 7, 40, 70])
    assert not (out / "_metadata").exists()


def test_append_refuses_files_that_do_not_fit(tmp_path, out):
    as_spark_leaves_it(out)
    refused(tmp_path, "state", out, [1])
    refused(tmp_path, "partition_by", out, [1], state=False, partition_by=None)
    write(out, [1], state=False)
    for name, column, match in [
        ("k=1/a.parquet", "y", "other columns"),
        ("j=1/a.parquet", "x", "other partition folders"),
        ("a.parquet", "x", "other partition folders"),
    ]:
        put_rows(out / name, [1], column)
        refused(tmp_path, match, out, [1], state=False)
        (out / name).unlink()
    put(out / "k=1/a.parquet", b"this is no Parquet file")
    refused(tmp_path, "a.parquet is damaged", out, [1], state=False)


def test_append_refuses_rows_that_the_state_does_not_describe(tmp_path, out):
    (file,) = write(out, [1]).files
    put_rows(out / "k=1/more.parquet", [4])
    refused(tmp_path, "another program has added 'k=1/more.parquet'", out, [2])
    (out / "k=1/more.parquet").replace(file)
    refused(tmp_path, "bytes, not", out, [2])
    os.unlink(file)
    refused(tmp_path, "is missing", out, [2])
    write(out, [2], "overwrite")
    assert (numbers(out), total(out)) == ([2], 2)


def test_a_quarantine_changes_with_its_output(tmp_path, out, bad):
    write(out, [1, -1], quarantine=bad)
    write(out, [2], quarantine=bad)
    assert write(out, [3, -2], quarantine=bad).failed_rows == 2
    assert numbers(bad) == [-2, -1]
    refused(tmp_path, "has a quarantine, at '../bad'", out, [4])
    refused(tmp_path, "has a quarantine", out, [4], quarantine=tmp_path / "other")
    for mode in MODES:
        refused(tmp_path, "of another output", tmp_path / "other", [4], mode, quarantine=bad)
    write(out, [5], "overwrite", quarantine=bad)
    assert (numbers(out), numbers(bad), staged(out, bad)) == ([5], [], [])
    shutil.rmtree(bad)
    refused(tmp_path, "is missing", out, [4], quarantine=bad)


def test_a_quarantine_that_was_left_behind_is_not_mixed_in(tmp_path, out, bad):
    write(out, [1, -1], quarantine=bad)
    write(out, [2], "overwrite")
    assert numbers(bad) == [-1]
    refused(tmp_path, "has rows of a write that", out, [3, -3], quarantine=bad)
    shutil.rmtree(out)
    refused(tmp_path, "has rows of a write that", out, [3, -3], quarantine=bad)
    refused(tmp_path, "bad already has data", out, [3, -3], "error", quarantine=bad)
    write(out, [3, -3], "overwrite", quarantine=bad)
    assert (numbers(out), numbers(bad)) == ([3], [-3])


@pytest.mark.parametrize("mode", MODES)
def test_a_quarantine_without_rows_is_not_in_the_way(out, bad, mode):
    write(out, [1], quarantine=bad)
    shutil.rmtree(out)
    write(out, [2, -2], mode, quarantine=bad)
    assert (numbers(out), numbers(bad), len(list(bad.glob("*.parquet")))) == ([2], [-2], 1)


def test_an_output_is_copied_or_moved_with_its_quarantine(tmp_path, out, bad):
    write(out, [1, -1], quarantine=bad)
    out2, bad2 = shutil.copytree(out, tmp_path / "out2"), shutil.copytree(bad, tmp_path / "bad2")
    refused(tmp_path, "of another output", out2, [2], "overwrite", quarantine=bad)
    write(out2, [2, -2], quarantine=bad2)
    assert [numbers(each) for each in (out, bad, out2, bad2)] == [[1], [-1], [1, 2], [-2, -1]]
    write(moved := out.rename(tmp_path / "moved"), [3, -3], quarantine=bad)
    write(moved, [4, -4], quarantine=(renamed := bad.rename(tmp_path / "renamed")))
    assert (total(moved), numbers(renamed)) == (8, [-4, -3, -1])
