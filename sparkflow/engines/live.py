"""The driver's side of executor scope: knowing the copies, and bringing their changes home."""

from __future__ import annotations

import collections
import time
import weakref
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from sparkflow.engines.outpost import Outpost
from sparkflow.errors import StateLostError
from sparkflow.phase.live import Collect, LiveBinding, Sighting
from sparkflow.phase.pieces import Total
from sparkflow.resources.home import Home

if TYPE_CHECKING:
    from sparkflow.engines.base import Engine

_ATTEMPTS, _PATIENCE = 8, 60.0  # rounds and seconds: a copy cannot be computed again


@dataclass
class Taking:
    """What a round of visits found. Nothing has changed until `LiveOutpost.commit`."""

    round: int | None
    changes: Any = None
    values: dict[str, Any] = field(default_factory=dict)
    layers: set[str] = field(default_factory=set)


class LiveOutpost(Outpost):
    """Hold the resource's `merging` lock from `take` to `commit`."""

    has_files = True

    def __init__(self, engine: Engine, home: Home) -> None:
        super().__init__(engine, home)
        self._home = weakref.ref(home)
        self._lease = engine.leases.take()
        self._end = weakref.finalize(self, engine.leases.end, self._lease)
        self._rounds = self._applied = 0
        self._writers: dict[str, str] = {}  # layer -> executor, as receipts reported
        self._taken: collections.deque[str] = collections.deque(maxlen=2**14)

    @property
    def holds_writes(self) -> bool:  # type: ignore[override]
        return bool(self._writers)

    def binding(self, home: Home) -> LiveBinding:
        with home.lock:  # the snapshot and its round have to be of one moment
            return LiveBinding(self.spec, self.snapshot(home), self._lease, self._applied)

    def wrote(self, executor: str, copy: str) -> None:
        home = self._home()
        if home is not None and copy not in self._writers and copy not in self._taken:
            self._writers[copy] = executor
            writers, held, lease = self._writers, self.engine.leases.is_held, self._lease
            self.engine.hold(lease, lambda: bool(writers) and held(lease))
            if home.spec.layout.rule.name != "none":
                home.unreduced[self._end] = True

    def take(self, home: Home, *, seal: bool, allow_lost: bool, wanted: bool = True) -> Taking:
        """Visit the executors: for the changes in their copies, or without `seal` their values."""
        self._rounds += seal
        taking = Taking(self._rounds if seal else None)
        expected = self._writers.copy()
        layouts = {home.spec.id: home.spec.layout}
        total, lost, met = Total(layouts), dict[str, str](), set[str]()
        deadline = time.monotonic() + _PATIENCE
        for attempt in range(_ATTEMPTS if self.engine.alive else 0):
            shards = self.engine.shards(2 * home.nbytes, len(set(expected.values()))) if seal else 1
            errand = Collect(
                self.binding(home), taking.round, frozenset(taking.layers), shards, wanted
            )
            declared = self.engine.declaration(layouts, home.spec.what)
            haul = self.engine.visit(errand, declared, shards, attempt, f"visit {home.spec.what}")
            total.add(haul.changes)
            notes: list[Sighting] = haul.notes
            for note in notes:
                met.add(note.executor)
                taking.layers.update(note.layers, note.lost)
                lost.update(dict.fromkeys(note.lost, note.executor))
                if note.value is not None:
                    taking.values[note.executor] = note.value
            # A task that was cut off wrote without a receipt, so every executor is asked.
            everyone = len(met) >= haul.executors
            if everyone and (met >= set(expected.values()) or attempt > 1):
                break
            if time.monotonic() > deadline:
                break
        lost.update((layer, at) for layer, at in expected.items() if layer not in taking.layers)
        lost = {layer: at for layer, at in lost.items() if layer not in self._taken}
        if lost and not allow_lost:
            raise StateLostError(
                f"the copy of {home.spec.what} on executor {', '.join(sorted(set(lost.values())))} "
                "is lost: the executor is gone or out of reach, a worker died while writing, or "
                "its files were damaged; pass allow_lost=True to go on without it, or use "
                "scope='partition', which is computed again"
            )
        taking.layers.update(lost)
        taking.changes = total.result().get(home.spec.id)
        return taking

    def commit(self, home: Home, taking: Taking) -> None:
        """The resource's value now accounts for a round. Hold its `lock`."""
        assert taking.round is not None
        self._applied = taking.round
        self._taken.extend(taking.layers)
        for layer in taking.layers:
            self._writers.pop(layer, None)
        if not self._writers:
            home.unreduced.pop(self._end, None)

    def discard(self) -> None:
        home = self._home()
        if home is not None and self._latest is not None:
            taking = self.take(home, seal=True, allow_lost=True, wanted=False)
            with home.lock:
                self.commit(home, taking)

    def free(self) -> None:
        super().free()
        self._end()
