"""Executor scope, on the driver: knowing the copies, and fetching their changes."""

from __future__ import annotations

import collections
import contextlib
import functools
import weakref
from collections.abc import Iterator, Set
from dataclasses import dataclass, field, replace
from typing import Any

from sparkflow.commit.cluster import Cluster
from sparkflow.commit.errands import Answers, Errand
from sparkflow.commit.partials import fresh_id
from sparkflow.commit.pieces import Fetched, Total, cut
from sparkflow.commit.scopes.executor.task import Collect, CopyReport, ExecutorBinding
from sparkflow.commit.scopes.partition.driver import SnapshotDeployment
from sparkflow.errors import StateLostError
from sparkflow.state.copies.driver import DriverCopy
from sparkflow.state.copies.steps import Action
from sparkflow.tasks.functions.site import TaskSite

_ROUNDS, _PATIENCE = 8, 60.0  # the second is in seconds: a copy cannot be computed again
_ROUNDS_FOR_A_WRITER = 3  # that is silent although as many executors have answered as are alive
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
        errand = _Copies(self, resource, collected, set(expected.values()), wanted=wanted)
        self.cluster.fetch(errand)
        lost = errand.lost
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
        collected.changes = errand.total.result().get(resource.spec.id)
        return collected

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


class _Copies(Errand):
    """Fills `collected` from the executors' copies. Receipts have named the `writers`.

    A task that was cut off wrote without a receipt, so every executor is asked.
    """

    def __init__(
        self,
        deployment: ExecutorDeployment,
        resource: DriverCopy,
        collected: CollectedCopies,
        writers: set[str],
        *,
        wanted: bool,
    ) -> None:
        self._deployment, self._resource, self._collected = deployment, resource, collected
        self._writers, self._wanted = writers, wanted
        self.total = Total({resource.spec.id: resource.spec.layout})
        self.lost: dict[str, str] = {}  # the executor of each layer that it reported as lost

    def gives_up(self, attempt: int, seconds: float, met: Set[str]) -> bool:
        return attempt >= _ROUNDS or (attempt > 0 and seconds > _PATIENCE)

    def ask(self, attempt: int, met: Set[str]) -> Answers:
        collected, binding = self._collected, self._deployment.binding(self._resource)
        work = Collect(binding, collected.round, frozenset(collected.layers), 1, self._wanted)
        fetched = self._visit(work, attempt)
        self.total.add(fetched.changes)
        notes: list[CopyReport] = fetched.notes
        for note in notes:
            collected.layers.update(note.layers, note.lost)
            self.lost.update(dict.fromkeys(note.lost, note.executor))
            if note.value is not None:
                collected.values[note.executor] = note.value
        answered = {note.executor for note in notes}
        if self._writers - answered - met and attempt + 1 < _ROUNDS_FOR_A_WRITER:
            return Answers(answered)
        return Answers(answered, fetched.executors)

    def _visit(self, work: Collect, attempt: int) -> Fetched:
        """One round of visits, made again in more shards if a copy is larger than was thought."""
        cluster, spec = self._deployment.cluster, self._resource.spec
        sealing, sources = work.round is not None, max(len(self._writers), 1)
        declared = cluster.shipper.declaration({spec.id: spec.layout} if sealing else {}, spec.what)
        size = total = 2 * self._resource.nbytes if spec.layout.fixed_size or not sealing else 0
        while True:
            shards = cluster.shards(total, sources)
            bounded = _Bounded(replace(work, shards=shards), size + _UNEXPECTED_BYTES // sources)
            fetched = cluster.visit(bounded, declared, shards, attempt, f"visit {spec.what}")
            sizes = [note for note in fetched.notes if isinstance(note, int)]
            if not sizes:
                return fetched
            size = max(sizes)
            total = size if spec.layout.fixed_size else max(total, sum(sizes))
