"""What each step needs from the pass over the rows, and what it learns from that."""

from __future__ import annotations

import functools
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pyarrow as pa

from sparkflow.arrays.arithmetic import Array
from sparkflow.engines.frame import Source
from sparkflow.engines.ownership import frame_of
from sparkflow.errors import BadValueError
from sparkflow.features import buckets, folds
from sparkflow.features.columns import Column, elements, floats
from sparkflow.features.elementwise import Elementwise
from sparkflow.features.frames import Folded
from sparkflow.features.key_columns import KeyColumns
from sparkflow.features.learned import Buckets, Ids, Learned, Means, Scale
from sparkflow.features.scan import RANK_ERROR, Scan
from sparkflow.features.steps import Bucketize, Fill, Index, Standardize, Step, TargetMean, called
from sparkflow.resources.statistics.handles import Quantiles
from sparkflow.resources.statistics.moments import MomentsRule
from sparkflow.resources.statistics.quantiles import QuantilesRule, distribution
from sparkflow.resources.tables.mutable import MutableHashTable
from sparkflow.resources.tables.vocabulary import Vocabulary
from sparkflow.resources.variable import Variable
from sparkflow.state.combiners.columns import element_of

Finish = Callable[[], Learned | tuple[Means, Folded]]  # to be called after the pass

# The share of a mean up to which a spread is only rounding. Doubles have often been added up.
_ROUNDING = {pa.float32(): 2.0**-23, pa.float64(): 2.0**-49}


@dataclass(frozen=True)
class Fit:
    """What the steps learned, by output."""

    steps: dict[str, Learned] = field(default_factory=dict)
    folded: dict[str, Folded] = field(default_factory=dict)


def learn(steps: dict[str, Step], df: Source, *, in_folds: bool = False) -> Fit:
    """Fit checked steps. With `in_folds`, also what each `TargetMean` gives the same rows."""
    if (frame := frame_of(df)).streaming:
        raise BadValueError("fit needs all the rows, and a streaming frame has no end")
    means = [step for step in steps.values() if isinstance(step, TargetMean) and in_folds]
    scan = Scan(frame)
    finishes = _plans(steps, scan)  # which check the columns
    if means:
        keys = ([m.column] if isinstance(m.column, str) else m.column for m in means)
        names = [
            name for step, own in zip(means, keys, strict=True) for name in (*own, step.target)
        ]
        scan = Scan(frame_of(folds.with_folds(frame, names, "a TargetMean")))
        finishes = _plans(steps, scan)
    scan.run()
    fit = Fit()
    for output, finish in finishes.items():
        if isinstance(found := finish(), tuple):
            found, fit.folded[output] = found
        fit.steps[output] = found
    return fit


def _plans(steps: dict[str, Step], scan: Scan) -> dict[str, Finish]:
    return {
        output: _PLANS[type(step)](step, scan, called(output, type(step).__name__))
        for output, step in steps.items()
    }


def _add_tokens(counts: MutableHashTable, *blocks: pa.Array, source: KeyColumns, what: str) -> None:
    if len(tokens := elements(source.keys(what, *blocks)).drop_null()):
        counts.accumulate(tokens, 1)


def _index(step: Index, scan: Scan, what: str) -> Finish:
    text: dict[str, Any] = {"pattern": step.pattern, "lower": step.lower}
    source = KeyColumns.to_fit(
        scan.frame, step.column, what, missing=step.missing, nested=True, **text
    )
    make = functools.partial(MutableHashTable, source.key_dtype, np.int64, 0, merge="sum")
    form = source.form
    counts = scan.need(make, _add_tokens, *source.columns, tag=form, source=source, what=what)

    def finish() -> Learned:
        _require_values(len(counts), source.columns[0], what)
        if form.is_lone:
            kept = Vocabulary.from_counts(counts, top_k=step.top_k, min_count=step.min_count)
            tokens = kept.tokens.tolist()
        else:  # whose texts sort otherwise than their keys
            found = {form.parsed(t): n for t, n in counts.to_dict().items() if n >= step.min_count}
            tokens = sorted(found, key=lambda key: (-found[key], form.rank(key)))[: step.top_k]
        return Ids(_names(step), form, tokens, step.num_oov_buckets)

    return finish


