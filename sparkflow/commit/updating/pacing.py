"""Feeding a chain of maps so that a piece can end on time.

A piece can end only between two batches, and one of Spark's may keep a slow function busy for
hours. So batches are cut to what the chain has lately done in a small part of the interval.
"""

from __future__ import annotations

import math
import time
from collections.abc import Iterator, Sequence

import pyarrow as pa

from sparkflow.tasks.functions.site import Batches
from sparkflow.tasks.maps.step import Step

_GROWTH = 8  # of a slice, at most, from one to the next
_SLICES = 4  # in an interval, at least
_BRIEF = 0.25  # seconds; short slices soon show that the rows have become slower
_SHORTEST = 0.01  # seconds; a shorter slice would cost more than its calls


class Pacer:
    """Gives a task's rows to one piece after another, each for about `seconds`."""

    def __init__(self, batches: Batches, steps: Sequence[Step], seconds: float) -> None:
        self._batches, self._seconds = (batch for batch in batches if batch.num_rows), seconds
        self._rest: pa.RecordBatch | None = None
        self.position, self.is_over = 0, False  # the rows that were given, and whether that is all
        sizes = [step.call_rows for step in steps]
        slots = max(step.calling.concurrency or 0 for step in steps)
        self._cuts, self._unit = any(sizes), max(size or 1 for size in sizes)
        self._size = self._least = max(self._unit, slots)
        # A call on a whole slice has a fixed cost, and calls that overlap all end with their slice.
        self._is_costly = self._is_probing = bool(slots) or None in sizes
        self._budget = max(
            min(seconds / _SLICES, math.inf if self._is_costly else _BRIEF), _SHORTEST
        )
        self._quickest, self._latest = math.inf, 0.0  # the seconds that slices have taken

    def skipped(self, rows: int) -> Iterator[int]:
        """Pass over the first rows, and give how many at each step."""
        while self.position < rows and (batch := self._next(rows - self.position)) is not None:
            yield batch.num_rows

    def piece(self) -> Iterator[pa.RecordBatch]:
        """The rows of the next piece. The time until each next request is the chain's."""
        first, deadline, size = self.position, None, self._size
        while (batch := self._next(size if self._cuts else None)) is not None:
            started = time.monotonic()
            yield batch
            took = (now := time.monotonic()) - started
            if deadline is None:
                # The first call may load a model, and short pieces would only load it more often.
                self._latest = min(self._latest, took)
                deadline = now - self._latest + self._seconds
            elif batch.num_rows >= self._unit:  # fewer may only have waited for their block
                self._learn(batch.num_rows, took)
            size = self._size
            if now + self._latest > deadline and not (size := (first - self.position) % self._unit):
                return  # and no block is short

    def _learn(self, rows: int, took: float) -> None:
        self._latest, self._quickest = took, min(self._quickest, took)
        budget = max(self._budget, 2 * self._quickest) if self._is_costly else self._budget
        # Until a slice proves too long, the quickest one may show nothing but that fixed cost.
        self._is_probing = self._is_probing and took <= budget
        fixed = self._quickest if self._is_probing else 0.0
        fitting = rows * (budget - fixed) / max(took - fixed, 1e-9)
        size = int(min(_GROWTH * max(rows, self._least), fitting))
        size = max(size, self._size) if took < budget else size  # a batch's end may be short
        self._size = max(size - size % self._unit, self._least)

    def _next(self, most: int | None) -> pa.RecordBatch | None:
        batch = next(self._batches, None) if self._rest is None else self._rest
        if batch is None:
            self.is_over = True
            return None
        self._rest = batch[most:] if most is not None and most < batch.num_rows else None
        batch = batch if self._rest is None else batch[:most]
        self.position += batch.num_rows
        return batch
