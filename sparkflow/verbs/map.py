"""`map_rows`, `map_blocks` and `map_groups`."""

from __future__ import annotations

from collections.abc import Callable, Collection, Mapping, Sequence, Sized
from typing import Any, TypeAlias, TypeVar, cast

import pyarrow as pa

from sparkflow.arrays.arithmetic import whole_number
from sparkflow.arrays.columns.ddl import Schema, parse_schema
from sparkflow.commit.map_task import MapTask
from sparkflow.commit.phase import Phase
from sparkflow.engines import ownership
from sparkflow.engines.frame import Frame, Output
from sparkflow.engines.ownership import frame_of
from sparkflow.engines.records import remember
from sparkflow.errors import BadValueError
from sparkflow.tasks.compiled.step import CompiledStep
from sparkflow.tasks.functions.call_options import RetryOn
from sparkflow.tasks.functions.faults import name_of
from sparkflow.tasks.functions.meter import Account
from sparkflow.tasks.functions.rate import Rate
from sparkflow.tasks.functions.signature import signature
from sparkflow.tasks.grouping import Grouping
from sparkflow.tasks.maps.map_blocks import BlockStep
from sparkflow.tasks.maps.map_groups import GroupStep
from sparkflow.tasks.maps.map_rows import RowStep
from sparkflow.tasks.maps.step import Step
from sparkflow.verbs import marks, options, parameters, sources
from sparkflow.verbs.origins import Errors, Origin, Replay, errors_of, origin_of
from sparkflow.verbs.outputs import with_outputs
from sparkflow.verbs.planning import Planner

AnyFrame = TypeVar("AnyFrame")
Retried: TypeAlias = type[Exception] | Collection[type[Exception]] | Callable[[Any], object] | None


def map_rows(
    fn: Callable[..., object],
    df: AnyFrame,
    *,
    feed_dict: Mapping[str, str] | None = None,
    schema: Schema | None = None,
    trim: bool = False,
    on_error: str = "raise",
    error_column: str = "error",
    retries: int = 0,
    retry_on: Retried = None,
    max_errors: float | None = None,
    rate: float | None = None,
    concurrency: int | None = None,
    timeout: float | None = None,
    compile: bool = False,
) -> AnyFrame:
    """`df` plus the columns that `fn` returns for each row. Lazy on Spark.

    `fn`'s parameters name columns, or `feed_dict={"parameter": "column"}` does. Without a
    `feed_dict`, `**row` has all the other columns. `fn` gets Python scalars (None for a null), and
    read-only NumPy arrays for numeric arrays and ML vectors.
    It returns `{name: value}`, a named tuple, a dataclass, a tuple in the order of `schema`, a bare
    value where `schema` has one column, or None.

    Without `schema` (DDL or a `StructType`) or a return annotation that shows the outputs, `fn` is
    tried on a few rows now, and what it writes then is discarded. `trim=True` keeps only the
    new columns. Pass the returned frame to `sf.reduce` to get what `fn` wrote to resources.
    Filter `df` first: a filter on the result saves no calls.

    A generator gives a row for each value that it yields. An `async def` runs up to `concurrency`
    calls at once in each task (16 by default), each for at most `timeout` seconds; a plain
    function runs in that many threads. The rows keep their order.

    `retries` calls `fn` again after an exception, if `retry_on` (classes, or a function of the
    exception) takes it. `on_error="column"` keeps a row that still fails, with null outputs and the
    error's `type` and `message` in `error_column`. Under either, a failed call's writes to
    partition-scope state are dropped. A task fails once its bad rows pass `max_errors`, which is a
    count, or a share after 100 rows. `rate` is the most calls in any second, in the whole job.

    `compile=True` compiles a function of numbers and numeric arrays with Numba (the `fast` extra).
    Its rows, state and errors stay the same, but for the last bits of a float. What cannot be
    compiled raises now, with its line.

    >>> sf.map_rows(lambda x: {"y": x + 3}, pa.table({"x": [0, 1]})).to_pydict()
    {'x': [0, 1], 'y': [3, 4]}
    >>> frame = pa.table({"text": ["7", "seven"]})
    >>> mapped = sf.map_rows(lambda text: int(text), frame, schema="n int", on_error="column")
    >>> mapped["n"].to_pylist(), mapped["error"][1]["type"].as_py()
    ([7, None], 'ValueError')
    """
    frame = frame_of(df)
    inputs, columns = parameters.bind(fn, frame, feed_dict, any_kind=True)
    calling = options.calling(fn, on_error, error_column, retries, max_errors, concurrency, timeout)
    retried, rate = options.retry_on(retry_on, calling), options.rate(rate)
    if compile:
        options.check_compiled(fn, calling, rate)
    step = (CompiledStep if compile else RowStep)(name_of(fn), inputs, bool(trim), calling)
    return _map(fn, frame, step, columns, schema, retried, rate)  # type: ignore[no-any-return]


