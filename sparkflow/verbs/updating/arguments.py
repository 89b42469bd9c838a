"""What an update was asked for, and whether its frame and its state allow one."""

from __future__ import annotations

import json
import logging
import math
from dataclasses import dataclass

import numpy as np

from sparkflow.engines.frame import Frame
from sparkflow.engines.spark.frame import SparkFrame
from sparkflow.engines.spark.settings import setting
from sparkflow.errors import BadValueError
from sparkflow.verbs import marks
from sparkflow.verbs.origins import origin_of
from sparkflow.verbs.writing.maps import Maps
from sparkflow.verbs.writing.state import State

_log = logging.getLogger("sparkflow")
_SAVE_SECONDS = "spark.sparkflow.write.saveSeconds"
_CHOICES = {"changed": ("raise", "redo", "keep"), "gone": ("raise", "drop", "keep")}
_APART = (
    "it shares a class of yours with a later map, which one worker cannot load twice (define the "
    "class in a module that the workers import), or it returns a type that only the JVM makes"
)


@dataclass(frozen=True)
class Choices:
    """The arguments of `sf.write` that say what becomes of the work that is there."""

    version: str  # as it is stored and shown
    changed: str
    gone: str
    allow_pickle: bool

    @classmethod
    def of(
        cls, mode: str, version: object, changed: str, gone: str, allow_pickle: bool
    ) -> Choices | None:
        """Those of an update; None for another mode, which must not have any."""
        for name, given in {"changed": changed, "gone": gone}.items():
            if not (isinstance(given, str) and given in _CHOICES[name]):
                raise BadValueError(f"{name}={given!r}; expected one of {_CHOICES[name]}")
            if given != "raise" and mode != "update":
                raise BadValueError(f"{name}={given!r} needs mode='update', not {mode!r}")
        if mode == "update":
            return cls(_label(version), changed, gone, allow_pickle)
        if version is not None:
            raise BadValueError(f"version={version!r} needs mode='update', not {mode!r}")
        return None


def _label(version: object) -> str:
    def text(part: object) -> object:
        if isinstance(part, np.ndarray | np.number):
            return part.tolist()  # the text of a long array leaves out its middle
        if type(part).__str__ is object.__str__:
            raise TypeError  # its text may hold an address, or its parts in any order
        return str(part)

    try:
        return json.dumps(version, sort_keys=True, default=text, ensure_ascii=False)
    except (TypeError, ValueError):
        raise BadValueError(
            f"version={version!r}; expected a string, a number or a date, or a list or dict of them"
        ) from None


def require_mapped(frame: Frame) -> None:
    """Raise unless `map_rows` or `map_blocks` returned this very frame, on Spark."""
    if not frame.lazy:
        raise BadValueError(
            "mode='update' skips the calls whose work is there, and in process a map has made them "
            "all already; map a Spark DataFrame, or use mode='overwrite'"
        )
    origin = origin_of(frame.source)
    if origin is None or origin.replay is None or origin.replay.grouping is not None:
        raise BadValueError(
            "mode='update' needs the very frame that map_rows or map_blocks returned, to know "
            "which input made which rows; filter, join and group before the map, choose columns "
            "with columns=, or use mode='overwrite'"
        )


def require_skippable(maps: Maps, state: State) -> None:
    """Raise unless the state is exact when the calls of these maps are skipped."""
    origin = origin_of(maps.source.source)
    left_out = origin.replay if origin and origin.replay and not origin.replay.grouping else None
    if left_out is not None and not maps.replays:
        raise BadValueError(
            f"mode='update' cannot run {left_out.task.step.what}, because it returns a type that "
            "only the JVM makes; return another type, or use mode='overwrite'"
        )
    for phase in state.phases.difference(maps.phases):
        held = next(each for each in state.resources.values() if each in phase.resources)
        why = _APART if left_out else "it is no map_rows or map_blocks in the frame's last chain"
        raise BadValueError(
            f"{phase.task.step.what} holds {held.spec.what}, which is in state, but mode='update' "
            f"cannot skip its calls: {why}. Write that state in the last map, or use "
            "mode='overwrite'"
        )
    if left_out is not None:
        what = left_out.task.step.what
        _log.warning("%s runs on all the input in every update, because %s", what, _APART)
    for replay in maps.replays:
        if replay.phase is not None:
            marks.require_optimizers(replay.phase)
            for id, refusal in state.refusals(replay.phase).items():
                if id in replay.writes:
                    raise BadValueError(refusal)


def save_seconds(frame: SparkFrame) -> float:
    """How often each task saves its work."""
    text = setting(frame.source.sparkSession, _SAVE_SECONDS, "60")
    try:
        seconds = float(text)
    except ValueError:
        seconds = math.nan
    if not seconds >= 0:
        raise BadValueError(
            f"{_SAVE_SECONDS} is {text!r}; expected a number of seconds, such as 60"
        )
    return seconds
