"""Who owns a new resource, and on which cluster a frame runs."""

from __future__ import annotations

import contextlib
import contextvars
import weakref
from typing import Any, NoReturn

from pyspark.sql import SparkSession

from sparkflow.arrays.columns import frames
from sparkflow.commit.cluster import Cluster
from sparkflow.commit.scopes.deploy import deploy
from sparkflow.engines import runtime
from sparkflow.engines.classic.cluster import ClassicCluster
from sparkflow.engines.classic.frame import ClassicFrame
from sparkflow.engines.connect.frame import ConnectFrame
from sparkflow.engines.frame import Frame
from sparkflow.engines.local.frame import LocalFrame
from sparkflow.engines.redeclaring import require_same
from sparkflow.errors import BadTypeError, BadValueError, NotInitializedError
from sparkflow.state.copies.driver import DriverCopy
from sparkflow.tasks.functions.binding import Bound
from sparkflow.tasks.functions.randomness import Seeds

entered: contextvars.ContextVar[tuple[Owner, ...]] = contextvars.ContextVar("sessions", default=())


class Owner:
    """The part of a `Session` that holds resources. The default session is only this."""

    def __init__(self, spark: SparkSession | None = None, *, local: bool = False) -> None:
        if local and spark is not None:
            raise BadValueError("a session has either a SparkSession or local=True, not both")
        self._own = runtime.Runtime() if local else None if spark is None else runtime.of(spark)
        self._local = local
        self._named: dict[str, DriverCopy] = {}
        self._private: weakref.WeakSet[DriverCopy] = weakref.WeakSet()
        self._seen: runtime.Runtime | None = None
        self._closed = False
        self._end = contextlib.ExitStack()

    @property
    def _runtime(self) -> runtime.Runtime:
        now = self._own or runtime.current()
        if self._seen is not now:  # Spark was restarted, and names do not outlive a runtime
            self._named.clear()
            self._seen = now
        return now

    def __reduce__(self) -> NoReturn:
        raise BadTypeError("a function cannot capture a Session; capture its resources instead")

    def _require_open(self) -> None:
        if self._closed:
            raise NotInitializedError("this session is closed")

    def _declare(self, resource: DriverCopy, *, shared: bool, strict: bool) -> DriverCopy:
        name = resource.spec.name
        with runtime.lock:
            self._require_open()
            names = self._runtime.shared
            held = names.get(name) if name is not None and shared else None
            if held is not None and (strict or held.strict or held.owner is not self):
                require_same(held, resource)
                resource = held
            else:
                resource.owner = self
                if name is not None and shared:
                    names[name], resource.strict = resource, strict
                else:
                    self._private.add(resource)
                if held is not None:
                    self._private.add(held)  # it lost its name, so nobody else can attach to it
            if name is not None:
                self._named[name] = resource
            return resource


_default = Owner()


def current() -> Owner:
    """The innermost open session of this thread, or the default one."""
    return next((owner for owner in reversed(entered.get()) if not owner._closed), _default)


def bind(
    cluster: Cluster, function: Any, what: str | None = None, retry_on: Any = None
) -> tuple[Bound, list[DriverCopy]]:
    """A function with snapshots of the resources that it holds, and those resources."""
    seeds = Seeds.take(function)
    code, resources = cluster.shipper.code(function, what)
    if retry_on is not None:
        retry_on, held = cluster.shipper.code(retry_on, "retry_on=", function)
        if held:
            raise BadValueError(
                f"retry_on= holds {held[0].spec.what}, but it can use no resource; decide by the "
                "exception alone"
            )
    bindings = [deploy(cluster, each).binding(each, current()._end) for each in resources]
    writes = any(resource.spec.written for resource in resources)
    return Bound(code, bindings, writes, seeds, retry_on), resources


def frame_of(source: Any) -> Frame:
    """A user's frame, on the cluster that runs it."""
    if frames.is_table(source):
        with runtime.lock:
            return LocalFrame(current()._runtime.local, source)
    if not (hasattr(type(source), "sparkSession") and hasattr(type(source), "mapInArrow")):
        raise BadTypeError(
            f"expected a Spark DataFrame, a pandas or Polars DataFrame or an Arrow table, not "
            f"{type(source).__name__}"
        )
    cluster = runtime.cluster_of(source.sparkSession)
    return (ClassicFrame if isinstance(cluster, ClassicCluster) else ConnectFrame)(cluster, source)
