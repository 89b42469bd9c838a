"""The task bodies of `reduce_rows` and `reduce_blocks`. Results are task output, so Spark
itself counts each partition once."""

from __future__ import annotations

import copy
import reprlib
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any, Generic, Protocol, TypeAlias, TypeVar

import numpy as np
import pyarrow as pa

from sparkflow.arrays.arithmetic import Array
from sparkflow.arrays.columns import decode
from sparkflow.arrays.columns.batches import in_blocks
from sparkflow.arrays.keys.casting import natural
from sparkflow.errors import BadTypeError, BadValueError, SparkflowError
from sparkflow.files.cache.packing import pack, unpack
from sparkflow.state.combiners.base import Combiner, State
from sparkflow.state.combiners.rule import ColumnRule
from sparkflow.state.combiners.rules import Function
from sparkflow.tasks.functions import masking
from sparkflow.tasks.functions.binding import Bound, Call, Mode
from sparkflow.tasks.functions.faults import guarded
from sparkflow.tasks.functions.inputs import Block, Inputs
from sparkflow.tasks.functions.site import Records, TaskSite

_S = TypeVar("_S")
_R_co = TypeVar("_R_co", covariant=True)
_Rule_co = TypeVar("_Rule_co", bound=ColumnRule, covariant=True)

States: TypeAlias = dict[str, State | None]  # of each output, as one group; None for a null


class Reduction(Protocol[_S, _R_co]):
    """A reduction. A state is what some rows came to; None stands for no rows."""

    def block(self, call: Call, batch: pa.RecordBatch) -> _S | None: ...

    def merge(self, call: Call, earlier: _S, later: _S) -> _S: ...

    def result(self, call: Call, state: _S | None) -> _R_co: ...


@dataclass(frozen=True)
class ReductionTask:
    """Runs a reduction over partitions, and then over the states that those gave, in order."""

    bound: Bound
    reduction: Reduction[Any, Any]
    ordered: bool  # whether states have to merge in the order of their partitions
    most_states: int | None = None  # that the driver should get, where they are large

    def partition(self, batches: Iterable[pa.RecordBatch], site: TaskSite) -> Records:
        """Yield the state of one partition, unless it has none."""
        with self.bound.open(site, Mode.READ) as call:
            states = (self.reduction.block(call, batch) for batch in in_blocks(batches, None))
            state = self.merged(call, states)
        if state is not None:
            yield site.index, pack((site.index, state))

    def combine(self, payloads: Iterable[bytes | bytearray], site: TaskSite) -> Records:
        """Yield one state for those of neighbouring partitions, which come in order."""
        first: list[int] = []

        def states() -> Iterator[Any]:
            for payload in payloads:
                index, state = unpack(payload)
                first[:] = first or [index]
                yield copy.deepcopy(state)  # a merge may change its first argument

        with self.bound.open(site, Mode.READ) as call:
            state = self.merged(call, states())
        if state is not None:
            yield first[0], pack((first[0], state))

    def merged(self, call: Call, states: Iterable[Any]) -> Any:
        """One state from several."""
        total = None
        for state in states:
            if state is not None:
                with call.running():
                    total = state if total is None else self.reduction.merge(call, total, state)
        return total


@dataclass(frozen=True)
class RowsReduction:
    """`reduce_rows`. The call's function is a list of binary functions, one per input."""

    inputs: Inputs

    def block(self, call: Call, batch: pa.RecordBatch) -> list[Any]:
        with call.running():
            return self._folded(call, self.inputs.rows(batch))

    def merge(self, call: Call, earlier: list[Any], later: list[Any]) -> list[Any]:
        return self._folded(call, zip(earlier, later, strict=True))

    def _folded(self, call: Call, columns: Iterable[Iterable[Any]]) -> list[Any]:
        return [
            guarded(Function(function).fold, values, "a function of reduce_rows")
            for function, values in zip(call.function, columns, strict=True)
        ]

    def result(self, call: Call, state: list[Any] | None) -> list[Any]:
        return state or [None] * len(self.inputs.parameters)


