"""`reduce_rows`, `reduce_blocks` and `aggregate`: reductions that need no resource."""

from __future__ import annotations

import copy
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any, TypeAlias, TypeVar

from sparkflow.arrays.columns.ddl import Schema, parse_schema
from sparkflow.arrays.columns.types import shape_of
from sparkflow.engines import ownership
from sparkflow.engines.frame import Frame, Source
from sparkflow.engines.ownership import frame_of
from sparkflow.errors import BadTypeError, BadValueError
from sparkflow.files.cache.packing import unpack
from sparkflow.state.combiners.base import Combiner
from sparkflow.state.combiners.columns import StateColumns
from sparkflow.state.combiners.rule import ColumnRule
from sparkflow.state.combiners.rules import (
    BLOCK_RULES,
    COLUMN_RULES,
    RuleSource,
    for_outputs,
    parse,
)
from sparkflow.state.combiners.tracing import Merge
from sparkflow.tasks.functions.binding import Call
from sparkflow.tasks.functions.faults import name_of
from sparkflow.tasks.functions.inputs import Input, Inputs
from sparkflow.tasks.reductions.aggregation import Aggregation
from sparkflow.tasks.reductions.columns import ColumnsReduction
from sparkflow.tasks.reductions.reduction import (
    BlocksReduction,
    Merges,
    Reduction,
    ReductionTask,
    RowsReduction,
)
from sparkflow.verbs import parameters
from sparkflow.verbs.map import AnyFrame
from sparkflow.verbs.origins import origin_of
from sparkflow.verbs.outputs import annotated, infer_outputs

Rule: TypeAlias = str | Merge | Combiner
Rules: TypeAlias = Rule | Mapping[str, Rule]  # one for all outputs, or one for each
ColumnRules: TypeAlias = Mapping[str, Rule | RuleSource]
_S = TypeVar("_S")
_R = TypeVar("_R")


def reduce_rows(fn: Merge | Mapping[str, Merge], df: Source, column: str | None = None) -> Any:
    """One value from a column, by an associative `fn(a, b)`, which may change `a`. Eager.

    Values are as `map_rows` passes them. Nulls are skipped, and no rows give None. `column` may
    be left out if the frame has only one. `{column: fn}` gives a dict, in one scan.

    >>> sf.reduce_rows(lambda a, b: a + b, pa.table({"x": [1, None, 3]}))
    4
    """
    frame = batch_frame(df, "reduce_rows")
    if isinstance(fn, Mapping):
        if column is not None or not fn:
            raise BadValueError("pass either fn and a column, or a non-empty {column: fn}")
        functions = dict(fn)
    elif column is None and len(frame.names) != 1:
        raise BadValueError(f"reduce_rows needs column=, one of {frame.names}")
    else:
        functions = {frame.names[0] if column is None else column: fn}
    if not all(map(callable, functions.values())):
        raise BadTypeError(f"reduce_rows needs a function of (a, b), not {fn!r}")
    inputs, columns = _column_inputs(frame, list(functions), "reduce_rows", [])
    what = name_of(next(iter(functions.values())))
    results = _reduce(
        frame, list(functions.values()), RowsReduction(inputs), columns, what, ordered=True
    )
    return dict(zip(fn, results, strict=True)) if isinstance(fn, Mapping) else results[0]


