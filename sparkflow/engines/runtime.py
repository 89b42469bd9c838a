"""Runtimes: a Spark application or an in-process one, with the names that its sessions share."""

from __future__ import annotations

import functools
import threading
from typing import TYPE_CHECKING

from pyspark.sql import SparkSession

from sparkflow.commit.cluster import Cluster
from sparkflow.engines.classic.cluster import ClassicCluster, settings_of
from sparkflow.engines.connect.cluster import ConnectCluster
from sparkflow.engines.local.cluster import LocalCluster
from sparkflow.engines.private import broadcasts, jvm, members
from sparkflow.engines.spark.cluster import SparkCluster
from sparkflow.errors import BadTypeError, BadValueError
from sparkflow.files.cache.folder import CacheSettings
from sparkflow.state.copies.driver import DriverCopy

if TYPE_CHECKING:
    from pyspark import SparkContext
    from typing_extensions import TypeIs

    Application = SparkContext | SparkSession  # classic Spark's, or a Connect session

lock = threading.RLock()  # guards runtimes, and the names in them and in sessions


class Runtime:
    """Shared resources, and the engines that run tasks. It starts with no Spark bound to it."""

    def __init__(self) -> None:
        self.shared: dict[str, DriverCopy] = {}
        self.spark: dict[Application, SparkCluster] = {}
        self.application: Application | None = None  # the first of those

    @functools.cached_property
    def local(self) -> LocalCluster:
        """The engine for pandas frames and Arrow tables."""
        return LocalCluster()

    def clusters(self) -> list[Cluster]:
        """Those that have been used, and can still run tasks."""
        used = [*self.spark.values(), vars(self).get("local")]
        return [cluster for cluster in used if cluster is not None and cluster.alive]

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


def _is_remote(spark: Application) -> TypeIs[SparkSession]:
    return members.is_remote_session(spark)


def _has_stopped(application: Application) -> bool:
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


def cluster_of(spark: SparkSession) -> SparkCluster:
    """The engine of a `SparkSession`, which belongs to the current runtime."""
    remote: bool = _is_remote(spark)
    if not (remote or isinstance(spark, SparkSession)):
        raise BadTypeError(f"expected a SparkSession, not {type(spark).__name__}")
    application = spark if remote else spark.sparkContext
    if _has_stopped(application):
        raise BadValueError("this SparkSession has been stopped; start another")
    with lock:
        runtime = current()
        if application not in runtime.spark:
            runtime.spark[application] = (ConnectCluster if remote else ClassicCluster)(spark)
        runtime.application = runtime.application or application
        return runtime.spark[application]


def of(spark: SparkSession) -> Runtime:
    """The runtime of a `SparkSession`."""
    with lock:
        cluster_of(spark)
        return current()


def pickling_cluster() -> SparkCluster | None:
    """The running cluster, if it is Spark that is pickling the caller just now."""
    if (sc := jvm.running_context()) is None or not broadcasts.is_being_pickled_by_spark():
        return None
    return current().spark.get(sc) or cluster_of(SparkSession.builder.getOrCreate())


def cache_settings() -> CacheSettings:
    """The session cache's settings in the running application, or the defaults."""
    if cluster := pickling_cluster():  # which also gets sparkflow to the executors
        return cluster.settings
    return CacheSettings() if (sc := jvm.running_context()) is None else settings_of(sc)
