"""Stopping a write between any two of its changes to a store, so that it can be killed there."""

import contextlib
import threading
from dataclasses import dataclass

from sparkflow.files.delta.table import Table
from sparkflow.files.stores.locating import Location
from tests.support.clusters import Trace

# In the first stage a write finishes the commit of one that was killed. Most writes skip it.
STAGES = ("repair", "tasks", "state", "manifest", "moving", "deleting", "vacuum")


@dataclass
class Moment:
    """After some `steps` of a stage. There the write adds "now" to the trace, and `waits`."""

    trace: Trace
    stage: str | None = None
    steps: int = 0
    waits: bool = True

    def reach(self):
        self.trace.add("now")
        if self.waits:
            threading.Event().wait()


class Watch:
    """Follows the writes of this process, one at a time, and adds each step to a trace."""

    def __init__(self):
        self._lock, self._moment, self._stage = threading.Lock(), None, None
        kinds = [Location]
        for kind in kinds:
            kinds += kind.__subclasses__()
            for name in {"create", "_link", "mark", "move", "copy", "delete"}.intersection(
                vars(kind)
            ):
                setattr(kind, name, self._watched(name, vars(kind)[name]))
            if "writing" in vars(kind):
                kind.writing = self._watched_writing(kind.writing)
        Table.commit = self._watched("commit", Table.commit)

    def expect(self, moment):
        """Call this before each write."""
        self._moment, self._stage = moment, "repair"

    def _watched(self, action, method):
        def watched(place, *arguments, **options):
            self._step(action, path := getattr(place, "place", place).path)
            result = method(place, *arguments, **options)
            self._step(f"after {action}", path)
            return result

        return watched

    def _watched_writing(self, method):
        @contextlib.contextmanager
        def writing(place, **options):
            self._step("write", place.path)
            with method(place, **options) as file:
                yield file
                self._step("close", place.path)

        return writing

    def _step(self, action, path):
        with self._lock:
            self._stage = stage = _stage_after(self._stage, action, path)
            (moment := self._moment).trace.add("step", stage)
            moment.steps -= stage == moment.stage
            if stage != moment.stage or moment.steps >= 0:
                return
        moment.reach()


def _stage_after(stage, action, path):
    if action == "create" and path.endswith(".lease"):
        return "tasks"
    if stage in ("repair", "vacuum"):
        return stage
    if action == "write" and "/_state/" in path:
        return "state"
    if action == "mark" and path.endswith(".try"):
        return "manifest"
    if action in ("copy", "commit") or (stage == "copy" and action.endswith("move")):
        return action if action == "commit" else "copy"  # only in a Delta table
    if action == "move":
        return "moving"
    if action == "delete" and path.endswith(".parquet"):
        return "deleting"
    if action == "after mark" and path.endswith(".done") and "/out/_sparkflow/" in path:
        return "vacuum"
    return stage
