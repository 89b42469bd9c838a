"""The function that Spark calls in a Python worker."""

from __future__ import annotations

import itertools
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
from pyspark import TaskContext

from sparkflow.cache import tally
from sparkflow.cache.folder import CacheSettings, Folder
from sparkflow.cache.leases import Expiry
from sparkflow.context import Parcel
from sparkflow.engines import tuning
from sparkflow.engines.base import Body, Errand, Records
from sparkflow.engines.package import Guard
from sparkflow.errors import SparkflowError
from sparkflow.phase import pieces
from sparkflow.phase.folding import FoldTask
from sparkflow.phase.inputs import batch_of
from sparkflow.phase.replica import Place
from sparkflow.resources import cached


@dataclass(frozen=True)
class Site:
    """What a task needs to find its driver's part of the session cache."""

    driver: str
    settings: CacheSettings
    expiry: Expiry
    epochs: dict[str, str]  # of `cached` functions, for those that the worker imports itself

    def run(self, body: Body, batches: Iterable[Any]) -> Iterator[Any]:
        """Be a task."""
        place = self._enter()
        try:
            yield from body(batches, place)
        except SparkflowError as error:
            # Its message has the user's lines; sparkflow's own frames would only bury them.
            raise error.with_traceback(None) from None
        finally:
            if counts := cached.take_counts():
                tally.add(place.folder, counts)

    def _enter(self) -> Place:
        task = TaskContext.get()
        assert task is not None
        if self.settings.tune_workers:
            tuning.tune()
        folder = Folder.of_worker(self.driver, self.settings)
        folder.sweep(self.expiry)
        cached.adopt(self.epochs, self.settings)
        return Place(folder, task.stageId(), task.partitionId(), task.getLocalProperty)


def entry(site: Site, body: Body, name: str) -> Any:
    """A function for `mapInArrow`, which Spark shows in plans under `name`."""

    parts = Guard(), site, body  # in this order, and ahead of anything else of ours

    def function(batches):  # type: ignore[no-untyped-def]  # Spark reads annotations as a UDF type
        return parts[1].run(parts[2], batches)

    function.__name__ = name
    return function


def column_entry(site: Site, body: Body, kind: Any, name: str) -> Any:
    """The same as an Arrow UDF, which takes a struct column and returns one of type `kind`."""
    batched = entry(site, body, name)

    def function(structs):  # type: ignore[no-untyped-def]
        for batch in batched(batch_of(struct.flatten()) for struct in structs):
            yield pa.StructArray.from_arrays(batch.columns, fields=list(kind))

    function.__annotations__ = {"structs": Iterator[pa.Array], "return": Iterator[pa.Array]}
    function.__name__ = name
    return function


@dataclass(frozen=True)
class Recorded:
    """A body that yields records, as one that yields batches. `labels` rename the shards."""

    body: Body
    labels: tuple[int, ...] | None = None

    def __call__(self, batches: Iterable[Any], place: Place) -> Iterator[Any]:
        for shard, payload in self.body(batches, place):
            offsets = pa.py_buffer(np.array([0, len(payload)], np.int32))
            cell = pa.Array.from_buffers(pa.binary(), 1, [None, offsets, pa.py_buffer(payload)])
            label = shard if self.labels is None else self.labels[shard]
            yield batch_of([pa.array(np.array([label], np.int32)), cell])


def payloads(batches: Iterable[Any]) -> Iterator[Any]:
    """The payloads in batches of records, in place."""
    return (cell.as_buffer() for batch in batches for cell in batch.column(1))


def combine_states(task: FoldTask, width: int, batches: Iterable[Any], place: Place) -> Records:
    """Merge the states of each run of `width` partitions. They come sorted by partition."""
    rows = (
        row
        for batch in batches
        for row in zip(batch.column(0).to_pylist(), payloads([batch]), strict=True)
    )
    for _, group in itertools.groupby(rows, lambda row: row[0] // width):
        yield from task.combine((payload for _, payload in group), place)


@dataclass(frozen=True)
class Combine:
    """The far side of the shuffle: merges each shard's records."""

    layouts: Parcel

    def __call__(self, batches: Iterable[Any], place: Place) -> Records:
        return pieces.combine(payloads(batches), self.layouts.open())


@dataclass(frozen=True)
class Visit:
    """Runs an errand in the first task that reaches an executor, and nothing in the others."""

    errand: Errand
    lease: int

    def __call__(self, batches: Iterable[Any], place: Place) -> Records:
        for _ in batches:  # a worker whose input is left unread is not used again
            pass
        if place.folder.claim(self.lease):
            yield from self.errand(place)
