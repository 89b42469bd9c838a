"""The body of a map task. Every engine runs this same code."""

from __future__ import annotations

import base64
import contextlib
import itertools
import json
import time
import zlib
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pyarrow as pa

from sparkflow.arrays.arithmetic import Array
from sparkflow.arrays.columns.batches import batch_of, filler, in_blocks
from sparkflow.arrays.columns.checksum import checksum
from sparkflow.arrays.keys.index import WORD, mix
from sparkflow.commit import partials, pieces
from sparkflow.commit.pieces import Changes, Layouts
from sparkflow.commit.receipts import Receipt
from sparkflow.files.cache.packing import Packed, pack
from sparkflow.state.copies.access import Access
from sparkflow.state.copies.outputs import after_writes
from sparkflow.state.protocols import Layout
from sparkflow.tasks.functions.binding import Bound, Call, Mode
from sparkflow.tasks.functions.budget import ErrorBudget
from sparkflow.tasks.functions.faults import located
from sparkflow.tasks.functions.handover import Handover
from sparkflow.tasks.functions.meter import Account, Meter
from sparkflow.tasks.functions.site import Batches, Records, TaskSite
from sparkflow.tasks.functions.undo import Undo
from sparkflow.tasks.maps.step import Part, Step

INLINE_BYTES = 32 * 2**20  # per phase and action: receipts count against maxResultSize
REPAIRED = "sparkflow.repaired"  # a job's local property: see `repaired_text`
OWN = "sparkflow.own"  # another, which the jobs of `reduce` have
_LOW_HALF = np.uint64(2**32 - 1)  # of a row's hash, which depends on nothing but that row

Report = Callable[[Receipt], None] | None
Finished = Callable[[Receipt, Changes], None]


def repaired_text(partitions: dict[int, Iterable[int] | None]) -> str:
    """Tells tasks which partitions of which phases (None for all) made their shared writes."""
    listed = {phase: None if some is None else sorted(some) for phase, some in partitions.items()}
    return base64.b64encode(zlib.compress(json.dumps(listed).encode())).decode()


def digest_of(batch: pa.RecordBatch) -> int:
    """The sum of the hashes of a pinned batch's rows."""
    return int(_hashes(batch).sum())


def _hashes(batch: pa.RecordBatch) -> Array:
    return batch.column(batch.num_columns - 1).to_numpy().view(np.uint64)  # type: ignore[no-any-return]


def _stream(first: pa.RecordBatch) -> int:
    """Which random numbers a partition gets. A local relation's ids run on across partitions."""
    partition, row = divmod(int(first.column(first.num_columns - 1)[0].as_py()), 2**33)
    return -row or partition


def _is_repair(site: TaskSite, phase: int, partition: int) -> bool:
    text = site.property(REPAIRED)
    done = json.loads(zlib.decompress(base64.b64decode(text))).get(str(phase), ()) if text else ()
    return done is None or partition in done


@dataclass(frozen=True)
class MapTask:
    """Runs a step over a partition.

    Where the function may write, `phase` is set and the input has two more columns at the
    end: the partition's number, and a hash of each row. A `numbered` input has one instead:
    Spark's id of each row, which tells the partition in any job that runs it.
    """

    bound: Bound
    step: Step
    order: tuple[int, ...] = ()  # output columns: n is the input's column n, and ~n output n
    phase: int | None = None
    inline_bytes: int = 0
    mode: Mode = Mode.WRITE
    numbered: bool = False
    account: Account | None = None  # a UDF has none
    spent_to: Report = None  # takes the receipts of a map that has no phase, for what they spent
    prompt: bool = False  # whether its rows go to the JVM, which may want only the first few

    @property
    def most_tasks(self) -> int | None:
        """How many tasks a job of this map may have, if its rate sets a limit."""
        return self.account.rate.share.tasks if self.account and self.account.rate else None

    def on_trial(self) -> MapTask:
        """The same map on a few rows in one task, where nothing that it writes is kept."""
        account = self.account and self.account.for_one_task()
        return replace(self, mode=Mode.PRIVATE, account=account)

    def map(
        self, batches: Batches, site: TaskSite, report: Report, partition: int | None = None
    ) -> Iterator[pa.RecordBatch]:
        """Yield the mapped batches, and report a receipt after the last."""
        with contextlib.closing(_Run(self, site, partition)) as run:
            with contextlib.closing(self._outputs(run, batches)) as outputs:
                yield from after_writes(outputs, run.copies)
            receipt = run.commit()
        if (report := self.spent_to if self.phase is None else report) is not None:
            report(receipt)

    def through(
        self, batches: Batches, site: TaskSite, finished: Finished
    ) -> Generator[pa.RecordBatch, None, None]:
        """Yield the mapped batches to a later step of the same task, which also takes the changes.

        No receipt is compared with another, so the input has no more columns, even with a `phase`.
        """
        with contextlib.closing(_Run(self, site, site.index, tagged=False)) as run:
            yield from self._outputs(run, batches)
            finished(*run.finish())

    def _outputs(self, run: _Run, batches: Batches) -> Generator[pa.RecordBatch, None, None]:
        for batch in self.step.cut(batches):
            for part, columns, rows in run.apply(batch):
                run.gave(columns)
                chosen = [part.column(n) if n >= 0 else columns[~n] for n in self.order]
                if rows:
                    yield batch_of(chosen or [filler(rows)])
                    run.resume()

    def sample(self, batches: Batches, site: TaskSite) -> Records:
        """Yield the types of the function's outputs. No write is kept."""
        rows = self.step.cut(batches)
        if first := list(itertools.islice(rows, 1)):
            where = located(site.index, show_rows=site.folder.settings.show_rows)
            meter = contextlib.closing(Meter(self.account, site))
            with self.bound.open(site, Mode.PRIVATE) as call, where, meter as call.meter:
                found = self.step.sample(call, Undo(overlap=False), itertools.chain(first, rows))
            yield 0, pack(found)


