"""Resources whose contents are in storage, where a commit cannot be undone."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Sequence
from typing import ClassVar

from sparkflow.commit.phase import Phase
from sparkflow.errors import BadValueError, DamagedError
from sparkflow.files.batch_ids import Batches
from sparkflow.state.copies.driver import DriverCopy


class LostChangesError(DamagedError):
    """Changes that a task staged are missing or damaged. Its rows can be mapped again."""


class DurableCopy(DriverCopy, ABC):
    """It commits its own changes, and that commit decides a step for all the other resources."""

    noun: ClassVar[str]  # how messages call any resource of its kind

    @abstractmethod
    def latest(self) -> object:
        """Catch up with the storage, to which other processes may have committed."""

    @abstractmethod
    def merge(
        self,
        phases: Sequence[Phase],
        record: Callable[[Batches], Batches | None],
        done: Callable[[], None],
    ) -> None:
        """Commit what the phases' tasks staged, and call `done` once it is there.

        `record` gives the next version's batches, or None for a replay, which commits nothing.
        After a `LostChangesError` the phases have to be settled again.
        """

    @abstractmethod
    def release(self, phases: Iterable[Phase]) -> None:
        """Delete what phases that were reduced have staged, and have their tasks stage no more."""


def only_durable(resources: Iterable[DriverCopy], action: str) -> DurableCopy | None:
    """The durable one among some resources, with its latest version. Two cannot change as one."""
    found = [resource for resource in resources if isinstance(resource, DurableCopy)]
    if len(found) > 1:
        raise BadValueError(
            f"one {action} can change only one {found[0].noun}, since each commits by itself, and "
            f"this has {found[0].spec.what} and {found[1].spec.what}; {action} them in turn"
        )
    for resource in found:
        resource.latest()
    return found[0] if found else None
