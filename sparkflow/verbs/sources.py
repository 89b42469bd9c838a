"""Questions about what lies behind a frame: its maps, their error columns, and its files."""

from __future__ import annotations

import collections
import re

import pyarrow as pa

from sparkflow.commit.phase import Phase
from sparkflow.engines.frame import Frame
from sparkflow.engines.private import analysis
from sparkflow.engines.spark.frame import SparkFrame
from sparkflow.errors import BadTypeError, BadValueError
from sparkflow.tasks.functions.call_options import ERROR
from sparkflow.verbs.visible_writes import may_write

__all__ = [
    "error_columns",
    "input_files",
    "keeps_successes",
    "may_write",
    "note_error_column",
    "repeated_phases",
]

_error_names: set[str] = set()
_ALIAS = re.compile(r"(?:\[|, )((?:(?!, )[^#\[\n])+)#\d+ AS ([^#\n]+)#")


def repeated_phases(frame: Frame) -> set[Phase]:
    """The phases that stand more than once in a frame's plan."""
    places = collections.Counter[Phase]()
    for found in frame.maps():
        # A map stands for those that it is chained to, whether or not the plan shows them too.
        counted = {link for later in found.after for link in later.chain()}
        places.update(link for link in found.phase.chain() if link not in counted)
    return {phase for phase, count in places.items() if count > 1}


def note_error_column(name: str) -> None:
    """A map has put its errors in a column of this name."""
    _error_names.add(name)


def error_columns(frame: Frame) -> list[int]:
    """The columns that hold the errors of a map behind a frame that no verb returned.

    In process there is no plan, so a column counts by its type and by a name that a map has used.
    """
    if not isinstance(frame, SparkFrame):
        named = (place for place, name in enumerate(frame.names) if name in _error_names)
        return [place for place in named if _may_hold_errors(frame, place)]
    kinds = (field.dataType.simpleString() for field in frame.fields)
    typed = [n for n, kind in enumerate(kinds) if kind == "struct<type:string,message:string>"]
    if frame.streaming or not (typed and _error_names):
        return []
    plan = analysis.text_of(frame.source)
    names = {name for name in _error_names.copy() if _is_from_a_map(name, plan)}
    for old, new in reversed(_ALIAS.findall(plan)):  # the plan lists its last step first
        if old in names and not re.fullmatch(r"c\d+", new):
            names.add(new)
    return [place for place in typed if frame.names[place] in names]


def keeps_successes(frame: Frame, errors: list[int]) -> bool:
    """Whether a frame's plan shows that no step chose its rows by these error columns."""
    if not (isinstance(frame, SparkFrame) and errors):
        return False
    names = "|".join(map(re.escape, _error_names | {frame.names[place] for place in errors}))
    return not re.search(rf"\b(Filter|Join) .*({names})#", analysis.text_of(frame.source))


def _may_hold_errors(frame: Frame, place: int) -> bool:
    try:
        kind = frame.field(place).type
    except (BadTypeError, BadValueError, pa.ArrowException):  # its objects have no common type
        return False
    return kind in (ERROR, pa.null())  # pandas forgets the type of a column that is all null


def _is_from_a_map(name: str, plan: str) -> bool:
    """Whether a map in a plan's text made a column, and did not just carry it from its input.

    A map's result is renamed from `c0`, `c1` and so on, and its own error column comes last. A
    checkpoint hides where its columns came from, so they all count.
    """
    column = rf"{re.escape(name)}#(\d+)"
    if re.search(rf"LogicalRDD \[(.*, )?{column}", plan):
        return True
    ends = {end for _, end in re.findall(rf"\bc\d+#\d+ AS {column}(\]?)", plan)}
    read = set(re.findall(rf"[\[, ]{column}", plan)) - set(re.findall(f" AS {column}", plan))
    return "]" in ends or bool(ends and not read)


def input_files(frame: Frame) -> set[str]:
    """The URIs of the files that a frame reads, also behind its maps and caches."""
    return analysis.files_behind(frame.source) if isinstance(frame, SparkFrame) else set()
