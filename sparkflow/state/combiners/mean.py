"""The mean of values, and the means of tasks' changes."""

from __future__ import annotations

import decimal
from typing import Any

import numpy as np

from sparkflow.arrays.arithmetic import NUMERIC, Array, DType, add, decimal_room, ufunc_at
from sparkflow.arrays.keys.keys import Part
from sparkflow.errors import BadTypeError, BadValueError
from sparkflow.state.combiners.base import Form, State
from sparkflow.state.combiners.elementwise import Elementwise
from sparkflow.state.combiners.ufuncs import Adding, Sum, add_rows

_HIGH = 2**32
_SUM = Sum()


class _Averaging(Adding):
    """A rule that divides its total, so that a resource under it has to hold floats."""

    def variable_dtype(self, dtype: DType, what: str, *, given: bool) -> DType:
        if dtype.kind == "f":
            return dtype
        if given:
            raise BadTypeError(f"{what} has merge={self.argument!r}, which needs a float dtype")
        return np.dtype(np.float64)

    def check_table(self, part: Part, what: str) -> None:
        if isinstance(part, np.dtype) and part.kind != "f":
            raise BadTypeError(
                f"{what} has merge={self.argument!r}, which needs a float value_dtype"
            )
        super().check_table(part, what)


class Mean(_Averaging, Elementwise):
    """A total and a count. A value that was assigned has a count of 0, and is no observation.

    A total of intervals needs more than 64 bits, so it is `value * 2**32 + low`.
    """

    name = "mean"

    def working_dtype(self, dtype: DType) -> DType:
        return np.dtype(np.float64) if dtype.kind in NUMERIC else dtype

    def columns(self, dtype: DType, shape: tuple[int, ...]) -> dict[str, Form]:
        low = {"low": (dtype, shape)} if dtype.kind == "m" else {}
        return {"value": (dtype, shape), "weight": (np.dtype(np.int64), ()), **low}

    def lift(self, values: Array, rows: Array | int = 1) -> State:
        weights = np.full(len(values), rows, np.int64)
        parts = self._parts(values)
        if not (isinstance(rows, int) and rows == 1):
            with decimal_room():
                parts = [part * _per_row(weights, part) for part in parts]
        return [parts[0], weights, *parts[1:]]

    def summarize(self, values: Array, starts: Array, what: str) -> State:
        parts = [values] if values.dtype.kind == "f" else self._parts(values)
        totals = [_SUM.summarize(part, starts, what)[0] for part in parts]
        ends = np.concatenate([starts[1:], [len(values)]])
        return [totals[0], ends - starts, *totals[1:]]

    def _parts(self, values: Array) -> State:
        if values.dtype.kind == "M":
            raise BadTypeError("timestamps have no mean; subtract a start to get intervals")
        if values.dtype.kind == "m":
            return [values // _HIGH, values - values // _HIGH * _HIGH]
        return [values.astype(self.working_dtype(values.dtype), copy=False)]

    def assigned(self, values: list[Any]) -> State:
        return [np.asarray(values[0], np.float64), np.zeros(len(values[0]), np.int64)]

    def publish(self, state: State, rows: int) -> State:
        return [state[0], np.maximum(state[1], 1)]

    def check_published(self, state: State, what: str) -> None:
        if (state[1] < 1).any():
            raise ValueError(f"{what} have a weight of {state[1].min()}; expected 1 or more")

    def merge(self, a: State, b: State, what: str) -> State:
        observed = np.count_nonzero(a[1]) == len(a[1])
        old = a[0] if observed else np.where(_per_row(a[1], a[0]), a[0], 0)
        lows = [add(a[2], b[2], f"the sum for {what}")] if len(a) > 2 else []
        return [add(old, b[0], f"the sum for {what}"), a[1] + b[1], *lows]

    def merge_runs(self, state: State, starts: Array, what: str) -> State:
        totals = [_SUM.merge_runs([part], starts, what)[0] for part in state[::2]]
        return [totals[0], np.add.reduceat(state[1], starts), *totals[1:]]

    def merge_at(self, state: State, ids: Array, other: State, fresh: Array, what: str) -> None:
        totals, weights = state
        weights[ids.take(fresh)] = 0
        totals[ids[weights.take(ids) == 0]] = 0
        add_rows(totals, ids, other[0], what)
        ufunc_at(np.add, weights, ids, other[1])

    def finish(self, state: State) -> Array:
        total = state[0]
        count = _per_row(np.maximum(state[1], 1), total)
        if total.dtype.kind == "m":
            high = total // count
            return np.asarray(high * _HIGH + ((total - high * count) * _HIGH + state[2]) // count)
        if total.dtype.kind != "O":
            return np.asarray(total / count)
        decimals = [x for x in total.flat if isinstance(x, decimal.Decimal)]
        with decimal.localcontext() as context:
            context.prec = max([context.prec, *(len(x.as_tuple().digits) for x in decimals)])
            return np.asarray(total / count)


class ReplicaMean(_Averaging, Sum):
    """Each task changes its own replica, and their changes are averaged by the rows they read."""

    name, _task_writes = "replica_mean", (*Sum._task_writes, "assign", "apply_gradient")

    def check_scope(self, scope: str, what: str) -> None:
        if scope == "global":
            raise BadValueError(
                f"{what} has scope='global', so it has no replicas for merge='replica_mean' to "
                "average; leave out one of the two"
            )

    def depends_on_partitions(self) -> bool:
        return True

    def weight(self, rows: int) -> int:
        return rows

    def publish(self, state: State, rows: int) -> State:
        return Mean().lift(state[0], rows)[:1]

    def receive(self, state: State, rows: int) -> State:
        return [Mean().finish([state[0], np.array([rows])])]


class WriterMean(_Averaging, Sum):
    """Each task changes its own copy of a table, and a key's changes are averaged."""

    name, _task_writes = "writer_mean", ("accumulate", "apply_gradient")

    def check_scope(self, scope: str, what: str) -> None:
        if scope != "partition":
            raise BadValueError(
                f"{what} has scope={scope!r}, so it has no partitions for merge='writer_mean' to "
                "average; leave out one of the two"
            )

    def depends_on_partitions(self) -> bool:
        return True

    def change_columns(self) -> dict[str, Form]:
        return {"writers": (np.dtype(np.int64), ())}  # how many tasks wrote the key

    def publish_keys(self, state: State, rows: int, extras: list[Array]) -> State:
        extras[-1][:] = 1
        return state

    def receive_keys(self, state: State, extras: list[Array]) -> State:
        return [divided(state[0], extras[-1])]


def divided(totals: Array, counts: Array) -> Array:
    """Each row over its count, or as it is where that is 0."""
    return np.asarray(totals / _per_row(np.maximum(counts, 1), totals))


def _per_row(counts: Array, values: Array) -> Array:
    return counts.reshape(-1, *(1,) * (values.ndim - 1))
