"""`read_parquet`."""

from __future__ import annotations

import os
from collections.abc import Sequence

from pyspark.errors import AnalysisException
from pyspark.sql import DataFrame, SparkSession

from sparkflow.engines import runtime
from sparkflow.engines.ownership import frame_of
from sparkflow.engines.records import remember
from sparkflow.engines.spark.cluster import SparkCluster
from sparkflow.engines.spark.parquet import direct, listing, outputs
from sparkflow.engines.spark.parquet.filters import Comparison, Filters, either, parse
from sparkflow.engines.spark.parquet.scan import Scan
from sparkflow.errors import BadTypeError, BadValueError, StorageError
from sparkflow.files.stores.redaction import fail, without_secrets
from sparkflow.files.stores.uris import PathOrUri


def read_parquet(
    spark: SparkSession, path: PathOrUri | Sequence[PathOrUri], *, filters: Filters | None = None
) -> DataFrame:
    """`spark.read.parquet` of a path or a list of paths, whose files verbs read in the workers.

    The result is an ordinary DataFrame. A verb that is applied directly to it, or to maps of it,
    has its Python workers read the columns that it needs, so no input row passes through the
    JVM. Where their values might not be Spark's, it goes through the JVM and logs why.

    `filters` is a list of `(column, operator, value)` that all have to hold, or a list of such
    lists of which one has to. The operators are `==`, `!=`, `<`, `<=`, `>`, `>=`, `in` and
    `not in`, and compare as Spark SQL does. They skip whole folders and row groups.

    It lists the files now, and a verb raises if one has since changed or gone. One job reads their
    footers, when a verb first needs them.
    The files of a Delta Lake, Iceberg, Hudi or Paimon table are refused. Of an output of
    `sf.write` it reads one whole commit, or raises.

    >>> df = sf.read_parquet(spark, "flights", filters=[("year", ">=", 2020)])  # doctest: +SKIP
    >>> sf.aggregate({"delay": "mean"}, df, "carrier").show()  # doctest: +SKIP
    """
    cluster, paths = runtime.cluster_of(spark), _paths(path)
    return outputs.patiently(lambda: _read(spark, cluster, paths, filters))


def _read(
    spark: SparkSession, cluster: SparkCluster, paths: list[str], filters: Filters | None
) -> DataFrame:
    try:
        source = spark.read.parquet(*paths)
        names = source.columns
    except Exception as error:
        shown = ", ".join(map(without_secrets, paths))
        message = f"Spark cannot read {shown} as Parquet: {_cause(error)}"
        if (moving := outputs.unfinished(spark, paths)) is not None:
            fail(outputs.TornError, moving, " ".join(paths))
        fail(StorageError, message, " ".join(paths))
    comparisons: list[list[Comparison]] = [[]]
    if filters is not None and not (isinstance(filters, list) and not filters):
        frame = frame_of(source)
        comparisons = parse(filters, lambda name: source.schema[frame.find(name, "filters")])

    def filtered(rows: DataFrame) -> DataFrame:
        return rows.where(either(comparisons)) if all(comparisons) else rows.toDF(*names)

    try:
        _ = (first := filtered(source)).schema
    except AnalysisException as error:
        raise BadTypeError(f"Spark cannot apply these filters: {_cause(error)}") from error
    scan = Scan(cluster, source, paths, comparisons)
    return remember(listing.fixed(first, source, paths, scan.uris, filtered), direct.FileRows(scan))


def _paths(path: PathOrUri | Sequence[PathOrUri]) -> list[str]:
    listed = path if isinstance(path, list | tuple) else [path]
    paths = [os.fsdecode(each) for each in listed if isinstance(each, str | os.PathLike)]
    if len(paths) < len(listed):
        raise BadTypeError(f"path is {path!r}; expected a path, a URI or a list of these")
    if not (paths and all(paths)):
        raise BadValueError(f"path is {path!r}; expected at least one path, and no empty one")
    return paths


def _cause(error: Exception) -> str:
    """Spark's message and its causes, without the JVM's trace."""
    lines = str(error).partition("JVM stacktrace:")[0].splitlines()
    return " ".join([line for line in lines if line and not line[0].isspace()][:4])
