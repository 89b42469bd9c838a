"""What verbs need of an engine, and the bookkeeping that all engines share."""

from __future__ import annotations

import collections
import functools
import logging
import threading
import uuid
import weakref
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import Any

from sparkflow.cache.folder import CacheSettings
from sparkflow.cache.leases import Leases
from sparkflow.columns.types import describe
from sparkflow.context import Parcel
from sparkflow.engines.outpost import Outpost
from sparkflow.engines.scopes import OUTPOSTS
from sparkflow.errors import BadTypeError, BadValueError
from sparkflow.phase.aggregation import Aggregation
from sparkflow.phase.folding import FoldTask
from sparkflow.phase.pieces import Haul
from sparkflow.phase.receipts import Book, Receipt
from sparkflow.phase.replica import Bound, Place
from sparkflow.phase.task import Job, MapTask
from sparkflow.resources.home import Home

Records = Iterator[tuple[int, bytes]]  # (shard, payload) pairs
Body = Callable[[Iterable[Any], Place], Iterator[Any]]
Errand = Callable[[Place], Records]

_log = logging.getLogger("sparkflow")
_ABANDONED = 1024  # phases whose frames are gone, remembered only to warn of their writes


@dataclass(frozen=True)
class Output:
    """A column of a mapped frame: the input's at `position`, or else a new `field`."""

    position: int | None = None
    field: Any = None


class Pinned(ABC):
    """A phase's input, fixed to one set of partitions."""

    count: int
    receipted = True  # False where only a job of `reduce`'s own can bring state back

    @abstractmethod
    def run(self, task: MapTask, job: Job, layouts: Parcel, properties: dict[str, str]) -> Haul:
        """Run a job's partitions, and bring back what they yield."""

    def doubt(self, stage: int, *, own: bool) -> str | None:
        """Why a stage's receipts may not describe one consistent run. `own` ones just ran."""
        return None


class Frame(ABC):
    """A user's DataFrame, pandas frame or Arrow table. Columns go by position."""

    engine: Engine
    source: Any
    names: list[str]
    lazy = True
    streaming = False
    case_sensitive = True

    def matches(self, name: str) -> list[int]:
        """The columns of this name, as the engine compares names."""
        found = [place for place, own in enumerate(self.names) if own == name]
        if found or self.case_sensitive:
            return found
        return [place for place, own in enumerate(self.names) if own.lower() == name.lower()]

    def find(self, name: Any, asker: str, remedy: str = "") -> int:
        """The position of the one column of this name."""
        if not isinstance(name, str):
            raise BadTypeError(f"{asker} needs a column name, not {name!r}")
        found = self.matches(name)
        if not found:
            raise BadValueError(
                f"{asker} needs a column {name!r}, but the columns are {self.names}{remedy}"
            )
        if len(found) > 1:
            raise BadValueError(
                f"{asker} needs the column {name!r}, which is ambiguous: {len(found)} columns "
                "have that name; rename them with toDF"
            )
        return found[0]

    @abstractmethod
    def arrays(self, columns: list[int]) -> list[Any]:
        """Some whole columns, on the driver."""

    @abstractmethod
    def field(self, position: int) -> Any:
        """The Arrow field of a column."""

    @abstractmethod
    def head(self, rows: int) -> Frame:
        """The first rows, in one partition."""

    @abstractmethod
    def like(self, table: Any) -> Frame:
        """A frame with these columns, whose rows are those of an Arrow table."""

    @abstractmethod
    def collect(self, body: Body, columns: list[int], title: str) -> list[Any]:
        """The payloads of the records that `body` yields for each partition."""

    def cached(self) -> Any:
        """The user's frame, with its blocks kept between uses where that helps."""
        return self.source

    def fold(self, task: FoldTask, columns: list[int], title: str) -> list[Any]:
        """The states of a fold, few enough for the driver to merge."""
        return self.collect(task.partition, columns, title)

    @abstractmethod
    def aggregate(self, task: Aggregation, columns: list[int]) -> Any:
        """The aggregated frame, of the user's kind. `columns` start with the keys."""

    @abstractmethod
    def with_shapes(self, shapes: dict[int, tuple[int, ...]]) -> Any:
        """The user's frame with shapes in some columns' metadata."""

    def type_name(self, position: int) -> str:
        """A column's type, as Spark names it."""
        return describe(self.field(position).type)

    @abstractmethod
    def pin(self, columns: list[int], outputs: list[Output]) -> Pinned:
        """Fix the partitions, for a function that takes `columns`."""

    @abstractmethod
    def map(
        self, task: MapTask, columns: list[int], outputs: list[Output], pinned: Pinned | None
    ) -> Any:
        """The mapped frame, of the user's kind."""