def _names(step: Step) -> str | tuple[str, ...]:
    return step.column if isinstance(step.column, str) else tuple(step.column)


def _standardize(step: Standardize, scan: Scan, what: str) -> Finish:
    column = Column.find(scan.frame, step.column, what, "numbers", "vectors")
    fill, vector = _fill(step.fill, scan, column, what), column.holds == "vectors"
    moments = _moments(scan, column, what, None if isinstance(step.fill, str) else step.fill)
    items = element_of(column.type)
    rounding = _ROUNDING.get(pa.float64() if pa.types.is_struct(items) else items, 0)

    def finish() -> Learned:
        count, mean, variance = moments()
        std = np.array(_finite(np.sqrt(np.where(count > 1, variance, 0)), column, what))
        std[std <= rounding * np.abs(mean)] = 0
        filled = fill and np.broadcast_to(fill(), len(std)).tolist()
        return Scale(step.column, vector, _finite(mean, column, what), std.tolist(), filled)

    return finish


def _add_zeros(zeros: Variable, block: pa.Array) -> None:
    zeros.accumulate(np.count_nonzero(floats(block) == 0))


def _add_others(quantiles: Quantiles, block: pa.Array) -> None:
    numbers = floats(block)
    quantiles.accumulate(numbers if numbers.all() else numbers[numbers != 0])


def _bucketize(step: Bucketize, scan: Scan, what: str) -> Finish:
    column = Column.find(scan.frame, step.column, what, "numbers")
    fill, error = _fill(step.fill, scan, column, what), min(RANK_ERROR, 0.1 / step.buckets)
    # In a column that is nearly all zeros, one sketch of everything would keep too few of the rest.
    zeros = scan.need(lambda: Variable(np.int64(0), merge="sum"), _add_zeros, column)
    others = scan.need(lambda: Quantiles(error=error), _add_others, column, tag=error)

    def finish() -> Learned:
        values, weights = distribution(others._entries())
        if count := int(zeros.value):
            place = np.searchsorted(values, 0)
            values, weights = np.insert(values, place, 0), np.insert(weights, place, count)
        _require_values(len(values) or isinstance(step.fill, float), column, what)
        firsts = buckets.firsts(np.maximum(weights, 1), step.buckets)  # an extreme may weigh 0
        finite = np.unique(np.minimum(values[firsts[1:]].astype(float), np.finfo(float).max))
        return Buckets(step.column, finite.tolist(), None if fill is None else fill()[0])

    return finish


def _pairs(block: pa.Array, fold: pa.Array | None) -> tuple[Array, Array]:
    """Which rows have a target, and for each row its target and a 1 in the place of its fold."""
    targets = floats(block)
    known = ~np.isnan(targets)
    pairs = np.zeros((len(targets), 1 if fold is None else folds.FOLDS, 2))
    places = 0 if fold is None else fold.to_numpy()[known]
    pairs[known, places] = np.column_stack([targets[known], np.ones(known.sum())])
    return known, pairs


def _add_targets(
    totals: MutableHashTable, target: pa.Array, *blocks: pa.Array, source: KeyColumns, what: str
) -> None:
    keys, fold = source.keys(what, *blocks[: len(source.columns)]), blocks[len(source.columns) :]
    known, pairs = _pairs(target, next(iter(fold), None))
    if (known := known & keys.is_valid().to_numpy(zero_copy_only=False)).any():
        totals.accumulate(keys.filter(pa.array(known)), pairs[known])


def _add_folds(totals: Variable, target: pa.Array, fold: pa.Array) -> None:
    totals.accumulate(_pairs(target, fold)[1].sum(axis=0))


