"""`map_groups` when a group fails."""

import pyarrow as pa
import pytest

import sparkflow as sf
from tests.verbs.calls.kinds import spent
from tests.verbs.update.jobs import on_both_engines

ROWS = [("a", 1), ("bad", 2), ("a", 3), ("flaky", 4), ("bad", 5), ("unfit", 6), ("none", 7)]
FRAME = pa.table({"k": [key for key, _ in ROWS], "x": [x for _, x in ROWS]})


def asking(total, trace):
    def ask(k, x):
        trace.add(k[0])
        total.assign_add(x.sum())
        if k[0] == "bad":
            raise KeyError("no")
        if k[0] == "flaky" and trace.first():
            raise ConnectionError
        return {"none": None, "unfit": {"y": ["six"]}}.get(k[0], {"y": x})

    return ask


@pytest.mark.contract
def test_a_failed_group_gives_one_row_and_leaves_no_write(engine, trace, session):
    total, frame = sf.Variable(0, merge="sum"), engine.frame("k string, x long", ROWS)
    options = {"on_error": "column", "retries": 2, "retry_on": ConnectionError, "order_by": "x"}
    result = sf.map_groups(asking(total, trace), frame, "k", schema="y long", **options)
    assert sorted((k, y, error and error["type"]) for k, y, error in engine.rows(result)) == [
        ("a", 1, None),
        ("a", 3, None),
        ("bad", None, "KeyError"),
        ("flaky", 4, None),
        ("unfit", None, "CastError"),
    ]
    assert sf.reduce(total, result) == 1 + 3 + 4 + 7
    assert len(trace.lines()) == 6
    assert spent(session) == (6, 7, 1, 2)


@pytest.mark.contract
@pytest.mark.once
def test_a_write_sets_failed_groups_aside(engine, trace, tmp_path):
    total, frame = sf.Variable(0, merge="sum"), engine.frame("k string, x long", ROWS)
    result = sf.map_groups(asking(total, trace), frame, "k", schema="y long", on_error="column")
    written = sf.write(result, tmp_path / "out", {"total": total}, quarantine=tmp_path / "bad")
    assert (written.rows, written.failed_rows, written.state["total"]) == (2, 3, 1 + 3 + 7)


@pytest.mark.parametrize("options", [{}, {"retries": 1}, {"schema": None}])
def test_the_error_has_the_key(options):
    frame = pa.table({"k": ["a", None], "n": [1, 2], "x": [1, 0]})
    options = {"schema": "y long"} | options
    with pytest.raises(ZeroDivisionError, match="in the group k=None, n=2") as caught:
        sf.map_groups(lambda x: {"y": 1 // int(x[0])}, frame, ["k", "n"], **options)
    assert caught.value.row == {"k": None, "n": 2}


@pytest.mark.contract
@pytest.mark.once
@on_both_engines
def test_on_spark_the_key_comes_outside_the_logs(engine):
    frame = engine.frame("k string, x long", [("secret", 0)])
    with pytest.raises(ZeroDivisionError, match="in a group whose key is k: str") as caught:
        sf.map_groups(lambda x: {"y": 1 // int(x[0])}, frame, "k")
    assert caught.value.row == {"k": "secret"}
    assert "secret" not in str(caught.value)


def test_the_trial_passes_over_failed_groups():
    def ask(k, x):
        return {"y": {"a": x.sum()}[k[0]]}

    result = sf.map_groups(ask, FRAME, "k", on_error="column", error_column="why").to_pydict()
    assert result["y"] == [4, None, None, None, None]
    assert [bool(error) for error in result["why"]] == [False, True, True, True, True]


def test_only_a_key_clashes_with_the_error_column():
    frame = FRAME.rename_columns(["k", "error"])
    result = sf.map_groups(
        lambda error: error.sum(), frame, "k", schema="y long", on_error="column"
    )
    assert result.column_names == ["k", "y", "error"]
    with pytest.raises(sf.SparkflowError, match="already has a column 'error'"):
        sf.map_groups(lambda k: None, frame, "error", on_error="column")


def test_a_group_with_no_outputs_or_no_usable_rows():
    frame = pa.table({"k": [1, 2, 3], "x": [1, 0, None]})

    def check(x) -> None:
        _ = 1 // int(x[0])

    result = sf.map_groups(check, frame, "k", nulls="skip", on_error="column").to_pydict()
    assert [error and error["type"] for error in result["error"]] == [
        None,
        "ZeroDivisionError",
        None,
    ]
