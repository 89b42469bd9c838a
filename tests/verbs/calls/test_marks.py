"""A block function marks single rows as bad."""

import collections
import dataclasses
import typing

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

import sparkflow as sf
from tests.verbs.calls.kinds import spent
from tests.verbs.write import tally

FRAME = pa.table({"id": range(12)})  # in blocks of three, whose middle row is bad
BAD = {"type": "RowError", "message": "too long"}


def run(function, frame=FRAME, **options):
    options.setdefault("schema", "y long")
    return sf.map_blocks(function, frame, on_error="column", **options).to_pydict()


def marks_of(id):
    return ["too long" if number % 3 == 1 else None for number in id]


def assert_marked(result):
    assert list(result) == ["id", "y", "error"]
    assert result["y"] == [None if number % 3 == 1 else number for number in range(12)]
    assert result["error"] == [None, BAD, None] * 4


@pytest.mark.contract
def test_marked_rows_are_not_sent_again_and_the_writes_stand(engine, trace, session):
    sent = sf.Variable(0, merge="sum")

    def ask(id):
        trace.add(len(id))
        sent.assign_add(len(id))
        errors = [{1: KeyError("no"), 6: "too long"}.get(number) for number in id.tolist()]
        return {
            "y": ["junk" if e else int(n) for n, e in zip(id, errors, strict=True)],
            "e": errors,
        }

    options = {"on_error": "column", "error_column": "e", "retries": 2}
    result = sf.map_blocks(ask, engine.range(8), schema="y long", **options)
    rows = engine.rows(result)
    assert rows[1] == (1, None, {"type": "KeyError", "message": "'no'"})
    assert rows[6] == (6, None, BAD)
    assert [row for row in rows if row[2] is None] == [(n, n, None) for n in (0, 2, 3, 4, 5, 7)]
    assert sf.reduce(sent, result) == sum(trace.numbers()) == 8
    assert spent(session) == (4, 8, 0, 0)


@pytest.mark.parametrize(
    "form",
    [
        tuple,
        pa.array,
        pd.Series,
        lambda marks: np.array(marks, object),
        lambda marks: np.array([mark or "" for mark in marks]),
        lambda marks: np.ma.masked_equal([mark or "-" for mark in marks], "-"),
        lambda marks: pd.Series([mark or np.nan for mark in marks], dtype=object),
    ],
)
def test_marks_come_in_any_form_of_block(form):
    assert_marked(run(lambda id: {"y": id, "error": form(marks_of(id))}))


def test_other_kinds_of_block_are_not_sent_again(session):
    polars = pytest.importorskip("polars")

    def ask(id):
        errors = polars.Series([None, KeyError(1), None], dtype=polars.Object)
        return collections.deque(id), pa.table({"a": id, "b": id}), polars.Series(id), errors

    result = run(ask, schema="y long, v array<long>, z long, error string")
    assert (result["y"][:3], result["v"][:3]) == ([0, None, 2], [[0, 0], None, [2, 2]])
    assert (result["z"], result["error"][1]["type"]) == (result["y"], "KeyError")
    assert spent(session)[0] == 4


class Named(typing.NamedTuple):
    y: np.ndarray
    error: list[str | None]


@dataclasses.dataclass
class Held:
    error: list[Exception | None]
    y: int


def annotated_tuple(id) -> Named:
    return id, marks_of(id)


def annotated_class(id) -> Held:
    return Held(marks_of(id), id)


@pytest.mark.parametrize(
    ("function", "schema"),
    [
        (lambda id: (id, marks_of(id)), "y long, error string"),
        (lambda id: (marks_of(id), id), "error string, y long"),
        (lambda id: Named(id, marks_of(id)), "y long"),
        (lambda id: pd.DataFrame({"y": id, "error": marks_of(id)}), "y long"),
        (lambda id: pa.table({"y": id, "error": marks_of(id)}), None),
        (lambda id: {"y": ["?" if n % 3 == 1 else n for n in id], "error": marks_of(id)}, None),
        (annotated_tuple, None),
        (annotated_class, None),
    ],
)
def test_the_marks_may_be_declared_or_not(function, schema):
    assert_marked(run(function, schema=schema))


