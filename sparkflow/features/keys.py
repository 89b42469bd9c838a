"""The keys of `Index` and `TargetMean`, as one record has them. `key_columns.py` is for blocks.

A key is one of Python's own values, or a tuple of them for a list of columns. A table holds a lone
string or integer as it is, and any other key as its *text*. Unknown keys are hashed by that text,
so it is part of the stored format.
"""

from __future__ import annotations

import datetime
import functools
import math
import re
import reprlib
import struct
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np

from sparkflow.features.values import is_missing, plain, wrong
from sparkflow.files.manifest import Fields, get

Key: TypeAlias = Any
NULL = "-"  # the text of a part that is missing. Any other is its length, a colon and its own text.
_EPOCH = datetime.date(1970, 1, 1).toordinal()


def _same(value: Any) -> Any:
    return value


@dataclass(frozen=True)
class _Type:
    """How to handle one part of a key."""

    words: str
    take: Callable[[Any], Any]  # from any value that is not missing. None refuses it.
    text: Callable[[Any], str]
    parse: Callable[[str], Any]
    spell: Callable[[Any], Any] = _same  # as JSON
    read: Callable[[Any], Any] = _same


def _integer(value: Any) -> int | None:
    """pandas makes floats of integers beside a null. Past 2**53 they have lost digits."""
    if isinstance(value, float):
        return int(value) if value.is_integer() and abs(value) < 2**53 else None
    return int(value) if isinstance(value, int) and not isinstance(value, bool) else None


def _float(value: Any) -> float | None:
    is_exact = isinstance(value, int) and not isinstance(value, bool) and abs(value) <= 2**53
    return float(value) + 0.0 if is_exact or isinstance(value, float) else None  # -0.0 is 0.0


def _float32(value: Any) -> float | None:
    """A record's 0.1 has to find the key that a column of single floats has for it."""
    with np.errstate(over="ignore"):
        return None if (number := _float(value)) is None else float(np.float32(number)) + 0.0


def _date(value: Any) -> datetime.date | None:
    """pandas keeps a date as its midnight."""
    if isinstance(value, np.datetime64) and value == (day := value.astype("M8[D]")):
        value = day.item()
    if not isinstance(value, datetime.datetime):
        return value if isinstance(value, datetime.date) else None
    is_midnight = value == datetime.datetime.combine(value.date(), datetime.time())
    return value.date() if is_midnight else None


def _floats(take: Callable[[Any], float | None]) -> _Type:
    return _Type(
        "a float",
        take,
        lambda number: str(struct.unpack("<q", struct.pack("<d", number))[0]),
        lambda text: struct.unpack("<d", struct.pack("<q", int(text)))[0],
        lambda number: number if math.isfinite(number) else str(number),
        lambda saved: float(saved) if saved in ("inf", "-inf") else saved,
    )


TYPES = {
    "str": _Type("a string", lambda v: str.__str__(v) if isinstance(v, str) else None, str, str),
    "int": _Type("an integer", _integer, str, int),
    "bool": _Type(
        "a bool", lambda v: v if isinstance(v, bool) else None, "{:d}".format, lambda t: t == "1"
    ),
    "date": _Type(
        "a date",
        _date,
        lambda date: str(date.toordinal() - _EPOCH),
        lambda text: datetime.date.fromordinal(int(text) + _EPOCH),
        datetime.date.isoformat,
        datetime.date.fromisoformat,
    ),
    "bytes": _Type(
        "a bytes value",
        lambda v: bytes(v) if isinstance(v, bytes | bytearray | memoryview) else None,
        bytes.hex,
        bytes.fromhex,
        bytes.hex,
        bytes.fromhex,
    ),
    "float": _floats(_float),
    "float32": _floats(_float32),
}


