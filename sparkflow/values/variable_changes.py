"""What tasks did to a variable, on its way to the driver."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

from sparkflow.values.casting import Array
from sparkflow.values.protocols import ABSENT
from sparkflow.values.rules import Rule


@dataclass
class VariableChanges:
    """A flat array of changes. For a mean it is a total, and `weight` the count.

    Under "replica_mean" each replica's change is multiplied by its rows, which are the weight.
    `optimizer` is such a total of optimizer states, from replicas with `trained` rows in all.
    """

    values: Array
    mark: int
    weight: int
    stamp: int
    optimizer: Array | None = None
    trained: int = 0

    @property
    def written(self) -> bool:
        """False for replicas that only read. They have a weight and no values."""
        return self.mark != ABSENT

    def split(self, shards: int) -> list[VariableChanges]:
        """Cut the arrays into shards."""
        pieces = [replace(self, values=part) for part in np.array_split(self.values, shards)]
        if self.optimizer is not None:
            for piece, part in zip(pieces, np.array_split(self.optimizer, shards), strict=True):
                piece.optimizer = part
        return pieces

    @staticmethod
    def join(pieces: list[VariableChanges]) -> VariableChanges:
        """Put shards together again."""
        whole = replace(pieces[0], values=np.concatenate([piece.values for piece in pieces]))
        if states := [piece.optimizer for piece in pieces if piece.optimizer is not None]:
            whole.optimizer = np.concatenate(states)
        return whole


class VariableMerger:
    """Combines changes by a rule, in any order."""

    def __init__(self, rule: Rule, what: str) -> None:
        self._rule, self._what = rule, what
        self._total: VariableChanges | None = None
        self._owned = False

    def add(self, changes: VariableChanges) -> None:
        rule, total = self._rule, self._total
        if total is None or (rule.name == "last" and changes.stamp >= total.stamp):
            self._total = replace(changes)
        elif rule.name != "last":
            if not total.written:
                total.values = changes.values
            elif changes.written:
                self._combine(total, changes.values)
            if changes.optimizer is not None:
                held = total.optimizer
                total.optimizer = changes.optimizer if held is None else held + changes.optimizer
            total.mark |= changes.mark
            total.weight += changes.weight
            total.trained += changes.trained

    def _combine(self, total: VariableChanges, values: Array) -> None:
        if self._owned and self._rule.adds and total.values.dtype.kind == "f":
            total.values += values
        else:
            total.values, self._owned = self._rule.combine(total.values, values, self._what), True

    def result(self) -> VariableChanges | None:
        return self._total
