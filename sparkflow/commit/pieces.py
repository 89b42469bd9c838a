"""Changes on their way to the driver: merged, cut into shards, and put together again."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any

from sparkflow.commit.spool import Spool
from sparkflow.files.cache.packing import Buffer, pack, unpack
from sparkflow.state.protocols import Layout, Merger
from sparkflow.tasks.functions.faults import guarded
from sparkflow.tasks.functions.site import Records

Changes = dict[str, Any]  # by resource id
Layouts = Mapping[str, Layout]


class Total:
    """The merge of the changes to several resources."""

    def __init__(self, layouts: Layouts) -> None:
        self._layouts = layouts
        self._mergers: dict[str, Merger] = {}
        self._spools: dict[str, Spool] = {}

    def add(self, changes: Changes) -> None:
        """Merge in more. A spool is taken over."""
        for name, part in changes.items():
            if name in self._spools:
                self._spools[name].add(part)
                continue
            if isinstance(part, Spool):
                self._spools[name] = part
                if name in self._mergers and (rows := self._mergers.pop(name).result()):
                    part.add(rows)
                continue
            if name not in self._mergers:
                self._mergers[name] = self._layouts[name].merger()
            guarded(self._mergers[name].add, part)

    def result(self) -> Changes:
        """All that was added."""
        merged = {name: merger.result() for name, merger in self._mergers.items()}
        merged |= self._spools
        return {name: part for name, part in merged.items() if part is not None}


@dataclass
class Fetched:
    """Merged changes, with a note from each source that went into them."""

    notes: list[Any] = field(default_factory=list)
    changes: Changes = field(default_factory=dict)
    executors: int = 0  # how many were alive when it was fetched
    torn: bool = False  # whether it is empty because its shards disagreed


def cut(source: int, note: Any, changes: Changes, layouts: Layouts, shards: int) -> Records:
    """A record for every shard, even an empty one, so that a missing source shows."""
    parts = {
        name: layouts[name].split(whole, shards) if shards > 1 else [whole]
        for name, whole in changes.items()
    }
    for shard in range(shards):
        own = {name: split[shard] for name, split in parts.items() if split[shard] is not None}
        yield shard, pack((shard, [(source, None if shard else note)], own))


def _by_shard(
    records: Iterable[Buffer], layouts: Layouts, spools: Mapping[str, Spool]
) -> dict[int, tuple[list[Any], Total]]:
    shards: dict[int, tuple[list[Any], Total]] = {}
    for record in records:
        shard, sources, changes = unpack(record)
        seen, total = shards.setdefault(shard, ([], Total(layouts)))
        seen += sources
        for name in spools.keys() & changes.keys():
            spools[name].put(shard, changes.pop(name))
        total.add(changes)
    return shards


def combine(records: Iterable[Buffer], layouts: Layouts) -> Records:
    """One record per shard from many."""
    for shard, (sources, total) in _by_shard(records, layouts, {}).items():
        yield shard, pack((shard, sources, total.result()))


def assemble(
    records: Iterable[Buffer], layouts: Layouts, shards: int, *, on_disk: bool = False
) -> Fetched:
    """Whole changes from their records. Nothing, unless every shard has the same sources once.

    Changes that come in shards stay so, in a `Spool`, if their layout is `spooled`.
    """
    spools = {
        name: Spool(layout, shards, on_disk=on_disk)
        for name, layout in layouts.items()
        if shards > 1 and layout.spooled
    }
    found = _by_shard(records, layouts, spools)
    sources = [sorted(source for source, _ in seen) for seen, _ in found.values()]
    agreed = all(some == sources[0] and len(set(some)) == len(some) for some in sources)
    if len(found) < shards or not agreed:
        return Fetched(torn=bool(found))
    parts: dict[str, list[Any]] = {}
    for shard in range(shards):
        for name, part in found[shard][1].result().items():
            parts.setdefault(name, []).append(part)
    changes = {name: layouts[name].join(pieces) for name, pieces in parts.items()}
    changes |= {name: spool for name, spool in spools.items() if len(spool)}
    return Fetched([note for _, note in found[0][0]], changes)


def files(changes: Changes) -> tuple[str, ...]:
    """The files outside the session cache that changes refer to, as a sharded table's do."""
    return tuple(name for part in changes.values() for name in getattr(part, "files", ()))


def written(changes: Changes) -> tuple[str, ...]:
    """The resources that change. Under "replica_mean", a task that only reads has a weight."""
    return tuple(name for name, part in changes.items() if getattr(part, "written", True))
