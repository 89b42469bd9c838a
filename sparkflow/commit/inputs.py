"""The two kinds of input that a phase can have. Each brings its own log and its own cover.

An engine subclasses `Pinned` if it can fix an input's partitions, and `Unpinned` if it cannot.
"""

from __future__ import annotations

import logging
from abc import ABC, abstractmethod
from collections.abc import Iterable, Sequence

from sparkflow.commit.actions import ActionLog
from sparkflow.commit.choice import Choice
from sparkflow.commit.cover import Cover
from sparkflow.commit.jobs import Jobs
from sparkflow.commit.map_task import Job, MapTask
from sparkflow.commit.pieces import Changes, Fetched
from sparkflow.commit.receipts import Content, Receipt, ReceiptLog, content_of
from sparkflow.commit.stages import StageLog
from sparkflow.commit.whole import WholeCover
from sparkflow.state.copies.access import ShippedData
from sparkflow.state.copies.driver import DriverCopy

_log = logging.getLogger("sparkflow")
_HEAVY_BYTES = 2**20
_MANY = 1000  # partitions, where their number is not known


class PhaseInput(ABC):
    """The input of one phase, which lets go of it once it is closed."""

    count: int  # of partitions, or 0 if that is not known

    @abstractmethod
    def open_log(self, what: str, resources: list[DriverCopy]) -> ReceiptLog:
        """Start the log of the phase's receipts. It is called once, before the other methods."""

    @abstractmethod
    def collect(self, jobs: Jobs, choice: Choice) -> tuple[Changes, list[Receipt]]:
        """The merged changes of one call for each row, and those calls."""

    @abstractmethod
    def content(self, jobs: Jobs) -> Content:
        """The content of the whole input just now, found without calling the function."""


class Pinned(PhaseInput):
    """An input that is fixed to one set of partitions, which `Cover` counts one by one."""

    @abstractmethod
    def run(
        self, task: MapTask, job: Job, layouts: ShippedData, properties: dict[str, str]
    ) -> Fetched:
        """Run a job's partitions, and bring back what they yield."""

    def doubt(self, stage: int, *, own: bool) -> str | None:
        """Why a stage's receipts may not describe one consistent run. `own` ones just ran."""
        return None

    def reads_once(self, stage: int) -> bool:
        """Whether a stage is known to read no partition twice, as a self-union would."""
        return False

    def open_log(self, what: str, resources: list[DriverCopy]) -> StageLog:
        self._receipts = StageLog(what, resources, self.count)
        return self._receipts

    def collect(self, jobs: Jobs, choice: Choice) -> tuple[Changes, list[Receipt]]:
        runner = _Runner(self, self._receipts, jobs)
        cover = Cover(self.count, self._receipts, jobs, runner, choice)
        return cover.collect(), list(cover.counted.values())

    def content(self, jobs: Jobs) -> Content:
        every, runner = range(self.count), _Runner(self, self._receipts, jobs)
        return content_of(runner.run(every, every, direct=False).notes if every else [])


class _Runner:
    """The `Runner` of a `Cover`."""

    def __init__(self, pinned: Pinned, log: StageLog, jobs: Jobs) -> None:
        self._pinned, self._receipts, self._jobs = pinned, log, jobs
        self._own: set[int] = set()
        self._doubts: dict[int, str | None] = {}

    def run(self, partitions: Sequence[int], hashed: Iterable[int], *, direct: bool) -> Fetched:
        jobs, shards = self._jobs, 0
        if direct:
            latest = {call.partition: abs(call.size) for call in self._receipts.receipts()}
            sizes = [latest[partition] for partition in partitions if partition in latest]
            shards = jobs.cluster.shards(jobs.merged_size(sizes), len(partitions))
        heavy = jobs.dense_bytes > max(jobs.task.inline_bytes, _HEAVY_BYTES)
        job = Job(tuple(partitions), frozenset(hashed), heavy and not direct, shards)
        fetched = self._pinned.run(jobs.task, job, jobs.shipped_layouts, jobs.properties())
        for receipt in fetched.notes:
            self._own.add(receipt.stage)
            jobs.cluster.note(receipt)
        return fetched

    def doubt(self, stage: int) -> str | None:
        if stage not in self._doubts:
            self._doubts[stage] = self._pinned.doubt(stage, own=stage in self._own)
            if self._doubts[stage]:
                _log.info("checking the rows of stage %d: %s", stage, self._doubts[stage])
        return self._doubts[stage]

    def reads_once(self, stage: int) -> bool:
        return self._pinned.reads_once(stage)

    def recomputing(self, partitions: Sequence[int], reason: str) -> None:
        what, count = self._jobs.task.step.what, self._pinned.count
        self._jobs.cluster.recomputing(what, len(partitions), count, reason)


class Unpinned(PhaseInput):
    """An input that each job may cut anew, which `WholeCover` counts as a whole."""

    @abstractmethod
    def run_all(self, task: MapTask, shards: int, layouts: ShippedData) -> Fetched:
        """Run every partition, with the changes as task output in about so many shards."""

    def open_log(self, what: str, resources: list[DriverCopy]) -> ActionLog:
        self._receipts = ActionLog(what, resources)
        return self._receipts

    def collect(self, jobs: Jobs, choice: Choice) -> tuple[Changes, list[Receipt]]:
        cover = WholeCover(self._receipts, jobs, _WholeRunner(self, jobs), choice)
        return cover.collect(), cover.counted


class _WholeRunner:
    """The `WholeRunner` of a `WholeCover`."""

    def __init__(self, unpinned: Unpinned, jobs: Jobs) -> None:
        self._unpinned, self._jobs = unpinned, jobs

    def content(self) -> Content:
        return self._unpinned.content(self._jobs)

    def run_all(self) -> Fetched:
        jobs = self._jobs
        shards = jobs.cluster.shards(2 * sum(each.nbytes for each in jobs.written), _MANY)
        return self._unpinned.run_all(jobs.task, shards, jobs.shipped_layouts)

    def falling_back(self, reason: str, repeated: int, *, silenced: bool) -> None:
        step = self._jobs.task.step
        if repeated:
            self._jobs.cluster.recomputing(step.what, repeated, None, reason)
        else:
            # Rows that nobody could want were probably never read, so then nothing is repeated.
            level = logging.WARNING if step.outputs or silenced else logging.INFO
            _log.log(level, "reduce runs %s over all its input: %s", step.what, reason)
