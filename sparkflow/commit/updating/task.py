"""The body of an update's task."""

from __future__ import annotations

import contextlib
import secrets
from collections.abc import Mapping
from dataclasses import dataclass, field

import pyarrow as pa

from sparkflow.commit.pieces import Changes, written
from sparkflow.commit.receipts import Receipt
from sparkflow.commit.updating.changes import encoded
from sparkflow.commit.updating.inputs import Done, TaskInput
from sparkflow.commit.updating.pacing import Pacer
from sparkflow.commit.updating.progress import Progress
from sparkflow.commit.updating.saving import OpenPiece
from sparkflow.commit.updating.stretches import Stretches
from sparkflow.commit.writing.task import PROFILE, WriteTask
from sparkflow.errors import BadValueError, StorageError
from sparkflow.files.outputs.pieces import Recipe
from sparkflow.files.stores.locating import Location
from sparkflow.state.copies.access import ShippedData
from sparkflow.tasks.functions.site import Batches, TaskSite


@dataclass(frozen=True)
class UpdateTask:
    """Runs a chain of maps over a partition, and saves a piece after every so many `seconds`.

    To the functions each piece is a partition of its own, so that its changes are those of its
    rows alone.
    """

    write: WriteTask
    recipe: Recipe
    seconds: float
    sign: Location  # it appears once the commit that the pieces are for is made
    keywords: Mapping[str, str]  # of the state, by the id of the resource
    layouts: ShippedData  # by which its changes are stored, by keyword
    refusals: Mapping[tuple[int, str], str]  # of writes to others, by the phase and that id
    stretch_errors: tuple[int, ...]  # the places of errors whose rows are known to leave no write
    hides_successes: bool
    job: str = field(default_factory=lambda: secrets.token_hex(8))

    def __call__(self, source: TaskInput, site: TaskSite) -> Done:
        steps = [link.task.step for link in self.write.chain.links]
        pacer = Pacer(source.batches(), steps, self.seconds)
        stretches = Stretches(self.stretch_errors, site.lasting)
        progress = Progress(self.write.rows.staging.place, f"{self.job}-{site.index}.saved")
        done = Done([], exact=not progress.resume(pacer, source))
        while not pacer.is_over:
            self._require_wanted()
            self._save_next(source, pacer, stretches, site, progress, done)
            if not pacer.is_over:
                progress.mark(pacer.position)
        return done

    def _require_wanted(self) -> None:
        self.write.rows.staging.require_reach()
        if self.sign.size() is not None:
            raise StorageError(f"another writer has committed to {self.write.rows.staging.shown}")

    def _save_next(
        self,
        source: TaskInput,
        pacer: Pacer,
        stretches: Stretches,
        site: TaskSite,
        progress: Progress,
        done: Done,
    ) -> None:
        changes, chain = _Changes(self, done.receipts), self.write.chain
        chain = chain.salted(str(pacer.position)) if pacer.position else chain

        def note(batch: pa.RecordBatch, piece: OpenPiece) -> None:
            source.note(batch.num_rows, piece)
            piece.rows += batch.num_rows

        def fed() -> Batches:
            for batch in pacer.piece():
                if not self.stretch_errors:  # else each row gives one, which tells its piece
                    note(batch, main)
                yield batch

        with contextlib.ExitStack() as stack:
            main, failed = (OpenPiece(self.write, site.index, stack, progress) for _ in range(2))
            mapped = chain.run(fed(), site, changes.add, stack)
            for batch, in_stretch in stretches.parted(mapped):
                if batch.num_rows:
                    (piece := failed if in_stretch else main).write(batch)
                    if self.stretch_errors:
                        note(batch, piece)
            if pacer.is_over:
                source.end(main)
        for piece, own in ((main, changes.by_map), (failed, {})):
            if (profile := piece.profile()) is not None:
                own[len(chain.links)] = {PROFILE: profile}
            data = encoded(own, self.layouts.open()) if own else None
            done.pieces.extend(piece.save(self.recipe, data, hides_successes=self.hides_successes))


class _Changes:
    """What the maps wrote to the state during one piece."""

    def __init__(self, task: UpdateTask, receipts: list[Receipt]) -> None:
        self._task, self._receipts = task, receipts
        self._places = {link.task.phase: n for n, link in enumerate(task.write.chain.links)}
        self.by_map: dict[int, Changes] = {}

    def add(self, receipt: Receipt, changes: Changes) -> None:
        self._receipts.append(receipt)
        for id in written(changes):
            if (refusal := self._task.refusals.get((receipt.phase, id))) is not None:
                raise BadValueError(refusal)
            if (keyword := self._task.keywords.get(id)) is not None:
                self.by_map.setdefault(self._places[receipt.phase], {})[keyword] = changes[id]
