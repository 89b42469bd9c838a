"""A sharded table on the driver, which holds only the manifest of its latest version."""

from __future__ import annotations

import contextlib
import functools
import weakref
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from dataclasses import replace
from typing import Any

from sparkflow.arrays.keys.store import Store
from sparkflow.commit.cluster import Cluster
from sparkflow.commit.durable import DurableCopy, LostChangesError, only_durable
from sparkflow.commit.phase import Phase
from sparkflow.commit.scopes.partition.driver import SnapshotDeployment
from sparkflow.commit.spool import Spool
from sparkflow.errors import BadValueError, DamagedError, SparkflowError, StorageError, WriteError
from sparkflow.files.batch_ids import Batches
from sparkflow.files.log import Outcome
from sparkflow.files.publishing import Publisher
from sparkflow.files.stores.locating import Location
from sparkflow.resources.sharded import caching, vacuum
from sparkflow.resources.sharded.commit import Writer
from sparkflow.resources.sharded.folder import Shard, TableFolder, Version
from sparkflow.resources.sharded.runs import Staged
from sparkflow.resources.sharded.staging import Maps
from sparkflow.resources.sharded.task import ShardedBinding
from sparkflow.resources.sharded.value import ShardedValue, StoredTable, unreachable
from sparkflow.state.copies.access import ShippedData, Spec
from sparkflow.state.copies.driver import DriverCopy
from sparkflow.state.display import Row
from sparkflow.state.optimizers import Optimizer
from sparkflow.state.protocols import Method, P, R, V
from sparkflow.state.table.value import TableLayout
from sparkflow.tasks.functions.binding import Binding

Change = Callable[[str], Version]  # writes a version's new files, with this prefix


