"""An executor's counts, which outlive its workers. A full disk loses them, and fails no task."""

from __future__ import annotations

import contextlib
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from sparkflow.files.cache.folder import Folder
from sparkflow.files.cache.records import RecordFile

COMPILED = ("compiled_rows", "interpreted_rows", "compilations", "compile_microseconds")
SPENT = ("calls", "rows", "retries", "failures", "microseconds")
RECENT = 100  # maps whose calls are counted
_NAMES = ("hits", "builds", "fetched_bytes", *COMPILED)


def add(folder: Folder, more: Mapping[str, int]) -> dict[str, int]:
    """Add to the counts of loaders' results, shards and compiled rows, and give them."""
    counts = [more.get(name, 0) for name in _NAMES]
    file = RecordFile(folder, folder.top / "tally", len(_NAMES))
    with contextlib.suppress(OSError), contextlib.closing(file), file.held() as stored:
        stored[:] = counts = [a + b for a, b in zip(counts, stored, strict=True)]
    return dict(zip(_NAMES, counts, strict=True))


class Spent(NamedTuple):
    """What all the tasks of one executor have spent on one map so far. `counts` only rise."""

    map: int
    executor: str
    counts: tuple[int, ...]  # as `SPENT` names them


class CallTally:
    """What the latest maps have spent here. Maps have rising numbers, from 1."""

    def __init__(self, folder: Folder) -> None:
        self._file = RecordFile(folder, folder.path("calls"), 1 + len(SPENT))
        self._executor = folder.executor

    def add(self, number: int, more: Sequence[int]) -> Spent | None:
        """Add to a map's counts, and give them. None if they could not be kept."""
        try:
            with self._file.held(number % RECENT) as stored:
                if stored[0] > number:  # it is no longer among the latest
                    return None
                before = stored[1:] if stored[0] == number else [0] * len(SPENT)
                stored[:] = number, *(a + b for a, b in zip(before, more, strict=True))
        except OSError:
            return None
        return Spent(number, self._executor, tuple(stored[1:]))

    def read(self) -> list[Spent]:
        """The counts of every map that has any."""
        found = []
        with contextlib.suppress(OSError):
            for place in range(RECENT):
                with self._file.held(place) as (number, *counts):
                    found.append(Spent(number, self._executor, tuple(counts)))
        return [spent for spent in found if spent.map]

    def close(self) -> None:
        """Let go of the file."""
        self._file.close()
