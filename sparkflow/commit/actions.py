"""The receipts of an input that cannot be pinned, in which a run is what one action reported."""

from __future__ import annotations

import functools
from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass, replace

from sparkflow.commit.choice import difference
from sparkflow.commit.receipts import Content, Outcome, Receipt, ReceiptLog, outcome_of
from sparkflow.state.copies.driver import DriverCopy

_KEPT, _KEPT_PEEKS = 4, 2  # runs, so that repeated actions do not fill the driver
TALLIED = 2**31  # a tally has the sum of its hashes modulo this, so that Spark's cannot overflow


@dataclass(frozen=True, eq=False)
class Run:
    """The calls of one action."""

    calls: list[Receipt]
    asked_all: bool = False  # whether the action's plan reads every row once
    proven: bool = False  # whether it did so, on one deal of the input
    peek: bool = False  # whether nobody keeps all of its rows, as with `show`

    @functools.cached_property
    def outcome(self) -> Outcome:
        """What it read, and failed on."""
        return outcome_of(self.calls)


def last_attempts(receipts: Iterable[Receipt]) -> list[Receipt]:
    """Those of each task's last attempt, so that a retry or a sort's sampling is left out."""
    attempts: dict[tuple[int, int], list[Receipt]] = {}
    for receipt in receipts:
        attempts.setdefault(receipt.task or (0, 0), []).append(receipt)
    last = {task[0]: attempts[task] for task in sorted(attempts)}
    return [call for some in last.values() for call in some]


def strangers(calls: list[Receipt]) -> int:
    """How many other tasks began among these. With none, nothing made their input again."""
    serials = {call.task[1] for call in calls if call.task}
    return max(serials) - min(serials) + 1 - len(serials) if serials else 0


class ActionLog(ReceiptLog):
    """Keeps a few runs, and what is known of the input that the first of them had."""

    def __init__(self, what: str, resources: list[DriverCopy]) -> None:
        super().__init__(what, resources)
        self.silence: str | None = None  # why an action's receipts did not come
        self.unsure = False  # whether an action may have kept rows that no whole run describes
        self._known: Content | None = None  # the whole input, when it was first seen
        self._tally: Content | None = None  # of the first action whose receipts did not come
        self._counted: Outcome | None = None
        self._forget()

    def _forget(self) -> None:
        self._runs: list[Run] = []

    @property
    def knows_input(self) -> bool:
        """Whether a look at the input before an action would tell `reduce` nothing more."""
        return self._known is not None or self._counted is not None

    def saw_input(self, content: Content) -> None:
        """Note the content of the whole input, found before an action."""
        self._known = self._known or content

    def forget_input(self) -> None:
        """Drop what `saw_input` was told, since the action itself has shown what it read."""
        self._known = None

    def is_whole(self, run: Run) -> bool:
        """Whether a run is known to have read every row once, with no new look at the input."""
        return run.proven or run.outcome[:2] == self._known

    def began_with(self, content: Content, whole: list[Run]) -> bool:
        """Whether the input is known to have had this content when the first action read it."""
        if self._known is not None or self._tally is None:
            return content == self._known or (self._known is None and bool(whole))
        times = self._tally[0] // max(content[0], 1)  # a sort reads its input twice
        return self._tally == (times * content[0], times * content[1] % TALLIED)

    def add_run(self, run: Run) -> None:
        """Note an action's calls. Once the phase is closed, they are only compared."""
        with self._lock:
            if self._counted not in (None, run.outcome) and run.proven and not run.peek:
                self.differs = difference(self._counted or run.outcome, run.outcome)
            if not self._open:
                return
            self.mark({name for call in run.calls for name in call.written})
            if not run.peek:
                if run.proven:
                    self.saw_input(run.outcome[:2])
                self.unsure = run.outcome[:2] != self._known
            if run.calls or run.asked_all:
                self._keep(run)

    def _keep(self, run: Run) -> None:
        runs = [*self._runs, run]
        alike = [each for each in runs if each.peek == run.peek]
        if run.peek and len(alike) > _KEPT_PEEKS:
            runs.remove(min(alike, key=lambda each: (each.proven, each.outcome[0])))
        elif len(alike) > _KEPT:
            outcomes = [each.outcome for each in alike]
            runs.remove(
                min(alike[1:-1], key=lambda r: (outcomes.count(r.outcome) == 1, self.is_whole(r)))
            )
        self._runs = runs

    def add_silence(self, reason: str, tally: Content) -> None:
        """An action's receipts did not come. `tally` is their content, modulo `TALLIED`."""
        with self._lock:
            self.silence, self._tally = reason, self._tally or tally

    def runs(self) -> list[Run]:
        """Those that are kept, oldest first."""
        return self._runs

    def receipts(self) -> Iterator[Receipt]:
        return (call for run in self._runs for call in run.calls)

    def count(self, calls: list[Receipt]) -> None:
        self._counted, self.differs = outcome_of(calls), None

    def lose(self, files: Collection[str]) -> None:
        with self._lock:
            self._runs = [replace(r, calls=[c.without(files) for c in r.calls]) for r in self._runs]
