"""The Spark that the workloads share, and inputs for them."""

from __future__ import annotations

import atexit
import functools
import os
import tempfile
import time
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet
from pyspark import SparkContext
from pyspark.sql import DataFrame, SparkSession
from pyspark.sql import functions as F

import sparkflow as sf

SCRATCH = tempfile.TemporaryDirectory(prefix="sparkflow-bench-")
CLUSTER = "local-cluster[2,1,1024]"
QUIET = {
    "spark.log.level": "ERROR",
    "spark.ui.enabled": "false",
    "spark.ui.showConsoleProgress": "false",
}


@functools.cache
def spark() -> SparkSession:
    """`local[2]`, with room for the peers' broadcasts, unless the workload has a `cluster`."""
    if (active := SparkSession.getActiveSession()) is not None:
        return active
    settings = QUIET | {
        "spark.driver.memory": "8g",
        "spark.driver.maxResultSize": "4g",
        "spark.sql.shuffle.partitions": "4",
    }
    session = SparkSession.builder.master("local[2]").config(map=settings).getOrCreate()
    atexit.register(session.stop)
    return session


def cluster() -> SparkSession:
    """A Spark whose executors are apart from the driver, unless `BENCHMARK_MASTER` says not."""
    master = os.environ.get("BENCHMARK_MASTER", CLUSTER)
    print(f"  {master}, with the default 1 GB heaps")
    return SparkSession.builder.master(master).config(map=QUIET).getOrCreate()


def apart(name: str) -> None:
    """Give the next jobs Python workers of their own.

    Spark keeps a pool of workers per environment. Without this, the peers would run in workers
    that sparkflow has tuned, which is not how their users meet them.
    """
    spark().sparkContext.environment["BENCHMARK_POOL"] = name


def pooled(contenders: dict) -> dict:
    """The contenders, each in sparkflow's pool of workers or in the peers'."""

    def run(name, contender):
        apart("ours" if name.startswith("sparkflow") else "peers")
        return contender()

    return {name: functools.partial(run, name, item) for name, item in contenders.items()}


def parquet(name: str, files: int = 2, **columns) -> DataFrame:
    """Columns written as Parquet files, and read by Spark."""
    table, folder = pa.table(columns), Path(SCRATCH.name, name)
    folder.mkdir(exist_ok=True)
    for number in range(files):
        start, end = (len(table) * n // files for n in (number, number + 1))
        pyarrow.parquet.write_table(table[start:end], folder / f"{number}.parquet")
    return spark().read.parquet(str(folder))


def read_directly(name: str) -> DataFrame:
    """The files that `parquet` wrote under this name, read by sparkflow's workers."""
    return sf.read_parquet(spark(), Path(SCRATCH.name, name))


def read_both_ways(name: str, files: int = 2, **columns) -> tuple[DataFrame, DataFrame]:
    """The same files as sparkflow's frame and as Spark's. Opening them is not timed."""
    apart("ours")
    plain = parquet(name, files, **columns)
    return read_directly(name), plain


def used_heap(sc: SparkContext) -> int:
    """The bytes that the driver's JVM holds once its garbage is collected."""
    runtime = sc._jvm.Runtime.getRuntime()
    for _ in range(2):  # Spark's cleaner acts between the two
        runtime.gc()
        time.sleep(0.5)
    return runtime.totalMemory() - runtime.freeMemory()


def lists(matrix) -> pa.Array:
    """The rows of a matrix as an Arrow list column."""
    rows = pa.FixedSizeListArray.from_arrays(matrix.reshape(-1), matrix.shape[1])
    return rows.cast(pa.list_(rows.type.value_type))


def total(frame: DataFrame, expression: str) -> float:
    """The sum of an expression, which makes Spark compute every row."""
    return frame.agg(F.sum(F.expr(expression))).first()[0]
