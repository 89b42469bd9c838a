"""The task bodies of `reduce_rows` and `reduce_blocks`. Results are task output, so Spark
itself counts each partition once."""

from __future__ import annotations

import copy
import reprlib
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np
import pyarrow as pa

from sparkflow.cache.packing import pack, unpack
from sparkflow.columns import decode
from sparkflow.errors import BadTypeError, BadValueError, SparkflowError
from sparkflow.phase.inputs import Inputs, guarded, in_blocks
from sparkflow.phase.replica import Bound, Call, Mode, Place
from sparkflow.values.casting import NUMERIC, Array, exact, natural
from sparkflow.values.rules import Rule

BLOCK_RULES = ("sum", "min", "max", "mean", "last", "again")


class Fold(Protocol):
    """A reduction. A state is what some rows came to; None stands for no rows."""

    def block(self, call: Call, batch: Any) -> Any: ...

    def merge(self, call: Call, earlier: Any, later: Any) -> Any: ...

    def result(self, state: Any) -> Any: ...


@dataclass(frozen=True)
class FoldTask:
    """Runs a fold over partitions, and then over the states that those gave, in order."""

    bound: Bound
    fold: Fold
    ordered: bool  # whether states have to merge in the order of their partitions

    def partition(self, batches: Iterable[Any], place: Place) -> Iterator[tuple[int, bytes]]:
        """Yield the state of one partition, unless it has none."""
        with self.bound.open(place, Mode.READ) as call:
            states = (self.fold.block(call, batch) for batch in in_blocks(batches, None))
            state = self.merged(call, states)
        if state is not None:
            yield place.index, pack((place.index, state))

    def combine(self, payloads: Iterable[Any], place: Place) -> Iterator[tuple[int, bytes]]:
        """Yield one state for those of neighbouring partitions, which come in order."""
        first: list[int] = []

        def states() -> Iterator[Any]:
            for payload in payloads:
                index, state = unpack(payload)
                first[:] = first or [index]
                yield copy.deepcopy(state)  # a merge may change its first argument

        with self.bound.open(place, Mode.READ) as call:
            state = self.merged(call, states())
        if state is not None:
            yield first[0], pack((first[0], state))

    def merged(self, call: Call, states: Iterable[Any]) -> Any:
        """One state from several."""
        total = None
        for state in states:
            if state is not None:
                with call.running():
                    total = state if total is None else self.fold.merge(call, total, state)
        return total


@dataclass(frozen=True)
class RowsFold:
    """`reduce_rows`. The call's function is a list of binary functions, one per input."""

    inputs: Inputs

    def block(self, call: Call, batch: Any) -> Any:
        with call.running():
            pairs = zip(call.function, self.inputs.rows(batch), strict=True)
            return [guarded(_fold_rows, function, rows) for function, rows in pairs]

    def merge(self, call: Call, earlier: Any, later: Any) -> Any:
        pairs = zip(call.function, earlier, later, strict=True)
        return [guarded(_fold_rows, function, (a, b)) for function, a, b in pairs]

    def result(self, state: Any) -> Any:
        return state or [None] * len(self.inputs.parameters)


def _fold_rows(function: Any, rows: Iterable[Any]) -> Any:
    total = None
    for row in rows:
        if row is not None and total is None:
            total = row.copy() if isinstance(row, np.ndarray) else row  # so that `a += b` works
        elif row is not None:
            total = function(total, row)
            if total is None:
                raise BadTypeError("a function of reduce_rows returned None; return the result")
    return total


@dataclass(frozen=True)
class Merges:
    """The rule of each output of a block function. `rules` is one for all, or a dict."""

    what: str
    rules: Any

    @property
    def has_last(self) -> bool:
        """Whether any output depends on the order of the blocks."""
        rules = self.rules.values() if isinstance(self.rules, dict) else [self.rules]
        return any(rule.name == "last" for rule in rules)

    def of(self, name: str) -> Rule:
        """One output's rule."""
        if not isinstance(self.rules, dict):
            return self.rules  # type: ignore[no-any-return]
        if name not in self.rules:
            raise BadValueError(f"merge has no rule for output {name!r} of {self.what}")
        return self.rules[name]  # type: ignore[no-any-return]

    def outputs(self, result: Any) -> dict[str, Array]:
        """Check what the function returned for a block. A null output is left out."""
        if result is None:
            return {}
        if not isinstance(result, Mapping):
            raise BadTypeError(
                f"{self.what} returned {reprlib.repr(result)}; return {{name: value}}"
            )
        return {
            name: array
            for name, value in result.items()
            if (array := _as_array(value, self.of(name), f"output {name!r} of {self.what}"))
            is not None
        }


