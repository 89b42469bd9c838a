"""Covering every partition of a phase exactly once. docs/architecture.md has the argument.

The *reference* is what one clean run of the input saw in each partition. A call counts only if
it read just that, so calls from different runs can be mixed even when the input is random.
"""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import Protocol

from sparkflow.commit.choice import Choice, difference
from sparkflow.commit.partials import Fetcher, WantedPartials, why_unreachable
from sparkflow.commit.pieces import Changes, Fetched, Total
from sparkflow.commit.receipts import EMPTY, Receipt
from sparkflow.commit.stages import Pass, StageLog
from sparkflow.errors import IncompleteError
from sparkflow.files.cache.packing import unpack

TRIES = 4

Reference = dict[int, tuple[int, int]]


class Runner(Protocol):
    """What covering needs of an engine."""

    def run(self, partitions: Sequence[int], hashed: Iterable[int], *, direct: bool) -> Fetched:
        """Run partitions in one job, only hashing some. The notes are their receipts.

        With `direct` the changes come back too. The result is empty if it did not arrive whole.
        """

    def doubt(self, stage: int) -> str | None:
        """Why a stage's receipts may not describe one consistent run, if they may not."""

    def reads_once(self, stage: int) -> bool:
        """Whether a stage is known to read no partition twice, as a self-union would."""

    def recomputing(self, partitions: Sequence[int], reason: str) -> None:
        """Told before the function is called again for rows that it has seen."""


