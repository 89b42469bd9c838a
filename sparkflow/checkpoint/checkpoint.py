"""`Checkpoint` and `load`."""

from __future__ import annotations

import contextlib
import json
from collections.abc import Iterable, Iterator
from typing import Any

from sparkflow import context
from sparkflow.checkpoint import folders, manifest, objects, tables, variables
from sparkflow.checkpoint.datasets import Saved
from sparkflow.checkpoint.folders import Capture
from sparkflow.checkpoint.places import Location, Place, locate
from sparkflow.errors import BadTypeError, BadValueError, CastError, WriteError
from sparkflow.progress import showing
from sparkflow.resources.handle import Resource, home_of
from sparkflow.resources.home import Home
from sparkflow.values.protocols import Value

_CODECS: dict[str, Any] = {
    "Variable": variables,
    "HashTable": tables,
    "MutableHashTable": tables,
    "MutableDenseHashTable": tables,
    "Vocabulary": tables,
    "Mergeable": objects,
}


class Checkpoint:
    """Resources that are saved and restored together, matched by keyword and not by name.

    Paths are local, or URIs that `pyarrow.fs` opens. Only the driver reads and writes them.
    Threads may share it.

    >>> import tempfile
    >>> step = sf.Variable(10)
    >>> checkpoint = sf.Checkpoint(step=step)
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     path = checkpoint.save(f"{folder}/model")
    ...     step.assign(-1)
    ...     checkpoint.restore(path)
    >>> path.endswith("/model-1"), int(step.value)
    (True, 10)
    """

    def __init__(self, /, **resources: Resource) -> None:
        seen: dict[Home, str] = {}
        for keyword, resource in resources.items():
            if not isinstance(resource, Resource):
                raise BadTypeError(
                    f"{keyword!r} is of type {type(resource).__name__}; a checkpoint holds "
                    "variables, tables, vocabularies and Mergeables"
                )
            if (first := seen.setdefault(home_of(resource), keyword)) != keyword:
                raise BadValueError(f"{first!r} and {keyword!r} are one resource; give it once")
        self._resources = resources

    def save(self, prefix: Location) -> str:
        """Write the resources, all as of one moment, to a new folder, and give its path.

        The folder is `prefix-1`, `prefix-2` and so on: one past the highest that is there.
        It becomes a checkpoint in one last step, so a crash never leaves half of one.
        """
        place = locate(prefix, "the prefix")
        _, slash, name = place.path.rpartition("/")
        if not slash or name in (".", ".."):
            raise BadValueError(f"the prefix {place} ends in no name; use '{place}/ckpt', say")
        return self._save(place).text

    def restore(self, path: Location, partial: bool = False, *, allow_pickle: bool = False) -> None:
        """Replace the contents of every resource, on the executors too, or else of none.

        The keywords have to be those that were saved; with `partial`, those in common are
        restored. Kinds, types and shapes always have to match. A `Mergeable` needs
        `allow_pickle`, because unpickling can run any code.
        """
        self._restore(locate(path, "the path"), partial, allow_pickle)

    def _homes(self, action: str) -> dict[str, Home]:
        if context.current_task() is not None:
            raise WriteError(f"a task cannot {action} a checkpoint; do it on the driver")
        return {keyword: home_of(resource) for keyword, resource in self._resources.items()}

    def _save(self, prefix: Place) -> Place:
        homes = self._homes("save")
        for home in homes.values():
            home.warn_unreduced()
        with _holding(homes.values(), "merging"), _holding(homes.values(), "lock"):
            captures = {keyword: _capture(home) for keyword, home in homes.items()}
        for keyword, home in homes.items():
            if home.spec.kind == "Mergeable":
                captures[keyword][1]["functions"] = objects.functions(home.spec)
        with showing(f"sparkflow saves {prefix}"):
            return folders.write(prefix, captures)

    def _restore(self, folder: Place, partial: bool, allow_pickle: bool) -> None:
        homes, found = self._homes("restore"), _open(folder)
        if not partial and homes.keys() != found.keys():
            raise BadValueError(
                f"{folder / manifest.NAME} has the keywords {sorted(found)}, but this Checkpoint "
                f"has {sorted(homes)}; pass partial=True to restore those in common"
            )
        chosen = {homes[keyword]: saved for keyword, saved in found.items() if keyword in homes}
        for home, saved in chosen.items():
            _require_fit(saved, home, partial)
            objects.require_consent(saved, allow_pickle)
        for saved in chosen.values():
            saved.require_files()
        _fill(chosen)


