"""Workers that read Parquet themselves, beside Spark's own operators on the same files."""

from pathlib import Path

import numpy as np
import psutil
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
from pyspark.sql import functions as F

import sparkflow as sf
from benchmarks.harness import compare, workload
from benchmarks.local_spark import SCRATCH, apart, lists, parquet, read_both_ways, spark, total


def _arrow(frame) -> pa.Table:
    return pa.Table.from_batches(frame._collect_as_arrow())


def _sums(frame) -> list[float]:
    def add(a, b, c, d):
        return {"a": a.sum(), "b": b.sum(), "c": c.sum(), "d": d.sum()}

    return list(sf.reduce_blocks(add, frame, "sum").values())


@workload
def parquet_sums() -> None:
    """Sum 20 million rows of 4 doubles."""
    columns = dict(zip("abcd", np.random.default_rng(0).random((4, 20_000_000)), strict=True))
    ours, plain = read_both_ways("doubles", 4, **columns)
    contenders = {
        "sparkflow": lambda: _sums(ours),
        "df.agg": lambda: list(plain.agg(*map(F.sum, "abcd")).first()),
    }
    compare("20M rows of 4 doubles", contenders, repeats=9, same=np.testing.assert_allclose)
    path = str(Path(SCRATCH.name, "doubles"))
    opening = {
        "sf.read_parquet": lambda: sf.read_parquet(spark(), path).columns,
        "spark.read.parquet": lambda: spark().read.parquet(path).columns,
    }
    compare("opening the files", opening, repeats=15)
    whole = {
        "sparkflow": lambda: _sums(sf.read_parquet(spark(), path)),
        "df.agg": lambda: list(spark().read.parquet(path).agg(*map(F.sum, "abcd")).first()),
    }
    compare("opening and summing", whole, repeats=9, same=np.testing.assert_allclose)


@workload
def parquet_vectors() -> None:
    """Sum a million vectors of 64 floats by 10,000 keys, from files and from a cached frame."""
    random = np.random.default_rng(0)
    vectors = lists(random.random((1_000_000, 64), np.float32))
    ours, plain = read_both_ways(
        "vectors", 4, k=random.integers(0, 10_000, len(vectors)), v=vectors
    )

    def same(a, b):
        a, b = (t.sort_by("k") for t in (a, b))
        assert a["k"].equals(b["k"])
        np.testing.assert_allclose(pc.list_flatten(a["v"]), pc.list_flatten(b["v"]), rtol=1e-4)

    def contenders(ours, plain):
        return {
            "sparkflow": lambda: _arrow(sf.aggregate({"v": "sum"}, ours, "k")),
            "vector_sum": lambda: _arrow(plain.groupBy("k").agg(F.expr("vector_sum(v) v"))),
        }

    compare("from Parquet", contenders(ours, plain), repeats=7, same=same)
    cached = plain.cache()
    compare("from a cached frame", contenders(cached, cached), repeats=3, same=same)


@workload
def parquet_probe() -> None:
    """Build a table of 5 million keys from NumPy arrays, ship it, and probe it with 10M rows."""
    random = np.random.default_rng(0)
    keys = random.permutation(np.unique(random.integers(0, 2**62, 5_000_000)))
    values = random.random(len(keys))
    probes, plain = read_both_ways("probes", 4, k=random.choice(keys, 10_000_000))
    stored = parquet("table", k=keys, y=values)

    def ours():
        with sf.Session():
            table = sf.HashTable(keys, values, 0.0)
            return sf.reduce_blocks(lambda k: {"y": table.lookup(k).sum()}, probes, "sum")["y"]

    contenders = {
        "sparkflow": ours,
        "JVM broadcast join": lambda: total(plain.join(F.broadcast(stored), "k", "left"), "y"),
    }
    compare("5M keys, 10M rows", contenders, repeats=3, same=np.testing.assert_allclose)


@workload
def parquet_tenfold() -> None:
    """Sum 10 and 100 million doubles, in two files that each have one row group."""
    peaks, contenders = {}, {}
    for name, rows in {"1x": 10**7, "10x": 10**8}.items():
        (folder := Path(SCRATCH.name, name)).mkdir()
        half = pa.table({"x": np.random.default_rng(0).random(rows // 2)})
        for number in range(2):
            pq.write_table(half, folder / f"{number}.parquet", row_group_size=rows)
        apart(name)
        frame, expected = sf.read_parquet(spark(), folder), 2 * pc.sum(half["x"]).as_py()

        def run(name=name, frame=frame, expected=expected):
            def add(x):
                sampled = psutil.Process().memory_info().rss if x[0] < 0.05 else 0
                return {"x": x.sum(), "memory": sampled}

            apart(name)
            found = sf.reduce_blocks(add, frame, {"x": "sum", "memory": "max"})
            np.testing.assert_allclose(found["x"], expected)
            peaks[name] = found["memory"]

        contenders[name] = run
    compare("rows", contenders)
    print(f"    worker memory: {peaks['1x'] / 1e6:.0f} MB, then {peaks['10x'] / 1e6:.0f} MB")
