"""Running a phase's function on chosen partitions of its pinned input."""

from __future__ import annotations

import functools
from dataclasses import replace

from sparkflow.commit import pieces
from sparkflow.commit.inputs import Pinned
from sparkflow.commit.map_task import Job, MapTask
from sparkflow.commit.partials import FOLD
from sparkflow.commit.pieces import Fetched
from sparkflow.commit.receipts import Receipt
from sparkflow.engines.classic.cache_blocks.driver import Blocks
from sparkflow.engines.classic.cache_blocks.task import Work
from sparkflow.engines.classic.fixed import FixedInput
from sparkflow.engines.private import jvm
from sparkflow.state.copies.access import ShippedData

_TASKS_PER_CORE = 3


class PinnedPhase(Pinned):
    """A phase's view of a pinned input: the columns that it takes, and those that it carries."""

    def __init__(
        self, source: FixedInput, taken: list[int], carried: list[int], blocks: Blocks | None
    ) -> None:
        self.source, self._taken, self.carried, self._blocks = source, taken, carried, blocks
        self._checked: set[int] = set()  # stages whose rows `blocks` has vouched for
        self.count = source.count

    def run(
        self, task: MapTask, job: Job, layouts: ShippedData, properties: dict[str, str]
    ) -> Fetched:
        cluster, title = self.source.cluster, f"reduce: run {task.step.what}"
        with jvm.local_properties(cluster.sc, properties):
            if self._blocks is not None and not job.shards and not task.step.outputs:
                numbered = replace(job, partitions=range(self.count))
                work = Work(functools.partial(numbered.run, task), tuple(self._taken))
                fetched = pieces.assemble(self._blocks.run(work, job.partitions, title), {}, 1)
                self._checked.update(receipt.stage for receipt in fetched.notes)
                return _with_empties(fetched, task, job)
            if self.source.barrier:
                return self._run_all(task, job, layouts, title)
            source, count = self.source.only(job.partitions, self._taken), len(job.partitions)
            # Several partitions to a task merge in memory, which spares most of the writing.
            tasks = max(-(-count // FOLD), _TASKS_PER_CORE * cluster.sc.defaultParallelism)
            if job.heavy and tasks < count:
                frame, body = source.into(functools.partial(job.run_several, task))
                fetched = cluster.merge_records(frame.coalesce(tasks), body, layouts, 1, title)
                return _with_empties(fetched, task, job)
            frame, body = source.into(functools.partial(job.run, task))
            return cluster.merge_records(frame, body, layouts, job.shards or 1, title)

    def _run_all(self, task: MapTask, job: Job, layouts: ShippedData, title: str) -> Fetched:
        """Run a job with a task for every partition, and only hash those that it does not name."""
        every = range(self.count)
        others = frozenset(every).difference(job.partitions)
        job = replace(job, partitions=every, hashed=job.hashed | others)
        frame, body = self.source.only(every, self._taken).into(functools.partial(job.run, task))
        fetched = self.source.cluster.merge_records(frame, body, layouts, job.shards or 1, title)
        fetched.notes = [receipt for receipt in fetched.notes if receipt.partition not in others]
        return fetched

    def reads_once(self, stage: int) -> bool:
        return self.source.reads_once(stage)

    def doubt(self, stage: int, *, own: bool) -> str | None:
        return None if stage < 0 or stage in self._checked else self.source.doubt(stage, own=own)


def _with_empties(fetched: Fetched, task: MapTask, job: Job) -> Fetched:
    """For a job that read all its partitions to the end, and reported those that had rows."""
    stage = fetched.notes[0].stage if fetched.notes else -1
    empty = set(job.partitions).difference(receipt.partition for receipt in fetched.notes)
    fetched.notes += [Receipt(task.phase or 0, partition, stage) for partition in empty]
    return fetched
