"""`Moments`, `Quantiles`, `Distinct`, `TopK` and `Sample`."""

from __future__ import annotations

import datetime
import numbers
from collections.abc import Sequence
from types import UnionType
from typing import Any, ClassVar, Generic, TypeVar

import numpy as np
from numpy.typing import ArrayLike

from sparkflow.arrays.arithmetic import Array, whole_number
from sparkflow.arrays.keys.casting import natural
from sparkflow.errors import BadTypeError, BadValueError, CastError, LimitError
from sparkflow.resources.handle import Handle, OwnedCopy, label
from sparkflow.resources.statistics import times
from sparkflow.resources.statistics.base import Entries, Statistic
from sparkflow.resources.statistics.distinct import DistinctRule
from sparkflow.resources.statistics.moments import MomentsRule
from sparkflow.resources.statistics.quantiles import QuantilesRule, quantiles_of_one, ranks_of_one
from sparkflow.resources.statistics.sample import SampleRule
from sparkflow.resources.statistics.topk import TopKRule
from sparkflow.resources.statistics.value import StatisticLayout, StatisticValue
from sparkflow.state import display
from sparkflow.state.copies.access import Spec
from sparkflow.state.copies.driver import DriverCopy
from sparkflow.state.protocols import KeysLike

T = TypeVar("T")
_MOST = 2**26  # elements or keys; the state has to travel in one piece

STATISTICS: dict[str, type[StatisticHandle[Any]]] = {}  # by `Spec.kind`


class StatisticHandle(Handle, Generic[T], abstract=True):
    """What all statistics share. Each is private to its session, and has partition scope.

    A class that derives directly from this one is a kind of resource, which has the class's name.
    """

    # The arguments that declare it again from a checkpoint, with their types in JSON. Each is a
    # field of its rule.
    _saved_arguments: ClassVar[dict[str, type | UnionType]] = {}

    def __init_subclass__(cls) -> None:
        super().__init_subclass__()
        if StatisticHandle in cls.__bases__:
            STATISTICS.setdefault(cls.__name__, cls)  # unpickling may make the class once more

    def _start(self, kind: str, name: str | None, what: str, rule: Statistic) -> None:
        layout = StatisticLayout(rule, what)
        resource = OwnedCopy(Spec(kind, name, what, layout), StatisticValue(layout))
        resource.initial = StatisticValue(layout)
        self._declare(resource)

    @property
    def _layout(self) -> StatisticLayout:
        layout = self._access.spec.layout
        assert isinstance(layout, StatisticLayout)
        return layout

    def _as_rule(self) -> Statistic:
        return self._layout.rule

    def _entries(self) -> Entries:
        return self._reader().read(StatisticValue.entries)

    def _first_contents(self, resource: DriverCopy) -> str:
        return display.start_of(resource.read(StatisticValue.snapshot))

    def accumulate(self, values: KeysLike) -> None:
        """Take one value, or a block of them. Nulls, masked entries and NaN are skipped."""
        if not self._buffered(StatisticValue.accumulate, values, 0):
            self._writer().write(StatisticValue.accumulate, self._layout.parse(values))

    @property
    def value(self) -> T:
        """The result so far, which `sf.reduce` also gives."""
        result: T = self._reader().read(StatisticValue.snapshot)
        return result

    def merge(self, other: StatisticHandle[T]) -> None:
        """Take in all that another statistic has had, on the driver. That one does not change."""
        ours = self._layout
        if not (isinstance(other, StatisticHandle) and other._layout.rule.name == ours.rule.name):
            raise BadTypeError(f"{ours.what} can merge only one of its own kind, not {other!r}")
        theirs = other._layout
        if theirs.rule.settings != ours.rule.settings:
            raise BadValueError(
                f"{ours.what} has {ours.rule.settings}, but {theirs.what} has "
                f"{theirs.rule.settings}; declare them alike to merge them"
            )
        self._writer().write(StatisticValue.merge, other._entries())

    def reset(self, *, forget_batch_id: bool = False) -> None:
        """Forget all the values.

        The batch ids that `sf.reduce` applied are kept, unless `forget_batch_id`.
        """
        self._writer().reset(forget_batch_id)


class Moments(StatisticHandle[dict[str, Any]]):
    """The `count`, `nulls`, `mean`, `variance` (of a sample), `min` and `max` of numbers.

    With a `shape`, one value is an array of that shape, and each part of the result is an array
    too. What too few values leave unknown is NaN, as are the mean and variance of dates or times.

    >>> moments = sf.Moments()
    >>> moments.accumulate([1, None, 2, 6])
    >>> moments.value
    {'count': 3, 'nulls': 1, 'mean': 3.0, 'variance': 7.0, 'min': 1, 'max': 6}
    """

    _saved_arguments: ClassVar = {"shape": list}

    def __init__(self, shape: int | Sequence[int] = (), *, name: str | None = None) -> None:
        what = label("Moments", name)
        sizes = shape if isinstance(shape, Sequence) else [shape]
        rule = MomentsRule(tuple(_size(size, f"a size in the shape of {what}") for size in sizes))
        _size(rule.width, f"the number of elements of {what}")
        self._start("Moments", name, what, rule)


