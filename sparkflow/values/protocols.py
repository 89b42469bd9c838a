"""What every kind of state can do, so that one protocol carries variables, tables and objects.

A value is either *whole*, or an *overlay*: changes on top of a whole value that it never
touches. Tasks write to overlays, and `reduce` merges their changes into the driver's whole.
"""

from __future__ import annotations

from typing import Any, ClassVar, Protocol

from sparkflow.values.rules import Rule
from sparkflow.values.store import Store

# What an overlay holds for one cell, as two bits that merge by "or".
ABSENT = 0
FOLDED = 1  # a value to combine with the base's
REMOVED = 2  # the base's value no longer counts
SET = FOLDED | REMOVED


class Merger(Protocol):
    """Combines changes, in any order. It never alters those it is given."""

    def add(self, changes: Any) -> None: ...

    def result(self) -> Any: ...


class Value(Protocol):
    """The contents of one resource."""

    stamp: int  # under the rule "last", the write with the highest stamp wins

    def overlay(self, store: Store) -> Value:
        """An overlay on this value, which keeps its changes in `store`."""

    def changes(self, rows: int) -> Any:
        """What this overlay's writer changed in `rows` input rows, or None."""

    def absorb(self, changes: Any) -> None:
        """Apply changes. After an error the value may be half changed, so use a copy."""

    def copy(self) -> Value:
        """A whole value with the same contents, sharing nothing that can change."""

    def freeze(self) -> dict[str, Any]:
        """This whole value as plain data for `Layout.thaw`, valid until the next write."""


class Layout(Protocol):
    """The types, shapes and merge rule of a resource, without its contents."""

    writes: ClassVar[tuple[str, ...]]  # the methods that change a value
    fixed_size: ClassVar[bool]  # whether merged changes are no larger than one task's

    @property
    def rule(self) -> Rule: ...

    def describe(self) -> dict[str, Any]:
        """What two declarations of one resource have to agree on."""

    def thaw(self, frozen: dict[str, Any]) -> Value:
        """The value that was frozen, working in place on its arrays."""

    def merger(self) -> Merger: ...

    def split(self, changes: Any, shards: int) -> list[Any]:
        """Cut changes so that each cell always falls in the same shard. A shard may be None."""

    def join(self, pieces: list[Any]) -> Any:
        """Put the shards that are not None together again, in order."""
