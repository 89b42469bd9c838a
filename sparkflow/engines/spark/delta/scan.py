"""The files of one `read_delta`, and Spark's frame of them.

Spark is given the files' folders and a filter on their paths, by which it passes over the other
files there. Given each file, it would run a task to list each one.
"""

from __future__ import annotations

from pyspark.sql import DataFrame, SparkSession
from pyspark.sql import functions as sql
from pyspark.sql.types import StructType

from sparkflow.arrays.arithmetic import Array
from sparkflow.arrays.columns.frames import quoted
from sparkflow.engines.private import late
from sparkflow.engines.spark.cluster import SparkCluster
from sparkflow.engines.spark.delta import files, skipping
from sparkflow.engines.spark.parquet import listing, table_logs
from sparkflow.engines.spark.parquet.files import changed, name_of
from sparkflow.engines.spark.parquet.filters import Comparison
from sparkflow.engines.spark.parquet.scan import Scan
from sparkflow.engines.spark.parquet.survey import Findings
from sparkflow.engines.spark.parquet.watch import Watch
from sparkflow.errors import BadValueError, DamagedError, StorageError
from sparkflow.files.delta.snapshot import Snapshot, TableFile
from sparkflow.files.stores.redaction import fail

# Delta Lake has one calendar. A file that Spark wrote in the old one says so itself.
_CALENDAR = {"datetimeRebaseMode": "CORRECTED", "int96RebaseMode": "CORRECTED"}


def unreadable(table: str, reason: str) -> BadValueError:
    """The error for a table with a feature that is not read."""
    return BadValueError(
        f"sf.read_delta cannot read {name_of(table)}, because {reason}; use "
        "spark.read.format('delta'), which needs Delta Lake's JAR"
    )


class TableScan(Scan):
    """The files of a snapshot that may pass some filters. `table` is the URI of its folder."""

    def __init__(
        self,
        cluster: SparkCluster,
        spark: SparkSession,
        table: str,
        snapshot: Snapshot,
        schema: StructType,
        comparisons: list[list[Comparison]],
    ) -> None:
        places, keys = skipping.chosen(snapshot, comparisons), snapshot.terms.partition_by
        chosen = [snapshot.files[place] for place in places]
        if marked := [file.path for file in chosen if snapshot.deleted.get(file.path)]:
            reason = f"rows of {marked[0]} were deleted in place (the feature deletionVectors)"
            raise unreadable(table, reason)
        wanted = [files.uri_of(table, file) for file in chosen]
        paths = list(map(table_logs.literal, files.folders(wanted)))
        self._stored = StructType([field for field in schema if field.name not in keys])
        source, listed = _listed(spark, table, paths, self._stored)
        super().__init__(cluster, source, schema.fields)
        found = [_found(listed, uri, snapshot.version) for uri in wanted]
        self.uris, self._keys = set(found), keys
        self._watch = Watch(spark, paths, self.uris, timed=False)
        self._files = self._described(snapshot, places, found, chosen)
        if obstacle := self._refusal():
            self._found = Findings(obstacle=obstacle)
        else:
            self._prepare(self._named(), keys, comparisons)

    def _described(
        self, snapshot: Snapshot, places: Array, uris: list[str], chosen: list[TableFile]
    ) -> DataFrame:
        kinds, values = {field.name: field.dataType for field in self.fields}, []
        for key in self._keys:
            column = snapshot.column("partition", key)
            assert column is not None
            values.append((kinds[key], column.take(places)))
        rows = [(uri, file.bytes, file.time) for uri, file in zip(uris, chosen, strict=True)]
        return files.described(self.spark, rows, values, self.tasks_for(len(rows)))

    def _named(self) -> DataFrame:
        """The files with the partition columns' own names, after one that has the rest."""
        about = "_" * (1 + max(map(len, self._keys), default=0))
        values = (sql.col(f"p{n}").alias(key) for n, key in enumerate(self._keys))
        return self._files.select(sql.struct(*files.DESCRIBING).alias(about), *values)

    def _describing(self, named: DataFrame) -> list[str]:
        return [f"{named.columns[0]}.{part}" for part in files.DESCRIBING]

    def rows(self) -> DataFrame:
        """All the rows of the files."""
        if not self.uris:
            return blank(self.spark, StructType(self.fields))
        uri = f"{listing.metadata_column(self.source)}.file_path"
        rows = self.source.where(files.among(uri, list(self.uris)))
        if not self._keys:
            return rows
        inner = {name: f"c{n}" for n, name in enumerate(self._stored.names)}
        kept = (f"{quoted(name)} AS {own}" for name, own in inner.items())
        values = self._files.selectExpr(f"{files.key('uri')} AS uri", *self._files.columns[3:])
        joined = rows.selectExpr(*kept, f"{files.key(uri)} AS uri").join(
            values.hint("broadcast"), "uri", "left"
        )
        inner |= {key: f"p{n}" for n, key in enumerate(self._keys)}
        return joined.select(
            [
                sql.col(inner[each.name]).alias(each.name, metadata=each.metadata)
                for each in self.fields
            ]
        )

    def fixed(self, frame: DataFrame) -> DataFrame:
        """A frame of these rows, which raises if a file has gone.

        A Spark Connect server may list the folders again, and the filter would not miss the file.
        """

        def is_outdated() -> bool:
            if gone := self.uris - listing.files_of(self.source):
                raise changed(min(gone), "has gone")
            return False

        return late.replanned(frame, is_outdated, lambda: frame) if late.is_remote(frame) else frame


def blank(spark: SparkSession, schema: StructType) -> DataFrame:
    """A frame with no rows."""
    nulls = (sql.lit(None).cast(f.dataType).alias(f.name, metadata=f.metadata) for f in schema)
    return spark.range(0, numPartitions=1).select(*nulls)


def _listed(
    spark: SparkSession, table: str, paths: list[str], schema: StructType
) -> tuple[DataFrame, dict[str, str]]:
    """Spark's frame of all the files under some paths, and their URIs by `files.path_of`."""
    if not paths:
        return spark.range(0), {}
    reader = spark.read.schema(schema).options(**listing.STRICT, **_CALENDAR)
    try:
        source = reader.option("recursiveFileLookup", True).parquet(*paths)
        return source, {files.path_of(uri): uri for uri in listing.files_of(source)}
    except Exception as error:  # each engine and file system has its own
        message = f"Spark cannot list the files of {name_of(table)}: {listing.cause(error)}"
        fail(StorageError, message, table)


def _found(listed: dict[str, str], uri: str, version: int) -> str:
    """A file's URI as Spark spells it."""
    if (found := listed.get(files.path_of(uri))) is None:
        raise DamagedError(
            f"version {version} of the Delta table has the file {name_of(uri)}, which Spark does "
            "not find; a vacuum deletes the files of old versions, so read a later one"
        )
    return found
