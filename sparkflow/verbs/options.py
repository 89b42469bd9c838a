"""Checking the options that say how a map calls its function."""

from __future__ import annotations

import math
import numbers
from collections.abc import Callable, Sequence
from dataclasses import replace

import pyarrow as pa

from sparkflow.arrays.arithmetic import whole_number
from sparkflow.engines.frame import Frame
from sparkflow.errors import BadTypeError, BadValueError
from sparkflow.state.copies.driver import DriverCopy
from sparkflow.tasks.compiled import kernels
from sparkflow.tasks.functions import undo
from sparkflow.tasks.functions.call_options import ERROR, Calling
from sparkflow.tasks.functions.faults import name_of
from sparkflow.tasks.maps.step import Step
from sparkflow.verbs import parameters

_ON_ERROR = ("raise", "column")
_CONCURRENCY = 16


def calling(
    function: Callable[..., object],
    frame: Frame,
    on_error: str,
    error_column: str,
    retries: int,
    concurrency: int | None = None,
    timeout: float | None = None,
) -> Calling:
    """The options of `map_rows` or `map_blocks`."""
    yields, awaits = parameters.kind_of(function)
    if on_error not in _ON_ERROR:
        raise BadValueError(f"on_error={on_error!r}; expected one of {_ON_ERROR}")
    if not (isinstance(error_column, str) and error_column):
        raise BadTypeError(f"error_column={error_column!r}; expected a name for the new column")
    if on_error == "raise" and error_column != "error":
        raise BadValueError(f"error_column={error_column!r} needs on_error='column'")
    if on_error == "column" and frame.matches(error_column):
        raise BadValueError(
            f"the frame already has a column {error_column!r}; pass another error_column="
        )
    if timeout is not None:
        if not awaits:
            raise BadValueError(
                f"timeout={timeout!r} needs an async def, and {name_of(function)} is a plain "
                "function, which Python cannot stop; set a timeout on the client that it calls"
            )
        real = isinstance(timeout, numbers.Real) and not isinstance(timeout, bool)
        if not (real and 0 < timeout < math.inf):
            raise BadValueError(f"timeout={timeout!r}; expected a positive number of seconds")
    slots = _CONCURRENCY if awaits else 1
    if concurrency is not None:
        slots = whole_number("concurrency", concurrency, least=1)
    return Calling(
        yields,
        awaits,
        error_column if on_error == "column" else None,
        whole_number("retries", retries, least=0),
        slots if awaits or slots > 1 else None,
        timeout and float(timeout),
        may_await=not (yields or awaits) and parameters.holds_async(function),
    )


def check_compiled(function: Callable[..., object], calling: Calling) -> None:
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
