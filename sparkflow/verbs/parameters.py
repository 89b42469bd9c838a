"""Matching a function's parameters to a frame's columns."""

from __future__ import annotations

import inspect
import re
from collections.abc import Mapping, Sequence
from typing import Any

from sparkflow.columns.types import describe, is_number, is_vector, shape_of
from sparkflow.engines.base import Frame
from sparkflow.errors import BadTypeError, BadValueError
from sparkflow.phase.faults import name_of
from sparkflow.phase.inputs import Input, Inputs
from sparkflow.values.casting import is_list

NULLS = ("raise", "skip", "mask")

_ARROW = re.compile(r"\b(pa|pyarrow)\.(\w+\.)*\w*Array\b")
_SPARSE = re.compile(r"\bcsr_(array|matrix)\b")
_BY_POSITION = (inspect.Parameter.POSITIONAL_ONLY, inspect.Parameter.POSITIONAL_OR_KEYWORD)


def signature(function: Any) -> inspect.Signature:
    """The signature of a user's function."""
    if not callable(function):
        raise BadTypeError(
            f"the first argument has to be a function, not a {type(function).__name__}; "
            "the frame comes second"
        )
    asynchronous = inspect.iscoroutinefunction(function) or inspect.isasyncgenfunction(function)
    if asynchronous or inspect.isgeneratorfunction(function):
        raise BadTypeError(f"{name_of(function)} has to return its result, not yield or await it")
    try:
        return inspect.signature(function)
    except (TypeError, ValueError):
        raise BadTypeError(
            f"{name_of(function)} does not say what its parameters are; wrap it in a lambda"
        ) from None


def check_nulls(nulls: Any) -> str:
    """Check a `nulls=` argument."""
    if nulls not in NULLS:
        raise BadValueError(f"nulls={nulls!r}; expected one of {NULLS}")
    return str(nulls)


def bind(
    function: Any,
    frame: Frame,
    feed_dict: Mapping[str, str] | None,
    nulls: str = "raise",
    first: Sequence[int] = (),
) -> tuple[Inputs, list[int]]:
    """The function's inputs, and the positions of the columns that they read, after `first`."""
    parameters, what = signature(function).parameters, name_of(function)
    check_nulls(nulls)
    if not isinstance(feed_dict, Mapping | None):
        raise BadTypeError(f"feed_dict={feed_dict!r}; expected {{'parameter': 'column'}}")
    fed = dict(feed_dict or {})
    columns = list(first)
    inputs: list[Input] = []

    def add(name: str, keyword: str | None, annotation: Any) -> None:
        remedy = f"; to feed it another, pass feed_dict={{{name!r}: 'column'}}"
        position = frame.find(fed.pop(name, name), f"parameter {name!r} of {what}", remedy)
        if position not in columns:
            columns.append(position)
        field, form = frame.field(position), _form(annotation)
        if form == "sparse":
            _check_sparse(field)
        inputs.append(
            Input(keyword, columns.index(position), field.name, form, shape_of(field), name)
        )

    skipped = False
    for name, parameter in parameters.items():
        if parameter.kind is parameter.VAR_KEYWORD:
            for extra in list(fed):
                add(extra, extra, parameter.annotation)
        elif parameter.kind is parameter.VAR_POSITIONAL:
            continue
        elif name in fed or parameter.default is parameter.empty:
            if skipped and parameter.kind is parameter.POSITIONAL_ONLY:
                raise BadValueError(f"{what} takes {name!r} by position, so feed those before it")
            in_turn = parameter.kind in _BY_POSITION and not skipped
            add(name, None if in_turn else name, parameter.annotation)
        else:
            skipped = True
    if fed:
        raise BadValueError(f"feed_dict names {list(fed)}, but {what} takes {list(parameters)}")
    return Inputs(tuple(inputs), nulls), columns


def _form(annotation: Any) -> str:
    """By name, because an annotation may be a string, and SciPy need not be installed."""
    text = annotation if isinstance(annotation, str) else repr(annotation)
    return "arrow" if _ARROW.search(text) else "sparse" if _SPARSE.search(text) else "numpy"


def _check_sparse(field: Any) -> None:
    if not (is_vector(field.type) or (is_list(field.type) and is_number(field.type.value_type))):
        raise BadTypeError(
            f"column {field.name!r} is {describe(field.type)}, but a CSR array needs ML vectors "
            "or arrays of numbers"
        )
