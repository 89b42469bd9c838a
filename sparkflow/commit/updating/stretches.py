"""Finding long stretches of failed rows, such as an outage leaves, so that they are done again."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np
import pyarrow as pa

from sparkflow.arrays.columns.batches import joined
from sparkflow.commit.writing.task import any_valid
from sparkflow.tasks.functions.site import Batches, Lasting

LEAST = 100  # failed rows, one after another


class Stretches:
    """Those of one task, whose rows have an error in the columns at some places.

    It finds none once bad rows have left writes, which would count twice if they were done again.
    """

    def __init__(self, errors: tuple[int, ...], lasting: Lasting) -> None:
        self._errors, self._lasting = errors, lasting
        self._goes_on = False  # whether the last row was in a stretch

    def parted(self, batches: Batches) -> Iterator[tuple[pa.RecordBatch, bool]]:
        """The same rows in order, each part with whether it is in a stretch."""
        held: list[pa.RecordBatch] = []  # failed rows that may yet be the start of one
        for batch in batches:
            if self._lasting.bad_rows_wrote or (failed := any_valid(batch, self._errors)) is None:
                self._goes_on = False
                yield from ((part, False) for part in (*held, batch))
                held = []
                continue
            before, whole = sum(map(len, held)), joined([*held, batch])
            good = before + np.flatnonzero(~failed.to_numpy(zero_copy_only=False))
            bounds = np.concatenate([[-1 - LEAST * self._goes_on], good, [len(whole)]])
            start = 0
            for gap in np.flatnonzero(np.diff(bounds) > LEAST):
                first, end = max(int(bounds[gap]) + 1, 0), int(bounds[gap + 1])
                yield from ((whole[start:first], False), (whole[first:end], True))
                start = end
            self._goes_on, tail = start == len(whole), max(start, int(bounds[-2]) + 1)
            yield whole[start:tail], False
            held = [whole[tail:]]
        yield from ((part, False) for part in held)
