"""`map_blocks` in a task."""

from __future__ import annotations

import itertools
import time
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import TypeVar

import numpy as np
import pyarrow as pa

from sparkflow.arrays.arithmetic import Array
from sparkflow.arrays.columns import infer
from sparkflow.arrays.columns.batches import in_blocks
from sparkflow.arrays.columns.encode import block_to_arrow, check_nulls, rows_to_arrow, spread
from sparkflow.arrays.columns.results import in_parts
from sparkflow.errors import BadValueError
from sparkflow.tasks.functions.binding import Call
from sparkflow.tasks.functions.call_options import error_cell, is_rows_fault
from sparkflow.tasks.functions.inputs import Block
from sparkflow.tasks.functions.undo import Undo
from sparkflow.tasks.maps.step import Part, Step, Tried, block_shape

_T = TypeVar("_T")


@dataclass(frozen=True)
class BlockStep(Step):
    """Calls the function on blocks of `block_size` rows, or on batches as they come."""

    verb = "map_blocks"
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
            yield from self._parts(batch, usable, self._call(call, self._arguments(taken)))
            return

        def convert(rows: pa.RecordBatch, usable: Array | None, result: object) -> list[Part]:
            return list(self._parts(rows, usable, result))

        for rows, outcome in self._tries(call, undo, batch, convert):
            if isinstance(outcome, BaseException):
                undo.failed_rows += 1
                call.on_failed(rows)
                nulls = [self.convert(rows_to_arrow, [None], field) for field in self.returned]
                yield rows, nulls + self.error_columns({0: error_cell(outcome)}, 1), 1
            else:
                for part, columns, count in outcome:
                    yield part, columns + self.error_columns({}, count), count

    def tried(self, call: Call, undo: Undo, batch: pa.RecordBatch) -> Iterator[Tried]:
        return (outcome for _, outcome in self._tries(call, undo, batch, self._types))

    def _types(self, batch: pa.RecordBatch, usable: Array | None, result: object) -> Tried:
        if result is None:
            return None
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
        for failures in itertools.count(1):
            arguments, returned = self._arguments(taken), False
            undo.mark()
            try:
                result, returned = self._call(call, arguments), True
                converted = convert(batch, usable, result)
            except Exception as explained:
                error = (is_rows_fault(explained) and explained.__cause__) or explained
                undo.drop()
                undo.keep(1)
                again = not returned and (not half or batch.num_rows == 1)
                if again and (seconds := self.calling.wait(error, failures)) is not None:
                    time.sleep(seconds)
                    continue
                if not self.calling.keeps(error):
                    raise
                break
            undo.keep(1)
            yield batch, converted
            return
        if batch.num_rows == 1:
            yield batch, error
            return
        for rows in (batch[: batch.num_rows // 2], batch[batch.num_rows // 2 :]):
            yield from self._tries(call, undo, rows, convert, half=True)

    def _arguments(self, taken: pa.RecordBatch) -> list[Block] | None:
        return self.inputs.blocks(taken) if taken.num_rows else None

    def _call(self, call: Call, arguments: list[Block] | None) -> object:
        if arguments is None:
            return None
        with call.running():
            return self.inputs.call_block(call.function, arguments)

    def _parts(self, batch: pa.RecordBatch, usable: Array | None, result: object) -> Iterator[Part]:
        fields = self.returned
        if result is None:
            rows = 0 if self.trim and fields else batch.num_rows
            yield batch, [self.convert(rows_to_arrow, [None] * rows, f) for f in fields], rows
            return
        blocks, start, done = self.named(result), 0, 0
        given = batch.num_rows if usable is None else int(usable.sum())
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
