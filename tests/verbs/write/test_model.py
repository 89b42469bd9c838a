"""Any sequence of writes leaves what a list of rows and a set of ids would."""

import tempfile
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

import sparkflow as sf
from tests.verbs.write.tally import assert_holds, column, counted, ids, tally, values

FAILING = range(8, 10)
steps = st.fixed_dictionaries(
    {
        "mode": st.sampled_from(["append", "append", "append", "overwrite", "error"]),
        "numbers": st.lists(st.integers(0, 9), max_size=5),
        "batch_id": st.sampled_from([None, 0, 1, 2, "a"]),
        "approved": st.sampled_from([True, True, True, False]),
        "handles": st.sampled_from(["same", "same", "older", "new", "load", "restore", "reset"]),
    }
)


def handles(how, known, out):
    if how == "new" or (how in ("load", "restore") and not out.exists()):
        return tally()
    if how == "load":
        return sf.load(out)
    state = known[0 if how == "older" else -1]
    if how == "restore":
        sf.Checkpoint(**state).restore(out)
    for resource in state.values() if how == "reset" else ():
        resource.reset()
    return state


@pytest.mark.filterwarnings("ignore::sparkflow.SparkflowWarning")  # of the maps that were refused
@pytest.mark.once
@given(st.lists(steps, min_size=5, max_size=9))
def test_a_sequence_of_writes(sequence):
    with tempfile.TemporaryDirectory() as folder:
        out, bad = Path(folder, "out"), Path(folder, "bad")
        known, rows, batches = [tally()], None, set()
        for step in sequence:
            mode, numbers = step["mode"], step["numbers"]
            batch_id = step["batch_id"] if mode == "append" else None
            known.append(state := handles(step["handles"], known, out))
            before = values(state)
            mapped = counted(state, ids(*numbers), bad=FAILING, on_error="column")
            options = {"mode": mode, "batch_id": batch_id, "quarantine": bad}
            options["check"] = lambda written, step=step: step["approved"]
            skips = batch_id in batches
            refused = not step["approved"] or (numbers and set(numbers) <= set(FAILING))
            if not skips and (refused or (mode == "error" and rows is not None)):
                with pytest.raises(sf.SparkflowError, match="refused|every row|already has data"):
                    sf.write(mapped, out, state, **options)
                assert values(state) == before
                written = None
            else:
                written = sf.write(mapped, out, state, **options)
                if mode != "append" or rows is None:
                    rows, batches = [], set()
                rows += [] if skips else numbers
                batches |= {batch_id} - {None}
            if rows is None:
                assert not out.exists()
                continue
            good = [number for number in rows if number not in FAILING]
            assert_holds(out, good, *([state, written.state] if written else []))
            assert column(bad) == sorted(number for number in rows if number in FAILING)
            if written:
                counts = written.skipped, written.rows, written.failed_rows
                assert counts == (skips, len(good), len(rows) - len(good))
