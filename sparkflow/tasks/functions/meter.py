"""Counting the calls of a map's function, in a way that outlasts the task's failure."""

from __future__ import annotations

import time
from dataclasses import dataclass, replace

from sparkflow.files.cache.tally import CallTally, Spent
from sparkflow.tasks.functions.rate import Rate, Turns
from sparkflow.tasks.functions.site import TaskSite

_SLOW = 0.0005  # seconds; storing the counts takes about a hundredth of such a call
_SAVE_SECONDS = 1.0


@dataclass(frozen=True)
class Account:
    """What the tasks of one map book its calls to."""

    number: int
    rate: Rate | None = None

    def for_one_task(self) -> Account:
        """The same in a job that has only one task."""
        return replace(self, rate=self.rate and self.rate.for_one_task())


class Meter:
    """That of one run of a map. Threads have to take turns. Without an account it stores nothing.

    A costly call is counted in the session cache before it is made, so it counts even if the
    worker is killed. Quick ones are stored together.
    """

    def __init__(self, account: Account | None = None, site: TaskSite | None = None) -> None:
        self._number = account.number if account else 0
        self._tally = CallTally(site.folder) if account and site else None
        rate = account and account.rate
        self.turns = Turns(rate, self._number, site) if rate and site else None
        self.is_costly = True  # whether each call has to `begin` by itself
        self._calls = self._rows = self._retries = self._failures = 0  # since they were stored
        self._seconds = self._longest = 0.0
        self._saved = 0.0
        self._spent: Spent | None = None

    def wait(self) -> None:
        """Sleep until the rate allows a call."""
        while self.turns and (seconds := self.turns.take()):
            time.sleep(seconds)

    def begin(self, rows: int, retry: bool = False) -> float:
        """Count a call, and those of its rows that no earlier call had. Gives the time."""
        self._calls += 1
        self._rows += rows
        self._retries += retry
        now = time.perf_counter()
        if self.is_costly or now > self._saved + _SAVE_SECONDS:
            self.save()
        return now

    def end(self, began: float, failed: bool = False, more: int = 0) -> float:
        """The call is over, and so are `more` that followed it on a row each. Gives their mean."""
        seconds = time.perf_counter() - began
        self._seconds += seconds
        self._failures += failed
        if more:
            self._calls += more
            self._rows += more
            seconds /= 1 + more
        self._longest = seconds if seconds > self._longest else self._longest / 2
        self.is_costly = self._longest > _SLOW or self.turns is not None
        return seconds

    def add(self, began: float, calls: int) -> None:
        """Compiled code has made some calls, on a row each."""
        self._seconds += time.perf_counter() - began
        self._calls += calls
        self._rows += calls

    def save(self) -> Spent | None:
        """Store the counts, and give the executor's."""
        more = self._calls, self._rows, self._retries, self._failures, round(self._seconds * 1e6)
        if self._tally is not None and any(more):
            self._spent = self._tally.add(self._number, more)
        self._calls = self._rows = self._retries = self._failures = 0
        self._seconds, self._saved = 0.0, time.perf_counter()
        return self._spent

    def close(self) -> None:
        """Called last, whatever happened."""
        self.save()
        for file in filter(None, [self._tally, self.turns]):
            file.close()
