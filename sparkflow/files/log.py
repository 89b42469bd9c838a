"""A folder of numbered manifests, to which any number of processes add without a lock.

A commit creates the file with the next number, which only one writer can do. Manifests are deleted
in ascending order. So while one is there, none after it has been deleted, and its holder finds the
latest by trying the numbers that follow. Without that proof a number may be free only because it
was deleted, and the latest manifest has to say which commits it descends from.
"""

from __future__ import annotations

import enum
import functools
import itertools
import re
import secrets
from collections.abc import Callable, Collection
from dataclasses import dataclass, replace
from typing import Generic, TypeVar

from sparkflow.errors import DamagedError, StorageError
from sparkflow.files import manifest
from sparkflow.files.datasets import in_order
from sparkflow.files.manifest import Fields, count, get
from sparkflow.files.stores.location import DRAFT, Location

_LIVE, _KEPT = ".json", ".kept"
_NAME = re.compile(r"([0-9]{12})(\..*)")
_HEAD = len(manifest.seal({}).partition(b"\n")[0])
_WRITERS = 64  # whose last commits a manifest names


@dataclass(frozen=True, kw_only=True)
class Entry:
    """A manifest's place in its log. `head` is its checksum line, which tells it from any other."""

    number: int = 0
    head: bytes = b""
    commits: tuple[tuple[int, str], ...] = ()  # each writer's last, by number and id, up to this
    forgotten: int = 0  # the number of the last commit that was left out of those for want of room
    empties: int = 0  # how many empty files follow it, whose numbers the next commit has to skip

    @property
    def following(self) -> int:
        """The number of the commit that builds on this one."""
        return self.number + self.empties + 1


E = TypeVar("E", bound=Entry)


class Outcome(enum.Enum):
    """What became of a commit."""

    COMMITTED = enum.auto()
    LOST = enum.auto()  # it is not in the log, and never will be
    OPEN = enum.auto()  # it is not in the log, but a request that is on its way could put it there
    UNKNOWN = enum.auto()  # the log has gone on too far to tell


@dataclass(frozen=True)
class Proposal(Generic[E]):
    """A manifest that is ready to follow `base`, which has the number 0 if the log is new."""

    base: Entry
    entry: E
    data: bytes


