"""The driver's copy of a resource: the one that counts."""

from __future__ import annotations

import os
import sys
import threading
import warnings
from typing import Any, Protocol

from sparkflow import context
from sparkflow.cache.folder import CacheSettings, Folder
from sparkflow.errors import NotInitializedError, SparkflowWarning, WriteError
from sparkflow.resources.access import Access, Carried, Detached, LocalAccess, Spec
from sparkflow.resources.buffers import Buffer
from sparkflow.values.protocols import Value

# Modules whose import made a resource, and the packages whose code did. Shipping a function
# looks for handles in those even when they are installed like libraries.
MAKER_MODULES: set[str] = set()
MAKER_PACKAGES: set[str] = set()


class Outpost(Protocol):
    """What an engine keeps for a resource on its executors."""

    @property
    def holds_writes(self) -> bool:
        """Whether executors have writes that were not reduced."""

    @property
    def has_files(self) -> bool:
        """Whether executors may have files of it that only a sweep deletes."""

    def discard(self) -> None:
        """Forget the executors' unreduced writes, because the contents are being replaced."""

    def free(self) -> None:
        """Let everything go."""


class Home(LocalAccess):
    """Shared by every handle to one resource, and freed with the last or with its session.

    A write applies at once. Tasks never see this object: they get a snapshot of one `version`.
    """

    routed = True

    def __init__(self, spec: Spec, value: Value) -> None:
        super().__init__(spec, "server" if spec.scope == "global" else "driver", value)
        self.version = 0
        self.owner: Any = None  # the session that it was made in
        self.batch_id: int | None = None
        self.initial: Value | None = None  # what `reset` goes back to
        self.checkpointed = True
        self.strict = False  # whether it has a shared_name, which a second declaration never takes
        self.outposts: dict[Any, Outpost] = {}  # by engine
        self.unreduced: dict[Any, bool] = {}  # phases that wrote here, and whether they still exist
        self.merging = threading.RLock()  # held from reading the executors' copies to applying them
        self._lent = False
        self._freed: str | None = None
        self._born_in_task = context.on_worker() or context.current_task() is not None
        imports = context.importing()
        self._stray = imports[0] if imports and context.on_worker() else None
        if context.on_worker():
            self.device = worker_device()
        MAKER_MODULES.update(imports[:1])
        MAKER_PACKAGES.update(name.partition(".")[0] for name in [*imports, _calling_module()])

    @property
    def scratch(self) -> bool:
        """Whether a task made this for its own use, so that no session owns it."""
        return self._born_in_task

    @property
    def alive(self) -> bool:
        """Whether it has not been freed."""
        return self._freed is None

    @property
    def nbytes(self) -> int:
        """The size of its arrays on the driver; 0 for an object, whose size is not known."""
        store = getattr(self.value, "store", None)
        return sum(array.nbytes for array in list(store.arrays.values())) if store else 0

    def route(self, *, writing: bool = False) -> Access:
        task = context.current_task()
        if task is not None and (own := task.access(self.spec.id)) is not None:
            return own  # type: ignore[no-any-return]
        self.require_alive()
        if self._born_in_task:
            self._check_scratch(writing)
        elif task is not None and writing:
            raise WriteError(
                f"{self.spec.what} was not found in the function when the verb was called, so it "
                "cannot be written; reach it through a closure, a global or an object"
            )
        elif self.unreduced and not writing and task is None:
            self.warn_unreduced()
        return self

    def _check_scratch(self, writing: bool) -> None:
        stray = self._stray is not None and self.spec.mutable
        if not (stray or (writing and self.spec.written)) or context.importing():
            return
        if stray:
            raise WriteError(
                f"this worker imported {self._stray!r} and so made its own {self.spec.what}, which "
                "is not the driver's; import the handle at the top of the function's module, and "
                "write to it only from sf.map_rows or sf.map_blocks"
            )
        raise WriteError(
            f"{self.spec.what} was made inside a task, where nothing can reduce it; "
            "declare it on the driver, before calling the verb"
        )

    def require_alive(self) -> None:
        """Raise if the resource was freed."""
        if self._freed is not None:
            raise NotInitializedError(f"{self.spec.what} was freed when {self._freed}")

    def warn_unreduced(self) -> None:
        """Warn if executors hold writes that the value here does not include."""
        if phases := self.unreduced.copy():
            for phase in (phase for phase, exists in phases.items() if not exists):
                self.unreduced.pop(phase, None)  # nothing can reduce it now, so say it once
            warnings.warn(
                f"{self.spec.what} has writes from a map that ran and was not reduced, and this "
                "value leaves them out; call sf.reduce(resource, mapped) first",
                SparkflowWarning,
                stacklevel=context.caller_level(),
            )

    def read(self, method: str, *args: Any) -> Any:
        with self.lock:
            self.require_alive()
            return super().read(method, *args)

    def write(self, method: str, *args: Any) -> Any:
        if method == "reset":
            assert self.initial is not None
            return self.replace(self.initial.copy(), self.batch_id)
        if method != "assign":
            return super().write(method, *args)
        with self.merging:
            super().write(method, *args)
            return self._discard_outposts()

    def changing(self) -> None:
        self.require_alive()
        super().changing()
        self.version += 1
        if self._lent:
            self.value, self._lent = self.value.copy(), False

    def current(self) -> Value:
        """The value with nothing pending. Hold `lock` for as long as it is used."""
        self.require_alive()
        self.flush()
        return self.value  # type: ignore[no-any-return]

    def lend(self) -> Value:
        """The current value, which will never change: the next write works on a copy."""
        with self.lock:
            value = self.current()
            self._lent = True
            return value

    def commit(self, value: Value) -> None:
        """Take a new value. Hold `lock` since reading the one that it was made from."""
        self._lent = False
        self.changing()
        self.value = value

    def replace(self, value: Value, batch_id: int | None) -> None:
        """Start again from `value`, on the executors too."""
        with self.merging:
            self._discard_outposts()
            with self.lock:
                self.pending.clear()
                self.commit(value)
                self.batch_id = batch_id

    def _discard_outposts(self) -> None:
        for outpost in list(self.outposts.values()):
            outpost.discard()

    def free(self, reason: str) -> None:
        """Drop the contents everywhere. Handles then raise, with `reason`."""
        with self.lock:
            self._freed = reason
            self.value = self.initial = None
            self.memo.clear()
            self.use_buffer(Buffer())
            outposts, self.outposts = self.outposts, {}
        for outpost in outposts.values():
            outpost.free()

    def __reduce__(self) -> tuple[Any, ...]:
        parcel = context.runtime.parcel(self) or Carried(self.lend().freeze())
        return _detach, (self.spec, parcel)


def _detach(spec: Spec, parcel: context.Parcel) -> Detached:
    return Detached(spec, worker_device() if context.on_worker() else "driver", parcel)


def worker_device() -> str:
    """The device of a copy in this Spark worker."""
    known = "SPARK_LOCAL_DIRS" in os.environ
    return f"executor:{Folder.of_worker('', CacheSettings()).executor if known else 'unknown'}"


def _calling_module() -> str:
    frame = sys._getframe(1)
    while frame.f_back and frame.f_globals.get("__name__", "").startswith("sparkflow."):
        frame = frame.f_back
    return str(frame.f_globals.get("__name__", ""))
