"""Merge rules: how writes combine, whatever their order and grouping."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from sparkflow.errors import BadTypeError, BadValueError
from sparkflow.values.casting import Array, DType, add, decimal_room, exact, fits, magnitude

_ADDING = ("accumulate", "assign_add", "scatter_add")
_TASK_WRITES = {
    "none": (),
    "sum": _ADDING,
    "min": ("accumulate",),
    "max": ("accumulate",),
    "function": ("accumulate",),
    "mean": ("accumulate",),
    "last": ("assign", "insert", "remove"),
    "object": ("local", "set_local"),
    "replica_mean": (*_ADDING, "assign", "apply_gradient"),
}
NAMES = ("sum", "min", "max", "mean", "last", "replica_mean")
_WIDE = 8  # numbers in a row
_SHORT = 32  # rows in a run; such runs are folded side by side, and longer ones each by itself


@dataclass(frozen=True)
class Rule:
    """One merge rule. Without a rule (`"none"`), accumulating adds."""

    name: str
    function: Callable[[Any, Any], Any] | None = None

    @classmethod
    def parse(cls, merge: Any, names: tuple[str, ...] = NAMES) -> Rule:
        """The rule for a `merge=` argument."""
        if merge is None:
            return cls("none")
        if isinstance(merge, str) and merge in names:
            return cls(merge)
        if callable(merge):
            return cls("function", merge)
        error = BadValueError if isinstance(merge, str) else BadTypeError
        raise error(f"merge={merge!r} is not a rule; use one of {names}, or a function of (a, b)")

    @property
    def argument(self) -> Any:
        """The `merge=` argument that gives this rule."""
        return None if self.name == "none" else self.function or self.name

    @property
    def task_writes(self) -> tuple[str, ...]:
        """The methods with which a task may write to partition-scope state."""
        return _TASK_WRITES[self.name]

    @property
    def adds(self) -> bool:
        """Whether combining is addition. A mean adds, and divides when it is read."""
        return self.name in ("none", "sum", "mean", "replica_mean")

    @property
    def ufunc(self) -> Any:
        """The NumPy function that combines, where there is one."""
        return np.add if self.adds else {"min": np.minimum, "max": np.maximum}.get(self.name)

    def working_dtype(self, dtype: DType) -> DType:
        """The type in which changes are kept, wide enough that partitioning does not matter."""
        if not self.adds or dtype.kind not in "iuf" or dtype == np.uint64:
            return dtype
        return np.dtype(np.float64 if dtype.kind == "f" else np.int64)

    def combine(self, a: Array, b: Array, what: str) -> Array:
        """Combine two arrays of one shape, element by element. Neither is changed."""
        if self.adds:
            return add(a, b, f"the sum for {what}")
        if self.name == "last":
            return b
        if self.function is None:
            return np.asarray(self.ufunc(a, b))
        result = _call_elementwise(self.function, a, b)
        if a.dtype.kind == "O":
            return result
        return exact(result, a.dtype, f"the result of the merge function for {what}")

    def fold(self, rows: Array, what: str) -> Array:
        """Combine the rows (at least one) of an array into one."""
        if self.ufunc is None:
            return self.fold_runs(rows, np.zeros(1, np.intp), what)[0, ...]
        if self.adds and _may_overflow(rows):
            total = np.asarray(rows.astype(object).sum(axis=0), object)
            return exact(total, rows.dtype, f"the sum for {what}")
        return np.asarray(self.ufunc.reduce(rows, axis=0, dtype=rows.dtype), rows.dtype)

    def fold_runs(self, rows: Array, starts: Array, what: str) -> Array:
        """Combine each run of rows into one; a run ends where the next starts."""
        if len(starts) == len(rows):
            return rows
        if self.name == "last":
            return np.asarray(rows[np.append(starts[1:], len(rows)) - 1])
        if self.function is not None:
            return self._fold_pairs(rows, starts, what)
        if self.adds and _may_overflow(rows):
            totals = np.add.reduceat(rows.astype(object), starts, axis=0)
            return exact(totals, rows.dtype, f"the sum for {what}")
        if rows.dtype.kind in "iuf" and rows[:1].size >= _WIDE:
            return _fold_wide(self.ufunc, rows, starts)
        with decimal_room():
            return np.asarray(self.ufunc.reduceat(rows, starts, axis=0, dtype=rows.dtype.type))

    def _fold_pairs(self, rows: Array, starts: Array, what: str) -> Array:
        """Halve every run at once, so that the function is called log(n) times."""
        lengths = np.diff(starts, append=len(rows))
        while len(rows) > len(lengths):
            place = np.arange(len(rows)) - np.repeat(np.cumsum(lengths) - lengths, lengths)
            kept = np.flatnonzero(place % 2 == 0)
            paired = (place + 1 < np.repeat(lengths, lengths))[kept]
            halved = rows[kept]
            halved[paired] = self.combine(halved[paired], rows[kept[paired] + 1], what)
            rows, lengths = halved, (lengths + 1) // 2
        return rows


def _fold_wide(ufunc: Any, rows: Array, starts: Array) -> Array:
    """`ufunc.reduceat`, which walks down one column at a time, done a whole row at a time."""
    lengths = np.diff(starts, append=len(rows))
    longest_first = np.argsort(-lengths)
    starts, lengths = starts[longest_first], lengths[longest_first]
    totals, long = rows.take(starts, axis=0), np.count_nonzero(lengths > _SHORT)
    for run in range(long):
        whole = rows[starts[run] : starts[run] + lengths[run]]
        ufunc.reduce(whole, axis=0, dtype=rows.dtype.type, out=totals[run])
    for step in range(1, _SHORT):
        part = slice(long, np.count_nonzero(lengths > step))
        if part.stop == long:
            break
        ufunc(totals[part], rows.take(starts[part] + step, axis=0), out=totals[part])
    ordered = np.empty_like(totals)
    ordered[longest_first] = totals
    return ordered


def _may_overflow(rows: Array) -> bool:
    return rows.dtype.kind in "iu" and not fits(magnitude(rows) * len(rows), rows.dtype)


def _call_elementwise(function: Callable[[Any, Any], Any], a: Array, b: Array) -> Array:
    if not a.size:
        return a
    try:
        result = np.asarray(function(a.copy(), b.copy()))
        if result.shape == a.shape:
            return result
    except (TypeError, ValueError):
        pass  # written for scalars, like `max` or `math.gcd`; a real fault is raised again below
    return np.asarray(np.frompyfunc(function, 2, 1)(a, b), object)


def runs(ids: Array) -> tuple[Array, Array]:
    """An order that brings equal ids together, earliest first, and where each run starts."""
    if len(ids) and ids.max() < 2**31 and len(ids) < 2**31:
        # One sort of packed words is several times faster than a stable argsort.
        packed = np.sort((ids.astype(np.int64) << 32) | np.arange(len(ids)))
        order, ordered = packed & 0xFFFFFFFF, packed >> 32
    else:
        order = np.argsort(ids, kind="stable")
        ordered = ids[order]
    return order, np.flatnonzero(np.diff(ordered, prepend=-1))
