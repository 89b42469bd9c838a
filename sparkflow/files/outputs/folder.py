"""An output's hidden folder, and the manifests of its commits. docs/formats.md defines them."""

from __future__ import annotations

import functools
import itertools
import math
import reprlib
import secrets
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field

from sparkflow.errors import DamagedError, StorageError
from sparkflow.files import manifest
from sparkflow.files.batch_ids import Batches
from sparkflow.files.log import Entry, Log
from sparkflow.files.manifest import Fields, File, count, get, list_of
from sparkflow.files.outputs import names
from sparkflow.files.outputs.contents import Contents, Dataset
from sparkflow.files.outputs.data_file import DataFile
from sparkflow.files.outputs.pieces import Ledger
from sparkflow.files.stores.locating import Location
from sparkflow.files.versions import DATA_FILE, Listing, VersionedFolder, delete_all, new_prefix

FORMAT, FORMAT_VERSION = "sparkflow-output", 2
# Spark's pattern "out/*" leads into the hidden folder, where it passes over such names too.
VERSIONS = f"{names.HIDDEN}/_versions"
DONE = ".done"
_KEPT = 2  # commits whose manifests and state stay, so that a reader seldom has to start again


@dataclass(frozen=True)
class Link:
    """The quarantine of a commit."""

    way: str  # from the output to it
    removed: Mapping[str, int] = field(default_factory=dict)


@dataclass(frozen=True)
class Commit(Listing):
    """One manifest. A quarantine has a log of its own, whose commits follow its output's."""

    contents: Contents | None = None  # None where there is no output yet
    output: str = ""  # an id, which a copy keeps
    run: str = ""  # which staged the files that this commit adds
    removed: Mapping[str, int] = field(default_factory=dict)  # the files that go, with their sizes
    retired: tuple[str, ...] = ()  # the latest runs whose files were removed
    quarantine: Link | None = None
    owner: str | None = None  # in a quarantine's log, the way to its output
    saved_for: int = 0  # in an update, the number in the names of the saved files that it adds

    @property
    def ledger(self) -> Ledger | None:
        """Its pieces, if an update made it."""
        return self.contents.ledger if self.contents else None

    @property
    def listed(self) -> tuple[DataFile, ...]:
        """The Parquet files of its own folder."""
        return self.contents.data.files if self.contents else ()

    @property
    def manifest(self) -> str:
        """Where it is stored, from the output's folder."""
        return f"{VERSIONS}/{self.number:012}.json"

    @functools.cached_property
    def done(self) -> str:
        """The name of the empty file which says that its files are in place, and which they are."""
        return f"{self.number:012}.{self.run}.{names.digest(f.path for f in self.listed)}{DONE}"

    def files(self) -> Iterator[File]:
        if (held := self.contents) is not None:
            for entry in filter(None, (*held.state.values(), *held.starts.values(), held.profile)):
                for files in entry.data.values():
                    yield from files

    def fields(self) -> Fields:
        link = self.quarantine
        return {
            "output": self.output,
            "owner": self.owner,
            "run": self.run,
            "saved_for": self.saved_for,
            "removed": dict(self.removed),
            "retired": list(self.retired),
            "quarantine": link and {"way": link.way, "removed": dict(link.removed)},
            "contents": self.contents and _contents_fields(self.contents),
        }


def _contents_fields(contents: Contents) -> Fields:
    return {
        "failed_rows": contents.failed_rows,
        **contents.batches.fields(),
        "state": manifest.fields_of(contents.state),
        "starts": manifest.fields_of(contents.starts),
        "data": _dataset_fields(contents.data),
        "quarantine": contents.quarantine and _dataset_fields(contents.quarantine),
        "update": contents.ledger and contents.ledger.fields(),
        **manifest.fields_of({"profile": contents.profile} if contents.profile else {}),
    }


def _dataset_fields(dataset: Dataset) -> Fields:
    return {
        "schema": dataset.schema,
        "partition_by": list(dataset.partition_by),
        # Every commit writes and reads them all, which takes far longer with an object for each.
        "paths": [file.path for file in dataset.files],
        "rows": [file.rows for file in dataset.files],
        "bytes": [file.bytes for file in dataset.files],
    }


def _commit(entry: Entry, body: Fields) -> Commit:
    return commit_from(entry, body, has_updates=body["version"] > 1)


def commit_from(entry: Entry, body: Fields, *, has_updates: bool) -> Commit:
    """The commit whose manifest has these fields."""
    output, run, retired = (
        get(body, "output", str),
        get(body, "run", str),
        list_of(body, "retired", str),
    )
    owner = get(body, "owner", str, type(None))
    only_claim = owner is not None and not run
    for id in (output, *retired, *([] if only_claim else [run])):
        if not names.RUN.fullmatch(id):
            raise ValueError(f"the id {reprlib.repr(id)} is not 16 hex digits")
    contents = get(body, "contents", dict, *([] if owner is None else [type(None)]))
    link = get(body, "quarantine", dict, type(None))
    commit = Commit(
        None if contents is None else _contents(contents, has_updates),
        output,
        run,
        _removed(body),
        tuple(retired),
        None if link is None else Link(get(link, "way", str), _removed(link)),
        owner,
        count(body, "saved_for") if has_updates else 0,
        **vars(entry),
    )
    _require_apart(commit.listed, commit.removed)
    if commit.contents and commit.contents.quarantine:
        if commit.quarantine is None:
            raise ValueError("it has quarantined rows, and no quarantine")
        _require_apart(commit.contents.quarantine.files, commit.quarantine.removed)
    return commit


def _require_apart(files: tuple[DataFile, ...], removed: Mapping[str, int]) -> None:
    if len({file.path for file in files}.union(removed)) < len(files) + len(removed):
        raise ValueError("it lists a file twice")