class ShardedCopy(DurableCopy):
    """Every use first looks for a newer version in the folder, and every write commits one."""

    noun = "sharded table"

    def __init__(self, spec: Spec, folder: TableFolder, version: Version) -> None:
        assert isinstance(spec.layout, TableLayout)
        self.folder = folder
        self.stored = StoredTable(spec.layout, folder, version)
        super().__init__(spec, ShardedValue(self.stored, Store()))
        self.version, self.batches = version.number, version.batches
        self.maps, self._publisher = Maps(folder), Publisher(folder)
        self._close = weakref.finalize(self, self.maps.close)
        # A `reduce` that is interrupted once it has committed may be called again.
        self._merged = weakref.WeakKeyDictionary[Phase, Outcome]()
        self._prefixes = weakref.WeakKeyDictionary[Phase, str]()  # which a closed phase forgets

    def own_deployment(self) -> type[ShardedDeployment]:
        return ShardedDeployment

    @property
    def layout(self) -> TableLayout:
        """That of the spec, with the present optimizer."""
        assert isinstance(self.spec.layout, TableLayout)
        return self.spec.layout

    def latest(self) -> Version:
        """The newest version in the folder, which becomes the one that is read here."""
        with self.lock:
            self.require_alive()
            version = self.folder.latest(self.stored.version)
            if version.table != self.folder.table:
                raise StorageError(f"{self.spec.what} was replaced by another table; open it again")
            self._publisher.resolve()  # second, so that it knows of every commit in that version
            if version is not self.stored.version or self.layout is not self.stored.layout:
                self._take(version)
            return version

    def figures(self) -> dict[str, int]:
        """Those of the version that was last seen, and the bytes that the driver has fetched."""
        version = self.stored.version
        return {
            "version": version.number,
            "shards": len(version.shards),
            "keys": version.keys,
            "stored_bytes": version.bytes,
            "fetched_bytes": self.stored.fetched,
        }

    def usage(self) -> dict[str, Row]:
        return {"sharded": {"path": str(self.folder.place), **self.figures()}}

    def _take(self, version: Version) -> None:
        stored = StoredTable(self.layout, self.folder, version)
        self.value, stored.fetched = ShardedValue(stored, Store()), self.stored.fetched
        self.version, self.batches = version.number, version.batches
        for deployment in list(self.deployments.values()):
            deployment.outdate()
        self.stored = stored  # last, so that after an interrupt the next use takes it again

    def current(self) -> ShardedValue:
        self.latest()
        return ShardedValue(self.stored, Store())

    def read(self, method: Method[V, P, R], *args: P.args, **kw: P.kwargs) -> R:
        with self.lock:
            while True:
                version = self.latest()
                with self._unless_vacuumed(version):
                    return method(self.value, *args, **kw)

    @contextlib.contextmanager
    def _unless_vacuumed(self, version: Version) -> Iterator[None]:
        """Lets a loop go round again if another writer has replaced a version and deleted it."""
        try:
            yield
        except LostChangesError:
            raise
        except (DamagedError, StorageError):
            if self.folder.log.holds(version):
                raise

    def recall(self, key: Hashable, method: Method[V, P, R], *args: P.args, **kw: P.kwargs) -> R:
        return self.read(method, *args, **kw)

    def write(self, method: Method[V, P, R], *args: P.args, **kw: P.kwargs) -> None:
        def change(base: Version, prefix: str) -> Version:
            written: Any = ShardedValue(self.stored, Store())
            method(written, *args, **kw)
            changes = [rows] if (rows := written.rows()) else []
            writer = Writer(self.folder, self.layout, prefix)
            return replace(base, shards=writer.shards(base, changes))

        self._commit(lambda base: functools.partial(change, base))

    def reset(self, forget_batch_id: bool) -> None:
        def change(base: Version, prefix: str) -> Version:
            return replace(emptied(base), batches=Batches() if forget_batch_id else base.batches)

        self._commit(lambda base: functools.partial(change, base))

    def set_optimizer(self, optimizer: Optimizer | None) -> None:
        """Step by other settings from here on, and commit them for those who open the table."""
        if type(optimizer) is not type(self.layout.optimizer):
            raise BadValueError(
                f"{self.spec.what} was made with optimizer={self.layout.optimizer}, and cannot "
                f"change to {optimizer}; save it in a Checkpoint, and restore that with "
                "partial=True into a new table that has the new optimizer"
            )

        def plan(base: Version) -> Change | None:
            if optimizer is None or base.declaration["optimizer"] == optimizer.describe():
                return None
            declaration = base.declaration | {"optimizer": optimizer.describe()}
            return lambda prefix: replace(base, declaration=declaration)

        with self.merging, self.lock:
            self._commit(plan)
            self.redeclare(optimizer)

    def restore(self, rows: Staged, batches: Batches, done: Callable[[], None]) -> None:
        """Commit a version that has only these rows. `done` is called once it is there."""

        def change(base: Version, prefix: str) -> Version:
            shards = Writer(self.folder, self.layout, prefix).shards(emptied(base), [rows])
            return replace(base, shards=shards, batches=batches)

        def heard(outcome: Outcome) -> None:
            if outcome is Outcome.COMMITTED:
                done()

        self._commit(lambda base: functools.partial(change, base), heard)

    def merge(
        self,
        phases: Sequence[Phase],
        record: Callable[[Batches], Batches | None],
        done: Callable[[], None],
    ) -> None:
        new: list[Phase] = []
        for phase in phases:
            for binding in phase.task.bound.bindings:
                if isinstance(binding, ShardedBinding) and self.maps.has(binding.prefix):
                    self._prefixes[phase] = binding.prefix

        def plan(base: Version) -> Change | None:
            if Outcome.UNKNOWN in map(self._merged.get, phases):
                raise self.folder.unknown()
            new[:] = [phase for phase in phases if phase not in self._merged]
            if not new:
                done()
            elif (batches := record(base.batches)) is not None:
                return lambda prefix: replace(
                    base, shards=self._with_changes(base, new, prefix), batches=batches
                )
            return None

        def heard(outcome: Outcome) -> None:
            if outcome is not Outcome.LOST:
                self._merged.update(dict.fromkeys(new, outcome))
            if outcome is Outcome.COMMITTED:
                done()

        try:
            self._commit(plan, heard)
        except BaseException:
            with contextlib.suppress(SparkflowError):
                self.latest()  # which calls `done` if the commit is there
            raise

    def _with_changes(self, base: Version, phases: list[Phase], prefix: str) -> tuple[Shard, ...]:
        changes = [part for phase in phases for part in self._staged(phase)]
        writer = Writer(self.folder, self.layout, prefix, phases[-1].cluster)
        try:
            return writer.shards(base, changes)
        except (DamagedError, StorageError) as error:
            if not (lost := writer.lost(changes)):
                raise
            for phase in phases:
                phase.lose(lost)
            raise LostChangesError(
                f"{self.folder.staging / min(lost)} held changes that waited for reduce, and was "
                "damaged, deleted or vacuumed, so nothing was committed; call reduce again, and "
                "give vacuum a grace that is longer than any job"
            ) from error

    def _staged(self, phase: Phase) -> list[Any]:
        assert phase.changes is not None
        changes = phase.changes.get(self.spec.id)
        return [] if changes is None else list(changes) if isinstance(changes, Spool) else [changes]

    def release(self, phases: Iterable[Phase]) -> None:
        with self.lock:
            prefixes = {phase: self._prefixes[phase] for phase in phases if phase in self._prefixes}
            for phase, prefix in prefixes.items():
                if phase.cluster.lazy:
                    self.maps.mark(prefix, phase)
            self.maps.tidy(prefixes.values())

    def vacuum(self, keep: int, grace: float) -> None:
        """Delete what the last `keep` versions do not need, in the folder and in the caches."""
        with self.lock:
            version = self.latest()
            self.maps.tidy()
            clusters = [cluster for cluster in list(self.deployments) if cluster.alive]
        if vacuum.vacuum(self.folder, version, keep, grace):
            caching.drop_everywhere(clusters, version)

    def _commit(
        self,
        plan: Callable[[Version], Change | None],
        heard: Callable[[Outcome], None] = lambda outcome: None,
    ) -> None:
        """Commit what is planned for the latest version, again if another writer was quicker."""
        if self.scratch:
            raise WriteError(
                f"{self.spec.what} was opened inside a task, where it can only be read; "
                "open it on the driver, before calling the verb"
            )
        with self.merging, self.lock, self._publisher.tries(self.spec.what) as tries:
            for _ in tries:
                if (change := plan(base := self.latest())) is None:
                    return
                made = functools.partial(self._made, base, change)
                if version := self._publisher.attempt(base, made, heard):
                    self._take(version)
                    return

    def _made(self, base: Version, change: Change, prefix: str) -> Version | None:
        with self._unless_vacuumed(base):
            return change(prefix)
        return None

    def free(self, reason: str) -> None:
        super().free(reason)
        self._close()


