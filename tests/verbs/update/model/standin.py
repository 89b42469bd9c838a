"""Updates without a JVM, so that the model test can afford thousands of steps.

The driver's logic, the tasks, the files and the commit are the real ones. Two things stand in for
Spark: a frame in process whose maps wait for the write, and rows that are compared in Python.
"""

import contextlib
import functools
import itertools
from collections import Counter

import numpy as np
import pyarrow as pa
from pyspark import TaskContext

from sparkflow.arrays.columns.batches import batch_of
from sparkflow.commit.updating.inputs import KNOWN, Done, Input, Remainder
from sparkflow.engines.local.frame import LocalFrame
from sparkflow.engines.spark.updating import hashes
from sparkflow.files.outputs import names
from sparkflow.verbs.updating import arguments, update
from tests.files.outputs.samples import Killed
from tests.verbs.update.model.inputs import table_of

_ATTEMPTS = 4


class InProcess:
    """It takes the place of `OnSpark`, for an ordinary frame."""

    def __init__(self, patch, chance):
        self._chance, self._stages, self._seconds = chance, itertools.count(), 60
        patch.setattr(LocalFrame, "lazy", True)
        patch.setattr(LocalFrame, "map", _unmapped)
        patch.setattr(LocalFrame, "run", functools.partialmethod(_run, self))
        patch.setattr(update, "SparkFrame", LocalFrame)
        patch.setattr(update, "RowInput", functools.partial(_Rows, self))
        patch.setattr(arguments, "save_seconds", lambda frame: self._seconds)

    def frame(self, corpus, setup, chance):
        return table_of(list(corpus.keys().elements()))

    @contextlib.contextmanager
    def saving_every(self, seconds):
        self._seconds = seconds
        yield

    def job(self, cluster, body, table):
        """All that the tasks yield. A task that is tried again may get its rows in another order."""
        chance, stage, results = self._chance, next(self._stages), []
        order, tasks = chance.sample(range(len(table)), len(table)), chance.randint(1, 3)
        for partition in range(tasks):
            rows = order[partition::tasks]
            for attempt in range(_ATTEMPTS):
                own = table.take(pa.array(rows, pa.int64())).to_batches(chance.choice([4, 100]))
                with contextlib.suppress(Killed), _in_task(stage, partition, attempt):
                    results += cluster.stage(body, [(batch_of(b.columns) for b in own if len(b))])
                    break
                rows = chance.choice([rows, chance.sample(rows, len(rows))])
            else:
                raise RuntimeError(f"a task failed {_ATTEMPTS} times")
        return results


@contextlib.contextmanager
def _in_task(stage, partition, attempt):
    task = TaskContext._getOrCreate()
    task._stageId, task._partitionId, task._attemptNumber = stage, partition, attempt
    try:
        yield
    finally:
        TaskContext._setTaskContext(None)


def _unmapped(frame, task, columns, outputs, pinned):
    fields = (out.field if out.position is None else frame.field(out.position) for out in outputs)
    return pa.schema(fields).empty_table()


def _run(frame, engine, body, columns):
    return engine.job(frame.cluster, body, frame.source.select(columns))


class _Rows(Input):
    """A row's two columns serve as the halves of its hash."""

    identity = {KNOWN: "by its rows"}  # noqa: RUF012

    def __init__(self, engine, frame, columns, folder, title):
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
