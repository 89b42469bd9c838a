"""A DataFrame of classic Spark, whose partitions can be pinned and whose blocks can be kept."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace

import pyarrow as pa
from pyspark.sql import DataFrame
from pyspark.sql import functions as sql

from sparkflow.commit.inputs import PhaseInput
from sparkflow.commit.map_task import MapTask
from sparkflow.commit.phase import Phase
from sparkflow.commit.receipts import ReceiptLog
from sparkflow.commit.writing.task import Pieces, WriteTask
from sparkflow.engines.classic.cache_blocks.driver import Blocks
from sparkflow.engines.classic.cache_blocks.task import Work
from sparkflow.engines.classic.cluster import ClassicCluster
from sparkflow.engines.classic.fixed import FixedInput
from sparkflow.engines.classic.pinned import PinnedInput
from sparkflow.engines.classic.pinned_phase import PinnedPhase
from sparkflow.engines.classic.sampling import first_rows
from sparkflow.engines.classic.splits import SplitInput
from sparkflow.engines.frame import Found, Frame, Output
from sparkflow.engines.private import graphs, jvm, rdds, scheduler
from sparkflow.engines.private.deriving import unnoted
from sparkflow.engines.records import recall, remember
from sparkflow.engines.spark import wire
from sparkflow.engines.spark.frame import SparkFrame
from sparkflow.engines.spark.parquet import direct
from sparkflow.engines.spark.writing import Attempt
from sparkflow.files.cache.packing import Buffer
from sparkflow.tasks.functions.rate import Share
from sparkflow.tasks.reductions.reduction import ReductionTask


class ClassicFrame(SparkFrame):
    """A DataFrame of classic Spark."""

    cluster: ClassicCluster
    _lost_before: int | None = None  # executors, before the shuffles of a write's next try

    def first_rows(self, rows: int) -> DataFrame:
        with self.cluster.job("sample rows"):
            return first_rows(unnoted(self.source), rows)

    def batches(self, frame: DataFrame) -> list[pa.RecordBatch]:
        return rdds.collect_arrow(frame)

    def partitions(self, frame: DataFrame) -> int | None:
        return rdds.partitions(frame)

    def share_of_rate(self) -> Share:
        return Share() if jvm.is_local(self.cluster.sc) else self.cluster.dealer.share()

    def cached(self) -> DataFrame:
        same, every = unnoted(self.source).select("*"), list(range(len(self.names)))
        # Later plans have to show a map that writes, so its rows come through the JVM.
        writes = self._direct is not None and any(self.maps())
        rows = None if writes else self.direct(every, None, "cache_blocks")
        if rows is not None:
            direct.declared(same, rows)
        return remember(same, Blocks(self.cluster, self._input(rows, every, len(every))))

    def _input(
        self, rows: direct.Direct | None, columns: list[int], hashed: int
    ) -> Callable[[], FixedInput]:
        """Fixes the partitions of some columns, when it is called."""
        if rows is None:
            return functools.partial(PinnedInput, self.cluster, self.outgoing(columns), hashed)
        return functools.partial(SplitInput, self.cluster, rows, columns, hashed)

    def reduce(self, task: ReductionTask, columns: list[int], title: str) -> Sequence[Buffer]:
        blocks = recall(self.source, Blocks)
        if blocks is None:
            return super().reduce(task, columns, title)
        work = Work(task.partition, tuple(columns), None if task.ordered else task.combine)
        return blocks.run(work, range(blocks.input.count), title)

    def after_shuffles(self, pinned: PhaseInput | None) -> Frame | None:
        if not isinstance(pinned, PinnedPhase) or (shuffled := pinned.source.shuffled()) is None:
            return None
        frame = ClassicFrame(self.cluster, wire.chosen(shuffled.rows, pinned.carried))
        frame.unpinned = ClassicFrame(self.cluster, wire.chosen(shuffled.plan, pinned.carried))
        frame._lost_before = shuffled.lost_executors
        return frame

    def write(self, task: WriteTask, columns: list[int], title: str) -> Pieces:
        if self._lost_before is None:
            self._lost_before = graphs.lost_executors(self.cluster.sc)
        return super().write(task, columns, title)

    def restarted(self, query: DataFrame, attempts: list[Attempt]) -> bool | None:
        """A lost executor may also have had Spark run a part of a stage between two shuffles."""
        sc, before = self.cluster.sc, self._lost_before or 0
        self._lost_before = graphs.lost_executors(sc)
        shuffles = self.unpinned is not None or rdds.partitions(self.source) is None
        if shuffles and graphs.has_lost_executors(sc, before):
            return None
        if super().restarted(query, attempts) is False:
            return False
        started = scheduler.stage_attempts(sc, attempts[0].stage)
        return None if started is None else started > 1

    def track(self, mapped: DataFrame, phase: Phase) -> None:  # type: ignore[override]
        self.cluster.lineage.add(mapped, phase)

    def tracked(self) -> list[Phase]:
        return self.cluster.lineage.phases()

    def maps(self) -> Iterator[Found]:
        return itertools.starmap(Found, self.cluster.lineage.of(self.source))

    def cut_off(self, logs: Mapping[int, ReceiptLog]) -> tuple[ReceiptLog, str] | None:
        how = "this frame has a later checkpoint() or RDD, which may hide that map"
        log = self.cluster.lineage.maybe_hidden(self.source, logs.values())
        return None if log is None else (log, how)

    def pin(self, task: MapTask, columns: list[int], outputs: list[Output]) -> PhaseInput:
        carried = Output.carried(columns, outputs)
        if (blocks := recall(self.source, Blocks)) is not None:
            return PinnedPhase(blocks.input, columns, carried, blocks)
        source = self._input(
            self.direct(carried, task.bound, task.step.what), carried, len(columns)
        )()
        return PinnedPhase(source, list(range(len(columns))), list(range(len(carried))), None)

    def map(
        self, task: MapTask, columns: list[int], outputs: list[Output], pinned: PhaseInput | None
    ) -> DataFrame:
        if not isinstance(pinned, PinnedPhase):
            carried = Output.carried(columns, outputs)
            draws = task.bound.seeds.draws and not self.streaming
            if draws and self.direct(carried, task.bound, task.step.what) is None:
                rows = self.outgoing(carried).select("*", sql.monotonically_increasing_id())
                return self.mapped(
                    rows, replace(task, phase=None, numbered=True), None, columns, outputs
                )
            return super().map(task, columns, outputs, pinned)
        return pinned.source.mapped(self, task, columns, outputs, pinned.carried)
