"""What is particular to Spark Connect. The verb suites run on it through the `engine` fixture."""

import logging
import os
from pathlib import Path

import numpy as np
import pytest

import sparkflow as sf
from tests.clusters import wait_until
from tests.engines import CONNECT
from tests.spark.test_counted_once import (
    ACTIONS,
    Summing,
    fault_after_ten_rows,
    kill_own_executor,
    kill_worker,
    raise_error,
)

pytestmark = CONNECT


def test_any_actions_then_reduce(connect, caplog):
    summing = Summing()
    mapped = summing.map(connect.range(0, 100, 1, 4))
    for action in ACTIONS.values():
        action(mapped)
    with pytest.raises(sf.SparkflowError, match="Spark Connect.*recompute=True"):
        summing.reduce(mapped, recompute=False)
    with caplog.at_level(logging.WARNING, "sparkflow"):
        assert summing.reduce(mapped) == summing.reduce(mapped) == 4950
    assert caplog.text.count("second pass") == 1


@pytest.mark.parametrize("fault", [raise_error, kill_worker, kill_own_executor])
def test_a_task_fails_after_ten_rows(connect, trace, fault):
    summing = Summing(1)
    assert (
        summing.reduce(summing.map(connect.range(0, 100, 1, 4), fault_after_ten_rows(trace, fault)))
        == 4950
    )
    assert not trace.first()


def test_large_snapshots_are_artifacts_and_loaders_are_cached(connect, trace, session):
    table = sf.HashTable(np.arange(200_000), np.arange(200_000) * 2, -1)

    @sf.cached(shared=True)
    def load(path):
        trace.add(os.environ["SPARK_LOCAL_DIRS"])
        return np.arange(3)

    def read(id):
        from pyspark import SparkFiles

        files = Path(SparkFiles.getRootDirectory()).glob("*.snapshot")
        assert sum(3e6 < path.stat().st_size < 6e6 for path in files) == 1
        return table.lookup(id) + load(trace.path).sum()

    for _ in range(2):
        out = sf.map_rows(read, connect.range(0, 4, 1, 4), schema="y long")
        assert [row.y for row in out.collect()] == [3, 5, 7, 9]
    assert len(trace.lines()) == len({line[0] for line in trace.lines()})
    wait_until(lambda: any(e["builds"] for e in session.stats()["executors"].values()), "stats", 20)


def test_other_scopes_name_the_alternative(connect):
    live = sf.Variable(0, scope="executor")
    with pytest.raises(ValueError, match="Spark Connect cannot serve; use scope='partition'"):
        sf.map_rows(lambda: live.assign_add(1), connect.range(1))
