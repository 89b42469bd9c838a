"""The driver's copy of a resource: the one that counts."""

from __future__ import annotations

import functools
import os
import threading
import weakref
from collections.abc import Callable, Iterable
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
from numpy.lib.stride_tricks import as_strided

from sparkflow.arrays.arithmetic import Array
from sparkflow.errors import BadValueError, NotInitializedError, WriteError
from sparkflow.files.batch_ids import Batches, Mark
from sparkflow.files.cache.folder import CacheSettings, Folder
from sparkflow.state import context, stack
from sparkflow.state.buffers import Buffer
from sparkflow.state.copies import loading
from sparkflow.state.copies.access import Access, LocalAccess, Spec
from sparkflow.state.copies.steps import Action, Share, Step, holding
from sparkflow.state.display import Row
from sparkflow.state.optimizers import Optimizer
from sparkflow.state.protocols import Method, P, R, V, Value

# Modules whose import made a resource, and the packages whose code did. Shipping a function
# looks for handles in those even when they are installed like libraries.
MAKER_MODULES: set[str] = set()
MAKER_PACKAGES: set[str] = set()


class Source(NamedTuple):
    """The commit of an output of `sf.write` whose state a resource holds."""

    output: str
    commit: bytes


START = Source("", b"")  # stands for a resource's starting value


class Deployment:
    """What one cluster keeps for one resource. The resource owns it, so it goes with that."""

    holds_writes = False  # whether executors have writes that were not reduced
    has_files = False  # whether executors may have files of it that only a sweep deletes

    def wrote(self, executor: str, copy: str) -> None:
        """A task wrote to a copy that outlives it."""

    def discarding(self) -> list[Action]:
        """Close the executors' copies to writes, and give what forgets their unreduced ones."""
        return []

    def outdate(self) -> None:
        """Let go of the latest snapshot, because the contents are about to change."""

    def free(self) -> None:
        """Let everything go."""


