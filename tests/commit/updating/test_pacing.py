"""When pieces end, and how rows are sliced, by a clock that only the simulated calls move."""

import types

import pyarrow as pa
import pytest

from sparkflow.commit.updating import pacing


@pytest.fixture
def clock(monkeypatch):
    now = types.SimpleNamespace(seconds=0.0)
    monkeypatch.setattr(pacing, "time", types.SimpleNamespace(monotonic=lambda: now.seconds))
    return now


def step(call_rows, concurrency=None):
    calling = types.SimpleNamespace(concurrency=concurrency)
    return types.SimpleNamespace(call_rows=call_rows, calling=calling)


def run(clock, rows, steps, cost, load=0):
    """Each piece's seconds and slices. `cost` gives the seconds of a slice from its rows."""
    batches = pa.table({"id": range(rows)}).to_batches(10_000)
    pacer, pieces, seen = pacing.Pacer(batches, steps, 60), [], []
    while not pacer.is_over:
        start, slices = clock.seconds, []
        for batch in pacer.piece():
            clock.seconds += cost(len(batch)) + load * (not slices)
            slices.append(len(batch))
            seen += batch["id"].to_pylist()
        pieces.append((clock.seconds - start, slices))
    assert seen == list(range(rows))
    return [piece for piece in pieces if piece[1]]


@pytest.mark.parametrize("seconds", [0.01, 0.5, 7])
def test_a_slow_row_function_saves_on_time_inside_one_batch(clock, seconds):
    pieces = run(clock, int(400 / seconds), [step(1)], lambda rows: rows * seconds)
    assert all(50 <= took <= 60 + seconds + 0.3 for took, _ in pieces[:-1])
    assert 7 <= len(pieces) <= 8


def test_a_fast_function_soon_gets_whole_batches_and_makes_one_piece(clock):
    ((_, slices),) = run(clock, 100_000, [step(1)], lambda rows: rows * 1e-6)
    assert len(slices) < 18


def test_a_block_of_the_default_size_is_never_cut(clock):
    pieces = run(clock, 60_000, [step(None)], lambda rows: 100)
    assert [slices for _, slices in pieces] == [[10_000] * 2, *[[10_000]] * 4]


def test_a_piece_ends_only_after_a_whole_block(clock):
    pieces = run(clock, 30_000, [step(1), step(96)], lambda rows: rows * 0.013)
    assert len(pieces) > 5
    assert all(sum(slices) % 96 == 0 for _, slices in pieces[:-1])


def test_rows_that_wait_for_their_block_are_not_taken_for_quick_ones(clock):
    pieces = run(clock, 30_000, [step(96)], lambda rows: rows // 96 * 20)
    assert max(size for _, slices in pieces for size in slices) == 96


def test_the_fixed_cost_of_a_block_does_not_shrink_it_to_a_row(clock):
    pieces = run(clock, 100_000, [step(1), step(None)], lambda rows: 20 + rows * 1e-4)
    assert sum(len(slices) for _, slices in pieces) < 20


def test_calls_that_overlap_keep_their_slots_busy(clock):
    run(clock, 20_000, [step(1, concurrency=16)], lambda rows: 0.5 * -(-rows // 16))
    assert clock.seconds < 1.05 * 20_000 / 16 * 0.5


def test_a_model_that_loads_for_longer_than_the_interval_still_gets_an_interval_of_rows(clock):
    pieces = run(clock, 30_000, [step(1)], lambda rows: rows * 0.01, load=90)
    assert all(sum(slices) > 5_900 for _, slices in pieces[:-1])


def test_skipped_rows_are_not_given_again(clock):
    pacer = pacing.Pacer(pa.table({"id": range(25)}).to_batches(10), [step(None)], 60)
    assert sum(pacer.skipped(13)) == 13
    assert [id for batch in pacer.piece() for id in batch["id"].to_pylist()] == [*range(13, 25)]
