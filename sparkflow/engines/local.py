"""The in-process engine, for pandas frames and Arrow tables. It needs no JVM."""

from __future__ import annotations

import functools
import itertools
import os
import shutil
import sys
import tempfile
import uuid
import weakref
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pyarrow as pa

from sparkflow.cache.folder import CacheSettings, Folder
from sparkflow.columns import frames
from sparkflow.context import Parcel
from sparkflow.engines.base import Body, Engine, Errand, Frame, Output, Pinned
from sparkflow.phase import pieces
from sparkflow.phase.aggregation import Aggregation
from sparkflow.phase.grouping import groups
from sparkflow.phase.inputs import batch_of, filler, in_blocks, joined
from sparkflow.phase.pieces import Haul
from sparkflow.phase.replica import Place
from sparkflow.phase.survey import survey
from sparkflow.phase.task import Job, MapTask
from sparkflow.resources.access import Carried
from sparkflow.resources.home import Home
from sparkflow.values.casting import read_only

PARTITIONS = 4  # several, so that a merge rule that depends on the split shows on a laptop
_BATCH_ROWS = 10_000  # as Spark's default


class LocalEngine(Engine):
    """One executor in this process, which runs the partitions in turn and in the calling thread.

    Functions are not pickled, so a debugger stops in them.
    """

    inline_bytes = sys.maxsize

    def __init__(self) -> None:
        super().__init__(CacheSettings())
        self._stages = itertools.count()
        path = os.path.join(tempfile.gettempdir(), f"sparkflow-{uuid.uuid4().hex}")
        self._folder = Folder(path, self.token, self.settings)  # made only if it is needed
        weakref.finalize(self, shutil.rmtree, path, ignore_errors=True)

    def places(self, properties: dict[str, str] | None = None) -> Iterator[Place]:
        """Where the tasks of a new stage run."""
        self.sweep()
        stage, found = next(self._stages), (properties or {}).get
        return (Place(self._folder, stage, index, found) for index in itertools.count())

    def sweep(self) -> None:
        self._folder.sweep(self.leases.expiry())

    def frame(self, source: Any) -> Frame:
        return LocalFrame(self, source)

    def parcel(self, data: Any, what: str = "") -> Parcel:
        return Carried(data)

    def snapshot(self, home: Home) -> Parcel:
        frozen = home.lend().freeze().items()
        return Carried(
            {name: read_only(p) if isinstance(p, np.ndarray) else p for name, p in frozen}
        )

    def code(self, item: Any, what: str | None = None) -> tuple[Any, list[Home]]:
        return item, [home for home in survey(item).homes if home.alive]

    def declaration(self, item: Any, what: str) -> Parcel:
        return Carried(item)

    def visit(self, errand: Errand, layouts: Parcel, shards: int, attempt: int, title: str) -> Haul:
        records = [payload for _, payload in errand(next(self.places()))]
        return replace(pieces.assemble(records, layouts.open(), shards), executors=1)


