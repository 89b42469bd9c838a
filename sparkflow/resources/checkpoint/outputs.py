"""The state in the output of `sf.write`, whose entries and files are those of a checkpoint."""

from __future__ import annotations

import os
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import TypeVar

from sparkflow.errors import DamagedError, StorageError
from sparkflow.files.datasets import Saved
from sparkflow.files.manifest import Entry, blaming
from sparkflow.files.outputs.finding import find
from sparkflow.files.outputs.folder import Commit, state_folder
from sparkflow.files.stores.locating import Location
from sparkflow.resources.checkpoint import folders
from sparkflow.resources.checkpoint.folders import Capture
from sparkflow.state.copies.driver import DriverCopy, Source

T = TypeVar("T")


@dataclass(frozen=True)
class StoredState:
    """The state of one commit."""

    place: Location
    commit: Commit

    @property
    def source(self) -> Source:
        """What a resource that holds it remembers."""
        return Source(name_of(self.place), self.commit.head)

    @property
    def values(self) -> dict[str, Saved]:
        """By keyword. Each has the batches of the whole output."""
        return self._saved(self.commit.contents.state) if self.commit.contents else {}

    @property
    def profile(self) -> Saved | None:
        """The profile of the rows, if it has one."""
        entry = self.commit.contents.profile if self.commit.contents else None
        return None if entry is None else self._saved({"profile": entry})["profile"]

    def start(self, keyword: str) -> Saved:
        """The starting value of a resource that `has_start`."""
        assert self.commit.contents is not None
        with blaming(self.place / self.commit.manifest):
            if keyword not in self.commit.contents.starts:
                raise ValueError(f"it lacks the starting value of {keyword!r}")
        (saved := self._saved(self.commit.contents.starts)[keyword]).require_files()
        return saved

    def require_intact(self) -> None:
        """Raise if a file of the values or of the starting values is damaged."""
        assert self.commit.contents is not None
        for saved in (*self.values.values(), *self._saved(self.commit.contents.starts).values()):
            saved.require_intact()

    def _saved(self, entries: Mapping[str, Entry]) -> dict[str, Saved]:
        assert self.commit.contents is not None
        folder, lister = state_folder(self.place), self.place / self.commit.manifest
        batches = self.commit.contents.batches.fields()
        return {
            keyword: Saved(
                folder, keyword, replace(entry, fields=entry.fields | batches), lister=lister
            )
            for keyword, entry in entries.items()
        }


def reading(place: Location, commit: Commit, read: Callable[[StoredState], T]) -> T:
    """Read the state of a commit, or of a later one if a writer has meanwhile deleted its files."""
    while True:
        try:
            return read(StoredState(place, commit))
        except (DamagedError, StorageError):
            if (latest := find(place)) is None or latest.head == commit.head:
                raise
            commit = latest


def name_of(place: Location) -> str:
    """The same for every spelling of an output's path."""
    return str(place) if place.is_remote else os.path.realpath(place.path)


def has_start(resource: DriverCopy) -> bool:
    """Whether its starting value is more than its kind and types say."""
    return resource.spec.kind == "Variable"


def store(place: Location, prefix: str, *groups: dict[str, Capture]) -> list[dict[str, Entry]]:
    """Write the files of some groups of resources for a commit, and give each group's entries."""
    return [
        folders.write_files(state_folder(place), f"{prefix}-{number:016x}{{:016x}}.arrow", group)
        for number, group in enumerate(groups)
    ]
