"""Applying what was learned to a frame, in one map. `learned.py` does the same to one record."""

from __future__ import annotations

import functools
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import Any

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
from sparkflow.files.manifest import Fields
from sparkflow.resources.statistics.inputs import to_column, with_elements
from sparkflow.resources.tables.static import HashTable
from sparkflow.resources.tables.vocabulary import Vocabulary
from sparkflow.verbs.map import map_blocks


@dataclass(frozen=True)
class Folded:
    """What a `TargetMean` gives the rows that it was fitted on, with a column for each fold."""

    target: str
    means: Array  # with a row for each of the step's keys
    priors: Array


@dataclass(frozen=True)
class _Output:
    """`apply` holds its keys in a resource, so an executor gets them once for all its workers."""

    columns: tuple[Column, ...]
    type: pa.DataType
    apply: Callable[..., pa.Array | Array]
    attribute: Callable[[], Fields] | None = None  # what MLlib should know of it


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
    if for_mllib:
        outputs = {name: _as_category(o) if o.attribute else o for name, o in outputs.items()}
    appliers = {name: (output.columns, output.apply) for name, output in outputs.items()}

    def transform_features(**blocks: pa.Array) -> dict[str, pa.Array | Array]:
        return {
            name: apply(*(column.taken(blocks[column.name]) for column in columns))
            for name, (columns, apply) in appliers.items()
        }

    fed = {column.name: column.name for output in outputs.values() for column in output.columns}
    schema = StructType()
    for name, output in outputs.items():
        known = output.attribute and for_mllib and {"ml_attr": output.attribute() | {"name": name}}
        schema.add(name, to_spark(output.type), metadata=known or None)
    mapped = map_blocks(transform_features, frame.source, feed_dict=fed, schema=schema)
    return folds.without_folds(frame_of(mapped)) if folded else mapped


def _as_category(output: _Output) -> _Output:
    """`VectorAssembler` heeds the metadata only of doubles."""
    apply = output.apply
    return replace(
        output, type=pa.float64(), apply=lambda *blocks: to_column(apply(*blocks), "").cast("f8")
    )


def _looked_up(table: Vocabulary | HashTable, keys: pa.Array) -> pa.Array:
    return pa.array(table.lookup(keys), mask=null_mask(keys))


def _ids(step: Ids, frame: Frame, what: str) -> _Output:
    source = KeyColumns.fitted(frame, step.columns, step.form, what, nested=True)
    vocabulary = Vocabulary(source.array(step.tokens), num_oov_buckets=step.num_oov_buckets)

    def apply(*blocks: pa.Array) -> pa.Array:
        keys = source.keys(what, *blocks)
        return with_elements(keys, _looked_up(vocabulary, elements(keys)))

    kind = functools.reduce(lambda inner, _: list_of(inner), range(source.depth), pa.int64())
    attribute = None if source.depth else functools.partial(attributes.of_ids, step)
    return _Output(source.columns, kind, apply, attribute)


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
        return _Output((column,), kind, vectors)
    return _Output((column,), pa.float64(), numbers)


def _buckets(step: Buckets, frame: Frame, what: str) -> _Output:
    column = Column.find(frame, step.column, what, "numbers")
    boundaries, fill = np.array(step.boundaries), step.fill

    def apply(block: pa.Array) -> pa.Array:
        values = floats(block)
        values = values if fill is None else np.where(np.isnan(values), fill, values)
        return pa.array(np.searchsorted(boundaries, values, side="right"), mask=np.isnan(values))

    return _Output((column,), pa.int64(), apply, functools.partial(attributes.of_buckets, step))


def _means(step: Means, frame: Frame, what: str) -> _Output:
    source = KeyColumns.fitted(frame, step.columns, step.form, what)
    means = HashTable(source.array(step.keys), np.array(step.means), step.prior)

    def apply(*blocks: pa.Array) -> pa.Array:
        return _looked_up(means, source.keys(what, *blocks))

    return _Output(source.columns, pa.float64(), apply)


def _folded(step: Learned, frame: Frame, what: str, folded: Folded) -> _Output:
    assert isinstance(step, Means)
    source = KeyColumns.fitted(frame, step.columns, step.form, what)
    means = HashTable(source.array(step.keys), folded.means, folded.priors)

    def apply(fold: pa.Array, *blocks: pa.Array) -> pa.Array:
        keys = source.keys(what, *blocks)
        found = means.lookup(keys)[np.arange(len(keys)), fold.to_numpy()]
        return pa.array(found, mask=np.isnan(found) | np.asarray(keys.is_null()))

    return _Output(
        (Column.find(frame, folds.FOLD, what, "int"), *source.columns), pa.float64(), apply
    )


_OUTPUTS: dict[type, Callable[[Any, Frame, str], _Output]] = {
    Ids: _ids,
    Scale: _scale,
    Buckets: _buckets,
    Means: _means,
}
