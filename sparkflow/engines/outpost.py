"""What one engine keeps for one resource."""

from __future__ import annotations

import weakref
from typing import TYPE_CHECKING

from sparkflow.context import Parcel
from sparkflow.phase.replica import Binding
from sparkflow.resources.home import Home

if TYPE_CHECKING:
    from sparkflow.engines.base import Engine


class Outpost:
    """Ships each version of a resource once. The resource owns it, so it goes with that."""

    holds_writes = False
    has_files = False

    def __init__(self, engine: Engine, home: Home) -> None:
        self.engine = engine
        self.spec = engine.declaration(home.spec, home.spec.what)
        self._latest: tuple[int, Parcel] | None = None
        self._shipped: weakref.WeakSet[Parcel] = weakref.WeakSet()

    def snapshot(self, home: Home) -> Parcel:
        """The resource's contents as they are now."""
        with home.lock:
            home.current()
            if self._latest is None or self._latest[0] != home.version or home.spec.volatile:
                self._latest = home.version, self.engine.snapshot(home)
                self._shipped.add(self._latest[1])
            return self._latest[1]

    def binding(self, home: Home) -> Binding:
        """How the tasks of a verb called now get their copies."""
        return Binding(self.spec, self.snapshot(home))

    def wrote(self, executor: str, copy: str) -> None:
        """A task wrote to a copy that outlives it."""

    def discard(self) -> None:
        """Partition-scope writes belong to their phases, so there is nothing to forget."""

    def free(self) -> None:
        """Delete every snapshot."""
        self._latest = None
        for parcel in list(self._shipped):
            self.engine.release(parcel)
