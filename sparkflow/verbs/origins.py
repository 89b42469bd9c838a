"""Which map verb made a frame. This knows that very object, and `lineage.py` derived frames."""

from __future__ import annotations

from dataclasses import dataclass

from sparkflow.commit.map_task import MapTask
from sparkflow.commit.phase import Phase
from sparkflow.engines.frame import Frame, Output, Source
from sparkflow.engines.records import recall
from sparkflow.state.copies.driver import DriverCopy
from sparkflow.tasks.grouping import Grouping


@dataclass(frozen=True)
class Replay:
    """How to map a few rows again, to try a later function without running this one for real."""

    frame: Frame
    task: MapTask
    columns: list[int]
    outputs: list[Output]
    grouping: Grouping | None


@dataclass(frozen=True)
class Origin:
    """A mapped frame's history: the resources of all its chained maps, and the last that writes."""

    resources: tuple[DriverCopy, ...]
    phase: Phase | None
    replay: Replay | None


def origin_of(frame: Source) -> Origin | None:
    """The origin of a frame that a map verb returned."""
    return recall(frame, Origin)
