"""The receipts of a pinned input, in which a run is a stage with a call for each partition."""

from __future__ import annotations

import collections
from collections.abc import Callable, Collection, Iterator, Set
from dataclasses import dataclass, replace

from sparkflow.commit.choice import difference
from sparkflow.commit.receipts import Content, Outcome, Receipt, ReceiptLog, outcome_of
from sparkflow.commit.traces import Feeding, Trace
from sparkflow.state.copies.driver import DriverCopy

_KEPT = 4  # receipts per partition, so that repeated actions do not fill the driver
_KEPT_STAGES = 8  # whose empty calls are remembered
_KEPT_WHOLE = 3  # stages: the first, the last, and one between that differs from the first
_NOTHING = outcome_of([])


@dataclass(frozen=True, eq=False)
class Pass:
    """The calls of one stage by partition, oldest first. With no stage, those of several."""

    stage: int | None
    calls: dict[int, list[Receipt]]
    own: bool = False  # whether `reduce` ran it

    def order(self) -> int:
        """Rises with the time at which it ended."""
        return self.stage or max((c.stage for some in self.calls.values() for c in some), default=0)

    def read(self) -> set[tuple[int, Content]]:
        """What its calls read, each with its partition."""
        return {(p, call.content) for p, some in self.calls.items() for call in some}

    def is_torn(self) -> bool:
        """Whether it read one partition twice, with different rows."""
        return any(call.content != some[0].content for some in self.calls.values() for call in some)

    def is_part_of(self, other: Pass) -> bool:
        """Whether another has rows in more partitions, and in these has only the same rows."""
        return self.calls.keys() < other.calls.keys() and all(
            call.content == some[0].content
            for partition, some in self.calls.items()
            for call in other.calls[partition]
        )

    def unlike(self, other: Pass) -> tuple[Outcome, Outcome] | None:
        """Two outcomes of one partition that differ, in these two runs or within one of them."""
        for partition in self.calls.keys() | other.calls.keys():
            one, *rest = self._outcomes(partition) | other._outcomes(partition)
            if rest:
                return one, rest[0]
        return None

    def _outcomes(self, partition: int) -> set[Outcome]:
        return {call.outcome for call in self.calls.get(partition, ())} or {_NOTHING}


