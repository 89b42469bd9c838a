"""A table or a vocabulary in a checkpoint: its rows, and nothing of its index."""

from __future__ import annotations

import math
import secrets
from typing import Any

import numpy as np

from sparkflow.checkpoint.datasets import Dataset, Form, Saved
from sparkflow.checkpoint.folders import Capture
from sparkflow.checkpoint.manifest import count, get
from sparkflow.checkpoint.spelling import (
    read_scalar,
    read_shape,
    read_sharing,
    read_type,
    spell_scalar,
    spell_type,
)
from sparkflow.resources.access import Spec
from sparkflow.resources.dense import MutableDenseHashTable
from sparkflow.resources.handle import Resource, label
from sparkflow.resources.home import Home
from sparkflow.resources.mutable import MutableHashTable
from sparkflow.resources.static import HashTable
from sparkflow.resources.vocabulary import Vocabulary
from sparkflow.values import buckets
from sparkflow.values.cells import Rows
from sparkflow.values.fields import Field
from sparkflow.values.keys import Column, Keys, KeyType
from sparkflow.values.protocols import FOLDED
from sparkflow.values.rules import Rule
from sparkflow.values.table import TableLayout, TableValue

_DENSE = "MutableDenseHashTable"


def form(spec: Spec) -> dict[str, Any]:
    """The fields on which a saved table and the one that it restores have to agree."""
    layout: Any = spec.layout
    fields = {
        "key_form": layout.key_type.form,
        "key_types": [spell_type(part, spec.what) for part in layout.key_type.parts],
        "values": [
            {"name": f.name, "type": spell_type(f.part, spec.what), "shape": list(f.shape)}
            for f in layout.fields
        ],
    }
    if spec.kind == _DENSE:
        empty = spec.options["empty_key"]
        parts = empty if isinstance(empty, tuple) else [empty]
        fields["empty_key"] = None if empty is None else list(map(spell_scalar, parts))
    if spec.kind == "Vocabulary":
        fields["num_oov_buckets"] = spec.options["num_oov_buckets"]
    return fields


def _forms(layout: TableLayout) -> dict[str, Form]:
    forms: dict[str, Form] = {f"key_{n}": (p, ()) for n, p in enumerate(layout.key_type.parts)}
    forms |= {f"value_{n}": (field.part, field.shape) for n, field in enumerate(layout.fields)}
    if layout.rule.name == "mean":
        forms["value_0"] = np.dtype(np.float64), layout.fields[0].shape
        forms["weight"] = np.dtype(np.int64), ()
    return forms


def capture(home: Home) -> Capture:
    """The table as it is now. Hold its lock."""
    table: Any = home.lend()

    def cut(start: int, stop: int) -> list[Column]:
        rows = table.rows(np.flatnonzero(table.cells.marks[start + 1 : stop + 1]) + (start + 1))
        return [*rows.keys, *rows.values, *([] if rows.weights is None else [rows.weights])]

    fields = {"defaults": [_spell_default(field) for field in table.layout.fields]}
    if home.spec.kind == _DENSE:
        fields["num_buckets"] = table.num_buckets()
    size = sum(array.nbytes for array in table.freeze().values())
    return fields, {"rows": Dataset(_forms(table.layout), len(table.index), size, cut)}


def _spell_default(field: Field) -> list[Any] | None:
    if field.default is None:
        return None
    listed = [field.default] if isinstance(field.part, type) else field.default.ravel().tolist()
    return list(map(spell_scalar, listed))


def _read_field(fields: Any, default: Any) -> Field:
    part, shape = read_type(get(fields, "type", str)), read_shape(fields)
    if isinstance(part, type) and shape:
        raise ValueError(f"a column of strings has the shape {shape}")
    if default is not None:
        if not isinstance(default, list) or len(default) != math.prod(shape):
            raise ValueError(f"a default is not a list that fills the shape {shape}")
        items = [read_scalar(item, part) for item in default]
        default = np.array(items, object).reshape(shape) if shape else items[0]
    return Field.declare(get(fields, "name", str, type(None)), part, default, shape)


def _read_key_type(fields: Any) -> KeyType:
    parts = KeyType.declare([read_type(name) for name in get(fields, "key_types", list)]).parts
    key_form = get(fields, "key_form", str)
    if key_form == "vector":
        return KeyType.declare(parts[0], len(parts))
    if key_form != "tuple" and (key_form not in ("single", "unknown") or len(parts) > 1):
        raise ValueError(f"{key_form!r} is not a form for a key of {len(parts)} parts")
    return KeyType(parts, key_form)


