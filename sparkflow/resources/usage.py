"""What `Session.stats` returns."""

from __future__ import annotations

import contextlib
from collections.abc import Collection, Iterable, Sequence
from typing import Any

from sparkflow.commit.cluster import Cluster
from sparkflow.engines.local.cluster import LocalCluster
from sparkflow.files.cache import tally
from sparkflow.files.cache.folder import entries, size_of
from sparkflow.resources.handle import KINDS
from sparkflow.state import display
from sparkflow.state.copies.driver import DriverCopy
from sparkflow.tasks.compiled import kernels
from sparkflow.tasks.functions import loaded
from sparkflow.tasks.functions.site import TaskSite

_DRIVER = "driver"


class Stats(dict[str, Any]):
    """The dict that `Session.stats` describes. It prints as tables."""

    def _tables(self) -> list[tuple[str, Sequence[display.Row]]]:
        executors = [{"executor": name, **figures} for name, figures in self["executors"].items()]
        return [
            ("Resources", self["resources"]),
            *((title, self[key]) for key, title in _titles().items() if self[key]),
            ("Executors", executors),
            *([("Compiled", self["compiled"])] if self["compiled"] else []),
            ("Calls", [row | {"seconds": round(row["seconds"], 3)} for row in self["calls"]]),
            ("Recomputed", self["recomputed"]),
            ("Reads", self["reads"]),
        ]

    def __repr__(self) -> str:
        return "\n".join(display.as_text(*table) for table in self._tables())

    def _repr_html_(self) -> str:
        return "".join(display.as_html(*table) for table in self._tables())


def resource_rows(resources: Iterable[DriverCopy]) -> list[display.Row]:
    """A row for each resource that is not freed, named ones first."""
    rows: list[display.Row] = [
        {
            "name": resource.spec.name,
            "kind": resource.spec.kind,
            "scope": resource.spec.scope,
            "bytes": resource.nbytes,
        }
        for resource in resources
        if resource.alive
    ]
    return sorted(rows, key=lambda row: (row["name"] is None, str(row["name"]), str(row["kind"])))


def _titles() -> dict[str, str]:
    """Those of the lists that kinds of resource add, by key."""
    return {key: title for kind in KINDS.values() for key, title in kind._usage_titles.items()}


def _lists_of_kinds(resources: Iterable[DriverCopy]) -> dict[str, list[display.Row]]:
    """Those lists, for the resources that are not freed. Each is in order of its first column."""
    found = [resource.usage() for resource in resources if resource.alive]
    lists = {key: [rows[key] for rows in found if key in rows] for key in _titles()}
    for rows in lists.values():
        rows.sort(key=lambda row: str(next(iter(row.values()))))
    return lists


def _usage(site: TaskSite) -> tuple[dict[str, int], list[tally.Spent]]:
    """The bytes in an executor's cache with its loaders' hits and builds, and its maps' calls."""
    size = sum(map(size_of, entries(site.folder.top)))
    with contextlib.closing(tally.CallTally(site.folder)) as calls:
        return {"bytes": size, **tally.add(site.folder, loaded.take_counts())}, calls.read()


def _take_compiled(where: str, figures: dict[str, int]) -> display.Row | None:
    """Move the figures of `compile=True` to a row of their own, unless they are all 0."""
    taken = {name: figures.pop(name, 0) for name in tally.COMPILED}
    seconds = round(taken.pop("compile_microseconds") / 1e6, 3)
    return {"where": where, **taken, "compile_seconds": seconds} if any(taken.values()) else None


def collect(resources: Collection[DriverCopy], clusters: Iterable[Cluster]) -> Stats:
    """Ask every executor."""
    executors: dict[str, Any] = {}
    recomputed: list[tuple[float, display.Row]] = []
    calls: list[tuple[float, display.Row]] = []
    reads: list[display.Row] = []
    for cluster in clusters:
        found = cluster.poll(_usage, "stats")
        shipped = cluster.shipper.shipped_bytes()
        for name, (figures, spent) in sorted(found.items()):
            where = _DRIVER if isinstance(cluster, LocalCluster) else name
            executors[where] = {**figures, "snapshot_bytes": shipped}
            for each in spent:
                cluster.spending.note(each)
        calls += cluster.spending.rows()
        recomputed += cluster.recomputed
        reads += cluster.reads
    counts = [(_DRIVER, dict(kernels.on_driver)), *executors.items()]
    compiled = [_take_compiled(where, figures) for where, figures in counts]
    held = resource_rows(resources)
    return Stats(
        _lists_of_kinds(resources),
        resources=held,
        executors=executors,
        compiled=[row for row in compiled if row is not None],
        calls=_latest(calls),
        recomputed=_latest(recomputed),
        reads=reads,
    )


def _latest(timed: list[tuple[float, display.Row]]) -> list[display.Row]:
    return [row for _, row in sorted(timed, key=lambda pair: pair[0])[-100:]]
