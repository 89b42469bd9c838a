"""What a write finds in its output, and builds on."""

from __future__ import annotations

from dataclasses import dataclass

from sparkflow.files.outputs.data_file import DataFile
from sparkflow.files.outputs.folder import Commit
from sparkflow.files.outputs.holdings import Holdings


@dataclass(frozen=True)
class Drift:
    """What other programs have done to a Delta table since the last write."""

    has_moved: bool = False  # whether it has other files
    change: str | None = None  # a clause, if it may have other rows
    merged: frozenset[str] = frozenset()  # the names of an update's files that were compacted
    into: tuple[DataFile, ...] = ()  # the files that have those rows now


@dataclass(frozen=True)
class Base:
    """A commit with the files that it adopts, and what the output and its quarantine hold."""

    commit: Commit
    found: list[Holdings]
    data: list[dict[str, int]]  # the files that may have rows, with their sizes
    drift: Drift = Drift()
    untouched: frozenset[str] = frozenset()  # the names of files that still have their first time
