"""Pickles that are stored. They name what they hold of sparkflow's only by its public name.

Such a name is pickled as a call of `pkgutil.resolve_name`. A `persistent_id` would do as well, but
Python asks for that of every object, which makes a large set several times slower to save.
"""

from __future__ import annotations

import functools
import importlib
import inspect
import io
import pickle
import pkgutil
import types
from collections.abc import Callable, Iterator
from typing import Any, NoReturn

from pyspark import cloudpickle

from sparkflow.errors import BadTypeError
from sparkflow.resources.cached import Cached, cached
from sparkflow.resources.checkpoint.classes import Definitions, Storing
from sparkflow.resources.handle import Handle
from sparkflow.state.copies.access import Access
from sparkflow.tasks.functions.fingerprint import is_sparkflows

_pickles: Any = cloudpickle

_EXPORTING = ("features", "initializers", "optim")  # public modules that only name what others make
_DEFINING = ("sparkflow", "sparkflow.errors", "sparkflow.ml", "sparkflow.testing")
_SNAPSHOT, _ATTACH = ":snapshot", ":attach"  # the stored names of two functions of this module


def _exported() -> Iterator[tuple[str, object]]:
    """Each public class and function, with its name in the package."""
    for name, item in vars(importlib.import_module("sparkflow.public")).items():
        if not name.startswith("_"):
            yield name, item
    for name in _EXPORTING:
        module = importlib.import_module(f"sparkflow.{name}")
        yield from ((f"{name}.{each}", getattr(module, each)) for each in module.__all__)


@functools.cache
def _stored_names() -> dict[object, str]:
    """The name under which each class, function and method is stored."""
    names: dict[object, str] = {_snapshot: _SNAPSHOT, _attach: _ATTACH}
    for name, item in _exported():
        names[item] = f"sparkflow:{name}"
        for method, function in inspect.getmembers(item, inspect.isfunction):
            if is_sparkflows(function.__module__):
                names.setdefault(function, f"sparkflow:{name}.{method}")
    return names


def is_internal(module: str | None) -> bool:
    """Whether this names a module of sparkflow's that users do not import."""
    public = (*_DEFINING, *(f"sparkflow.{name}" for name in _EXPORTING))
    return is_sparkflows(module) and module not in public


def _snapshot(*arguments: object) -> NoReturn:
    """Stands for the function that `loads` is given."""
    raise NotImplementedError


def _attach(handle: Handle, state: tuple[Access, dict[str, object]]) -> None:
    """Give a handle its copy, and the attributes of a user's subclass."""
    copy, own = state
    getattr(handle, "__setstate__", vars(handle).update)({"_access": copy, **own})


class _Pickler(_pickles.CloudPickler):  # type: ignore[misc]
    def __init__(self, file: io.BytesIO, keep: Callable[[Access], tuple[Any, ...]], what: str):
        super().__init__(file, protocol=5)
        self._keep, self._what, self._classes = keep, what, Storing(what)

    def reducer_override(self, item: Any) -> Any:
        kind = type(item)
        if kind is types.FunctionType or issubclass(kind, type):
            return self._code(item)
        if issubclass(kind, Access):
            return _snapshot, self._keep(item)
        if issubclass(kind, Handle):
            make, arguments, *rest = reduced = item.__reduce_ex__(5)
            if not (rest and isinstance(rest[0], dict) and "_access" in rest[0]):
                return reduced  # a user's subclass has its own way
            own = dict(rest[0])
            return make, arguments, (own.pop("_access"), own), None, None, _attach
        if kind is Cached:
            sharing = {"shared": item._shared, "writable": item._writable}
            again = functools.partial(cached, maxsize=item._maxsize, close=item._close, **sharing)
            return again, (item._function,)
        if kind is types.ModuleType and is_internal(item.__name__):
            self._refuse(item.__name__)
        return NotImplemented

    def _code(self, item: Any) -> Any:
        """How to pickle a class or a function."""
        if is_sparkflows(item.__module__) and item in _stored_names():
            return pkgutil.resolve_name, (_stored_names()[item],)
        if is_internal(item.__module__):
            self._refuse(f"{item.__module__}.{item.__qualname__}")
        reduced = super().reducer_override(item)
        if type(item) is types.FunctionType and reduced is not NotImplemented:
            # A function that names `sf` and any `.state` is taken to need `sparkflow.state`.
            guessed = reduced[2][1]["_cloudpickle_submodules"]
            guessed[:] = [module for module in guessed if not is_internal(module.__name__)]
        elif reduced is not NotImplemented and len(reduced) > 2:  # a class that goes by value
            self._classes.add(item, reduced[1])
        return reduced

    def _refuse(self, name: str) -> NoReturn:
        raise BadTypeError(
            f"{self._what} cannot be saved with {name}, which is internal to sparkflow and may be "
            "gone from a later release; hold the handles, functions or plain data that it was made "
            "from instead"
        )


def dumps(item: object, keep: Callable[[Access], tuple[Any, ...]], what: str) -> bytes:
    """An object's pickle. `keep` stores the copy behind a handle, and says how to find it again."""
    file = io.BytesIO()
    try:
        _Pickler(file, keep, what).dump(item)
    except BadTypeError:
        raise
    except Exception as error:
        raise BadTypeError(f"{what} cannot be pickled: {error}") from error
    return file.getvalue()


def loads(data: memoryview, snapshot: Callable[..., Access]) -> Any:
    """What `dumps` pickled. `snapshot` makes a copy from the arguments that `keep` gave."""
    own: dict[str, object] = {_SNAPSHOT: snapshot, _ATTACH: _attach}
    definitions = Definitions()

    class Unpickler(pickle.Unpickler):
        def find_class(self, module: str, name: str) -> Any:
            if (module, name) == ("pkgutil", "resolve_name"):
                return lambda stored: own.get(stored) or pkgutil.resolve_name(stored)
            found = super().find_class(module, name)
            is_cloudpickles = module.startswith(cloudpickle.__name__)
            return definitions.around(name, found) if is_cloudpickles else found

    return definitions.loaded(lambda: Unpickler(io.BytesIO(data)).load())
