"""What the exactly-once protocol and the scopes need of an engine's executors."""

from __future__ import annotations

import collections
import functools
import itertools
import logging
import time
import uuid
import weakref
from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable, Iterable, Set
from dataclasses import dataclass, field
from typing import Generic, TypeVar

from sparkflow.commit.errands import Answers, Errand
from sparkflow.commit.partials import fresh_id
from sparkflow.commit.pieces import Fetched, cut
from sparkflow.commit.receipts import Receipt, ReceiptRouter
from sparkflow.commit.spending import Spending
from sparkflow.commit.stages import EagerTrace, StageLog
from sparkflow.commit.traces import Trace
from sparkflow.files.cache.folder import CacheSettings
from sparkflow.files.cache.leases import Leases
from sparkflow.state.copies.access import ShippedData, Spec
from sparkflow.state.copies.driver import Deployment
from sparkflow.state.display import Row
from sparkflow.state.progress import showing
from sparkflow.tasks.functions.shipper import Shipper
from sparkflow.tasks.functions.site import ExecutorWork, Records, TaskSite

_log = logging.getLogger("sparkflow")

T = TypeVar("T")


class Cluster(ABC):
    """One runtime's executors, as seen from the driver. Threads may share it."""

    shipper: Shipper
    inline_bytes: int  # what the receipts of one run of a phase may carry
    lazy = True  # whether a user's action can run a map again
    report: Callable[[Receipt], None] | None = None  # takes any task's receipt to `deliver`

    def __init__(self, settings: CacheSettings) -> None:
        self.token = uuid.uuid4().hex[:12]
        self.settings = settings
        self.leases = Leases()
        self.recomputed = collections.deque[tuple[float, Row]](maxlen=100)  # each with its time
        self.reads: collections.deque[Row] = collections.deque(maxlen=100)
        self.deployments = weakref.WeakValueDictionary[str, Deployment]()
        self.receipts = ReceiptRouter(self.leases)
        self.spending = Spending()

    @property
    def alive(self) -> bool:
        """Whether it can still run tasks."""
        return True

    @abstractmethod
    def visit(
        self, work: ExecutorWork, layouts: ShippedData, shards: int, attempt: int, title: str
    ) -> Fetched:
        """Try to run some work once on every executor. This is one round of an errand."""

    def fetch(self, errand: Errand) -> None:
        """Make rounds until an errand is done, every executor has answered, or it gives up.

        Spark does not promise where a task runs, so any one round can miss an executor. The caller
        decides what to do about whatever is still missing afterwards.
        """
        started, met = self.now(), set[str]()
        for attempt in itertools.count():
            seconds = self.now() - started
            if not self.alive or errand.is_done(met) or errand.gives_up(attempt, seconds, met):
                return
            answers = errand.ask(attempt, met)
            met.update(answers.executors)
            if answers.awaited is not None and len(met) >= answers.awaited:
                return

    def poll(self, work: Callable[[TaskSite], T], title: str) -> dict[str, T]:
        """The small result of `work` on each executor that `fetch` reaches. It may run twice."""
        errand = _Poll(self, work, title)
        self.fetch(errand)
        return errand.results

    def still_has(self, calls: Iterable[Iterable[Receipt]]) -> bool:
        """Whether each group of calls has one whose executor answers."""
        errand = _RollCall(self, _present, "write: find the executors")
        errand.groups = [{call.executor for call in group} for group in calls]
        self.fetch(errand)
        return errand.is_done(errand.results.keys())

    def now(self) -> float:
        """A clock, in seconds."""
        return time.monotonic()

    def spread(self, work: Callable[[int], T], tasks: int, title: str) -> list[T]:
        """The small result of `work(n)` for each of some tasks, from one attempt at each."""
        with showing(f"sparkflow {title}"):
            return list(map(work, range(tasks)))

    def trace(self) -> Trace:
        """Start to follow which calls of maps give their rows to this thread's next job."""
        return EagerTrace()

    def check_scope(self, spec: Spec) -> None:  # noqa: B027
        """Raise unless this engine can serve a resource's scope."""

    def shards(self, size: int, sources: int) -> int:
        """Into how many shards to cut changes of about `size` bytes from each of `sources`."""
        return 1

    def reads_partials(self, size: int) -> bool:
        """Whether the driver itself opens the only executor's partials, which merge to `size`."""
        return False

    def hold(self, key: Hashable, needed: Callable[[], bool]) -> None:  # noqa: B027
        """Keep idle executors, with the state that they have just taken on, while `needed()`."""

    def hold_for(self, lease: int) -> None:
        """`hold` until a lease ends."""
        self.hold(lease, functools.partial(self.leases.is_held, lease))

    def sweep(self) -> None:  # noqa: B027
        """Delete expired files now, which the next task on each executor would do anyway."""

    def recomputing(self, what: str, partitions: int, count: int | None, reason: str) -> None:
        """Log that some of `count` partitions, or all, are run again, and keep that for `stats`."""
        which = "all" if count is None else f"{partitions} of {count}"
        _log.warning("running %s again on %s partitions: %s", what, which, reason)
        row: Row = {"of": what, "partitions": partitions, "reason": reason}
        self.recomputed.append((self.now(), row))

    def reading(self, what: str, obstacle: str | None) -> None:
        """Keep for `stats` who reads a verb's Parquet input, and log why if it is the JVM."""
        if obstacle is not None:
            _log.warning("the input of %s goes through the JVM: %s", what, obstacle)
        self.reads.append({"of": what, "by": "JVM" if obstacle else "workers", "reason": obstacle})

    def deliver(self, receipt: Receipt) -> None:
        """Take a receipt from a task."""
        if isinstance(log := self.receipts.log_of(receipt.phase), StageLog):
            log.add(receipt)
        self.note(receipt)

    def note(self, receipt: Receipt) -> None:
        """Remember what a task spent, and what it left on its executor."""
        if receipt.spent is not None:
            self.spending.note(receipt.spent)
        if receipt.size > 0:
            self.hold_for(receipt.phase)
        for resource_id, copy in receipt.copies:
            if (deployment := self.deployments.get(resource_id)) is not None:
                deployment.wrote(receipt.executor, copy)


@dataclass
class _Poll(Errand, Generic[T]):
    """Where the number of executors is not known, as on Spark Connect, it makes one round."""

    cluster: Cluster
    work: Callable[[TaskSite], T]
    title: str
    results: dict[str, T] = field(default_factory=dict)

    def ask(self, attempt: int, met: Set[str]) -> Answers:
        work, layouts = functools.partial(_answer, self.work), self.cluster.shipper.ship({})
        fetched = self.cluster.visit(work, layouts, 1, attempt, self.title)
        self.results.update(fetched.notes)
        return Answers(self.results.keys(), fetched.executors)


class _RollCall(_Poll[None]):
    """It goes on until an executor of each group has answered."""

    groups: list[set[str]]

    def ask(self, attempt: int, met: Set[str]) -> Answers:
        answers = super().ask(attempt, met)
        return answers._replace(awaited=answers.awaited or None)

    def is_done(self, met: Set[str]) -> bool:
        return all(group & met for group in self.groups)


def _present(site: TaskSite) -> None:
    """Only who answers matters."""


def _answer(work: Callable[[TaskSite], object], site: TaskSite) -> Records:
    return cut(fresh_id(), (site.folder.executor, work(site)), {}, {}, 1)
