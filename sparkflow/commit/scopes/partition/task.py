"""Partition scope, in a task: a snapshot with the task's own writes on top."""

from __future__ import annotations

from collections.abc import Container
from typing import Any

from sparkflow.arrays.keys.store import Store
from sparkflow.state.buffers import Buffer
from sparkflow.state.copies.access import LocalAccess, ShippedData, Spec
from sparkflow.state.protocols import Method, P, R, V
from sparkflow.tasks.functions.binding import Mode, Outcome, TaskCopy
from sparkflow.tasks.functions.site import TaskSite


class Replica(LocalAccess, TaskCopy):
    """A snapshot plus this task's own writes, which nobody sees before `reduce`."""

    _local: Any = None  # what the last write returned: for a `Mergeable`, the object to change

    def __init__(self, spec: Spec, site: TaskSite, snapshot: ShippedData, stamp: int) -> None:
        value = spec.layout.thaw(snapshot.open()).overlay(Store())
        value.stamp = stamp
        super().__init__(spec, f"executor:{site.folder.executor}", value)
        if spec.scope == "partition":
            self.use_buffer(spec.layout.buffer())

    def write(self, method: Method[V, P, R], *args: P.args, **kw: P.kwargs) -> R | None:
        self.require_writable(method.__name__)
        with self.lock:  # not through `super()`, since each row may take a Mergeable's `local`
            self.flush()
            self.changing()
            self._local = local = method(self.value, *args, **kw)
            return local

    def is_among(self, ids: Container[int]) -> bool:
        return super().is_among(ids) or (self._local is not None and id(self._local) in ids)

    def finish(self, rows: int) -> Outcome:
        with self.lock:
            self.flush()
            self.close()
            return Outcome(self.value.changes(rows) if self.spec.scope == "partition" else None)

    def close(self) -> None:
        super().close()
        self.use_buffer(Buffer())


class SnapshotBinding:
    """The `Binding` that gives each task a `Replica` of a snapshot."""

    def __init__(self, spec: ShippedData, snapshot: ShippedData) -> None:
        self.spec, self.snapshot = spec, snapshot

    def open(self, site: TaskSite, stamp: int, mode: Mode) -> TaskCopy:
        """The copy for one call of the task function."""
        return Replica(self.spec.open(), site, self.snapshot, stamp)
