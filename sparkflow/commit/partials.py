"""Partials: immutable files of what tasks wrote, each with a list of the calls in it."""

from __future__ import annotations

import contextlib
import errno
import os
import secrets
from collections.abc import Iterable, Iterator, Set
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol

import pyarrow as pa

from sparkflow.commit import pieces
from sparkflow.commit.errands import ROUNDS, Answers, Errand
from sparkflow.commit.pieces import Changes, Fetched, Layouts, Total
from sparkflow.commit.receipts import LOST, Receipt
from sparkflow.errors import CacheError
from sparkflow.files.cache import packing
from sparkflow.files.cache.folder import entries, locked, size_of
from sparkflow.state.copies.access import ShippedData
from sparkflow.tasks.functions.site import Records, TaskSite

FOLD = 8  # calls per fold at most, because one unwanted call spoils its whole fold

CallList = tuple[tuple[int, int], ...]  # (partition, call id) pairs


def fresh_id() -> int:
    """An id that no other call has, whatever seed the user set."""
    return secrets.randbits(63)


def store(
    site: TaskSite, phase: int, call_list: CallList, changes: Changes, layouts: Layouts
) -> int:
    """Keep some calls' changes on this executor.

    Gives their size, which is negative if there was no room: `reduce` then repairs.
    """
    folder, packed = site.folder, packing.Packed((call_list, changes))
    single = len(call_list) == 1
    name = f"{call_list[0][1]}.{site.stage}.partial" if single else f"{fresh_id()}.fold"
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
        with contextlib.suppress(OSError, MemoryError):  # the partials stay as they are
            _fold(area, site.stage, layouts)
    return packed.size


def _fold(area: Path, stage: int, layouts: Layouts) -> None:
    with locked(area / "lock"):
        paths = sorted(area.glob(f"*.{stage}.partial"))[:FOLD]
        if len(paths) < FOLD:
            return
        total, call_list, folded = Total(layouts), dict[int, int](), []
        for path, (((partition, call),), changes) in _read(paths):
            if partition not in call_list:  # at most one of two calls for a partition is wanted
                call_list[partition] = call
                total.add(changes)
                folded.append(path)
        packing.Packed((tuple(call_list.items()), total.result())).save(area / f"{fresh_id()}.fold")
        for path in folded:
            path.unlink()


def _read(paths: Iterable[Path]) -> Iterator[tuple[Path, tuple[CallList, Changes]]]:
    for path in paths:
        try:
            yield path, packing.load(path)
        except (OSError, CacheError, pa.ArrowException) as error:
            # Arrow gives a failed mapping no errno.
            if isinstance(error, MemoryError) or os.strerror(errno.ENOMEM) in str(error):
                raise MemoryError(f"{path} cannot be mapped: {error}") from error
            continue  # deleted or damaged: its partitions count as lost


def choose(
    partials: Iterable[tuple[CallList, Changes]], wanted: Iterable[int]
) -> Iterator[tuple[CallList, Changes]]:
    """The partials that hold only wanted calls, and none that an earlier one holds."""
    left = set(wanted)
    for call_list, changes in partials:
        calls = {call for _, call in call_list}
        if calls <= left:
            left -= calls
            yield call_list, changes


@dataclass(frozen=True)
class Found:
    """The note of a `FetchPartials` task: the calls whose changes it returned."""

    executor: str
    calls: tuple[int, ...]


@dataclass(frozen=True)
class FetchPartials:
    """Work for every executor: merge the wanted partials of a phase. It deletes nothing."""

    phase: int
    wanted: ShippedData  # {executor: call ids}
    layouts: ShippedData
    shards: int

    def __call__(self, site: TaskSite) -> Records:
        layouts, wanted = self.layouts.open(), self.wanted.open().get(site.folder.executor, ())
        calls, changes = merged(site.folder.path(self.phase), set(wanted), layouts)
        note = Found(site.folder.executor, calls)
        return pieces.cut(fresh_id(), note, changes, layouts, self.shards)


def merged(area: Path, wanted: Set[int], layouts: Layouts) -> tuple[tuple[int, ...], Changes]:
    """Those of some calls that have partials in a folder, and the merge of their changes."""
    total, calls = Total(layouts), list[int]()
    if wanted and area.is_dir():
        with locked(area / "lock", shared=True):
            singles = (p for p in area.glob("*.partial") if int(p.name.split(".")[0]) in wanted)
            read = (partial for _, partial in _read([*area.glob("*.fold"), *singles]))
            for call_list, changes in choose(read, wanted):
                total.add(changes)
                calls += (call for _, call in call_list)
    return tuple(calls), total.result()


class Fetcher(Protocol):
    """What fetching and merging a phase's partials needs."""

    @property
    def layouts(self) -> Layouts:
        """Those of the resources that the phase may write."""

    def fetch(self, errand: Errand) -> None:
        """See `Cluster.fetch`."""

    def ask_for_partials(self, wanted: list[Receipt], attempt: int) -> Fetched:
        """Ask every executor once for these calls' partials. The notes are `Found`."""


@dataclass
class WantedPartials(Errand):
    """Adds the partials that can be reached to `total`, and takes their calls out of `wanted`."""

    fetcher: Fetcher
    wanted: dict[int | None, Receipt]
    total: Total

    def _unasked(self, met: Set[str]) -> list[Receipt]:
        return [call for call in self.wanted.values() if call.executor not in met]

    def is_done(self, met: Set[str]) -> bool:
        return not self._unasked(met)

    def gives_up(self, attempt: int, seconds: float, met: Set[str]) -> bool:
        """It goes on for about as long as computing the partitions again would take."""
        return attempt >= ROUNDS and seconds > sum(call.seconds for call in self._unasked(met))

    def ask(self, attempt: int, met: Set[str]) -> Answers:
        fetched = self.fetcher.ask_for_partials(self._unasked(met), attempt)
        notes: list[Found] = fetched.notes
        calls = [call for note in notes for call in note.calls]
        if len(set(calls)) < len(calls) or not self.wanted.keys() >= set(calls):
            return Answers()  # merged with something that must not count, so none of it is usable
        self.total.add(fetched.changes)
        for call in calls:
            del self.wanted[call]
        return Answers([note.executor for note in notes], fetched.executors or None)


def why_unreachable(call: Receipt) -> str:
    """Why a call's changes did not come."""
    if call.size == LOST:
        return "their files in the sharded table's folder are missing or damaged"
    if call.size < 0:
        return (
            f"executor {call.executor} could not store their state, for want of room or of "
            "spark.sparkflow.cache.allowPlainText"
        )
    return f"their state on executor {call.executor} is lost or out of reach"
