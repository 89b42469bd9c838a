"""`reduce`: bringing what tasks wrote back to the driver."""

from __future__ import annotations

import contextlib
from typing import Any

from sparkflow.engines.phase import Phase
from sparkflow.errors import BadValueError
from sparkflow.phase.inputs import guarded
from sparkflow.resources.handle import home_of
from sparkflow.resources.home import Home
from sparkflow.resources.table import Table
from sparkflow.verbs.origins import origin_of


def reduce(resources: Any, mapped: Any, *, recompute: bool = True) -> Any:
    """Merge what the map that returned `mapped` wrote into one resource, or a list of them.

    Eager. Each input row counts exactly once. Partitions that no action has completed, or whose
    state was lost, are computed now; with `recompute=False` that raises instead. Reducing the
    same resource and frame again changes nothing, and so does a call that fails.

    Gives a variable's value or a table itself, or a list of these.

    >>> total = sf.Variable(0, merge="sum")
    >>> mapped = sf.map_rows(lambda x: total.accumulate(x), pa.table({"x": [1, 2, 3]}))
    >>> int(sf.reduce(total, mapped))
    6
    """
    several = isinstance(resources, list | tuple)
    handles = list(resources) if several else [resources]
    homes = sorted({home_of(handle) for handle in handles}, key=lambda home: home.spec.id)
    phases = _phases(homes, mapped)
    for phase in phases:  # the last first: running it runs those before it
        phase.settle(recompute=recompute)
    _apply(homes, phases[::-1])
    results = [handle if isinstance(handle, Table) else _value(handle) for handle in handles]
    return results if several else results[0]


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
        if not home.spec.written:
            raise BadValueError(
                f"{home.spec.what} has no merge rule, so tasks only read it and there is nothing "
                "to reduce; declare it with merge='sum', say"
            )
    if origin.phase is None and homes:
        raise BadValueError("a streaming frame cannot be reduced; use foreachBatch")
    return list(origin.phase.chain()) if origin.phase else []


def _apply(homes: list[Home], phases: list[Phase]) -> None:
    """Change all the resources or none: every new value is made before the first is kept."""
    with contextlib.ExitStack() as stack:
        for lock in [*(phase.lock for phase in phases), *(home.lock for home in homes)]:
            stack.enter_context(lock)
        values = {}
        for home in homes:
            resource = home.spec.id
            waiting = [p.changes[resource] for p in phases if p.changes and resource in p.changes]
            if waiting:
                values[home] = home.current().copy()
                for changes in waiting:
                    guarded(values[home].absorb, changes)
        for home in homes:
            if home in values:
                home.commit(values[home])
            for phase in phases:
                (phase.changes or {}).pop(home.spec.id, None)
                phase.book.clear(home)


def _value(handle: Any) -> Any:
    return home_of(handle).read("snapshot")
