"""The phases of a classic application's maps, kept for as long as a derived frame may need them.

Only the JVM knows which plans are still held, and it finds out when it collects garbage.
"""

from __future__ import annotations

import collections
import itertools
import threading
import weakref
from collections.abc import Iterable, Iterator
from typing import TYPE_CHECKING

from pyspark.sql import DataFrame

from sparkflow.commit.phase import Phase
from sparkflow.commit.receipts import ReceiptLog
from sparkflow.engines.private import jvm, plans, rdds

if TYPE_CHECKING:
    from pyspark import SparkContext

_GARBAGE_BYTES, _GARBAGE_COUNT = 64 * 2**20, 32


class Lineage:
    """Threads may share it."""

    def __init__(self, sc: SparkContext) -> None:
        self._sc, self._maps = sc, plans.NumberedMaps(sc)
        self._lock = threading.RLock()
        self._numbers = itertools.count()
        self._phases: dict[int, Phase] = {}
        # An RDD id from when each map was made. A log can outlive its phase, so it is the key.
        self._born = weakref.WeakKeyDictionary[ReceiptLog, int]()
        self._dropped: collections.deque[int] = collections.deque()  # frames, since `tidy`
        self._unreduced: list[int] = []  # the bytes of such phases, since the last collection

    def add(self, mapped: DataFrame, phase: Phase) -> None:
        """Note the last phase of a frame that a map verb is returning."""
        with self._lock:
            number = next(self._numbers)
            self._maps.add(mapped, number)
            self._phases[number] = phase
            if phase.log not in self._born:
                self._born[phase.log] = rdds.next_rdd_id(self._sc)
        weakref.finalize(mapped, self._drop, number).atexit = False

    def _drop(self, number: int) -> None:
        """Takes no lock: a finaliser calls it."""
        if (phase := self._phases.get(number)) is not None:
            phase.log.warn_once()
            self._dropped.append(number)

    def phases(self) -> list[Phase]:
        """Those that a plan may have."""
        with self._lock:
            return list(self._phases.values())

    def of(self, frame: DataFrame) -> Iterator[tuple[Phase, tuple[Phase, ...]]]:
        """See `Frame.maps`."""
        return plans.walk(plans.analyzed(frame), plans.jvm_inputs, self._phase)

    def born(self, log: ReceiptLog) -> int:
        """A number above the ids of the RDDs of a map's input, and below those of its result."""
        return self._born.get(log, 0)

    def maybe_hidden(self, frame: DataFrame, logs: Iterable[ReceiptLog]) -> ReceiptLog | None:
        """One of some maps that is older than a checkpoint or an RDD that the frame reads."""
        newest = max(plans.fresh_starts(frame), default=-1)
        return next((log for log in logs if self.born(log) < newest), None)

    def _phase(self, node: plans.Node) -> Phase | None:
        number = self._maps.of(node)
        return None if number is None else self._phases[number]

    def tidy(self, *, now: bool = False) -> None:
        """Let go of the phases that no plan has, so that their files expire.

        An idle heap is never collected, so that is asked for once enough frames have gone
        unreduced, or with `now` once any has.
        """
        with self._lock:
            if not (self._phases and jvm.is_running(self._sc)):
                return
            for number in [self._dropped.popleft() for _ in range(len(self._dropped))]:
                if number in self._phases and (size := self._phases[number].held_bytes()):
                    self._unreduced.append(size)
            sizes = self._unreduced
            if sum(sizes) > (0 if now else _GARBAGE_BYTES) or len(sizes) > _GARBAGE_COUNT:
                jvm.collect_garbage(self._sc)
                sizes.clear()
            for number in self._phases.keys() - self._maps.in_use():
                del self._phases[number]
