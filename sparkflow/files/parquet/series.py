"""The files that one task writes, as a series for each folder."""

from __future__ import annotations

import contextlib
from collections import deque
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass

from sparkflow.files.outputs.data_file import DataFile
from sparkflow.files.parquet import leaves
from sparkflow.files.parquet.buffer import Group
from sparkflow.files.parquet.file import Layout, OpenFile, Places
from sparkflow.files.stores.location import Location

FILE_BYTES = 512 * 2**20
_FINISHING = 8  # files that wait for the disk or the store at once


@dataclass(frozen=True)
class _Current:
    file: OpenFile
    unmeasured: set[str]  # the leaves that have no statistics in it


class Series:
    """Takes row groups for any folder, and keeps a file open for each until it is ended."""

    def __init__(self, layout: Layout, places: Places) -> None:
        self._layout, self._places = layout, places
        self._current: dict[str, _Current] = {}
        self._threads = ThreadPoolExecutor(_FINISHING, "sparkflow-parquet")
        self._finishing: deque[tuple[OpenFile, Future[DataFile]]] = deque()
        self._finished: list[tuple[Location, DataFile]] = []

    def add(self, folder: str, group: Group) -> None:
        """Write a row group, unless it is empty."""
        if not group:
            return
        unmeasured = leaves.with_nan(group)
        if (current := self._current.get(folder)) and not unmeasured <= current.unmeasured:
            unmeasured = set(leaves.floats(group[0]))  # so that this happens once, not for each
            self.end(folder)
        if folder not in self._current:
            file = OpenFile(folder, self._places)
            self._current[folder] = _Current(file, unmeasured)
            measured = leaves.comparable(group[0]) - unmeasured
            file.start(self._layout, leaves.repeating(group), measured)
        file = self._current[folder].file
        file.add(group)
        file.save_early(self._threads)
        if file.bytes >= FILE_BYTES:
            self.end(folder)

    def end(self, folder: str) -> None:
        """Have a folder's open file finished, if it has one, while the next is written."""
        if folder in self._current:
            self._wait(_FINISHING - 1)
            file = self._current[folder].file
            self._finishing.append((file, self._threads.submit(file.finish)))
            del self._current[folder]

    def _wait(self, left: int) -> None:
        while len(self._finishing) > left:
            file, done = self._finishing[0]
            self._finished.append((file.place, done.result()))
            self._finishing.popleft()

    def close(self) -> list[DataFile]:
        """All the files, once they are stored. Those of one folder are in order."""
        for folder in list(self._current):
            self.end(folder)
        self._wait(0)
        self._threads.shutdown()
        return [file for _, file in self._finished]

    def abort(self) -> None:
        """Delete all the files. It never raises."""
        self._threads.shutdown(cancel_futures=True)
        while self._current:
            self._current.popitem()[1].file.discard()
        while self._finishing:
            self._finishing.pop()[0].discard()
        while self._finished:
            with contextlib.suppress(Exception):
                self._finished.pop()[0].delete()
