"""The last step of `reduce`: the changes of some phases go into their resources, all or none."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Callable
from typing import Any

from sparkflow.commit.cover import TRIES
from sparkflow.commit.durable import DurableCopy, LostChangesError, only_durable
from sparkflow.commit.phase import Phase
from sparkflow.commit.scopes.executor.driver import CollectedCopies, ExecutorDeployment
from sparkflow.errors import IncompleteError
from sparkflow.files.batch_ids import Batches
from sparkflow.state.copies.driver import DriverCopy, in_one_step, in_order
from sparkflow.state.copies.steps import Share, Step, holding
from sparkflow.state.protocols import Value
from sparkflow.tasks.functions.faults import guarded
from sparkflow.verbs import marks
from sparkflow.verbs.replays import Batch

_Phases = dict[DriverCopy, list[Phase]]
_Copies = dict[ExecutorDeployment, CollectedCopies]


def merge(
    chosen: _Phases,
    settle: Callable[[list[Phase], bool], None],
    batch_id: int | None,
    *,
    allow_lost: bool,
) -> None:
    """Merge each resource's phases into it. `settle` collects their changes, if they are needed."""
    targets = in_order(chosen)
    phases = sorted({phase for own in chosen.values() for phase in own}, key=lambda p: -p.id)
    batch = None if batch_id is None else Batch(batch_id, targets, phases)
    durable = only_durable(targets, "reduce")
    locks = [phase.lock for phase in phases] + [target.merging for target in targets]
    for phase in phases:
        marks.require_optimizers(phase)
    for attempt in itertools.count(1):
        waiting = _waiting(chosen)
        # A replayed batch need not run. If it did run, what it wrote is dropped.
        if settled := batch is None or bool(_new(waiting, batch)):
            settle(phases, bool(waiting))
            marks.release(phases)
        try:
            apply = functools.partial(_apply, chosen, durable, batch, settled, allow_lost)
            if holding(locks, apply):
                break
        except LostChangesError as error:  # whose phases are open again
            if attempt >= TRIES:
                raise IncompleteError(
                    f"the changes that tasks staged were lost {TRIES} times, so nothing was "
                    f"changed ({error}); if they were vacuumed, give vacuum a longer grace"
                ) from error
    if durable is not None:
        durable.release(chosen[durable])


def _waiting(chosen: _Phases) -> _Phases:
    """The phases that were not yet reduced into each resource, earliest first, if there are any."""
    for resource in chosen:
        resource.finish_step()
    found = {r: [p for p in phases[::-1] if p.is_waiting(r)] for r, phases in chosen.items()}
    return {resource: found[resource] for resource in in_order(found) if found[resource]}


def _new(waiting: _Phases, batch: Batch | None) -> set[DriverCopy]:
    """The resources for which these phases are no replay."""
    return {r for r, own in waiting.items() if batch is None or batch.is_new(r, own, r.batches)}


def executor_deployments(resource: DriverCopy) -> list[ExecutorDeployment]:
    return [d for d in list(resource.deployments.values()) if isinstance(d, ExecutorDeployment)]


def _apply(
    chosen: _Phases,
    durable: DurableCopy | None,
    batch: Batch | None,
    settled: bool,
    allow_lost: bool,
) -> bool:
    """Change all the resources or none. False if a restore has meanwhile made a replay new."""
    waiting = _waiting(chosen)
    new = _new(waiting, batch)
    if new and not settled:
        return False
    copies = {
        resource: {
            deployment: deployment.take(
                resource, seal=True, allow_lost=allow_lost or resource not in new
            )
            for deployment in executor_deployments(resource)
        }
        for resource in waiting
    }

    def prepare(step: Step, shares: dict[DriverCopy, Share]) -> None:
        for resource, phases in waiting.items():
            share = shares[resource]
            if resource in new and resource is not durable:
                _prepare(resource, phases, copies[resource], batch, share)
            elif resource not in new and batch is not None:
                batch.skip(resource, phases)
            for deployment, collected in copies[resource].items():
                share.forward.append(functools.partial(deployment.commit, resource, collected))
            share.forward += [functools.partial(phase.applied_to, resource) for phase in phases]
        if durable is not None and durable in waiting:  # last, because a commit cannot be undone
            _commit(durable, waiting[durable], batch, step)

    in_one_step(waiting, prepare)
    return True


def _prepare(
    resource: DriverCopy, phases: list[Phase], copies: _Copies, batch: Batch | None, share: Share
) -> None:
    found = [(phase.changes or {}).get(resource.spec.id) for phase in phases]
    found += [collected.changes for collected in copies.values()]
    if changes := [part for part in found if part is not None]:
        value = _next_value(resource, changes, share)
        share.forward.append(functools.partial(resource.commit, value))
    if batch is not None:
        batches = batch.added(phases, resource.batches)
        share.forward.append(functools.partial(resource.record, batches))


def _commit(durable: DurableCopy, phases: list[Phase], batch: Batch | None, step: Step) -> None:
    def record(had: Batches) -> Batches | None:  # another process may have committed this batch
        if batch is None:
            return had
        return batch.added(phases, had) if batch.is_new(durable, phases, had) else None

    durable.merge(phases, record, step.take)


def _next_value(resource: DriverCopy, changes: list[Any], share: Share) -> Value:
    """A resource's value with the changes. Going back restores the present one."""
    value, undo = resource.present().successor(changes, resource.is_lent)
    share.back.append(undo)
    for part in changes:
        for piece in resource.spec.layout.steps(part):
            guarded(value.absorb, piece)
    return value
