"""`HashTable`."""

from __future__ import annotations

from typing import Any

from sparkflow.errors import BadTypeError, BadValueError
from sparkflow.resources.access import Spec
from sparkflow.resources.handle import label
from sparkflow.resources.home import Home
from sparkflow.resources.table import Table
from sparkflow.values.fields import Field
from sparkflow.values.keys import KeyType
from sparkflow.values.rules import Rule
from sparkflow.values.table import TableLayout, TableValue, build_static


class HashTable(Table):
    """A table that never changes. Each executor keeps one copy, which all its workers map.

    `values` has a row per key, or is a dict of such columns with a dict as `default_value`.
    A key may repeat only with the same value. With a `shared_name` the table is shared by the
    sessions of one runtime; otherwise it is freed with its session, or with its last handle.

    >>> names = sf.HashTable([1, 2], ["one", "two"], "?")
    >>> names.lookup([2, 3]).tolist()
    ['two', '?']
    """

    def __init__(
        self,
        keys: Any,
        values: Any,
        default_value: Any,
        *,
        shared_name: str | None = None,
        name: str | None = None,
    ) -> None:
        self._build(keys, values, default_value, shared_name, name, "raise")

    def _build(
        self,
        keys: Any,
        values: Any,
        default: Any,
        shared_name: str | None,
        name: str | None,
        repeats: str,
    ) -> None:
        what = label("HashTable", name if shared_name is None else shared_name)
        key_type = KeyType.infer(keys)
        batch = key_type.parse(keys, what, writing=True)
        if not len(batch) and isinstance(keys, list):
            key_type = KeyType(key_type.parts, "unknown")
        layout = TableLayout(
            key_type, _fields(values, default, len(batch.shape)), Rule("none"), what
        )
        value = build_static(layout, batch, layout.parse_values(values, batch), repeats)
        self._adopt(value, shared_name, name)

    def _adopt(self, value: TableValue, shared_name: str | None, name: str | None) -> None:
        layout = value.layout
        spec = Spec("HashTable", shared_name or name, layout.what, layout, mutable=False)
        self._declare(Home(spec, value), shared=shared_name is not None, strict=True)


def _fields(values: Any, default: Any, key_axes: int) -> tuple[Field, ...]:
    if not isinstance(values, dict):
        if isinstance(default, dict):
            raise BadTypeError("default_value is a dict, but there is only one value column")
        return (Field.infer(None, values, default, key_axes),)
    if not values or not all(isinstance(name, str) for name in values):
        raise BadTypeError("several value columns are given as {column name: values}")
    if default is not None and not (isinstance(default, dict) and set(default) == set(values)):
        raise BadValueError(
            f"default_value is {default!r}; expected None, or a dict of {list(values)}"
        )
    return tuple(
        Field.infer(name, column, default and default[name], key_axes)
        for name, column in values.items()
    )
