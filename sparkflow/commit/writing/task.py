"""The body of a writing task. Every engine runs this same code."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Protocol

import pyarrow as pa
import pyarrow.compute as pc

from sparkflow.commit.pieces import Changes
from sparkflow.commit.receipts import Receipt
from sparkflow.commit.writing.chain import Chain
from sparkflow.commit.writing.changes import ByPhase, Parcel, parcel
from sparkflow.files.outputs.data_file import DataFile
from sparkflow.files.outputs.runs import Staging
from sparkflow.files.parquet.format import Format
from sparkflow.files.parquet.writer import FileWriter
from sparkflow.tasks.functions.site import Batches, TaskSite

_SHARES = 8

PROFILE = "sparkflow.profile"  # stands for the rows' profile among the changes to resources

Sink = Callable[[pa.RecordBatch], None]


class Gatherer(Protocol):
    """Makes the profile of the rows that one piece keeps."""

    def add(self, batch: pa.RecordBatch) -> None: ...

    def result(self) -> object | None: ...


@dataclass
class Piece:
    """What one attempt at a task wrote. Its files and its changes count together, or not at all."""

    files: list[DataFile] = field(default_factory=list)
    quarantined: list[DataFile] = field(default_factory=list)
    changes: Parcel | None = None
    profile: Parcel | None = None
    read_rows: int = 0
    failed_rows: int = 0
    failure: str | None = None  # the type of the first row's fatal error
    has_success: bool = False  # whether some row has no fatal error
    receipts: list[Receipt] = field(default_factory=list)  # only for `Cluster.note`
    digest: int = 0  # of its input's rows, where the engine hashes them


@dataclass(frozen=True)
class Pieces:
    """The pieces of one job. `is_whole` tells whether they have each input row once."""

    each: list[Piece]
    is_whole: Callable[[], bool] = lambda: True


@dataclass(frozen=True)
class Target:
    """Where the columns at some places of the last map's rows go."""

    format: Format
    columns: tuple[int, ...]
    staging: Staging

    @contextlib.contextmanager
    def opened(self, task: int, files: list[DataFile], saved: str | None) -> Iterator[Sink]:
        """A function that writes rows. At the end their files are added to the list."""
        self.staging.require_reach()
        format = self.format.summed() if saved else self.format
        writer = FileWriter(format, self.staging.files(task, saved), self.staging.scratch())

        def write(batch: pa.RecordBatch) -> None:
            if batch.num_rows:
                writer.write(batch.select(self.columns))

        try:
            yield write
            files += writer.close()
        except BaseException:
            writer.abort()
            raise


@dataclass(frozen=True)
class WriteTask:
    """Runs a chain of maps over a partition, and writes their rows.

    `errors` are the places of the error columns, and `fatal` those of them that not every row may
    fail in. The results of all the tasks together carry about `inline_bytes` of changes at most,
    because they count against `maxResultSize`.
    """

    chain: Chain
    rows: Target
    quarantine: Target | None
    errors: tuple[int, ...]
    fatal: tuple[int, ...]
    inline_bytes: int
    gatherer: Callable[[], Gatherer] | None = None

    def run(self, batches: Batches, site: TaskSite) -> Piece:
        """Write one partition."""
        piece, changes = Piece(), ByPhase()
        gatherer = self.gatherer() if self.gatherer else None

        def read() -> Batches:
            for batch in batches:
                piece.read_rows += batch.num_rows
                yield batch

        def finished(receipt: Receipt, own: Changes) -> None:
            if own:
                changes[receipt.phase] = own
            piece.receipts.append(receipt)

        with contextlib.ExitStack() as stack:
            write = stack.enter_context(self.sink(piece, site.index, gatherer))
            for batch in self.chain.run(read(), site, finished, stack):
                write(batch)
        # Nobody knows how many tasks there are, so the shares fall with the task's number.
        share = self.inline_bytes // _SHARES // (site.index + _SHARES)
        if gatherer is not None and (profile := gatherer.result()) is not None:
            share //= 2
            piece.profile = parcel({0: {PROFILE: profile}}, self.rows.staging, share)
        if changes:
            piece.changes = parcel(changes, self.rows.staging, share)
        return piece

    @contextlib.contextmanager
    def sink(
        self, piece: Piece, task: int, gatherer: Gatherer | None, saved: str | None = None
    ) -> Iterator[Sink]:
        """A function that writes the last map's rows to a piece. `saved` is its id in an update."""
        with contextlib.ExitStack() as stack:
            keep = stack.enter_context(self.rows.opened(task, piece.files, saved))
            reject = self.quarantine and stack.enter_context(
                self.quarantine.opened(task, piece.quarantined, saved)
            )

            def write(batch: pa.RecordBatch) -> None:
                if (failed := self._failed(batch, piece)) is not None and reject:
                    reject(batch.filter(failed))
                    batch = batch.filter(pc.invert(failed))
                keep(batch)
                if gatherer is not None:
                    gatherer.add(batch.select(self.rows.columns))

            yield write

    def _failed(self, batch: pa.RecordBatch, piece: Piece) -> pa.Array | None:
        """Which rows have an error, if any has. They are counted in the piece."""
        if not piece.has_success and batch.num_rows:
            if (fatal := any_valid(batch, self.fatal)) is None or fatal.false_count:
                piece.has_success = True
            elif piece.failure is None:
                first = next(c[0] for c in map(batch.column, self.fatal) if c[0].is_valid)
                piece.failure = first["type"].as_py()
        if (failed := any_valid(batch, self.errors)) is not None:
            piece.failed_rows += failed.true_count
        return failed


def any_valid(batch: pa.RecordBatch, places: tuple[int, ...]) -> pa.Array | None:
    """Which rows have a value in any of some columns, if any row has."""
    valid = [c.is_valid() for c in map(batch.column, places) if c.null_count < len(c)]
    found: pa.Array | None = functools.reduce(pc.or_, valid) if valid else None
    return found
