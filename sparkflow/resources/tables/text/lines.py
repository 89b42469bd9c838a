"""A file as numbered lines of text."""

from __future__ import annotations

import re
from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from sparkflow.arrays.arithmetic import Array
from sparkflow.errors import BadValueError, with_values
from sparkflow.files.stores.uris import PathOrUri
from sparkflow.resources.tables.text.source import read_text

_LONE_RETURN = re.compile(rb"\r(?!\r*(?:\n|\Z))")


@dataclass(frozen=True)
class Lines:
    """Some lines of a file, each with the number that an editor shows for it."""

    path: str
    text: pa.Array
    numbers: Array
    returns: frozenset[int] = frozenset()  # lines that end in a lone \r, in a file that has \n

    def __len__(self) -> int:
        return len(self.numbers)

    def __getitem__(self, rows: slice | Array) -> Lines:
        text = self.text[rows] if isinstance(rows, slice) else self.text.filter(rows)
        return replace(self, text=text, numbers=self.numbers[rows])

    def show(self, row: int) -> str:
        """A line in quotes, cut short if it is long."""
        text = self.text[row].as_py()
        return repr(text if len(text) <= 60 else text[:57] + "...")

    def fault(self, row: int, cause: str) -> BadValueError:
        """The error to raise about a line."""
        return with_values(BadValueError(f"{self.path}, line {self.numbers[row]}: {cause}"))


def matches(text: pa.Array, pattern: str) -> Array:
    """Which strings match the whole of an RE2 pattern."""
    found = pc.match_substring_regex(text, f"^(?:{pattern})$")
    return np.asarray(found.to_numpy(zero_copy_only=False))


def first(flags: Array) -> int | None:
    """The place of the first True."""
    return int(flags.argmax()) if flags.any() else None


def read_lines(
    path: PathOrUri, encoding: str | None, compression: str | None, *, whole: bool
) -> Lines:
    """Every line, whatever ends it.

    With `whole`, a lone carriage return is text if other lines end in a line feed.
    """
    name, data = read_text(path, encoding, compression)
    mixed = _LONE_RETURN.search(data) and b"\n" in data.rstrip(b"\r\n")
    ended = enumerate(data.splitlines(keepends=True), 1) if mixed and not whole else ()
    returns = frozenset(number for number, line in ended if line.endswith(b"\r"))
    split = re.split(rb"\r?\n|\r(?=\r*(?:\n|\Z))", data) if mixed and whole else data.splitlines()
    del data
    text = pa.array(split, pa.large_string())
    return Lines(name, text, np.arange(1, len(text) + 1), returns)
