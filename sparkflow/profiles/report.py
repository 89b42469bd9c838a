"""A profile as a table of text, and as HTML with histograms.

Names and values are the user's, so all that goes into the HTML passes through `_tag`. The colours
are those of the surrounding text, or suit any background, so a notebook's theme needs no detection.
"""

from __future__ import annotations

import datetime
import html
from collections.abc import Iterable

import pyarrow as pa

from sparkflow.profiles.histograms import histogram
from sparkflow.profiles.kinds import INTEGER, Figures, Kind, of_lengths
from sparkflow.profiles.sketches import DISTINCT
from sparkflow.profiles.summaries import Summaries, Summary
from sparkflow.resources.statistics.base import Entries
from sparkflow.state import display

_TOP, _CHARACTERS = 5, 28  # the frequent values that are shown, and how much of each
_HEADINGS = ("Column", "Missing", "Distinct", "Figures", "Histogram", "Most frequent")
_STYLE = """
.sf-profile table { border-collapse: collapse; table-layout: auto; margin: 0; color: inherit;
  font: 13px/1.4 system-ui, sans-serif; font-variant-numeric: tabular-nums }
.sf-profile table caption { caption-side: top; text-align: left; font-size: 15px; font-weight: 600;
  padding: 6px 10px; color: inherit }
.sf-profile table tr th, .sf-profile table tr td { text-align: left; vertical-align: top;
  padding: 6px 10px; border: 0; border-bottom: 1px solid #8885; white-space: nowrap }
.sf-profile table tbody tr th { min-width: 10em; max-width: 16em; white-space: normal;
  overflow-wrap: anywhere }
.sf-profile small { display: block; font-size: 11px; font-weight: 400; opacity: .75 }
.sf-profile .pair { display: flex; justify-content: space-between; gap: 12px; padding: 0 3px }
.sf-profile .pair .long { white-space: normal; overflow-wrap: anywhere; min-width: 6.5em }
.sf-profile .pair span:last-child { text-align: right }
.sf-profile .figure span:first-child { opacity: .75 }
.sf-profile .share { margin-bottom: 1px; min-width: 5em;
  background: linear-gradient(#4c8dd655, #4c8dd655) 0 0 / 0 100% no-repeat }
.sf-profile .missing { background-image: linear-gradient(#e0803066, #e0803066) }
.sf-profile svg { display: block; width: 100%; min-width: 170px; height: 48px; fill: #4c8dd6;
  border-bottom: 1px solid #888 }
"""
_PAGE = """<!DOCTYPE html>
<html lang="en"><head><meta charset="utf-8">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta name="color-scheme" content="light dark">
<title>{title}</title>
<style>thead th {{ position: sticky; top: 0; z-index: 1; background: Canvas }}</style>
</head><body>{table}</body></html>
"""


class _Html(str):
    """Text that is markup already."""


def _tag(name: str, *parts: str, attributes: str = "") -> _Html:
    inner = "".join(part if isinstance(part, _Html) else html.escape(part) for part in parts)
    return _Html(f"<{name}{attributes and ' '}{attributes}>{inner}</{name}>")


def _title(summaries: Summaries) -> str:
    rows, columns = summaries.rows, len(summaries.columns)
    return (
        f"Profile of {rows:,} row{'s' * (rows != 1)} and {columns:,} column{'s' * (columns != 1)}"
    )


def _shown(value: object) -> str:
    """A value in a few characters, on one line."""
    if isinstance(value, float):
        return f"{value:,.0f}" if 1e4 <= abs(value) < 1e15 else f"{value:.5g}"
    if isinstance(value, datetime.datetime):
        return value.isoformat(" ", "seconds").replace("+00:00", " UTC")
    if isinstance(value, str):
        is_clear = value.isprintable() and value and value == value.strip()
        return _cut(value if is_clear else repr(value))
    return "" if value is None else _cut(str(value))


def _cut(text: str, most: int = _CHARACTERS) -> str:
    return text if len(text) <= most else f"{text[: most - 3]}..."


def _share(count: int, total: int) -> str:
    share = count / max(total, 1)
    if 0 < share < 0.001 or 0.999 < share < 1:
        return "<0.1%" if share < 0.5 else ">99.9%"
    return f"{share:.1%}".replace(".0%", "%")


def _distinct(found: Figures) -> str:
    count = found.get("distinct")
    return "" if count is None else "~" * (count > DISTINCT.exact) + f"{count:,}"


