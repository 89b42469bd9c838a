"""Rows of figures as text and as HTML, for shells and notebooks."""

from __future__ import annotations

import html
from collections.abc import Mapping, Sequence
from typing import Any


def _cell(value: Any) -> str:
    return f"{value:,}" if type(value) is int else str(value)


def as_text(title: str, rows: Sequence[Mapping[str, Any]]) -> str:
    """A titled table with aligned columns."""
    if not rows:
        return f"{title}: none"
    lines = [list(rows[0]), *([_cell(value) for value in row.values()] for row in rows)]
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    padded = ("  ".join(map(str.ljust, line, widths)).rstrip() for line in lines)
    return "\n  ".join([f"{title}:", *padded])


def as_html(title: str, rows: Sequence[Mapping[str, Any]]) -> str:
    """The same as HTML. Names and keys are users' text, so everything is escaped."""

    def line(tag: str, cells: Any) -> str:
        return f"<tr>{''.join(f'<{tag}>{html.escape(_cell(c))}</{tag}>' for c in cells)}</tr>"

    body = (
        line("th", rows[0]) + "".join(line("td", r.values()) for r in rows)
        if rows
        else line("td", ["none"])
    )
    return f"<table><caption>{html.escape(title)}</caption>{body}</table>"
