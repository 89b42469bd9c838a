"""Functions that yield, await, or run in threads."""

import asyncio
import functools
import threading
from collections.abc import Iterator
from typing import TypedDict

import pandas as pd
import pyarrow as pa
import pytest

import sparkflow as sf
from sparkflow.tasks.functions.binding import Call
from sparkflow.tasks.functions.call_options import Calling
from sparkflow.tasks.functions.inputs import Inputs
from sparkflow.tasks.functions.undo import Undo
from sparkflow.tasks.maps.map_rows import RowStep

FOUR = pa.table({"id": range(4)})
MANY = pa.table({"id": range(32)})


@pytest.mark.contract
def test_a_generator_and_then_an_async_function(engine):
    def words(text):
        for word in text.split():
            yield {"word": word}

    counts = sf.MutableHashTable(str, int, 0, merge="sum")

    async def measure(word):
        counts.accumulate(word, 1)
        await asyncio.sleep(100 if word == "slow" else 0)
        return len(word)

    rows = [("a bb a", [1]), ("", [2]), ("slow ccc", [3])]
    split = sf.map_rows(words, engine.frame("text string, wide array<long>", rows))
    mapped = sf.map_rows(measure, split, schema="n int", timeout=0.3, on_error="column")
    slow = {"type": "TimeoutError", "message": "the call took more than 0.3 s"}
    assert [row[1:] for row in engine.rows(mapped)] == [
        ([1], "a", 1, None),
        ([1], "bb", 2, None),
        ([1], "a", 1, None),
        ([3], "slow", None, slow),
        ([3], "ccc", 3, None),
    ]
    assert sf.reduce(counts, mapped).to_dict() == {"a": 2, "bb": 1, "ccc": 1}


def test_kinds_of_generator():
    class Word(TypedDict):
        n: int

    def typed(id) -> Iterator[Word]:
        yield from ()

    class Repeat:
        def __call__(self, id, times):
            yield from [None] * times

    assert sf.map_rows(typed, FOUR).schema == pa.schema({"id": pa.int64(), "n": pa.int64()})
    twice = sf.map_rows(functools.partial(Repeat(), times=2), FOUR)
    assert twice.to_pydict() == {"id": [0, 0, 1, 1, 2, 2, 3, 3]}
    views = pa.table({"s": pa.array(["a"], pa.string_view())})
    assert sf.map_rows(lambda: (yield None), views).to_pydict() == {"s": ["a"]}
    frame = pd.DataFrame({"id": [2, 0, 1]}, index=list("abc"))
    mapped = sf.map_rows(lambda id: (yield from range(id)), frame, schema="id long")
    assert mapped["id"].tolist() == [0, 1, 0]
    mapped = sf.map_rows(lambda id: (yield from range(id)), frame, schema="n long")
    assert mapped.index.tolist() == ["a", "a", "c"]
    for verb in (sf.map_blocks, functools.partial(sf.map_groups, by="id")):
        with pytest.raises(TypeError, match="only sf.map_rows takes a generator"):
            verb(typed, FOUR)


@pytest.mark.parametrize(("awaits", "concurrency"), [(False, None), (False, 2), (True, 2)])
def test_an_endless_generator_gives_bounded_parts_and_is_closed(awaits, concurrency):
    made, closed = [], []

    def endless():
        try:
            while True:
                made.append(None)
                yield 1
        finally:
            closed.append(None)

    async def endless_async():
        for value in (values := endless()):
            try:
                yield value
            except GeneratorExit:
                values.close()
                raise

    calling = Calling(yields=True, awaits=awaits, concurrency=concurrency)
    step = RowStep("f", Inputs(()), False, calling, (pa.field("y", pa.int64()),))
    call = Call(endless_async if awaits else endless, [], routed=False)
    parts = step.apply(
        call, Undo(overlap=bool(concurrency)), pa.record_batch([["x" * 20_000] * 2], ["c0"])
    )
    for _ in range(5):
        repeated, _, rows = next(parts)
        assert 0 < rows == len(repeated) and repeated.nbytes < 2**26
    parts.close()
    assert len(made) < 60_000 and len(closed) == (concurrency or 1)


