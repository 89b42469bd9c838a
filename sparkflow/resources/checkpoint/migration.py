"""Reading a `Mergeable`'s pickle of formats 1 to 4, which names the internal classes of its day.

Those classes are not looked up. Each is read as a `Record` of its fields, and `old_copies.py` says
what the records of a resource would be in today's format. So today's classes may change freely.
"""

from __future__ import annotations

import functools
import importlib
import io
import pickle
import pkgutil
import types
from collections.abc import Callable
from typing import Any

from sparkflow.files.datasets import Saved
from sparkflow.resources.cached import Cached, cached
from sparkflow.resources.checkpoint.old_copies import Record, as_saved
from sparkflow.resources.checkpoint.pickling import is_internal
from sparkflow.state.copies.access import Access

# Classes moved between modules, but no two had one name. So these tables go by the name.
_COPIES = ("_detach", "Detached", "unpickle_copy", "PickledCopy")
_RECORDS = (
    *("Spec", "Carried", "PlainData", "CacheSettings", "_unsaved_function", "_missing_function"),
    *("VariableLayout", "TableLayout", "ShardedLayout", "StatisticLayout", "ObjectLayout"),
    *("Rule", "NoMerge", "Sum", "Min", "Max", "Mean", "ReplicaMean", "WriterMean", "Last"),
    *("Function", "ObjectMerge", "MomentsRule", "QuantilesRule", "DistinctRule", "TopKRule"),
    *("KeyType", "Field", "Entries", "Ids", "Scale", "Buckets", "Means"),
    *("TableFolder", "Version", "Shard", "Layer", "File", "Batches", "_Ids", "Mark"),
    *(
        "Location",
        "_Remote",
        "Remote",
        "OnHdfs",
        "InBucket",
        "OnS3",
        "OnAzure",
        "S3",
        "Gcs",
        "Azure",
    ),
)
_PUBLIC = {
    **{name: f"optim.{name}" for name in ("SGD", "Adagrad", "Adam")},
    **{name: f"initializers.{name}" for name in ("Normal", "Uniform")},
    **{name: f"features.{name}" for name in ("Index", "Standardize", "Bucketize", "TargetMean")},
    **{name: f"features.{name}" for name in ("fit", "Transform")},
    # These are named only for the methods that the public classes have from them.
    **dict.fromkeys(["Handle", "Keyed", "Table"], "HashTable"),
    "StatisticHandle": "Moments",
}
_STEPS = {"Ids": "Index", "Scale": "Standardize", "Buckets": "Bucketize", "Means": "TargetMean"}


def _becoming(kind: type, make: Callable[[dict[str, Any]], object]) -> type:
    """A class whose object turns into a `kind` once it has its state. The pickle refers to it."""

    def become(item: Any, state: dict[str, Any]) -> None:
        vars(item).update(vars(make(state)))
        item.__class__ = kind

    return type(kind.__name__, (kind,), {"__setstate__": become})


def _loader(state: dict[str, Any]) -> object:
    options = {"shared": state["_shared"], "maxsize": state["_maxsize"]}
    later = {"writable": state.get("_writable", False), "close": state.get("_close")}
    return cached(state["_function"], **options, **later)


def _transform(state: dict[str, Any]) -> object:
    steps = state["_steps"].items()
    made = object.__new__(_public("features.Transform"))
    made.__setstate__({name: {"kind": _STEPS[type(s).__name__], **vars(s)} for name, s in steps})
    return made


def _module(name: str) -> object:
    """A function lists the modules that it may need, and one of sparkflow's may be gone."""
    return importlib.import_module("sparkflow" if is_internal(name) else name)


def _public(name: str) -> Any:
    return pkgutil.resolve_name(f"sparkflow:{name}")


@functools.cache
def _record(name: str) -> type[Record]:
    return type(name, (Record,), {})


def loads(
    data: memoryview, holder: Saved, snapshot: Callable[[Saved, dict[str, Any]], Access]
) -> Any:
    """An old pickle's object. `snapshot` reads a held resource that is in today's format."""

    def copy(spec: Record, *rest: Any) -> Access:
        return snapshot(*as_saved(holder, spec, rest[-1]._data))

    class Unpickler(pickle.Unpickler):
        def find_class(self, module: str, name: str) -> Any:
            if name == "subimport" and "cloudpickle" in module:
                return _module
            if not is_internal(module):
                return super().find_class(module, name)
            if name in _COPIES:
                return copy
            if name in _RECORDS:
                return _record(name)
            if name == "_on_azure":
                return lambda path, given, query: types.SimpleNamespace(given=given, query=query)
            if name == "Cached":
                return _becoming(Cached, _loader)
            if name == "Transform":
                return _becoming(_public("features.Transform"), _transform)
            if name == "load" and module.startswith("sparkflow.features"):
                return _public("features.load")
            owner, dot, method = name.partition(".")
            if owner in _PUBLIC or owner in importlib.import_module("sparkflow").__all__:
                return _public(_PUBLIC.get(owner, owner) + dot + method)
            return super().find_class(module, name)

    return Unpickler(io.BytesIO(data)).load()
