"""`map_rows` in a task, by machine code. The rows that it gives up go to the interpreter."""

from __future__ import annotations

import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from sparkflow.arrays.arithmetic import Array
from sparkflow.errors import BadTypeError
from sparkflow.tasks.compiled import columns, kernels, state
from sparkflow.tasks.compiled.capturing import Captures
from sparkflow.tasks.compiled.memory import LONGEST_LOG, Memory
from sparkflow.tasks.compiled.parts import (
    FAILED,
    HEAP,
    HEAP_BYTES,
    ROWS,
    ArrayColumn,
    Column,
    Function,
    Program,
)
from sparkflow.tasks.functions.binding import Call
from sparkflow.tasks.functions.undo import Undo
from sparkflow.tasks.maps.map_rows import RowStep
from sparkflow.tasks.maps.step import Part, Step

_FETCHES = 16  # for one batch. Each gets the first key that each row has missed

_runners: dict[Call, _Runner] = {}


@dataclass(frozen=True)
class CompiledStep(RowStep):
    """Gives the rows, errors and writes that a `RowStep` gives, in the same order."""

    takes_any_batch = False  # its floats are added up by the batch

    def check(self, function: Callable[..., object], types: Sequence[pa.DataType]) -> None:
        """Raise unless the function compiles for input columns of these types."""
        kernels.kernel(_program(self, function, types, Captures()), self.what)

    def apply(self, call: Call, undo: Undo, batch: pa.RecordBatch) -> Iterator[Part]:
        return self._apply(call, undo, batch, call.number(batch))

    def _apply(
        self, call: Call, undo: Undo, batch: pa.RecordBatch, numbers: range
    ) -> Iterator[Part]:
        rows = batch.num_rows
        with call.running():
            if call not in _runners:
                _runners[call] = _Runner(self, call.function, batch.schema.types)
                call.on_end.callback(_runners.pop, call)
            runner, began = _runners[call], time.perf_counter()
            failed = runner.run(batch)
        if failed is None:
            for half in (slice(rows // 2), slice(rows // 2, None)):
                run = self._apply if rows > 1 else self._interpret
                yield from run(call, undo, batch[half], numbers[half])
            return
        places = np.flatnonzero(failed)
        kernels.count(compiled_rows=rows - len(places))
        call.meter.add(began, rows - len(places))
        new = [column.finish(failed if len(places) else None) for column in runner.outputs]
        new += self.error_columns({}, rows)
        if len(places):
            before = runner.writes_before(places.tolist())
            left = batch.take(places), (numbers.start + places).tolist()
            parts = [got for _, got, _ in self._interpret(call, undo, *left, before)]
            order = np.arange(rows)
            order[places] = rows + np.arange(len(places))
            new = [pa.concat_arrays(both).take(order) for both in zip(new, *parts, strict=True)]
        for writer in runner.writers:
            writer.apply(int(places[-1]) if len(places) else 0, rows)
        undo.keep(0)
        if call.budget is not None:
            call.budget.reach(numbers.stop)
        yield batch, new, rows

    def _interpret(
        self,
        call: Call,
        undo: Undo,
        batch: pa.RecordBatch,
        numbers: Sequence[int],
        before: Iterator[bool] | None = None,
    ) -> Iterator[Part]:
        kernels.count(interpreted_rows=batch.num_rows)
        return self.calls(call, undo, batch, numbers, before)


def _program(
    step: Step, function: Callable[..., object], types: Sequence[pa.DataType], captures: Captures
) -> Program:
    part, slots = captures.describe(function), captures.slots
    if not isinstance(part, Function):
        raise BadTypeError(
            f"{step.what} cannot be compiled, because it is not written in Python; call it from a "
            "def or a lambda of your own, or leave out compile=True"
        )
    arguments = tuple(
        (item.keyword, columns.describe_input(item, types[item.column], slots))
        for item in step.inputs.parameters
    )
    outputs = tuple(columns.describe_output(field, slots, step.what) for field in step.returned)
    return Program(part, arguments, outputs, step.is_bare(0), bool(step.order), slots.count)


class _Runner:
    """One task's use of a kernel. A run changes nothing outside it, so it can be repeated."""

    def __init__(
        self, step: Step, function: Callable[..., object], types: Sequence[pa.DataType]
    ) -> None:
        captures = Captures()
        program = _program(step, function, types, captures)
        self._kernel, used = kernels.kernel(program, step.what)
        self._memory = memory = Memory(program.words)
        captures.fill(memory)
        if HEAP in used:
            memory.point(HEAP, np.empty(HEAP_BYTES, np.uint8))
        pairs = zip(program.arguments, step.inputs.parameters, strict=True)
        self._inputs = [(p, item) for (_, p), item in pairs if isinstance(p, Column | ArrayColumn)]
        self.outputs = [
            columns.NewColumn(part, field, memory)
            for part, field in zip(program.outputs, step.returned, strict=True)
        ]
        self.writers: list[state.Writer] = []
        self._fetchers: list[state.Fetcher] = []
        for resource, handle in captures.resources.values():
            if resource.slot in used and (fetcher := state.read(resource, handle, memory)):
                self._fetchers.append(fetcher)
            for write in dict.fromkeys(w for _, w in resource.writes if w.log in used):
                self.writers.append(state.Writer(resource, write, handle, memory))
        self._logs = [
            *(output.log for output in self.outputs if output.log),
            *(writer.log for writer in self.writers),
            *(fetcher.missing for fetcher in self._fetchers),
        ]

    def run(self, batch: pa.RecordBatch) -> Array | None:
        """Which rows were given up. None if the batch's outputs or writes are too large."""
        memory, rows, fetches = self._memory, batch.num_rows, 0
        memory.words[ROWS] = rows
        unusable = np.zeros(rows, bool)
        for part, item in self._inputs:
            columns.put_input(part, item, batch.column(item.column), memory, unusable)
        for fetcher in self._fetchers:
            fetcher.trim()
        while True:
            memory.point(FAILED, failed := unusable.copy())
            for output in self.outputs:
                output.open(rows)
            for log in self._logs:
                log.open(rows)
            self._kernel(memory.words)
            if any(log.count > LONGEST_LOG for log in self._logs):
                return None
            if sum(log.grow() for log in self._logs):
                continue
            if fetches == _FETCHES or not sum(fetcher.fetch() for fetcher in self._fetchers):
                return failed
            fetches += 1

    def writes_before(self, places: list[int]) -> Iterator[bool]:
        """For each of these rows in turn, make the writes of the compiled rows before it."""
        for first, last in zip([0, *places], places, strict=False):
            for writer in self.writers:
                writer.apply(first, last)
            yield True
