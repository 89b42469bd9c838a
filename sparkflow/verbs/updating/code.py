"""The named digests by which an update tells whether its rows would be made in the same way.

They are taken from the pickles and the snapshots that the tasks get, so nothing that the driver has
changed since a map was called is mistaken for what that map runs.
"""

from __future__ import annotations

import functools
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from sparkflow.commit.scopes.partition.task import SnapshotBinding
from sparkflow.engines.private.broadcasts import broadcast_path
from sparkflow.resources.checkpoint.contents import contents, declaration
from sparkflow.state.copies.access import ShippedData
from sparkflow.state.copies.driver import DriverCopy
from sparkflow.state.stack import users_frame
from sparkflow.tasks.functions.digests import inert
from sparkflow.tasks.functions.digests.values import Node
from sparkflow.tasks.functions.digests.walk import Findings, Walk
from sparkflow.verbs.origins import Replay

_PICKLE_HEADS = (b"\x80\x04", b"\x80\x05")


def code_of(replays: list[Replay], state: Mapping[str, DriverCopy]) -> dict[str, str]:
    """The digests of a chain of maps, first map first, by the names that an error gives them."""
    held: dict[object, _Held] = {}  # maps that got the same snapshot share one
    functions = [_function(replay, held) for replay in replays]
    written = set[str]().union(*(replay.writes for replay in replays))
    caller = users_frame()[1].f_globals
    package = str(caller.get("__package__") or caller.get("__name__")).partition(".")[0]
    findings = Findings(packages={package})
    while True:
        walk = _Walk(findings, state, written)
        walk.note("the chain of maps", *map(walk.callable, functions))
        for keyword in sorted(state):
            walk.state(keyword)
        walk.finish()
        walk.variable = "a library"  # only its globals can hold a resource that was not yet met
        walk.digest(list(held.values()))
        parts = walk.parts()
        if walk.is_settled():
            return parts


@dataclass
class _Held:
    """A resource, and the snapshot of it that a map's tasks get, if they get one."""

    resource: DriverCopy
    snapshot: ShippedData | None = None

    @functools.cached_property
    def contents(self) -> Any:
        resource, layout = self.resource, self.resource.spec.layout
        if self.snapshot is not None:
            resource.require_alive()
            return contents(layout, self.snapshot.open())
        with resource.lock:  # tasks read it from the driver, as it is when they run
            return contents(layout, resource.current().freeze())


def _function(replay: Replay, known: dict[object, _Held]) -> Any:
    shipped, held = replay.task.bound.code.shipped, []
    for resource, binding in zip(replay.resources, replay.task.bound.bindings, strict=True):
        snapshot = binding.snapshot if isinstance(binding, SnapshotBinding) else None
        held.append(known.setdefault((resource, snapshot), _Held(resource, snapshot)))
    return inert.read(bytes(shipped.open()), held, map(_broadcast, shipped.broadcasts))


def _broadcast(broadcast: Any) -> list[Any]:
    """Its file has what the tasks get, while the driver may have changed its own `value`."""
    with open(broadcast_path(broadcast), "rb") as file:
        is_plain = file.peek(2)[:2] in _PICKLE_HEADS  # which it is not if Spark encrypts
        return ["broadcast", inert.read(file) if is_plain else broadcast.value]


class _Walk(Walk):
    """Gives resources their parts."""

    def __init__(
        self, findings: Findings, state: Mapping[str, DriverCopy], written: set[str]
    ) -> None:
        super().__init__(findings)
        self._state, self._written = state, written

    def state(self, keyword: str) -> None:
        """A resource of the write holds the last commit's totals, which are no part of the code."""
        resource = self._state[keyword]
        self._declared(resource, repr(keyword), "")
        initial = resource.initial
        start = None if initial is None else contents(resource.spec.layout, initial.freeze())
        self.note(f"the starting value of {keyword!r}", self.digest(start))

    def reference(self, item: Any) -> str | Node | None:
        held = _Held(item) if issubclass(type(item), DriverCopy) else item
        if type(held) is not _Held:
            return super().reference(item)
        for keyword, resource in self._state.items():
            if resource is held.resource:
                return f"the state {keyword!r}"
        spec = held.resource.spec
        # An unnamed resource's own label has a line number in it.
        name = f"{spec.kind} {spec.name!r}" if spec.name else f"the {spec.kind} in {self.variable}"
        return self.once(item, name, functools.partial(self._read, held, name))

    def _read(self, held: _Held, name: str, label: str) -> None:
        spec = held.resource.spec
        self._declared(held.resource, name, label)
        if spec.scope == "partition" or spec.id not in self._written:
            text = self.digest(held.contents, self.blind_levels("value"))  # a Mergeable's
            self.note(f"the contents of {name}", label, text)

    def _declared(self, resource: DriverCopy, name: str, label: str) -> None:
        self.note(f"the declaration of {name}", label, self.digest(declaration(resource.spec)))
        if callable(merge := resource.spec.layout.rule.argument):
            self.note(f"the merge function of {name}", label, self.digest(merge))
