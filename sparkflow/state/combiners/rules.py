"""The rules that choose or call, and the rule for each `merge=` argument."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, Protocol, runtime_checkable

import numpy as np
import pyarrow as pa

from sparkflow.arrays.arithmetic import Array
from sparkflow.arrays.columns.types import as_fine_as, normal
from sparkflow.arrays.keys.keys import Part
from sparkflow.errors import BadTypeError, BadValueError
from sparkflow.state.combiners.base import Combiner, State, alike, rows_of
from sparkflow.state.combiners.calling import fold, merge_pair, merge_rows
from sparkflow.state.combiners.columns import Columns, RunMerger, StateColumns, Usable
from sparkflow.state.combiners.elementwise import Elementwise
from sparkflow.state.combiners.mean import Mean, ReplicaMean, WriterMean
from sparkflow.state.combiners.plain import PlainCombiner
from sparkflow.state.combiners.rule import ColumnRule, Rule
from sparkflow.state.combiners.tracing import Merge
from sparkflow.state.combiners.ufuncs import Max, Min, NoMerge, Sum


class Last(Elementwise, PlainCombiner):
    """The latest value. It takes an Arrow column of any type, since it only chooses rows."""

    name, _task_writes = "last", ("assign", "insert", "remove")

    def check_table(self, part: Part, what: str) -> None:
        pass

    def merge(self, a: State, b: State, what: str) -> State:
        return b

    merge_outputs = merge

    def merge_runs(self, state: State, starts: Array, what: str) -> State:
        return rows_of(state, np.append(starts[1:], len(state[0])) - 1)

    def needs_order(self) -> bool:
        return True

    def column_types(self, column: pa.Field, name: str) -> StateColumns:
        return self.output_types(pa.field(name, as_fine_as(normal(column.type), [column.type])))

    def summarize_column(
        self, types: StateColumns, column: pa.Array, starts: Array, usable: Usable
    ) -> Columns:
        return types.by_runs(None, [column], starts, types.state, usable())

    def run_merger(self, types: StateColumns) -> RunMerger:
        return lambda state, starts: types.by_runs(None, state, starts, types.state)


class Again(PlainCombiner):
    """The block function, called on its own outputs. It takes them all, so the verb calls it."""

    name = "again"

    def merge_outputs(self, a: State, b: State, what: str) -> None:
        return None

    def run_merger(self, types: StateColumns) -> None:
        return None


@dataclass(frozen=True)
class Function(PlainCombiner):
    """A user's function of two values."""

    function: Merge
    name = "function"

    @property
    def argument(self) -> Merge:
        return self.function

    def merge(self, a: State, b: State, what: str) -> State:
        return [merge_rows(self.function, a[0], b[0], what)]

    def merge_outputs(self, a: State, b: State, what: str) -> State:
        return [merge_pair(self.function, *alike(a[0], b[0], what), what)]

    def fold(self, values: Iterable[Any], what: str) -> Any:
        """Python's values, in order, as one of any type and shape. Nulls are skipped."""
        total = fold(self.function, values, what)
        # The function may fill the same array again when it is next called.
        return total.copy() if isinstance(total, np.ndarray) else total


class UfuncFunction(Elementwise, Function):
    """A user's function that is one of NumPy's, and works element by element."""


@dataclass(frozen=True)
class ObjectMerge(Rule):
    """A `Mergeable`'s function of two objects, which may change the first."""

    function: Merge
    name, _task_writes = "function", ("local", "set_local")

    @property
    def argument(self) -> Merge:
        return self.function

    def merge(self, a: State, b: State, what: str) -> State:
        """Each object of `a` with the same one of `b`."""
        merged = np.fromiter(map(self.function, a[0], b[0]), object, len(a[0]))
        if any(new is None and old is not None for new, old in zip(merged, a[0], strict=True)):
            raise BadTypeError(f"the merge function of {what} returned None; return the result")
        return [merged]


@runtime_checkable
class RuleSource(Protocol):
    """A handle that a reduction takes in place of a rule. It lends its settings and no contents."""

    def _as_rule(self) -> ColumnRule: ...


COLUMN_RULES = (Sum(), Min(), Max(), Mean(), Last())
VARIABLE_RULES = (*COLUMN_RULES, ReplicaMean())
TABLE_RULES = (*COLUMN_RULES, WriterMean())
BLOCK_RULES = (*COLUMN_RULES, Again())


def parse(merge: str | Merge | Combiner | None, rules: tuple[Combiner, ...]) -> Combiner:
    """The rule for a `merge=` argument, which may name one of `rules`."""
    named = {rule.name: rule for rule in rules}
    if merge is None or isinstance(merge, Combiner):
        return merge or NoMerge()
    if isinstance(merge, str) and merge in named:
        return named[merge]
    if isinstance(merge, np.ufunc) and merge.signature is None:
        return UfuncFunction(merge)
    if callable(merge):
        return Function(merge)
    error = BadValueError if isinstance(merge, str) else BadTypeError
    raise error(
        f"merge={merge!r} is not a rule; use one of {tuple(named)}, or a function of (a, b)"
    )


def for_outputs(rule: ColumnRule, what: str) -> Combiner:
    """The same rule, if it can merge what the block function `what` returns."""
    if not isinstance(rule, Combiner):
        raise BadTypeError(
            f"the statistic {rule.name!r} cannot merge the outputs of {what}; pass "
            "{column: statistic} in place of the function, or accumulate into it in a map"
        )
    return rule