def _contents(fields: Fields, has_updates: bool) -> Contents:
    quarantine = get(fields, "quarantine", dict, type(None))
    ledger = get(fields, "update", dict, type(None)) if has_updates else None
    return Contents(
        _dataset(get(fields, "data", dict)),
        None if quarantine is None else _dataset(quarantine),
        count(fields, "failed_rows"),
        Batches.from_fields(fields),
        manifest.entries_from(get(fields, "state", dict)),
        manifest.entries_from(get(fields, "starts", dict)),
        None if ledger is None else Ledger.from_fields(ledger),
        manifest.entry_from(get(fields, "profile", dict)) if "profile" in fields else None,
    )


def _dataset(fields: Fields) -> Dataset:
    schema, paths = get(fields, "schema", dict), list_of(fields, "paths", str)
    for column in get(schema, "fields", list):
        get(column, "name", str)
        get(column, "type", str, dict)
    rows, sizes = list_of(fields, "rows", int), list_of(fields, "bytes", int)
    if not len(paths) == len(rows) == len(sizes) or min(rows + sizes, default=0) < 0:
        raise ValueError("'rows' and 'bytes' do not have a count for each of the 'paths'")
    for path in itertools.filterfalse(names.is_data, paths):
        raise _misnamed(path)
    parts = (path.rpartition("/") for path in paths)
    files = (
        DataFile(folder, name, length, size)
        for (folder, _, name), length, size in zip(parts, rows, sizes, strict=True)
    )
    return Dataset(schema, tuple(list_of(fields, "partition_by", str)), tuple(files))


def _removed(fields: Fields) -> dict[str, int]:
    removed = get(fields, "removed", dict)
    for path in removed:
        if not (names.is_data(path) or names.is_marker(path)):
            raise _misnamed(path)
    return {path: count(removed, path) for path in removed}


def _misnamed(path: str) -> ValueError:
    return ValueError(
        f"it lists {path[:200]!r}, which points outside its folder or is no Parquet file's name"
    )


@dataclass(frozen=True)
class OutputFolder(VersionedFolder[Commit]):
    """The folder of an output, or of a quarantine."""

    place: Location

    @property
    def hidden(self) -> Location:
        """Where all is that readers should not see."""
        return self.place / names.HIDDEN

    @property
    def log(self) -> Log[Commit]:
        return Log(self.place / VERSIONS, FORMAT, FORMAT_VERSION, _commit)

    @property
    def data(self) -> Location:
        return self.hidden / "_state"

    @property
    def queue(self) -> Location:
        return self.hidden / "_queue"

    @property
    def runs(self) -> Location:
        """Where writers stage their files."""
        return self.hidden / "_runs"

    @property
    def pieces(self) -> Location:
        """Where the tasks of updates save their work."""
        return self.hidden / names.PIECES

    def latest(self, known: Commit | None = None) -> Commit:
        """The newest commit, which has the number 0 if there is none."""
        found = self.log.latest(known if known and known.number else None)
        if found.empties if found else self.log.empty_start():
            raise DamagedError(
                f"{self.log.manifest(found.following - 1 if found else 1)} is damaged: it is "
                "empty; put it back from a copy, or delete the folder and write it again"
            )
        return found or Commit()

    def is_latest(self, commit: Commit) -> bool:
        """Whether nobody has committed since."""
        return self.latest(commit).head == commit.head

    def sign_of(self, number: int) -> Location:
        """A file that appears when a commit with this number is made, or soon after."""
        return self.log.manifest(number)

    def is_finished(self, commit: Commit) -> bool:
        """Whether a commit's files were moved into place."""
        return not commit.run or (self.log.place / commit.done).size() is not None

    def mark_finished(self, commit: Commit) -> None:
        """Say that a commit's files are in place."""
        (self.place / names.SUCCESS).mark()
        (self.log.place / commit.done).mark()

    def vacuum(self, latest: Commit) -> None:
        """Delete the manifests and the state of all but the last commits."""
        self.prune(latest, _KEPT, math.inf)
        done = [name for name in self.log.place.names() if name.endswith(DONE)]
        delete_all(self.log.place / name for name in done if name < f"{latest.number:012}")

    def clear_pieces(self, finished: Commit) -> None:
        """Delete the files of the pieces that no commit after this one of the output can list."""
        pieces = finished.ledger.pieces if finished.ledger else ()
        kept = {name for piece in pieces for name in piece.kept}
        delete_all(
            self.pieces / name
            for name in set(self.pieces.names()) - kept
            if (number := names.number_of(name)) is not None and number <= finished.number
        )

    def drop_if_unused(self) -> None:
        """Delete the hidden folder, if it has neither a commit nor a run."""
        if not self.log.numbers() and not self.runs.names():
            for place in (self.pieces, self.runs, self.data, self.queue, self.log.place):
                place.drop_folder()
            self.hidden.drop_folder()

    def prepare(self, base: Commit) -> str:
        for place in (self.log.place, self.data):  # a copy may lack its empty folders
            if not place.exists():
                place.make_folder()
        return new_prefix(base.output or secrets.token_hex(8), base.following)

    def made_for(self, name: str) -> int | None:
        match = DATA_FILE.fullmatch(name)  # each of several first writers has an id of its own
        return int(match[2]) if match and match[2] else None

    def unknown(self) -> StorageError:
        return StorageError(
            f"a commit to {self.place} was held up while many other writers committed, so it is "
            "not known whether it is there; look at the output before you write these rows again, "
            "or append with a batch_id, which makes it safe to repeat a write"
        )


def state_folder(place: Location) -> Location:
    """Where the files are that the entries of `Contents` list."""
    return OutputFolder(place).data
