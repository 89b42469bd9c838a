"""Sessions: who owns a resource, and who shares it by name."""

from __future__ import annotations

from typing import Any

from sparkflow.engines import runtime
from sparkflow.engines.ownership import Owner, entered
from sparkflow.errors import NotInitializedError
from sparkflow.resources import usage
from sparkflow.resources.checkpoint import Checkpoint
from sparkflow.resources.handle import handle_for
from sparkflow.state import display
from sparkflow.state.copies.driver import DriverCopy


class Session(Owner):
    """A context manager that owns the resources made inside it, in this thread.

    Closing it frees the private ones, on the driver and on the executors. Shared ones (a table
    with a `shared_name`, a named variable, a named mutable table with `checkpoint=True`) last
    as long as the runtime: the Spark application, or with `local=True` a new in-process one.

    >>> with sf.Session(local=True) as session:
    ...     _ = sf.Variable(3, name="w")
    ...     int(session.get("w").value)
    3
    """

    def __enter__(self) -> Session:
        self._require_open()
        entered.set((*entered.get(), self))
        return self

    def __exit__(self, *exception: object) -> None:
        entered.set(tuple(session for session in entered.get() if session is not self))
        self.close()

    def _find(self, name: str) -> DriverCopy:
        self._require_open()
        shared = self._runtime.shared
        own = self._named.get(name)
        resource = own if own is not None and own.alive else shared.get(name)
        if resource is None:
            known = sorted({*shared, *(key for key, held in self._named.items() if held.alive)})
            raise NotInitializedError(
                f"no resource is named {name!r} here; there are {known}. Another session's table "
                "is found only if it has a shared_name, or is mutable with checkpoint=True"
            )
        return resource

    def get(self, name: str) -> Any:
        """A handle to the resource of this name: this session's own, or else a shared one."""
        with runtime.lock:
            return handle_for(self._find(name))

    def drop(self, name: str) -> None:
        """Free the resource of this name everywhere, even if other sessions share it."""
        with runtime.lock:
            resource = self._find(name)
            self._named.pop(name, None)
            if self._runtime.shared.get(name) is resource:
                del self._runtime.shared[name]
        _free([resource], "it was dropped")

    def _resources(self) -> set[DriverCopy]:
        with runtime.lock:
            return {*self._runtime.shared.values(), *self._private}

    def stats(self) -> dict[str, Any]:
        """What is held where. Eager: it runs a task on every executor, and prints as tables.

        `"resources"` lists those that this session can reach. `"executors"` has, for each, the
        `"bytes"` in its session cache, at most `"snapshot_bytes"` more of shipped snapshots, and
        the `"hits"` and `"builds"` of `cached` loaders. Once a verb has run in process, it also
        has the cache of this process, under `"driver"`. `"calls"` has what the runtime's
        last 100 maps have spent, in order: the `"calls"`, `"rows"`, `"retries"`, `"failures"` and
        `"seconds"` of all their tasks, also of those that failed. `"recomputed"` has the last
        100 repairs, each with its number of partitions and the reason. `"reads"` has the last
        100 verbs on frames of `read_parquet`, each read `"by"` the `"workers"` or the `"JVM"`.
        `"sharded"` has the version and size of each sharded table, and an executor's
        `"fetched_bytes"` counts the shards that it has read. `"compiled"` has, for the driver and
        each executor, the `"compiled_rows"` and `"interpreted_rows"` of maps with `compile=True`,
        and the `"compilations"` and `"compile_seconds"`.
        """
        self._require_open()
        return usage.collect(self._resources(), self._runtime.clusters())

    def _title(self) -> str:
        where = "in process" if self._local else self._runtime.name
        return f"Session ({'closed' if self._closed else where})"

    def __repr__(self) -> str:
        return display.as_text(self._title(), usage.resource_rows(self._resources()))

    def _repr_html_(self) -> str:
        return display.as_html(self._title(), usage.resource_rows(self._resources()))

    def checkpoint(self) -> Checkpoint:
        """A `Checkpoint` of the named variables and tables declared here so far, by name.

        Tables with `checkpoint=False`, vocabularies and mergeables are left out.

        >>> import tempfile
        >>> with sf.Session(local=True) as session, tempfile.TemporaryDirectory() as folder:
        ...     _ = sf.Variable(3, name="w"), sf.Variable(4)
        ...     list(sf.load(session.checkpoint().save(f"{folder}/model")))
        ['w']
        """
        with runtime.lock:
            self._require_open()
            _ = self._runtime  # forgets the names of a Spark that has stopped
            handles = {
                name: handle_for(resource)
                for name, resource in self._named.items()
                if resource.alive and resource.checkpointed
            }
        return Checkpoint(**handles)

    def close(self) -> None:
        """Free the private resources. A second call does nothing."""
        with runtime.lock:
            resources = list(self._private)
            if self._local and not self._closed:
                resources += self._runtime.shared.values()
                self._runtime.shared.clear()
            self._closed = True
            self._private.clear()
            self._named.clear()
        self._end.close()
        _free(resources, "its session closed")


def _free(resources: list[DriverCopy], reason: str) -> None:
    clusters = {
        cluster
        for resource in resources
        for cluster, deployment in resource.deployments.items()
        if deployment.has_files
    }
    for resource in resources:
        resource.free(reason)
    for cluster in clusters:
        cluster.sweep()
