"""The body of a map task. Every engine runs this same code."""

from __future__ import annotations

import base64
import contextlib
import itertools
import json
import time
import zlib
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from sparkflow.cache.packing import Packed, pack
from sparkflow.phase import partials, pieces
from sparkflow.phase.inputs import batch_of, filler, in_blocks, joined
from sparkflow.phase.pieces import Changes, Layouts
from sparkflow.phase.receipts import Receipt
from sparkflow.phase.replica import Bound, Call, Mode, Place
from sparkflow.phase.step import Step
from sparkflow.values.index import WORD

INLINE_BYTES = 32 * 2**20  # per phase and action: receipts count against maxResultSize
REPAIRED = "sparkflow.repaired"  # a job's local property: see `repaired_text`


def repaired_text(partitions: dict[int, Iterable[int] | None]) -> str:
    """Tells tasks which partitions of which phases (None for all) made their shared writes."""
    listed = {phase: None if some is None else sorted(some) for phase, some in partitions.items()}
    return base64.b64encode(zlib.compress(json.dumps(listed).encode())).decode()


def digest_of(batch: Any) -> int:
    """The sum of the hashes of a pinned batch's rows."""
    return int(batch.column(batch.num_columns - 1).to_numpy().view(np.uint64).sum())


def _is_repair(place: Place, phase: int, partition: int) -> bool:
    text = place.property(REPAIRED)
    done = json.loads(zlib.decompress(base64.b64decode(text))).get(str(phase), ()) if text else ()
    return done is None or partition in done


@dataclass(frozen=True)
class MapTask:
    """Runs a step over a partition.

    Where the function may write, `phase` is set and the input has two more columns at the
    end: the partition's number, and a hash of each row.
    """

    bound: Bound
    step: Step
    order: tuple[int, ...] = ()  # output columns: n is the input's column n, and ~n output n
    phase: int | None = None
    inline_bytes: int = 0
    mode: Mode = Mode.WRITE

    def map(
        self, batches: Iterable[Any], place: Place, report: Callable[[Receipt], None] | None
    ) -> Iterator[Any]:
        """Yield the mapped batches, and report a receipt after the last."""
        with contextlib.closing(_Run(self, place)) as run:
            for batch in in_blocks(batches, self.step.block_size):
                columns, rows = run.apply(batch)
                chosen = [batch.column(n) if n >= 0 else columns[~n] for n in self.order]
                if rows:
                    yield batch_of(chosen or [filler(rows)])
            receipt = run.commit()
        if self.phase is not None and report is not None:
            report(receipt)

    def sample(self, batches: Iterable[Any], place: Place) -> Iterator[tuple[int, bytes]]:
        """Yield the types of the function's outputs. No write is kept."""
        if rows := list(in_blocks(batches, None)):
            with self.bound.open(place, Mode.PRIVATE) as call:
                found = self.step.sample(call, joined(rows))
            yield 0, pack(found)


@dataclass(frozen=True)
class Job:
    """What `reduce` asks for when it runs partitions itself. Receipts are then task output."""

    partitions: Sequence[int]
    hashed: frozenset[int] = frozenset()  # only hash these, without calling the function
    heavy: bool = False  # whether every partition is likely to leave a large partial
    shards: int = 0  # if not 0, the changes are task output too, in this many shards

    def run(
        self, task: MapTask, batches: Iterable[Any], place: Place
    ) -> Iterator[tuple[int, bytes]]:
        """Yield one partition's records. Here a task's place in its stage gives its partition."""
        partition = self.partitions[place.index]
        with contextlib.closing(_Run(task, place, partition)) as run:
            self._feed(run, task, batches, partition)
            receipt, changes = run.finish() if self.shards else (run.commit(), {})
        yield from pieces.cut(partials.fresh_id(), receipt, changes, run.layouts, self.shards or 1)

    def _feed(self, run: _Run, task: MapTask, batches: Iterable[Any], partition: int) -> None:
        for batch in in_blocks(batches, task.step.block_size):
            (run.count if partition in self.hashed else run.apply)(batch)

    def run_several(
        self, task: MapTask, batches: Iterable[Any], place: Place
    ) -> Iterator[tuple[int, bytes]]:
        """Run the partitions that one task reads in turn, and store one fold for them all.

        A row's partition column gives its place in `partitions`. Empty ones get no record.
        """
        receipts, layouts, ledger = [], dict[str, Any](), dict[Any, Any]()
        total = pieces.Total(layouts)
        for index, group in itertools.groupby(_split(batches), lambda pair: pair[0]):
            with contextlib.closing(_Run(task, place, self.partitions[index])) as run:
                self._feed(run, task, (batch for _, batch in group), self.partitions[index])
                receipt, changes = run.finish()
            receipts.append(receipt)
            if changes:
                layouts.update(run.layouts)
                total.add(changes)
                ledger[receipt.partition] = receipt.call
        calls = tuple(ledger.items())
        size = (
            partials.store(place, task.phase or 0, calls, total.result(), layouts) if calls else 0
        )
        for receipt in receipts:
            note = replace(receipt, size=size if receipt.partition in ledger else 0)
            yield from pieces.cut(partials.fresh_id(), note, {}, layouts, 1)


