"""Row functions that stand in for a model. Workers import this module, so it starts nothing."""

from __future__ import annotations

import os
import time

import numpy as np

from benchmarks.writing_jobs import TEXT

BUSY_SECONDS, WAITING_SECONDS = 0.0004, 0.002
CALL = np.dtype([("id", "i8"), ("worker", "i8"), ("start", "f8"), ("end", "f8")])


def busy_words(text: str) -> int:
    """Count the words, and keep a core busy for the same time on any machine."""
    until = time.thread_time() + BUSY_SECONDS
    while time.thread_time() < until:
        pass
    return TEXT.function(text)


def logged(log: str, id: int) -> int:
    """Wait a little, and add a `CALL` to a file, which a kill does not lose."""
    start = time.time()
    time.sleep(WAITING_SECONDS)
    with open(log, "ab") as file:
        file.write(np.array((id, os.getpid(), start, time.time()), CALL).tobytes())
    return id
