"""One event loop for a process, and async functions that do not look it."""

import asyncio
import functools
import threading
from concurrent.futures import ThreadPoolExecutor

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import sparkflow as sf

FOUR = pa.table({"id": range(4)})


def limited():
    gate = sf.cached(lambda: asyncio.Semaphore(2))

    async def call(id):
        async with gate():
            await asyncio.sleep(0)
        return id

    return call


@pytest.mark.classic
def test_chained_maps_in_one_worker_share_a_semaphore(spark, tmp_path):
    pq.write_table(pa.table({"id": range(12_000)}), tmp_path / "rows.parquet")
    call, frame = limited(), sf.read_parquet(spark, str(tmp_path))
    for name in ("a", "b"):
        # Results this large leave in parts, so the second map starts while the first is running.
        async def wide(id):
            return str(await call(id)).ljust(4000)

        options = {
            "schema": f"{name} string",
            "on_error": "column",
            "error_column": f"{name}_error",
        }
        frame = sf.map_rows(wide, frame, **options)
    assert frame.where("a_error is null and b_error is null").count() == 12_000


def test_maps_in_two_threads_share_the_loop_and_keep_their_own_state():
    loops, arrived, barrier = set(), set(), threading.Barrier(2, timeout=30)
    total = sf.Variable(0, merge="sum")

    def run(amount):
        async def call(id):
            loops.add(asyncio.get_running_loop())
            arrived.add(amount)
            while len(arrived) < 2:
                await asyncio.sleep(0)
            total.accumulate(amount)
            await asyncio.to_thread(total.accumulate, amount)

        barrier.wait()
        return sf.map_rows(call, FOUR)

    with ThreadPoolExecutor(2) as pool:
        ones, tens = pool.map(run, (1, 10))
    assert (sf.reduce(total, ones), sf.reduce(total, tens), len(loops)) == (8, 88, 1)


def test_an_async_function_calls_a_verb():
    async def inner(id):
        return id

    async def outer():
        return sum(sf.map_rows(inner, FOUR, schema="y long")["y"].to_pylist())

    assert sf.map_rows(outer, FOUR, schema="y long")["y"].to_pylist() == [6] * 4


def test_an_exit_fails_its_own_map_alone():
    async def leave():
        raise SystemExit(3)

    with pytest.raises(SystemExit):
        sf.map_rows(leave, FOUR, timeout=5)
    assert sf.map_rows(limited(), FOUR, schema="y long")["y"] == FOUR["id"]


def passing(function):
    return functools.wraps(function)(lambda *args, **kwargs: function(*args, **kwargs))


def running(function):
    return functools.wraps(function)(lambda *args: asyncio.run(function(*args)))


def answering(function):
    return functools.wraps(function)(lambda id: function(id) if id else 0)


def anonymous(function):
    return lambda id: function(id)


class Wrapper:
    def __init__(self, function):
        functools.update_wrapper(self, function)

    def __call__(self, *args):
        return self.__wrapped__(*args)


@pytest.mark.parametrize("options", [{}, {"concurrency": 2, "on_error": "column"}])
@pytest.mark.parametrize("decorator", [passing, running, answering, anonymous, Wrapper])
def test_an_async_def_behind_a_plain_decorator(decorator, options):
    total = sf.Variable(0, merge="sum")

    @decorator
    async def double(id):
        await asyncio.sleep(0)
        total.accumulate(id)
        return 2 * id

    mapped = sf.map_rows(double, FOUR, schema="y long", **options)
    assert (mapped["y"].to_pylist(), sf.reduce(total, mapped)) == ([0, 2, 4, 6], 6)


@pytest.mark.contract
def test_a_decorated_one_takes_a_timeout_and_may_yield(engine):
    @passing
    async def twice(id):
        await asyncio.sleep(100 * id)
        yield id
        yield id

    mapped = sf.map_rows(twice, engine.range(2, 1), schema="y long", timeout=0.2, on_error="column")
    assert engine.column(mapped, "y") == [0, 0, None]


def test_the_last_row_wins_and_not_the_slowest_call(engine):
    last = sf.Variable(-1, merge="last")

    async def note(id):
        await asyncio.sleep(0.02 * (1 - id % 2))
        last.assign(id)

    assert sf.reduce(last, sf.map_rows(note, engine.range(8, 4))) == 7