def _split(batches: Iterable[Any]) -> Iterator[tuple[int, Any]]:
    """Cut batches where their partition column changes, and give its value with each piece."""
    for batch in in_blocks(batches, None):
        numbers = batch.column(batch.num_columns - 2).to_numpy()
        cuts = [0, *(np.flatnonzero(np.diff(numbers)) + 1).tolist(), len(numbers)]
        for start, end in itertools.pairwise(cuts):
            yield int(numbers[start]), batch[start:end]


class _Run:
    """One call of the task function."""

    def __init__(self, task: MapTask, place: Place, partition: int | None = None) -> None:
        self._task, self._place, self._partition = task, place, partition
        self._stack = contextlib.ExitStack()
        self._call: Call | None = None
        self._rows = self._digest = 0
        self._started = time.monotonic()
        self.layouts: Layouts = {}

    def count(self, batch: Any) -> None:
        self._rows += batch.num_rows
        if self._task.phase is not None:
            if self._partition is None:
                self._partition = batch.column(batch.num_columns - 2)[0].as_py()
            self._digest = self._digest + digest_of(batch) & WORD

    def apply(self, batch: Any) -> tuple[list[Any], int]:
        self.count(batch)
        task, partition = self._task, self._partition or 0
        if self._call is None:
            repair = task.phase is not None and _is_repair(self._place, task.phase, partition)
            stamp = (task.phase or 0) << 32 | partition
            opened = task.bound.open(self._place, Mode.PRIVATE if repair else task.mode, stamp)
            self._call = self._stack.enter_context(opened)
            self.layouts = {name: copy.spec.layout for name, copy in self._call.copies.items()}
        return task.step.apply(self._call, batch)

    def finish(self) -> tuple[Receipt, Changes]:
        """The receipt, and the changes that it does not say where to find."""
        copies = self._call.copies if self._call else {}
        outcomes = {name: copy.finish(self._rows) for name, copy in copies.items()}
        changes = {name: got.changes for name, got in outcomes.items() if got.changes is not None}
        receipt = Receipt(
            phase=self._task.phase or 0,
            partition=self._partition,
            stage=self._place.stage,
            rows=self._rows,
            digest=self._digest,
            call=partials.fresh_id() if self._call else None,
            executor=self._place.folder.executor,
            written=pieces.written(changes),
            seconds=time.monotonic() - self._started,
            copies=tuple((name, copy) for name, got in outcomes.items() for copy in got.copies),
        )
        return receipt, changes

    def commit(self) -> Receipt:
        """Put the changes in the receipt if they are small, and else in a partial."""
        receipt, changes = self.finish()
        if not changes or self._task.phase is None:
            return receipt
        packed = Packed(changes)
        if packed.size <= self._task.inline_bytes:
            return replace(receipt, inline=packed.to_bytes())
        assert receipt.partition is not None and receipt.call is not None
        ledger = ((receipt.partition, receipt.call),)
        size = partials.store(self._place, receipt.phase, ledger, changes, self.layouts)
        return replace(receipt, size=size)

    def close(self) -> None:
        self._stack.close()
