"""Applying what was learned to a frame, in one map. `learned.py` does the same to one record.

An update stores a digest of the mapped function: the names of the closures here, and what they
hold. A change to either would have it take a saved transform for another.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np
import pyarrow as pa
from pyspark.sql.types import StructType

from sparkflow.arrays.arithmetic import Array
from sparkflow.arrays.columns.encode import block_to_arrow, spread
from sparkflow.arrays.columns.types import VECTOR, is_vector, list_of, to_spark
from sparkflow.arrays.keys.casting import is_list, null_mask
from sparkflow.engines.frame import Frame, Source
from sparkflow.engines.ownership import frame_of
from sparkflow.features import attributes, folds
from sparkflow.features.columns import Column, elements, floats, matrix
from sparkflow.features.key_columns import KeyColumns
from sparkflow.features.learned import Buckets, Ids, Learned, Means, Scale
from sparkflow.features.steps import called
from sparkflow.resources.statistics.inputs import with_elements
from sparkflow.resources.tables.static import HashTable
from sparkflow.resources.tables.vocabulary import Vocabulary
from sparkflow.verbs.map import map_blocks


@dataclass(frozen=True)
class Folded:
    """What a `TargetMean` gives the rows that it was fitted on, with a column for each fold."""

    target: str
    means: Array  # with a row for each of the step's keys
    priors: Array


Blocks: TypeAlias = Mapping[str, pa.Array]


@dataclass(frozen=True)
class _Output:
    """`apply` holds its keys in a resource, so an executor gets them once for all its workers.

    It gets the block of a `column`, or what a function makes of all the blocks.
    """

    column: str | Callable[[Blocks], Any]
    type: pa.DataType
    apply: Callable[[Any], pa.Array | Array]

    def of(self, blocks: Blocks) -> pa.Array | Array:
        column = self.column
        return self.apply(blocks[column] if isinstance(column, str) else column(blocks))


def transform(
    steps: dict[str, Learned],
    df: Source,
    folded: Mapping[str, Folded] | None = None,
    *,
    for_mllib: bool = False,
) -> Source:
    """The frame with each step's output. If it is the training frame, some steps are `folded`."""
    frame, folded = frame_of(df), folded or {}
    if folded:
        names = [
            name for output, own in folded.items() for name in (*steps[output].columns, own.target)
        ]
        frame = frame_of(folds.with_folds(frame, names, "a TargetMean"))
    outputs = {
        name: _OUTPUTS[type(step)](step, frame, called(name, step.kind))
        if name not in folded
        else _folded(step, frame, called(name, step.kind), folded[name])
        for name, step in steps.items()
    }
    categories = {
        name: {"ml_attr": attribute | {"name": name}}
        for name, output in outputs.items()
        if for_mllib and output.type == pa.int64() and (attribute := attributes.of(steps[name]))
    }
    outputs |= {name: _as_doubles(outputs[name]) for name in categories}

    def transform_features(**blocks: pa.Array) -> dict[str, pa.Array | Array]:
        return {name: output.of(blocks) for name, output in outputs.items()}

    taken = [name for step in steps.values() for name in step.columns] + [folds.FOLD] * bool(folded)
    names = [frame.names[frame.find(name, "a step")] for name in taken]
    schema = StructType()
    for name, output in outputs.items():
        schema.add(name, to_spark(output.type), metadata=categories.get(name))
    fed = dict(zip(names, names, strict=True))
    mapped = map_blocks(transform_features, frame.source, feed_dict=fed, schema=schema)
    return folds.without_folds(frame_of(mapped)) if folded else mapped


def _as_doubles(output: _Output) -> _Output:
    """`VectorAssembler` heeds the metadata only of those."""
    return _Output(output.of, pa.float64(), lambda ids: ids.cast(pa.float64()))


def _block(column: Column) -> str | Callable[[Blocks], pa.Array]:
    is_typed = not pa.types.is_null(column.type)
    return column.name if is_typed else lambda blocks: column.taken(blocks[column.name])


