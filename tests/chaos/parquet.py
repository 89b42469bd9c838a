"""A chaos job's input as Parquet files that the workers read."""

from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from pyspark.sql import functions as F

import sparkflow as sf

INPUTS = {
    "parquet": lambda frame: frame,
    "mapped parquet": lambda frame: sf.map_blocks(lambda id: id + 0, frame, schema="id long"),
    "cached parquet": sf.cache_blocks,
}
STEPPED = {
    "stepped parquet": lambda frame: _wanted(frame.toDF("n", "part"), "n").toDF("id", "part"),
    "stepped map": lambda frame: _wanted(
        sf.map_blocks(lambda id: id + 0, frame, schema="n long").drop("id"), "n"
    ).select(F.col("n").alias("id")),
}
INPUTS |= STEPPED


def _wanted(frame, name):
    return frame.where(F.col("part") > 0).where(~(F.col(name) < 0) & F.col(name).isNotNull())


def between(mapped):
    """Steps that keep all of a map's rows, and that its workers can take."""
    return mapped.where(F.col("id") >= 0).select("*")


def read(spark, folder, chance, rows, partitions, kind):
    """The ids below `rows`, among others that are left out, in about `partitions` splits."""
    ids = np.random.default_rng(chance.randrange(2**32)).permutation(np.arange(-rows // 4, rows))
    parts = np.array_split(np.sort(ids) if chance.random() < 0.5 else ids, chance.choice([1, 2, 5]))
    for number, part in enumerate([np.arange(rows), *parts]):
        (place := Path(folder, "input", f"part={number}")).mkdir(parents=True)
        groups = max(len(part) // chance.choice([1, 4, 20]), 1)
        pq.write_table(pa.table({"id": part}), place / "ids.parquet", row_group_size=groups)
    spark.conf.set("spark.sql.files.minPartitionNum", partitions)
    spark.conf.set("spark.sql.files.openCostInBytes", 1)
    filters = None if kind in STEPPED else [("part", ">", 0), ("id", ">=", 0)]
    return INPUTS[kind](sf.read_parquet(spark, place.parent, filters=filters))
