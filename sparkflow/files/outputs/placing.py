"""Moving the files of a commit into place. Anybody may do it, again, and beside others.

A commit is made only after the one before it is in place, and no two files ever share a name. So
a process that is slow finds nothing left to move, and deletes only files that stay removed.
"""

from __future__ import annotations

import collections
import errno
import functools
from collections.abc import Callable, Iterable, Mapping

from sparkflow.errors import BadValueError, DamagedError, StorageError
from sparkflow.files.datasets import REQUESTS, in_order
from sparkflow.files.outputs import names
from sparkflow.files.outputs.data_file import DataFile
from sparkflow.files.outputs.folder import Commit, OutputFolder
from sparkflow.files.stores.locating import Location
from sparkflow.files.versions import delete_all


def added(
    folder: OutputFolder, files: Iterable[DataFile], run: str, saved_for: int
) -> dict[DataFile, Location]:
    """Those of some files that a run staged or that were saved for a commit, with their folders."""
    new, staging, pieces = {}, folder.runs / run, folder.pieces
    for file in files:
        if run in file.name and names.run_of(file.name) == run:
            new[file] = staging
        elif saved_for and names.number_of(file.name) == saved_for:
            new[file] = pieces
    return new


def make_room(output: OutputFolder, new: list[DataFile], removed: Mapping[str, int]) -> None:
    """Before a commit, make its folders, and raise for whatever would stop its files."""
    place, paths = output.place, [*(file.path for file in new), *removed]
    inside = collections.defaultdict(list)
    for path in paths:
        folder, _, name = path.rpartition("/")
        inside[folder].append(name)
    folders = names.folders_of(paths)
    _require_no_links(place, [place / folder for folder in folders])
    place.make_room(inside[""], output.runs)
    for folder in folders:
        (place / folder).make_room(inside[folder], output.runs)
    if not place.is_remote:
        _require_distinct(place, folders)


def _require_no_links(place: Location, folders: list[Location]) -> None:
    for folder in folders:
        if folder.is_link():
            raise BadValueError(f"{folder} is a link, which may lead out of {place}; move it away")


def _require_distinct(place: Location, folders: list[str]) -> None:
    """Raise if two partitions have one folder, as "k=a" and "k=A" do on macOS."""
    inside = functools.cache(lambda parent: set((place / parent).names()))
    for folder in folders:
        parent, _, name = folder.rpartition("/")
        if name in inside(parent) or not (place / folder).exists():
            continue
        if name not in (place / parent).names():  # else another writer has just made it again
            raise BadValueError(
                f"the file system of {place} takes {folder!r} for another partition's folder, as "
                "it ignores case or accents, so nothing was committed; write elsewhere, or make "
                "such values equal"
            )


def drop_folders(place: Location, folders: Iterable[str]) -> None:
    """Delete those of some Hive folders that are empty."""
    for folder in sorted(folders, reverse=True):
        (place / folder).drop_folder()


def finish(folder: OutputFolder, commit: Commit) -> None:
    """Put a commit's files in place, and say so, unless that was done."""
    if not folder.is_finished(commit) and place_files(folder, commit):
        folder.mark_finished(commit)


def place_files(folder: OutputFolder, commit: Commit) -> bool:
    """Move a commit's files, and delete those that it removes. False if a later one was made."""
    place, staging = folder.place, folder.runs / commit.run
    waiting = added(folder, commit.listed, commit.run, commit.saved_for)
    new = list(waiting)
    filled = names.folders_of([file.path for file in new])
    emptied = names.folders_of(commit.removed)
    _require_no_links(
        place, [staging, folder.pieces, *(place / path for path in {*filled, *emptied})]
    )
    if commit.removed:
        (place / names.SUCCESS).delete()
    moves = [
        functools.partial((waiting[file] / names.staged_name(file.name)).move, place / file.path)
        for file in new
    ]
    moved = _each(place, moves)
    if (latest := folder.latest(commit)).head != commit.head:
        # An object store moves by copying, and a copy may arrive after a later commit's delete.
        kept = {file.path for file in latest.listed}
        delete_all(place / file.path for file in new if file.path not in kept)
        if folder.is_finished(latest):
            (place / names.SUCCESS).mark()
        return False
    if not all(moved):
        raise DamagedError(
            f"{place / new[moved.index(False)].path} is missing, and so is the file that was "
            f'staged for it; put it back from a copy, or write {place} with mode="overwrite"'
        )
    _sync(place, filled)
    if commit.removed:
        _each(place, [functools.partial(_remove, folder, commit, path) for path in commit.removed])
        _sync(place, emptied)
        drop_folders(place, set(emptied) - set(filled))
    return True


def _remove(folder: OutputFolder, commit: Commit, path: str) -> bool:
    """Delete a file, unless another program may have used its name again since the commit."""
    file = folder.place / path
    if names.run_of(path.rpartition("/")[2]) is None:
        if file.size() != commit.removed[path] or folder.is_finished(commit):
            return False
        if not folder.is_latest(commit):
            return False
    file.delete()
    return True


def _sync(place: Location, folders: list[str]) -> None:
    def sync(folder: str) -> None:
        try:
            (place / folder).sync()
        except StorageError as error:
            if error.errno != errno.ENOENT:  # else another process has deleted it, as it was empty
                raise

    if not place.is_remote:
        list(in_order(functools.partial(sync, folder) for folder in ("", *folders)))


def _each(place: Location, jobs: Iterable[Callable[[], bool]]) -> list[bool]:
    return list(in_order(jobs, REQUESTS)) if place.is_remote else [job() for job in jobs]
