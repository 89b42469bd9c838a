"""Calling a function on a block or a group: once, or with retries and its writes held."""

from __future__ import annotations

import time
from collections.abc import Callable
from typing import TypeVar

from sparkflow.tasks.functions.binding import Call
from sparkflow.tasks.functions.call_options import is_rows_fault
from sparkflow.tasks.functions.inputs import Block
from sparkflow.tasks.functions.undo import Undo
from sparkflow.tasks.maps.step import Step

_T = TypeVar("_T")


def once(step: Step, call: Call, arguments: list[Block], rows: int, retry: bool = False) -> object:
    """The function's result. `rows` are those that no earlier call had."""
    meter, failed = call.meter, True
    meter.wait()
    began = meter.begin(rows, retry)
    try:
        result, failed = step.inputs.call_block(call.function, arguments), False
    finally:
        meter.end(began, failed)
    return result


def until_done(
    step: Step,
    call: Call,
    undo: Undo,
    arguments: Callable[[], list[Block] | None],
    rows: int,
    convert: Callable[[object], _T],
    *,
    retried: bool = True,
) -> tuple[_T | BaseException, bool]:
    """The converted result and True, or an error for the error column and False. Others raise.

    Each try gets its `arguments` afresh, and None stands for no rows, and no call.
    """
    failures = 0
    while True:
        given, result, returned = arguments(), None, False
        undo.mark()
        try:
            if given is not None:
                with call.running():
                    result = once(step, call, given, 0 if failures else rows, failures > 0)
            returned = True
            converted = convert(result)
            break
        except Exception as explained:
            error = (is_rows_fault(explained) and explained.__cause__) or explained
            failures += 1
            undo.drop()
            undo.keep(1)
            again = retried and not returned
            if again and (seconds := step.calling.wait(error, failures, call.retry_on)) is not None:
                time.sleep(seconds)
            elif step.calling.keeps(error):
                return error, False
            else:
                raise
    undo.keep(1)
    return converted, True
