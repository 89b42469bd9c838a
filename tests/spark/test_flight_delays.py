import os
import subprocess
import sys
import zipfile

import numpy as np
import pytest

from tests.clusters import CLUSTER, QUICK_JVM, ROOT


@pytest.fixture
def example(monkeypatch):
    monkeypatch.syspath_prepend(ROOT / "examples")
    import flight_delays

    return flight_delays


def test_routes_equal_spark_sql(spark, example, tmp_path):
    with zipfile.ZipFile(example.data_file("flights.csv.zip")) as archive:
        path = archive.extract("flights.csv", tmp_path)
    output = str(tmp_path / "out")
    delays = example.annotate_and_total(example.read_table(spark, path, example.COLUMNS), output)

    spark.read.csv(path, header=True, nullValue="NA").createOrReplaceTempView("flights")
    query = """SELECT origin, dest, count(*), count(arr_delay), nvl(sum(int(arr_delay)), 0)
        FROM flights GROUP BY origin, dest"""
    expected = {tuple(row[:2]): list(row[2:]) for row in spark.sql(query).collect()}
    assert {route: figures.tolist() for route, figures in delays.routes.items()} == expected
    assert delays.histogram.sum() == np.sum([figures[1] for figures in expected.values()])
    written = spark.read.parquet(output)
    assert written.count() == 336_776
    named = written.filter("carrier = 'UA' AND dest = 'ORD'").first()
    assert (named.airline, named.dest_name) == ("United Air Lines Inc.", "Chicago Ohare Intl")


@pytest.mark.own_spark
def test_the_example_as_a_script(no_spark, tmp_path):
    """Here the handles are reached from `__main__`, on a cluster."""
    quick = f"spark.executor.extraJavaOptions={QUICK_JVM}"
    submit = f"--master {CLUSTER} --conf '{quick}' pyspark-shell"
    settings = {
        "SPARK_LOCAL_IP": "127.0.0.1",
        "PYSPARK_SUBMIT_ARGS": submit,
        "SPARK_SUBMIT_OPTS": QUICK_JVM,
    }
    command = [sys.executable, ROOT / "examples/flight_delays.py", "--output", tmp_path]
    done = subprocess.run(command, env=os.environ | settings, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr[-3000:]
    for line in ("336,776 flights", "9,430 without", "2,257,174 minutes", "224 routes"):
        assert line in done.stdout
    assert (tmp_path / "delays.png").read_bytes().startswith(b"\x89PNG")
