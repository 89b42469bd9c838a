"""An input that is known by the hashes of its rows, which the JVM joins to those of the pieces.

The driver gets only sums and the numbers of pieces, so its memory does not grow with the rows.
"""

from __future__ import annotations

import contextlib
import functools
import math
from collections.abc import Iterable
from dataclasses import dataclass

from pyspark.errors import PySparkException
from pyspark.sql import DataFrame
from pyspark.sql import functions as sql

from sparkflow.arrays.columns.batches import wire_name
from sparkflow.arrays.keys.index import WORD
from sparkflow.commit.receipts import Content
from sparkflow.commit.traces import UnsureError
from sparkflow.commit.updating.inputs import KNOWN, Done, Input, Pieces, Remainder, Work
from sparkflow.engines.spark import wire, writing
from sparkflow.engines.spark.frame import SparkFrame
from sparkflow.engines.spark.row_hash import lasting_hashes
from sparkflow.engines.spark.updating import hashes
from sparkflow.files.outputs import names
from sparkflow.files.outputs.pieces import HASH_BYTES
from sparkflow.files.stores.locating import Location

BY_ROWS = "by its rows"
_HASH = ["low", "high"]
_TASK_ROWS, _TASK_FILES = 2**22, 256  # of hashes
_ROUNDS = 8  # of choosing among pieces that overlap; whatever is still open then is done again
_OF_HASH = "partition by low, high"


@dataclass(frozen=True)
class _Balance:
    """`unequal` has each hash that the input `has` more or less often than pieces `hold` it."""

    unequal: DataFrame
    left: Content  # the rows that no piece holds
    surplus: int  # the rows that the pieces hold, and the input does not have
    absent: int  # those of them that have no equal row in the input
    is_partial: bool  # whether only some of a group of equal rows are left
    partitions: int  # of the input, as far as these hashes show


