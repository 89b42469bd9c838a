"""What all handles share."""

from __future__ import annotations

import collections
import os
from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any, ClassVar, TypeVar, get_args

from numpy.typing import ArrayLike

from sparkflow.arrays.arithmetic import whole_number
from sparkflow.commit.scopes.deploy import deploy
from sparkflow.engines import ownership, runtime
from sparkflow.engines.private import streams
from sparkflow.errors import BadTypeError, BadValueError, WriteError
from sparkflow.files.batch_ids import NO_QUERY
from sparkflow.state import context, display, stack
from sparkflow.state.buffers import FULL
from sparkflow.state.copies.access import Access, PickledCopy, PlainData, Scope, ShippedData, Spec
from sparkflow.state.copies.driver import DriverCopy, worker_device
from sparkflow.state.protocols import KeysLike, Write

SCOPES: tuple[Scope, ...] = get_args(Scope)

KINDS: dict[str, type[Handle]] = {}  # by `Spec.kind`

_MADE: collections.Counter[str] = collections.Counter()  # unnamed resources, by kind and line

Same = TypeVar("Same", bound="Handle")


class FixedError(WriteError, AttributeError):
    """An attribute of a handle cannot be set."""


class OwnedCopy(DriverCopy):
    """A `DriverCopy` behind a handle. Outside a verb, it pickles as a snapshot that can be read."""

    def __reduce__(self) -> tuple[Callable[..., PickledCopy], tuple[Spec, ShippedData]]:
        if cluster := runtime.pickling_cluster():
            return unpickle_copy, (self.spec, deploy(cluster, self).snapshot(self))
        return unpickle_copy, (self.spec.without_line(), PlainData(self.lend().freeze()))


def unpickle_copy(spec: Spec, shipped: ShippedData) -> PickledCopy:
    """The copy behind a handle that was pickled."""
    return PickledCopy(spec, worker_device() if context.on_worker() else "driver", shipped)


class Handle:
    """A small, thread-safe handle. Which copy it reaches depends on where it is used."""

    _access: Access
    # The titles of the lists that its kind adds to `Session.stats`, by key. See `DriverCopy.usage`.
    _usage_titles: ClassVar[dict[str, str]] = {}

    def __init_subclass__(cls, *, abstract: bool = False) -> None:
        super().__init_subclass__()
        if not abstract and cls.__module__.startswith("sparkflow."):
            KINDS[cls.__name__] = cls

    def _declare(self, resource: DriverCopy, *, shared: bool = False, strict: bool = False) -> None:
        """Hand the new resource to the session, or attach to the one that has its name."""
        held = resource
        if not resource.scratch:
            held = ownership.current()._declare(resource, shared=shared, strict=strict)
        for option in ("initializer", "optimizer", "staleness"):
            have, want = held.spec.options.get(option), resource.spec.options.get(option)
            if want not in (have, getattr(held.spec.layout, option, have)):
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

    def had_batch(self, batch_id: int | str, *, query: str | None = None) -> bool:
        """Whether `sf.reduce` or `sf.write` has applied a batch with this id to the contents.

        Each streaming query has its own ids. In a `foreachBatch` function this is about that
        function's query, and elsewhere about the ids that were given outside any stream. Pass a
        query's `id` as `query` to ask about that one.

        >>> total = sf.Variable(0, merge="sum")
        >>> mapped = sf.map_rows(lambda x: total.accumulate(x), pa.table({"x": [1, 2]}))
        >>> _ = sf.reduce(total, mapped, batch_id=3)
        >>> total.had_batch(3), total.had_batch(2)
        (True, False)
        """
        batch_id = check_batch_name(batch_id)
        if context.current_task() is not None:
            raise BadValueError("a task cannot ask had_batch; ask on the driver, before the map")
        resource = driver_copy_of(self)
        if query is None:
            running = streams.running_query()
            query = NO_QUERY if running is None else running.id
        elif not isinstance(query, str):
            raise BadTypeError(f"query={query!r}; expected the id of a streaming query")
        with resource.lock:
            resource.current()
            return resource.batches.has(query, batch_id)

    if not TYPE_CHECKING:  # which would then accept any attribute

        def __setattr__(self, name: str, value: object) -> None:
            kind = type(self)
            own = next(base for base in kind.__mro__ if base.__module__.startswith("sparkflow."))
            settable = getattr(getattr(own, name, None), "fset", None) is not None
            if not (name == "_access" or settable or (kind is not own and not hasattr(own, name))):
                raise FixedError(_why_fixed(own, name))
            super().__setattr__(name, value)

    def _reader(self) -> Access:
        access = self._access
        return access.route() if access.routed else access

    def _writer(self) -> Access:
        access = self._access
        return access.route(writing=True) if access.routed else access

    def _buffered(self, method: Write, key: KeysLike, value: ArrayLike) -> bool:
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

    def _reduced(self) -> Any:
        """What `sf.reduce` gives for it. By default its value has a `snapshot` method for this."""
        resource = driver_copy_of(self)
        return resource.read(type(resource.value).snapshot)

    def _gathered(self, value: Any) -> Any:
        """What `sf.gather` gives for one executor's value."""
        return value.snapshot()

    def _fingerprint(self) -> tuple[str, int]:
        return self._access.spec.id, self._access.version

    def _summary(self) -> dict[str, Any]:
        """The declaration, and on the driver the size and the first contents."""
        access = self._access
        summary = {
            name: getattr(part, "argument", part) for name, part in access.spec.describe().items()
        }
        if isinstance(access, DriverCopy):
            summary["bytes"] = access.nbytes if access.alive else "freed"
            if access.alive and access.spec.scope == "partition" and not context.on_worker():
                summary["holds"] = self._first_contents(access)
        return {name: part for name, part in summary.items() if name != "kind" and part is not None}

    def _first_contents(self, resource: DriverCopy) -> str | None:
        """A short text that takes no job and no file to make, if this kind has one."""
        return None

    def _title(self) -> str:
        spec = self._access.spec
        return spec.kind if spec.name is None else spec.what

    def __repr__(self) -> str:
        facts = ", ".join(f"{name} {part}" for name, part in self._summary().items())
        return f"<{self._title()}: {facts}>"

    def _repr_html_(self) -> str:
        return display.as_html(self._title(), [self._summary()])

    def __deepcopy__(self: Same, memo: dict[int, object]) -> Same:
        return self  # a copy of an object that holds a handle still means the same resource


