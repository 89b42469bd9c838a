"""Comparing a Delta table with the last write to it."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterable
from typing import TypeVar

from sparkflow.files.datasets import REQUESTS, in_order
from sparkflow.files.delta import schemas
from sparkflow.files.delta.snapshot import Snapshot, TableFile, is_absolute
from sparkflow.files.delta.table import Table
from sparkflow.files.manifest import blaming
from sparkflow.files.outputs.base import Drift
from sparkflow.files.outputs.contents import Dataset
from sparkflow.files.outputs.data_file import DataFile
from sparkflow.files.outputs.table_log import TableCommit
from sparkflow.files.stores.locating import Location, locate

T = TypeVar("T")

CHANGED = (
    "another program has changed its rows since the last sf.write, or its log no longer shows "
    "that none has"
)


def dataset_of(place: Location, snapshot: Snapshot) -> Dataset:
    """A table's columns and files."""
    unknown = [file for file in snapshot.files if file.rows is None]
    counts = in_order((functools.partial(_count, place, file) for file in unknown), REQUESTS)
    counted, files = dict(zip(unknown, counts, strict=True)), []
    for file in snapshot.files:
        folder, _, name = (path := file.path).rpartition("/")
        rows = counted[file] if file.rows is None else file.rows
        files.append(DataFile(folder, name, rows - snapshot.deleted.get(path, 0), file.bytes))
    return Dataset(snapshot.terms.schema, snapshot.terms.partition_by, tuple(files))


def _count(table: Location, file: TableFile) -> int:
    """The rows of a file that has no statistics."""
    from pyarrow.parquet import read_metadata

    place = locate(file.spelled, "a file") if is_absolute(file.path) else table / file.path
    with place.opened() as opened, blaming(place):
        return int(read_metadata(opened).num_rows)


def drift_of(table: Table, last: TableCommit, dataset: Dataset, sizes: dict[str, int]) -> Drift:
    """For an update. `sizes` has those of the files in the table's `dataset` that are there."""
    assert last.contents is not None and last.ledger is not None and last.snapshot is not None
    if not schemas.are_alike(last.contents.data.schema, dataset.schema):
        return Drift(True, "another program has changed its columns")
    if not table.has_marked_rows(last.snapshot, last.digest):
        return Drift(True, CHANGED)
    own = {file.path: file.name for piece in last.ledger.pieces for file in piece.files}
    into = tuple(file for file in dataset.files if file.path not in own)
    has_moved = last.snapshot.digest != last.digest
    if any(sizes.get(file.path) != file.bytes for file in into):
        return Drift(True)  # so the pieces that were compacted count as damaged
    merged = (name for path, name in own.items() if path not in last.snapshot.paths)
    return Drift(has_moved, None, frozenset(merged), into)


def on_disk(place: Location, snapshot: Snapshot) -> tuple[dict[str, int], frozenset[str]]:
    """The sizes that a table's files have, and the names of those whose times are the log's."""
    files = [(*f.path.rpartition("/")[::2], f) for f in snapshot.files if not is_absolute(f.path)]
    folders = {folder: place / folder if folder else place for folder, _, _ in files}
    entries = _of_each(folders, (each.entries for each in folders.values()))
    times = {} if place.is_remote else _of_each(folders, (each.times for each in folders.values()))
    found = ((file.path, entries[folder].get(name)) for folder, name, file in files)
    untouched = (
        name
        for folder, name, file in files
        if times and abs(times[folder].get(name, 0) * 1000 - file.time) < 0.5
    )
    return {path: size for path, size in found if isinstance(size, int)}, frozenset(untouched)


def _of_each(folders: Iterable[str], jobs: Iterable[Callable[[], T]]) -> dict[str, T]:
    return dict(zip(folders, in_order(jobs, REQUESTS), strict=True))
