"""A table's declaration and columns, as checkpoints and sharded tables store them."""

from __future__ import annotations

import math

import numpy as np

from sparkflow.arrays.keys.keys import Column, KeyType
from sparkflow.files.datasets import Form
from sparkflow.files.manifest import Fields, get
from sparkflow.files.spelling import (
    Scalar,
    read_scalar,
    read_shape,
    read_type,
    spell_scalar,
    spell_type,
)
from sparkflow.state import optimizers
from sparkflow.state.protocols import MERGED
from sparkflow.state.table import initializers
from sparkflow.state.table.cells import Rows
from sparkflow.state.table.fields import Field
from sparkflow.state.table.value import TableLayout


def spell_types(layout: TableLayout) -> Fields:
    """The types of the keys and the values."""
    return {
        "key_form": layout.key_type.form,
        "key_types": [spell_type(part, layout.what) for part in layout.key_type.parts],
        "values": [
            {"name": f.name, "type": spell_type(f.part, layout.what), "shape": list(f.shape)}
            for f in layout.fields
        ],
    }


def spell_settings(layout: TableLayout) -> Fields:
    """The defaults, and the initializer and the optimizer if there are any."""
    fields: Fields = {"defaults": list(map(_spell_default, layout.fields))}
    if layout.initializer:
        fields["initializer"] = initializers.describe(layout.initializer)
    if layout.optimizer:
        fields["optimizer"] = layout.optimizer.describe()
    return fields


def _spell_default(field: Field) -> list[Scalar] | None:
    if field.default is None:
        return None
    listed = [field.default] if isinstance(field.part, type) else field.default.ravel().tolist()
    return list(map(spell_scalar, listed))


def read_fields(fields: Fields) -> tuple[Field, ...]:
    """The value columns."""
    listed = zip(get(fields, "values", list), get(fields, "defaults", list), strict=True)
    return tuple(_read_field(*pair) for pair in listed)


def _read_field(fields: Fields, default: list[Scalar] | None) -> Field:
    name = get(fields, "name", str, type(None))
    part, shape = read_type(get(fields, "type", str)), read_shape(fields)
    if isinstance(part, type) and shape:
        raise ValueError(f"a column of strings has the shape {shape}")
    if default is None:
        return Field.declare(name, part, None, shape)
    if not isinstance(default, list) or len(default) != math.prod(shape):
        raise ValueError(f"a default is not a list that fills the shape {shape}")
    items = [read_scalar(item, part) for item in default]
    value = np.array(items, object).reshape(shape) if shape else items[0]
    return Field.declare(name, part, value, shape)


def read_key_type(fields: Fields) -> KeyType:
    """The type of the keys."""
    parts = KeyType.declare([read_type(name) for name in get(fields, "key_types", list)]).parts
    key_form = get(fields, "key_form", str)
    if key_form == "vector":
        return KeyType.declare(parts[0], len(parts))
    if key_form != "tuple" and (key_form not in ("single", "unknown") or len(parts) > 1):
        raise ValueError(f"{key_form!r} is not a form for a key of {len(parts)} parts")
    return KeyType(parts, key_form)


def read_initializer(fields: Fields) -> initializers.Normal | initializers.Uniform | None:
    """The initializer, if there is one."""
    if fields.get("initializer") is None:
        return None
    settings = dict(get(fields, "initializer", dict))
    if (kind := initializers.KINDS.get(settings.pop("kind", None))) is None:
        raise ValueError(f"{fields['initializer']!r} does not describe an initializer")
    return kind(**settings)


def read_optimizer(fields: Fields) -> optimizers.Optimizer | None:
    """The optimizer, if there is one."""
    described = fields.get("optimizer")
    return None if described is None else optimizers.from_description(described)


def forms_of(layout: TableLayout) -> dict[str, Form]:
    """The stored columns."""
    forms: dict[str, Form] = {f"key_{n}": (p, ()) for n, p in enumerate(layout.key_type.parts)}
    forms |= {f"value_{n}": (field.part, field.shape) for n, field in enumerate(layout.fields)}
    dtype, shape = forms["value_0"]
    if isinstance(dtype, np.dtype):
        state = layout.rule.kept_columns(dtype, shape)
        forms |= {"value_0": state.pop("value"), **state}
    return {**forms, **layout.extras(changes=False)}


def columns_of(rows: Rows) -> list[Column]:
    """The stored columns of some rows of a whole table."""
    return [*rows.keys, *rows.values, *rows.extras]


def rows_from(layout: TableLayout, columns: list[Column]) -> Rows:
    """The rows that have these stored columns."""
    width, end = len(layout.key_type.parts), len(columns) - len(layout.extras(changes=False))
    marks = np.full(len(columns[0]), MERGED, np.uint8)
    return Rows(
        columns[:width], columns[width:end], marks, None, list(map(np.asarray, columns[end:]))
    )
