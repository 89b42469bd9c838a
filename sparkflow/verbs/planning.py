"""Making the frame that a map returns: at once, or when the frame or its phase is first used."""

from __future__ import annotations

import functools
import threading

from sparkflow.commit.inputs import PhaseInput
from sparkflow.commit.map_task import MapTask
from sparkflow.commit.phase import Phase
from sparkflow.engines.frame import Frame, Output, Source


class Planner:
    """Applies a task to `source`, once. `before` is the last phase of the maps that made `source`.

    The map's own phase refers to this until then, so this only takes it as an argument.
    """

    def __init__(
        self,
        source: Frame,
        task: MapTask,
        columns: list[int],
        outputs: list[Output],
        before: Phase | None,
    ) -> None:
        self._source, self._task, self._columns, self._outputs = source, task, columns, outputs
        self._before, self._lock = before, threading.Lock()
        self._mapped: Source | None = None
        self.pinned: PhaseInput | None = None

    def result(self, own: Phase | None) -> Source:
        """The frame that the user gets."""
        return self._source.when_needed(self._outputs, functools.partial(self.plan, own))

    def plan(self, own: Phase | None) -> Source:
        """Fix the input of the map's phase, if it has one, and give the mapped frame."""
        with self._lock:
            if self._mapped is None:
                self._mapped = self._make(own)
                if own is not None:
                    own.plan = None
            return self._mapped

    def _make(self, own: Phase | None) -> Source:
        source, task = self._source, self._task
        if own is not None:
            self.pinned = source.pin(task, self._columns, self._outputs)
            own.open(self.pinned)
        mapped = source.map(own.task if own else task, self._columns, self._outputs, self.pinned)
        if (phase := own or self._before) is not None:
            source.track(mapped, phase)
        return mapped
