"""Between frames and a sharded table: `from_df`, `to_df` and `colocate`."""

from __future__ import annotations

import functools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

import numpy as np
import pyarrow as pa
from numpy.typing import ArrayLike
from pyspark.sql import functions as sql

from sparkflow.arrays.columns import decode, frames
from sparkflow.arrays.columns.batches import batch_of, wire_name
from sparkflow.arrays.columns.types import is_vector, to_spark_field
from sparkflow.arrays.keys.keys import Column, Keys, KeyType, Part, part_name, text_kind
from sparkflow.commit.scopes.deploy import deploy
from sparkflow.engines import runtime
from sparkflow.engines.frame import Frame, Source
from sparkflow.engines.local.frame import LocalFrame
from sparkflow.engines.spark import wire
from sparkflow.engines.spark.frame import SparkFrame
from sparkflow.errors import BadTypeError, BadValueError, CastError
from sparkflow.files.cache.packing import pack, unpack
from sparkflow.resources.sharded import layers, placement
from sparkflow.resources.sharded.commit import Writer
from sparkflow.resources.sharded.driver import ShardedCopy, ShardedDeployment, require_reach
from sparkflow.resources.sharded.folder import TableFolder, Version
from sparkflow.resources.sharded.runs import Staged, in_runs
from sparkflow.resources.sharded.staging import staging
from sparkflow.resources.sharded.value import StoredTable, unreachable
from sparkflow.resources.tables.table import as_arrow
from sparkflow.state.copies.access import ShippedData
from sparkflow.state.protocols import MERGED
from sparkflow.state.table.cells import Rows
from sparkflow.state.table.fields import Field
from sparkflow.state.table.value import TableLayout
from sparkflow.tasks.functions.site import Batches, Records, TaskSite

if TYPE_CHECKING:
    from pyspark.sql import DataFrame, SparkSession

_MOST_PARTITIONS = 2**15
_BATCH_BYTES = 4 * 2**20


def key_columns(frame: Frame, key: str | Sequence[str], asker: str) -> list[int]:
    """The columns that a `key` argument names."""
    names = list(key) if isinstance(key, list | tuple) else [key]
    if not names:
        raise BadValueError(f"{asker} needs at least one key column")
    return [frame.find(name, asker) for name in names]  # type: ignore[arg-type]


def _key_part(frame: Frame, column: int) -> Part:
    kind = frame.field(column).type
    if pa.types.is_integer(kind):
        return np.dtype(np.uint64 if kind == pa.uint64() else np.int64)
    if pa.types.is_decimal(kind) and not kind.scale:  # as Spark holds a uint64
        return np.dtype(np.uint64 if kind.precision > 18 else np.int64)
    if text := text_kind(pa.nulls(0, kind)):
        return text
    raise CastError(
        f"column {frame.names[column]!r} is {frame.type_name(column)}, but keys are integers, "
        "strings or bytes"
    )


def _keys(key_type: KeyType, columns: list[Column], what: str, *, writing: bool = False) -> Keys:
    for place, (column, part) in enumerate(zip(columns, key_type.parts, strict=True)):
        if isinstance(column, pa.Array) and pa.types.is_decimal(column.type):
            try:
                columns[place] = column.cast(pa.from_numpy_dtype(part))
            except pa.ArrowInvalid as error:
                raise CastError(f"a key for {what} does not fit {part}: {error}") from None
    return replace(key_type, form="tuple").parse(tuple(columns), what, writing=writing)


def _values(column: pa.Array, name: str) -> Column:
    if decode.null_rows(column) is not None:
        raise BadValueError(f"column {name!r} has nulls; use dropna or fillna first")
    return decode.to_block(column, f"column {name!r}") if is_vector(column.type) else column


def types_of(
    frame: Frame, columns: list[int], single: bool, default: ArrayLike | None
) -> tuple[KeyType, Field]:
    """The types of a table of some key columns and a value column, which comes last."""
    if frame.streaming:
        raise BadValueError("a streaming frame never ends, so it makes no table; use foreachBatch")
    parts = tuple(_key_part(frame, column) for column in columns[:-1])
    kind = frame.field(columns[-1]).type
    sample = frame.head(1).arrays(columns[-1:])[0] if kind.num_fields else pa.array([], kind)
    field = Field.infer(None, _values(sample, frame.names[columns[-1]]), default, 1)
    return KeyType(parts, "single" if single else "tuple"), field