class RowInput(Input):
    """Some columns of a frame, whose rows are told apart by all their columns.

    A job has at most so many `tasks`, unless that is None.
    """

    def __init__(
        self, frame: SparkFrame, columns: list[int], folder: Location, title: str, tasks: int | None
    ) -> None:
        self._tasks = tasks
        self._frame, self._cluster, self._folder, self._title = frame, frame.cluster, folder, title
        places = range(len(frame.names))
        by_name = sorted(places, key=frame.names.__getitem__)
        described = ", ".join(f"{frame.names[n]!r} {frame.type_name(n)}" for n in by_name)
        self.identity = {KNOWN: BY_ROWS, "the input's columns": described}
        every = frame.outgoing(list(places))
        fields = every.schema.fields
        halves = lasting_hashes([fields[n] for n in by_name])
        chosen = wire.chosen(every, [*columns, *halves] if columns else [sql.lit(False), *halves])
        self._names = [*map(wire_name, range(len(columns) or 1)), *_HASH]
        self._rows = chosen.toDF(*self._names)
        self._held = contextlib.ExitStack()  # the frames that are in Spark's cache
        self._balances: dict[frozenset[str], _Balance] = {}

    @functools.cached_property
    def _cores(self) -> int:
        return self._cluster.cores(self._frame.source.sparkSession)

    def _compared(self, pieces: Pieces) -> DataFrame:
        """A row for each row of the pieces and of the input, whose `piece` is negative."""
        files = [(p.name(names.HASHES), p.rows * HASH_BYTES, p.hashes) for p in pieces]
        body = hashes.Claims(self._folder, self._cluster.shipper.ship(files, "the list of pieces"))
        self._held.callback(id, body)  # what is shipped lasts only as long as it is held
        tasks = max(self._cores, sum(piece.rows for piece in pieces) // _TASK_ROWS)
        readers = min(max(tasks, len(files) // _TASK_FILES), len(files))
        numbers = self._frame.source.sparkSession.range(len(files), numPartitions=readers)
        claims = self._cluster.apply(numbers, body, hashes.SCHEMA, "sparkflow")
        own = self._rows.selectExpr(*_HASH, "-1 - spark_partition_id() piece")
        return own.union(claims).repartition(tasks, "low")

    def _cached(self, frame: DataFrame) -> DataFrame:
        with contextlib.suppress(PySparkException):  # some Spark Connect services have no cache
            self._cluster.persist(frame)
            self._held.callback(lambda: self._cluster.alive and frame.unpersist())
        return frame

    def _balance(self, pieces: Pieces) -> _Balance:
        if (key := frozenset(piece.id for piece in pieces)) not in self._balances:
            sums = "count_if(piece < 0) has", "count_if(piece >= 0) hold", "-min(piece) partitions"
            totals = self._compared(pieces).groupBy(*_HASH).agg(*map(sql.expr, sums))
            unequal = self._cached(totals.where("has != hold"))
            summary = unequal.selectExpr(
                "sum(greatest(has - hold, 0))",
                "sum(cast(low as decimal(20)) * cast(greatest(has - hold, 0) as decimal(17)))",
                "sum(greatest(hold - has, 0))",
                "sum(if(has = 0, hold, 0))",
                "count_if(has > hold and hold > 0)",
                "max(partitions)",
            )
            with self._cluster.job("write: compare the input with the saved work"):
                rows, digest, surplus, absent, partial, parts = (
                    int(cell or 0) for cell in summary.collect()[0]
                )
            left = rows, digest & WORD
            self._balances[key] = _Balance(unequal, left, surplus, absent, partial > 0, parts)
        return self._balances[key]

    def unfit(self, counted: Pieces, candidates: Pieces) -> set[str]:
        pieces = [*counted, *candidates]
        if not (candidates and self._balance(pieces).surplus):
            return set()
        shares = self._compared(pieces).groupBy(*_HASH, "piece").agg(sql.expr("count(1) n"))
        has, hold = (f"sum(if(piece {side} 0, n, 0)) over ({_OF_HASH})" for side in ("<", ">="))
        totals = shares.selectExpr("*", f"{has} has", f"{hold} hold")
        contested = self._cached(totals.where("piece >= 0 and hold > has"))
        undecided, unfit = set(range(len(counted), len(pieces))), set[int]()
        for _ in range(_ROUNDS):
            if undecided:
                doubtful, impossible = self._doubts(contested, undecided, unfit)
                undecided, unfit = doubtful - impossible, unfit | impossible
        return {pieces[number].id for number in unfit | undecided}

    def _doubts(
        self, contested: DataFrame, undecided: set[int], unfit: set[int]
    ) -> tuple[set[int], set[int]]:
        """The undecided pieces that are unfit if all before them count, and if none does."""
        live = contested.where(f"not {_among(unfit)}").selectExpr("*", f"{_among(undecided)} open")
        sure = f"sum(if(open, 0, n)) over ({_OF_HASH}) sure"
        so_far = f"sum(if(open, n, 0)) over ({_OF_HASH} order by piece) so_far"
        over = live.selectExpr("*", sure, so_far).where("open and sure + so_far > has")
        with self._cluster.job("write: choose among the saved pieces"):
            found = over.groupBy("piece").agg(sql.expr("any(sure + n > has)")).collect()
        return {piece for piece, _ in found}, {piece for piece, alone in found if alone}

    def gone(self, pieces: Pieces, *, overlapping: bool) -> str | None:
        balance = self._balance(pieces)
        if not (rows := balance.absent if overlapping else balance.surplus):
            return None
        return (
            f"{rows:,} row{'s' * (rows > 1)} (a row counts as gone if any of its values differs, "
            "so leave out columns such as the current time)"
        )

    def remainder(self, counted: Pieces) -> Remainder:
        if not counted:
            return Remainder(0, None, functools.partial(self._run, self._rows, None))
        balance = self._balance(counted)
        done, left = sum(piece.rows for piece in counted) - balance.surplus, balance.left[0]
        if not left:
            return Remainder(done, 0, None)
        wanted = balance.unequal.where("has > hold").selectExpr(*_HASH, "has - hold wanted")
        if balance.is_partial:
            place = f"row_number() over ({_OF_HASH} order by wanted) place"
            rows = self._rows.join(wanted, _HASH).selectExpr("*", place).where("place <= wanted")
        else:
            rows = self._rows.join(wanted, _HASH, "left_semi")
        # New rows often stand together, where one task would have to do them all.
        tasks = min(max(self._cores, math.ceil(balance.partitions * left / (left + done))), left)
        spread = rows.selectExpr(*self._names).repartition(tasks)
        return Remainder(done, left, functools.partial(self._run, spread, balance.left))

    def _run(self, rows: DataFrame, expected: Content | None, work: Work) -> Done:
        body = functools.partial(hashes.worked, work)
        rows = rows if self._tasks is None else rows.coalesce(self._tasks)
        try:
            query, got = writing.attempts(self._cluster, rows, body, self._title)
        except UnsureError:
            return Done([], exact=False)
        finally:
            self.close()
        if expected is None:
            exact = not got or self._frame.restarted(query, [at for _, at in got]) is False
        else:
            read = [content for (_, content), _ in got]
            exact = expected == (sum(n for n, _ in read), sum(sums for _, sums in read) & WORD)
        return Done.of([done for (done, _), _ in got], exact=exact)

    def close(self) -> None:
        self._balances.clear()
        self._held.close()


def _among(pieces: Iterable[int]) -> str:
    return f"(piece in ({', '.join(map(str, [-1, *pieces]))}))"
