"""Reading a pickle as a tree of records, so that nothing is imported and no code of it runs."""

from __future__ import annotations

import copyreg
import functools
import io
import pickle
import types
import weakref
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import IO, Any, ClassVar

from sparkflow.tasks.functions.fingerprint import is_sparkflows

Origin = tuple[str, str]  # a module, and a qualified name in it
_Call = Callable[[Any, tuple[Any, ...]], Any]  # what an unpickler gets when it calls a stand-in

_RENAMED = {  # between the supported versions of Python
    ("enum", "EnumType"): ("enum", "EnumMeta"),
    ("typing", "NamedTuple"): ("builtins", "tuple"),
    ("_collections", "_tuplegetter"): ("collections", "_tuplegetter"),
}
_FAMILIES = {
    "numpy.core": "numpy",
    "numpy._core": "numpy",
    "pathlib._local": "pathlib",
    "pyspark.core.broadcast": "pyspark.broadcast",
    "pyspark.cloudpickle": "cloudpickle",
    "numba.cloudpickle": "cloudpickle",
    "cloudpickle": "cloudpickle",
}
_NAMED = (type, types.FunctionType, types.BuiltinFunctionType)


class Record:
    """An object as `__reduce__` describes it. It takes all that an unpickler does to one."""

    __slots__ = ("__weakref__", "args", "called", "items", "maker", "pairs", "state")

    def __init__(self, maker: Any, args: Sequence[Any], state: Any = None) -> None:
        self.maker, self.args, self.state = maker, args, state
        self.items: list[Any] = []
        self.pairs: list[tuple[Any, Any]] = []
        self.called: _Call = Record

    def __call__(self, *args: Any) -> Any:
        return self.called(self, args)

    def __setstate__(self, state: Any) -> None:
        self.state = state

    def __setitem__(self, key: Any, value: Any) -> None:
        self.pairs.append((key, value))

    def extend(self, items: Iterable[Any]) -> None:
        self.items += items

    def attributes(self) -> dict[str, Any] | None:
        """Its state by name, if that is a `__dict__` or slots, as it is by default."""
        state = self.state
        halves = state if type(state) is tuple and len(state) == 2 else (state,)
        if not all(half is None or type(half) is dict for half in halves):
            return None
        named = {name: part for half in halves if half for name, part in half.items()}
        whole = len(named) == sum(len(half or ()) for half in halves)
        return named if whole and set(map(type, named)) <= {str} else None


class Stub:
    """Each subclass stands for a global that a pickle names, or a class that it holds by value.

    They are classes because an unpickler makes an instance of nothing else.
    """

    place: ClassVar[Origin]
    definition: ClassVar[Record | None] = None
    called: ClassVar[_Call]

    def __new__(cls, *args: Any, **keywords: Any) -> Any:
        return cls.called(cls, (*args, keywords) if keywords else args)


def is_stub(item: object) -> bool:
    """Whether this is a subclass of `Stub`."""
    return type(item) is type and issubclass(item, Stub)


def origin_of(item: Any) -> Origin:
    """Where a class, a function or a stub is from, spelled alike by all versions. Else blanks."""
    if is_stub(item):
        return canonical(*item.place)
    if issubclass(type(item), _NAMED):
        return canonical(str(item.__module__), item.__qualname__)
    return "", ""


def canonical(module: str, name: str) -> Origin:
    """A global's place, without what a release of sparkflow, Python or NumPy may move."""
    if is_sparkflows(module):
        return "sparkflow", name
    module = _FAMILIES.get(module) or _FAMILIES.get(module.rpartition(".")[0], module)
    return _RENAMED.get((module, name), (module, name))


