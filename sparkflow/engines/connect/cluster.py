"""A Spark Connect session: its settings, and its jobs."""

from __future__ import annotations

import contextlib
import functools
import hashlib
import re
import tempfile
import threading
import uuid
from collections.abc import Iterator
from pathlib import Path

from pyspark.errors import PySparkException
from pyspark.sql import DataFrame, SparkSession

from sparkflow.commit.pieces import Fetched
from sparkflow.commit.traces import Trace
from sparkflow.engines.connect.shipper import ArtifactShipper
from sparkflow.engines.connect.watcher import Watcher
from sparkflow.engines.private import analysis, requests
from sparkflow.engines.spark import package
from sparkflow.engines.spark.cluster import SparkCluster
from sparkflow.engines.spark.settings import flag, size_setting
from sparkflow.engines.spark.worker import Visit
from sparkflow.errors import BadValueError
from sparkflow.files.cache.folder import CacheSettings
from sparkflow.state.copies.access import ShippedData, Spec
from sparkflow.tasks.functions.site import ExecutorWork

_MOST_VISITS = 8  # for each core
_MANY_CORES = 2**16
# Unless these are off, Spark gives each cached frame a copy of the session, with all its artifacts.
_OFF_IN_A_CACHE = (
    "spark.sql.sources.bucketing.autoBucketedScan.enabled",
    "spark.sql.adaptive.applyFinalStageShuffleOptimizations",
)


def _named_by_content(path: Path) -> str:
    """A session may have the package from another client, and refuses other bytes of one name."""
    digest = hashlib.sha256(path.read_bytes()).hexdigest()[:16]
    return str(path.rename(path.with_stem(f"{path.stem}-{digest}")))


class ConnectCluster(SparkCluster):
    """One Spark Connect session."""

    streams = False
    trailer_bytes = 16 * 2**20  # the maps of one plan share a message, which may have 128 MiB

    def __init__(self, spark: SparkSession) -> None:
        release = tuple(map(int, re.findall(r"\d+", spark.version)[:2]))
        if not hasattr(spark, "is_stopped") or release < (4, 0):
            raise BadValueError(
                "on Spark Connect sparkflow needs Spark 4; on 3.5 use classic Spark"
            )
        self.spark = spark
        size = functools.partial(size_setting, spark)
        settings = CacheSettings.read(size, self._flag)
        super().__init__(settings, size("spark.driver.maxResultSize", "1g"))
        inline = size("spark.sparkflow.maxReceiptSize", str(self.trailer_bytes))
        self.inline_bytes = min(inline, self.trailer_bytes, self.result_bytes // 4)
        self.shipper = ArtifactShipper(spark, settings)
        self._persisting = threading.Lock()
        self.watcher = requests.watch(spark, Watcher(prompt=release >= (4, 3)))
        if self._flag("spark.sparkflow.shipPackage", True):
            with tempfile.TemporaryDirectory() as folder:
                if archive := package.zipped(folder):
                    spark.addArtifacts(_named_by_content(Path(archive)), pyfile=True)

    def _flag(self, name: str, default: bool) -> bool:
        return flag(self.spark, name, default, refused=name == "spark.io.encryption.enabled")

    def cores(self, spark: SparkSession) -> int:
        numbers = spark.range(_MANY_CORES)
        if (splits := analysis.range_splits(numbers)) is not None:
            return splits
        (last,) = numbers.selectExpr("spark_partition_id()").tail(1)
        return int(last[0]) + 1

    @property
    def alive(self) -> bool:
        return not self.spark.is_stopped  # type: ignore[attr-defined]  # only on Connect

    def check_scope(self, spec: Spec) -> None:
        if spec.scope != "partition":
            raise BadValueError(
                f"{spec.what} has scope={spec.scope!r}, which Spark Connect cannot "
                "serve; use scope='partition' with a merge rule and sf.reduce, or classic Spark"
            )

    def trace(self) -> Trace:
        return self.watcher.trace(self)

    @contextlib.contextmanager
    def titled(self, title: str) -> Iterator[str]:
        tag = f"{title.replace(',', ' ')} {uuid.uuid4().hex[:8]}"
        self.spark.addTag(tag)
        try:
            with self.watcher.following.job(tag):
                yield tag
        except KeyboardInterrupt:
            self.spark.interruptTag(tag)
            raise
        finally:
            self.spark.removeTag(tag)

    def persist(self, frame: DataFrame) -> None:
        with self._persisting, contextlib.ExitStack() as restore:
            for name in _OFF_IN_A_CACHE:
                with contextlib.suppress(PySparkException):  # some services refuse settings
                    before = str(self.spark.conf.get(name))
                    restore.callback(self.spark.conf.set, name, before)
                    self.spark.conf.set(name, False)
            super().persist(frame)

    def visit(
        self, work: ExecutorWork, layouts: ShippedData, shards: int, attempt: int, title: str
    ) -> Fetched:
        """Reaches whichever executors Spark gives some tasks to. It deals them out in turn."""
        tasks = self.cores(self.spark) * min(2**attempt, _MOST_VISITS)
        with self.leases.held() as lease:
            source = self.spark.range(tasks, numPartitions=tasks)
            return self.merge_records(source, Visit(work, lease), layouts, shards, title)
