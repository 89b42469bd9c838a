"""What every kind of state can do, so that one protocol carries variables, tables and objects.

A value is either *whole*, or an *overlay*: changes on top of a whole value that it never
touches. Tasks write to overlays, and `reduce` merges their changes into the driver's whole.

A kind of resource subclasses `Layout` and `Value`. It defines their abstract methods, and overrides
another only where the default does not suit it.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, ClassVar, Concatenate, ParamSpec, Protocol, TypeAlias, TypeVar

from numpy.typing import ArrayLike, DTypeLike

from sparkflow.arrays.keys.store import Store
from sparkflow.errors import BadTypeError
from sparkflow.files.datasets import Dataset, Saved
from sparkflow.files.manifest import Fields
from sparkflow.state.buffers import Buffer
from sparkflow.state.combiners.rule import Rule
from sparkflow.state.numeric import Numeric

# What an overlay holds for one cell, as two bits that merge by "or".
ABSENT = 0
MERGED = 1  # a value to combine with the base's
REMOVED = 2  # the base's value no longer counts
SET = MERGED | REMOVED

V = TypeVar("V", bound="Value")
P = ParamSpec("P")
R = TypeVar("R")
Method: TypeAlias = Callable[Concatenate[V, P], R]  # of a class of value: `TableValue.insert`
Write: TypeAlias = Callable[..., object]  # such a method that changes the value

KeysLike: TypeAlias = "ArrayLike | Iterable[KeysLike] | None"  # one key or a batch, unchecked
KeyDType: TypeAlias = "DTypeLike | Sequence[DTypeLike]"  # several for a composite key
Scalar: TypeAlias = bool | int | float | str | bytes | None
Aspect: TypeAlias = str | tuple[int, ...] | Rule
Description: TypeAlias = dict[str, Aspect]
Capture: TypeAlias = tuple[Fields, dict[str, Dataset]]  # a resource or its changes, to be stored


class Merger(Protocol):
    """Combines changes, in any order. It never alters those it is given."""

    def add(self, changes: Any) -> None: ...

    def result(self) -> Any: ...


class Value(ABC):
    """The contents of one resource."""

    stamp: int = 0  # under the rule "last", the write with the highest stamp wins

    @abstractmethod
    def overlay(self, store: Store) -> Value:
        """An overlay on this value, which keeps its changes in `store`."""

    @abstractmethod
    def changes(self, rows: int) -> Any:
        """What this overlay's writer changed in `rows` input rows, or None."""

    @abstractmethod
    def absorb(self, changes: Any, /) -> None:
        """Apply changes. After an error the value may be half changed, so use a copy."""

    @abstractmethod
    def copy(self) -> Value:
        """A whole value with the same contents, sharing nothing that can change."""

    @abstractmethod
    def freeze(self) -> dict[str, Any]:
        """This whole value as plain data for `Layout.thaw`, valid until the next write."""

    @property
    def nbytes(self) -> int:
        """The size of what it holds, or 0 if that is not known."""
        return 0

    def draft(self) -> Value:
        """A value that starts as this overlay, and can be written without changing it.

        A call whose writes are held back reads them from there.
        """
        return self.overlay(Store())

    def successor(
        self, changes: Sequence[Any], is_lent: Callable[[], bool]
    ) -> tuple[Value, Callable[[], None]]:
        """The value in which `reduce` absorbs these changes, and a function that goes back.

        It may work on this value's arrays, unless `is_lent()`. The function then restores them.
        """
        return self.copy(), lambda: None

    # Only a kind whose handle offers the feature in question defines the rest.

    def count_rows(self, rows: int) -> None:
        """Add a task's rows to an overlay that outlives it: its weight under "replica_mean"."""
        raise NotImplementedError

    def under(self, layout: Any) -> Value:
        """A value on the same arrays, under a layout that has another optimizer.

        The optimizer's state is kept if it is of the same kind, and else starts from zeros.
        """
        raise NotImplementedError

    def contents(self) -> list[Any]:
        """All that a resource that never changes holds, as data to take a digest of."""
        raise NotImplementedError

    def has_contents_of(self, other: Any) -> bool:
        """Whether a second declaration of a resource that never changes holds the same."""
        raise NotImplementedError

    @property
    def edition(self) -> int:
        """What tells apart the contents that restores gave to a resource that is never written."""
        return 0


