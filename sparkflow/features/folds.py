"""The folds by which `TargetMean` keeps a row's own target from it.

The fit and every later action each read the frame anew, perhaps in another order, so a fold cannot
go by a row's place. Nor can it be a hash alone, since equal rows would then share a fold, and
leaving all of them out gives their target away. So rows with the same keys and targets are dealt
to the folds in turn. Whichever of them gets which fold, the folds' totals are the same.
"""

from __future__ import annotations

import uuid
from collections.abc import Sequence

import numpy as np
import pyarrow as pa
from pyspark.sql import DataFrame, Window, types
from pyspark.sql import functions as sql

from sparkflow.arrays.columns import frames
from sparkflow.engines.frame import Frame, Source
from sparkflow.engines.spark import wire
from sparkflow.tasks.grouping import groups, normal_key

FOLDS = 5
FOLD = f"fold_{uuid.uuid4().hex}"  # the name of a column that no frame has
_HASHABLE = (*wire.FIXED, types.StringType, types.BinaryType)


def with_folds(frame: Frame, names: Sequence[str], asker: str) -> Source:
    """A frame plus each row's `FOLD`, given all the columns of keys and targets."""
    places = list(dict.fromkeys(frame.find(name, asker) for name in names))
    if isinstance(frame.source, DataFrame):
        return _on_spark(frame.source, places)
    folds = np.zeros(len(frame.source), np.int64)
    if len(folds):
        random = np.random.default_rng(0)
        mixed = random.permutation(len(folds))
        order, starts = groups([normal_key(column.take(mixed)) for column in frame.arrays(places)])
        turns = np.repeat(random.integers(FOLDS, size=len(starts)), np.diff([*starts, len(folds)]))
        folds[mixed[order]] = (turns + np.arange(len(folds))) % FOLDS
    added = pa.field(FOLD, pa.int64()), pa.chunked_array([folds])
    return frames.build(frame.source, [*range(len(frame.names)), added], len(folds), same_rows=True)


def _on_spark(df: DataFrame, places: list[int]) -> DataFrame:
    plain, fields = wire.renamed(df), df.schema.fields
    columns = [
        wire.outgoing(name, f.dataType) for name, f in zip(plain.columns, fields, strict=True)
    ]
    alike = [columns[place] for place in places]
    # The other columns only order equal rows, so that each keeps its fold from action to action.
    hashable = (
        c for c, f in zip(columns, fields, strict=True) if isinstance(f.dataType, _HASHABLE)
    )
    turn = sql.row_number().over(
        Window.partitionBy(*alike).orderBy(sql.xxhash64(*hashable, *alike))
    )
    first = sql.pmod(sql.xxhash64(*alike), sql.lit(FOLDS))
    return plain.select("*", (first + turn) % FOLDS).toDF(*df.columns, FOLD)


def without_folds(frame: Frame) -> Source:
    """The reverse of `with_folds`."""
    if isinstance(frame.source, DataFrame):
        return frame.source.drop(FOLD)
    kept = [place for place, name in enumerate(frame.names) if name != FOLD]
    return frames.build(frame.source, kept, len(frame.source), same_rows=True)
