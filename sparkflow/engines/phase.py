"""A phase as the driver holds it, from the call of a map verb until it is reduced."""

from __future__ import annotations

import logging
import threading
import time
import warnings
import weakref
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace

from sparkflow import context
from sparkflow.engines.base import Engine, Pinned
from sparkflow.errors import BadValueError, IncompleteError, SparkflowWarning
from sparkflow.phase.cover import Cover
from sparkflow.phase.partials import Drain
from sparkflow.phase.pieces import Changes, Haul, written
from sparkflow.phase.receipts import Book, Receipt
from sparkflow.phase.task import REPAIRED, Job, MapTask, repaired_text
from sparkflow.resources.home import Home

_log = logging.getLogger("sparkflow")
_HEAVY_BYTES = 2**20
_MANY = 1000
_SWEEP_BYTES = 256 * 2**20


class Phase:
    """A map whose function may write. It lives as long as its frame, or a map on that frame."""

    def __init__(
        self, engine: Engine, pinned: Pinned, task: MapTask, homes: list[Home], parent: Phase | None
    ) -> None:
        self.engine, self.homes, self.parent = engine, homes, parent
        self.id = engine.leases.take()
        share = engine.inline_bytes // max(pinned.count, 1)
        self.task = replace(task, phase=self.id, inline_bytes=share)
        self.lock = threading.RLock()
        self.changes: Changes | None = None  # once covered: those not yet applied
        self.applied: set[str] = set()  # the resources that it was reduced into
        self.book = Book(homes)
        self._pinned: Pinned | None = pinned
        engine.open_book(self.id, self.book)
        weakref.finalize(self, engine.abandon, self.id, self.book).atexit = False

    def chain(self) -> Iterator[Phase]:
        """This phase, and those that it was applied directly to, last first."""
        phase: Phase | None = self
        while phase is not None:
            yield phase
            phase = phase.parent

    def settle(self, *, recompute: bool) -> None:
        """Cover every partition once, and close."""
        with self.lock:
            if self._pinned is None:
                return
            if not self.engine.alive:
                raise BadValueError("the Spark application of this frame has stopped; map again")
            runner = _Runner(self, self._pinned)
            if self._pinned.receipted:
                count = self._pinned.count
                cover = Cover(count, self.book, runner.layouts, runner, recompute=recompute)
                self.changes = cover.collect()
            elif recompute:
                self.changes = runner.run_all().changes
            else:
                raise IncompleteError(
                    "on Spark Connect no action brings state back, so reduce has to run the map, "
                    "and recompute=False; pass recompute=True, or use classic Spark"
                )
            self._pinned = None
            self.book.close()
            self.book.mark(written(self.changes))
            self.engine.close_book(self.id)
        if runner.drained > _SWEEP_BYTES:
            self.engine.sweep()

    def applied_to(self, home: Home) -> None:
        """A resource has taken this phase's changes, or has turned them down as a replay."""
        self.applied.add(home.spec.id)
        (self.changes or {}).pop(home.spec.id, None)
        self.book.clear(home)

    def done(self) -> Iterable[int] | None:
        """The partitions that have made their writes to shared state; None for all."""
        return None if self._pinned is None else self.book.calls().keys()


class _Runner:
    def __init__(self, phase: Phase, pinned: Pinned) -> None:
        self._phase, self._pinned, self._engine = phase, pinned, phase.engine
        self._own: set[int] = set()
        self._doubts: dict[int, str | None] = {}
        self.layouts = {home.spec.id: home.spec.layout for home in phase.homes if home.spec.written}
        self._layouts = self._engine.declaration(self.layouts, "a merge function")
        fixed = [h for h in phase.homes if h.spec.written and h.spec.layout.fixed_size]
        self._dense = sum(home.nbytes for home in fixed)
        self.drained = 0

    def run(self, partitions: Sequence[int], hashed: Iterable[int], *, direct: bool) -> Haul:
        phase, shards = self._phase, 0
        if direct:
            calls = phase.book.calls()
            sizes = [abs(calls[p][-1].size) for p in partitions if p in calls]
            shards = self._engine.shards(self._merged_size(sizes), len(partitions))
        heavy = self._dense > max(phase.task.inline_bytes, _HEAVY_BYTES)
        job = Job(tuple(partitions), frozenset(hashed), heavy and not direct, shards)
        done = {
            link.id: link.done()
            for link in phase.chain()
            if any(home.spec.scope != "partition" for home in link.homes)
        }
        properties = {REPAIRED: repaired_text(done)} if done else {}
        haul = self._pinned.run(phase.task, job, self._layouts, properties)
        for receipt in haul.notes:
            self._own.add(receipt.stage)
            self._engine.note_copies(receipt)
        return haul

    def run_all(self) -> Haul:
        """Run every partition, however many there are, with the changes as task output."""
        size = 2 * sum(home.nbytes for home in self._phase.homes if home.spec.written)
        job = Job((), shards=self._engine.shards(size, _MANY))
        return self._pinned.run(self._phase.task, job, self._layouts, {})

    def _merged_size(self, sizes: list[int]) -> int:
        """At most how large the merge of partials is: variables overlap, but tables may not."""
        grows = not all(layout.fixed_size for layout in self.layouts.values())
        rest = sum(max(size - self._dense, 0) for size in sizes) if grows else 0
        return max(max(sizes, default=0), min(self._dense, sum(sizes)) + rest)

    def drain(self, wanted: list[Receipt], attempt: int) -> Haul:
        calls: dict[str, list[int | None]] = {}
        for receipt in wanted:
            calls.setdefault(receipt.executor, []).append(receipt.call)
        stored = sum(receipt.size for receipt in wanted)
        self.drained = max(self.drained, stored)
        size = self._merged_size([receipt.size for receipt in wanted])
        shards = self._engine.shards(size, len(calls))
        errand = Drain(self._phase.id, self._engine.parcel(calls), self._layouts, shards)
        return self._engine.visit(errand, self._layouts, shards, attempt, "reduce: fetch state")

    def doubt(self, stage: int) -> str | None:
        if stage not in self._doubts:
            self._doubts[stage] = self._pinned.doubt(stage, own=stage in self._own)
            if self._doubts[stage]:
                _log.info("checking the rows of stage %d: %s", stage, self._doubts[stage])
        return self._doubts[stage]

    def now(self) -> float:
        return time.monotonic()

    def recomputing(self, partitions: Sequence[int], reason: str) -> None:
        what, count = self._phase.task.step.what, self._pinned.count
        self._engine.recomputing(what, len(partitions), count, reason)

    def input_changed(self) -> None:
        warnings.warn(
            f"the input of {self._phase.task.step.what} changed between runs. The state counts "
            "each row of the last run once, but may not match rows that an earlier action wrote; "
            "make the input repeatable, for example with checkpoint()",
            SparkflowWarning,
            stacklevel=context.caller_level(),
        )
