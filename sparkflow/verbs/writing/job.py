"""Running a write's tasks until their files and their state stand for each input row once."""

from __future__ import annotations

import functools
import posixpath
import weakref
from collections.abc import Iterable, Iterator

from sparkflow.arrays.keys.index import WORD
from sparkflow.commit.cluster import Cluster
from sparkflow.commit.cover import TRIES
from sparkflow.commit.phase import Phase
from sparkflow.commit.pieces import Changes, written
from sparkflow.commit.receipts import Content
from sparkflow.commit.witness import UnsureError, Witness
from sparkflow.commit.writing.changes import merged
from sparkflow.commit.writing.task import PROFILE, Piece, Pieces, WriteTask
from sparkflow.errors import BadValueError, CheckError, IncompleteError
from sparkflow.files.outputs.runs import Run, Staging
from sparkflow.files.stores.locating import Location
from sparkflow.profiles.outputs import ProfileLayout
from sparkflow.verbs import marks, sources
from sparkflow.verbs.writing.columns import Columns
from sparkflow.verbs.writing.maps import Maps
from sparkflow.verbs.writing.publishing import Work
from sparkflow.verbs.writing.state import State

_reached = weakref.WeakKeyDictionary[Cluster, set[str]]()  # the parents of folders that tasks saw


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
        require_reach(self._maps, run)
        pieces, changes = self._clean_work(run)
        read_rows = self._maps.read_rows or sum(piece.read_rows for piece in pieces)
        self._leave_for_reduce(changes, (read_rows, sum(p.digest for p in pieces) & WORD))
        self._state.require_none_cut_off()
        if self._may_skip:
            self._refuse_skipped((phase, written(own)) for phase, own in changes.items())
            self._refuse_skipped(self._sure_writes())
        self._require_a_success(pieces, read_rows)
        profiles = [piece.profile for piece in pieces if piece.profile is not None]
        added = merged(profiles, {PROFILE: ProfileLayout()}, self._cluster, run.rows).get(0, {})
        return Work(pieces, list(changes.values()), read_rows, added_profile=added.get(PROFILE))

    def _clean_work(self, run: Run) -> tuple[list[Piece], dict[Phase, Changes]]:
        maps, title = self._maps, f"write {self._place}"
        task = task_of(maps, self._columns, run)
        repeated = sources.repeated_phases(maps.source) if self._behind else set()
        for tries in range(1, TRIES + 1):
            witness, (frame, columns) = Witness(self._behind, repeated), maps.input
            pieces = Pieces([])
            try:
                pieces = frame.write(task, columns, title)
                for receipt in (receipt for piece in pieces.each for receipt in piece.receipts):
                    self._cluster.note(receipt)
                changes = witness.changes()
                if pieces.is_whole():
                    return pieces.each, self._merged(pieces.each, changes | self._kept, run)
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

    def _merged(
        self, pieces: list[Piece], behind: dict[Phase, Changes], run: Run
    ) -> dict[Phase, Changes]:
        """The changes of every map, the earliest first."""
        layouts = {each.spec.id: each.spec.layout for each in self._maps.written}
        parcels = [piece.changes for piece in pieces if piece.changes is not None]
        found = merged(parcels, layouts, self._cluster, run.rows)
        changes = behind | {phase: found.get(phase.id, {}) for phase in self._maps.phases}
        return dict(sorted(changes.items(), key=lambda pair: pair[0].id))

    def _leave_for_reduce(self, changes: dict[Phase, Changes], content: Content) -> None:
        """The job's own maps sent no receipts, and `sf.reduce` may yet want their other writes.

        It collects a chain as a whole, so every link has to be spared a second run.
        """
        stored, phases = set(self._state.resources.values()), self._maps.phases
        links = (link for phase in phases[-1:] for link in phase.chain())
        if any(link.is_waiting(other) for link in links for other in set(link.resources) - stored):
            for phase in phases:
                phase.adopt(dict(changes[phase]), content)

    def _sure_writes(self) -> Iterator[tuple[Phase, Iterable[str]]]:
        """The ids of the resources that each map has written to, or that its code shows it will."""
        for replay in self._maps.replays:
            if replay.phase is not None:
                yield replay.phase, replay.writes
        for found in self._maps.source.maps():
            yield from ((phase, phase.log.written()) for phase in found.phase.chain())

    def _refuse_skipped(self, writes: Iterable[tuple[Phase, Iterable[str]]]) -> None:
        for phase, ids in writes:
            for id, refusal in self._state.refusals(phase).items():
                if id in ids:
                    raise BadValueError(refusal)

    def _require_a_success(self, pieces: list[Piece], read_rows: int) -> None:
        rows, hidden = sum(piece.failed_rows for piece in pieces), self._columns.hide_successes
        if any(piece.has_success for piece in pieces) or (hidden and rows < read_rows):
            return
        if rows:
            failure = next((piece.failure for piece in pieces if piece.failure), None)
            raise all_failed(rows, failure, self._place)


def task_of(maps: Maps, columns: Columns, run: Run) -> WriteTask:
    """What the tasks of a run do."""
    quarantine = columns.quarantine
    return WriteTask(
        maps.chain,
        columns.rows.target(run.rows),
        quarantine.target(run.quarantined) if quarantine and run.quarantined else None,
        columns.errors,
        columns.fatal,
        maps.source.cluster.inline_bytes,
        columns.profile.gatherer if columns.profile else None,
    )


def all_failed(rows: int, failure: str | None, place: Location) -> CheckError:
    """The error of a write that has nothing but failed rows to add."""
    return CheckError(
        f"every row failed ({rows:,} in all, the first with {failure}), so neither {place} nor "
        "the state has changed; to see the error, map without on_error='column'"
    )


def require_reach(maps: Maps, run: Run) -> None:
    """Each task looks for its folders, but by then a shuffle or a map may have run for long."""
    stagings, cluster = [run.rows, *filter(None, [run.quarantined])], maps.source.cluster
    parents = {posixpath.dirname(staging.shown) for staging in stagings}
    reached = _reached.setdefault(cluster, set())
    if not (maps.reads_files or reached >= parents):
        cluster.spread(functools.partial(_look, stagings), 1, "write: find the folder")
        reached |= parents


def _look(stagings: list[Staging], task: int) -> None:
    for staging in stagings:
        staging.require_reach()
