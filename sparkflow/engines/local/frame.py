"""A pandas or Polars frame or an Arrow table, cut into partitions that run in turn."""

from __future__ import annotations

import functools
import hashlib
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace

import numpy as np
import pyarrow as pa

from sparkflow.arrays.columns import frames
from sparkflow.arrays.columns.batches import batch_of, filler, in_blocks, joined
from sparkflow.arrays.columns.frames import Table
from sparkflow.commit import pieces
from sparkflow.commit.inputs import PhaseInput, Pinned
from sparkflow.commit.map_task import Job, MapTask
from sparkflow.commit.phase import Phase
from sparkflow.commit.pieces import Fetched
from sparkflow.commit.receipts import Receipt, ReceiptLog
from sparkflow.commit.writing.task import Pieces, WriteTask
from sparkflow.engines.frame import BLOCK_ROWS, Found, Frame, Output
from sparkflow.engines.local import marks
from sparkflow.engines.local.cluster import LocalCluster, T, Task
from sparkflow.files.cache.packing import Buffer
from sparkflow.state.copies.access import ShippedData
from sparkflow.state.progress import showing
from sparkflow.tasks.functions.site import Body
from sparkflow.tasks.grouping import Grouping, groups, sorted_groups
from sparkflow.tasks.reductions.aggregation import Aggregation

PARTITIONS = 4  # several, so that a merge rule that depends on the split shows on a laptop
_NUMBERS = -1  # the position of a column that holds each row's number


