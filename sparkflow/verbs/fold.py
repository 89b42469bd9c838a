"""`reduce_rows`, `reduce_blocks` and `aggregate`: reductions that need no resource."""

from __future__ import annotations

import copy
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any

import pyarrow as pa

from sparkflow.cache.packing import unpack
from sparkflow.columns.ddl import parse_schema
from sparkflow.columns.types import describe, is_number, is_vector, list_of, normal, shape_of
from sparkflow.engines.base import Frame
from sparkflow.errors import BadTypeError, BadValueError
from sparkflow.phase.aggregation import Aggregation, working_type
from sparkflow.phase.faults import name_of
from sparkflow.phase.folding import BLOCK_RULES, BlocksFold, Fold, FoldTask, Merges, RowsFold
from sparkflow.phase.inputs import Input, Inputs
from sparkflow.phase.replica import Call
from sparkflow.session import frame_of
from sparkflow.values.casting import is_list
from sparkflow.values.rules import Rule
from sparkflow.verbs import parameters
from sparkflow.verbs.map import AnyFrame
from sparkflow.verbs.outputs import annotated, infer_outputs


def reduce_rows(fn: Any, df: Any, column: str | None = None) -> Any:
    """One value from a column, by an associative `fn(a, b)`, which may change `a`. Eager.

    Values are as `map_rows` passes them. Nulls are skipped, and no rows give None. `column` may
    be left out if the frame has only one. `{column: fn}` gives a dict, in one scan.

    >>> sf.reduce_rows(lambda a, b: a + b, pa.table({"x": [1, None, 3]}))
    4
    """
    frame = _batch_frame(df, "reduce_rows")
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
    results = _fold(frame, list(functions.values()), RowsFold(inputs), columns, what)
    return dict(zip(fn, results, strict=True)) if isinstance(fn, Mapping) else results[0]


def reduce_blocks(
    fn: Callable[..., Any],
    df: Any,
    merge: Any,
    *,
    feed_dict: Mapping[str, str] | None = None,
    nulls: str = "raise",
) -> dict[str, Any]:
    """`fn`'s outputs for each block, combined by `merge` on the executors. Eager.

    `fn` gets blocks as in `map_blocks`, and returns `{name: value}`. `merge` is a rule, a
    function of `(a, b)`, or `{output: rule}`. `"mean"` weighs each block by its rows, and
    `"again"` calls `fn` on its own stacked outputs. Without rows, the outputs that `merge` names
    are None.

    >>> frame = pa.table({"x": [1, 2, 6]})
    >>> result = sf.reduce_blocks(lambda x: {"mean": x.mean()}, frame, "mean")
    >>> float(result["mean"])
    3.0
    """
    frame = _batch_frame(df, "reduce_blocks")
    merges = _merges(merge, name_of(fn))
    fold, columns = _blocks_fold(fn, frame, merges, feed_dict, nulls, [])
    results: dict[str, Any] = _fold(frame, (fn, merges), fold, columns, merges.what)
    named = merge if isinstance(merge, Mapping) else {}
    if results and (unused := [name for name in named if name not in results]):
        raise BadValueError(f"merge names {unused}, but {merges.what} returned {list(results)}")
    return results or dict.fromkeys(named)


def aggregate(
    fn: Any,
    df: AnyFrame,
    by: str | Sequence[str],
    merge: Any = None,
    *,
    feed_dict: Mapping[str, str] | None = None,
    schema: Any = None,
    nulls: str = "raise",
) -> AnyFrame:
    """`reduce_blocks` for each key: a frame of the `by` columns and the outputs. Lazy on Spark.

    A key's rows may reach `fn` in several blocks, whose outputs `merge` combines. That starts
    before the shuffle and spills, so memory is bounded whatever the keys. Null is a key.

    `fn` may instead be `{column: rule}`, which needs no `merge` and runs no Python per group.
    With `nulls="skip"` each of those columns leaves out its own nulls, as in SQL.

    >>> frame = pa.table({"k": ["a", "b", "a"], "v": [[1, 2], [3, 4], [5, 6]]})
    >>> sf.aggregate({"v": "sum"}, frame, "k").to_pydict()
    {'k': ['a', 'b'], 'v': [[6, 8], [3, 4]]}
    """
    frame = _batch_frame(df, "aggregate")
    keys = _keys(frame, by)
    declared = None if schema is None else parse_schema(schema)
    if isinstance(fn, Mapping):
        if merge is not None or feed_dict is not None or not fn:
            raise BadValueError(
                "{column: rule} names at least one column, and takes no merge or feed_dict"
            )
        merges = _merges(fn, "aggregate", BLOCK_RULES[:-1])
        inputs, columns = _column_inputs(frame, list(fn), "aggregate", keys)
        task = Aggregation(
            frame.engine.bind((None, merges), "a merge rule")[0],
            replace(inputs, nulls=parameters.check_nulls(nulls)),
            len(keys),
            None,
        )
        found = [
            _ruled_field(frame.field(columns[i.column]), n, merges.of(n))
            for n, i in zip(fn, inputs.parameters, strict=True)
        ]
    else:
        if merge is None:
            raise BadTypeError(
                "aggregate needs merge=, since a key's rows may come in several blocks"
            )
        merges = _merges(merge, name_of(fn))
        fold, columns = _blocks_fold(fn, frame, merges, feed_dict, nulls, keys)
        task = Aggregation(
            frame.engine.bind((fn, merges), merges.what)[0], fold.inputs, len(keys), fold
        )
        found = declared or infer_outputs(frame, columns, task.sample, annotated(fn), merges.what)
    carried = [pa.field(f.name, working_type(f.type, merges.of(f.name).name)) for f in found]
    if declared and sorted(f.name for f in declared) != sorted(f.name for f in found):
        raise BadValueError(f"schema has to name the outputs {[f.name for f in found]}")
    outputs = [next((d for d in declared or () if d.name == f.name), f) for f in carried]
    if clash := [f.name for f in outputs if set(frame.matches(f.name)) & set(keys)]:
        raise BadValueError(f"the output {clash[0]!r} has the name of a key; give it another")
    if not outputs:
        raise BadValueError(f"{merges.what} returned no outputs to aggregate")
    return frame.aggregate(replace(task, carried=tuple(carried), outputs=tuple(outputs)), columns)  # type: ignore[no-any-return]


