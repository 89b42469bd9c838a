"""What tasks did to a variable, on its way to the driver."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

from sparkflow.arrays.arithmetic import Array
from sparkflow.state.combiners.base import Combiner, State
from sparkflow.state.protocols import ABSENT


@dataclass
class VariableChanges:
    """The state that tasks published, as one group, and the rows that they read.

    `optimizer` is a total of optimizer states, each multiplied by its replica's rows, which are
    `trained` in all.
    """

    state: State
    mark: int
    rows: int
    stamp: int
    optimizer: Array | None = None
    trained: int = 0

    @property
    def written(self) -> bool:
        """False for replicas that only read. They have rows and no state."""
        return self.mark != ABSENT

    def split(self, rule: Combiner, shards: int) -> list[VariableChanges | None]:
        """Cut the arrays into shards, as far as the rule can."""
        if not self.written:
            return [self] * shards
        pieces = [replace(self, state=part) for part in rule.cut(self.state, shards)]
        if self.optimizer is not None:
            parts = np.array_split(self.optimizer, len(pieces))
            for piece, part in zip(pieces, parts, strict=True):
                piece.optimizer = part
        return [*pieces, *[None] * (shards - len(pieces))]

    @staticmethod
    def join(pieces: list[VariableChanges]) -> VariableChanges:
        """Put shards together again."""
        if len(pieces) == 1 or not pieces[0].written:
            return pieces[0]
        first = np.concatenate([piece.state[0] for piece in pieces], axis=1)
        whole = replace(pieces[0], state=[first, *pieces[0].state[1:]])
        if states := [piece.optimizer for piece in pieces if piece.optimizer is not None]:
            whole.optimizer = np.concatenate(states)
        return whole


class VariableMerger:
    """Combines changes by a rule, in any order."""

    def __init__(self, rule: Combiner, what: str) -> None:
        self._rule, self._what = rule, what
        self._total: VariableChanges | None = None
        self._owned = False

    def add(self, changes: VariableChanges) -> None:
        total = self._total
        if total is None:
            self._total = replace(changes)
            return
        if not total.written:
            total.state = changes.state
        elif changes.written:
            merge = self._rule.merge_into if self._owned else self._rule.merge
            total.state, self._owned = merge(total.state, changes.state, self._what), True
        if changes.optimizer is not None:
            held = total.optimizer
            total.optimizer = changes.optimizer if held is None else held + changes.optimizer
        total.mark |= changes.mark
        total.rows += changes.rows
        total.trained += changes.trained

    def result(self) -> VariableChanges | None:
        return self._total


class LatestMerger:
    """Keeps the changes that have the latest stamp."""

    def __init__(self) -> None:
        self._latest: VariableChanges | None = None

    def add(self, changes: VariableChanges) -> None:
        if self._latest is None or changes.stamp >= self._latest.stamp:
            self._latest = replace(changes)

    def result(self) -> VariableChanges | None:
        return self._latest
