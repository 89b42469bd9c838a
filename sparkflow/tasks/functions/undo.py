"""Holding back each call's partition-scope writes until the call is known to count.

A write is checked when it is made, so that a bad value fails its own call, and is then only noted.
A call that fails has nothing to take back: its notes are dropped.
"""

from __future__ import annotations

import contextlib
import contextvars
import itertools
import operator
import threading
from collections.abc import Callable, Hashable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, TypeVar

from sparkflow.arrays.columns.results import BATCH_BYTES, detached
from sparkflow.arrays.keys.keys import Keys
from sparkflow.errors import WriteError
from sparkflow.state.buffers import FULL
from sparkflow.state.copies.access import Access, Spec
from sparkflow.state.protocols import Method, P, R, V, Value, Write
from sparkflow.tasks.functions.binding import ENDED, Binding, Bound, Mode, Outcome, TaskCopy
from sparkflow.tasks.functions.site import TaskSite

_T = TypeVar("_T")


def is_held(spec: Spec) -> bool:
    """Whether a failed call's writes to a resource have to go."""
    return spec.scope == "partition" and spec.written


@dataclass(frozen=True, slots=True)
class _Noted:
    """A write that no buffer took, with arguments that the function can no longer change."""

    method: Write
    arguments: Sequence[object]


@dataclass(frozen=True, slots=True)
class _Sure:
    """Items that lie between two calls and belong to neither, so they are never dropped."""

    items: list[Any]


@dataclass
class _Notes:
    """Writes to one copy in order: a buffer's items, and `_Noted` ones between them."""

    items: list[Any] = field(default_factory=list)
    view: Value | None = None  # the copy with the first `shown` items on top, once a call reads
    shown: int = 0
    edition: int = 0  # of the copy that `view` was made from


@dataclass
class CallWrites:
    """The writes of one call that runs beside others."""

    notes: dict[HeldCopy, _Notes] = field(default_factory=dict)
    open: bool = True


_APART: dict[type, type] = {_Noted: _Noted, _Sure: _Sure}
_own: contextvars.ContextVar[CallWrites | None] = contextvars.ContextVar("writes", default=None)


class Undo:
    """The held writes of one task. Its calls take turns: each is marked, then dropped or kept.

    Calls that run at once (`overlap`) write apart, and are adopted when their turn comes.
    """

    def __init__(self, *, overlap: bool) -> None:
        self.overlap, self.lock = overlap, threading.RLock()
        self.settle: Callable[[], None] | None = None
        self.failed_rows = 0
        self._copies: list[HeldCopy] = []
        self._fault: BaseException | None = None

    def around(self, bound: Bound) -> Bound:
        """The same function, whose writes are held."""
        return replace(bound, bindings=[_HeldBinding(each, self) for each in bound.bindings])

    def hold(self, copy: TaskCopy) -> TaskCopy:
        """The copy that the function gets in place of this one."""
        if not is_held(copy.spec):
            return copy
        self._copies.append(HeldCopy(copy, self))
        return self._copies[-1]

    def marked(self, calls: Iterator[_T]) -> Iterator[_T]:
        """The same items. Taking one starts a call, with no Python code run for it."""
        for copy in self._copies:
            marks = map(copy.marks.append, map(len, itertools.repeat(copy.pending)))
            calls = itertools.compress(calls, map(operator.not_, marks))
        return calls

    @contextlib.contextmanager
    def settling(self, settle: Callable[[], None]) -> Iterator[None]:
        """Meanwhile `settle` keeps the calls that have returned, when a later one reads."""
        self.settle = settle
        try:
            yield
        finally:
            self.settle = None

    def mark(self) -> None:
        """Start a call."""
        next(self.marked(itertools.repeat(None)))

    def drop(self) -> None:
        """Forget what the latest call has written."""
        with self.lock:
            self.check()
            for copy in self._copies:
                copy.drop()

    def keep(self, calls: int, but: Sequence[int] = ()) -> None:
        """Apply the writes of the first calls, apart from some, which are in ascending order."""
        with self.lock:
            self.check()
            for copy in self._copies:
                self.apply(copy.keep, calls, but)

    def apply(self, writing: Callable[..., None], *arguments: object) -> None:
        """Make the writes of calls that have ended."""
        try:
            # A read inside a loader can lead here, and these writes are not the loader's.
            contextvars.Context().run(writing, *arguments)
        except BaseException as error:
            self._fault = error  # it may pass through a later call, which is not to blame
            raise

    def check(self) -> None:
        """Raise if some writes could not be applied."""
        if self._fault is not None:
            raise self._fault

    @contextlib.contextmanager
    def apart(self) -> Iterator[CallWrites]:
        """Surrounds a call that runs beside others."""
        token = _own.set(writes := CallWrites())
        try:
            yield writes
        finally:
            with self.lock:
                writes.open = False
            _own.reset(token)

    def adopt(self, writes: CallWrites) -> None:
        """Make these the writes of the latest call."""
        for copy, notes in writes.notes.items():
            copy.pending += notes.items

    def has_writes(self) -> bool:
        """Whether any write is waiting."""
        return any(copy.pending for copy in self._copies)


@dataclass(frozen=True)
class _HeldBinding:
    binding: Binding
    undo: Undo

    def open(self, site: TaskSite, stamp: int, mode: Mode) -> TaskCopy:
        return self.undo.hold(self.binding.open(site, stamp, mode))