def reduce_blocks(
    fn: Callable[..., object] | ColumnRules,
    df: Source,
    merge: Rules | None = None,
    *,
    feed_dict: Mapping[str, str] | None = None,
    nulls: str = "raise",
) -> dict[str, Any]:
    """`fn`'s outputs for each block, combined by `merge` on the executors. Eager.

    `fn` gets blocks as in `map_blocks`, and returns `{name: value}`. `merge` is a rule, a
    function of `(a, b)`, or `{output: rule}`. `"mean"` weighs each block by its rows, and
    `"again"` calls `fn` on its own stacked outputs. Without rows, the outputs that `merge` names
    are None.

    `fn` may instead be `{column: rule}`, as in `aggregate`, which needs no `merge`. A column with
    no values gives None. A rule may also be a statistic, which always skips nulls. It gives its
    `.value` for the frame's rows alone, even if there are none, and does not change.

    >>> frame = pa.table({"x": [1, 2, 6]})
    >>> result = sf.reduce_blocks(lambda x: {"mean": x.mean()}, frame, "mean")
    >>> float(result["mean"])
    3.0
    >>> sf.reduce_blocks({"x": sf.Distinct()}, frame)
    {'x': 3}
    """
    frame = batch_frame(df, "reduce_blocks")
    if isinstance(fn, Mapping):
        merges = _column_merges(fn, merge, feed_dict, "reduce_blocks")
        inputs, columns = _column_inputs(frame, list(fn), "reduce_blocks", [], nulls)
        reduction = ColumnsReduction(inputs, _column_types(frame, list(fn), merges))
        return _reduce(
            frame, (None, merges), reduction, columns, merges.what, ordered=merges.needs_order()
        )
    merges = _output_merges(merge, name_of(fn))
    inputs, columns = parameters.bind(fn, frame, feed_dict, nulls)
    results = _reduce(
        frame,
        (fn, merges),
        BlocksReduction(inputs),
        columns,
        merges.what,
        ordered=merges.needs_order(),
    )
    named = merge if isinstance(merge, Mapping) else {}
    if results and (unused := [name for name in named if name not in results]):
        raise BadValueError(f"merge names {unused}, but {merges.what} returned {list(results)}")
    return results or dict.fromkeys(named)


def aggregate(
    fn: Callable[..., object] | ColumnRules,
    df: AnyFrame,
    by: str | Sequence[str],
    merge: Rules | None = None,
    *,
    feed_dict: Mapping[str, str] | None = None,
    schema: Schema | None = None,
    nulls: str = "raise",
) -> AnyFrame:
    """`reduce_blocks` for each key: a frame of the `by` columns and the outputs. Lazy on Spark.

    A key's rows may reach `fn` in several blocks, whose outputs `merge` combines. That starts
    before the shuffle and spills, so memory is bounded whatever the keys. Null is a key.

    `fn` may instead be `{column: rule}`, which needs no `merge` and runs no Python per group.
    With `nulls="skip"` each of those columns leaves out its own nulls, as in SQL. A rule may
    also be a statistic, such as `sf.Quantiles([0.5])`, which always skips nulls. It gives its
    `.value` for each key's rows alone, and does not change.

    >>> frame = pa.table({"k": ["a", "b", "a"], "v": [[1, 2], [3, 4], [5, 6]]})
    >>> sf.aggregate({"v": "sum"}, frame, "k").to_pydict()
    {'k': ['a', 'b'], 'v': [[6, 8], [3, 4]]}
    """
    frame = batch_frame(df, "aggregate")
    keys = parameters.keys(frame, by, "for one result over all rows, use reduce_blocks")
    declared = None if schema is None else parse_schema(schema)
    if isinstance(fn, Mapping):
        merges = _column_merges(fn, merge, feed_dict, "aggregate")
        inputs, columns = _column_inputs(frame, list(fn), "aggregate", keys, nulls)
        bound, _ = ownership.bind(frame.cluster, (None, merges), "a merge rule")
        task = Aggregation(bound, inputs, len(keys), None)
        carried = _column_types(frame, list(fn), merges)
    else:
        if merge is None:
            raise BadTypeError(
                "aggregate needs merge=, since a key's rows may come in several blocks"
            )
        merges = _output_merges(merge, name_of(fn))
        inputs, columns = parameters.bind(fn, frame, feed_dict, nulls, keys)
        bound, _ = ownership.bind(frame.cluster, (fn, merges), merges.what)
        task = Aggregation(bound, inputs, len(keys), BlocksReduction(inputs))
        found = declared or infer_outputs(frame, columns, task.sample, annotated(fn), merges.what)
        carried = tuple(merges.of(field.name).output_types(field) for field in found)
    if declared and sorted(f.name for f in declared) != sorted(f.name for f in carried):
        raise BadValueError(f"schema has to name the outputs {[f.name for f in carried]}")
    outputs = [next((d for d in declared or () if d.name == f.name), f.result) for f in carried]
    if clash := [f.name for f in outputs if set(frame.matches(f.name)) & set(keys)]:
        raise BadValueError(f"the output {clash[0]!r} has the name of a key; give it another")
    if not outputs:
        raise BadValueError(f"{merges.what} returned no outputs to aggregate")
    result = frame.aggregate(replace(task, carried=carried, outputs=tuple(outputs)), columns)
    if (origin := origin_of(frame.base)) and origin.phase:
        frame.track(result, origin.phase)  # its workers may run that map, out of the plan's sight
    return result  # type: ignore[return-value]


