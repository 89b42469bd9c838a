"""Numbered checkpoint folders: finding, writing and deleting them."""

from __future__ import annotations

import contextlib
import functools
import re
import secrets
from collections.abc import Callable

from sparkflow.errors import BadValueError, StorageError
from sparkflow.files import manifest
from sparkflow.files.datasets import in_order
from sparkflow.files.manifest import Entry, File
from sparkflow.files.stores.locating import DRAFT, Location
from sparkflow.state.protocols import Capture as Capture

_OWN_FILE = re.compile(
    rf"[0-9a-f]{{16}}-[0-9]+\.arrow|{re.escape(manifest.NAME)}(\.[0-9a-f]{{16}})?{re.escape(DRAFT)}"
)


def numbered(prefix: Location) -> dict[int, Location]:
    """Whatever is named like a save to this prefix, in ascending order."""
    pattern = re.compile(re.escape(prefix.path.rpartition("/")[2]) + "-([1-9][0-9]*)")
    found = [int(match[1]) for match in map(pattern.fullmatch, prefix.neighbours()) if match]
    return {number: prefix.plus(f"-{number}") for number in sorted(found)}


def is_finished(folder: Location) -> bool:
    """Whether a save to this folder got as far as its last step."""
    return (folder / manifest.NAME).size() is not None


def write(prefix: Location, captures: dict[str, Capture]) -> Location:
    """Save to the next free number. An error leaves no part of a checkpoint."""
    number = max(numbered(prefix), default=0) + 1
    while not (folder := prefix.plus(f"-{number}")).claim():
        number += 1
    token = secrets.token_hex(8)  # tells this save's files from any that others put there
    in_doubt = False
    try:
        entries = write_files(folder, f"{token}-{{}}.arrow", captures)
        if lost := set(_listed(entries)).difference(folder.names()):
            raise StorageError(
                f"cannot save {folder}: another process has deleted {min(lost)}; give each job a "
                "directory of its own"
            )
        data = manifest.encode(entries)
        # A request that got no answer may still arrive, and its files then have to be there.
        in_doubt = folder.is_remote
        if not (folder / manifest.NAME).create(data, claimed=True):
            in_doubt = False
            raise StorageError(f"cannot save {folder}: another process has saved there; try again")
    except BaseException:
        if not in_doubt:
            with contextlib.suppress(StorageError):  # the first error is the one to report
                _withdraw(folder, token)
        raise
    return folder


def write_files(folder: Location, pattern: str, captures: dict[str, Capture]) -> dict[str, Entry]:
    """Store some resources' datasets. `pattern` is a format that takes the number of a file."""
    entries: dict[str, Entry] = {}
    jobs: list[Callable[[], File]] = []
    lists: list[list[File]] = []
    for keyword, (fields, datasets) in captures.items():
        entries[keyword] = Entry(fields, {name: [] for name in datasets})
        for name, dataset in datasets.items():
            for start, stop in dataset.ranges():
                place = folder / pattern.format(len(jobs))
                jobs.append(functools.partial(dataset.write, place, start, stop))
                lists.append(entries[keyword].data[name])
    with contextlib.closing(in_order(jobs)) as written:
        for files, file in zip(lists, written, strict=True):
            files.append(file)
    return entries


def _listed(entries: dict[str, Entry]) -> list[str]:
    lists = (files for entry in entries.values() for files in entry.data.values())
    return [file.name for files in lists for file in files]


def _withdraw(folder: Location, token: str) -> None:
    last = folder / manifest.NAME
    if is_finished(folder) and token.encode() in last.read().to_pybytes():
        last.delete()
    _delete(folder, [name for name in folder.names() if name.startswith(token)])


def is_recognised(folder: Location) -> bool:
    """Whether this is a real folder with an intact manifest, in a format that is known here."""
    try:
        return not folder.is_link() and is_finished(folder) and manifest.read(folder) is not None
    except BadValueError:
        return False


def delete(folder: Location) -> None:
    """Delete a recognised checkpoint, but nothing that somebody else put in its folder."""
    listed = _listed(manifest.read(folder))
    drafts = [name for name in folder.names() if name.endswith(DRAFT) and _OWN_FILE.fullmatch(name)]
    _delete(folder, [manifest.NAME, *listed, *drafts])  # so that a kill leaves an unfinished save


def delete_unfinished(folder: Location) -> None:
    """Delete this folder if it holds only what a save writes before its last step."""
    names = folder.names()
    if all(map(_OWN_FILE.fullmatch, names)) and not folder.is_link() and folder.size() is None:
        _delete(folder, names)


def _delete(folder: Location, names: list[str]) -> None:
    for name in names:
        (folder / name).delete()
    folder.delete_if_empty()
