"""The columns that a function returns: declared, annotated, or found by trying it."""

from __future__ import annotations

import contextlib
import dis
import functools
import inspect
import typing
from collections import abc
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import pyarrow as pa

from sparkflow.arrays.columns import infer, vectors
from sparkflow.arrays.columns.types import as_fine_as, is_variant, is_vector
from sparkflow.arrays.keys.casting import is_list
from sparkflow.commit.map_task import MapTask
from sparkflow.engines.frame import Frame
from sparkflow.errors import BadValueError, FunctionError, SparkflowError
from sparkflow.files.cache.packing import pack, unpack
from sparkflow.tasks.functions.faults import hides_row
from sparkflow.tasks.functions.site import Batches, Body, Records, TaskSite
from sparkflow.tasks.grouping import Grouping
from sparkflow.tasks.maps.map_rows import RowStep
from sparkflow.tasks.maps.step import Types
from sparkflow.verbs import options
from sparkflow.verbs.origins import origin_of
from sparkflow.verbs.parameters import kind_of

_SAMPLES = (16, 1024)  # the second only where the first leaves a type open

_Sampled = Types | str | None  # see `Step.sample`
_YIELDING = (
    abc.Iterable,
    abc.Iterator,
    abc.Generator,
    abc.AsyncIterable,
    abc.AsyncIterator,
    abc.AsyncGenerator,
)


def with_outputs(
    task: MapTask,
    function: Callable[..., object],
    frame: Frame,
    columns: list[int],
    fields: list[pa.Field] | None,
    grouping: Grouping | None,
) -> MapTask:
    """A map's task, once it knows its outputs. The marks of a block function are not among them."""
    step = task.step
    marker = step.calling.error_column if step.marks_rows else None
    if fields is not None:
        step = replace(step, order=tuple(field.name for field in fields))
        fields = [field for field in fields if field.name != marker]
    else:
        hints = annotated(function, blocks=not isinstance(step, RowStep))
        step = replace(step, order=None if hints is None else tuple(hints))
        hints = hints and {name: kind for name, kind in hints.items() if name != marker}
        trial = replace(task, step=step).on_trial().sample
        fields = infer_outputs(frame, columns, trial, hints, step.what, grouping)
        step = replace(step, inferred=hints is None)
    outputs = tuple(options.with_errors(step, frame, fields))
    return replace(task, step=replace(step, outputs=outputs))


def annotated(function: Callable[..., object], *, blocks: bool = False) -> Types | None:
    """The outputs that a function's annotation or code shows, some perhaps without a type."""
    hint = inspect.signature(function).return_annotation
    if isinstance(hint, str):
        try:
            target = getattr(function, "func", function)
            holder = type("Holder", (), {"__annotations__": {"hint": hint}})
            names = getattr(inspect.unwrap(target), "__globals__", {})
            hint = typing.get_type_hints(holder, names)["hint"]
        except (NameError, AttributeError, SyntaxError, TypeError):
            return None  # it names something local, so the function has to be tried
    if kind_of(function)[0]:
        if typing.get_origin(hint) not in _YIELDING or not typing.get_args(hint):
            return None
        hint = typing.get_args(hint)[0]
    elif _only_returns_none(function):
        return {}
    if hint is None or hint is type(None):
        return {}
    hint = infer.without_none(hint)
    if infer.field_hints(hint) is None:
        return None
    types = {field.name: field.type for field in infer.hinted_type(hint)}
    if blocks and not infer.is_typed_dict(hint):  # `list[str]` may be a block, or each row's value
        return {name: pa.null() if is_list(kind) else kind for name, kind in types.items()}
    return types


def _only_returns_none(function: Callable[..., object]) -> bool:
    if not inspect.isfunction(function):
        return False
    previous = None
    for step in dis.get_instructions(function):
        if step.opname == "RETURN_CONST" and step.argval is not None:
            return False
        if step.opname == "RETURN_VALUE" and (
            step.is_jump_target
            or previous is None
            or previous.opname not in ("LOAD_CONST", "LOAD_COMMON_CONSTANT")  # the second from 3.15
            or previous.argval is not None
        ):
            return False
        previous = step
    return True


