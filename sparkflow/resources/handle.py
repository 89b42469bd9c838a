"""What all handles share."""

from __future__ import annotations

import operator
from typing import Any, TypeVar

from sparkflow import context, display
from sparkflow.errors import BadTypeError, BadValueError
from sparkflow.resources.access import Access, Spec
from sparkflow.resources.buffers import FULL
from sparkflow.resources.home import Home

SCOPES = ("partition", "executor", "global")

KINDS: dict[str, type[Resource]] = {}  # by `Spec.kind`

Handle = TypeVar("Handle", bound="Resource")


class Resource:
    """A small, thread-safe handle. Which copy it reaches depends on where it is used."""

    _access: Access

    def __init_subclass__(cls) -> None:
        if cls.__module__.startswith("sparkflow."):
            KINDS[cls.__name__] = cls

    def _declare(self, home: Home, *, shared: bool = False, strict: bool = False) -> None:
        """Hand the new resource to the session, or attach to the one that has its name."""
        held = home if home.scratch else context.runtime.declare(home, shared=shared, strict=strict)
        for option in ("optimizer", "staleness"):
            have, want = held.spec.options.get(option), home.spec.options.get(option)
            if have != want:
                raise BadValueError(
                    f"{held.spec.what} exists with {option}={have}, and is now declared with "
                    f"{want}; use another name, or session.drop({held.spec.name!r}) first"
                )
        self._access = held

    @property
    def name(self) -> str | None:
        """The `shared_name` or `name` that it was declared with."""
        return self._access.spec.name

    @property
    def device(self) -> str:
        """Where this code's copy is: `"driver"`, `"executor:<id>"` or `"server"`."""
        task = context.current_task()
        own = task and task.access(self._access.spec.id)
        return (own or self._access).device

    def _reader(self) -> Access:
        access = self._access
        return access.route() if access.routed else access

    def _writer(self) -> Access:
        access = self._access
        return access.route(writing=True) if access.routed else access

    def _buffered(self, method: str, key: Any, value: Any) -> bool:
        """Offer one row's write to the buffer."""
        access = self._access
        if access.routed:
            access = access.route(writing=True)
        buffer = access.buffer
        if method in buffer.methods and buffer.offer(key, value):
            if len(buffer.pending) >= FULL:
                access.flush()
            return True
        return False

    def _summary(self) -> dict[str, Any]:
        """The declaration, and the size where that takes no reading of the contents."""
        access = self._access
        summary = {
            name: getattr(part, "argument", part) for name, part in access.spec.describe().items()
        }
        if isinstance(access, Home):
            summary["bytes"] = access.nbytes if access.alive else "freed"
        return {name: part for name, part in summary.items() if name != "kind" and part is not None}

    def __repr__(self) -> str:
        facts = ", ".join(f"{name} {part}" for name, part in self._summary().items())
        return f"<{self._access.spec.what.removeprefix('an unnamed ')}: {facts}>"

    def _repr_html_(self) -> str:
        return display.as_html(
            self._access.spec.what.removeprefix("an unnamed "), [self._summary()]
        )

    def __deepcopy__(self: Handle, memo: dict[int, Any]) -> Handle:
        return self  # a copy of an object that holds a handle still means the same resource


def handle_for(home: Home) -> Any:
    """Another handle to a resource."""
    handle = object.__new__(KINDS[home.spec.kind])
    handle._access = home
    return handle


def home_of(resource: Any) -> Home:
    """The driver's copy behind a handle."""
    if not isinstance(resource, Resource):
        raise BadTypeError(f"expected a sparkflow variable, table or Mergeable, not {resource!r}")
    home = resource._access
    if not isinstance(home, Home):
        raise BadValueError(f"this handle to {home.spec.what} is a task's, or was pickled")
    home.require_alive()
    return home


def spec_of(resource: Resource) -> Spec:
    """What a handle's resource was declared as."""
    return resource._access.spec


def label(kind: str, name: Any) -> str:
    """How messages call a resource. Checks the name."""
    if name is not None and not (isinstance(name, str) and name):
        raise BadTypeError(f"a {kind}'s name is a non-empty string, not {name!r}")
    return f"an unnamed {kind}" if name is None else f"{kind} {name!r}"


def check_scope(scope: Any) -> str:
    """Check a `scope=` argument."""
    if scope not in SCOPES:
        raise BadValueError(f"scope={scope!r}; expected one of {SCOPES}")
    return str(scope)


def check_staleness(staleness: Any, scope: Any) -> int:
    """Check a `staleness=` argument."""
    if isinstance(staleness, bool) or not hasattr(staleness, "__index__"):
        raise BadTypeError(f"staleness={staleness!r}; expected a whole number of writes")
    if staleness < 0:
        raise BadValueError(f"staleness={staleness!r}; expected 0 or more writes")
    if staleness and check_scope(scope) != "global":
        raise BadValueError(f"staleness={staleness!r} needs scope='global', not {scope!r}")
    return operator.index(staleness)
