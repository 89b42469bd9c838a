"""The files of one `read_parquet`: Spark lists them, and the workers read their footers."""

from __future__ import annotations

import functools
import re

import pyarrow as pa
from pyspark.errors import PySparkException
from pyspark.sql import DataFrame, SparkSession
from pyspark.sql import functions as sql
from pyspark.sql.types import StructField

from sparkflow.arrays.columns.frames import quoted
from sparkflow.arrays.columns.types import to_arrow
from sparkflow.engines.spark import wire
from sparkflow.engines.spark.cluster import SparkCluster
from sparkflow.engines.spark.parquet import filters, listing, outputs, survey
from sparkflow.engines.spark.parquet.conditions import Alternatives
from sparkflow.engines.spark.parquet.filters import Comparison
from sparkflow.engines.spark.parquet.matching import Calendars
from sparkflow.engines.spark.parquet.survey import Findings, Survey
from sparkflow.engines.spark.settings import setting, size_setting
from sparkflow.errors import BadTypeError, DamagedError
from sparkflow.files.cache.packing import pack, unpack
from sparkflow.tasks.functions.fingerprint import fingerprint

_ONLY_JVM = (  # settings that change what is read
    "spark.sql.files.ignoreCorruptFiles",
    "spark.sql.files.ignoreMissingFiles",
    "spark.sql.parquet.fieldId.read.enabled",
)
_RELISTED = "the files changed while Spark listed them"
_REBASE = "spark.sql.parquet.datetimeRebaseModeInRead"
_SHIFT = "spark.sql.parquet.int96TimestampConversion"
_REWRITTEN = {
    "__CHAR_VARCHAR_TYPE_STRING",
    "EXISTS_DEFAULT",
}  # metadata by which Spark pads or fills
_VARIANT = re.compile('(?<!"name":)"variant"')  # in a type's JSON
_LISTED = ("path", "modificationTime", "length", "content")  # the columns of a binaryFile source
_HIDDEN_PARTITION = re.compile(f"/({'|'.join(_LISTED)})=", re.IGNORECASE)


def _settings(spark: SparkSession) -> dict[str, str] | None:
    try:
        return {name: str(spark.conf.get(name)).lower() for name in (*_ONLY_JVM, _REBASE, _SHIFT)}
    except PySparkException:  # some Spark Connect services tell only a few
        return None


def _type_doubt(field: StructField) -> str | None:
    try:
        to_arrow(field.dataType)
    except BadTypeError as error:
        return str(error)
    converted = wire.is_cast(field.dataType) or _VARIANT.search(field.dataType.json())
    if converted or _REWRITTEN & field.metadata.keys():
        return f"only the JVM makes the type of column {field.name!r}"
    return None


class Scan:
    """It runs a job over the files' footers. `source` is Spark's frame of them, with no filter."""

    def __init__(
        self,
        cluster: SparkCluster,
        source: DataFrame,
        paths: list[str],
        comparisons: list[list[Comparison]],
    ) -> None:
        self.cluster, self.source, self.spark = cluster, source, source.sparkSession
        self.fields: list[StructField] = source.schema.fields
        self.alternatives: Alternatives = []
        self.row_filters = "none"  # see `filters.on_rows_text`
        self._settings = _settings(self.spark)
        self._found = Findings(doubts={f.name: d for f in self.fields if (d := _type_doubt(f))})
        files = listing.listed(self.spark, paths)
        read, found = listing.files_of(source), listing.files_of(files)
        self.uris = read or found
        outputs.require_whole(self.spark, paths, self.uris)
        if read == found:
            self._found.add(self._survey(files, comparisons))
        else:
            self._found.obstacle = _RELISTED if read else "the frame is cached"
        self.pieces = pieces = self._found.pieces
        self.size = sum(piece.file.stamp[0] for piece, _ in pieces)
        self.split_sizes = self._split_sizes() if pieces else (1, 1, 1)
        self.cores, most, open_cost = self.split_sizes
        splits = survey.splits(pieces, self.cores, most, open_cost)
        self.count = len(splits)
        packed = pa.array(list(map(pack, splits)), pa.large_binary())
        self.splits = cluster.shipper.ship(packed, "the list of Parquet files")

    @functools.cached_property
    def unread(self) -> DataFrame:
        """No rows of one number, in a plan that names the files."""
        return self.source.where(sql.lit(False)).selectExpr("0L")

    def digest(self) -> str:
        """The same for the same files and filters, in any process."""
        return fingerprint([sorted(self.uris), self.size, repr(self.alternatives)])

    def _split_sizes(self) -> tuple[int, int, int]:
        least = setting(self.spark, "spark.sql.files.minPartitionNum", "")
        most = size_setting(self.spark, "spark.sql.files.maxPartitionBytes", "128m")
        open_cost = size_setting(self.spark, "spark.sql.files.openCostInBytes", "4m")
        return int(least or self.cluster.cores(self.spark)), max(most, 1), open_cost

    def _survey(self, files: DataFrame, comparisons: list[list[Comparison]]) -> Findings:
        if self._settings is None:
            return Findings(obstacle="the service does not say how it reads Parquet")
        if chosen := [name for name in _ONLY_JVM if self._settings[name] == "true"]:
            return Findings(obstacle=f"{chosen[0]} is set")
        partitions = files.schema.fields[len(_LISTED) :]
        kinds = {field.name: field.dataType for field in self.fields}
        hidden = any(map(_HIDDEN_PARTITION.search, self.uris))
        if hidden or any(kinds.get(field.name) != field.dataType for field in partitions):
            return Findings(obstacle="Spark does not list the values of a partition column")
        partitioned = tuple(field.name for field in partitions)
        on_folders = [[c for c in some if c.name in partitioned] for some in comparisons]
        on_rows = [[c for c in some if c.name not in partitioned] for some in comparisons]
        self.alternatives = [[c.condition for c in some if c.condition] for some in on_rows]
        self.row_filters = filters.on_rows_text(comparisons, partitioned)
        about = listing.metadata_column(files)
        listed = files.where(filters.either(on_folders)).select(
            f"{about}.file_path",
            f"{about}.file_size",
            sql.expr(f"unix_millis({about}.file_modification_time)"),
            *map(quoted, partitioned),
            *map(filters.both, on_folders),
        )
        unread = {*partitioned, *self._found.doubts}
        stored = [pa.field(n, to_arrow(kind)) for n, kind in kinds.items() if n not in unread]
        calendars = Calendars(
            self._settings[_REBASE] == "corrected", self._settings[_SHIFT] == "true"
        )
        body = Survey(tuple(stored), partitioned, self.alternatives, calendars)
        found = Findings()
        with self.cluster.job("read the Parquet footers"):
            for payload in self.cluster.collect(wire.renamed(listed), body):
                found.add(unpack(payload))
        for comparison in (comparison for some in on_rows for comparison in some):
            doubt = (self._found.doubts | found.doubts).get(comparison.name)
            if comparison.condition is None:
                doubt = f"only Spark can apply the filter on {comparison.name!r}"
            found.obstacle = found.obstacle or doubt
        return found

    def obstacle(self, columns: list[int]) -> str | None:
        """Why the JVM has to read these columns, if it does. Raises if a file is not Parquet."""
        if _settings(self.spark) != self._settings:
            return "Spark's settings for Parquet have changed since read_parquet was called"
        if self._found.damage:
            raise DamagedError(self._found.damage)
        doubts = (self._found.doubts.get(self.fields[column].name) for column in columns)
        return self._found.obstacle or next(filter(None, doubts), None)