class Quantiles(StatisticHandle[Array]):
    """For each probability, the least value that this share of the values do not exceed.

    A result's rank is within `error` of the one asked for, with a probability of 99% or more. The
    quantiles 0 and 1 are exact, and so are all of them up to `6.6 / error` values.

    >>> quantiles = sf.Quantiles([0.5, 1])
    >>> quantiles.accumulate(np.arange(1, 101))
    >>> quantiles.value.tolist(), quantiles.quantile(0.9), quantiles.rank(25)
    ([50, 100], 90, 0.25)
    """

    _saved_arguments: ClassVar = {"probabilities": list, "error": float}

    def __init__(
        self,
        probabilities: ArrayLike = (0.25, 0.5, 0.75),
        error: float = 0.001,
        *,
        name: str | None = None,
    ) -> None:
        what = label("Quantiles", name)
        shares = _probabilities(probabilities, what)
        if shares.ndim != 1:
            raise BadValueError(f"{what} needs a list of probabilities, not {probabilities!r}")
        rule = QuantilesRule(tuple(shares.tolist()), _error(error, 1e-6, what))
        self._start("Quantiles", name, what, rule)

    def quantile(self, p: ArrayLike) -> Any:
        """The quantile for any probability, or an array for several. NaN if it has no values."""
        found = quantiles_of_one(self._entries(), _probabilities(p, self._layout.what))
        return found if found.ndim else found.item()

    def rank(self, x: ArrayLike) -> Any:
        """The share of the values that are at most `x`, or an array for several."""
        entries, what = self._entries(), self._layout.what
        if not (times.is_time(entries.kind) or _are_times(x)):
            points = natural(x, f"the point for {what}")
        elif (given := self._layout.parse(x)).type == entries.kind or not len(entries.rows):
            points = times.ticks(given).to_numpy(zero_copy_only=False).reshape(np.shape(x))
        else:
            raise CastError(f"{what} holds values of type {entries.kind}, so it cannot rank {x!r}")
        found = ranks_of_one(entries, points)
        return found if found.ndim else found.item()


class Distinct(StatisticHandle[int]):
    """How many different values there are. `error` is the relative standard deviation.

    The result is the same however the values were ordered or split, and a small one is exact.

    >>> distinct = sf.Distinct()
    >>> distinct.accumulate(["a", "b", "a", None])
    >>> distinct.value
    2
    """

    _saved_arguments: ClassVar = {"error": float}

    def __init__(self, error: float = 0.01, *, name: str | None = None) -> None:
        what = label("Distinct", name)
        self._start("Distinct", name, what, DistinctRule(_error(error, 0.0005, what)))


class TopK(StatisticHandle[list[tuple[Any, int]]]):
    """The `k` most frequent keys, as `(key, count)`, largest first and then by key.

    It keeps `capacity` keys, by default `max(100 * k, 10_000)`. While they all fit it is exact.

    >>> top = sf.TopK(2)
    >>> top.accumulate(["c", "b", "a", "b"])
    >>> top.value, top.error
    ([('b', 2), ('a', 1)], 0)
    """

    _saved_arguments: ClassVar = {"k": int, "capacity": int}

    def __init__(self, k: int, capacity: int | None = None, *, name: str | None = None) -> None:
        what = label("TopK", name)
        k = _size(k, f"k of {what}")
        capacity = max(100 * k, 10_000) if capacity is None else capacity
        if (capacity := _size(capacity, f"the capacity of {what}")) < k:
            raise BadValueError(f"{what} has capacity={capacity}; expected at least k={k}")
        self._start("TopK", name, what, TopKRule(k, capacity))

    @property
    def error(self) -> int:
        """The most by which a count is too low, which is at most `1 / capacity` of the values."""
        return int(self._entries()["error"].sum())


class Sample(StatisticHandle[list[Any]]):
    """A uniform sample of `k` values without replacement, as a list in random order.

    `accumulate` also takes a dict, as one row or as a block of each column, and the sample is then
    of dicts. With a `seed`, the same rows in the same partitions give the same sample.

    >>> sample = sf.Sample(2, seed=0)
    >>> sample.accumulate({"id": np.arange(100), "square": np.arange(100) ** 2})
    >>> [row["id"] ** 2 == row["square"] for row in sample.value]
    [True, True]
    """

    _saved_arguments: ClassVar = {"k": int, "seed": int | None}

    def __init__(self, k: int, *, seed: int | None = None, name: str | None = None) -> None:
        what = label("Sample", name)
        seed = None if seed is None else whole_number(f"the seed of {what}", seed, least=0)
        self._start("Sample", name, what, SampleRule(_size(k, f"k of {what}"), seed))


def _are_times(points: ArrayLike) -> bool:
    first = next(iter(np.asarray(points, object).flat), None)
    return isinstance(first, datetime.date | np.datetime64)


def _size(size: int, what: str) -> int:
    size = whole_number(what, size)
    if not 0 < size <= _MOST:
        error = LimitError if size > 0 else BadValueError
        raise error(f"{what} is {size}; expected from 1 to {_MOST:,}")
    return size


def _error(error: float, least: float, what: str) -> float:
    if not isinstance(error, numbers.Real):
        raise BadTypeError(f"{what} has error={error!r}; expected a number")
    if not least <= float(error) < 1:
        raise BadValueError(f"{what} has error={error!r}; expected at least {least}, and below 1")
    return float(error)


def _probabilities(given: ArrayLike, what: str) -> Array:
    shares = natural(given, f"the probability for {what}").astype(np.float64)
    if not ((shares >= 0) & (shares <= 1)).all():
        raise BadValueError(f"{what} needs probabilities from 0 to 1, not {given!r}")
    return shares
