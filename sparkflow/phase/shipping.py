"""Pickling a user's function so that its handles reach the task's own copies."""

from __future__ import annotations

import contextlib
import importlib
import io
import pickle
import reprlib
import sys
import threading
import types
from collections.abc import Iterator, Sequence
from typing import Any

from pyspark import cloudpickle

from sparkflow.errors import BadTypeError, SparkflowError
from sparkflow.phase.faults import name_of
from sparkflow.phase.survey import Survey, survey
from sparkflow.resources.access import Access
from sparkflow.resources.home import Home

_pickles: Any = cloudpickle
_by_value_lock = threading.RLock()  # cloudpickle's registry is global


class _Excerpt(types.ModuleType):
    """Stands for a module that holds handles: the attributes that the function reads from it."""

    def __getattr__(self, name: str) -> Any:
        if name.startswith("__"):
            raise AttributeError(name)
        return getattr(importlib.import_module(self.__name__), name)


class _Pickler(_pickles.CloudPickler):  # type: ignore[misc]
    def __init__(self, file: Any, found: Survey) -> None:
        super().__init__(file, protocol=5)
        self._found = found
        self.homes: list[Home] = []
        self.last: Any = None

    def persistent_id(self, item: Any) -> int | None:
        if type(item) is not Home:
            return None
        if item not in self.homes:
            self.homes.append(item)
        return self.homes.index(item)

    def reducer_override(self, item: Any) -> Any:
        self.last = item
        if type(item) is types.ModuleType and any(
            item.__name__ == name or item.__name__.startswith(f"{name}.")
            for name in self._found.modules
        ):
            names = sorted(self._found.attributes.get(item.__name__, ()))
            return _Excerpt, (item.__name__,), {name: vars(item)[name] for name in names}
        return super().reducer_override(item)


class _Unpickler(pickle.Unpickler):
    def __init__(self, data: bytes, copies: Sequence[Access]) -> None:
        super().__init__(io.BytesIO(data))
        self._copies = copies

    def persistent_load(self, number: int) -> Access:
        return self._copies[number]


@contextlib.contextmanager
def _by_value(names: set[str]) -> Iterator[None]:
    with _by_value_lock:
        wanted = names - set(_pickles.list_registry_pickle_by_value()) - {"__main__"}
        modules = [sys.modules[name] for name in wanted if name in sys.modules]
        for module in modules:
            _pickles.register_pickle_by_value(module)
        try:
            yield
        finally:
            for module in modules:
                _pickles.unregister_pickle_by_value(module)


def dumps(item: Any, what: str | None = None) -> tuple[bytes, list[Home]]:
    """The pickle of `item`, and the resources that `loads` needs a copy of, in order."""
    found, file = survey(item), io.BytesIO()
    pickler = _Pickler(file, found)
    try:
        with _by_value(found.modules):
            pickler.dump(item)
    except SparkflowError:
        raise
    except Exception as error:
        raise BadTypeError(_blame(what or name_of(item), pickler.last, found, error)) from error
    return file.getvalue(), pickler.homes


def loads(data: bytes, copies: Sequence[Access] = ()) -> Any:
    """What `dumps` pickled, with every handle bound to one of `copies`."""
    return _Unpickler(data, copies).load()


def _blame(what: str, culprit: Any, found: Survey, error: Exception) -> str:
    chain, named, item = list[str](), culprit, culprit
    while id(item) in found.routes:
        holder, name = found.routes[id(item)]
        if name:
            named = named if chain else item
            chain.append(name)
        item = holder
    captured = f"{reprlib.repr(culprit)} (a {type(culprit).__name__})"
    if chain:
        path = " -> ".join(map(repr, reversed(chain)))
        inside = "" if named is culprit else f", which holds a {type(culprit).__name__}"
        captured = f"{path}, a {type(named).__name__}{inside}"
    return (
        f"{what} cannot be sent to the executors, because it captures {captured} that cannot be "
        f"pickled ({type(error).__name__}: {error}); make that object inside the function, or in "
        "a loader decorated with @sf.cached"
    )