class DriverCopy(LocalAccess):
    """Shared by every handle to one resource, and freed with the last or with its session.

    A write applies at once. Tasks never see this object: they get a snapshot of one `version`.
    """

    routed = True

    def __init__(self, spec: Spec, value: Value) -> None:
        super().__init__(spec, "server" if spec.scope == "global" else "driver", value)
        self.version = 0
        self.owner: Any = None  # the session that it was made in
        self.batches = Batches()
        self.replayed: dict[str, tuple[int, list[Mark]]] = {}  # by query: what was last skipped
        self.share: Share | None = None  # of a step that is under way, or was interrupted
        self.initial: Value | None = None  # what `reset` goes back to
        self.source: Source | None = START  # None once anything else has changed it
        self.checkpointed = True  # whether `Session.checkpoint` includes it, if it has a name
        self.strict = False  # whether it has a shared_name, which a second declaration never takes
        self.deployments: dict[Any, Deployment] = {}  # by cluster
        self.unreduced: dict[Any, bool] = {}  # maps that wrote here, and whether they still exist
        self.merging = threading.RLock()  # held from reading the executors' copies to applying them
        self._lent = False
        self._views: list[weakref.ref[Array]] = []  # of the value's arrays, from `lend_views`
        self._freed: str | None = None
        # Whether a task made this for its own use, so that no session owns it.
        self.scratch = context.on_worker() or context.current_task() is not None
        imports = stack.importing()
        self._stray = imports[0] if imports and context.on_worker() else None
        if context.on_worker():
            self.device = worker_device()
        MAKER_MODULES.update(imports[:1])
        caller = stack.users_frame()[1].f_globals.get("__name__", "")
        MAKER_PACKAGES.update(name.partition(".")[0] for name in [*imports, caller])

    def own_deployment(self) -> type[Any] | None:
        """The class of what a cluster keeps for this resource, if it is not its scope's."""
        return None

    @property
    def alive(self) -> bool:
        """Whether it has not been freed."""
        return self._freed is None

    @property
    def nbytes(self) -> int:
        """The size of its arrays on the driver; 0 for an object, whose size is not known."""
        value: Value | None = self.value
        return 0 if value is None else value.nbytes

    def usage(self) -> dict[str, Row]:
        """Its rows in the lists that its kind adds to `Session.stats`, by the key of the list."""
        return {}

    def route(self, *, writing: bool = False) -> Access:
        task = context.current_task()
        if task is not None and (own := task.access(self.spec.id)) is not None:
            return own  # type: ignore[no-any-return]
        self.require_alive()
        if self.share is not None:
            self.finish_step()
        if self.scratch:
            self._check_scratch(writing)
        elif task is not None and writing:
            raise WriteError(
                f"{self.spec.what} was not found in the function when the verb was called, so it "
                "cannot be written; reach it through a closure, a global or an object"
            )
        elif writing and (context.tasks or self.spec.volatile):
            self._check_driver_write()
        elif self.unreduced and not writing and task is None:
            self.warn_unreduced()
        return self

    def _check_driver_write(self) -> None:
        """A thread that works for no task may still have been handed work by one."""
        for task in context.tasks.copy():
            if (task.private or task.forked) and task.access(self.spec.id) is not None:
                raise WriteError(
                    f"{self.spec.what} cannot be written in a process that was forked during a map"
                    if task.forked
                    else f"{self.spec.what} cannot be written by this thread while a function that "
                    "holds it is tried on a few rows, or run again: if the thread works for that "
                    "function, the rows would count twice. Pass schema=, start the thread inside "
                    "the function, or use a concurrent.futures.ThreadPoolExecutor"
                )
        if self.spec.volatile:
            loading.note_local()

    def _check_scratch(self, writing: bool) -> None:
        stray = self._stray is not None and self.spec.mutable
        if not (stray or (writing and self.spec.written)) or stack.importing():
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
        if maps := self.unreduced.copy():
            for gone in (key for key, exists in maps.items() if not exists):
                self.unreduced.pop(gone, None)  # nothing can reduce it now, so say it once
            stack.warn(
                f"{self.spec.what} has writes from a map that ran and was not reduced, and this "
                "value leaves them out; call sf.reduce(resource, mapped) first"
            )

    def read(self, method: Method[V, P, R], *args: P.args, **kw: P.kwargs) -> R:
        with self.lock:
            self.require_alive()
            return super().read(method, *args, **kw)

    def write(self, method: Method[V, P, R], *args: P.args, **kw: P.kwargs) -> R | None:
        if self.spec.scope == "executor" and method in self.spec.layout.overwrites:
            with self.merging:  # the value and the executors' copies are replaced in one step
                with self.lock:
                    value: Any = self.current().copy()
                method(value, *args, **kw)
                replace_all({self: (value, None)})
            return None
        with self.lock:
            self.finish_step()
            return super().write(method, *args, **kw)

    def flush(self) -> None:
        self.finish_step()
        super().flush()

    def reset(self, forget_batch_id: bool) -> None:
        with self.merging:
            self.finish_step()
            assert self.initial is not None
            contents = self.initial.copy(), Batches() if forget_batch_id else None
            replace_all({self: contents}, then=lambda _: [functools.partial(self.came_from, START)])

    def set_optimizer(self, optimizer: Optimizer | None) -> None:
        def prepare(step: Step, shares: dict[DriverCopy, Share]) -> None:
            layout: Any = self.spec.layout
            same_state = type(optimizer) is type(layout.optimizer)
            deployments = list(self.deployments.values())
            unreduced = any(self.unreduced.values()) or any(d.holds_writes for d in deployments)
            if unreduced and not same_state:
                raise BadValueError(
                    f"{self.spec.what} has writes from a map that was not reduced, so its "
                    "optimizer cannot change its kind; call sf.reduce(resource, mapped) first"
                )
            layout = replace(layout, optimizer=optimizer)
            assert self.initial is not None
            value, initial = self.present().under(layout), self.initial.under(layout)

            def forward() -> None:
                self.redeclare(optimizer)
                self.value, self.initial = value, initial  # on the same arrays, lent or not
                self.version += 1

            shares[self].forward.append(forward)

        with self.merging:
            in_one_step([self], prepare)

    def redeclare(self, optimizer: Optimizer | None) -> None:
        """Put an optimizer in the spec, which later verbs ship. Hold `lock`."""
        layout: Any = self.spec.layout
        self.spec = replace(self.spec, layout=replace(layout, optimizer=optimizer))

    def finish_step(self) -> None:
        """Do what an interrupted step has left, or wait for another thread's step to end."""
        if self.share is not None:
            with self.lock:
                if self.share is not None:
                    self.share.finish()
                    self.share = None

    def present(self) -> Value:
        """`current`, for whoever prepares a step.

        Pending writes go into a copy. An interrupt leaves them pending, and repeating them is safe.
        """
        if items := self.pending[:]:
            value = self.value.copy()
            self.buffer.apply(value, items)
            self.changing()
            self.value = value
            del self.pending[: len(items)]
        return self.value  # type: ignore[no-any-return]

    def changing(self) -> None:
        self.require_alive()
        self.memo.clear()
        self.version, self.source = self.version + 1, None
        if (self._lent or self._views) and self.is_lent():
            self.value, self._lent, self._views = self.value.copy(), False, []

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

    def lend_views(self) -> dict[str, Any]:
        """The current value, frozen. For as long as a view in it lives, a write works on a copy."""
        with self.lock:
            frozen = self.current().freeze()
            self._views = [view for view in self._views if view() is not None]
            for name, part in frozen.items():
                if isinstance(part, np.ndarray):
                    # A slice of this view keeps it alive, where one of `part.view()` would not.
                    frozen[name] = as_strided(part, writeable=False)
                    self._views.append(weakref.ref(frozen[name]))
            return frozen

    def is_lent(self) -> bool:
        """Whether others rely on the value's arrays as they are. Ask only before a change."""
        if self._views:
            for deployment in list(self.deployments.values()):
                deployment.outdate()
            self._views = [view for view in self._views if view() is not None]
        return self._lent or bool(self._views)

    def commit(self, value: Value) -> None:
        """Take a new value, as an action of a step."""
        self._lent, self._views = False, []
        self.changing()
        self.value = value

    def came_from(self, source: Source, *, lent: bool = False) -> None:
        """Say what the value that was just taken is, and whether others rely on it, in a step."""
        self.source, self._lent = source, lent

    def record(self, batches: Batches) -> None:
        """Take a new record of batches, as an action of a step."""
        self.batches = batches

    def free(self, reason: str) -> None:
        """Drop the contents everywhere. Handles then raise, with `reason`."""
        with self.lock:
            self._freed = reason
            self.value = self.initial = self.share = None
            self.memo.clear()
            self.use_buffer(Buffer())
            deployments, self.deployments = self.deployments, {}
        for deployment in deployments.values():
            deployment.free()


