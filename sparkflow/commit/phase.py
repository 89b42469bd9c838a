"""A phase as the driver holds it, from the call of a map verb until it is reduced."""

from __future__ import annotations

import logging
import threading
import weakref
from abc import ABC, abstractmethod
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import replace

from sparkflow.commit.actions import ActionLog
from sparkflow.commit.choice import Choice, WhichRun
from sparkflow.commit.cluster import Cluster
from sparkflow.commit.cover import Cover
from sparkflow.commit.errands import Errand
from sparkflow.commit.map_task import OWN, REPAIRED, Job, MapTask, repaired_text
from sparkflow.commit.partials import FetchPartials
from sparkflow.commit.pieces import Changes, Fetched, files, written
from sparkflow.commit.receipts import EMPTY, Content, Receipt, content_of
from sparkflow.commit.stages import StageLog
from sparkflow.commit.whole import WholeCover
from sparkflow.errors import BadValueError, IncompleteError
from sparkflow.state.copies.access import ShippedData
from sparkflow.state.copies.driver import DriverCopy

_log = logging.getLogger("sparkflow")
_HEAVY_BYTES = 2**20
_MANY = 1000
_SWEEP_BYTES = 256 * 2**20


class Pinned(ABC):
    """A phase's input, fixed to one set of partitions."""

    count: int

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


class Unpinned(Pinned):
    """An input that an engine cannot fix, so a job runs all of it. `count` is 0 if unknown."""

    @abstractmethod
    def content(self) -> Content:
        """The content of the whole input just now, found without calling the function."""


class Phase:
    """A map whose function may write. It lives as long as any frame that was made from it."""

    def __init__(
        self,
        cluster: Cluster,
        pinned: Pinned,
        task: MapTask,
        resources: list[DriverCopy],
        parent: Phase | None,
    ) -> None:
        self.cluster, self.parent = cluster, parent
        self.resources: Collection[DriverCopy] = resources
        self.id = cluster.leases.take()
        share = cluster.inline_bytes // max(pinned.count, 1)
        self.task = replace(task, phase=self.id, inline_bytes=share)
        self.lock = threading.RLock()
        self.changes: Changes | None = None  # once covered: those not yet applied
        self.applied: set[str] = set()  # the resources that it was reduced into
        self.log: ActionLog | StageLog = (
            ActionLog(task.step.what, resources)
            if isinstance(pinned, Unpinned)
            else StageLog(task.step.what, resources, pinned.count)
        )
        self._pinned: Pinned | None = pinned
        self._counted, self._fetched_bytes = EMPTY, 0
        cluster.receipts.open(self.id, self.log)
        weakref.finalize(self, cluster.receipts.abandon, self.id).atexit = False

    def chain(self) -> Iterator[Phase]:
        """This phase, and those that it was applied directly to, last first."""
        phase: Phase | None = self
        while phase is not None:
            yield phase
            phase = phase.parent

    def settle(self, *, recompute: bool, run: WhichRun = None) -> None:
        """Collect the changes of one call for each row, unless that is done."""
        with self.lock:
            choice = Choice(self.task.step.what, recompute, run)
            if collecting := self.changes is None:
                self._collect(choice)
            elif self.log.differs is not None:
                choice.between(self.log.differs)
                if run == "last" and self.changes:
                    raise IncompleteError(
                        f"an earlier reduce took the state of {choice.what}, and the state of "
                        "later runs is not kept; pass run='first', or map again"
                    )
            self._close()
        if collecting and self._fetched_bytes > _SWEEP_BYTES:
            self.cluster.sweep()

    def _collect(self, choice: Choice) -> None:
        assert self._pinned is not None
        if not self.cluster.alive:
            raise BadValueError("the Spark application of this frame has stopped; map again")
        runner = _Runner(self, self._pinned)
        if isinstance(self.log, ActionLog):
            whole = WholeCover(self.log, runner.layouts, runner, choice)
            changes, counted = whole.collect(), whole.counted
        else:
            cover = Cover(self._pinned.count, self.log, runner.layouts, runner, choice)
            changes, counted = cover.collect(), list(cover.counted.values())
        self.log.count(counted)
        self.log.mark(written(changes))
        self._counted, self._fetched_bytes = content_of(counted), runner.fetched_bytes
        # Last, so that after an interrupt the next `reduce` simply collects again.
        self.changes = {name: part for name, part in changes.items() if name not in self.applied}

    def _close(self) -> None:
        """Let go of all but the changes, unless a file that they refer to may yet be lost."""
        if self._pinned is None or self.changes is None or files(self.changes):
            return
        self.resources = weakref.WeakSet(self.resources)  # a plan may outlive their handles
        # In process the snapshots are the driver's arrays, which a merge would have to copy.
        self.task = replace(self.task, bound=replace(self.task.bound, code=None, bindings=[]))
        self.log.close()
        self.cluster.leases.end(self.id)  # its files expire
        self._pinned = None

    def lose(self, names: Collection[str]) -> None:
        """Some files of the changes are missing or damaged, so the next `settle` collects anew."""
        with self.lock:
            if not set(files(self.changes or {})).isdisjoint(names):
                self.log.lose(frozenset(names))
                self.changes = None

    def content(self) -> Content:
        """Its input: the rows that it counted, or before that what a job that only hashes finds."""
        with self.lock:
            if self.changes is not None or self._pinned is None:
                return self._counted
            if isinstance(self._pinned, Unpinned):
                return self._pinned.content()
            every = range(self._pinned.count)
            runner = _Runner(self, self._pinned)
            return content_of(runner.run(every, every, direct=False).notes if every else [])

    def is_waiting(self, resource: DriverCopy) -> bool:
        """Whether it holds a resource that tasks may write, and was not yet reduced into it."""
        spec = resource.spec
        return spec.written and resource in self.resources and spec.id not in self.applied

    def held_bytes(self) -> int:
        """About how much it keeps in snapshots, receipts and changes; 0 only if it keeps none."""
        if self._pinned is None and not self.changes:
            return 0
        stored = sum(abs(call.size) + len(call.inline or b"") for call in self.log.receipts())
        return 1 + stored + self._fetched_bytes + sum(each.nbytes for each in self.resources)

    def applied_to(self, resource: DriverCopy) -> None:
        """A resource has taken this phase's changes, or has turned them down as a replay."""
        self.applied.add(resource.spec.id)
        (self.changes or {}).pop(resource.spec.id, None)
        self.log.clear(resource)
        self._close()

    def done(self) -> Iterable[int] | None:
        """The partitions that have made their writes to shared state; None for all."""
        if self.changes is not None:
            return None
        return {call.partition for call in self.log.receipts() if call.partition is not None}


