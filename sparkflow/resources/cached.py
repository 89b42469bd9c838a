"""`cached`: build a model or a connection once per worker, or big arrays once per executor."""

from __future__ import annotations

import collections
import functools
import gc
import inspect
import threading
import uuid
import weakref
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, Generic, ParamSpec, TypeVar, overload

from sparkflow import context
from sparkflow.cache import packing, shared, tally
from sparkflow.cache.folder import CacheSettings, Folder
from sparkflow.errors import BadTypeError, BadValueError, function_error
from sparkflow.resources.fingerprint import fingerprint
from sparkflow.resources.home import worker_device

P = ParamSpec("P")
R = TypeVar("R")

MAX_RESULTS = 64  # per process, of all functions together
_PLAIN = frozenset((type(None), bool, int, float, str, bytes))


@dataclass
class _Entry:
    lock: threading.RLock = field(default_factory=threading.RLock)
    built: bool = False
    result: Any = None


_lock = threading.Lock()
_results: collections.OrderedDict[tuple[str, str, Any], _Entry] = collections.OrderedDict()
_epochs: dict[str, str] = {}  # by function: `clear` changes it
_settings: CacheSettings | None = None
_counts: collections.Counter[str] = collections.Counter()


def epochs() -> dict[str, str]:
    """What workers need to know of calls of `clear`."""
    with _lock:
        return dict(_epochs)


def take_counts() -> dict[str, int]:
    """This process's hits and builds since the last call."""
    with _lock:
        taken = dict(+_counts)
        _counts.clear()
        return taken


def adopt(known: dict[str, str], settings: CacheSettings) -> None:
    """In a worker: take the driver's `epochs` and settings."""
    global _settings
    _epochs.update(known)
    _settings = settings


