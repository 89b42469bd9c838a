"""Checking the options that say how a map calls its function."""

from __future__ import annotations

import asyncio
import numbers
import types
import typing
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from typing import Any, cast

import numpy as np
import pyarrow as pa

from sparkflow.arrays.arithmetic import whole_number
from sparkflow.engines.frame import Frame
from sparkflow.errors import BadTypeError, BadValueError
from sparkflow.state.copies.driver import DriverCopy
from sparkflow.tasks.compiled import kernels
from sparkflow.tasks.functions import undo
from sparkflow.tasks.functions.call_options import ERROR, Calling, OfClasses, RetryOn
from sparkflow.tasks.functions.faults import name_of
from sparkflow.tasks.maps.step import Step
from sparkflow.verbs import parameters

_ON_ERROR = ("raise", "column")
_CONCURRENCY = 16
_TIMEOUTS = {TimeoutError, asyncio.TimeoutError}  # which are one class only from Python 3.11
_TINY = 1e-100  # nearer the ends of the floats, a number's inverse may overflow


def calling(
    function: Callable[..., object],
    on_error: str,
    error_column: str,
    retries: int,
    max_errors: float | None = None,
    concurrency: int | None = None,
    timeout: float | None = None,
) -> Calling:
    """The options of a map verb."""
    yields, awaits = parameters.kind_of(function)
    if on_error not in _ON_ERROR:
        raise BadValueError(f"on_error={on_error!r}; expected one of {_ON_ERROR}")
    if not (isinstance(error_column, str) and error_column):
        raise BadTypeError(f"error_column={error_column!r}; expected a name for the new column")
    if on_error == "raise" and error_column != "error":
        raise BadValueError(f"error_column={error_column!r} needs on_error='column'")
    if on_error == "raise" and max_errors is not None:
        raise BadValueError(
            f"max_errors={max_errors!r} needs on_error='column'; without it the first bad row "
            "fails its task"
        )
    if timeout is not None:
        if not awaits:
            raise BadValueError(
                f"timeout={timeout!r} needs an async def, and {name_of(function)} is a plain "
                "function, which Python cannot stop; set a timeout on the client that it calls"
            )
        timeout = _positive("timeout", timeout, "seconds")
    slots = _CONCURRENCY if awaits else 1
    if concurrency is not None:
        slots = whole_number("concurrency", concurrency, least=1)
    return Calling(
        yields,
        awaits,
        error_column if on_error == "column" else None,
        whole_number("retries", retries, least=0),
        slots if awaits or slots > 1 else None,
        timeout,
        may_await=not (yields or awaits) and parameters.holds_async(function),
        max_errors=None if max_errors is None else _budget(max_errors),
    )


def _is_real(value: object) -> bool:
    return isinstance(value, numbers.Real) and not isinstance(value, bool)


def _positive(name: str, value: float, unit: str) -> float:
    if not (_is_real(value) and _TINY < np.asarray(value).item() < 1 / _TINY):
        raise BadValueError(f"{name}={value!r}; expected a positive number of {unit}")
    return float(value)


def _budget(limit: float) -> float:
    is_count = isinstance(limit, numbers.Integral)
    if not (_is_real(limit) and limit >= 0 and (is_count or limit < 1)):
        raise BadValueError(
            f"max_errors={limit!r}; expected a whole number of rows, such as 10, or a share below "
            "1, such as 0.05"
        )
    return int(limit) if is_count else float(limit)


def rate(value: float | None) -> float | None:
    """The calls in a second that `rate=` allows."""
    return None if value is None else _positive("rate", value, "calls per second")


def retry_on(given: Any, calling: Calling) -> RetryOn:
    """`retry_on=` as a function of the exception."""
    if given is None:
        return None
    if not calling.retries:
        raise BadValueError("retry_on= chooses the errors that retries= applies to; pass retries=")
    expected = "expected exception classes, or a plain function of the exception"
    if typing.get_origin(given) in (typing.Union, types.UnionType):
        given = typing.get_args(given)
    if isinstance(given, type) or typing.get_origin(given) or not callable(given):
        kinds = list(given) if isinstance(given, list | tuple | set | frozenset) else [given]
        if not (kinds and all(isinstance(k, type) and issubclass(k, Exception) for k in kinds)):
            raise BadTypeError(f"retry_on={given!r}; {expected}")
        if not _TIMEOUTS.isdisjoint(kinds):
            kinds += _TIMEOUTS
        return OfClasses(frozenset((kind.__module__, kind.__name__) for kind in kinds))
    try:
        parameters.signature(given).bind(None)
    except TypeError as error:
        raise BadTypeError(f"retry_on={given!r} cannot be called ({error}); {expected}") from None
    return cast(RetryOn, given)


def check_error_column(calling: Calling, frame: Frame, kept: Iterable[int]) -> None:
    """Refuse an error column that has the name of one of these columns of the input."""
    if (name := calling.error_column) is not None and set(frame.matches(name)).intersection(kept):
        raise BadValueError(f"the frame already has a column {name!r}; pass another error_column=")


def check_compiled(function: Callable[..., object], calling: Calling, rate: float | None) -> None:
    """Refuse `compile=True` where it would mean nothing, or where Numba is missing."""
    if calling.yields or calling.awaits:
        raise BadTypeError(
            f"compile=True needs a function that returns its result, and {name_of(function)} is "
            f"{'an async def' if calling.awaits else 'a generator'}; leave out compile=True"
        )
    if calling.concurrency is not None:
        raise BadValueError(
            f"concurrency={calling.concurrency} overlaps calls that wait, and compiled code never "
            "waits; leave out concurrency= or compile=True"
        )
    if rate is not None:
        raise BadValueError(
            f"rate={rate:g} spaces calls out, and compiled code makes a whole batch of them at "
            "once; leave out rate= or compile=True"
        )
    kernels.require_numba()


def with_resources(step: Step, resources: Sequence[DriverCopy]) -> Step:
    """The step, set to keep this state exact. It raises where its options could not."""
    held = [resource.spec for resource in resources if undo.is_held(resource.spec)]
    ordered = bool(step.calling.concurrency) and any(
        spec.layout.rule.needs_order() for spec in held
    )
    for spec in held:
        if spec.layout.undoable:
            continue
        if step.calling.undoes:
            reason = "on_error='column' and retries cannot undo a failed call's changes to it"
        elif ordered:
            reason = "its changes cannot wait for their row's turn, as merge='last' needs them to"
        elif step.calling.concurrency and not step.calling.awaits:
            reason = "the threads of concurrency= would change one object at once"
        else:
            continue
        raise BadValueError(
            f"{step.what} holds {spec.what}, and {reason}; use an sf.Variable or an "
            "sf.MutableHashTable, or fill it in a second map of the result"
        )
    return replace(step, calling=replace(step.calling, in_order=ordered))


def with_errors(step: Step, frame: Frame, fields: list[pa.Field]) -> list[pa.Field]:
    """A function's outputs, and the error column if there is one."""
    if (name := step.calling.error_column) is None:
        return fields
    for field in fields:
        if field.name == name or (not frame.case_sensitive and field.name.lower() == name.lower()):
            raise BadValueError(f"{step.what} has an output {name!r}; pass another error_column=")
        if not field.nullable:
            raise BadValueError(
                f"the output {field.name!r} is NOT NULL, but on_error='column' makes it null in a "
                "row that fails; allow nulls in schema="
            )
    return [*fields, pa.field(name, ERROR)]
