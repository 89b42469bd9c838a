"""`read_parquet` and `read_delta`."""

from __future__ import annotations

import numbers
import os
import re
from collections.abc import Sequence
from urllib.parse import quote

from pyspark.errors import AnalysisException
from pyspark.sql import DataFrame, SparkSession
from pyspark.sql.types import StructType

from sparkflow.engines import runtime
from sparkflow.engines.ownership import frame_of
from sparkflow.engines.spark.cluster import SparkCluster
from sparkflow.engines.spark.delta.scan import TableScan, blank, unreadable
from sparkflow.engines.spark.parquet import direct, listing, outputs
from sparkflow.engines.spark.parquet.filters import Comparison, Filters, either, parse
from sparkflow.engines.spark.parquet.folder_scan import FolderScan
from sparkflow.errors import BadTypeError, BadValueError, StorageError
from sparkflow.files.delta import schemas
from sparkflow.files.delta.table import Table
from sparkflow.files.stores.locating import Location, locate
from sparkflow.files.stores.redaction import fail, without_secrets
from sparkflow.files.stores.uris import PathOrUri

_HADOOP_S3 = re.compile(r"(s3[an])(://.*)", re.DOTALL)  # pyarrow knows only "s3"


def read_parquet(
    spark: SparkSession, path: PathOrUri | Sequence[PathOrUri], *, filters: Filters | None = None
) -> DataFrame:
    """`spark.read.parquet` of a path or a list of paths, whose files verbs read in the workers.

    The result is an ordinary DataFrame. A verb that is applied to it, to maps of it, or to a simple
    `select` or `where` of either, has its Python workers read the columns that it needs, so no
    input row passes through the JVM. Where their values might not be Spark's, it goes through the
    JVM and logs why.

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
        message = f"Spark cannot read {shown} as Parquet: {listing.cause(error)}"
        if (moving := outputs.unfinished(spark, paths)) is not None:
            fail(outputs.TornError, moving, " ".join(paths))
        fail(StorageError, message, " ".join(paths))
    comparisons = _comparisons(source, filters)

    def filtered(rows: DataFrame) -> DataFrame:
        return _filtered(rows, comparisons, names)

    first, scan = filtered(source), FolderScan(cluster, source, paths, comparisons)
    frame = listing.fixed(first, source, paths, scan.uris, filtered)
    return direct.declared(frame, direct.FileRows(scan))


def read_delta(
    spark: SparkSession,
    path: PathOrUri,
    *,
    version: int | None = None,
    filters: Filters | None = None,
) -> DataFrame:
    """`read_parquet` for one version of a Delta Lake table, by default the latest.

    It needs the `delta` extra on the driver, and no JAR. The frame has exactly that version's
    rows, whatever is committed later. If the table has a feature that changes how its files are
    read, such as deletion vectors in use or column mapping, this raises and names the feature.

    `filters` are those of `read_parquet`. They also skip files, by their partition values and by
    the statistics in the table's log.

    >>> df = sf.read_delta(spark, "flights", filters=[("year", ">=", 2020)])  # doctest: +SKIP
    >>> sf.aggregate({"delay": "mean"}, df, "carrier").show()  # doctest: +SKIP
    """
    cluster = runtime.cluster_of(spark)
    if version is not None:
        if isinstance(version, bool) or not isinstance(version, numbers.Integral):
            raise BadTypeError(f"version={version!r}; expected the number of a version, or None")
        if not 0 <= (version := int(version)) < 2**63:
            raise BadValueError(f"version={version}; a table's versions count from 0")
    hadoop = _HADOOP_S3.match(path) if isinstance(path, str) else None
    place = locate(f"s3{hadoop[2]}" if hadoop else path, "the path")
    if (snapshot := Table(place).at(version)) is None:
        raise StorageError(
            f"{place} is not a Delta table, since it has no _delta_log with a commit; give the "
            "table's own folder, or use sf.read_parquet for plain Parquet files"
        )
    uri = _for_spark(place, hadoop[1] if hadoop else None)
    for reason in snapshot.terms.unread():
        raise unreadable(uri, reason)
    schema = StructType.fromJson(schemas.plain(snapshot.terms.schema))
    comparisons: list[list[Comparison]] = [[]]
    if filters is not None:
        comparisons = _comparisons(empty := blank(spark, schema), filters)
        _filtered(empty, comparisons, schema.names)
    scan = TableScan(cluster, spark, uri, snapshot, schema, comparisons)
    rows = _filtered(scan.rows(), comparisons, schema.names)
    return direct.declared(scan.fixed(rows), direct.FileRows(scan))


def _for_spark(place: Location, scheme: str | None) -> str:
    """A table's URI without its secrets, since Spark has credentials of its own."""
    if not place.is_remote:
        return f"file://{quote(place.real().path)}"
    return scheme + str(place).removeprefix("s3") if scheme else str(place)


def _comparisons(source: DataFrame, filters: Filters | None) -> list[list[Comparison]]:
    if filters is None or (isinstance(filters, list) and not filters):
        return [[]]
    frame = frame_of(source)
    return parse(filters, lambda name: source.schema[frame.find(name, "filters")])


def _filtered(rows: DataFrame, comparisons: list[list[Comparison]], names: list[str]) -> DataFrame:
    try:
        passing = rows.where(either(comparisons)) if all(comparisons) else rows.toDF(*names)
        _ = passing.schema
    except AnalysisException as error:
        raise BadTypeError(f"Spark cannot apply these filters: {listing.cause(error)}") from error
    return passing


def _paths(path: PathOrUri | Sequence[PathOrUri]) -> list[str]:
    listed = path if isinstance(path, list | tuple) else [path]
    paths = [os.fsdecode(each) for each in listed if isinstance(each, str | os.PathLike)]
    if len(paths) < len(listed):
        raise BadTypeError(f"path is {path!r}; expected a path, a URI or a list of these")
    if not (paths and all(paths)):
        raise BadValueError(f"path is {path!r}; expected at least one path, and no empty one")
    return paths
