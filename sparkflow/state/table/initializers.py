"""The values that a table's keys start from. docs/formats.md defines them, for every release.

They take only arithmetic that IEEE 754 rounds exactly, because the last bits of a library's `log`
differ between machines.
"""

from __future__ import annotations

import math
import numbers
from abc import ABC, abstractmethod
from dataclasses import asdict, dataclass

import numpy as np

from sparkflow.arrays.arithmetic import Array, whole_number
from sparkflow.arrays.keys import xxhash
from sparkflow.arrays.keys.keys import Column
from sparkflow.errors import BadTypeError, BadValueError

_CHUNK = 2**15  # numbers made at a time

# Peter Acklam's rational approximation of the normal quantile function, highest power first.
_EDGE = 0.02425
_MIDDLE = (
    (-39.69683028665376, 220.9460984245205, -275.9285104469687, 138.3577518672690,
     -30.66479806614716, 2.506628277459239),
    (-54.47609879822406, 161.5858368580409, -155.6989798598866, 66.80131188771972,
     -13.28068155288572, 1.0),
)  # fmt: skip
_TAIL = (
    (-0.007784894002430293, -0.3223964580411365, -2.400758277161838, -2.549732539343734,
     4.374664141464968, 2.938163982698783),
    (0.007784695709041462, 0.3224671290700398, 2.445134137142996, 3.754408661907416, 1.0),
)  # fmt: skip
_ATANH = tuple(1 / power for power in range(31, 0, -2))
_LOG_2 = 0.6931471805599453


class Initializer(ABC):
    """The base of `Normal` and `Uniform`. One instance can serve many tables."""

    seed: int

    def __post_init__(self) -> None:
        for name, value in list(vars(self).items()):
            said = f"{type(self).__name__}'s {name} is {value!r}"
            if name != "seed" and (isinstance(value, bool) or not isinstance(value, numbers.Real)):
                raise BadTypeError(f"{said}; expected a number")
            number = whole_number(name, value) if name == "seed" else float(value)
            if name == "seed" and not 0 <= number < 2**63:
                raise BadValueError(f"{said}; expected from 0 to 2**63 - 1")
            if not math.isfinite(number):
                raise BadValueError(f"{said}; expected a finite number")
            object.__setattr__(self, name, number)

    def _values(self, keys: list[Column], shape: tuple[int, ...]) -> Array:
        """A float64 array of this shape for each key."""
        seed = xxhash.of_one(self.seed)
        hashes, places = xxhash.of_columns(keys, seed), np.arange(math.prod(shape), dtype=np.uint64)
        values, step = np.empty((len(hashes), len(places))), _CHUNK // max(len(places), 1) + 1
        for start in range(0, len(hashes), step):
            words = xxhash.of_words(places, hashes[start : start + step, None])
            values[start : start + step] = self._quantile(((words >> np.uint64(12)) + 0.5) / 2**52)
        return values.reshape(len(hashes), *shape)

    @abstractmethod
    def _quantile(self, uniform: Array) -> Array:
        """The values for numbers that are spread evenly between 0 and 1."""


@dataclass(frozen=True)
class Normal(Initializer):
    """Normally distributed values around 0, which depend only on the seed and the key.

    >>> table = sf.MutableHashTable(str, float, [0, 0], initializer=sf.initializers.Normal(0.1))
    >>> bool((table["a"] == table.lookup(["b", "a"])[1]).all()), len(table)
    (True, 0)
    """

    stddev: float
    seed: int = 0

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.stddev < 0:
            raise BadValueError(f"Normal's stddev is {self.stddev!r}; expected 0 or more")

    def _quantile(self, uniform: Array) -> Array:
        centred = uniform - 0.5
        values = centred * _ratio(_MIDDLE, centred * centred)
        nearest = 0.5 - np.abs(centred)
        tails = nearest < _EDGE
        depth = np.sqrt(-2 * _log(nearest[tails]))
        values[tails] = np.copysign(_ratio(_TAIL, depth), centred[tails])
        return np.asarray(self.stddev * values)


@dataclass(frozen=True)
class Uniform(Initializer):
    """Values spread evenly from `low` to `high`, which depend only on the seed and the key.

    >>> table = sf.MutableHashTable(int, float, 0, initializer=sf.initializers.Uniform(1, 2))
    >>> 1 <= table[7] <= 2
    True
    """

    low: float
    high: float
    seed: int = 0

    def __post_init__(self) -> None:
        super().__post_init__()
        if not 0 <= self.high - self.low < math.inf:
            raise BadValueError(
                f"Uniform has low={self.low} and high={self.high}, which is no range"
            )

    def _quantile(self, uniform: Array) -> Array:
        return self.low + (self.high - self.low) * uniform


KINDS: dict[str, type[Normal | Uniform]] = {"Normal": Normal, "Uniform": Uniform}


def describe(initializer: Normal | Uniform) -> dict[str, str | float]:
    """Its kind and settings, as plain data."""
    return {"kind": type(initializer).__name__, **asdict(initializer)}


def _polynomial(coefficients: tuple[float, ...], x: Array) -> Array:
    total = np.full(x.shape, coefficients[0])
    for coefficient in coefficients[1:]:
        total *= x
        total += coefficient
    return total


def _ratio(polynomials: tuple[tuple[float, ...], tuple[float, ...]], x: Array) -> Array:
    return _polynomial(polynomials[0], x) / _polynomial(polynomials[1], x)


def _log(x: Array) -> Array:
    fraction, exponent = np.frexp(x)
    ratio = (fraction - 1) / (fraction + 1)
    return np.asarray(2 * ratio * _polynomial(_ATANH, ratio * ratio) + exponent * _LOG_2)
