"""`reduce` and `gather`: bringing what tasks wrote back to the driver."""

from __future__ import annotations

import contextlib
import operator
from typing import Any

from sparkflow.engines.live import LiveOutpost, Taking
from sparkflow.engines.phase import Phase
from sparkflow.errors import BadTypeError, BadValueError
from sparkflow.phase.inputs import guarded
from sparkflow.resources.handle import home_of
from sparkflow.resources.home import Home
from sparkflow.resources.static import static_copy
from sparkflow.resources.table import Table
from sparkflow.verbs.origins import origin_of


def reduce(
    resources: Any,
    mapped: Any,
    *,
    recompute: bool = True,
    allow_lost: bool = False,
    batch_id: int | None = None,
) -> Any:
    """Merge what the map that returned `mapped` wrote into one resource, or a list of them.

    Eager. Each input row counts exactly once. Partitions that no action has completed, or whose
    state was lost, are computed now; with `recompute=False` that raises instead. Reducing the
    same resource and frame again changes nothing, and so does a call that fails.

    An executor-scope copy cannot be computed again: if one is lost, `sf.StateLostError` is
    raised unless `allow_lost`. A `batch_id` at or below a resource's last one changes nothing,
    which makes the replays of `foreachBatch` safe.

    Gives a variable's or a mergeable's value, a table itself, or a list of these.

    >>> total = sf.Variable(0, merge="sum")
    >>> mapped = sf.map_rows(lambda x: total.accumulate(x), pa.table({"x": [1, 2, 3]}))
    >>> int(sf.reduce(total, mapped))
    6
    """
    several = isinstance(resources, list | tuple)
    handles = list(resources) if several else [resources]
    homes = sorted({home_of(handle) for handle in handles}, key=lambda home: home.spec.id)
    if batch_id is not None:
        batch_id = _check_batch_id(batch_id, homes)
    phases = _phases(homes, mapped)
    # A replayed batch need not run. If it did run, what it wrote is dropped.
    if any(_is_new(batch_id, home) for home in homes):
        for phase in phases:  # the last first: running it runs those before it
            phase.settle(recompute=recompute)
    with contextlib.ExitStack() as stack:
        for lock in [*(phase.lock for phase in phases), *(home.merging for home in homes)]:
            stack.enter_context(lock)
        waiting = {home: _waiting(home, phases) for home in homes}
        copies = {
            home: _live_copies(home, own, allow_lost or not _is_new(batch_id, home))
            for home, own in waiting.items()
        }
        for home in homes:
            stack.enter_context(home.lock)
        _apply(waiting, copies, batch_id)
    results = [handle if isinstance(handle, Table) else _value(handle) for handle in handles]
    return results if several else results[0]


def gather(resource: Any, *, allow_lost: bool = False) -> dict[str, Any]:
    """`{executor: its value}` for executor-scope state. Eager, and changes nothing.

    A variable's value is an array, and a table's a `HashTable`. An executor is listed once a
    task that holds the resource has run on it. If a copy is lost, `sf.StateLostError` is raised
    unless `allow_lost`.

    >>> calls = sf.Variable(0, scope="executor")
    >>> _ = sf.map_rows(lambda x: calls.assign_add(1), pa.table({"x": [1, 2, 3]}))
    >>> [int(value) for value in sf.gather(calls).values()]
    [3]
    """
    home = home_of(resource)
    if home.spec.scope != "executor":
        raise BadValueError(
            f"{home.spec.what} has scope={home.spec.scope!r}, so executors keep no copy of their "
            "own to gather; use sf.reduce, or declare it with scope='executor'"
        )
    found = {}
    with home.merging:
        for outpost in _live_outposts(home):
            found.update(outpost.take(home, seal=False, allow_lost=allow_lost).values)
    values: dict[str, Any] = {name: home.spec.layout.thaw(found[name]) for name in sorted(found)}
    if isinstance(resource, Table):
        return {name: static_copy(value.layout, *value.export()) for name, value in values.items()}
    return {name: value.snapshot() for name, value in values.items()}


def _check_batch_id(batch_id: Any, homes: list[Home]) -> int:
    if isinstance(batch_id, bool) or not hasattr(batch_id, "__index__"):
        raise BadTypeError(f"batch_id={batch_id!r}; expected an integer")
    if shared := [home.spec.what for home in homes if home.spec.scope == "global"]:
        raise BadValueError(
            f"{shared[0]} has scope='global', where a write applies at once, so batch_id cannot "
            "keep a replay from counting; use scope='partition'"
        )
    return operator.index(batch_id)


def _is_new(batch_id: int | None, home: Home) -> bool:
    return batch_id is None or home.batch_id is None or batch_id > home.batch_id


def _phases(homes: list[Home], mapped: Any) -> list[Phase]:
    origin = origin_of(mapped)
    if origin is None:
        raise BadValueError(
            f"reduce needs the very frame that sf.map_rows or sf.map_blocks returned, and this "
            f"{type(mapped).__name__} is another (select, filter and the like make new frames)"
        )
    for home in homes:
        if home not in origin.homes:
            held = sorted({held.spec.what for held in origin.homes}) or "no resources"
            raise BadValueError(f"this frame's function does not hold {home.spec.what}, but {held}")
        if home.spec.layout.rule.name == "none" and home.spec.scope != "global":
            raise BadValueError(
                f"{home.spec.what} has no merge rule to reduce by; declare it with merge='sum', say"
                + (", or read its copies with sf.gather" if home.spec.scope == "executor" else "")
            )
    if origin.phase is None and homes:
        raise BadValueError("a streaming frame cannot be reduced; use foreachBatch")
    return list(origin.phase.chain()) if origin.phase else []


def _waiting(home: Home, phases: list[Phase]) -> list[Phase]:
    """The phases that hold a resource and were not yet reduced into it, earliest first."""
    return [p for p in phases[::-1] if home in p.homes and home.spec.id not in p.applied]


def _live_outposts(home: Home) -> list[LiveOutpost]:
    return [post for post in list(home.outposts.values()) if isinstance(post, LiveOutpost)]


def _live_copies(home: Home, phases: list[Phase], allow_lost: bool) -> dict[LiveOutpost, Taking]:
    outposts = _live_outposts(home) if phases else []
    return {post: post.take(home, seal=True, allow_lost=allow_lost) for post in outposts}


def _apply(
    waiting: dict[Home, list[Phase]],
    copies: dict[Home, dict[LiveOutpost, Taking]],
    batch_id: int | None,
) -> None:
    """Change all the resources or none: every new value is made before the first is kept."""
    values = {}
    for home, phases in waiting.items():
        found = [(phase.changes or {}).get(home.spec.id) for phase in phases]
        found += [taking.changes for taking in copies[home].values()]
        changes = [part for part in found if part is not None]
        if changes and _is_new(batch_id, home):
            values[home] = home.current().copy()
            for part in changes:
                guarded(values[home].absorb, part)
    for home, phases in waiting.items():
        if home in values:
            home.commit(values[home])
        if phases and batch_id is not None and _is_new(batch_id, home):
            home.batch_id = batch_id
        for outpost, taking in copies[home].items():
            outpost.commit(home, taking)
        for phase in phases:
            phase.applied_to(home)


def _value(handle: Any) -> Any:
    return home_of(handle).read("snapshot")
