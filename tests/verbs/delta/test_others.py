"""Other programs and other writers that use a table before, or during, a write."""

import os
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import deltalake
import pyarrow as pa
import pytest

import sparkflow as sf
from sparkflow.errors import BadValueError, StorageError
from sparkflow.files.delta.table import Table
from tests.verbs.delta import tables
from tests.verbs.delta.tables import assert_holds, opened, write
from tests.verbs.write import tally
from tests.verbs.write.tally import ids

CHANGES = {
    "append": lambda out: tables.append(out, 7),
    "delete": lambda out: opened(out).delete("id = 1"),
    "update": lambda out: opened(out).update({"id": "id + 10"}),
    "restore": lambda out: opened(out).restore(0),
    "vector": lambda out: tables.delete_in_place(out, tables.actions(out, "add")[0], row=0),
}


@pytest.fixture
def out(tmp_path):
    """A table of two files, with a tally."""
    write(tally.tally(), ids(1, 2), tmp_path / "out")
    write(tally.tally(), ids(3), tmp_path / "out", mode="append")
    return tmp_path / "out"


def plain(number, out, **options):
    rows = pa.table({"id": [number], "twice": [0]})
    return sf.write(rows, out, mode="append", format="delta", **options)


@pytest.fixture
def just_before_the_commit(monkeypatch):
    """Call it with what another program does once, when a write's files are in place."""

    def arrange(act):
        acts, commit = [act], Table.commit

        def late(*arguments):
            while acts:
                acts.pop()()
            commit(*arguments)

        monkeypatch.setattr(Table, "commit", late)

    return arrange


@pytest.mark.parametrize("hidden", [False, True], ids=["plainly", "between compactions"])
@pytest.mark.parametrize("change", CHANGES)
def test_an_append_with_state_raises_after_a_change_to_the_rows(out, change, hidden):
    if hidden and change != "vector":
        opened(out).optimize.compact()
    CHANGES[change](out)
    if hidden:
        opened(out).optimize.z_order(["id"])
    rows = tables.column(out)
    with pytest.raises(BadValueError, match="another program has changed its rows"):
        write(tally.tally(), ids(4), out, mode="append")
    assert tables.column(out) == rows
    assert tally.values(sf.load(out)) == tally.expected([1, 2, 3])
    write(tally.tally(), ids(5), out, mode="overwrite")
    assert_holds(out, [5])


def test_upkeep_loses_nothing(out):
    for number in (4, 5):
        opened(out).optimize.compact()
        opened(out).alter.set_table_properties({"delta.checkpointInterval": str(number)})
        opened(out).optimize.z_order(["id"])
        opened(out).create_checkpoint()
        assert tables.vacuum(out)
        write(tally.tally(), ids(number), out, mode="append", batch_id=number)
    assert write(tally.tally(), ids(4), out, mode="append", batch_id=4).skipped
    assert_holds(out, range(1, 6))


def test_a_restore_makes_the_state_right_again(out):
    tables.append(out, 7)
    opened(out).optimize.compact()
    opened(out).restore(1)
    opened(out).optimize.compact()
    write(tally.tally(), ids(4), out, mode="append")
    assert_holds(out, [1, 2, 3, 4])


def _clean_up(out):
    opened(out).alter.set_table_properties({"delta.logRetentionDuration": "interval 0 seconds"})
    opened(out).create_checkpoint()
    for file in (out / "_delta_log").iterdir():
        os.utime(file, (time.time() - 10**6,) * 2)
    opened(out).cleanup_metadata()
    assert not (out / "_delta_log" / f"{0:020}.json").exists()


def test_the_state_outlasts_the_commits_in_the_log(out):
    _clean_up(out)
    write(tally.tally(), ids(4), out, mode="append")
    assert_holds(out, [1, 2, 3, 4])
    opened(out).optimize.compact()
    _clean_up(out)
    with pytest.raises(BadValueError, match="its log no longer shows"):
        write(tally.tally(), ids(5), out, mode="append")
    assert_holds(out, [1, 2, 3, 4])


