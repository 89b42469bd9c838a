"""What each step learned, and how it applies to one record. `frames.py` does the same to blocks.

The fields of these classes are the stored format, which docs/formats.md defines.
"""

from __future__ import annotations

import bisect
import decimal
import functools
import itertools
import math
import reprlib
import zlib
from dataclasses import dataclass, fields
from typing import Any, ClassVar, TypeAlias

from sparkflow.errors import CastError
from sparkflow.files.manifest import Fields, count, get

Key: TypeAlias = str | int
_KEY_TYPES: dict[str, type] = {"str": str, "int": int}


@dataclass(frozen=True)
class Ids:
    """An `Index`."""

    kind: ClassVar[str] = "Index"
    column: str
    key_type: str
    tokens: list[Key]
    num_oov_buckets: int

    @classmethod
    def read(cls, saved: Fields) -> Ids:
        """From a stored step."""
        tokens, buckets = _keys(saved, "tokens"), count(saved, "num_oov_buckets")
        return cls(get(saved, "column", str), saved["key_type"], tokens, buckets)

    @functools.cached_property
    def _ids(self) -> dict[Key, int]:
        return {token: number for number, token in enumerate(self.tokens)}

    def one(self, value: Any) -> Any:
        """The output for one record's value."""
        if type(value) is not _KEY_TYPES[self.key_type]:
            if isinstance(value := _plain(value), list):
                return list(map(self.one, value))
            if (value := _key(value, self.key_type)) is None:
                return None
        if (number := self._ids.get(value)) is not None:
            return number
        if not self.num_oov_buckets:
            return -1
        text = str(value).encode(errors="surrogatepass")
        return len(self.tokens) + zlib.crc32(text) % self.num_oov_buckets


@dataclass(frozen=True)
class Scale:
    """A `Standardize`. Each list has a number for each element, or one unless `vector`."""

    kind: ClassVar[str] = "Standardize"
    column: str
    vector: bool
    mean: list[float]
    std: list[float]
    fill: list[float] | None

    @classmethod
    def read(cls, saved: Fields) -> Scale:
        """From a stored step."""
        vector = get(saved, "vector", bool)
        mean = _floats(saved, "mean", None if vector else 1)
        filled = get(saved, "fill", list, type(None)) is not None
        fill = _floats(saved, "fill", len(mean)) if filled else None
        return cls(get(saved, "column", str), vector, mean, _floats(saved, "std", len(mean)), fill)

    def one(self, value: Any) -> Any:
        """The output for one record's value."""
        if not self.vector:
            scaled = self._scaled(0, value)
            return scaled if scaled == scaled else None
        if _is_missing(value := _plain(value)):
            return self.fill and [self._scaled(place, None) for place in range(len(self.mean))]
        if not isinstance(value, list) or len(value) != len(self.mean):
            raise _wrong(value, f"a vector of {len(self.mean)} numbers")
        return list(itertools.starmap(self._scaled, enumerate(value)))

    def _scaled(self, place: int, value: Any) -> float | None:
        number = _number(value)
        if number is None or number != number:
            if self.fill is None:
                return number
            number = self.fill[place]
        return (number - self.mean[place]) / self.std[place] if self.std[place] else 0.0


@dataclass(frozen=True)
class Buckets:
    """A `Bucketize`. A boundary is the least value of a bucket, from the second on."""

    kind: ClassVar[str] = "Bucketize"
    column: str
    boundaries: list[float]
    fill: float | None

    @classmethod
    def read(cls, saved: Fields) -> Buckets:
        """From a stored step."""
        boundaries, fill = _floats(saved, "boundaries"), get(saved, "fill", float, type(None))
        if boundaries != sorted(set(boundaries)):
            raise ValueError(f"the boundaries {reprlib.repr(boundaries)} do not ascend")
        return cls(get(saved, "column", str), boundaries, fill)

    def one(self, value: Any) -> int | None:
        """The output for one record's value."""
        number = _number(value)
        number = self.fill if number is None or number != number else number
        return None if number is None else bisect.bisect_right(self.boundaries, number)


