"""The user's own modules as their files have them, which is what a worker imports.

Nothing is imported here. A function may import a module just because the driver cannot.
"""

from __future__ import annotations

import ast
import collections
import contextlib
import functools
import hashlib
import importlib.machinery
import importlib.util
import os
import sys
import sysconfig
from collections.abc import Callable, Iterable, Iterator, Set
from importlib.machinery import ModuleSpec
from typing import Any

from sparkflow.tasks.functions.digests import syntax
from sparkflow.tasks.functions.digests.order import Orders
from sparkflow.tasks.functions.digests.uses import Import, Path, Uses, imports_of, root_of, uses_in
from sparkflow.tasks.functions.survey import library_folders

_FUNCTIONS = (ast.FunctionDef, ast.AsyncFunctionDef)
_DEFINITIONS = (*_FUNCTIONS, ast.ClassDef)
_ALWAYS_LIBRARIES = ("sparkflow", "pyspark", "py4j", "cloudpickle")


class Modules:
    """Gives `note` the name and the text of each top-level statement that is reached.

    The `packages` are the user's, even if they are installed.
    """

    def __init__(
        self, note: Callable[[str, str], None], orders: Orders, packages: Set[str]
    ) -> None:
        self._note, self._orders, self._packages = note, orders, packages
        self._specs: dict[str, ModuleSpec | None] = {}
        self._outlines: dict[str, _Outline | None] = {}
        self._followed: set[tuple[str, Path]] = set()

    def _spec(self, module: str) -> ModuleSpec | None:
        if module not in self._specs:
            parent, _, last = module.rpartition(".")
            spec = _attributes(module).get("__spec__")
            if spec is None and parent:
                folders = self._folders(parent)
                # Under its full name, a namespace package would look for its imported parent.
                spec = importlib.machinery.PathFinder.find_spec(last, folders)
            elif spec is None and module and module not in sys.modules:
                spec = importlib.util.find_spec(module)
            self._specs[module] = spec
        return self._specs[module]

    def _folders(self, package: str) -> list[str]:
        spec = self._spec(package)
        return list(spec.submodule_search_locations or ()) if spec else []

    def is_own(self, module: str) -> bool:
        """Whether a module is the user's, and not part of Python or of an installed library."""
        package = module.partition(".")[0]
        if package == "__main__":
            return True
        if package in _ALWAYS_LIBRARIES or package.startswith("namedtuple_"):
            return False
        if package in self._packages and package not in sys.stdlib_module_names:
            return True
        for name in (package, module):
            if (spec := self._spec(name)) is not None and spec.origin is not None:
                return spec.has_location and not _is_installed(spec.origin)
        if folders := self._folders(package):
            return not all(map(_is_installed, folders))
        return package not in sys.stdlib_module_names

    def text(self, module: str) -> str:
        """A module's source, or nothing."""
        if (spec := self._spec(module)) is None:
            return ""
        if (spec.origin or "").endswith(".py") and (text := syntax.file_text(spec.origin or "")):
            return text
        loader: Any = spec.loader
        with contextlib.suppress(AttributeError, ImportError, OSError, ValueError):
            return loader.get_source(spec.name) or ""
        return ""

    def source(self, module: str) -> syntax.Source | None:
        """The same, parsed."""
        spec, text = self._spec(module), self.text(module)
        return syntax.parsed(text, spec.origin or module) if spec and text else None

    def follow_imports(self, uses: Uses, package: str) -> None:
        """Follow what some code imports for itself."""
        for each in uses.imports:
            for path in uses.of(each.variable):
                self.follow(_absolute(each.module, package), each.path + path)

    def follow(self, module: str, path: Path) -> None:
        """Note all that it takes to make one attribute of a module, or with no path all of them."""
        waiting = [(module, () if path == ("*",) else path)]
        while waiting:
            if (key := waiting.pop()) not in self._followed and len(key[1]) < 16:  # or it loops
                self._followed.add(key)
                if key[0] != "__main__" and self.is_own(key[0]):
                    waiting += self._reach(*key)

    def _reach(self, module: str, path: Path) -> Iterator[tuple[str, Path]]:
        if (spec := self._spec(module)) is None:
            return
        is_package = spec.submodule_search_locations is not None
        package = module if is_package else module.rpartition(".")[0]
        if path and is_package and self._spec(f"{module}.{path[0]}"):
            yield f"{module}.{path[0]}", path[1:]
        if module not in self._outlines:
            self._outlines[module] = self._outline(module, spec)
        if (outline := self._outlines[module]) is None:
            return
        if not path or path[0] == "__dict__":
            yield from ((module, (name,)) for name in outline.names - {"__dict__"})
            yield from ((_absolute(each.module, package), ()) for each in outline.imports["*"])
            return
        name = path[0]
        for each in outline.imports[name]:
            self._note(f"an import of {module}", ascii(tuple(each)))
            yield _absolute(each.module, package), each.path + path[1:]
        yield from ((_absolute(each.module, package), path) for each in outline.imports["*"])
        if name not in outline.names:
            yield module, ("__getattr__",)
        if statements := outline.statements[name]:
            self._note(f"the {_noun(statements[0])} {module}.{name}", syntax.spelled(statements))
        for statement in statements:
            self._orders.add(statement)
            uses = outline.uses(statement)
            for variable in uses.paths:
                if variable in outline.names or outline.imports["*"]:
                    yield from ((module, (variable, *rest)) for rest in uses.of(variable))
            for each in uses.imports:
                source = _absolute(each.module, package)
                yield from ((source, each.path + rest) for rest in uses.of(each.variable))
            if uses.reads_any_global:
                yield module, ()

    def _outline(self, module: str, spec: ModuleSpec) -> _Outline | None:
        if source := self.source(module):
            return _outline_of(source)
        loader: Any = spec.loader
        with contextlib.suppress(AttributeError, OSError):  # it is compiled, or empty
            if spec.origin and (data := loader.get_data(spec.origin)):
                self._note(f"the module {module}", hashlib.sha256(data).hexdigest())
        return None


