"""The changes to state that a writing task made, on their way to the driver.

Small ones are part of the task's result. Large ones wait beside its data files, where a lost
executor cannot take them along.
"""

from __future__ import annotations

import functools
import hashlib
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import pyarrow as pa

from sparkflow.commit.cluster import Cluster
from sparkflow.commit.pieces import Changes, Layouts, Total
from sparkflow.errors import DamagedError
from sparkflow.files.cache.packing import pack, unpack
from sparkflow.files.outputs.runs import Staging
from sparkflow.files.stores.locating import Location
from sparkflow.state.copies.access import ShippedData

_FAN_IN = 16  # files that one task merges, or the driver
_DRIVER_BYTES, _DRIVER_FILES = 64 * 2**20, 256  # below both, a job costs more than it saves

ByPhase = dict[int, Changes]


@dataclass(frozen=True)
class Stored:
    """A file of changes. It may hold a pickle in a shared folder, so only these bytes are read."""

    place: Location
    bytes: int
    sha256: str

    def load(self, layouts: Layouts) -> ByPhase:
        """The changes."""
        data = self.place.read()
        if hashlib.sha256(data).hexdigest() != self.sha256:
            raise DamagedError(f"{self.place} was altered, so nothing was committed; write again")
        return self._parsed(data, layouts)

    def _parsed(self, data: pa.Buffer, layouts: Layouts) -> ByPhase:
        changes: ByPhase = unpack(memoryview(data))
        return changes


Parcel = bytes | Stored


def parcel(changes: ByPhase, staging: Staging, inline_bytes: int) -> Parcel:
    """Changes as a task returns them."""
    data = pack(changes)
    if len(data) <= inline_bytes:
        return data
    _, place = next(staging.scratch())
    with place.writing(durable=False) as file:
        file.write(data)
    return Stored(place, len(data), hashlib.sha256(data).hexdigest())


def merged(parcels: Sequence[Parcel], layouts: Layouts, cluster: Cluster, run: Staging) -> ByPhase:
    """The changes of all the tasks. Executors merge the files until the driver has few to read."""
    inline = [each for each in parcels if isinstance(each, bytes)]
    files = [each for each in parcels if isinstance(each, Stored)]
    while all(layout.read_anywhere for layout in layouts.values()) and _are_many(files):
        groups = [files[start : start + _FAN_IN] for start in range(0, len(files), _FAN_IN)]
        shipped = cluster.shipper.declaration(layouts, "a merge function")
        work = functools.partial(_merge_group, cluster.shipper.ship(groups), shipped, run)
        files = cluster.spread(work, len(groups), "write: merge state")
    return _total([*inline, *files], layouts)


def _are_many(files: list[Stored]) -> bool:
    is_large = sum(file.bytes for file in files) > _DRIVER_BYTES
    return len(files) > (_FAN_IN if is_large else _DRIVER_FILES)


def _merge_group(groups: ShippedData, layouts: ShippedData, run: Staging, number: int) -> Stored:
    stored = parcel(_total(groups.open()[number], layouts.open()), run, 0)
    assert isinstance(stored, Stored)
    return stored


def _total(parcels: Iterable[Parcel], layouts: Layouts) -> ByPhase:
    totals: dict[int, Total] = {}
    for each in parcels:
        loaded = unpack(each) if isinstance(each, bytes) else each.load(layouts)
        for phase, changes in loaded.items():
            totals.setdefault(phase, Total(layouts)).add(changes)
    return {phase: total.result() for phase, total in totals.items()}