@dataclass(frozen=True)
class Job:
    """What `reduce` asks for when it runs partitions itself. Receipts are then task output."""

    partitions: Sequence[int]
    hashed: frozenset[int] = frozenset()  # only hash these, without calling the function
    heavy: bool = False  # whether every partition is likely to leave a large partial
    shards: int = 0  # if not 0, the changes are task output too, in this many shards

    def run(self, task: MapTask, batches: Batches, site: TaskSite) -> Records:
        """Yield one partition's records. Here a task's place in its stage gives its partition."""
        partition = self.partitions[site.index]
        with contextlib.closing(_Run(task, site, partition)) as run:
            self._feed(run, task, batches, partition)
            receipt, changes = run.finish() if self.shards else (run.commit(), {})
        yield from pieces.cut(partials.fresh_id(), receipt, changes, run.layouts, self.shards or 1)

    def _feed(self, run: _Run, task: MapTask, batches: Batches, partition: int) -> None:
        for batch in task.step.cut(batches):
            if partition in self.hashed:
                run.count(batch)
            else:
                for _ in run.apply(batch):  # only the writes are wanted
                    pass

    def run_several(self, task: MapTask, batches: Batches, site: TaskSite) -> Records:
        """Run the partitions that one task reads in turn, and store one fold for them all.

        A row's partition column gives its place in `partitions`. Empty ones get no record.
        """
        receipts, layouts, call_list = [], dict[str, Layout](), dict[Any, Any]()
        total = pieces.Total(layouts)
        for index, group in itertools.groupby(_split(batches), lambda pair: pair[0]):
            with contextlib.closing(_Run(task, site, self.partitions[index])) as run:
                self._feed(run, task, (batch for _, batch in group), self.partitions[index])
                receipt, changes = run.finish()
            receipts.append(receipt)
            if changes:
                layouts.update(run.layouts)
                total.add(changes)
                call_list[receipt.partition] = receipt.call
        calls = tuple(call_list.items())
        size = partials.store(site, task.phase or 0, calls, total.result(), layouts) if calls else 0
        for receipt in receipts:
            own = size if receipt.partition in call_list else 0
            note = replace(receipt, size=own, area=str(site.folder.path(receipt.phase)))
            yield from pieces.cut(partials.fresh_id(), note, {}, layouts, 1)


def _split(batches: Batches) -> Iterator[tuple[int, pa.RecordBatch]]:
    """Cut batches where their partition column changes, and give its value with each piece."""
    for batch in in_blocks(batches, None):
        numbers = batch.column(batch.num_columns - 2).to_numpy()
        cuts = [0, *(np.flatnonzero(np.diff(numbers)) + 1).tolist(), len(numbers)]
        for start, end in itertools.pairwise(cuts):
            yield int(numbers[start]), batch[start:end]


