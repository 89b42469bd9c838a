"""The steps that a user declares. They hold settings, and nothing that was learned."""

from __future__ import annotations

import math
import numbers
import sys
from collections.abc import Mapping, Sequence
from dataclasses import KW_ONLY, dataclass
from typing import TypeAlias

from sparkflow.arrays.arithmetic import whole_number
from sparkflow.errors import BadTypeError, BadValueError
from sparkflow.features.keys import compiled

Names: TypeAlias = str | Sequence[str]
Fill: TypeAlias = str | float | None
MOST_BUCKETS = 10_000


@dataclass(frozen=True)
class _Step:
    """Its checks also turn NumPy's numbers into Python's, so that a step is JSON."""

    column: Names

    def _check_name(self, setting: str) -> None:
        if not isinstance(name := getattr(self, setting), str):
            raise BadTypeError(f"{type(self).__name__} needs the name of a {setting}, not {name!r}")

    def _check_keys(self, missing: str | None) -> None:
        names = self.column
        if isinstance(names, list | tuple) and names and all(isinstance(n, str) for n in names):
            vars(self)["column"] = tuple(names)
        else:
            self._check_name("column")
        if missing not in (None, "category"):
            raise BadValueError(f"{self} needs missing to be 'category' or None")

    def _check_whole(self, setting: str, least: int, most: int = 2**31) -> None:
        number = whole_number(f"{type(self).__name__}'s {setting}", getattr(self, setting))
        if not least <= number <= most:
            raise BadValueError(f"{self} needs {setting} to be from {least} to {most:,}")
        vars(self)[setting] = number

    def _check_finite(
        self, setting: str, expected: str, least: float = -sys.float_info.max
    ) -> None:
        number = getattr(self, setting)
        if not (isinstance(number, numbers.Real) and least <= float(number) < math.inf):
            raise BadValueError(f"{self} needs {setting} to be {expected}")
        vars(self)[setting] = float(number)

    def _check_fill(self, fill: Fill) -> None:
        if not (fill is None or (isinstance(fill, str) and fill in ("mean", "median"))):
            self._check_finite("fill", "'mean', 'median', a finite number or None")


@dataclass(frozen=True)
class Index(_Step):
    """The `Vocabulary` id of a key, or of each element of an array of keys.

    A key is a string, an integer, a bool, a date, bytes or a float, or with a list of columns a
    tuple of those. A null gives a null, unless `missing="category"` makes it a key like any other.

    Ids go by frequency, and then by token. The `top_k` most frequent tokens that occur at least
    `min_count` times get one of their own. The others share `num_oov_buckets` more, or with 0
    buckets get -1.

    With a regular expression as `pattern`, it gives an array with the id of each match in a text.
    `lower` puts strings in lower case first.
    """

    _: KW_ONLY
    top_k: int | None = None
    min_count: int = 1
    num_oov_buckets: int = 1
    missing: str | None = None
    pattern: str | None = None
    lower: bool = False

    def __post_init__(self) -> None:
        self._check_keys(self.missing)
        if not (isinstance(self.lower, bool) and isinstance(self.pattern, str | None)):
            raise BadTypeError(f"{self} needs a string or None as pattern, and a bool as lower")
        if self.pattern is not None:
            if not (self.pattern and isinstance(self.column, str)):
                raise BadValueError(f"{self} needs a pattern that is not empty, and one column")
            try:
                compiled(self.pattern)
            except ValueError as error:
                raise BadValueError(f"the pattern of an Index: {error}") from None
        if self.top_k is not None:
            self._check_whole("top_k", 0)
        self._check_whole("min_count", 0)
        self._check_whole("num_oov_buckets", 0)


@dataclass(frozen=True)
class Standardize(_Step):
    """`(x - mean) / std` of a number, or of each element of a vector; 0 where `std` is 0.

    `std` is that of a sample, over the values that are there. `fill` takes the place of a null or
    a NaN before the scaling, and is `"mean"`, `"median"` or a number.
    """

    column: str
    _: KW_ONLY
    fill: Fill = None

    def __post_init__(self) -> None:
        self._check_name("column")
        self._check_fill(self.fill)


@dataclass(frozen=True)
class Bucketize(_Step):
    """The number, from 0, of one of up to `buckets` equally filled buckets.

    A value that is common enough to fill a bucket has one of its own, and the rest share the
    others. A value on a boundary is in the higher bucket. `fill` is as for `Standardize`.
    """

    column: str
    buckets: int
    _: KW_ONLY
    fill: Fill = None

    def __post_init__(self) -> None:
        self._check_name("column")
        self._check_whole("buckets", 1, MOST_BUCKETS)
        self._check_fill(self.fill)


@dataclass(frozen=True)
class TargetMean(_Step):
    """`(sum + smoothing * prior) / (count + smoothing)` of the target, for each key.

    Keys and `missing` are as for `Index`. The prior is the target's mean over all the rows, and is
    what an unseen key gets. To train on the rows that it is fitted on, use `fit_transform`.
    """

    target: str
    _: KW_ONLY
    smoothing: float = 0
    missing: str | None = None

    def __post_init__(self) -> None:
        self._check_keys(self.missing)
        self._check_name("target")
        self._check_finite("smoothing", "a finite number that is not negative", 0)


Step: TypeAlias = Index | Standardize | Bucketize | TargetMean


def checked(steps: Mapping[str, Step]) -> dict[str, Step]:
    """Check a `steps` argument."""
    if not isinstance(steps, Mapping):
        raise BadTypeError(f"steps is a {type(steps).__name__}; expected {{'output': step}}")
    if not steps:
        raise BadValueError("steps is empty; expected {'output': step}")
    for output, step in steps.items():
        if not (isinstance(output, str) and output and isinstance(step, Step)):
            raise BadTypeError(
                f"steps has {output!r}: {step!r}; expected an output's name, and an Index, a "
                "Standardize, a Bucketize or a TargetMean of sf.features"
            )
    return dict(steps)


def called(output: str, kind: str) -> str:
    """How messages call a step."""
    return f"step {output!r} ({kind})"
