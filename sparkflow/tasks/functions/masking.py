"""The text of an error without the data in it, for Spark, which logs every failure.

A message may quote a value whole, in part or changed, so looking for the value would not find it.
Instead this keeps only the phrases that are known to come from code, and hides all the rest.
"""

from __future__ import annotations

import builtins
import contextlib
import dis
import functools
import logging
import os
import re
import sys
import traceback
import types
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np
import pyarrow as pa

from sparkflow.arrays.columns.types import describe
from sparkflow.errors import (
    BadIndexError,
    BadTypeError,
    BadValueError,
    SparkflowError,
    WriteError,
    with_values,
)
from sparkflow.state import context, stack
from sparkflow.tasks.functions.survey import edges

HIDDEN = "<hidden>"
REMEDY = (
    "Spark logs this message, so it has no values; to see them, set spark.sparkflow.showRows=true"
)

_log = logging.getLogger("sparkflow")
_PLACEHOLDER = re.compile(r"\{[^{}]*\}|%(?:\(\w+\))?[-#0 +.\d]*[a-z]")
_PUNCTUATION = " \n,:;.()[]"
_LABELS = ("what", "name", "remedy")  # sparkflow's variables that name a column or a resource
# What Python and NumPy say in C, where no traceback leads to the text.
_BUILT_IN = """
    division by zero|float division by zero|integer division or modulo by zero|float modulo
    integer modulo by zero|float floor division by zero|math domain error|math range error
    invalid literal for int() with base 10|could not convert string to float|out of range
    cannot convert float NaN to integer|cannot convert float infinity to integer
    list index|tuple index|string index|list assignment index|pop from empty list|is not in list
    unsupported operand type(s) for|not supported between instances of|can only concatenate
    object has no attribute|has no attribute|object is not subscriptable|object is not iterable
    object is not callable|object of type|has no len()|unhashable type|is not defined
    argument must be a string|or a real number|not enough values to unpack|too many values to unpack
    cannot unpack non-iterable|got an unexpected keyword argument|required positional argument
    positional arguments but|codec can't decode byte|codec can't encode character|Expecting value
    maximum recursion depth exceeded|assignment destination is read-only|output array is read-only
    operands could not be broadcast together with shapes|is out of bounds for axis|timed out
    cannot reshape array of size|setting an array element with a sequence|zero-size array
    The truth value of an array with more than one element is ambiguous|does not match format
"""


def is_on() -> bool:
    """Whether this process is a worker whose errors may hold no values."""
    return context.on_worker() and not (context.settings and context.settings.show_rows)


def said(error: BaseException) -> str:
    """`str(error)`, even where that raises."""
    return str(traceback.TracebackException(type(error), error, None, compact=True))


def masked(error: BaseException) -> str:
    """An error's message, without what may be data."""
    text = said(error)
    if isinstance(error, SparkflowError) and type(error).__module__ == SparkflowError.__module__:
        if (inner := error._repeats) is not None:
            lead = f"{type(inner).__name__}: "
            start = len(lead) if text.startswith(lead + said(inner)) else 0
            return text[:start] + text[start:].replace(said(inner), masked(inner), 1)
        of_cells = isinstance(error, BadTypeError | BadIndexError)
        if isinstance(error, WriteError) or not (of_cells or error._has_values):
            return text
    elif type(error) in (MemoryError, ImportError, ModuleNotFoundError):
        return text
    phrases: list[str] = []
    with contextlib.suppress(Exception):  # another error would be logged with this one, unmasked
        phrases.extend(_phrases(error))
    return _keep(text, phrases)


def log(message: str, error: BaseException) -> None:
    """Log an exception of the user's that fails no task."""
    if is_on():
        lines = "".join(traceback.format_tb(error.__traceback__))
        _log.warning("%s\n%s%s: %s", message, lines, type(error).__name__, masked(error))
    else:
        _log.warning("%s", message, exc_info=error)


def naming(keys: Iterable[object], message: str) -> BadValueError:
    """An error about the keys of a dict that a function returned, which may have come from data.

    Python interns the names that are written in code, and not the strings that a row gives.
    """
    written = all(type(key) is str and sys.intern("".join(list(key))) is key for key in keys)
    return BadValueError(message) if written else with_values(BadValueError(message))


def are_of_code(values: Iterable[object]) -> bool:
    """Whether the calling code names these very objects, or a verb's function captures them."""
    known = [part for task in context.tasks.copy() for _, _, part in edges(task.function, {})]
    for frame in stack.frames():
        known += [*frame.f_code.co_consts, *map(frame.f_globals.get, frame.f_code.co_names)]
    return set(map(id, values)) <= set(map(id, known))


