"""One piece, from its first row to its record."""

from __future__ import annotations

import contextlib
import hashlib
import secrets
import zlib
from typing import BinaryIO

import pyarrow as pa

from sparkflow.commit.updating.progress import Progress
from sparkflow.commit.writing.task import Piece, Sink, WriteTask
from sparkflow.files.manifest import Fields
from sparkflow.files.outputs import names, records
from sparkflow.files.outputs.pieces import Recipe, SavedPiece
from sparkflow.files.stores.locating import Location


class OpenPiece:
    """Its files are opened as they are needed, and closed with the `stack`. Then call `save`."""

    def __init__(
        self, task: WriteTask, index: int, stack: contextlib.ExitStack, progress: Progress
    ) -> None:
        self._task, self._index, self._stack, self._progress = task, index, stack, progress
        self._staging, self._id = task.rows.staging, secrets.token_hex(8)
        self._made = Piece()
        self._gatherer = task.gatherer() if task.gatherer else None
        self._sink: Sink | None = None
        self._hashes: BinaryIO | None = None
        self._crc = 0
        self.rows = 0  # of the input
        self.sources: list[Fields] = []

    def _place(self, ending: str) -> Location:
        return self._staging.pieces / names.piece_name(self._staging.number, self._id, ending)

    def write(self, batch: pa.RecordBatch) -> None:
        """Take rows of the last map."""
        if self._sink is None:
            sink = self._task.sink(self._made, self._index, self._gatherer, self._id)
            self._sink = self._stack.enter_context(sink)
        self._sink(batch)

    def profile(self) -> object | None:
        """That of the rows that it keeps, if it has any and the write wants one."""
        return self._gatherer and self._gatherer.result()

    def add_hashes(self, hashes: memoryview) -> None:
        """Store the hashes of some of its input's rows."""
        place = self._place(names.HASHES)
        if self._hashes is None:
            self._hashes = self._stack.enter_context(place.writing())
        with place.doing("write"):
            self._hashes.write(hashes)
        self._crc = zlib.crc32(hashes, self._crc)
        self._progress.add_hashes(hashes)

    def save(
        self, recipe: Recipe, changes: pa.Buffer | None, *, hides_successes: bool
    ) -> list[SavedPiece]:
        """Make it durable, if it has any input. With `hides_successes` a call may give no row."""
        if not (self.rows or self.sources):
            return []
        if changes is not None:
            with self._place(names.CHANGES).writing() as file:
                file.write(changes)
        made = self._made
        succeeded = made.has_success or (hides_successes and made.failed_rows < self.rows)
        piece = SavedPiece(
            number=self._staging.number,
            id=self._id,
            recipe=recipe,
            rows=self.rows,
            failed_rows=made.failed_rows,
            failure=None if succeeded else made.failure,
            files=tuple(made.files),
            quarantined=tuple(made.quarantined),
            sources=tuple(self.sources),
            hashes=None if self._hashes is None else self._crc,
            changes=None
            if changes is None
            else (len(changes), hashlib.sha256(changes).hexdigest()),
        )
        records.write(self._staging.pieces, piece)
        return [piece]
