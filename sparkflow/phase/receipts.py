"""Receipts: a task's word that it read a whole partition, and the driver's book of them."""

from __future__ import annotations

import threading
import weakref
from dataclasses import dataclass

from sparkflow.resources.home import Home

_KEPT = 4  # receipts per partition, so that repeated actions do not fill the driver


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
    seconds: float = 0.0
    copies: tuple[tuple[str, str], ...] = ()  # (resource, executor-scope copy) pairs written

    @property
    def content(self) -> tuple[int, int]:
        """Equal for two calls that read the same rows, in any order."""
        return self.rows, self.digest


class Book:
    """The receipts of one phase. They arrive on Spark's threads."""

    def __init__(self, homes: list[Home]) -> None:
        self._lock = threading.Lock()
        self._homes = weakref.WeakValueDictionary({home.spec.id: home for home in homes})
        self._calls: dict[int, list[Receipt]] = {}
        self._empty: dict[int, int] = {}  # calls without rows, by stage
        self._torn: set[int] = set()  # stages that read one partition twice, with different rows
        self._key = object()
        self._open = self._wanted = True

    def add(self, receipt: Receipt) -> None:
        """Note a receipt, unless the phase is closed."""
        with self._lock:
            if not self._open:
                return
            self.mark(receipt.written)
            if not self._wanted:
                return
            if receipt.partition is None:
                self._empty[receipt.stage] = self._empty.get(receipt.stage, 0) + 1
                return
            calls = self._calls.setdefault(receipt.partition, [])
            if any(c.stage == receipt.stage and c.content != receipt.content for c in calls):
                self._torn.add(receipt.stage)
            calls.append(receipt)
            del calls[:-_KEPT]

    def calls(self) -> dict[int, list[Receipt]]:
        """The receipts so far by partition, oldest first."""
        with self._lock:
            return {partition: list(calls) for partition, calls in self._calls.items()}

    def empty_calls(self, stage: int) -> int:
        """How many calls of this stage had no rows. It is a hint, and proves nothing."""
        return self._empty.get(stage, 0)

    def is_torn(self, stage: int) -> bool:
        """Whether this stage contradicted itself."""
        return stage in self._torn

    def mark(self, resources: tuple[str, ...]) -> None:
        """Have these resources warn when they are read."""
        for resource in resources:
            if (home := self._homes.get(resource)) is not None:
                home.unreduced[self._key if self._wanted else None] = self._wanted

    def clear(self, home: Home) -> None:
        """This resource has the phase's writes now."""
        self._homes.pop(home.spec.id, None)
        home.unreduced.pop(self._key, None)

    def close(self) -> None:
        """Ignore later receipts."""
        with self._lock:
            self._open = False
            self._calls, self._empty = {}, {}

    def abandon(self) -> None:
        """The frame is gone, so nothing can reduce it. Takes no lock: a finaliser calls it."""
        self._wanted = False
        self._calls, self._empty = {}, {}
        for home in list(self._homes.values()):
            if home.unreduced.pop(self._key, None):
                home.unreduced[None] = False
