"""Executor scope: one live copy per executor, as the driver's snapshot plus layers of changes.

`reduce` seals the layers under a new round number, and takes them. Tasks delete a sealed layer
only once their snapshot includes its round, so a `reduce` that fails has changed nothing.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from sparkflow.arrays.keys.store import Store
from sparkflow.commit import pieces
from sparkflow.commit.partials import fresh_id
from sparkflow.commit.scopes.executor.journal import Journal, Layer
from sparkflow.commit.scopes.executor.shared_store import SharedStore
from sparkflow.commit.scopes.partition.task import SnapshotBinding
from sparkflow.errors import CacheError, SparkflowError
from sparkflow.state.copies.access import ShippedData
from sparkflow.state.protocols import Method, P, R, V, Value
from sparkflow.tasks.functions.binding import Mode, Outcome, TaskCopy
from sparkflow.tasks.functions.site import TaskSite


class ExecutorBinding(SnapshotBinding):
    """`round` is the last one whose layers are part of the snapshot."""

    def __init__(self, spec: ShippedData, snapshot: ShippedData, lease: int, round: int) -> None:
        super().__init__(spec, snapshot)
        self.lease, self.round = lease, round

    def open(self, site: TaskSite, stamp: int, mode: Mode) -> TaskCopy:
        if mode is Mode.PRIVATE:
            return super().open(site, stamp, mode)
        return ExecutorCopy(self, site, stamp)


class ExecutorCopy(TaskCopy):
    """A task's view of its executor's copy. Each read and write is atomic among all workers."""

    def __init__(self, binding: ExecutorBinding, site: TaskSite, stamp: int) -> None:
        super().__init__(binding.spec.open(), f"executor:{site.folder.executor}")
        site.folder.require_plain_text(f"{self.spec.what}, with scope='executor',")
        self._snapshot: Any = self.spec.layout.thaw(binding.snapshot.open())
        self._stamp = stamp
        self._written: set[str] = set()
        self._version: int | None = None
        self._value: Any = None
        self._store: SharedStore | None = None
        self.journal = Journal(site.folder.make(binding.lease))
        self._open = True
        try:
            with self.journal.locked():
                self.journal.forget(binding.round)
        except BaseException:
            self.journal.close()  # which frees the lock, wherever an interrupt came
            raise

    def _mapped(self, layer: Layer) -> Store:
        """A layer's arrays; none, if its files are damaged, and it is then marked as lost."""
        try:
            if layer.listing:
                return SharedStore(self.journal.path(layer), layer.listing)
        except (FileNotFoundError, ValueError):
            self.journal.lose(layer)
        return Store()

    def replay(self, layers: list[Layer]) -> tuple[Value, dict[str, Any]]:
        """The snapshot with these layers applied, and each one's changes. Hold the lock."""
        value, changes = self._snapshot, {}
        for layer in layers:
            if (own := value.overlay(self._mapped(layer)).changes(0)) is not None:
                value = value.copy() if value is self._snapshot else value
                value.absorb(own)
                changes[layer.id] = own
        return value, changes

    def changes(self, layers: list[Layer]) -> dict[str, Any]:
        """Each layer's changes, on top of those before it. Hold the lock."""
        if not layers:
            return {}
        value, changes = self.replay(layers[:-1])
        last = value.overlay(self._mapped(layers[-1])).changes(0)
        return changes if last is None else changes | {layers[-1].id: last}

    def _current(self, *, writing: bool = False) -> Any:
        """The value as it is now. Hold the journal's lock."""
        journal = self.journal
        if self._version != journal.version or (writing and self._store is None):
            # Sealed layers that are still here belong to a reduce that the snapshot predates.
            base, _ = self.replay(journal.layers[:-1])
            store = self._mapped(journal.layers[-1])
            if writing and not isinstance(store, SharedStore):
                journal.path(journal.layers[-1]).mkdir(mode=0o700, exist_ok=True)
                store = SharedStore(journal.path(journal.layers[-1]), {})
            self._store = store if isinstance(store, SharedStore) else None
            self._value, self._version = base.overlay(store), journal.version
            self._value.stamp = self._stamp
        return self._value

    def read(self, method: Method[V, P, R], *args: P.args, **kw: P.kwargs) -> R:
        with self.lock:
            if not self._open:
                return method(self._snapshot, *args, **kw)
            with self.journal.locked():
                return method(self._current(), *args, **kw)

    def write(self, method: Method[V, P, R], *args: P.args, **kw: P.kwargs) -> R | None:
        with self.lock:
            self.require_writable(method.__name__)
            try:
                with self.journal.locked():
                    return self._write(method, *args, **kw)
            except OSError as error:
                raise CacheError(
                    f"{self.spec.what} cannot be written on {self.device}: {error}; see that "
                    "spark.local.dir has room"
                ) from error

    def _write(self, method: Method[V, P, R], *args: P.args, **kw: P.kwargs) -> R:
        journal, value = self.journal, self._current(writing=True)
        layer, whole = journal.layers[-1], False
        journal.flag(writing=True)
        try:
            result = method(value, *args, **kw)
            self._written.add(layer.id)
            whole = True
            return result
        except SparkflowError:
            whole = True  # a value checks before it changes anything
            raise
        finally:
            assert self._store is not None
            if whole and self._store.listing != layer.listing:
                layer.listing = dict(self._store.listing)
                journal.publish()
                self._version = journal.version
            elif whole:
                journal.flag(writing=False)

    def after_fork(self) -> None:
        super().after_fork()
        if self._open:  # through the parent's descriptor, it would share the parent's lock
            self.journal.close()
            self.journal = Journal(self.journal.folder)

    def finish(self, rows: int) -> Outcome:
        if self._written and (weight := self.spec.layout.rule.weight(rows)):
            self.write(type(self._snapshot).count_rows, weight)
        return Outcome(copies=tuple(self._written))

    def close(self) -> None:
        with self.lock:
            if self._open:
                self.journal.close()
            super().close()
            self._open = False
            self._value = self._store = None