def in_order(resources: Iterable[DriverCopy]) -> list[DriverCopy]:
    """The order in which everyone takes the locks of several resources."""
    return sorted(resources, key=lambda resource: resource.spec.id)


def in_one_step(
    resources: Iterable[DriverCopy], prepare: Callable[[Step, dict[DriverCopy, Share]], None]
) -> None:
    """Change all these resources or none, as `prepare` sets out. Hold their `merging` locks.

    It runs under their locks, and reads them by `present`. The step is taken when it returns.
    """
    step = Step()
    shares = {resource: Share(step) for resource in in_order(resources)}

    def work() -> None:
        try:
            for resource, share in shares.items():
                resource.require_alive()
                resource.finish_step()
                resource.memo.clear()
                resource.share = share
            prepare(step, shares)
            step.take()
        finally:
            for resource, share in shares.items():
                if resource.share is None:  # it went back early, and may have changed since
                    resource.share = share
                resource.finish_step()

    holding((resource.lock for resource in shares), work)
    if not step.taken:
        raise BadValueError(
            "a merge function or a signal's handler used a resource while it was being changed, so "
            "nothing was changed; use the resource before or after this call"
        )


def replace_all(
    contents: dict[DriverCopy, tuple[Value, Batches | None]],
    first: tuple[DriverCopy, Callable[[Step], None]] | None = None,
    *,
    then: Callable[[DriverCopy], Iterable[Action]] = lambda resource: (),
) -> None:
    """Start again from these values in one step, on the executors too. None keeps the batches.

    `first` is one more resource, with a change that cannot be undone and so decides the step.
    `then` gives what else the step does for each of the others.
    """
    resources = in_order([*contents, *([first[0]] if first else [])])

    def work() -> None:
        # This runs jobs, which readers must not wait for.
        discards = {
            resource: [a for d in list(resource.deployments.values()) for a in d.discarding()]
            for resource in contents
        }

        def prepare(step: Step, shares: dict[DriverCopy, Share]) -> None:
            for resource, (value, batches) in contents.items():
                forward = shares[resource].forward
                forward += [resource.pending.clear, functools.partial(resource.commit, value)]
                forward += [*discards[resource], *then(resource)]
                if batches is not None:
                    forward += [functools.partial(resource.record, batches)]
            if first is not None:
                first[1](step)

        in_one_step(resources, prepare)

    holding((resource.merging for resource in resources), work)


def worker_device() -> str:
    """The device of a copy in this Spark worker."""
    known = "SPARK_LOCAL_DIRS" in os.environ
    return f"executor:{Folder.of_worker('', CacheSettings()).executor if known else 'unknown'}"