def _why_fixed(kind: type[Handle], name: str) -> str:
    if name == "value" and hasattr(kind, name):
        way = next(way for way in ("assign", "local", "accumulate") if hasattr(kind, way))
        return f"the value of a {kind.__name__} cannot be set; change it through .{way}"
    return (
        f"a {kind.__name__} has no attribute {name!r} that can be set; its settings are fixed when "
        "it is declared, so declare another, and keep your own data beside it"
    )


def handle_for(resource: DriverCopy) -> Any:
    """Another handle to a resource."""
    handle = object.__new__(KINDS[resource.spec.kind])
    handle._access = resource
    return handle


def driver_copy_of(handle: Handle) -> DriverCopy:
    """The driver's copy behind a handle."""
    if not isinstance(handle, Handle):
        raise BadTypeError(f"expected a sparkflow variable, table or Mergeable, not {handle!r}")
    resource = handle._access
    if not isinstance(resource, DriverCopy):
        raise BadValueError(
            f"this handle to {resource.spec.what} is a task's, or was pickled, so it can only be "
            "read. Spark Connect pickles a foreachBatch function: there, declare the resource "
            "inside the function and keep it in a checkpoint. See Streams in docs/running.md"
        )
    resource.require_alive()
    resource.finish_step()
    return resource


def require_distinct(resources: Mapping[str, DriverCopy]) -> None:
    """Raise if one resource stands under two keywords."""
    seen: dict[DriverCopy, str] = {}
    for keyword, resource in resources.items():
        if (first := seen.setdefault(resource, keyword)) != keyword:
            raise BadValueError(f"{first!r} and {keyword!r} are one resource; give it once")


def label(kind: str, name: str | None) -> str:
    """How messages call a resource: by its name, which this checks, or the line that made it."""
    if name is not None and not (isinstance(name, str) and name):
        raise BadTypeError(f"a {kind}'s name is a non-empty string, not {name!r}")
    if name is not None:
        return f"{kind} {name!r}"
    _, frame = stack.users_frame()
    line = f"{os.path.basename(frame.f_code.co_filename)}:{frame.f_lineno}"
    _MADE[kind + line] += 1
    number = _MADE[kind + line]
    return f"an unnamed {kind} ({f'number {number} ' * (number > 1)}made at {line})"


def check_scope(scope: str) -> Scope:
    """Check a `scope=` argument."""
    if scope not in SCOPES:
        raise BadValueError(f"scope={scope!r}; expected one of {SCOPES}")
    return SCOPES[SCOPES.index(scope)]


def check_staleness(staleness: int, scope: str) -> int:
    """Check a `staleness=` argument."""
    staleness = whole_number("staleness", staleness, least=0)
    if staleness and check_scope(scope) != "global":
        raise BadValueError(f"staleness={staleness!r} needs scope='global', not {scope!r}")
    return staleness


def check_batch_id(batch_id: int) -> int:
    """Check a `batch_id=` argument."""
    return whole_number("batch_id", batch_id)


def check_batch_name(batch_id: int | str) -> int | str:
    """Check a `batch_id=` argument that may also be text."""
    return str(batch_id) if isinstance(batch_id, str) else check_batch_id(batch_id)
