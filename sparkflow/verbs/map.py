"""`map_rows` and `map_blocks`."""

from __future__ import annotations

import operator
from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any, TypeVar

from sparkflow.columns.ddl import parse_schema
from sparkflow.engines.base import Frame, Output
from sparkflow.engines.phase import Phase
from sparkflow.errors import BadValueError
from sparkflow.phase.faults import name_of
from sparkflow.phase.step import Step
from sparkflow.phase.task import MapTask
from sparkflow.session import frame_of
from sparkflow.verbs import parameters
from sparkflow.verbs.origins import Origin, Replay, origin_of, remember
from sparkflow.verbs.outputs import annotated, infer_outputs

AnyFrame = TypeVar("AnyFrame")


def map_rows(
    fn: Callable[..., Any],
    df: AnyFrame,
    *,
    feed_dict: Mapping[str, str] | None = None,
    schema: Any = None,
    trim: bool = False,
) -> AnyFrame:
    """`df` plus the columns that `fn` returns for each row. Lazy on Spark.

    `fn`'s parameters name columns, or `feed_dict={"parameter": "column"}` does. It gets Python
    scalars (None for a null), and read-only NumPy arrays for numeric arrays and ML vectors.
    It returns `{name: value}`, a bare value where `schema` has one column, or None.

    Without `schema` (DDL or a `StructType`) or a `-> None` or `TypedDict` annotation, `fn` is
    tried on a few rows now, and what it writes then is discarded. `trim=True` keeps only the
    new columns. Pass the returned frame to `sf.reduce` to get what `fn` wrote to resources.

    >>> sf.map_rows(lambda x: {"y": x + 3}, pa.table({"x": [0, 1]})).to_pydict()
    {'x': [0, 1], 'y': [3, 4]}
    """
    frame = frame_of(df)
    inputs, columns = parameters.bind(fn, frame, feed_dict)
    step = Step(name_of(fn), inputs, by_rows=True, trim=bool(trim))
    return _map(fn, frame, step, columns, schema)  # type: ignore[no-any-return]


def map_blocks(
    fn: Callable[..., Any],
    df: AnyFrame,
    *,
    feed_dict: Mapping[str, str] | None = None,
    schema: Any = None,
    trim: bool = False,
    nulls: str = "raise",
    block_size: int | None = None,
) -> AnyFrame:
    """As `map_rows`, but `fn` gets and returns NumPy arrays with rows on axis 0.

    The arrays are read-only, and an `array<double>` column is 2-D. `nulls="skip"` keeps rows
    with a null from `fn` and gives them null outputs; `nulls="mask"` passes masked arrays.
    A block has `block_size` rows, apart from the last of a partition; by default it is one
    Arrow batch. With `trim=True`, `fn` may return any number of rows.

    >>> frame = pa.table({"v": [[1, 2], [3, 4]]})
    >>> sf.map_blocks(lambda v: {"total": v.sum(axis=1)}, frame, trim=True).to_pydict()
    {'total': [3, 7]}
    """
    frame = frame_of(df)
    inputs, columns = parameters.bind(fn, frame, feed_dict, nulls)
    if block_size is not None and not (hasattr(block_size, "__index__") and block_size > 0):
        raise BadValueError(f"block_size={block_size!r}; expected a positive number of rows")
    size = block_size and operator.index(block_size)
    step = Step(name_of(fn), inputs, by_rows=False, trim=bool(trim), block_size=size)
    return _map(fn, frame, step, columns, schema)  # type: ignore[no-any-return]


def _map(function: Any, frame: Frame, step: Step, columns: list[int], schema: Any) -> Any:
    fields = None if schema is None else parse_schema(schema)
    bound, homes = frame.engine.bind(function)
    written = [home.spec for home in homes if home.spec.written]
    if frame.streaming and (merged := [s for s in written if s.layout.rule.name != "none"]):
        raise BadValueError(
            f"{step.what} holds {merged[0].what}, which has a merge rule, but a streaming frame "
            "never ends; in foreachBatch, map each batch and call sf.reduce(..., batch_id=...)"
        )
    if fields is None:
        hints = annotated(function)
        fields = infer_outputs(frame, columns, MapTask(bound, step).sample, hints, step.what)
        step = replace(step, inferred=hints is None)
    task = MapTask(bound, replace(step, outputs=tuple(fields)))
    outputs = _outputs(frame, fields, trim=step.trim)
    before = origin_of(frame.source) or Origin((), None, None)
    phase, pinned = before.phase, None
    if written and not frame.streaming:
        pinned = frame.pin(columns, outputs)
        phase = Phase(frame.engine, pinned, task, homes, before.phase)
    mapped = frame.map(phase.task if phase and pinned else task, columns, outputs, pinned)
    replay = Replay(frame, task, columns, outputs) if frame.lazy else None
    remember(mapped, Origin((*before.homes, *homes), phase, replay))
    return mapped


def _outputs(frame: Frame, fields: list[Any], *, trim: bool) -> list[Output]:
    """The result's columns. A new one takes the place of the first that has its name."""
    outputs = [] if trim else [Output(position) for position in range(len(frame.names))]
    for field in fields:
        replaced = [] if trim else frame.matches(field.name)
        places = [place for place, output in enumerate(outputs) if output.position in replaced]
        for place in reversed(places):
            del outputs[place]
        outputs.insert(places[0] if places else len(outputs), Output(field=field))
    return outputs
