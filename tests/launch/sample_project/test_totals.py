import sys

import pytest


@pytest.fixture
def spark():
    return "the project's own fixture"


def test_nothing_heavy_is_imported_yet(spark):
    assert not {"numpy", "pyarrow", "pyspark", "sparkflow"} & set(sys.modules)
    assert spark == "the project's own fixture"


def test_without_spark(sparkflow_session):
    import pyarrow as pa
    from totals import total_of

    assert total_of(pa.table({"id": [1, 2]})) == sparkflow_session.get("total").value == 6


def test_on_local_spark(sparkflow_spark, sparkflow_session):
    from totals import total_of

    assert total_of(sparkflow_spark.range(10)) == 90


def test_on_two_executors(sparkflow_cluster, sparkflow_session):
    from totals import total_of

    assert sparkflow_cluster.sparkContext.master.startswith("local-cluster[2")
    assert total_of(sparkflow_cluster.range(10)) == 90
