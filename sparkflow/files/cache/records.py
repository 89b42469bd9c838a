"""A file of small records, which all the workers of an executor change under one lock."""

from __future__ import annotations

import contextlib
import fcntl
import os
import struct
from collections.abc import Iterator
from pathlib import Path

from sparkflow.files.cache.folder import Folder


class RecordFile:
    """Each record has `width` whole numbers, which start at 0.

    The file stays open until `close`, because it may change with every call of a function. Threads
    have to take turns, since the lock only keeps other processes out.
    """

    def __init__(self, folder: Folder, path: Path, width: int) -> None:
        self._folder, self._path, self._record = folder, path, struct.Struct(f"<{width}Q")
        self._descriptor: int | None = None

    @contextlib.contextmanager
    def held(self, place: int = 0) -> Iterator[list[int]]:
        """One record, to change in place."""
        if self._descriptor is None:
            self._descriptor = self._open()
        file, size = self._descriptor, self._record.size
        fcntl.flock(file, fcntl.LOCK_EX)
        try:
            stored = os.pread(file, size, place * size).ljust(size, b"\0")
            yield (numbers := list(self._record.unpack(stored)))
            if (changed := self._record.pack(*numbers)) != stored:
                os.pwrite(file, changed, place * size)
        finally:
            fcntl.flock(file, fcntl.LOCK_UN)

    def _open(self) -> int:
        try:
            return os.open(self._path, os.O_RDWR)
        except FileNotFoundError:
            self._folder.make("")
            return os.open(self._path, os.O_RDWR | os.O_CREAT, 0o600)

    def close(self) -> None:
        """It is opened again if it is used again."""
        if self._descriptor is not None:
            os.close(self._descriptor)
            self._descriptor = None
