"""Keeping the calls of a whole job to a rate, with no word between its tasks.

The clock is cut into *turns*, each of which allows one call. An engine gives every executor or task
a share of the turns that no other has, and the tasks of one executor note the last turn that they
took in the session cache. A clock that is off only shifts its executor's calls.
"""

from __future__ import annotations

import math
import time
from dataclasses import dataclass, replace

from sparkflow.errors import CacheError, SparkflowError
from sparkflow.files.cache.records import RecordFile
from sparkflow.tasks.functions.site import TaskSite

_SECOND = 10**9  # times are in nanoseconds
# A call may start this long after its turn. Turns are further apart by as much in each second, so
# that no second has too many calls even then.
_LATE = _SECOND // 20
_LOOK = 0.05  # seconds, at most, between two looks at a share, which may have grown
_PATIENCE = 180.0  # seconds without any share
_RECORDS, _APART = 4096, 257  # maps or lanes that meet in one record only slow each other down


class Share:
    """The turns that a task may take. Here that is all of them, as on the only executor."""

    tasks: int | None = None  # how many a job may have, at most

    def lane(self, site: TaskSite) -> int:
        """Tells apart the shares that the tasks of one executor may have."""
        return 0

    def first(self, earliest: int, period: int, site: TaskSite) -> int | None:
        """The time of its first turn from some time on; None if it has no turns just now."""
        return earliest


@dataclass(frozen=True)
class Lanes(Share):
    """Each of a job's tasks has its own equal share, wherever it runs."""

    tasks: int = 1

    def lane(self, site: TaskSite) -> int:
        return site.index % self.tasks

    def first(self, earliest: int, period: int, site: TaskSite) -> int:
        turn = -(-earliest // period)
        return (turn + (self.lane(site) - turn) % self.tasks) * period


@dataclass(frozen=True)
class Rate:
    """The most calls in a second, and how the tasks divide them."""

    per_second: float
    share: Share

    def for_one_task(self) -> Rate:
        """The same in a job that has only one task."""
        return replace(self, share=Lanes()) if self.share.tasks else self


class Turns:
    """One task's use of the rate of the map that has this `number`. Threads have to queue."""

    def __init__(self, rate: Rate, number: int, site: TaskSite) -> None:
        self._share, self._site = rate.share, site
        self._period = math.ceil((_SECOND + _LATE) / rate.per_second)
        self._file = RecordFile(site.folder, site.folder.path("turns"), 1)
        self._place = (number + _APART * rate.share.lane(site)) % _RECORDS
        self._without_since: float | None = None

    def take(self) -> float:
        """Take a turn and give 0, or give the seconds after which to ask again.

        No turn is booked ahead, so a call that wakes late or is cancelled upsets nothing.
        """
        try:
            with self._file.held(self._place) as last:
                now = time.time_ns()
                last[0] = min(last[0], now)  # the clock may have been put back
                earliest = max(last[0] + self._period, now - _LATE)
                turn = self._share.first(earliest, self._period, self._site)
                if turn is not None and turn <= now:
                    last[0] = turn
        except OSError as error:
            raise CacheError(f"rate= needs a small file in the session cache: {error}") from None
        if turn is None:
            return self._without_share()
        self._without_since = None
        return min(max(turn - now, 0) / _SECOND, _LOOK)

    def _without_share(self) -> float:
        self._without_since = self._without_since or time.monotonic()
        if time.monotonic() - self._without_since > _PATIENCE:
            raise SparkflowError(
                f"this executor has had no share of rate= for {_PATIENCE:g} s; the logger "
                "'sparkflow' on the driver says why it could not send one"
            )
        return _LOOK / 2

    def close(self) -> None:
        """Let go of the file."""
        self._file.close()
