"""Where code is running, and what the layers above provide to resources."""

from __future__ import annotations

import contextlib
import functools
import sys
import threading
from collections.abc import Callable, Iterator
from types import FrameType
from typing import Any, Protocol

from pyspark import TaskContext


class Parcel(Protocol):
    """Data on its way to tasks. It is small to pickle, whatever it carries."""

    def open(self) -> Any: ...


class Task(Protocol):
    """A call of a user's function in the driver's own process."""

    active: bool

    def access(self, resource: str) -> Any:
        """This task's copy of the resource with this id, or None if it has none."""


class Runtime(Protocol):
    """What resources need of sessions and engines."""

    def declare(self, home: Any, *, shared: bool, strict: bool) -> Any:
        """Give a new resource to the current session. Returns it, or the one to attach to."""

    def on_close(self, callback: Callable[[Any], None]) -> Any:
        """The current session, which is passed to `callback` once when it closes."""

    def parcel(self, home: Any) -> Parcel | None:
        """A resource's snapshot, if it is Spark that is pickling it just now."""

    def collect(self, frame: Any, names: list[str]) -> list[Any]:
        """Some columns of a frame, as Arrow arrays."""

    def settings(self) -> Any:
        """The `CacheSettings` of the running application."""

    def to_frame(self, spark: Any, table: Any) -> Any:
        """A Spark DataFrame from an Arrow table."""


runtime: Runtime  # set once, when sparkflow.session is imported

_TASK = "_sparkflow_task"
_patch_lock = threading.Lock()
_patch_users = 0
_plain_start = threading.Thread.start


def current_task() -> Task | None:
    """The in-process task that this thread works for. On Spark, handles are bound instead."""
    if not _patch_users:
        return None
    task: Task | None = getattr(threading.current_thread(), _TASK, None)
    return task if task is not None and task.active else None


def on_worker() -> bool:
    """Whether this process is a Spark worker, running any kind of task."""
    return TaskContext.get() is not None


@contextlib.contextmanager
def running(task: Task) -> Iterator[None]:
    """Make `task` that of this thread, and of every thread that it starts meanwhile."""
    global _patch_users, _plain_start
    thread = threading.current_thread()
    outer = getattr(thread, _TASK, None)
    with _patch_lock:
        # Threads inherit nothing, and one without its task would write to the driver's copy.
        if not _patch_users:
            _plain_start = threading.Thread.start
            threading.Thread.start = _inheriting(_plain_start)  # type: ignore[method-assign]
        _patch_users += 1
    setattr(thread, _TASK, task)
    try:
        yield
    finally:
        setattr(thread, _TASK, outer)
        with _patch_lock:
            _patch_users -= 1
            if not _patch_users:
                threading.Thread.start = _plain_start  # type: ignore[method-assign]


def _inheriting(start: Any) -> Any:
    @functools.wraps(start)
    def inherit(thread: threading.Thread) -> None:
        if task := current_task():
            setattr(thread, _TASK, task)
        start(thread)

    return inherit


def frames() -> Iterator[FrameType]:
    """The callers of the calling function, innermost first."""
    frame: FrameType | None = sys._getframe(1)
    while frame is not None:
        yield frame
        frame = frame.f_back


def importing() -> list[str]:
    """The modules that this thread is in the middle of importing, innermost first."""
    return [
        frame.f_globals.get("__name__", "")
        for frame in frames()
        if frame.f_code.co_name == "<module>"
        and frame.f_back is not None
        and frame.f_back.f_code.co_name in ("_call_with_frames_removed", "exec_module")
    ]


def caller_level() -> int:
    """The `stacklevel` at which a warning points to the user's line."""
    for level, frame in enumerate(frames()):
        if not frame.f_globals.get("__name__", "").startswith("sparkflow."):
            return level
    return 1