def emptied(version: Version) -> Version:
    """A version with as many shards, and no keys."""
    return replace(version, shards=(Shard(),) * len(version.shards))


def require_one(resources: Iterable[DriverCopy], action: str) -> ShardedCopy | None:
    """The sharded table among some resources, with its latest version. Two cannot change as one."""
    table = only_durable(resources, action)
    assert table is None or isinstance(table, ShardedCopy)
    return table


def require_reach(cluster: Cluster, file: Location, folder: Location, what: str) -> None:
    """Raise unless the executors see a file as the driver does, or else something in its folder."""
    if not all(cluster.spread(functools.partial(_sees, file, folder), 2, f"look for {what}")):
        raise unreachable(what)


def _sees(file: Location, folder: Location, task: int) -> bool:
    return file.size() is not None or bool(folder.names())


class ShardedDeployment(SnapshotDeployment):
    """Ships the manifest of each version once, and keeps `vacuum` from it while it is read."""

    _reached = False

    def snapshot(self, resource: DriverCopy) -> ShippedData:
        assert isinstance(resource, ShardedCopy)
        with resource.lock:
            frozen = resource.current().freeze()
            if self._latest is None:
                shipped, is_read = self.cluster.shipper.watched(frozen)
                vacuum.spare(resource.stored.version, is_read)
                self._latest = resource.version, shipped
            return self._latest[1]

    def require_reach(self, resource: ShardedCopy) -> None:
        """Raise unless the executors see the folder. They are asked once."""
        if not self._reached:
            number = resource.latest().number  # raises if the driver does not see it either
            log = resource.folder.log
            require_reach(self.cluster, log.manifest(number), log.place, resource.spec.what)
            self._reached = True

    def binding(self, resource: DriverCopy, session_end: contextlib.ExitStack) -> Binding:
        assert isinstance(resource, ShardedCopy)
        self.require_reach(resource)
        with resource.lock:
            snapshot = self.snapshot(resource)
            prefix = resource.folder.new_prefix(resource.stored.version.number)
            binding = ShardedBinding(self.spec, snapshot, prefix)
            resource.maps.tidy()
            if resource.spec.written:
                resource.maps.add(prefix, binding)
            return binding
