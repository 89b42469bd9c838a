"""Updates without a JVM, so that the model test can afford many steps.

The driver's logic, the tasks, the reading of files and the commit are the real ones. In the place
of Spark are a frame whose maps wait for the write, a listing of files, and a comparison of rows.
"""

import contextlib
import functools
import itertools
import os
from collections import Counter
from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pyarrow as pa
from pyspark import TaskContext

from sparkflow.arrays.columns.batches import batch_of
from sparkflow.commit.updating import pacing, saving, stretches
from sparkflow.commit.updating.inputs import KNOWN, Done, Input, Remainder
from sparkflow.engines.local.cluster import LocalCluster
from sparkflow.engines.local.frame import LocalFrame
from sparkflow.engines.ownership import frame_of
from sparkflow.engines.records import recall, remember
from sparkflow.engines.spark.parquet.conditions import Condition
from sparkflow.engines.spark.parquet.direct import Delivery, FileRows
from sparkflow.engines.spark.parquet.matching import Calendars
from sparkflow.engines.spark.parquet.steps import Derived
from sparkflow.engines.spark.parquet.survey import Folders, Survey, splits
from sparkflow.engines.spark.updating import files, hashes
from sparkflow.files.cache.folder import CacheSettings
from sparkflow.files.outputs import names
from sparkflow.verbs.updating import arguments, update
from tests.files.outputs.samples import Killed
from tests.support.schemas import struct_of
from tests.tasks.functions.digests.running import InlineShipper
from tests.verbs.update.model.inputs import LEAST, table_of

_ATTEMPTS = 4


class InProcess:
    """It takes the place of `OnSpark`."""

    def __init__(self, patch, chance):
        self._chance, self._stages, self._seconds = chance, itertools.count(), 60
        patch.setattr(LocalCluster, "shipper", InlineShipper(CacheSettings()))
        patch.setattr(LocalFrame, "lazy", True)
        patch.setattr(LocalFrame, "map", _unmapped)
        patch.setattr(LocalFrame, "run", functools.partialmethod(_run, self))
        patch.setattr(LocalFrame, "files", property(_files_of), raising=False)
        patch.setattr(LocalFrame, "derived", Derived(), raising=False)
        patch.setattr(update, "SparkFrame", LocalFrame)
        patch.setattr(update, "RowInput", functools.partial(_Rows, self))
        # These few rows are shared out, and have stretches of failed ones.
        patch.setattr(files, "_LEAST_ROWS", 4)
        patch.setattr(stretches, "LEAST", 2)
        # A seed decides where pieces end, and in which order they are chosen.
        patch.setattr(pacing, "time", SimpleNamespace(monotonic=itertools.count().__next__))
        ids = SimpleNamespace(token_hex=lambda size: chance.randbytes(size).hex())
        patch.setattr(saving, "secrets", ids)
        patch.setattr(os, "fsync", lambda descriptor: None)
        patch.setattr(arguments, "save_seconds", lambda frame: self._seconds)

    def frame(self, corpus, setup, chance):
        table = table_of(list(corpus.keys().elements()))
        if setup.kind == "rows":
            return table
        return remember(table, _Files(self, frame_of(table).cluster, corpus, setup, chance))

    @contextlib.contextmanager
    def saving_every(self, seconds):
        self._seconds = seconds or self._chance.choice([2, 4, 8])  # a slice takes two
        yield

    def job(self, cluster, body, table, tasks=None):
        """All that the tasks yield. One that is tried again may get its rows in another order."""
        chance, stage, results = self._chance, next(self._stages), []
        order, tasks = chance.sample(range(len(table)), len(table)), tasks or chance.randint(1, 3)
        for partition in range(tasks):
            rows = order[partition::tasks]
            for attempt in range(_ATTEMPTS):
                own = table.take(pa.array(rows, pa.int64())).to_batches(chance.choice([4, 100]))
                with contextlib.suppress(Killed), _in_task(stage, partition, attempt):
                    batches = (batch_of(batch.columns) for batch in own if len(batch))
                    results += cluster.stage(functools.partial(_at, partition, body), [batches])
                    break
                rows = chance.choice([rows, chance.sample(rows, len(rows))])
            else:
                raise RuntimeError(f"a task failed {_ATTEMPTS} times")
        return results


