"""Building a table at once from columns, in which keys may repeat."""

from __future__ import annotations

import numpy as np

from sparkflow.arrays.arithmetic import Array, runs
from sparkflow.arrays.keys.keys import Column, Keys, take
from sparkflow.errors import BadValueError, with_values
from sparkflow.state.progress import showing
from sparkflow.state.protocols import MERGED
from sparkflow.state.table.cells import Rows
from sparkflow.state.table.fields import differing
from sparkflow.state.table.value import TableLayout, TableValue


def build_static(layout: TableLayout, keys: Keys, values: list[Column], repeats: str) -> TableValue:
    """A whole table from columns. `repeats` is what two values for one key mean."""
    table = layout.create()
    with showing(f"sparkflow builds {layout.what} of {len(keys):,} keys"):
        entries = table.entries_for(keys)
    if len(table.index) < len(keys):
        kept = kept_rows(layout, keys, values, entries, repeats)
        entries, values = entries.take(kept), [take(column, kept) for column in values]
    table.cells.put(entries, Rows([], values, np.full(len(entries), MERGED, np.uint8)))
    return table


def kept_rows(
    layout: TableLayout, keys: Keys, values: list[Column], entries: Array, repeats: str
) -> Array:
    """One row for each key, given the rows' entries in an index of just these keys."""
    order, starts = runs(entries)
    first = order.take(starts)
    if repeats == "raise":
        _require_agreement(layout, keys, values, first.take(entries - 1))
    return first if repeats != "last" else order.take(np.append(starts[1:], len(order)) - 1)


def _require_agreement(layout: TableLayout, keys: Keys, values: list[Column], first: Array) -> None:
    for column in values:
        rows = np.flatnonzero(differing(column, take(column, first)))[:1]
        if len(rows):
            key = layout.key_type.listed(keys.take(rows).columns)[0]
            a, b = take(column, np.array([first[rows[0]], rows[0]])).tolist()
            raise with_values(
                BadValueError(f"the key {key!r} has two values in {layout.what}: {a!r} and {b!r}")
            )
