"""The task bodies of `aggregate`: combine before the shuffle, and merge after it.

Between them travels a *partial* row: the keys, then the columns of each output's state, which are
null where it has no value, then the row's place in the input, by which "last" is decided.
"""

from __future__ import annotations

import functools
import itertools
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa

from sparkflow.arrays.arithmetic import Array
from sparkflow.arrays.columns import infer
from sparkflow.arrays.columns.batches import batch_of, in_blocks, joined
from sparkflow.arrays.columns.encode import block_to_arrow, fitted, rows_to_arrow
from sparkflow.arrays.columns.results import BATCH_BYTES, size_of
from sparkflow.files.cache.packing import pack
from sparkflow.state.combiners.base import Combiner
from sparkflow.state.combiners.columns import StateColumns
from sparkflow.state.combiners.rule import ColumnRule
from sparkflow.tasks.functions import masking
from sparkflow.tasks.functions.binding import Bound, Call, Mode
from sparkflow.tasks.functions.faults import guarded
from sparkflow.tasks.functions.inputs import Inputs
from sparkflow.tasks.functions.site import Records, TaskSite
from sparkflow.tasks.grouping import groups, normal_key, reordered
from sparkflow.tasks.reductions.columns import summaries
from sparkflow.tasks.reductions.reduction import BlocksReduction, Merges, States

CHUNK_BYTES = 32 * 2**20  # rows gathered before they are grouped
HELD_BYTES = 32 * 2**20  # partial rows held before they are spilled into the shuffle
_REMEDY = "pass schema= with a type that holds it"


