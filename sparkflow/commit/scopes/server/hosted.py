"""Global scope, on the driver: what tasks may ask of a resource."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import Any

from sparkflow.commit.scopes.server.messages import Item
from sparkflow.errors import ServerError
from sparkflow.state.copies.driver import DriverCopy
from sparkflow.state.optimizers import PREFIX
from sparkflow.state.protocols import R


class Hosted:
    """A resource as the server uses it: the driver's own copy, so the driver sees each push."""

    def __init__(self, resource: DriverCopy) -> None:
        self._resource, self._layout = resource, resource.spec.layout

    def write(self, name: Item, *args: Item) -> None:
        """Call the value's method of this name, if it is one that writes."""
        self._resource.write(self._method(self._layout.writes, name, args), *args)

    def read(self, name: Item, *args: Any) -> Item:
        """Call the value's method of this name, if it is one that reads."""
        if name == "whole":
            return self._whole(*args)
        read: Callable[..., Item] = self._method(self._layout.served_reads, name, args)
        return self._resource.read(read, *args)

    def _whole(self, known: int | None, with_optimizer: bool, most: int | None) -> Item:
        """The version and frozen value; None if that version is `known`, or over `most` bytes."""
        resource = self._resource
        with resource.lock:
            frozen = resource.current().freeze()
            large = most and sum(array.nbytes for array in frozen.values()) > most
            if resource.version == known or large:
                return None
            wanted = [name for name in frozen if with_optimizer or not name.startswith(PREFIX)]
            return [resource.version, {name: frozen[name].copy() for name in wanted}]

    def _method(
        self, allowed: Iterable[Callable[..., R]], name: Item, args: tuple[Item, ...]
    ) -> Callable[..., R]:
        for method in allowed:
            if method.__name__ == name and self._layout.accepts(method, args):
                return method
        raise ServerError(f"a request for {self._resource.spec.what} is malformed")
