"""Three jobs that read Parquet, add a column with Python, write Parquet, and total it by key.

Workers import this module for its functions, so it starts nothing.
"""

from __future__ import annotations

import functools
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

KEYS, SHOPS = 1000, 3000
COMPRESSION = "snappy"
_WORDS, _VOCABULARY = 80, 50_000


@dataclass(frozen=True)
class Job:
    """The new column is `score`: `function` of the column `takes`, by blocks or by rows."""

    name: str
    rows: int
    others: Callable[[np.random.Generator, int], dict]  # the columns beside `id` and `key`
    takes: str
    function: Callable
    by_rows: bool
    expression: str  # the same function in Spark SQL
    files: int = 8

    def make_input(self, folder: Path) -> Path:
        """Write the input's files to a new folder."""
        folder.mkdir()
        for number in range(self.files):
            self.add_file(folder, number)
        return folder

    def add_file(self, folder: Path, number: int) -> None:
        """Write one file of the input. Those past its last have as many rows, with new ids."""
        rows, random = self.rows // self.files, np.random.default_rng(number)
        columns = {"id": np.arange(rows) + number * rows, "key": random.integers(0, KEYS, rows)}
        pq.write_table(pa.table(columns | self.others(random, rows)), folder / f"{number}.parquet")


def _scaled(x):
    return np.sqrt(x) * 2 + 1


def _words(text):
    return len(text.split(" "))


def _two_doubles(random, rows):
    return {"x": random.random(rows), "y": random.random(rows)}


def _with_shop(random, rows):
    return _two_doubles(random, rows) | {"shop": random.integers(0, SHOPS, rows)}


def _mixed(random, rows):
    labels = pa.array([f"category {number}" for number in range(100)])
    return (
        _two_doubles(random, rows)
        | {f"measure{n}": random.random(rows) for n in range(18)}
        | {f"count{n}": random.integers(0, 1000, rows) for n in range(12)}
        | {f"label{n}": labels.take(random.integers(0, len(labels), rows)) for n in range(6)}
    )


@functools.cache
def _vocabulary():
    spelling = np.random.default_rng(0)
    letters = spelling.integers(ord("a"), ord("z") + 1, (_VOCABULARY, 9), np.uint8)
    lengths = spelling.integers(2, 10, _VOCABULARY)
    return pa.array([bytes(word[:n]).decode() for word, n in zip(letters, lengths, strict=True)])


def _documents(random, rows):
    words = _vocabulary().take(random.zipf(1.2, rows * _WORDS) % _VOCABULARY)
    lists = pa.ListArray.from_arrays(np.arange(0, len(words) + 1, _WORDS), words)
    return {"text": pc.utf8_capitalize(pc.binary_join(lists, " "))}


_SCALED = "sqrt(x) * 2 + 1"
NARROW = Job("narrow", 16_000_000, _two_doubles, "x", _scaled, False, _SCALED)
WIDE = Job("wide", 2_000_000, _mixed, "x", _scaled, False, _SCALED)
SALES = Job("sales", 8_000_000, _with_shop, "x", _scaled, False, _SCALED)
TEXT = Job("text", 800_000, _documents, "text", _words, True, "bigint(size(split(text, ' ')))")


def by_key(keys, totals) -> np.ndarray:
    """Some totals as an array with a place for each key."""
    return np.bincount(np.asarray(keys), np.asarray(totals), KEYS)
