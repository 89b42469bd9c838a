"""Letting Spark 3.5 end a task whose slow function has given `take` its rows.

That release first waits for the thread that sends the task's input, which is stuck for as long as
the worker reads none. It gives up only after 3 seconds, in which the function goes on being called.
"""

from __future__ import annotations

import collections
import threading
from collections.abc import Iterator

import pyarrow as pa

from sparkflow.tasks.functions.site import Batches

_STEP_BYTES = 2 * 2**20  # a socket wakes its writer only after a large read
_MOST_BYTES = 64 * 2**20


class ReadAhead:
    """A task's input. A thread reads ahead, since the next batch may be long in coming."""

    def __init__(self, batches: Batches) -> None:
        self._source, self._held = iter(batches), collections.deque[pa.RecordBatch]()
        self._thread: threading.Thread | None = None
        self._error: BaseException | None = None
        self._is_stalled = False

    def __iter__(self) -> Iterator[pa.RecordBatch]:
        return self

    def __next__(self) -> pa.RecordBatch:
        self._is_stalled = False
        if not self._held and self._thread is not None:
            self._thread.join()
        if self._held:
            return self._held.popleft()
        if self._error is not None:
            raise self._error
        return next(self._source)

    def after_output(self) -> None:
        """Rows have left. If some had before, and no input was taken since, read a little more."""
        is_idle = self._thread is None or not self._thread.is_alive()
        if self._is_stalled and is_idle and self._error is None:
            room = _MOST_BYTES - sum(batch.get_total_buffer_size() for batch in self._held)
            if room > 0:
                self._thread = threading.Thread(target=self._read, daemon=True)
                self._thread.start()
        self._is_stalled = True

    def _read(self) -> None:
        size = 0
        try:
            while size < _STEP_BYTES:
                self._held.append(batch := next(self._source))
                size += batch.get_total_buffer_size()
        except BaseException as error:  # the end of the input too
            self._error = error
