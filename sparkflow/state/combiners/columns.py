"""A combiner's state as Arrow columns, and the way from those to NumPy's blocks and back."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TypeAlias

import numpy as np
import pyarrow as pa

from sparkflow.arrays.arithmetic import Array, DType
from sparkflow.arrays.columns import decode, infer
from sparkflow.arrays.columns.encode import block_to_arrow, spread
from sparkflow.arrays.columns.types import is_number, is_vector
from sparkflow.arrays.keys.casting import is_list, list_lengths
from sparkflow.errors import BadValueError

Columns: TypeAlias = list[pa.Array]  # a state in Arrow, with a row for each group
# Merges each run of rows into one, given the row at which each run starts.
RunMerger: TypeAlias = Callable[[Columns, Array], Columns]
# Gives which rows of a column hold no null. It raises if there is a null that is not allowed.
Usable: TypeAlias = Callable[[], Array]
# Makes a row for each run, from blocks, the starts of their runs, and those runs' numbers.
Step: TypeAlias = Callable[[list[Array], Array, Array], list[Array]]


@dataclass(frozen=True)
class StateColumns:
    """The Arrow types of one output: of its values, its state and its result."""

    name: str
    values: pa.Field
    state: tuple[pa.DataType, ...]
    result: pa.Field
    shape: decode.Shape = None  # of one value, if the input column declares it

    @property
    def what(self) -> str:
        """How messages call the output."""
        return f"column {self.name!r}"

    def rows(self, state: Columns) -> list[list[Array] | None]:
        """Each row as a state of one group."""

        def cells(column: pa.Array) -> list[Array]:
            dtype = form_of(column.type)[0]
            if dtype.kind == "O":
                return list(decode.objects(list(decode.to_rows(column, self.what)))[:, None])
            if dtype.kind == "m":
                return list(column.to_numpy(zero_copy_only=False)[:, None])
            return [np.array([row]) for row in decode.to_rows(column, self.what)]

        rows = zip(state[0].is_valid().to_pylist(), *map(cells, state), strict=True)
        return [row if valid else None for valid, *row in rows]

    def by_runs(
        self,
        step: Step | None,
        columns: Columns,
        starts: Array | None,
        kinds: Sequence[pa.DataType],
        usable: Array | None = None,
        shape: decode.Shape = None,
    ) -> Columns:
        """A row for each run, by default each of one row, which is null if it has no usable rows.

        Without a `step` it is the run's last row, which may be of any type.
        """
        starts = np.arange(len(columns[0])) if starts is None else starts
        usable = columns[0].is_valid().to_numpy(zero_copy_only=False) if usable is None else usable
        filled = np.ones(len(starts), bool)
        if not usable.all():
            filled = np.logical_or.reduceat(usable, starts)
            starts = (np.cumsum(usable) - usable)[starts[filled]]
            columns = [column.filter(pa.array(usable)) for column in columns]
        if not len(starts):
            made = [pa.array([], kind) for kind in kinds]
        elif step is None:
            last = columns[0].take(np.append(starts[1:], len(columns[0])) - 1)
            made = [block_to_arrow(last, kinds[0], self.what)]
        else:
            made = self._by_shapes(step, columns, starts, np.flatnonzero(filled), kinds, shape)
        return made if filled.all() else [spread(column, filled) for column in made]

    def _by_shapes(
        self,
        step: Step,
        columns: Columns,
        starts: Array,
        numbers: Array,
        kinds: Sequence[pa.DataType],
        shape: decode.Shape,
    ) -> Columns:
        """Arrays have to be of one shape within a key, but not from one key to the next."""
        try:
            blocks = [decode.to_block(column, self.what, shape) for column in columns]
        except BadValueError:
            if len(starts) == 1:
                raise
        else:
            made = zip(step(blocks, starts, numbers), kinds, strict=True)
            return [block_to_arrow(block, kind, self.what) for block, kind in made]
        sizes = np.diff(starts, append=len(columns[0]))
        sets = list_lengths(columns[0])[starts] if is_list(columns[0].type) else np.zeros(1)
        if sets.min() == sets.max():  # they differ further in
            sets = np.arange(len(starts)) < len(starts) // 2
        parts = []
        for own in (sets == label for label in np.unique(sets)):
            taken = [column.filter(pa.array(np.repeat(own, sizes))) for column in columns]
            first = np.cumsum(sizes[own]) - sizes[own]
            parts.append(self._by_shapes(step, taken, first, numbers[own], kinds, shape))
        order = np.argsort(np.argsort(sets, kind="stable"))
        return [pa.concat_arrays(part).take(order) for part in zip(*parts, strict=True)]


def form_of(kind: pa.DataType) -> tuple[DType, tuple[int, ...]]:
    """A column's NumPy type, and -1 for each axis of a row."""
    if is_list(kind):
        dtype, shape = form_of(kind.value_type)
        return dtype, (-1, *shape)
    if is_vector(kind):
        return np.dtype(np.float64), (-1,)
    if pa.types.is_duration(kind):
        return np.dtype(f"m8[{kind.unit}]"), ()
    if is_number(kind):
        return pa.array([], kind).to_numpy(zero_copy_only=False).dtype, ()
    return np.dtype(object), ()


def type_of(form: tuple[DType, tuple[int, ...]], values: pa.Field) -> pa.DataType:
    """The Arrow type for rows of this form, which is that of the values if they have the form."""
    if form == form_of(values.type):
        return values.type
    return infer.block_type(np.zeros((0, *map(abs, form[1])), form[0]), values.name)


def element_of(kind: pa.DataType) -> pa.DataType:
    """The type of what is inside any number of lists."""
    return element_of(kind.value_type) if is_list(kind) else kind
