"""Questions about what lies behind a frame: its maps, their error columns, and its files."""

from __future__ import annotations

import collections
from collections.abc import Callable

from sparkflow.commit.phase import Phase
from sparkflow.engines.frame import Frame
from sparkflow.engines.private import requests
from sparkflow.engines.spark.frame import SparkFrame
from sparkflow.tasks.functions.call_options import ERROR

_error_names: set[str] = set()


def repeated_phases(frame: Frame) -> set[Phase]:
    """The phases that stand more than once in a frame's plan."""
    places = collections.Counter(found.phase for found in frame.maps())
    return {link for phase, count in places.items() if count > 1 for link in phase.chain()}


def note_error_column(name: str) -> None:
    """A map has put its errors in a column of this name."""
    _error_names.add(name)


def error_columns(frame: Frame) -> list[int]:
    """The columns that hold the errors of a map behind a frame."""
    named = (place for place, name in enumerate(frame.names) if name in _error_names)
    return [place for place in named if frame.field(place).type == ERROR]


def input_files(frame: Frame) -> set[str]:
    """The URIs of the files that a frame reads."""
    return set(requests.input_files(frame.source)) if isinstance(frame, SparkFrame) else set()


def may_write(function: Callable[..., object]) -> set[str]:
    """The ids of the resources that a function's code visibly writes to."""
    return set()
