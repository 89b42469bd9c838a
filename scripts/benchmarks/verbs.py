"""The verbs that hold no state, beside PySpark's own ways."""

import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
from pyspark.sql import functions as F

import sparkflow as sf
from benchmarks.harness import compare, workload
from benchmarks.local_spark import lists, parquet, pooled, spark, total

close = np.testing.assert_allclose


@workload
def map_rows() -> None:
    """`x + 3` on 4 million rows."""
    frame = parquet("numbers", x=np.arange(4_000_000, dtype=np.float64))
    contenders = {
        "sparkflow": lambda: total(sf.map_rows(lambda x: x + 3, frame, schema="y double"), "y"),
        "Arrow-optimised udf": lambda: total(
            frame.withColumn("y", F.udf(lambda x: x + 3, "double", useArrow=True)("x")), "y"
        ),
    }
    compare("4M rows", pooled(contenders), repeats=9)


@workload
def map_blocks() -> None:
    """Scale 400,000 vectors of 64 doubles to unit length."""
    frame = parquet("vectors", v=lists(np.random.default_rng(0).normal(size=(400_000, 64)))).cache()

    def unit(v):
        return v / np.sqrt(np.einsum("ij,ij->i", v, v))[:, None]

    def with_pandas(v: pd.Series) -> pd.Series:
        return pd.Series(list(unit(np.stack(v.to_numpy()))))

    def by_hand(batches):
        for batch in batches:
            flat = unit(batch.column(0).flatten().to_numpy().reshape(-1, 64)).reshape(-1)
            offsets = np.arange(0, len(flat) + 1, 64, dtype=np.int32)
            yield pa.record_batch([pa.ListArray.from_arrays(offsets, flat)], names=["w"])

    schema = "w array<double>"
    contenders = {
        "sparkflow": lambda: total(sf.map_blocks(unit, frame, schema=schema, trim=True), "w[0]"),
        "pandas_udf": lambda: total(
            frame.select(F.pandas_udf(with_pandas, "array<double>")("v").alias("w")), "w[0]"
        ),
        "mapInArrow by hand": lambda: total(frame.mapInArrow(by_hand, schema), "w[0]"),
    }
    compare("400k x 64", pooled(contenders), repeats=5, same=close)
    frame.unpersist()


@workload
def untaken_columns() -> None:
    """`x + 3` on 400,000 rows that also have 64 doubles and a string, all read afterwards."""
    random = np.random.default_rng(0)
    text = pa.array(random.integers(0, 10**18, 400_000)).cast(pa.string())
    frame = parquet(
        "wide", x=random.random(400_000), v=lists(random.random((400_000, 64))), s=text
    ).cache()

    def by_hand(batches):
        for batch in batches:
            yield pa.record_batch(
                [*batch.columns, pa.array(batch.column(0).to_numpy() + 3)], names=list("xvsy")
            )

    used, schema = "y + v[0] + length(s)", "x double, v array<double>, s string, y double"
    contenders = {
        "sparkflow": lambda: total(sf.map_blocks(lambda x: x + 3, frame, schema="y double"), used),
        "mapInArrow by hand": lambda: total(frame.mapInArrow(by_hand, schema), used),
    }
    compare("400k rows", pooled(contenders), repeats=5, same=close)
    frame.unpersist()


@workload
def aggregate() -> None:
    """Sum 400,000 vectors of 64 doubles over 10,000 keys."""
    random = np.random.default_rng(0)
    frame = parquet(
        "keyed", k=random.integers(0, 10_000, 400_000), v=lists(random.random((400_000, 64)))
    ).cache()

    def with_pandas(key, group):
        return pd.DataFrame({"k": [key[0]], "v": [np.stack(group["v"].to_numpy()).sum(axis=0)]})

    contenders = {
        "sparkflow": lambda: total(sf.aggregate({"v": "sum"}, frame, "k"), "k * v[0]"),
        "sparkflow, with a function": lambda: total(
            sf.aggregate(
                lambda v: {"v": v.sum(axis=0)}, frame, "k", "sum", schema="v array<double>"
            ),
            "k * v[0]",
        ),
        "applyInPandas": lambda: total(
            frame.groupBy("k").applyInPandas(with_pandas, "k long, v array<double>"), "k * v[0]"
        ),
    }
    compare("400k x 64, 10k keys", pooled(contenders), same=close)
    frame.unpersist()


@workload
def kmeans() -> None:
    """Ten iterations on 300,000 points of 64 doubles, with k = 64, from Parquet."""
    from pyspark.ml.clustering import KMeans
    from pyspark.ml.functions import array_to_vector

    sys.path.append(str(Path(__file__).parents[2] / "examples"))
    from kmeans import kmeans as lloyd

    points = np.random.default_rng(0).normal(size=(300_000, 64))
    frame = parquet("points", features=lists(points))
    vectors = frame.select(array_to_vector("features").alias("features"))

    def mllib(solver, iterations=10):
        settings = {"k": 64, "initMode": "random", "tol": 0.0, "seed": 1, "solver": solver}
        return np.array(KMeans(maxIter=iterations, **settings).fit(vectors).clusterCenters())

    start = mllib("row", iterations=0)  # so that all start from the same centres
    contenders = {
        "sparkflow": lambda: lloyd(frame, start, 10)[0],
        "MLlib, row solver": lambda: mllib("row"),
        "MLlib, block solver": lambda: mllib("block"),
    }
    compare("300k x 64", pooled(contenders), same=lambda a, b: close(a, b, atol=1e-6))


@workload
def empty_tasks() -> None:
    """64 tasks of one row each."""
    frame = spark().range(0, 64, 1, 64)
    contenders = {
        "sparkflow": lambda: sf.map_blocks(lambda id: id, frame, schema="id long").count(),
        "plain mapInArrow": lambda: frame.mapInArrow(lambda batches: batches, "id long").count(),
    }
    compare("64 tasks", pooled(contenders), repeats=5)
