"""The folds by which `TargetMean` keeps a row's own target from it.

A row's fold has to tell nothing about its target. If equal rows shared a fold, or were spread
evenly over the folds, the totals of the other four would give the target away. On Spark, the fit
and every later action each read the frame anew, perhaps in another order, so a fold cannot go by a
row's place. There the rows with the same keys and targets are numbered, and the number is hashed
with them. Whichever of them gets which number, the folds' totals are the same.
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

FOLDS = 5
FOLD = f"fold_{uuid.uuid4().hex}"  # the name of a column that no frame has
_HASHABLE = (*wire.FIXED, types.StringType, types.BinaryType)


def with_folds(frame: Frame, names: Sequence[str], asker: str) -> Source:
    """A frame plus each row's `FOLD`, given all the columns of keys and targets."""
    if isinstance(frame.source, DataFrame):
        return _on_spark(frame.source, list(dict.fromkeys(frame.find(n, asker) for n in names)))
    folds = np.random.default_rng(0).permutation(len(frame.source)) % FOLDS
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
    fold = sql.pmod(sql.xxhash64(*alike, turn), sql.lit(FOLDS))
    return plain.select("*", fold).toDF(*df.columns, FOLD)


def without_folds(frame: Frame) -> Source:
    """The reverse of `with_folds`."""
    if isinstance(frame.source, DataFrame):
        return frame.source.drop(FOLD)
    kept = [place for place, name in enumerate(frame.names) if name != FOLD]
    return frames.build(frame.source, kept, len(frame.source), same_rows=True)