def _target_mean(step: TargetMean, scan: Scan, what: str) -> Finish:
    source = KeyColumns.to_fit(scan.frame, step.column, what, missing=step.missing)
    target, form = Column.find(scan.frame, step.target, what, "numbers"), source.form
    fold = [
        Column.find(scan.frame, name, what, "int") for name in {folds.FOLD} & {*scan.frame.names}
    ]
    zeros, moments = np.zeros((folds.FOLDS if fold else 1, 2)), _moments(scan, target, what)
    make = functools.partial(MutableHashTable, source.key_dtype, float, zeros, merge="sum")
    columns = target, *source.columns, *fold
    totals = scan.need(make, _add_targets, *columns, tag=form, source=source, what=what)
    overall = (
        scan.need(lambda: Variable(zeros, merge="sum"), _add_folds, target, *fold) if fold else None
    )

    def finish() -> Learned | tuple[Means, Folded]:
        (prior,) = _finite(moments()[1], target, what)
        _require_values(len(totals), source.columns[0], what)
        held, pairs = totals.export()
        keys = held.tolist() if form.is_lone else list(map(form.parsed, held))
        ranks = keys if form.is_lone else list(map(form.rank, keys))
        order = sorted(range(len(keys)), key=ranks.__getitem__)
        means = _finite(_smoothed(pairs[order].sum(axis=1), prior, step.smoothing), target, what)
        learned = Means(_names(step), form, [keys[place] for place in order], means, prior)
        if overall is None:
            return learned
        others = 1 - np.eye(folds.FOLDS)
        sums, counts = (others @ overall.value).T
        priors = sums / np.where(counts > 0, counts, np.nan)  # a lone fold has no other to go by
        folded = _smoothed(others @ pairs[order], priors, step.smoothing)
        return learned, Folded(step.target, folded, priors)

    return finish


def _smoothed(pairs: Array, prior: Array | float, smoothing: float) -> Array:
    """The means of some sums and counts, which are on the last axis."""
    sums, counts = pairs[..., 0] + smoothing * prior, pairs[..., 1] + smoothing
    return np.where(counts > 0, sums / np.where(counts > 0, counts, 1), prior)


_PLANS: dict[type, Callable[[Any, Scan, str], Finish]] = {
    Index: _index,
    Standardize: _standardize,
    Bucketize: _bucketize,
    TargetMean: _target_mean,
}


def _moments(
    scan: Scan, column: Column, what: str, otherwise: float | None = None
) -> Callable[[], list[Array]]:
    """The count, mean and variance of each element, of which a column of numbers has one.

    An element with no values has the mean `otherwise`, or without that raises.
    """
    vector = column.holds == "vectors"
    statistic = scan.elementwise(MomentsRule(()), column, what) if vector else scan.moments(column)

    def finish() -> list[Array]:
        found = statistic.value
        part = found.part if isinstance(found, Elementwise) else found.__getitem__
        parts = [np.atleast_1d(part(name)) for name in ("count", "mean", "variance")]
        if otherwise is not None and len(parts[0]):
            return [parts[0], np.where(parts[0] > 0, parts[1], otherwise), parts[2]]
        _require_values(parts[0].any(), column, what)
        if not parts[0].all():
            raise BadValueError(
                f"{what} cannot be fitted, because element {parts[0].argmin()} of column "
                f"{column.name!r} has no values"
            )
        return parts

    return finish


def _fill(fill: Fill, scan: Scan, column: Column, what: str) -> Callable[[], list[float]] | None:
    """What takes the place of a missing value, for all the elements or for each."""
    if not isinstance(fill, str):
        return None if fill is None else lambda: [fill]
    if fill == "mean":
        moments = _moments(scan, column, what)
        return lambda: _finite(moments()[1], column, what)
    if column.holds == "vectors":
        medians = scan.elementwise(QuantilesRule((0.5,), RANK_ERROR), column, what)
        return lambda: _finite(medians.value.part(), column, what)
    quantiles = scan.quantiles(column)
    return lambda: _finite(quantiles.quantile([0.5]), column, what)


def _require_values(found: object, column: Column, what: str) -> None:
    if not found:
        raise BadValueError(
            f"{what} cannot be fitted, because column {column.name!r} has no values"
        )


def _finite(numbers: Array, column: Column, what: str) -> list[float]:
    if not np.isfinite(numbers).all():
        raise BadValueError(
            f"{what} cannot be fitted, because column {column.name!r} has an infinity, or numbers "
            "that overflow a float; make those null, or clip them"
        )
    return [float(number) for number in numbers]