class _Unpickler(pickle.Unpickler):
    def __init__(self, file: IO[bytes], held: Sequence[Any], broadcasts: Iterator[Any]) -> None:
        super().__init__(file)
        self._held, self._broadcasts = held, broadcasts
        self._stubs: dict[Origin, type[Stub]] = {}
        self._setters: list[tuple[weakref.ref[Record], Record, Any, Any]] = []
        # A class is freed only by the collector, so stubs hold this object and its memo weakly.
        reader = weakref.proxy(self)
        self._called: _Call = lambda maker, args: reader._call(maker, args)

    def persistent_load(self, number: int) -> Any:
        return self._held[number]

    def find_class(self, module: str, name: str) -> Any:
        if (module, name) not in self._stubs:
            self._stubs[module, name] = self._stub((module, name))
        return self._stubs[module, name]

    def _stub(self, place: Origin, definition: Record | None = None) -> type[Stub]:
        members = {"place": place, "definition": definition, "called": self._called}
        return type("Stub", (Stub,), members)

    def _call(self, maker: Any, args: tuple[Any, ...]) -> Any:
        origin = origin_of(maker)
        if origin == ("cloudpickle", "_builtin_type"):
            return types.CodeType if args == ("CodeType",) else self.find_class("types", *args)
        if origin == ("pyspark.broadcast", "_from_id"):
            return next(self._broadcasts)
        record = Record(maker, args)
        record.called = self._called
        if origin[0] == "cloudpickle" and origin[1].startswith("_make_skeleton_"):
            return self._stub(("", ""), record)
        if len(args) == 2:
            target = args[0].definition if is_stub(args[0]) else args[0]
            if type(target) is Record:
                self._setters.append((weakref.ref(record), target, maker, args[1]))
        return record

    def load(self) -> Any:
        root = super().load()
        for call, target, setter, state in self._setters:
            if call() is None:  # a pickle drops the result of no call but one that sets a state
                target.state = state
                if origin_of(setter)[0] != "cloudpickle":
                    target.items.append(setter)
        return root


def read(data: bytes | IO[bytes], held: Sequence[Any] = (), broadcasts: Iterable[Any] = ()) -> Any:
    """The tree of a pickle. Its persistent ids are places in `held`.

    `broadcasts` stand for those of Spark that it holds, in the order in which they were pickled.
    """
    file = io.BytesIO(data) if isinstance(data, bytes) else data
    return _Unpickler(file, held, iter(broadcasts)).load()


def record_of(item: Any) -> Record:
    """The record of an object of this process. Its parts are not records."""
    kind = type(item)
    if kind in (staticmethod, classmethod):
        return Record(kind, [item.__func__])
    if kind is property:
        return Record(kind, [item.fget, item.fset, item.fdel])
    if kind is types.MethodType:
        return Record(kind, [item.__func__, item.__self__])
    if kind is types.MappingProxyType:
        return Record(kind, [dict(item)])
    if kind.__name__ in ("dict_keys", "dict_values", "dict_items"):
        return Record(kind, [list(item)])
    if is_sparkflows(kind.__module__) and "__wrapped__" in (own := _own_attributes(item)):
        return Record(kind, [], own)
    try:
        reduce = copyreg.dispatch_table.get(kind)
        reduced: Any = item.__reduce_ex__(4) if reduce is None else reduce(item)
    except Exception:  # a module may hold what cannot be pickled, since each worker imports it
        return Record(kind, [], _own_attributes(item))
    if isinstance(reduced, str):  # it goes by name, as a function under `lru_cache` does
        place = canonical(str(getattr(item, "__module__", "")), reduced)
        return Record(kind, [place, _own_attributes(item).get("__wrapped__")])
    maker, args, *rest = reduced
    state, items, pairs = [*rest, None, None, None][:3]
    if origin_of(maker) == ("copyreg", "__newobj__"):
        maker, *args = args
    if type(state) is dict:  # a worker's own object has not yet computed these
        lazy = functools.cached_property
        state = {k: v for k, v in state.items() if type(vars(kind).get(k)) is not lazy}
    record = Record(maker, args, state)
    record.items, record.pairs = list(items or ()), list(pairs or ())
    return record


def _own_attributes(item: object) -> dict[str, Any]:
    try:
        return dict(object.__getattribute__(item, "__dict__"))
    except AttributeError:
        return {}
