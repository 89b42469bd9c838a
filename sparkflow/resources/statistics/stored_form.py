"""A statistic's entries, as checkpoints and saved pieces store them."""

from __future__ import annotations

import numpy as np
import pyarrow as pa

from sparkflow.arrays.keys import strings
from sparkflow.arrays.keys.keys import Column, Part
from sparkflow.files.datasets import Dataset, Form, Saved, to_arrow
from sparkflow.files.manifest import get
from sparkflow.resources.statistics.base import Entries, Statistic
from sparkflow.state.protocols import Capture

# The types that a statistic's `saved_columns` and `saved_types` may name.
_TYPES: dict[str, tuple[pa.DataType, Part]] = {  # in memory, and in a file
    "int8": (pa.int8(), np.dtype(np.int8)),
    "int64": (pa.int64(), np.dtype(np.int64)),
    "float64": (pa.float64(), np.dtype(np.float64)),
    "bool": (pa.bool_(), np.dtype(bool)),
    "date": (pa.date32(), np.dtype(np.int32)),
    "timestamp": (pa.timestamp("us", "UTC"), np.dtype(np.int64)),
    "timestamp_ntz": (pa.timestamp("us"), np.dtype(np.int64)),
    "str": (pa.string(), str),
    "bytes": (pa.binary(), bytes),
}


def _forms(rule: Statistic, own: str) -> dict[str, Form]:
    return {name: (_TYPES[fixed or own][1], ()) for name, fixed in rule.saved_columns.items()}


def capture(rule: Statistic, entries: Entries) -> Capture:
    """The entries of one group, ready to be stored."""
    rows = rule.to_saved(entries).rows
    own = next(name for name, (kind, _) in _TYPES.items() if kind == rows.schema.field(0).type)
    forms = _forms(rule, own)
    columns: list[Column] = [
        rows.column(name).cast(strings.arrow_type(part))
        if isinstance(part, type)
        else rows.column(name).cast(pa.from_numpy_dtype(part)).to_numpy(zero_copy_only=False)
        for name, (part, _) in forms.items()
    ]
    dataset = Dataset(forms, len(rows), rows.nbytes, lambda a, b: [part[a:b] for part in columns])
    return {"type": own}, {"entries": dataset}


def read(rule: Statistic, saved: Saved, kind: str) -> Entries | None:
    """The entries that were stored, if there are any. Messages call the statistic a `kind`."""
    own = get(saved.fields, "type", str)
    if own not in rule.saved_types:
        raise ValueError(f"a {kind} cannot hold {own!r}")
    forms = _forms(rule, own)
    if not (count := saved.rows("entries", forms)):
        return None
    parts = zip(*saved.batches("entries", forms), strict=True)
    columns = {
        name: pa.concat_arrays(list(map(to_arrow, part))).cast(_TYPES[fixed or own][0])
        for (name, fixed), part in zip(rule.saved_columns.items(), parts, strict=True)
    }
    return rule.from_saved(Entries.of(np.array([count]), **columns), repr(saved.keyword))
