"""`on_error`, `retries`, and the row in `FunctionError`."""

import collections
import datetime
import functools
import pickle

import numpy as np
import pyarrow as pa
import pytest

import sparkflow as sf
from sparkflow.tasks.functions.call_options import Calling

FOUR = pa.table({"id": range(4)})
MANY = pa.table({"id": range(40)})


def kinds(errors):
    return [error and error["type"] for error in errors]


@pytest.mark.contract
def test_bad_rows_are_kept_and_not_counted(engine, trace):
    total, seen = sf.Variable(0, merge="sum"), sf.MutableHashTable(str, int, 0, merge="sum")

    def by_row(id):
        total.accumulate(id)
        seen.accumulate(np.array(["rows"]), 1)
        if id == 5 and trace.first():
            raise OSError("only once")
        return "text" if id == 2 else 12 // (id - 1)

    def by_block(id):
        seen.accumulate("blocks", len(id))
        if 4 in id:
            raise KeyError("four")
        return id * 2

    rows = sf.map_rows(by_row, engine.range(7, 2), schema="y long", on_error="column", retries=1)
    both = sf.map_blocks(by_block, rows, schema="z long", on_error="column", error_column="late")
    _, y, errors, z, late = zip(*engine.rows(both), strict=True)
    if engine.name != "pandas":  # whose cells are dicts, with no type
        assert engine.types(both)[2] == "struct<type:string,message:string>"
    assert (y, z) == ((-12, None, None, 6, 4, 3, 2), (0, 2, 4, 6, None, 10, 12))
    assert kinds(errors) == [None, "ZeroDivisionError", "CastError", None, None, None, None]
    assert [error for error in late if error] == [{"type": "KeyError", "message": "'four'"}]
    assert sf.reduce([total, seen], both)[0] == 18
    assert seen.to_dict() == {"rows": 5, "blocks": 6}


