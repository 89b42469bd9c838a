"""A variable as the rest of the library sees it: its `Layout`."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

from sparkflow.arrays.arithmetic import Array
from sparkflow.arrays.keys.casting import exact
from sparkflow.arrays.keys.store import Store
from sparkflow.files.datasets import Dataset, Saved
from sparkflow.files.manifest import Fields
from sparkflow.state.buffers import Buffer
from sparkflow.state.numeric import Numeric
from sparkflow.state.protocols import MERGED, Capture, Layout, Merger, Write
from sparkflow.state.variable.buffers import ScalarBuffer, ScatterBuffer
from sparkflow.state.variable.changes import LatestMerger, VariableChanges, VariableMerger
from sparkflow.state.variable.schema import VariableSchema
from sparkflow.state.variable.totals import SummedVariable
from sparkflow.state.variable.value import VariableValue


@dataclass(frozen=True)
class VariableLayout(VariableSchema, Layout):
    """Makes, merges and splits the contents of variables with a schema."""

    fixed_size: ClassVar[bool] = True

    @property
    def writes(self) -> tuple[Write, ...]:
        v = VariableValue
        return v.assign, v.assign_add, v.scatter_add, v.accumulate, v.apply_gradient

    def create(self, initial: Array) -> VariableValue:
        """A whole value that starts at `initial`."""
        value = self.thaw({})
        value.assign(initial)
        return value

    def thaw(self, frozen: dict[str, Array]) -> VariableValue:
        kind = SummedVariable if self.rule.state_is_total() else VariableValue
        return kind(self, Store(dict(frozen)))

    def merger(self) -> Merger:
        return LatestMerger() if self.rule.needs_order() else VariableMerger(self.rule, self.what)

    def split(self, changes: VariableChanges, shards: int) -> Sequence[VariableChanges | None]:
        return changes.split(self.rule, shards)

    def join(self, pieces: list[VariableChanges]) -> VariableChanges:
        return VariableChanges.join(pieces)

    def buffer(self) -> Buffer:
        v, permitted = VariableValue, self.rule.permitted
        if not self.shape and permitted([v.accumulate]):
            return ScalarBuffer(self, permitted([v.accumulate, v.assign_add]))
        if len(self.shape) == 1 and permitted([v.scatter_add]):
            return ScatterBuffer(self, (v.scatter_add,))
        return Buffer()

    def checked(self, method: Write, arguments: Sequence[Any]) -> Sequence[Any]:
        if method is VariableValue.apply_gradient:
            return self.parse_gradient(*arguments)
        if method is VariableValue.assign:
            return [exact(self.parse(*arguments), self.dtype, self.what)]
        if method is VariableValue.accumulate:
            return [self.parse_batch(*arguments)]
        self.require_numbers()
        if method is VariableValue.scatter_add:
            return self.parse_rows(*arguments)
        return [self.parse(*arguments)]

    def numeric(self, options: Mapping[str, Any]) -> Numeric:
        def arguments(method: Write, rows: Array | None, values: Array) -> list[Array]:
            return [values] if rows is None else [rows, values]

        integers = self.rule.number_range(self.dtype)
        return Numeric(self.dtype, self.shape, integers, VariableValue.snapshot, arguments)

    def rounds_totals(self) -> bool:
        return self.rule.rounds_totals(self.dtype)

    def changes_form(self) -> Fields:
        return {"shape": list(self.shape)}

    def capture_changes(self, changes: VariableChanges) -> Capture:
        if changes.mark != MERGED or changes.optimizer is not None:
            return super().capture_changes(changes)  # which refuses an assignment or a step
        return {}, dict(zip(self.columns, map(Dataset.of_array, changes.state), strict=True))

    def read_changes(self, saved: Saved) -> VariableChanges:
        state = [saved.array(n, dtype, (1, *shape)) for n, (dtype, shape) in self.columns.items()]
        self.rule.check_published(state, str(saved))
        return VariableChanges(state, MERGED, rows=1, stamp=0)

    @property
    def overwrites(self) -> tuple[Write, ...]:
        return (VariableValue.assign,)

    @property
    def served_reads(self) -> tuple[Callable[..., Any], ...]:
        return (VariableValue.take,)

    @property
    def pulled_reads(self) -> tuple[Callable[..., Any], ...]:
        return (VariableValue.snapshot,)

    def sendable(self, method: Callable[..., Any], arguments: Sequence[Any]) -> Sequence[Array]:
        if method is VariableValue.take:
            return (self.parse_indices(*arguments),)
        if method is VariableValue.scatter_add:
            return self.parse_indices(arguments[0]), self.numbers_as_given(arguments[1])
        if method is VariableValue.apply_gradient and arguments[1] is not None:
            return self.numbers_as_given(arguments[0]), self.parse_indices(arguments[1])
        return (self.numbers_as_given(arguments[0]),)

    def accepts(self, method: Callable[..., Any], arguments: Sequence[Any]) -> bool:
        return True  # each method of the value checks its own arguments
