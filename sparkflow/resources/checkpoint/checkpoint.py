"""`Checkpoint` and `load`."""

from __future__ import annotations

import contextlib
import json
from typing import Any

from sparkflow.errors import BadTypeError, BadValueError, CastError, SparkflowError, WriteError
from sparkflow.files import manifest
from sparkflow.files.batch_ids import Batches
from sparkflow.files.datasets import Saved
from sparkflow.files.stores.locating import Location, locate
from sparkflow.files.stores.uris import PathOrUri
from sparkflow.resources.checkpoint import folders, objects, sharded, variables
from sparkflow.resources.checkpoint.codecs import codec_of, common_fields
from sparkflow.resources.checkpoint.folders import Capture
from sparkflow.resources.handle import Handle, driver_copy_of
from sparkflow.resources.sharded.driver import require_one
from sparkflow.state import context
from sparkflow.state.copies.driver import DriverCopy, in_order, replace_all
from sparkflow.state.copies.steps import Step, holding
from sparkflow.state.progress import showing
from sparkflow.state.protocols import Value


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

    def __init__(self, /, **resources: Handle) -> None:
        seen: dict[DriverCopy, str] = {}
        for keyword, resource in resources.items():
            if not isinstance(resource, Handle):
                raise BadTypeError(
                    f"{keyword!r} is of type {type(resource).__name__}; a checkpoint holds "
                    "variables, tables, vocabularies, statistics and Mergeables"
                )
            if (first := seen.setdefault(driver_copy_of(resource), keyword)) != keyword:
                raise BadValueError(f"{first!r} and {keyword!r} are one resource; give it once")
        self._handles = resources

    def save(self, prefix: PathOrUri) -> str:
        """Write the resources, all as of one moment, to a new folder, and give its path.

        The folder is `prefix-1`, `prefix-2` and so on: one past the highest that is there.
        It becomes a checkpoint in one last step, so a crash never leaves half of one.
        """
        place = locate(prefix, "the prefix")
        _, slash, name = place.path.rpartition("/")
        if not slash or name in (".", ".."):
            raise BadValueError(f"the prefix {place} ends in no name; use '{place}/ckpt', say")
        return self._save(place).text

    def restore(
        self, path: PathOrUri, partial: bool = False, *, allow_pickle: bool = False
    ) -> None:
        """Replace the contents of every resource, on the executors too, or else of none.

        The keywords have to be those that were saved; with `partial`, those in common are
        restored. Kinds, types and shapes always have to match. A `Mergeable` needs
        `allow_pickle`, because unpickling can run any code.
        """
        self._restore(locate(path, "the path"), partial, allow_pickle)

    def _resources(self, action: str) -> dict[str, DriverCopy]:
        if context.current_task() is not None:
            raise WriteError(f"a task cannot {action} a checkpoint; do it on the driver")
        return {keyword: driver_copy_of(resource) for keyword, resource in self._handles.items()}

    def _save(self, prefix: Location) -> Location:
        resources = self._resources("save")
        for resource in resources.values():
            resource.warn_unreduced()
        ordered = in_order(resources.values())
        captures = holding(
            [resource.merging for resource in ordered] + [resource.lock for resource in ordered],
            lambda: {keyword: _capture(resource) for keyword, resource in resources.items()},
        )
        for keyword, resource in resources.items():
            if resource.spec.kind == "Mergeable":
                fields, datasets = captures[keyword]
                more_fields, more_datasets = objects.functions(resource.spec)
                captures[keyword] = fields | more_fields, datasets | more_datasets
        with showing(f"sparkflow saves {prefix}"):
            return folders.write(prefix, captures)

    def _restore(self, folder: Location, partial: bool, allow_pickle: bool) -> None:
        resources, found = self._resources("restore"), _open(folder)
        if not partial and resources.keys() != found.keys():
            raise BadValueError(
                f"{folder / manifest.NAME} has the keywords {sorted(found)}, but this Checkpoint "
                f"has {sorted(resources)}; pass partial=True to restore those in common"
            )
        chosen = {resources[name]: saved for name, saved in found.items() if name in resources}
        for resource, saved in chosen.items():
            _require_fit(saved, resource, partial)
            objects.require_consent(saved, allow_pickle)
        for saved in chosen.values():
            saved.require_files()
        _fill(chosen)


def load(path: PathOrUri, allow_pickle: bool = False) -> dict[str, Any]:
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
        if saved.fields["kind"] == "ShardedTable":
            sharded.refuse_load(saved)
        with saved.blaming():
            resources[keyword] = _codec(saved.fields["kind"]).declare(saved)
            _require_fit(saved, driver_copy_of(resources[keyword]), partial=False)
    chosen = {driver_copy_of(resources[keyword]): saved for keyword, saved in found.items()}
    _fill(chosen)
    for resource in chosen:
        if resource.spec.kind == "Variable":
            resource.initial = resource.lend()
    return resources


def _open(folder: Location) -> dict[str, Saved]:
    entries = manifest.read(folder)
    return {keyword: Saved(folder, keyword, entry) for keyword, entry in entries.items()}


def _codec(kind: str) -> Any:
    return objects if kind == "Mergeable" else codec_of(kind)


def _capture(resource: DriverCopy) -> Capture:
    spec, codec = resource.spec, _codec(resource.spec.kind)
    resource.finish_step()
    fields = common_fields(spec) | resource.batches.fields() | codec.form(spec)
    own, datasets = codec.capture(resource)
    return fields | own, datasets


def _require_fit(saved: Saved, resource: DriverCopy, partial: bool) -> None:
    spec = resource.spec
    for name, ours in {"kind": spec.kind, **_codec(spec.kind).form(spec)}.items():
        if (theirs := saved.fields.get(name)) != ours:
            raise CastError(
                f"{saved} was saved with {name} {json.dumps(theirs)}, but {spec.what} has "
                f"{json.dumps(ours)}; declare it as it was saved, or use sf.load"
            )
    rule = spec.layout.rule
    if not rule.reads(saved.fields.get("merge")):
        raise CastError(
            f"{saved} was saved with merge={saved.fields.get('merge')!r}, but {spec.what} has "
            f"merge={rule.argument!r}; a mean is a total and a weight, which only a mean holds"
        )
    if not partial:
        variables.require_optimizer(saved, spec)


def _fill(chosen: dict[DriverCopy, Saved]) -> None:
    """Change all the resources or none: every new value is made before the first is kept."""
    contents: dict[DriverCopy, tuple[Value, Batches | None]] = {}
    table = require_one(chosen, "restore")
    for resource, saved in chosen.items():
        if resource is not table:
            with saved.blaming():
                value = _codec(resource.spec.kind).read(saved, resource.spec)
                contents[resource] = value, Batches.from_fields(saved.fields)

    def commit(step: Step) -> None:
        assert table is not None
        try:
            with showing(f"sparkflow restores {table.spec.what}"):
                sharded.restore(chosen[table], table, step.take)
        except BaseException:
            with contextlib.suppress(SparkflowError):
                table.latest()  # which takes the step if the commit is there
            raise

    replace_all(contents, None if table is None else (table, commit))
