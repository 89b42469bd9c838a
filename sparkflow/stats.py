"""What `Session.stats` returns."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

from sparkflow import display
from sparkflow.engines.base import Engine
from sparkflow.phase import usage
from sparkflow.resources.home import Home

_ATTEMPTS = 3


class Stats(dict[str, Any]):
    """A dict of `"resources"`, `"executors"` and `"recomputed"`, which prints as tables."""

    def _tables(self) -> list[tuple[str, list[dict[str, Any]]]]:
        executors = [{"executor": name, **figures} for name, figures in self["executors"].items()]
        return [
            ("Resources", self["resources"]),
            ("Executors", executors),
            ("Recomputed", self["recomputed"]),
        ]

    def __repr__(self) -> str:
        return "\n".join(display.as_text(*table) for table in self._tables())

    def _repr_html_(self) -> str:
        return "".join(display.as_html(*table) for table in self._tables())


def resource_rows(homes: Iterable[Home]) -> list[dict[str, Any]]:
    """A row for each resource that is not freed, named ones first."""
    rows = [
        {
            "name": home.spec.name,
            "kind": home.spec.kind,
            "scope": home.spec.scope,
            "bytes": home.nbytes,
        }
        for home in homes
        if home.alive
    ]
    return sorted(rows, key=lambda row: (row["name"] is None, str(row["name"]), str(row["kind"])))


def collect(homes: Iterable[Home], engines: Iterable[Engine]) -> Stats:
    """Ask every executor."""
    executors: dict[str, Any] = {}
    recomputed: list[dict[str, Any]] = []
    for engine in engines:
        found: dict[str, Any] = {}
        for attempt in range(_ATTEMPTS):
            haul = engine.visit(usage.report, engine.parcel({}), 1, attempt, "stats")
            found.update(haul.notes)
            if len(found) >= haul.executors:
                break
        shipped = engine.shipped_bytes()
        executors |= {name: {**found[name], "snapshot_bytes": shipped} for name in sorted(found)}
        recomputed += engine.recomputed
    return Stats(resources=resource_rows(homes), executors=executors, recomputed=recomputed)
