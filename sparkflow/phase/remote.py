"""Global scope, in a task: pushing writes to the parameter server, and pulling from it."""

from __future__ import annotations

import logging
import sys
import uuid
from typing import Any

import numpy as np

from sparkflow.context import Parcel
from sparkflow.errors import LimitError, SparkflowError, WriteError
from sparkflow.phase.replica import Binding, Mode, Outcome, Place, TaskCopy, check_write
from sparkflow.resources.access import Spec
from sparkflow.server.ledger import Ledger
from sparkflow.server.messages import to_error
from sparkflow.server.settings import Address
from sparkflow.values.casting import NUMERIC, as_numbers, exact
from sparkflow.values.keys import Keys
from sparkflow.values.variable import VariableLayout

_log = logging.getLogger("sparkflow")
_WAITING_BYTES = 64 * 2**20
_PRIVATE_BYTES = 16 * 2**20
_ENDED = "the task that this handle came from has ended"


class RemoteBinding(Binding):
    """Leads to a server, or in the driver's own process straight to a ledger. Has no snapshot."""

    def __init__(self, spec: Parcel, server: Address | Ledger) -> None:
        self.spec, self.server = spec, server

    def open(self, place: Place, stamp: int, mode: Mode) -> TaskCopy:
        kind = PrivateCopy if mode is Mode.PRIVATE else RemoteCopy
        return kind(self.spec.open(), self.server, writable=mode is not Mode.READ)


