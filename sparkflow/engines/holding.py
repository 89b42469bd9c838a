"""Keeping executors that hold state from being removed by dynamic allocation."""

from __future__ import annotations

import logging
import threading
from collections.abc import Callable
from typing import Any

from sparkflow.engines import jvm

_log = logging.getLogger("sparkflow")
_PAUSE = 0.25


class Holder:
    """Spark spares an executor that has a cached block, so each gets a tiny one.

    A thread does this, since receipts arrive on a thread of Spark's that must not run jobs. It
    lives only while some state needs holding.
    """

    def __init__(self, sc: Any) -> None:
        self._sc = sc
        self._lock = threading.Lock()
        self._needs: dict[Any, Callable[[], bool]] = {}
        self._news = threading.Event()
        self._running = False

    def hold(self, key: Any, needed: Callable[[], bool]) -> None:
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
        blocks, unheld = [], False
        try:
            self._sc.setJobDescription("sparkflow: keep executors that hold state")
            while self._needed():
                if self._news.wait(_PAUSE) or unheld:
                    self._news.clear()
                    places = [name for name, _ in jvm.executors(self._sc, without_blocks=True)]
                    if unheld := bool(places):
                        blocks.append(jvm.cache_block_on(self._sc, places))
            for rdd in blocks if jvm.is_running(self._sc) else ():
                rdd.unpersist(False)
        except Exception:
            with self._lock:
                self._running = False
            if jvm.is_running(self._sc):
                _log.exception("idle executors may be removed with their state")
