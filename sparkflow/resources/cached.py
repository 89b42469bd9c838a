"""`cached`: build a model or a connection once per worker, or big arrays once per executor."""

from __future__ import annotations

import functools
import inspect
import uuid
import weakref
from collections.abc import Callable
from typing import Any, Generic, ParamSpec, TypeVar, overload

from sparkflow.arrays.arithmetic import whole_number
from sparkflow.engines import runtime
from sparkflow.errors import BadTypeError, BadValueError, SparkflowError, WriteError
from sparkflow.files.cache import packing, shared, tally
from sparkflow.files.cache.folder import CacheSettings
from sparkflow.state import context
from sparkflow.state.copies import loading
from sparkflow.state.copies.driver import worker_device
from sparkflow.tasks.functions import generators, loaded, masking, randomness
from sparkflow.tasks.functions.faults import as_function_error
from sparkflow.tasks.functions.fingerprint import fingerprint
from sparkflow.tasks.functions.survey import survey

P = ParamSpec("P")
R = TypeVar("R")

_Identity = tuple[str, str, CacheSettings | None]  # code, epoch, and the driver's settings
_PLAIN = frozenset((type(None), bool, int, float, str, bytes))


def _owners(item: Any, tasks: list[context.Task]) -> list[context.Task]:
    """Those of these tasks whose own writable state an object holds."""
    reached = survey(item).reached if any(task.writes for task in tasks) else {}
    return [task for task in tasks if task.owns(reached)]


class Cached(Generic[P, R]):
    """A function whose results outlive the task that asked for them. See `cached`."""

    def __init__(
        self,
        function: Callable[P, R],
        is_shared: bool,
        maxsize: int,
        writable: bool,
        close: Callable[[R], object] | None,
    ) -> None:
        if not callable(function):
            raise BadTypeError(f"@sf.cached decorates a function, not {function!r}")
        self._function, self._shared, self._maxsize = function, is_shared, maxsize
        self._writable, self._close = writable, close
        self._sent: _Identity | None = None
        self._known: tuple[Callable[[], Any], str] | None = None  # a task, and the key in it
        self._moved = "", ""  # the key since the function changed what it captures, and before
        self._name = getattr(function, "__name__", type(function).__name__)
        functools.update_wrapper(self, function, updated=())

    def _identity(self) -> _Identity:
        """Worked out once per task. On the driver it follows edits and captured values."""
        if self._sent is not None:
            return self._sent
        task = context.current_task()
        if self._known and (context.on_worker() or (task and self._known[0]() is task)):
            code = self._known[1]
        else:
            code = self._code()
            code = self._moved[1] if code == self._moved[0] else code
            self._known = (weakref.ref(task) if task else lambda: None), code
        settings = None if context.on_worker() else runtime.cache_settings()
        return code, loaded.epochs.get(code, "first"), settings

    def _code(self) -> str:
        with randomness.loading(self._function):
            return f"{fingerprint(self._function)}{self._shared:d}{self._writable:d}"

    def _fingerprint(self) -> Callable[P, R]:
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
        entry = loaded.entry(key, self._name, self._shared and not self._writable)
        with entry.lock:
            if not entry.built:
                self._fill(entry, key, settings, functools.partial(self._build, args, kwargs))
            else:
                self._hit(entry)
            if entry.generators:
                randomness.use(self._name, entry.generators)
            return entry.result  # type: ignore[no-any-return]

    def _hit(self, entry: loaded.Entry) -> None:
        if entry.load.has_local:
            if context.current_task() is not None:
                raise WriteError(
                    f"the @sf.cached loader {self._name!r} took a Mergeable's .local on the "
                    "driver, so a task cannot use its result; take .local in the function"
                )
            loading.note_local()
        entry.close_with(self._close)  # the function may have been decorated again
        loaded.counts["hits"] += 1

    def _fill(
        self,
        entry: loaded.Entry,
        key: loaded.Key,
        settings: CacheSettings | None,
        build: Callable[[], R],
    ) -> None:
        try:
            with loading.watching(entry.load), randomness.loading(self._function):
                entry.result = (
                    self._share(entry.load, key, settings, build) if self._shared else build()
                )
            entry.generators = generators.search(entry.result).generators
            entry.built = True
            entry.close_with(self._close)
            # A result can be large, so it is searched only for what the loader could reach.
            owners = _owners(entry.result, _owners(build, context.tasks.copy()))
            for task in entry.load.tasks + owners:
                task.on_end.callback(loaded.drop, key.__eq__)
        except Exception as error:
            failure = self._failure(error)
            failure._of_the_job = True  # or every row would try to load, and be taken for bad
            if failure is error:
                raise
            raise failure from error
        finally:
            loaded.trim(key, entry, self._maxsize)
            if self._sent is None and not context.on_worker():
                self._moved = self._code(), key[0]

    def _failure(self, error: Exception) -> SparkflowError:
        if isinstance(error, SparkflowError):
            return error
        if hint := loaded.read_only_hint(error):  # some compiled classes refuse their buffers
            return BadValueError(f"{error}{hint}")
        return as_function_error(error, f"\n  as the result of the loader {self._name!r} was read")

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
        except WriteError:
            raise
        except Exception as error:
            where = worker_device().replace(":", " ") if context.on_worker() else "the driver"
            more = f"\n  in the loader {self._name!r} on {where}{loaded.read_only_hint(error)}"
            failure = as_function_error(error, more)
            captures = self._sent is None and getattr(self._function, "__closure__", None)
            if not captures and masking.are_of_code([*args, *kwargs.values()]):
                failure._repeats = None  # no row has a way into the message
            raise failure from error
        loaded.counts["builds"] += 1
        if context.on_worker():  # now, because a plain UDF has no end of task to do it at
            tally.add(context.worker_cache(self._identity()[2]), loaded.take_counts())
        return result

    def _share(
        self,
        load: loading.Load,
        key: loaded.Key,
        settings: CacheSettings | None,
        build: Callable[[], R],
    ) -> Any:
        if not context.on_worker():  # read-only or not, as on an executor
            return packing.unpack(bytearray(packing.pack(build())), writable=self._writable)
        code, epoch, arguments = key
        folder = context.worker_cache(settings)
        if epoch != "first":
            shared.delete(folder, f"{code}-", kept=f"{code}-{epoch}-")
        name = f"{code}-{epoch}-{fingerprint(arguments)}"
        what = f"the loader {self._name!r}"
        result, _, built = shared.get(folder, name, build, what, writable=self._writable)
        if load.tasks:  # it is for this task alone
            shared.delete(folder, f"{name}.object")
        loaded.counts["hits"] += not built
        return result

    def clear(self) -> None:
        """Forget the results: here at once, and in workers when a later verb or UDF calls it."""
        code = self._identity()[0]
        loaded.epochs[code] = uuid.uuid4().hex[:12]
        loaded.drop(lambda key: key[0] == code)
        if self._sent is not None:
            self._sent = code, loaded.epochs[code], self._sent[2]


