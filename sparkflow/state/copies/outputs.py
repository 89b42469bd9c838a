"""Keeping a task's rows back until the writes that they made have left the task."""

from __future__ import annotations

import time
from collections.abc import Callable, Iterable, Iterator

import pyarrow as pa

from sparkflow.state.copies.access import Access

_MOST_ROWS, _MOST_BYTES = 10_000, 4 * 2**20  # that wait, before the writes are sent early
_MOST_SECONDS = 1.0


def after_writes(
    batches: Iterable[pa.RecordBatch], copies: Callable[[], Iterable[Access]]
) -> Iterator[pa.RecordBatch]:
    """The same batches, each once no write from it or from before it is unsent.

    Whoever has a row may end the task at once, as `limit` does, and then no write is sure to go.
    """
    held: list[pa.RecordBatch] = []
    rows, size, since = 0, 0, time.monotonic()
    for batch in batches:
        held.append(batch)
        if any(copy.has_unsent() for copy in copies()):
            rows, size = rows + batch.num_rows, size + batch.nbytes
            if (
                rows < _MOST_ROWS
                and size < _MOST_BYTES
                and time.monotonic() < since + _MOST_SECONDS
            ):
                continue
        yield from _sent(held, copies())
        held, rows, size, since = [], 0, 0, time.monotonic()
    yield from _sent(held, copies())


def _sent(held: list[pa.RecordBatch], copies: Iterable[Access]) -> list[pa.RecordBatch]:
    for copy in copies:
        copy.send()
    return held
