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
from typing import Any, NamedTuple

import pyspark
from pyspark import cloudpickle

from sparkflow.errors import BadTypeError, SparkflowError
from sparkflow.state.copies.access import Access
from sparkflow.state.copies.driver import DriverCopy
from sparkflow.tasks.functions import generators
from sparkflow.tasks.functions.faults import name_of
from sparkflow.tasks.functions.survey import Survey, survey

_pickles: Any = cloudpickle
_by_value_lock = threading.RLock()  # cloudpickle's registry is global


class _ModuleStandIn(types.ModuleType):
    """Stands for a module that holds handles: the attributes that the function reads from it."""

    def __getattr__(self, name: str) -> Any:
        if name.startswith("__"):
            raise AttributeError(name)
        return getattr(importlib.import_module(self.__name__), name)


class _Pickler(_pickles.CloudPickler):  # type: ignore[misc]
    def __init__(self, file: io.BytesIO, found: Survey) -> None:
        super().__init__(file, protocol=5)
        self._found, self._packages = found, tuple(f"{name}." for name in found.modules)
        # A function draws from the worker's own global generators. A loader needs copies of the
        # driver's, to build the same result in every worker.
        loaders = filter(generators.is_loader, found.reached.values())
        copied = any(generators.search(loader.__wrapped__).holds_global for loader in loaders)
        self._globals = [] if copied else list(map(id, generators.GLOBALS))
        self.resources: list[DriverCopy] = []
        self.classes: set[int] = set()  # the ids of those that travel by value
        self.broadcasts: list[pyspark.Broadcast[Any]] = []
        self.last: Any = None

    def persistent_id(self, item: Any) -> int | None:
        if not issubclass(type(item), DriverCopy):
            return None
        if item not in self.resources:
            self.resources.append(item)
        return self.resources.index(item)

    def reducer_override(self, item: Any) -> Any:
        self.last = item
        if issubclass(type(item), getattr(pyspark, "Broadcast", ())):  # a Connect client has none
            self.broadcasts.append(item)
        if id(item) in self._globals:
            return generators.global_generator, (self._globals.index(id(item)),)
        if type(item) is types.ModuleType and f"{item.__name__}.".startswith(self._packages):
            names = sorted(self._found.attributes.get(item.__name__, ()))
            return _ModuleStandIn, (item.__name__,), {name: vars(item)[name] for name in names}
        reduced = super().reducer_override(item)
        is_class = issubclass(type(item), type) and item.__module__ != "builtins"
        if is_class and reduced is not NotImplemented:
            self.classes.add(id(item))
        return reduced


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


class Dumped(NamedTuple):
    """A pickle, and what is in it."""

    data: bytes
    resources: list[DriverCopy]  # in the order in which `loads` needs their copies
    classes: frozenset[int]  # see `Bound.classes`
    broadcasts: list[pyspark.Broadcast[Any]]


def dumps(item: Any, what: str | None = None, beside: Any = None) -> Dumped:
    """Pickle a user's code. Modules go by value if they do for the code `beside` it."""
    found, file = survey(item), io.BytesIO()
    pickler = _Pickler(file, found)
    try:
        with _by_value(found.modules | (survey(beside).modules if beside else set())):
            pickler.dump(item)
    except SparkflowError:
        raise
    except Exception as error:
        raise BadTypeError(_blame(what or name_of(item), pickler.last, found, error)) from error
    return Dumped(
        file.getvalue(), pickler.resources, frozenset(pickler.classes), pickler.broadcasts
    )


def loads(data: bytes, copies: Sequence[Access] = ()) -> Any:
    """What `dumps` pickled, with every handle bound to one of `copies`."""
    return _Unpickler(data, copies).load()


def _blame(what: str, culprit: Any, found: Survey, error: Exception) -> str:
    chain, named, item = list[str](), culprit, culprit
    for holder, name in found.route(id(culprit)):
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
