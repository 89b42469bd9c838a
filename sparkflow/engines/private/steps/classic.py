"""The steps of a classic frame. In its analysed plan, Spark has resolved each name and cast."""

from __future__ import annotations

import re
import uuid
from collections.abc import Sequence

import numpy as np
from pyspark.errors import PySparkException
from pyspark.sql import DataFrame

from sparkflow.engines.private.plans import Node, analyzed
from sparkflow.engines.private.releases import checked
from sparkflow.engines.private.steps import found
from sparkflow.engines.private.steps.found import OpaqueError, Steps, Test, Tests

_WORDS = {"EqualTo": "==", "LessThan": "<", "LessThanOrEqual": "<="}
_WORDS |= {"GreaterThan": ">", "GreaterThanOrEqual": ">="}
_NULLS = {"IsNull": "is null", "IsNotNull": "is not null"}
_INTEGERS = ("byte", "short", "integer", "long")
_DECIMAL = re.compile(r"decimal\((\d+),(\d+)\)")
_BETWEEN = uuid.uuid4().hex  # the texts of a list, whatever they hold

# A column's position, by its text in lower case. That has its name and a number of its own.
Scope = dict[str, int]


@checked
def steps(frames: Sequence[DataFrame]) -> Steps:
    """How the last frame comes of the first."""
    start, node, nodes = analyzed(frames[0]), analyzed(frames[-1]), []
    while not node.equals(start):
        if node.nodeName() not in ("Project", "Filter", "SubqueryAlias"):
            raise OpaqueError("select")
        nodes.append(node)
        node = node.child()
    texts = _texts(start.output())
    made = Steps(list(range(len(texts))))
    for node in reversed(nodes):
        scope = dict(zip(texts, made.columns, strict=True))
        if node.nodeName() == "Filter":
            made.tests = found.joined([made.tests, _tests(node.condition(), scope)], all_hold=True)
        elif node.nodeName() == "Project":
            texts = _texts(node.output())
            pairs = zip(_texts(node.projectList()), texts, strict=True)
            taken = [expression.removesuffix(f" as {text}") for expression, text in pairs]
            if not scope.keys() >= set(taken):
                raise OpaqueError("select")
            made.columns = [scope[text] for text in taken]
    return made


def _texts(expressions: Node) -> list[str]:
    """In one call, since a frame may have thousands of columns."""
    text: str = expressions.mkString(_BETWEEN).lower()
    return text.split(_BETWEEN) if text else []


def _children(node: Node) -> list[Node]:
    children = node.children()
    return [children.apply(n) for n in range(children.size())]


def _tests(node: Node, scope: Scope, *, negated: bool = False, depth: int = 0) -> Tests:
    name = node.nodeName()
    if depth > found.DEEPEST:
        raise OpaqueError("where")
    if name == "Not":
        return _tests(node.child(), scope, negated=not negated, depth=depth + 1)
    if name in ("And", "Or"):
        parts = [_tests(part, scope, negated=negated, depth=depth + 1) for part in _children(node)]
        return found.joined(parts, all_hold=(name == "And") != negated)
    if name == "Between":  # which Spark 4 keeps as it was written
        position, ends = _column(node.input(), scope), ((">=", node.lower()), ("<=", node.upper()))
        if any(_type(end) == "float" for _, end in ends):
            raise OpaqueError("where")
        parts = [Test(position, word, (_value(end),)).unless(negated) for word, end in ends]
        return found.joined(parts, all_hold=not negated)
    return _test(node, name, scope).unless(negated)


def _test(node: Node, name: str, scope: Scope) -> Test:
    if name in _NULLS:
        return Test(_column(node.child(), scope), _NULLS[name])
    if name == "In":
        column, *values = _children(node)
        return Test(_column(column, scope), "in", tuple(map(_value, values)))
    if name not in _WORDS:
        return Test(_column(node, scope), "==", (True,))
    mirrored = node.left().foldable()
    column, value = _children(node)[:: -1 if mirrored else 1]
    return found.compared(_column(column, scope), _WORDS[name], _value(value), mirrored=mirrored)


def _type(node: Node) -> str:
    return str(node.dataType().typeName())


def _column(node: Node, scope: Scope) -> int:
    """It may have been cast to a wider type, as the workers' comparison would cast it."""
    if node.nodeName() == "Cast" and _widens(_type(node.child()), _type(node)):
        node = node.child()
    if node.nodeName() != "AttributeReference" or (text := node.toString().lower()) not in scope:
        raise OpaqueError("where")
    return scope[text]


def _widens(old: str, new: str) -> bool:
    if (narrow := _DECIMAL.fullmatch(old)) and (wide := _DECIMAL.fullmatch(new)):
        digits, places = (int(wide[n]) - int(narrow[n]) for n in (1, 2))
        return digits >= places >= 0
    if old in _INTEGERS:
        return new in (*_INTEGERS[_INTEGERS.index(old) :], "double")
    return old == new or (old, new) == ("float", "double")


def _value(node: Node) -> object:
    """A literal after its casts. Any other constant may be the time of the action."""
    from py4j.protocol import Py4JJavaError  # type: ignore[import-untyped]

    inner, kind = node, _type(node)
    while inner.nodeName() == "Cast":
        inner = inner.child()
    # A cast takes "today" and the like for the time at which it is made.
    is_now = kind.startswith(("date", "timestamp")) and _type(inner) == "string"
    if inner.nodeName() != "Literal" or (is_now and not re.match(r"\d{4}", inner.toString())):
        raise OpaqueError("where")
    try:
        value = node.eval(None)
        if value is None or kind in (*_INTEGERS, "double", "boolean"):
            return value
        if kind in ("date", "timestamp", "timestamp_ntz"):
            return found.time_of(kind, value)
        if kind in ("string", "binary"):
            return bytes(value) if kind == "binary" else bytes(value.getBytes()).decode()
        if kind == "float":  # which Py4J sends as its shortest text
            return float(np.float32(value))
        if _DECIMAL.fullmatch(kind):
            return value.toJavaBigDecimal()
    except (PySparkException, Py4JJavaError, UnicodeDecodeError):  # Spark will say what is wrong
        pass
    raise OpaqueError("where")