def _keys(source: KeyColumns, what: str) -> str | Callable[[Blocks], pa.Array]:
    first, form = source.columns[0], source.form
    if form.ready and form.types == (first.holds,):
        return _block(first)
    return functools.partial(_made, source, what)


def _made(source: KeyColumns, what: str, blocks: Blocks) -> pa.Array:
    return source.keys(what, *(column.taken(blocks[column.name]) for column in source.columns))


def _looked_up(table: Vocabulary | HashTable, keys: pa.Array) -> pa.Array:
    return pa.array(table.lookup(keys), mask=null_mask(keys))


def _ids(step: Ids, frame: Frame, what: str) -> _Output:
    source = KeyColumns.fitted(frame, step.columns, step.form, what, nested=True)
    vocabulary = Vocabulary(source.array(step.tokens), num_oov_buckets=step.num_oov_buckets)

    def apply(keys: pa.Array) -> pa.Array:
        return with_elements(keys, _looked_up(vocabulary, elements(keys)))

    kind = functools.reduce(lambda inner, _: list_of(inner), range(source.depth), pa.int64())
    return _Output(_keys(source, what), kind, apply)


def _scale(step: Scale, frame: Frame, what: str) -> _Output:
    column = Column.find(frame, step.column, what, "vectors" if step.vector else "numbers")
    mean, std, fill = np.array(step.mean), np.array(step.std), step.fill and np.array(step.fill)
    kind = VECTOR if is_vector(column.type) else list_of(pa.float64())

    def scaled(values: Array) -> Array:
        values = values if fill is None else np.where(np.isnan(values), fill, values)
        with np.errstate(all="ignore"):
            return np.where((std > 0) | np.isnan(values), (values - mean) / std, 0.0)

    def vectors(block: pa.Array) -> pa.Array | Array:
        rows, valid = matrix(block, len(mean), what), ~null_mask(block)
        if fill is not None:
            every = np.full((len(block), len(mean)), np.nan)
            every[valid] = rows
            return scaled(every)
        if is_list(block.type):
            holes = null_mask(elements(block))
            return with_elements(block, pa.array(scaled(rows).ravel(), mask=holes))
        return spread(block_to_arrow(scaled(rows), kind, what), valid)

    def numbers(block: pa.Array) -> pa.Array:
        return pa.array(scaled(floats(block)), from_pandas=True)

    if step.vector:
        return _Output(_block(column), kind, vectors)
    return _Output(_block(column), pa.float64(), numbers)


def _buckets(step: Buckets, frame: Frame, what: str) -> _Output:
    column = Column.find(frame, step.column, what, "numbers")
    boundaries, fill = np.array(step.boundaries), step.fill

    def apply(block: pa.Array) -> pa.Array:
        values = floats(block)
        values = values if fill is None else np.where(np.isnan(values), fill, values)
        return pa.array(np.searchsorted(boundaries, values, side="right"), mask=np.isnan(values))

    return _Output(_block(column), pa.int64(), apply)


def _means(step: Means, frame: Frame, what: str) -> _Output:
    source = KeyColumns.fitted(frame, step.columns, step.form, what)
    means = HashTable(source.array(step.keys), np.array(step.means), step.prior)
    return _Output(_keys(source, what), pa.float64(), lambda keys: _looked_up(means, keys))


def _folded(step: Learned, frame: Frame, what: str, folded: Folded) -> _Output:
    assert isinstance(step, Means)
    source = KeyColumns.fitted(frame, step.columns, step.form, what)
    means = HashTable(source.array(step.keys), folded.means, folded.priors)
    fold = folds.FOLD  # a worker has another

    def of_fold(blocks: Blocks) -> pa.Array:
        keys = _made(source, what, blocks)
        found = means.lookup(keys)[np.arange(len(keys)), blocks[fold].to_numpy()]
        return pa.array(found, mask=np.isnan(found) | np.asarray(keys.is_null()))

    return _Output(of_fold, pa.float64(), lambda found: found)


_OUTPUTS: dict[type, Callable[[Any, Frame, str], _Output]] = {
    Ids: _ids,
    Scale: _scale,
    Buckets: _buckets,
    Means: _means,
}
