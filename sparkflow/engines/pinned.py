"""A DataFrame fixed to one physical RDD, whose rows carry their partition and a hash."""

from __future__ import annotations

import functools
import warnings
from collections.abc import Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from pyspark.sql import functions as sql

from sparkflow import context
from sparkflow.context import Parcel
from sparkflow.engines import jvm, wire
from sparkflow.engines.base import Pinned
from sparkflow.errors import SparkflowWarning
from sparkflow.phase import pieces
from sparkflow.phase.blocks import Work
from sparkflow.phase.inputs import wire_name
from sparkflow.phase.partials import FOLD
from sparkflow.phase.pieces import Haul
from sparkflow.phase.receipts import Receipt
from sparkflow.phase.task import Job, MapTask

if TYPE_CHECKING:
    from sparkflow.engines.blocks import Blocks
    from sparkflow.engines.classic import ClassicEngine

_TASKS_PER_CORE = 3


class PinnedInput:
    """The frame has wire names. Its first `hashed` columns go into the hash."""

    def __init__(self, engine: ClassicEngine, frame: Any, hashed: int) -> None:
        self.engine = engine
        with engine.job("fix the input's partitions"):
            self._rdd = jvm.PinnedRdd(frame)
        self._fields, self._hashed = frame.schema.fields, hashed
        self.count = self._rdd.count
        if self._rdd.hides_observation():
            warnings.warn(
                "the input of a map that writes state has an observe(), which Spark will not "
                "report, so Observation.get may wait for ever; observe the mapped frame instead",
                SparkflowWarning,
                stacklevel=context.caller_level(),
            )

    @functools.cached_property
    def _tags(self) -> list[Any]:
        # Added after pinning, because before it a local relation gives every row partition 0.
        hashed = wire.row_hash(self._fields[: self._hashed])
        return [sql.spark_partition_id().alias("partition"), hashed.alias("hash")]

    def _tagged(self, frame: Any, columns: list[int] | None) -> Any:
        names = ["*"] if columns is None else map(wire_name, columns)
        return frame.select(*names, *self._tags)

    def whole(self, columns: list[int]) -> Any:
        """Some columns of every partition, for the user's own actions."""
        return self._tagged(self._rdd.frame(), columns)

    def only(self, partitions: Sequence[int], columns: list[int] | None = None) -> Any:
        """Some partitions, in ascending order."""
        return self._tagged(self._rdd.only(partitions), columns)

    def doubt(self, stage: int, *, own: bool) -> str | None:
        """See `Pinned.doubt`."""
        attempts = jvm.stage_attempts(self.engine.sc, stage)
        if attempts is None:
            return None if own else "Spark no longer has its record"
        if attempts > 1:
            return "Spark ran it in several attempts, between which its input may have changed"
        return None


class PinnedPhase(Pinned):
    """A phase's view of a pinned input: the columns that it takes, and those that it carries."""

    def __init__(
        self, source: PinnedInput, taken: list[int], carried: list[int], blocks: Blocks | None
    ) -> None:
        self._source, self._taken, self._carried, self._blocks = source, taken, carried, blocks
        self._checked: set[int] = set()  # stages whose rows `blocks` has vouched for
        self.count = source.count

    def whole(self) -> Any:
        """The input for the user's own actions."""
        return self._source.whole(self._carried)

    def run(self, task: MapTask, job: Job, layouts: Parcel, properties: dict[str, str]) -> Haul:
        engine, title = self._source.engine, f"reduce: run {task.step.what}"
        with jvm.local_properties(engine.sc, properties):
            if self._blocks is not None and not job.shards and not task.step.outputs:
                numbered = replace(job, partitions=range(self.count))
                work = Work(functools.partial(numbered.run, task), tuple(self._taken))
                haul = pieces.assemble(self._blocks.run(work, job.partitions, title), {}, 1)
                self._checked.update(receipt.stage for receipt in haul.notes)
                return _with_empties(haul, task, job)
            source, count = self._source.only(job.partitions, self._taken), len(job.partitions)
            # Several partitions to a task merge in memory, which spares most of the writing.
            tasks = max(-(-count // FOLD), _TASKS_PER_CORE * engine.sc.defaultParallelism)
            if job.heavy and tasks < count:
                body = functools.partial(job.run_several, task)
                return _with_empties(
                    engine.haul(source.coalesce(tasks), body, layouts, 1, title), task, job
                )
            body = functools.partial(job.run, task)
            return engine.haul(source, body, layouts, job.shards or 1, title)

    def doubt(self, stage: int, *, own: bool) -> str | None:
        return None if stage < 0 or stage in self._checked else self._source.doubt(stage, own=own)


def _with_empties(haul: Haul, task: MapTask, job: Job) -> Haul:
    """For a job that read all its partitions to the end, and reported those that had rows."""
    stage = haul.notes[0].stage if haul.notes else -1
    empty = set(job.partitions).difference(receipt.partition for receipt in haul.notes)
    haul.notes += [Receipt(task.phase or 0, partition, stage) for partition in empty]
    return haul
