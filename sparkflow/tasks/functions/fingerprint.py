"""A digest of a function or a value that is the same in every process.

A pickle is not: it depends on which strings are interned, and on the order of sets.
"""

from __future__ import annotations

import collections
import contextlib
import functools
import hashlib
import sys
import threading
import types
import uuid
import weakref
from collections.abc import Iterator
from typing import Any

import numpy as np

PLAIN = frozenset({type(None), bool, int, float, complex, str, bytes, type(Ellipsis)})
_LOCKS = (type(threading.Lock()), type(threading.RLock()))
# What Python keeps in a class for itself. Some of it appears with use, or moves with the lines.
_BOOKKEEPING = ("__doc__", "__firstlineno__", "__module__", "_abc_impl", "_value2member_map_")
_MAX_HELD = 256
_LONGEST_DECIMAL = 2000  # bits; Python refuses to write a much longer integer in decimal

_tokens: dict[int, str] = {}  # by the id of a live object
_held: collections.deque[Any] = collections.deque()  # those that take no weak reference
_tokens_lock = threading.RLock()


def fingerprint(item: Any) -> str:
    """Changes when code, captured values or contents do. Libraries count by name alone."""
    digest = Digest(getattr(item, "__module__", None))
    digest.add(item)
    return digest.text()


def is_sparkflows(module: object) -> bool:
    """Whether this is the name of one of sparkflow's own modules."""
    return isinstance(module, str) and module.partition(".")[0] == "sparkflow"


def behaviour(function: Any) -> str:
    """A fingerprint of a function or a method that leaves out what its variables are called."""
    owner = getattr(function, "__self__", None)
    return fingerprint((_steps(function.__code__), _carried(function), owner))


def _steps(code: types.CodeType) -> list[object]:
    constants = [_steps(c) if isinstance(c, types.CodeType) else c for c in code.co_consts]
    return [code.co_code, constants, code.co_names]


def _carried(function: Any) -> list[object]:
    """Its defaults, its closure and the globals that it names. A compiled one may lack these."""
    scope = getattr(function, "__globals__", {})
    used = [scope[name] for name in sorted(set(code_names(function.__code__)) & scope.keys())]
    cells = [_contents(cell) for cell in getattr(function, "__closure__", None) or ()]
    defaults = tuple(getattr(function, name, None) for name in ("__defaults__", "__kwdefaults__"))
    return [defaults, cells, used]


def code_names(code: types.CodeType) -> Iterator[str]:
    """The globals and attributes that some code, or code nested in it, names."""
    yield from code.co_names
    for constant in code.co_consts:
        if isinstance(constant, types.CodeType):
            yield from code_names(constant)


class Digest:
    """Walks an object for its fingerprint."""

    def __init__(self, module: str | None) -> None:
        self.hash = hashlib.sha256()
        self._own = {module, "__main__"}
        self._inside: list[int] = []

    def text(self) -> str:
        """The fingerprint of what was added."""
        return self.hash.hexdigest()[:24]

    def _put(self, *parts: Any) -> None:
        self.hash.update(repr(parts).encode(errors="backslashreplace"))

    def add(self, item: Any) -> None:
        if type(item) is bytes:
            self._put("bytes", len(item))
            self.hash.update(item)
        elif type(item) is int and item.bit_length() > _LONGEST_DECIMAL:
            self._put(hex(item))
        elif type(item) in PLAIN:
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
            if set(map(type, item)) <= PLAIN:  # one `repr` is much faster than a walk
                with contextlib.suppress(ValueError):  # an integer is too long
                    return [repr(item)]
            return [len(item), *item]
        if kind is dict:
            return [list(item), list(item.values())]
        if kind in (set, frozenset):
            return sorted(map(fingerprint, item))
        if kind is np.ndarray and not item.dtype.hasobject:
            self.hash.update(np.ascontiguousarray(item).reshape(-1).view(np.uint8).data)
            return [item.shape, str(item.dtype)]
        if kind is types.CodeType:
            return [item.co_code, item.co_consts, item.co_names, item.co_varnames]
        if kind is types.FunctionType:
            return self._function(item)
        if issubclass(kind, type):
            return self._class(item)
        if issubclass(kind, types.ModuleType):
            return [item.__name__]
        if kind in (staticmethod, classmethod):
            return [item.__func__]
        if kind is property:
            return [item.fget, item.fset]
        if kind is functools.cached_property:
            return [item.func]
        if kind is types.MappingProxyType:
            return [dict(item)]
        if hasattr(kind, "_fingerprint"):
            return [item._fingerprint()]
        return self._reduced(item)

    def _is_library(self, item: type | types.FunctionType) -> bool:
        found: Any = sys.modules.get(item.__module__)
        for name in item.__qualname__.split("."):
            found = getattr(found, name, None)
        return found is item and item.__module__ not in self._own

    def _function(self, function: types.FunctionType) -> list[Any]:
        if self._is_library(function):
            return [function.__module__, function.__qualname__]
        return [function.__code__, *_carried(function), vars(function)]

    def _class(self, kind: type) -> list[Any]:
        if self._is_library(kind) or kind.__module__ == "builtins":
            return [kind.__module__, kind.__qualname__]
        members = [pair for pair in sorted(vars(kind).items()) if _is_declared(*pair)]
        return [kind.__qualname__, type(kind), kind.__bases__, members]

    def _reduced(self, item: Any) -> list[Any]:
        try:
            reduced = item.__reduce_ex__(4)
        except Exception:  # it cannot leave this process, so its identity will do
            return [self._identity(item)]
        if isinstance(reduced, str):  # pickled by name, as a function under `lru_cache` is
            own = getattr(item, "__module__", None) in self._own
            return [reduced, getattr(item, "__wrapped__", None) if own else None]
        return [list(part) if isinstance(part, Iterator) else part for part in reduced]

    def _identity(self, item: Any) -> str:
        return _token(item)


def _is_declared(name: str, member: Any) -> bool:
    """Whether a member of a class says how the class behaves."""
    kind = type(member)
    if name in _BOOKKEEPING or kind in _LOCKS:
        return False
    if name.startswith("__") and name.endswith("__"):
        return callable(member) or kind in (*PLAIN, classmethod, property)
    return True


def _token(item: Any) -> str:
    """A name that no other object ever gets, in any process. An `id` alone is used again."""
    key = id(item)
    with _tokens_lock:
        if key not in _tokens:
            try:
                weakref.finalize(item, _tokens.pop, key).atexit = False
            except TypeError:
                _held.append(item)
                if len(_held) > _MAX_HELD:
                    del _tokens[id(_held[0])]
                    _held.popleft()
            _tokens[key] = uuid.uuid4().hex
        return _tokens[key]


def _contents(cell: types.CellType) -> Any:
    try:
        return cell.cell_contents
    except ValueError:
        return None
