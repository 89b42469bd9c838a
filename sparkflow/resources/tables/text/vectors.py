"""Word vectors as GloVe, word2vec and fastText write them: a token and its numbers on each line."""

from __future__ import annotations

import re
import statistics
from dataclasses import replace

import numpy as np
import numpy.typing as npt
import pyarrow as pa
import pyarrow.compute as pc

from sparkflow.arrays.arithmetic import Array, DType
from sparkflow.arrays.keys.casting import as_numbers
from sparkflow.errors import BadValueError
from sparkflow.files.stores.uris import PathOrUri
from sparkflow.resources.tables.text.cells import to_numbers
from sparkflow.resources.tables.text.entries import Entries
from sparkflow.resources.tables.text.lines import Lines, first, matches, read_lines

_NUMBER = r"[+-]?(?:(?:\d+\.?\d*|\.\d+)(?:[eE][+-]?\d+)?|(?i:nan|inf|infinity))"
_SPACES = re.compile(r"\s*", re.ASCII)
_SAMPLE = 200  # lines that the width is taken from
_CHUNK = 4096  # lines that are split at once, which bounds the memory for their cells


def read_vectors(
    path: PathOrUri, default: npt.ArrayLike | None, encoding: str | None, compression: str | None
) -> Entries:
    """The tokens and their vectors: float32, unless `default` is a NumPy float of another type."""
    lines = read_lines(path, encoding, compression, whole=True)
    lines = lines[~matches(lines.text, r"\s*")]
    if not len(lines):
        raise BadValueError(f"{lines.path} is empty")
    lines, width = _body(lines)
    shape = () if default is None else as_numbers(default, "default_value").shape
    if shape not in ((), (width,)):
        raise BadValueError(
            f"default_value has shape {shape}, but {lines.path} has {width} numbers for each token"
        )
    typed = isinstance(default, np.ndarray | np.generic) and default.dtype.kind == "f"
    vectors = np.empty((len(lines), width), np.asarray(default).dtype if typed else np.float32)
    tokens: list[str] = []
    for start in range(0, len(lines), _CHUNK):
        chunk = slice(start, start + _CHUNK)
        words, vectors[chunk] = _split(lines[chunk], width, vectors.dtype)
        tokens += words
    return Entries(pa.array(tokens, pa.large_string()), vectors, lines)


def _body(lines: Lines) -> tuple[Lines, int]:
    """The lines below any `rows width` line, and how many numbers each has."""
    sample = pc.ascii_split_whitespace(pc.ascii_trim_whitespace(lines.text[:_SAMPLE])).to_pylist()
    # A token may end in a number, as "route 66" does, but most do not.
    counts = [_last_numbers(cells[1:]) for cells in sample]
    if len(sample[0]) == 2 and all(cell.isdecimal() for cell in sample[0]):
        rows, width = map(int, sample[0])
        if width and rows == len(lines) - 1 and (width == 1 or set(counts[1:]) != {1}):
            if rows > 1 and (least := min(counts[1:])) > width:
                raise lines.fault(0, f"this line promises {width} numbers, but rows have {least}")
            return lines[1:], width
        if width == 1 or set(counts[1:]) != {1}:  # or else it is a row, like those below it
            raise lines.fault(
                0,
                f"this line promises {rows:,} rows of {width}, but {len(lines) - 1:,} follow; if "
                "the file was cut short on purpose, correct or remove this line",
            )
    if not (width := statistics.mode(counts)):
        row = counts.index(0)
        raise lines.fault(
            row,
            f"{lines.show(row)} does not end in numbers such as 0.5, with spaces between them; "
            "use from_file for other separators and for decimal commas",
        )
    return lines, width


def _last_numbers(cells: list[str]) -> int:
    return first(~matches(pa.array(["", *cells]), _NUMBER)[::-1]) or 0


def _split(lines: Lines, width: int, dtype: DType) -> tuple[list[str], Array]:
    text = pc.ascii_rtrim_whitespace(lines.text)
    parts = pc.ascii_split_whitespace(text, max_splits=width, reverse=True)
    tokens = list(map(_token, text.to_pylist(), pc.list_element(parts, 0).to_pylist()))
    short = (pc.list_value_length(parts).to_numpy() <= width) | np.array([not t for t in tokens])
    if (row := first(short)) is not None:
        raise lines.fault(row, f"{lines.show(row)} is not a token and {width} numbers; correct it")
    cells = parts.flatten().filter(np.tile(np.arange(width + 1) > 0, len(lines)))
    numbers = replace(lines, text=cells, numbers=lines.numbers.repeat(width))
    try:
        return tokens, to_numbers(numbers, cells, dtype, "a float64 default").reshape(-1, width)
    except BadValueError:
        if (cell := first(~matches(cells, _NUMBER))) is None:
            raise
    raise numbers.fault(
        cell, f"{numbers.show(cell)} is not a number, and a line ends in {width}; correct it"
    )


def _token(line: str, head: str) -> str:
    """`head` stops at the white space before the numbers, some of which may be the token's."""
    spaces = _SPACES.match(line, len(head))
    own = spaces[0][:-1] if spaces else ""
    return head + own.rstrip(" \t") if head else own
