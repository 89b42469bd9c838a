"""The files of one `read_parquet` or `read_delta`, whose footers the workers read."""

from __future__ import annotations

import copy
import functools
import re
import threading
from abc import ABC, abstractmethod
from collections.abc import Sequence, Set
from dataclasses import replace
from typing import NamedTuple

import pyarrow as pa
from pyspark.errors import PySparkException
from pyspark.sql import DataFrame, SparkSession
from pyspark.sql import functions as sql
from pyspark.sql.types import StructField

from sparkflow.arrays.columns.batches import wire_name
from sparkflow.arrays.columns.frames import quoted
from sparkflow.arrays.columns.types import to_arrow
from sparkflow.engines.spark import wire
from sparkflow.engines.spark.cluster import SparkCluster
from sparkflow.engines.spark.parquet import filters, survey
from sparkflow.engines.spark.parquet.conditions import Alternatives
from sparkflow.engines.spark.parquet.files import Outside
from sparkflow.engines.spark.parquet.filters import Comparison
from sparkflow.engines.spark.parquet.matching import Calendars
from sparkflow.engines.spark.parquet.reading import Piece
from sparkflow.engines.spark.parquet.survey import Findings, Folders, Survey
from sparkflow.engines.spark.parquet.watch import Watch
from sparkflow.engines.spark.settings import setting, size_setting
from sparkflow.errors import BadTypeError, DamagedError
from sparkflow.files.cache.packing import pack, unpack
from sparkflow.state.copies.access import ShippedData
from sparkflow.tasks.functions.fingerprint import fingerprint

_ONLY_JVM = (  # settings that change what is read
    "spark.sql.files.ignoreCorruptFiles",
    "spark.sql.files.ignoreMissingFiles",
    "spark.sql.parquet.fieldId.read.enabled",
)
_FILES_PER_TASK = 500  # Spark would start a task for every 32, which takes longer than they do
_REBASE = "spark.sql.parquet.datetimeRebaseModeInRead"
_SHIFT = "spark.sql.parquet.int96TimestampConversion"
_REWRITTEN = {
    "__CHAR_VARCHAR_TYPE_STRING",
    "EXISTS_DEFAULT",
}  # metadata by which Spark pads or fills
_VARIANT = re.compile('(?<!"name":)"variant"')  # in a type's JSON


def _settings(spark: SparkSession) -> dict[str, str] | None:
    try:
        return {name: str(spark.conf.get(name)).lower() for name in (*_ONLY_JVM, _REBASE, _SHIFT)}
    except PySparkException:  # some Spark Connect services tell only a few
        return None


def _split_settings(spark: SparkSession) -> tuple[int, int, int]:
    """The least number of tasks or 0, the most bytes of one, and what a file counts for."""
    least = setting(spark, "spark.sql.files.minPartitionNum", "")
    most = size_setting(spark, "spark.sql.files.maxPartitionBytes", "128m")
    open_cost = size_setting(spark, "spark.sql.files.openCostInBytes", "4m")
    return int(least or 0), max(most, 1), open_cost


def _type_doubt(field: StructField) -> str | None:
    try:
        to_arrow(field.dataType)
    except BadTypeError as error:
        return str(error)
    converted = wire.is_cast(field.dataType) or _VARIANT.search(field.dataType.json())
    if converted or _REWRITTEN & field.metadata.keys():
        return f"only the JVM makes the type of column {field.name!r}"
    return None


class _Cut(NamedTuple):
    """The splits of all the files."""

    tasks: int
    size: int  # the bytes of the files
    splits: ShippedData


