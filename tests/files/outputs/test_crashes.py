"""A write that ends at any moment leaves the old commit or the new one."""

import errno
import itertools
import os
import shutil

import pytest

import sparkflow as sf
from sparkflow.files.cache import orphans
from sparkflow.files.outputs.finding import find
from sparkflow.files.stores.locating import Location, locate
from tests.files.outputs.samples import Killed, cut_short, numbers, staged, total, tree, write

_CHANGES = ("writing", "_link", "_move", "mark", "_remove", "make_folder", "make_room")


def failing(patch, how, nth):
    """Make the nth change to a folder fail. Gives a list that is not empty once it has."""
    count, struck = itertools.count(), []

    def wrapped(name, change):
        def changing(self, *arguments, **options):
            due = next(count) == nth
            struck.extend([name] * due)
            if struck and how == "kill":
                raise Killed
            if due and how == "full disk":
                with self.doing("write"):
                    raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
            result = change(self, *arguments, **options)
            if due:
                raise KeyboardInterrupt
            return result

        return changing

    for name in (*_CHANGES, *["drop_folder"] * (how == "kill")):
        patch.setattr(Location, name, wrapped(name, getattr(Location, name)))
    return struck


@pytest.mark.once
@pytest.mark.parametrize(
    ("mode", "how"),
    [
        ("error", "full disk"),
        ("overwrite", "kill"),
        ("append", "interrupt"),
        ("append", "kill"),
    ],
)
def test_a_failure_at_every_change(tmp_path, monkeypatch, mode, how):
    old, outcomes = [] if mode == "error" else [-1, 1], set()
    (tmp_path / "start").mkdir()
    if old:
        write(tmp_path / "start/out", old, quarantine=tmp_path / "start/bad")
    new = sorted([*old * (mode == "append"), -2, 2, 3])
    for nth in itertools.count():
        top = shutil.copytree(tmp_path / "start", tmp_path / str(nth))
        out, bad, error = top / "out", top / "bad", None
        with monkeypatch.context() as patch:
            struck = failing(patch, how, nth)
            try:
                write(out, [-2, 2, 3], mode, quarantine=bad)
            except (Killed, KeyboardInterrupt, sf.SparkflowError) as raised:
                error = raised
        if not struck:
            break
        commit = find(locate(out, "the path"))
        stands = commit is not None and commit.number > bool(old)
        outcomes.add(stands)
        rows = new if stands else old
        assert stands or (error and numbers(bad) + numbers(out) == old)
        assert not rows or total(out) == sum(row for row in rows if row > 0)
        if how == "full disk" and error:
            assert "No space left" in str(error) and ("stands" in str(error)) == stands
            assert stands or tree(top) == tree(tmp_path / "start")
        with monkeypatch.context() as patch:
            patch.setattr(orphans, "has_ended", lambda signature: True)  # it was this process
            write(out, [10], quarantine=bad)
        assert numbers(bad) + numbers(out) == [*rows, 10]
        assert total(out) == sum(numbers(out)) and staged(out, bad) == []
        assert (out / "_SUCCESS").exists()
    assert outcomes == {False, True} and nth > 30


def test_any_mode_finishes_a_commit(out, bad, monkeypatch):
    write(out, [1, -1], quarantine=bad)
    cut_short(monkeypatch, lambda: write(out, [2, 3, -2], "overwrite", quarantine=bad), moves=0)
    assert not (bad / "_SUCCESS").exists()
    with pytest.raises(sf.SparkflowError, match="has a quarantine"):
        write(out, [4], "error")
    with pytest.raises(sf.SparkflowError, match="refused"):
        write(out, [4], "overwrite", check=lambda written: False)
    with pytest.raises(sf.SparkflowError, match="already has data"):
        write(out, [4], "error", quarantine=bad)
    assert (numbers(out), total(out), numbers(bad)) == ([2, 3], 5, [-2])


def test_a_commit_that_has_lost_a_staged_file_can_only_be_overwritten(out, monkeypatch):
    write(out, [1])
    cut_short(monkeypatch, lambda: write(out, [2, 3], "overwrite"))
    next(out.rglob("*.staged")).unlink()
    with pytest.raises(sf.SparkflowError, match="so is the file that was staged"):
        write(out, [4])
    assert 1 in numbers(out)
    write(out, [5], "overwrite")
    assert (numbers(out), total(out), staged(out)) == ([5], 5, [])


def test_files_and_their_names_are_on_the_disk_before_the_manifest(out, monkeypatch):
    write(out, [1])
    events, link, unlink = [], os.link, os.unlink
    monkeypatch.setattr(os, "fsync", lambda descriptor: events.append(os.fstat(descriptor).st_ino))

    def linking(source, target):
        if target.endswith(".json"):
            new = [*out.rglob("*.staged"), *out.glob("_sparkflow/_state/*-2-*")]
            needed = {each.stat().st_ino for file in new for each in (file, *file.parents[:3])}
            events.append(("commit", len(new), needed <= set(events)))
        link(source, target)

    def unlinking(path):
        if path.endswith(".parquet"):
            events.append(("delete", (out / "k=2").stat().st_ino in events))
        unlink(path)

    monkeypatch.setattr(os, "link", linking)
    monkeypatch.setattr(os, "unlink", unlinking)
    write(out, [2], "overwrite")
    steps = [event for event in events if isinstance(event, tuple)]
    assert steps == [("commit", 3, True), ("delete", True)]
