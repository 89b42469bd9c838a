"""A DataFrame of Spark Connect, whose partitions cannot be pinned."""

from __future__ import annotations

import functools
import weakref
from collections.abc import Iterator
from dataclasses import replace

import pyarrow as pa
from pyspark.sql import DataFrame

from sparkflow.commit.actions import ActionLog, Run, last_attempts, strangers
from sparkflow.commit.inputs import PhaseInput, Unpinned
from sparkflow.commit.jobs import Jobs
from sparkflow.commit.map_task import Job, MapTask
from sparkflow.commit.phase import Phase
from sparkflow.commit.pieces import Fetched
from sparkflow.commit.receipts import Content, Receipt
from sparkflow.engines.connect import trailers
from sparkflow.engines.connect.cluster import ConnectCluster
from sparkflow.engines.connect.links import Link
from sparkflow.engines.connect.watcher import Observed, Watcher
from sparkflow.engines.frame import Found, Output
from sparkflow.engines.private import analysis, late, plans, requests
from sparkflow.engines.private.deriving import unnoted
from sparkflow.engines.records import recall, remember
from sparkflow.engines.spark import settings, wire
from sparkflow.engines.spark.frame import SparkFrame
from sparkflow.engines.spark.parquet.direct import Direct, Feed
from sparkflow.engines.spark.writing import Attempt
from sparkflow.state.copies.access import ShippedData
from sparkflow.tasks.functions.binding import Bound
from sparkflow.tasks.functions.rate import Lanes, Share

_LEAST_SHARDS = 2, 8  # for state of a fixed size, and for state that grows
_MOST_TABLE_SHARDS = 16  # each is a task, and a large table may have few changes


class ConnectFrame(SparkFrame):
    """A DataFrame of Spark Connect."""

    cluster: ConnectCluster

    def first_rows(self, rows: int) -> DataFrame:
        return unnoted(self.source).limit(rows).coalesce(1)

    def batches(self, frame: DataFrame) -> list[pa.RecordBatch]:
        return list(frame.toArrow().to_batches())

    def share_of_rate(self) -> Share:
        """A client cannot reach a running task, so it fixes how many there are and their shares."""
        spark = self.source.sparkSession
        if settings.setting(spark, "spark.master", "").partition("[")[0] == "local":
            return Share()
        cores = self.cluster.cores(spark)
        if self.streaming or not analysis.is_plain_scan(self.source):
            return Lanes(cores)
        last = self.source.selectExpr("spark_partition_id()").tail(1)  # it reads one partition
        return Lanes(min(cores, last[0][0] + 1 if last else 1))

    def restarted(self, query: DataFrame, attempts: list[Attempt]) -> bool | None:
        """Without a shuffle there is no earlier stage, however busy the server is."""
        is_calm = super().restarted(query, attempts) is False and _shuffled_once(query)
        return False if is_calm or not analysis.has_shuffle(self.source) else None

    def track(self, mapped: DataFrame, phase: Phase) -> None:  # type: ignore[override]
        if (link := recall(mapped, Link)) is None:
            return  # no map made it, so its plan has the observation of the map that it reads
        plan, observed = plans.client_plan(mapped), self.cluster.watcher.observed
        observed[link.name] = Observed(phase, link.phases)
        weakref.finalize(plan, observed.pop, link.name, None).atexit = False

    def tracked(self) -> list[Phase]:
        watcher = self.cluster.watcher
        return [each.phase for each in (watcher.kept | watcher.observed).values()]

    def maps(self) -> Iterator[Found]:
        watcher, spark = self.cluster.watcher, self.cluster.spark

        def phases(message: requests.Message) -> tuple[list[Phase], bool] | None:
            hidden = (name := requests.observed_name(message)) is None
            if name is not None:
                names = [name]
            elif (relation := requests.checkpoint_id(message)) is not None:
                names = watcher.checkpoints.get(relation, [])
            elif requests.is_extension(message):
                names = requests.names_in(message)
            else:
                names = [*requests.names_on_server(spark, message)] if watcher.kept else []
            known = [found.phase for found in map(watcher.get, names) if found]
            return (known, hidden) if known else None

        root = requests.relation_of(self.source)
        for (known, hidden), after in plans.walk(root, requests.parts_of, phases):
            later = tuple(phase for some, _ in after for phase in some)
            yield from (Found(phase, later, hidden) for phase in known)

    def direct(self, columns: list[int], bound: Bound | None, what: str) -> Direct | None:
        """Only a map can pass receipts on, so other verbs read the frame that observes them."""
        if self._direct is not None and self._direct.reports:
            return None
        return super().direct(columns, bound, what)

    def _link(self, task: MapTask, columns: list[int], outputs: list[Output]) -> Link:
        rows = super().direct(Output.carried(columns, outputs), task.bound, task.step.what)
        before = recall(late.planned(self.base), Link)
        # Any of the maps that exist may meet in one plan, whose receipts all share one message.
        share = self.cluster.trailer_bytes // (1 + len(self.cluster.watcher.observed))
        budget = max(share, before.budget) if before else share
        follows = before and rows is None and self.base is self.source and not self.is_cached
        earlier = before.phases if before and (rows is not None or follows) else ()
        return Link(
            self, task, columns, outputs, rows, before if follows else None, budget, earlier
        )

    def pin(self, task: MapTask, columns: list[int], outputs: list[Output]) -> PhaseInput:
        return _Input(self._link(task, columns, outputs), self.cluster.watcher)

    def map(
        self, task: MapTask, columns: list[int], outputs: list[Output], pinned: PhaseInput | None
    ) -> DataFrame:
        if isinstance(pinned, _Input):
            share = task.inline_bytes // (2 + 2 * len(self.cluster.watcher.observed))
            link = pinned.link = replace(pinned.link, task=replace(task, inline_bytes=share))
        else:
            link = self._link(replace(task, phase=None), columns, outputs)
        if link.rows is not None and link.made.reports:
            mapped = self.remembered(link.observed(), link.made, link.task, columns, outputs)
        else:
            mapped = link.observed() if pinned else super().map(task, columns, outputs, None)
        return remember(mapped, link)


