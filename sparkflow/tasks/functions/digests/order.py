"""Whether the user's code can tell the order of a dict's keys.

A dict that was built from a set has another order in each process, which is no change to code that
only looks keys up. But to code that goes through a dict of rules, another order is a change. So the
order counts unless every use of the dict's name is known to be blind to it.
"""

from __future__ import annotations

import ast
import collections
from collections.abc import Iterable

_NEVER = 99  # levels of nesting
_LOOKUPS = ("get", "pop", "setdefault")
_VIEWS = ("keys", "values", "items")
_BLIND = ("len", "sorted", "set", "frozenset", "sum", "min", "max", "any", "all", "bool")

_Use = tuple[int, str | None]  # after so many lookups the value is seen, or gets another name


class Orders:
    """The uses of variables and attributes, by name alone, in all the functions that were added."""

    def __init__(self) -> None:
        self._uses = collections.defaultdict[str, set[_Use]](set)
        self._added: set[ast.AST] = set()

    def blind_levels(self, name: str, passed: frozenset[str] = frozenset()) -> int:
        """How many levels of nested dicts under a name are only looked up. Unknown is none."""
        if name in passed:
            return _NEVER
        if len(passed) > 3 or (0, None) in self._uses.get(name, ()):  # which keeps this quick
            return 0
        return min(
            lookups + (0 if other is None else self.blind_levels(other, passed | {name}))
            for lookups, other in self._uses.get(name) or [(0, None)]
        )

    def add_unknown(self, names: Iterable[str]) -> None:
        """Code that has no source uses these names."""
        for name in names:
            self._uses[name].add((0, None))

    def add(self, function: ast.AST) -> None:
        """Note what a function or a statement does."""
        if function in self._added:
            return
        self._added.add(function)
        parents = {c: node for node in ast.walk(function) for c in ast.iter_child_nodes(node)}
        for node in (function, *parents):
            if isinstance(node, ast.Name | ast.Attribute) and isinstance(node.ctx, ast.Load):
                self._uses[_name(node)].add(_use(node, parents))
            elif isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef):
                given = [each.arg for each in node.args.posonlyargs + node.args.args]
                given = given[1:] if given[:1] in (["self"], ["cls"]) else given
                for place, name in enumerate(given):
                    self._uses[f"{node.name}({place})"].add((0, name))
                for name in given + [each.arg for each in node.args.kwonlyargs]:
                    self._uses[f"{node.name}({name})"].add((0, name))


def _name(node: ast.AST) -> str:
    return node.id if isinstance(node, ast.Name) else getattr(node, "attr", "")


def _use(node: ast.AST, parents: dict[ast.AST, ast.AST]) -> _Use:
    lookups = 0
    while True:
        parent = parents[node]
        above = parents.get(parent)
        called = above if isinstance(above, ast.Call) and above.func is parent else None
        match parent:
            case ast.Subscript(value=held, ctx=context) if held is node:
                if not isinstance(context, ast.Load):
                    return _NEVER, None
                node, lookups = parent, lookups + 1
            case ast.Attribute(attr=method) if called and method in _LOOKUPS:
                node, lookups = called, lookups + 1
            case ast.Attribute(attr="copy") if called:
                node = called
            case ast.Call(func=ast.Name(id="dict"), args=[only]) if only is node:
                node = parent
            case ast.Attribute(attr=method) if called and method in _VIEWS:
                return lookups + _is_blind(called, parents), None
            case ast.Compare(ops=[ast.In() | ast.NotIn()], comparators=[held]) if held is node:
                return _NEVER, None
            case ast.Compare(ops=[ast.Is() | ast.IsNot()]) | ast.UnaryOp(op=ast.Not()):
                return _NEVER, None
            case ast.If(test=test) | ast.IfExp(test=test) if test is node:
                return _NEVER, None
            case _ if _is_blind(node, parents):
                return lookups + 1, None
            case ast.Assign(targets=[ast.Name() | ast.Attribute() as target], value=v) if v is node:
                return lookups, _name(target)
            case ast.Call(func=function, args=args) if node in args:
                if any(isinstance(each, ast.Starred) for each in args):
                    return lookups, None
                return lookups, f"{_name(function)}({args.index(node)})"
            case ast.arguments(posonlyargs=first, args=rest, defaults=given) if node in given:
                return lookups, [*first, *rest][given.index(node) - len(given)].arg
            case ast.keyword(arg=str(keyword)) if isinstance(above, ast.Call):
                return lookups, f"{_name(above.func)}({keyword})"
            case _:
                return lookups, None


def _is_blind(iterable: ast.AST, parents: dict[ast.AST, ast.AST]) -> bool:
    """Whether what is made of an iterable is the same in any order."""
    match parent := parents[iterable]:
        case ast.Call(func=ast.Name(id=name), args=[only], keywords=[]):
            return only is iterable and name in _BLIND
        case ast.comprehension(iter=source) if source is iterable:
            made = parents[parent]
            is_sequence = isinstance(made, ast.GeneratorExp | ast.ListComp)
            return isinstance(made, ast.SetComp) or (is_sequence and _is_blind(made, parents))
    return False