@dataclass(frozen=True)
class _Stage:
    """Writes a partition's rows as runs, each stamped with its place in the frame."""

    folder: TableFolder
    layout: ShippedData
    prefix: str
    names: tuple[str, ...]

    def __call__(self, batches: Batches, site: TaskSite) -> Records:
        layout, staged = self.layout.open(), Staged()
        if (self.folder.staging / self.prefix).size() is None:
            raise unreachable(layout.what)
        for rows in in_runs(self._rows(layout, batches, site.index << 40)):
            staged.write(self.folder, self.prefix, rows)
        yield 0, pack(staged)

    def _rows(self, layout: TableLayout, batches: Batches, stamp: int) -> Iterator[Rows]:
        for batch in batches:
            *parts, column = map(_values, batch.columns, self.names)
            keys = _keys(layout.key_type, parts, layout.what, writing=True)
            state = layout.rule.assigned(layout.parse_values(column, keys))
            stamps = np.arange(stamp, stamp := stamp + len(keys))
            yield Rows(keys.columns, state, np.full(len(keys), MERGED, np.uint8), stamps)


def filled(
    folder: TableFolder,
    layout: TableLayout,
    empty: Version,
    frame: Frame,
    columns: list[int],
    duplicates: str,
    files: str,
) -> Version:
    """An empty version with the rows of a frame, whose `files` have this prefix."""
    cluster, staged = frame.cluster, Staged(duplicates=duplicates)
    with staging(folder, empty) as prefix:
        with (folder.staging / prefix).writing():
            pass  # for the executors to find
        require_reach(cluster, folder.staging / prefix, folder.staging, layout.what)
        shipped = cluster.shipper.declaration(layout, layout.what)
        body = _Stage(folder, shipped, prefix, tuple(frame.names[column] for column in columns))
        for payload in frame.collect(body, columns, f"read the rows of {layout.what}"):
            staged.add(unpack(payload))
        return replace(empty, shards=Writer(folder, layout, files, cluster).shards(empty, [staged]))


def contents(resource: ShardedCopy, spark: SparkSession) -> DataFrame:
    """The frame of a table's latest version."""
    cluster = runtime.cluster_of(spark)
    deployment = deploy(cluster, resource)
    assert isinstance(deployment, ShardedDeployment)
    deployment.require_reach(resource)
    with resource.lock:
        snapshot, count = deployment.snapshot(resource), len(resource.stored.version.shards)
    empty = as_arrow(resource.layout, *resource.layout.create().export())
    fields = list(map(to_spark_field, empty.schema))
    body = functools.partial(_read, deployment.spec, snapshot)
    source = spark.range(count, numPartitions=count)
    return wire.restored(cluster.apply(source, body, wire.schema(fields), "to_df"), fields)


def _read(
    spec: ShippedData, snapshot: ShippedData, batches: Batches, site: TaskSite
) -> Iterator[pa.RecordBatch]:
    stored: StoredTable = spec.open().layout.thaw(snapshot.open()).stored
    stored.require_version()
    for shard in (shard for batch in batches for shard in batch.column(0).to_pylist()):
        for rows in layers.contents(
            stored.folder, stored.layout, stored.version.shards[shard].layers
        ):
            if rows:
                table = as_arrow(stored.layout, *stored.presented(rows))
                for batch in table.to_batches(len(rows) * _BATCH_BYTES // rows.nbytes + 1):
                    yield batch_of(batch.columns)


def colocated(layout: TableLayout, shards: int, frame: Frame, columns: list[int]) -> Source:
    """A frame with a partition for each shard; in process, with its rows in the shards' order."""
    ours, theirs = layout.key_type.parts, [_key_part(frame, column) for column in columns]
    if [p if isinstance(p, type) else int for p in ours] != [
        p if isinstance(p, type) else int for p in theirs
    ]:
        raise BadTypeError(
            f"{layout.what} has {layout.key_type} keys, but the columns for them are "
            f"{', '.join(map(part_name, theirs))}"
        )
    if not isinstance(frame, SparkFrame):
        keys = _keys(KeyType(tuple(theirs)), list(frame.arrays(columns)), layout.what)
        order = np.argsort(placement.shards_of(keys.columns, shards), kind="stable")
        assert isinstance(frame, LocalFrame)
        return frames.take(frame.source, order)
    texts = []
    for name, part in zip(map(wire_name, columns), theirs, strict=True):
        signed = f"if({name} >= {2**63}, {name} - {2**64}, {name})" if part == np.uint64 else name
        texts.append(f"cast({signed} as {'binary' if isinstance(part, type) else 'long'})")
    count = min(shards, _MOST_PARTITIONS)
    shard = f"shiftright(shiftrightunsigned(xxhash64({', '.join(texts)}), 32) * {shards}, 32)"
    labels = f"cast(split('{','.join(map(str, wire.labels(count)))}', ',') as array<int>)"
    label = sql.expr(f"{labels}[cast({shard} * {count} div {shards} as int)]")
    return wire.renamed(frame.source).repartition(count, label).toDF(*frame.names)