def infer_outputs(
    frame: Frame,
    columns: list[int],
    body: Body,
    hints: Types | None,
    what: str,
    grouping: Grouping | None = None,
) -> list[pa.Field]:
    """The Arrow fields of a function's outputs. `body` tries it on a few rows."""
    taken = [frame.field(position).type for position in columns]
    if hints is not None and all(map(infer.is_known, hints.values())):
        return [pa.field(name, as_fine_as(kind, taken)) for name, kind in hints.items()]
    remedy = "pass schema=, such as 'y double', or annotate it with -> None or a TypedDict"
    if frame.streaming:
        raise BadValueError(f"a streaming frame has no rows to try {what} on; {remedy}")

    def attempt(sample: Frame, taken: list[int]) -> list[_Sampled]:
        try:
            return [unpack(found) for found in sample.collect(body, taken, f"try {what}")]
        except FunctionError as error:
            if sample.lazy and hides_row(error):
                with contextlib.suppress(SparkflowError):
                    rows = sample.collect(
                        functools.partial(_failing_row, body), taken, "find a row"
                    )
                    error.row = next(map(unpack, rows), None)
            raise

    for rows in _SAMPLES:
        results = attempt(_sample(frame, rows, grouping), columns)
        if not results and rows < _SAMPLES[-1] and origin_of(frame.source):
            continue  # the map before it may have given no rows for these
        if not results:
            results = _try_on_nothing(frame, columns, attempt, f"{what} on; {remedy}")
        sampled = results[0]
        types = None if isinstance(sampled, str) else _merged(sampled, hints)
        if types is not None and all(map(infer.is_known, types.values())):
            break
    if isinstance(sampled, str):
        raise BadValueError(
            f"{what} failed on every row that it was tried on ({sampled}); {remedy}"
        )
    if unknown := [name for name, kind in (types or {}).items() if not infer.is_known(kind)]:
        raise BadValueError(f"{what} gave only nulls or empty values for {unknown}; {remedy}")
    return [pa.field(name, as_fine_as(kind, taken)) for name, kind in (types or {}).items()]


def _failing_row(body: Body, batches: Batches, site: TaskSite) -> Records:
    """Yield the row at which a trial fails. Spark logs a task's error, and not its output."""
    try:
        list(body(batches, site))
    except FunctionError as error:
        yield 0, pack(error.row)


def _merged(sampled: Types | None, hints: Types | None) -> Types | None:
    if hints is None:
        return sampled
    return {
        name: kind if infer.is_known(kind) else (sampled or {}).get(name, kind)
        for name, kind in hints.items()
    }


def _sample(frame: Frame, rows: int | None, grouping: Grouping | None = None) -> Frame:
    """The first rows, or all. Maps that made the frame are run on those alone, and write nothing.

    With a `grouping` it gives the whole groups of those rows, which takes a scan.
    """
    if grouping is not None:
        return _sample(frame, None).grouped(grouping, rows)
    origin = origin_of(frame.source)
    if origin is None or origin.replay is None or frame.is_cached:
        return frame if rows is None else frame.head(rows)
    replay = origin.replay
    task, source = replay.task.on_trial(), _sample(replay.frame, rows, replay.grouping)
    mapped = frame.wrap(source.map(task, replay.columns, replay.outputs, None))
    grows = task.step.calling.yields or replay.grouping is not None
    return mapped.head(rows) if grows and rows is not None else mapped


def _try_on_nothing(
    frame: Frame,
    columns: list[int],
    attempt: Callable[[Frame, list[int]], list[_Sampled]],
    remedy: str,
) -> list[_Sampled]:
    """For an empty frame, make a row up: it shows the types, and no real row is affected."""
    fields = [frame.field(position) for position in columns] or [pa.field("", pa.bool_())]
    try:
        row = pa.Table.from_arrays([_made_up(f.type) for f in fields], schema=pa.schema(fields))
        return attempt(frame.like(row), list(range(len(columns))))
    except SparkflowError as error:
        raise BadValueError(f"the frame has no rows to try {remedy}") from error


def _made_up(kind: pa.DataType) -> pa.Array:
    if is_vector(kind):
        return vectors.from_rows([[1.0]], "")
    if is_variant(kind):  # the number 1
        return pa.array([{"value": b"\x0c\x01", "metadata": b"\x01\x00\x00"}], kind)
    if is_list(kind):
        return pa.ListArray.from_arrays([0, 1], _made_up(kind.value_type)).cast(kind)
    if pa.types.is_struct(kind) and kind.num_fields:
        return pa.StructArray.from_arrays([_made_up(f.type) for f in kind], fields=list(kind))
    candidates: tuple[Any, ...] = (1, True, "1", [], {})
    for value in candidates:
        try:
            return pa.array([value], kind)
        except (pa.ArrowException, TypeError, ValueError):
            continue
    return pa.nulls(1, kind)
