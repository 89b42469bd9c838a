"""A resource's declaration, and the way a handle reaches one copy of its contents."""

from __future__ import annotations

import threading
import uuid
from dataclasses import dataclass, field
from typing import Any

from sparkflow.context import Parcel
from sparkflow.errors import WriteError
from sparkflow.resources.buffers import Buffer
from sparkflow.values.protocols import Layout

_MEMO_ENTRIES = 2**16


@dataclass(frozen=True, eq=False)
class Spec:
    """What was declared. It never changes, and travels with every snapshot."""

    kind: str
    name: str | None
    what: str  # how messages call it
    layout: Layout
    scope: str = "partition"
    mutable: bool = True
    volatile: bool = False  # whether it can change without a write through its handle
    options: dict[str, Any] = field(default_factory=dict)
    id: str = field(default_factory=lambda: uuid.uuid4().hex)

    @property
    def written(self) -> bool:
        """Whether tasks may write to it."""
        return self.scope != "partition" or self.layout.rule.name != "none"

    def describe(self) -> dict[str, Any]:
        """What two declarations of one resource have to agree on."""
        return {"kind": self.kind, **self.layout.describe(), "scope": self.scope}


class Access:
    """One copy of a resource. A handle calls its value's methods through `read` and `write`.

    `memo` holds answers to single reads, and is valid while `pending` is empty. `pending` holds
    single writes that `buffer` has checked and not yet applied.
    """

    routed = False

    def __init__(self, spec: Spec, device: str) -> None:
        self.spec, self.device = spec, device
        self.version: Any = uuid.uuid4() if spec.mutable else 0  # differs where the contents may
        self.lock = threading.RLock()
        self.memo: dict[Any, Any] = {}
        self.buffer = Buffer()
        self.pending = self.buffer.pending

    def route(self, *, writing: bool = False) -> Access:
        """The copy that the calling code has to use. Handles ask only where `routed` is set."""
        return self

    def read(self, method: str, *args: Any) -> Any:
        """Call a method that changes nothing."""
        raise NotImplementedError

    def write(self, method: str, *args: Any) -> Any:
        """Call a method that writes. It has the name of the handle's own."""
        raise NotImplementedError

    def recall(self, key: Any, method: str, *args: Any) -> Any:
        """`read`, for an answer that may be kept in `memo` under `key`."""
        return self.read(method, *args)

    def flush(self) -> None:
        """Apply what is pending."""


class LocalAccess(Access):
    """A copy in this process, which nothing else changes. Threads may share it."""

    def __init__(self, spec: Spec, device: str, value: Any) -> None:
        super().__init__(spec, device)
        self.value = value
        if not spec.mutable:  # only a restore changes it, and marks the new contents
            self.version = int((value.base or value).store.arrays.get("edition", [0])[0])

    def use_buffer(self, buffer: Buffer) -> None:
        """Start buffering the single writes that `buffer` takes."""
        while self.buffer.on_retire:
            self.buffer.on_retire.pop()()
        self.buffer, self.pending = buffer, buffer.pending

    def read(self, method: str, *args: Any) -> Any:
        with self.lock:
            self.flush()
            return getattr(self.value, method)(*args)

    def write(self, method: str, *args: Any) -> Any:
        with self.lock:
            self.flush()
            self.changing()
            return getattr(self.value, method)(*args)

    def recall(self, key: Any, method: str, *args: Any) -> Any:
        with self.lock:
            answer = self.read(method, *args)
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


class Carried:
    """A parcel that is pickled with all its data."""

    def __init__(self, data: Any) -> None:
        self._data = data

    def open(self) -> Any:
        return self._data


class Detached(LocalAccess):
    """A snapshot that was pickled outside a verb: for a plain UDF, say. It can only be read."""

    def __init__(self, spec: Spec, device: str, parcel: Parcel) -> None:
        super().__init__(spec, device, spec.layout.thaw(parcel.open()))

    def write(self, method: str, *args: Any) -> None:
        raise WriteError(
            f"{self.spec.what} cannot be written ({method}) outside a map verb: this is a pickled "
            "copy, so the write would be lost; use sf.map_rows or sf.map_blocks, then sf.reduce"
        )

    def __reduce__(self) -> tuple[Any, ...]:
        return Detached, (self.spec, self.device, Carried(self.value.freeze()))
