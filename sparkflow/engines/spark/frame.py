"""Spark DataFrames, through the public DataFrame API alone."""

from __future__ import annotations

import contextlib
import functools
from abc import abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import cast

import pyarrow as pa
from pyspark.errors import PySparkException
from pyspark.sql import DataFrame
from pyspark.sql import functions as sql
from pyspark.sql.types import StructField, StructType

from sparkflow.arrays.columns.batches import wire_name
from sparkflow.arrays.columns.types import SHAPE, to_arrow_field, to_spark_field
from sparkflow.arrays.keys.casting import whole
from sparkflow.commit.inputs import PhaseInput
from sparkflow.commit.map_task import MapTask, Report
from sparkflow.commit.writing.task import Pieces, WriteTask
from sparkflow.engines.frame import BLOCK_ROWS, Frame, Output, Source
from sparkflow.engines.private import late
from sparkflow.engines.private.deriving import noting, unnoted
from sparkflow.engines.records import remember
from sparkflow.engines.spark import bypass, reducing, sending, settings, wire, writing
from sparkflow.engines.spark.cluster import SparkCluster
from sparkflow.engines.spark.parquet import direct, readers, steps
from sparkflow.engines.spark.parquet.direct import Direct, Feed
from sparkflow.errors import BadTypeError
from sparkflow.files.cache.packing import Buffer
from sparkflow.tasks.functions.binding import Bound
from sparkflow.tasks.functions.site import Body
from sparkflow.tasks.grouping import Grouping
from sparkflow.tasks.reductions.aggregation import Aggregation
from sparkflow.tasks.reductions.reduction import ReductionTask


