"""When a slow function's first rows leave their task, ahead of the rest of their batch.

Spark ends a task once `take` or `show` has its rows, and the worker learns that when it next sends
some. So rows leave soon at first, and then less often. A quick function ends its batch before that.
"""

from __future__ import annotations

import time

_SOONEST, _LATEST = 0.0125, 0.5  # seconds between two parts
_SHARE = 0.05  # of the time since the first
_STRIDE_SECONDS = 0.01


class Handover:
    """That of one run of a map. Unless it is `prompt`, rows keep to their batches.

    `stride` is how many plain calls to make between two looks at the clock.
    """

    def __init__(self, *, prompt: bool = False) -> None:
        self._prompt, self._due = prompt, time.monotonic() + _SOONEST
        self._first: float | None = None  # when rows first left
        self.stride = 1

    def learn(self, seconds: float) -> None:
        """Each call of the last stride took this long."""
        self.stride = max(min(2 * self.stride, int(_STRIDE_SECONDS / max(seconds, 1e-8))), 1)

    def is_due(self) -> bool:
        """Whether any rows that are ready should leave now. It says so once, as none may be."""
        if is_due := self._prompt and time.monotonic() > self._due:
            self.resume()
        return is_due

    def resume(self) -> None:
        """Some rows have left, and the function goes on."""
        now = time.monotonic()
        self._first = self._first or now
        self._due = now + min(max(_SHARE * (now - self._first), _SOONEST), _LATEST)