@overload
def cached(
    fn: Callable[P, R],
    *,
    shared: bool = ...,
    maxsize: int = ...,
    writable: bool = ...,
    close: Callable[[R], object] | None = ...,
) -> Cached[P, R]: ...
@overload
def cached(
    *,
    shared: bool = ...,
    maxsize: int = ...,
    writable: bool = ...,
    close: Callable[[Any], object] | None = ...,
) -> Callable[[Callable[P, R]], Cached[P, R]]: ...
def cached(
    fn: Any = None,
    *,
    shared: bool = False,
    maxsize: int = 16,
    writable: bool = False,
    close: Callable[[Any], object] | None = None,
) -> Any:
    """Decorate a loader, so that `fn(*args)` is built once per Python worker.

    It works in the verbs and in plain UDFs, and the result need not be picklable. With
    `shared=True` it is built once per executor instead: it is pickled, and its NumPy and Arrow
    buffers are mapped read-only by all the workers. `writable=True` maps them copy-on-write, for
    compiled code that refuses read-only buffers.

    The key is the function's code, captured values and arguments, so an edited function runs
    again. Files are not watched: call `fn.clear()`. A failure is not cached. Past `maxsize`
    sets of arguments, a worker drops the least recently used. `close(result)` is called when a
    result is dropped, and when its process ends in an orderly way.

    >>> @sf.cached
    ... def load(path):
    ...     return [path]
    >>> load("a") is load("a")
    True
    """
    maxsize = whole_number("maxsize", maxsize, least=1)
    if writable and not shared:
        raise BadValueError("writable=True needs shared=True; any other result is writable already")
    if close is not None and not callable(close):
        raise BadTypeError(f"close={close!r}; expected a function that takes the loader's result")
    if fn is None:
        return lambda function: Cached(function, bool(shared), maxsize, bool(writable), close)
    return Cached(fn, bool(shared), maxsize, bool(writable), close)
