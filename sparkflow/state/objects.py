"""The contents of a `Mergeable`: any Python object."""

from __future__ import annotations

import copy
import pickle
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np
from pyspark import cloudpickle

from sparkflow.arrays.keys.store import Store
from sparkflow.errors import BadTypeError
from sparkflow.state.combiners.rules import ObjectMerge
from sparkflow.state.protocols import Description, Layout, Value, Write

_UNSET: Any = object()


@dataclass(frozen=True, eq=False)
class ObjectLayout(Layout):
    """A mergeable's functions. Its changes are pickles, so that merging never alters them."""

    undoable: ClassVar[bool] = False
    uneven: ClassVar[bool] = True

    create: Callable[[], Any]
    rule: ObjectMerge
    what: str

    @property
    def writes(self) -> tuple[Write, ...]:
        return ObjectValue.local, ObjectValue.set_local

    def describe(self) -> Description:
        return {"merge rule": self.rule}

    def thaw(self, frozen: dict[str, bytes]) -> ObjectValue:
        return ObjectValue(self, pickled=frozen["pickle"])

    def merger(self) -> ObjectValue:
        return ObjectValue(self)

    def merge(self, a: Any, b: Any) -> Any:
        """The user's merge, which may change `a`."""
        pair = np.fromiter((a, b), object, 2)
        return self.rule.merge([pair[:1]], [pair[1:]], self.what)[0][0]

    def dumps(self, item: Any) -> bytes:
        """An object's pickle."""
        try:
            dumps: Any = cloudpickle.dumps
            return bytes(dumps(item))
        except Exception as error:
            raise BadTypeError(f"the value of {self.what} cannot be pickled: {error}") from error


class ObjectValue(Value):
    """One object. A snapshot is only unpickled if a task reads it. It is its own `Merger`."""

    def __init__(
        self, layout: ObjectLayout, base: ObjectValue | None = None, pickled: bytes | None = None
    ) -> None:
        self.layout, self.base, self.stamp = layout, base, 0
        self._pickled, self._object = pickled, _UNSET

    def local(self) -> Any:
        """The object that writers change."""
        if self._object is _UNSET:
            self._object = (
                self.layout.create() if self._pickled is None else pickle.loads(self._pickled)
            )
        return self._object

    def set_local(self, item: Any) -> None:
        self._object = item

    def snapshot(self) -> Any:
        """A copy of the whole value."""
        own = copy.deepcopy(self.local())
        return own if self.base is None else self.layout.merge(self.base.snapshot(), own)

    def overlay(self, store: Store) -> ObjectValue:
        return ObjectValue(self.layout, self)

    def changes(self, rows: int) -> bytes | None:
        return None if self._object is _UNSET else self.layout.dumps(self._object)

    def absorb(self, changes: bytes) -> None:
        self._object = self.layout.merge(self.local(), pickle.loads(changes))

    add = absorb

    def result(self) -> bytes | None:
        return self.changes(0)

    def copy(self) -> ObjectValue:
        whole = ObjectValue(self.layout)
        whole.set_local(self.snapshot())
        return whole

    def freeze(self) -> dict[str, bytes]:
        return {"pickle": self.layout.dumps(self.local())}
