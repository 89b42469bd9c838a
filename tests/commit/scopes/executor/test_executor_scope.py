"""One live copy per executor."""

import multiprocessing
import os
import signal
import time
from pathlib import Path

import numpy as np
import pytest

import sparkflow as sf
from sparkflow.commit.pieces import assemble
from sparkflow.commit.scopes.executor.task import Collect, ExecutorBinding
from sparkflow.files.cache.folder import CacheSettings, Folder
from sparkflow.resources.handle import driver_copy_of
from sparkflow.state.copies.access import PlainData
from sparkflow.state.table.value import TableValue
from sparkflow.tasks.functions.binding import Mode
from sparkflow.tasks.functions.site import TaskSite
from tests.commit.test_counted_once import NO_REUSE
from tests.support.clusters import kill_executor, local_dir, own_executor, wait_for_executors


def counting(counter, frame, trace=None):
    def count():
        if trace:
            trace.meet()
        counter.assign_add(1)
        return {"seen": counter.value, "device": counter.device}

    return sf.map_rows(count, frame, schema="seen long, device string", trim=True)


def check_counter_rises(engine, trace):
    counter, seen = sf.Variable(100, scope="executor"), {}
    for _ in range(2):
        for value, device in engine.rows(counting(counter, engine.range(8), trace)):
            seen.setdefault(device, []).append(value)
    assert len(seen) == (2 if trace else 1)
    assert all(values == list(range(101, 101 + len(values))) for values in seen.values())
    copies = {f"executor:{name}": value for name, value in sf.gather(counter).items()}
    assert copies == {device: values[-1] for device, values in seen.items()}
    assert (counter.value, counter.device) == (100, "driver")


@pytest.mark.classic
def test_a_counter_rises_across_partitions_and_jobs(engine, trace):
    check_counter_rises(engine, trace if hasattr(engine, "spark") else None)


@pytest.mark.own_spark("no reuse")
@pytest.mark.once
def test_a_counter_outlives_the_python_workers(own_spark, trace):
    from tests.support.engines import SparkEngine

    spark = own_spark(settings=NO_REUSE)
    wait_for_executors(spark)
    check_counter_rises(SparkEngine(spark), trace)


@pytest.mark.classic
def test_the_starting_value_counts_once_and_the_result_is_the_new_start(engine):
    total = sf.Variable(10, merge="sum", scope="executor")
    first, second = counting(total, engine.range(5)), counting(total, engine.range(5))
    sf.reduce(total, first)
    assert sf.reduce(total, second) == sf.reduce(total, second) == 20
    assert set(sf.gather(total).values()) == {20}
    assert engine.column(counting(total, engine.range(1, 1)), "seen") == [21]
    with pytest.warns(sf.SparkflowWarning, match="not reduced"):
        assert total.value == 20
    total.reset()
    assert engine.column(counting(total, engine.range(1, 1)), "seen") == [11]


@pytest.mark.classic
def test_every_write_is_allowed_and_tables_grow(engine):
    table = sf.MutableHashTable(int, int, 0, merge="sum", scope="executor")
    table.insert([-1, -2], [10, 10])
    highest = sf.Variable(0, merge="max", scope="executor")

    def fill(id):
        table.accumulate(id, 1)
        table.insert(-1, table.lookup(-1) + 1)
        table.remove(-2)
        highest.assign(max(highest.value, id.max()))
        return {"n": id}

    mapped = sf.map_blocks(fill, engine.range(40_000), block_size=5000)  # its trial writes nothing
    assert sf.reduce([table, highest], mapped)[1] == 39_999
    assert table.to_dict() == {-1: 18} | dict.fromkeys(range(40_000), 1)
    assert all(len(copy) == 40_001 for copy in sf.gather(table).values())


def test_a_failed_reduce_leaves_the_copies(local):
    small = sf.Variable(100, dtype=np.int8, merge="sum")
    live = sf.Variable(0, merge="sum", scope="executor")

    def both():
        small.assign_add(10)
        live.assign_add(1)

    mapped = sf.map_rows(both, local.range(4))
    with pytest.raises(OverflowError):
        sf.reduce([small, live], mapped)
    assert local.column(counting(live, local.range(1)), "seen") == [5]
    assert sf.reduce(live, mapped) == 5


