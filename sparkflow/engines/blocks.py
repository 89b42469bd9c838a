"""The driver's side of `cache_blocks`: where each partition is, and repair from lineage."""

from __future__ import annotations

import functools
import logging
import threading
import weakref
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from sparkflow.cache.packing import unpack
from sparkflow.engines.pinned import PinnedInput
from sparkflow.errors import IncompleteError
from sparkflow.phase.blocks import Done, Load, Read, Work

if TYPE_CHECKING:
    from sparkflow.engines.classic import ClassicEngine

_log = logging.getLogger("sparkflow")
_TRIES = 3
_EMPTY = (0, 0)


class Blocks:
    """The cached partitions of one frame. Their files expire when the frame is gone."""

    def __init__(self, engine: ClassicEngine, frame: Any) -> None:
        self._engine, self._frame = engine, frame
        self._lease = engine.leases.take()
        self._lock = threading.Lock()
        self._contents: dict[int, tuple[int, int]] = {}  # of the one run that all reads agree with
        self._where: dict[int, str] = {}
        weakref.finalize(self, engine.leases.end, self._lease).atexit = False

    @functools.cached_property
    def input(self) -> PinnedInput:
        """The frame's partitions, fixed when it is first used."""
        return PinnedInput(self._engine, self._frame, len(self._frame.columns))

    def run(self, work: Work, partitions: Sequence[int], title: str) -> list[bytes]:
        """The payloads of `work` on these partitions, once each. Empty ones may be left out."""
        with self._lock, self._engine.job(title):
            if self._contents:
                wanted = [p for p in partitions if self._contents[p] != _EMPTY]
                done = self._read(work, wanted)
                missing = sorted(set(wanted).difference(*(part.contents for part in done)))
                repaired = self._load(work, missing) if missing else []
                if all(self._contents.items() >= part.contents.items() for part in repaired):
                    return [payload for part in done + repaired for payload in part.payloads]
                _log.warning("the input of cache_blocks changed between runs; reading all of it")
            done = self._load_all(work)
            chosen = set(partitions)
            return [
                data for part in done if part.contents.keys() <= chosen for data in part.payloads
            ]

    def _load_all(self, work: Work) -> list[Done]:
        self._contents = {}
        for _ in range(_TRIES):
            done = self._load(work, range(self.input.count))
            if not done or self.input.doubt(done[0].stage, own=True) is None:
                self._contents = {
                    p: content for part in done for p, content in part.contents.items()
                }
                return done
        raise IncompleteError(f"no run of the input finished cleanly in {_TRIES} tries; try again")

    def _load(self, work: Work, partitions: Sequence[int]) -> list[Done]:
        if lost := [p for p in partitions if p in self._where and self._contents]:
            reason = f"their blocks on executor {self._where[lost[0]]} are lost or out of reach"
            self._engine.recomputing(
                "the input of cache_blocks", len(lost), self.input.count, reason
            )
        chosen = tuple(partitions)
        done = self._collect(self.input.only(chosen), Load(self._lease, chosen, work))
        for part in done:
            for partition in part.contents:
                self._where.pop(partition, None)
                if part.kept:
                    self._where[partition] = part.executor
        self._engine.hold_for(self._lease)
        return done

    def _read(self, work: Work, partitions: list[int]) -> list[Done]:
        engine, done = self._engine, list[Done]()
        left = {partition for partition in partitions if partition in self._where}
        for attempt in range(_TRIES):
            if not left:
                break
            wanted: dict[str, dict[int, tuple[int, int]]] = {}
            for partition in sorted(left):
                wanted.setdefault(self._where[partition], {})[partition] = self._contents[partition]
            source, executors = engine.placed(per_core=1 + attempt)
            with engine.leases.held() as claims:
                found = self._collect(
                    source, Read(self._lease, claims, engine.parcel(wanted), work)
                )
            done += found
            left.difference_update(*(part.contents for part in found))
            if attempt and len({part.executor for part in found}) >= executors:
                break
        return done

    def _collect(self, source: Any, body: Any) -> list[Done]:
        return [unpack(row[1]) for row in self._engine.records(source, body).collect()]
