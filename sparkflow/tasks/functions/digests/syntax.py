"""A function's syntax tree, which unlike its bytecode is the same in every version of Python."""

from __future__ import annotations
import __future__

import ast
import collections
import contextlib
import dis
import functools
import linecache
import tokenize
import types
from collections.abc import Callable, Iterator
from typing import Any, TypeAlias

Definition: TypeAlias = ast.FunctionDef | ast.AsyncFunctionDef | ast.Lambda

_IGNORED = frozenset({"ctx", "kind", "type_comment", "returns", "type_params"})
_KIND_FLAGS = 0x2AC  # *args, **kwargs, and the three kinds of generator and coroutine
_BEYOND_ANY_LINE = 10**7


class Source:
    """A file or a notebook's cell."""

    def __init__(self, text: str, path: str) -> None:
        self.tree, self._path = ast.parse(text, path), path
        self._nodes: dict[tuple[str, int], Definition] = {}
        self._compiled: dict[tuple[int, bool], list[types.CodeType]] = {}
        self._index()

    def _index(self) -> None:
        """Code tells only its first line, so lambdas that share one get lines of their own."""
        lambdas = collections.defaultdict[int, list[ast.Lambda]](list)
        for node in ast.walk(self.tree):
            if isinstance(node, ast.Lambda):
                lambdas[node.lineno].append(node)
            elif isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef):
                self._nodes[node.name, [*node.decorator_list, node][0].lineno] = node
        for sharing in lambdas.values():
            for node in sharing:
                if len(sharing) > 1:
                    node.lineno = node.end_lineno = _BEYOND_ANY_LINE + len(self._nodes)
                    node.col_offset = node.end_col_offset = 0
                self._nodes["<lambda>", node.lineno] = node

    def _codes(self, flags: int, apart: bool) -> list[types.CodeType]:
        if (flags, apart) not in self._compiled:
            codes, options = list[types.CodeType](), flags | ast.PyCF_ALLOW_TOP_LEVEL_AWAIT
            for body in [[each] for each in self.tree.body] if apart else [self.tree.body]:
                with contextlib.suppress(SyntaxError, ValueError):
                    tree = ast.Module(body, [])
                    codes += nested(compile(tree, self._path, "exec", options, dont_inherit=True))
            self._compiled[flags, apart] = codes
        return self._compiled[flags, apart]

    def definition(self, code: types.CodeType) -> Definition | None:
        """The one that compiles to this very code. The text may have been edited since."""
        wanted = bytecode(code)
        for apart in (False, True):  # a notebook compiles each statement by itself
            codes = self._codes(code.co_flags & __future__.annotations.compiler_flag, apart)
            named = [each for each in codes if each.co_name == code.co_name]
            for each in sorted(named, key=lambda c: abs(c.co_firstlineno - code.co_firstlineno)):
                if len(each.co_code) == len(code.co_code) and bytecode(each) == wanted:
                    return self._nodes.get((each.co_name, each.co_firstlineno))
        return None

    def settings(self, variable: str) -> list[str]:
        """The statements that assign or seed a variable, and those that assign what they name."""
        setting = collections.defaultdict[str, list[ast.AST]](list)
        for node in ast.walk(self.tree):
            match node:
                case (
                    ast.Assign(targets=[ast.Name(id=name)])
                    | ast.AnnAssign(target=ast.Name(id=name))
                    | ast.Call(func=ast.Attribute(value=ast.Name(id=name), attr="seed"))
                ):
                    setting[name].append(node)
        names, found = [variable], []
        for name in names:  # which grows meanwhile
            for node in setting.pop(name, ()):
                found.append(spelled(node))
                names += [each.id for each in ast.walk(node) if isinstance(each, ast.Name)]
        return sorted(found)


@functools.lru_cache(maxsize=32)
def parsed(text: str, path: str) -> Source | None:
    """None if the text is not Python."""
    try:
        return Source(text, path)
    except (SyntaxError, ValueError):
        return None


