"""The manifests of an output that is a Delta table. The table's log says which one counts.

A writer stores its manifest under a name of its own, and then commits to the table with a mark
that gives this name. So the rows and the state change in one step, which is Delta Lake's.
"""

from __future__ import annotations

import functools
from collections.abc import Collection
from dataclasses import dataclass, field, fields, replace

from sparkflow.errors import DamagedError, StorageError
from sparkflow.files.delta.snapshot import Snapshot
from sparkflow.files.delta.table import Table
from sparkflow.files.log import Entry, Log, Outcome, Proposal
from sparkflow.files.manifest import Fields, get
from sparkflow.files.outputs import names
from sparkflow.files.outputs.folder import DONE, Commit, OutputFolder, commit_from
from sparkflow.files.outputs.table_change import Change
from sparkflow.files.stores.locating import Location
from sparkflow.files.versions import delete_all

FORMAT, FORMAT_VERSION = "sparkflow-delta", 1
_TRY = 2**32  # a mark is the commit's number times this, plus the start of its id


@dataclass(frozen=True)
class TableCommit(Commit):
    """Its manifest lists no data files, since the table does."""

    digest: str = ""  # of the table's files just after it
    snapshot: Snapshot | None = field(default=None, compare=False)  # in which it was the latest
    change: Change | None = field(default=None, compare=False)  # if this process is making it

    @classmethod
    def of(cls, commit: Commit, digest: str, change: Change | None = None) -> TableCommit:
        """The same commit, in a table."""
        own = {each.name: getattr(commit, each.name) for each in fields(Commit)}
        return cls(**own, digest=digest, change=change)

    @property
    def mark(self) -> int:
        """What the table knows it by."""
        return _mark(*self.commits[-1]) if self.commits else 0

    @property
    def manifest(self) -> str:
        return f"{names.TABLE_VERSIONS}/{_name(self.mark)}"

    @functools.cached_property
    def done(self) -> str:
        return f"{self.number:012}{DONE}"

    def fields(self) -> Fields:
        assert self.contents is not None
        unlisted = replace(self.contents, data=replace(self.contents.data, files=()))
        return Commit.fields(replace(self, contents=unlisted)) | {"digest": self.digest}


def _mark(number: int, id: str) -> int:
    return number * _TRY + int(id[:8], 16)


def _mark_in(snapshot: Snapshot | None) -> int | None:
    return None if snapshot is None else snapshot.mark


def _name(mark: int) -> str:
    return f"{mark // _TRY:012}.{mark % _TRY:08x}.json"


def _commit(entry: Entry, body: Fields) -> TableCommit:
    if not entry.commits or not all(names.RUN.fullmatch(id) for _, id in entry.commits):
        raise ValueError("it lacks the ids of its commits")
    return TableCommit.of(commit_from(entry, body, has_updates=True), get(body, "digest", str))


def was_tried(place: Location) -> bool:
    """Whether a write has committed to a folder as a Delta table, or was about to."""
    return bool((place / names.TABLE_VERSIONS).names())


@dataclass(frozen=True)
class TableLog(Log[Commit]):
    """With `afresh`, a table whose manifest is lost has a commit with no contents."""

    table: Table
    afresh: bool
    _parsed: dict[int, TableCommit] = field(default_factory=dict)  # by mark

    def numbers(self) -> list[int]:
        return [number] if (number := self.latest().number) else []

    def holds(self, entry: Entry) -> bool:
        return (self.place / _name(_mark(*entry.commits[-1]))).size() is not None

    def latest(self, known: Commit | None = None) -> TableCommit:
        """Its number is 0 if no write has committed to the table."""
        snapshot = self.table.refresh()
        while (mark := _mark_in(snapshot)) is not None and mark not in self._parsed:
            try:
                self._parsed[mark] = self._read(mark)
            except DamagedError:
                if _mark_in(snapshot := self.table.refresh()) != mark:
                    continue  # later writers have deleted it
                if not self.afresh:
                    raise
                ids = ((mark // _TRY, f"{mark % _TRY:08x}{0:08x}"),)
                self._parsed[mark] = TableCommit(number=ids[0][0], head=b"%d" % mark, commits=ids)
        return replace(TableCommit() if mark is None else self._parsed[mark], snapshot=snapshot)

    def _read(self, mark: int) -> TableCommit:
        place = self.place / _name(mark)
        try:
            data = bytes(place.read())
        except StorageError:
            if place.size() is not None:
                raise
            raise DamagedError(
                f"{place} is missing, though the Delta table's log says that it has the state of "
                'the last write; put it back from a copy, or write again with mode="overwrite"'
            ) from None
        found = self.parse(mark // _TRY, data, _name(mark)[12:])
        assert isinstance(found, TableCommit)
        return found

    def publish(self, proposal: Proposal[Commit]) -> Outcome:
        commit = proposal.entry
        assert isinstance(commit, TableCommit) and commit.change is not None
        if not (self.place / _name(commit.mark)).create(proposal.data):
            return Outcome.LOST  # another writer has drawn the same mark
        return Outcome.COMMITTED if commit.change.make(commit.mark) else self.outcome(proposal)

    def outcome(self, proposal: Proposal[Commit]) -> Outcome:
        commit, latest = proposal.entry, self.latest()
        assert isinstance(commit, TableCommit) and commit.change is not None
        if commit.commits[-1] in latest.commits:
            return Outcome.COMMITTED
        if commit.number <= latest.forgotten:
            return Outcome.UNKNOWN
        is_open = self.place.is_remote and commit.change.may_arrive(latest.snapshot)
        return Outcome.OPEN if is_open else Outcome.LOST

    def prune(
        self, latest: Commit, keep: int, before: float, spared: Collection[int]
    ) -> list[Commit]:
        """Delete the manifests up to the `latest`, but for those of the last few commits."""
        marks = [_mark(*each) for each in latest.commits[-keep:]]
        found = {name for name in self.place.names() if name < f"{latest.number + 1:012}"}
        old = found.difference(map(_name, marks))
        delete_all(self.place / name for name in old if not name.endswith(DONE))
        return [latest, *(self._read(mark) for mark in marks[:-1] if _name(mark) in found)]


@dataclass(frozen=True)
class TableFolder(OutputFolder):
    """The folder of a Delta table. Only one thread may use it."""

    afresh: bool = False

    @functools.cached_property
    def log(self) -> TableLog:
        place = self.place / names.TABLE_VERSIONS
        return TableLog(place, FORMAT, FORMAT_VERSION, _commit, Table(self.place), self.afresh)

    def propose(self, base: Commit, version: Commit, own: Commit | None) -> Proposal[Commit]:
        """Its entry also has what the manifest leaves out."""
        made = super().propose(base, version, own)
        entry = {each.name: getattr(made.entry, each.name) for each in fields(Entry)}
        return replace(made, entry=replace(version, **entry))

    def sign_of(self, number: int) -> Location:
        return self.log.place / TableCommit(number=number).done

    def mark_finished(self, commit: Commit) -> None:
        self.sign_of(commit.number).mark()

    def forget_deleted(self) -> None:
        """If the table has lost its mark, delete the signs of its commits, whose numbers recur."""
        signs = [self.log.place / name for name in self.log.place.names() if name.endswith(DONE)]
        if not signs or (latest := self.log.latest()).number:
            return
        if latest.snapshot is not None and latest.snapshot.files and not self.afresh:
            raise DamagedError(
                f"the log of the Delta table {self.place} no longer names the last sf.write, so "
                f"its state and its batch ids are not known; delete {self.hidden} to go on without "
                'them, or write again with mode="overwrite"'
            )
        delete_all(signs)
