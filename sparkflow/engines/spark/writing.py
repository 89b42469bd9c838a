"""The job of `sf.write` on Spark.

Spark gives the driver the result of one attempt at each task, so rows and state always agree. But
if it ran an earlier stage again in the middle of the job, rows may have moved between partitions.
The rows that the JVM sends are therefore hashed, and in doubt compared with the whole input.
"""

from __future__ import annotations

import functools
from collections.abc import Callable
from dataclasses import dataclass
from typing import TypeVar

from pyspark import TaskContext
from pyspark.sql import DataFrame

from sparkflow.arrays.columns.batches import batch_of, wire_name
from sparkflow.arrays.keys.index import WORD
from sparkflow.commit.map_task import digest_of
from sparkflow.commit.traces import UnsureError
from sparkflow.commit.writing.task import Piece, Pieces, WriteTask
from sparkflow.engines.spark import chunks
from sparkflow.engines.spark.cluster import SparkCluster
from sparkflow.engines.spark.parquet.direct import Direct, Feed
from sparkflow.engines.spark.row_hash import column_sums, content_of, hash_by_column, row_hash
from sparkflow.files.cache.packing import pack, unpack
from sparkflow.tasks.functions.site import Batches, Records, TaskSite

T = TypeVar("T")

# Spark ends a job with these words, because it cannot take back the results that it has given.
_NO_ROLLBACK = "A shuffle map stage with indeterminate output was failed and retried"


@dataclass(frozen=True)
class Attempt:
    """The attempt at a task whose result the driver got."""

    stage: int
    serial: int  # among all the tasks of the application


# Whether a stage ran again in the query that collected a frame; None if that cannot be known.
Restarted = Callable[[DataFrame, list[Attempt]], bool | None]


def from_splits(
    cluster: SparkCluster, rows: Direct, columns: list[int], task: WriteTask, title: str
) -> Pieces:
    """Write rows that the workers make themselves, in a task for each split."""
    reader = rows.reader(columns, rows.delivery(reducing=not task.chain.links))
    feed = Feed(rows.numbers(), reader)
    with cluster.job(title):
        results = cluster.collect(*feed.into(functools.partial(_write, task)))
        return Pieces(list(map(unpack, results)))


def attempts(
    cluster: SparkCluster, rows: DataFrame, work: Callable[[Batches, TaskSite], T], title: str
) -> tuple[DataFrame, list[tuple[T, Attempt]]]:
    """Run one job. Gives its query, and the result of some work on each partition."""
    query = cluster.chunks(rows, functools.partial(_attempt, work))
    try:
        with cluster.job(title):
            return query, list(map(unpack, chunks.payloads(query.collect())))
    except Exception as error:
        if _NO_ROLLBACK not in str(error):
            raise
        raise UnsureError(
            "Spark lost a part of a shuffle that it cannot make again as it was; "
            "checkpoint() the input"
        ) from error


class JvmRows:
    """The rows of a frame whose columns have wire names and types, for each try of one write.

    `fresh` has the same rows, and runs all their shuffles anew. It takes over at the first doubt.
    """

    def __init__(self, cluster: SparkCluster, rows: DataFrame, fresh: DataFrame) -> None:
        self._cluster, self._rows, self._fresh = cluster, rows, fresh
        self._fields = rows.schema.fields
        self._hashes = row_hash(self._fields)

    def write(self, task: WriteTask, title: str, restarted: Restarted) -> Pieces:
        """Run one job."""
        hashed = self._rows.select("*", self._hashes.alias(wire_name(len(self._fields))))
        try:
            query, got = attempts(self._cluster, hashed, functools.partial(_hashed, task), title)
        except UnsureError:
            self._rows = self._fresh
            raise
        pieces = [piece for piece, _ in got]

        def is_whole() -> bool:
            if not got or (doubt := restarted(query, [attempt for _, attempt in got])) is False:
                return True
            self._rows = self._fresh
            read = sum(piece.read_rows for piece in pieces), sum(p.digest for p in pieces) & WORD
            with self._cluster.job("write: check the input"):
                if read == content_of(self._rows, self._hashes):
                    return True
                if doubt is None:
                    self._leave_out_unsteady_columns()
            return False

        return Pieces(pieces, is_whole)

    def _leave_out_unsteady_columns(self) -> None:
        """A column such as the time differs in each job, so the next try hashes only the others."""
        first, second = (column_sums(self._rows, self._fields) for _ in range(2))
        steady = [field for field, a, b in zip(self._fields, first, second, strict=True) if a == b]
        self._hashes = hash_by_column(steady)


def _write(task: WriteTask, batches: Batches, site: TaskSite) -> Records:
    yield 0, pack(task.run(batches, site))


def _hashed(task: WriteTask, batches: Batches, site: TaskSite) -> Piece:
    digests: list[int] = []

    def unhashed() -> Batches:
        for batch in batches:
            digests.append(digest_of(batch))
            yield batch_of(batch.columns[:-1])

    piece = task.run(unhashed(), site)
    piece.digest = sum(digests) & WORD
    return piece


def _attempt(work: Callable[[Batches, TaskSite], T], batches: Batches, site: TaskSite) -> Records:
    result, context = work(batches, site), TaskContext.get()
    assert context is not None
    yield 0, pack((result, Attempt(site.stage, context.taskAttemptId())))
