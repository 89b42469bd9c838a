"""`map_groups` in a task, whose input comes sorted by key."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any, TypeVar

import numpy as np
import pyarrow as pa

from sparkflow.arrays.arithmetic import Array
from sparkflow.arrays.columns import infer, vectors
from sparkflow.arrays.columns.batches import batch_of, in_blocks, joined
from sparkflow.arrays.columns.encode import block_to_arrow, rows_to_arrow
from sparkflow.arrays.columns.results import BATCH_BYTES, SMALL, TEXT, detached, size_of
from sparkflow.errors import BadValueError, IncompleteError, SparkflowError
from sparkflow.tasks.functions import failed_row
from sparkflow.tasks.functions.binding import Call
from sparkflow.tasks.functions.call_options import error_cell
from sparkflow.tasks.functions.inputs import Block
from sparkflow.tasks.functions.undo import Undo
from sparkflow.tasks.grouping import groups, normal_key
from sparkflow.tasks.maps import attempts
from sparkflow.tasks.maps.row_results import repeated
from sparkflow.tasks.maps.step import Part, Step, Tried, block_shape

_T = TypeVar("_T")
_Result = tuple[Mapping[str, Any], int]  # one group's outputs, and their number of rows


@dataclass(frozen=True)
class GroupStep(Step):
    """Calls the function on each key's rows. A batch has the columns of its `keys` first."""

    verb = "map_groups"
    keys: tuple[str, ...] = ()

    @property
    def same_rows(self) -> bool:
        return False

    def _keys(self, batch: pa.RecordBatch) -> pa.RecordBatch:
        return batch_of([normal_key(batch.column(place)) for place in range(len(self.keys))])

    def _starts(self, keys: pa.RecordBatch) -> Array:
        order, starts = groups(keys.columns)
        if (np.diff(order) < 0).any():
            raise IncompleteError(f"Spark did not bring each key's rows together for {self.what}")
        return starts

    def cut(self, batches: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
        held: list[pa.RecordBatch] = []  # the last group so far, which may go on
        for batch in in_blocks(batches, None):
            before = [self._keys(part[-1:]) for part in held[-1:]]
            last = int(self._starts(joined([*before, self._keys(batch)]))[-1])
            if last:
                last -= len(before)
                yield joined([*held, batch[:last]])
                held = []
            held.append(batch[last:])
        if held:
            yield joined(held)

    def apply(self, call: Call, undo: Undo, batch: pa.RecordBatch) -> Iterator[Part]:
        keys = self._keys(batch)
        starts = self._starts(keys)
        firsts = batch_of([*keys.columns, *batch.columns[len(self.keys) :]]).take(starts)
        convert = self._converted if self.calling.error_column else self._measured
        each, done = self._outcomes(call, undo, batch, starts, convert), 0
        while done < len(starts):
            outputs, errors = [_Output(self, field) for field in self.returned], dict[int, Any]()
            with call.running():
                counts = np.array(list(self._gather(call, each, outputs, errors)))
            if counts.any():
                sources = np.repeat(np.arange(len(counts)), counts)
                columns = [out.column() for out in outputs]
                columns += self.error_columns(errors, len(sources))
                yield from repeated(firsts[done:], sources, columns)
            done += len(counts)

    def _outcomes(
        self,
        call: Call,
        undo: Undo,
        batch: pa.RecordBatch,
        starts: Array,
        convert: Callable[[object], _T],
    ) -> Iterator[_T | BaseException]:
        """Each group's converted result, or its error for the error column."""
        bounds, undoes = itertools.pairwise([*starts.tolist(), batch.num_rows]), self.calling.undoes
        runs = zip(bounds, self.inputs.by_run(batch, starts), strict=True)
        for (start, end), (arguments, given) in runs:
            try:
                if not (undoes and given):
                    yield convert(attempts.once(self, call, arguments, given) if given else None)
                    continue
                each = itertools.chain([arguments], self._afresh(batch[start:end]))
                outcome, is_done = attempts.until_done(
                    self, call, undo, each.__next__, given, convert
                )
            except SparkflowError as error:
                error._failed = None, self._key(batch[start : start + 1])
                raise
            if not is_done:
                undo.failed_rows += end - start
                call.on_failed(batch[start:end])
            yield outcome

    def _afresh(self, group: pa.RecordBatch) -> Iterator[list[Block]]:
        """A group's arguments for each retry, since a call may have changed them."""
        while True:
            yield self.inputs.blocks(self.inputs.taken(group)[0])

    def _key(self, row: pa.RecordBatch) -> pa.RecordBatch:
        pairs = zip(self.keys, self._keys(row).columns, strict=True)
        return failed_row.batch([failed_row.cell(name, column, None) for name, column in pairs])

    def _measured(self, result: object) -> _Result:
        if result is None:
            return {}, 0 if self.returned else 1
        return (named := self.named(result)), self._length(named)

    def _converted(self, result: object) -> _Result:
        """A group's writes are kept only once its outputs are known to fit."""
        named, rows = self._measured(result)
        outputs = [_Output(self, field) for field in self.returned if rows]
        for output in outputs:
            output.add(named[output.field.name], rows)
        return {output.field.name: output.column() for output in outputs}, rows

    def _gather(
        self,
        call: Call,
        each: Iterator[_Result | BaseException],
        outputs: list[_Output],
        errors: dict[int, dict[str, str]],
    ) -> Iterator[int]:
        """Each group's number of output rows, until the groups end or it is time for a part."""
        size = total = 0
        for outcome in each:
            if isinstance(outcome, BaseException):
                errors[total] = error_cell(outcome)
                outcome = {output.field.name: None for output in outputs}, 1
            named, rows = outcome
            if rows:
                size += sum(output.add(named[output.field.name], rows) for output in outputs)
            total += rows
            yield rows
            if size > BATCH_BYTES or call.handover.is_due():
                return

    def _length(self, named: Mapping[str, object]) -> int:
        lengths = {
            name: rows for name, value in named.items() if (rows := _rows(value)) is not None
        }
        if len(set(lengths.values())) > 1:
            raise BadValueError(
                f"the outputs of {self.what} for one group have {lengths} rows on axis 0; give "
                "them the same number, or a scalar for every row. One row's array is [array]"
            )
        return next(iter(lengths.values()), 1)

    def tried(self, call: Call, undo: Undo, batch: pa.RecordBatch) -> Iterator[Tried]:
        starts = self._starts(self._keys(batch))
        with call.running():
            return iter(list(self._outcomes(call, undo, batch, starts, self._types)))

    def _types(self, result: object) -> Tried:
        if result is None:
            return None
        self._length(named := self.as_dict(result))
        return {
            name: infer.block_type([value] if _rows(value) is None else value, name)
            for name, value in named.items()
        }


def _rows(value: object) -> int | None:
    """The length of axis 0; None for a value that stands for every row."""
    if type(value) in SMALL or type(value) in TEXT or vectors.is_ml_vector(value):
        return None
    return next(iter(block_shape(value)), None)


class _Output:
    """One output's values for many groups, which are converted together where they are alike."""

    def __init__(self, step: Step, field: pa.Field) -> None:
        self._step, self.field = step, field
        self._values: list[tuple[Any, int, bool]] = []  # each with its rows, and if it is a scalar

    def add(self, value: object, rows: int) -> int:
        """Keep one group's value, and give its size."""
        scalar = _rows(value) is None
        self._values.append((detached(value), rows, scalar))
        return size_of(value) * (rows if scalar else 1)

    def column(self) -> pa.Array:
        parts, convert = [], self._step.convert
        for kind, run in itertools.groupby(self._values, _kind):
            values, rows, _ = zip(*run, strict=True)
            if kind == "scalar":
                column = convert(rows_to_arrow, list(values), self.field)
                parts.append(column.take(np.repeat(np.arange(len(rows)), rows)))
            else:
                blocks = values if kind == "other" else [np.concatenate(values)]
                parts += [convert(block_to_arrow, block, self.field) for block in blocks]
        return pa.concat_arrays(parts)


def _kind(held: tuple[Any, int, bool]) -> object:
    value, _, scalar = held
    if scalar:
        return "scalar"
    return (value.dtype, value.shape[1:]) if type(value) is np.ndarray else "other"
