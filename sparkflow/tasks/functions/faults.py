"""Errors from users' functions: worded in the task, and recognised again on the driver."""

from __future__ import annotations

import contextlib
import os
import re
import traceback
from collections.abc import Callable, Iterator
from typing import Any, ParamSpec, TypeVar

import pyarrow as pa

from sparkflow import errors
from sparkflow.errors import FunctionError, SparkflowError, function_error
from sparkflow.state import context
from sparkflow.tasks.functions import failed_row, masking
from sparkflow.tasks.functions.loaded import read_only_hint

_P = ParamSpec("_P")
_R = TypeVar("_R")
_RAISED = re.compile(r"^sparkflow\.errors\.(\w+)(?:\[(\w+)\])?: ", re.MULTILINE)
_JVM_TRACE = re.compile(r"\n+(\tat |JVM stacktrace:|Driver stacktrace:)")
_SQL_STATE = re.compile(r"\s+SQLSTATE: \w+\Z")  # Spark Connect adds it
_ARGUMENTS, _GROUP = ", whose arguments are ", ", in a group whose key is "


def name_of(function: Any) -> str:
    """How messages call a function."""
    function = getattr(function, "func", function)  # functools.partial
    return f"the function {getattr(function, '__name__', type(function).__name__)!r}"


def users_lines(error: BaseException) -> str:
    """An error's traceback, without sparkflow's own frames."""
    frames = [
        (frame, line)
        for frame, line in traceback.walk_tb(error.__traceback__)
        if not frame.f_globals.get("__name__", "").startswith("sparkflow.")
    ]
    return "".join(traceback.StackSummary.extract(iter(frames), limit=-12).format()).rstrip()


def explain(error: Exception) -> SparkflowError:
    """The error to raise for one that came out of a user's function: it, then its lines."""
    if isinstance(error, FunctionError):
        return error
    lines = users_lines(error)
    if type(error).__module__ == errors.__name__ and isinstance(error, SparkflowError):
        again = type(error)(f"{error}\n{lines}".rstrip())
        again._repeats, again._of_the_job = error, error._of_the_job
        return again
    if isinstance(error, MemoryError) and "PYSPARK_EXECUTOR_MEMORY_MB" in os.environ:
        lines += "\nspark.executor.pyspark.memory limits this worker, and counts mapped tables too"
    return as_function_error(error, f"\n{lines}{read_only_hint(error)}".rstrip())


def as_function_error(error: BaseException, more: str) -> FunctionError:
    """A user's exception as sparkflow's, with more text after its own."""
    builtin = next(kind for kind in type(error).__mro__ if kind.__module__ == "builtins")
    made = function_error(builtin.__name__)(f"{type(error).__name__}: {masking.said(error)}{more}")
    made._repeats = error
    return made


def for_spark(error: BaseException) -> BaseException:
    """What a task raises in place of an error, which holds values only under `showRows`."""
    own = isinstance(error, SparkflowError)
    # Its message has the user's lines; sparkflow's own frames would only bury them.
    trace = None if own else error.__traceback__
    if not masking.is_on():
        return error.with_traceback(trace)
    text = masking.masked(error)
    if text != masking.said(error):
        text += f"\n{masking.REMEDY}"
    kind = type(error)
    if kind.__module__ != errors.__name__:  # it may not be made from a message, or show only that
        base = Exception if isinstance(error, Exception) else BaseException
        kind = type(kind.__qualname__, (base,), {"__module__": kind.__module__})
    return kind(text).with_traceback(trace)


def recognise(text: str) -> SparkflowError | None:
    """The sparkflow error that a failed Spark job reports, without the JVM's trace."""
    found = _RAISED.search(text)
    kind = found and (function_error(found[2]) if found[2] else getattr(errors, found[1], None))
    if not (found and isinstance(kind, type) and issubclass(kind, SparkflowError)):
        return None
    message = _JVM_TRACE.split(text[found.end() :])[0].rstrip()
    message, row = failed_row.unpacked(_SQL_STATE.sub("", message))
    error = kind(message)
    if isinstance(error, FunctionError):
        error.row = row
    return error


@contextlib.contextmanager
def located(partition: int, *, show_rows: bool) -> Iterator[None]:
    """Surrounds a map's calls, to say in an error where the function failed."""
    try:
        yield
    except SparkflowError as error:
        failed, error._failed = error._failed, None
        if failed is not None or isinstance(error, FunctionError):
            message = f"{error}\nin partition {partition}"
            if failed is not None:
                message += _where(error, *failed, show=show_rows and not masking.is_on())
            error.args = (message,)
        raise


def _where(error: SparkflowError, number: int | None, cells: pa.RecordBatch, *, show: bool) -> str:
    """At which row, given its arguments. Without a `number`, in which group, given its key."""
    if not cells.num_columns:
        return f", at row number {number}"
    row = failed_row.values(cells)
    if isinstance(error, FunctionError):
        error.row = row
    if not show:
        lead = _GROUP if number is None else f", at row number {number}{_ARGUMENTS}"
        return lead + failed_row.kinds(row)
    travels = isinstance(error, FunctionError) and context.on_worker()
    packed, shown = failed_row.packed(cells) if travels else "", failed_row.shortened(row)
    if number is None:
        return f", in the group {shown}{packed}"
    return f", at the row {shown} (row number {number}){packed}"


def hides_row(error: FunctionError) -> bool:
    """Whether an error from Spark has left out the row or the key at which its function failed."""
    return error.row is None and (_ARGUMENTS in str(error) or _GROUP in str(error))


def guarded(function: Callable[_P, _R], *args: _P.args, **kwargs: _P.kwargs) -> _R:
    """Call a user's code, and put its exception and line first in what is raised."""
    try:
        return function(*args, **kwargs)
    except Exception as error:
        explained: SparkflowError = explain(error)
        if explained is error:
            raise
        raise explained from error