class Cached(Generic[P, R]):
    """A function whose results outlive the task that asked for them. See `cached`."""

    def __init__(self, function: Callable[P, R], is_shared: bool, maxsize: int) -> None:
        if not callable(function):
            raise BadTypeError(f"@sf.cached decorates a function, not {function!r}")
        self._function, self._shared, self._maxsize = function, is_shared, maxsize
        self._sent: tuple[str, str, CacheSettings] | None = None
        self._known: tuple[Callable[[], Any], str] | None = None  # a task, and the key in it
        self._moved = "", ""  # the key since the function changed what it captures, and before
        self._name = getattr(function, "__name__", type(function).__name__)
        functools.update_wrapper(self, function, updated=())

    def _identity(self) -> tuple[str, str, CacheSettings]:
        """Worked out once per task. On the driver it follows edits and captured values."""
        if self._sent is not None:
            return self._sent
        task = context.current_task()
        if self._known and (context.on_worker() or (task and self._known[0]() is task)):
            code = self._known[1]
        else:
            code = fingerprint(self._function)
            code = self._moved[1] if code == self._moved[0] else code
            self._known = (weakref.ref(task) if task else lambda: None), code
        return code, _epochs.get(code, "first"), _settings or context.runtime.settings()

    def _fingerprint(self) -> Any:
        return self._function

    def __reduce__(self) -> tuple[Any, ...]:
        # The function goes in the state, because it may refer back to this object. It is not
        # its module's attribute of that name, so it is pickled by value.
        state = {name: part for name, part in vars(self).items() if name != "__annotations__"}
        return object.__new__, (Cached,), state | {"_sent": self._identity(), "_known": None}

    def __get__(self, instance: Any, owner: Any = None) -> Any:
        return self if instance is None else functools.partial(self, instance)

    def __call__(self, *args: P.args, **kwargs: P.kwargs) -> R:
        code, epoch, settings = self._identity()
        key = code, epoch, self._arguments(args, kwargs)
        with _lock:
            entry = _results.get(key)
            if entry is None:
                entry = _results[key] = _Entry()
            _results.move_to_end(key)
        with entry.lock:
            if entry.built:
                _counts["hits"] += 1
                return entry.result  # type: ignore[no-any-return]
            try:
                build = functools.partial(self._build, args, kwargs)
                entry.result = self._share(key, settings, build) if self._shared else build()
                entry.built = True
            finally:
                if self._sent is None and not context.on_worker():
                    self._moved = fingerprint(self._function), code
                self._trim(key, entry)
            return entry.result  # type: ignore[no-any-return]

    def _arguments(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> str:
        if kwargs or len(args) < self._parameters:  # so that f(1), f(x=1) and a default agree
            bound = inspect.signature(self._function).bind(*args, **kwargs)
            bound.apply_defaults()
            args, kwargs = bound.args, bound.kwargs
        if not kwargs and _PLAIN.issuperset(map(type, args)):
            return repr(args)
        return fingerprint((args, sorted(kwargs.items())))

    @functools.cached_property
    def _parameters(self) -> int:
        return len(inspect.signature(self._function).parameters)

    def _build(self, args: Any, kwargs: Any) -> Any:
        try:
            result = self._function(*args, **kwargs)
        except Exception as error:
            where = worker_device().replace(":", " ") if context.on_worker() else "the driver"
            builtin = next(kind for kind in type(error).__mro__ if kind.__module__ == "builtins")
            raise function_error(builtin.__name__)(
                f"{type(error).__name__}: {error}\n  in the loader {self._name!r} on {where}"
            ) from error
        _counts["builds"] += 1
        if context.on_worker():  # now, because a plain UDF has no end of task to do it at
            tally.add(Folder.of_worker("cached", self._identity()[2]), take_counts())
        return result

    def _share(self, key: tuple[str, str, Any], settings: CacheSettings, build: Any) -> Any:
        if not context.on_worker():
            return packing.unpack(packing.pack(build()))  # read-only, as on an executor
        code, epoch, arguments = key
        folder = Folder.of_worker("cached", settings)
        if epoch != "first":
            shared.delete(folder, f"{code}-", kept=f"{code}-{epoch}-")
        name = f"{code}-{epoch}-{fingerprint(arguments)}"
        result, _, built = shared.get(folder, name, build, f"the loader {self._name!r}")
        _counts["hits"] += not built
        return result

    def _trim(self, key: tuple[str, str, Any], entry: _Entry) -> None:
        """Drop a failure, what `clear` ended, and the least recently used past the limits."""
        with _lock:
            if not entry.built:
                _results.pop(key, None)
                return
            before = len(_results)
            own = [other for other in _results if other[0] == key[0] and _results[other].built]
            current = [other for other in own if other[1] == key[1]]
            for old in {*own} - {*current[-self._maxsize :]}:
                del _results[old]
            while len(_results) > max(MAX_RESULTS, self._maxsize):
                _results.popitem(last=False)
            if len(_results) < before and context.on_worker():
                gc.unfreeze()  # or a dropped result that refers to itself would never be freed

    def clear(self) -> None:
        """Forget the results: here at once, and in workers when a later verb or UDF calls it."""
        code = self._identity()[0]
        with _lock:
            _epochs[code] = uuid.uuid4().hex[:12]
            for key in [key for key in _results if key[0] == code]:
                del _results[key]
        if self._sent is not None:
            self._sent = code, _epochs[code], self._sent[2]


@overload
def cached(fn: Callable[P, R], *, shared: bool = ..., maxsize: int = ...) -> Cached[P, R]: ...
@overload
def cached(
    *, shared: bool = ..., maxsize: int = ...
) -> Callable[[Callable[P, R]], Cached[P, R]]: ...
def cached(fn: Any = None, *, shared: bool = False, maxsize: int = 16) -> Any:
    """Decorate a loader, so that `fn(*args)` is built once per Python worker.

    It works in the verbs and in plain UDFs, and the result need not be picklable. With
    `shared=True` it is built once per executor instead: it is pickled, and its NumPy and Arrow
    buffers are mapped read-only by all the workers.

    The key is the function's code, captured values and arguments, so an edited function runs
    again. Files are not watched: call `fn.clear()`. A failure is not cached. Past `maxsize`
    sets of arguments, a worker drops the least recently used.

    >>> @sf.cached
    ... def load(path):
    ...     return [path]
    >>> load("a") is load("a")
    True
    """
    if not isinstance(maxsize, int) or maxsize < 1:
        raise BadValueError(f"maxsize={maxsize!r}; expected a positive number of results")
    if fn is None:
        return lambda function: Cached(function, shared, maxsize)
    return Cached(fn, shared, maxsize)
