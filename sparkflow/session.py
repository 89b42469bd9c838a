"""Sessions: who owns a resource, and who shares it by name."""

from __future__ import annotations

import contextvars
import weakref
from collections.abc import Callable
from types import TracebackType
from typing import Any

from pyspark.sql import SparkSession

from sparkflow import context, display, runtime, stats
from sparkflow.cache.folder import CacheSettings
from sparkflow.checkpoint import Checkpoint
from sparkflow.columns import frames
from sparkflow.columns.types import to_spark_field
from sparkflow.context import Parcel
from sparkflow.engines import jvm
from sparkflow.engines.base import Engine, Frame
from sparkflow.engines.classic import cache_settings
from sparkflow.engines.spark_frame import from_arrow
from sparkflow.errors import BadTypeError, BadValueError, NotInitializedError
from sparkflow.resources.handle import handle_for
from sparkflow.resources.home import Home
from sparkflow.resources.sharing import require_same

_entered: contextvars.ContextVar[tuple[Session, ...]] = contextvars.ContextVar(
    "sessions", default=()
)


class Session:
    """A context manager that owns the resources made inside it, in this thread.

    Closing it frees the private ones, on the driver and on the executors. Shared ones (a table
    with a `shared_name`, a named variable, a named mutable table with `checkpoint=True`) last
    as long as the runtime: the Spark application, or with `local=True` a new in-process one.

    >>> with sf.Session(local=True) as session:
    ...     _ = sf.Variable(3, name="w")
    ...     int(session.get("w").value)
    3
    """

    def __init__(self, spark: SparkSession | None = None, *, local: bool = False) -> None:
        if local and spark is not None:
            raise BadValueError("a session has either a SparkSession or local=True, not both")
        self._own = runtime.Runtime() if local else None if spark is None else runtime.of(spark)
        self._local = local
        self._named: dict[str, Home] = {}
        self._private: weakref.WeakSet[Home] = weakref.WeakSet()
        self._seen: runtime.Runtime | None = None
        self._closed = False
        self._on_close: set[Callable[[Any], None]] = set()

    @property
    def _runtime(self) -> runtime.Runtime:
        now = self._own or runtime.current()
        if self._seen is not now:  # Spark was restarted, and names do not outlive a runtime
            self._named.clear()
            self._seen = now
        return now

    def __enter__(self) -> Session:
        self._require_open()
        _entered.set((*_entered.get(), self))
        return self

    def __exit__(
        self,
        kind: type[BaseException] | None,
        error: BaseException | None,
        traceback: TracebackType | None,
    ) -> None:
        _entered.set(tuple(session for session in _entered.get() if session is not self))
        self.close()

    def __reduce__(self) -> Any:
        raise BadTypeError("a function cannot capture a Session; capture its resources instead")

    def _require_open(self) -> None:
        if self._closed:
            raise NotInitializedError("this session is closed")

    def _declare(self, home: Home, *, shared: bool, strict: bool) -> Home:
        name = home.spec.name
        with runtime.lock:
            self._require_open()
            names = self._runtime.shared
            held = names.get(name) if name is not None and shared else None
            if held is not None and (strict or held.strict or held.owner is not self):
                require_same(held, home)
                home = held
            else:
                home.owner = self
                if name is not None and shared:
                    names[name], home.strict = home, strict
                else:
                    self._private.add(home)
                if held is not None:
                    self._private.add(held)  # it lost its name, so nobody else can attach to it
            if name is not None:
                self._named[name] = home
            return home

    def _find(self, name: str) -> Home:
        self._require_open()
        shared = self._runtime.shared
        own = self._named.get(name)
        home = own if own is not None and own.alive else shared.get(name)
        if home is None:
            known = sorted({*shared, *(name for name, home in self._named.items() if home.alive)})
            raise NotInitializedError(
                f"no resource is named {name!r} here; there are {known}. Another session's table "
                "is found only if it has a shared_name, or is mutable with checkpoint=True"
            )
        return home

    def get(self, name: str) -> Any:
        """A handle to the resource of this name: this session's own, or else a shared one."""
        with runtime.lock:
            return handle_for(self._find(name))

    def drop(self, name: str) -> None:
        """Free the resource of this name everywhere, even if other sessions share it."""
        with runtime.lock:
            home = self._find(name)
            self._named.pop(name, None)
            if self._runtime.shared.get(name) is home:
                del self._runtime.shared[name]
        _free([home], "it was dropped")

    def _homes(self) -> set[Home]:
        with runtime.lock:
            return {*self._runtime.shared.values(), *self._private}

    def stats(self) -> dict[str, Any]:
        """What is held where. Eager: it runs a task on every executor, and prints as tables.

        `"resources"` lists those that this session can reach. `"executors"` has, for each, the
        `"bytes"` in its session cache, at most `"snapshot_bytes"` more of shipped snapshots, and
        the `"hits"` and `"builds"` of `cached` loaders. `"recomputed"` has the runtime's last
        100 repairs, each with its number of partitions and the reason.
        """
        self._require_open()
        return stats.collect(self._homes(), self._runtime.engines())

    def _title(self) -> str:
        where = "in process" if self._local else self._runtime.name
        return f"Session ({'closed' if self._closed else where})"

    def __repr__(self) -> str:
        return display.as_text(self._title(), stats.resource_rows(self._homes()))

    def _repr_html_(self) -> str:
        return display.as_html(self._title(), stats.resource_rows(self._homes()))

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
                name: handle_for(home)
                for name, home in self._named.items()
                if home.alive
                and home.checkpointed
                and home.spec.kind not in ("Vocabulary", "Mergeable")
            }
        return Checkpoint(**handles)

    def close(self) -> None:
        """Free the private resources. A second call does nothing."""
        with runtime.lock:
            homes = list(self._private)
            if self._local and not self._closed:
                homes += self._runtime.shared.values()
                self._runtime.shared.clear()
            self._closed = True
            self._private.clear()
            self._named.clear()
        while self._on_close:
            self._on_close.pop()(self)
        _free(homes, "its session closed")


