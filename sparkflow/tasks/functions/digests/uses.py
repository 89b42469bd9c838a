"""What a piece of the user's code does with the names in it."""

from __future__ import annotations

import ast
import collections
import dis
import types
from dataclasses import dataclass, field
from typing import NamedTuple

from sparkflow.tasks.functions.digests.syntax import nested

Path = tuple[str, ...]  # attributes that are read in turn. With none, the whole object is used

_CHANGING = frozenset(
    {"add", "append", "appendleft", "clear", "discard", "extend", "insert", "move_to_end", "pop"}
    | {"popitem", "remove", "setdefault", "update"}
)
_IMPORTERS = ("import_module", "__import__")
_ANY_GLOBAL = frozenset({"globals", "eval", "exec"})


class Import(NamedTuple):
    """`variable` is bound to what `path` leads to in `module`, whose dots in front are kept."""

    variable: str
    module: str
    path: Path


@dataclass
class Uses:
    """Scopes are not told apart, so a local variable counts as a use of a global of its name."""

    paths: dict[str, set[Path]] = field(default_factory=lambda: collections.defaultdict(set))
    imports: list[Import] = field(default_factory=list)
    rebound: set[str] = field(default_factory=set)  # declared `global` or `nonlocal`
    assigned: set[str] = field(default_factory=set)  # an item or an attribute of theirs is set
    updated: set[str] = field(default_factory=set)  # by a method such as a list's `append`

    def of(self, variable: str) -> list[Path]:
        """What is read from a variable. One that the code does not show is used whole."""
        return sorted(self.paths.get(variable) or [()])

    @property
    def reads_any_global(self) -> bool:
        """Whether it may reach globals that it does not name."""
        return any(() in self.paths.get(name, ()) for name in _ANY_GLOBAL)


def uses_in(tree: ast.AST) -> Uses:
    """Those of a statement or a function."""
    uses, waiting = Uses(), [tree]
    while waiting:
        node, path = waiting.pop(), list[str]()
        if isinstance(node, ast.Attribute | ast.Subscript) and not isinstance(node.ctx, ast.Load):
            uses.assigned.add(root_of(node))
        while isinstance(node, ast.Attribute):
            path.insert(0, node.attr)
            node = node.value
        match node:
            case ast.Name(id=name):
                uses.paths[name].add(tuple(path))
            case ast.Global(names=names) | ast.Nonlocal(names=names):
                uses.rebound.update(names)
            case ast.Import() | ast.ImportFrom():
                uses.imports += imports_of(node)
            case ast.Call(func=ast.Attribute(value=held, attr=method)) if method in _CHANGING:
                uses.updated.add(root_of(held))
            case ast.Call(func=called, args=[ast.Constant(value=str(module)), *_]):
                if getattr(called, "attr", getattr(called, "id", "")) in _IMPORTERS:
                    uses.imports.append(Import("", module, ()))
        if not isinstance(node, ast.arg):  # whose annotation does not count
            returns = getattr(node, "returns", None)
            waiting += [child for child in ast.iter_child_nodes(node) if child is not returns]
    return uses


def root_of(node: ast.AST) -> str:
    """The variable at the start of some attributes and subscripts, if there is one."""
    while isinstance(node, ast.Attribute | ast.Subscript):
        node = node.value
    return node.id if isinstance(node, ast.Name) else ""


def imports_of(node: ast.Import | ast.ImportFrom) -> list[Import]:
    """What a statement binds."""
    if isinstance(node, ast.ImportFrom):
        module = "." * node.level + (node.module or "")
        return [Import(each.asname or each.name, module, (each.name,)) for each in node.names]
    tops = [(each, each.name.partition(".")[0]) for each in node.names]
    return [Import(each.asname or top, each.name if each.asname else top, ()) for each, top in tops]


def uses_in_bytecode(code: types.CodeType) -> Uses:
    """Those of a function that has no source. Every module that it names is used whole."""
    uses = Uses()
    for each in nested(code):
        steps = [step for step in dis.get_instructions(each) if step.opname != "EXTENDED_ARG"]
        for place, step in enumerate(steps):
            if step.opname == "IMPORT_NAME":
                level, names = steps[place - 2].argval, steps[place - 1].argval
                paths = [(name,) for name in names] if names else [()]
                uses.imports += [Import("", "." * level + step.argval, path) for path in paths]
            elif step.opname == "STORE_GLOBAL":
                uses.rebound.add(step.argval)
            elif step.opname == "LOAD_GLOBAL":
                uses.paths[step.argval].add(())
    return uses


def globals_of(code: types.CodeType) -> set[str]:
    """The globals that a function reads."""
    return {
        step.argval
        for each in nested(code)
        for step in dis.get_instructions(each)
        if step.opname in ("LOAD_GLOBAL", "LOAD_NAME")
    }
