"""`MutableHashTable`."""

from __future__ import annotations

from typing import Any

from sparkflow.errors import BadTypeError
from sparkflow.resources.access import Spec
from sparkflow.resources.buffers import REMOVE, TableBuffer
from sparkflow.resources.handle import check_scope, check_staleness, label
from sparkflow.resources.home import Home
from sparkflow.resources.static import HashTable, static_copy
from sparkflow.resources.table import Table
from sparkflow.values.fields import Field
from sparkflow.values.keys import Keys, KeyType, parse_part
from sparkflow.values.rules import Rule
from sparkflow.values.table import TableLayout, TableValue

_RULES = ("sum", "min", "max", "mean", "last")


class MutableHashTable(Table):
    """A table that tasks read and fill. A value is shaped like `default_value`.

    Without `merge`, tasks can only read it. With a rule, each task writes to a private copy,
    and `sf.reduce` merges those so that every row counts once, whatever Spark retries.
    A `shared_name`, or a `name` with `checkpoint=True`, shares it among the sessions of one
    runtime; otherwise it is freed with its session, or with its last handle.

    With `scope="global"` it lives on the parameter server, and tasks move only the keys that
    they touch. `staleness` is how many of a task's writes may wait before it pushes them.

    >>> counts = sf.MutableHashTable(str, np.int64, 0, merge="sum")
    >>> counts.accumulate(["a", "b", "a"], 1)
    >>> counts.to_dict()
    {'a': 2, 'b': 1}
    """

    def __init__(
        self,
        key_dtype: Any,
        value_dtype: Any,
        default_value: Any,
        *,
        shared_name: str | None = None,
        name: str | None = None,
        checkpoint: bool = True,
        merge: Any = None,
        scope: str = "partition",
        staleness: int = 0,
    ) -> None:
        what = label("MutableHashTable", name if shared_name is None else shared_name)
        layout = mutable_layout(KeyType.declare(key_dtype), value_dtype, default_value, merge, what)
        options, known_as = {"staleness": check_staleness(staleness, scope)}, shared_name or name
        spec = Spec("MutableHashTable", known_as, what, layout, check_scope(scope), options=options)
        self._start(spec, layout.create(), shared_name, checkpoint)

    def _start(
        self, spec: Spec, empty: TableValue, shared_name: str | None, checkpoint: bool
    ) -> None:
        home = Home(spec, empty.copy())
        home.initial, home.checkpointed = empty, bool(checkpoint)
        home.use_buffer(TableBuffer(empty.layout, accumulating=False))
        strict = shared_name is not None
        self._declare(home, shared=strict or (spec.name is not None and checkpoint), strict=strict)

    def _keys_to_write(self, keys: Any) -> Keys:
        return self._layout.key_type.parse(keys, self._layout.what, writing=True)

    def insert(self, keys: Any, values: Any) -> None:
        """Set a value per key, or one value for all the keys. Of repeated keys, the last wins."""
        if not self._buffered("insert", keys, values):
            batch = self._keys_to_write(keys)
            self._writer().write("insert", batch, self._layout.parse_values(values, batch))

    def accumulate(self, keys: Any, values: Any) -> None:
        """Combine values into keys by the merge rule. A key's first value starts it."""
        if not self._buffered("accumulate", keys, values):
            batch = self._keys_to_write(keys)
            self._writer().write("accumulate", batch, self._layout.parse_addends(values, batch))

    def remove(self, keys: Any) -> None:
        """Forget keys. An absent key is no error."""
        if not self._buffered("remove", keys, REMOVE):
            self._writer().write("remove", self._keys_to_write(keys))

    def reset(self) -> None:
        """Forget every key."""
        self._writer().write("reset")

    def freeze(self) -> HashTable:
        """A private `HashTable` with the contents as they are now."""
        return static_copy(self._layout, *self._reader().read("export"))


def mutable_layout(
    key_type: KeyType, dtype: Any, default: Any, merge: Any, what: str
) -> TableLayout:
    rule, part = Rule.parse(merge, _RULES), parse_part(dtype, "value_dtype")
    if isinstance(part, type):
        if rule.name not in ("none", "last"):
            raise BadTypeError(f"{what} holds strings, which merge only by 'last'")
    elif rule.name == "mean" and part.kind != "f":
        raise BadTypeError(f"{what} has merge='mean', which needs a float value_dtype")
    elif rule.name == "sum" and part.kind == "b":
        raise BadTypeError(f"{what} holds bools, which have no sum; use integers, or merge='max'")
    return TableLayout(key_type, (Field.declare(None, part, default),), rule, what)
