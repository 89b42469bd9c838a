"""The steps of a Spark Connect frame, as the client wrote them. SQL text is only the server's."""

from __future__ import annotations

import decimal
import re
from collections.abc import Sequence

from pyspark.sql import DataFrame

from sparkflow.engines.private.late import plan_of
from sparkflow.engines.private.releases import checked
from sparkflow.engines.private.requests import Message, relation_of
from sparkflow.engines.private.steps import found
from sparkflow.engines.private.steps.found import OpaqueError, Steps, Test, Tests

_SAME_COLUMNS = "to_df", "with_columns_renamed", "subquery_alias"
_WORDS = {"==": "==", "=": "==", "<": "<", "<=": "<=", ">": ">", ">=": ">="}
_NULLS = {"isnull": "is null", "isnotnull": "is not null"}
_PLAIN = "boolean", "byte", "short", "integer", "long", "double", "string", "binary"
_NAME = re.compile(r"([^.`]+)|`((?:[^`]|``)+)`")  # of a column, and not of a field inside one


class _Scopes:
    """The names and positions of the columns of each frame so far, by the id of its plan."""

    def __init__(self, *, case_sensitive: bool) -> None:
        self._case_sensitive = case_sensitive
        self._each: dict[int, list[tuple[str, int]]] = {}
        self.last: list[tuple[str, int]] = []

    def add(self, frame: DataFrame, positions: list[int]) -> None:
        self.last = list(zip(frame.columns, positions, strict=True))
        self._each[plan_of(frame)._plan_id] = self.last

    def column(self, expression: Message, step: str) -> int:
        """`df.x` counts if it means the same as `"x"`."""
        column = expression.unresolved_attribute
        match, scopes = _NAME.fullmatch(column.unparsed_identifier), [self.last]
        if match is None or column.is_metadata_column:
            raise OpaqueError(step)
        if column.HasField("plan_id"):
            scopes.append(self._each.get(column.plan_id, []))
        name = match[1] or match[2].replace("``", "`")
        each = [{at for own, at in scope if self._is_same(own, name)} for scope in scopes]
        if len(each[0]) != 1 or each[0] != each[-1]:
            raise OpaqueError(step)
        return each[0].pop()

    def _is_same(self, a: str, b: str) -> bool:
        return a == b or (not self._case_sensitive and a.lower() == b.lower())


@checked
def steps(frames: Sequence[DataFrame], *, case_sensitive: bool) -> Steps:
    """How the last frame comes of the first. Each is made of the one before it."""
    by_id = {plan_of(frame)._plan_id: frame for frame in frames}
    relation, relations = relation_of(frames[-1]), []
    while relation.common.plan_id != plan_of(frames[0])._plan_id:
        if (frame := by_id.get(relation.common.plan_id)) is None:
            raise OpaqueError("select")
        kind = relation.WhichOneof("rel_type")
        relations.append((frame, kind, getattr(relation, kind)))
        relation = getattr(relation, kind).input
    made, scopes = (
        Steps(list(range(len(frames[0].columns)))),
        _Scopes(case_sensitive=case_sensitive),
    )
    scopes.add(frames[0], made.columns)
    for frame, kind, step in reversed(relations):
        if kind == "filter":
            made.tests = found.joined([made.tests, _tests(step.condition, scopes)], all_hold=True)
        elif kind == "project":
            made.columns = [at for each in step.expressions for at in _chosen(each, scopes)]
        elif kind == "drop":
            left = set(frame.columns)
            made.columns = [at for name, at in scopes.last if name in left]
        elif kind not in _SAME_COLUMNS:
            raise OpaqueError(kind)
        if len(made.columns) != len(frame.columns):  # one of two columns with a name was dropped
            raise OpaqueError(kind)
        scopes.add(frame, made.columns)
    return made


def _chosen(expression: Message, scopes: _Scopes) -> list[int]:
    while expression.HasField("alias"):
        expression = expression.alias.expr
    if expression.HasField("unresolved_star") and not expression.unresolved_star.ListFields():
        return [position for _, position in scopes.last]
    return [scopes.column(expression, "select")]


def _tests(expression: Message, scopes: _Scopes, *, negated: bool = False, depth: int = 0) -> Tests:
    call = expression.unresolved_function
    name, given = call.function_name.lower(), list(call.arguments)
    if depth > found.DEEPEST:
        raise OpaqueError("where")
    if name in ("not", "!") and len(given) == 1:
        return _tests(given[0], scopes, negated=not negated, depth=depth + 1)
    if name in ("and", "or"):
        parts = [_tests(part, scopes, negated=negated, depth=depth + 1) for part in given]
        return found.joined(parts, all_hold=(name == "and") != negated)
    if name in _NULLS and len(given) == 1:
        test = Test(scopes.column(given[0], "where"), _NULLS[name])
    elif name == "in" and given:
        test = Test(scopes.column(given[0], "where"), "in", tuple(map(_value, given[1:])))
    elif name in _WORDS and len(given) == 2:
        mirrored = given[0].HasField("literal")
        position, value = scopes.column(given[mirrored], "where"), _value(given[not mirrored])
        test = found.compared(position, _WORDS[name], value, mirrored=mirrored)
    else:
        test = Test(scopes.column(expression, "where"), "==", (True,))
    return test.unless(negated)


def _value(expression: Message) -> object:
    """A single float is left out, since Spark would round an integer column to compare with it."""
    kind = expression.literal.WhichOneof("literal_type")
    value = getattr(expression.literal, kind) if kind else None
    if kind in (*_PLAIN, "null"):
        return None if kind == "null" else value
    if kind in ("date", "timestamp", "timestamp_ntz"):
        return found.time_of(kind, getattr(expression.literal, kind))
    if kind == "decimal":
        return decimal.Decimal(expression.literal.decimal.value)
    raise OpaqueError("where")
