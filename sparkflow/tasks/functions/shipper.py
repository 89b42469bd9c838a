"""Getting functions and data from the driver to an engine's tasks."""

from __future__ import annotations

import weakref
from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any

from sparkflow.state.copies.access import ShippedData
from sparkflow.state.copies.driver import DriverCopy


class Shipper(ABC):
    """Each back end has one. Threads may share it."""

    @abstractmethod
    def ship(self, data: Any, what: str = "a function's data") -> ShippedData:
        """Plain data, ready for any number of tasks."""

    @abstractmethod
    def snapshot(self, resource: DriverCopy) -> ShippedData:
        """A resource's contents as they are now. The caller holds its lock."""

    @abstractmethod
    def code(
        self, item: Any, what: str | None = None, beside: Any = None
    ) -> tuple[Any, list[DriverCopy]]:
        """Users' code as `Bound` takes it, and the resources that it holds.

        It gets the very classes that other code `beside` it gets.
        """

    @abstractmethod
    def declaration(self, item: Any, what: str) -> ShippedData:
        """A spec or layouts, which may hold users' merge functions."""

    def watched(self, data: Any) -> tuple[ShippedData, Callable[[bool], bool]]:
        """`ship`, and a function that tells whether any frame still holds what was shipped.

        It may say so of a frame that is garbage, unless it is told to collect the garbage first.
        """
        shipped = self.ship(data)
        reference = weakref.ref(shipped)
        return shipped, lambda collect: reference() is not None

    def shipped_bytes(self) -> int:
        """The size of the snapshots that executors keep in files."""
        return 0

    def release(self, shipped: ShippedData) -> None:  # noqa: B027
        """Delete shipped data now, everywhere."""
