"""The resources in a pickle of formats 1 to 4, as the fields and columns of today's format.

Such a pickle has each resource's declaration, and its arrays as they then lay in memory. All that
is said of them here is about those releases, and never changes.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa

from sparkflow.arrays.keys.keys import Column, Part, part_name
from sparkflow.files.datasets import Form, Saved
from sparkflow.files.manifest import Entry, Fields
from sparkflow.files.spelling import spell_scalar

_Datasets = dict[str, dict[str, Any]]  # the columns of each

_RULES = {
    **{name: name.lower() for name in ("Sum", "Min", "Max", "Mean", "Last", "Function")},
    "ReplicaMean": "replica_mean",
    "WriterMean": "writer_mean",
    "ObjectMerge": "function",
}
_STATISTIC_TYPES = {"double": "float64", "date32[day]": "date", "string": "str", "binary": "bytes"}


class Record:
    """An object of an internal class. It has the class's name and the object's fields."""

    def __init__(self, *arguments: object) -> None:
        """Only a store's client was pickled with any, and its path says all that they do."""

    def __getattr__(self, name: str) -> Any:
        raise AttributeError(f"the saved {type(self).__name__} has no {name!r}")


@dataclass(frozen=True)
class _InMemory(Saved):
    """A saved resource whose datasets are at hand, and not in files."""

    datasets: _Datasets

    def rows(self, name: str, forms: dict[str, Form]) -> int:
        return max(map(len, self.datasets[name].values()), default=0)

    def batches(self, name: str, forms: dict[str, Form]) -> Iterator[list[Column]]:
        if self.rows(name, forms):
            yield [self.datasets[name][column] for column in forms]


def as_saved(holder: Saved, spec: Record, frozen: dict[str, Any]) -> tuple[Saved, dict[str, Any]]:
    """A held resource as format 5 has it, and the extras that its pickle would have."""
    rule, extras = spec.layout.rule, {}
    merge = vars(rule).get("name") or _RULES.get(type(rule).__name__)  # at first a rule had a name
    function = vars(rule).get("function")
    if function is not None and not (isinstance(function, type) and issubclass(function, Record)):
        extras["merge"] = function
    fields = {
        **{name: getattr(spec, name) for name in ("kind", "name", "scope", "id")},
        "merge": None if merge == "none" else merge,
        "staleness": spec.options.get("staleness", 0),
        "edition": int(frozen.get("edition", [0])[0]),
    }
    own: Fields = {}
    datasets: _Datasets = {}
    match type(spec.layout).__name__:
        case "VariableLayout":
            own, datasets = _variable(spec.layout, frozen)
        case "TableLayout":
            own, datasets = _table(spec, frozen)
        case "StatisticLayout":
            own, datasets = _statistic(rule, frozen["entries"])
        case "ShardedLayout":
            own = _declaration(spec.layout) | {"version": _version(frozen["version"])}
            extras["path"] = frozen["folder"].place.given + frozen["folder"].place.query
        case "ObjectLayout":
            datasets = {"object": {"value": np.frombuffer(frozen["pickle"], np.uint8)}}
            extras["create"] = spec.layout.create
    entry = Entry(fields | own, {name: [] for name in datasets})
    return _InMemory(holder.folder, holder.keyword, entry, datasets), extras


def _setting(layout: Record, name: str) -> Fields | None:
    """The optimizer or the initializer, which was read as today's public class."""
    item = vars(layout).get(name)
    return None if item is None else {"kind": type(item).__name__, **vars(item)}


def _variable(layout: Record, arrays: dict[str, Any]) -> tuple[Fields, _Datasets]:
    state = arrays["state"]  # a mark, at first a weight, and a stamp
    fields = {
        "type": layout.dtype.name,
        "shape": list(layout.shape),
        "weight": int(state[1] if len(state) == 3 else arrays.get("weight", 0)),
        "optimizer": _setting(layout, "optimizer"),
    }
    return fields, {name: {"value": array.reshape(-1)} for name, array in arrays.items()}


def _declaration(layout: Record) -> Fields:
    return {
        "key_form": layout.key_type.form,
        "key_types": list(map(part_name, layout.key_type.parts)),
        "values": [
            {"name": field.name, "type": part_name(field.part), "shape": list(field.shape)}
            for field in layout.fields
        ],
        "defaults": [_listed(field.default) for field in layout.fields],
        "initializer": _setting(layout, "initializer"),
        "optimizer": _setting(layout, "optimizer"),
    }


def _listed(item: Any) -> list[Any] | None:
    """A default or a key, as the list of its scalars."""
    if isinstance(item, np.ndarray):
        item = tuple(item.ravel().tolist())
    parts = item if isinstance(item, tuple) else [item]
    return None if item is None else list(map(spell_scalar, parts))


def _table(spec: Record, arrays: dict[str, Any]) -> tuple[Fields, _Datasets]:
    """Each array has a row for each entry, and an entry is in use if it has a mark."""
    used, parts = np.flatnonzero(arrays["mark"]), spec.layout.key_type.parts
    columns = {name: arrays[name][used] for name in arrays if name.startswith(("weight", "optim"))}
    for place, part in enumerate(parts):
        if isinstance(part, type):
            key = _strings(arrays, f"key{place}", part).take(used)
        elif len(parts) == 1:  # a lone integer was its own tag
            key = arrays["tags"][used].view(np.int64).astype(part)
        else:
            key = arrays[f"key{place}"][used]
        columns[f"key_{place}"] = key
    for place, field in enumerate(spec.layout.fields):
        value = arrays[f"value{place}"][used]
        if isinstance(field.part, type):
            value = _strings(arrays, f"text{place}", field.part).take(value)
        columns[f"value_{place}"] = value
    fields = _declaration(spec.layout) | {"num_oov_buckets": spec.options.get("num_oov_buckets")}
    if "buckets" in arrays:
        buckets, most_keys = int(arrays["buckets"][0]), int(arrays["counts"][2])
        while 5 * most_keys > 4 * buckets:
            buckets *= 2
        fields |= {"num_buckets": buckets, "empty_key": _listed(spec.options["empty_key"])}
    return fields, {"rows": columns}


def _strings(arrays: dict[str, Any], name: str, part: Part) -> pa.Array:
    """A pool of strings: their offsets, their bytes and their number."""
    buffers = [None, *(pa.py_buffer(arrays[f"{name}.{each}"]) for each in "ob")]
    kind = pa.large_string() if part is str else pa.large_binary()
    return pa.Array.from_buffers(kind, int(arrays[f"{name}.n"][0]), buffers)


def _statistic(rule: Record, entries: Record | None) -> tuple[Fields, _Datasets]:
    fields = {
        name: list(part) if type(part) is tuple else part for name, part in vars(rule).items()
    }
    if entries is None:
        return fields | {"type": "int64"}, {"entries": {}}
    kind = str(entries.rows.schema.field(0).type)
    columns = dict(zip(entries.rows.schema.names, entries.rows.columns, strict=True))
    return fields | {"type": _STATISTIC_TYPES.get(kind, kind)}, {"entries": columns}


def _version(version: Record) -> Fields:
    """The version of a sharded table that a handle read."""
    shards = [
        {"keys": shard.keys, "layers": list(map(_layer, shard.layers))} for shard in version.shards
    ]
    own = {name: getattr(version, name) for name in ("table", "number", "declaration")}
    return own | {"head": version.head.decode(), "batch_id": None, "shards": shards}


def _layer(layer: Record) -> Fields:
    return {"rows": vars(layer.rows), "removed": layer.removed and vars(layer.removed)}
