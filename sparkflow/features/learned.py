"""What each step learned, and how it applies to one record. `frames.py` does the same to blocks.

What `spell` gives is the stored format, which docs/formats.md defines.
"""

from __future__ import annotations

import bisect
import functools
import itertools
import math
import reprlib
import zlib
from dataclasses import dataclass
from typing import Any, ClassVar, TypeAlias

from sparkflow.features import values
from sparkflow.features.keys import Key, KeyForm
from sparkflow.features.values import is_missing, plain, wrong
from sparkflow.files.manifest import Fields, count, get, list_of


@dataclass(frozen=True)
class _Learned:
    """With several `columns`, `one` takes a tuple of their values."""

    kind: ClassVar[str]
    column: str | tuple[str, ...]

    @property
    def columns(self) -> tuple[str, ...]:
        """Those that it reads."""
        return (self.column,) if isinstance(self.column, str) else self.column

    def spell(self) -> Fields:
        """As it is stored."""
        column = self.column if isinstance(self.column, str) else list(self.column)
        return {"kind": self.kind, "column": column}


def _keyed(saved: Fields) -> tuple[str | tuple[str, ...], KeyForm]:
    if not (form := KeyForm.read(saved)).is_tuple:
        return get(saved, "column", str), form
    if len(columns := tuple(list_of(saved, "column", str))) != len(form.types):
        raise ValueError("'key_type' does not have a type for each column")
    return columns, form


@dataclass(frozen=True)
class Ids(_Learned):
    """An `Index`."""

    kind = "Index"
    form: KeyForm
    tokens: list[Key]
    num_oov_buckets: int

    @classmethod
    def read(cls, saved: Fields) -> Ids:
        """From a stored step."""
        column, form = _keyed(saved)
        return cls(column, form, form.keys_in(saved, "tokens"), count(saved, "num_oov_buckets"))

    def spell(self) -> Fields:
        own = {"tokens": self.form.spelled(self.tokens), "num_oov_buckets": self.num_oov_buckets}
        return super().spell() | self.form.spell() | own

    def shown(self) -> dict[str, Any]:
        """What `fitted[output]` has."""
        return {"tokens": list(self.tokens), "num_ids": len(self.tokens) + self.num_oov_buckets}

    @functools.cached_property
    def _ids(self) -> dict[Key, int]:
        return {token: number for number, token in enumerate(self.tokens)}

    def one(self, value: Any, depth: int = 0) -> Any:
        """The output for one record's value, which is inside so many arrays."""
        if type(value) is (form := self.form).ready:
            return self._id(value)
        if not (form.is_tuple or form.pattern) and form.null_depth != depth:
            if isinstance(value := plain(value), list):
                return [self.one(item, depth + 1) for item in value]
            if form.null_depth and not is_missing(value):
                raise wrong(value, "an array")
            if form.null_depth:
                return None
        key, counts = form.key(value)
        if not counts:
            return None
        if form.pattern is None:
            return self._id(key)
        return [self._id(None)] if key is None else list(map(self._id, form.tokens(key)))

    def _id(self, key: Key) -> int:
        if (number := self._ids.get(key)) is not None:
            return number
        if not self.num_oov_buckets:
            return -1
        text = str(self.form.held(key)).encode(errors="surrogatepass")
        return len(self.tokens) + zlib.crc32(text) % self.num_oov_buckets


@dataclass(frozen=True)
class Scale(_Learned):
    """A `Standardize`. Each list has a number for each element, or one unless `vector`."""

    kind = "Standardize"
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

    def spell(self) -> Fields:
        own = {"vector": self.vector, "mean": self.mean, "std": self.std, "fill": self.fill}
        return super().spell() | own

    def shown(self) -> dict[str, Any]:
        """What `fitted[output]` has."""
        both = {"mean": self.mean, "std": self.std}
        return {name: list(each) if self.vector else each[0] for name, each in both.items()}

    def one(self, value: Any) -> Any:
        """The output for one record's value."""
        if not self.vector:
            scaled = self._scaled(0, value)
            return scaled if scaled == scaled else None
        if is_missing(value := plain(value)):
            return self.fill and [self._scaled(place, None) for place in range(len(self.mean))]
        if not isinstance(value, list) or len(value) != len(self.mean):
            raise wrong(value, f"a vector of {len(self.mean)} numbers")
        return list(itertools.starmap(self._scaled, enumerate(value)))

    def _scaled(self, place: int, value: Any) -> float | None:
        number = values.number(value)
        if number is None or number != number:
            if self.fill is None:
                return number
            number = self.fill[place]
        return (number - self.mean[place]) / self.std[place] if self.std[place] else 0.0


@dataclass(frozen=True)
class Buckets(_Learned):
    """A `Bucketize`. A boundary is the least value of a bucket, from the second on."""

    kind = "Bucketize"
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

    def spell(self) -> Fields:
        return super().spell() | {"boundaries": self.boundaries, "fill": self.fill}

    def shown(self) -> dict[str, Any]:
        """What `fitted[output]` has."""
        return {"boundaries": list(self.boundaries)}

    def one(self, value: Any) -> int | None:
        """The output for one record's value."""
        number = values.number(value)
        number = self.fill if number is None or number != number else number
        return None if number is None else bisect.bisect_right(self.boundaries, number)


@dataclass(frozen=True)
class Means(_Learned):
    """A `TargetMean`."""

    kind = "TargetMean"
    form: KeyForm
    keys: list[Key]
    means: list[float]
    prior: float

    @classmethod
    def read(cls, saved: Fields) -> Means:
        """From a stored step."""
        column, form = _keyed(saved)
        keys, prior = form.keys_in(saved, "keys"), get(saved, "prior", float)
        return cls(column, form, keys, _floats(saved, "means", len(keys)), prior)

    def spell(self) -> Fields:
        own = {"keys": self.form.spelled(self.keys), "means": self.means, "prior": self.prior}
        return super().spell() | self.form.spell() | own

    def shown(self) -> dict[str, Any]:
        """What `fitted[output]` has."""
        return {"means": dict(self._means), "prior": self.prior}

    @functools.cached_property
    def _means(self) -> dict[Key, float]:
        return dict(zip(self.keys, self.means, strict=True))

    def one(self, value: Any) -> float | None:
        """The output for one record's value."""
        key, counts = (value, True) if type(value) is self.form.ready else self.form.key(value)
        return self._means.get(key, self.prior) if counts else None


Learned: TypeAlias = Ids | Scale | Buckets | Means


def read(saved: Fields) -> Learned:
    """A step that was stored. It raises `ValueError` for what `spell` could not have given."""
    kinds: tuple[type[Learned], ...] = Ids, Scale, Buckets, Means
    for kind in kinds:
        if get(saved, "kind", str) == kind.kind:
            return kind.read(saved)
    raise ValueError(f"{reprlib.repr(saved['kind'])} is not a kind of step")


def _floats(saved: Fields, name: str, length: int | None = None) -> list[float]:
    floats: list[float] = get(saved, name, list)
    if not set(map(type, floats)) <= {float} or not all(map(math.isfinite, floats)):
        raise ValueError(f"{name!r} is not a list of finite floats")
    if length not in (None, len(floats)):
        raise ValueError(f"{name!r} has {len(floats):,} numbers, not {length:,}")
    return floats
