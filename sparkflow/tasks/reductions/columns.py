"""Merging input columns by `{column: rule}`, which calls no block function."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa

from sparkflow.arrays.arithmetic import Array
from sparkflow.arrays.keys.casting import whole
from sparkflow.state.combiners.base import ONE_RUN
from sparkflow.state.combiners.columns import Columns, StateColumns
from sparkflow.state.combiners.rule import ColumnRule
from sparkflow.tasks.functions.binding import Call
from sparkflow.tasks.functions.faults import guarded
from sparkflow.tasks.functions.inputs import Input, Inputs, Nulls
from sparkflow.tasks.reductions.reduction import Merges


def summaries(
    merges: Merges[ColumnRule],
    inputs: Inputs,
    carried: Sequence[StateColumns],
    batch: pa.RecordBatch,
    starts: Array,
    place: tuple[int, ...],
) -> list[Columns]:
    """For each input, the state of each run of a batch's rows. No two batches have one `place`."""
    states = []
    for item, types in zip(inputs.parameters, carried, strict=True):
        column, rule = whole(batch.column(item.column)), merges.of(types.name).at(*place)
        usable = functools.partial(_usable, batch, item, inputs.nulls)
        states.append(guarded(rule.summarize_column, types, column, starts, usable))
    return states


def _usable(batch: pa.RecordBatch, item: Input, nulls: Nulls) -> Array:
    """Under a rule, each column leaves out its own nulls, as SQL's aggregates do."""
    usable = Inputs((item,), "raise" if nulls == "raise" else "skip").usable(batch)
    return np.ones(batch.num_rows, bool) if usable is None else usable


@dataclass(frozen=True)
class ColumnsReduction:
    """`reduce_blocks` of `{column: rule}`, which is `aggregate` with all rows in one group.

    The call's function is None, with the `Merges`.
    """

    inputs: Inputs
    carried: tuple[StateColumns, ...]

    def block(self, call: Call, batch: pa.RecordBatch) -> list[Columns] | None:
        if not batch.num_rows:
            return None
        place = call.partition, call.number(batch).start
        with call.running():
            return summaries(call.function[1], self.inputs, self.carried, batch, ONE_RUN, place)

    def merge(self, call: Call, earlier: list[Columns], later: list[Columns]) -> list[Columns]:
        merges: Merges[ColumnRule] = call.function[1]
        merged = []
        for types, first, second in zip(self.carried, earlier, later, strict=True):
            merger = merges.of(types.name).run_merger(types)
            assert merger is not None  # there is no block function to leave the merging to
            both = [pa.concat_arrays(pair) for pair in zip(first, second, strict=True)]
            merged.append(guarded(merger, both, ONE_RUN))
        return merged

    def result(self, call: Call, state: list[Columns] | None) -> dict[str, Any]:
        merges: Merges[ColumnRule] = call.function[1]
        return {
            types.name: guarded(
                merges.of(types.name).finish_one, types, state[n] if state else None
            )
            for n, types in enumerate(self.carried)
        }
