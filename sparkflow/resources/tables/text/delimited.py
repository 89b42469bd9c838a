"""From lines to columns of text, which `csv.reader` splits."""

from __future__ import annotations

import contextlib
import csv
import io
import itertools
import re
import sys
from collections.abc import Iterator
from dataclasses import replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from sparkflow.arrays.arithmetic import Array
from sparkflow.resources.tables.text.lines import Lines, first, matches

WHOLE = "delimiter='' to take each line whole, as one token"
_PLAIN = "quoting=False if quotes are plain text"
_BATCH = 500  # rows that are held as Python lists at once
_ROW = pa.large_list(pa.large_string())


def split(lines: Lines, delimiter: str, quoting: bool | None) -> list[Lines]:
    """A `Lines` for each column, without blank rows, or empty columns at the right."""
    if delimiter == " ":
        lines = replace(lines, text=pc.utf8_trim(lines.text, " "))
    table, bounds = _read_rows(lines, delimiter, quoting)
    cells, offsets = table.flatten(), table.offsets.to_numpy()
    if quoting is None and delimiter in "\t ":
        _refuse_paired_quotes(lines, delimiter, bounds)
    rows = replace(lines, text=lines.text.take(bounds[:-1]), numbers=lines.numbers[bounds[:-1]])
    sep = f"\\x{ord(delimiter):02x}"
    filled = ~matches(rows.text, f'(?:[ \t{sep}]|""{sep}|""$)*')
    rows, starts, widths = rows[filled], offsets[:-1][filled], np.diff(offsets)[filled]
    if not len(rows):
        return [rows]
    if (row := first(widths != widths[0])) is not None:
        title = f"skip_lines={rows.numbers[row] - 1} if the lines above are a title, or "
        raise rows.fault(
            row,
            f"{rows.show(row)} has {widths[row]} field(s) between {delimiter!r}, "
            f"but line {rows.numbers[0]} has {widths[0]}; correct it, or pass "
            f"{title if row < 20 else ''}{WHOLE}",
        )
    columns = [cells.take(starts + place) for place in range(widths[0])]
    while len(columns) > 1 and not pc.max(pc.binary_length(columns[-1])).as_py():
        columns.pop()
    return [replace(rows, text=column) for column in columns]


def _read_rows(lines: Lines, delimiter: str, quoting: bool | None) -> tuple[pa.Array, Array]:
    """A list of cells for each row, and the places in `lines` between which the rows lie."""
    records = _records(_unpadded(lines, delimiter, quoting), delimiter, quoting)
    batches = iter(lambda: list(itertools.islice(records, _BATCH)), [])
    table = pa.chunked_array((pa.array(batch, _ROW) for batch in batches), _ROW).combine_chunks()
    bounds = np.arange(len(table) + 1)
    if len(table) < len(lines):
        breaks = pc.count_substring_regex(table.flatten(), "[\r\n]").to_numpy()
        bounds += np.append(0, breaks.cumsum())[table.offsets.to_numpy()]
    if (row := int(bounds[-1])) < len(lines):
        if sys.version_info < (3, 11) and "\0" in lines.text[row].as_py():
            raise lines.fault(row, "Python 3.10 cannot split a line that has a NUL; remove it")
        raise lines.fault(
            row,
            f"{lines.show(row)} has a quote that does not close with its field; "
            f'write a quote as "" inside a quoted field, or pass {_PLAIN}',
        )
    return table, bounds


def _records(data: bytes, delimiter: str, quoting: bool | None) -> Iterator[list[str]]:
    """The rows before the first that is not valid CSV."""
    limit = csv.field_size_limit(2**31 - 1)
    try:
        with contextlib.suppress(csv.Error):
            yield from csv.reader(
                io.TextIOWrapper(io.BytesIO(data), "utf-8", newline=""),
                delimiter=delimiter,
                quoting=csv.QUOTE_NONE if quoting is False else csv.QUOTE_MINIMAL,
                skipinitialspace=delimiter != " ",
                strict=True,  # or a stray quote would swallow the lines up to the next
            )
    finally:
        csv.field_size_limit(limit)


def _unpadded(lines: Lines, delimiter: str, quoting: bool | None) -> bytes:
    """The lines end to end, with no spaces after their fields. `csv` drops only those before."""
    # A carriage return must not come next to a line feed, or two line ends would become one.
    returns = np.isin(lines.numbers, list(lines.returns))
    returns[:-1] &= pc.binary_length(lines.text[1:]).to_numpy() > 0
    ends = pa.array(["\n", "\r"], pa.large_string()).take(returns.astype(np.int8))
    ended = pc.binary_join_element_wise(lines.text, ends, pa.scalar("", pa.large_string()))
    data: bytes = ended.buffers()[2][: pc.sum(pc.binary_length(ended)).as_py() or 0].to_pybytes()
    edge = re.escape(delimiter.encode()) + rb"\r\n"
    spaces = rb" (?<![ \r] ) *(?=[%b])" % edge
    if delimiter == " " or not re.search(b" [%b]" % edge, data):
        return data
    if quoting is False or b'"' not in data:
        return re.sub(spaces, b"", data)
    # A quoted field is matched whole, so that the spaces inside it stay.
    return re.sub(
        b'(?<![^%b])( *"[^"]*(?:""[^"]*)*") *(?=[%b])|%b' % (edge, edge, spaces), rb"\1", data
    )


def _refuse_paired_quotes(lines: Lines, delimiter: str, bounds: Array) -> None:
    """Files with tabs or spaces often have `"` as a token, and two of those look like a field."""
    for row in np.flatnonzero(np.diff(bounds) > 1):
        start, end = bounds[row : row + 2].tolist()
        counts = {line.count(delimiter) for line in lines.text[start:end].to_pylist()}
        if len(counts) == 1 and counts != {0}:
            raise lines.fault(
                start,
                f"{lines.show(start)} has a quote that closes on line {lines.numbers[end - 1]}, "
                f"but each line has all its fields; pass {_PLAIN}, or quoting=True for one row",
            )
