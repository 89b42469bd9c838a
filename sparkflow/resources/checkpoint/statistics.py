"""A statistic in a checkpoint: its settings, and the entries of its state."""

from __future__ import annotations

import numpy as np
import pyarrow as pa

from sparkflow.arrays.keys import strings
from sparkflow.arrays.keys.keys import Column, Part
from sparkflow.files.datasets import Dataset, Form, Saved, to_arrow
from sparkflow.files.manifest import Fields, get
from sparkflow.resources.checkpoint.folders import Capture
from sparkflow.resources.handle import Handle
from sparkflow.resources.statistics.base import Entries, Statistic
from sparkflow.resources.statistics.handles import STATISTICS
from sparkflow.resources.statistics.value import StatisticLayout, StatisticValue
from sparkflow.state.copies.access import Spec
from sparkflow.state.copies.driver import DriverCopy

# The types that a statistic's `saved_columns` and `saved_types` may name.
_TYPES: dict[str, tuple[pa.DataType, Part]] = {  # in memory, and in a file
    "int8": (pa.int8(), np.dtype(np.int8)),
    "int64": (pa.int64(), np.dtype(np.int64)),
    "float64": (pa.float64(), np.dtype(np.float64)),
    "bool": (pa.bool_(), np.dtype(bool)),
    "date": (pa.date32(), np.dtype(np.int32)),
    "str": (pa.string(), str),
    "bytes": (pa.binary(), bytes),
}
KINDS = STATISTICS.keys()


def _layout(spec: Spec) -> StatisticLayout:
    assert isinstance(spec.layout, StatisticLayout)
    return spec.layout


def form(spec: Spec) -> Fields:
    """The fields on which a saved statistic and the one that it restores have to agree."""
    return _layout(spec).rule.settings


def _forms(rule: Statistic, own: str) -> dict[str, Form]:
    return {name: (_TYPES[fixed or own][1], ()) for name, fixed in rule.saved_columns.items()}


def capture(resource: DriverCopy) -> Capture:
    """The statistic as it is now. Hold its lock."""
    spec, rows = resource.spec, resource.read(StatisticValue.entries).rows
    own = next(name for name, (kind, _) in _TYPES.items() if kind == rows.schema.field(0).type)
    forms = _forms(_layout(spec).rule, own)
    columns: list[Column] = [
        rows.column(name).cast(strings.arrow_type(part))
        if isinstance(part, type)
        else rows.column(name).cast(pa.from_numpy_dtype(part)).to_numpy(zero_copy_only=False)
        for name, (part, _) in forms.items()
    ]
    dataset = Dataset(forms, len(rows), rows.nbytes, lambda a, b: [part[a:b] for part in columns])
    return vars(spec.layout.rule) | {"type": own}, {"entries": dataset}


def declare(saved: Saved) -> Handle:
    """A statistic with the saved settings."""
    handle = STATISTICS[saved.fields["kind"]]
    arguments = handle._saved_arguments.items()
    return handle(**{name: get(saved.fields, name, kind) for name, kind in arguments})


def read(saved: Saved, spec: Spec) -> StatisticValue:
    """The saved contents, for a statistic that they fit."""
    layout, own = _layout(spec), get(saved.fields, "type", str)
    if own not in layout.rule.saved_types:
        raise ValueError(f"a {spec.kind} cannot hold {own!r}")
    forms = _forms(layout.rule, own)
    if not (count := saved.rows("entries", forms)):
        return StatisticValue(layout)
    layout.rule.check_saved(count, repr(saved.keyword))
    parts = zip(*saved.batches("entries", forms), strict=True)
    columns = {
        name: pa.concat_arrays(list(map(to_arrow, part))).cast(_TYPES[fixed or own][0])
        for (name, fixed), part in zip(layout.rule.saved_columns.items(), parts, strict=True)
    }
    return StatisticValue(layout, Entries.of(np.array([count]), **columns))