@dataclass(frozen=True)
class CopyReport:
    """The note of a task that looked at one executor's copy."""

    executor: str
    layers: tuple[str, ...]
    lost: tuple[str, ...]
    value: Any = None  # frozen, for `gather`


@dataclass(frozen=True)
class Collect:
    """Work for every executor: seal the copy and return its changes, or return its value.

    `round` is None for the value. Layers in `skipped` are with the driver already.
    """

    binding: ExecutorBinding
    round: int | None
    skipped: frozenset[str]
    shards: int
    wanted: bool = True  # False where the driver only seals layers in order to drop them

    def __call__(self, site: TaskSite) -> Iterator[tuple[int, bytes]]:
        spec = self.binding.spec.open()
        layouts = {spec.id: spec.layout}
        total = pieces.Total(layouts)
        note = CopyReport(site.folder.executor, (), ())
        if site.folder.path(self.binding.lease).is_dir():
            copy = ExecutorCopy(self.binding, site, 0)
            try:
                with copy.journal.locked():
                    note = self._look(copy, note.executor, total)
            finally:
                copy.close()
        return pieces.cut(fresh_id(), note, total.result(), layouts, self.shards)

    def _look(self, copy: ExecutorCopy, executor: str, total: pieces.Total) -> CopyReport:
        journal, value = copy.journal, None
        if self.round is None:
            layers = list(journal.layers)
            value = copy.replay(layers)[0].freeze()
        else:
            journal.seal(self.round)
            layers = [layer for layer in journal.layers[:-1] if layer.id not in self.skipped]
            for name, changes in copy.changes(journal.layers[:-1] if self.wanted else []).items():
                if name not in self.skipped:
                    total.add({copy.spec.id: changes})
        whole = tuple(layer.id for layer in layers if layer.listing)
        return CopyReport(executor, whole, tuple(layer.id for layer in layers if layer.lost), value)
