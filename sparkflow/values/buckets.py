"""The buckets of a dense table, as a view of the one table layout.

The index that answers lookups is kept at most half full, which batch probing needs. The buckets
that users see follow TensorFlow's rule instead, and keys are placed in them on export.
"""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np

from sparkflow.values.casting import Array
from sparkflow.values.index import mix
from sparkflow.values.keys import Column, Keys, concatenate, take

if TYPE_CHECKING:
    from sparkflow.values.table import TableLayout, TableValue


def set_least(table: TableValue, buckets: int) -> None:
    """Give a table at least this many buckets."""
    table.store.allocate("buckets", (1,), np.int64)[0] = buckets


def count(least: int, keys: int) -> int:
    """The buckets of a table that started with `least`, and has held this many keys."""
    while 5 * keys > 4 * least:
        least *= 2
    return least


def equal_to(keys: Keys, one: Keys) -> Array:
    """Which keys equal a single one."""
    same = np.flatnonzero(keys.tags() == one.tags()[0])
    found = np.zeros(len(keys), bool)
    wanted = [column.tolist()[0] for column in one.columns]
    listed = zip(*(column.tolist() for column in keys.take(same).columns), strict=True)
    found[same] = [list(key) == wanted for key in listed]
    return found


def _places(keys: Keys, buckets: int) -> Array:
    """Each key's bucket under linear probing."""
    homes = (mix(keys.tags()) >> np.uint64(32)).view(np.int64) % buckets
    order, rank = np.argsort(homes, kind="stable"), np.arange(len(homes))
    ordered = np.maximum.accumulate(homes[order] - rank) + rank
    past = ordered >= buckets  # these wrap round to the first free buckets
    ordered[past] = np.setdiff1d(np.arange(len(homes)), ordered[~past])[: past.sum()]
    places = np.empty(len(homes), np.intp)
    places[order] = ordered
    return places


def lay_out(
    layout: TableLayout, keys: list[Column], values: list[Column], buckets: int, empty: Keys | None
) -> tuple[Any, Any]:
    """A table's keys and values with a row per bucket."""
    size, (field,) = len(keys[0]), layout.fields
    rows = np.full(buckets, size)  # one past the end, where a filler is put
    rows[_places(Keys(keys, (size,)), buckets)] = np.arange(size)
    used = rows < size

    def spread(column: Column, filler: Column) -> Column:
        return take(concatenate([column, filler]), rows)

    blank = field.part() if isinstance(field.part, type) else 0
    cells = spread(values[0], field.parse(blank, (1,), None, layout.what))
    fillers = empty or layout.key_type.parse(None, layout.what)
    shown = layout.key_type.present(list(map(spread, keys, fillers.columns)))
    if empty is None:
        shown = (
            tuple(_hide(part, used) for part in shown)
            if isinstance(shown, tuple)
            else _hide(shown, used)
        )
    return shown, field.present(cells, used, (buckets,), field.default)


def _hide(keys: Array, used: Array) -> Array:
    return (
        np.where(used, keys, np.array(None))
        if keys.dtype == object
        else np.ma.array(keys, mask=~used)
    )