class StageLog(ReceiptLog):
    """Keeps the latest calls of each of `count` partitions, and those of a few whole stages."""

    def __init__(self, what: str, resources: list[DriverCopy], count: int) -> None:
        super().__init__(what, resources)
        self._count = count
        self._counted: dict[int | None, Outcome] | None = None
        self._unlike: dict[int, str] = {}  # how stages differ from what was counted
        self._forget()

    def _forget(self) -> None:
        self._calls: dict[int, list[Receipt]] = {}
        self._empty: dict[int, list[tuple[int, int] | None]] = {}  # tasks of empty calls, by stage
        self._unnamed: dict[int, list[Receipt]] = {}  # actions' latest empty calls, by task's index
        self._heard = collections.Counter[int]()  # partitions, by stage
        self._whole: list[int] = []  # the stages of actions that may have read every partition
        self._own: int | None = None  # the latest such stage of `reduce`
        self._thinned: set[int] = set()  # the stages that have had a call dropped
        self._varied = False  # whether two calls for one partition ever differed in their effect

    def add(self, receipt: Receipt) -> None:
        """Note a receipt. Once the phase is closed, it is only compared with what was counted."""
        with self._lock:
            if self._open:
                self.mark(receipt.written)
            if not self._wanted:
                return
            stage = receipt.stage
            if not self._open or self._keep(receipt):
                self._heard[stage] += 1
                if self._open and self._heard[stage] == self._count:
                    self._note_whole(receipt)
            if self._counted is not None and not receipt.own:
                counted = self._counted.get(receipt.partition, _NOTHING)
                if counted != receipt.outcome:
                    self._unlike[stage] = difference(counted, receipt.outcome)
                if self._heard[stage] >= self._count and stage in self._unlike:
                    self.differs = self._unlike[stage]

    def _keep(self, receipt: Receipt) -> bool:
        """False if its stage is known to have reported this partition before."""
        spared = [*self._whole, receipt.stage]
        if receipt.partition is None:
            self._empty.setdefault(receipt.stage, []).append(receipt.task)
            if receipt.task and receipt.task[0] < self._count and not receipt.own:
                latest = self._unnamed.setdefault(receipt.task[0], [])
                latest[:] = [*latest[1 - _KEPT :], receipt]
            if len(self._empty) > _KEPT_STAGES:
                stages = self._empty.keys() - spared
                del self._empty[min(stages, key=lambda stage: (len(self._empty[stage]), stage))]
            return True
        calls = self._calls.setdefault(receipt.partition, [])
        twins = [call for call in calls if call.stage == receipt.stage]
        others = [call for call in calls if call.stage not in spared]
        # Of one stage's calls, the first, the last and one that differs from the first are enough.
        surplus = others[: 1 - _KEPT] + [
            call for call in twins[1:] if call.outcome in (twins[0].outcome, receipt.outcome)
        ]
        self._thinned.update(call.stage for call in surplus)
        self._varied |= bool(calls) and calls[-1].effect != receipt.effect
        calls[:] = [call for call in calls if not any(call is each for each in surplus)] + [receipt]
        return not twins

    def _note_whole(self, receipt: Receipt) -> None:
        if receipt.own:
            self._own = receipt.stage
            return
        self._whole.append(receipt.stage)
        if len(self._whole) > _KEPT_WHOLE:
            first, second = map(self._pass, self._whole[:2])
            del self._whole[2 if first.unlike(second) else 1]

    def _pass(self, stage: int, *, own: bool = False) -> Pass:
        calls = {p: [c for c in some if c.stage == stage] for p, some in self._calls.items()}
        # A split names itself even when it is empty.
        return Pass(stage, {p: some for p, some in calls.items() if some}, own)

    def passes(self) -> tuple[list[Pass], Pass]:
        """The stages that may be whole runs, oldest first, and the actions' calls in other stages.

        A stage of `reduce` itself is listed only if no action has one.
        """
        with self._lock:
            whole = list(map(self._pass, self._whole))
            if not whole and self._own is not None:
                whole = [self._pass(self._own, own=True)]
            rest = {
                partition: [c for c in calls if not c.own and self._heard[c.stage] < self._count]
                for partition, calls in self._calls.items()
            }
        return whole, Pass(None, {partition: some for partition, some in rest.items() if some})

    def with_empty_calls(self, rest: Pass, reads_once: Callable[[int], bool]) -> Pass:
        """The `rest` of `passes` with its empty calls, if it then has every partition.

        `toLocalIterator` reads a whole frame in a stage for each partition. An empty call has only
        its task's index, which is the partition's number unless a union or a `coalesce` moved it.
        """
        with self._lock:
            empty = {
                index: [call for call in some if self._heard[call.stage] < self._count]
                for index, some in self._unnamed.items()
            }
        reached = rest.calls.keys() | {index for index, some in empty.items() if some}
        moved = any(c.task and c.task[0] != p for p, some in rest.calls.items() for c in some)
        if moved or len(reached) < self._count:
            return rest
        calls = dict(rest.calls)
        for index, some in empty.items():
            named = rest.calls.get(index, [])
            stages = {call.stage for call in named}
            found = [c for c in some if c.stage not in stages and reads_once(c.stage)]
            if found:
                added = [replace(call, partition=index) for call in found]
                calls[index] = sorted(named + added, key=lambda call: call.stage)
        return Pass(None, calls) if len(calls) == self._count else rest

    def calls(self) -> dict[int, list[Receipt]]:
        """The receipts so far by partition, oldest first."""
        with self._lock:
            return {partition: list(calls) for partition, calls in self._calls.items()}

    def receipts(self) -> Iterator[Receipt]:
        return (call for calls in self.calls().values() for call in calls)

    def stages(self) -> set[int]:
        """Those that have reported a call."""
        with self._lock:
            return set(self._heard)

    def feeding(
        self, own: Set[int], earlier: Set[int], *, replaces: bool = False, repeated: bool = False
    ) -> Feeding:
        """The calls of a job's `own` stages and of some `earlier` ones.

        With `replaces`, only the latest of the earlier stages that ran a partition counts for it.
        """
        with self._lock:
            stages, parts = own | earlier, []
            thinned = not self._thinned.isdisjoint(stages)
            if thinned and self._varied:
                return Feeding(differs=True)
            for calls in self._calls.values():
                found = [call for call in calls if call.stage in stages]
                if thinned:
                    found = calls  # each dropped call was like these
                elif replaces:
                    last = max((c.stage for c in found if c.stage in earlier), default=None)
                    found = [call for call in found if call.stage in own or call.stage == last]
                parts += [[[call] for call in found]] if found else []
            empty = [stage for stage in stages if stage in self._empty]
            if len(parts) == self._count or not (empty or earlier):
                return Feeding(parts, len(parts) == self._count)
            # An empty call has no partition's number, so one partition may have sent several.
            sure = not repeated and any(
                self._heard[stage] == self._count and self.has_no_duplicates(stage)
                for stage in empty
            )
            return Feeding(parts, sure or None)

    def empty_calls(self) -> dict[int, int]:
        """How many calls had no rows, by stage. One partition may be counted several times."""
        with self._lock:
            return {stage: len(tasks) for stage, tasks in self._empty.items()}

    def has_no_duplicates(self, stage: int) -> bool:
        """Whether each of a stage's tasks is known to have reported from one attempt only."""
        with self._lock:
            tasks = set(self._empty.get(stage, ()))
            tasks.update(call.task for call in self.receipts() if call.stage == stage)
        return len({task[0] for task in tasks if task}) == len(tasks)

    def count(self, calls: list[Receipt]) -> None:
        with self._lock:
            self._counted = {call.partition: call.outcome for call in calls}
            self._unlike, self.differs = {}, None

    def lose(self, files: Collection[str]) -> None:
        with self._lock:
            self._calls = {p: [c.without(files) for c in some] for p, some in self._calls.items()}


class EagerTrace(Trace):
    """Where a map runs as it is called, its first stage made the rows."""

    def feeding(self, log: ReceiptLog, *, repeated: bool) -> Feeding:
        assert isinstance(log, StageLog)
        return log.feeding(set(), set(sorted(log.stages())[:1]))
