"""The results and errors of consecutive rows, until they leave as one part of the output."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Iterator, Sequence

import numpy as np
import pyarrow as pa

from sparkflow.arrays.arithmetic import Array
from sparkflow.arrays.columns.encode import rows_to_arrow
from sparkflow.arrays.columns.results import BATCH_BYTES
from sparkflow.tasks.functions.binding import Call
from sparkflow.tasks.functions.call_options import error_cell
from sparkflow.tasks.functions.undo import Undo
from sparkflow.tasks.maps.gatherer import Gatherer
from sparkflow.tasks.maps.step import Part, Step

_PART_ROWS = 10_000


class RowResults:
    """For the rows of `batch`, which have these `numbers`, from `start` on. Rows count from there.

    A row has one result, or with `counted` any number. Its writes are kept only once its results
    are known to fit, which is checked for many rows at once unless a later row reads state.
    """

    def __init__(
        self,
        step: Step,
        call: Call,
        undo: Undo,
        batch: pa.RecordBatch,
        numbers: Sequence[int],
        *,
        counted: bool,
    ) -> None:
        self._step, self._call, self._undo = step, call, undo
        self._batch, self._numbers, self._counted = batch, numbers, counted
        self._leaves_whole = step.calling.undoes or not step.calling.yields  # each row's results
        self.start = 0
        self._clear()

    def _clear(self) -> None:
        step = self._step
        names = [field.name for field in step.returned]
        self.gatherer = Gatherer(names, step.split, step.is_bare(0), not step.is_bare({}))
        self._taken = self.gatherer.outputs[-1].values  # the last output to get each result
        self._ends: list[int] = []  # with `counted`, where each finished row's results end
        self._errors: dict[int, dict[str, str]] = {}
        self._causes: dict[int, BaseException] = {}  # those that the budget has yet to be told
        self._dropped = False  # whether the gatherer knows classes of values that have gone
        self._settled = 0
        self._unfit: list[int] = []  # among those that are not settled

    @property
    def finished(self) -> int:
        """How many rows have all their results."""
        return len(self._ends) if self._counted else len(self._taken)

    @property
    def full(self) -> bool:
        """Whether it is time for a part."""
        many = self._counted and len(self._taken) >= _PART_ROWS
        return many or self.gatherer.size > BATCH_BYTES

    def _offset(self, row: int) -> int:
        return self._ends[row - 1] if self._counted and row else row

    def take(self, values: Iterator[object]) -> bool:
        """Add the running row's results. True if a part has to go before the rest can."""
        if self._leaves_whole:
            while self.gatherer.run(_same, values, unpack=False):
                pass
            return False
        taken = self._taken
        stride = 1 if self._call.meter.is_costly else _PART_ROWS  # each value may take long
        while True:
            room = min(stride, _PART_ROWS - len(taken))
            wanted = len(taken) + room
            is_large = self.gatherer.run(_same, itertools.islice(values, room), unpack=False)
            if is_large or len(taken) < wanted:
                return is_large
            if wanted == _PART_ROWS or self._call.handover.is_due():
                return True
            stride *= 2

    def end_row(self) -> None:
        """The running row has all its results."""
        if self._counted:
            self._ends.append(len(self._taken))

    def drop(self) -> None:
        """Forget the running row's results and writes."""
        self.gatherer.truncate(self._offset(self.finished))
        self._dropped = True
        self._undo.drop()

    def fail(self, error: BaseException) -> None:
        """Give the running row null outputs, and its error."""
        self._note(self.finished, error)
        self.gatherer.run(_same, iter([None]), unpack=False)

    def _note(self, row: int, error: BaseException) -> None:
        self._errors[row] = error_cell(error)
        if self._call.budget is not None:
            self._causes[row] = error

    def judge(self) -> None:
        """Raise if the finished rows take the task past `max_errors`."""
        if (budget := self._call.budget) is not None and self.finished:
            self.settle()  # which finds the results that do not fit
            for row in sorted(self._causes):
                budget.fail(self._numbers[self.start + row], self._causes.pop(row))
            budget.reach(self._numbers[self.start + self.finished - 1] + 1)

    def settle(self) -> None:
        """Keep the writes of the finished rows whose results fit."""
        self._check(self._settled, self.finished)
        self._keep()

    def _keep(self) -> None:
        unfit = [row - self._settled for row in self._unfit]
        self._undo.keep(self.finished - self._settled, unfit)
        self._settled, self._unfit = self.finished, []

    def _check(self, first: int, last: int) -> None:
        """Halve these rows until those whose results do not fit are found."""
        if first == last or self._step.calling.error_column is None:
            return
        results = slice(self._offset(first), self._offset(last))
        try:
            for output, field in zip(self.gatherer.outputs, self._step.returned, strict=False):
                self._step.convert(rows_to_arrow, output.values[results], field)
        except Exception as error:
            if not self._step.calling.keeps(error):
                raise
            if last - first > 1:
                self._check(first, (first + last) // 2)
                self._check((first + last) // 2, last)
                return
            self._note(first, error)
            self._unfit.append(first)
            self._dropped = True
            for output in self.gatherer.outputs:
                output.values[results] = [None] * (results.stop - results.start)

    def _columns(self) -> list[pa.Array]:
        return [
            self._step.convert(
                functools.partial(rows_to_arrow, classes=None if self._dropped else output.classes),
                output.values,
                field,
            )
            for output, field in zip(self.gatherer.outputs, self._step.returned, strict=False)
        ]

    def parts(self) -> Iterator[Part]:
        """All that was gathered, which may end with the first results of the running row."""
        try:
            columns = self._columns()
        except Exception as error:
            if not self._step.calling.keeps(error):
                raise
            self._check(self._settled, self.finished)
            columns = self._columns()
        self._keep()
        self._undo.failed_rows += len(self._errors)
        rows, finished, batch = len(self._taken), self.finished, self._batch[self.start :]
        errors = self._step.error_columns(self._errors, finished)
        ends, failed = [0, *self._ends, rows], list(self._errors)
        if failed:
            self._call.on_failed(batch.take(failed))
        self.start += finished
        self._clear()
        if not self._step.calling.yields:
            return iter([(batch[:rows], columns + errors, rows)])
        sources = np.repeat(np.arange(finished + 1), np.diff(ends))
        if failed:  # a row whose results did not fit is kept once, however many they were
            kept = ~np.isin(sources, failed) | (np.diff(sources, prepend=-1) > 0)
            columns, sources = [column.filter(kept) for column in columns], sources[kept]
        columns += [column.take(sources) for column in errors]
        if self._step.trim or not len(sources):
            return iter([(batch[:0], columns, len(sources))])
        return repeated(batch, sources, columns)


def repeated(batch: pa.RecordBatch, sources: Array, columns: list[pa.Array]) -> Iterator[Part]:
    """The input rows at `sources`, which ascend, beside new columns, in parts that fit a batch."""
    span = batch[sources[0] : sources[-1] + 1]
    if len(sources) == 1 or span.nbytes * np.bincount(sources).max() <= 4 * BATCH_BYTES:
        yield batch.take(sources), columns, len(sources)
        return
    for half in (slice(len(sources) // 2), slice(len(sources) // 2, None)):
        yield from repeated(batch, sources[half], [column[half] for column in columns])


def _same(value: object) -> object:
    return value
