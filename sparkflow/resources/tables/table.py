"""What every table can do: reading."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np
import pyarrow as pa

from sparkflow.arrays.arithmetic import Array
from sparkflow.arrays.columns.encode import block_to_arrow
from sparkflow.arrays.columns.infer import block_type
from sparkflow.arrays.columns.results import in_parts
from sparkflow.arrays.keys.keys import Column
from sparkflow.engines import runtime
from sparkflow.engines.spark.sending import from_arrow
from sparkflow.errors import BadValueError
from sparkflow.resources.tables import shortcuts
from sparkflow.resources.tables.keyed import UNKNOWN, Keyed
from sparkflow.state import display
from sparkflow.state.copies.driver import DriverCopy
from sparkflow.state.protocols import KeysLike
from sparkflow.state.table.value import TableLayout, TableValue

if TYPE_CHECKING:
    import pandas as pd
    from pyspark.sql import DataFrame, SparkSession


class Table(Keyed, abstract=True):
    """Keys are integers, `str` or `bytes`. A list or array is a batch, a tuple a composite key."""

    def _shortcuts(self) -> shortcuts.Shortcuts:
        return {"lookup": shortcuts.lookup(self._access, self._layout, self.lookup)}

    def _reduced(self) -> Table:
        return self

    def lookup(self, keys: Any, default: Any = None, *, ragged: bool = False) -> Any:
        """The values of `keys`, shaped like the keys and then like a value. Also `table[keys]`.

        One key with a scalar value gives a Python scalar. A miss gives `default`, or else the
        table's `default_value`; where that is None, a miss is None or a masked entry. A `default`
        that is shaped like the result has a value for each key.

        With `ragged`, the keys are a list of lists or an Arrow list array, and the result is an
        Arrow list array with the same row lengths.

        >>> sf.HashTable(["a"], [1], 0).lookup([["a", "b"], []], ragged=True).to_pylist()
        [[1, 0], []]
        """
        access = self._access
        if access.routed:
            access = access.route()
        kind, rows = type(keys), None
        if ragged:
            rows, keys = self._flatten(keys)
        elif kind is int or kind is str or kind is bytes:
            value = UNKNOWN if access.pending else access.memo.get(keys, UNKNOWN)
            if value is UNKNOWN:
                value = self._lookup_one(access, keys)
            if value is not UNKNOWN:
                if value is not None:
                    return value
                if default is None:
                    return self._layout.plain_default
        layout = self._layout
        batch = layout.key_type.parse(keys, layout.what)
        values, found = access.read(TableValue.get, batch)
        return layout.present(values, found, batch, default, rows)

    def contains(self, keys: KeysLike) -> Any:
        """Whether each key has a value: a bool, or an array shaped like the keys."""
        return self._contains(keys)

    def size(self) -> int:
        """The number of keys."""
        return int(self._reader().read(TableValue.size))

    def export(self) -> tuple[Any, Any]:
        """All the keys and their values, as arrays in matching order."""
        keys, values = self._reader().read(TableValue.export)
        return self._layout.key_type.present(keys), self._by_name(list(map(_to_numpy, values)))

    def to_dict(self) -> dict[Any, Any]:
        """The contents as a `dict`. Composite and vector keys are tuples, vector values arrays."""
        return self._as_dict(*self._reader().read(TableValue.export))

    def _first_contents(self, resource: DriverCopy) -> str | None:
        first = self._as_dict(*resource.read(TableValue.export, display.FIRST)).items()
        shown = [f"{display.start_of(key)}: {display.start_of(value)}" for key, value in first]
        more = resource.read(TableValue.size) - len(shown)
        return "{" + ", ".join(shown + [f"and {more:,} more"] * (more > 0)) + "}"

    def _as_dict(self, keys: list[Column], values: list[Column]) -> dict[Any, Any]:
        cells = [
            list(array) if array.ndim > 1 else array.tolist() for array in map(_to_numpy, values)
        ]
        rows = map(self._by_name, zip(*cells, strict=True)) if self._layout.named else cells[0]
        return dict(zip(self._layout.key_type.listed(keys), rows, strict=True))

    def to_pandas(self) -> pd.DataFrame:
        """The contents as a pandas frame, with the columns of `to_df`.

        >>> sf.HashTable(["a"], [1], 0).to_pandas().to_dict("records")
        [{'key': 'a', 'value': 1}]
        """
        return as_arrow(self._layout, *self._reader().read(TableValue.export)).to_pandas()

    def to_df(self, spark: SparkSession) -> DataFrame:
        """The contents as a DataFrame of `key` and `value`.

        A composite key gives `key_0`, `key_1` and so on. Several value columns keep their names.
        """
        table = as_arrow(self._layout, *self._reader().read(TableValue.export))
        return from_arrow(runtime.cluster_of(spark), spark, table)

    def _by_name(self, values: Any) -> Any:
        if not self._layout.named:
            return values[0]
        return {field.name: value for field, value in zip(self._layout.fields, values, strict=True)}


def as_arrow(layout: TableLayout, keys: list[Column], values: list[Column]) -> pa.Table:
    """What a table exported, in the columns of `to_df`."""
    if layout.key_type.form == "vector":
        keys = [layout.key_type.present(keys)]
    composite = layout.key_type.form == "tuple"
    names = [f"key_{place}" for place in range(len(keys))] if composite else ["key"]
    names += [field.name or "value" for field in layout.fields]
    if len(set(names)) < len(names):
        raise BadValueError(f"{layout.what} has a value column named like its key: {names}")
    arrays = []
    for name, column in zip(names, keys + values, strict=True):
        kind, what = block_type(column, name), f"column {name!r} of {layout.what}"
        parts = in_parts({name: column}, len(column))  # one Arrow array holds at most 2 GB
        arrays.append(pa.chunked_array([block_to_arrow(p[name], kind, what) for p, _ in parts]))
    table: pa.Table = pa.table(arrays, names=names)
    return table


def _to_numpy(column: Column) -> Array:
    return column if isinstance(column, np.ndarray) else column.to_numpy(zero_copy_only=False)