def _attributes(module: str) -> dict[str, Any]:
    return getattr(sys.modules.get(module), "__dict__", {})


def _is_installed(path: str) -> bool:
    folders = (*library_folders(), sysconfig.get_path("stdlib"))
    if path.startswith(tuple(os.path.join(folder, "") for folder in folders)):
        return True
    return not {"site-packages", "dist-packages"}.isdisjoint(path.split(os.sep))


def _absolute(module: str, package: str) -> str:
    try:
        return importlib.util.resolve_name(module, package)
    except ImportError:
        return ""


def _noun(statement: ast.stmt) -> str:
    if isinstance(statement, _FUNCTIONS):
        return "function"
    return "class" if isinstance(statement, ast.ClassDef) else "value"


class _Outline:
    """For each global of a module, its imports and the statements that make or change it."""

    def __init__(self, tree: ast.Module) -> None:
        self.imports = collections.defaultdict[str, list[Import]](list)
        self.statements = collections.defaultdict[str, list[ast.stmt]](list)
        self.uses = functools.cache(uses_in)
        body = [each for top in tree.body for each in _on_import(top)]
        self._definitions = {each.name: each for each in body if isinstance(each, _DEFINITIONS)}
        self._bound = set(self._definitions)
        for node in (node for statement in body for node in _executed(statement)):
            if isinstance(node, ast.Import | ast.ImportFrom):
                for each in imports_of(node):
                    self.imports[each.variable].append(each)
                    self._bound.add(each.variable)
            elif isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store):
                self._bound.add(node.id)
        for statement in body:
            if not isinstance(statement, ast.Import | ast.ImportFrom):
                for name in self._touched(statement):
                    self.statements[name].append(statement)
        self.names = frozenset({*self.imports, *self.statements} - {"*", ""})

    def _touched(self, statement: ast.stmt) -> set[str]:
        """The globals that running a statement may bind or change."""
        touched, called = set[str](), set[str]()
        for node in _executed(statement):
            match node:
                case ast.Name(id=name, ctx=ast.Load()):
                    called.add(name)
                case ast.Name() | ast.Attribute() | ast.Subscript():
                    touched.update(() if isinstance(node.ctx, ast.Load) else [root_of(node)])
                case ast.Import() | ast.ImportFrom():
                    touched.update(each.variable for each in imports_of(node))
                case ast.Expr(value=value):  # it is there for its effect on what it names
                    named = self.uses(value).paths.keys() - self._definitions.keys()
                    touched.update(name for name in named if name in self._bound)
                case ast.FunctionDef() | ast.AsyncFunctionDef() | ast.ClassDef():
                    touched.add(node.name)
                    touched.update(set(_registries(node.decorator_list)) - self.imports.keys())
        waiting = list(called & self._definitions.keys())
        while waiting:
            uses = self.uses(self._definitions[waiting.pop()])
            touched |= uses.rebound | (uses.assigned | uses.updated) & self._bound
            waiting += uses.paths.keys() & self._definitions.keys() - called
            called.update(uses.paths)
        return touched


@functools.lru_cache(maxsize=32)
def _outline_of(source: syntax.Source) -> _Outline:
    return _Outline(source.tree)


def _registries(decorators: Iterable[ast.expr]) -> Iterator[str]:
    """The objects whose methods are decorators, as in `@parse.register`."""
    for decorator in decorators:
        method = decorator.func if isinstance(decorator, ast.Call) else decorator
        if isinstance(method, ast.Attribute):
            yield root_of(method)


def _on_import(statement: ast.stmt) -> list[ast.stmt]:
    if isinstance(statement, ast.If) and ast.unparse(statement.test) == "__name__ == '__main__'":
        return statement.orelse
    return [statement]


def _executed(statement: ast.stmt) -> Iterator[ast.AST]:
    """The nodes of a statement, without the bodies of its functions and classes."""
    waiting: list[ast.AST] = [statement]
    while waiting:
        yield (node := waiting.pop())
        if isinstance(node, _DEFINITIONS):
            waiting += [*node.decorator_list, *getattr(node, "bases", ())]
        elif not isinstance(node, ast.Lambda):
            waiting += ast.iter_child_nodes(node)
