"""Appends with a batch id, outside any stream."""

import numpy as np
import pytest

import sparkflow as sf
from tests.verbs.write.tally import assert_holds, column, counted, everything, ids, tally, write


def append(state, numbers, path, batch_id, **options):
    return write(state, ids(*numbers), path, mode="append", batch_id=batch_id, **options)


@pytest.mark.contract
def test_a_batch_that_the_output_has_is_skipped_with_no_call(engine, tmp_path, trace):
    append(tally(), [7, 8], out := tmp_path / "out", 3)
    before, state, checked = everything(out), tally(), []
    mapped = counted(state, engine.range(2, 1), trace)
    trace.clear()  # in process the map has run already
    written = sf.write(mapped, out, state, mode="append", batch_id=3, check=checked.append)
    assert (written.skipped, written.rows, written.computed_rows) == (True, 2, 0)
    sf.reduce(state, mapped)
    assert trace.lines() == checked == [] and everything(out) == before
    assert_holds(out, [7, 8], state, written.state)


def test_ids_come_in_any_order_and_may_be_text(tmp_path):
    state, given = tally(), [5, 2, "5", "2024-01-01", 0, np.int64(3), "", "../é", 2**70]
    for number, batch_id in enumerate(given):
        assert not state["total"].had_batch(batch_id)
        assert not append(state, [number], tmp_path, batch_id).skipped
    for batch_id in given:
        assert append(tally(), [99], tmp_path, batch_id).skipped
        assert state["counts"].had_batch(batch_id) and sf.load(tmp_path)["total"].had_batch(
            batch_id
        )
    assert not any(map(state["total"].had_batch, [1, 4, 6, "2"]))
    assert_holds(tmp_path, range(len(given)), state)


def test_ids_outlast_other_appends_but_not_an_overwrite(tmp_path):
    append(state := tally(), [1], tmp_path, 0)
    append(state, [2], tmp_path, None)
    assert append(state, [1], tmp_path, 0).skipped
    write(state, ids(3), tmp_path, mode="overwrite")
    assert not state["total"].had_batch(0)
    assert not append(state, [4], tmp_path, 0).skipped
    assert_holds(tmp_path, [3, 4], state)


def test_an_output_without_state_has_ids_too(tmp_path):
    skipped = [sf.write(ids(n), tmp_path, mode="append", batch_id=n).skipped for n in (1, 2, 1)]
    assert skipped == [False, False, True] and column(tmp_path) == [1, 2]


def test_an_empty_batch_counts_and_a_refused_one_does_not(tmp_path):
    append(state := tally(), [], tmp_path, 0)
    with pytest.raises(sf.SparkflowError, match="refused"):
        append(state, [1], tmp_path, 1, check=lambda written: False)
    assert append(state, [9], tmp_path, 0).skipped
    assert not append(state, [2], tmp_path, 1).skipped
    assert_holds(tmp_path, [2], state)


def test_writes_that_a_skip_would_miss_raise_before_any_call(engine, tmp_path, trace):
    mapped = counted(state := tally(), engine.range(2, 1), trace)
    trace.clear()
    with pytest.raises(ValueError, match="writes to .*MutableHashTable.*not in state"):
        sf.write(mapped, tmp_path / "out", {"total": state["total"]}, mode="append", batch_id=0)
    assert trace.lines() == [] and not (tmp_path / "out").exists()


def test_such_a_write_that_the_code_does_not_show_raises_before_the_commit(spark, tmp_path):
    total = sf.Variable(0, merge="sum")
    mapped = sf.map_rows(
        lambda id: getattr(total, "".join(["accumu", "late"]))(id),
        spark.range(1, 3, 1, 1),
        schema="",
    )
    with pytest.raises(ValueError, match="not in state"):
        sf.write(mapped, tmp_path, mode="append", batch_id=0)
    assert not everything(tmp_path)
