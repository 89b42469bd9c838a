"""`profile`."""

from __future__ import annotations

import functools
from collections.abc import Iterable
from dataclasses import dataclass, replace

import pyarrow as pa
from pyspark.sql.types import StructField

from sparkflow.arrays.arithmetic import whole_number
from sparkflow.arrays.columns.types import to_spark_field
from sparkflow.engines import ownership
from sparkflow.engines.frame import Frame, Source
from sparkflow.errors import BadValueError, LimitError
from sparkflow.files.cache.packing import pack, unpack
from sparkflow.profiles.gathering import TOP_K, Column, Plan, columns_of
from sparkflow.profiles.profile import Profile
from sparkflow.profiles.summaries import Summaries
from sparkflow.tasks.functions.binding import Call
from sparkflow.tasks.functions.site import Records, TaskSite
from sparkflow.tasks.reductions.reduction import ReductionTask
from sparkflow.verbs.reductions import batch_frame
from sparkflow.verbs.writing.columns import Names, listed_names
from sparkflow.verbs.writing.maps import field_of

_MOST_TOP_K = 1000
_DRIVER_COLUMNS = 512  # whose sketches come to about 128 MB


def profile(df: Source, *, columns: Names | None = None, top_k: int = TOP_K) -> Profile:
    """What is in each column of a frame, or in some `columns`. Eager, and one pass.

    `profile[column]` has `count` and `nulls`, and as far as the type allows `distinct`, the `top_k`
    most frequent values as `top`, `min`, `max`, `quantiles`, `mean`, `std`, `nans` and `lengths`.

    >>> profile = sf.profile(pa.table({"city": ["Oslo", "Lima", "Oslo"], "fare": [12, None, 20]}))
    >>> profile["city"]["top"], profile["fare"]["mean"], profile["fare"]["nulls"]
    ([('Oslo', 2), ('Lima', 1)], 16.0, 1)
    """
    frame = batch_frame(df, "profile")
    if (top_k := whole_number("top_k", top_k, least=1)) > _MOST_TOP_K:
        raise LimitError(f"top_k={top_k}; expected at most {_MOST_TOP_K:,}, or use sf.TopK")
    positions, chosen = _chosen(frame, columns)
    plan = Plan(tuple(chosen), top_k)
    bound, _ = ownership.bind(frame.cluster, None, "the profile")
    most = min(max(_DRIVER_COLUMNS // max(len(chosen), 1), 1), 16)
    task = _Task(bound, _Reduction(plan), ordered=False, most_states=most)
    states = sorted(map(unpack, frame.reduce(task, positions, "profile")), key=lambda s: s[0])
    found = [summaries for _, summaries in states] or [plan.nothing()]
    return Profile(functools.reduce(Summaries.merged, found))


def _chosen(frame: Frame, names: Names | None) -> tuple[list[int], list[Column]]:
    """The frame's columns to read, and the profile's, whose paths lead into those."""
    if names is None:
        every = list(range(len(frame.names)))
        return every, _columns(frame, every)
    chosen = dict.fromkeys(
        c for name in listed_names(names, "columns") for c in _named(frame, name)
    )
    if len({column.name for column in chosen}) < len(chosen):
        raise BadValueError(f"columns={names!r} gives two columns one name; rename one of them")
    positions = list(dict.fromkeys(column.path[0] for column in chosen))
    places = {position: place for place, position in enumerate(positions)}
    return positions, [replace(c, path=(places[c.path[0]], *c.path[1:])) for c in chosen]


def _named(frame: Frame, name: str) -> list[Column]:
    """A column or a struct's field, with the fields inside it."""
    if isinstance(name, str) and not frame.matches(name):
        outer = [place for place, own in enumerate(frame.names) if name.startswith(f"{own}.")]
        within = _columns(frame, outer)
        for path in (column.path for column in within if column.name == name):
            return [column for column in within if column.path[: len(path)] == path]
    return _columns(frame, [frame.find(name, "profile")])


def _columns(frame: Frame, positions: list[int]) -> list[Column]:
    kinds = (to_spark_field(field_of(frame, position)).dataType for position in positions)
    fields = [StructField(frame.names[n], kind) for n, kind in zip(positions, kinds, strict=True)]
    return [replace(c, path=(positions[c.path[0]], *c.path[1:])) for c in columns_of(fields)]


@dataclass(frozen=True)
class _Reduction:
    plan: Plan

    def block(self, call: Call, batch: pa.RecordBatch) -> Summaries | None:
        return self.of_all([batch])

    def of_all(self, batches: Iterable[pa.RecordBatch]) -> Summaries | None:
        gatherer = self.plan.gatherer()
        for batch in batches:
            gatherer.add(batch)
        return gatherer.result()

    def merge(self, call: Call, earlier: Summaries, later: Summaries) -> Summaries:
        return earlier.merged(later)

    def result(self, call: Call, state: Summaries | None) -> Summaries:
        return state or self.plan.nothing()


@dataclass(frozen=True)
class _Task(ReductionTask):
    reduction: _Reduction

    def partition(self, batches: Iterable[pa.RecordBatch], site: TaskSite) -> Records:
        if (state := self.reduction.of_all(batches)) is not None:
            yield site.index, pack((site.index, state))
