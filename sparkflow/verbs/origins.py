"""Which map verb made a frame. This knows that very object, and `lineage.py` derived frames."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field

import pyarrow as pa

from sparkflow.commit.inputs import PhaseInput
from sparkflow.commit.map_task import MapTask
from sparkflow.commit.phase import Phase
from sparkflow.engines.frame import Frame, Output, Source
from sparkflow.engines.records import recall
from sparkflow.state.copies.driver import DriverCopy
from sparkflow.tasks.grouping import Grouping
from sparkflow.verbs import sources


@dataclass(frozen=True)
class Replay:
    """How to run a map again: in the tasks of a write, or on a few rows to try a later function."""

    frame: Frame
    task: MapTask
    columns: list[int]
    outputs: list[Output]
    grouping: Grouping | None
    function: Callable[..., object]
    resources: list[DriverCopy]
    phase: Phase | None  # its own
    pinned: PhaseInput | None


@dataclass(frozen=True)
class Origin:
    """A mapped frame's history: the resources of all its chained maps, and the last that writes."""

    resources: tuple[DriverCopy, ...]
    phase: Phase | None
    replay: Replay | None
    fields: Mapping[str, pa.Field] = field(default_factory=dict)  # the columns that maps made
    errors: tuple[str, ...] = ()  # the names of its error columns


def origin_of(frame: Source) -> Origin | None:
    """The origin of a frame that a map verb returned."""
    return recall(frame, Origin)


def error_names(frame: Frame) -> tuple[str, ...]:
    """The columns of any frame that hold the errors of the maps behind it."""
    if (origin := origin_of(frame.source)) is not None:
        return origin.errors
    return tuple(frame.names[position] for position in sources.error_columns(frame))
