"""`max_errors=`."""

import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

import sparkflow as sf
from tests.verbs.calls.kinds import KINDS, mapped, of_each_kind
from tests.verbs.update.jobs import on_both_engines, saving_every


def first_task(rows):
    """In process a frame has four partitions, of which all but the first have only good rows."""
    return pa.table({"id": [*range(rows), *[-1] * (3 * rows)]})


def wrong_key(trace):
    def ask(id):
        trace.add(id)
        raise PermissionError("the key is wrong")

    return ask


def failing_at(rows, bad, limit):
    """After how many rows the task has to fail."""
    for row in range(1, rows + 1):
        count = sum(number < row for number in bad)
        if count > limit if isinstance(limit, int) else row >= 100 and count / row > limit:
            return row
    return None


@pytest.mark.parametrize("kind", [*KINDS, "halved", "marked", "compiled"])
@given(
    st.integers(1, 160),
    st.sets(st.integers(0, 159), max_size=12),
    st.sampled_from([0, 1, 5, 0.0, 0.02, 0.05]),
)
def test_a_task_fails_at_the_very_row_that_passes_it(kind, rows, bad, limit):
    flags = np.isin(np.arange(161), list(bad))

    def ask(id):
        if flags[id] and id % 2:
            raise ValueError
        return 2**40 if flags[id] else id  # which does not fit

    def marking(id):
        return {"y": id, "error": ["bad" if flags[number] else None for number in id]}

    def run():
        frame, options = first_task(rows), {"on_error": "column", "max_errors": limit}
        if kind in KINDS:
            return mapped(kind, ask, frame, schema="y int", **options)
        if kind == "compiled":
            pytest.importorskip("numba")
            return sf.map_rows(ask, frame, schema="y int", compile=True, **options)
        function = marking if kind == "marked" else lambda id: list(map(ask, id.tolist()))
        return sf.map_blocks(function, frame, schema="y int", block_size=64, **options)

    if (row := failing_at(rows, bad, limit)) is None:
        assert run()["y"].null_count == sum(number < rows for number in bad)
    else:
        with pytest.raises(sf.FunctionError, match=f"of its first {row} rows in this task"):
            run()


@of_each_kind
@pytest.mark.parametrize(("limit", "rows"), [(10, 11), (0.5, 100)])
def test_a_wrong_key_costs_few_calls(local, trace, kind, limit, rows):
    options = {"on_error": "column", "retries": 1, "max_errors": limit}
    with pytest.raises(PermissionError, match=f"past max_errors={limit}"):
        mapped(kind, wrong_key(trace), local.range(20_000), **options)
    ahead = 16 * 4 if kind in ("threads", "async") else 0  # the rows that may have been started
    assert 2 * rows <= len(trace.lines()) <= 2 * (rows + ahead)


def test_the_error_gives_the_commonest_cause():
    def ask(id):
        if id in (0, 5):
            raise KeyError(id)
        raise ConnectionError("slow down" if id == 1 else "the key is wrong")

    with pytest.raises(sf.FunctionError) as caught:
        sf.map_rows(ask, first_task(9), schema="y long", on_error="column", max_errors=5)
    first, where, *_, why, partition = str(caught.value).splitlines()
    assert first == "ConnectionError: the key is wrong"
    assert where.endswith("in ask")
    assert why == (
        "the function 'ask' failed on 6 of its first 6 rows in this task, which is past "
        "max_errors=5. The commonest cause is above: ConnectionError, in 4 of them"
    )
    assert partition == "in partition 0"


@pytest.mark.contract
@on_both_engines
def test_a_write_fails_with_the_cause_and_without_the_data(engine, trace, tmp_path):
    def ask(id):
        trace.add(id)
        raise PermissionError(f"the key is wrong for {id + 987_000}")

    result = mapped("plain", ask, engine.range(20_000, 1), on_error="column", max_errors=3)
    with pytest.raises(PermissionError, match=r"(?s)wrong for <hidden>.*max_errors=3") as caught:
        sf.write(result, tmp_path / "out")
    assert "98700" not in str(caught.value)  # the line of code is quoted, and no value
    assert trace.numbers() == sorted([0, 1, 2, 3] * 4)  # Spark tries a task four times
    assert not list(tmp_path.glob("out/*.parquet"))


def test_the_budget_lasts_from_one_piece_of_an_update_to_the_next(spark, trace, tmp_path):
    frame = spark.range(5000, numPartitions=1)
    result = mapped("plain", wrong_key(trace), frame, on_error="column", max_errors=5)
    with saving_every(spark, 0), pytest.raises(PermissionError, match="max_errors=5"):
        sf.write(result, tmp_path / "out", mode="update")
    assert len(trace.lines()) == 6 * 4
