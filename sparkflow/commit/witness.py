"""The state of the maps behind a write, from the very calls whose rows the write got.

Unlike a `Cover`, it never calls a function to make up for lost state, because a random function
would then disagree with the rows. Where several calls may have given the same rows, any one of
them counts if they all read, gave and wrote the same, and otherwise none does.
"""

from __future__ import annotations

from collections.abc import Collection, Sequence

from sparkflow.commit.jobs import Jobs
from sparkflow.commit.partials import WantedPartials, why_unreachable
from sparkflow.commit.phase import Phase
from sparkflow.commit.pieces import Changes, Total
from sparkflow.commit.receipts import Receipt, content_of
from sparkflow.commit.traces import ADVICE, Feeding, UnsureError
from sparkflow.errors import IncompleteError
from sparkflow.files.cache.packing import unpack

__all__ = ["UnsureError", "Witness"]


class Witness:
    """Make one just before each try of a write's job, in the thread that runs the job.

    The `repeated` phases stand more than once in the job's plan.
    """

    def __init__(self, phases: Sequence[Phase], repeated: Collection[Phase]) -> None:
        self._phases, self._repeated = list(phases), repeated
        for phase in phases:
            phase.require_open()
        self._traces = {each: each.trace() for each in {phase.cluster for phase in phases}}

    def changes(self) -> dict[Phase, Changes]:
        """Each phase's changes, once the job is done. The phases stay open."""
        for trace in self._traces.values():
            trace.end()
        # First for them all, since a look at one phase's input may run the phases before it.
        found = {
            phase: self._traces[phase.cluster].feeding(phase.log, repeated=phase in self._repeated)
            for phase in self._phases
        }
        return {phase: self._changes(phase, feeding) for phase, feeding in found.items()}

    def _changes(self, phase: Phase, feeding: Feeding) -> Changes:
        with phase.lock:
            phase.require_open()
            self._require_agreement(phase, feeding)
            _require_whole(phase, feeding)
            return _gather(phase.jobs(), feeding)

    def _require_agreement(self, phase: Phase, feeding: Feeding) -> None:
        if feeding.differs or not all(map(_agree, feeding.parts)):
            repeated = phase in self._repeated
            why = "stands more than once in this frame" if repeated else "ran more than once"
            raise (IncompleteError if repeated or feeding.lasting else UnsureError)(
                f"{phase.log.what} {why}, and its runs differ in what they read, gave or wrote, "
                f"so no state is known to match the rows; {_advice(feeding)}"
            )


def _agree(attempts: list[list[Receipt]]) -> bool:
    return len({tuple(sorted(call.effect for call in calls)) for calls in attempts}) == 1


def _advice(feeding: Feeding) -> str:
    return f"map again, and unpersist any cache of it, or {ADVICE}" if feeding.lasting else ADVICE


def _require_whole(phase: Phase, feeding: Feeding) -> None:
    whole = feeding.whole
    if whole is None:
        calls = (call for attempts in feeding.parts for call in attempts[0])
        whole = phase.has_input(content_of(calls))
    if not whole:
        cause = "a limit() after it stops it early"
        if feeding.lasting:
            cause += ", or when a task fails after it has filled a cache"
        raise IncompleteError(
            f"{phase.log.what} did not report its state for all of its input, as happens when "
            f"{cause}; put any limit() before the map, or {_advice(feeding)}"
        )


def _gather(jobs: Jobs, feeding: Feeding) -> Changes:
    """Merge the changes of one attempt at each part."""
    total, waiting = Total(jobs.layouts), list[list[Receipt]]()
    for attempts in feeding.parts:
        # Single calls that agree can stand in for one another, should the latest be lost.
        single = all(len(calls) == 1 for calls in attempts)
        waiting += [[calls[0] for calls in attempts]] if single else [[c] for c in attempts[-1]]
    while waiting:
        wanted: dict[int | None, Receipt] = {}
        for *_, call in waiting:
            if call.size > 0:
                wanted[call.call] = call
            elif call.inline is not None:
                total.add(unpack(call.inline))
        jobs.fetch(WantedPartials(jobs, wanted, total))
        waiting = [calls for calls in waiting if calls[-1].size < 0 or calls[-1].call in wanted]
        for calls in waiting:
            lost = calls.pop()
            if not calls:
                raise (IncompleteError if feeding.lasting else UnsureError)(
                    f"some calls of {jobs.task.step.what} gave rows, but {why_unreachable(lost)}; "
                    f"{_advice(feeding)}"
                )
    return total.result()
