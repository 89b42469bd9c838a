"""Covering an input that cannot be pinned, by the calls of one whole run.

Partitions mean nothing here, since each job may cut the input anew. Calls cover it if their action
is known to have read all of it, or if their row counts and summed hashes add up to the input's own.
docs/architecture.md has the argument.
"""

from __future__ import annotations

import functools
from collections.abc import Iterable
from typing import Protocol

from sparkflow.commit.actions import ActionLog, Run, strangers
from sparkflow.commit.choice import Choice, difference
from sparkflow.commit.cover import TRIES
from sparkflow.commit.partials import Fetcher, WantedPartials, why_unreachable
from sparkflow.commit.pieces import Changes, Fetched, Total
from sparkflow.commit.receipts import EMPTY, Content, Receipt, content_of, outcome_of
from sparkflow.errors import IncompleteError
from sparkflow.files.cache.packing import unpack

_UNPROVED = "its input changed between runs, and Spark Connect does not show that it read all"


class WholeRunner(Protocol):
    """What `WholeCover` needs of an engine."""

    def content(self) -> Content:
        """The content of the whole input just now, found without calling the function."""

    def run_all(self) -> Fetched:
        """Run every partition, with the changes as task output. The notes are the receipts."""

    def falling_back(self, reason: str, repeated: int, *, silenced: bool) -> None:
        """Told before `run_all`, with the number of calls that are known to have been made.

        `silenced` means that an action's receipts were too large to send.
        """


class WholeCover:
    """One attempt to collect a phase's changes. It alters nothing."""

    def __init__(self, log: ActionLog, fetcher: Fetcher, runner: WholeRunner, choice: Choice):
        self._log, self._fetcher, self._runner, self._choice = log, fetcher, runner, choice
        self._runs = log.runs()
        self.counted: list[Receipt] = []  # the calls that the changes came from

    @functools.cached_property
    def _now(self) -> Content:
        return self._runner.content()

    def collect(self) -> Changes:
        """The merged changes of an action that read all the rows, or else of a run of its own."""
        action = self._action()
        spare = (run for run in reversed(self._runs) if run.peek and self._is_current(run))
        if (chosen := action or next(spare, None)) is None:
            if not self._choice.recompute and self._now == EMPTY:
                return {}
            reason = self._why_none()
        else:
            total, self.counted = Total(self._fetcher.layouts), chosen.calls
            if not (lost := self._gather(chosen.calls, total)):
                return total.result()
            reason = "; ".join(sorted(set(map(why_unreachable, lost)))[:3])
        if not self._choice.recompute:
            raise IncompleteError(
                f"all the partitions would have to be computed ({reason}), and recompute=False; "
                "run an action that reads the whole frame, or pass recompute=True"
            )
        repeated = max((len(run.calls) for run in self._runs), default=0)
        self._runner.falling_back(reason, repeated, silenced=self._log.silence is not None)
        fetched = self._own_run()
        self.counted, outcome = fetched.notes, outcome_of(fetched.notes)
        if action is not None and outcome != action.outcome:
            self._choice.anew(f"its state is lost, and {difference(outcome, action.outcome)}")
        elif action is None and self._log.unsure and outcome[:2] != self._now:
            self._choice.anew(_UNPROVED)
        return fetched.changes

    def _is_current(self, run: Run) -> bool:
        return run.proven or run.outcome[:2] == self._now

    def _action(self) -> Run | None:
        """The run of a user's action that the state has to describe, if one read all the rows."""
        log, choice = self._log, self._choice
        actions = [run for run in self._runs if not run.peek]
        whole = [run for run in actions if log.is_whole(run) or self._is_current(run)]
        if choice.run == "first" and (asked := [r for r in actions if r in whole or r.asked_all]):
            return asked[0]
        for run in whole:
            if run.outcome != whole[-1].outcome:
                choice.between(difference(run.outcome, whole[-1].outcome))
        unproved = any(run.asked_all and run not in whole for run in actions)
        if unproved or (log.unsure and not log.began_with(self._now, whole)):
            choice.anew(_UNPROVED, first=unproved or bool(whole))
            return whole[-1] if whole and whole[-1] is actions[-1] else None
        return whole[-1] if whole else None

    def _why_none(self) -> str:
        if not any(run.calls for run in self._runs):
            return self._log.silence or "no action has reported that it read the frame"
        read, rows = max(run.outcome[0] for run in self._runs), self._now[0]
        if read == rows:
            return "the input differs from one run to the next"
        return f"an action's receipts count {read:,} rows, and the input has {rows:,}"

    def _gather(self, calls: list[Receipt], total: Total) -> Iterable[Receipt]:
        """Add the calls' changes to `total`. Gives those whose changes are not to be had."""
        if unstored := [call for call in calls if call.size < 0]:
            return unstored
        for call in calls:
            if call.inline is not None:
                total.add(unpack(call.inline))
        wanted = {call.call: call for call in calls if call.size}
        self._fetcher.fetch(WantedPartials(self._fetcher, wanted, total))
        return list(wanted.values())

    def _own_run(self) -> Fetched:
        """Spark may finish a stage on input that it has dealt anew, so a run may need checking."""
        seen: set[Content] = set()
        for _ in range(TRIES):
            fetched = self._runner.run_all()
            if fetched.torn:
                continue
            content = content_of(fetched.notes)
            if not strangers(fetched.notes) or content in seen:
                return fetched
            whole = self._runner.content()
            # An input that is never the same twice has nothing to be checked against.
            if content == whole or whole != self._runner.content():
                return fetched
            seen.add(content)
        raise IncompleteError(
            f"no run of the input finished cleanly in {TRIES} tries, so its rows cannot be counted "
            "once; call reduce again when the cluster is steady"
        )
