"""The kinds of column that a profile tells apart: what it keeps of each, and what it reports."""

from __future__ import annotations

import decimal
import functools
import math
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from sparkflow.arrays.columns import decode
from sparkflow.arrays.columns.types import is_vector
from sparkflow.arrays.columns.vectors import Vectors
from sparkflow.arrays.keys.casting import is_list, list_lengths
from sparkflow.profiles import sketches
from sparkflow.profiles.sketches import LENGTHS, LONGEST, MOMENTS, QUANTILES, Sketches
from sparkflow.resources.statistics import times
from sparkflow.resources.statistics.inputs import numbers
from sparkflow.resources.statistics.topk import TopKRule

Figures = dict[str, Any]


@dataclass(frozen=True)
class Kind:
    """A column of which only the nulls are counted. `arrow` is a type that is of this kind."""

    # Two columns can be compared if this is the same, and not empty.
    family: ClassVar[str] = ""

    name: str  # which a saved profile has
    arrow: pa.DataType

    def sketch(self, values: pa.Array, top: TopKRule, what: str) -> Sketches:
        """The sketches of some values, which are neither null nor NaN."""
        return {}

    @functools.cached_property
    def empty(self) -> Sketches:
        """The sketches of no values."""
        return self.sketch(pa.array([], self.arrow), sketches.top_rule(1), "")

    def figures(self, held: Sketches, top: TopKRule) -> Figures:
        """What the sketches say."""
        return {}

    def plain(self, kept: pa.Array) -> list[Any]:
        """Values of a sketch, as the user knows them."""
        return list(kept.to_pylist())

    def _frequencies(self, held: Sketches, top: TopKRule) -> Figures:
        (distinct,) = sketches.DISTINCT.results(held.get("tally") or held["distinct"]).to_pylist()
        keys, counts = top.results(held["top"]).flatten().flatten()
        pairs = zip(self.plain(keys), counts.to_pylist(), strict=True)
        return {"distinct": distinct, "top": list(pairs)}

    def _order(self, held: Sketches) -> Figures:
        shares = QUANTILES.probabilities
        if not len(held["quantiles"].rows):
            return {"min": None, "max": None, "quantiles": dict.fromkeys(shares)}
        low, high = (self.plain(held["moments"].rows.column(end))[0] for end in ("min", "max"))
        found = self.plain(QUANTILES.results(held["quantiles"]).flatten())
        return {"min": low, "max": high, "quantiles": dict(zip(shares, found, strict=True))}


class Numbers(Kind):
    """Integers or floats."""

    family = "numbers"

    def sketch(self, values: pa.Array, top: TopKRule, what: str) -> Sketches:
        return sketches.of_numbers(numbers(values, what).to_numpy(), top)

    def figures(self, held: Sketches, top: TopKRule) -> Figures:
        moments = MOMENTS.value(held["moments"])
        spread = {
            "mean": moments["mean"] if moments["count"] else None,
            "std": math.sqrt(moments["variance"]) if moments["count"] > 1 else None,
        }
        return self._frequencies(held, top) | self._order(held) | spread


class Decimals(Numbers):
    """They are counted by their texts, and ordered as the nearest floats."""

    def sketch(self, values: pa.Array, top: TopKRule, what: str) -> Sketches:
        keys, counts = sketches.value_counts(values)
        order = sketches.of_order(np.repeat(numbers(keys, what).to_numpy(), counts))
        return order | sketches.of_counts(keys.cast(pa.string()), counts, top, tallied=False)

    def plain(self, kept: pa.Array) -> list[Any]:
        return [decimal.Decimal(x) if isinstance(x, str) else x for x in kept.to_pylist()]


