"""A `Mergeable` in a checkpoint: the one kind of resource that needs pickle.

The resources whose handles it holds are stored beside the pickle, each by its own codec. They come
back as snapshots, which can only be read.
"""

from __future__ import annotations

import functools
import pickle
from dataclasses import replace
from typing import Any, ClassVar

import numpy as np

from sparkflow.errors import BadValueError, DamagedError, StorageError, UnpickleError
from sparkflow.files.datasets import Dataset, Saved
from sparkflow.files.manifest import Entry, Fields, count, get
from sparkflow.resources.checkpoint import migration, pickling, sharded
from sparkflow.resources.checkpoint.codecs import codec_of, common_fields
from sparkflow.resources.checkpoint.folders import Capture
from sparkflow.resources.handle import driver_copy_of, unpickle_copy
from sparkflow.resources.mergeable import Mergeable
from sparkflow.state.combiners.rules import parse
from sparkflow.state.copies.access import Access, PlainData, Spec
from sparkflow.state.copies.driver import DriverCopy
from sparkflow.state.objects import ObjectLayout, ObjectValue
from sparkflow.tasks.functions.fingerprint import is_sparkflows

_BYTE = np.dtype(np.uint8)

Extras = dict[str, Any]  # what the pickle itself says of a held resource: see `_capture_held`


class StoringLayout(ObjectLayout):
    """A mergeable's layout that can also store its changes, as a checkpoint stores its object."""

    read_anywhere: ClassVar[bool] = False  # only the driver has the classes of the main script

    def capture_changes(self, changes: bytes) -> Capture:
        return _pickle("object", pickle.loads(changes), f"the value of {self.what}")

    def read_changes(self, saved: Saved) -> bytes:
        get(saved.fields, "object_holds", list)
        return self.dumps(_unpickle(saved, "object"))


def form(spec: Spec) -> Fields:
    """Any object fits any mergeable."""
    return {}


def capture(resource: DriverCopy) -> Capture:
    """The object as it is now. Hold its lock. Lending would not do: users change it in place."""
    value: Any = resource.current()
    return _pickle("object", value.local(), f"the value of {resource.spec.what}")


def functions(spec: Spec) -> Capture:
    """`create` and `merge`. Hold no lock: saving a handle that they hold takes its own."""
    layout: Any = spec.layout
    pair = layout.create, layout.rule.argument
    return _pickle("functions", pair, f"the functions of {spec.what}")


def _pickle(name: str, item: object, what: str) -> Capture:
    held: list[Fields] = []
    datasets: dict[str, Dataset] = {}

    @functools.cache
    def keep(copy: Any) -> tuple[int, Extras]:
        with copy.lock:  # a snapshot lends its value to a copy that the codecs can take
            resource = copy if isinstance(copy, DriverCopy) else DriverCopy(copy.spec, copy.value)
            (fields, own), extras = _capture_held(resource)
            if not copy.spec.mutable:
                fields["edition"] = copy.version
        datasets.update({f"{name}.{len(held)}.{part}": dataset for part, dataset in own.items()})
        held.append(fields)
        return len(held) - 1, extras

    pickled = np.frombuffer(pickling.dumps(item, keep, what), _BYTE)
    return {f"{name}_holds": held}, {name: Dataset.of_array(pickled), **datasets}


def _capture_held(resource: DriverCopy) -> tuple[Capture, Extras]:
    """Hold its lock. The extras are its functions, and a path, which may hold a secret."""
    spec: Any = resource.spec
    fields, merge = common_fields(spec) | {"id": spec.id}, spec.layout.rule.argument
    if spec.kind == "Mergeable":
        own, datasets = capture(resource)
        return (fields | own, datasets), {"create": spec.layout.create, "merge": merge}
    extras = {}
    if fields["merge"] == "function" and not is_sparkflows(getattr(merge, "__module__", None)):
        extras["merge"] = merge  # sparkflow's own only says that the function was not saved
    if spec.kind == "ShardedTable":
        own, extras["path"] = sharded.refer(resource)
        return (fields | own, {}), extras
    codec = codec_of(spec.kind)
    own, datasets = codec.capture(resource)
    return (fields | codec.form(spec) | own, datasets), extras


def require_consent(saved: Saved, allow_pickle: bool) -> None:
    """Raise if reading this resource would unpickle without the caller's leave."""
    if saved.fields["kind"] == "Mergeable" and not allow_pickle:
        raise BadValueError(
            f"{saved} is a Mergeable, which is stored as a pickle, and unpickling can run any "
            "code; pass allow_pickle=True if you trust the file"
        )


def declare(saved: Saved) -> Mergeable[Any]:
    """A mergeable with the saved functions."""
    create, merge = _unpickle(saved, "functions")
    return Mergeable(create, merge)


def read(saved: Saved, spec: Spec) -> ObjectValue:
    """The saved object. It is unpickled now, so that a failure comes before any change."""
    value = ObjectValue(spec.layout)  # type: ignore[arg-type]
    value.set_local(_unpickle(saved, "object"))
    return value


def _unpickle(saved: Saved, name: str) -> Any:
    def snapshot(number: int, extras: Extras) -> Access:
        prefix, listed = f"{name}.{number}.", saved.entry.data.items()
        data = {part[len(prefix) :]: files for part, files in listed if part.startswith(prefix)}
        with saved.blaming():
            entry = Entry(get(saved.fields, f"{name}_holds", list)[number], data)
            return _read_held(replace(saved, entry=entry), extras)

    pickled = saved.array(name, _BYTE).data
    try:
        if f"{name}_holds" in saved.fields:
            return pickling.loads(pickled, snapshot)
        return migration.loads(pickled, saved, _read_held)
    except (DamagedError, StorageError):
        raise
    except Exception as error:
        raise UnpickleError(
            f"the {name} of {saved} cannot be unpickled here ({type(error).__name__}: {error}); "
            "it needs the modules, and perhaps the Python version, that saved it"
        ) from error


def _read_held(saved: Saved, extras: Extras) -> Access:
    """The snapshot that `_capture_held` stored."""
    kind = get(saved.fields, "kind", str)
    if kind == "Mergeable":
        spec = _as_saved(driver_copy_of(Mergeable(**extras)).spec, saved)
        frozen: dict[str, Any] = read(saved, spec).freeze()
    elif kind == "ShardedTable":
        spec, frozen = sharded.follow(saved, extras["path"])
        spec = _as_saved(spec, saved, extras.get("merge"))
    else:
        codec = codec_of(kind)
        spec = _as_saved(driver_copy_of(codec.declare(saved)).spec, saved, extras.get("merge"))
        frozen = codec.read(saved, spec).freeze()
    copy = unpickle_copy(spec, PlainData(frozen))
    if not spec.mutable:  # so that a function that captures it has the same digest in every run
        copy.version = count(saved.fields, "edition")
    return copy


def _as_saved(spec: Spec, saved: Saved, merge: Any = None) -> Spec:
    """A new declaration, with the name, the id and the merge function of the saved one."""
    name = get(saved.fields, "name", str, type(None))
    what = f"an unnamed {spec.kind}" if name is None else f"{spec.kind} {name!r}"
    layout: Any = spec.layout
    layout = replace(layout, what=what, rule=layout.rule if merge is None else parse(merge, ()))
    return replace(spec, name=name, what=what, layout=layout, id=get(saved.fields, "id", str))
