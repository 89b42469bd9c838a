"""`map_rows` in a task."""

from __future__ import annotations

import contextlib
import itertools
import time
from collections.abc import Generator, Iterator, Sequence
from dataclasses import dataclass

import pyarrow as pa

from sparkflow.arrays.columns import infer
from sparkflow.errors import SparkflowError
from sparkflow.tasks.functions.binding import Call
from sparkflow.tasks.functions.faults import explain
from sparkflow.tasks.functions.undo import Undo
from sparkflow.tasks.maps.overlap import Arguments, Overlap, Values, awaiting
from sparkflow.tasks.maps.row_results import RowResults
from sparkflow.tasks.maps.step import Part, Step, Tried

_TRIED_VALUES = 16  # of each generator


@dataclass(frozen=True)
class RowStep(Step):
    """Calls the function on each row."""

    verb = "map_rows"

    @property
    def same_rows(self) -> bool:
        return not self.calling.yields

    @property
    def call_rows(self) -> int:
        return 1

    def apply(self, call: Call, undo: Undo, batch: pa.RecordBatch) -> Iterator[Part]:
        return self.calls(call, undo, batch, call.number(batch))

    def calls(
        self,
        call: Call,
        undo: Undo,
        batch: pa.RecordBatch,
        numbers: Sequence[int],
        before: Iterator[bool] | None = None,
    ) -> Iterator[Part]:
        """`apply`. For a plain function, an item is taken from `before` ahead of each row."""
        parts = _Calls(self, call, undo, batch, numbers).parts(before)
        try:
            while True:
                with call.running():
                    part = next(parts, None)
                if part is None:
                    return
                yield part
        finally:
            with call.running():  # a generator of the user's may write as it is closed
                parts.close()

    def tried(self, call: Call, undo: Undo, batch: pa.RecordBatch) -> Iterator[Tried]:
        with call.running():
            return iter(list(_Calls(self, call, undo, batch, call.number(batch)).tried()))


class _Calls:
    """The calls for one batch, whose rows have these `numbers` in their partition."""

    def __init__(
        self, step: RowStep, call: Call, undo: Undo, batch: pa.RecordBatch, numbers: Sequence[int]
    ) -> None:
        self._numbers = numbers
        self._step, self._call, self._undo, self._batch = step, call, undo, batch
        self._calling, self._function = step.calling, step.inputs.positional(call.function)
        if step.calling.may_await:
            self._function = awaiting(call, self._function)
        self._meter, self._handover = call.meter, call.handover
        self._overlaps = step.calling.concurrency is not None
        self._counted = self._overlaps or step.calling.yields
        self._results = RowResults(step, call, undo, batch, numbers, counted=self._counted)

    def parts(self, before: Iterator[bool] | None) -> Generator[Part, None, None]:
        with self._undo.settling(self._results.settle):
            yield from self._counted_parts() if self._counted else self._plain_parts(before)

    def _plain_parts(self, before: Iterator[bool] | None) -> Generator[Part, None, None]:
        inputs, results, count = self._step.inputs, self._results, self._batch.num_rows
        rows, unpack = inputs.arguments(self._batch), len(inputs.parameters) != 1
        rows = self._undo.marked(rows if before is None else itertools.compress(rows, before))
        meter, handover = self._meter, self._handover
        while (done := results.start + results.finished) < count:
            stride = 1 if meter.is_costly else handover.stride
            some = rows if done + stride >= count else itertools.islice(rows, stride)
            meter.wait()
            try:
                self._run_plain(some, unpack=unpack)
            except Exception as error:
                self._recover(error)
            results.judge()
            if results.full or results.start + results.finished == count or handover.is_due():
                yield from results.parts()

    def _run_plain(self, rows: Iterator[object], *, unpack: bool, retry: bool = False) -> None:
        """Call a plain function on one row or more, until one fails."""
        results, failed = self._results, True
        before, began = results.finished, self._meter.begin(not retry, retry)
        try:
            results.gatherer.run(self._function, rows, unpack=unpack)
            failed = False
        finally:
            more = results.finished - before + failed - 1
            self._handover.learn(self._meter.end(began, failed, more))

    def _counted_parts(self) -> Generator[Part, None, None]:
        results, is_due, is_judged = self._results, self._handover.is_due, self._call.budget
        with contextlib.closing(self._each_row(overlap=self._overlaps)) as calls:
            for values in self._undo.marked(calls):
                try:
                    while self._take(values):
                        yield from results.parts()
                finally:
                    values.close()
                results.end_row()
                if is_judged:
                    results.judge()
                if results.full or is_due():
                    yield from results.parts()
                elif self._overlaps and self._undo.has_writes():
                    results.settle()  # calls in flight then read them
        yield from results.parts()

    def _take(self, values: Values) -> bool:
        try:
            return self._results.take(values)
        except Exception as error:
            with contextlib.suppress(Exception):  # the first error is the row's
                values.close()
            self._recover(error)
            return False

    def _each_row(self, *, overlap: bool) -> Generator[Values, None, None]:
        rows = self._step.inputs.tuples(self._batch)
        if overlap:
            at_once = Overlap(self._call, self._undo, self._calling, self._function, self._row)
            return at_once.values(rows)
        return (self._values(row) for row in rows)

    def _values(self, row: Arguments, retry: bool = False) -> Values:
        meter, failed = self._meter, False
        if meter.turns:
            meter.wait()
        began = meter.begin(not retry, retry)
        try:
            if self._calling.yields:
                yield from self._function(*row)
            else:
                yield self._function(*row)
        except Exception:
            failed = True
            raise
        finally:
            meter.end(began, failed)

    def _row(self, index: int) -> Arguments:
        """A row's arguments afresh, since a call may have changed them."""
        return next(self._step.inputs.tuples(self._batch[index : index + 1]))

    def _recover(self, error: Exception) -> None:
        """After the running row has failed: call again, or keep its error, or raise."""
        results = self._results
        index = results.start + results.finished
        for failures in itertools.count(1):
            row = self._row(index)  # raises if it was the input that could not be read
            results.drop()
            if self._overlaps:
                break
            if (seconds := self._calling.wait(error, failures, self._call.retry_on)) is None:
                break
            time.sleep(seconds)
            try:
                if self._counted:
                    with contextlib.closing(self._values(row, retry=True)) as values:
                        results.take(values)
                else:
                    self._meter.wait()
                    self._run_plain(iter([row]), unpack=True, retry=True)
                return
            except Exception as again:
                error = again
        if not self._calling.keeps(error):
            raise self._blamed(error, index) from error
        results.fail(error)

    def _blamed(self, error: Exception, index: int) -> SparkflowError:
        explained = explain(error)
        cells = self._step.inputs.cells(self._batch[index : index + 1])
        explained._failed = self._numbers[index], cells
        return explained

    def tried(self) -> Iterator[Tried]:
        step = self._step
        calls = self._each_row(overlap=self._overlaps or self._calling.retries > 0)
        with contextlib.closing(calls):
            for index, values in enumerate(calls):
                try:
                    with contextlib.closing(values):
                        found = list(map(self._types, itertools.islice(values, _TRIED_VALUES)))
                except Exception as error:
                    if not step.calling.keeps(error):
                        raise self._blamed(error, index) from error
                    yield error
                else:
                    yield from found or [None]

    def _types(self, result: object) -> Tried:
        if result is None:
            return None
        return {n: infer.rows_type([value], n) for n, value in self._step.as_dict(result).items()}