class Times(Kind):
    """Dates, timestamps, times of day or intervals, which are kept as integers."""

    @property
    def family(self) -> str:  # type: ignore[override]
        return self.name

    def sketch(self, values: pa.Array, top: TopKRule, what: str) -> Sketches:
        return sketches.of_numbers(times.ticks(times.whole_times(values, what)).to_numpy(), top)

    def figures(self, held: Sketches, top: TopKRule) -> Figures:
        return self._frequencies(held, top) | self._order(held)

    def plain(self, kept: pa.Array) -> list[Any]:
        return times.listed(times.of_ticks(kept, self.arrow))


class Bools(Kind):
    """True or false."""

    family = "bools"

    def sketch(self, values: pa.Array, top: TopKRule, what: str) -> Sketches:
        return sketches.of_counts(*sketches.value_counts(values), top, tallied=True)

    def figures(self, held: Sketches, top: TopKRule) -> Figures:
        return self._frequencies(held, top)


class Texts(Kind):
    """Strings or bytes. Both are kept as bytes, since Spark's strings need not be UTF-8."""

    family = "texts"

    def sketch(self, values: pa.Array, top: TopKRule, what: str) -> Sketches:
        keys, counts = sketches.value_counts(values)
        lengths = (pc.utf8_length if self.arrow == pa.string() else pc.binary_length)(keys)
        found = sketches.of_lengths(np.repeat(lengths.to_numpy(), counts), top, tallied=False)
        return found | sketches.of_counts(sketches.shortened(keys), counts, top, tallied=True)

    def figures(self, held: Sketches, top: TopKRule) -> Figures:
        return self._frequencies(held, top) | _lengths(held, top)

    def plain(self, kept: pa.Array) -> list[Any]:
        cut = [key if len(key) <= LONGEST else key[:LONGEST] + b"..." for key in kept.to_pylist()]
        return [key.decode(errors="replace") for key in cut] if self.arrow == pa.string() else cut


class Collections(Kind):
    """Arrays, maps or ML vectors, of which the lengths are kept."""

    family = "collections"

    def sketch(self, values: pa.Array, top: TopKRule, what: str) -> Sketches:
        if is_vector(values.type):
            lengths = Vectors(values, what).sizes if len(values) else np.zeros(0)
        else:
            lengths = list_lengths(values if is_list(values.type) else decode.entries(values))
        return sketches.of_lengths(lengths, top, tallied=True)

    def figures(self, held: Sketches, top: TopKRule) -> Figures:
        return _lengths(held, top)


def of_lengths(held: Sketches) -> Sketches:
    """The sketches of a column's lengths, as if those were a column."""
    return {name.removeprefix(LENGTHS): held[name] for name in held if name.startswith(LENGTHS)}


def _lengths(held: Sketches, top: TopKRule) -> Figures:
    return {"lengths": INTEGER.figures(of_lengths(held), top)}


VOID, OTHER = Kind("void", pa.null()), Kind("other", pa.null())
INTEGER, FLOAT = Numbers("integer", pa.int64()), Numbers("float", pa.float64())
KINDS = {
    kind.name: kind
    for kind in (
        *(VOID, OTHER, INTEGER, FLOAT),
        Decimals("decimal", pa.decimal128(38, 0)),
        Times("date", pa.date32()),
        Times("timestamp", pa.timestamp("us", "UTC")),
        Times("timestamp_ntz", pa.timestamp("us")),
        Times("interval", pa.duration("us")),
        Times("time", pa.time64("ns")),
        Bools("bool", pa.bool_()),
        Texts("string", pa.string()),
        Texts("bytes", pa.binary()),
        Collections("collection", pa.list_(pa.null())),
    )
}


def kind_of(arrow: pa.DataType) -> Kind:
    """The kind of a type that Spark has."""
    if is_list(arrow) or is_vector(arrow) or pa.types.is_map(arrow):
        return KINDS["collection"]
    if pa.types.is_integer(arrow) or pa.types.is_floating(arrow):
        return INTEGER if pa.types.is_integer(arrow) else FLOAT
    if pa.types.is_decimal(arrow):
        return KINDS["decimal"]
    return next((kind for kind in KINDS.values() if kind.arrow == arrow), OTHER)
