"""What any merge rule can do, whatever form its state has."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any, ClassVar

import pyarrow as pa

from sparkflow.arrays.arithmetic import Array
from sparkflow.state.combiners.columns import Columns, RunMerger, StateColumns, Usable
from sparkflow.state.combiners.tracing import Merge


@dataclass(frozen=True)
class Rule:
    """What a resource of any kind asks of its rule. A rule holds no data.

    Here and in the subclasses, `what` names the subject of an error.
    """

    name: ClassVar[str]
    _task_writes: ClassVar[tuple[str, ...]] = ("accumulate",)

    @property
    def argument(self) -> str | Merge | None:
        """The `merge=` argument that gives this rule."""
        return self.name

    @property
    def stored(self) -> str | None:
        """The rule's name in a checkpoint."""
        return self.name

    def reads(self, stored: object) -> bool:
        """Whether it can go on from a state that was saved under the rule with this name."""
        return stored == self.stored

    def permitted(
        self, writes: Iterable[Callable[..., object]]
    ) -> tuple[Callable[..., object], ...]:
        """Those of a value's methods that a task may call in partition scope."""
        return tuple(write for write in writes if write.__name__ in self._task_writes)

    def refusal(self, writes: Iterable[Callable[..., object]]) -> str:
        """Why a task may not call the rest of those methods."""
        own = [write.__name__ for write in writes]
        allowed = [name for name in self._task_writes if name in own]
        return f"merge={self.argument!r} allows only {', '.join(allowed)}"

    def weight(self, rows: int) -> int:
        """What a task that read this many rows counts for in a merge, whatever it wrote."""
        return 0

    def needs_order(self) -> bool:
        """Whether a later value replaces an earlier one.

        A reduction then merges its partitions in order, and a resource stamps its writes.
        """
        return False

    def depends_on_partitions(self) -> bool:
        """Whether the result changes with how the rows were dealt to the tasks."""
        return self.needs_order()


class ColumnRule(Rule):
    """A rule that can reduce a column of a frame. It holds the states as Arrow columns."""

    def at(self, *place: int) -> ColumnRule:
        """The rule for the block at some place, which matters if it draws random numbers."""
        return self

    def column_types(self, column: pa.Field, name: str) -> StateColumns:
        """The types for merging an input column into the output `name`. Raises if it cannot."""
        raise NotImplementedError

    def summarize_column(
        self, types: StateColumns, column: pa.Array, starts: Array, usable: Usable
    ) -> Columns:
        """The state of each run of an input column."""
        raise NotImplementedError

    def run_merger(self, types: StateColumns) -> RunMerger | None:
        """What merges each run of states. None leaves the merging to the block function."""
        raise NotImplementedError

    def finish_column(self, types: StateColumns, state: Columns) -> pa.Array:
        """The result of each row, as `aggregate` gives it."""
        raise NotImplementedError

    def finish_one(self, types: StateColumns, state: Columns | None) -> Any:
        """The result of a state of one row, as `reduce_blocks` gives it. None is no input."""
        raise NotImplementedError