@pytest.mark.parametrize("early", [True, False], ids=["in the check", "at the commit"])
@pytest.mark.parametrize("mode", ["append", "overwrite"])
def test_rows_that_arrive_during_a_write_with_state_stay(out, just_before_the_commit, mode, early):
    check = (lambda written: tables.append(out, 7)) if early else None
    if not early:
        just_before_the_commit(lambda: tables.append(out, 7))
    with pytest.raises(sf.SparkflowError, match="another (program has changed|writer committed)"):
        write(state := tally.tally(), ids(4), out, mode=mode, check=check)
    assert tables.column(out) == [1, 2, 3, 7] and len(list(out.glob("*.parquet"))) == 3
    assert tally.values(state) == tally.expected([])


@pytest.mark.parametrize("mode", ["append", "overwrite"])
def test_a_compaction_during_a_write_is_no_obstacle(out, just_before_the_commit, mode):
    just_before_the_commit(lambda: opened(out).optimize.compact())
    write(tally.tally(), ids(4), out, mode=mode)
    assert_holds(out, [1, 2, 3, 4] if mode == "append" else [4])


def test_a_file_that_a_vacuum_takes_before_the_commit_is_put_back(out, just_before_the_commit):
    def vacuum():
        for file in out.glob("*.parquet"):  # as on a store, where no file's time is ahead
            os.utime(file, (1, 1))
        assert len(tables.vacuum(out)) == 1

    just_before_the_commit(vacuum)
    write(tally.tally(), ids(4), out, mode="append")
    assert_holds(out, [1, 2, 3, 4])


def test_a_vacuum_that_has_not_seen_the_commit_spares_its_files(out):
    earlier = opened(out)
    write(tally.tally(), ids(4), out, mode="append")
    earlier.vacuum(0, dry_run=False, enforce_retention_duration=False, full=True)
    assert_holds(out, [1, 2, 3, 4])


def test_a_table_that_another_program_makes_first_is_kept(tmp_path, just_before_the_commit):
    rows = pa.table({"id": [7], "twice": [0]})
    just_before_the_commit(lambda: deltalake.write_deltalake(tmp_path, rows, name="theirs"))
    plain(1, tmp_path)
    assert (tables.column(tmp_path), opened(tmp_path).metadata().name) == ([1, 7], "theirs")


@pytest.mark.parametrize("failure", [StorageError, KeyboardInterrupt])
@pytest.mark.parametrize("made", [True, False])
def test_a_commit_that_raises_is_whole_or_absent(out, monkeypatch, made, failure):
    commit = Table.commit

    def failing(*arguments):
        if made:
            commit(*arguments)
        raise failure("no answer")

    with monkeypatch.context() as patch:
        patch.setattr(Table, "commit", failing)
        if made and failure is StorageError:
            write(tally.tally(), ids(4), out, mode="append")
        else:
            with pytest.raises(failure):
                write(tally.tally(), ids(4), out, mode="append")
    write(tally.tally(), ids(5), out, mode="append")
    assert_holds(out, [1, 2, 3, 5, *[4] * made])
    assert len(list(out.glob("*.parquet"))) == 3 + made


def _racing(writers, other):
    """Run some writers at once, and another program over and over until they have ended."""
    ended = threading.Event()

    def repeat():
        turns = 0
        while not (turns and ended.wait(0.01)):
            other(turns)
            turns += 1
        return turns

    with ThreadPoolExecutor(len(writers) + 1) as pool:
        turns = pool.submit(repeat)
        try:
            for each in list(map(pool.submit, writers)):
                each.result()
        finally:
            ended.set()
        return turns.result()


def test_writers_with_state_race_each_other_and_a_vacuum(tmp_path):
    def writer(first):
        with sf.Session():
            for number in range(first, first + 4):
                write(tally.tally(), ids(number), tmp_path, mode="append")

    def vacuum(turn):
        if list(tmp_path.glob("_delta_log/*.json")):
            tables.vacuum(tmp_path)

    _racing([lambda n=n: writer(n) for n in (0, 4, 8)], vacuum)
    assert_holds(tmp_path, range(12))


def test_appends_race_those_of_another_program(tmp_path):
    plain(0, tmp_path)
    writers = [lambda n=n: [plain(n + k, tmp_path) for k in range(4)] for n in (1, 5)]
    turns = _racing(writers, lambda turn: tables.append(tmp_path, 100 + turn))
    assert tables.column(tmp_path) == [*range(9), *range(100, 100 + turns)]
