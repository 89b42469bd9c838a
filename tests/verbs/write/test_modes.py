"""What each mode does to the rows and the state, and what a write that fails leaves."""

import errno
import io
import os
import re
import resource
import shutil
import sys
import threading

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import sparkflow as sf
from sparkflow.verbs.writing.job import Job
from tests.support.clusters import wait_until
from tests.verbs.write.tally import (
    assert_holds,
    column,
    counted,
    everything,
    expected,
    ids,
    in_process,
    tally,
    values,
    write,
)


@pytest.mark.contract
def test_each_mode_in_turn(engine, tmp_path, trace):
    state, out = tally(), tmp_path / "out"
    written = sf.write(counted(state, engine.range(6, 2), trace), out, state)
    assert trace.numbers() == list(range(6))
    assert (written.rows, written.computed_rows) == (6, 6)
    assert (written.failed_rows, written.reused_rows, written.skipped) == (0, 0, False)
    assert_holds(out, range(6), state, written.state)
    assert column(out, "twice") == list(range(0, 12, 2))

    with pytest.raises(ValueError, match="already has data"):
        write(state, engine.range(3, 2), out)
    written = write(state, engine.range(3, 2), out, mode="append")
    assert (written.rows, written.computed_rows) == (9, 3)
    assert sorted(written.files) == sorted(map(str, out.glob("*.parquet")))
    assert_holds(out, [*range(6), *range(3)], state, written.state)

    written = write(state, engine.range(2, 2), out, mode="overwrite")
    assert written.rows == 2
    assert_holds(out, range(2), state, written.state)


@in_process
@pytest.mark.parametrize("mode", ["error", "overwrite", "append"])
def test_any_mode_starts_an_output(make, mode, tmp_path):
    state, out = tally(), tmp_path / "a" / "b"
    write(state, make({"id": [1, 2, 3]}), out, mode=mode)
    assert_holds(out, [1, 2, 3], state)


@in_process
def test_a_frame_that_no_map_made(make, tmp_path):
    written = sf.write(make({"id": [1, 2, 3]}), tmp_path)
    assert (written.rows, written.state, sf.load(tmp_path)) == (3, {}, {})
    assert column(tmp_path) == [1, 2, 3]


def test_running_a_cell_twice_doubles_nothing(engine, tmp_path):
    state = tally()
    write(state, engine.range(4, 2), tmp_path, mode="overwrite")
    mapped = counted(state, engine.range(4, 2))
    for _ in range(2):
        sf.write(mapped, tmp_path, state, mode="overwrite")
        assert_holds(tmp_path, range(4), state)


def test_appending_the_same_frame_twice_counts_its_rows_twice(tmp_path):
    mapped = counted(state := tally(), ids(1, 2))
    for _ in range(2):
        sf.write(mapped, tmp_path, state, mode="append")
    assert_holds(tmp_path, [1, 2, 1, 2], state)


@pytest.mark.contract
def test_an_empty_frame_keeps_its_columns_and_its_starting_state(engine, tmp_path):
    state = tally()
    written = write(state, engine.range(0, 2), tmp_path)
    assert (written.rows, written.computed_rows) == (0, 0)
    assert pq.read_table(tmp_path).schema.names == ["id", "twice"]
    assert_holds(tmp_path, [], state)


@pytest.mark.parametrize("partition_by", [None, "twice"])
def test_empty_frames_between_others(tmp_path, partition_by):
    state, held = tally(), []
    steps = [("append", []), ("append", [1, 2]), ("append", []), ("overwrite", []), ("append", [3])]
    for mode, numbers in steps:
        written = write(state, ids(*numbers), tmp_path, mode=mode, partition_by=partition_by)
        held = [*held, *numbers] if mode == "append" else numbers
        assert written.rows == len(held)
        assert_holds(tmp_path, held, state)


@pytest.mark.parametrize(
    ("other", "options", "message"),
    [
        ({"id": [1.5], "k": [1]}, {}, "'id' double where that has 'id' bigint"),
        ({"id": [1]}, {}, "no more where that has 'k' bigint"),
        ({"k": [1], "id": [1]}, {}, "other columns"),
        ({"id": [1], "k": [1]}, {"partition_by": "k"}, "partition_by"),
    ],
)
def test_an_append_of_other_columns_raises(tmp_path, other, options, message):
    sf.write(pa.table({"id": [7], "k": [8]}), tmp_path)
    before = everything(tmp_path)
    with pytest.raises(ValueError, match=message):
        sf.write(pa.table(other), tmp_path, mode="append", **options)
    assert everything(tmp_path) == before


def test_an_append_to_plain_parquet_files_cannot_have_state(tmp_path):
    pq.write_table(pa.table({"id": [7], "twice": [14]}), tmp_path / "old.parquet")
    with pytest.raises(ValueError, match="describes all of an output's rows"):
        write(tally(), ids(1), tmp_path, mode="append")
    assert sf.write(pa.table({"id": [1], "twice": [2]}), tmp_path, mode="append").rows == 2
    assert column(tmp_path) == [1, 7]