class _Run:
    """One call of the task function."""

    def __init__(
        self, task: MapTask, site: TaskSite, partition: int | None = None, *, tagged: bool = True
    ) -> None:
        self._task, self._site, self._partition = task, site, partition
        self._tagged = tagged and task.phase is not None
        self._stack = contextlib.ExitStack()
        self._call: Call | None = None
        self._undo = Undo(overlap=task.step.calling.concurrency is not None)
        self._rows = self._digest = self._variant = self._gave = 0
        self._streams: dict[bytes, int] = {}
        self._started = time.monotonic()
        self._meter = self._stack.enter_context(contextlib.closing(Meter(task.account, site)))
        self.layouts: Layouts = {}

    def count(self, batch: pa.RecordBatch) -> None:
        self._rows += batch.num_rows
        if self._tagged:
            if self._partition is None:
                self._partition = batch.column(batch.num_columns - 2)[0].as_py()
            self._digest = self._digest + digest_of(batch) & WORD

    def apply(self, batch: pa.RecordBatch) -> Iterator[Part]:
        self.count(batch)
        task, partition = self._task, self._partition or 0
        place = self._site.index if self._partition is None else partition
        if self._call is None:
            repair = task.phase is not None and _is_repair(self._site, task.phase, partition)
            stamp = (task.phase or 0) << 32 | partition
            mode = Mode.PRIVATE if repair else task.mode
            bound = self._undo.around(task.bound) if task.step.calling.undoes else task.bound
            stream = _stream(batch) if task.numbered else place
            self._call = self._stack.enter_context(bound.open(self._site, mode, stamp, stream))
            self._equip(self._call)
            self.layouts = {name: copy.spec.layout for name, copy in self._call.copies.items()}
        with located(place, show_rows=self._site.folder.settings.show_rows):
            yield from task.step.apply(self._call, self._undo, batch)

    def resume(self) -> None:
        """A part has left."""
        if self._call is not None:
            self._call.handover.resume()

    def _equip(self, call: Call) -> None:
        step, account = self._task.step, self._task.account
        call.meter, call.handover = self._meter, Handover(prompt=self._task.prompt)
        if self._tagged:
            call.on_failed = self._note_failed
        if account is not None and (limit := step.calling.max_errors) is not None:
            budget = call.lasting.budgets.setdefault(account.number, ErrorBudget(limit, step.what))
            budget.restart()
            call.budget = budget

    def gave(self, columns: list[pa.Array]) -> None:
        """Note new columns, by which a write tells two calls on the same rows apart."""
        if self._tagged:
            self._gave = checksum(columns, self._streams)

    def copies(self) -> Iterable[Access]:
        return self._call.copies.values() if self._call else ()

    def _note_failed(self, rows: pa.RecordBatch) -> None:
        self._variant = self._variant + int(mix(~(_hashes(rows) & _LOW_HALF)).sum()) & WORD

    def finish(self) -> tuple[Receipt, Changes]:
        """The receipt, and the changes that it does not say where to find."""
        copies = self._call.copies if self._call else {}
        outcomes = {name: copy.finish(self._rows) for name, copy in copies.items()}
        changes = {name: got.changes for name, got in outcomes.items() if got.changes is not None}
        receipt = Receipt(
            phase=self._task.phase or 0,
            partition=self._partition,
            stage=self._site.stage,
            rows=self._rows,
            digest=self._digest,
            call=partials.fresh_id() if self._call else None,
            executor=self._site.folder.executor,
            written=pieces.written(changes),
            seconds=time.monotonic() - self._started,
            copies=tuple((name, copy) for name, got in outcomes.items() for copy in got.copies),
            variant=self._variant,
            own=bool(self._site.property(OWN)),
            files=pieces.files(changes),
            checksum=self._gave,
            spent=self._meter.save(),
        )
        return receipt, changes

    def commit(self) -> Receipt:
        """Put the changes in the receipt if they are small, and else in a partial."""
        receipt, changes = self.finish()
        if not changes or self._task.phase is None:
            return receipt
        packed = Packed(changes)
        receipt = replace(receipt, checksum=receipt.checksum << 32 | packed.checksum())
        if packed.size <= self._task.inline_bytes:
            return replace(receipt, inline=packed.to_bytes())
        assert receipt.partition is not None and receipt.call is not None
        call_list = ((receipt.partition, receipt.call),)
        size = partials.store(self._site, receipt.phase, call_list, changes, self.layouts)
        return replace(receipt, size=size, area=str(self._site.folder.path(receipt.phase)))

    def close(self) -> None:
        self._call = None  # it refers back here, and a cycle would keep the snapshots
        self._stack.close()
