"""Whether a `reduce` with a batch id is a replay. docs/streams.md gives the rules.

A query replays only its last batch, and only in a new run. So within one run, other code under the
same id is a second map, and across runs it is the same map after an edit. Outside a stream nothing
tells the two apart.
"""

from __future__ import annotations

import logging
from typing import NoReturn

from sparkflow.commit.phase import Phase
from sparkflow.commit.receipts import Content
from sparkflow.engines.private import streams
from sparkflow.errors import BadValueError
from sparkflow.files.batch_ids import NO_QUERY, Batches, Mark
from sparkflow.resources.handle import check_batch_id
from sparkflow.state.copies.driver import DriverCopy
from sparkflow.verbs import marks

_log = logging.getLogger("sparkflow")


class Batch:
    """The batch of one call of `reduce`."""

    def __init__(self, id: int, resources: list[DriverCopy], phases: list[Phase]) -> None:
        self.id = check_batch_id(id)
        if shared := [each.spec.what for each in resources if each.spec.scope == "global"]:
            raise BadValueError(
                f"{shared[0]} has scope='global', where a write applies at once, so batch_id "
                "cannot keep a replay from counting; use scope='partition'"
            )
        self.query, self.run = streams.running_query() or (NO_QUERY, "")
        self._contents: dict[Phase, Content] = {}
        marks.identify(phases)

    def mark(self, phases: list[Phase]) -> Mark:
        """That of some phases. For one that has not settled, a job hashes its input."""
        for phase in phases:
            if phase not in self._contents:
                self._contents[phase] = phase.content()
        return marks.mark_of(phases, [self._contents[phase] for phase in phases], self.run)

    def is_new(self, resource: DriverCopy, phases: list[Phase], had: Batches) -> bool:
        """Whether a resource that had those batches lacks these phases. Raises if none can tell."""
        if not had.has(self.query, self.id):
            return True
        applied = had.marks(self.query, self.id)
        if self.query != NO_QUERY:
            return bool(applied) and self._is_further(resource, self.mark(phases), applied)
        if applied and (mark := self.mark(phases)) not in applied:
            same = mark.code == applied[0].code
            self._refuse(resource, "other rows or captured values" if same else "another function")
        recent = {mark.code for mark in had.marks(NO_QUERY)}  # which stand in for an old batch's
        if recent and marks.code_of(phases) not in recent and not had.inherits(NO_QUERY, self.id):
            self._refuse(resource, "another function")
        return False

    def _is_further(self, resource: DriverCopy, mark: Mark, applied: list[Mark]) -> bool:
        """Whether a map is one more in a stream's batch, which has had some."""
        own = [each for each in applied if each.run == self.run]
        earlier = [each.code for each in applied if each.run != self.run]
        skipped = self._skipped(resource) if earlier else []  # a restore may have undone those
        if mark in own or mark in skipped:
            return False
        if any(each.code == mark.code for each in own + skipped):
            self._refuse(resource, "other rows or captured values")
        if len(skipped) < len(earlier):
            return False
        if {each.code for each in skipped} != set(earlier):
            self._refuse(resource, "other functions, before the query was restarted")
        return True

    def _skipped(self, resource: DriverCopy) -> list[Mark]:
        """The maps of this run that were taken for those of an earlier run."""
        id, skipped = resource.replayed.get(self.query, (None, []))
        return [mark for mark in skipped if id == self.id and mark.run == self.run]

    def skip(self, resource: DriverCopy, phases: list[Phase]) -> None:
        """Note and log that some phases are a replay."""
        applied = resource.batches.marks(self.query, self.id)
        if self.query != NO_QUERY and applied:
            mark, skipped = self.mark(phases), self._skipped(resource)
            if mark not in applied + skipped:
                resource.replayed[self.query] = self.id, [*skipped, mark]
        _log.warning("skipping batch %d for %s, which has had it", self.id, resource.spec.what)

    def added(self, phases: list[Phase], had: Batches) -> Batches:
        """The record once these phases are applied."""
        return had.adding(self.query, self.id, self.mark(phases))

    def _refuse(self, resource: DriverCopy, difference: str) -> NoReturn:
        raise BadValueError(
            f"{resource.spec.what} has had batch {self.id} from a map with {difference}, so this "
            "may be a replay or may be more work, and nothing was changed. If it is more work, do "
            "the whole batch in one map or reduce a union of the maps, or outside a stream give it "
            f"another batch_id. If it is a replay, leave it out when had_batch({self.id}) is true"
        )
