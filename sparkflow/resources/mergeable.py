"""`Mergeable`."""

from __future__ import annotations

from collections.abc import Callable
from typing import Generic, TypeVar

from sparkflow.errors import BadTypeError
from sparkflow.resources.handle import Handle, OwnedCopy, label
from sparkflow.state.combiners.rules import ObjectMerge
from sparkflow.state.copies.access import Spec
from sparkflow.state.objects import ObjectLayout, ObjectValue

T = TypeVar("T")


class Mergeable(Handle, Generic[T]):
    """Any Python object that can be pickled and merged: a set, a sketch, a top-k.

    `create()` gives the identity of `merge`. `merge(a, b)` is associative and commutative, may
    change `a`, and returns the result. Each task changes its own `local`, and `sf.reduce` merges
    those so that every row counts once. It is private to its session.

    >>> seen = sf.Mergeable(set, set.union)
    >>> sorted(sf.reduce(seen, sf.map_rows(lambda x: seen.local.add(x), pa.table({"x": [2, 1]}))))
    [1, 2]
    """

    def __init__(
        self, create: Callable[[], T], merge: Callable[[T, T], T], *, name: str | None = None
    ) -> None:
        what = label("Mergeable", name)
        if not (callable(create) and callable(merge)):
            raise BadTypeError(f"{what} needs two functions, create() and merge(a, b)")
        layout = ObjectLayout(create, ObjectMerge(merge), what)
        spec = Spec("Mergeable", name, what, layout, volatile=True)
        resource = OwnedCopy(spec, ObjectValue(layout))
        resource.initial, resource.checkpointed = ObjectValue(layout), False
        self._declare(resource)

    @property
    def local(self) -> T:
        """The object to change: in a task its own, from `create()`; elsewhere the value itself.

        Threads that share it have to take turns, unless the object is itself thread-safe.
        """
        return self._writer().write(ObjectValue.local)  # type: ignore[return-value]

    @local.setter
    def local(self, item: T) -> None:
        self._writer().write(ObjectValue.set_local, item)

    @property
    def value(self) -> T:
        """A copy of the merged object."""
        return self._reader().read(ObjectValue.snapshot)  # type: ignore[no-any-return]

    def reset(self, *, forget_batch_id: bool = False) -> None:
        """Go back to `create()`.

        The batch ids that `sf.reduce` applied are kept, unless `forget_batch_id`.
        """
        self._writer().reset(forget_batch_id)
