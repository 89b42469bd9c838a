"""What each map is, in digests that are the same when a new process replays it."""

from __future__ import annotations

import weakref
from collections.abc import Callable, Iterable
from dataclasses import dataclass

from sparkflow.commit.phase import Phase
from sparkflow.engines.frame import Frame
from sparkflow.errors import BadValueError
from sparkflow.files.batch_ids import Mark
from sparkflow.state.copies.driver import DriverCopy
from sparkflow.tasks.functions.fingerprint import fingerprint
from sparkflow.tasks.functions.signature import Signature, signature


@dataclass
class _Map:
    """Receipts do not hash rows that cannot change, so `source` says which rows those are."""

    code: object
    signature: Signature | None
    optimizers: dict[str, type]  # the kind that each resource had
    source: Callable[[], str] | None
    rows: str = ""  # what `source` gave
    values: str = ""  # what `signature` gave


_maps = weakref.WeakKeyDictionary[Phase, _Map]()


def note(phase: Phase, function: Callable[..., object], frame: Frame, columns: list[int]) -> None:
    """Keep what a phase's map is. It reads no rows."""
    source = frame.unhashed_rows(columns)
    signed = signature(function)
    names = [frame.names[position] for position in columns]
    optimizers = {resource.spec.id: _kind(resource) for resource in phase.resources}
    _maps[phase] = _Map((signed.code, names), signed, optimizers, source)


def require_optimizers(phase: Phase) -> None:
    """Raise if the state of an optimizer in a phase's changes no longer fits its resource."""
    for resource in list(phase.resources):
        changed = _maps[phase].optimizers[resource.spec.id] is not _kind(resource)
        if changed and phase.is_waiting(resource) and resource.spec.scope != "global":
            raise BadValueError(
                f"{resource.spec.what} was given another kind of optimizer after "
                f"{phase.task.step.what} was mapped; map again"
            )


def _kind(resource: DriverCopy) -> type:
    return type(getattr(resource.spec.layout, "optimizer", None))


def identify(phases: Iterable[Phase]) -> None:
    """Look at the phases' sources and captured values, which `release` lets go."""
    for noted in map(_maps.__getitem__, phases):
        if (source := noted.source) is not None:
            noted.rows, noted.source = source(), None
        if (signed := noted.signature) is not None:
            noted.values, noted.signature = signed.values(), None


def release(phases: Iterable[Phase]) -> None:
    """These phases are closed, so their input and what they capture may be freed."""
    for phase in phases:
        _maps[phase].source = _maps[phase].signature = None


def code_of(phases: list[Phase]) -> str:
    """A digest of the functions' code, and of the names of the columns that they take."""
    return fingerprint([_maps[phase].code for phase in phases])


def mark_of(phases: list[Phase], contents: list[tuple[int, int]], run: str) -> Mark:
    """The mark of some phases, which read these contents."""
    inputs = [(_maps[phase].values, _maps[phase].rows) for phase in phases]
    return Mark(code_of(phases), fingerprint([inputs, contents]), run)