class RemoteCopy(TaskCopy):
    """One task's line to a global resource. Its threads may share it.

    Up to `staleness` writes wait, and go with the next request. While some wait, a variable that
    was pulled whole is read from that copy with them applied. Every other read asks the server.
    So a task always reads its own writes.
    """

    def __init__(self, spec: Spec, server: Address | Ledger, *, writable: bool = True) -> None:
        super().__init__(spec, "server")
        self._link: Any = server
        self._limit = sys.maxsize
        if isinstance(server, Address):
            from sparkflow.server.client import Client  # Flight is slow to import

            self._link, self._limit = Client(server, spec.id, spec.what), server.message_bytes
        self._room = min(_WAITING_BYTES, self._limit // 4)
        self._staleness: int = spec.options["staleness"]
        self._variable = spec.layout if isinstance(spec.layout, VariableLayout) else None
        self._refusal = None if writable else "only sf.map_rows and sf.map_blocks write"
        self._client, self._number = uuid.uuid4().hex, 0
        self._waiting: list[tuple[Any, ...]] = []
        self._waiting_bytes = 0
        self._failure: SparkflowError | None = None  # of a push: it fails the task, even if caught
        self._pulled: Any = None
        self._version: int | None = None  # the server's, while `_pulled` has no write of ours
        self._replayed = 0  # how many of the waiting writes `_pulled` has

    def read(self, method: str, *args: Any) -> Any:
        with self.lock:
            if self._waiting and self._pulled is not None:
                return getattr(self._replay(), method)(*args)
            if method == "snapshot":
                pulled = self._ask("whole", self._version, self._staleness > 0, None)
                if pulled is not None:
                    self._version, self._pulled = pulled[0], self.spec.layout.thaw(pulled[1])
                return self._pulled.snapshot()
            if self._variable is not None:
                args = (self._variable.parse_indices(*args),)
            return _writable(self._ask(method, *args))

    def _replay(self) -> Any:
        if self._version is not None:
            self._pulled, self._version = self._pulled.copy(), None
        for method, *args in self._waiting[self._replayed :]:
            self._replayed += 1
            getattr(self._pulled, method)(*args)
        return self._pulled

    def write(self, method: str, *args: Any) -> None:
        with self.lock:
            self._require_writable(method)
            if self._variable is not None:
                args = _arrays(self._variable, method, args)
            size = _size(args) if self._staleness else 0
            if not self._staleness or size > self._room:
                self._push()
                self._exchange([(method, *args)], None, deferred=False)
                return
            if self._variable is not None:
                _check(self._variable, method, args)
            self._waiting.append((method, *_copied(args)))
            self._waiting_bytes += size
            if len(self._waiting) > self._staleness or self._waiting_bytes > self._room:
                self._push()

    def _require_writable(self, method: str) -> None:
        if refusal := self._refusal or check_write(self.spec, method):
            what = self.spec.what
            raise WriteError(f"{what} cannot be written ({method}) in this task: {refusal}")

    def _ask(self, *read: Any) -> Any:
        if self._waiting and _size(read) > self._room:
            self._push()
        try:
            return self._exchange(self._take_waiting(), read)
        finally:
            if self._refusal is _ENDED:  # a handle that outlived its task keeps no connection
                self._hang_up()

    def _push(self) -> None:
        if self._waiting:
            self._exchange(self._take_waiting(), None)

    def _take_waiting(self) -> list[tuple[Any, ...]]:
        writes, self._waiting = self._waiting, []
        self._waiting_bytes = self._replayed = 0
        return writes

    def _exchange(self, writes: list[Any], read: Any, *, deferred: bool = True) -> Any:
        """One round trip. A write that is not `deferred` may be refused as on the driver."""
        if self._failure is not None:
            raise self._failure
        if writes:
            self._number += 1
            self._pulled = self._version = None
        try:
            refusal, error, answer = self._link.exchange(self._client, self._number, writes, read)
        except SparkflowError as failure:
            if writes and (deferred or not isinstance(failure, LimitError)):
                self._failure = failure
            raise
        if refusal and writes and deferred:
            self._failure = to_error(refusal[0], f"{refusal[1]} (in a write that had waited)")
            raise self._failure
        if refusal or error:
            raise to_error(*(refusal or error))
        return answer

    def finish(self, rows: int) -> Outcome:
        with self.lock:
            self._refusal = _ENDED
            self._push()
            if self._failure is not None:
                raise self._failure
        return Outcome()

    def close(self) -> None:
        with self.lock:
            self._refusal = _ENDED
            try:
                self._push()  # the task failed, or a limit cut it off
            except SparkflowError as error:
                _log.warning("the last writes of a task that ended early are lost: %s", error)
            finally:
                self._pulled = self._version = None
                self._hang_up()

    def _hang_up(self) -> None:
        if not isinstance(self._link, Ledger):
            self._link.close()


class PrivateCopy(RemoteCopy):
    """For trials and repairs, which push nothing.

    From its first write it works on its own copy of a small resource. It goes on reading a
    large one from the server, without its own writes.
    """

    _own: Any = None
    _asked = False

    def read(self, method: str, *args: Any) -> Any:
        with self.lock:
            if self._own is None:
                return super().read(method, *args)
            return getattr(self._own, method)(*args)

    def write(self, method: str, *args: Any) -> None:
        with self.lock:
            self._require_writable(method)
            if not self._asked:
                pulled = self._ask("whole", None, True, min(_PRIVATE_BYTES, self._limit // 4))
                self._own = pulled and self.spec.layout.thaw(_copied(pulled[1]))
                self._asked = True
            if self._own is not None:
                getattr(self._own, method)(*args)
            elif self._variable is not None:
                _check(self._variable, method, _arrays(self._variable, method, args))


def _arrays(layout: VariableLayout, method: str, args: tuple[Any, ...]) -> tuple[Any, ...]:
    """The arguments of a variable's write as arrays of numbers, no wider than they came."""
    if method == "scatter_add":
        return layout.parse_indices(args[0]), _numbers(layout, args[1])
    if method == "apply_gradient" and args[1] is not None:
        return _numbers(layout, args[0]), layout.parse_indices(args[1])
    return (_numbers(layout, args[0]),)


def _numbers(layout: VariableLayout, value: Any) -> Any:
    what = f"the value for {layout.what}"
    array = as_numbers(value, what)
    return array if array.dtype.kind in NUMERIC else exact(array, layout.wide, what)


def _check(layout: VariableLayout, method: str, args: tuple[Any, ...]) -> None:
    """Raise now what the server would raise later, as far as that is known without the value."""
    if method != "assign" and (method != "accumulate" or layout.rule.adds):
        layout.require_numbers()
    if method == "assign":
        exact(layout.parse(*args), layout.dtype, layout.what)
    elif method == "assign_add":
        layout.parse(*args)
    elif method == "accumulate":
        layout.parse_batch(*args)
    elif method == "scatter_add":
        layout.parse_rows(*args)
    else:
        layout.parse_gradient(*args)


def _size(item: Any) -> int:
    """An upper bound on the bytes that arguments take in a message."""
    if isinstance(item, list | tuple):
        return 32 + sum(map(_size, item))
    if isinstance(item, Keys):
        return _size([item.columns, item.nulls]) + 24 * len(item.shape)
    if isinstance(item, str | bytes):
        return 64 + 12 * len(item)
    return 96 + int(getattr(item, "nbytes", 0)) + 12 * int(getattr(item, "ndim", 0))


def _copied(item: Any) -> Any:
    """Arguments that are safe from a caller who reuses its arrays."""
    if isinstance(item, list | tuple):
        return [_copied(part) for part in item]
    if isinstance(item, dict):
        return {name: _copied(part) for name, part in item.items()}
    if isinstance(item, Keys):
        return Keys(_copied(item.columns), item.shape, item.nulls)
    return item.copy() if isinstance(item, np.ndarray) else item


def _writable(item: Any) -> Any:
    """An answer that the handle, and then the user, may change."""
    if isinstance(item, list | tuple):
        return [_writable(part) for part in item]
    return item.copy() if isinstance(item, np.ndarray) and not item.flags.writeable else item
