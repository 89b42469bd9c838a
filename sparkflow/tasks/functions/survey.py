"""Finding the resources that a function can reach, and the modules on the way to them."""

from __future__ import annotations

import collections
import functools
import gc
import logging
import site
import sys
import sysconfig
import types
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

from sparkflow.state.copies.access import Access
from sparkflow.state.copies.driver import MAKER_MODULES, MAKER_PACKAGES, DriverCopy
from sparkflow.tasks.functions.fingerprint import code_names

_SESSIONS = ("sparkflow.resources.session", "sparkflow.engines.ownership")
_OPAQUE = (types.ModuleType, types.FrameType, types.CodeType, logging.Logger, logging.Handler)


@dataclass
class Survey:
    """What a function reaches.

    A worker that imported one of `modules` would make new resources instead of using the
    driver's, so their code has to travel by value. `attributes` are the names read from modules.
    """

    resources: list[DriverCopy] = field(default_factory=list)
    modules: set[str] = field(default_factory=set)
    attributes: dict[str, set[str]] = field(default_factory=dict)
    routes: dict[int, tuple[Any, str]] = field(default_factory=dict)  # id -> (holder, name)
    reached: dict[int, Any] = field(default_factory=dict)  # by id

    def route(self, key: int) -> list[tuple[Any, str]]:
        """The holders of the object with this id, innermost first, and their names for it."""
        steps = []
        while key in self.routes:
            steps.append(self.routes[key])
            key = id(steps[-1][0])
        return steps


def survey(root: Any) -> Survey:
    """Follow closures, globals, classes and objects from `root`, but not into libraries."""
    seen = {id(root): root}
    found = Survey(reached=seen)
    holders: dict[int, list[int]] = collections.defaultdict(list)
    queue = collections.deque([root])
    while queue:
        item = queue.popleft()
        # Never `isinstance`, which asks a proxy for its target's class, and a dead one raises.
        if issubclass(type(item), Access):
            if issubclass(type(item), DriverCopy):
                found.resources.append(item)
            continue
        for holder, name, part in edges(item, found.attributes):
            if id(part) not in seen:
                seen[id(part)] = part
                found.routes[id(part)] = holder, name
                queue.append(part)
            holders[id(part)].append(id(holder))
    reaching = {id(resource) for resource in found.resources}
    stack = list(reaching)
    while stack:
        fresh = set(holders[stack.pop()]) - reaching
        reaching |= fresh
        stack += fresh
    for key, item in seen.items():
        module = _module_of(item)
        if module and (key in reaching or module in MAKER_MODULES) and is_users(module):
            found.modules.add(module)
    return found


def _module_of(item: Any) -> str | None:
    kind = type(item)
    if issubclass(kind, types.ModuleType):
        return str(item.__name__)
    name = item.__module__ if kind is types.FunctionType or issubclass(kind, type) else None
    return name if isinstance(name, str) else None


def edges(item: Any, attributes: dict[str, set[str]]) -> Iterator[tuple[Any, str, Any]]:
    """All that an object holds, each part after its holder and its name there, if any."""
    kind = type(item)
    if kind is types.FunctionType:
        yield from _function_edges(item, attributes)
    elif issubclass(kind, type):
        if is_users(_module_of(item) or "builtins"):
            yield from ((item, name, part) for name, part in vars(item).items())
            yield from ((item, "", base) for base in item.__bases__)
    elif not issubclass(kind, _OPAQUE) and kind.__module__ not in _SESSIONS:
        parts = gc.get_referents(item)
        if kind.__name__ == "ndarray" and item.dtype == object:
            parts = item.ravel().tolist()
        # Nothing that holds other objects is of these types, and there may be millions of them.
        yield from ((item, "", p) for p in parts if type(p) not in (int, str, float, bytes, bool))


def _function_edges(
    function: types.FunctionType, attributes: dict[str, set[str]]
) -> Iterator[tuple[Any, str, Any]]:
    module = function.__globals__.get("__name__") or "__main__"
    names = set(code_names(function.__code__))
    named: dict[str, Any] = {"default argument": (function.__defaults__, function.__kwdefaults__)}
    for name, cell in zip(function.__code__.co_freevars, function.__closure__ or (), strict=True):
        named.update((name, part) for part in gc.get_referents(cell))
    named.update(vars(function))
    in_module = getattr(sys.modules.get(module), "__dict__", None) is function.__globals__
    if is_users(module) or not in_module:
        named.update((n, function.__globals__[n]) for n in names if n in function.__globals__)
    yield from ((function, name, part) for name, part in named.items())
    modules = [part for part in named.values() if issubclass(type(part), types.ModuleType)]
    for held in modules:  # grows, for `package.module.handle`
        if is_users(held.__name__):
            for name in names & vars(held).keys():
                part = vars(held)[name]
                attributes.setdefault(held.__name__, set()).add(name)
                yield held, name, part
                if issubclass(type(part), types.ModuleType) and part not in modules:
                    modules.append(part)


def is_users(module: str) -> bool:
    """Whether a module is the user's own, and not a library's."""
    package = module.partition(".")[0]
    if package in ("sparkflow", "pyspark", "py4j") or package in sys.stdlib_module_names:
        return False
    if package in MAKER_PACKAGES or package == "__main__":
        return True
    path = getattr(sys.modules.get(module), "__file__", None)
    return path is None or not str(path).startswith(library_folders())


@functools.cache
def library_folders() -> tuple[str, ...]:
    """Where packages are installed."""
    paths = sysconfig.get_paths()
    return (paths["purelib"], paths["platlib"], *site.getsitepackages(), site.getusersitepackages())
