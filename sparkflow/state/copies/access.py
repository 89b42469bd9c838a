"""A resource's declaration, and the way a handle reaches one copy of its contents."""

from __future__ import annotations

import threading
import uuid
from collections.abc import Hashable
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Literal, Protocol

from sparkflow.errors import WriteError
from sparkflow.state.buffers import Buffer
from sparkflow.state.optimizers import Optimizer
from sparkflow.state.protocols import Description, Layout, Method, P, R, V, Value

Scope = Literal["partition", "executor", "global"]

_MEMO_ENTRIES = 2**16


@dataclass(frozen=True, eq=False)
class Spec:
    """What was declared. It travels with every snapshot.

    Setting an optimizer makes another spec, whose `layout` has it. `options` stay as declared.
    """

    kind: str
    name: str | None
    what: str  # how messages call it
    layout: Layout
    scope: Scope = "partition"
    mutable: bool = True
    volatile: bool = False  # whether it can change without a write through its handle
    options: dict[str, Any] = field(default_factory=dict)
    id: str = field(default_factory=lambda: uuid.uuid4().hex)

    @cached_property
    def has_rule(self) -> bool:
        """Whether it was declared with a rule, by which `reduce` merges what tasks write."""
        return self.layout.rule.argument is not None

    @cached_property
    def task_writes(self) -> frozenset[str]:
        """The names of the writes that a task may make in partition scope."""
        return frozenset(write.__name__ for write in self.layout.rule.permitted(self.layout.writes))

    @property
    def written(self) -> bool:
        """Whether tasks may write to it."""
        return self.scope != "partition" or self.has_rule

    def describe(self) -> Description:
        """What two declarations of one resource have to agree on."""
        return {"kind": self.kind, **self.layout.describe(), "scope": self.scope}

    def without_line(self) -> Spec:
        """For a pickle that may be stored, and so may outlive the line that made the resource."""
        if self.name is not None:
            return self
        what = f"an unnamed {self.kind}"
        return replace(self, what=what, layout=replace(self.layout, what=what))  # type: ignore[type-var]


class Access:
    """One copy of a resource. A handle calls its value's methods through `read` and `write`.

    `memo` holds answers to single reads, and is valid while `pending` is empty. `pending` holds
    single writes that `buffer` has checked and not yet applied.
    """

    routed = False

    def __init__(self, spec: Spec, device: str) -> None:
        self.spec, self.device = spec, device
        self.version = uuid.uuid4().int if spec.mutable else 0  # differs where the contents may
        self.lock = threading.RLock()
        self.memo: dict[Any, Any] = {}
        self.buffer = Buffer()
        self.pending = self.buffer.pending

    def route(self, *, writing: bool = False) -> Access:
        """The copy that the calling code has to use. Handles ask only where `routed` is set."""
        return self

    def read(self, method: Method[V, P, R], *args: P.args, **kw: P.kwargs) -> R:
        """Call a method that changes nothing."""
        raise NotImplementedError

    def write(self, method: Method[V, P, R], *args: P.args, **kw: P.kwargs) -> R | None:
        """Call a method that writes. A copy that is not in this process gives no result."""
        raise NotImplementedError

    def require_writable(self, name: str) -> None:
        """Raise if the handle's method of this name may not change this copy."""

    def reset(self, forget_batch_id: bool) -> None:
        """Go back to the initial value, which every copy but the driver's refuses."""
        self.require_writable("reset")

    def set_optimizer(self, optimizer: Optimizer | None) -> None:
        """Take later steps with another optimizer, which every copy but the driver's refuses."""
        raise WriteError(
            f"the optimizer of {self.spec.what} cannot be set in a task or on a pickled copy; set "
            "it on the driver, between maps"
        )

    def recall(self, key: Hashable, method: Method[V, P, R], *args: P.args, **kw: P.kwargs) -> R:
        """`read`, for an answer that may be kept in `memo` under `key`."""
        return self.read(method, *args, **kw)

    def flush(self) -> None:
        """Apply what is pending."""

    def has_unsent(self) -> bool:
        """Whether writes wait here for a copy in another process."""
        return False

    def send(self) -> None:
        """Send those writes, and raise if any of this copy's could not be sent."""


class LocalAccess(Access):
    """A copy in this process, which nothing else changes. Threads may share it."""

    def __init__(self, spec: Spec, device: str, value: Value) -> None:
        super().__init__(spec, device)
        self.value: Any = value
        if not spec.mutable:  # only a restore changes it, and marks the new contents
            self.version = value.edition

    def use_buffer(self, buffer: Buffer) -> None:
        """Start buffering the single writes that `buffer` takes."""
        self.buffer.pause()
        self.buffer, self.pending = buffer, buffer.pending

    def read(self, method: Method[V, P, R], *args: P.args, **kw: P.kwargs) -> R:
        with self.lock:
            self.flush()
            return method(self.value, *args, **kw)

    def write(self, method: Method[V, P, R], *args: P.args, **kw: P.kwargs) -> R | None:
        self.require_writable(method.__name__)
        with self.lock:
            if self.pending:  # spares a call for each row that takes a Mergeable's `local`
                self.flush()
            self.changing()
            return method(self.value, *args, **kw)

    def recall(self, key: Hashable, method: Method[V, P, R], *args: P.args, **kw: P.kwargs) -> R:
        with self.lock:
            answer = self.read(method, *args, **kw)
            if len(self.memo) >= _MEMO_ENTRIES:
                self.memo.clear()
            self.memo[key] = answer
            return answer

    def flush(self) -> None:
        if self.pending:
            with self.lock:
                # Other threads append meanwhile. Writes that fail stay, to fail the task again.
                items = self.pending[:]
                if items:
                    self.changing()
                    self.buffer.apply(self.value, items)
                    del self.pending[: len(items)]

    def changing(self) -> None:
        """Called under the lock before every change."""
        self.memo.clear()


class PlainData:
    """Shipped data that is simply pickled with its holder."""

    def __init__(self, data: Any) -> None:
        self._data = data

    def open(self) -> Any:
        return self._data


class PickledCopy(LocalAccess):
    """A snapshot that was pickled outside a verb: for a plain UDF, say. It can only be read."""

    def __init__(self, spec: Spec, device: str, shipped: ShippedData) -> None:
        super().__init__(spec, device, spec.layout.thaw(shipped.open()))

    def require_writable(self, name: str) -> None:
        raise WriteError(
            f"{self.spec.what} cannot be written ({name}) outside a map verb: this is a pickled "
            "copy, so the write would be lost; use sf.map_rows or sf.map_blocks, then sf.reduce"
        )

    def __reduce__(self) -> tuple[type[PickledCopy], tuple[Spec, str, PlainData]]:
        return PickledCopy, (self.spec.without_line(), self.device, PlainData(self.value.freeze()))


class ShippedData(Protocol):
    """Data on its way to tasks. It is small to pickle, whatever it carries."""

    def open(self) -> Any: ...