class Cover:
    """One attempt to collect a phase's changes. It alters nothing but the log."""

    def __init__(
        self, count: int, log: StageLog, fetcher: Fetcher, runner: Runner, choice: Choice
    ) -> None:
        self._all, self._log, self._fetcher = range(count), log, fetcher
        self._runner, self._choice, self._recompute = runner, choice, choice.recompute
        self._calls = log.calls()
        self._empty = log.empty_calls()
        self._stage: int | None = None  # the run that gave the reference
        self._action: dict[int, Receipt] = {}  # the calls whose rows the user got, by partition
        self.counted: dict[int, Receipt] = {}  # the calls that the changes came from

    def collect(self) -> Changes:
        """The merged changes of one call per partition."""
        changes = self._gather(self._reference())
        if changes is None:
            self._leave_action("some of its state is lost, and its input changed between runs")
            self._runner.recomputing(self._all, "the input differs from one run to the next")
            changes = self._gather(self._whole_run(hashing=False)[0])
        if changes is None:
            self._runner.recomputing(self._all, "state was lost again, and the input differs")
            fetched = self._whole_run(hashing=False, direct=True)[1]
            self.counted, changes = (
                {call.partition: call for call in fetched.notes},
                fetched.changes,
            )
        return changes

    def _leave_action(self, fault: str, *, first: bool = False) -> None:
        """Go on with calls that differ from those of the user's action, if that is allowed."""
        if self._action:
            self._choice.anew(fault, first=first)
        self._action = {}

    def _reference(self) -> Reference:
        whole, rest = self._log.passes()
        rest = self._log.with_empty_calls(rest, self._runner.reads_once)
        # Receipts of empty partitions can repeat, and so make a part of a run look whole.
        every = Pass(None, self._calls)
        parts = [one for one in whole if one.is_part_of(every) and not self._is_certain(one)]
        whole = [one for one in whole if one not in parts]
        # The other stages make a run if they reach as far as a whole one had rows, or everywhere.
        if whole and set(whole[0].calls or self._all) <= rest.calls.keys():
            whole = sorted([*whole, rest], key=Pass.order)
        reference = self._checked(self._chosen(whole)) if whole else None
        if reference is None:
            reference = self._whole_run(hashing=True)[0]
        filled = {p: content for p, content in reference.items() if content != EMPTY}
        if not whole and filled.keys() <= rest.calls.keys():
            whole = [rest]
            self._chosen(whole)
        # Unless the input changed, a part has only some of its rows, and a partition is empty.
        if any(len(filled) == len(self._all) or not one.read() < filled.items() for one in parts):
            self._chosen(sorted([*whole, *parts], key=Pass.order))
        read = {partition: call.content for partition, call in self._action.items()}
        if read.items() <= reference.items():
            return reference
        if self._choice.run == "first":
            return dict.fromkeys(self._all, EMPTY) | read
        self._leave_action("its input changed between runs, or while Spark ran it", first=True)
        return reference

    def _chosen(self, whole: list[Pass]) -> Pass:
        """The whole run that the state has to describe."""
        place = 0 if self._choice.run == "first" else -1
        chosen = whole[place]
        self._action = {
            p: calls[place] for p, calls in chosen.calls.items() if not calls[place].own
        }
        for other in (one for one in whole if not one.own):
            if (found := other.unlike(chosen)) is not None:
                self._choice.between(difference(*found))
        return chosen

    def _is_certain(self, one: Pass) -> bool:
        """Whether a stage made exactly one call for each partition."""
        if one.stage is None or len(one.calls) + self._empty.get(one.stage, 0) != len(self._all):
            return False
        return len(one.calls) == len(self._all) or self._counts_partitions(one.stage)

    def _checked(self, one: Pass) -> Reference | None:
        """What a run read, if that is known to be one consistent deal of the whole input."""
        if one.stage is None or one.is_torn() or self._runner.doubt(one.stage):
            return None
        # A partition with no receipt may be empty or may never have run.
        silent = [partition for partition in self._all if partition not in one.calls]
        looked = [] if self._is_certain(one) else self._run(silent, hashed=silent)[0].values()
        if any(content != EMPTY for content in looked):
            return None
        self._stage = one.stage
        return dict.fromkeys(silent, EMPTY) | {p: c[-1].content for p, c in one.calls.items()}

    def _counts_partitions(self, stage: int) -> bool:
        """Whether each of a stage's receipts is known to be for a different partition."""
        return (
            self._log.has_no_duplicates(stage)
            and not self._runner.doubt(stage)
            and self._runner.reads_once(stage)
        )

    def _whole_run(self, *, hashing: bool, direct: bool = False) -> tuple[Reference, Fetched]:
        """Run every partition in one clean job. With `hashing`, fill only those without a call."""
        for _ in range(TRIES):
            called = self._calls.keys() if self._recompute else self._all
            reference, fetched = self._run(self._all, set(called) if hashing else (), direct=direct)
            doubt = self._runner.doubt(fetched.notes[0].stage) if fetched.notes else None
            if doubt is None:
                self._stage = fetched.notes[0].stage if fetched.notes else None
                return reference, fetched
            if direct and self._run(self._all, self._all)[0] == reference:
                return reference, fetched
            hashing = not direct
        raise IncompleteError(
            f"no run of the input finished cleanly in {TRIES} tries ({doubt}), so its rows cannot "
            "be counted once; call reduce again when the cluster is steady"
        )

    def _run(
        self, partitions: Sequence[int], hashed: Iterable[int] = (), *, direct: bool = False
    ) -> tuple[Reference, Fetched]:
        if not partitions:
            return {}, Fetched()
        for _ in range(TRIES):
            fetched = self._runner.run(partitions, hashed, direct=direct)
            if sorted(receipt.partition for receipt in fetched.notes) == sorted(partitions):
                break
        else:
            raise IncompleteError(f"a job's results were incomplete {TRIES} times; try again")
        for receipt in fetched.notes:
            if receipt.call is not None and not direct:
                self._calls.setdefault(receipt.partition, []).append(receipt)
                self._log.add(receipt)
        return {receipt.partition: receipt.content for receipt in fetched.notes}, fetched

    def _gather(self, reference: Reference) -> Changes | None:
        """The changes of calls that match the reference; None if the input no longer does."""
        total, self.counted = Total(self._fetcher.layouts), {}
        missing = [partition for partition in self._all if reference[partition] != EMPTY]
        tried: set[int | None] = set()
        for direct in (False, True):
            missing = self._fetch(missing, reference, total, tried)
            if not missing:
                break
            self._announce(missing, reference)
            # Where the disk was full, or a repair was lost as well, storing again is no use.
            direct = direct or any(
                call.size < 0 for p in missing for call in self._calls.get(p, ())
            )
            contents, fetched = self._run(missing, direct=direct)
            if any(contents[partition] != reference[partition] for partition in missing):
                return None
            if not all(map(self._agrees, fetched.notes)):
                self._leave_action("some of its state is lost, and other rows fail this time")
            if direct:
                total.add(fetched.changes)
                self.counted |= {call.partition: call for call in fetched.notes}
                break
        return total.result()

    def _agrees(self, call: Receipt) -> bool:
        """Whether a call failed on the same rows as the action's own."""
        return (
            call.partition is None or self._action.get(call.partition, call).variant == call.variant
        )

    def _announce(self, missing: list[int], reference: Reference) -> None:
        called = [partition for partition in missing if partition in self._calls]
        reasons = set()
        for partition in called:
            same = [call for call in self._calls[partition] if call.content == reference[partition]]
            if same:
                reasons.add(why_unreachable(same[-1]))
            else:
                reasons.add("their rows differ from those that were mapped")
        reason = "; ".join(sorted(reasons)[:3]) or "no action has completed them"
        if not self._recompute:
            raise IncompleteError(
                f"{len(missing)} of {len(self._all)} partitions would have to be computed "
                f"({reason}), and recompute=False; run an action that reads the whole frame, or "
                "pass recompute=True"
            )
        if called:
            self._runner.recomputing(called, reason)

    def _fetch(
        self, partitions: list[int], reference: Reference, total: Total, tried: set[int | None]
    ) -> list[int]:
        """Add one matching call per partition to `total`. Gives the partitions left without."""
        missing: list[int] = []
        while partitions:
            wanted: dict[int | None, Receipt] = {}
            for partition in partitions:
                calls = [
                    call
                    for call in self._calls.get(partition, ())
                    if call.content == reference[partition]
                    and self._agrees(call)
                    and call.size >= 0
                    and call.call not in tried
                ]
                if not calls:
                    missing.append(partition)
                    continue
                # The action's own call first: it agrees with the rows even of a random function.
                own = self._action.get(partition)
                best = self.counted[partition] = max(
                    calls, key=lambda call: (call is own, call.stage == self._stage, call.stage)
                )
                if best.size:
                    wanted[best.call] = best
                elif best.inline is not None:
                    total.add(unpack(best.inline))
            tried.update(wanted)
            self._fetcher.fetch(WantedPartials(self._fetcher, wanted, total))
            partitions = [call.partition for call in wanted.values() if call.partition is not None]
        return sorted(missing)
