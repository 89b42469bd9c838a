"""`map_blocks` in a task."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any, TypeVar

import numpy as np
import pyarrow as pa

from sparkflow.arrays.arithmetic import Array
from sparkflow.arrays.columns import frames, infer
from sparkflow.arrays.columns.batches import in_blocks
from sparkflow.arrays.columns.encode import block_to_arrow, check_nulls, rows_to_arrow, spread
from sparkflow.arrays.columns.results import in_parts, rows_of
from sparkflow.errors import BadValueError
from sparkflow.tasks.functions.binding import Call
from sparkflow.tasks.functions.call_options import error_cell
from sparkflow.tasks.functions.inputs import Block
from sparkflow.tasks.functions.undo import Undo
from sparkflow.tasks.maps import attempts, marks
from sparkflow.tasks.maps.step import Part, Step, Tried, block_shape

_T = TypeVar("_T")
_Errors = dict[int, BaseException]  # by the place of the row, in ascending order
_Converted = tuple[list[Part], _Errors]


@dataclass(frozen=True)
class BlockStep(Step):
    """Calls the function on blocks of `block_size` rows, or on batches as they come."""

    verb, marks_rows = "map_blocks", True
    block_size: int | None = None

    @property
    def same_rows(self) -> bool:
        return not self.trim

    @property
    def call_rows(self) -> int | None:
        return self.block_size

    def cut(self, batches: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
        return in_blocks(batches, self.block_size)

    def apply(self, call: Call, undo: Undo, batch: pa.RecordBatch) -> Iterator[Part]:
        if not self.calling.undoes:
            taken, usable = self.inputs.taken(batch)
            result = None
            if (arguments := self._arguments(taken)) is not None:
                with call.running():
                    result = attempts.once(self, call, arguments, taken.num_rows)
            yield from self._parts(batch, usable, result)
            return

        def convert(rows: pa.RecordBatch, usable: Array | None, result: object) -> _Converted:
            result, usable, errors = self._unmarked(rows, usable, result)
            parts = list(self._parts(rows, usable, result))
            call.lasting.bad_rows_wrote |= bool(errors) and undo.has_writes()
            return parts, errors

        number = call.number(batch).start
        for rows, outcome in self._tries(call, undo, batch, convert):
            if isinstance(outcome, BaseException):
                undo.failed_rows += 1
                outcome = list(self._parts(rows, None, None)), {0: outcome}
            yield from self._with_errors(call, rows, number, *outcome)
            number += rows.num_rows

    def _with_errors(
        self, call: Call, rows: pa.RecordBatch, number: int, parts: list[Part], errors: _Errors
    ) -> Iterator[Part]:
        """The parts of some rows, the first of which has this number, with their error column."""
        if errors:
            call.on_failed(rows.take(list(errors)))
        if call.budget is not None:
            for place, error in errors.items():
                call.budget.fail(number + place, error)
            call.budget.reach(number + rows.num_rows)
        cells = {place: error_cell(error) for place, error in errors.items()}
        whole, start = self.error_columns(cells, rows.num_rows), 0
        for part, columns, count in parts:
            yield part, columns + [column.slice(start, count) for column in whole], count
            start += count

    def _unmarked(
        self, batch: pa.RecordBatch, usable: Array | None, result: Any
    ) -> tuple[object, Array | None, _Errors]:
        """A result without the rows that it marks, the rows that are left, and the others' errors.

        Whatever it has in the outputs of a marked row is never looked at.
        """
        if (name := self.calling.error_column) is None or result is None:
            return result, usable, {}
        places = np.arange(batch.num_rows) if usable is None else np.flatnonzero(usable)
        if frames.is_table(result) and name in frames.names(result):
            result = self.as_dict(result)
        result = self.unpacked(result, len(places))
        if not isinstance(result, Mapping) or name not in result or self._has_field(result, name):
            return result, usable, {}
        found = marks.errors_in(result[name], len(places), f"output {name!r} of {self.what}")
        blocks = {key: block for key, block in result.items() if key != name}
        if not found:
            return blocks, usable, {}
        good = np.delete(np.arange(len(places)), list(found))
        errors = {int(places[place]): error for place, error in found.items()}
        if not len(good):
            return None, None, errors
        self._length(blocks, len(places))
        return rows_of(blocks, good), np.isin(np.arange(batch.num_rows), places[good]), errors

    def _has_field(self, result: Mapping[str, object], name: str) -> bool:
        """Whether a result is the only output, a struct that has a field of this name itself."""
        if not self.is_bare(result) or self.returned[0].name in result:
            return False
        kind = self.returned[0].type
        return bool(pa.types.is_struct(kind) and kind.get_field_index(name) >= 0)

    def tried(self, call: Call, undo: Undo, batch: pa.RecordBatch) -> Iterator[Tried]:
        return (outcome for _, outcome in self._tries(call, undo, batch, self._types))

    def _types(self, batch: pa.RecordBatch, usable: Array | None, result: object) -> Tried:
        result, usable, errors = self._unmarked(batch, usable, result)
        if result is None:
            return next(iter(errors.values()), None)
        blocks = self.as_dict(result)
        self._length(blocks, batch.num_rows if usable is None else int(usable.sum()))
        return {name: infer.block_type(block, name) for name, block in blocks.items()}

    def _tries(
        self,
        call: Call,
        undo: Undo,
        batch: pa.RecordBatch,
        convert: Callable[[pa.RecordBatch, Array | None, object], _T],
        *,
        half: bool = False,
    ) -> Iterator[tuple[pa.RecordBatch, _T | BaseException]]:
        """Runs of rows with their converted results, and single rows with their errors.

        Only the whole block and single rows are retried, or a bad row would wait at every halving.
        """
        taken, usable = self.inputs.taken(batch)
        outcome, is_done = attempts.until_done(
            self,
            call,
            undo,
            functools.partial(self._arguments, taken),
            0 if half else taken.num_rows,
            functools.partial(convert, batch, usable),
            retried=not half or batch.num_rows == 1,
        )
        if is_done or batch.num_rows == 1:
            yield batch, outcome
            return
        for rows in (batch[: batch.num_rows // 2], batch[batch.num_rows // 2 :]):
            yield from self._tries(call, undo, rows, convert, half=True)

    def _arguments(self, taken: pa.RecordBatch) -> list[Block] | None:
        return self.inputs.blocks(taken) if taken.num_rows else None

    def _parts(self, batch: pa.RecordBatch, usable: Array | None, result: object) -> Iterator[Part]:
        fields = self.returned
        if result is None:
            rows = 0 if self.trim and fields else batch.num_rows
            yield batch, [self.convert(rows_to_arrow, [None] * rows, f) for f in fields], rows
            return
        given = batch.num_rows if usable is None else int(usable.sum())
        blocks, start, done = self.named(result, None if self.trim else given), 0, 0
        for part, rows in in_parts(blocks, self._length(blocks, given)):
            # Copies, because Arrow shares NumPy's memory, which the next call may fill again.
            columns = [
                pa.concat_arrays([self.convert(block_to_arrow, part[f.name], f)]) for f in fields
            ]
            done += rows
            if usable is not None and not self.trim:
                end = int(np.append(np.flatnonzero(usable), len(usable))[done])
                kept, rows = usable[start:end], end - start
                columns = [
                    check_nulls(spread(column, kept), field.nullable, f"output {field.name!r}")
                    for column, field in zip(columns, fields, strict=True)
                ]
            yield batch if self.trim else batch.slice(start, rows), columns, rows
            start += rows

    def _length(self, blocks: Mapping[str, object], rows: int) -> int:
        expected = None if self.trim else rows
        for name, block in blocks.items():
            shape = block_shape(block)
            if not shape or (expected is not None and shape[0] != expected):
                raise BadValueError(
                    f"output {name!r} of {self.what} has shape {shape}, but needs shape "
                    f"({rows if expected is None else expected}, ...) for a block of {rows} rows; "
                    "for one value per block use sf.reduce_blocks, or for any number trim=True"
                )
            expected = shape[0]
        return rows if expected is None else expected