@pytest.mark.contract
def test_the_error_names_the_partition_and_the_row(engine):
    total, day = sf.Variable(0, merge="sum"), datetime.date(2024, 2, 29)

    def divide(n, text, v, day):
        total.accumulate(1 // n)

    rows = [(1, "", [], day), (0, "long " * 100, [1.5, 2.5], day)]
    frame = engine.frame("n long, text string, v array<double>, day date", rows)
    with pytest.raises(ZeroDivisionError, match=r"in partition \d, .*row number \d") as got:
        sf.reduce(total, sf.map_rows(divide, frame))
    assert "long " * 20 not in str(got.value) and "packed" not in str(got.value)
    if engine.name in ("spark", "connect"):  # where the row would have to pass through the logs
        assert str(got.value).endswith("arguments are n: int, text: str, v: ndarray, day: date")
        assert got.value.row is None
        with pytest.raises(ZeroDivisionError) as got:  # a trial has another way to send it
            sf.map_rows(lambda n, text, v, day: {"y": 1 // n}, frame)
        assert "long" not in str(got.value)
    else:
        assert "at the row n=0, text='long" in str(got.value)
    row = pickle.loads(pickle.dumps(got.value)).row
    assert row.pop("v").tolist() == [1.5, 2.5]
    assert row == {"n": 0, "text": "long " * 100, "day": day}


@pytest.mark.parametrize("options", [{}, {"concurrency": 2}, {"compile": True}])
def test_a_row_is_numbered_within_its_partition(monkeypatch, options):
    if "compile" in options:
        pytest.importorskip("numba")
    monkeypatch.setattr("sparkflow.engines.local.frame.BLOCK_ROWS", 4)
    with pytest.raises(sf.FunctionError, match=r"partition 2, at the row id=27 \(row number 7\)"):
        sf.map_rows(lambda id: 1 // (id - 27), MANY, schema="y long", **options)


@pytest.mark.parametrize(
    ("verb", "options"),
    [
        (sf.map_rows, {"on_error": "column"}),
        (sf.map_rows, {"retries": 2}),
        (sf.map_rows, {"on_error": "column", "retries": 2, "schema": None}),
        (sf.map_blocks, {"on_error": "column", "retries": 2}),
    ],
)
def test_a_loader_that_raises_fails_the_task(verb, options):
    loads = []

    @sf.cached
    def model():
        loads.append(None)
        raise FileNotFoundError("no model")

    with pytest.raises(FileNotFoundError, match="no model\n  in the loader 'model'"):
        verb(lambda id: model(), MANY, **{"schema": "y long"} | options)
    assert len(loads) == 1


@pytest.mark.contract
def test_a_loaders_error_is_no_rows_unless_the_function_handles_it(engine):
    model, options = sf.cached(lambda: open("/no/such/model")), {"on_error": "column"}  # noqa: SIM115

    async def asks(id):
        return model()

    def handles(id):
        try:
            return model()
        except OSError:
            return 1 // id

    with pytest.raises(Exception, match="/no/such/model"):
        engine.rows(sf.map_rows(asks, engine.range(2, 1), schema="y long", **options))
    mapped = sf.map_rows(handles, engine.range(2, 1), schema="y long", **options)
    assert kinds(engine.column(mapped, "error")) == ["ZeroDivisionError", None]


def test_a_block_error_has_its_partition_and_a_trial_its_row():
    with pytest.raises(sf.FunctionError, match=r"in partition 0$") as got:
        sf.map_blocks(lambda id: {}[0], FOUR, schema="y long")
    assert got.value.row is None
    with pytest.raises(sf.FunctionError) as got:
        sf.map_rows(lambda id: {"y": 1 // (id - 2)}, FOUR)
    assert got.value.row == {"id": 2}


@pytest.mark.parametrize("concurrency", [None, 2])
def test_a_retry_gets_fresh_arguments_and_the_last_error_is_raised(concurrency):
    calls = []

    def pop(words):
        calls.append(list(words))
        raise OSError(f"try {len(calls)} of {words.pop()}")

    frame = pa.table({"words": [["a", "b"]]})
    with pytest.raises(OSError, match="try 3 of b") as got:
        sf.map_rows(pop, frame, schema="", retries=2, concurrency=concurrency)
    assert calls == [["a", "b"]] * 3 and got.value.row == {"words": ["a", "b"]}


def test_waits_double_up_to_a_limit(monkeypatch):
    monkeypatch.setattr("sparkflow.tasks.functions.call_options.FIRST_WAIT", 0.1)
    wait = functools.partial(Calling(retries=5000).wait, retry_on=None)
    assert 0.05 <= wait(OSError(), 1) <= 0.1 and 0.2 <= wait(OSError(), 3) <= 0.4
    assert 5 <= wait(OSError(), 5000) <= 10 and wait(OSError(), 5001) is None


@pytest.mark.parametrize("verb", [sf.map_rows, sf.map_blocks])
def test_faults_of_the_job_are_not_hidden_in_rows(verb):
    fixed = sf.Variable(0)

    def fail(error):
        raise error

    options = {"schema": "", "on_error": "column", "retries": 1}
    with pytest.raises(MemoryError):
        verb(lambda id: fail(MemoryError()), FOUR, **options)
    with pytest.raises(KeyboardInterrupt):
        verb(lambda id: fail(KeyboardInterrupt()), FOUR, **options)
    with pytest.raises(sf.SparkflowError, match="no merge rule"):
        verb(lambda id: fixed.assign(1), FOUR, **options)
    shaped = sf.append_shape(pa.table({"v": [[1, 2]] * 7 + [[3]]}), "v", [2])
    with pytest.raises(ValueError, match="column 'v'"):
        verb(lambda v: None, shaped, **options)


def test_a_sum_that_overflows_is_not_blamed_on_a_later_row():
    total = sf.Variable(0, merge="sum")

    def add(id):
        total.accumulate(2**62)
        try:
            return int(total.value)
        except OverflowError:
            return None

    with pytest.raises(OverflowError):
        sf.map_rows(add, MANY, schema="y long", on_error="column")


def test_a_bad_write_fails_its_own_row_and_a_reused_array_is_copied():
    total, buffer = sf.Variable(np.zeros(2, int), merge="sum"), np.zeros(2, int)

    def add(id):
        buffer[:] = id
        total.assign_add(buffer)
        buffer[:] = 99
        total.scatter_add([id], 100)

    mapped = sf.map_rows(add, FOUR, on_error="column")
    assert kinds(mapped["error"].to_pylist()) == [None, None, "BadIndexError", "BadIndexError"]
    assert sf.reduce(total, mapped).tolist() == [101, 101]


def test_more_writes_than_a_buffer_holds():
    counts = sf.MutableHashTable(int, int, 0, merge="sum")

    def add(id):
        for _ in range(12 if id % 10 else 40):
            counts.accumulate([id] * 1000, 1)
        return [1 // (id % 5), 2**70][id % 3 == 0]

    sf.reduce(counts, sf.map_rows(add, MANY, schema="y long", on_error="column"))
    assert counts.to_dict() == {id: 12_000 for id in range(40) if id % 5 and id % 3}


def test_a_failed_row_has_no_gradient_and_no_weight():
    def train(frame, **options):
        w = sf.Variable([0.0], merge="replica_mean", optimizer=sf.optim.Adam(0.1))

        def step(g):
            w.apply_gradient([g])
            return float(w.value[0]) / bool(g)

        mapped = sf.map_rows(step, pa.table({"g": frame}), schema="w double", **options)
        return mapped["w"].to_pylist()[-2:], sf.reduce(w, mapped)

    # All the good rows are in the last partition, so its copy is the whole mean.
    steps, merged = train([0.0] * 9 + [2.0, 0.0, 3.0], on_error="column")
    expected_steps, expected = train([2.0, 3.0] * 4)
    assert steps == [None, expected_steps[1]] and merged == pytest.approx(expected)


def test_other_scopes_keep_the_writes_of_failed_calls():
    calls = sf.Variable(0, merge="sum", scope="executor")
    options = {"schema": "y long", "on_error": "column", "retries": 2}
    mapped = sf.map_rows(lambda id: calls.assign_add(1) or 1 // id, FOUR, **options)
    assert sf.reduce(calls, mapped) == 6


def test_only_a_whole_block_and_single_rows_are_retried():
    sizes = collections.Counter()

    def check(id):
        sizes[len(id)] += 1
        assert id.all()

    sf.map_blocks(check, pa.table({"id": range(32)}), on_error="column", retries=2)
    assert sizes == {8: 3 + 3, 4: 2, 2: 2, 1: 3 + 1}


def test_skipped_nulls_are_not_errors_and_refused_ones_fail_the_task():
    frame = pa.table({"x": [1, None, 0, 2] * 4})
    options = {"schema": "y long", "on_error": "column"}
    mapped = sf.map_blocks(lambda x: [4 // n for n in x.tolist()], frame, nulls="skip", **options)
    assert mapped["y"].to_pylist() == [4, None, None, 2] * 4
    assert kinds(mapped["error"].to_pylist()) == [None, None, "ZeroDivisionError", None] * 4
    with pytest.raises(ValueError, match="has nulls"):
        sf.map_blocks(lambda x: x, frame, **options)


@pytest.mark.parametrize("verb", [sf.map_rows, sf.map_blocks])
def test_a_trial_passes_over_bad_rows(verb):
    def late(id):
        assert np.all(id >= 20), "too small"
        return {"y": id}

    assert verb(late, MANY, on_error="column")["y"].to_pylist() == [None] * 20 + [*range(20, 40)]
    with pytest.raises(ValueError, match=r"failed on every row.*AssertionError: too small"):
        verb(late, FOUR, on_error="column")


def test_any_exception_makes_a_cell():
    class MuteError(Exception):
        def __str__(self):
            raise RuntimeError

    def fail(id):
        raise [MuteError(), StopIteration(), OSError("\udc80"), OSError("x" * 10**6)][id]

    errors = sf.map_rows(fail, FOUR, schema="", on_error="column")["error"].to_pylist()
    assert kinds(errors) == ["MuteError", "StopIteration", "OSError", "OSError"]
    assert errors[2]["message"] == "\\udc80" and len(errors[3]["message"]) == 10_000


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"on_error": "skip"}, "on_error='skip'"),
        ({"error_column": "e"}, "needs on_error"),
        ({"on_error": "column", "error_column": "id"}, "already has a column 'id'"),
        ({"on_error": "column", "error_column": 3}, "expected a name"),
        ({"on_error": "column", "schema": "error long"}, "has an output 'error'"),
        ({"on_error": "column", "schema": "y long not null"}, "NOT NULL"),
        ({"retries": -1}, "retries=-1"),
        ({"retries": True}, "retries=True"),
        ({"concurrency": 0}, "concurrency=0"),
        ({"timeout": 1}, "needs an async def"),
    ],
)
def test_refused_options(options, message):
    with pytest.raises(sf.SparkflowError, match=message):
        sf.map_rows(lambda id: pytest.fail("called"), FOUR, **{"schema": "y long"} | options)


def test_refused_combinations():
    seen = sf.Mergeable(set, set.union)
    for options in ({"retries": 1}, {"on_error": "column"}, {"concurrency": 2}):
        with pytest.raises(ValueError, match="holds an unnamed Mergeable"):
            sf.map_rows(lambda id: seen.local.add(id), FOUR, **options)
    with pytest.raises(ValueError, match="trim=True"):
        sf.map_blocks(lambda id: None, FOUR, trim=True, on_error="column")
