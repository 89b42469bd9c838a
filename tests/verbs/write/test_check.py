"""The user's check, and an interrupt while a write commits."""

import itertools

import numpy as np
import pytest

import sparkflow as sf
from tests.resources.checkpoint.test_interrupts import is_interrupted
from tests.verbs.write.tally import (
    assert_holds,
    column,
    counted,
    everything,
    expected,
    ids,
    tally,
    values,
    write,
)


def test_it_sees_the_new_totals_before_anything_changes(engine, tmp_path):
    write(state := tally(), ids(7), tmp_path)
    seen = []

    def check(written):
        seen.append((written.rows, written.computed_rows, values(written.state)))
        assert_holds(tmp_path, [7], state)

    write(state, engine.range(3, 2), tmp_path, mode="append", check=check)
    assert seen == [(4, 3, expected([7, 0, 1, 2]))]
    assert_holds(tmp_path, [7, 0, 1, 2], state)


@pytest.mark.parametrize("answer", [None, True, np.True_])
def test_answers_that_approve(tmp_path, answer):
    write(state := tally(), ids(1), tmp_path, check=lambda written: answer)
    assert_holds(tmp_path, [1], state)


async def later(written):
    return False


def yielding(written):
    yield False


@pytest.mark.parametrize("mode", ["overwrite", "append"])
@pytest.mark.parametrize(
    ("check", "error", "message"),
    [
        (lambda written: False, sf.SparkflowError, "refused <Written.*neither"),
        (lambda written: written.state["total"] < 0, sf.SparkflowError, "refused"),
        (lambda written: 1 / 0, ZeroDivisionError, "(?s)division by zero.*The check raised"),
        (lambda written: np.array([True, False]), ValueError, "(?s)truth value.*neither"),
        (later, TypeError, "returns its answer"),
        (yielding, TypeError, "returns its answer"),
    ],
)
def test_a_refusal_changes_nothing(tmp_path, mode, check, error, message):
    write(state := tally(), ids(1), tmp_path)
    before, mapped = everything(tmp_path), counted(state, ids(2))
    with pytest.raises(error, match=message) as caught:
        sf.write(mapped, tmp_path, state, mode=mode, check=check)
    assert isinstance(caught.value, sf.SparkflowError) and everything(tmp_path) == before
    assert_holds(tmp_path, [1], state)
    sf.write(mapped, tmp_path, state, mode=mode)
    assert_holds(tmp_path, [1, 2] if mode == "append" else [2], state)


def test_a_refused_first_write_leaves_no_folder(tmp_path):
    with pytest.raises(sf.SparkflowError, match="refused"):
        write(tally(), ids(1), tmp_path / "out", check=lambda written: False)
    assert list(tmp_path.iterdir()) == []


def test_what_it_does_to_its_argument_is_not_stored(tmp_path):
    weights, seen = sf.Variable(np.zeros(2), merge="sum"), sf.Mergeable(set, set.union)
    kept = []

    def check(written):
        kept.append(written.state["counts"])
        written.state["counts"].insert([0, 9], [50, 50])
        written.state["seen"].add("more")
        if written.state["weights"].flags.writeable:
            written.state["weights"][:] = 5
        written.state.clear()

    def add(id) -> None:
        weights.assign_add([id, 1])
        seen.local.add(id)

    state = tally() | {"weights": weights, "seen": seen}
    sf.write(sf.map_rows(add, counted(state, ids(1, 2))), tmp_path, state, check=check)
    kept[0].insert([1], [60])
    for held in (state, sf.load(tmp_path, allow_pickle=True)):
        assert values(held) == expected([1, 2])
        assert held["weights"].value.tolist() == [3, 2] and held["seen"].value == {1, 2}


def test_the_totals_that_it_kept_do_not_change_with_the_resource(tmp_path):
    kept = []
    write(state := tally(), ids(1), tmp_path, check=kept.append)
    state["counts"].insert([1], [60])
    assert values(kept[0].state) == expected([1])


def test_what_it_writes_to_a_resource_is_not_lost(tmp_path):
    state = tally()
    with pytest.raises(ValueError, match="changes from elsewhere"):
        write(state, ids(1), tmp_path, check=lambda written: state["counts"].insert(9, 9))
    assert values(state) == (100, {9: 9}) and not everything(tmp_path)


@pytest.mark.once
@pytest.mark.parametrize(
    "files",
    [
        ("writing/publishing.py",),
        ("state/copies/steps.py", "commit/phase.py"),
    ],
    ids=["the commit", "the step"],
)
def test_an_interrupt_at_any_line_leaves_the_old_commit_or_the_new(tmp_path, files):
    write(state := tally(), ids(1), tmp_path)
    held, outcomes = [1], set()
    for nth in itertools.count():
        mapped = counted(state, ids(2))

        def append(mapped=mapped, nth=nth):
            sf.write(mapped, tmp_path, state, mode="append", batch_id=nth)

        if not is_interrupted(append, nth, files):
            break
        stored, own = values(sf.load(tmp_path)), values(state)
        assert stored in (expected(held), expected([*held, 2]))
        assert own in (expected(held), stored)
        outcomes.add((stored != expected(held), own != expected(held)))
        append()
        sf.reduce(state, mapped)
        held.append(2)
        assert values(state) == expected(held)
        if len(held) > 5:
            assert column(tmp_path) == held
            write(state, ids(1), tmp_path, mode="overwrite")
            held = [1]
    assert outcomes == {(False, False), (True, False), (True, True)}
