"""What a folder holds besides its hidden part, and whether an output may be written there."""

from __future__ import annotations

import contextlib
import posixpath
from dataclasses import dataclass

from sparkflow.errors import BadValueError, StorageError
from sparkflow.files.delta.library import LOG
from sparkflow.files.outputs import names
from sparkflow.files.outputs.folder import OutputFolder
from sparkflow.files.stores.locating import Kind, Location


@dataclass(frozen=True)
class Holdings:
    """Files have their sizes, by their paths from the folder."""

    data: dict[str, int]
    markers: dict[str, int]
    folders: set[str]

    def without(self, kept: set[str], *, markers: bool) -> dict[str, int]:
        """The data files that are not to be kept, with all the `markers` or only stale ones."""
        # A summary of the footers would hide new files from the readers that trust it.
        gone = {path: size for path, size in self.markers.items() if markers or path == "_metadata"}
        if gone.get(names.SUCCESS) == 0:
            del gone[names.SUCCESS]
        return {path: size for path, size in self.data.items() if path not in kept} | gone


def holdings(place: Location) -> Holdings:
    """Raises if a folder holds anything but Parquet files, their markers and Hive's folders."""
    found = Holdings({}, {}, set())
    for path, kind in place.walk(names.HIDDEN):
        if path == LOG:
            raise _of_table(place, path)
        if kind is Kind.FOLDER:
            if names.is_folder(path):
                found.folders.add(path)
            elif path == names.SUCCESS:
                raise _foreign(place, path, "a folder")
        elif isinstance(kind, int) and names.is_data(path):
            found.data[path] = kind
        elif isinstance(kind, int) and names.is_marker(path):
            found.markers[path] = kind
        elif kind or not place.is_remote or not names.is_folder(path):  # else a folder's marker
            what = "a link or a special file" if kind is Kind.OTHER else "not Parquet data"
            raise _foreign(place, path, what)
    if found.data and (place / names.TABLE_VERSIONS).names():  # whose first write was cut short
        raise _of_table(place, names.TABLE_VERSIONS)
    return found


def _of_table(place: Location, path: str) -> BadValueError:
    return BadValueError(
        f"{place} holds {path!r}, so it is the folder of a Delta table, and cannot take plain "
        "Parquet files; write to the table with format='delta', or give another path"
    )


def _foreign(place: Location, path: str, what: str) -> BadValueError:
    return BadValueError(
        f"{place} holds {path!r}, which is {what}, so nothing was written; an output needs a "
        "folder of its own, so give another path, or move that away"
    )


def require_usable(folder: OutputFolder) -> None:
    """Raise if a path is a file, or is part of another output."""
    place, real = folder.place, folder.place.real()
    with contextlib.suppress(StorageError):  # a role may be limited to what is inside the folder
        if place.size():
            raise BadValueError(f"{place} is a file; expected a folder, or an unused path")
    if not real.path and not real.is_remote:
        raise BadValueError("the root of the file system cannot be an output; give a folder in it")
    if names.HIDDEN in real.path.split("/"):
        raise BadValueError(f"{place} is in the hidden folder of an output; give another path")
    for each in (real, *real.parents()):
        if not each.is_remote and each.size() is not None:
            raise BadValueError(f"{each} is a file, so {place} cannot be a folder; give another")
        with contextlib.suppress(StorageError):  # a role may be limited to its own folder
            if each is not real and OutputFolder(each).log.numbers():
                raise BadValueError(
                    f"{place} is inside the output {each}, which would lose or take in its rows; "
                    "give a path outside it, or append to that output with partition_by"
                )
            is_seen = real.path[len(each.path) + 1 :][:1] not in ("", "_", ".")
            if is_seen and (each / LOG).exists():
                raise BadValueError(
                    f"{place} is inside the Delta table {each}, whose vacuum would delete its "
                    "files; give a path outside it"
                )
    parts = folder.log.place, folder.data, folder.runs, folder.queue, folder.pieces
    for inner in (folder.hidden, *parts):
        if not inner.is_remote and (inner.is_link() or inner.size() is not None):
            raise BadValueError(f"{inner} is a link or a file; expected a folder, so move it away")


def require_apart(place: Location, quarantine: Location) -> None:
    """Raise if one of two folders is, or holds, the other."""
    ways = way(place, quarantine), way(quarantine, place)
    if any(set(each.split("/")) <= {".", ".."} for each in ways):
        raise BadValueError(
            f"the quarantine {quarantine} overlaps the output {place}, so readers of one would "
            "get the rows of the other; give two folders side by side"
        )


def way(start: Location, end: Location) -> str:
    """How one folder names another. On one store it is relative, so the two can move together."""
    start, end = start.real(), end.real()
    if start.store != end.store:
        return str(end)
    return posixpath.relpath(f"/{end.path}", f"/{start.path}")
