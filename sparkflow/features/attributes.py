"""The column metadata that tells MLlib that an output is a category, and names its values."""

from __future__ import annotations

import itertools

from sparkflow.features.keys import Key
from sparkflow.features.learned import Buckets, Ids, Learned
from sparkflow.files.manifest import Fields

_MOST_UNKNOWN = 10_000  # buckets of unknown keys that get a name each


def of(step: Learned) -> Fields | None:
    """That of a step's output, if it is a category."""
    if isinstance(step, Ids):
        return _of_ids(step)
    return _of_buckets(step) if isinstance(step, Buckets) else None


def _of_ids(step: Ids) -> Fields:
    """As a `StringIndexer` with `handleInvalid="keep"` gives."""
    if step.num_oov_buckets > _MOST_UNKNOWN:
        return {"type": "nominal", "num_vals": len(step.tokens) + step.num_oov_buckets}
    unknown = [f"__unknown{number or ''}" for number in range(step.num_oov_buckets)]
    return {"type": "nominal", "vals": [*map(_label, step.tokens), *unknown]}


def _of_buckets(step: Buckets) -> Fields:
    """As a `Bucketizer` gives."""
    ends = ["-Infinity", *map(str, step.boundaries), "Infinity"]
    return {"type": "nominal", "ord": True, "vals": list(map(", ".join, itertools.pairwise(ends)))}


def _label(key: Key) -> str:
    if isinstance(key, tuple):
        return ", ".join(map(_label, key))
    if isinstance(key, bytes):
        return key.hex()
    return "__null" if key is None else str(key).lower() if isinstance(key, bool) else str(key)