class LocalFrame(Frame):
    """A pandas frame or an Arrow table. Only the columns that a function takes are converted."""

    engine: LocalEngine
    lazy = False

    def __init__(self, engine: LocalEngine, source: Any, partitions: int = PARTITIONS) -> None:
        self.engine, self.source, self.partitions = engine, source, partitions
        self.names = frames.names(source)
        self._columns: dict[int, Any] = {}

    def column(self, position: int) -> Any:
        """A column as one Arrow array, of a type that Spark has too."""
        if position not in self._columns:
            self._columns[position] = frames.column(self.source, position)
        return self._columns[position]

    def field(self, position: int) -> Any:
        metadata = frames.metadata(self.source, position)
        return pa.field(self.names[position], self.column(position).type, metadata=metadata)

    def head(self, rows: int) -> Frame:
        head = LocalFrame(
            self.engine,
            self.source[:rows] if frames.is_arrow(self.source) else self.source.iloc[:rows],
            1,
        )
        head._columns = {position: column[:rows] for position, column in self._columns.items()}
        return head

    def like(self, table: Any) -> Frame:
        return LocalFrame(self.engine, table, 1)

    def batches(self, columns: list[int], partition: int, *, tagged: bool = False) -> Iterator[Any]:
        """The batches of one partition."""
        rows = len(self.source)
        start, end = (rows * number // self.partitions for number in (partition, partition + 1))
        for first in range(start, end, _BATCH_ROWS):
            count = min(_BATCH_ROWS, end - first)
            arrays = [self.column(position).slice(first, count) for position in columns]
            if tagged:  # these rows cannot change, so they need no hash
                arrays += [pa.array(np.full(count, number)) for number in (partition, 0)]
            yield batch_of(arrays or [filler(count)])

    def run(self, body: Body, columns: list[int], *, tagged: bool = False) -> list[Any]:
        """All that `body` yields for each partition in turn."""
        places = zip(range(self.partitions), self.engine.places(), strict=False)
        return [
            item
            for partition, place in places
            for item in body(self.batches(columns, partition, tagged=tagged), place)
        ]

    def collect(self, body: Body, columns: list[int], title: str) -> list[Any]:
        return [payload for _, payload in self.run(body, columns)]

    def arrays(self, columns: list[int]) -> list[Any]:
        return [self.column(position) for position in columns]

    def aggregate(self, task: Aggregation, columns: list[int]) -> Any:
        partials = self.run(task.before, columns)
        results = []
        if partials:
            shuffled = joined(partials)
            order, _ = groups(shuffled.columns[: task.keys])
            batches = in_blocks([shuffled.take(order)], _BATCH_ROWS)
            results = list(task.after(batches, next(self.engine.places())))
        fields = [*map(self.field, columns[: task.keys]), *task.outputs]
        rows = sum(batch.num_rows for batch in results)
        return frames.build(self.source, _columns(fields, results), rows, same_rows=False)

    def with_shapes(self, shapes: dict[int, tuple[int, ...]]) -> Any:
        return frames.with_shapes(self.source, shapes)

    def pin(self, columns: list[int], outputs: list[Output]) -> Pinned:
        return _Pinned(self, columns)

    def map(
        self, task: MapTask, columns: list[int], outputs: list[Output], pinned: Pinned | None
    ) -> Any:
        fields = task.step.outputs
        receipts: list[Any] = []
        task = replace(task, order=tuple(~place for place in range(len(fields))))
        try:
            body = functools.partial(task.map, report=receipts.append)
            batches = self.run(body, columns, tagged=pinned is not None)
        except BaseException:
            for receipt in receipts:  # there is no frame to reduce, but shared copies did change
                self.engine.note_copies(receipt)
            raise
        for receipt in receipts:
            self.engine.deliver(receipt)
        new = {field.name: (field, values) for field, values in _columns(fields, batches)}
        chosen = [new[out.field.name] if out.position is None else out.position for out in outputs]
        rows = sum(batch.num_rows for batch in batches)
        same_rows = task.step.by_rows or not task.step.trim
        return frames.build(self.source, chosen, rows, same_rows=same_rows)


def _columns(fields: Sequence[Any], batches: list[Any]) -> list[tuple[Any, Any]]:
    return [
        (field, pa.chunked_array([batch.column(place) for batch in batches], field.type))
        for place, field in enumerate(fields)
    ]


class _Pinned(Pinned):
    def __init__(self, frame: LocalFrame, columns: list[int]) -> None:
        self._frame, self._columns, self.count = frame, columns, frame.partitions

    def run(self, task: MapTask, job: Job, layouts: Parcel, properties: dict[str, str]) -> Haul:
        frame = self._frame
        records = [
            payload
            for partition, place in zip(
                job.partitions, frame.engine.places(properties), strict=False
            )
            for _, payload in job.run(
                task, frame.batches(self._columns, partition, tagged=True), place
            )
        ]
        return pieces.assemble(records, layouts.open(), job.shards or 1)