def test_exactly_concurrency_calls_are_in_flight_and_rows_keep_their_order():
    flying, most = set(), []

    async def call(id):
        flying.add(id)
        most.append(len(flying))
        while len(most) % 8 in (1, 2):  # until the first three of a partition's eight have begun
            await asyncio.sleep(0)
        for _ in range(32 - id):
            await asyncio.sleep(0)
        flying.remove(id)
        return id

    assert sf.map_rows(call, MANY, schema="y long", concurrency=3)["y"].equals(MANY["id"])
    assert max(most) == 3


@pytest.mark.parametrize("on_error", ["raise", "column"])
def test_rows_stay_beside_their_results_across_parts(monkeypatch, on_error):
    monkeypatch.setattr("sparkflow.tasks.maps.row_results._PART_ROWS", 3)
    options = {"schema": "y long", "on_error": on_error}
    mapped = sf.map_rows(lambda id: id, MANY, concurrency=2, **options)
    assert mapped["y"].equals(MANY["id"])
    mapped = sf.map_rows(lambda id: (yield from [id] * (id % 5)), MANY, **options)
    assert mapped["y"].equals(mapped["id"]) and len(mapped) == sum(id % 5 for id in range(32))
    step = RowStep("f", Inputs(()), False, Calling(concurrency=2), (pa.field("y", pa.int64()),))
    parts = step.apply(Call(lambda: 1, [], routed=False), Undo(overlap=True), MANY.to_batches()[0])
    assert [id for part, _, _ in parts for id in part["id"].to_pylist()] == list(range(32))


def test_threads_run_at_once_and_write_state():
    barrier, total = threading.Barrier(4, timeout=30), sf.Variable(0, merge="sum")
    mapped = sf.map_rows(
        lambda id: barrier.wait() * 0 or total.accumulate(id), MANY, schema="", concurrency=4
    )
    assert sf.reduce(total, mapped) == 496


def test_a_call_reads_its_own_writes_and_not_those_of_one_in_flight():
    counts, arrived = sf.MutableHashTable(int, int, 0, merge="sum"), []

    async def call(id):
        await asyncio.to_thread(counts.accumulate, id, 5)
        arrived.append(id)
        while len(arrived) % 2:
            await asyncio.sleep(0)
        seen = counts[id] + counts[id ^ 1]
        return seen // (id % 2)  # the earlier of each two fails

    mapped = sf.map_rows(call, pa.table({"id": range(8)}), schema="y long", on_error="column")
    assert mapped["y"].to_pylist() == [None, 5] * 4
    assert sf.reduce(counts, mapped).to_dict() == dict.fromkeys([1, 3, 5, 7], 5)


def test_a_write_that_belongs_to_no_call_fails_the_task():
    total = sf.Variable(0, merge="sum")

    async def call(id):
        await asyncio.get_running_loop().run_in_executor(None, total.accumulate, id)

    assert sf.reduce(total, sf.map_rows(call, FOUR)) == 6
    with pytest.raises(sf.SparkflowError, match="belongs to no running call"):
        sf.map_rows(call, FOUR, on_error="column")


def test_tasks_share_a_loop_beside_the_callers_own_and_leave_nothing_running():
    loops, strays, seen = set(), [], sf.Mergeable(set, set.union)

    async def call(id):
        loops.add(asyncio.get_running_loop())
        strays.append(asyncio.ensure_future(asyncio.sleep(100)))
        seen.local.add(id)
        return {"y": id}

    async def notebook():
        return sf.map_rows(call, FOUR)

    threads = threading.active_count()
    assert sf.reduce(seen, asyncio.run(notebook())) == {0, 1, 2, 3}
    assert len(loops) == 1 and all(stray.cancelled() for stray in strays)
    assert threading.active_count() <= threads


def test_a_failure_ends_the_calls_in_flight_and_a_timeout_is_retried():
    tries = []

    async def call(id):
        tries.append(id)
        await asyncio.sleep(100)

    with pytest.raises(TimeoutError) as got:
        sf.map_rows(call, MANY, timeout=0.01, retries=1)
    assert got.value.row == {"id": 0} and tries.count(0) == 2
    with pytest.raises(ValueError, match="positive number of seconds"):
        sf.map_rows(call, FOUR, timeout=float("nan"))
