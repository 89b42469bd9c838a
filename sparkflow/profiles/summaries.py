"""What is known of each column of some rows, and how that merges. None of it ever changes."""

from __future__ import annotations

from dataclasses import dataclass, replace

import pyarrow as pa

from sparkflow.errors import BadValueError, CastError
from sparkflow.profiles import sketches
from sparkflow.profiles.kinds import FLOAT, INTEGER, KINDS, Figures, Kind
from sparkflow.profiles.sketches import Sketches
from sparkflow.resources.statistics.base import Entries
from sparkflow.resources.statistics.topk import TopKRule


@dataclass(frozen=True, eq=False)
class Summary:
    """One column. Each row is in one of `count`, `nulls` and `nans`."""

    type: str  # as Spark names it
    kind_name: str
    count: int
    nulls: int
    nans: int
    sketches: Sketches

    @property
    def kind(self) -> Kind:
        """What decides its sketches and figures."""
        return KINDS[self.kind_name]

    def figures(self, top: TopKRule) -> Figures:
        """What `profile[column]` gives."""
        counts: Figures = {"count": self.count, "nulls": self.nulls}
        found = counts | self.kind.figures(self.sketches, top)
        if "distinct" in found:  # an estimate may be a little too high
            found["distinct"] = min(found["distinct"], self.count)
        if "lengths" in found:
            found["lengths"] = counts | found["lengths"] | {"nans": 0}
        return found | ({"nans": self.nans} if "mean" in found else {})

    def merged(self, other: Summary, top: TopKRule, what: str) -> Summary:
        """That of the rows of both."""
        ours, theirs = _alike(self, other, what)
        both = {
            name: sketches.rule_of(name, top).merged([own, theirs.sketches[name]], what)
            for name, own in ours.sketches.items()
        }
        counts = self.count + other.count, self.nulls + other.nulls, self.nans + other.nans
        return Summary(ours.type, ours.kind_name, *counts, both)


def _alike(a: Summary, b: Summary, what: str) -> tuple[Summary, Summary]:
    """Two summaries in one type. pandas makes floats of integers, and forgets the type of nulls."""
    if a.type == b.type:
        return a, b
    kinds = {a.kind, b.kind}
    if not (a.count + a.nans and b.count + b.nans) or kinds == {KINDS["collection"]}:
        typed = max(a, b, key=lambda each: (each.count + each.nans > 0, "void" not in each.type))
        name, kind = typed.type, typed.kind
    elif kinds <= {INTEGER, FLOAT} and "interval" not in a.type + b.type:
        name, kind = ("double", FLOAT) if FLOAT in kinds else ("bigint", INTEGER)
    else:
        raise CastError(
            f"{what} is {a.type} in one profile and {b.type} in the other; cast it to one type "
            "before you profile it"
        )
    try:
        return _converted(a, name, kind), _converted(b, name, kind)
    except pa.ArrowInvalid:
        raise CastError(
            f"{what} has floats in one profile, and in the other integers past 2**53, which a "
            "float cannot hold exactly; cast it to one type before you profile it"
        ) from None


def _converted(summary: Summary, name: str, kind: Kind) -> Summary:
    held = summary.sketches if summary.count else kind.empty
    cast = {
        key: Entries(own.rows.cast(kind.empty[key].rows.schema), own.lengths)
        for key, own in held.items()
    }
    return replace(summary, type=name, kind_name=kind.name, sketches=cast)


@dataclass(frozen=True, eq=False)
class Summaries:
    """All the columns of some rows, by name."""

    rows: int
    top_k: int
    columns: dict[str, Summary]

    @property
    def top(self) -> TopKRule:
        """The rule of the most frequent values."""
        return sketches.top_rule(self.top_k)

    def merged(self, other: Summaries) -> Summaries:
        """Those of the rows of both."""
        if odd := sorted(self.columns.keys() ^ other.columns.keys()):
            raise BadValueError(
                f"only one of the two profiles has the column {odd[0]!r}; to merge them, give "
                "sf.profile the same columns= for both"
            )
        top = sketches.top_rule(min(self.top_k, other.top_k))
        columns = {
            name: own.merged(other.columns[name], top, f"column {name!r}")
            for name, own in self.columns.items()
        }
        return Summaries(self.rows + other.rows, top.k, columns)
