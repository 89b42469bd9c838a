"""Digests of a user's function: of its code, and of the values that it captures.

They are the same in every process. Unlike a `fingerprint`, they leave out what changes as a job
goes on or starts again: resources that can be written, random generators, and open connections.
They are stored, so sparkflow's own classes and functions count by their bare names, and not by
their modules or their code, which differ between releases.
"""

from __future__ import annotations

import datetime
import functools
import inspect
import types
import weakref
from collections.abc import Callable, Container
from dataclasses import dataclass
from typing import Any, TypeGuard

import numpy as np

from sparkflow.state.copies.driver import DriverCopy
from sparkflow.tasks.functions.fingerprint import (
    PLAIN,
    Digest,
    code_names,
    fingerprint,
    is_sparkflows,
)
from sparkflow.tasks.functions.generators import HOLDERS

_SETTINGS = (type(None), bool, float, np.generic, datetime.date, datetime.timedelta)
_LONGEST = 4096  # characters of a string, or bits of an integer
_MOST_ITEMS, _MOST_PARTS = 64, 512  # of one container, and in all

_contents = weakref.WeakKeyDictionary[DriverCopy, str]()  # of the tables that never change


@dataclass
class Signature:
    """Small values are digested at once, since a loop may rebind them. Large ones can wait."""

    code: str  # with that of its helpers
    settings: str
    bulk: list[object]

    def values(self) -> str:
        """The digest of all that the function captures. It reads the large values."""
        return fingerprint([self.settings, *(_Lasting(item).text() for item in self.bulk)])


def signature(function: Callable[..., object]) -> Signature:
    """What a function is. It costs little, whatever the function holds."""
    inner = inspect.unwrap(function.func if isinstance(function, functools.partial) else function)
    home = getattr(inner, "__module__", None)
    modules = {"__main__"} if is_sparkflows(home) else {"__main__", home}
    codes: list[object] = []
    values: list[object] = []
    bulk: list[object] = []
    parts: list[object] = [function, inner]
    seen: dict[int, object] = {}
    for part in parts:  # which grows meanwhile
        if _is_setting(part):
            values.append(part)
        elif id(part) not in seen and not _changes(part):
            seen[id(part)] = part
            members = _members(part, modules) if len(seen) <= _MOST_PARTS else None
            if _is_own_function(part):
                codes.append(part.__name__)
            elif isinstance(part, types.FunctionType):
                codes.append(part.__qualname__ if members is None else part.__code__)
            if members is None:
                bulk.append(part)
            else:
                parts += members
    return Signature(fingerprint(codes), fingerprint(values), bulk)


def _is_own_function(item: object) -> TypeGuard[types.FunctionType]:
    return isinstance(item, types.FunctionType) and is_sparkflows(item.__module__)


class _Lasting(Digest):
    """A fingerprint that a new run of the same program gives again."""

    def __init__(self, item: object) -> None:
        super().__init__(getattr(item, "__module__", None))
        self.add(item)

    def add(self, item: Any) -> None:
        """Visits each object once and does not recurse, as a library's may be deep and tangled."""
        seen: dict[int, tuple[int, object]] = {}
        waiting = [item]
        while waiting:
            if type(part := waiting.pop()) in PLAIN:
                super().add(part)
            elif id(part) in seen and type(part) is not tuple:
                self._put("again", seen[id(part)][0])
            else:
                seen[id(part)] = len(seen), part
                waiting += self._parts(part)

    def _parts(self, item: Any) -> list[Any]:
        if _changes(item):
            return []
        if type(item) in (set, frozenset):
            return [sorted(filter(None, map(self._member, item)))]
        if (table := _resource(item)) is None:
            return super()._parts(item)
        if table not in _contents:
            _contents[table] = fingerprint([*table.value.contents(), table.spec.options])
        return [_contents[table]]

    def _member(self, item: Any) -> str:
        """A set's member as text to sort. Threads and others that hash by identity come and go."""
        if type(item) in (*PLAIN, tuple):
            return repr(item)
        hashing: object = type(item).__hash__
        by_identity = hashing is object.__hash__ or isinstance(item, weakref.ref)
        return "" if by_identity else _Member(item).text()

    def _function(self, function: types.FunctionType) -> list[Any]:
        if not is_sparkflows(function.__module__):
            return super()._function(function)
        return [function.__name__, *_closure(function)]

    def _class(self, kind: type) -> list[Any]:
        if not is_sparkflows(kind.__module__):
            return super()._class(kind)
        return [kind.__name__]

    def _identity(self, item: Any) -> str:
        return ""


class _Member(_Lasting):
    """A member of a set. The objects in its own sets are not followed, as they may lead back."""

    def _member(self, item: Any) -> str:
        return repr(item) if type(item) in (*PLAIN, tuple) or _is_setting(item) else ""


def _resource(item: object) -> DriverCopy | None:
    """The resource behind a handle."""
    access = vars(item).get("_access") if hasattr(type(item), "_fingerprint") else None
    return access if isinstance(access, DriverCopy) else None


def _changes(item: object) -> bool:
    resource = _resource(item)
    return resource.spec.mutable if resource is not None else issubclass(type(item), HOLDERS)


def _is_setting(item: object) -> bool:
    if type(item) is str or type(item) is bytes:
        return len(item) <= _LONGEST
    return item.bit_length() <= _LONGEST if type(item) is int else isinstance(item, _SETTINGS)


def _closure(function: types.FunctionType) -> list[object]:
    cells = function.__closure__ or ()
    return [cell.cell_contents for cell in cells if cell != types.CellType()]


def _captured(function: types.FunctionType) -> list[object]:
    scope, held = function.__globals__, _closure(function)
    named = sorted(set(code_names(function.__code__)) & scope.keys())
    return [function.__defaults__, function.__kwdefaults__, *held, *map(scope.get, named)]


def _members(item: object, modules: Container[str | None]) -> list[object] | None:
    """What a small object of the user's holds. None for a large one, or a library's."""
    if isinstance(item, types.FunctionType):
        return _captured(item) if item.__module__ in modules else None
    if isinstance(item, functools.partial):
        return [item.func, item.args, item.keywords]
    if isinstance(item, types.MethodType):
        return [item.__func__, item.__self__]
    if isinstance(item, np.ndarray):
        return item.ravel().tolist() if item.size <= _MOST_ITEMS else None
    if isinstance(item, list | tuple | set | frozenset | dict):
        if len(item) > _MOST_ITEMS:
            return None
        if isinstance(item, set | frozenset):
            return [*sorted(map(repr, item))] if all(map(_is_setting, item)) else None
        return [*item, *item.values()] if isinstance(item, dict) else list(item)
    if type(item).__module__ in modules:
        return [vars(type(item)).get("__call__"), getattr(item, "__dict__", None)]
    return None
