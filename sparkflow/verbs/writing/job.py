"""Running a write's tasks until their files and their state stand for each input row once."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from sparkflow.arrays.keys.index import WORD
from sparkflow.commit.cover import TRIES
from sparkflow.commit.phase import Phase
from sparkflow.commit.pieces import Changes, written
from sparkflow.commit.witness import UnsureError, Witness
from sparkflow.commit.writing.changes import merged
from sparkflow.commit.writing.task import Piece, WriteTask
from sparkflow.errors import BadValueError, CheckError, IncompleteError
from sparkflow.files.outputs.runs import Run
from sparkflow.files.stores.locating import Location
from sparkflow.verbs import marks, sources
from sparkflow.verbs.writing.columns import Columns
from sparkflow.verbs.writing.maps import Maps
from sparkflow.verbs.writing.state import State


@dataclass(frozen=True)
class Work:
    """What a job has staged, and the changes of the calls that made those rows."""

    pieces: list[Piece]
    changes: dict[Phase, Changes]  # the earliest map first

    @property
    def read_rows(self) -> int:
        """How many input rows it read."""
        return sum(piece.read_rows for piece in self.pieces)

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
        self._behind = sorted(state.phases.difference(maps.phases), key=lambda phase: -phase.id)
        for phase in [*self._behind, *maps.phases]:
            marks.require_optimizers(phase)
        if may_skip:
            self._refuse_skipped(self._sure_writes())

    def run(self, run: Run) -> Work:
        """Stage the files. It raises if they cannot be published, whatever the check says."""
        work = self._clean_work(run)
        self._leave_for_reduce(work)
        self._state.require_none_cut_off()
        if self._may_skip:
            self._refuse_skipped((phase, written(own)) for phase, own in work.changes.items())
            self._refuse_skipped(self._sure_writes())
        if self._columns.shows_failures:
            self._require_a_success(work)
        return work

    def _clean_work(self, run: Run) -> Work:
        maps, quarantine, title = self._maps, self._columns.quarantine, f"write {self._place}"
        task = WriteTask(
            maps.chain,
            self._columns.rows.target(run.rows),
            quarantine.target(run.quarantined) if quarantine and run.quarantined else None,
            self._columns.errors,
            self._cluster.inline_bytes,
        )
        repeated = sources.repeated_phases(maps.source) if self._behind else set()
        for tries in range(1, TRIES + 1):
            witness, (frame, columns) = Witness(self._behind, repeated), maps.input
            pieces = frame.write(task, columns, title)
            for receipt in (receipt for piece in pieces.each for receipt in piece.shared):
                self._cluster.note_copies(receipt)
            try:
                changes = witness.changes()
                if pieces.is_whole():
                    changes |= self._own_changes(pieces.each, run)
                    return Work(pieces.each, dict(sorted(changes.items(), key=lambda p: p[0].id)))
                reason = "Spark ran an earlier stage again, and rows moved between partitions"
            except UnsureError as error:
                reason = str(error)
            if tries < TRIES:
                self._cluster.recomputing(title, len(pieces.each), None, reason)
        raise IncompleteError(
            f"nothing was written to {self._place}, because none of {TRIES} jobs finished "
            f"cleanly: {reason}"
        )

    def _own_changes(self, pieces: list[Piece], run: Run) -> dict[Phase, Changes]:
        layouts = {each.spec.id: each.spec.layout for each in self._maps.written}
        parcels = [piece.changes for piece in pieces if piece.changes is not None]
        found = merged(parcels, layouts, self._cluster, run.rows)
        return {phase: found.get(phase.id, {}) for phase in self._maps.phases}

    def _leave_for_reduce(self, work: Work) -> None:
        """The job's own maps sent no receipts, and `sf.reduce` may yet want their other writes."""
        content = work.read_rows, sum(piece.digest for piece in work.pieces) & WORD
        others = set(self._maps.written).difference(self._state.resources.values())
        for phase in self._maps.phases:
            if any(map(phase.is_waiting, others)):
                phase.adopt(dict(work.changes[phase]), content)

    def _sure_writes(self) -> Iterator[tuple[Phase, Iterable[str]]]:
        """The ids of the resources that each map has written to, or that its code shows it will."""
        for replay in self._maps.replays:
            if replay.phase is not None:
                yield replay.phase, sources.may_write(replay.function)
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
        rows = sum(file.rows for each in work.pieces for file in (*each.files, *each.quarantined))
        if rows and work.failed_rows == rows:
            failure = next(piece.failure for piece in work.pieces if piece.failed_rows)
            raise CheckError(
                f"every row failed ({rows:,} in all, the first with {failure}), so neither "
                f"{self._place} nor the state has changed; to see the error, map without "
                "on_error='column'"
            )
