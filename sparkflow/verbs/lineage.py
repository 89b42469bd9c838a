"""Which maps a verb takes for a resource, given a mapped frame or one derived from maps."""

from __future__ import annotations

from sparkflow.commit.phase import Phase
from sparkflow.commit.traces import ADVICE
from sparkflow.engines.frame import Found, Source
from sparkflow.engines.ownership import frame_of
from sparkflow.errors import BadValueError
from sparkflow.state.copies.driver import DriverCopy
from sparkflow.verbs.origins import Origin, origin_of


def phases_for(
    resources: list[DriverCopy], mapped: Source, *, upstream: bool, verb: str = "reduce"
) -> dict[DriverCopy, list[Phase]]:
    """Each resource's phases with those chained to them, the last first.

    A "write" stores the state of all its rows, so it also takes the maps that no longer wait.
    """
    origin, writing = origin_of(mapped), verb == "write"
    held = set(origin.resources if origin else ())
    found = [Found(origin.phase)] if origin and origin.phase else []
    if writing:
        frame = frame_of(mapped)
        found += () if frame.waits else frame.maps()  # one that waits has only its own chain
    elif origin is None:
        frame = frame_of(mapped)
        found += frame.maps() if frame.lazy else ()
    elif not held.issuperset(resources) or (upstream and _has_others(origin, resources)):
        found += frame_of(mapped).maps()
    if origin is None and not found:
        raise BadValueError(
            f"{verb} found no map that writes state behind this {type(mapped).__name__}. In "
            "process it needs the very frame that the map returned, and on Spark that frame or "
            "one derived from it, but not through checkpoint(), an RDD or a saved table"
        )
    held.update(r for each in found for link in each.phase.chain() for r in link.resources)
    chosen = {resource: _chosen(resource, found, upstream, writing) for resource in resources}
    for resource in resources:
        if resource not in held:
            names = sorted({each.spec.what for each in held}) or "no resources"
            raise BadValueError(
                f"this frame's function does not hold {resource.spec.what}, but {names}"
            )
        _check_rule(resource)
    if resources and not found:
        raise BadValueError("a streaming frame cannot be reduced; use foreachBatch")
    return chosen


def require_none_cut_off(
    chosen: dict[DriverCopy, list[Phase]], mapped: Source, *, verb: str = "reduce"
) -> None:
    """Raise if a frame may come from a map that wrote to a resource, and does not show it."""
    writing = verb == "write"
    for resource, phases in chosen.items():
        if not phases:
            continue
        receipts, taken = phases[0].cluster.receipts, {phase.id for phase in phases}
        others = {n: log for n, log in receipts.unreduced(resource).items() if n not in taken}
        found = None
        if writing and not (frame := frame_of(mapped)).lazy:
            marked = {n: log for n, log in receipts.writers(resource).items() if n not in taken}
            found = frame.cut_off(marked)
            if found is None and others and origin_of(mapped) is None:
                found = others[min(others)], "a frame in process shows only one of its sources"
        elif others:
            found = frame_of(mapped).cut_off(others)
        if found is None:
            continue
        wrote = f"{found[0].what} also wrote to {resource.spec.what}"
        raise BadValueError(
            f"{wrote}, and {found[1]}; {ADVICE}, or give each map a resource of its own"
            if writing
            else f"{wrote} and was not reduced, and {found[1]}; reduce the frame that it returned "
            "first, or pass upstream=False to leave it out"
        )


def _has_others(origin: Origin, resources: list[DriverCopy]) -> bool:
    """Whether any map but those chained here waits to be reduced. If not, no plan is read."""
    if origin.replay is None:
        return True  # in process there is no plan to read, only a mark
    if not origin.replay.frame.cluster.alive:
        return False
    every = {link for last in origin.replay.frame.tracked() for link in last.chain()}
    others = every.difference(origin.phase.chain() if origin.phase else ())
    return any(phase.is_waiting(resource) for phase in others for resource in resources)


def _holds(phase: Phase, resource: DriverCopy) -> bool:
    return any(resource in link.resources for link in phase.chain())


def _check_rule(resource: DriverCopy) -> None:
    spec = resource.spec
    if not spec.has_rule and spec.scope != "global":
        hint = ", or read its copies with sf.gather" if spec.scope == "executor" else ""
        raise BadValueError(
            f"{spec.what} has no merge rule to reduce by; declare it with merge='sum', say{hint}"
        )


def _chosen(resource: DriverCopy, found: list[Found], upstream: bool, writing: bool) -> list[Phase]:
    taken = set[Phase]()
    for phase, after, hidden in found:
        if not _holds(phase, resource):
            continue
        nearest = not any(_holds(later, resource) for later in after)
        if hidden and writing:
            raise BadValueError(
                "this frame reads a map through a view or checkpoint(), which on Spark Connect "
                f"hides its calls from write; use the frame's own methods, or {ADVICE}"
            )
        if hidden and nearest and any(link.is_waiting(resource) for link in phase.chain()):
            raise BadValueError(
                "this frame reads a map through SQL or a view, or through checkpoint(), which on "
                "Spark Connect hides it from reduce; first reduce the frame that the map returned"
            )
        if nearest or upstream:
            taken.update(phase.chain())
    return sorted(taken, key=lambda phase: -phase.id)