@dataclass(frozen=True)
class Means:
    """A `TargetMean`."""

    kind: ClassVar[str] = "TargetMean"
    column: str
    key_type: str
    keys: list[Key]
    means: list[float]
    prior: float

    @classmethod
    def read(cls, saved: Fields) -> Means:
        """From a stored step."""
        keys, prior = _keys(saved, "keys"), get(saved, "prior", float)
        means = _floats(saved, "means", len(keys))
        return cls(get(saved, "column", str), saved["key_type"], keys, means, prior)

    @functools.cached_property
    def _means(self) -> dict[Key, float]:
        return dict(zip(self.keys, self.means, strict=True))

    def one(self, value: Any) -> float | None:
        """The output for one record's value."""
        if type(value) is not _KEY_TYPES[self.key_type]:
            value = _key(_plain(value), self.key_type)
        return None if value is None else self._means.get(value, self.prior)


Learned: TypeAlias = Ids | Scale | Buckets | Means


def spell(learned: Learned) -> Fields:
    """A step as it is stored."""
    return {"kind": learned.kind} | {f.name: getattr(learned, f.name) for f in fields(learned)}


def read(saved: Fields) -> Learned:
    """A step that was stored. It raises `ValueError` for what `spell` could not have given."""
    kinds: tuple[type[Learned], ...] = Ids, Scale, Buckets, Means
    for kind in kinds:
        if get(saved, "kind", str) == kind.kind:
            return kind.read(saved)
    raise ValueError(f"{reprlib.repr(saved['kind'])} is not a kind of step")


def _keys(saved: Fields, name: str) -> list[Key]:
    keys: list[Key] = get(saved, name, list)
    kind = _KEY_TYPES.get(get(saved, "key_type", str))
    if kind is None or not set(map(type, keys)) <= {kind} or len(set(keys)) < len(keys):
        raise ValueError(f"{name!r} is not a list of distinct keys of type {saved['key_type']!r}")
    return keys


def _floats(saved: Fields, name: str, length: int | None = None) -> list[float]:
    floats: list[float] = get(saved, name, list)
    if not set(map(type, floats)) <= {float} or not all(map(math.isfinite, floats)):
        raise ValueError(f"{name!r} is not a list of finite floats")
    if length not in (None, len(floats)):
        raise ValueError(f"{name!r} has {len(floats):,} numbers, not {length:,}")
    return floats


def _plain(value: Any) -> Any:
    """A value of NumPy, Arrow, pandas or Spark ML as Python's own. A masked one is None."""
    if hasattr(value, "toArray"):
        value = value.toArray()
    if hasattr(value, "as_py"):
        return value.as_py()
    # NumPy makes integers of times that are finer than Python's.
    if hasattr(value, "tolist") and getattr(getattr(value, "dtype", None), "kind", "O") not in "mM":
        return value.tolist()
    if isinstance(value, tuple):
        return list(value)
    return None if type(value).__name__ == "NAType" else value


def _is_missing(value: Any) -> bool:
    """pandas has NaN for a missing value of any type."""
    return value is None or (isinstance(value, float) and value != value)


def _key(value: Any, key_type: str) -> Key | None:
    if _is_missing(value):
        return None
    if key_type == "str" and isinstance(value, str):
        return str.__str__(value)
    if key_type == "int" and isinstance(value, int) and not isinstance(value, bool):
        return int(value)
    raise _wrong(value, "a string" if key_type == "str" else "an integer")


def _number(value: Any) -> float | None:
    if type(value) is float or (value := _plain(value)) is None:
        return value
    if not isinstance(value, int | float | decimal.Decimal):
        raise _wrong(value, "a number")
    try:
        return float(value)
    except OverflowError:
        raise _wrong(value, "a number that a float can hold") from None


def _wrong(value: Any, expected: str) -> CastError:
    return CastError(f"it has {reprlib.repr(value)}, where {expected} is expected")
