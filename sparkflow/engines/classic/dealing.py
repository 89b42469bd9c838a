"""Dealing the turns of every `rate=` to the executors, by how many tasks each is running.

Turns fall into `_PLACES` classes, and an executor has a file that says which are its own. A class
goes to another executor only once the first has given it up or is gone, and a new executor has none
until it is dealt some. So no turn ever has two owners, whatever comes and goes.
"""

from __future__ import annotations

import functools
import logging
import os
import threading
import time
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING

from sparkflow.engines.private import jvm, post
from sparkflow.errors import BadValueError, SparkflowError
from sparkflow.state.copies.access import ShippedData
from sparkflow.tasks.functions.rate import Share
from sparkflow.tasks.functions.shipper import Shipper
from sparkflow.tasks.functions.site import TaskSite

if TYPE_CHECKING:
    from pyspark import SparkContext

_log = logging.getLogger("sparkflow")
_PLACES = 4096
_STEP = 2531  # from one turn's class to the next: the golden section spreads a range most evenly
_PAUSE, _AFTER_FAILURE, _BETWEEN_CHECKS = 0.1, 1.0, 5.0  # seconds


class Dealt(Share):
    """The turns of the task's executor. Whatever holds `token` keeps the dealer at work."""

    def __init__(self, box: int, token: ShippedData) -> None:
        self._box, self._token = box, token
        self._path: Path | None = None

    def first(self, earliest: int, period: int, site: TaskSite) -> int | None:
        self._path = self._path or post.find(self._box)
        if self._path is None:
            return None
        try:
            with self._path.open("rb", buffering=0) as file:
                own, dealt = file.read(), os.fstat(file.fileno()).st_mtime_ns
        except FileNotFoundError:  # it is being replaced
            return None
        start = -(-max(earliest, dealt) // period)  # earlier turns may have been another's
        turns = (turn for turn in range(start, start + _PLACES) if own[turn * _STEP % _PLACES])
        return next(turns) * period if 1 in own else None


class Deal:
    """Which executor has which classes. `send` tells one, and gives whether that surely worked."""

    def __init__(self, send: Callable[[str, bytes], bool]) -> None:
        self._send = send
        self._held: dict[str, list[int]] = {}  # all that each executor may believe it has
        self._unsure: set[str] = set()  # those that may believe they have less

    def update(self, running: dict[str, int], reachable: set[str]) -> bool:
        """Deal to the live executors, given their running tasks. False if a message failed.

        An executor that cannot be reached keeps what it has. With no tasks anywhere all get the
        same, so that the next job starts at once.
        """
        held = self._held = {name: self._held.get(name, []) for name in running}
        self._unsure &= held.keys()
        weights = {name: running[name] for name in reachable & running.keys()}
        weights = weights if any(weights.values()) else dict.fromkeys(weights, 1)
        places = _PLACES - sum(len(held[name]) for name in held.keys() - weights.keys())
        due = {name: places * tasks // sum(weights.values()) for name, tasks in weights.items()}
        failed = set()
        for name, count in due.items():
            if len(held[name]) > count:
                if self._tell(name, held[name][:count]):
                    del held[name][count:]
                else:
                    failed.add(name)
        free = sorted(set(range(_PLACES)).difference(*held.values()))
        for name in sorted(due.keys() - failed):
            more = free[: due[name] - len(held[name])]
            del free[: len(more)]
            held[name] += more
            if (more or name in self._unsure) and not self._tell(name, held[name]):
                failed.add(name)
        return not failed

    def _tell(self, name: str, places: list[int]) -> bool:
        own = bytearray(_PLACES)
        for place in places:
            own[place] = 1
        self._unsure.add(name)
        if is_sent := self._send(name, bytes(own)):
            self._unsure.remove(name)
        return is_sent


class Dealer:
    """One application's. Its thread lives for as long as any frame has a map with a rate."""

    def __init__(self, sc: SparkContext, shipper: Shipper, box: int) -> None:
        self._sc, self._shipper, self._box = sc, shipper, box
        self._deal, self._lock = Deal(self._send), threading.Lock()
        self._needs: list[Callable[[bool], bool]] = []  # its thread runs while there are any
        self._addresses: dict[str, post.Address] = {}
        self._dealt_for: dict[str, int] | None = None
        self._refusals: dict[str, str] = {}  # by executor, while it takes no messages
        self._has_sent = False

    @functools.cached_property
    def _post(self) -> post.Post:
        return post.Post(self._sc, self._box)

    def share(self) -> Dealt:
        """That of a new map."""
        token, is_held = self._shipper.watched(None)
        with self._lock:
            if not self._needs:
                if not self._round() and not self._has_sent:
                    why = next(iter(self._refusals.values()))
                    raise BadValueError(
                        "rate= sends each executor its share as a shuffle file, and none has taken "
                        f"one ({why}); use Spark's own shuffle manager"
                    )
                threading.Thread(target=self._run, name="sparkflow-dealer", daemon=True).start()
            self._needs.append(is_held)
        return Dealt(self._box, token)

    def _run(self) -> None:
        while self._is_needed():
            until = time.monotonic() + _BETWEEN_CHECKS
            while time.monotonic() < until and jvm.is_running(self._sc):
                try:
                    time.sleep(_PAUSE if self._round() else _AFTER_FAILURE)
                except Exception:  # the shares stay as they are, which is safe
                    time.sleep(_BETWEEN_CHECKS)
                    if jvm.is_running(self._sc):
                        _log.exception("the executors' shares of rate= could not be changed")

    def _is_needed(self) -> bool:
        with self._lock:
            self._needs = [is_held for is_held in self._needs if is_held(False)]
            return bool(self._needs)

    def _round(self) -> bool:
        if (running := self._post.running_tasks()) == self._dealt_for:
            return True
        self._addresses, self._dealt_for = self._post.addresses(), None
        is_done = self._deal.update(running, set(self._addresses))
        if is_done and running.keys() <= self._addresses.keys():
            self._dealt_for = running
        return is_done

    def _send(self, executor: str, data: bytes) -> bool:
        try:
            self._post.send(executor, self._addresses[executor], data)
        except SparkflowError:
            raise
        except Exception as error:
            if executor in self._refusals:  # once is what an executor that has just died does
                _log.warning("executor %s takes no share of rate=: %s", executor, _cause(error))
            self._refusals[executor] = _cause(error)
            return False
        self._refusals.pop(executor, None)
        self._has_sent = True
        return True


def _cause(error: Exception) -> str:
    """The line of a JVM's error that names its first cause."""
    lines = str(error).splitlines() or [type(error).__name__]
    return next((line for line in reversed(lines) if line.startswith("Caused by")), lines[0])
