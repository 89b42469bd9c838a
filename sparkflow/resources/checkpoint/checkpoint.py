"""`Checkpoint` and `load`."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Callable
from typing import Any, TypeVar

from sparkflow.errors import BadTypeError, BadValueError, SparkflowError, WriteError
from sparkflow.files import manifest
from sparkflow.files.batch_ids import Batches
from sparkflow.files.datasets import Saved
from sparkflow.files.outputs.finding import find
from sparkflow.files.stores.locating import Location, locate
from sparkflow.files.stores.uris import PathOrUri
from sparkflow.resources.checkpoint import entries, folders, objects, outputs, sharded
from sparkflow.resources.checkpoint.outputs import StoredState
from sparkflow.resources.handle import Handle, driver_copy_of, require_distinct
from sparkflow.resources.sharded.driver import require_one
from sparkflow.state import context
from sparkflow.state.copies.driver import START, DriverCopy, Source, replace_all
from sparkflow.state.copies.steps import Action, Step
from sparkflow.state.progress import showing
from sparkflow.state.protocols import Value

T = TypeVar("T")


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
        for keyword, resource in resources.items():
            if not isinstance(resource, Handle):
                raise BadTypeError(
                    f"{keyword!r} is of type {type(resource).__name__}; a checkpoint holds "
                    "variables, tables, vocabularies, statistics and Mergeables"
                )
        require_distinct({keyword: driver_copy_of(each) for keyword, each in resources.items()})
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
        `allow_pickle`, because unpickling can run any code. The path may also be an output of
        `sf.write`.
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
        captures = entries.capture_all(resources)
        with showing(f"sparkflow saves {prefix}"):
            return folders.write(prefix, captures)

    def _restore(self, folder: Location, partial: bool, allow_pickle: bool) -> None:
        resources = self._resources("restore")

        def restore(found: dict[str, Saved], output: StoredState | None) -> None:
            if not partial and resources.keys() != found.keys():
                lister = folder if output else folder / manifest.NAME
                raise BadValueError(
                    f"{lister} has the keywords {sorted(found)}, but this Checkpoint "
                    f"has {sorted(resources)}; pass partial=True to restore those in common"
                )
            chosen = {resources[name]: saved for name, saved in found.items() if name in resources}
            for resource, saved in chosen.items():
                entries.require_fit(saved, resource, partial)
                objects.require_consent(saved, allow_pickle)
            for saved in chosen.values():
                saved.require_files()
            _fill(chosen, output.source if output else None)

        _reading(folder, restore)


def load(path: PathOrUri, allow_pickle: bool = False) -> dict[str, Any]:
    """`{keyword: new resource}` for everything in a checkpoint, or in an output of `sf.write`.

    Eager, and needs no Spark. The resources have no names, and are private to the current session.
    A variable's `reset` goes back to the loaded value, or from an output to its starting value. A
    merge function is not saved, so merging into a resource that had one raises. A `Mergeable`
    needs `allow_pickle`: unpickling can run any code.

    >>> import tempfile
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     path = sf.Checkpoint(ids=sf.HashTable(["a"], [7], -1)).save(f"{folder}/model")
    ...     sf.load(path)["ids"].lookup(["a", "b"]).tolist()
    [7, -1]
    """
    return _reading(locate(path, "the path"), functools.partial(_load, allow_pickle))


def _load(
    allow_pickle: bool, found: dict[str, Saved], output: StoredState | None
) -> dict[str, Any]:
    for saved in found.values():
        objects.require_consent(saved, allow_pickle)
        saved.require_files()
    handles = {}
    for keyword, saved in found.items():
        if saved.fields["kind"] == "ShardedTable":
            sharded.refuse_load(saved)
        with saved.blaming():
            handles[keyword] = entries.codec(saved.fields["kind"]).declare(saved)
            entries.require_fit(saved, driver_copy_of(handles[keyword]), partial=False)
    resources = {keyword: driver_copy_of(handle) for keyword, handle in handles.items()}
    _fill(
        {resources[key]: saved for key, saved in found.items()}, output.source if output else None
    )
    for keyword, resource in resources.items():
        if outputs.has_start(resource) and output is not None:
            resource.initial = entries.read(output.start(keyword), resource)
        elif outputs.has_start(resource):
            resource.initial, resource.source = resource.lend(), START
    return handles


def _reading(folder: Location, read: Callable[[dict[str, Saved], StoredState | None], T]) -> T:
    """Read a checkpoint, or else the state in an output of `sf.write`."""
    if folders.is_finished(folder) or (commit := find(folder)) is None:
        listed = manifest.read(folder).items()
        return read({keyword: Saved(folder, keyword, entry) for keyword, entry in listed}, None)
    return outputs.reading(folder, commit, lambda output: read(output.values, output))


def _fill(chosen: dict[DriverCopy, Saved], source: Source | None) -> None:
    """Change all the resources or none: every new value is made before the first is kept."""
    contents: dict[DriverCopy, tuple[Value, Batches | None]] = {}
    table = require_one(chosen, "restore")
    for resource, saved in chosen.items():
        if resource is not table:
            with saved.blaming():
                contents[resource] = (
                    entries.read(saved, resource),
                    Batches.from_fields(saved.fields),
                )

    def commit(step: Step) -> None:
        assert table is not None
        try:
            with showing(f"sparkflow restores {table.spec.what}"):
                sharded.restore(chosen[table], table, step.take)
        except BaseException:
            with contextlib.suppress(SparkflowError):
                table.latest()  # which takes the step if the commit is there
            raise

    def then(resource: DriverCopy) -> list[Action]:
        return [] if source is None else [functools.partial(resource.came_from, source)]

    replace_all(contents, None if table is None else (table, commit), then=then)
