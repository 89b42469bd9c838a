"""What every statistic can do. Its state varies in size, so it is a few rows for each group."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from decimal import Decimal
from typing import Any, ClassVar

import numpy as np
import pyarrow as pa

from sparkflow.arrays.arithmetic import Array
from sparkflow.arrays.columns.encode import block_to_arrow
from sparkflow.arrays.columns.types import list_of, normal
from sparkflow.arrays.keys.casting import list_lengths, null_mask, whole
from sparkflow.errors import CastError
from sparkflow.resources.statistics import times
from sparkflow.resources.statistics.inputs import flattened, to_column
from sparkflow.state.combiners.columns import Columns, RunMerger, StateColumns, Usable
from sparkflow.state.combiners.rule import ColumnRule

SAVED_TIMES = ("date", "timestamp", "timestamp_ntz")  # as `Statistic.saved_types` names them


@dataclass(frozen=True, eq=False)
class Entries:
    """The states of some groups: `lengths[0]` rows for the first group, and so on. Immutable."""

    rows: pa.RecordBatch
    lengths: Array

    @classmethod
    def of(cls, lengths: Array, **columns: Array | pa.Array) -> Entries:
        """Entries with these columns."""
        return cls(pa.record_batch(columns), lengths)

    @classmethod
    def of_lists(cls, state: Columns, types: StateColumns) -> Entries:
        """The entries of a state in Arrow, whose one column has a list of them for each group."""
        column = whole(state[0])
        if column.type != types.state[0]:  # the JVM labels times with the session's zone
            column = block_to_arrow(column, types.state[0], types.what)
        # Not `from_struct_array`, which in pyarrow 18 takes all the rows that a slice was cut from.
        rows = pa.RecordBatch.from_arrays(column.flatten().flatten(), column.type.value_type.names)
        return cls(rows, list_lengths(column).astype(np.int64))

    def as_lists(self, kind: pa.DataType) -> Columns:
        """The reverse of `of_lists`, for a column of this type."""
        offsets = pa.array(np.append(0, np.cumsum(self.lengths)), pa.int32())
        return [pa.ListArray.from_arrays(offsets, self.rows.to_struct_array(), kind)]

    def __getitem__(self, name: str) -> Array:
        """A column, with any times as integers."""
        column: Array = times.ticks(self.rows.column(name)).to_numpy(zero_copy_only=False)
        return column

    @property
    def kind(self) -> pa.DataType:
        """The type of the first column."""
        return self.rows.column(0).type

    def as_times(self, kind: pa.DataType, *names: str) -> Entries:
        """The same, with the integers in some columns as times again, if `kind` is a time."""
        rows = self.rows
        for name in names if times.is_time(kind) else ():
            place = rows.schema.get_field_index(name)
            rows = rows.set_column(place, name, times.of_ticks(rows.column(place), kind))
        return Entries(rows, self.lengths)

    @property
    def starts(self) -> Array:
        """Each group's first row."""
        return np.asarray(np.cumsum(self.lengths) - self.lengths)

    @property
    def groups(self) -> Array:
        """Each row's group."""
        return np.repeat(np.arange(len(self.lengths)), self.lengths)

    def longer_than(self, limit: int) -> list[int]:
        """The groups with more rows than this. They are few, so a loop over them is cheap."""
        return [int(group) for group in np.flatnonzero(self.lengths > limit)]

    def shortened(self, limit: int, shorten: Callable[[Entries], Entries]) -> Entries:
        """The same, with each group that has more rows than `limit` put through `shorten`."""
        parts, lengths, starts, done = [], self.lengths.copy(), self.starts, 0
        for group in self.longer_than(limit):
            start, length = int(starts[group]), self.lengths[group : group + 1]
            short = shorten(Entries(self.rows.slice(start, length[0]), length)).rows
            parts += [self.rows.slice(done, start - done), short]
            lengths[group], done = len(short), start + int(length[0])
        return Entries(_stacked([*parts, self.rows.slice(done)]), lengths) if parts else self