def cache_blocks(df: AnyFrame) -> AnyFrame:
    """The same rows, for loops. Lazy: the first use keeps every column in the session cache.

    `reduce_blocks`, `reduce_rows`, and `reduce` of a map that only fills state then read their
    blocks in place on the executors, with no trip through the JVM. Lost blocks are computed
    again from `df`. They are freed with the returned frame; a frame derived from it has none.

    >>> points = sf.cache_blocks(pa.table({"x": [1, 2, 3]}))
    >>> [int(sf.reduce_blocks(lambda x: {"s": (x**p).sum()}, points, "sum")["s"]) for p in (1, 2)]
    [6, 14]
    """
    return batch_frame(df, "cache_blocks").cached()  # type: ignore[return-value]


def batch_frame(source: Source, verb: str) -> Frame:
    """The frame for a verb that needs all its rows."""
    frame = frame_of(source)
    if frame.streaming:
        raise BadValueError(
            f"{verb} needs all the rows, and a streaming frame has no end; use foreachBatch"
        )
    return frame


def _column_inputs(
    frame: Frame, names: list[str], asker: str, first: list[int], nulls: str = "raise"
) -> tuple[Inputs, list[int]]:
    positions = [frame.find(name, asker) for name in names]
    columns = list(dict.fromkeys(first + positions))
    inputs = [
        Input(None, columns.index(n), frame.names[n], "numpy", shape_of(frame.field(n)))
        for n in positions
    ]
    return Inputs(tuple(inputs), parameters.check_nulls(nulls)), columns


def _column_types(
    frame: Frame, names: list[str], merges: Merges[ColumnRule]
) -> tuple[StateColumns, ...]:
    return tuple(
        merges.of(name).column_types(frame.field(frame.find(name, merges.what)), name)
        for name in names
    )


def _rule(given: Rule | RuleSource | None, known: tuple[Combiner, ...]) -> ColumnRule:
    if given is None:
        names = tuple(rule.argument for rule in known)
        raise BadTypeError(f"merge is None; expected one of {names}, or a function of (a, b)")
    return given._as_rule() if isinstance(given, RuleSource) else parse(given, known)


def _column_merges(
    rules: ColumnRules, merge: Rules | None, feed_dict: Mapping[str, str] | None, verb: str
) -> Merges[ColumnRule]:
    if merge is not None or feed_dict is not None or not rules:
        raise BadValueError(
            "{column: rule} names at least one column, and takes no merge or feed_dict"
        )
    return Merges(verb, {name: _rule(given, COLUMN_RULES) for name, given in rules.items()})


def _output_merges(merge: Rules | None, what: str) -> Merges[Combiner]:
    def checked(given: Rule | None) -> Combiner:
        return for_outputs(_rule(given, BLOCK_RULES), what)

    if isinstance(merge, Mapping):
        return Merges(what, {name: checked(given) for name, given in merge.items()})
    return Merges(what, checked(merge))


def _reduce(
    frame: Frame,
    function: Any,
    reduction: Reduction[_S, _R],
    columns: list[int],
    what: str,
    *,
    ordered: bool,
) -> _R:
    task = ReductionTask(ownership.bind(frame.cluster, function, what)[0], reduction, ordered)
    states = sorted(
        map(unpack, frame.reduce(task, columns, f"reduce with {what}")), key=lambda s: s[0]
    )
    call = Call(function, [], routed=True)
    return reduction.result(call, task.merged(call, (copy.deepcopy(state) for _, state in states)))
