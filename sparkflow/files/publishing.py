"""One writer's commits to a folder: each is in the log once, or leaves nothing behind."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Generic

from sparkflow.errors import StorageError
from sparkflow.files import turns
from sparkflow.files.log import Outcome, Proposal
from sparkflow.files.versions import V, VersionedFolder, discard, starting_with


@dataclass(frozen=True, eq=False)
class _Attempt(Generic[V]):
    proposal: Proposal[V]
    prefix: str
    heard: Callable[[Outcome], None]


class Publisher(Generic[V]):
    """It remembers a commit that was interrupted until it knows what became of it."""

    def __init__(self, folder: VersionedFolder[V]) -> None:
        self._folder, self._log = folder, folder.log
        self._unsure: list[_Attempt[V]] = []
        self._own: V | None = None

    @property
    def is_unsure(self) -> bool:
        """Whether a commit that was interrupted may be in the log, or may yet get there."""
        return bool(self._unsure)

    def tries(self, what: str) -> contextlib.AbstractContextManager[Iterator[None]]:
        """This writer's turns to try a commit. They end in an error if others are always first."""
        return contextlib.closing(turns.attempts(self._folder.queue, what))

    def attempt(
        self,
        base: V,
        change: Callable[[str], V | None],
        heard: Callable[[Outcome], None] = lambda outcome: None,
    ) -> V | None:
        """Commit what `change` makes of `base`, or give None if another writer was quicker.

        `change` gets the prefix for its files, and gives None if it finds that it has lost. `heard`
        gets the outcome of a manifest at least once: now, or after an exception from `resolve`.
        """
        if (attempt := self._prepared(base, change, heard)) is None:
            return None
        try:
            self._unsure.append(attempt)
            outcome = self._publish(attempt.proposal)
            self._conclude(attempt, outcome)
        except BaseException:
            with contextlib.suppress(StorageError):
                self.resolve()
            raise
        if outcome in (Outcome.OPEN, Outcome.UNKNOWN):
            raise self._folder.unknown()
        return attempt.proposal.entry if outcome is Outcome.COMMITTED else None

    def _prepared(
        self,
        base: V,
        change: Callable[[str], V | None],
        heard: Callable[[Outcome], None],
    ) -> _Attempt[V] | None:
        prefix, attempt = self._folder.prepare(base), None
        try:
            if (version := change(prefix)) is not None:
                self._folder.data.sync()
                attempt = _Attempt(self._folder.propose(base, version, self._own), prefix, heard)
        finally:
            if attempt is None:  # only a listing finds what the tasks of a failed job wrote
                discard(starting_with(self._folder.data, [prefix]))
        return attempt

    def _publish(self, proposal: Proposal[V]) -> Outcome:
        try:
            return self._log.publish(proposal)
        except StorageError:
            # The answer may be all that was lost, or `vacuum` took the draft of a writer that lost.
            latest = self._log.latest()
            if latest is None or latest.number < proposal.entry.number:
                raise
            return self._log.outcome(proposal)

    def resolve(self) -> None:
        """Find out what became of the commits that were interrupted."""
        for attempt in list(self._unsure):
            self._conclude(attempt, self._log.outcome(attempt.proposal))

    def _conclude(self, attempt: _Attempt[V], outcome: Outcome) -> None:
        if outcome is Outcome.OPEN:
            return
        version = attempt.proposal.entry
        attempt.heard(outcome)
        self._unsure.remove(attempt)
        if outcome is Outcome.COMMITTED:
            self._own = version
        elif outcome is Outcome.LOST:
            names = [file.name for file in version.files() if file.name.startswith(attempt.prefix)]
            discard(self._folder.data / name for name in names)
