"""The rules that merge each element of an array by itself."""

from __future__ import annotations

import numpy as np

from sparkflow.arrays.arithmetic import Array
from sparkflow.state.combiners.base import Combiner, State, StateReader


class Elementwise(Combiner):
    """A rule that works on any part of its first column, so a large variable need not be whole."""

    def cut(self, state: State, shards: int) -> list[State]:
        parts = np.array_split(state[0].reshape(1, -1), shards, axis=1)
        return [[part, *state[1:]] for part in parts]

    def finish_rows(self, read: StateReader, rows: Array) -> Array:
        return self.finish(read(rows))[0, ...]
