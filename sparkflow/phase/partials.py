"""Partials: immutable files of what tasks wrote, each with a ledger of the calls in it."""

from __future__ import annotations

import contextlib
import secrets
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pyarrow as pa

from sparkflow.cache import packing
from sparkflow.cache.folder import Folder, entries, locked, size_of
from sparkflow.context import Parcel
from sparkflow.errors import CacheError
from sparkflow.phase import pieces
from sparkflow.phase.pieces import Changes, Layouts, Total
from sparkflow.phase.replica import Place

FOLD = 8  # calls per fold at most, because one unwanted call spoils its whole fold

Ledger = tuple[tuple[int, int], ...]  # (partition, call id) pairs


def fresh_id() -> int:
    """An id that no other call has, whatever seed the user set."""
    return secrets.randbits(63)


def store(place: Place, phase: int, ledger: Ledger, changes: Changes, layouts: Layouts) -> int:
    """Keep some calls' changes on this executor.

    Gives their size, which is negative if there was no room: `reduce` then repairs.
    """
    folder, packed = place.folder, packing.Packed((ledger, changes))
    name = f"{ledger[0][1]}.{place.stage}.partial" if len(ledger) == 1 else f"{fresh_id()}.fold"
    if not folder.settings.plain_text:
        return -packed.size
    try:
        area = folder.make(phase)
        used = sum(map(size_of, entries(area))) + packed.size
        if used > folder.settings.partial_bytes:
            return -packed.size
        packed.save(area / name)
    except OSError:
        return -packed.size
    if used > folder.settings.fold_bytes:
        with contextlib.suppress(OSError):  # the partials stay as they are
            _fold(area, place.stage, layouts)
    return packed.size


def _fold(area: Path, stage: int, layouts: Layouts) -> None:
    with locked(area / "lock"):
        paths = sorted(area.glob(f"*.{stage}.partial"))[:FOLD]
        if len(paths) < FOLD:
            return
        total, ledger, folded = Total(layouts), dict[int, int](), []
        for path, (((partition, call),), changes) in _read(paths):
            if partition not in ledger:  # at most one of two calls for a partition is wanted
                ledger[partition] = call
                total.add(changes)
                folded.append(path)
        packing.Packed((tuple(ledger.items()), total.result())).save(area / f"{fresh_id()}.fold")
        for path in folded:
            path.unlink()


def _read(paths: Iterable[Path]) -> Iterator[tuple[Path, tuple[Any, Changes]]]:
    for path in paths:
        try:
            yield path, packing.load(path)
        except (OSError, CacheError, pa.ArrowException):
            continue  # deleted or damaged: its partitions count as lost


def choose(
    partials: Iterable[tuple[Ledger, Any]], wanted: Iterable[int]
) -> Iterator[tuple[Ledger, Any]]:
    """The partials that hold only wanted calls, and none that an earlier one holds."""
    left = set(wanted)
    for ledger, changes in partials:
        calls = {call for _, call in ledger}
        if calls <= left:
            left -= calls
            yield ledger, changes


@dataclass(frozen=True)
class Found:
    """The note of a drain task: the calls whose changes it returned."""

    executor: str
    calls: tuple[int, ...]


@dataclass(frozen=True)
class Drain:
    """An errand for every executor: merge the wanted partials of a phase. It deletes nothing."""

    phase: int
    wanted: Parcel  # {executor: call ids}
    layouts: Parcel
    shards: int

    def __call__(self, place: Place) -> Iterator[tuple[int, bytes]]:
        layouts = self.layouts.open()
        calls, changes = self._merge(place.folder, layouts)
        note = Found(place.folder.executor, calls)
        return pieces.cut(fresh_id(), note, changes, layouts, self.shards)

    def _merge(self, folder: Folder, layouts: Layouts) -> tuple[tuple[int, ...], Changes]:
        wanted = set(self.wanted.open().get(folder.executor, ()))
        area, total, calls = folder.path(self.phase), Total(layouts), list[int]()
        if wanted and area.is_dir():
            with locked(area / "lock", shared=True):
                singles = (p for p in area.glob("*.partial") if int(p.name.split(".")[0]) in wanted)
                read = (partial for _, partial in _read([*area.glob("*.fold"), *singles]))
                for ledger, changes in choose(read, wanted):
                    total.add(changes)
                    calls += (call for _, call in ledger)
        return tuple(calls), total.result()
