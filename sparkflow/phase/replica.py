"""A task's own copies of the resources that its function holds."""

from __future__ import annotations

import contextlib
import enum
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

from sparkflow import context
from sparkflow.cache.folder import Folder
from sparkflow.context import Parcel
from sparkflow.errors import WriteError
from sparkflow.phase import shipping
from sparkflow.resources.access import Access, LocalAccess, Spec
from sparkflow.resources.buffers import Buffer, task_buffer
from sparkflow.values.store import Store


@dataclass(frozen=True)
class Place:
    """Where a task runs. `index` is its place in the stage, which need not be its partition."""

    folder: Folder
    stage: int
    index: int
    property: Callable[[str], str | None]


class Mode(enum.Enum):
    """What becomes of a task's writes."""

    WRITE = enum.auto()
    PRIVATE = enum.auto()  # a trial or a repair: nothing that others can see is written
    READ = enum.auto()  # not a map verb: a write raises


@dataclass
class Outcome:
    """What a task did to one resource: private changes, or writes to shared copies."""

    changes: Any = None
    copies: tuple[str, ...] = ()


class TaskCopy(Access):
    """An `Access` that lasts for one call of the task function."""

    def finish(self, rows: int) -> Outcome:
        """Called once all the input was read."""
        return Outcome()

    def close(self) -> None:
        """Called last, whatever happened."""


class Replica(LocalAccess, TaskCopy):
    """A snapshot plus this task's own writes, which nobody sees before `reduce`."""

    def __init__(self, spec: Spec, place: Place, snapshot: Parcel, stamp: int, mode: Mode) -> None:
        value = spec.layout.thaw(snapshot.open()).overlay(Store())
        value.stamp = stamp
        super().__init__(spec, f"executor:{place.folder.executor}", value)
        self._refusal = "only sf.map_rows and sf.map_blocks write" if mode is Mode.READ else None
        if spec.scope == "partition" and mode is not Mode.READ:
            self.use_buffer(task_buffer(spec.layout))

    def write(self, method: str, *args: Any) -> Any:
        spec = self.spec
        refusal = self._refusal or check_write(spec, method)
        if refusal:
            raise WriteError(f"{spec.what} cannot be written ({method}) in this task: {refusal}")
        return super().write(method, *args)

    def finish(self, rows: int) -> Outcome:
        with self.lock:
            self.flush()
            self.close()
            return Outcome(self.value.changes(rows) if self.spec.scope == "partition" else None)

    def close(self) -> None:
        self._refusal = "the task that this handle came from has ended"
        self.use_buffer(Buffer())


def check_write(spec: Spec, method: str) -> str | None:
    """Why a task may not call this method, if it may not."""
    rule = spec.layout.rule
    if method == "reset":
        return "only the driver resets"
    if spec.scope != "partition" or method in rule.task_writes:
        return None
    if rule.name == "none":
        return "it has no merge rule, so it is read-only there; declare it with merge='sum', say"
    allowed = [name for name in rule.task_writes if name in spec.layout.writes]
    return f"merge={rule.argument!r} allows only {', '.join(allowed)}"


class Binding:
    """How tasks get their copy of one resource. The engine makes it when the verb is called."""

    def __init__(self, spec: Parcel, snapshot: Parcel) -> None:
        self.spec, self.snapshot = spec, snapshot

    def open(self, place: Place, stamp: int, mode: Mode) -> TaskCopy:
        """The copy for one call of the task function."""
        return Replica(self.spec.open(), place, self.snapshot, stamp, mode)


class Pickled:
    """A parcel of what `shipping.dumps` gave."""

    def __init__(self, data: Parcel) -> None:
        self._data = data

    def open(self, copies: Any = ()) -> Any:
        return shipping.loads(self._data.open(), copies)


@dataclass
class Bound:
    """A user's function with its resources. In the driver's own process it is not pickled."""

    code: Any
    bindings: list[Binding]
    writes: bool = False  # whether it holds a resource that tasks may write to

    @contextlib.contextmanager
    def open(self, place: Place, mode: Mode, stamp: int = 0) -> Iterator[Call]:
        """The function, ready to be called by one task."""
        with contextlib.ExitStack() as stack:
            copies = []
            for binding in self.bindings:
                copies.append(binding.open(place, stamp, mode))
                stack.callback(copies[-1].close)
            pickled = isinstance(self.code, Pickled)
            call = Call(
                self.code.open(copies) if pickled else self.code, copies, routed=not pickled
            )
            try:
                yield call
            finally:
                call.active = False


class Call:
    """One task's function and copies. Every thread that the function starts shares them."""

    def __init__(self, function: Any, copies: list[TaskCopy], *, routed: bool) -> None:
        self.function = function
        self.copies = {copy.spec.id: copy for copy in copies}
        self.active = True
        self._routed = routed

    def access(self, resource: str) -> TaskCopy | None:
        """This task's copy of a resource."""
        return self.copies.get(resource)

    def running(self) -> contextlib.AbstractContextManager[None]:
        """Surrounds calls of the function, so that the driver's handles lead to these copies."""
        return context.running(self) if self._routed else contextlib.nullcontext()
