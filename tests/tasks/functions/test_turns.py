"""The turns of a rate, on a clock that the test moves."""

import contextlib
import math
import tempfile

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import sparkflow as sf
from sparkflow.files.cache.folder import CacheSettings, Folder
from sparkflow.tasks.functions import rate as rates
from sparkflow.tasks.functions.rate import Lanes, Rate, Share, Turns
from sparkflow.tasks.functions.site import TaskSite

SECOND = 10**9


class Clock:
    now = 1_800_000_000 * SECOND

    def time_ns(self):
        return self.now

    def monotonic(self):
        return self.now / SECOND


@contextlib.contextmanager
def tasks(rate, count, executors=1):
    """The clock, and the turns of some tasks on so many executors."""
    with contextlib.ExitStack() as stack:
        stack.enter_context(pytest.MonkeyPatch.context()).setattr(rates, "time", clock := Clock())
        top = stack.enter_context(tempfile.TemporaryDirectory())
        folders = [Folder(f"{top}/{n}", "driver", CacheSettings()) for n in range(executors)]
        sites = [TaskSite(folders[n % executors], 0, n, {}.get) for n in range(count)]
        yield clock, [stack.enter_context(contextlib.closing(Turns(rate, 1, s))) for s in sites]


@given(
    st.sampled_from([0.4, 1, 7, 30.5, 200]), st.integers(1, 4), st.booleans(), st.integers(0, 99)
)
def test_no_second_has_more_calls_however_late_the_tasks_ask(per_second, count, apart, seed):
    random, rate = np.random.default_rng(seed), Rate(per_second, Lanes(count) if apart else Share())
    with tasks(rate, count, count if apart else 1) as (clock, turns):
        times = []
        while len(times) < 3 * per_second + 5:
            clock.now += int(SECOND * random.choice([0, 0.3, 30], p=[0.6, 0.39, 0.01]) / per_second)
            if not turns[random.integers(count)].take():
                times.append(clock.now)
    most = math.ceil(per_second)
    assert (np.subtract(times[most:], times[:-most]) >= SECOND * most / per_second - 1).all()


@pytest.mark.parametrize("share", [Share(), Lanes(3)])
def test_eager_tasks_get_nearly_all_of_it(share):
    with tasks(Rate(100, share), 3) as (clock, turns):
        calls = 0
        for _ in range(2000):
            clock.now += SECOND // 200
            calls += sum(not each.take() for each in turns)
    assert 950 <= calls <= 960


def test_a_clock_that_is_put_back_stops_no_calls():
    with tasks(Rate(10, Share()), 1) as (clock, (turns,)):
        assert not turns.take()
        clock.now -= 3600 * SECOND
        assert turns.take()
        clock.now += SECOND
        assert not turns.take()


def test_a_task_that_never_gets_a_share_fails():
    class Nothing(Share):
        def first(self, earliest, period, site):
            return None

    with tasks(Rate(10, Nothing()), 1) as (clock, (turns,)):
        assert turns.take()
        clock.now += 200 * SECOND
        with pytest.raises(sf.SparkflowError, match="no share of rate="):
            turns.take()
