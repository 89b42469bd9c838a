"""Which map verb made a frame. Only that very object is known: a derived frame is not."""

from __future__ import annotations

import weakref
from dataclasses import dataclass
from typing import Any

from sparkflow.engines.base import Frame, Output
from sparkflow.engines.phase import Phase
from sparkflow.phase.task import MapTask
from sparkflow.resources.home import Home


@dataclass(frozen=True)
class Replay:
    """How to map a few rows again, to try a later function without running this one for real."""

    frame: Frame
    task: MapTask
    columns: list[int]
    outputs: list[Output]


@dataclass(frozen=True)
class Origin:
    """A mapped frame's history: the resources of all its chained maps, and the last that writes."""

    homes: tuple[Home, ...]
    phase: Phase | None
    replay: Replay | None


# By id, because a pandas frame does not hash, and passes its attributes on to derived frames.
_origins: dict[int, Origin] = {}


def remember(mapped: Any, origin: Origin) -> None:
    """Keep a frame's origin for as long as the frame lives."""
    _origins[id(mapped)] = origin
    weakref.finalize(mapped, _origins.pop, id(mapped), None).atexit = False


def origin_of(frame: Any) -> Origin | None:
    """The origin of a frame that a map verb returned."""
    return _origins.get(id(frame))