class _Runner:
    def __init__(self, phase: Phase, pinned: Pinned) -> None:
        self._phase, self._pinned, self._cluster = phase, pinned, phase.cluster
        self._own: set[int] = set()
        self._doubts: dict[int, str | None] = {}
        self._written = [resource for resource in phase.resources if resource.spec.written]
        self.layouts = {resource.spec.id: resource.spec.layout for resource in self._written}
        self._layouts = self._cluster.shipper.declaration(self.layouts, "a merge function")
        self._dense = sum(each.nbytes for each in self._written if each.spec.layout.fixed_size)
        self.fetched_bytes = 0

    def run(self, partitions: Sequence[int], hashed: Iterable[int], *, direct: bool) -> Fetched:
        phase, shards = self._phase, 0
        if direct:
            latest = {call.partition: abs(call.size) for call in phase.log.receipts()}
            sizes = [latest[partition] for partition in partitions if partition in latest]
            shards = self._cluster.shards(self._merged_size(sizes), len(partitions))
        heavy = self._dense > max(phase.task.inline_bytes, _HEAVY_BYTES)
        job = Job(tuple(partitions), frozenset(hashed), heavy and not direct, shards)
        done = {
            link.id: link.done()
            for link in phase.chain()
            if any(resource.spec.scope != "partition" for resource in link.resources)
        }
        properties = {OWN: "true"} | ({REPAIRED: repaired_text(done)} if done else {})
        fetched = self._pinned.run(phase.task, job, self._layouts, properties)
        for receipt in fetched.notes:
            self._own.add(receipt.stage)
            self._cluster.note_copies(receipt)
        return fetched

    def run_all(self) -> Fetched:
        """Run every partition, however many there are, with the changes as task output."""
        size = 2 * sum(resource.nbytes for resource in self._written)
        job = Job((), shards=self._cluster.shards(size, _MANY))
        return self._pinned.run(self._phase.task, job, self._layouts, {})

    def content(self) -> Content:
        assert isinstance(self._pinned, Unpinned)
        return self._pinned.content()

    def falling_back(self, reason: str, repeated: int, *, silenced: bool) -> None:
        step = self._phase.task.step
        if repeated:
            self._cluster.recomputing(step.what, repeated, None, reason)
        else:
            # Rows that nobody could want were probably never read, so then nothing is repeated.
            level = logging.WARNING if step.outputs or silenced else logging.INFO
            _log.log(level, "reduce runs %s over all its input: %s", step.what, reason)

    def _merged_size(self, sizes: list[int]) -> int:
        """At most how large the merge of partials is: variables overlap, but tables may not."""
        grows = not all(layout.fixed_size for layout in self.layouts.values())
        rest = sum(max(size - self._dense, 0) for size in sizes) if grows else 0
        return max(max(sizes, default=0), min(self._dense, sum(sizes)) + rest)

    def fetch(self, errand: Errand) -> None:
        self._cluster.fetch(errand)

    def ask_for_partials(self, wanted: list[Receipt], attempt: int) -> Fetched:
        calls: dict[str, list[int | None]] = {}
        for receipt in wanted:
            calls.setdefault(receipt.executor, []).append(receipt.call)
        stored = sum(receipt.size for receipt in wanted)
        self.fetched_bytes = max(self.fetched_bytes, stored)
        size = self._merged_size([receipt.size for receipt in wanted])
        shards = self._cluster.shards(size, len(calls))
        shipped = self._cluster.shipper.ship(calls)
        work = FetchPartials(self._phase.id, shipped, self._layouts, shards)
        return self._cluster.visit(work, self._layouts, shards, attempt, "reduce: fetch state")

    def doubt(self, stage: int) -> str | None:
        if stage not in self._doubts:
            self._doubts[stage] = self._pinned.doubt(stage, own=stage in self._own)
            if self._doubts[stage]:
                _log.info("checking the rows of stage %d: %s", stage, self._doubts[stage])
        return self._doubts[stage]

    def reads_once(self, stage: int) -> bool:
        return self._pinned.reads_once(stage)

    def recomputing(self, partitions: Sequence[int], reason: str) -> None:
        what, count = self._phase.task.step.what, self._pinned.count
        self._cluster.recomputing(what, len(partitions), count, reason)
