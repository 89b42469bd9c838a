"""Rows of figures as text and as HTML, for shells and notebooks."""

from __future__ import annotations

import html
import reprlib
from collections.abc import Iterable, Mapping, Sequence

FIRST = 5  # items that the `repr` of a resource shows

Cell = str | float | None
Row = Mapping[str, Cell]


def _cell(value: Cell) -> str:
    return f"{value:,}" if type(value) is int else str(value)


def as_text(title: str, rows: Sequence[Row]) -> str:
    """A titled table with aligned columns."""
    if not rows:
        return f"{title}: none"
    lines = [list(rows[0]), *([_cell(value) for value in row.values()] for row in rows)]
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    padded = ("  ".join(map(str.ljust, line, widths)).rstrip() for line in lines)
    return "\n  ".join([f"{title}:", *padded])


def as_html(title: str, rows: Sequence[Row]) -> str:
    """The same as HTML. Names and keys are users' text, so everything is escaped."""
    lines = [_tags("th", rows[0]), *(_tags("td", row.values()) for row in rows)] if rows else []
    body = "</tr><tr>".join(lines) or "<td>none</td>"
    return f"<table>{_tags('caption', [title])}<tr>{body}</tr></table>"


def _tags(tag: str, cells: Iterable[Cell]) -> str:
    return "".join(f"<{tag}>{html.escape(_cell(cell))}</{tag}>" for cell in cells)


def start_of(contents: object) -> str:
    """A `repr` that stops after the first few items."""
    short = reprlib.Repr()
    short.maxlist, short.maxdict, short.maxstring, short.maxother = FIRST, FIRST + 1, 40, 80
    return short.repr(contents)
