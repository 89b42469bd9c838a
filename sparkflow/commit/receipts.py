"""Receipts: a task's word that it read a whole partition, and the driver's log of them."""

from __future__ import annotations

import collections
import threading
import weakref
from abc import ABC, abstractmethod
from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass, replace

from sparkflow.arrays.keys.index import WORD
from sparkflow.files.cache.leases import Leases
from sparkflow.files.cache.tally import Spent
from sparkflow.state.copies.driver import DriverCopy

_ABANDONED = 1024  # phases whose frames are gone, remembered only for their unreduced writes
EMPTY = (0, 0)  # the content of a partition without rows
LOST = -2  # the size of a call whose files have gone

Content = tuple[int, int]  # a number of rows, and the sum of their hashes
Outcome = tuple[int, int, int]  # a content, and a `Receipt.variant`


@dataclass(frozen=True, slots=True)
class Receipt:
    """One call of the task function that reached the end of its input.

    Its changes are `inline`, or in a partial of `size` bytes on `executor`, or nowhere if the
    disk was full (`size` is negative). A call that only hashed its rows has no `call` id.
    """

    phase: int
    partition: int | None  # None for an empty one, which has no row to carry its number
    stage: int
    rows: int = 0
    digest: int = 0
    call: int | None = None
    executor: str = ""
    written: tuple[str, ...] = ()  # ids of resources
    inline: bytes | None = None
    size: int = 0
    area: str = ""  # the path of the partial's folder there
    seconds: float = 0.0
    copies: tuple[tuple[str, str], ...] = ()  # (resource, executor-scope copy) pairs written
    task: tuple[int, int] | None = None  # the task's index, and a number that rises with attempts
    variant: int = 0  # tells apart calls on the same rows: a hash of those that failed
    own: bool = False  # whether `reduce` ran it, so that nobody got its rows
    files: tuple[str, ...] = ()  # outside the session cache, which its changes refer to
    checksum: int = 0  # of its new columns and its changes
    spent: Spent | None = None  # on its map, by all the tasks of its executor

    @property
    def content(self) -> Content:
        """Equal for two calls that read the same rows, in any order."""
        return self.rows, self.digest

    @property
    def outcome(self) -> Outcome:
        """Equal for two calls that read the same rows, and failed on the same."""
        return self.rows, self.digest, self.variant

    @property
    def effect(self) -> tuple[Outcome, int]:
        """Equal for two calls that also gave and wrote the same."""
        return self.outcome, self.checksum

    def without(self, files: Collection[str]) -> Receipt:
        """The receipt once these files are known to be missing or damaged."""
        return (
            replace(self, size=LOST, inline=None) if any(f in files for f in self.files) else self
        )


def outcome_of(calls: Iterable[Receipt]) -> Outcome:
    """What some calls read, and failed on, between them."""
    rows, digest, variant = map(sum, zip((0, 0, 0), *(c.outcome for c in calls), strict=True))
    return rows, digest & WORD, variant & WORD


def content_of(calls: Iterable[Receipt]) -> Content:
    """What some calls read between them."""
    return outcome_of(calls)[:2]


class ReceiptLog(ABC):
    """The receipts of one phase, which arrive on Spark's threads, and the writes that they tell of.

    Once its changes are collected, `differs` says how a later whole run was unlike the counted one.
    """

    def __init__(self, what: str, resources: list[DriverCopy]) -> None:
        self.what = what
        self.differs: str | None = None
        self._lock = threading.RLock()
        self._resources = weakref.WeakValueDictionary({each.spec.id: each for each in resources})
        self._written: set[str] = set()
        self._key = object()
        self._open = self._wanted = True
        self._insistent = True  # whether every read of a resource warns, or only the next

    @abstractmethod
    def receipts(self) -> Iterator[Receipt]:
        """Those that are kept."""

    @abstractmethod
    def count(self, calls: list[Receipt]) -> None:
        """These are the calls that the changes came from."""

    @abstractmethod
    def lose(self, files: Collection[str]) -> None:
        """No call counts whose changes refer to one of these files."""

    @abstractmethod
    def _forget(self) -> None:
        """Drop the receipts. Takes no lock: a finaliser calls it."""

    def written(self) -> set[str]:
        """The resources that its calls have written to, and that it was not reduced into."""
        return {name for name in self._written.copy() if name in self._resources}

    def ever_wrote(self, resource: DriverCopy) -> bool:
        """Whether its calls have written to a resource, though that may have their writes now."""
        return resource.spec.id in self._written

    def has_writes(self) -> bool:
        """Whether it has writes that `reduce` may apply, or that a write may store once more."""
        return bool(self._written if self._open else self.written())

    def mark(self, ids: Iterable[str]) -> None:
        """Have these resources warn when they are read."""
        for resource_id in ids:
            if (resource := self._resources.get(resource_id)) is not None:
                self._written.add(resource_id)
                resource.unreduced[self._key if self._wanted else None] = self._insistent

    def clear(self, resource: DriverCopy) -> None:
        """This resource has the phase's writes now."""
        self._resources.pop(resource.spec.id, None)
        resource.unreduced.pop(self._key, None)

    def close(self) -> None:
        """Take no more changes."""
        with self._lock:
            self._open = False
            self._forget()

    def warn_once(self) -> None:
        """The frame is gone, though one derived from it may not be. A finaliser calls it."""
        self._insistent = False
        for resource in list(self._resources.values()):
            if self._key in resource.unreduced:
                resource.unreduced[self._key] = False

    def abandon(self) -> None:
        """Its frames are gone, so nothing can reduce it. Takes no lock: a finaliser calls it."""
        self._wanted = self._insistent = False
        self._forget()
        for resource in list(self._resources.values()):
            if resource.unreduced.pop(self._key, None) is not None:
                resource.unreduced[None] = False


class ReceiptRouter:
    """The logs of a cluster's phases."""

    def __init__(self, leases: Leases) -> None:
        self._leases = leases
        self._logs: dict[int, ReceiptLog] = {}
        self._abandoned: collections.deque[int] = collections.deque()
        self._lock = threading.RLock()

    def open(self, phase: int, log: ReceiptLog) -> None:
        """Start taking a phase's receipts."""
        with self._lock:
            self._logs[phase] = log
            while len(self._abandoned) > _ABANDONED:
                del self._logs[self._abandoned.popleft()]

    def log_of(self, phase: int) -> ReceiptLog | None:
        """A phase's log, unless its frames went long ago."""
        return self._logs.get(phase)

    def has_writes(self, phase: int) -> bool:
        """See `ReceiptLog.has_writes`."""
        return (log := self._logs.get(phase)) is not None and log.has_writes()

    def writers(self, resource: DriverCopy) -> dict[int, ReceiptLog]:
        """By phase, the logs of the maps that have ever written to a resource."""
        with self._lock:
            return {phase: log for phase, log in self._logs.items() if log.ever_wrote(resource)}

    def unreduced(self, resource: DriverCopy) -> dict[int, ReceiptLog]:
        """By phase, the logs of the maps that have written to a resource and were not reduced."""
        with self._lock:
            return {
                phase: log for phase, log in self._logs.items() if resource.spec.id in log.written()
            }

    def abandon(self, phase: int) -> None:
        """A phase's frame is gone. Takes no lock: a finaliser calls it."""
        if (log := self._logs.get(phase)) is not None:  # it has none if it was never planned
            log.abandon()
            self._abandoned.append(phase)
        self._leases.end(phase)
