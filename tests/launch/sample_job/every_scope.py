"""Counts in every scope on two executors, and prints what it found as one line of JSON."""

import json
import os
from pathlib import Path

import numpy as np
from pyspark.sql import SparkSession

import sparkflow as sf

ROWS, KEYS, PARTITIONS = 4_000_000, 600_011, 8  # a partition's changes are two receipts' worth


def on_each_executor(spark, function):
    """The tasks of a barrier run at once, and each executor has one core."""
    tasks = spark.sparkContext.parallelize(range(2), 2).barrier()
    return tasks.mapPartitions(lambda _: [function()]).collect()


def namespaces():
    return {kind: os.readlink(f"/proc/self/ns/{kind}") for kind in ("net", "mnt")}


def own_cache():
    cache = Path(os.environ["SPARK_LOCAL_DIRS"].split(",")[0], "sparkflow")
    return {"cache": str(cache), "partials": len(list(cache.rglob("*.partial"))), **namespaces()}


def in_sight(executors):
    """This host's network, and those of the executors whose caches it can see."""
    return namespaces()["net"], [each["net"] for each in executors if Path(each["cache"]).exists()]


def count_in(scope, spark):
    weights = sf.HashTable(np.arange(KEYS), np.arange(KEYS) % 7 + 1, 0)
    rule = {} if scope == "global" else {"merge": "sum"}
    table = sf.MutableHashTable(int, int, 0, scope=scope, **rule)
    sums = sf.Variable(np.zeros(KEYS, np.int64), scope=scope, **rule)

    def count(id):
        table.accumulate(id % KEYS, weights.lookup(id % KEYS))
        sums.scatter_add(id % KEYS, id)
        return [os.readlink("/proc/self/ns/net")] * len(id)

    mapped = sf.map_blocks(count, spark.range(0, ROWS, 1, PARTITIONS), schema="net string")
    rows = dict(mapped.groupBy("net").count().collect())
    executors = on_each_executor(spark, own_cache)
    seen = dict([in_sight(executors), *on_each_executor(spark, lambda: in_sight(executors))])
    sf.reduce([table, sums], mapped, recompute=False)
    state = {"table": sorted(table.to_dict().items()), "sums": sums.value.tolist()}
    return {"rows": rows, "executors": executors, "seen": seen, **state}


builder = SparkSession.builder.config("spark.cores.max", "2").config("spark.log.level", "WARN")
with builder.config("spark.scheduler.minRegisteredResourcesRatio", "1").getOrCreate() as spark:
    scopes = {scope: count_in(scope, spark) for scope in ("partition", "executor", "global")}
    report = {"rows": ROWS, "keys": KEYS, "driver": namespaces(), "scopes": scopes}
    print("found:", json.dumps(report), flush=True)