class LocalFrame(Frame):
    """A frame in this process. Only the columns that a function takes are converted."""

    cluster: LocalCluster
    source: Table
    lazy = False

    def __init__(self, cluster: LocalCluster, source: Table, partitions: int = PARTITIONS) -> None:
        self.cluster, self.source, self.partitions = cluster, source, partitions
        self.names = frames.names(source)
        self._columns: dict[int, pa.Array] = {}
        self._cuts = [len(source) * number // partitions for number in range(partitions + 1)]

    def column(self, position: int) -> pa.Array:
        """A column as one Arrow array, of a type that Spark has too."""
        if position not in self._columns:
            self._columns[position] = frames.column(self.source, position)
        return self._columns[position]

    def field(self, position: int) -> pa.Field:
        metadata = frames.metadata(self.source, position)
        return pa.field(self.names[position], self.column(position).type, metadata=metadata)

    def head(self, rows: int) -> Frame:
        first = self.source.iloc[:rows] if frames.is_pandas(self.source) else self.source[:rows]
        head = LocalFrame(self.cluster, first, 1)
        head._columns = {position: column[:rows] for position, column in self._columns.items()}
        return head

    def grouped(self, grouping: Grouping, first: int | None = None) -> Frame:
        order_by = {self.names[position]: self.column(position) for position in grouping.order_by}
        order, bounds = sorted_groups(self.arrays(grouping.keys), order_by, first)
        frame = LocalFrame(
            self.cluster, frames.take(self.source, order), 1 if first else PARTITIONS
        )
        frame._cuts = bounds[np.searchsorted(bounds, frame._cuts)].tolist()
        frame._columns = {
            position: column.take(order) for position, column in self._columns.items()
        }
        return frame

    def like(self, table: pa.Table) -> Frame:
        return LocalFrame(self.cluster, table, 1)

    def batches(
        self, columns: list[int], partition: int, *, tagged: bool = False
    ) -> Iterator[pa.RecordBatch]:
        """The batches of one partition."""
        start, end = self._cuts[partition : partition + 2]
        for first in range(start, end, BLOCK_ROWS):
            count = min(BLOCK_ROWS, end - first)
            arrays = [self.column(position).slice(first, count) for position in columns]
            if tagged:  # these rows cannot change, so they need no hash
                arrays += [pa.array(np.full(count, number)) for number in (partition, 0)]
            yield batch_of(arrays or [filler(count)])

    def run(self, body: Task[T], columns: list[int], *, tagged: bool = False) -> list[T]:
        """All that `body` yields for each partition in turn."""
        inputs = (self.batches(columns, n, tagged=tagged) for n in range(self.partitions))
        return self.cluster.stage(body, inputs)

    def collect(self, body: Body, columns: list[int], title: str) -> Sequence[Buffer]:
        return [payload for _, payload in self.run(body, columns)]

    def arrays(self, columns: list[int]) -> list[pa.Array]:
        return [self.column(position) for position in columns]

    def aggregate(self, task: Aggregation, columns: list[int]) -> Table:
        partials = self.run(task.before, columns)
        results = []
        if partials:
            shuffled = joined(partials)
            order, _ = groups(shuffled.columns[: task.keys])
            batches = in_blocks([shuffled.take(order)], BLOCK_ROWS)
            results = self.cluster.stage(task.after, [batches])
        fields = [*map(self.field, columns[: task.keys]), *task.outputs]
        rows = sum(batch.num_rows for batch in results)
        return frames.build(self.source, _columns(fields, results), rows, same_rows=False)

    def with_shapes(self, shapes: dict[int, tuple[int, ...]]) -> Table:
        return frames.with_shapes(self.source, shapes)

    def unhashed_rows(self, columns: list[int]) -> Callable[[], str]:
        return functools.partial(_digest, self.arrays(columns))

    def identity(self) -> str:
        return _digest(self.arrays(list(range(len(self.names)))))

    def write(self, task: WriteTask, columns: list[int], title: str) -> Pieces:
        with showing(f"sparkflow {title}"):
            return Pieces(self.run(lambda batches, site: iter([task.run(batches, site)]), columns))

    def _marks(self) -> list[int]:
        return marks.phases_of(self.source, self.cluster.token)

    def track(self, mapped: Table, phase: Phase) -> None:
        self.cluster.phases[phase.id] = phase
        marks.hold(mapped, [found.phase for found in self.wrap(mapped).maps()])

    def maps(self) -> Iterator[Found]:
        after: tuple[Phase, ...] = ()
        for phase in filter(None, map(self.cluster.phases.get, reversed(self._marks()))):
            yield Found(phase, after)
            after = (*after, phase)

    def cut_off(self, logs: Mapping[int, ReceiptLog]) -> tuple[ReceiptLog, str] | None:
        how = "this frame was derived from its result, which is gone and has taken its state along"
        return next(((logs[phase], how) for phase in self._marks() if phase in logs), None)

    def pin(self, task: MapTask, columns: list[int], outputs: list[Output]) -> PhaseInput:
        return _Pinned(self, columns)

    def map(
        self, task: MapTask, columns: list[int], outputs: list[Output], pinned: PhaseInput | None
    ) -> Table:
        fields = task.step.outputs
        receipts: list[Receipt] = []
        order = [~place for place in range(len(fields))]
        kept = {out.position for out in outputs} - {None}
        if numbered := bool(kept) and not task.step.same_rows:  # to find each result's input row
            self._columns[_NUMBERS] = pa.array(np.arange(len(self.source)))
            order, columns = [*order, len(columns)], [*columns, _NUMBERS]
        task = replace(task, order=tuple(order))
        try:
            body = functools.partial(task.map, report=receipts.append)
            batches = self.run(body, columns, tagged=pinned is not None)
        except BaseException:
            for receipt in receipts:  # there is no frame to reduce, but shared copies did change
                self.cluster.note(receipt)
            raise
        for receipt in receipts:
            self.cluster.deliver(receipt)
        new = {field.name: (field, values) for field, values in _columns(fields, batches)}
        chosen = [new[out.field.name] if out.position is None else out.position for out in outputs]
        rows = sum(batch.num_rows for batch in batches)
        source = self.source
        if numbered:
            numbers = pa.chunked_array([batch.columns[-1] for batch in batches], pa.int64())
            source = frames.take(source, numbers.to_numpy())
        indexed = task.step.same_rows or (numbered and task.step.calling.yields)
        built = frames.build(source, chosen, rows, same_rows=indexed)
        if task.phase is None:
            return built
        waiting = filter(self.cluster.receipts.has_writes, self._marks())
        return marks.marked(built, self.cluster.token, [*waiting, task.phase])


def _digest(columns: list[pa.Array]) -> str:
    digest = hashlib.sha256()
    for column in columns:
        whole = pa.concat_arrays([column])  # without what lies around a slice
        digest.update(pa.record_batch([whole], names=[""]).serialize())
    return digest.hexdigest()


def _columns(
    fields: Sequence[pa.Field], batches: list[pa.RecordBatch]
) -> list[tuple[pa.Field, pa.ChunkedArray]]:
    return [
        (field, pa.chunked_array([batch.column(place) for batch in batches], field.type))
        for place, field in enumerate(fields)
    ]


class _Pinned(Pinned):
    def __init__(self, frame: LocalFrame, columns: list[int]) -> None:
        self._frame, self._columns, self.count = frame, columns, frame.partitions

    def run(
        self, task: MapTask, job: Job, layouts: ShippedData, properties: dict[str, str]
    ) -> Fetched:
        inputs = (self._frame.batches(self._columns, n, tagged=True) for n in job.partitions)
        records = self._frame.cluster.stage(functools.partial(job.run, task), inputs, properties)
        return pieces.assemble((data for _, data in records), layouts.open(), job.shards or 1)
