"""The rules whose state NumPy holds. A new rule is one subclass of `Combiner`."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from types import EllipsisType
from typing import Any, TypeAlias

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
from sparkflow.state.combiners.declaring import Declarable
from sparkflow.state.combiners.rule import ColumnRule

State: TypeAlias = list[Array]  # a combiner's columns, each with a row per group
Form: TypeAlias = tuple[DType, tuple[int, ...]]  # the type and shape of one row
# Gives a variable's state: all of it, or with only some rows of the array in its first column.
StateReader: TypeAlias = Callable[[Array | EllipsisType], State]

ONE_RUN = np.zeros(1, np.intp)


class Combiner(Declarable, ColumnRule):
    """A rule of variables, tables and reductions. A variable is one group, and a key is another.

    A subclass defines `merge`, with `columns`, `lift` and `finish`. One whose state is simply the
    value subclasses `PlainCombiner`, and defines only `merge`. The other methods have defaults that
    are written with those. Only `update`, `merge_at`, `merge_into`, `subtract_old` and
    `publish_keys` change an argument.
    """

    # How values become states, and states become results.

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

    def merge(self, a: State, b: State, what: str) -> State:
        """Each row of `a` with the same row of `b`, which came later."""
        raise NotImplementedError

    def finish(self, state: State) -> Array:
        """The result of each group."""
        return state[0]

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

    def merge_into(self, owned: State, other: State, what: str) -> State:
        """`merge`, which may write over the first state."""
        return self.merge(owned, other, what)

    # What a variable or a table keeps.

    def state_is_value(self) -> bool:
        """Whether a resource may give what it keeps as its value, without `finish`."""
        return False

    def state_is_total(self) -> bool:
        """Whether a variable may add to what it keeps, without reading and assigning its value."""
        return False

    def kept_columns(self, dtype: DType, shape: tuple[int, ...]) -> dict[str, Form]:
        """The state of a whole resource that was declared with this type, as it is also saved."""
        return self.columns(self.working_dtype(dtype), shape)

    def rounds_totals(self, dtype: DType) -> bool:
        """Whether a whole resource of this type keeps narrower floats than its changes have."""
        kept, _ = self.kept_columns(dtype, ())["value"]
        return kept.kind == "f" and kept != self.columns(self.working_dtype(dtype), ())["value"][0]

    def assigned(self, values: list[Any]) -> State:
        """The state of groups that are set to these values, which have a column for each field."""
        return self.lift(np.asarray(values[0]))

    def finish_rows(self, read: StateReader, rows: Array) -> Array:
        """Some rows of a variable's result."""
        return np.asarray(self.finish(read(...))[0, rows])

    # How the changes of a task reach the driver.

    def publish(self, state: State, rows: int) -> State:
        """What a task that read this many rows hands to `reduce`."""
        return state

    def check_published(self, state: State, what: str) -> None:
        """Raise ValueError if no task can have published a state that was read from a file."""

    def cut(self, state: State, shards: int) -> list[State]:
        """A variable's published state in parts that merge apart, at most one for each shard."""
        return [state]

    def receive(self, state: State, rows: int) -> State:
        """The change to a variable, from all that tasks published and the sum of their rows."""
        return state

    def subtract_old(self, state: State, rows: Array, old: Callable[[], Array], what: str) -> bool:
        """Turn the rows of keys that a task set into changes to `old()`. False if they stay set."""
        return False

    def change_columns(self) -> dict[str, Form]:
        """The columns that it adds to a table's changes, as the last `extras`. They add up."""
        return {}

    def publish_keys(self, state: State, rows: int, extras: list[Array]) -> State:
        """`publish` for a table, which also fills the `change_columns`."""
        return self.publish(state, rows)

    def receive_keys(self, state: State, extras: list[Array]) -> State:
        """The change to each key of a table, from all that tasks published."""
        return state

    # The reductions, which hold most states as Arrow columns.

    def merge_outputs(self, a: State, b: State, what: str) -> State | None:
        """`merge` for two blocks' outputs, which may differ in type as `0` and `0.5` do.

        None leaves the merging to the block function.
        """
        first, second = alike(a[0], b[0], what)
        return self.merge([first, *a[1:]], [second, *b[1:]], what)

    def column_types(self, column: pa.Field, name: str) -> StateColumns:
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
        """The state is null for a run with no usable row."""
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
        return types.by_runs(
            lambda blocks, _, at: self.lift(blocks[0], rows[at]), [outputs], None, types.state
        )

    def run_merger(self, types: StateColumns) -> RunMerger | None:
        def step(blocks: State, starts: Array, _: Array) -> State:
            return self.merge_runs(blocks, starts, types.what)

        return lambda state, starts: types.by_runs(step, state, starts, types.state)

    def finish_column(self, types: StateColumns, state: Columns) -> pa.Array:
        kinds = [types.result.type]
        return types.by_runs(lambda blocks, *_: [self.finish(blocks)], state, None, kinds)[0]

    def finish_one(self, types: StateColumns, state: Columns | None) -> Any:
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
