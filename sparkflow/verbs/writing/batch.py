"""Whether an output has had the batch of an append."""

from __future__ import annotations

import functools
import logging

from sparkflow.engines.private import streams
from sparkflow.errors import BadValueError
from sparkflow.files.batch_ids import NO_QUERY, Batches, BatchId, Mark
from sparkflow.files.stores.locating import Location
from sparkflow.tasks.functions.fingerprint import fingerprint
from sparkflow.verbs.writing.maps import Maps

_log = logging.getLogger("sparkflow")


class Batch:
    """The `batch_id` of one write."""

    def __init__(self, id: BatchId, place: Location, maps: Maps) -> None:
        self._id = id
        self._query, self._run = streams.running_query() or (NO_QUERY, "")
        self._place, self._maps = place, maps

    @functools.cached_property
    def _mark(self) -> Mark | None:
        """What tells two writes of one stream's batch apart, within one run of its query."""
        if self._query == NO_QUERY:
            return None
        replays = self._maps.replays
        given = [self._maps.source.identity(), *(each.settings for each in replays)]
        return Mark(fingerprint([each.code for each in replays]), fingerprint(given), self._run)

    def is_in(self, had: Batches) -> bool:
        """Whether to skip it. Spark replays a batch only in a new run, so other rows now raise."""
        if not had.has(self._query, self._id):
            return False
        marks = had.marks(self._query, self._id)
        if any(mark.run == self._run and mark != self._mark for mark in marks):
            raise BadValueError(
                f"this run of the query has already appended another frame to {self._place} as "
                f"batch {self._id!r}, so this one is no replay, and was not written; append a "
                "union of the two, or give each an id of its own, such as f'{batch_id}-a'"
            )
        _log.warning("skipping batch %r for %s, which has had it", self._id, self._place)
        return True

    def added(self, had: Batches) -> Batches:
        """The output's batches once it is there."""
        return had.adding(self._query, self._id, self._mark)