def map_blocks(
    fn: Callable[..., object],
    df: AnyFrame,
    *,
    feed_dict: Mapping[str, str] | None = None,
    schema: Schema | None = None,
    trim: bool = False,
    nulls: str = "raise",
    block_size: int | None = None,
    on_error: str = "raise",
    error_column: str = "error",
    retries: int = 0,
    retry_on: Retried = None,
    max_errors: float | None = None,
    rate: float | None = None,
) -> AnyFrame:
    """As `map_rows`, but `fn` gets and returns NumPy arrays with rows on axis 0.

    The arrays are read-only, and an `array<double>` column is 2-D. `nulls="skip"` keeps rows
    with a null from `fn` and gives them null outputs; `nulls="mask"` passes masked arrays.
    A block has `block_size` rows, apart from the last of a partition; by default it is one
    Arrow batch. With `trim=True`, `fn` may return any number of rows. With `on_error="column"`,
    a block that fails is halved until its bad rows are found. Or `fn` marks them itself, in an
    output named like `error_column`, which has an exception, a message or None for each row.

    >>> frame = pa.table({"v": [[1, 2], [3, 4]]})
    >>> sf.map_blocks(lambda v: {"total": v.sum(axis=1)}, frame, trim=True).to_pydict()
    {'total': [3, 7]}
    """
    frame = frame_of(df)
    inputs, columns = parameters.bind(fn, frame, feed_dict, nulls)
    size = None if block_size is None else whole_number("block_size", block_size, least=1)
    calling = options.calling(fn, on_error, error_column, retries, max_errors)
    retried, rate = options.retry_on(retry_on, calling), options.rate(rate)
    if trim and calling.error_column is not None:
        raise BadValueError(
            "with trim=True a block's outputs do not stand for its rows, so on_error='column' has "
            "no row to put an error in; leave out trim=True, and select the outputs afterwards"
        )
    step = BlockStep(name_of(fn), inputs, bool(trim), calling, block_size=size)
    return _map(fn, frame, step, columns, schema, retried, rate)  # type: ignore[no-any-return]


def map_groups(
    fn: Callable[..., object],
    df: AnyFrame,
    by: str | Sequence[str],
    *,
    order_by: str | Sequence[str] | None = None,
    feed_dict: Mapping[str, str] | None = None,
    schema: Schema | None = None,
    nulls: str = "raise",
    on_error: str = "raise",
    error_column: str = "error",
    retries: int = 0,
    retry_on: Retried = None,
) -> AnyFrame:
    """The `by` columns plus what `fn` returns for all the rows of each key. Lazy on Spark.

    `fn` is called once for each key, with blocks as in `map_blocks`, in ascending order of
    `order_by`. A group has to fit in a worker's memory. Null is a key, and so is NaN. Axis 0 of
    each output is rows, of any number. A scalar stands for every row, or for one if all the
    outputs are scalars, and None gives no row. `fn` may write state, as in any map. `retries` and
    `retry_on` are those of `map_rows`, and with `on_error="column"` a failed group gives one row.

    >>> frame = pa.table({"k": ["a", "b", "a", "a"], "x": [9, 5, 1, 2]})
    >>> sf.map_groups(lambda x: {"median": np.median(x)}, frame, "k").to_pydict()
    {'k': ['a', 'b'], 'median': [2.0, 5.0]}
    """
    frame = frame_of(df)
    if frame.streaming:
        raise BadValueError(
            "map_groups needs all of a key's rows, and a streaming frame has no end; use "
            "foreachBatch"
        )
    keys = parameters.keys(frame, by, "to have all the rows in one group, add a constant column")
    grouping = Grouping(
        keys, parameters.ordering(frame, () if order_by is None else order_by, "order_by")
    )
    inputs, columns = parameters.bind(fn, frame, feed_dict, nulls, keys)
    calling = options.calling(fn, on_error, error_column, retries)
    retried, names = options.retry_on(retry_on, calling), tuple(frame.names[key] for key in keys)
    step = GroupStep(name_of(fn), inputs, trim=False, calling=calling, keys=names)
    return _map(fn, frame, step, columns, schema, retried, None, grouping)  # type: ignore[no-any-return]