class Engine(ABC):
    """One runtime's executors, as seen from the driver. Threads may share it."""

    inline_bytes: int  # what the receipts of one run of a phase may carry

    def __init__(self, settings: CacheSettings) -> None:
        self.token = uuid.uuid4().hex[:12]
        self.settings = settings
        self.leases = Leases()
        self.recomputed: collections.deque[dict[str, Any]] = collections.deque(maxlen=100)
        self.outposts: weakref.WeakValueDictionary[str, Outpost] = weakref.WeakValueDictionary()
        self._books: dict[int, Book] = {}
        self._abandoned: collections.deque[int] = collections.deque()
        self._lock = threading.RLock()

    @property
    def alive(self) -> bool:
        """Whether it can still run tasks."""
        return True

    @abstractmethod
    def frame(self, source: Any) -> Frame:
        """Wrap a user's frame."""

    @abstractmethod
    def parcel(self, data: Any, what: str = "a function's data") -> Parcel:
        """Plain data, ready for any number of tasks."""

    @abstractmethod
    def snapshot(self, home: Home) -> Parcel:
        """A resource's contents as they are now. The caller holds its lock."""

    @abstractmethod
    def code(self, item: Any, what: str | None = None) -> tuple[Any, list[Home]]:
        """Users' code as `Bound` takes it, and the resources that it holds."""

    @abstractmethod
    def declaration(self, item: Any, what: str) -> Parcel:
        """A spec or layouts, which may hold users' merge functions."""

    @abstractmethod
    def visit(self, errand: Errand, layouts: Parcel, shards: int, attempt: int, title: str) -> Haul:
        """Try to run an errand once on every executor."""

    def shards(self, size: int, sources: int) -> int:
        """Into how many shards to cut changes of about `size` bytes from each of `sources`."""
        return 1

    def hold(self, key: Any, needed: Callable[[], bool]) -> None:  # noqa: B027
        """Keep idle executors, with the state that they have just taken on, while `needed()`."""

    def hold_for(self, lease: int) -> None:
        """`hold` until a lease ends."""
        self.hold(lease, functools.partial(self.leases.is_held, lease))

    def shipped_bytes(self) -> int:
        """The size of the snapshots that executors keep in files."""
        return 0

    def release(self, parcel: Parcel) -> None:  # noqa: B027
        """Delete a parcel now, everywhere."""

    def sweep(self) -> None:  # noqa: B027
        """Delete expired files now, which the next task on each executor would do anyway."""

    def bind(self, function: Any, what: str | None = None) -> tuple[Bound, list[Home]]:
        """A function with snapshots of the resources that it holds."""
        code, homes = self.code(function, what)
        bindings = [self.outpost(home).binding(home) for home in homes]
        return Bound(code, bindings, any(home.spec.written for home in homes)), homes

    def outpost(self, home: Home) -> Outpost:
        """What this engine keeps for a resource."""
        with home.lock:
            home.require_alive()
            for stopped in [engine for engine in home.outposts if not engine.alive]:
                if not home.outposts[stopped].holds_writes:
                    del home.outposts[stopped]
            if self not in home.outposts:
                outpost = OUTPOSTS[home.spec.scope](self, home)
                home.outposts[self] = self.outposts[home.spec.id] = outpost
            return self.outposts[home.spec.id]

    def recomputing(self, what: str, partitions: int, count: int, reason: str) -> None:
        """Log that some partitions are run again, and keep that for `stats`."""
        _log.warning("running %s again on %d of %d partitions: %s", what, partitions, count, reason)
        self.recomputed.append({"of": what, "partitions": partitions, "reason": reason})

    def open_book(self, phase: int, book: Book) -> None:
        """Start taking a phase's receipts."""
        with self._lock:
            self._books[phase] = book
            while len(self._abandoned) > _ABANDONED:
                self._books.pop(self._abandoned.popleft(), None)

    def close_book(self, phase: int) -> None:
        """Ignore a phase's later receipts, and let its files expire."""
        self.leases.end(phase)
        self._books.pop(phase, None)

    def abandon(self, phase: int, book: Book) -> None:
        """A phase's frame is gone. Takes no lock: a finaliser calls it."""
        book.abandon()
        self.leases.end(phase)
        if phase in self._books:
            self._abandoned.append(phase)

    def deliver(self, receipt: Receipt) -> None:
        """Take a receipt from a task."""
        if (book := self._books.get(receipt.phase)) is not None:
            book.add(receipt)
        self.note_copies(receipt)

    def note_copies(self, receipt: Receipt) -> None:
        """Remember what a task left on its executor."""
        if receipt.size > 0:
            self.hold_for(receipt.phase)
        for resource, copy in receipt.copies:
            if (outpost := self.outposts.get(resource)) is not None:
                outpost.wrote(receipt.executor, copy)
