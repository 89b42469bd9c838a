"""The job of `sf.write` on Spark.

Spark gives the driver the result of one attempt at each task, so rows and state always agree. But
if it ran an earlier stage again in the middle of the job, rows may have moved between partitions.
The rows that the JVM sends are therefore hashed, and in doubt compared with the whole input.
"""

from __future__ import annotations

import functools
from collections.abc import Callable
from dataclasses import dataclass

from pyspark import TaskContext
from pyspark.sql import DataFrame

from sparkflow.arrays.columns.batches import batch_of, wire_name
from sparkflow.arrays.keys.index import WORD
from sparkflow.commit.map_task import digest_of
from sparkflow.commit.receipts import Content
from sparkflow.commit.writing.task import Piece, Pieces, WriteTask
from sparkflow.engines.spark.cluster import SparkCluster
from sparkflow.engines.spark.parquet.direct import Direct, Feed
from sparkflow.engines.spark.row_hash import content_of, row_hash
from sparkflow.files.cache.packing import pack, unpack
from sparkflow.tasks.functions.site import Batches, Records, TaskSite


@dataclass(frozen=True)
class Attempt:
    """The attempt at a task whose result the driver got."""

    stage: int
    serial: int  # among all the tasks of the application


# Whether the stage of some attempts was started more than once; None if that cannot be known.
Restarted = Callable[[list[Attempt]], bool | None]


def from_splits(
    cluster: SparkCluster, rows: Direct, columns: list[int], task: WriteTask, title: str
) -> Pieces:
    """Write rows that the workers make themselves, in a task for each split."""
    reader = rows.reader(columns, rows.delivery(reducing=not task.chain.links))
    feed = Feed(rows.numbers(), reader)
    with cluster.job(title):
        results = cluster.collect(*feed.into(functools.partial(_write, task)))
        return Pieces(list(map(unpack, results)))


def from_jvm(
    cluster: SparkCluster, rows: DataFrame, task: WriteTask, title: str, restarted: Restarted
) -> Pieces:
    """Write the rows of a frame whose columns have wire names and types."""
    hashes = row_hash(rows.schema.fields).alias(wire_name(len(rows.columns)))
    with cluster.job(title):
        results = cluster.collect(rows.select("*", hashes), functools.partial(_write_hashed, task))
        got: list[tuple[Piece, Attempt]] = list(map(unpack, results))
    pieces = [piece for piece, _ in got]

    def scan() -> Content:
        with cluster.job("write: check the input"):
            return content_of(rows, hashes)

    def is_whole() -> bool:
        if not got or (doubt := restarted([attempt for _, attempt in got])) is False:
            return True
        read = sum(piece.read_rows for piece in pieces), sum(p.digest for p in pieces) & WORD
        if read == (whole := scan()):
            return True
        if doubt or whole == (again := scan()):
            return False
        # An input that is never the same twice has at most its length to be checked against.
        return read[0] == whole[0] or whole[0] != again[0]

    return Pieces(pieces, is_whole)


def _write(task: WriteTask, batches: Batches, site: TaskSite) -> Records:
    yield 0, pack(task.run(batches, site))


def _write_hashed(task: WriteTask, batches: Batches, site: TaskSite) -> Records:
    digests: list[int] = []

    def unhashed() -> Batches:
        for batch in batches:
            digests.append(digest_of(batch))
            yield batch_of(batch.columns[:-1])

    piece, context = task.run(unhashed(), site), TaskContext.get()
    assert context is not None
    piece.digest = sum(digests) & WORD
    yield 0, pack((piece, Attempt(site.stage, context.taskAttemptId())))