class Layout(ABC):
    """The types, shapes and merge rule of a resource, without its contents."""

    fixed_size: ClassVar[bool] = False  # whether merged changes are no larger than one task's
    undoable: ClassVar[bool] = True  # whether every change goes through a handle, to be held back
    uneven: ClassVar[bool] = False  # whether `split` may leave changes of any size in one shard
    # Whether changes that come in shards stay so, in a `Spool`. They then have to have a length.
    spooled: ClassVar[bool] = False
    read_anywhere: ClassVar[bool] = True  # whether workers may read and merge its stored changes

    rule: Rule
    what: str  # how messages call the resource

    @property
    @abstractmethod
    def writes(self) -> tuple[Write, ...]:
        """The methods that change a value."""

    @abstractmethod
    def describe(self) -> Description:
        """What two declarations of one resource have to agree on."""

    @abstractmethod
    def thaw(self, frozen: dict[str, Any]) -> Value:
        """The value that was frozen, working in place on its arrays."""

    @abstractmethod
    def merger(self) -> Merger:
        """A merger that has had no changes yet."""

    def split(self, changes: Any, shards: int) -> Sequence[Any]:
        """Cut changes so that each cell always falls in the same shard. A shard may be None."""
        return [changes, *[None] * (shards - 1)]

    def join(self, pieces: list[Any]) -> Any:
        """Put together the shards of `split` that are not None, unless they are `spooled`."""
        (whole,) = pieces
        return whole

    def steps(self, changes: Any) -> Iterable[Any]:
        """The parts in which `reduce` absorbs changes. A spool gives its shards when iterated."""
        return [changes]

    def buffer(self) -> Buffer:
        """The buffer for the single writes that a task may make in partition scope."""
        return Buffer()

    def checked(self, method: Write, arguments: Sequence[Any]) -> Sequence[Any]:
        """The arguments of a write that is applied later. Raise now if it is sure to fail then.

        By default the handle has checked them.
        """
        return arguments

    def numeric(self, options: Mapping[str, Any]) -> Numeric | None:
        """What compiled rows see of a resource with these `Spec.options`, if they can use it."""
        return None

    # A saved piece stores what tasks changed, under a rule that does not depend on the partitions.

    def rounds_totals(self) -> bool:
        """Whether a whole value has fewer digits than changes, so that each `absorb` loses some."""
        return False

    def changes_form(self) -> Fields:
        """What stored changes and the resource have to agree on, beside the rule and columns."""
        return {}

    def capture_changes(self, changes: Any) -> Capture:
        """Changes in a form that every later release reads."""
        raise BadTypeError(f"the changes to {self.what} cannot be stored")

    def read_changes(self, saved: Saved) -> Any:
        """The changes that were stored so. Raises ValueError unless they fit."""
        raise BadTypeError(f"the changes to {self.what} cannot be stored")

    # The rest matter only to a kind whose handle offers executor scope or global scope.

    @property
    def overwrites(self) -> tuple[Write, ...]:
        """The writes on the driver that also discard what the executors' copies hold."""
        return ()

    @property
    def served_reads(self) -> tuple[Callable[..., Any], ...]:
        """The methods of a value that a task may have the parameter server call, to read it."""
        return ()

    @property
    def pulled_reads(self) -> tuple[Callable[..., Any], ...]:
        """The methods for which a task pulls the whole value, and which it then calls itself."""
        return ()

    def sendable(self, method: Callable[..., Any], arguments: Sequence[Any]) -> Sequence[Any]:
        """The arguments of a read or a write, in a form that a message to the server can hold."""
        return arguments

    def accepts(self, method: Callable[..., Any], arguments: Sequence[Any]) -> bool:
        """Whether the server may pass arguments from a message to a method, as they are."""
        return False
