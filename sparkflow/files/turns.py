"""A queue for writers that have collided, so that a quick one cannot beat a slow one for ever.

It only saves work. A commit is safe without it, so a ticket may be ignored or deleted at any time.
"""

from __future__ import annotations

import contextlib
import re
import secrets
import threading
import time
from collections.abc import Generator

from sparkflow.errors import StorageError
from sparkflow.files.background import alongside
from sparkflow.files.stores.locating import Location

TRIES = 50
_LEASE = 3.0  # seconds for which a ticket that is not renewed holds up the others
_PAUSE = 0.15  # seconds between two looks at the queue, at most, for each writer ahead
_TICKET = re.compile(r"([0-9]{12}-[0-9a-f]{16})-[0-9]+\.ticket")


def attempts(queue: Location, what: str) -> Generator[None, None, None]:
    """Yield whenever it is this writer's turn to try. Close it once a try has succeeded.

    The first try waits only if others do. A later one keeps its turn for twice as long as the
    longest before it took, so a writer that hangs does not stop the others.
    """
    ticket, longest = _Ticket(queue), 0.0
    try:
        for attempt in range(TRIES):
            if attempt or _tickets(queue):
                ticket.wait()
            started = time.monotonic()
            with ticket.renewed(started + 2 * longest) if attempt else contextlib.nullcontext():
                yield
            longest = max(longest, time.monotonic() - started)
    finally:
        ticket.drop()
    raise StorageError(
        f"other writers committed to {what} first, {TRIES} times in a row, so nothing was written; "
        "try again"
    )


def clear(queue: Location, before: float) -> None:
    """Delete the tickets of writers that were killed `before` some time."""
    for name, written in queue.times().items():
        if _TICKET.fullmatch(name) and written <= min(before, time.time() - _LEASE):
            (queue / name).delete()


def _tickets(queue: Location) -> list[str]:
    return sorted(filter(_TICKET.fullmatch, queue.names()))


class _Ticket:
    """An empty file, named for its place in the queue. It is renewed by taking another name.

    Others time it by their own clocks, from when they first see a name.
    """

    def __init__(self, queue: Location) -> None:
        self._queue, self._place = queue, ""
        self._file: Location | None = None
        self._renewals, self._due = 0, 0.0

    def wait(self) -> None:
        """Join the queue, and return at its front."""
        if not self._place:
            self._queue.make_folder()
            last = max((int(name[:12]) for name in _tickets(self._queue)), default=0)
            self._place = f"{last + 1:012}-{secrets.token_hex(8)}"
        seen: dict[str, float] = {}
        started = time.monotonic()
        while True:
            if time.monotonic() >= self._due:
                self._renew()
            ahead = [name for name in _tickets(self._queue) if name < self._place]
            if not ahead:
                return
            now = time.monotonic()
            seen = {name: seen.get(name, now) for name in ahead}
            for name in ahead:
                if now - seen[name] > _LEASE:
                    (self._queue / name).delete()
            time.sleep(min(0.005 + (now - started) / 4, _PAUSE * len(ahead), _LEASE / 3))

    def renewed(self, until: float) -> contextlib.AbstractContextManager[None]:
        """Keep the ticket fresh during a block, but only `until` some time."""

        def renew(ended: threading.Event) -> None:
            while not ended.wait(max(self._due - time.monotonic(), 0)) and time.monotonic() < until:
                with contextlib.suppress(StorageError):
                    self._renew()

        return alongside(renew, "sparkflow-turn")

    def _renew(self) -> None:
        self._renewals, self._due = self._renewals + 1, time.monotonic() + _LEASE / 3
        new = self._queue / f"{self._place}-{self._renewals}.ticket"
        with new.writing(durable=False):
            pass
        self.drop()
        self._file = new

    def drop(self) -> None:
        """Leave the queue. If the file cannot be deleted, the others will in time."""
        if self._file is not None:
            with contextlib.suppress(StorageError):
                self._file.delete()
