"""Runtimes: a Spark application or an in-process one, with the names that its sessions share."""

from __future__ import annotations

import functools
import threading
from typing import Any

from pyspark.sql import SparkSession

from sparkflow.engines import jvm
from sparkflow.engines.base import Engine
from sparkflow.engines.classic import ClassicEngine
from sparkflow.engines.local import LocalEngine
from sparkflow.engines.spark_frame import SparkEngine
from sparkflow.errors import BadTypeError, BadValueError
from sparkflow.resources.home import Home

lock = threading.RLock()  # guards runtimes, and the names in them and in sessions


class Runtime:
    """Shared resources, and the engines that run tasks. It starts with no Spark bound to it."""

    def __init__(self) -> None:
        self.shared: dict[str, Home] = {}
        self.spark: SparkEngine | None = None
        self.application: Any = None

    @functools.cached_property
    def local(self) -> LocalEngine:
        """The engine for pandas frames and Arrow tables."""
        return LocalEngine()

    def engines(self) -> list[Engine]:
        """Those that have been used, and can still run tasks."""
        used = [self.spark, vars(self).get("local")]
        return [engine for engine in used if engine is not None and engine.alive]

    @property
    def name(self) -> str:
        """How a session describes it."""
        if self.application is None or self.stopped:
            return "no Spark running"
        return f"Spark application {self.application.appName!r}"

    @property
    def stopped(self) -> bool:
        """Whether its Spark application has ended."""
        return self.application is not None and not jvm.is_running(self.application)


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


def of(spark: Any) -> Runtime:
    """The runtime of a `SparkSession`, with its engine started."""
    if not isinstance(spark, SparkSession):
        raise BadTypeError(f"expected a SparkSession of classic Spark, not {type(spark).__name__}")
    with lock:
        runtime = current()
        if runtime.application is not spark.sparkContext:
            raise BadValueError("this SparkSession has been stopped; start another")
        if runtime.spark is None:
            runtime.spark = ClassicEngine(spark)
        return runtime


def engine_of(spark: Any) -> SparkEngine:
    """The engine of a `SparkSession`."""
    engine = of(spark).spark
    assert engine is not None
    return engine
