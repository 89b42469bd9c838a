"""Covering every partition of a phase exactly once. docs/architecture.md has the argument.

The *reference* is what one clean run of the input saw in each partition. A call counts only if
it read just that, so calls from different runs can be mixed even when the input is random.
"""

from __future__ import annotations

import collections
import itertools
from collections.abc import Iterable, Sequence
from typing import Protocol

from sparkflow.cache.packing import unpack
from sparkflow.errors import IncompleteError
from sparkflow.phase.partials import Found
from sparkflow.phase.pieces import Changes, Haul, Layouts, Total
from sparkflow.phase.receipts import Book, Receipt

_EMPTY = (0, 0)
_TRIES = 4

Reference = dict[int, tuple[int, int]]


class Runner(Protocol):
    """What covering needs of an engine."""

    def run(self, partitions: Sequence[int], hashed: Iterable[int], *, direct: bool) -> Haul:
        """Run partitions in one job, only hashing some. The notes are their receipts.

        With `direct` the changes come back too. The haul is empty if it did not arrive whole.
        """

    def drain(self, wanted: list[Receipt], attempt: int) -> Haul:
        """Ask every executor for these calls' partials. The notes are `Found`."""

    def doubt(self, stage: int) -> str | None:
        """Why a stage's receipts may not describe one consistent run, if they may not."""

    def now(self) -> float:
        """A clock, in seconds."""

    def recomputing(self, partitions: Sequence[int], reason: str) -> None:
        """Told before the function is called again for rows that it has seen."""

    def input_changed(self) -> None:
        """Told when a partition has other rows than it had."""


class Cover:
    """One attempt to collect a phase's changes. It alters nothing but the book."""

    def __init__(
        self, count: int, book: Book, layouts: Layouts, runner: Runner, *, recompute: bool
    ) -> None:
        self._all, self._book, self._layouts = range(count), book, layouts
        self._runner, self._recompute = runner, recompute
        self._calls = book.calls()
        self._changed = False
        self._stage: int | None = None  # the run that gave the reference

    def collect(self) -> Changes:
        """The merged changes of one call per partition."""
        reference = self._reference()
        changes = self._gather(reference)
        if changes is None:
            self._runner.recomputing(self._all, "the input differs from one run to the next")
            changes = self._gather(self._whole_run(hashing=False)[0])
        if changes is None:
            self._runner.recomputing(self._all, "state was lost again, and the input differs")
            changes = self._whole_run(hashing=False, direct=True)[1]
        if self._changed:
            self._runner.input_changed()
        return changes

    def _reference(self) -> Reference:
        runs: dict[int, Reference] = collections.defaultdict(dict)
        for partition, calls in self._calls.items():
            for call in calls:
                runs[call.stage][partition] = call.content
        if not runs:
            return self._whole_run(hashing=True)[0]
        stage = max(runs, key=lambda stage: (len(runs[stage]), stage))
        reference = runs[stage]
        silent = [partition for partition in self._all if partition not in reference]
        finished = len(silent) <= self._book.empty_calls(stage)
        if finished and not self._book.is_torn(stage) and not self._runner.doubt(stage):
            # Silence never means empty: look.
            looked = self._run(silent, hashed=silent)[0] if silent else {}
            if all(content == _EMPTY for content in looked.values()):
                self._stage = stage
                return reference | looked
        return self._whole_run(hashing=True)[0]

    def _whole_run(self, *, hashing: bool, direct: bool = False) -> tuple[Reference, Changes]:
        """Run every partition in one clean job. With `hashing`, fill only those without a call."""
        for _ in range(_TRIES):
            called = self._calls.keys() if self._recompute else self._all
            reference, haul = self._run(self._all, set(called) if hashing else (), direct=direct)
            doubt = self._runner.doubt(haul.notes[0].stage) if haul.notes else None
            if doubt is None:
                self._stage = haul.notes[0].stage if haul.notes else None
                return reference, haul.changes
            if direct and self._run(self._all, self._all)[0] == reference:
                return reference, haul.changes
            hashing = not direct
        raise IncompleteError(
            f"no run of the input finished cleanly in {_TRIES} tries ({doubt}), so its rows cannot "
            "be counted once; call reduce again when the cluster is steady"
        )

    def _run(
        self, partitions: Sequence[int], hashed: Iterable[int] = (), *, direct: bool = False
    ) -> tuple[Reference, Haul]:
        if not partitions:
            return {}, Haul()
        for _ in range(_TRIES):
            haul = self._runner.run(partitions, hashed, direct=direct)
            if sorted(receipt.partition for receipt in haul.notes) == sorted(partitions):
                break
        else:
            raise IncompleteError(f"a job's results were incomplete {_TRIES} times; try again")
        for receipt in haul.notes:
            earlier = self._calls.get(receipt.partition, [])
            self._changed |= any(
                call.content != receipt.content and not self._runner.doubt(call.stage)
                for call in earlier
            )
            if receipt.call is not None and not direct:
                self._calls.setdefault(receipt.partition, []).append(receipt)
                self._book.add(receipt)
        return {receipt.partition: receipt.content for receipt in haul.notes}, haul

    def _gather(self, reference: Reference) -> Changes | None:
        """The changes of calls that match the reference; None if the input no longer does."""
        total = Total(self._layouts)
        missing = [partition for partition in self._all if reference[partition] != _EMPTY]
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
            contents, haul = self._run(missing, direct=direct)
            if any(contents[partition] != reference[partition] for partition in missing):
                self._changed = True
                return None
            if direct:
                total.add(haul.changes)
                break
        return total.result()

    def _announce(self, missing: list[int], reference: Reference) -> None:
        called = [partition for partition in missing if partition in self._calls]
        reasons = set()
        for partition in called:
            same = [call for call in self._calls[partition] if call.content == reference[partition]]
            if not same:
                reasons.add("their rows differ from those that were mapped")
            elif same[-1].size < 0:
                reasons.add(f"executor {same[-1].executor} could not store their state")
            else:
                reasons.add(f"their state on executor {same[-1].executor} is lost or out of reach")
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
                    and call.size >= 0
                    and call.call not in tried
                ]
                # The reference run's own call first: it agrees with the rows that run wrote.
                best = max(
                    calls, key=lambda call: (call.stage == self._stage, call.stage), default=None
                )
                if best is None:
                    missing.append(partition)
                elif best.size:
                    wanted[best.call] = best
                elif best.inline is not None:
                    total.add(unpack(best.inline))
            tried.update(wanted)
            self._drain(wanted, total)
            partitions = [call.partition for call in wanted.values() if call.partition is not None]
        return sorted(missing)

    def _drain(self, wanted: dict[int | None, Receipt], total: Total) -> None:
        """Add the partials that can be reached to `total`, and take their calls out of `wanted`."""
        started, met = self._runner.now(), set[str]()
        for attempt in itertools.count():
            asked = [call for call in wanted.values() if call.executor not in met]
            patience = sum(call.seconds for call in asked)
            if not asked or (attempt >= _TRIES and self._runner.now() - started > patience):
                return
            haul = self._runner.drain(asked, attempt)
            notes: list[Found] = haul.notes
            calls = [call for note in notes for call in note.calls]
            if len(set(calls)) < len(calls) or not wanted.keys() >= set(calls):
                continue  # merged with something that must not count, so none of it is usable
            total.add(haul.changes)
            for call in calls:
                del wanted[call]
            met.update(note.executor for note in notes)
            if len(met) >= haul.executors > 0:
                return