def test_a_lost_executor_is_reported_and_a_repair_writes_nothing_shared(spark, trace):
    live = sf.Variable(0, merge="sum", scope="executor")
    exact = sf.Variable(np.zeros(1_100_000), merge="sum")

    def both():
        trace.meet()
        trace.add(own_executor().pid)
        live.assign_add(1)
        exact.scatter_add(0, 1)

    mapped = sf.map_rows(both, spark.range(0, 8, 1, 4))
    mapped.count()
    victim = trace.numbers()[0]
    survived = sum(pid != victim for pid in trace.numbers())
    kill_executor(spark, victim)
    for call in (lambda: sf.gather(live), lambda: sf.reduce([live, exact], mapped)):
        with pytest.raises(sf.StateLostError, match="allow_lost=True"):
            call()
    assert list(sf.gather(live, allow_lost=True).values()) == [survived]
    found = sf.reduce([live, exact], mapped, allow_lost=True)
    assert (found[0], found[1][0]) == (survived, 8)


def test_closing_a_session_deletes_the_copies(spark, trace):
    with sf.Session():
        live = sf.Variable(np.zeros(1_000_001), scope="executor")

        def write():
            trace.add(local_dir())
            live.assign_add(1)

        sf.map_rows(write, spark.range(0, 2, 1, 2)).count()
        arrays = [
            p
            for (f,) in trace.lines()
            for p in Path(f).rglob("*.array")
            if p.stat().st_size == 8_000_008
        ]
        assert arrays
    assert not any(path.exists() for path in arrays)


class Executor:
    """An executor's cache with real worker processes, and no JVM."""

    def __init__(self, path, resource):
        home = driver_copy_of(resource)
        self.place = TaskSite(Folder(str(path), "driver", CacheSettings()), 0, 0, {}.get)
        self.binding = ExecutorBinding(PlainData(home.spec), PlainData(home.lend().freeze()), 1, 0)
        self.layout, self.id = home.spec.layout, home.spec.id

    def start(self, work):
        def run():
            work(self.binding.open(self.place, 0, Mode.WRITE))

        worker = multiprocessing.get_context("fork").Process(target=run)
        worker.start()
        return worker

    def look(self):
        records = [data for _, data in Collect(self.binding, None, frozenset(), 1)(self.place)]
        (note,) = assemble(records, {self.id: self.layout}, 1).notes
        return note, self.layout.thaw(note.value)

    def add(self, copy, keys):
        batch = self.layout.key_type.parse(keys, "")
        copy.write(TableValue.accumulate, batch, self.layout.parse_addends(1, batch))


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_workers_share_one_growing_copy(tmp_path):
    executor = Executor(tmp_path, sf.MutableHashTable(str, int, 0, scope="executor"))

    def work(copy):
        for start in range(0, 2000, 20):
            executor.add(copy, [f"a long key {n}" for n in range(start, start + 20)])

    for worker in [executor.start(work) for _ in range(3)]:
        worker.join()
    note, value = executor.look()
    assert not note.lost and value.export()[1][0].tolist() == [3] * 2000


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_killed_writer_leaves_the_copy_whole_or_lost(tmp_path):
    outcomes = []
    for round, delay in enumerate(np.random.default_rng(0).uniform(0, 0.01, 25)):
        (tmp_path / str(round)).mkdir()
        executor = Executor(
            tmp_path / str(round), sf.MutableHashTable(int, int, 0, scope="executor")
        )
        started = multiprocessing.get_context("fork").Event()

        def work(copy, executor=executor, started=started):
            for step in range(1, 10**6):
                executor.add(copy, np.arange(step * 2000))
                started.set()

        worker = executor.start(work)
        assert started.wait(60)
        time.sleep(delay)  # not a wait: it picks the moment of the kill
        os.kill(worker.pid, signal.SIGKILL)
        worker.join()
        note, value = executor.look()
        steps = value.size() // 2000
        assert value.export()[1][0].tolist() == np.repeat(np.arange(steps, 0, -1), 2000).tolist()
        assert bool(note.lost) == (steps == 0)
        outcomes.append(bool(note.lost))
    assert any(outcomes)
