"""What every table can do: reading."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np
import pyarrow as pa

from sparkflow import context
from sparkflow.columns.encode import block_to_arrow
from sparkflow.columns.infer import block_type
from sparkflow.errors import BadValueError
from sparkflow.resources import shortcuts
from sparkflow.resources.access import Access
from sparkflow.resources.buffers import key_check
from sparkflow.resources.handle import Resource
from sparkflow.values.keys import Column
from sparkflow.values.table import TableLayout

if TYPE_CHECKING:
    from pyspark.sql import DataFrame

_UNKNOWN: Any = object()
_SHORTCUTS = ("lookup", "accumulate")


class Table(Resource):
    """Keys are integers, `str` or `bytes`. A list or array is a batch, a tuple a composite key."""

    @property
    def _layout(self) -> TableLayout:
        return self._access.spec.layout  # type: ignore[return-value]

    def __getstate__(self) -> dict[str, Any]:
        return {name: part for name, part in vars(self).items() if name not in _SHORTCUTS}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        access, layout = self._access, self._layout
        if not layout.plain or access.routed or not type(self).__module__.startswith("sparkflow."):
            return
        # The general methods are those of a twin, so that no cycle keeps a snapshot mapped.
        twin: Any = object.__new__(type(self))
        vars(twin).update(state)
        vars(self)["lookup"] = shortcuts.lookup(access, layout, twin.lookup)
        if "accumulate" in access.buffer.methods:
            vars(self)["accumulate"] = shortcuts.accumulate(access, layout, twin.accumulate)

    def lookup(self, keys: Any, default: Any = None) -> Any:
        """The values of `keys`, shaped like the keys and then like a value.

        One key with a scalar value gives a Python scalar. A miss gives `default`, or else the
        table's `default_value`; where that is None, a miss is None or a masked entry.
        """
        access = self._access
        if access.routed:
            access = access.route()
        kind = type(keys)
        if kind is int or kind is str or kind is bytes:
            value = _UNKNOWN if access.pending else access.memo.get(keys, _UNKNOWN)
            if value is _UNKNOWN:
                value = self._lookup_one(access, keys)
            if value is not _UNKNOWN:
                if value is not None:
                    return value
                if default is None:
                    return self._layout.plain_default
        layout = self._layout
        batch = layout.key_type.parse(keys, layout.what)
        values, found = access.read("get", batch)
        return layout.present(values, found, batch, default)

    def _lookup_one(self, access: Access, key: Any) -> Any:
        layout = self._layout
        if layout.plain and key_check(layout.key_type)(key):
            return access.recall(key, "get_one", key)
        return _UNKNOWN

    def contains(self, keys: Any) -> Any:
        """Whether each key has a value: a bool, or an array shaped like the keys."""
        access, layout = self._reader(), self._layout
        if type(keys) in (int, str, bytes):
            value = self._lookup_one(access, keys)
            if value is not _UNKNOWN:
                return value is not None
        batch = layout.key_type.parse(keys, layout.what)
        found = access.read("contains", batch)
        return found.reshape(batch.shape) if batch.shape else bool(found[0])

    def __contains__(self, key: Any) -> bool:
        return bool(self.contains(key))

    def size(self) -> int:
        """The number of keys."""
        return int(self._reader().read("size"))

    def __len__(self) -> int:
        return self.size()

    def export(self) -> tuple[Any, Any]:
        """All the keys and their values, as arrays in matching order."""
        keys, values = self._reader().read("export")
        return self._layout.key_type.present(keys), self._by_name(list(map(_to_numpy, values)))

    def to_dict(self) -> dict[Any, Any]:
        """The contents as a `dict`. Composite and vector keys are tuples, vector values arrays."""
        keys, values = self._reader().read("export")
        cells = [
            list(array) if array.ndim > 1 else array.tolist() for array in map(_to_numpy, values)
        ]
        rows = map(self._by_name, zip(*cells, strict=True)) if self._layout.named else cells[0]
        return dict(zip(self._layout.key_type.listed(keys), rows, strict=True))

    def to_df(self, spark: Any) -> DataFrame:
        """The contents as a DataFrame of `key` and `value`.

        A composite key gives `key_0`, `key_1` and so on. Several value columns keep their names.
        """
        layout = self._layout
        keys, values = self._reader().read("export")
        if layout.key_type.form == "vector":
            keys = [layout.key_type.present(keys)]
        composite = layout.key_type.form == "tuple"
        names = [f"key_{place}" for place in range(len(keys))] if composite else ["key"]
        names += [field.name or "value" for field in layout.fields]
        if len(set(names)) < len(names):
            raise BadValueError(f"{layout.what} has a value column named like its key: {names}")
        arrays = [
            block_to_arrow(column, block_type(column, name), f"column {name!r} of {layout.what}")
            for name, column in zip(names, keys + values, strict=True)
        ]
        frame: DataFrame = context.runtime.to_frame(spark, pa.table(arrays, names=names))
        return frame

    def _by_name(self, values: Any) -> Any:
        if not self._layout.named:
            return values[0]
        return {field.name: value for field, value in zip(self._layout.fields, values, strict=True)}


def _to_numpy(column: Column) -> Any:
    return column if isinstance(column, np.ndarray) else column.to_numpy(zero_copy_only=False)
