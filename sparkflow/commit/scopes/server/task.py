"""Global scope, in a task: pushing writes to the parameter server, and pulling from it."""

from __future__ import annotations

import contextlib
import sys
import uuid
from collections.abc import Sequence
from typing import Any

import numpy as np

from sparkflow.arrays.keys.keys import Keys
from sparkflow.commit.scopes.server.messages import Item, Request, to_error
from sparkflow.commit.scopes.server.pushes import PushLog
from sparkflow.commit.scopes.server.settings import Address
from sparkflow.errors import LimitError, ServerError, SparkflowError
from sparkflow.state.copies.access import ShippedData, Spec
from sparkflow.state.protocols import Method, P, R, V, Write
from sparkflow.tasks.functions.binding import ENDED, Mode, Outcome, TaskCopy
from sparkflow.tasks.functions.site import TaskSite

_WAITING_BYTES = 64 * 2**20
_PRIVATE_BYTES = 16 * 2**20

_Call = tuple[Write, Sequence[Item]]  # a method and its arguments


class RemoteBinding:
    """Leads to a server, or in the driver's own process straight to a push log. No snapshot."""

    def __init__(self, spec: ShippedData, server: Address | PushLog) -> None:
        self.spec, self.server = spec, server

    def open(self, site: TaskSite, stamp: int, mode: Mode) -> TaskCopy:
        kind = PrivateCopy if mode is Mode.PRIVATE else RemoteCopy
        return kind(self.spec.open(), self.server)


class RemoteCopy(TaskCopy):
    """One task's line to a global resource. Its threads may share it.

    Up to `staleness` writes wait, and go with the next request. While some wait, a value that
    was pulled whole is read from that copy with them applied. Every other read asks the server.
    So a task always reads its own writes.
    """

    def __init__(self, spec: Spec, server: Address | PushLog) -> None:
        super().__init__(spec, "server")
        self._link: Any = server
        self._limit = sys.maxsize
        if isinstance(server, Address):
            from sparkflow.commit.scopes.server.client import Client

            self._link, self._limit = Client(server, spec.id, spec.what), server.message_bytes
        self._room = min(_WAITING_BYTES, self._limit // 4)
        self._staleness: int = spec.options["staleness"]
        self._client, self._number = uuid.uuid4().hex, 0
        self._waiting: list[_Call] = []
        self._waiting_bytes = 0
        self._failure: SparkflowError | None = None  # of a push: it fails the task, even if caught
        self._pulled: Any = None
        self._version: int | None = None  # the server's, while `_pulled` has no write of ours
        self._connected = False
        self._replayed = 0  # how many of the waiting writes `_pulled` has

    def read(self, method: Method[V, P, R], *args: P.args, **kw: P.kwargs) -> R:
        assert not kw  # a request has no place for them
        with self.lock:
            if self._waiting and self._pulled is not None:
                return method(self._replay(), *args, **kw)
            if method in self.spec.layout.pulled_reads:
                pulled = self._ask("whole", self._version, self._staleness > 0, None)
                if pulled is not None:
                    self._version, self._pulled = pulled[0], self.spec.layout.thaw(pulled[1])
                return method(self._pulled, *args, **kw)
            sent = self.spec.layout.sendable(method, args)
            answer: R = _writable(self._ask(method.__name__, *sent))
            return answer

    def _replay(self) -> Any:
        if self._version is not None:
            self._pulled, self._version = self._pulled.copy(), None
        for method, args in self._waiting[self._replayed :]:
            self._replayed += 1
            method(self._pulled, *args)
        return self._pulled

    def write(self, method: Method[V, P, R], *args: P.args, **kw: P.kwargs) -> None:
        assert not kw
        with self.lock:
            self.require_writable(method.__name__)
            sent = self.spec.layout.sendable(method, args)
            size = _size(sent) if self._staleness else 0
            if not self._staleness or size > self._room:
                self._push()
                self._exchange([(method, sent)], None, deferred=False)
                return
            self.spec.layout.checked(method, sent)  # raises now what the server would raise later
            self._waiting.append((method, _copied(sent)))
            self._waiting_bytes += size
            if len(self._waiting) > self._staleness or self._waiting_bytes > self._room:
                self._push()

    def _ask(self, *read: Any) -> Any:
        if self._waiting and _size(read) > self._room:
            self._push()
        try:
            return self._exchange(self._take_waiting(), read)
        finally:
            if self._refusal is ENDED:  # a handle that outlived its task keeps no connection
                self._hang_up()

    def _push(self) -> None:
        if self._waiting:
            self._exchange(self._take_waiting(), None)

    def has_unsent(self) -> bool:
        return bool(self._waiting)

    def send(self) -> None:
        with self.lock:
            self._push()
            if self._failure is not None:
                raise self._failure

    def _take_waiting(self) -> list[_Call]:
        writes, self._waiting = self._waiting, []
        self._waiting_bytes = self._replayed = 0
        return writes

    def _exchange(self, writes: list[_Call], read: Request | None, *, deferred: bool = True) -> Any:
        """One round trip. A write that is not `deferred` may be refused as on the driver."""
        if self._failure is not None:
            raise self._failure
        self._connected = True
        if writes:
            self._number += 1
            self._pulled = self._version = None
        named = [(method.__name__, *args) for method, args in writes]
        try:
            refusal, error, answer = self._link.exchange(self._client, self._number, named, read)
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

    def after_fork(self) -> None:
        super().after_fork()
        if (self._connected or self._waiting) and not isinstance(self._link, PushLog):
            self._failure = ServerError(
                f"{self.spec.what} cannot be read in a forked process, which would share the "
                "task's connection to the server; read it before forking, or use threads"
            )

    def finish(self, rows: int) -> Outcome:
        with self.lock:
            self.refuse(ENDED)
            self.send()
        return Outcome()

    def close(self) -> None:
        with self.lock:
            self.refuse(ENDED)
            try:
                # Writes still wait only if the task failed or was cut off, and then their rows
                # never left it. An error here would hide the task's own.
                with contextlib.suppress(SparkflowError):
                    self._push()
            finally:
                self._pulled = self._version = None
                self._hang_up()

    def _hang_up(self) -> None:
        if not isinstance(self._link, PushLog):
            self._link.close()


class PrivateCopy(RemoteCopy):
    """For trials and repairs, which push nothing.

    From its first write it works on its own copy of a small resource. It goes on reading a
    large one from the server, without its own writes.
    """

    _own: Any = None
    _asked = False

    def read(self, method: Method[V, P, R], *args: P.args, **kw: P.kwargs) -> R:
        with self.lock:
            if self._own is None:
                return super().read(method, *args, **kw)
            return method(self._own, *args, **kw)

    def write(self, method: Method[V, P, R], *args: P.args, **kw: P.kwargs) -> None:
        with self.lock:
            self.require_writable(method.__name__)
            if not self._asked:
                pulled = self._ask("whole", None, True, min(_PRIVATE_BYTES, self._limit // 4))
                self._own = pulled and self.spec.layout.thaw(_copied(pulled[1]))
                self._asked = True
            if self._own is not None:
                method(self._own, *args, **kw)
            else:
                self.spec.layout.checked(method, self.spec.layout.sendable(method, args))


def _size(item: Item) -> int:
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
