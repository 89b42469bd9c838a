"""Interrupts, threads, stats and chaos on the shared cluster."""

import signal
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

import sparkflow as sf
from tests.chaos.jobs import Job
from tests.commit.test_counted_once import Summing
from tests.support.clusters import wait_until


@pytest.mark.parametrize("own_handler", [False, True], ids=["pyspark's handler", "a notebook's"])
@pytest.mark.classic
def test_ctrl_c_cancels_reduce_and_changes_nothing(spark, trace, own_handler):
    def before(id):
        if trace.first():
            time.sleep(200)
            trace.add("not cancelled")

    def interrupt():
        wait_until(trace.path.with_suffix(".once").exists, "a task")
        signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)

    summing = Summing(1)
    mapped = summing.map(spark.range(0, 100, 1, 1), before)
    previous = signal.getsignal(signal.SIGINT)
    signal.signal(signal.SIGINT, signal.default_int_handler if own_handler else previous)
    try:
        threading.Thread(target=interrupt).start()
        with pytest.raises(KeyboardInterrupt):
            summing.reduce(mapped)
    finally:
        signal.signal(signal.SIGINT, previous)
    wait_until(lambda: not spark.sparkContext.statusTracker().getActiveJobsIds(), "the cancel", 20)
    assert (summing.total.value[0], trace.lines()) == (0, [])
    assert summing.reduce(mapped) == 4950


@pytest.mark.classic
def test_threads_run_phases_and_reduces_at_once(engine):
    total = sf.Variable(0, merge="sum")
    live = sf.Variable(0, merge="sum", scope="executor")

    def add(id):
        total.accumulate(id)
        live.accumulate(id)

    common = sf.map_blocks(add, engine.range(10, 2))

    def work(_):
        sf.reduce([total, live], sf.map_blocks(add, engine.range(100, 2)))
        sf.reduce([live, total], common)

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(work, range(4)))
    assert total.value == live.value == 4 * 4950 + 45


@pytest.mark.classic
def test_jobs_have_names_and_keep_the_users_group(spark):
    sc = spark.sparkContext
    sc.setJobGroup("mine", "my description")
    try:
        summing = Summing()
        summing.reduce(summing.map(spark.range(0, 4, 1, 4)))
        assert sc.getLocalProperty("spark.job.description") == "my description"
    finally:
        sc._jsc.clearJobGroup()
    sc._jsc.sc().listenerBus().waitUntilEmpty()
    jobs = sc.statusTracker().getJobIdsForGroup("mine")
    names = {sc._jsc.sc().statusStore().job(job).description().get() for job in jobs}
    assert names == {"sparkflow reduce: run the function 'add'", "sparkflow reduce: fetch state"}


def test_stats(spark, session, trace):
    @sf.cached(shared=True)
    def load(path):
        return bytes(100_000)

    def counts(name):
        return sum(figures[name] for figures in session.stats()["executors"].values())

    before = counts("builds"), counts("hits")
    sf.Variable(0, name="<b>&")
    sf.map_rows(
        lambda: trace.meet() or len(load(trace.path)), spark.range(0, 6, 1, 2), schema="n int"
    ).count()
    stats = session.stats()
    session.drop("<b>&")
    assert (counts("builds") - before[0], counts("hits") - before[1]) == (2, 4)
    filled = {name for name, figures in stats["executors"].items() if figures["bytes"] > 100_000}
    assert len(filled - {"driver"}) == 2
    assert "<b>&" in repr(stats) and "&lt;b&gt;&amp;" in stats._repr_html_()


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.once
def test_a_little_chaos(spark, seed):
    Job(spark, seed).run()
