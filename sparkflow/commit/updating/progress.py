"""How far the attempts at a task have saved its rows, so that the next can go on from there."""

from __future__ import annotations

import sys

import numpy as np

from sparkflow.arrays.keys.index import WORD
from sparkflow.commit.updating.inputs import TaskInput
from sparkflow.commit.updating.pacing import Pacer
from sparkflow.files.manifest import Fields
from sparkflow.files.stores.locating import Location


class Progress:
    """That of one task, in empty files of the run's `folder` whose names start with `name`.

    They only spare calls. The driver compares the pieces whenever an attempt has found one.
    """

    def __init__(self, folder: Location, name: str) -> None:
        self._folder, self._name, self._has_marks = folder, name, False
        self._digest = 0  # of the rows so far, in any order; files give theirs in only one
        self.sources: list[Fields] = []  # of the rows that are skipped

    def add_hashes(self, hashes: memoryview) -> None:
        """Take note of some more rows."""
        self._digest = self._digest + int(np.frombuffer(hashes, np.uint64).sum()) & WORD

    def mark(self, rows: int) -> None:
        """Say that the first rows are saved."""
        if not self._has_marks:
            (self._folder / self._name).mark()  # so that only a later attempt lists the folder
            self._has_marks = True
        (self._folder / f"{self._name}-{rows}-{self._digest}").mark()

    def resume(self, pacer: Pacer, source: TaskInput) -> bool:
        """Pass over the rows that an earlier attempt has saved, and tell whether there were any.

        After a shuffle, other rows may come first this time. Then it passes over them all, and the
        driver's next job does those that no piece has.
        """
        # The number of the attempt would not tell, since it is 0 again when Spark repeats a stage.
        found = self._folder.names() if (self._folder / self._name).size() is not None else []
        marks = (name.split("-")[-2:] for name in found if name.startswith(f"{self._name}-"))
        saved, digest = max(((int(rows), int(digest)) for rows, digest in marks), default=(0, 0))
        for rows in pacer.skipped(saved):
            source.note(rows, self)
        if self._digest != digest:
            for rows in pacer.skipped(sys.maxsize):
                source.note(rows, None)
        return saved > 0
