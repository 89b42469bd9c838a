"""Several writers at once, and the upkeep that each does for the others."""

import os
import pickle
import shutil
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

import sparkflow as sf
from sparkflow.files.cache import orphans
from sparkflow.files.outputs import placing, runs
from sparkflow.files.outputs.folder import OutputFolder
from sparkflow.files.outputs.output import Output
from sparkflow.files.stores.locating import Location, locate
from tests.files.outputs.samples import cut_short, numbers, put, put_rows, staged, total, write


def meanwhile(action):
    """A check that lets another writer in, the first time that it is called."""
    actions = [action]

    def check(written):
        if actions:
            actions.pop()()

    return check


def test_racing_appends_all_succeed(out, bad):
    def append(writer):
        with sf.Session():
            for turn in range(4):
                number = 10 * writer + turn + 1
                write(out, [number, -number], quarantine=bad, batch_id=number)

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(append, range(4)))
    expected = [10 * writer + turn + 1 for writer in range(4) for turn in range(4)]
    assert (numbers(out), total(out), staged(out, bad)) == (expected, sum(expected), [])
    assert numbers(bad) == sorted(-number for number in expected)


@pytest.mark.parametrize("mode", ["error", "overwrite"])
def test_only_an_append_builds_on_a_quicker_writer(out, mode):
    with pytest.raises(sf.SparkflowError, match="another writer committed"):
        write(out, [1], mode, check=meanwhile(lambda: write(out, [2])))
    assert (numbers(out), total(out), staged(out)) == ([2], 2, [])


@pytest.mark.parametrize("first", [[], [100]])
def test_an_append_outlives_the_manifest_that_it_built_on(out, first):
    for number in first:
        write(out, [number])
    write(out, [10], check=meanwhile(lambda: [write(out, [number]) for number in range(1, 5)]))
    assert (numbers(out), total(out)) == ([1, 2, 3, 4, 10, *first], 20 + sum(first))


def test_the_hidden_folder_stays_small(out, bad):
    def count():
        return sum(1 for folder in (out, bad) for _ in (folder / "_sparkflow").rglob("*"))

    counts = [write(out, [n, -1], quarantine=bad, batch_id=n) and count() for n in range(12)]
    assert len(set(counts[2:])) == 1
    written = write(out, [12], partition_by="k", quarantine=bad)
    own = [file for file in written.files if "k=0" in file]
    assert own == sorted(own) and len(own) == 5


def test_a_slow_finisher_changes_nothing_of_a_later_commit(out, monkeypatch):
    put_rows(out / "k=1/data.parquet", [1])
    cut_short(monkeypatch, lambda: write(out, [2, 3], "overwrite", state=False))
    folder = OutputFolder(locate(out, "the path"))
    slow, sync = folder.latest(), placing._sync

    def overtaken(place, folders):
        monkeypatch.setattr(placing, "_sync", sync)
        write(out, [5], "overwrite", state=False)
        put_rows(out / "k=1/data.parquet", [1])
        write(out, [6], state=False)

    monkeypatch.setattr(placing, "_sync", overtaken)
    placing.finish(folder, slow)
    placing.place_files(folder, slow)
    assert write(out, [7], state=False).rows == 4
    assert numbers(out) == [1, 5, 6, 7] and (out / "_SUCCESS").exists()


@pytest.mark.parametrize("killed", [False, True])
def test_a_copy_that_arrives_late_never_counts_again(out, monkeypatch, killed):
    move, late = Location._move, []

    def copying(source, target):
        monkeypatch.setattr(Location, "_move", move)
        data = source.read().to_pybytes()
        write(out, [2], "overwrite", state=False)
        put(Path(target.path), data)
        late.append((Path(target.path), data))

    monkeypatch.setattr(Location, "_move", copying)
    write(out, [1], state=False)
    assert numbers(out) == [2]
    if killed:  # before it could take its copy back
        put(*late[0])
        with pytest.raises(sf.SparkflowError, match="rows that a later write replaced"):
            write(out, [3], state=False)