@dataclass(frozen=True)
class Merges(Generic[_Rule_co]):
    """The rule of each output of a block function. `rules` is one for all, or a dict."""

    what: str
    rules: _Rule_co | dict[str, _Rule_co]

    def needs_order(self) -> bool:
        """Whether any output depends on the order of the blocks."""
        rules = self.rules.values() if isinstance(self.rules, dict) else [self.rules]
        return any(rule.needs_order() for rule in rules)

    def of(self, name: str) -> _Rule_co:
        """One output's rule."""
        if not isinstance(self.rules, dict):
            return self.rules
        if name not in self.rules:
            raise masking.naming([name], f"merge has no rule for output {name!r} of {self.what}")
        return self.rules[name]

    def outputs(self, result: Any) -> dict[str, Array | None]:
        """Check what the function returned for a block. A null output is None."""
        if result is None:
            return {}
        if not isinstance(result, Mapping):
            raise BadTypeError(
                f"{self.what} returned {reprlib.repr(result)}; return {{name: value}}"
            )
        for name in result:
            self.of(name)
        return {n: _as_array(value, f"output {n!r} of {self.what}") for n, value in result.items()}


def _as_array(value: Any, what: str) -> Array | None:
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
    # A copy, since the function may use its buffer again.
    return array.astype(object) if array.dtype.kind in "US" else array.copy()


@dataclass(frozen=True)
class BlocksReduction:
    """`reduce_blocks`. The call's function is the user's, with its `Merges`."""

    inputs: Inputs

    def block(self, call: Call, batch: pa.RecordBatch) -> States | None:
        batch, _ = self.inputs.taken(batch)
        if not batch.num_rows:
            return None
        with call.running():
            return self._states(call, self.inputs.blocks(batch), batch.num_rows)

    def outputs(self, call: Call, arguments: list[Block]) -> dict[str, Array | None]:
        """What the function makes of one block."""
        merges: Merges[Combiner] = call.function[1]
        return merges.outputs(self.inputs.call_block(call.function[0], arguments))

    def _states(self, call: Call, arguments: list[Block], rows: int) -> States:
        merges: Merges[Combiner] = call.function[1]
        return {
            name: None if value is None else guarded(merges.of(name).lift, value[None], rows)
            for name, value in self.outputs(call, arguments).items()
        }

    def merge(self, call: Call, earlier: States, later: States) -> States:
        merges, merged, again = call.function[1], dict(earlier), None
        for name, state in later.items():
            before, rule = earlier.get(name), merges.of(name)
            if before is None or state is None:
                merged[name] = before or state
                continue
            what = f"output {name!r} of {merges.what}"
            merged[name] = guarded(rule.merge_outputs, before, state, what)
            if merged[name] is None:
                again = again or self._states(call, self._stacked(merges, earlier, later), 2)
                merged[name] = again[name]
        return merged

    def _stacked(self, merges: Merges[Combiner], earlier: States, later: States) -> list[Block]:
        """Two states as the function's arguments: by the parameter's name, or its column's."""
        stacked: list[Block] = []
        names = [item.parameter for item in self.inputs.parameters]
        only = list(earlier) if len(names) == len(earlier) == 1 else []
        for item in self.inputs.parameters:
            found = [key for key in (item.parameter, item.name, *only) if key in earlier]
            if not found:
                raise BadValueError(
                    f"merge='again' calls {merges.what} on its own outputs, so it has to return "
                    f"one for each parameter; it takes {names}, and gave {list(earlier)}"
                )
            pair = [state.get(found[0]) for state in (earlier, later)]
            values = [merges.of(found[0]).finish(state) for state in pair if state]
            block = np.concatenate(values or [np.zeros(1)])
            if self.inputs.nulls == "mask" and item.form == "numpy":
                block = np.ma.array(block)
            stacked.append(pa.array(block.tolist()) if item.form == "arrow" else block)
        return stacked

    def result(self, call: Call, state: States | None) -> dict[str, Any]:
        return {
            name: held and np.array(call.function[1].of(name).finish(held)[0, ...])[()]
            for name, held in (state or {}).items()
        }