@dataclass(frozen=True)
class KeyForm:
    """How a step makes keys of its columns."""

    types: tuple[str, ...]
    is_tuple: bool = False
    null_depth: int | None = None  # under `missing="category"`, inside how many arrays keys lie
    pattern: str | None = None
    lower: bool = False

    @classmethod
    def read(cls, saved: Fields) -> KeyForm:
        """From a stored step."""
        given = get(saved, "key_type", str, list)
        types = (given,) if isinstance(given, str) else tuple(given)
        if not (types and all(isinstance(name, str) and name in TYPES for name in types)):
            raise ValueError(f"{reprlib.repr(given)} is not a type of key")
        kinds = {"null_depth": int, "pattern": str, "lower": bool}
        more = {name: get(saved, name, kind) for name, kind in kinds.items() if name in saved}
        if "pattern" in more:
            compiled(more["pattern"])
        return cls(types, isinstance(given, list), **more)

    def spell(self) -> Fields:
        """Its fields in a stored step. Those that have their defaults are left out."""
        more = {"null_depth": self.null_depth, "pattern": self.pattern, "lower": self.lower or None}
        return {"key_type": list(self.types) if self.is_tuple else self.types[0]} | {
            name: setting for name, setting in more.items() if setting is not None
        }

    @functools.cached_property
    def is_lone(self) -> bool:
        """Whether a table holds its keys as they are, and not as texts."""
        return self.types in (("str",), ("int",)) and not self.is_tuple and self.null_depth is None

    @functools.cached_property
    def ready(self) -> type | None:
        """The class of the values that are keys just as they come, if there is one."""
        is_direct = self.is_lone and self.pattern is None and not self.lower
        return (str if self.types == ("str",) else int) if is_direct else None

    def key(self, value: Any) -> tuple[Key, bool]:
        """The key of a value, or of a tuple of each column's, and whether it counts as one."""
        parts = [self._part(part, kind) for part, kind in self._typed(value)]
        return self._joined(parts), self.null_depth is not None or None not in parts

    def _part(self, value: Any, kind: _Type) -> Any:
        if is_missing(value := plain(value)):
            return None
        if (part := kind.take(value)) is None:
            raise wrong(value, kind.words)
        return part.lower() if self.lower and isinstance(part, str) else part

    def tokens(self, text: str) -> list[str]:
        """The matches of the pattern in a text that is in lower case already, if it has to be."""
        pattern = compiled(self.pattern or "")
        found = [m[0] for m in pattern.finditer(text)] if pattern.groups else pattern.findall(text)
        return list(filter(None, found))

    def _typed(self, key: Key) -> Iterator[tuple[Any, _Type]]:
        return zip(key if self.is_tuple else [key], map(TYPES.__getitem__, self.types), strict=True)

    def _joined(self, parts: list[Any]) -> Key:
        return tuple(parts) if self.is_tuple else parts[0]

    def held(self, key: Key) -> str | int:
        """A key as a table holds it."""
        if self.is_lone:
            return key  # type: ignore[no-any-return]
        texts = (None if part is None else kind.text(part) for part, kind in self._typed(key))
        return "".join(NULL if text is None else f"{len(text)}:{text}" for text in texts)

    def parsed(self, text: str) -> Key:
        """The key that has this text."""
        parts = []
        for name in self.types:
            if text.startswith(NULL):
                part, text = None, text[len(NULL) :]
            else:
                length, _, text = text.partition(":")
                part, text = TYPES[name].parse(text[: int(length)]), text[int(length) :]
            parts.append(part)
        return self._joined(parts)

    def rank(self, key: Key) -> list[tuple[bool, Any]]:
        """What keys are sorted by. A null comes last."""
        return [(part is None, part) for part, _ in self._typed(key)]

    def spelled(self, keys: list[Key]) -> list[Any]:
        """Some keys as JSON."""
        if self.is_lone:
            return keys
        parts = (
            [p if p is None else kind.spell(p) for p, kind in self._typed(key)] for key in keys
        )
        return [each if self.is_tuple else each[0] for each in parts]

    def keys_in(self, saved: Fields, name: str) -> list[Key]:
        """The reverse, for a field of a stored step."""
        keys = stored = get(saved, name, list)
        if self.is_lone:
            are_keys = set(map(type, keys)) <= {str if self.types == ("str",) else int}
        else:
            each = (
                [p if p is None else kind.read(p) for p, kind in self._typed(k)] for k in stored
            )
            keys = [self.key(self._joined(parts))[0] for parts in each]
            are_keys = self.spelled(keys) == stored
        if not are_keys or len(set(keys)) < len(keys):
            raise ValueError(f"{name!r} is not a list of distinct keys of type {self.types}")
        return list(keys)


def compiled(pattern: str) -> re.Pattern[str]:
    """A pattern in Python's syntax, which frames use too, since Arrow's words are only ASCII."""
    try:
        return re.compile(pattern)
    except re.error as error:
        raise ValueError(f"{pattern!r} is no regular expression: {error}") from None
