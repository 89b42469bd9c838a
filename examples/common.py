"""What the examples share: starting Spark, and reading the user's files."""

from __future__ import annotations

import contextlib
import os
import sys
from collections.abc import Iterator
from pathlib import Path

from pyspark.sql import DataFrame, SparkSession
from pyspark.sql import functions as F


class InputError(Exception):
    """Something that the person running the example has to put right."""


@contextlib.contextmanager
def spark_session(name: str) -> Iterator[SparkSession]:
    """The running Spark, that of spark-submit, or else a local one, which is stopped afterwards."""
    if (running := SparkSession.getActiveSession()) is not None:
        yield running
        return
    os.environ.setdefault("PYSPARK_PYTHON", sys.executable)
    builder = SparkSession.builder.appName(name).config("spark.ui.showConsoleProgress", "false")
    with builder.config("spark.log.level", "ERROR").getOrCreate() as spark:
        yield spark


def read_table(spark: SparkSession, path: str, columns: dict[str, str]) -> DataFrame:
    """A CSV or Parquet file or folder that has `columns`, cast to their types."""
    location = Path(path)
    if not location.exists():
        raise InputError(f"{path} does not exist")
    if location.suffix == ".parquet" or any(location.glob("*.parquet")):
        table = spark.read.parquet(path)
    else:
        table = spark.read.csv(path, header=True, nullValue="NA", mode="FAILFAST")
    if missing := [name for name in columns if name not in table.columns]:
        raise InputError(f"{path} lacks the columns {missing}; it has {table.columns}")
    return table.withColumns({name: F.col(name).cast(kind) for name, kind in columns.items()})
