"""Changes on their way to the driver: merged, cut into shards, and put together again."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

from sparkflow.cache.packing import pack, unpack
from sparkflow.phase.inputs import guarded
from sparkflow.values.protocols import Layout, Merger

Changes = dict[str, Any]  # by resource id
Layouts = Mapping[str, Layout]


class Total:
    """The merge of the changes to several resources."""

    def __init__(self, layouts: Layouts) -> None:
        self._layouts = layouts
        self._mergers: dict[str, Merger] = {}

    def add(self, changes: Changes) -> None:
        """Merge in more."""
        for resource, part in changes.items():
            if resource not in self._mergers:
                self._mergers[resource] = self._layouts[resource].merger()
            guarded(self._mergers[resource].add, part)

    def result(self) -> Changes:
        """All that was added."""
        merged = {resource: merger.result() for resource, merger in self._mergers.items()}
        return {resource: part for resource, part in merged.items() if part is not None}


@dataclass
class Haul:
    """Merged changes, with a note from each source that went into them."""

    notes: list[Any] = field(default_factory=list)
    changes: Changes = field(default_factory=dict)
    executors: int = 0  # how many were alive when it was fetched
    torn: bool = False  # whether it is empty because its shards disagreed


def cut(
    source: int, note: Any, changes: Changes, layouts: Layouts, shards: int
) -> Iterator[tuple[int, bytes]]:
    """A record for every shard, even an empty one, so that a missing source shows."""
    parts = {
        resource: layouts[resource].split(whole, shards) if shards > 1 else [whole]
        for resource, whole in changes.items()
    }
    for shard in range(shards):
        own = {name: split[shard] for name, split in parts.items() if split[shard] is not None}
        yield shard, pack((shard, [(source, None if shard else note)], own))


def _by_shard(records: Iterable[Any], layouts: Layouts) -> dict[int, tuple[list[Any], Total]]:
    shards: dict[int, tuple[list[Any], Total]] = {}
    for record in records:
        shard, sources, changes = unpack(record)
        seen, total = shards.setdefault(shard, ([], Total(layouts)))
        seen += sources
        total.add(changes)
    return shards


def combine(records: Iterable[Any], layouts: Layouts) -> Iterator[tuple[int, bytes]]:
    """One record per shard from many."""
    for shard, (sources, total) in _by_shard(records, layouts).items():
        yield shard, pack((shard, sources, total.result()))


def assemble(records: Iterable[Any], layouts: Layouts, shards: int) -> Haul:
    """Whole changes from their records. Nothing, unless every shard has the same sources once."""
    found = _by_shard(records, layouts)
    sources = [sorted(source for source, _ in seen) for seen, _ in found.values()]
    agreed = all(some == sources[0] and len(set(some)) == len(some) for some in sources)
    if len(found) < shards or not agreed:
        return Haul(torn=bool(found))
    parts: dict[str, list[Any]] = {}
    for shard in range(shards):
        for resource, part in found[shard][1].result().items():
            parts.setdefault(resource, []).append(part)
    changes = {
        resource: layouts[resource].join(pieces) if shards > 1 else pieces[0]
        for resource, pieces in parts.items()
    }
    return Haul([note for _, note in found[0][0]], changes)


def written(changes: Changes) -> tuple[str, ...]:
    """The resources that change. Under "replica_mean", a task that only reads has a weight."""
    return tuple(name for name, part in changes.items() if getattr(part, "written", True))
