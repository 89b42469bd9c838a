"""The function that Spark calls in a Python worker."""

from __future__ import annotations

import time
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import pyarrow as pa
from pyspark import TaskContext

from sparkflow.arrays.columns.results import bounded
from sparkflow.engines.private import jvm, members, tuning
from sparkflow.engines.spark.package import EnvironmentCheck
from sparkflow.engines.spark.read_ahead import ReadAhead
from sparkflow.files.cache import tally
from sparkflow.files.cache.folder import CacheSettings, Folder
from sparkflow.files.cache.leases import Expiry
from sparkflow.state import context
from sparkflow.tasks.functions import loaded
from sparkflow.tasks.functions.faults import for_spark
from sparkflow.tasks.functions.site import Batches, Body, ExecutorWork, Records, TaskSite

_FLUSH_SECONDS = 0.01


@dataclass(frozen=True)
class DriverInfo:
    """What a task needs to find its driver's part of the session cache."""

    driver: str
    settings: CacheSettings
    expiry: Expiry
    epochs: dict[str, str]  # of `cached` functions, for those that the worker imports itself

    def run(self, body: Body, batches: Batches) -> Iterator[pa.RecordBatch]:
        """Be a task."""
        site, flushed = self._enter(), time.monotonic()
        ahead = None if jvm.SPARK_4 else ReadAhead(batches)
        try:
            for batch in body(ahead or batches, site):
                yield from bounded(batch)
                # A slow function's few rows would wait in a buffer, while `take` waits for them.
                if time.monotonic() > flushed + _FLUSH_SECONDS:
                    members.flush_output()
                    flushed = time.monotonic()
                    if ahead:
                        ahead.after_output()
        except GeneratorExit:
            raise
        except BaseException as error:
            failure = for_spark(error)
        else:
            return
        finally:
            if counts := loaded.take_counts():
                tally.add(site.folder, counts)
        raise failure from None  # out here, so that it keeps no link to the error that it replaces

    def _enter(self) -> TaskSite:
        task = TaskContext.get()
        assert task is not None
        if self.settings.tune_workers:
            tuning.tune()
        folder = Folder.of_worker(self.driver, self.settings)
        folder.sweep(self.expiry)
        loaded.epochs.update(self.epochs)
        context.settings = self.settings
        return TaskSite(folder, task.stageId(), task.partitionId(), task.getLocalProperty)


def entry(driver_info: DriverInfo, body: Body, name: str) -> Any:
    """A function for `mapInArrow`, which Spark shows in plans under `name`."""
    # In this order, and ahead of anything else of ours.
    parts = EnvironmentCheck(), driver_info, body

    def function(batches):  # type: ignore[no-untyped-def]  # Spark reads annotations as a UDF type
        return parts[1].run(parts[2], batches)

    function.__name__ = name
    return function


@dataclass(frozen=True)
class Visit:
    """Runs some work in the first task that reaches an executor, and nothing in the others."""

    work: ExecutorWork
    lease: int

    def __call__(self, batches: Batches, site: TaskSite) -> Records:
        for _ in batches:  # a worker whose input is left unread is not used again
            pass
        if site.folder.claim(self.lease):
            yield from self.work(site)
