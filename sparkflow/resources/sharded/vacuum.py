"""Deleting what no version needs any more."""

from __future__ import annotations

import gc
import re
import threading
import time
import weakref
from collections.abc import Callable

from sparkflow.files.versions import delete_all
from sparkflow.resources.sharded.folder import TableFolder, Version

_lock = threading.Lock()
_readers: list[tuple[str, int, Callable[[bool], bool]]] = []


def spare(version: Version, is_read: Callable[[bool], bool]) -> None:
    """Keep a version while `is_read`, which is a function from `Shipper.watched`."""
    with _lock:
        if len(_readers) & 255 == 255:
            _readers[:] = [reader for reader in _readers if reader[2](False)]
        _readers.append((version.table, version.number, is_read))


def spare_for(version: Version, reader: Callable[..., object]) -> None:
    """Keep a version for as long as an object lives."""
    reference = weakref.ref(reader)
    spare(version, lambda collect: reference() is not None)


def vacuum(folder: TableFolder, latest: Version, keep: int, grace: float) -> bool:
    """Delete what was superseded or left behind over `grace` seconds ago. True if any layer went.

    It needs no lock, because it leaves alone the files that are made for a later version.
    """
    before = time.time() - grace
    read = _still_read(folder, latest.number - keep)
    pruned = folder.prune(latest, keep, before, read)
    run = re.compile(rf"{folder.table}-([0-9]+)-[0-9a-f]{{16}}(-[0-9a-f]{{32}}\.run)?")
    runs = [
        place / name
        for place in (folder.staging, folder.reduced)
        for name, written in place.times().items()
        if (match := run.fullmatch(name)) and int(match[1]) not in read and written <= before
    ]
    delete_all(runs)
    return pruned


def _still_read(folder: TableFolder, old: int) -> set[int]:
    """The versions that this process reads. Garbage is collected if it may hold an `old` one."""
    with _lock:
        own = [reader for reader in _readers if reader[0] == folder.table]
    if held := [is_read for _, number, is_read in own if number <= old and is_read(False)]:
        gc.collect()
        held[-1](True)
    return {number for _, number, is_read in own if is_read(False)}
