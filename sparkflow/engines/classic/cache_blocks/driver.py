"""The driver's side of `cache_blocks`: where each partition is, and repair from lineage."""

from __future__ import annotations

import functools
import logging
import threading
import weakref
from collections.abc import Callable, Sequence, Set
from dataclasses import dataclass, field

from sparkflow.commit.errands import Answers, Errand
from sparkflow.commit.receipts import EMPTY, Content
from sparkflow.engines.classic.cache_blocks.task import Done, Load, Read, Work
from sparkflow.engines.classic.cluster import ClassicCluster
from sparkflow.engines.classic.fixed import FixedInput
from sparkflow.engines.spark.parquet.direct import Feed
from sparkflow.errors import IncompleteError
from sparkflow.files.cache.packing import unpack

_log = logging.getLogger("sparkflow")
_TRIES = 3
_INPUT = "the input of cache_blocks"


class Blocks:
    """The cached partitions of one frame. Their files expire when the frame is gone."""

    def __init__(self, cluster: ClassicCluster, fix: Callable[[], FixedInput]) -> None:
        self._cluster, self._fix = cluster, fix
        self._lease = cluster.leases.take()
        self._lock = threading.Lock()
        self._contents: dict[int, Content] = {}  # of the one run that all reads agree with
        self._where: dict[int, str] = {}
        weakref.finalize(self, cluster.leases.end, self._lease).atexit = False

    @functools.cached_property
    def input(self) -> FixedInput:
        """The frame's partitions, fixed when it is first used."""
        return self._fix()

    def run(self, work: Work, partitions: Sequence[int], title: str) -> list[bytes]:
        """The payloads of `work` on these partitions, once each. Empty ones may be left out."""
        with self._lock, self._cluster.job(title):
            if self._contents:
                wanted = [p for p in partitions if self._contents[p] != EMPTY]
                done = self._read(work, wanted)
                missing = sorted(set(wanted).difference(*(part.contents for part in done)))
                repaired = self._load(work, missing) if missing else []
                if all(self._contents.items() >= part.contents.items() for part in repaired):
                    return [payload for part in done + repaired for payload in part.payloads]
                _log.warning(f"{_INPUT} changed between runs; reading all of it")
            done = self._load_all(work)
            return [payload for part in _among(done, partitions) for payload in part.payloads]

    def _load_all(self, work: Work) -> list[Done]:
        self._contents = {}
        for _ in range(_TRIES):
            done = self._load(work, range(self.input.count))
            if not done or self.input.doubt(done[0].stage, own=True) is None:
                self._contents = {p: seen for part in done for p, seen in part.contents.items()}
                return done
        raise IncompleteError(f"no run of the input finished cleanly in {_TRIES} tries; try again")

    def _load(self, work: Work, partitions: Sequence[int]) -> list[Done]:
        if lost := [p for p in partitions if p in self._where and self._contents]:
            reason = f"their blocks on executor {self._where[lost[0]]} are lost or out of reach"
            self._cluster.recomputing(_INPUT, len(lost), self.input.count, reason)
        chosen = tuple(range(self.input.count) if self.input.barrier else partitions)
        body = Load(self._lease, chosen, work)
        done = _among(_collect(self._cluster, self.input.only(chosen), body), partitions)
        for part in done:
            for partition in part.contents:
                self._where.pop(partition, None)
                if part.kept:
                    self._where[partition] = part.executor
        self._cluster.hold_for(self._lease)
        return done

    def _read(self, work: Work, partitions: list[int]) -> list[Done]:
        kept = {p: (self._where[p], self._contents[p]) for p in partitions if p in self._where}
        errand = _KeptBlocks(self._cluster, self._lease, work, kept)
        self._cluster.fetch(errand)
        return errand.done


@dataclass
class _KeptBlocks(Errand):
    """Does some work on the partitions that can be reached, and takes them out of `left`."""

    cluster: ClassicCluster
    lease: int
    work: Work
    left: dict[int, tuple[str, Content]]  # each with the executor that keeps it
    done: list[Done] = field(default_factory=list)

    def is_done(self, met: Set[str]) -> bool:
        return not self.left

    def ask(self, attempt: int, met: Set[str]) -> Answers:
        cluster, wanted = self.cluster, dict[str, dict[int, Content]]()
        for partition, (executor, content) in sorted(self.left.items()):
            wanted.setdefault(executor, {})[partition] = content
        sources, executors = cluster.placed(per_core=1 + attempt)
        with cluster.leases.held() as claims:
            body = Read(self.lease, claims, cluster.shipper.ship(wanted), self.work)
            found = [part for source in sources for part in _collect(cluster, Feed(source), body)]
        self.done += found
        read = {partition for part in found for partition in part.contents}
        self.left = {p: kept for p, kept in self.left.items() if p not in read}
        # A task that fails leaves its claims behind, so an executor's first answer is not final.
        return Answers([part.executor for part in found], executors) if attempt else Answers()


def _collect(cluster: ClassicCluster, source: Feed, body: Load | Read) -> list[Done]:
    return list(map(unpack, cluster.collect(*source.into(body))))


def _among(done: list[Done], partitions: Sequence[int]) -> list[Done]:
    asked = set(partitions)
    return [part for part in done if part.contents.keys() <= asked]