@dataclass(frozen=True)
class Aggregation:
    """One `aggregate`. The input batch has `keys` key columns first.

    Without a `reduction`, output n is input n merged by its rule, and no Python runs per group.
    """

    bound: Bound
    inputs: Inputs
    keys: int
    reduction: BlocksReduction | None
    carried: tuple[StateColumns, ...] = ()
    outputs: tuple[pa.Field, ...] = ()

    def before(self, batches: Iterable[pa.RecordBatch], site: TaskSite) -> Iterator[pa.RecordBatch]:
        """Yield a partition's partial rows, each key once unless memory runs short."""
        held: list[pa.RecordBatch] = []
        with self.bound.open(site, Mode.READ) as call:
            for partial in self._partials(call, batches, site):
                held.append(partial)
                if sum(part.nbytes for part in held) > HELD_BYTES:
                    held = [self._merge(call, joined(held))]
                    if held[0].nbytes > HELD_BYTES // 2:
                        yield held.pop()
            if held:
                yield self._merge(call, joined(held)) if len(held) > 1 else held[0]

    def after(self, batches: Iterable[pa.RecordBatch], site: TaskSite) -> Iterator[pa.RecordBatch]:
        """Yield the results, from partial rows that come sorted by key and place."""
        last = None
        with self.bound.open(site, Mode.READ) as call:
            for batch in in_blocks(batches, None):
                merged = self._merge(call, batch if last is None else joined([last, batch]))
                last = merged.slice(merged.num_rows - 1)  # its key may go on in the next batch
                if merged.num_rows > 1:
                    yield self._finish(call, merged.slice(0, merged.num_rows - 1))
            if last is not None:
                yield self._finish(call, last)

    def sample(self, batches: Iterable[pa.RecordBatch], site: TaskSite) -> Records:
        """Yield the types of the function's outputs."""
        for chunk in _chunks(batches):
            with self.bound.open(site, Mode.READ) as call:
                states = self._outputs(call, *self._grouped(chunk))[0]
            names = dict.fromkeys(name for state in states for name in state)
            values = {n: [_cell(s.get(n)) for s in states] for n in names}
            yield 0, pack({name: infer.rows_type(values[name], name) for name in names} or None)

    def _grouped(self, batch: pa.RecordBatch) -> tuple[pa.RecordBatch, Array]:
        keys = [normal_key(column) for column in batch.columns[: self.keys]]
        order, starts = groups(keys)
        batch = batch_of(keys + batch.columns[self.keys :])
        if (np.diff(order) > 0).all():
            return batch, starts
        return batch_of([reordered(column, order) for column in batch.columns]), starts

    def _outputs(
        self, call: Call, batch: pa.RecordBatch, starts: Array
    ) -> tuple[list[dict[str, Array | None]], Array]:
        """What the function makes of each group's usable rows, and how many those are.

        It stops early, after the group whose results fill a batch.
        """
        assert self.reduction is not None
        states: list[dict[str, Array | None]] = []
        counts, size = [], 0
        with call.running():
            for arguments, rows in self.inputs.by_run(batch, starts):
                states.append(self.reduction.outputs(call, arguments) if rows else {})
                counts.append(rows)
                size += sum(map(size_of, states[-1].values()))
                if size > BATCH_BYTES:
                    break
        return states, np.array(counts)

    def _partials(
        self, call: Call, batches: Iterable[pa.RecordBatch], site: TaskSite
    ) -> Iterator[pa.RecordBatch]:
        for number, chunk in enumerate(_chunks(batches)):
            batch, starts = self._grouped(chunk)
            while True:
                partial = self._partial(call, batch, starts, site.index << 32 | number)
                yield partial
                starts = starts[partial.num_rows :]
                if not len(starts):
                    break
                batch, starts = batch.slice(starts[0]), starts - starts[0]

    def _partial(
        self, call: Call, batch: pa.RecordBatch, starts: Array, place: int
    ) -> pa.RecordBatch:
        """The partial rows of the groups, or of the first few where the results are large."""
        merges: Merges[Combiner] = call.function[1]
        cells = []
        if self.reduction is not None:
            results, rows = self._outputs(call, batch, starts)
            starts = starts[: len(results)]
            names = [output.name for output in self.carried]
            if extra := {name for result in results for name in result} - set(names):
                raise masking.naming(
                    extra, f"{merges.what} returned {sorted(extra)}, but its outputs are {names}"
                )
            for output in self.carried:
                values = [_cell(result.get(output.name)) for result in results]
                column = fitted(rows_to_arrow, values, output.values, merges.what, _REMEDY)
                cells += guarded(merges.of(output.name).lift_column, output, column, rows)
        else:
            for state in summaries(merges, self.inputs, self.carried, batch, starts, (place,)):
                cells += state
        keys = [column.take(starts) for column in batch.columns[: self.keys]]
        return batch_of([*keys, *cells, pa.array(np.full(len(starts), place))])

    def _state_columns(self, partials: pa.RecordBatch) -> list[list[pa.Array]]:
        columns = iter(partials.columns[self.keys :])
        return [[next(columns) for _ in output.state] for output in self.carried]

    def _merge(self, call: Call, partials: pa.RecordBatch) -> pa.RecordBatch:
        batch, starts = self._grouped(partials)
        if len(starts) == batch.num_rows:
            return batch
        merges: Merges[ColumnRule] = call.function[1]
        states, cells = self._state_columns(batch), []
        found = (merges.of(output.name).run_merger(output) for output in self.carried)
        mergers = [merger for merger in found if merger is not None]
        with call.running():
            if len(mergers) < len(states):  # the block function merges, and it takes whole rows
                cells = self._again(call, states, starts)
            else:
                for merger, state in zip(mergers, states, strict=True):
                    cells += guarded(merger, state, starts)
        ends = np.append(starts[1:], batch.num_rows) - 1
        keys = [column.take(starts) for column in batch.columns[: self.keys]]
        return batch_of([*keys, *cells, batch.columns[-1].take(ends)])

    def _again(self, call: Call, columns: list[list[pa.Array]], starts: Array) -> list[pa.Array]:
        """Merge a row at a time, as `reduce_blocks` does."""
        assert self.reduction is not None
        names = [output.name for output in self.carried]
        each = zip(*map(StateColumns.rows, self.carried, columns), strict=True)
        rows: list[States] = [dict(zip(names, row, strict=True)) for row in each]
        merge = functools.partial(self.reduction.merge, call)
        runs = itertools.pairwise([*starts.tolist(), len(rows)])
        totals = [functools.reduce(merge, rows[start:end]) for start, end in runs]
        cells = []
        for output in self.carried:
            states = [total[output.name] for total in totals]
            for place, kind in enumerate(output.state):
                values, field = [s and s[place][0] for s in states], pa.field(output.name, kind)
                cells.append(fitted(rows_to_arrow, values, field, call.function[1].what, _REMEDY))
        return cells

    def _finish(self, call: Call, partials: pa.RecordBatch) -> pa.RecordBatch:
        merges: Merges[ColumnRule] = call.function[1]
        columns, states = partials.columns[: self.keys], self._state_columns(partials)
        for output, state, field in zip(self.carried, states, self.outputs, strict=True):
            values = guarded(merges.of(field.name).finish_column, output, state)
            columns.append(fitted(block_to_arrow, values, field, merges.what, _REMEDY))
        return batch_of(columns)


def _chunks(batches: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
    held, size = [], 0
    for batch in in_blocks(batches, None):
        held.append(batch)
        size += batch.nbytes + 32 * batch.num_rows  # and what grouping takes for each row
        if size >= CHUNK_BYTES:
            yield joined(held)
            held, size = [], 0
    if held:
        yield joined(held)


def _cell(value: Array | None) -> Any:
    return None if value is None else value[()]
