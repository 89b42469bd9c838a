"""A filter's comparisons as a worker makes them: on rows, and on a row group's statistics.

They are Spark SQL's. A null passes none, NaN equals itself and is above every number, and -0.0
equals 0.0.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from decimal import Decimal

import pyarrow as pa

from sparkflow.arrays.columns.batches import batch_of, filler
from sparkflow.engines.spark.parquet.matching import Bound

Stored = int | float | bytes | Decimal  # as `Footer.bounds` gives it
NULL_TESTS = "is null", "is not null"


@dataclass(frozen=True)
class Condition:
    """A column against one value, or for "in" and "not in" against any number of them.

    The operators "is null" and "is not null" have no values.
    """

    field: pa.Field
    operator: str
    values: tuple[Stored, ...]
    kind: pa.DataType  # in which the column and the values are compared

    @functools.cached_property
    def _values(self) -> pa.Array:
        return pa.array(self.values, self.kind)

    @functools.cached_property
    def _has_nan(self) -> bool:
        return any(isinstance(value, float) and math.isnan(value) for value in self.values)

    def passes(self, column: pa.Array) -> pa.Array:
        """Whether each row passes; never null."""
        import pyarrow.compute as pc

        if self.operator in NULL_TESTS:
            found: pa.Array = column.is_null() if self.operator == "is null" else column.is_valid()
            return found
        column = column.cast(self.kind, safe=False)
        if self.operator in ("in", "not in"):
            column = pc.add(column, 0.0) if self.kind == pa.float64() else column
            found = pc.is_in(column, self._values)
            found = pc.or_(found, pc.is_nan(column)) if self._has_nan else found
        elif self.operator in ("==", "!="):
            found = pc.is_nan(column) if self._has_nan else pc.equal(column, self._values[0])
        elif self.operator in ("<", ">="):
            found = pc.less(column, self._values[0])
            found = pc.invert(pc.is_nan(column)) if self._has_nan else found
        else:
            found = column.is_valid() if self._has_nan else pc.less_equal(column, self._values[0])
        if self.operator in ("not in", "!=", ">=", ">"):
            found = pc.invert(found)
        passed: pa.Array = pc.and_kleene(found, column.is_valid())
        return passed

    def rules_out(self, bounds: tuple[Bound, Bound] | None) -> bool:
        """Whether no row within these bounds passes. They say nothing of NaN, or may be NaN."""
        if bounds is None or self._has_nan or self.operator in NULL_TESTS:
            return False
        import pyarrow.compute as pc

        low, high = pa.array(bounds).cast(self.kind, safe=False)
        if self.operator in ("==", "in"):
            outside = pc.or_(pc.less(self._values, low), pc.greater(self._values, high))
            return bool(pc.all(outside, min_count=0).as_py())
        if self.operator in ("<", "<="):
            beyond = pc.greater_equal if self.operator == "<" else pc.greater
            return bool(beyond(low, self._values[0]).as_py())
        if self.operator in (">", ">=") and not pa.types.is_floating(self.field.type):
            beyond = pc.less_equal if self.operator == ">" else pc.less
            return bool(beyond(high, self._values[0]).as_py())
        return False


Alternatives = Sequence[Sequence[Condition]]  # a row has to pass all the conditions of any one


def passing(alternatives: Alternatives, columns: Mapping[str, pa.Array]) -> pa.Array:
    """Whether each row passes. No alternative is empty."""
    import pyarrow.compute as pc

    each = (
        functools.reduce(pc.and_, (c.passes(columns[c.field.name]) for c in conditions))
        for conditions in alternatives
    )
    return functools.reduce(pc.or_, each)


@dataclass(frozen=True)
class Sieve:
    """Keeps the first `width` columns of the rows that pass. `tested` places their names."""

    alternatives: Alternatives
    tested: Mapping[str, int]
    width: int

    def __call__(self, batch: pa.RecordBatch) -> pa.RecordBatch:
        tested = {name: batch.column(place) for name, place in self.tested.items()}
        kept = batch_of(batch.columns[: self.width] or [filler(batch.num_rows)])
        return kept.filter(passing(self.alternatives, tested))
