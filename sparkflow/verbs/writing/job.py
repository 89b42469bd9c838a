"""Running a write's tasks until their files and their state stand for each input row once."""

from __future__ import annotations

import functools
import posixpath
import weakref
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from sparkflow.arrays.keys.index import WORD
from sparkflow.commit.cluster import Cluster
from sparkflow.commit.cover import TRIES
from sparkflow.commit.phase import Phase
from sparkflow.commit.pieces import Changes, written
from sparkflow.commit.witness import UnsureError, Witness
from sparkflow.commit.writing.changes import merged
from sparkflow.commit.writing.task import Piece, Pieces, WriteTask
from sparkflow.errors import BadValueError, CheckError, IncompleteError
from sparkflow.files.outputs.runs import Run, Staging
from sparkflow.files.stores.locating import Location
from sparkflow.verbs import marks, sources
from sparkflow.verbs.writing.columns import Columns
from sparkflow.verbs.writing.maps import Maps
from sparkflow.verbs.writing.state import State

_reached = weakref.WeakKeyDictionary[Cluster, set[str]]()  # the parents of folders that tasks saw


@dataclass(frozen=True)
class Work:
    """What a job has staged, and the changes of the calls that made those rows."""

    pieces: list[Piece]
    changes: dict[Phase, Changes]  # the earliest map first
    read_rows: int  # of the input

    @property
    def failed_rows(self) -> int:
        """How many of its rows have an error."""
        return sum(piece.failed_rows for piece in self.pieces)


class Job:
    """The job of one write. With `may_skip`, running the same write again will not run it."""

    def __init__(
        self, maps: Maps, columns: Columns, state: State, place: Location, *, may_skip: bool
    ) -> None:
        self._maps, self._columns, self._state = maps, columns, state
        self._place, self._may_skip, self._cluster = place, may_skip, maps.source.cluster
        behind = sorted(state.phases.difference(maps.phases), key=lambda phase: -phase.id)
        self._kept = {phase: kept for phase in behind if (kept := self._kept_by(phase)) is not None}
        self._behind = [phase for phase in behind if phase not in self._kept]
        for phase in [*behind, *maps.phases]:
            marks.require_optimizers(phase)
        if may_skip:
            self._refuse_skipped(self._sure_writes())

    def _kept_by(self, phase: Phase) -> Changes | None:
        """In process a map runs once, so what a `reduce` of other resources left fits its rows."""
        held = [each for each in self._state.resources.values() if each in phase.resources]
        if phase.cluster.lazy or phase.changes is None or not all(map(phase.is_waiting, held)):
            return None
        return dict(phase.changes)

    def run(self, run: Run) -> Work:
        """Stage the files. It raises if they cannot be published, whatever the check says."""
        self._require_reach(run)
        work = self._clean_work(run)
        self._leave_for_reduce(work)
        self._state.require_none_cut_off()
        if self._may_skip:
            self._refuse_skipped((phase, written(own)) for phase, own in work.changes.items())
            self._refuse_skipped(self._sure_writes())
        self._require_a_success(work)
        return work

    def _require_reach(self, run: Run) -> None:
        """Each task looks for its folders, but by then a shuffle or a map may have run for long."""
        stagings = [run.rows, *filter(None, [run.quarantined])]
        parents = {posixpath.dirname(staging.shown) for staging in stagings}
        reached = _reached.setdefault(self._cluster, set())
        if not (self._maps.reads_files or reached >= parents):
            self._cluster.spread(functools.partial(_look, stagings), 1, "write: find the folder")
            reached |= parents

    def _clean_work(self, run: Run) -> Work:
        maps, quarantine, title = self._maps, self._columns.quarantine, f"write {self._place}"
        task = WriteTask(
            maps.chain,
            self._columns.rows.target(run.rows),
            quarantine.target(run.quarantined) if quarantine and run.quarantined else None,
            self._columns.errors,
            self._columns.fatal,
            self._cluster.inline_bytes,
        )
        repeated = sources.repeated_phases(maps.source) if self._behind else set()
        for tries in range(1, TRIES + 1):
            witness, (frame, columns) = Witness(self._behind, repeated), maps.input
            pieces = Pieces([])
            try:
                pieces = frame.write(task, columns, title)
                for receipt in (receipt for piece in pieces.each for receipt in piece.shared):
                    self._cluster.note_copies(receipt)
                changes = witness.changes()
                if pieces.is_whole():
                    return self._work(pieces.each, changes | self._kept, run)
                reason = (
                    "the tasks did not read each row of the input once, as happens when Spark runs "
                    "an earlier stage again, or when a filter is random; checkpoint() the input"
                )
            except UnsureError as error:
                reason = str(error)
            if tries < TRIES:
                self._cluster.recomputing(title, len(pieces.each), None, reason)
        raise IncompleteError(
            f"nothing was written to {self._place}, because none of {TRIES} jobs finished "
            f"cleanly: {reason}"
        )

    def _work(self, pieces: list[Piece], behind: dict[Phase, Changes], run: Run) -> Work:
        layouts = {each.spec.id: each.spec.layout for each in self._maps.written}
        parcels = [piece.changes for piece in pieces if piece.changes is not None]
        found = merged(parcels, layouts, self._cluster, run.rows)
        changes = behind | {phase: found.get(phase.id, {}) for phase in self._maps.phases}
        read_rows = self._maps.read_rows or sum(piece.read_rows for piece in pieces)
        return Work(pieces, dict(sorted(changes.items(), key=lambda p: p[0].id)), read_rows)

    def _leave_for_reduce(self, work: Work) -> None:
        """The job's own maps sent no receipts, and `sf.reduce` may yet want their other writes.

        It collects a chain as a whole, so every link has to be spared a second run.
        """
        content = work.read_rows, sum(piece.digest for piece in work.pieces) & WORD
        stored, phases = set(self._state.resources.values()), self._maps.phases
        links = (link for phase in phases[-1:] for link in phase.chain())
        if any(link.is_waiting(other) for link in links for other in set(link.resources) - stored):
            for phase in phases:
                phase.adopt(dict(work.changes[phase]), content)

    def _sure_writes(self) -> Iterator[tuple[Phase, Iterable[str]]]:
        """The ids of the resources that each map has written to, or that its code shows it will."""
        for replay in self._maps.replays:
            if replay.phase is not None:
                yield replay.phase, replay.writes
        for found in self._maps.source.maps():
            yield from ((phase, phase.log.written()) for phase in found.phase.chain())

    def _refuse_skipped(self, writes: Iterable[tuple[Phase, Iterable[str]]]) -> None:
        for phase, ids in writes:
            for resource in set(phase.resources).difference(self._state.resources.values()):
                spec = resource.spec
                if spec.id in ids and spec.scope == "partition" and phase.is_waiting(resource):
                    raise BadValueError(
                        f"{phase.task.step.what} writes to {spec.what}, which is not in state. A "
                        "batch that the output has is skipped with no call, so those writes would "
                        "be missed; put it in state, or call sf.reduce on it before the write"
                    )

    def _require_a_success(self, work: Work) -> None:
        rows, hidden = work.failed_rows, self._columns.hide_successes
        if any(piece.has_success for piece in work.pieces) or (hidden and rows < work.read_rows):
            return
        if rows:
            failure = next((piece.failure for piece in work.pieces if piece.failure), None)
            raise CheckError(
                f"every row failed ({rows:,} in all, the first with {failure}), so neither "
                f"{self._place} nor the state has changed; to see the error, map without "
                "on_error='column'"
            )


def _look(stagings: list[Staging], task: int) -> None:
    for staging in stagings:
        staging.require_reach()