def file_text(path: str) -> str:
    """A source file as it is now, or nothing."""
    try:
        with tokenize.open(path) as file:
            return file.read()
    except (OSError, SyntaxError, ValueError):
        return ""


def _cell_text(path: str) -> str:
    return "".join(linecache.getlines(path))


def find(code: types.CodeType, in_module: Callable[[], str]) -> tuple[Source, Definition] | None:
    """Where some code was compiled from: a file, a notebook's cell, or a module in an archive."""
    path = code.co_filename
    on_disk = functools.partial(file_text, path)
    for text in (on_disk, functools.partial(_cell_text, path), in_module):
        if (source := parsed(text(), path)) and (node := source.definition(code)):
            return source, node
    return None


def nested(code: types.CodeType) -> Iterator[types.CodeType]:
    """Some code, and all that is defined inside it."""
    yield code
    for constant in code.co_consts:
        if isinstance(constant, types.CodeType):
            yield from nested(constant)


def bytecode(code: types.CodeType) -> str:
    """All that some code does, without its place or its docstring."""
    steps = [
        (step.opname, _constant(step.argval) if step.opcode in dis.hasconst else step.arg)
        for step in dis.get_instructions(code)
    ]
    # Python 3.11 leaves the names of a call's keywords unresolved.
    tuples = [_constant(each) for each in code.co_consts if type(each) is tuple]
    names = code.co_names, code.co_varnames, code.co_freevars, code.co_cellvars
    counts = code.co_argcount, code.co_posonlyargcount, code.co_kwonlyargcount
    handlers = getattr(code, "co_exceptiontable", b"")
    return ascii((steps, tuples, names, counts, code.co_flags & _KIND_FLAGS, handlers))


def _constant(value: object) -> str:
    if isinstance(value, types.CodeType):
        return bytecode(value)
    if isinstance(value, tuple):
        return f"({','.join(map(_constant, value))})"
    if isinstance(value, frozenset):
        return f"{{{','.join(sorted(map(_constant, value)))}}}"
    return hex(value) if type(value) is int else ascii(value)


def behaviour_of(node: Definition) -> str:
    """A function's parameters and body. Its defaults and decorators count by what they gave."""
    given = node.args
    parameters = given.posonlyargs, given.args, given.vararg, given.kwonlyargs, given.kwarg
    return spelled([type(node).__name__, *parameters, node.body])


def spelled(tree: object) -> str:
    """A tree as text, without positions, docstrings, or the annotations of functions."""
    words, waiting = [], [tree]
    while waiting:  # a long chain of `+` or `elif` is deeper than Python's stack
        node = waiting.pop()
        if isinstance(node, list):
            kept = [each for each in node if not _is_remark(each)]
            words.append(f"[{len(kept)}")
            waiting += kept[::-1]
        elif isinstance(node, ast.Constant):
            words.append(_constant(node.value))
        elif isinstance(node, ast.AST):
            fields = _fields(node)
            words.append(f"{type(node).__name__}({','.join(fields)})")
            waiting += reversed(fields.values())
        else:
            words.append(ascii(node))
    return " ".join(words)


def _fields(node: ast.AST) -> dict[str, Any]:
    """Those that are empty are left out, since newer versions of Python add some."""
    if isinstance(node, ast.arg):
        return {"arg": node.arg}
    if isinstance(node, ast.JoinedStr):  # versions cut an f-string's plain text differently
        pieces: list[Any] = []
        for piece in node.values:
            if not isinstance(piece, ast.Constant):
                pieces.append(piece)
            elif pieces and isinstance(pieces[-1], str):
                pieces[-1] += str(piece.value)
            elif piece.value:
                pieces.append(piece.value)
        return {"values": pieces}
    named = sorted((name, part) for name, part in ast.iter_fields(node) if name not in _IGNORED)
    return {name: part for name, part in named if part is not None and part != []}


def _is_remark(node: object) -> bool:
    return isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant)
