"""In a task: receipts leave as one last row, the *trailer*, in a column that users never see.

A trailer also says which rows of the first map's input the task read. A map that is applied
directly to another takes that from the trailer that it is sent, and passes the receipts on.
"""

from __future__ import annotations

import base64
import enum
import hashlib
import itertools
import pickle
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, replace

import numpy as np
import pyarrow as pa
from pyspark import TaskContext

from sparkflow.arrays.columns.batches import batch_of, in_blocks
from sparkflow.arrays.keys.index import WORD
from sparkflow.commit import pieces
from sparkflow.commit.actions import TALLIED
from sparkflow.commit.map_task import MapTask
from sparkflow.commit.partials import fresh_id
from sparkflow.commit.receipts import Receipt
from sparkflow.engines.private import members
from sparkflow.tasks.functions.site import Batches, Body, Records, TaskSite

_SHARES = 8

_reported: list[Receipt] = []  # a Python worker has one task at a time


def report(receipt: Receipt) -> None:
    """Put a receipt in the running task's trailer."""
    _reported.append(receipt)


def split_hash(number: int) -> int:
    """What a split adds to the summed hash, where it stands for all its rows."""
    return int.from_bytes(hashlib.sha256(b"%d" % number).digest()[:8], "little")


def variant_of(call: Receipt) -> int:
    """What a chained map was given, and failed on, where its receipt has the first map's input."""
    return sum(call.outcome) & WORD


class Input(enum.Enum):
    """What the JVM sends a task."""

    ROWS = enum.auto()  # columns, a hash for each later map, the partition, and this map's hash
    MAPPED = enum.auto()  # columns, the earlier map's trailer, the partition, and this map's hash
    SPLITS = enum.auto()  # the numbers of splits


@dataclass
class Trailer:
    """`digests` has one for each map still to come, since each depends on other columns."""

    digests: list[int]
    rows: int = 0
    receipts: list[Receipt] = field(default_factory=list)
    sent: int = 0  # the rows of the task's output, with this one
    operation: str | None = None  # the request that the task ran for
    task: tuple[int, int] = (0, 0)  # as in a receipt
    retries: int = 0  # of the task, before this attempt

    def text(self) -> str:
        """As one word, since Spark 4.0 cannot send a list as a metric. SQL can read its tally."""
        digest = self.receipts[-1].digest % TALLIED if self.receipts else 0
        return f"{self.rows},{digest},{base64.b64encode(pickle.dumps(self)).decode()}"

    @staticmethod
    def of(text: str) -> Trailer:
        """The trailer that gave this text."""
        trailer: Trailer = pickle.loads(base64.b64decode(text.rpartition(",")[2]))
        return trailer

    def read(self, kind: Input, batches: Batches) -> Iterator[pa.RecordBatch]:
        """Tally a task's input, and yield it without the trailer that it may end in."""
        _reported.clear()  # of a task that failed
        for batch in in_blocks(batches, None):
            if kind is not Input.MAPPED:
                self._count(kind, batch)
            elif (last := batch.column(batch.num_columns - 3)[-1]).is_valid:
                vars(self).update(vars(Trailer.of(last.as_py())))
                batch = batch[:-1]
            yield batch

    def _count(self, kind: Input, batch: pa.RecordBatch) -> None:
        if kind is Input.SPLITS:
            sums = [sum(map(split_hash, batch.column(0).to_pylist()))] * len(self.digests)
        else:
            hashes = [batch.columns[-1], *batch.columns[-1 - len(self.digests) : -2]]
            sums = [int(column.to_numpy().view(np.uint64).sum()) for column in hashes]
        self.rows += batch.num_rows
        self.digests = [a + b & WORD for a, b in zip(self.digests, sums, strict=True)]

    def close(self, reported: Iterable[Receipt]) -> None:
        """Take on receipts, which then speak of the first map's input."""
        context = TaskContext.get()
        assert context is not None
        self.task = context.partitionId(), context.taskAttemptId()
        self.retries = context.attemptNumber()
        self.operation = members.operation_of(context)
        first = {"rows": self.rows, "digest": self.digests.pop(0), "task": self.task}
        self.receipts += [replace(r, variant=variant_of(r), **first) for r in reported]  # type: ignore[arg-type]
        _reported.clear()


def mapping(task: MapTask, batches: Batches, site: TaskSite) -> Iterator[pa.RecordBatch]:
    """Run a map whose `inline_bytes` are for all its partitions, however many there are.

    The shares fall with the partition's number, so changes of any one size fit the whole.
    """
    batches = iter(batches)
    first = list(itertools.islice(batches, 1))
    # Spark numbers every partition of a local relation 0, and every task after `coalesce(1)`.
    number = max([site.index, *(b.columns[-2][0].as_py() for b in first if b.num_rows)])
    task = replace(task, inline_bytes=task.inline_bytes // (number + _SHARES))
    return task.map(itertools.chain(first, batches), site, report, number)


def trailed(
    kind: Input,
    maps: int,
    body: Body,
    fillers: list[int | pa.Array],
    batches: Batches,
    site: TaskSite,
) -> Iterator[pa.RecordBatch]:
    """A body's batches with one more column, which is null in all but the trailer.

    `maps` counts this one and the later ones. The other columns may not be nullable, so in the
    trailer they repeat the last row. Without one, each has a filler: a value, or an input's place.
    """
    trailer, others = Trailer([0] * maps), list[pa.Array]()

    def noting() -> Iterator[pa.RecordBatch]:
        for batch in in_blocks(batches, None):
            if not others:
                others[:] = [batch.column(f)[:1] if isinstance(f, int) else f for f in fillers]
            yield batch

    sent = 1
    for batch in body(trailer.read(kind, noting()), site):
        sent += batch.num_rows
        others[:] = batch[-1:].columns
        yield batch_of([*batch.columns, pa.nulls(batch.num_rows, pa.string())])
    trailer.close(_reported)
    trailer.sent = sent
    # No client hears from a stream's task, and Spark would log its receipts with the progress.
    if trailer.rows and not site.property("sql.streaming.queryId"):
        yield batch_of([*others, pa.array([trailer.text()])])


def recorded(
    kind: Input, phase: int, body: Body, shards: int, batches: Batches, site: TaskSite
) -> Records:
    """The records of a job of `reduce`'s own, and one more whose note is the trailer."""
    trailer = Trailer([0])
    yield from body(trailer.read(kind, batches), site)
    trailer.close([*_reported, Receipt(phase, site.index, site.stage)])
    yield from pieces.cut(fresh_id(), trailer, {}, {}, shards)
