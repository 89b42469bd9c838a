"""A job's results, of which the large ones wait in the session cache until the driver asks.

Spark's own cache would do the same, but it slows every job, and most results are small.
"""

from __future__ import annotations

import contextlib
from collections.abc import Set
from dataclasses import dataclass, field

import numpy as np

from sparkflow.commit import pieces
from sparkflow.commit.cluster import Cluster
from sparkflow.commit.errands import Answers, Errand
from sparkflow.commit.partials import fresh_id
from sparkflow.errors import CacheError
from sparkflow.files.cache import packing
from sparkflow.files.cache.packing import Buffer
from sparkflow.tasks.functions.site import Batches, Body, Records, TaskSite


@dataclass(frozen=True)
class Stored:
    """Stands for a payload that is in a file, unless there was no room for it."""

    name: str
    size: int


@dataclass(frozen=True)
class Storing:
    """A body whose payloads of more than `limit` bytes stay on the executor."""

    body: Body
    lease: int
    limit: int

    def __call__(self, batches: Batches, site: TaskSite) -> Records:
        for label, payload in self.body(batches, site):
            if len(payload) <= self.limit:
                yield label, packing.pack(payload)
                continue
            stored = Stored(f"{fresh_id()}.result", len(payload))
            with contextlib.suppress(OSError):
                packed = packing.Packed(np.frombuffer(payload, np.uint8))
                packed.save(site.folder.make(self.lease) / stored.name)
            yield label, packing.pack(stored)


@dataclass(frozen=True)
class _Fetch:
    """Work for every executor. Its notes are dicts of the payloads that it has, by name."""

    lease: int
    names: tuple[str, ...]
    shards: int

    def __call__(self, site: TaskSite) -> Records:
        yield from pieces.cut(fresh_id(), {}, {}, {}, self.shards)
        for name in self.names:
            try:
                payload = packing.load(site.folder.path(self.lease) / name)
            except (OSError, CacheError):
                continue
            yield from pieces.cut(fresh_id(), {name: payload}, {}, {}, self.shards)


@dataclass
class _WantedResults(Errand):
    cluster: Cluster
    lease: int
    stored: list[Stored]
    found: dict[str, Buffer] = field(default_factory=dict)

    def is_done(self, met: Set[str]) -> bool:
        return len(self.found) == len(self.stored)

    def ask(self, attempt: int, met: Set[str]) -> Answers:
        cluster, left = self.cluster, [each for each in self.stored if each.name not in self.found]
        shards = min(cluster.shards(sum(each.size for each in left), 1), 2)
        work = _Fetch(self.lease, tuple(each.name for each in left), shards)
        fetched = cluster.visit(work, cluster.shipper.ship({}), shards, attempt, "fetch results")
        for note in fetched.notes:
            self.found |= {name: memoryview(data) for name, data in note.items()}
        return Answers()  # a payload does not say which executor has it


def fetch(cluster: Cluster, lease: int, stored: list[Stored]) -> dict[str, Buffer]:
    """Those of the stored payloads that can be reached, by name."""
    errand = _WantedResults(cluster, lease, stored)
    cluster.fetch(errand)
    return errand.found