@pytest.mark.contract
def test_a_failing_function_leaves_the_old_output(engine, tmp_path):
    write(state := tally(), ids(1, 2), tmp_path)
    before = everything(tmp_path)
    with pytest.raises(KeyError, match="a bad row") as caught:
        sf.write(counted(state, engine.range(4, 1), bad=[3]), tmp_path, state, mode="overwrite")
    assert isinstance(caught.value, sf.FunctionError)
    assert everything(tmp_path) == before
    assert_holds(tmp_path, [1, 2], state)


@pytest.mark.parametrize("large", ["rows", "state"])
@pytest.mark.parametrize("mode", ["overwrite", "append"])
def test_a_file_that_cannot_grow_leaves_the_old_output(tmp_path, mode, large):
    seen = sf.MutableHashTable(bytes, int, 0, merge="sum")

    def noise(id):
        seen.accumulate(os.urandom(2**17 if large == "state" and id else 16), 1)
        return os.urandom(2**17 if large == "rows" and id else 1)

    sf.write(sf.map_rows(noise, ids(0), schema="noise binary"), tmp_path, {"seen": seen})
    before, mapped = everything(tmp_path), sf.map_rows(noise, ids(1, 2), schema="noise binary")
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (2**16, limits[1]))
    try:
        with pytest.raises(OSError, match=os.strerror(errno.EFBIG)) as caught:
            sf.write(mapped, tmp_path, {"seen": seen}, mode=mode)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert isinstance(caught.value, sf.SparkflowError) and str(tmp_path) in str(caught.value)
    assert everything(tmp_path) == before
    with pytest.warns(sf.SparkflowWarning, match="not reduced"):
        assert len(seen) == 1
    sf.write(mapped, tmp_path, {"seen": seen}, mode=mode)
    assert len(seen) == len(column(tmp_path)) == (3 if mode == "append" else 2)


@pytest.mark.parametrize("behind", [False, True], ids=["direct", "derived"])
def test_a_path_that_the_executors_do_not_see_raises_before_any_call(
    spark, tmp_path, trace, monkeypatch, behind
):
    if not os.path.isdir("/proc/self/cwd"):
        pytest.skip("it needs a path that means another folder in each process")
    monkeypatch.chdir(tmp_path)
    mapped = counted(state := tally(), spark.range(0, 4, 1, 2), trace)
    with pytest.raises(OSError, match="executors do not share that folder"):
        sf.write(mapped.repartition(2) if behind else mapped, "/proc/self/cwd/out", state)
    assert trace.lines() == [] and not everything(tmp_path / "out")


def test_an_output_that_was_deleted_starts_again(tmp_path):
    write(state := tally(), ids(1, 2), out := tmp_path / "out")
    shutil.rmtree(out)
    write(state, ids(5), out, mode="append")
    assert_holds(out, [5], state)


def test_the_result_says_what_was_done(tmp_path):
    state = tally()
    mapped = counted(state, ids(*range(1200)), bad=[3], on_error="column")
    written = sf.write(mapped, tmp_path, state, mode="append", batch_id=1)
    holds = f"<Written {tmp_path}: 1,200 rows in 1 file, 1 failed row, state 'total', 'counts'; "
    assert re.fullmatch(re.escape(holds) + r"computed 1,200 rows in \d+\.\d s>", repr(written))
    again = sf.write(mapped, tmp_path, state, mode="append", batch_id=1)
    assert repr(again) == holds + "skipped a batch that it had>"
    assert values(again.state) == expected([n for n in range(1200) if n != 3])


class Terminal(io.StringIO):
    def __init__(self, title):
        super().__init__()
        self.title, self.drawn = title, threading.Event()

    def isatty(self):
        return True

    def write(self, text):
        if self.title in text:
            self.drawn.set()
        return super().write(text)


def test_a_long_write_shows_its_progress(spark, tmp_path, monkeypatch):
    terminal, go = Terminal(f"sparkflow write {tmp_path / 'out'}"), tmp_path / "go"
    monkeypatch.setattr(sys, "stderr", terminal)
    monkeypatch.setattr("sparkflow.state.progress._QUIET_SECONDS", 0)

    def wait(id) -> None:
        wait_until(go.exists, "the line of progress")

    threading.Thread(target=lambda: terminal.drawn.wait(60) and go.touch(), daemon=True).start()
    sf.write(sf.map_rows(wait, spark.range(0, 1, 1, 1)), tmp_path / "out")
    assert terminal.title in terminal.getvalue()


def test_rows_that_another_program_adds_meanwhile_are_not_given_this_state(tmp_path, monkeypatch):
    run = Job.run

    def run_beside_another_program(job, staged):
        pq.write_table(pa.table({"id": [7]}), tmp_path / "other.parquet")
        return run(job, staged)

    monkeypatch.setattr(Job, "run", run_beside_another_program)
    total = sf.Variable(0, merge="sum")
    mapped = sf.map_rows(lambda id: total.accumulate(id), pa.table({"id": [1]}), schema="")
    with pytest.raises(sf.SparkflowError, match="has the state"):
        sf.write(mapped, tmp_path, {"total": total}, mode="append")
    assert pq.read_table(tmp_path)["id"].to_pylist() == [7]
