"""How a map calls its function, and what it does when a call fails."""

from __future__ import annotations

import random
from collections.abc import Callable
from dataclasses import dataclass

import pyarrow as pa

from sparkflow.errors import (
    BadTypeError,
    BadValueError,
    CacheError,
    DamagedError,
    FunctionError,
    SparkflowError,
    WriteError,
)
from sparkflow.tasks.functions.faults import guarded
from sparkflow.tasks.functions.masking import said

ERROR = pa.struct([("type", pa.string()), ("message", pa.string())])
FIRST_WAIT, _LONGEST_WAIT = 0.1, 10.0  # seconds
_OF_THE_JOB = MemoryError, WriteError, CacheError, DamagedError
_MESSAGE = 10_000  # characters
_chance = random.SystemRandom()  # the function may have seeded the usual one

RetryOn = Callable[[BaseException], object] | None  # None for every error


@dataclass(frozen=True)
class Calling:
    """The kind of a function, and the verb's options for calling it."""

    yields: bool = False
    awaits: bool = False
    error_column: str | None = None  # None where a failed call fails the task
    retries: int = 0
    concurrency: int | None = None  # None where the task's own thread makes the calls
    timeout: float | None = None
    in_order: bool = False  # whether calls that run at once have to write in the order of the rows
    may_await: bool = False  # whether a plain function holds an async def, and may return its call
    max_errors: float | None = None  # a count if it is an `int`, and else a share

    @property
    def undoes(self) -> bool:
        """Whether each call's writes are held: to drop them if it fails, or to keep their order."""
        return self.error_column is not None or self.retries > 0 or self.in_order

    def wait(self, error: BaseException, failures: int, retry_on: RetryOn) -> float | None:
        """Seconds until the next try of a call that has failed this often; None for no more."""
        if failures > self.retries or not is_rows_fault(error):
            return None
        if retry_on is not None and not _asks_for(retry_on, error):
            return None
        longest = min(FIRST_WAIT * 2.0 ** min(failures - 1, 32), _LONGEST_WAIT)
        return _chance.uniform(longest / 2, longest)

    def keeps(self, error: BaseException) -> bool:
        """Whether this error goes in the error column."""
        return self.error_column is not None and is_rows_fault(error)


@dataclass(frozen=True)
class OfClasses:
    """`retry_on` for some exception classes.

    They count by module and name, since a worker may have both a class and a pickled copy of it.
    """

    names: frozenset[tuple[str, str]]

    def __call__(self, error: BaseException) -> bool:
        return any((kind.__module__, kind.__name__) in self.names for kind in type(error).__mro__)


def _asks_for(retry_on: Callable[[BaseException], object], error: BaseException) -> bool:
    try:
        return guarded(lambda: bool(retry_on(error)))
    except SparkflowError as fault:
        fault.args = (f"{fault}\nin retry_on=, which was given a {type(error).__name__}",)
        fault._of_the_job = True
        raise


def is_rows_fault(error: BaseException) -> bool:
    """Whether an error may be down to one call. Any other would hide a fault of the whole job."""
    if isinstance(error, _OF_THE_JOB) or not isinstance(error, Exception):
        return False
    if any(getattr(link, "_of_the_job", False) for link in (error, error.__cause__)):
        return False
    if isinstance(error, SparkflowError):
        return isinstance(error, BadTypeError | BadValueError | FunctionError)
    grouped = any(kind.__name__ == "ExceptionGroup" for kind in type(error).__mro__)
    return not grouped or all(map(is_rows_fault, getattr(error, "exceptions", ())))


def error_cell(error: BaseException) -> dict[str, str]:
    """An error as a value of the error column."""
    message = said(error)[:_MESSAGE].encode(errors="backslashreplace").decode()
    return {"type": type(error).__name__.partition("[")[0], "message": message}