def _at(partition, body, batches, site):
    return body(batches, replace(site, index=partition))


@contextlib.contextmanager
def _in_task(stage, partition, attempt):
    task = TaskContext._getOrCreate()
    task._stageId, task._partitionId, task._attemptNumber = stage, partition, attempt
    try:
        yield
    finally:
        TaskContext._setTaskContext(None)


def _files_of(frame):
    return recall(frame.source, FileRows)


def _unmapped(frame, task, columns, outputs, pinned):
    fields = (out.field if out.position is None else frame.field(out.position) for out in outputs)
    return pa.schema(fields).empty_table()


def _run(frame, engine, body, columns):
    return engine.job(frame.cluster, body, frame.source.select(columns))


class _Files(FileRows):
    """The rows of `read_parquet`. It is also their scan, and the cluster that the scan has."""

    fields = struct_of("id long, source long").fields
    places = range(2)

    def __init__(self, engine, local, corpus, setup, chance):
        self.scan = self.cluster = self
        self._engine, self._local, self.shipper = engine, local, local.shipper
        self.cores, self._block = chance.randint(1, 3), chance.choice([3, 100])
        digit = pa.field("digit", pa.int64())
        self.alternatives = [[Condition(digit, ">=", (LEAST,), pa.int64())] * setup.filtered]
        self.row_filters, self._paths = str(setup.filtered), sorted(corpus.folder.iterdir())
        fields = (*table_of([]).schema, digit)
        self._survey = Survey(fields, (), self.alternatives, [Folders(0)], Calendars(True, False))

    def look(self, spared):
        found = ((path.as_uri(), path.stat()) for path in self._paths)
        rows = [(uri, stat.st_size, stat.st_mtime_ns // 10**6, True) for uri, stat in found]
        listed = batch_of(list(map(pa.array, zip(*rows, strict=True))))
        return replace(self._survey, spared=self.shipper.ship(spared)).findings([listed])

    def obstacle(self, columns, found):
        return found.obstacle

    def split(self, pieces):
        return splits(pieces, self.cores, 1000, 100)

    def delivery(self):
        return Delivery(self._block)

    def numbers(self, count):
        return pa.table({"id": range(count), "zone": pa.nulls(count, pa.timestamp("us", "UTC"))})

    def job(self, title):
        return contextlib.nullcontext()

    def collect(self, numbers, body):
        return [data for _, data in self._engine.job(self._local, body, numbers, len(numbers))]


class _Rows(Input):
    """A row's two columns serve as the halves of its hash."""

    identity = {KNOWN: "by its rows"}  # noqa: RUF012

    def __init__(self, engine, frame, columns, folder, title, tasks):
        self._engine, self._cluster, self._folder = engine, frame.cluster, folder
        self._columns = columns
        self._has = Counter(zip(*frame.source.to_pydict().values(), strict=True))

    def _held(self, pieces):
        files = ((self._folder / piece.name(names.HASHES)).read() for piece in pieces)
        pairs = (np.frombuffer(file, "<i8").reshape(-1, 2).tolist() for file in files)
        return Counter(tuple(pair) for some in pairs for pair in some)

    def unfit(self, counted, candidates):
        left, unfit = self._has - self._held(counted), set()
        for piece in candidates:
            if (own := self._held([piece])) <= left:
                left -= own
            else:
                unfit.add(piece.id)
        return unfit

    def gone(self, pieces, *, overlapping):
        held = self._held(pieces)
        gone = held.keys() - self._has.keys() if overlapping else held - self._has
        return "some rows" if gone else None

    def remainder(self, counted):
        left = self._has - self._held(counted)
        run = functools.partial(self._run, list(left.elements())) if left else None
        return Remainder(self._has.total() - left.total(), left.total(), run)

    def _run(self, keys, work):
        def body(batches, site):
            yield hashes.worked(work, batches, site)[0]

        rows = table_of(keys).select([*self._columns, 0, 1])
        return Done.of(self._engine.job(self._cluster, body, rows))