def leftover(out, signature, age=0.0):
    run = out / "_sparkflow/_runs" / os.urandom(8).hex()
    put(run / "part.staged")
    put(run.with_suffix(".lease"), signature.encode())
    os.utime(run.with_suffix(".lease"), (time.time() - age,) * 2)
    return run


def test_leftovers_go_once_their_owner_is_dead_or_silent(out):
    with subprocess.Popen([sys.executable, "-S", "-c", ""]) as process:
        pass
    elsewhere = f"{process.pid}\nanother machine\n"
    gone = [leftover(out, orphans.signature(process.pid)), leftover(out, elsewhere, age=1000)]
    kept = [leftover(out, orphans.signature(os.getpid())), leftover(out, elsewhere, age=800)]
    kept.append(beating := leftover(out, elsewhere, age=5000))
    put(beating.with_suffix(".70.beat"), b"")

    def check(written):
        assert [run.exists() for run in gone + kept] == [False] * 2 + [True] * 3

    assert write(out, [1], "error", check=check).rows == 1


def test_a_run_gives_signs_of_life(out, monkeypatch):
    monkeypatch.setattr(runs, "_BEAT", 0.001)
    mark, enough = Location.mark, threading.Event()

    def marking(place):
        mark(place)
        if place.path.endswith(".5.beat"):
            enough.set()

    monkeypatch.setattr(Location, "mark", marking)
    with Output(locate(out, "the path"), None, "error").run() as run:
        assert enough.wait(30)
        assert not Path(f"{run.rows.place.path}.0.beat").exists()
    assert not out.exists()


def test_a_writer_that_was_taken_for_dead_commits_nothing(out, bad, monkeypatch):
    monkeypatch.setattr(orphans, "has_ended", lambda signature: True)

    def failing():
        with pytest.raises(sf.SparkflowError, match="refused"):
            write(out, [2], quarantine=bad, check=lambda written: False)

    write(out, [1], quarantine=bad)
    with pytest.raises(sf.SparkflowError, match="without a sign of life"):
        write(out, [3, -3], quarantine=bad, check=meanwhile(failing))
    assert (numbers(out), total(out), numbers(bad), staged(out, bad)) == ([1], 1, [], [])


@pytest.mark.parametrize("commits", [False, True])
def test_a_writer_is_taken_for_dead_just_before_its_manifest(out, monkeypatch, commits):
    write(out, [1])
    create = Location.create

    def creating(place, data):
        if place.path.endswith(".json"):
            monkeypatch.setattr(Location, "create", create)
            monkeypatch.setattr(orphans, "has_ended", lambda signature: True)
            try:
                write(out, [2], check=lambda written: commits)
            except sf.SparkflowError:
                assert not commits
        return create(place, data)

    monkeypatch.setattr(Location, "create", creating)
    if commits:
        with pytest.raises(sf.SparkflowError, match="without a sign of life"):
            write(out, [3])
    else:
        write(out, [3])
    expected = [1, 2 if commits else 3]
    assert (numbers(out), total(out), staged(out)) == (expected, sum(expected), [])


def test_a_staged_file_that_has_gone_is_never_committed(out):
    with pytest.raises(sf.SparkflowError, match="is not as a task wrote it"):
        write(out, [1], check=meanwhile(lambda: next(out.rglob("*.staged")).unlink()))
    assert not out.exists()


def test_a_task_reaches_a_run_only_while_it_lasts(out, bad):
    with Output(locate(out, "the path"), locate(bad, "the path"), "error").run() as run:
        rows, quarantined = pickle.loads(pickle.dumps((run.rows, run.quarantined)))
        rows.require_reach()
        attempts = [next(rows.files(task)) for task in (2, 10, 10)]
        assert len(dict(attempts)) == 3 and min(attempts)[0] == attempts[0][0]
        for _, place in (*attempts, next(rows.scratch())):
            put(Path(place.path))
        assert not list(out.rglob("*.parquet"))
        shutil.rmtree(bad)
        with pytest.raises(sf.SparkflowError, match="executors do not share"):
            quarantined.require_reach()
    with pytest.raises(sf.SparkflowError, match="or the write has ended"):
        rows.require_reach()
    assert not out.exists()
