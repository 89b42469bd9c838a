"""What every merge rule can do. A new rule is one subclass of `Combiner`."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any, ClassVar, TypeAlias

import numpy as np
import pyarrow as pa

from sparkflow.arrays.arithmetic import NUMERIC, Array, DType, convert, runs
from sparkflow.arrays.columns import decode
from sparkflow.arrays.columns.types import (
    as_fine_as,
    describe,
    is_number,
    is_vector,
    list_of,
    normal,
    shape_of,
)
from sparkflow.arrays.keys.casting import is_list
from sparkflow.errors import BadTypeError, BadValueError
from sparkflow.state.combiners.columns import (
    Columns,
    RunMerger,
    StateColumns,
    Usable,
    element_of,
    form_of,
    type_of,
)
from sparkflow.state.combiners.tracing import Merge

State: TypeAlias = list[Array]  # a combiner's columns, each with a row per group
Form: TypeAlias = tuple[DType, tuple[int, ...]]  # the type and shape of one row

ONE_RUN = np.zeros(1, np.intp)


@dataclass(frozen=True)
class Combiner:
    """One merge rule. It holds no data: a variable is one group, and a table has one per key.

    A subclass has to define `merge`. If its state is not simply a value, it sets `plain` to False
    and defines `columns`, `lift` and `finish`. The other methods are overridden for speed.
    The methods from `column_types` on serve the reductions, which hold states as Arrow columns.
    They are written with the earlier ones, and a rule whose state NumPy cannot hold replaces them.
    Only `update` and `merge_at` change an argument. `what` names the subject of an error.
    """

    name: ClassVar[str]
    task_writes: ClassVar[tuple[str, ...]] = ("accumulate",)  # in partition scope
    plain: ClassVar[bool] = True  # the state is one column, and is the result
    merges: ClassVar[bool] = True  # `reduce` can merge what tasks wrote
    adds: ClassVar[bool] = False  # it takes only values that can be added
    additive: ClassVar[bool] = False  # the state is a total, so a change is a difference
    needs_floats: ClassVar[bool] = False
    elementwise: ClassVar[bool] = False  # the first column can be cut up, and the parts merged
    replaces: ClassVar[bool] = False  # a later value replaces an earlier one, of any type
    per_replica: ClassVar[bool] = False  # a task's rows count, even if it wrote nothing
    per_writer: ClassVar[bool] = False  # a key's change is averaged over those that wrote it

    @property
    def argument(self) -> str | Merge | None:
        """The `merge=` argument that gives this rule."""
        return self.name

    @property
    def stored(self) -> str | None:
        """The rule's name in a checkpoint, which also holds each of its `columns`."""
        return self.name if self.merges else None

    def working_dtype(self, dtype: DType) -> DType:
        """The type in which values are taken, wide enough that partitioning does not matter."""
        return dtype

    def columns(self, dtype: DType, shape: tuple[int, ...]) -> dict[str, Form]:
        """The state for values of a working type. The first column is named "value"."""
        return {"value": (dtype, shape)}

    def result(self, dtype: DType, shape: tuple[int, ...]) -> Form:
        """What `finish` gives for values of a working type."""
        return dtype, shape

    def lift(self, values: Array, rows: Array | int = 1) -> State:
        """A state for each value, which stands for this many rows of input."""
        return [values]

    def assigned(self, values: Array) -> State:
        """The state of groups that are set to these values."""
        return self.lift(values)

    def merge(self, a: State, b: State, what: str) -> State:
        """Each row of `a` with the same row of `b`, which came later."""
        raise NotImplementedError

    def finish(self, state: State) -> Array:
        """The result of each group."""
        return state[0]

    def publish(self, state: State, rows: int) -> State:
        """What a task that read this many rows hands to `reduce`."""
        return state

    def receive(self, state: State, rows: int) -> State:
        """The change to apply, from all that tasks published and the sum of their rows."""
        return state

    def needs_order(self) -> bool:
        """Whether the states of partitions have to merge in the order of those partitions."""
        return False

    def check_outputs(self, what: str) -> None:
        """Raise unless this rule can merge what a block function returns."""

    def merge_outputs(self, a: State, b: State, what: str) -> State | None:
        """`merge` for two blocks' outputs, which may differ in type as `0` and `0.5` do.

        None leaves the merging to the block function.
        """
        first, second = alike(a[0], b[0], what)
        return self.merge([first, *a[1:]], [second, *b[1:]], what)

    def summarize(self, values: Array, starts: Array, what: str) -> State:
        """A state for each run of values; a run ends where the next starts."""
        return self.merge_runs(self.lift(values), starts, what)

    def merge_runs(self, state: State, starts: Array, what: str) -> State:
        """Merge each run of rows into one. All runs are halved at once, in log(n) merges."""
        lengths = np.diff(starts, append=len(state[0]))
        while len(state[0]) > len(lengths):
            place = np.arange(len(state[0])) - np.repeat(np.cumsum(lengths) - lengths, lengths)
            kept = np.flatnonzero(place % 2 == 0)
            paired = np.flatnonzero((place + 1 < np.repeat(lengths, lengths))[kept])
            left = kept[paired]
            merged = self.merge(rows_of(state, left), rows_of(state, left + 1), what)
            state, lengths = rows_of(state, kept), (lengths + 1) // 2
            put_rows(state, paired, merged, what)
        return state

    def update(self, state: State, ids: Array, values: Array, fresh: Array, what: str) -> None:
        """Add each value to the group of its id. `ids[fresh]` are groups that have no state yet.

        After an error, the groups that had a state are as they were.
        """
        self.merge_at(state, ids, self.lift(values), fresh, what)

    def merge_at(self, state: State, ids: Array, other: State, fresh: Array, what: str) -> None:
        """`update`, with rows of another state in place of values."""
        order, starts = runs(ids)
        first, started = order.take(starts), np.ones(len(ids), bool)
        started[fresh] = False
        groups, old = ids.take(first), np.flatnonzero(started.take(first))
        totals = self.merge_runs(rows_of(other, order), starts, what)
        if len(old):
            merged = self.merge(rows_of(state, groups[old]), rows_of(totals, old), what)
            put_rows(totals, old, merged, what)
        put_rows(state, groups, totals, what)

    def column_types(self, column: pa.Field, name: str) -> StateColumns:
        """The types for merging an input column into the output `name`. Raises if it cannot."""
        kind, shape = as_fine_as(normal(column.type), [column.type]), shape_of(column)
        if not self.takes(kind):
            raise BadTypeError(
                f"column {name!r} is {describe(kind)}, which {self.argument!r} cannot merge"
            )
        if shape is not None and is_list(kind):
            kind = element_of(kind)
            for _ in shape:
                kind = list_of(kind)
        return replace(self.output_types(pa.field(name, kind)), shape=shape)

    def takes(self, kind: pa.DataType) -> bool:
        """Whether it can merge an input column of this type."""
        return is_vector(kind) or not pa.types.is_nested(element_of(kind))

    def working_type(self, kind: pa.DataType) -> pa.DataType:
        """`working_dtype` for an Arrow column."""
        if not is_number(kind):
            return kind
        return pa.from_numpy_dtype(self.working_dtype(form_of(kind)[0]))

    def output_types(self, output: pa.Field) -> StateColumns:
        """The types for merging one output of a block function."""
        values = pa.field(output.name, self.working_type(output.type))
        own = form_of(values.type)
        state = tuple(type_of(form, values) for form in self.columns(*own).values())
        result = pa.field(output.name, type_of(self.result(*own), values))
        return StateColumns(output.name, values, state, result)

    def summarize_column(
        self, types: StateColumns, column: pa.Array, starts: Array, usable: Usable
    ) -> Columns:
        """The state of each run of an input column. It is null for a run with no usable row."""
        if pa.types.is_decimal(column.type) and pa.types.is_floating(types.values.type):
            column = column.cast(pa.float64(), safe=False)
        working = form_of(types.values.type)[0]

        def step(blocks: State, starts: Array, _: Array) -> State:
            values = blocks[0]
            if values.dtype.kind in NUMERIC and working.kind in "iu":
                values = convert(values, working, types.what)
            return self.summarize(values, starts, types.what)

        return types.by_runs(step, [column], starts, types.state, usable(), types.shape)

    def lift_column(self, types: StateColumns, outputs: pa.Array, rows: Array) -> Columns:
        """The state of each of a block function's outputs, which stands for some rows."""
        if self.plain:
            return [outputs]
        return types.by_runs(
            lambda blocks, _, at: self.lift(blocks[0], rows[at]), [outputs], None, types.state
        )

    def run_merger(self, types: StateColumns) -> RunMerger | None:
        """`merge_runs` for states in Arrow. None leaves the merging to the block function."""

        def step(blocks: State, starts: Array, _: Array) -> State:
            return self.merge_runs(blocks, starts, types.what)

        return lambda state, starts: types.by_runs(step, state, starts, types.state)

    def finish_column(self, types: StateColumns, state: Columns) -> pa.Array:
        """The result of each row, as `aggregate` gives it."""
        if self.plain:
            return state[0]
        kinds = [types.result.type]
        return types.by_runs(lambda blocks, *_: [self.finish(blocks)], state, None, kinds)[0]

    def finish_one(self, types: StateColumns, state: Columns | None) -> Any:
        """The result of a state of one row, as `reduce_blocks` gives it. None is no input."""
        if state is None:
            return None
        (result,) = decode.to_rows(self.finish_column(types, state), types.what)
        return result.copy() if isinstance(result, np.ndarray) else result  # Arrow's is read-only


def rows_of(state: State, rows: Array) -> State:
    """A copy of some rows."""
    return [column.take(rows, axis=0) for column in state]


def put_rows(state: State, rows: Array, new: State, what: str) -> None:
    """Write over some rows, unless a number does not fit its column."""
    cast = [
        convert(values, column.dtype, what) if column.dtype.kind in NUMERIC else values
        for column, values in zip(state, new, strict=True)
    ]
    for column, values in zip(state, cast, strict=True):
        column[rows] = values


def alike(a: Array, b: Array, what: str) -> tuple[Array, Array]:
    """Two blocks' outputs in the type that holds both."""
    if a.shape != b.shape:
        raise BadValueError(
            f"{what} has shape {a.shape[1:]} for one block and {b.shape[1:]} for another"
        )
    common = np.result_type(a, b)
    if common.kind in NUMERIC:
        return convert(a, common, what), convert(b, common, what)
    return a.astype(common, copy=False), b.astype(common, copy=False)
