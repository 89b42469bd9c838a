"""A phase as the driver holds it, from the call of a map verb until it is reduced."""

from __future__ import annotations

import threading
import weakref
from collections.abc import Callable, Collection, Iterable, Iterator
from dataclasses import replace

from sparkflow.commit.choice import Choice, WhichRun
from sparkflow.commit.cluster import Cluster
from sparkflow.commit.inputs import PhaseInput
from sparkflow.commit.jobs import Jobs
from sparkflow.commit.map_task import MapTask
from sparkflow.commit.pieces import Changes, files, written
from sparkflow.commit.receipts import EMPTY, Content, ReceiptLog, content_of
from sparkflow.errors import BadValueError, IncompleteError
from sparkflow.state.copies.driver import DriverCopy

_SWEEP_BYTES = 256 * 2**20


class Phase:
    """A map whose function may write. It lives as long as any frame that was made from it.

    Its map may not be planned yet. Whatever needs its input or its log calls `plan`, which has to
    `open` it, and at the end set `plan` to None. A write that runs the map itself needs neither.
    """

    def __init__(
        self,
        cluster: Cluster,
        plan: Callable[[Phase], object],
        task: MapTask,
        resources: list[DriverCopy],
        parent: Phase | None,
    ) -> None:
        self.cluster, self.parent = cluster, parent
        self.resources: Collection[DriverCopy] = resources
        self.id = cluster.leases.take()
        self.plan: Callable[[Phase], object] | None = plan
        self.task = replace(task, phase=self.id)
        self.lock = threading.RLock()
        self.changes: Changes | None = None  # once covered: those not yet applied
        self.applied: set[str] = set()  # the resources that it was reduced into
        self._log: ReceiptLog | None = None
        self._input: PhaseInput | None = None  # from when it is opened until it is closed
        self._counted, self._fetched_bytes = EMPTY, 0
        self._adopted: Changes | None = None  # of a write, until `settle` takes them
        weakref.finalize(self, cluster.receipts.abandon, self.id).atexit = False

    def open(self, source: PhaseInput) -> None:
        """Take its input, and start taking receipts."""
        share = self.cluster.inline_bytes // max(source.count, 1)
        self.task = replace(self.task, inline_bytes=share)
        self._input, self._log = source, source.open_log(self.task.step.what, list(self.resources))
        for resource in self.resources:
            if resource.spec.id in self.applied:
                self._log.clear(resource)
        self.cluster.receipts.open(self.id, self._log)

    def _require_plan(self) -> None:
        if not self.cluster.alive:
            raise BadValueError("the Spark application of this frame has stopped; map again")
        if (plan := self.plan) is not None:
            plan(self)

    @property
    def log(self) -> ReceiptLog:
        """Its receipts."""
        if self._log is None:
            self._require_plan()
        assert self._log is not None
        return self._log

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
            elif self._log is not None and self._log.differs is not None:
                choice.between(self._log.differs)
                if run == "last" and self.changes:
                    raise IncompleteError(
                        f"an earlier reduce took the state of {choice.what}, and the state of "
                        "later runs is not kept; pass run='first', or map again"
                    )
            self._close()
        if collecting and self._fetched_bytes > _SWEEP_BYTES:
            self.cluster.sweep()

    def _collect(self, choice: Choice) -> None:
        if self._adopted is not None:
            self.changes = self._unapplied(self._adopted)
            return
        source, jobs = self._open_input(), self.jobs()
        changes, counted = source.collect(jobs, choice)
        self.log.count(counted)
        self.log.mark(written(changes))
        self._counted, self._fetched_bytes = content_of(counted), jobs.fetched_bytes
        # Last, so that after an interrupt the next `reduce` simply collects again.
        self.changes = self._unapplied(changes)

    def _unapplied(self, changes: Changes) -> Changes:
        return {name: part for name, part in changes.items() if name not in self.applied}

    def _open_input(self) -> PhaseInput:
        self._require_plan()
        if self._input is None or self.changes is not None:
            raise BadValueError(
                f"an earlier reduce took the state of {self.log.what}, and no more of it is kept; "
                "map again. sf.write leaves the state in the resources, so it needs no reduce"
            )
        return self._input

    def require_open(self) -> None:
        """Raise unless its receipts are still kept."""
        self._open_input()

    def has_input(self, content: Content) -> bool:
        """Whether its whole input has this content just now, as a job that only hashes finds."""
        return self._open_input().content(self.jobs()) == content

    def adopt(self, changes: Changes, content: Content) -> None:
        """A write's own tasks made these changes from this input, and sent no receipts.

        `reduce` applies them without running the function. They replace any that are waiting.
        """
        with self.lock:
            changes = self._unapplied(changes)
            if changes or self.plan is None:
                self.log.mark(written(changes))
                self.log.differs = None
            self._counted = content
            if self.changes is None and not self._is_closed():
                self._adopted = changes
            else:
                self.changes = changes

    def _close(self) -> None:
        """Let go of all but the changes, unless a file that they refer to may yet be lost."""
        if self._input is None or self.changes is None or files(self.changes):
            return
        self.resources = weakref.WeakSet(self.resources)  # a plan may outlive their handles
        # In process the snapshots are the driver's arrays, which a merge would have to copy.
        self.task = replace(self.task, bound=replace(self.task.bound, code=None, bindings=[]))
        self.log.close()
        self.cluster.leases.end(self.id)  # its files expire
        self._input = self._adopted = None

    def lose(self, names: Collection[str]) -> None:
        """Some files of the changes are missing or damaged, so the next `settle` collects anew."""
        with self.lock:
            if not set(files(self.changes or {})).isdisjoint(names):
                self.log.lose(frozenset(names))
                self.changes = self._adopted = None

    def content(self) -> Content:
        """Its input: the rows that it counted, or before that what a job that only hashes finds."""
        with self.lock:
            if self._has_run() or self._is_closed():
                return self._counted
            return self._open_input().content(self.jobs())

    def is_waiting(self, resource: DriverCopy) -> bool:
        """Whether it holds a resource that tasks may write, and was not yet reduced into it."""
        spec = resource.spec
        return spec.written and resource in self.resources and spec.id not in self.applied

    def held_bytes(self) -> int:
        """About how much it keeps in snapshots, receipts and changes; 0 only if it keeps none."""
        if self._input is None and not self.changes:
            return 0
        stored = sum(abs(call.size) + len(call.inline or b"") for call in self.log.receipts())
        return 1 + stored + self._fetched_bytes + sum(each.nbytes for each in self.resources)

    def applied_to(self, resource: DriverCopy) -> None:
        """A resource has taken this phase's changes, or has turned them down as a replay."""
        self.stored_in(resource)
        self._close()

    def stored_in(self, resource: DriverCopy) -> None:
        """A write has put this phase's changes in a resource. The frame can be written again."""
        self.applied.add(resource.spec.id)
        for waiting in (self.changes, self._adopted):
            (waiting or {}).pop(resource.spec.id, None)
        if self._log is not None:
            self._log.clear(resource)

    def _is_closed(self) -> bool:
        return self.plan is None and self._input is None

    def _has_run(self) -> bool:
        return self.changes is not None or self._adopted is not None

    def jobs(self) -> Jobs:
        """For one attempt to collect its changes."""
        return Jobs(self.cluster, self.task, self.resources, self._shared_writes)

    def _shared_writes(self) -> dict[int, Iterable[int] | None]:
        """`_done`, for each phase of its chain that holds shared state."""
        return {
            link.id: link._done()
            for link in self.chain()
            if any(resource.spec.scope != "partition" for resource in link.resources)
        }

    def _done(self) -> Iterable[int] | None:
        """The partitions that have made their writes to shared state; None for all."""
        if self._has_run():
            return None
        return {call.partition for call in self.log.receipts() if call.partition is not None}
