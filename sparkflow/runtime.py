"""Runtimes: a Spark application or an in-process one, with the names that its sessions share."""

from __future__ import annotations

import functools
import threading
from typing import Any

from pyspark.sql import SparkSession

from sparkflow.engines import jvm
from sparkflow.engines.base import Engine
from sparkflow.engines.classic import ClassicEngine
from sparkflow.engines.connect import ConnectEngine
from sparkflow.engines.local import LocalEngine
from sparkflow.engines.spark_engine import SparkEngine
from sparkflow.errors import BadTypeError, BadValueError
from sparkflow.resources.home import Home

lock = threading.RLock()  # guards runtimes, and the names in them and in sessions


class Runtime:
    """Shared resources, and the engines that run tasks. It starts with no Spark bound to it."""

    def __init__(self) -> None:
        self.shared: dict[str, Home] = {}
        self.spark: dict[Any, SparkEngine] = {}  # by SparkContext, or by Connect session
        self.application: Any = None  # the first of those

    @functools.cached_property
    def local(self) -> LocalEngine:
        """The engine for pandas frames and Arrow tables."""
        return LocalEngine()

    def engines(self) -> list[Engine]:
        """Those that have been used, and can still run tasks."""
        used = [*self.spark.values(), vars(self).get("local")]
        return [engine for engine in used if engine is not None and engine.alive]

    @property
    def name(self) -> str:
        """How a session describes it."""
        if self.application is None or self.stopped:
            return "no Spark running"
        if _is_remote(self.application):
            return "Spark Connect"
        return f"Spark application {self.application.appName!r}"

    @property
    def stopped(self) -> bool:
        """Whether its Spark application has ended."""
        return self.application is not None and _has_stopped(self.application)


def _is_remote(spark: Any) -> bool:
    return any(kind.__module__ == "pyspark.sql.connect.session" for kind in type(spark).__mro__)


def _has_stopped(application: Any) -> bool:
    if _is_remote(application):
        return bool(getattr(application, "is_stopped", False))
    return not jvm.is_running(application)


_current = Runtime()


def current() -> Runtime:
    """The runtime of the running Spark application, or of the next one to start."""
    global _current
    with lock:
        if _current.stopped:
            _current = Runtime()
        if _current.application is None:
            _current.application = jvm.running_context()
        return _current


def engine_of(spark: Any) -> SparkEngine:
    """The engine of a `SparkSession`, which belongs to the current runtime."""
    remote = _is_remote(spark)
    if not (remote or isinstance(spark, SparkSession)):
        raise BadTypeError(f"expected a SparkSession, not {type(spark).__name__}")
    application = spark if remote else spark.sparkContext
    if _has_stopped(application):
        raise BadValueError("this SparkSession has been stopped; start another")
    with lock:
        runtime = current()
        if application not in runtime.spark:
            runtime.spark[application] = (ConnectEngine if remote else ClassicEngine)(spark)
        runtime.application = runtime.application or application
        return runtime.spark[application]


def of(spark: Any) -> Runtime:
    """The runtime of a `SparkSession`."""
    with lock:
        engine_of(spark)
        return current()
