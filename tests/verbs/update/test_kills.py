"""A few of the jobs of `scripts/kills`, whose drivers are killed and which then resume."""

import pyspark
import pytest

from tests.chaos.updates import series
from tests.support.engines import CONNECT

pytestmark = [pytest.mark.slow, pytest.mark.once, pytest.mark.usefixtures("no_spark")]


@pytest.mark.own_spark
def test_drivers_are_killed(tmp_path):
    failed, counts = series.run([0, 3], tmp_path, connect=False)
    assert not failed
    assert counts["jobs on S3"] and counts["calls saved before a kill"] and counts["kills"] >= 2


@CONNECT
def test_clients_of_spark_connect_are_killed(tmp_path):
    if int(pyspark.__version__.split(".")[0]) < 4:
        pytest.skip("sparkflow supports Spark Connect from Spark 4")
    failed, counts = series.run([2], tmp_path, connect=True)
    assert not failed
    assert counts["calls saved before a kill"] and counts["kills"] >= 2
