"""The things that a function holds which do not count as plain values."""

from __future__ import annotations

import collections
import os
import types
from collections.abc import Mapping
from typing import Any

from sparkflow.tasks.functions.digests import definitions
from sparkflow.tasks.functions.digests.definitions import Function, function_of
from sparkflow.tasks.functions.digests.inert import Record, canonical, origin_of
from sparkflow.tasks.functions.digests.syntax import Source
from sparkflow.tasks.functions.digests.uses import Uses
from sparkflow.tasks.functions.digests.values import Node, node, path_of

_CACHES = ("dispatch_cache", "cache_token")  # of `functools.singledispatch`
_CONTAINERS = (dict, list, set, collections.deque)


def is_code(item: Any) -> bool:
    """Whether it is a function or a class, perhaps in a wrapper that holds nothing else."""
    if issubclass(type(item), type | types.BuiltinFunctionType) or function_of(item) is not None:
        return True
    maker = item.maker if type(item) is Record else type(item)
    wrappers = ("staticmethod", "classmethod", "property", "_lru_cache_wrapper", "_tuplegetter")
    return origin_of(maker)[1] in wrappers


def library_function(item: Any, function: Function) -> str | Node:
    """Its name, and unless that is enough to find it, what a decorator or a factory put in it."""
    is_live = type(item) is types.FunctionType and item.__module__ == function.module
    if is_live and definitions.is_reachable_by_name(item):
        return ascii(origin_of(item))
    cells = [value for name, value in sorted(function.cells.items()) if name not in _CACHES]
    defaults = [value for _, value in sorted(function.defaults.items())]
    place = canonical(function.module, function.code.co_name)
    return node(ascii(place), [*cells, defaults, function.attributes.get("__wrapped__")])


def changed(values: Mapping[str, Any], uses: Uses) -> set[str]:
    """The variables that a function changes. The driver's may hold what no worker's will."""
    kinds = {name: type(value) for name, value in values.items()}
    assigned = {n for n in uses.assigned & kinds.keys() if kinds[n] is not types.ModuleType}
    updated = {n for n in uses.updated & kinds.keys() if issubclass(kinds[n], _CONTAINERS)}
    return (uses.rebound & kinds.keys()) | assigned | updated


def movable(value: Any, variable: str, scope: Mapping[str, Any], source: Source | None) -> Any:
    """A value as it is, but a path that was made from `__file__` as one from that file's folder."""
    path, file = path_of(value), scope.get("__file__")
    if not (
        source and path and isinstance(file, str) and path.startswith("/") and "\0" not in path
    ):
        return value
    if not any("'__file__'" in statement for statement in source.settings(variable)):
        return value
    folder = os.path.dirname(file)
    folders = os.path.abspath(folder), os.path.realpath(folder)
    relative = min((os.path.relpath(path, each) for each in folders), key=len)
    return node("a path from the code's folder", [relative])