@given(
    st.lists(st.sampled_from(["good", "null", "marked", "raises"]), max_size=40), st.integers(1, 9)
)
def test_marks_go_with_skipped_rows_and_with_halving(fates, size):
    frame = pa.table(
        {"id": pa.array([None if f == "null" else n for n, f in enumerate(fates)], "int64")}
    )

    def ask(id):
        if any(fates[number] == "raises" for number in id):
            raise KeyError
        marks = [fates[number] if fates[number] == "marked" else None for number in id]
        return {"v": np.stack([id, id], axis=1), "error": marks}

    result = run(ask, frame, schema="v array<long>", nulls="skip", block_size=size)
    assert result["v"] == [[n, n] if fate == "good" else None for n, fate in enumerate(fates)]
    kinds = [{"marked": "RowError", "raises": "KeyError"}.get(fate) for fate in fates]
    assert [error and error["type"] for error in result["error"]] == kinds


def test_a_block_whose_rows_are_all_marked_needs_no_other_output():
    assert run(lambda id: {"error": ["too long"] * len(id)})["error"] == [BAD] * 12
    assert run(lambda id: {"y": id, "error": None})["error"] == [None] * 12
    with pytest.raises(sf.SparkflowError, match=r"failed on every row .*RowError: too long"):
        run(lambda id: {"error": ["too long"] * len(id)}, schema=None)


def test_a_struct_keeps_a_field_that_is_named_like_the_error_column():
    result = run(lambda id: {"a": id, "error": id}, schema="s struct<a: long, error: long>")
    assert (result["s"][1], result["error"][1]) == ({"a": 1, "error": 1}, None)
    result = run(lambda id: {"a": id, "error": marks_of(id)}, schema="s struct<a: long>")
    assert (result["s"][:2], result["error"][1]) == ([{"a": 0}, None], BAD)


@pytest.mark.parametrize(
    "marks", ["bad", ["bad"], ["", "bad", ""], [True] * 3, [KeyError] * 3, KeyError(), 7]
)
def test_marks_of_another_form_fail_the_task_with_no_second_call(trace, marks):
    with pytest.raises(sf.SparkflowError, match="expected an exception, a message or None"):
        run(lambda id: trace.add(0) or {"y": id, "error": marks}, retries=2)
    assert trace.numbers() == [0]


def test_only_a_block_function_under_on_error_has_marks():
    plain = sf.map_blocks(lambda id: {"error": marks_of(id)}, FRAME, schema="error string")
    assert plain["error"].to_pylist() == marks_of(range(12))
    with pytest.raises(sf.SparkflowError, match="has an output 'error'"):
        sf.map_rows(lambda id: (id, None), FRAME, schema="y long, error string", on_error="column")


@pytest.mark.parametrize("writes", [True, False])
def test_an_update_does_marked_rows_again_only_if_they_left_no_write(spark, tmp_path, writes):
    down = tmp_path / "down"

    def update():
        sent = sf.Variable(0, merge="sum")

        def ask(id):
            is_down = down.exists() and id[0] >= 200
            if writes or not is_down:
                sent.assign_add(len(id))
            return {"y": id, "error": ["down" if is_down else None] * len(id)}

        frame = spark.range(400, numPartitions=1)
        result = sf.map_blocks(ask, frame, schema="y long", block_size=50, on_error="column")
        return sf.write(result, tmp_path / "out", {"sent": sent}, mode="update")

    down.touch()
    assert update().failed_rows == 200
    down.unlink()
    written = update()
    assert (written.state["sent"], written.failed_rows) == (400, 200 if writes else 0)
    assert tally.column(tmp_path / "out") == list(range(400))
