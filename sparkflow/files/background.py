"""A thread that keeps a writer's files fresh while the writer is busy."""

from __future__ import annotations

import contextlib
import threading
from collections.abc import Callable, Iterator


@contextlib.contextmanager
def alongside(work: Callable[[threading.Event], None], name: str) -> Iterator[None]:
    """Run some work during a block. It has to return once its event is set."""
    ended = threading.Event()
    thread = threading.Thread(target=work, args=(ended,), name=name, daemon=True)
    try:
        with contextlib.suppress(RuntimeError):  # an exiting interpreter refuses threads
            thread.start()
        yield
    finally:
        ended.set()
        if thread.is_alive():
            thread.join()