def _map(
    function: Callable[..., object],
    frame: Frame,
    step: Step,
    columns: list[int],
    schema: Schema | None,
    retry_on: RetryOn,
    rate: float | None,
    grouping: Grouping | None = None,
) -> Any:
    cluster, declared = frame.cluster, None if schema is None else parse_schema(schema)
    kept = range(len(frame.names)) if grouping is None else grouping.keys
    options.check_error_column(step.calling, frame, kept)
    bound, resources = ownership.bind(cluster, function, retry_on=retry_on)
    step = options.with_resources(step, resources)
    paced = None if rate is None else Rate(rate, frame.share_of_rate())
    source = frame if grouping is None else frame.grouped(grouping)
    source = source.narrowed(paced.share.tasks if paced else None)
    written = [resource.spec for resource in resources if resource.spec.written]
    if frame.streaming and (merged := [s for s in written if s.has_rule]):
        raise BadValueError(
            f"{step.what} holds {merged[0].what}, which has a merge rule, but a streaming frame "
            "never ends; in foreachBatch, map each batch and call sf.reduce(..., batch_id=...)"
        )
    account = Account(cluster.spending.open(step.what, cluster.now()), paced)
    task = MapTask(bound, step, account=account, spent_to=cluster.report)
    task = with_outputs(task, function, frame, columns, declared, grouping)
    fields = list(task.step.outputs)
    if isinstance(task.step, CompiledStep):
        task.step.check(function, [frame.field(position).type for position in columns])
    outputs = (
        _outputs(frame, fields, trim=step.trim)
        if grouping is None
        else _keyed(frame, fields, grouping.keys)
    )
    before = origin_of(frame.base) or Origin((), None, None)
    planner, own = Planner(source, task, columns, outputs, before.phase), None
    if written and not frame.streaming:
        own = Phase(cluster, planner.plan, task, resources, before.phase)
        marks.note(own, function, source, columns)
    mapped = planner.result(own)
    phase, pinned = own or before.phase, planner.pinned
    replay, read_rows = None, None
    if frame.lazy:
        signed, writes = signature(function), sources.may_write(function) if own else set()
        shown = signed.code, signed.settings, writes
        replay = Replay(frame, task, columns, outputs, grouping, *shown, resources, own, pinned)
    else:
        read_rows = len(cast(Sized, frame.source))
        read_rows = read_rows if grouping else before.read_rows or read_rows
    origin = Origin(
        (*before.resources, *resources),
        phase,
        replay,
        {**before.fields, **{field.name: field for field in fields}},
        _errors(frame, step, outputs),
        read_rows,
    )
    return remember(mapped, origin)


def _errors(frame: Frame, step: Step, outputs: list[Output]) -> Errors:
    """The result's error columns."""
    kept = {frame.names[output.position] for output in outputs if output.position is not None}
    before, made = errors_of(frame), list[str]()
    if (name := step.calling.error_column) is not None:
        sources.note_error_column(name)
        made.append(name)
    names, own = ((*filter(kept.__contains__, some), *made) for some in (before.names, before.own))
    return Errors(names, own, bool(own) and (before.hide_successes or not step.same_rows))


def _keyed(frame: Frame, fields: list[pa.Field], keys: list[int]) -> list[Output]:
    if clash := [field.name for field in fields if set(frame.matches(field.name)) & set(keys)]:
        raise BadValueError(
            f"the output {clash[0]!r} has the name of a key; leave it out, since the result has "
            "the keys already, or give it another name"
        )
    return [*map(Output, keys), *(Output(field=field) for field in fields)]


def _outputs(frame: Frame, fields: list[pa.Field], *, trim: bool) -> list[Output]:
    """The result's columns. A new one takes the place of the first that has its name."""
    outputs = [] if trim else [Output(position) for position in range(len(frame.names))]
    for field in fields:
        replaced = [] if trim else frame.matches(field.name)
        places = [place for place, output in enumerate(outputs) if output.position in replaced]
        for place in reversed(places):
            del outputs[place]
        outputs.insert(places[0] if places else len(outputs), Output(field=field))
    return outputs
