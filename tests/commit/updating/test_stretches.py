"""Long runs of failed rows are found wherever the batches and the pieces are cut."""

import itertools

import pyarrow as pa
from hypothesis import given
from hypothesis import strategies as st

from sparkflow.arrays.columns.batches import batch_of
from sparkflow.commit.updating.stretches import LEAST, Stretches
from sparkflow.tasks.functions.site import Lasting

lengths = st.sampled_from([0, 1, 2, LEAST - 1, LEAST, LEAST + 1, 3 * LEAST])


def batches(failed, size, start=0):
    errors = pa.array([True if each else None for each in failed], pa.bool_())
    whole = batch_of([pa.array(range(start, start + len(failed)), pa.int64()), errors])
    return [whole[n : n + size] for n in range(0, len(whole), size)]


def marks(parts):
    return [(id, mark) for batch, mark in parts for id in batch.column(0).to_pylist()]


@given(st.lists(st.tuples(st.booleans(), lengths), max_size=8), st.sampled_from([1, 7, 100, 5000]))
def test_just_the_rows_of_long_runs_are_in_stretches(runs, size):
    failed = [fails for fails, length in runs for _ in range(length)]
    groups = [list(group) for _, group in itertools.groupby(failed)]
    expected = [group[0] and len(group) >= LEAST for group in groups for _ in group]
    assert marks(Stretches((1,), Lasting()).parted(batches(failed, size))) == list(
        enumerate(expected)
    )


def test_a_stretch_goes_on_in_the_next_piece():
    stretches = Stretches((1,), Lasting())
    assert all(mark for _, mark in marks(stretches.parted(batches([True] * LEAST, 30))))
    later = marks(stretches.parted(batches([True, True, False, True], 3)))
    assert [mark for _, mark in later] == [True, True, False, False]
