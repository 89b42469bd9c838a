"""The codec of each kind of resource that is stored without pickle."""

from __future__ import annotations

from typing import Any

from sparkflow.errors import BadTypeError
from sparkflow.files.manifest import Fields
from sparkflow.resources.checkpoint import sharded, statistics, tables, variables
from sparkflow.state.copies.access import Spec

_CODECS: dict[str, Any] = {
    "Variable": variables,
    "HashTable": tables,
    "MutableHashTable": tables,
    "MutableDenseHashTable": tables,
    "ShardedTable": sharded,
    "Vocabulary": tables,
}


def codec_of(kind: str) -> Any:
    """The module that has this kind's `form`, `capture`, `declare` and `read`."""
    if kind in statistics.KINDS:
        return statistics
    if kind not in _CODECS:
        raise BadTypeError(f"{kind!r} is not a kind of resource that a checkpoint can hold")
    return _CODECS[kind]


def common_fields(spec: Spec) -> Fields:
    """What the manifest says of a resource of any kind."""
    return {
        "kind": spec.kind,
        "name": spec.name,
        "merge": spec.layout.rule.stored,
        "scope": spec.scope,
        "staleness": spec.options.get("staleness", 0),
    }
