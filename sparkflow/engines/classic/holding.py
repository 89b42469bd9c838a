"""Keeping executors that hold state from being removed by dynamic allocation."""

from __future__ import annotations

import logging
import threading
import time
from collections.abc import Callable, Hashable
from typing import TYPE_CHECKING

from sparkflow.engines.private import jvm, scheduler

if TYPE_CHECKING:
    from pyspark import SparkContext

_log = logging.getLogger("sparkflow")
_PAUSE = 0.25
_LONGEST_WAIT = 30.0  # seconds between tries for an executor that no task reaches


class ExecutorKeeper:
    """Spark spares an executor that has a cached block, so each gets a tiny one.

    The user's own blocks do not count, since they may be unpersisted at any moment.

    A thread does this, since receipts arrive on a thread of Spark's that must not run jobs. It
    lives only while some state needs holding.
    """

    def __init__(self, sc: SparkContext) -> None:
        self._sc = sc
        self._lock = threading.Lock()
        self._needs: dict[Hashable, Callable[[], bool]] = {}
        self._news = threading.Event()
        self._running = False

    def hold(self, key: Hashable, needed: Callable[[], bool]) -> None:
        """An executor has taken on state, which matters for as long as `needed()` is true."""
        with self._lock:
            self._needs[key] = needed
            self._news.set()
            if not self._running:
                self._running = True
                threading.Thread(target=self._run, name="sparkflow-holder", daemon=True).start()

    def _needed(self) -> bool:
        with self._lock:
            self._needs = {key: needed for key, needed in self._needs.items() if needed()}
            self._running = bool(self._needs) and jvm.is_running(self._sc)
            return self._running

    def _run(self) -> None:
        blocks = _Blocks(self._sc)
        try:
            self._sc.setJobDescription("sparkflow: keep executors that hold state")
            while self._needed():
                if self._news.wait(_PAUSE):
                    self._news.clear()
                    blocks.want_all()
                blocks.place()
            if jvm.is_running(self._sc):
                blocks.drop()
        except Exception:
            with self._lock:
                self._running = False
            if jvm.is_running(self._sc):
                _log.exception("idle executors may be removed with their state")


class _Blocks:
    """The executors that should have a block, and the jobs that put them there."""

    def __init__(self, sc: SparkContext) -> None:
        self._sc = sc
        self._wanted: set[str] = set()
        self._jobs: list[scheduler.CachedBlocks] = []
        self._wait, self._next_try = _PAUSE, 0.0

    def want_all(self) -> None:
        self._wanted = set(scheduler.executor_ids(self._sc))
        self._wait, self._next_try = _PAUSE, 0.0

    def place(self) -> None:
        """Start a job for the executors that have no block: it may have missed, or been evicted."""
        unheld = self._wanted.intersection(scheduler.executor_ids(self._sc))
        for job in list(self._jobs):
            if not job.is_done():
                unheld -= job.asked
            elif holders := job.holders():
                unheld -= holders
            else:
                job.drop()
                self._jobs.remove(job)
        if not unheld or time.monotonic() < self._next_try:
            return
        self._next_try = time.monotonic() + self._wait
        self._wait = min(2 * self._wait, _LONGEST_WAIT)
        for executors in scheduler.executors(self._sc).values():
            if places := [executor for executor in executors if executor.id in unheld]:
                self._jobs.append(scheduler.CachedBlocks(self._sc, places))

    def drop(self) -> None:
        for job in self._jobs:
            job.drop()