def cache_blocks(df: AnyFrame) -> AnyFrame:
    """The same rows, for loops. Lazy: the first use keeps every column in the session cache.

    `reduce_blocks`, `reduce_rows`, and `reduce` of a map that only fills state then read their
    blocks in place on the executors, with no trip through the JVM. Lost blocks are computed
    again from `df`. They are freed with the returned frame; a frame derived from it has none.

    >>> points = sf.cache_blocks(pa.table({"x": [1, 2, 3]}))
    >>> [int(sf.reduce_blocks(lambda x: {"s": (x**p).sum()}, points, "sum")["s"]) for p in (1, 2)]
    [6, 14]
    """
    return _batch_frame(df, "cache_blocks").cached()  # type: ignore[no-any-return]


def _batch_frame(source: Any, verb: str) -> Frame:
    frame = frame_of(source)
    if frame.streaming:
        raise BadValueError(
            f"{verb} needs all the rows, and a streaming frame has no end; use foreachBatch"
        )
    return frame


def _keys(frame: Frame, by: Any) -> list[int]:
    names = list(by) if isinstance(by, list | tuple) else [by]
    keys = list(dict.fromkeys(frame.find(name, "by") for name in names))
    if not keys:
        raise BadValueError("by names no column; for one result over all rows, use reduce_blocks")
    for field in map(frame.field, keys):
        if "map<" in describe(field.type):
            raise BadTypeError(f"column {field.name!r} holds maps, which cannot be keys")
    return keys


def _column_inputs(
    frame: Frame, names: list[str], asker: str, first: list[int]
) -> tuple[Inputs, list[int]]:
    positions = [frame.find(name, asker) for name in names]
    columns = list(dict.fromkeys(first + positions))
    inputs = [
        Input(None, columns.index(n), frame.names[n], "numpy", shape_of(frame.field(n)))
        for n in positions
    ]
    return Inputs(tuple(inputs)), columns


def _merges(merge: Any, what: str, names: tuple[str, ...] = BLOCK_RULES) -> Merges:
    def parse(rule: Any) -> Rule:
        if rule is None:
            raise BadTypeError(f"merge is None; expected one of {names}, or a function of (a, b)")
        return Rule.parse(rule, names)

    several = isinstance(merge, Mapping)
    return Merges(
        what, {name: parse(rule) for name, rule in merge.items()} if several else parse(merge)
    )


def _blocks_fold(
    function: Any, frame: Frame, merges: Merges, feed_dict: Any, nulls: str, first: list[int]
) -> tuple[BlocksFold, list[int]]:
    inputs, columns = parameters.bind(function, frame, feed_dict, nulls, first)
    if isinstance(merges.rules, dict):
        return BlocksFold(
            inputs, {n for n, rule in merges.rules.items() if rule.name == "mean"}
        ), columns
    return BlocksFold(inputs, merges.rules.name == "mean" or ()), columns


def _ruled_field(field: Any, name: str, rule: Rule) -> Any:
    """The output for a column under a rule, before sums are widened."""
    kind, shape = normal(field.type), shape_of(field)
    element = kind
    while is_list(element):
        element = element.value_type
    summable = is_number(element) or is_vector(kind) or pa.types.is_decimal(element)
    ordered = summable or not pa.types.is_nested(element)
    if rule.name != "last" and not (
        ordered and (summable or not rule.adds or pa.types.is_duration(kind))
    ):
        raise BadTypeError(
            f"column {name!r} is {describe(kind)}, which {rule.argument!r} cannot merge"
        )
    if shape is not None and is_list(kind) and rule.name != "last":
        kind = element
        for _ in shape:
            kind = list_of(kind)
    return pa.field(name, kind)


def _fold(frame: Frame, function: Any, fold: Fold, columns: list[int], what: str) -> Any:
    ordered = isinstance(fold, RowsFold) or function[1].has_last
    task = FoldTask(frame.engine.bind(function, what)[0], fold, ordered)
    states = sorted(
        map(unpack, frame.fold(task, columns, f"reduce with {what}")), key=lambda s: s[0]
    )
    call = Call(function, [], routed=True)
    return fold.result(task.merged(call, (copy.deepcopy(state) for _, state in states)))
