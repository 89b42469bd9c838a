"""A folder whose manifests list data files, and deleting the files that none of them needs.

A data file is named for the only version that can be the first to list it. So once that version is
in the log, the file is either listed or of no use, and anybody may delete it without a lock.
"""

from __future__ import annotations

import collections
import contextlib
import re
import secrets
from abc import ABC, abstractmethod
from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass
from typing import Generic, TypeVar

from sparkflow.errors import StorageError
from sparkflow.files import turns
from sparkflow.files.datasets import in_order
from sparkflow.files.log import Entry, Log, Proposal
from sparkflow.files.manifest import Fields, File
from sparkflow.files.stores.locating import Location

# The id of a table or an output, and the version's number, which format 1 of a table left out.
DATA_FILE = re.compile(r"([0-9a-f]{16})-(?:([0-9]+)-[0-9a-f]{16}-)?[0-9a-f]{32}\.arrow")


@dataclass(frozen=True)
class Listing(Entry, ABC):
    """A manifest that lists data files."""

    @abstractmethod
    def files(self) -> Iterator[File]:
        """All the data files that it lists."""

    @abstractmethod
    def fields(self) -> Fields:
        """What its manifest says, besides its place in the log."""


V = TypeVar("V", bound=Listing)


class VersionedFolder(ABC, Generic[V]):
    """What a sharded table and an output have in common."""

    @property
    @abstractmethod
    def log(self) -> Log[V]:
        """The manifests."""

    @property
    @abstractmethod
    def data(self) -> Location:
        """Where the data files are."""

    @property
    @abstractmethod
    def queue(self) -> Location:
        """Where writers that have collided wait their turn."""

    @abstractmethod
    def prepare(self, base: V) -> str:
        """Make the folders that a commit after `base` needs, and give a prefix for its files."""

    @abstractmethod
    def made_for(self, name: str) -> int | None:
        """The number in a data file's name: 0 if it has none, and None for another's file."""

    @abstractmethod
    def unknown(self) -> StorageError:
        """The error of a commit whose outcome the log no longer tells."""

    def propose(self, base: V, version: V, own: V | None) -> Proposal[V]:
        """See `Log.propose`."""
        return self.log.propose(base, version.fields(), own)

    def prune(self, latest: V, keep: int, before: float, spared: Collection[int] = ()) -> bool:
        """Delete the versions that `Log.prune` lets go, and their files. True if any file went."""
        # The manifests go first, so that a kill leaves no version that lacks its files.
        kept = self.log.prune(latest, keep, before, spared)
        needed = {file.name for version in kept for file in version.files()}
        unlisted = [
            self.data / name
            for name, written in self.data.times().items()
            if (number := self.made_for(name)) is not None and name not in needed
            if (number <= latest.number if number else written <= before)
        ]
        delete_all(unlisted)
        turns.clear(self.queue, before)
        return bool(unlisted)


def new_prefix(id: str, number: int) -> str:
    """A start for the names of the files that one try at a version writes."""
    return f"{id}-{number}-{secrets.token_hex(8)}"


def delete_all(places: Iterable[Location]) -> None:
    """Delete files, several at a time."""
    collections.deque(in_order(place.delete for place in places), 0)


def discard(places: Iterable[Location]) -> None:
    """Delete files that nothing needs. What cannot be deleted now is left for a later vacuum."""
    with contextlib.suppress(StorageError):
        delete_all(places)


def starting_with(place: Location, prefixes: Iterable[str]) -> list[Location]:
    """The files in a folder that have these prefixes."""
    with contextlib.suppress(StorageError):
        if starts := tuple(prefixes):
            return [place / name for name in place.names() if name.startswith(starts)]
    return []
