"""A variable in a checkpoint, with its optimizer's state."""

from __future__ import annotations

from typing import Any

import numpy as np

from sparkflow.arrays.arithmetic import DType
from sparkflow.errors import BadValueError
from sparkflow.files.datasets import Dataset, Saved
from sparkflow.files.manifest import Fields, count, get
from sparkflow.files.spelling import read_shape, read_sharing, read_type, spell_type
from sparkflow.resources.checkpoint.folders import Capture
from sparkflow.resources.variable import Variable
from sparkflow.state.copies.access import Spec
from sparkflow.state.copies.driver import DriverCopy
from sparkflow.state.optimizers import PREFIX, from_description
from sparkflow.state.variable.layout import VariableLayout
from sparkflow.state.variable.value import VariableValue

# Part of the format, so they are spelled out here: each optimizer's state, by its kind.
_STATE = {"SGD": (), "Adagrad": ("squares",), "Adam": ("mean", "mean_square", "steps")}


def form(spec: Spec) -> Fields:
    """The fields on which a saved variable and the one that it restores have to agree."""
    layout: Any = spec.layout
    return {"type": spell_type(layout.dtype, spec.what), "shape": list(layout.shape)}


def capture(resource: DriverCopy) -> Capture:
    """The variable as it is now. Hold its lock."""
    value: Any = resource.lend()
    state = zip(value.layout.columns, value.state(), strict=True)
    arrays = {name: held[0, ...] for name, held in state}
    optimizer = value.layout.optimizer
    fields = {
        "weight": int(arrays.pop("weight")) if "weight" in arrays else None,
        "optimizer": None if optimizer is None else optimizer.describe(),
    }
    arrays |= {name: held for name, held in value.store.arrays.items() if name.startswith(PREFIX)}
    return fields, {name: Dataset.of_array(held) for name, held in arrays.items()}


def declare(saved: Saved) -> Variable:
    """A variable that the saved one fits."""
    dtype, shape = read_type(get(saved.fields, "type", str)), read_shape(saved.fields)
    if isinstance(dtype, type):
        raise ValueError(f"a variable cannot hold {dtype.__name__}")
    zeros = np.broadcast_to(np.zeros((), dtype), shape)
    if saved.rows("value", {"value": (dtype, ())}) != zeros.size:
        raise ValueError(f"the files of {saved.keyword!r} do not make an array of shape {shape}")
    described = get(saved.fields, "optimizer", dict, type(None))
    optimizer = None if described is None else from_description(described)
    return Variable(zeros, dtype=dtype, optimizer=optimizer, **read_sharing(saved.fields))


def require_optimizer(saved: Saved, spec: Spec) -> None:
    """Raise if the saved optimizer is of another kind. Its settings may differ."""
    with saved.blaming():
        theirs, ours = _kinds(saved, spec)
    if theirs != ours:
        raise BadValueError(
            f"{saved} was saved with optimizer {theirs}, but {spec.what} has {ours}; pass "
            "partial=True to restore the value without the optimizer's state"
        )


def _kinds(saved: Saved, spec: Spec) -> tuple[str | None, str | None]:
    fields = saved.fields if spec.kind == "Variable" else {"optimizer": None} | saved.fields
    theirs = get(fields, "optimizer", dict, type(None))
    ours = getattr(spec.layout, "optimizer", None)
    return (
        None if theirs is None else get(theirs, "kind", str),
        None if ours is None else ours.describe()["kind"],
    )


def read(saved: Saved, spec: Spec) -> VariableValue:
    """The saved contents, for a variable that they fit."""
    layout: Any = spec.layout
    forms = layout.kept_columns
    arrays = {n: saved.array(n, *form) for n, form in forms.items() if n != "weight"}
    if "weight" in forms:  # it stands in the manifest
        arrays["weight"] = np.array(count(saved.fields, "weight"), np.int64)
    theirs, ours = _kinds(saved, spec)
    parts = _STATE[ours] if ours is not None and ours == theirs else ()
    if any(PREFIX + part in saved.entry.data for part in parts):  # else it took no step yet
        for part in parts:
            arrays[PREFIX + part] = saved.array(PREFIX + part, *_state_form(part, layout))
    value: VariableValue = layout.thaw(arrays)
    value.keep(value.state())
    return value


def _state_form(part: str, layout: VariableLayout) -> tuple[DType, tuple[int, ...]]:
    if part == "steps":
        return np.dtype(np.float64), ()
    return np.promote_types(layout.dtype, np.float32), layout.shape
