"""The engine for Spark Connect, which has no RDDs, accumulators, broadcasts or placement.

No receipt can come back from a user's action, so `reduce` always runs the map itself. The
partials are then task output, which Spark delivers once for each partition.
"""

from __future__ import annotations

import contextlib
import functools
import logging
import os
import re
import tempfile
import uuid
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

from pyspark.sql import functions as sql

from sparkflow.cache import packing
from sparkflow.cache.folder import CacheSettings
from sparkflow.context import Parcel
from sparkflow.engines import package
from sparkflow.engines.base import Errand, Frame, Output, Pinned
from sparkflow.engines.outpost import Outpost
from sparkflow.engines.parcels import Inline, check_size
from sparkflow.engines.spark_engine import SparkEngine
from sparkflow.engines.spark_frame import SparkFrame
from sparkflow.engines.worker import Visit
from sparkflow.errors import BadValueError, IncompleteError
from sparkflow.phase.pieces import Haul
from sparkflow.phase.task import Job, MapTask
from sparkflow.resources.home import Home

_log = logging.getLogger("sparkflow")
_INLINE_BYTES = 2**20  # artifacts last as long as the session, so a loop should not make many
_VISITS = 16
_LEAST_SHARDS = 2, 8  # for state of a fixed size, and for state that grows


class Artifact:
    """Packed data in a file that Spark fetches once to each executor, where workers map it."""

    def __init__(self, name: str) -> None:
        self._name = name

    def open(self) -> Any:
        from pyspark import SparkFiles  # a client without the JVM parts does not have it

        return packing.load(SparkFiles.get(self._name))


class ConnectEngine(SparkEngine):
    """One Spark Connect session."""

    inline_bytes = 0

    def __init__(self, spark: Any) -> None:
        if not hasattr(spark, "is_stopped") or int(spark.version.split(".")[0]) < 4:
            raise BadValueError(
                "on Spark Connect sparkflow needs Spark 4; on 3.5 use classic Spark"
            )
        self.spark = spark
        settings = CacheSettings.read(self._size, self._flag)
        super().__init__(settings, self._size("spark.driver.maxResultSize", "1g"))
        if self._flag("spark.sparkflow.shipPackage", True):
            with tempfile.TemporaryDirectory() as folder:
                if archive := package.zipped(folder):
                    spark.addArtifacts(archive, pyfile=True)

    def _flag(self, name: str, default: bool) -> bool:
        return str(self.spark.conf.get(name, str(default))).lower() == "true"

    def _size(self, name: str, default: str) -> int:
        text = str(self.spark.conf.get(name, default))
        found = re.fullmatch(r"(\d+)([kmgtp]?)b?", text.strip().lower())
        if found is None:
            raise BadValueError(f"{name} is {text!r}; expected a size such as 512m")
        return int(found[1]) << 10 * " kmgtp".index(found[2] or " ")

    @property
    def alive(self) -> bool:
        return not self.spark.is_stopped

    def frame(self, source: Any) -> Frame:
        return ConnectFrame(self, source)

    def parcel(self, data: Any, what: str = "a function's data") -> Parcel:
        packed = packing.Packed(data)
        if packed.size <= _INLINE_BYTES or not self.settings.plain_text:
            return Inline(packed.to_bytes())
        check_size(packed, self.settings, what)
        with tempfile.TemporaryDirectory() as folder:
            path = Path(folder, f"sparkflow-{uuid.uuid4().hex}.snapshot")
            packed.save(path)
            self.spark.addArtifacts(os.fspath(path), file=True)
        return Artifact(path.name)

    def outpost(self, home: Home) -> Outpost:
        if home.spec.scope != "partition":
            raise BadValueError(
                f"{home.spec.what} has scope={home.spec.scope!r}, which Spark Connect cannot "
                "serve; use scope='partition' with a merge rule and sf.reduce, or classic Spark"
            )
        return super().outpost(home)

    @contextlib.contextmanager
    def titled(self, title: str) -> Iterator[None]:
        tag = f"{title.replace(',', ' ')} {uuid.uuid4().hex[:8]}"
        self.spark.addTag(tag)
        try:
            yield
        except KeyboardInterrupt:
            self.spark.interruptTag(tag)
            raise
        finally:
            self.spark.removeTag(tag)

    def visit(self, errand: Errand, layouts: Parcel, shards: int, attempt: int, title: str) -> Haul:
        """Reaches whichever executors Spark gives some tasks to."""
        with self.leases.held() as lease:
            source = self.spark.range(_VISITS, numPartitions=_VISITS)
            return self.haul(source, Visit(errand, lease), layouts, shards, title)


class ConnectFrame(SparkFrame):
    """A DataFrame of Spark Connect."""

    engine: ConnectEngine

    def head(self, rows: int) -> Frame:
        return self.engine.frame(self.source.limit(rows).coalesce(1))

    def batches(self, frame: Any) -> list[Any]:
        return list(frame.toArrow().to_batches())

    def pin(self, columns: list[int], outputs: list[Output]) -> Pinned:
        return _Unpinned(self.engine, self.outgoing(columns))

    def map(
        self, task: MapTask, columns: list[int], outputs: list[Output], pinned: Pinned | None
    ) -> Any:
        if self.worth_bypassing(task, columns, outputs):
            return self.bypassed(task, columns, outputs)
        carried = self.carried(columns, outputs)
        unreported = replace(task, phase=None)  # a task reads its own writes, which then go
        return self.mapped(self.outgoing(carried), unreported, None, carried, outputs)


class _Unpinned(Pinned):
    count = 0
    receipted = False

    def __init__(self, engine: ConnectEngine, frame: Any) -> None:
        self._engine, self._frame = engine, frame

    def run(self, task: MapTask, job: Job, layouts: Parcel, properties: dict[str, str]) -> Haul:
        _log.log(
            logging.WARNING if task.step.outputs else logging.INFO,
            "reduce runs %s over the input itself; on Spark Connect that is a second pass if an "
            "action has read the mapped frame",
            task.step.what,
        )
        fixed = all(layout.fixed_size for layout in layouts.open().values())
        job = Job(range(2**31), shards=max(job.shards, _LEAST_SHARDS[not fixed]))
        tags = sql.lit(0).alias("partition"), sql.lit(0).cast("long").alias("hash")
        body, title = functools.partial(job.run, task), f"reduce: run {task.step.what}"
        haul = self._engine.haul(self._frame.select("*", *tags), body, layouts, job.shards, title)
        if haul.torn:
            raise IncompleteError("tasks were run again while their state was merged; try again")
        return haul