@dataclass(frozen=True)
class Statistic(ColumnRule):
    """A rule whose states merge by putting their entries together and compacting them.

    A resource is one group, and `aggregate` has a group for each key. The first column of the
    entries has the type of the values, unless the statistic does not keep any.

    A subclass defines `checked`, `entries`, `compact` and `results`, with which this class answers
    the reductions as a combiner does. Its fields are its settings.
    """

    # The classes of the single values that a task may buffer.
    singles: ClassVar[frozenset[type]] = frozenset({int, float, bool, Decimal, type(None)})
    # The columns of the entries in a checkpoint, each with its type, or None for that of the
    # values. These and the types that the values may have are part of the stored format.
    saved_columns: ClassVar[dict[str, str | None]]
    saved_types: ClassVar[tuple[str, ...]] = ("int64", "float64")

    @property
    def settings(self) -> dict[str, Any]:
        """What two statistics have to agree on for their states to merge, as JSON."""
        return dict(vars(self))

    @property
    def value_shape(self) -> tuple[int, ...]:
        """The shape of one value. Without one, each element of an array is a value."""
        return ()

    @property
    def width(self) -> int:
        """How many of the flat values that `parse` gives belong together."""
        return math.prod(self.value_shape)

    def at(self, *place: int) -> Statistic:
        return self

    def progress(self, entries: Entries) -> int:
        """A number that grows with every block, if the rule needs it as a part of a place."""
        return 0

    def column_of(self, values: Any, what: str) -> pa.Array:
        """What `accumulate` was given, with a row for each value."""
        return to_column(values, what)

    def parse(self, column: pa.Array, bounds: Array, what: str) -> tuple[pa.Array, Array]:
        """A column as flat values of a type that this takes, and where some rows start in them."""
        values, bounds = flattened(column, bounds, what)
        return self.checked(values, what), bounds

    def checked(self, values: pa.Array, what: str) -> pa.Array:
        """Flat values in the type in which they are kept."""
        raise NotImplementedError

    def entries(self, values: pa.Array, lengths: Array) -> Entries:
        """The states of groups with these numbers of parsed values. They need not be compact."""
        raise NotImplementedError

    def compact(self, entries: Entries) -> Entries:
        """The same states within their bound."""
        raise NotImplementedError

    def results(self, entries: Entries) -> pa.Array:
        """The result of each group, from compact states."""
        raise NotImplementedError

    def value(self, entries: Entries) -> Any:
        """The result of one group, as its resource gives it."""
        return self.results(entries)[0].as_py()

    def to_saved(self, entries: Entries) -> Entries:
        """One group's entries in the `saved_columns`."""
        return entries

    def from_saved(self, entries: Entries, what: str) -> Entries:
        """The reverse, if there are any. It raises ValueError unless a group can have them."""
        return entries

    def empty(self) -> Entries:
        """The state of one group that has had no values."""
        return self.entries(pa.array([], pa.int64()), np.zeros(1, np.int64))

    def merged(self, parts: Sequence[Entries], what: str) -> Entries:
        """Merge each group of a part with the same group of the others."""
        parts = [part for part in parts if len(part.rows)] or parts[:1]
        rows = _stacked(_alike([part.rows for part in parts], what))
        if len(parts[0].lengths) > 1:
            groups = np.concatenate([part.groups for part in parts])
            rows = rows.take(np.argsort(groups, kind="stable"))
        return self.compact(Entries(rows, np.sum([part.lengths for part in parts], axis=0)))

    def column_types(self, column: pa.Field, name: str) -> StateColumns:
        """The types as they come out for one null."""
        field = pa.field(name, normal(column.type))
        entries = self._of_runs(pa.nulls(1, field.type), np.arange(1), name)
        state, result = list_of(pa.struct(list(entries.rows.schema))), self.results(entries).type
        return StateColumns(name, field, (state,), pa.field(name, result))

    def summarize_column(
        self, types: StateColumns, column: pa.Array, starts: Array, usable: Usable
    ) -> Columns:
        """A statistic sees every row, since it skips or counts the nulls itself."""
        return self._of_runs(column, starts, types.name).as_lists(types.state[0])

    def _of_runs(self, column: pa.Array, starts: Array, name: str) -> Entries:
        what = f"the statistic for column {name!r}"
        values, bounds = self.parse(column, np.append(starts, len(column)), what)
        return self.compact(self.entries(values, np.diff(bounds)))

    def run_merger(self, types: StateColumns) -> RunMerger:
        def merge(state: Columns, starts: Array) -> Columns:
            parts = Entries.of_lists(state, types)
            joined = Entries(parts.rows, np.add.reduceat(parts.lengths, starts))
            return self.compact(joined).as_lists(types.state[0])

        return merge

    def finish_column(self, types: StateColumns, state: Columns) -> pa.Array:
        return self.results(Entries.of_lists(state, types))

    def finish_one(self, types: StateColumns, state: Columns | None) -> Any:
        return self.value(self.empty() if state is None else Entries.of_lists(state, types))


def present(values: pa.Array, lengths: Array) -> tuple[pa.Array, Array]:
    """The values that are neither null nor NaN, and how many of them each group has."""
    if pa.types.is_floating(values.type):
        missing = np.isnan(values.to_numpy(zero_copy_only=False))
    else:
        missing = null_mask(values) if values.null_count else np.zeros(0, bool)
    if not missing.any():
        return values, lengths
    before = np.searchsorted(np.flatnonzero(missing), np.cumsum(lengths))
    return values.filter(pa.array(~missing)), lengths - np.diff(before, prepend=0)


def _stacked(parts: list[pa.RecordBatch]) -> pa.RecordBatch:
    columns = pa.Table.from_batches(parts).columns
    return pa.RecordBatch.from_arrays(list(map(whole, columns)), schema=parts[0].schema)


def _alike(parts: list[pa.RecordBatch], what: str) -> list[pa.RecordBatch]:
    """Integers become floats beside floats, as in a pandas column that has a null."""
    schemas = {part.schema.field(0).type: part.schema for part in parts}
    if len(schemas) == 1:
        return parts
    if set(schemas) != {pa.int64(), pa.float64()}:
        names = " and ".join(sorted(map(str, schemas)))
        raise CastError(f"{what} was given values of the types {names}; convert them to one type")
    try:
        return [part.cast(schemas[pa.float64()]) for part in parts]
    except pa.ArrowInvalid:
        raise CastError(
            f"{what} was given floats, and integers past 2**53, which a float cannot hold exactly; "
            "convert them to one type"
        ) from None