def _shuffled_once(query: DataFrame) -> bool:
    """Whether a collected frame's metrics show that no stage between two shuffles ran again.

    A task that runs again adds its records to those written, and they are not read twice. A sort
    or a self-join reads all of a shuffle several times. A limit reads a part, which looks the same
    as a task that ran again.
    """
    if query.executionInfo is None or query.executionInfo.metrics is None:
        return False
    steps = query.executionInfo.metrics.extract_graph()[1].values()
    counts = ({metric.name: metric.value for metric in step.metrics} for step in steps)
    shuffles = [each for each in counts if each.get("shuffleRecordsWritten")]
    unread = (each.get("recordsRead", 0) % each["shuffleRecordsWritten"] for each in shuffles)
    return len(shuffles) < 2 or not any(unread)


class _Input(Unpinned):
    def __init__(self, link: Link, watcher: Watcher) -> None:
        self._watcher = watcher
        self.link, self.count = link, link.rows.count if link.rows else 0

    def content(self, jobs: Jobs) -> Content:
        with self._watcher.own("scan"):
            return self.link.content(self.link.columns)

    def run_all(self, task: MapTask, shards: int, layouts: ShippedData) -> Fetched:
        link, cluster = self.link, self.link.frame.cluster
        if (rows := link.rows) is not None:
            feed = Feed(rows.numbers(), rows.tagged(link.columns, link.columns, rows.delivery()))
        else:
            feed = Feed(wire.renamed(link.source(link.columns)))
        fixed = all(layout.fixed_size for layout in layouts.open().values())
        shards = shards if fixed else min(shards, _MOST_TABLE_SHARDS)
        job = Job(range(2**31), shards=max(shards, _LEAST_SHARDS[not fixed]))
        source, body = feed.into(functools.partial(job.run, task))
        body = functools.partial(trailers.recorded, link.kind, task.phase or 0, body, job.shards)
        title = f"reduce: run {task.step.what}"
        with self._watcher.own("run"):
            fetched = cluster.merge_records(source, body, layouts, job.shards, title)
        sent = [r for n in fetched.notes if isinstance(n, trailers.Trailer) for r in n.receipts]
        for phase in link.earlier:
            if isinstance(log := cluster.receipts.log_of(phase), ActionLog):
                calls = last_attempts(receipt for receipt in sent if receipt.phase == phase)
                log.add_run(Run(calls, proven=bool(calls) and not strangers(calls), peek=True))
        # The trailers say what was read, and the job's own receipts what failed.
        variant = sum(trailers.variant_of(n) for n in fetched.notes if isinstance(n, Receipt))
        fetched.notes = [receipt for receipt in sent if receipt.phase == task.phase]
        fetched.notes.append(Receipt(task.phase or 0, None, 0, variant=variant))
        return fetched
