"""A table's next arrays, made so that the present ones are still there if the change fails."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator

import numpy as np

from sparkflow.arrays.arithmetic import Array
from sparkflow.arrays.keys.keyindex import KeyIndex
from sparkflow.state.table.cells import Rows
from sparkflow.state.table.schema import TableSchema

_COUNTERS = 4  # no array of counters is longer
_STEP_BYTES = 4 * 2**20


def in_place(
    schema: TableSchema, arrays: dict[str, Array], index: KeyIndex, changes: Iterable[Rows]
) -> tuple[dict[str, Array], Callable[[], None]]:
    """The arrays for a table that shares these, and may absorb `changes` and nothing else.

    These are as they were only after the function that comes with them, which may be called again.
    """
    count = len(index)
    columns = "mark", "value0", "weight", *schema.extras(changes=False)
    names = [name for name in columns if name in arrays]
    before: list[tuple[str, Array, Array]] = []
    for rows in changes:
        entries = index.find(rows.as_keys())
        entries = entries[entries != 0]
        before += [(name, entries, arrays[name].take(entries, axis=0)) for name in names]
    counters = {name: array.copy() for name, array in arrays.items() if array.size <= _COUNTERS}

    def undo() -> None:
        for name, entries, cells in before:
            arrays[name][entries] = cells
        # New keys took only free slots and spare rows, and an array that grew is another array.
        arrays["slots"][arrays["slots"] > count] = 0
        arrays["mark"][count + 1 :] = 0

    return arrays | counters, undo


def steps(rows: Rows) -> Iterator[Rows]:
    """The rows a few megabytes at a time, because absorbing makes several temporary copies."""
    count = min(1 + sum(column.nbytes for column in rows.values) // _STEP_BYTES, len(rows))
    if count == 1:
        return iter([rows])
    return map(rows.take, np.array_split(np.arange(len(rows)), count))
