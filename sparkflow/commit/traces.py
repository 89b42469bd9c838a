"""What an engine can tell of the calls whose rows went into one job."""

from __future__ import annotations

import contextlib
import threading
from abc import ABC, abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Generic, TypeVar

from sparkflow.commit.receipts import Receipt, ReceiptLog
from sparkflow.errors import IncompleteError

ADVICE = "write the very frame that the map returned, or make the map the last step"


class UnsureError(IncompleteError):
    """It is not known which calls gave a job its rows. Running the job again may help."""


@dataclass(frozen=True)
class Feeding:
    """The calls of one phase that may have given a job its rows.

    Each of `parts` is a part of the input, with the calls of each attempt at it.
    """

    parts: list[list[list[Receipt]]] = field(default_factory=list)
    whole: bool | None = True  # whether no part is missing; None if only the input can tell
    lasting: bool = False  # whether Spark keeps their rows, so that the next job gets the same
    differs: bool = False  # whether calls that are no longer kept may have differed


class Trace(ABC):
    """Follows the jobs of sparkflow's own that one thread runs, until `end`."""

    def __init__(self) -> None:
        self.tags: list[str] = []  # of those jobs
        self.ended = False

    def end(self) -> None:
        """Follow no more jobs."""
        self.ended = True

    @abstractmethod
    def feeding(self, log: ReceiptLog, *, repeated: bool) -> Feeding:
        """The calls in a phase's log. A `repeated` phase stands more than once in the plan."""


T = TypeVar("T", bound=Trace)


class Following(threading.local, Generic[T]):
    """Each thread's trace. It is `active` only within a job of sparkflow's own."""

    _trace: T | None = None
    active: T | None = None

    def start(self, trace: T) -> T:
        """Have this thread's next jobs go to a trace."""
        self._trace = trace
        return trace

    @contextlib.contextmanager
    def job(self, tag: str) -> Iterator[None]:
        """Surrounds a job. One that fails ends the trace."""
        if self._trace is not None and self._trace.ended:
            self._trace = None
        trace, outer = self._trace, self.active
        if trace is None:
            yield
            return
        trace.tags.append(tag)
        self.active = trace
        try:
            yield
        except BaseException:
            trace.end()
            raise
        finally:
            self.active = outer