class Scan(ABC):
    """Some files with these `fields`. The plan of `source` names them. Threads may share a scan.

    One job reads the files' footers, when something first needs them. A subclass finds the files,
    and either calls `_prepare` or says in `_found` why the JVM has to read them.
    """

    uris: set[str]
    _watch: Watch
    _is_narrowed = False

    def __init__(self, cluster: SparkCluster, source: DataFrame, fields: list[StructField]) -> None:
        self.cluster, self.source, self.spark = cluster, source, source.sparkSession
        self.fields = fields
        self.alternatives: Alternatives = []
        self.row_filters = "none"  # see `filters.on_rows_text`
        self._comparisons: list[list[Comparison]] = []  # as `_compare` has had them
        self._survey: Survey | None = None
        self._settings = _settings(self.spark)
        self._doubts = {field.name: d for field in self.fields if (d := _type_doubt(field))}
        self._lock = threading.RLock()
        self._found: Findings | None = None  # of all the files
        self._made: _Cut | None = None
        self._least_tasks, self._most_bytes, self._open_cost = _split_settings(self.spark)

    def _refusal(self) -> str | None:
        if self._settings is None:
            return "the service does not say how it reads Parquet"
        return next(
            (f"{name} is set" for name in _ONLY_JVM if self._settings[name] == "true"), None
        )

    def _prepare(
        self, files: DataFrame, partitioned: tuple[str, ...], comparisons: list[list[Comparison]]
    ) -> None:
        """Make the input and the body of the job over the footers.

        `files` has a row for each, with the columns `partitioned` and those of `_describing`.
        """
        assert self._settings is not None
        on_folders = [[c for c in some if c.name in partitioned] for some in comparisons]
        self._compare(comparisons, partitioned)
        about = self._describing(files)
        if partitioned:
            wanted, flags = files.where(filters.either(on_folders)), map(filters.both, on_folders)
            listed = wanted.select(*map(sql.expr, about), *map(quoted, partitioned), *flags)
            listed = wire.renamed(listed)
        else:  # in text, since each `Column` costs a dozen calls into the JVM
            about += ["true"] * len(comparisons)
            listed = files.selectExpr([f"{part} {wire_name(n)}" for n, part in enumerate(about)])
        self._listed, self._listed_files = self._as_of_now(listed)
        unread = {*partitioned, *self._doubts}
        stored = [
            pa.field(f.name, to_arrow(f.dataType)) for f in self.fields if f.name not in unread
        ]
        calendars = Calendars(
            self._settings[_REBASE] == "corrected", self._settings[_SHIFT] == "true"
        )
        folders = [Folders(number) for number in range(len(comparisons))]
        self._survey = Survey(
            tuple(stored), partitioned, self.alternatives, folders, calendars, self._watch.timed
        )

    def _compare(self, comparisons: list[list[Comparison]], partitioned: tuple[str, ...]) -> None:
        self._comparisons = comparisons
        on_rows = [[c for c in some if c.name not in partitioned] for some in comparisons]
        self._on_rows = [comparison for some in on_rows for comparison in some]
        self.alternatives = list(map(filters.conditions, on_rows))
        self.row_filters = filters.on_rows_text(comparisons, partitioned)

    def narrowed(self, more: list[list[Comparison]]) -> Scan:
        """The rows of the same files that also pass a `where`, which the workers can apply."""
        if (before := self._survey) is None:
            return self  # the JVM reads them
        scan, keys = copy.copy(self), before.partitioned
        scan._lock, scan._found, scan._made = threading.RLock(), None, None
        scan._compare([own + some for own in self._comparisons for some in more], keys)
        on_keys = [filters.conditions(c for c in some if c.name in keys) for some in more]
        folders = [
            Folders(own.flag, (*own.conditions, *some))
            for own in before.folders
            for some in on_keys
        ]
        pushed = filters.conditions(c for some in more for c in some if c.name not in keys)
        floats = [c for c in pushed if c.values and pa.types.is_floating(c.field.type)]
        scan._survey = replace(
            before,
            alternatives=scan.alternatives,
            folders=folders,
            pushed=[*before.pushed, *floats],
        )
        scan._is_narrowed = True
        return scan

    @abstractmethod
    def _describing(self, files: DataFrame) -> list[str]:
        """SQL for a file's URI, its size, and its time in milliseconds."""

    def _as_of_now(self, listed: DataFrame) -> tuple[DataFrame, int | None]:
        """The same rows in a frame that keeps them, and how many if that is known."""
        return listed, None

    def tasks_for(self, files: int) -> int:
        """How many tasks read so many footers."""
        return max(self.cores, files // _FILES_PER_TASK)

    @property
    def waits(self) -> bool:
        """Whether the job over all the footers is still to run."""
        return self._found is None

    def look(self, spared: Set[Outside] = frozenset()) -> Findings:
        """What the files come to. The `spared` ones are not opened, unless all have been."""
        with self._lock:
            if self._found is not None:
                return self._found
            found = self._run(spared)
            self._found = None if found.spared else found
            return found

    def _run(self, spared: Set[Outside]) -> Findings:
        assert self._survey is not None
        shipped = self.cluster.shipper.ship(spared, "the list of Parquet files") if spared else None
        listed = self._listed.coalesce(self.tasks_for(len(self.uris)))
        found = Findings()
        with self._watch.blaming(), self.cluster.job("read the Parquet footers"):
            for payload in self.cluster.collect(listed, replace(self._survey, spared=shipped)):
                found.add(unpack(payload))
        seen = len(found.pieces) + len(found.spared) + found.unwanted
        if not (found.obstacle or found.damage or self._listed_files in (None, seen)):
            found.obstacle = "the service did not give the workers the whole list of files"
        if found.missed is not None:
            self._watch.require_listed(found.missed)
        self._watch.require_same(piece.file.uri for piece, _ in found.pieces)
        self._watch.require_same(file.uri for file in found.spared)
        found.pieces.sort(key=lambda each: -each[0].file.listed.size)  # as Spark orders them
        for comparison in self._on_rows:
            doubt = (self._doubts | found.doubts).get(comparison.name)
            if comparison.condition is None:
                doubt = f"only Spark can apply the filter on {comparison.name!r}"
            found.obstacle = found.obstacle or doubt
        return found

    def obstacle(self, columns: list[int], found: Findings | None = None) -> str | None:
        """Why the JVM has to read these columns of the files, or of those `found`, if it does.

        It raises if a file is not Parquet.
        """
        if _settings(self.spark) != self._settings:
            return "Spark's settings for Parquet have changed since the files were listed"
        found = found or self.look()
        if found.damage:
            raise DamagedError(found.damage)
        known = found.doubts | self._doubts
        doubts = (known.get(self.fields[column].name) for column in columns)
        return found.obstacle or next(filter(None, doubts), None)

    @functools.cached_property
    def cores(self) -> int:
        """How many tasks a small input should have."""
        return self._least_tasks or self.cluster.cores(self.spark)

    def split(self, pieces: Sequence[tuple[Piece, list[int]]]) -> list[list[Piece]]:
        """See `survey.splits`."""
        return survey.splits(pieces, self.cores if pieces else 1, self._most_bytes, self._open_cost)

    def _cut(self) -> _Cut:
        with self._lock:
            if self._made is None:
                splits = self.split(pieces := self.look().pieces)
                packed = pa.array(list(map(pack, splits)), pa.large_binary())
                shipped = self.cluster.shipper.ship(packed, "the list of Parquet files")
                size = sum(piece.file.stamp[0] for piece, _ in pieces)
                self._made = _Cut(len(splits), size, shipped)
            return self._made

    @property
    def count(self) -> int:
        """How many splits there are."""
        return self._cut().tasks

    @property
    def size(self) -> int:
        """The bytes of the files."""
        return self._cut().size

    @property
    def splits(self) -> ShippedData:
        """An array with the packed pieces of each split."""
        return self._cut().splits

    @functools.cached_property
    def unread(self) -> DataFrame:
        """No rows of one number, in a plan that names the files."""
        return self.source.where(sql.lit(False)).selectExpr("0L")

    def digest(self) -> str:
        """The same for the same files and filters, in any process."""
        if self._is_narrowed:  # a `where` often picks one batch from a folder that grows
            read = sorted((p.file.uri, p.file.checksum) for p, _ in self.look().pieces if p.groups)
            return fingerprint([read, [[c.text for c in some] for some in self._comparisons]])
        return fingerprint([sorted(self.uris), self.size, repr(self.alternatives)])
