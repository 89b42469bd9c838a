"""Executor scope, on the driver: knowing the copies, and fetching their changes."""

from __future__ import annotations

import collections
import contextlib
import functools
import time
import weakref
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from typing import Any

from sparkflow.commit.cluster import Cluster
from sparkflow.commit.partials import fresh_id
from sparkflow.commit.pieces import Fetched, Total, cut
from sparkflow.commit.scopes.executor.task import Collect, CopyReport, ExecutorBinding
from sparkflow.commit.scopes.partition.driver import SnapshotDeployment
from sparkflow.errors import StateLostError
from sparkflow.state.copies.driver import DriverCopy
from sparkflow.state.copies.steps import Action
from sparkflow.tasks.functions.site import TaskSite

_ATTEMPTS, _PATIENCE = 8, 60.0  # rounds and seconds: a copy cannot be computed again
_UNEXPECTED_BYTES = 16 * 2**20  # what all the copies together may exceed their estimate by


@dataclass
class CollectedCopies:
    """What a round of visits found. Nothing has changed until `ExecutorDeployment.commit`."""

    round: int | None
    changes: Any = None
    values: dict[str, Any] = field(default_factory=dict)
    layers: set[str] = field(default_factory=set)


@dataclass(frozen=True)
class _Bounded:
    """Work whose only note is the size of its records, if they are over `limit`."""

    work: Collect
    limit: int

    def __call__(self, site: TaskSite) -> Iterator[tuple[int, bytes]]:
        records = list(self.work(site))
        if (size := sum(len(payload) for _, payload in records)) > self.limit:
            return cut(fresh_id(), size, {}, {}, self.work.shards)
        return iter(records)


class ExecutorDeployment(SnapshotDeployment):
    """Hold the resource's `merging` lock from `take` to `commit`."""

    has_files = True

    def __init__(self, cluster: Cluster, resource: DriverCopy) -> None:
        super().__init__(cluster, resource)
        self._resource = weakref.ref(resource)
        self._take_lease()
        self._rounds = self._applied = 0
        self._writers: dict[str, str] = {}  # layer -> executor, as receipts reported
        self._taken: collections.deque[str] = collections.deque(maxlen=2**14)

    def _take_lease(self) -> None:
        self._lease = self.cluster.leases.take()
        self._end = weakref.finalize(self, self.cluster.leases.end, self._lease)

    def follow(self, resource: DriverCopy) -> None:
        resource.finish_step()
        layouts: Any = self._declared.layout, resource.spec.layout
        if type(layouts[0].optimizer) is not type(layouts[1].optimizer):
            self._end()  # so that an earlier frame's writes stay out of the new copies
            self._take_lease()
        super().follow(resource)

    @property
    def holds_writes(self) -> bool:  # type: ignore[override]
        return bool(self._writers)

    def binding(
        self, resource: DriverCopy, session_end: contextlib.ExitStack | None = None
    ) -> ExecutorBinding:
        with resource.lock:  # the snapshot and its round have to be of one moment
            self.follow(resource)
            return ExecutorBinding(self.spec, self.snapshot(resource), self._lease, self._applied)

    def wrote(self, executor: str, copy: str) -> None:
        resource = self._resource()
        if resource is not None and copy not in self._writers and copy not in self._taken:
            self._writers[copy] = executor
            writers, held, lease = self._writers, self.cluster.leases.is_held, self._lease
            self.cluster.hold(lease, lambda: bool(writers) and held(lease))
            if resource.spec.has_rule:
                resource.unreduced[self._end] = True

    def take(
        self, resource: DriverCopy, *, seal: bool, allow_lost: bool, wanted: bool = True
    ) -> CollectedCopies:
        """Visit the executors: for the changes in their copies, or without `seal` their values."""
        self._rounds += seal
        collected = CollectedCopies(self._rounds if seal else None)
        expected = self._writers.copy()
        layouts = {resource.spec.id: resource.spec.layout}
        total, lost, met = Total(layouts), dict[str, str](), set[str]()
        deadline = time.monotonic() + _PATIENCE
        for attempt in range(_ATTEMPTS if self.cluster.alive else 0):
            work = Collect(
                self.binding(resource), collected.round, frozenset(collected.layers), 1, wanted
            )
            fetched = self._visit(resource, work, max(len(set(expected.values())), 1), attempt)
            total.add(fetched.changes)
            notes: list[CopyReport] = fetched.notes
            for note in notes:
                met.add(note.executor)
                collected.layers.update(note.layers, note.lost)
                lost.update(dict.fromkeys(note.lost, note.executor))
                if note.value is not None:
                    collected.values[note.executor] = note.value
            # A task that was cut off wrote without a receipt, so every executor is asked.
            everyone = len(met) >= fetched.executors
            if everyone and (met >= set(expected.values()) or attempt > 1):
                break
            if time.monotonic() > deadline:
                break
        lost.update((layer, at) for layer, at in expected.items() if layer not in collected.layers)
        lost = {layer: at for layer, at in lost.items() if layer not in self._taken}
        if lost and not allow_lost:
            executors = ", ".join(sorted(set(lost.values())))
            raise StateLostError(
                f"the copy of {resource.spec.what} on executor {executors} "
                "is lost: the executor is gone or out of reach, a worker died while writing, or "
                "its files were damaged; pass allow_lost=True to go on without it, or use "
                "scope='partition', which is computed again"
            )
        collected.layers.update(lost)
        collected.changes = total.result().get(resource.spec.id)
        return collected

    def _visit(self, resource: DriverCopy, work: Collect, sources: int, attempt: int) -> Fetched:
        """One round of visits, made again in more shards if a copy is larger than was thought."""
        spec, sealing = resource.spec, work.round is not None
        declared = self.cluster.shipper.declaration(
            {spec.id: spec.layout} if sealing else {}, spec.what
        )
        size = total = 2 * resource.nbytes if spec.layout.fixed_size or not sealing else 0
        while True:
            shards = self.cluster.shards(total, sources)
            bounded = _Bounded(replace(work, shards=shards), size + _UNEXPECTED_BYTES // sources)
            fetched = self.cluster.visit(bounded, declared, shards, attempt, f"visit {spec.what}")
            sizes = [note for note in fetched.notes if isinstance(note, int)]
            if not sizes:
                return fetched
            size = max(sizes)
            total = size if spec.layout.fixed_size else max(total, sum(sizes))

    def commit(self, resource: DriverCopy, collected: CollectedCopies) -> None:
        """The resource's value now accounts for a round. It is an action of a step."""
        assert collected.round is not None
        self._applied = collected.round
        self._taken.extend(collected.layers)
        for layer in collected.layers:
            self._writers.pop(layer, None)
        if not self._writers:
            resource.unreduced.pop(self._end, None)

    def discarding(self) -> list[Action]:
        resource = self._resource()
        if resource is None or not self._used:
            return []
        collected = self.take(resource, seal=True, allow_lost=True, wanted=False)
        return [functools.partial(self.commit, resource, collected)]

    def free(self) -> None:
        super().free()
        self._end()