def _free(homes: list[Home], reason: str) -> None:
    engines = {
        engine for home in homes for engine, outpost in home.outposts.items() if outpost.has_files
    }
    for home in homes:
        home.free(reason)
    for engine in engines:
        engine.sweep()


_default = Session()


def current_session() -> Session:
    """The innermost open session of this thread, or the default one."""
    return next((s for s in reversed(_entered.get()) if not s._closed), _default)


def frame_of(source: Any) -> Frame:
    """A user's frame, on the engine that runs it."""
    if frames.is_arrow(source) or frames.is_pandas(source):
        with runtime.lock:
            return current_session()._runtime.local.frame(source)
    if not (hasattr(type(source), "sparkSession") and hasattr(type(source), "mapInArrow")):
        raise BadTypeError(
            f"expected a Spark DataFrame, a pandas DataFrame or an Arrow table, not "
            f"{type(source).__name__}"
        )
    frame: Frame = runtime.engine_of(source.sparkSession).frame(source)
    return frame


def _pickling_engine() -> Engine:
    known = runtime.current().spark.get(jvm.running_context())
    return known or runtime.engine_of(SparkSession.builder.getOrCreate())


class _Services:
    """`context.Runtime`: what resources ask of the layers above them."""

    def declare(self, home: Home, *, shared: bool, strict: bool) -> Home:
        return current_session()._declare(home, shared=shared, strict=strict)

    def on_close(self, callback: Callable[[Any], None]) -> Session:
        session = current_session()
        session._on_close.add(callback)
        return session

    def parcel(self, home: Home) -> Parcel | None:
        if jvm.running_context() is None or not jvm.is_being_pickled_by_spark():
            return None
        return _pickling_engine().outpost(home).snapshot(home)

    def collect(self, frame: Any, names: list[str]) -> list[Any]:
        wrapped = frame_of(frame)
        return wrapped.arrays([wrapped.find(name, "from_df") for name in names])

    def settings(self) -> CacheSettings:
        if jvm.running_context() is None:
            return CacheSettings()
        if jvm.is_being_pickled_by_spark():
            return _pickling_engine().settings  # which also gets sparkflow to the executors
        return cache_settings(jvm.running_context())

    def to_frame(self, spark: Any, table: Any) -> Any:
        fields = [to_spark_field(field) for field in table.schema]
        return from_arrow(runtime.engine_of(spark), spark, table, fields)


context.runtime = _Services()
