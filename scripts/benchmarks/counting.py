"""Counting strings from Parquet, beside Spark, Daft and DuckDB, and after `select` and `where`."""

import functools
import importlib.util
import os
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyspark.sql import functions as F

import sparkflow as sf
from benchmarks.harness import compare, workload
from benchmarks.local_spark import SCRATCH, cluster, parquet, pooled, spark
from benchmarks.writing_peers import import_daft

ROWS, DISTINCT = 10_000_000, 1_000_000


def _files(name: str, numbers: np.ndarray, prefix: str) -> str:
    words = pc.binary_join_element_wise(prefix, pa.array(numbers).cast(pa.string()), "")
    parquet(name, 4, token=words, lot=np.arange(len(numbers)) % 10)
    return str(Path(SCRATCH.name, name))


def _inputs() -> dict[str, str]:
    random = np.random.default_rng(0)
    skewed = np.concatenate([np.arange(DISTINCT), random.zipf(1.2, ROWS - DISTINCT) % DISTINCT])
    return {
        "even": _files("even", random.permutation(ROWS) % DISTINCT, "token-"),
        "skewed": _files("skewed", random.permutation(skewed), "w"),
    }


def _count(frame):
    counts = sf.MutableHashTable(str, np.int64, 0, merge="sum")

    def count(token: pa.Array) -> None:
        counts.accumulate(token, 1)

    return sf.reduce(counts, sf.map_blocks(count, frame))


def _on_spark(path: str) -> pa.Table:
    counted = spark().read.parquet(path).groupBy("token").count()
    return pa.Table.from_batches(counted._collect_as_arrow())


def _on_daft(path: str) -> pa.Table:
    daft = import_daft()
    counted = daft.col("token").count().alias("n")
    return daft.read_parquet(path).groupby("token").agg(counted).to_arrow()


def _on_duckdb(path: str) -> pa.Table:
    import duckdb

    rows = duckdb.read_parquet(f"{path}/*.parquet")
    return rows.aggregate("token, count(*)", "token").to_arrow_table()


def _same(theirs, ours) -> None:
    is_table = isinstance(theirs, pa.Table)
    found = dict(zip(*theirs.to_pydict().values(), strict=True)) if is_table else theirs.to_dict()
    assert found == ours.to_dict()


@workload
def count() -> None:
    """Bring the counts of a million distinct strings among ten million to the driver."""
    print(f"  SPARKFLOW_FAST={os.environ.get('SPARKFLOW_FAST', '')}")
    ways = {"sparkflow": lambda path: _count(sf.read_parquet(spark(), path)), "groupBy": _on_spark}
    ways |= {"Daft": _on_daft} if importlib.util.find_spec("daft") else {}
    for title, path in _inputs().items():
        every = (ways | {"DuckDB": _on_duckdb}).items()
        contenders = {name: functools.partial(way, path) for name, way in every}
        compare(title, pooled(contenders), repeats=5, same=_same)


@workload
def count_cluster() -> None:
    """The same with executors that are apart from the driver."""
    with cluster():
        count()


@workload
def count_steps() -> None:
    """The same count of nine rows in ten, chosen by `filters` or by `select` and `where`."""
    path = _inputs()["even"]

    def stepped(read):
        return _count(read(path).where(F.col("lot") > 0).select("token"))

    contenders = {
        "filters": lambda: _count(sf.read_parquet(spark(), path, filters=[("lot", ">", 0)])),
        "where and select": lambda: stepped(functools.partial(sf.read_parquet, spark())),
        "the same through the JVM": lambda: stepped(spark().read.parquet),
    }
    compare("9M of 10M rows", contenders, repeats=7, same=_same)
