"""Keeping a frame direct after steps that only choose its columns and rows.

Spark still has the steps in the frame's plan, and its result is the right one. So a step counts
only if the workers are known to give the same.
"""

from __future__ import annotations

import decimal
import math
from collections.abc import Callable
from dataclasses import dataclass

from pyspark.sql import DataFrame
from pyspark.sql.types import DecimalType, DoubleType, FloatType, StructField

from sparkflow.arrays.columns.batches import wire_name
from sparkflow.engines.private import late
from sparkflow.engines.private.deriving import Derivation
from sparkflow.engines.private.steps import classic, connect
from sparkflow.engines.private.steps.found import OpaqueError, Steps, Test
from sparkflow.engines.records import recall, remember
from sparkflow.engines.spark.parquet import direct, filters
from sparkflow.engines.spark.parquet.direct import ChosenRows, Direct, FileRows
from sparkflow.engines.spark.parquet.filters import Comparison
from sparkflow.errors import BadTypeError

_DIGITS, _LONG_DIGITS = 38, 20  # the most that a decimal has, and those that a long is cast to


@dataclass(frozen=True)
class Derived:
    """How the workers make the `rows` of a frame that comes of `frames`, or else the `obstacle`."""

    frames: tuple[DataFrame, ...] = ()  # the first is direct by itself
    rows: Direct | None = None
    obstacle: str | None = None


def derived(frame: DataFrame, is_case_sensitive: Callable[[], bool]) -> Derived:
    """What follows from a frame's `Derivation`. It is empty for a frame that has none."""
    if (known := recall(frame, Derived)) is None:
        noted = recall(frame, Derivation) or Derivation()
        try:
            known = _derived(frame, noted, is_case_sensitive)
        except OpaqueError as step:
            known = Derived(obstacle=f"only Spark can apply this frame's {step}()")
        remember(frame, known)
    return known


def _derived(frame: DataFrame, noted: Derivation, is_case_sensitive: Callable[[], bool]) -> Derived:
    if noted.other is not None:
        raise OpaqueError(noted.other)
    if not noted.frames or (source := direct.rows_of(noted.frames[0])) is None:
        return Derived()
    frames = (*noted.frames, frame)
    if late.is_remote(frame):
        steps = connect.steps(frames, case_sensitive=is_case_sensitive())
    else:
        steps = classic.steps(frames)
    fields = frames[0].schema.fields
    if [fields[n].dataType for n in steps.columns] != [field.dataType for field in frame.schema]:
        raise OpaqueError("select")
    if isinstance(source, FileRows):
        scan, places = source.scan, source.places
        if comparisons := _comparisons(steps, [scan.fields[place] for place in places]):
            scan = scan.narrowed(comparisons)
        return Derived(noted.frames, FileRows(scan, [places[n] for n in steps.columns]))
    named = [StructField(wire_name(n), field.dataType) for n, field in enumerate(fields)]
    conditions = list(map(filters.conditions, _comparisons(steps, named)))
    tested = sorted({test.position for some in steps.tests for test in some})
    return Derived(noted.frames, ChosenRows(source, steps.columns, conditions, tested))


def _comparisons(steps: Steps, fields: list[StructField]) -> list[list[Comparison]]:
    """None at all, if every row passes."""
    tests = steps.tests if all(steps.tests) else []
    return [[_comparison(test, fields[test.position]) for test in some] for some in tests]


def _comparison(test: Test, field: StructField) -> Comparison:
    try:
        found = filters.comparison(field, test.word, list(test.values))
    except BadTypeError:  # of a column that Arrow cannot hold
        raise OpaqueError("where") from None
    if found.condition is None or _may_differ(test, field):
        raise OpaqueError("where")
    return found


def _may_differ(test: Test, field: StructField) -> bool:
    """Where `filters` writes Spark's side of a comparison in its own way, to make the two agree."""
    if isinstance(kind := field.dataType, FloatType | DoubleType):
        # Spark's sets and its Parquet reader may tell the two zeros apart.
        zeros = [value for value in test.values if value == 0]
        return any(test.word.endswith("in") or math.copysign(1, zero) < 0 for zero in zeros)
    if isinstance(kind, DecimalType) and test.values:  # Spark rounds where no type holds both sides
        given = (v.as_tuple().exponent for v in test.values if isinstance(v, decimal.Decimal))
        scale = max([kind.scale, *(-each for each in given if isinstance(each, int))])
        return max(kind.precision - kind.scale, _LONG_DIGITS) + scale > _DIGITS
    return False