def declare(saved: Saved) -> Resource:
    """An empty table or vocabulary that the saved one fits."""
    kind, fields = saved.fields["kind"], saved.fields
    if kind == "Vocabulary":
        return Vocabulary([], num_oov_buckets=count(fields, "num_oov_buckets"))
    keys = _read_key_type(fields)
    listed = zip(get(fields, "values", list), get(fields, "defaults", list), strict=True)
    columns = tuple(_read_field(*pair) for pair in listed)
    names = {column.name for column in columns}
    if not names or len(names) < len(columns) or (None in names and len(names) > 1):
        raise ValueError(f"the value columns of {saved.keyword!r} need distinct names")
    if kind == "HashTable":
        table = HashTable.__new__(HashTable)
        layout = TableLayout(keys, columns, Rule("none"), label(kind, None))
        table._adopt(layout.create(), None, None)
        return table
    key_dtype = keys.parts if keys.form == "tuple" else keys.parts[0]
    arguments = key_dtype, columns[0].part, columns[0].default
    if kind != _DENSE:
        return MutableHashTable(*arguments, **read_sharing(fields))
    empty = get(fields, "empty_key", list, type(None))
    if empty is not None:
        items = [read_scalar(*pair) for pair in zip(empty, keys.parts, strict=True)]
        empty = {"vector": items, "tuple": tuple(items)}.get(keys.form, items[0])
    return MutableDenseHashTable(*arguments, empty, **read_sharing(fields))


def read(saved: Saved, spec: Spec) -> TableValue:
    """The saved contents, for a table that they fit."""
    layout: Any = spec.layout
    forms, table = _forms(layout), layout.create()
    total, width = saved.rows("rows", forms), len(layout.key_type.parts)
    if total and layout.key_type.form == "unknown":
        raise ValueError(f"{saved.keyword!r} has rows, but no key type")
    empty = spec.options.get("empty_key")
    reserved = None if empty is None else layout.key_type.parse(empty, spec.what)
    # Growing by doubling would copy everything, and hold it twice meanwhile.
    table.index.reserve(total)
    table.cells.reserve(total)
    for number, columns in enumerate(saved.batches("rows", forms)):
        keys = Keys(columns[:width], (len(columns[0]),))
        weights = columns.pop() if "weight" in forms else None
        if weights is not None and weights.min() < 0:
            raise ValueError(f"{saved.keyword!r} has a negative weight")
        if reserved is not None and buckets.equal_to(keys, reserved).any():
            raise ValueError(f"{saved.keyword!r} holds its own empty_key")
        before = len(table.index)
        entries = table.index.add(keys, mostly_new=True)
        if len(table.index) - before < len(keys):
            raise ValueError(f"{saved.keyword!r} holds a key twice")
        marks = np.full(len(keys), FOLDED, np.uint8)
        table.cells.put(entries, Rows([], columns[width:], marks, weights))
        if number == 0 and len(keys) < total:
            _reserve_strings(saved, table, total / len(keys))
    if spec.kind == _DENSE:
        least = count(saved.fields, "num_buckets", least=1)
        if least & (least - 1) or least > 2**32:
            raise ValueError(f"'num_buckets' is {least}, not a power of two up to 2**32")
        buckets.set_least(table, least)
    if spec.kind == "Vocabulary":
        ids = np.sort(table.store.arrays["value0"][1 : total + 1])
        if not np.array_equal(ids, np.arange(total)):
            raise ValueError(f"the ids of {saved.keyword!r} are not 0 to {total - 1}, each once")
    if not spec.mutable:  # tells `cached`, on executors, that these are not the old contents
        table.store.allocate("edition", (1,), np.int64)[0] = secrets.randbits(63)
    return table  # type: ignore[no-any-return]


def _reserve_strings(saved: Saved, table: TableValue, batches: float) -> None:
    """Make room for every string, going by the first batch. Untouched room costs no memory."""
    most = sum(file.bytes for file in saved.entry.data["rows"])
    for name, used in table.freeze().items():
        if name.endswith((".o", ".b")):
            table.store.reserve(name, min(int(1.25 * batches * len(used)), most // used.itemsize))