@dataclass(frozen=True)
class Log(Generic[E]):
    """The manifests of one format. `decode` makes an entry of a manifest's place and fields."""

    place: Location
    format: str
    version: int
    decode: Callable[[Entry, Fields], E]

    def manifest(self, number: int, suffix: str = _LIVE) -> Location:
        """Where a manifest is."""
        return self.place / f"{number:012}{suffix}"

    def numbers(self) -> list[int]:
        """Those of the manifests that are there, in ascending order."""
        found = map(_NAME.fullmatch, self.place.names())
        return sorted(int(match[1]) for match in found if match and match[2] == _LIVE)

    def holds(self, entry: Entry) -> bool:
        """Whether this very manifest is there, and so every one after it."""
        return _read(self.manifest(entry.number), _HEAD) == entry.head

    def keeps(self, entry: Entry) -> bool:
        """Whether this manifest is there, or was spared for its readers."""
        return self.holds(entry) or _read(self.manifest(entry.number, _KEPT), _HEAD) == entry.head

    def latest(self, known: E | None = None) -> E | None:
        """The newest entry, which may be the `known` one. Only without one is the folder listed."""
        if known is not None:
            last = self._last_from(known.following - 1)
            found = known if last < known.following else self._whole_from(last)
            if self.holds(known):
                return found
        while numbers := self.numbers():
            if (found := self._whole_from(numbers[-1])) is not None:
                return found
            if self.numbers() == numbers:  # else it was superseded and deleted
                if numbers == [1]:
                    return None
                raise DamagedError(f"{self.manifest(numbers[-1])} is damaged: it is empty")
        return None

    def empty_start(self) -> int:
        """How many empty files a log without a manifest has, which its first commit skips."""
        return int(self.manifest(1).size() == 0)

    def _last_from(self, number: int) -> int:
        """The end of the unbroken series from a number, found in steps that double and halve."""
        step = 1
        while self.manifest(number + step).size() is not None:
            number, step = number + step, 2 * step
        while step := step // 2:
            number += step * (self.manifest(number + step).size() is not None)
        return number

    def _whole_from(self, last: int) -> E | None:
        """The entry with this number, or the one before the empty files that end there."""
        number = last
        while (data := _read(self.manifest(number))) == b"":
            number -= 1
        return None if data is None else self.parse(number, data, _LIVE, last - number)

    def parse(self, number: int, data: bytes, suffix: str = _LIVE, empties: int = 0) -> E:
        """The entry whose manifest has this number and these bytes."""
        place = self.manifest(number, suffix)
        body = manifest.parse(place, data, self.format, self.version)
        with manifest.blaming(place):
            manifest.require_sealed(data)
            if count(body, "number") != number:
                raise ValueError(f"it is version {body['number']}")
            entry = Entry(number=number, head=data[:_HEAD], empties=empties)
            if "commits" in body:
                commits = sorted(
                    (count(body["commits"], id), id) for id in get(body, "commits", dict)
                )
                entry = replace(entry, commits=tuple(commits), forgotten=count(body, "forgotten"))
            return self.decode(entry, body)

    def propose(self, base: Entry, fields: Fields, own: Entry | None = None) -> Proposal[E]:
        """The manifest that follows `base`. `own` is the last commit that this writer confirmed."""
        number, confirmed = base.following, own.commits[-1:] if own else ()
        commits = [commit for commit in base.commits if commit not in confirmed]
        commits.append((number, secrets.token_hex(8)))
        body = {
            "format": self.format,
            "version": self.version,
            "number": number,
            "commits": {id: made for made, id in commits[-_WRITERS:]},
            "forgotten": max([base.forgotten, *(made for made, _ in commits[:-_WRITERS])]),
        }
        data = manifest.seal(body | fields)
        return Proposal(base, self.parse(number, data, _LIVE), data)

    def publish(self, proposal: Proposal[E]) -> Outcome:
        """Commit, unless another writer was quicker. If this raises, ask for the `outcome`."""
        base, place = proposal.base, self.manifest(proposal.entry.number)
        if (base.head and not self.holds(base)) or not place.create(proposal.data):
            return Outcome.LOST
        if base.head and self.holds(base):
            return Outcome.COMMITTED
        if (outcome := self.outcome(proposal)) is Outcome.LOST:
            place.delete()  # it took a number that had been deleted
        return outcome

    def outcome(self, proposal: Proposal[E]) -> Outcome:
        """What became of a proposal that may have been published."""
        entry = proposal.entry
        head = _read(self.manifest(entry.number), _HEAD)
        if proposal.base.head and self.holds(proposal.base):
            if head is not None:
                return Outcome.COMMITTED if head == entry.head else Outcome.LOST
        elif (latest := self.latest()) is not None and latest.number >= entry.number:
            if entry.commits[-1] in latest.commits:
                return Outcome.COMMITTED
            return Outcome.LOST if entry.number > latest.forgotten else Outcome.UNKNOWN
        return Outcome.OPEN if self.place.is_remote else Outcome.LOST

    def prune(self, latest: E, keep: int, before: float, spared: Collection[int]) -> list[E]:
        """Delete the manifests that were superseded `before` some time, and give those that stay.

        The last `keep` up to `latest` stay, and so do the `spared` ones. Any after `latest` are
        left alone, since a listing may miss what is created while it runs.
        """
        times = {
            (int(match[1]), match[2]): written
            for name, written in self.place.times().items()
            if (match := _NAME.fullmatch(name)) and int(match[1]) <= latest.number
        }
        found = sorted(key for key in times if key[1] in (_LIVE, _KEPT))
        whole = functools.cache(lambda key: bool(self.manifest(*key).size()))
        last = list(itertools.islice(filter(whole, reversed(found)), min(keep, len(found))))
        settled = next(
            (key for key in reversed(found) if times[key] <= before and whole(key)), (0,)
        )
        floor = min(settled[0], last[-1][0] if last else 0)
        staying = [key for key in found if floor <= key[0] < latest.number]
        for number, suffix in found:
            if number < floor and number in spared:
                staying.append((number, _KEPT))
                if suffix == _KEPT:
                    continue
                if data := _read(self.manifest(number)):
                    self.manifest(number, _KEPT).create(data)
            if number < floor:
                self.manifest(number, suffix).delete()
        for key, written in times.items():
            if key[1].endswith(DRAFT) and written <= before:  # of a writer that was killed
                self.manifest(*key).delete()
        entries = in_order(functools.partial(self._staying, *key) for key in staying)
        return [latest, *filter(None, entries)]

    def _staying(self, number: int, suffix: str) -> E | None:
        """An entry, unless another process has just deleted it. That one may have spared it."""
        data = _read(self.manifest(number, suffix)) or _read(self.manifest(number, _KEPT))
        return self.parse(number, data, suffix) if data else None


def _read(place: Location, most: int | None = None) -> bytes | None:
    """A file or its start, or None if it is not there."""
    try:
        return bytes(place.read(0, most))
    except StorageError:
        if place.size() is None:
            return None
    return bytes(place.read(0, most))  # it may have been created just then
