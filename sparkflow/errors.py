"""Every error and warning that sparkflow raises."""

from __future__ import annotations

import builtins
import functools
from typing import TYPE_CHECKING, Any, TypeVar

if TYPE_CHECKING:
    import pyarrow as pa

_E = TypeVar("_E", bound="SparkflowError")


class SparkflowError(Exception):
    """The base of every error that sparkflow raises."""

    # A row's number and cells, or None and a group's key, until it is worded.
    _failed: tuple[int | None, pa.RecordBatch] | None = None
    _repeats: BaseException | None = None  # another error, whose message starts this one's
    _has_values = False  # whether the message may quote data, though its class seldom does
    _of_the_job = False  # whether no row is to blame, whatever its class

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), self.args, _state(self)


def _state(error: SparkflowError) -> dict[str, Any]:
    return {name: part for name, part in vars(error).items() if name != "_repeats"}


class SparkflowWarning(UserWarning):
    """A result may not be the one you meant, such as a value read before its `reduce`."""


class NotInitializedError(SparkflowError, LookupError):
    """No resource has this name, or the handle's resource was freed."""


class StateLostError(SparkflowError):
    """An executor-scope copy is gone, and cannot be computed again."""


class FunctionError(SparkflowError):
    """Your function raised. The message starts with that exception and its line.

    The error is also an instance of the exception's nearest built-in class, so
    `except ZeroDivisionError` works as it would without Spark.

    `row` is a dict: from `map_rows` of the failing row's arguments, and from `map_groups` of the
    group's key. Otherwise it is None, as it is where it could only come through Spark's logs and
    `spark.sparkflow.showRows` is off.
    """

    row: dict[str, Any] | None = None


class BadTypeError(SparkflowError, TypeError):
    """An argument is of the wrong kind."""


class BadValueError(SparkflowError, ValueError):
    """An argument is of the right kind, but cannot be used."""


class CastError(BadTypeError, BadValueError):
    """A value does not fit the type that has to hold it."""


class RangeError(CastError, OverflowError):
    """A number, or a sum, is outside the range of its type."""


class BadIndexError(BadValueError, IndexError):
    """An index is outside a variable."""


class BadKeyError(BadValueError, KeyError):
    """A profile has no such column, or a transform no such output."""

    __str__ = BadValueError.__str__  # KeyError's would put quotes around the message


class WriteError(BadTypeError, BadValueError):
    """A write is not allowed here, or not under this merge rule."""


class LimitError(BadValueError):
    """Input is past a limit stated in docs/limits.md."""


class IncompleteError(SparkflowError):
    """`reduce` cannot count every row once."""


class CheckError(SparkflowError):
    """`write` published nothing, because its `check` refused the work or every row failed."""


class LawError(SparkflowError, AssertionError):
    """A merge function breaks a law."""


class CacheError(SparkflowError):
    """A file of the session cache is damaged, or cannot be written."""


class CacheLimitError(CacheError, LimitError):
    """An object is larger than the session cache may hold."""


class ServerError(SparkflowError):
    """The parameter server cannot start, cannot be reached, or refused a request."""


class StorageError(SparkflowError, OSError):
    """Stored data is not there, or its file system refuses a read or a write."""


class NothingSavedError(StorageError, FileNotFoundError):
    """A path has neither a checkpoint nor a commit of `write`."""


class DamagedError(BadValueError):
    """A file of a checkpoint, a sharded table or an input is missing, truncated or altered."""


class UnpickleError(SparkflowError):
    """A `Mergeable` in an intact checkpoint needs code that this process lacks."""


def with_values(error: _E) -> _E:
    """Mark an error that quotes data, to keep that from Spark's logs. A type error needs none."""
    error._has_values = True
    return error


@functools.cache
def function_error(builtin: str) -> type[FunctionError]:
    """The `FunctionError` that is also the built-in exception of this name."""
    base = getattr(builtins, builtin, None)
    # The others cannot be built from a message alone, or would end a generator silently.
    unfit = (UnicodeError, StopIteration, StopAsyncIteration, SyntaxError)
    if not (isinstance(base, type) and issubclass(base, Exception)) or base is Exception:
        return FunctionError
    if issubclass(base, unfit) or builtin == "ExceptionGroup":
        return function_error("ValueError") if issubclass(base, ValueError) else FunctionError
    members = {
        "__module__": __name__,
        "__str__": Exception.__str__,  # KeyError would quote the message
        "__reduce__": lambda error: (_rebuild, (builtin, error.args), _state(error)),
    }
    return type(f"FunctionError[{builtin}]", (FunctionError, base), members)


def _rebuild(builtin: str, args: tuple[object, ...]) -> FunctionError:
    """A checkpoint that holds such an error names this function."""
    return function_error(builtin)(*args)
