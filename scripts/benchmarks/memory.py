"""The driver's memory, on Spark's default heap."""

import os
import time

import numpy as np
import psutil
from pyspark.sql import SparkSession

import sparkflow as sf
from benchmarks.harness import Peaks, workload
from benchmarks.local_spark import cluster

_KEYS, _WIDTH = 4_000_000, 32
_TABLE_BYTES = _KEYS * _WIDTH * 4


def _reduce_twice(spark: SparkSession) -> None:
    table = sf.MutableHashTable(int, np.float32, np.zeros(_WIDTH), merge="sum")
    calls = spark.sparkContext.accumulator(0)

    def fill(id) -> None:
        calls.add(len(id))
        table.accumulate(id, np.random.default_rng(id[0]).random((len(id), _WIDTH), np.float32))

    jvm = spark.sparkContext._jvm.ProcessHandle.current().pid()
    empty = psutil.Process().memory_info().rss
    for times, title in enumerate(("into an empty table", "into the full table"), 1):
        start = time.perf_counter()
        with Peaks(os.getpid(), jvm) as peaks:
            sf.reduce(table, sf.map_blocks(fill, spark.range(0, _KEYS, 1, 8)))
        assert (len(table), calls.value) == (_KEYS, times * _KEYS)
        python, java = peaks.highest
        print(
            f"    {title}: {time.perf_counter() - start:.0f} s; Python's peak {python / 1e6:,.0f} "
            f"MB, {(python - empty) / _TABLE_BYTES:.2f}x the table above its {empty / 1e6:.0f} MB "
            f"at the start; the JVM's {java / 1e6:,.0f} MB, from {peaks.before[1] / 1e6:,.0f}",
            flush=True,
        )


@workload
def driver_peak() -> None:
    """Reduce a 512 MB table (4M keys of 32 floats), and give the driver's peak resident memory."""
    with cluster() as spark:
        _reduce_twice(spark)
