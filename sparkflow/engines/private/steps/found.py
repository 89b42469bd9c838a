"""What the steps come to. A column is known by its position in the frame before them all."""

from __future__ import annotations

import datetime
import itertools
import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple, TypeAlias

_MOST_ALTERNATIVES = 64
DEEPEST = 100  # expressions inside one another
_OPPOSITES = ("==", "!="), ("<", ">="), (">", "<="), ("in", "not in"), ("is null", "is not null")
_OPPOSITE = {a: b for pair in _OPPOSITES for a, b in (pair, pair[::-1])}
_MIRRORED = {"==": "==", "<": ">", ">": "<", "<=": ">=", ">=": "<="}
_EPOCH = datetime.datetime(1970, 1, 1)


class OpaqueError(Exception):
    """A step, which this names, does more than `Steps` can say."""


class Test(NamedTuple):
    """A column against some values, with an operator of `filters` or a test for null."""

    position: int
    word: str
    values: tuple[Any, ...] = ()

    def unless(self, negated: bool) -> Tests:
        """This alone, or its opposite. A null passes neither, unless they test for one."""
        return [[self._replace(word=_OPPOSITE[self.word]) if negated else self]]


Tests: TypeAlias = list[list[Test]]  # a row has to pass all of any one list


@dataclass
class Steps:
    """The `columns` of the rows that pass the `tests`."""

    columns: list[int]
    tests: Tests = field(default_factory=lambda: [[]])


def compared(position: int, word: str, value: object, *, mirrored: bool) -> Test:
    """A comparison, which is `mirrored` if it has the value first."""
    return Test(position, _MIRRORED[word] if mirrored else word, (value,))


def joined(parts: Sequence[Tests], *, all_hold: bool) -> Tests:
    """Some tests with `and` between them, or with `or`."""
    if (math.prod if all_hold else sum)(map(len, parts)) > _MOST_ALTERNATIVES:
        raise OpaqueError("where")
    if all_hold:
        return [list(itertools.chain(*some)) for some in itertools.product(*parts)]
    return list(itertools.chain(*parts))


def time_of(kind: str, ticks: int) -> datetime.date:
    """A `date`, `timestamp` or `timestamp_ntz`, from its days or microseconds since 1970."""
    try:
        time = _EPOCH + datetime.timedelta(**{"days" if kind == "date" else "microseconds": ticks})
    except OverflowError:
        raise OpaqueError("where") from None
    if kind == "date":
        return time.date()
    return time.replace(tzinfo=datetime.timezone.utc) if kind == "timestamp" else time
