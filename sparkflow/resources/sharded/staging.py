"""How long runs stay in a table's folder. What cannot be deleted here is left to `vacuum`."""

from __future__ import annotations

import collections
import contextlib
import os
import weakref
from collections.abc import Iterable, Iterator

from sparkflow.errors import StorageError
from sparkflow.files.stores.locating import Location
from sparkflow.files.versions import discard, starting_with
from sparkflow.resources.sharded.folder import TableFolder, Version


@contextlib.contextmanager
def staging(folder: TableFolder, version: Version) -> Iterator[str]:
    """A prefix for runs that last only as long as the block."""
    prefix = folder.new_prefix(version.number)
    folder.staging.make_folder()  # a copy of a table may lack its empty folders
    try:
        yield prefix
    finally:
        discard(starting_with(folder.staging, [prefix]))


def is_reduced(folder: TableFolder, prefix: str) -> bool:
    """Whether a map was reduced already, so that nothing would read or delete more runs of it."""
    return (folder.reduced / prefix).size() is not None


class Maps:
    """The maps that may stage runs through one handle, by prefix. Hold the handle's lock.

    A finaliser only notes that a map has gone, and a later call deletes its files.
    """

    def __init__(self, folder: TableFolder) -> None:
        self._folder, self._pid = folder, os.getpid()
        self._waiting: set[str] = set()
        self._marked: set[str] = set()
        self._gone: collections.deque[tuple[set[str], str]] = collections.deque()

    def add(self, prefix: str, owner: object) -> None:
        """Keep a map's runs until it is reduced, or its `owner` has gone."""
        self._keep(self._waiting, prefix, owner)

    def has(self, prefix: str) -> bool:
        """Whether a map of this handle has the prefix, and is waiting for `reduce`."""
        return prefix in self._waiting

    def mark(self, prefix: str, owner: object) -> None:
        """Have a map's tasks stage nothing more, for as long as its `owner` lives."""
        if prefix in self._marked:
            return
        self._keep(self._marked, prefix, owner)
        with contextlib.suppress(StorageError):
            self._folder.reduced.make_folder()
            with (self._folder.reduced / prefix).writing(durable=False):
                pass

    def _keep(self, kind: set[str], prefix: str, owner: object) -> None:
        kind.add(prefix)
        weakref.finalize(owner, self._gone.append, (kind, prefix)).atexit = False

    def tidy(self, reduced: Iterable[str] = ()) -> None:
        """Delete the runs of these maps, and the files of those that have gone."""
        runs, marks = set(reduced), set[str]()
        while self._gone:
            kind, prefix = self._gone.popleft()
            if prefix in kind:
                (marks if kind is self._marked else runs).add(prefix)
        self._waiting -= runs
        self._marked -= marks
        discard(self._files(runs, marks))

    def close(self) -> None:
        """Delete the files of all the maps. It starts no thread, because a finaliser calls it."""
        if os.getpid() == self._pid:  # a forked child must not delete its parent's
            with contextlib.suppress(StorageError):
                for place in self._files(self._waiting, self._marked):
                    place.delete()

    def _files(self, runs: set[str], marks: set[str]) -> list[Location]:
        # A task that was under way as its map was reduced may have left a run.
        found = starting_with(self._folder.staging, runs | marks)
        return found + [self._folder.reduced / prefix for prefix in marks]
