"""Which map verb made a frame. This knows that very object, and `lineage.py` derived frames."""

from __future__ import annotations

from collections.abc import Mapping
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
    """How to run a map again: in the tasks of a write, or on a few rows to try a later function.

    It does not hold the user's function, which may hold the mapped frame and so keep it for ever.
    """

    frame: Frame
    task: MapTask
    columns: list[int]
    outputs: list[Output]
    grouping: Grouping | None
    code: str  # as in the function's `Signature`
    settings: str  # likewise
    writes: set[str]  # the ids of the resources that its code shows it writes to
    resources: list[DriverCopy]
    phase: Phase | None  # its own
    pinned: PhaseInput | None  # unless its plan was left for later


@dataclass(frozen=True)
class Errors:
    """The names of a frame's error columns."""

    names: tuple[str, ...] = ()
    own: tuple[str, ...] = ()  # those that the maps which returned it have made, and not carried
    hide_successes: bool = False  # whether a call of such a map may succeed and leave no row


@dataclass(frozen=True)
class Origin:
    """A mapped frame's history: the resources of all its chained maps, and the last that writes."""

    resources: tuple[DriverCopy, ...]
    phase: Phase | None
    replay: Replay | None
    fields: Mapping[str, pa.Field] = field(default_factory=dict)  # the columns that maps made
    errors: Errors = Errors()
    read_rows: int | None = None  # in process, how many rows went into the chain


def origin_of(frame: Source) -> Origin | None:
    """The origin of a frame that a map verb returned."""
    return recall(frame, Origin)


def errors_of(frame: Frame) -> Errors:
    """The columns of any frame that hold the errors of the maps behind it."""
    if (origin := origin_of(frame.source)) is not None:
        return origin.errors
    return Errors(tuple(frame.names[position] for position in sources.error_columns(frame)))