def _as_array(value: Any, rule: Rule, what: str) -> Array | None:
    value = value.as_py() if isinstance(value, pa.Scalar) else value
    if value is None or (np.ma.is_masked(value) and np.ma.getmaskarray(value).all()):
        return None
    if np.ma.is_masked(value):
        raise BadValueError(f"{what} is partly masked, and a rule cannot merge that; use .filled()")
    if isinstance(value, int | float | list | tuple):
        try:
            value = natural(value, what)
        except SparkflowError:
            value = np.array(value, object)
    array = np.asarray(value) if hasattr(value, "dtype") else decode.objects([value]).reshape(())
    if array.dtype.kind in "US":
        array = array.astype(object)
    if array.dtype.kind in NUMERIC and rule.adds:  # as NumPy's own sum does
        wide = np.int64 if array.dtype.kind == "b" else rule.working_dtype(array.dtype)
        return exact(array, np.dtype(np.float64 if rule.name == "mean" else wide), what).copy()
    return array.copy()  # the function may use its buffer again


def combine(rule: Rule, a: Array, b: Array, what: str) -> Array:
    """Merge two results that may differ in type, as `0` and `0.5` do."""
    if a.shape != b.shape and rule.name != "last":
        raise BadValueError(f"{what} has shape {a.shape} for one block and {b.shape} for another")
    if a.dtype != b.dtype and rule.name != "last":
        common = np.result_type(a, b)
        if common.kind in NUMERIC:
            a, b = exact(a, common, what), exact(b, common, what)
        else:
            a, b = a.astype(common), b.astype(common)
    if rule.function is not None:
        return np.asarray(guarded(rule.function, a[()], b[()]))
    return np.asarray(guarded(rule.combine, a, b, what), object if a.dtype == object else None)


@dataclass(frozen=True)
class BlocksFold:
    """`reduce_blocks`. A state is `{output: (value, rows)}`, where a mean's value is a total.

    The call's function is the user's, with its `Merges`.
    """

    inputs: Inputs
    means: Any  # the outputs that are means: True for all, or their names

    def block(self, call: Call, batch: Any) -> Any:
        usable = self.inputs.usable(batch)
        batch = batch if usable is None else batch.filter(pa.array(usable))
        if not batch.num_rows:
            return None
        with call.running():
            return self.state(call, self.inputs.blocks(batch), batch.num_rows)

    def state(self, call: Call, arguments: list[Any], rows: int) -> dict[str, tuple[Any, int]]:
        """What the function makes of one block."""
        function, merges = call.function
        result = self.inputs.call_block(function, arguments)
        state: dict[str, tuple[Any, int]] = dict.fromkeys(
            result if isinstance(result, Mapping) else (), (None, 0)
        )
        for name, value in merges.outputs(result).items():
            state[name] = np.asarray(value * rows) if self._is_mean(name) else value, rows
        return state

    def _is_mean(self, name: str) -> bool:
        return self.means is True or name in self.means

    def merge(self, call: Call, earlier: Any, later: Any) -> Any:
        merges, merged, again = call.function[1], dict(earlier), None
        for name, (value, rows) in later.items():
            before, counted = earlier.get(name, (None, 0))
            if before is None or value is None:
                merged[name] = (value, rows) if before is None else (before, counted)
            elif merges.of(name).name == "again":
                again = again or self.state(call, self._stacked(merges, earlier, later), 2)
                merged[name] = again[name][0], counted + rows
            else:
                what = f"output {name!r} of {merges.what}"
                merged[name] = combine(merges.of(name), before, value, what), counted + rows
        return merged

    def _stacked(self, merges: Merges, earlier: Any, later: Any) -> list[Any]:
        """Two states as the function's arguments: by the parameter's name, or its column's."""
        stacked = []
        names = [item.parameter for item in self.inputs.parameters]
        for item in self.inputs.parameters:
            only = len(names) == len(earlier) == 1
            found = [
                key
                for key in (item.parameter, item.name, *(earlier if only else ()))
                if key in earlier
            ]
            if not found:
                raise BadValueError(
                    f"merge='again' calls {merges.what} on its own outputs, so it has to return "
                    f"one for each parameter; it takes {names}, and gave {list(earlier)}"
                )
            pair = [state[found[0]][0] for state in (earlier, later)]
            block = np.stack([value for value in pair if value is not None] or [np.zeros(())])
            if item.form == "arrow":
                block = pa.array(block.tolist())
            stacked.append(
                np.ma.array(block)
                if self.inputs.nulls == "mask" and item.form == "numpy"
                else block
            )
        return stacked

    def result(self, state: Any) -> Any:
        results = {}
        for name, (value, rows) in (state or {}).items():
            value = np.array(value / rows if value is not None and self._is_mean(name) else value)
            results[name] = value[()]
        return results
