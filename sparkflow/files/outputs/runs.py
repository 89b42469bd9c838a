"""The files that one write stages, and deleting those of writes that have ended.

A run may commit only while its lease is there, and anybody may take the lease away. Before each
try at a commit, the run leaves a note of that commit's number, and then looks for its lease. So
the files of a run without a lease are of no use once the log has finished every noted number.
That holds even if the run was taken for dead by mistake.
"""

from __future__ import annotations

import contextlib
import errno
import itertools
import os
import re
import secrets
import threading
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass

from sparkflow.errors import StorageError
from sparkflow.files.background import alongside
from sparkflow.files.cache import orphans
from sparkflow.files.outputs import names
from sparkflow.files.outputs.data_file import DataFile
from sparkflow.files.stores.locating import DRAFT, Kind, Location
from sparkflow.files.versions import delete_all

_BEAT = 60.0  # seconds between two signs of life
_SILENCE = 900.0  # seconds without one, after which a run is taken for dead
_TRIES = 5
_NAME = re.compile(r"([0-9a-f]{16})(?:\.lease|\.([0-9]{1,18})\.(beat|try))?")


@dataclass(frozen=True)
class Staging:
    """Where the tasks of one run write the files of one folder. It is pickled to them."""

    runs: Location
    pieces: Location
    run: str
    number: int  # of the commit that the run expects to make
    shown: str  # the folder, for messages

    @property
    def place(self) -> Location:
        """The run's own folder."""
        return self.runs / self.run

    @property
    def lease(self) -> Location:
        """The file that is there for as long as the run may commit."""
        return self.place.plus(".lease")

    def require_reach(self) -> None:
        """Raise unless this process sees the run."""
        if self.lease.size() is None:
            raise StorageError(
                f"a task does not see the files that the driver made in {self.shown}, so the "
                "executors do not share that folder, or the write has ended; give a path that "
                "every machine has mounted, or a URI such as s3://bucket/path"
            )

    def files(self, task: int, piece: str | None = None) -> Iterator[tuple[str, Location]]:
        """The final names of one attempt's data files, and where to write each meanwhile.

        Those of a saved piece outlive the run.
        """
        attempt, folder = secrets.token_hex(6), self.pieces if piece else self.place
        for serial in itertools.count():
            name = names.data_name(self.number, task, serial, piece or self.run, attempt)
            yield name, folder / names.staged_name(name)

    def scratch(self) -> Iterator[tuple[str, Location]]:
        """The names and places of files that go with the run."""
        while True:
            name = f"{secrets.token_hex(16)}.scratch"
            yield name, self.place / name

    def open(self) -> None:
        """Take the lease, and make the run's folder. It raises where no commit could be made."""
        for left in reversed(range(_TRIES)):
            try:
                self.runs.make_folder()
                self.lease.create(orphans.signature(os.getpid()).encode())
                break
            except StorageError as error:
                # Another first write may have failed, and deleted the folders that were empty.
                if not left or error.errno != errno.ENOENT:
                    raise
        self.place.make_folder()

    def require_staged(self, files: Mapping[DataFile, Location]) -> None:
        """Raise unless some files are whole in their folders, and put their names on the disk."""
        found = {folder: folder.entries() for folder in {*files.values()}}
        for file, folder in files.items():
            name = names.staged_name(file.name)
            if file.bytes != found[folder].get(name) and file.bytes != (folder / name).size():
                raise StorageError(
                    f"{folder / name} is not as a task wrote it, so nothing was committed; "
                    "see that every machine has the same folder there, and write again"
                )
        for folder in {*found, self.place, self.runs}:
            folder.sync()


@dataclass(frozen=True)
class Run:
    """One write. Its lease in the output is the one that counts."""

    rows: Staging
    quarantined: Staging | None

    @property
    def id(self) -> str:
        """What the names of its files have in common."""
        return self.rows.run

    def announce(self, number: int) -> None:
        """Leave the note of a try at a commit, and raise if the run was taken for dead."""
        if self.rows.lease.size() is not None:
            self.rows.place.plus(f".{number}.try").mark()
        if self.rows.lease.size() is None:
            raise StorageError(
                f"the files that this write staged in {self.rows.shown} were deleted, by hand or "
                f"by another writer after {_SILENCE / 60:.0f} minutes without a sign of life from "
                "this one, so nothing was committed; write again"
            )

    def beating(self) -> contextlib.AbstractContextManager[None]:
        """Give signs of life during a block."""

        def beat(ended: threading.Event) -> None:
            beats: list[Location] = []
            for count in itertools.count():
                if ended.wait(_BEAT):
                    return
                with contextlib.suppress(StorageError):
                    (new := self.rows.place.plus(f".{count}.beat")).mark()
                    beats.append(new)
                    if len(beats) > 2:  # a listing could miss both a new one and the only other
                        beats.pop(0).delete()

        return alongside(beat, "sparkflow-write")


def ended(runs: Location, own: str, more: Iterable[str] = ()) -> dict[str, int]:
    """Take the leases of dead runs. Gives each run without one, and the last number it has noted.

    `more` are runs that may have left nothing in this folder.
    """
    times = runs.times()
    signs: dict[str, float] = {}
    for name, written in times.items():
        if match := _NAME.fullmatch(name):
            signs[match[1]] = max(written, signs.get(match[1], written))
    now = signs.get(own, 0.0)  # by the store's clock, which this machine's may not agree with
    for name, written in times.items():
        if name.endswith(DRAFT):  # of a lease
            _has_ended(runs / name, now - written)
    found = {*ids(runs), *more} - {own}
    over = {run for run in found if _has_ended(runs / f"{run}.lease", now - signs.get(run, now))}
    noted = dict.fromkeys(over, 0)
    for match in filter(None, map(_NAME.fullmatch, runs.names() if over else ())):
        if match[1] in over and match[3] == "try":
            noted[match[1]] = max(noted[match[1]], int(match[2]))
    return noted


def _has_ended(lease: Location, silence: float) -> bool:
    """Whether a lease has gone, once it has been taken from a run that seems dead."""
    try:
        dead = silence > _SILENCE or orphans.has_ended(bytes(lease.read()).decode(errors="replace"))
    except StorageError:
        return lease.size() is None
    if dead:
        lease.delete()
    return dead


def ids(runs: Location) -> set[str]:
    """The runs that have anything in a folder."""
    return {match[1] for match in map(_NAME.fullmatch, runs.entries()) if match}


def delete(runs: Location, over: Iterable[str]) -> None:
    """Delete all that some runs have in a folder."""
    if not (chosen := set(over)):
        return
    found = sorted(runs.entries().items())  # each run's folder comes before its notes
    for name, kind in found:
        if name.partition(".")[0] in chosen:
            place = runs / name
            if kind is Kind.FOLDER:
                inside = place.entries().items()
                delete_all(place / each for each, what in inside if what is not Kind.FOLDER)
                place.delete_if_empty()
            else:
                place.delete()