def _keep(text: str, phrases: Iterable[str]) -> str:
    found = {phrase for phrase in map(str.strip, phrases) if phrase.strip(_PUNCTUATION + "'")}
    patterns = [
        r"(?<!\w)" * phrase[0].isalnum() + re.escape(phrase) + r"(?!\w)" * phrase[-1].isalnum()
        for phrase in sorted(found, key=len, reverse=True)
        if phrase in text
    ]
    parts = re.split(f"({'|'.join(patterns)})", text) if patterns else [text]
    for place in range(0, len(parts), 2):
        inner = parts[place].strip(_PUNCTUATION)
        if inner not in ("", "and", "to", "not", "object"):  # these stand between names of types
            parts[place] = parts[place].replace(inner, HIDDEN, 1)
    return "".join(parts)


def _phrases(error: BaseException) -> Iterator[str]:
    own = isinstance(error, SparkflowError)
    yield from re.split(r"\||\n", _BUILT_IN)
    kinds = [kind for kind in vars(builtins).values() if isinstance(kind, type)]
    yield from (repr(kind.__name__) for kind in [*kinds, type(None)])
    if isinstance(error, OSError) and isinstance(error.errno, int):
        yield f"[Errno {error.errno}] {os.strerror(error.errno)}"
    if own:
        for name in [name for name in list(sys.modules) if name.startswith("sparkflow.")]:
            yield from _sentences(name)
    for link in _chain(error):
        trace = link.__traceback__
        while trace is not None:
            frame = trace.tb_frame
            yield from _on_line(trace)
            constants = set(map(id, frame.f_code.co_consts))
            yield from (repr(a) for a in error.args if type(a) is str and id(a) in constants)
            yield from (a for a in error.args if type(a) is str and id(a) in constants)
            if own and frame.f_globals.get("__name__", "").startswith("sparkflow."):
                for name, value in list(frame.f_locals.items()):
                    yield from _labels(name, value)
            trace = trace.tb_next


def _chain(error: BaseException | None) -> list[BaseException]:
    links: list[BaseException] = []
    while error is not None and all(error is not link for link in links):
        links.append(error)
        error = error.__cause__ or error.__context__
    return links


def _on_line(trace: types.TracebackType) -> Iterator[str]:
    """The literals and names of the statement that failed, which its traceback shows anyway.

    Any other literal may be one that the function compares its data with.
    """
    code, line, statement = trace.tb_frame.f_code, 0, list[dis.Instruction]()
    starts = dict(dis.findlinestarts(code))
    for step in dis.get_instructions(code):
        if step.offset > trace.tb_lasti:
            break
        line = starts.get(step.offset) or line
        statement = [*statement, step] if line >= (trace.tb_lineno or 0) else []
    for step in statement:
        if isinstance(step.argval, str) and step.opcode in dis.hasconst:
            yield from _PLACEHOLDER.split(step.argval)
            # The text between two quoted values of an f-string would take a quote from each.
            if step.argval == step.argval.strip():
                yield repr(step.argval)
        elif isinstance(step.argval, str) and step.opcode in dis.hasname:
            yield repr(step.argval)


def _labels(name: str, value: Any) -> Iterator[str]:
    """What one of sparkflow's variables tells of a column, a type or a resource."""
    kind = type(value)
    if kind is str and name in _LABELS:
        yield from (value, repr(value))
    elif issubclass(kind, pa.Field):
        yield from (repr(value.name), describe(value.type))
    elif issubclass(kind, pa.DataType):
        yield from (describe(value), str(value))
    elif issubclass(kind, np.dtype | np.ndarray):
        yield str(getattr(value, "dtype", value))
    elif kind.__module__.startswith("sparkflow."):
        holders = value, getattr(value, "layout", None), getattr(value, "_layout", None)
        yield from (what for held in holders if type(what := getattr(held, "what", None)) is str)
    else:
        yield (value if issubclass(kind, type) else kind).__name__


@functools.cache
def _sentences(module: str) -> list[str]:
    """The pieces of the messages in one of sparkflow's modules."""
    codes = [getattr(sys.modules[module], "__loader__").get_code(module)]  # noqa: B009
    found = []
    for code in codes:  # grows
        codes += [part for part in code.co_consts if isinstance(part, types.CodeType)]
        found += [part for part in code.co_consts if isinstance(part, str) and " " in part]
    return found