class HeldCopy(TaskCopy):
    """Stands between a handle and the task's copy. A call reads that copy plus its own writes."""

    def __init__(self, copy: TaskCopy, undo: Undo) -> None:
        super().__init__(copy.spec, copy.device)
        self._copy, self._undo, self.lock = copy, undo, undo.lock
        self.version = copy.version
        self.marks: list[int] = []  # where in `pending` each call starts
        self._mixed = False  # whether `pending` may have `_Noted` items
        self._noted_bytes = 0  # since writes were last kept
        self._edition = 0  # how often kept writes have changed the copy
        if not undo.overlap:
            self.buffer, self.memo = copy.spec.layout.buffer(), copy.memo
            self.pending = self.buffer.pending
        self._notes = _Notes(self.pending)

    def write(self, method: Method[V, P, R], *args: P.args, **kw: P.kwargs) -> R | None:
        self.require_writable(method.__name__)
        noted = _Noted(method, _detached(self.spec.layout.checked(method, args)))
        with self.lock:
            notes = self._own_notes()
            if notes is None:
                raise WriteError(
                    f"{self.spec.what} was written by code that belongs to no running call, so the "
                    "write could not be undone with its row; write before the function returns, "
                    "and start threads with asyncio.to_thread or contextvars.copy_context().run"
                )
            notes.items.append(noted)
            self._mixed = True
            self._noted_bytes += sum(getattr(part, "nbytes", 0) for part in noted.arguments)
            if self._noted_bytes > BATCH_BYTES:  # or a batch of rows would hold an array for each
                self.flush()
        return None

    def _own_notes(self) -> _Notes | None:
        if not self._undo.overlap:
            return self._notes
        writes = _own.get()
        return writes.notes.setdefault(self, _Notes()) if writes and writes.open else None

    def flush(self) -> None:
        with self.lock:
            if (
                self._undo.settle
                and self.pending
                and len(self.marks) > 1
                and not self._undo.overlap
            ):
                self._undo.settle()

    def read(self, method: Method[V, P, R], *args: P.args, **kw: P.kwargs) -> R:
        with self.lock:
            view: Any = self._view()
            return (
                method(view, *args, **kw)
                if view is not None
                else self._copy.read(method, *args, **kw)
            )

    def recall(self, key: Hashable, method: Method[V, P, R], *args: P.args, **kw: P.kwargs) -> R:
        with self.lock:
            if self._undo.overlap or self._view() is not None:
                return self.read(method, *args, **kw)
            return self._copy.recall(key, method, *args, **kw)

    def _view(self) -> Value | None:
        """The value that the running call sees, if it has written."""
        self.flush()
        if self._copy.pending:
            self._undo.apply(self._copy.flush)
        notes = self._own_notes()
        if notes is None or not notes.items:
            return None
        view, notes.view = notes.view, None  # an error may leave it half changed
        if view is None or notes.edition != self._edition:
            view, notes.shown, notes.edition = self._copy.read(_draft), 0, self._edition
        fresh = notes.items[notes.shown :]
        for run in _runs(fresh):
            if isinstance(run, _Noted):
                run.method(view, *run.arguments)
            else:
                self.buffer.apply(view, run)
        notes.view, notes.shown = view, notes.shown + len(fresh)
        return view

    def drop(self) -> None:
        """See `Undo.drop`."""
        del self.pending[self.marks[-1] :]
        self._notes.view = None

    def keep(self, calls: int, but: Sequence[int]) -> None:
        """See `Undo.keep`."""
        starts = [*self.marks, len(self.pending)]
        end = starts[calls]
        items = self.pending[:end]
        for call in reversed(but):
            span = slice(starts[call], starts[call + 1])
            items[span] = [item for item in items[span] if type(item) is _Sure]
        del self.pending[:end]
        self.marks[:] = [start - end for start in self.marks[calls:]]
        self._notes.view, self._noted_bytes = None, 0
        self._edition += bool(items)
        for run in _runs(items) if self._mixed else [items]:
            if isinstance(run, _Noted):
                self._copy.write(run.method, *run.arguments)
            else:
                self._pass_on(run)

    def _pass_on(self, items: list[Any]) -> None:
        """Items are applied in batches of one size, so a float's sum never depends on the clock."""
        pending = self._copy.pending
        if items:
            self._copy.memo.clear()
        while (room := FULL - len(pending)) <= len(items):
            pending += items[:room]
            self._copy.flush()
            items = items[room:]
        pending += items

    def after_fork(self) -> None:
        super().after_fork()
        self._undo.lock = self._copy.lock = self.lock

    def finish(self, rows: int) -> Outcome:
        with self.lock:
            self._undo.check()
            self.refuse(ENDED)
            self.keep(len(self.marks), ())  # what threads wrote after the last call
            return self._copy.finish(rows - self._undo.failed_rows)

    def close(self) -> None:
        super().close()
        self._copy.close()


def write_surely(
    copy: Access, items: list[Any], method: Write | None = None, *arguments: object
) -> None:
    """Between two calls, add checked items to a copy's buffer, or make one checked write."""
    if isinstance(copy, HeldCopy):
        copy.pending.append(_Sure(items if method is None else [_Noted(method, arguments)]))
        copy._mixed = True
    elif method is not None:
        copy.write(method, *arguments)
    else:
        copy.pending += items
        if len(copy.pending) >= FULL:
            copy.flush()


def _runs(items: list[Any]) -> Iterator[_Noted | list[Any]]:
    for kind, run in itertools.groupby(items, lambda item: _APART.get(type(item))):
        taken = list(run)
        if kind is _Sure:
            yield from _runs([item for sure in taken for item in sure.items])
        else:
            yield from taken if kind else [taken]


def _draft(value: Value) -> Value:
    return value.draft()


def _detached(arguments: Sequence[Any]) -> list[object]:
    """Copies of a write's arguments."""
    return [
        Keys(detached(part.columns), part.shape) if isinstance(part, Keys) else detached(part)
        for part in arguments
    ]
