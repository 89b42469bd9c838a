"""The files that Spark finds under some paths, and keeping a frame to those of one moment."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence

from pyspark.errors import PySparkException
from pyspark.sql import DataFrame, SparkSession
from pyspark.sql import functions as sql
from pyspark.sql.types import TimestampType

from sparkflow.arrays.columns.frames import quoted
from sparkflow.engines.private import late, requests
from sparkflow.engines.spark.cluster import SparkCluster
from sparkflow.engines.spark.parquet.files import changed

STRICT = {"ignoreCorruptFiles": False, "ignoreMissingFiles": False}  # whatever the session says
_ZONE = "spark.sql.session.timeZone"


def listed(spark: SparkSession, paths: Sequence[str], **options: bool) -> DataFrame:
    """A row for each file with its partition values, which are thus Spark's own."""
    return spark.read.format("binaryFile").options(**options).load(list(paths))


def files_of(frame: DataFrame) -> set[str]:
    """The URIs of the files that a frame reads now. There are none if it reads Spark's cache."""
    return set(requests.input_files(frame))


def files_under(spark: SparkSession, paths: list[str]) -> set[str]:
    """The URIs of the files that Spark finds now; none if it fails."""
    try:
        return files_of(listed(spark, paths))
    except Exception:  # each engine and file system has its own
        return set()


def as_of_now(rows: DataFrame, cluster: SparkCluster) -> tuple[DataFrame, int | None]:
    """Rows that describe listed files, and will stay the same, and how many if that is known.

    On Spark Connect it runs a job.
    """
    if not late.is_remote(rows):
        return rows, None  # its plan holds the size and the time of each file
    with cluster.job("list the Parquet files"):
        table = rows.toArrow().combine_chunks()  # a 4.0 server would read only the first batch
    return rows.sparkSession.createDataFrame(table, rows.schema), len(table)


def metadata_column(frame: DataFrame) -> str:
    """The name of the hidden column that describes a row's file. It gives way to a real one."""
    name, taken = "_metadata", {column.lower() for column in frame.columns}
    while name in taken:
        name = f"_{name}"
    return name


def fixed(
    frame: DataFrame,
    source: DataFrame,
    paths: list[str],
    uris: set[str],
    shaped: Callable[[DataFrame], DataFrame],
) -> DataFrame:
    """`frame`, which is `shaped(source)`, kept to the files `uris` that are under `paths` now."""
    if not late.is_remote(source):
        return frame
    files = _Fixed(source, paths, uris, shaped)
    return late.replanned(frame, files.is_outdated, files.rebuilt)


class _Fixed:
    """A Spark Connect server lists the paths again whenever it has forgotten their plan.

    Naming each file would make every request slow, and hide the folder from Spark's check against
    overwriting it. So a filter on the files is added, and only once there is a need.
    """

    def __init__(
        self,
        source: DataFrame,
        paths: list[str],
        uris: set[str],
        shaped: Callable[[DataFrame], DataFrame],
    ) -> None:
        self._source, self._spark = source, source.sparkSession
        self._paths, self._uris, self._shaped = paths, uris, shaped
        # A time in a folder's name is read in the session's zone.
        timed = TimestampType() in (field.dataType for field in source.schema)
        self._zone = self._spark.conf.get(_ZONE) if timed and "=" in min(uris, default="") else None
        self._filtering = False

    def is_outdated(self) -> bool:
        """Whether the plain frame might give other rows than at first."""
        if self._filtering or (self._zone and self._zone != self._spark.conf.get(_ZONE)):
            return True
        try:
            found = files_of(self._source)
        except PySparkException:
            return True
        return bool(found) and found != self._uris

    def rebuilt(self) -> DataFrame:
        """The frame with the filter, which would pass over a file that has gone."""
        if gone := self._uris - files_of(listed(self._spark, self._paths)):
            raise changed(min(gone), "has gone")
        self._filtering = True
        return self._filtered

    @functools.cached_property
    def _filtered(self) -> DataFrame:
        reader = self._spark.read.schema(self._source.schema)
        every = (reader.option("timeZone", self._zone) if self._zone else reader).parquet(
            *self._paths
        )
        spelled = {*self._uris, *(uri.replace(":///", ":/", 1) for uri in self._uris)}
        known = sql.col(f"{metadata_column(self._source)}.file_path").isin(sorted(spelled))
        return self._shaped(every.where(known).select(*map(quoted, self._source.columns)))


def cause(error: Exception) -> str:
    """Spark's message and its causes, without the JVM's trace."""
    lines = str(error).partition("JVM stacktrace:")[0].splitlines()
    return " ".join([line for line in lines if line and not line[0].isspace()][:4])
