"""A digest of a function or a value that is the same in every process.

A pickle is not: it depends on which strings are interned, and on the order of sets.
"""

from __future__ import annotations

import hashlib
import pickle
import sys
import types
from collections.abc import Iterator
from typing import Any

import numpy as np

from sparkflow.resources.handle import Resource

_PLAIN = (type(None), bool, int, float, complex, str, bytes, type(Ellipsis))


def fingerprint(item: Any) -> str:
    """Changes when code, captured values or contents do. Libraries count by name alone."""
    digest = _Digest(getattr(item, "__module__", None))
    digest.add(item)
    return digest.hash.hexdigest()[:24]


def code_names(code: types.CodeType) -> Iterator[str]:
    """The globals and attributes that some code, or code nested in it, names."""
    yield from code.co_names
    for constant in code.co_consts:
        if isinstance(constant, types.CodeType):
            yield from code_names(constant)


class _Digest:
    def __init__(self, module: str | None) -> None:
        self.hash = hashlib.sha256()
        self._own = {module, "__main__"}
        self._inside: list[int] = []

    def _put(self, *parts: Any) -> None:
        self.hash.update(repr(parts).encode(errors="backslashreplace"))

    def add(self, item: Any) -> None:
        if type(item) in _PLAIN:
            self._put(item)
        elif id(item) in self._inside:
            self._put("cycle", self._inside.index(id(item)))
        else:
            self._inside.append(id(item))
            for part in self._parts(item):
                self.add(part)
            self._inside.pop()

    def _parts(self, item: Any) -> list[Any]:
        kind = type(item)
        self._put(kind.__name__)
        if kind in (list, tuple):
            return [len(item), *item]
        if kind is dict:
            return [len(item), *item.items()]
        if kind in (set, frozenset):
            return sorted(map(fingerprint, item))
        if kind is np.ndarray and not item.dtype.hasobject:
            self.hash.update(np.ascontiguousarray(item).reshape(-1).view(np.uint8).data)
            return [item.shape, str(item.dtype)]
        if isinstance(item, types.CodeType):
            return [item.co_code, item.co_consts, item.co_names, item.co_varnames]
        if isinstance(item, types.FunctionType):
            return self._function(item)
        if isinstance(item, type):
            return self._class(item)
        if isinstance(item, types.ModuleType):
            return [item.__name__]
        if isinstance(item, Resource):
            return [item._access.spec.id, item._access.version]
        if hasattr(kind, "_fingerprint"):
            return [item._fingerprint()]
        return self._reduced(item)

    def _is_library(self, item: Any) -> bool:
        found = sys.modules.get(item.__module__)
        for name in item.__qualname__.split("."):
            found = getattr(found, name, None)
        return found is item and item.__module__ not in self._own

    def _function(self, function: types.FunctionType) -> list[Any]:
        if self._is_library(function):
            return [function.__module__, function.__qualname__]
        names = sorted(set(code_names(function.__code__)) & function.__globals__.keys())
        cells = [_contents(cell) for cell in function.__closure__ or ()]
        used = [function.__globals__[name] for name in names]
        return [function.__code__, function.__defaults__, function.__kwdefaults__, cells, used]

    def _class(self, kind: type) -> list[Any]:
        if self._is_library(kind) or kind.__module__ == "builtins":
            return [kind.__module__, kind.__qualname__]
        members = [
            (name, getattr(member, "__func__", None) or getattr(member, "fget", member))
            for name, member in sorted(vars(kind).items())
            if callable(member) or not name.startswith("_")
        ]
        return [kind.__qualname__, kind.__bases__, members]

    def _reduced(self, item: Any) -> list[Any]:
        try:
            reduced = item.__reduce_ex__(4)
        except (TypeError, ValueError, RuntimeError, AttributeError, pickle.PicklingError):
            return [id(item)]  # it cannot leave this process, so its identity will do
        if isinstance(reduced, str):
            return [reduced]
        return [list(part) if isinstance(part, Iterator) else part for part in reduced]


def _contents(cell: types.CellType) -> Any:
    try:
        return cell.cell_contents
    except ValueError:
        return None
