"""`reduce` and `gather`: bringing what tasks wrote back to the driver."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from sparkflow.commit.choice import WhichRun
from sparkflow.commit.phase import Phase
from sparkflow.engines.frame import Source
from sparkflow.errors import BadValueError
from sparkflow.resources.handle import driver_copy_of
from sparkflow.verbs import applying
from sparkflow.verbs.lineage import phases_for, require_none_cut_off


def reduce(
    resources: Any,
    mapped: Source,
    *,
    recompute: bool = True,
    allow_lost: bool = False,
    batch_id: int | None = None,
    upstream: bool = True,
    run: WhichRun = None,
) -> Any:
    """Merge what the map that returned `mapped` wrote into a resource, or a list or dict of them.

    Eager. Each input row counts exactly once. Partitions that no action has completed, or whose
    state was lost, are computed now; with `recompute=False` that raises instead. Reducing the
    same resource and frame again changes nothing, and so does a call that fails.

    The state describes the rows that your action got. If whole runs differ in their input or in
    the rows that failed, it raises, and `run="first"` or `run="last"` chooses one.

    On Spark, `mapped` may be derived from maps by `select`, `filter`, joins, unions or SQL. Every
    map behind it that holds the resource is reduced, and each counts all its own input rows.
    `upstream=False` takes only the nearest on each branch.

    An executor-scope copy cannot be computed again: if one is lost, `sf.StateLostError` is
    raised unless `allow_lost`. A `batch_id` that a resource has had from the same streaming query
    changes nothing, which makes the replays of `foreachBatch` safe. Other work under that id
    counts too, or raises where it cannot be told from a replay.

    One call changes at most one `ShardedTable`, and commits it before the others change.

    Gives a variable's or a mergeable's value, a table itself, or a list or dict of these.

    >>> total = sf.Variable(0, merge="sum")
    >>> mapped = sf.map_rows(lambda x: total.accumulate(x), pa.table({"x": [1, 2, 3]}))
    >>> int(sf.reduce(total, mapped))
    6
    """
    if run not in (None, "first", "last"):
        raise BadValueError(f"run={run!r}; expected 'first' or 'last'")
    if isinstance(resources, Mapping):
        options = {"recompute": recompute, "allow_lost": allow_lost, "upstream": upstream}
        values = reduce(list(resources.values()), mapped, batch_id=batch_id, run=run, **options)
        return dict(zip(resources, values, strict=True))
    several = isinstance(resources, list | tuple)
    handles = list(resources) if several else [resources]
    targets = sorted(set(map(driver_copy_of, handles)), key=lambda target: target.spec.id)
    chosen = phases_for(targets, mapped, upstream=bool(upstream))

    def settle(phases: list[Phase], waiting: bool) -> None:
        for phase in phases if waiting else ():  # the last first: running it runs those before it
            phase.settle(recompute=recompute, run=run)
        if waiting and upstream:
            require_none_cut_off(chosen, mapped)

    applying.merge(chosen, settle, batch_id, allow_lost=allow_lost)
    results = [handle._reduced() for handle in handles]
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
    target = driver_copy_of(resource)
    spec, found = target.spec, {}
    if spec.scope != "executor":
        raise BadValueError(
            f"{spec.what} has scope={spec.scope!r}, so executors keep no "
            "copy of their own to gather; use sf.reduce, or declare it with scope='executor'"
        )
    with target.merging:
        for deployment in applying.executor_deployments(target):
            found.update(deployment.take(target, seal=False, allow_lost=allow_lost).values)
    return {name: resource._gathered(spec.layout.thaw(found[name])) for name in sorted(found)}