def _frequent(summary: Summary, found: Figures) -> list[tuple[object, int]]:
    """Of values that hardly repeat, the sketch keeps any, with counts that are too low."""
    error = summary.sketches["top"]["error"].sum() if "top" in found else 0
    return [(value, count) for value, count in found.get("top", [])[:_TOP] if count > error]


def text(summaries: Summaries) -> str:
    """A line for each column."""
    rows: list[display.Row] = []
    for name, summary in summaries.columns.items():
        found = summary.figures(summaries.top)
        found["median"] = found.get("quantiles", {}).get(0.5)
        row = {"column": name if name.isprintable() else repr(name), "type": _cut(summary.type)}
        row |= {"missing": f"{summary.nulls + summary.nans:,}"}
        row |= {"distinct": _distinct(found)}
        row |= {key: _shown(found.get(key)) for key in ("min", "median", "max", "mean", "std")}
        top = _frequent(summary, found)[:1]
        rows.append(row | {"most frequent": "".join(f"{_shown(v)} ({n:,})" for v, n in top)})
    return display.as_text(_title(summaries), rows)


def page(summaries: Summaries) -> str:
    """A whole document."""
    return _PAGE.format(title=_title(summaries), table=table(summaries))


def table(summaries: Summaries) -> str:
    """A part of a document, with its own style."""
    head = _tag("thead", _tag("tr", *(_tag("th", heading) for heading in _HEADINGS)))
    rows = (_row(name, summary, summaries) for name, summary in summaries.columns.items())
    whole = _tag("table", _tag("caption", _title(summaries)), head, _tag("tbody", *rows))
    return _tag("div", _tag("style", _Html(_STYLE)), whole, attributes='class="sf-profile"')


def _row(name: str, summary: Summary, summaries: Summaries) -> _Html:
    found, held, kind = summary.figures(summaries.top), summary.sketches, summary.kind
    counted, prefix = found, ""
    if "lengths" in found:
        counted, held, kind, prefix = found["lengths"], of_lengths(held), INTEGER, "length "
    missing = [(summary.nulls, "null"), (summary.nans, "NaN")]
    cells: list[Iterable[str]] = [
        [_bar(f"{n:,} {word}", n, summaries.rows, "missing") for n, word in missing if n] or "0",
        [_distinct(found)],
        _figures(counted, prefix),
        _histogram(held["quantiles"], kind, prefix)
        if summary.count and held.get("moments")
        else [],
        [_bar(_shown(value), count, summary.count) for value, count in _frequent(summary, found)],
    ]
    heading = _tag("th", name, _tag("small", _cut(summary.type, 60)), attributes='scope="row"')
    return _Html(_tag("tr", heading, *(_tag("td", *cell) for cell in cells)) + "\n")


def _pair(left: str, right: str, attributes: str) -> _Html:
    spans = (_tag("span", s, attributes='class="long"' * (len(s) > 16)) for s in (left, right))
    return _tag("div", *spans, attributes=attributes)


def _bar(label: str, count: int, total: int, style: str = "") -> _Html:
    width = f'style="background-size: {100 * count / total:.1f}% 100%"'
    return _pair(label, _share(count, total), f'class="pair share {style}" {width}')


def _figures(found: Figures, prefix: str) -> list[_Html]:
    known = found | {"median": found.get("quantiles", {}).get(0.5)}
    names = ("min", "median", "max") if prefix else ("min", "median", "max", "mean", "std")
    return [
        _pair(prefix + name, _shown(known[name]), 'class="pair figure"')
        for name in names
        if known.get(name) is not None
    ]


def _histogram(quantiles: Entries, kind: Kind, prefix: str) -> list[_Html]:
    if (found := histogram(quantiles)) is None or len(found.shares) == 1:
        return []
    heights = (40 * found.shares / found.shares.max()).clip(0.7) * (found.shares > 0)
    bars = (f"M{10 * n + 1} 40v-{h:.1f}h8V40z" for n, h in enumerate(heights) if h)
    box = f'viewBox="0 0 {10 * len(heights)} 40" preserveAspectRatio="none"'
    path = _tag("path", attributes=f'd="{"".join(bars)}"')
    picture = _tag("svg", path, attributes=f'{box} role="img" aria-label="histogram"')
    low, high = (_shown(end).removesuffix(" UTC") for end in kind.plain(pa.array(found.ends)))
    ends = prefix + "≤ " * found.is_open[0] + low, "≥ " * found.is_open[1] + high
    return [picture, _tag("small", _pair(*ends, 'class="pair"'))]