def load(path: Location, allow_pickle: bool = False) -> dict[str, Any]:
    """`{keyword: new resource}` for everything in a checkpoint. Eager, and needs no Spark.

    The resources have no names, and are private to the current session. A variable's `reset`
    goes back to the loaded value. A merge function is not saved, so merging into a resource
    that had one raises. A `Mergeable` needs `allow_pickle`: unpickling can run any code.

    >>> import tempfile
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     path = sf.Checkpoint(ids=sf.HashTable(["a"], [7], -1)).save(f"{folder}/model")
    ...     sf.load(path)["ids"].lookup(["a", "b"]).tolist()
    [7, -1]
    """
    found = _open(locate(path, "the path"))
    for saved in found.values():
        objects.require_consent(saved, allow_pickle)
        saved.require_files()
    resources = {}
    for keyword, saved in found.items():
        with saved.blaming():
            if (kind := saved.fields["kind"]) not in _CODECS:
                raise ValueError(f"{kind!r} is not a kind of resource")
            resources[keyword] = _CODECS[kind].declare(saved)
            _require_fit(saved, home_of(resources[keyword]), partial=False)
    chosen = {home_of(resources[keyword]): saved for keyword, saved in found.items()}
    _fill(chosen)
    for home in chosen:
        if home.spec.kind == "Variable":
            home.initial = home.lend()
    return resources


def _open(folder: Place) -> dict[str, Saved]:
    entries = manifest.read(folder)
    return {keyword: Saved(folder, keyword, entry) for keyword, entry in entries.items()}


@contextlib.contextmanager
def _holding(homes: Iterable[Home], lock: str) -> Iterator[None]:
    """One lock of each resource, in the order in which `reduce` takes them."""
    with contextlib.ExitStack() as stack:
        for home in sorted(homes, key=lambda home: home.spec.id):
            stack.enter_context(getattr(home, lock))
        yield


def _capture(home: Home) -> Capture:
    spec, codec = home.spec, _CODECS[home.spec.kind]
    rule = spec.layout.rule
    fields = {
        "kind": spec.kind,
        "name": spec.name,
        "merge": rule.argument if rule.function is None else "function",
        "scope": spec.scope,
        "staleness": spec.options.get("staleness", 0),
        "batch_id": home.batch_id,
        **codec.form(spec),
    }
    own, datasets = codec.capture(home)
    return fields | own, datasets


def _require_fit(saved: Saved, home: Home, partial: bool) -> None:
    spec = home.spec
    for name, ours in {"kind": spec.kind, **_CODECS[spec.kind].form(spec)}.items():
        if (theirs := saved.fields.get(name)) != ours:
            raise CastError(
                f"{saved} was saved with {name} {json.dumps(theirs)}, but {spec.what} has "
                f"{json.dumps(ours)}; declare it as it was saved, or use sf.load"
            )
    rule = spec.layout.rule
    if (saved.fields.get("merge") == "mean") != (rule.name == "mean"):
        raise CastError(
            f"{saved} was saved with merge={saved.fields.get('merge')!r}, but {spec.what} has "
            f"merge={rule.argument!r}; a mean is a total and a weight, which only a mean holds"
        )
    if spec.kind == "Variable" and not partial:
        variables.require_optimizer(saved, spec)


def _fill(chosen: dict[Home, Saved]) -> None:
    """Change all the resources or none: every new value is made before the first is kept."""
    values: dict[Home, Value] = {}
    for home, saved in chosen.items():
        with saved.blaming():
            values[home] = _CODECS[home.spec.kind].read(saved, home.spec)
    with _holding(chosen, "merging"):
        # `Home.replace`, in two halves: this one runs Spark jobs, so readers must not wait on it.
        for home in chosen:
            home._discard_outposts()
        with _holding(chosen, "lock"):
            for home in chosen:
                home.require_alive()
            for home, saved in chosen.items():
                home.pending.clear()
                home.commit(values[home])
                home.batch_id = saved.fields["batch_id"]
