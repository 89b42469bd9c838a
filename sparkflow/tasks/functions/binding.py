"""A user's function joined to one task's copies of the resources that it holds."""

from __future__ import annotations

import contextlib
import enum
import threading
from collections.abc import Callable, Container, Iterator
from dataclasses import dataclass, field
from typing import Any, Protocol

import pyarrow as pa

from sparkflow.errors import WriteError
from sparkflow.state import context
from sparkflow.state.copies import loading
from sparkflow.state.copies.access import Access, ShippedData
from sparkflow.tasks.functions import pickling, threads
from sparkflow.tasks.functions.budget import ErrorBudget
from sparkflow.tasks.functions.call_options import RetryOn
from sparkflow.tasks.functions.handover import Handover
from sparkflow.tasks.functions.meter import Meter
from sparkflow.tasks.functions.randomness import Seeds, Streams
from sparkflow.tasks.functions.site import Lasting, TaskSite

ENDED = "the task that this handle came from has ended"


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

    _refusal: str | None = None  # why nothing may be written

    def refuse(self, reason: str) -> None:
        """Take no more writes."""
        self._refusal = reason
        self.buffer.pause()

    def require_writable(self, name: str) -> None:
        spec = self.spec
        why: str | None
        if self._refusal:
            why = self._refusal
        elif name == "reset":
            why = "only the driver resets"
        elif spec.scope != "partition" or name in spec.task_writes:
            why = loading.check_write(spec)
        else:
            why = spec.layout.rule.refusal(spec.layout.writes)
        if why:
            raise WriteError(f"{spec.what} cannot be written ({name}) in this task: {why}")

    @contextlib.contextmanager
    def unbuffered(self) -> Iterator[None]:
        """Meanwhile every write goes through `write`."""
        with self.lock:
            buffer = self.buffer
            buffer.pause()
        try:
            yield
        finally:
            with self.lock:
                buffer.resume()

    def is_among(self, ids: Container[int]) -> bool:
        """Whether tasks may write to it, and an object with one of these ids would do so."""
        return self.spec.written and id(self) in ids

    def after_fork(self) -> None:
        """Called in a forked child, which may read and not write."""
        self.lock = threading.RLock()  # a thread that the child lacks may have held it
        self.refuse(
            "this process was forked from the task's, so the write would be lost; return the "
            "values to the function and write them there, or use threads"
        )

    def finish(self, rows: int) -> Outcome:
        """Called once all the input was read."""
        return Outcome()

    def close(self) -> None:
        """Called last, whatever happened."""
        self.refuse(ENDED)


class Binding(Protocol):
    """How tasks get their copy of one resource. It is made when the verb is called."""

    def open(self, site: TaskSite, stamp: int, mode: Mode) -> TaskCopy:
        """The copy for one call of the task function."""


class Pickled:
    """What `pickling.dumps` gave, shipped."""

    def __init__(self, data: ShippedData, classes: frozenset[int]) -> None:
        self.shipped, self.classes = data, classes

    def open(self, copies: Any = ()) -> Any:
        return pickling.loads(self.shipped.open(), copies)


@dataclass
class Bound:
    """A user's function with its resources. In the driver's own process it is not pickled."""

    code: Any
    bindings: list[Binding]
    writes: bool = False  # whether it holds a resource that tasks may write to
    seeds: Seeds = field(default_factory=Seeds)
    retry_on: Any = None  # shipped as `code` is, but apart, since it decides no row of an update

    @property
    def classes(self) -> frozenset[int]:
        """The driver's ids of the classes that travel with it by value.

        A process has one copy of such a class, whose members each load replaces. So two functions
        that share one cannot be open in a worker at once.
        """
        shipped = (code for code in (self.code, self.retry_on) if isinstance(code, Pickled))
        return frozenset[int]().union(*(code.classes for code in shipped))

    @contextlib.contextmanager
    def open(
        self, site: TaskSite, mode: Mode, stamp: int = 0, partition: int | None = None
    ) -> Iterator[Call]:
        """The function, ready to be called by one task.

        `partition` chooses its random numbers, and by default is the task's place in its stage.
        """
        with contextlib.ExitStack() as stack:
            copies = []
            for binding in self.bindings:
                copies.append(binding.open(site, stamp, mode))
                stack.callback(copies[-1].close)
                if mode is Mode.READ:
                    copies[-1].refuse("only sf.map_rows, sf.map_blocks and sf.map_groups write")
            pickled = isinstance(self.code, Pickled)
            # First, so that a class which both have keeps the members that reach these copies.
            retry_on = self.retry_on.open() if pickled and self.retry_on else self.retry_on
            function = self.code.open(copies) if pickled else self.code
            call = Call(function, copies, routed=not pickled, private=mode is Mode.PRIVATE)
            call.retry_on, call.lasting = retry_on, site.lasting
            call.partition = site.index if partition is None else partition
            call.streams = Streams(self.seeds, site, call.partition, shipped=pickled)
            stack.enter_context(call.streams.opened(function))
            stack.enter_context(context.opened(call))
            stack.enter_context(call.on_end)
            try:
                yield call
            finally:
                call.active = False


class Call:
    """One task's function and copies. Every thread that the function starts shares them.

    `on_failed` is given the input rows that get an error in the error column, each of them once.
    """

    def __init__(
        self, function: Any, copies: list[TaskCopy], *, routed: bool, private: bool = False
    ) -> None:
        self.function = function
        self.copies = {copy.spec.id: copy for copy in copies}
        self.active, self.private, self.forked = True, private, False
        self.writes = any(copy.spec.written for copy in copies)
        self.on_end = contextlib.ExitStack()
        self.on_failed: Callable[[pa.RecordBatch], object] = lambda rows: None
        self.partition = self._rows = 0
        self.streams: Streams | None = None
        self.routed = routed
        self.retry_on: RetryOn = None
        self.budget: ErrorBudget | None = None
        self.meter, self.handover, self.lasting = Meter(), Handover(), Lasting()

    def number(self, batch: pa.RecordBatch) -> range:
        """The numbers in the partition of the rows of its next batch."""
        self._rows += batch.num_rows
        return range(self._rows - batch.num_rows, self._rows)

    def access(self, resource_id: str) -> TaskCopy | None:
        """This task's copy of a resource."""
        return self.copies.get(resource_id)

    @contextlib.contextmanager
    def unbuffered(self) -> Iterator[None]:
        """Meanwhile every write goes through its copy's `write`."""
        with contextlib.ExitStack() as stack:
            for copy in self.copies.values():
                stack.enter_context(copy.unbuffered())
            yield

    def after_fork(self) -> None:
        """Called in a forked child, whose writes nothing would collect."""
        self.forked = True
        for copy in self.copies.values():
            copy.after_fork()

    def owns(self, ids: Container[int]) -> bool:
        """Whether an object with one of these ids is state that this task alone may write to."""
        return any(copy.is_among(ids) for copy in self.copies.values())

    def running(self) -> contextlib.AbstractContextManager[None]:
        """Surrounds calls of the function, so that the driver's handles lead to these copies."""
        if self.streams is not None:
            self.streams.take_turn()
        return threads.running(self) if self.routed else contextlib.nullcontext()

    def following(self) -> contextlib.AbstractContextManager[None]:
        """The same for calls on the event loop, whose thread is not this task's alone."""
        return threads.following(self) if self.routed else contextlib.nullcontext()
