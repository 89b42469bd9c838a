"""sparkflow's pytest fixtures.

pytest loads this for every run in the environment, so it is outside the package, and imports
nothing heavy until a fixture is used.
"""

from __future__ import annotations

import os
import sys
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING

import pytest

if TYPE_CHECKING:
    from pyspark.sql import SparkSession

    import sparkflow

_LOCAL, _CLUSTER = "local[2]", "local-cluster[2,1,1024]"


def _running() -> SparkSession | None:
    from pyspark.errors import PySparkRuntimeError
    from pyspark.sql import SparkSession

    try:
        return SparkSession.active()  # getActiveSession knows only of this thread's
    except PySparkRuntimeError:
        return None


def _start(master: str, warehouse: str) -> SparkSession:
    from pyspark.sql import SparkSession

    os.environ.setdefault("SPARK_LOCAL_IP", "127.0.0.1")
    os.environ.setdefault("PYSPARK_PYTHON", sys.executable)
    # Workers have to import the modules under test, which pytest put on this path.
    own = [path for path in sys.path if path and not path.startswith((sys.prefix, sys.base_prefix))]
    settings = {
        "spark.executorEnv.PYTHONPATH": os.pathsep.join(own),
        "spark.scheduler.minRegisteredResourcesRatio": "1",
        "spark.sql.shuffle.partitions": "4",
        "spark.sql.warehouse.dir": warehouse,
        "spark.ui.enabled": "false",
        "spark.ui.showConsoleProgress": "false",
    }
    return SparkSession.builder.master(master).config(map=dict(settings)).getOrCreate()


@pytest.fixture(scope="session")
def _sparkflow_start(
    tmp_path_factory: pytest.TempPathFactory,
) -> Iterator[Callable[[str], SparkSession]]:
    """Keeps one Spark for consecutive tests, since a process can only have one."""
    started: list[SparkSession] = []

    def start(master: str) -> SparkSession:
        running = _running()
        if running is not None and running not in started:  # the user's own is never stopped
            if master == _LOCAL or running.conf.get("spark.master") == master:
                return running
            pytest.fail("sparkflow_cluster cannot start while another fixture's Spark is running")
        if running is not None and running.conf.get("spark.master") != master:
            running.stop()
        started[:] = [_start(master, str(tmp_path_factory.getbasetemp() / "warehouse"))]
        return started[0]

    yield start
    for spark in started:
        spark.stop()


@pytest.fixture
def sparkflow_spark(_sparkflow_start: Callable[[str], SparkSession]) -> SparkSession:
    """A local Spark with two cores, or the one that is running already."""
    return _sparkflow_start(_LOCAL)


@pytest.fixture
def sparkflow_cluster(_sparkflow_start: Callable[[str], SparkSession]) -> SparkSession:
    """A Spark with two executor processes, which shows what one shared executor hides."""
    return _sparkflow_start(_CLUSTER)


@pytest.fixture
def sparkflow_session() -> Iterator[sparkflow.Session]:
    """An open session that shares no names with other tests. It needs no Spark, but may use one."""
    import sparkflow

    with sparkflow.Session(local=True) as session:
        yield session
