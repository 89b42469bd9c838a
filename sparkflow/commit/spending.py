"""The driver's record of what the latest maps have spent on calls."""

from __future__ import annotations

import threading
from dataclasses import dataclass, field

from sparkflow.files.cache.tally import RECENT, SPENT, Spent
from sparkflow.state.display import Row


@dataclass
class _Map:
    what: str
    time: float
    by_executor: dict[str, tuple[int, ...]] = field(default_factory=dict)


class Spending:
    """That of one cluster. Threads may share it.

    Each report has an executor's whole counts, so reports may be lost, repeated or late. What an
    executor last reported stays when that executor has gone.
    """

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._maps: dict[int, _Map] = {}
        self._latest = 0

    def open(self, what: str, time: float) -> int:
        """The number of a new map."""
        with self._lock:
            self._latest += 1
            self._maps[self._latest] = _Map(what, time)
            self._maps.pop(self._latest - RECENT, None)
            return self._latest

    def note(self, spent: Spent) -> None:
        """Take a report."""
        with self._lock:
            if (known := self._maps.get(spent.map)) is not None:
                before = known.by_executor.get(spent.executor, spent.counts)
                known.by_executor[spent.executor] = tuple(map(max, before, spent.counts))

    def rows(self) -> list[tuple[float, Row]]:
        """A row for each map, with the time at which its verb was called."""
        with self._lock:
            return [(each.time, _row(each)) for each in self._maps.values()]


def _row(known: _Map) -> Row:
    counts = known.by_executor.values()
    totals = {name: sum(each[place] for each in counts) for place, name in enumerate(SPENT)}
    seconds = totals.pop("microseconds") / 1e6
    return {"of": known.what, **totals, "seconds": seconds}