class SparkFrame(Frame):
    """A DataFrame. Nothing here runs a job, apart from `collect`."""

    cluster: SparkCluster
    source: DataFrame
    unpinned: SparkFrame | None = None  # the same rows, if these come from shuffles that have run

    def __init__(self, cluster: SparkCluster, source: DataFrame) -> None:
        self.cluster, self.source = cluster, source
        promised = late.promised_schema(source)
        self.fields = list((source.schema if promised is None else promised).fields)
        self.names = [field.name for field in self.fields]
        self.streaming = promised is None and source.isStreaming
        self._chosen: dict[tuple[int, ...], Direct | None] = {}
        self._sent: dict[tuple[int, ...], writing.JvmRows] = {}

    @functools.cached_property
    def derived(self) -> steps.Derived:
        """What follows from the steps that made it of a direct frame, if any did."""
        return steps.derived(self.source, lambda: self.case_sensitive)

    @functools.cached_property
    def _direct(self) -> Direct | None:
        return direct.rows_of(self.source) or self.derived.rows

    @property
    def base(self) -> DataFrame:
        return self.derived.frames[0] if self.derived.frames else self.source

    @property
    def files(self) -> direct.FileRows | None:
        """How the workers read its rows, if they are those of files, with no map on the way."""
        known = None if late.is_postponed(self.source) else self._direct
        return known if isinstance(known, direct.FileRows) else None

    @property
    def waits(self) -> bool:  # type: ignore[override]
        return late.is_postponed(self.source) or bool(self.files and self.files.scan.waits)

    def when_needed(self, outputs: list[Output], make: Callable[[], Source]) -> Source:
        fields = self.fields_of(outputs) if self.waits else None
        if fields is None or any(wire.is_cast(field.dataType) for field in fields):
            return make()  # only Spark knows the type that a cast gives
        planned = cast(Callable[[], DataFrame], make)
        return noting(late.postponed(self.source.sparkSession, StructType(fields), planned))

    @functools.cached_property
    def case_sensitive(self) -> bool:  # type: ignore[override]
        return settings.flag(self.source.sparkSession, "spark.sql.caseSensitive", False)

    @property
    def is_cached(self) -> bool:  # type: ignore[override]
        """Whether Spark has a cache of this frame, or of a map that its workers would run."""
        if self.is_cached_itself or (self._direct and self._direct.bypassed):
            return True
        return self.base is not self.source and self.wrap(self.base).is_cached

    @property
    def is_cached_itself(self) -> bool:  # type: ignore[override]
        frames = self.source, *self.derived.frames[1:]
        return not late.is_postponed(self.source) and any(map(late.is_cached, frames))

    @functools.cached_property
    def zone(self) -> str:  # type: ignore[override]
        return str(self.source.sparkSession.conf.get("spark.sql.session.timeZone"))

    @functools.cached_property
    def release(self) -> str:  # type: ignore[override]
        return str(self.source.sparkSession.version)

    @property
    def ansi(self) -> bool:  # type: ignore[override]
        is_default = not self.release.startswith("3.")
        return settings.flag(self.source.sparkSession, "spark.sql.ansi.enabled", is_default)

    @property
    def block(self) -> int:  # type: ignore[override]
        setting = settings.setting(self.source.sparkSession, readers.BLOCK_SETTING, "")
        return readers.block_of(setting) or BLOCK_ROWS

    def field(self, position: int) -> pa.Field:
        return to_arrow_field(self.fields[position])

    def outgoing(self, columns: list[int]) -> DataFrame:
        """A fresh plan of some columns, as Python takes them; a filler, for none."""
        kinds = [(n, self.fields[n].dataType) for n in columns]
        chosen = [wire.outgoing(wire_name(n), k) if wire.is_cast(k) else n for n, k in kinds]
        return wire.chosen(wire.renamed(self.source), chosen or [sql.lit(False)])

    def direct(self, columns: list[int], bound: Bound | None, what: str) -> Direct | None:
        """How the workers of a verb make some columns by themselves; None if the JVM sends them.

        `bound` is the code that they run, if that is known.
        """
        rows, key = self._direct, tuple(columns)
        if rows.trial if rows else self.derived.obstacle is None:
            return rows
        if key not in self._chosen:
            obstacle: str | None
            if rows is None:
                obstacle = self.derived.obstacle
            elif self.is_cached:
                obstacle = "the frame is cached"
            elif rows.classes if bound is None else rows.classes & bound.classes:
                obstacle = (
                    "an earlier map uses a class of yours, which one worker cannot load twice"
                )
            elif obstacle := rows.obstacle(columns):
                rows.verify()
            self.cluster.reading(what, obstacle)
            self._chosen[key] = None if obstacle else rows
        return self._chosen[key]

    def _feed(
        self, columns: list[int], bound: Bound | None, what: str, *, lasting: bool = False
    ) -> Feed:
        """Some columns to reduce, in a job, or with `lasting` in a frame that the user gets."""
        if (rows := self.direct(columns, bound, what)) is None:
            return Feed(self.outgoing(columns))
        numbers = rows.lasting_numbers(rows.tasks) if lasting else rows.numbers(tasks=rows.tasks)
        return Feed(numbers, rows.reader(columns, rows.delivery(reducing=True)))

    @abstractmethod
    def first_rows(self, rows: int) -> DataFrame:
        """The first rows, in one partition, as the JVM finds them."""

    def head(self, rows: int) -> Frame:
        # The JVM searches many partitions at once for the rows that pass a filter.
        if (known := self.files) is not None and not self.is_cached:
            if not (known.obstacle(list(range(len(self.names)))) or any(known.scan.alternatives)):
                first = direct.FirstRows(known, rows)
                return self.wrap(remember(unnoted(self.source).limit(rows), first))
            known.verify()
        return self.wrap(self.first_rows(rows))

    def grouped(self, grouping: Grouping, first: int | None = None) -> Frame:
        _refuse_collations([self.fields[position] for position in grouping.keys], "map_groups")
        keys, frame = list(map(wire_name, grouping.keys)), wire.renamed(self.source)
        if first is None:
            if self._direct is not None:
                self._direct.verify()
                self.cluster.reading("map_groups", "its rows have to be shuffled")
            frame = frame.repartition(*keys)
        else:
            wanted = wire.renamed(self.first_rows(first)).selectExpr(*(f"{k} {k}_" for k in keys))
            same = sql.expr(" and ".join(f"{key} <=> {key}_" for key in keys))
            frame = frame.join(sql.broadcast(wanted), same, "left_semi").repartition(1)
        ordered = frame.sortWithinPartitions(*keys, *map(wire_name, grouping.order_by))
        return self.wrap(ordered.toDF(*self.names))

    def narrowed(self, tasks: int | None) -> Frame:
        if tasks is None:
            return self
        if self._direct is not None:
            self._direct.verify()
            self.cluster.reading("a map with rate=", "its partitions have to be coalesced")
        return self.wrap(unnoted(self.source).coalesce(tasks))

    def like(self, table: pa.Table) -> Frame:
        return self.wrap(sending.from_arrow(self.cluster, self.source.sparkSession, table))

    def collect(self, body: Body, columns: list[int], title: str) -> Sequence[Buffer]:
        feed = self._feed(columns, None, title)
        with self.cluster.job(title):
            return list(self.cluster.collect(*feed.into(body)))

    @abstractmethod
    def batches(self, frame: DataFrame) -> list[pa.RecordBatch]:
        """Collect a DataFrame as Arrow batches."""

    def arrays(self, columns: list[int]) -> list[pa.Array]:
        with self.cluster.job("collect columns"):
            batches = self.batches(self.outgoing(columns))
        if not batches:
            return [pa.array([], self.field(position).type) for position in columns]
        return [whole(column) for column in pa.Table.from_batches(batches).columns]

    def partitions(self, frame: DataFrame) -> int | None:
        """About how many partitions a frame has, where that is cheap to know."""
        return None

    def reduce(self, task: ReductionTask, columns: list[int], title: str) -> Sequence[Buffer]:
        feed = self._feed(columns, task.bound, title)
        with self.cluster.job(title):
            rows = self.direct(columns, task.bound, title)
            count = rows.tasks if rows else self.partitions(feed.frame)
            return reducing.states(self.cluster, task, feed, count, title)

    def aggregate(self, task: Aggregation, columns: list[int]) -> DataFrame:
        keys = [self.fields[position] for position in columns[: task.keys]]
        _refuse_collations(keys, "aggregate")
        fields = [*keys, *map(to_spark_field, task.outputs)]

        def aggregated(feed: Feed) -> DataFrame:
            return wire.restored(reducing.aggregated(self.cluster, task, feed, fields), fields)

        feed = self._feed(columns, task.bound, "aggregate", lasting=True)
        made = aggregated(feed)
        if feed.reader is None:
            return made
        return self._heeding_cache(made, lambda: aggregated(Feed(self.outgoing(columns))))

    def with_shapes(self, shapes: dict[int, tuple[int, ...]]) -> DataFrame:
        chosen = [
            sql.col(wire_name(n)).alias(f.name, metadata=f.metadata | {SHAPE: list(shapes[n])})
            if n in shapes
            else n
            for n, f in enumerate(self.fields)
        ]
        return wire.chosen(wire.renamed(self.source), chosen).toDF(*self.names)

    def type_name(self, position: int) -> str:
        return self.fields[position].dataType.simpleString()

    def unhashed_rows(self, columns: list[int]) -> Callable[[], str] | None:
        if late.is_postponed(self.source):  # its plan will show whether the workers make its rows
            return lambda: "" if self._direct is None else self._direct.digest()
        return None if self._direct is None else self._direct.digest

    def refresh(self, folder: str) -> None:
        with contextlib.suppress(PySparkException):  # a service that has no caches may refuse it
            self.source.sparkSession.catalog.refreshByPath(f"file:{folder}")

    def identity(self) -> str:
        return str(self.source.semanticHash())

    def write(self, task: WriteTask, columns: list[int], title: str) -> Pieces:
        if (rows := self.direct(columns, None, title)) is not None:
            return writing.from_splits(self.cluster, rows, columns, task, title)
        if (key := tuple(columns)) not in self._sent:
            sent = self.outgoing(columns)
            fresh = self.unpinned.outgoing(columns) if self.unpinned else sent
            self._sent[key] = writing.JvmRows(self.cluster, sent, fresh)
        return self._sent[key].write(task, title, self.restarted)

    def restarted(self, query: DataFrame, attempts: list[writing.Attempt]) -> bool | None:
        """Whether a stage ran again in the query of some tasks; None if that is not known.

        Other tasks would have begun among them, to make their input again.
        """
        serials = [attempt.serial for attempt in attempts]
        return False if max(serials) - min(serials) < len(serials) else None

    def map(
        self, task: MapTask, columns: list[int], outputs: list[Output], pinned: PhaseInput | None
    ) -> DataFrame:
        """A map that sends no receipts: a task reads its own writes, which then go."""
        carried, task = Output.carried(columns, outputs), replace(task, phase=None)
        if (rows := self.direct(carried, task.bound, task.step.what)) is not None:
            return self.chained(rows, task, None, columns, outputs)
        if bypass.pays(task, [self.fields[n] for n in carried[len(columns) :]]):
            return bypass.mapped(self.cluster, self.source, task, columns, outputs)
        return self.mapped(self.outgoing(carried), task, None, columns, outputs)

    def mapped(
        self,
        source: DataFrame,
        task: MapTask,
        report: Report,
        columns: list[int],
        outputs: list[Output],
    ) -> DataFrame:
        """Apply a task to `source`, which has the columns that it carries."""
        order = Output.order(outputs, Output.carried(columns, outputs), task.step.outputs)
        body = functools.partial(replace(task, order=order, prompt=True).map, report=report)
        fields = self.fields_of(outputs)
        return wire.restored(self.cluster.applied(source, body, fields, task.step.verb), fields)

    def chained(
        self,
        rows: Direct,
        task: MapTask,
        report: Report,
        columns: list[int],
        outputs: list[Output],
        hashed: Sequence[int] = (),
    ) -> DataFrame:
        """Apply a task to rows that its own worker makes. The next verb can do the same."""
        fields = self.fields_of(outputs)
        made = direct.MappedRows(rows, task, columns, outputs, fields, report, hashed)
        body = functools.partial(readers.rows_of, made.output(list(range(len(outputs)))))
        frame = self.cluster.applied(rows.lasting_numbers(rows.count), body, fields, task.step.verb)
        return self.remembered(wire.restored(frame, fields), made, task, columns, outputs)

    def remembered(
        self,
        mapped: DataFrame,
        made: Direct,
        task: MapTask,
        columns: list[int],
        outputs: list[Output],
    ) -> DataFrame:
        """A map of this frame whose workers make its rows, as the user gets it."""

        def through_jvm() -> DataFrame:
            made.bypassed = True
            source = self.outgoing(Output.carried(columns, outputs))
            return self.mapped(source, task, None, columns, outputs)

        if task.phase is None:  # as on any frame, a phase keeps the input that it was given
            mapped = self._heeding_cache(mapped, through_jvm)
        return direct.declared(mapped, made)

    def _heeding_cache(self, made: DataFrame, through_jvm: Callable[[], DataFrame]) -> DataFrame:
        """A verb's result, whose tasks run the maps behind this frame until one of them is cached.

        Its plan does not have theirs, so Spark would not find their cache by itself.
        """
        if self._direct is None or not self._direct.has_maps or self._direct.trial:
            return made
        rebuilt = functools.cache(through_jvm)
        return late.replanned(
            made, lambda: not rebuilt.cache_info().currsize and self.is_cached, rebuilt
        )

    def fields_of(self, outputs: list[Output]) -> list[StructField]:
        """The columns of a map of this frame."""
        return [
            to_spark_field(out.field) if out.position is None else self.fields[out.position]
            for out in outputs
        ]


def _refuse_collations(keys: list[StructField], verb: str) -> None:
    for key in keys:
        if "collate" in key.dataType.simpleString():
            raise BadTypeError(
                f"column {key.name!r} has a collation, and {verb} compares keys by their "
                "bytes; cast it to string, after lower() if case should not count"
            )
