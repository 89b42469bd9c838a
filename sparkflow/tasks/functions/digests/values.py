"""The digest of a value, from those of its parts. It does not matter which parts are shared."""

from __future__ import annotations

import contextlib
import enum
import posixpath
from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping
from pathlib import PurePath
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from sparkflow.tasks.functions.digests import data, inert
from sparkflow.tasks.functions.digests.definitions import function_of
from sparkflow.tasks.functions.digests.inert import Record, origin_of
from sparkflow.tasks.functions.fingerprint import PLAIN

_ARROW = (pa.Array, pa.ChunkedArray, pa.Table, pa.RecordBatch)
# An object from one of these modules that a module holds is a line to something, and no value.
_CONNECTIONS = (
    *("threading", "_thread", "queue", "asyncio", "concurrent", "multiprocessing", "weakref"),
    *("_weakrefset", "logging", "socket", "ssl", "sqlite3", "http.client", "urllib3", "tempfile"),
    *("requests.sessions", "httpx", "aiohttp", "botocore", "grpc", "redis", "sqlalchemy", "py4j"),
    *("pyspark.broadcast", "pyspark.sql.session", "pyspark.sql.connect.session", "os._Environ"),
)
# The attributes that count, of classes whose others differ between versions or processes.
_ONLY = {
    ("dataclasses", "Field"): ("name", "default", "default_factory", "init", "compare", "metadata"),
    ("dataclasses", "_DataclassParams"): ("init", "repr", "eq", "order", "frozen"),
    ("functools", "cached_property"): ("func",),
}
_NEVER = ("__doc__", "__module__", "__annotations__", "_stop_words_id")  # scikit-learn's address
_GENERATORS = {
    ("random", "Random"),
    ("random", "SystemRandom"),
    ("sparkflow", "global_generator"),
    *(
        ("numpy.random._pickle", f"__{n}_ctor")
        for n in ("generator", "bit_generator", "randomstate")
    ),
}


class Node(NamedTuple):
    """An object as its parts. Each has the number of its levels whose dicts count in any order."""

    tag: str
    parts: list[tuple[Any, int]]
    any_order: bool = False


def node(tag: str, parts: Iterable[Any], blind: int = 0) -> Node:
    """A node whose parts all have the same number of such levels."""
    return Node(tag, [(part, blind) for part in parts])


def is_generator(item: Any) -> bool:
    """Whether this is the record of a random generator."""
    return type(item) is Record and origin_of(item.maker) in _GENERATORS


class Values(ABC):
    """Digests data. A subclass knows what to do about code and resources."""

    def __init__(self) -> None:
        self._known: dict[tuple[int, int], tuple[object, str]] = {}  # by id and levels

    @abstractmethod
    def reference(self, item: Any) -> str | Node | None:
        """What stands for an object that is no mere data."""

    @abstractmethod
    def blind_levels(self, name: str) -> int:
        """How many levels of dicts count in any order under a variable or attribute."""

    def digest(self, item: Any, blind: int = 0) -> str:
        """It does not recurse, since a value may be deep."""
        top = Node("", [(item, blind)])
        stack = [(item, (0, 0), top, iter(top.parts), list[str]())]
        inside: dict[int, int] = {}  # the depth of each object on the stack, by id
        while True:
            holder, key, current, parts, texts = stack[-1]
            for part, levels in parts:
                if type(part) in PLAIN:
                    texts.append(_plain(part))
                elif id(part) in inside:
                    texts.append(f"up {len(stack) - inside[id(part)]}")
                elif (own := (id(part), max(levels, 0))) in self._known:
                    texts.append(self._known[own][1])
                elif isinstance(found := self._node(part, own[1]), str):
                    self._known[own] = part, found
                    texts.append(found)
                else:
                    inside[id(part)] = len(stack)
                    stack.append((part, own, found, iter(found.parts), []))
                    break
            else:
                text = data.digest(current.tag, *(sorted(texts) if current.any_order else texts))
                stack.pop()
                if not stack:
                    return text
                del inside[id(holder)]
                self._known[key] = holder, text
                stack[-1][4].append(text)

    def _node(self, item: Any, blind: int) -> str | Node:
        kind = type(item)  # never `isinstance`, which a dead proxy answers by raising
        if kind is Node:
            return item  # type: ignore[no-any-return]
        if kind in (list, tuple, set, frozenset):
            return _collection(item, blind)
        if kind is dict:
            return _mapping(list(item.items()), blind)
        if kind in (bytearray, memoryview):
            return _plain(bytes(item))
        if kind in (np.ndarray, np.memmap) or issubclass(kind, np.generic):
            return node("array" if kind in (np.ndarray, np.memmap) else "scalar", _array(item))
        if issubclass(kind, _ARROW):
            return node("arrow", data.arrow_parts(item))
        if issubclass(kind, np.dtype | pa.DataType):
            return f"type {item}"
        if (found := self.reference(item)) is not None:
            return found
        if kind is Record:
            made = data.rebuilt(item)
            is_data = issubclass(
                type(made), (np.ndarray, np.generic, np.dtype, pa.DataType, *_ARROW)
            )
            return self._node(made, blind) if is_data else self._object(item, blind)
        if _is_connection(kind):
            return "a connection"
        if issubclass(kind, set | frozenset):
            return node("a kind of set", [kind, set(item), getattr(item, "__dict__", None)])
        return self._object(inert.record_of(item), blind)

    def named(self, values: Mapping[str, Any]) -> Node:
        """Some attributes or variables."""
        parts: list[tuple[Any, int]] = []
        for name in sorted(values):
            is_plain = type(values[name]) in PLAIN
            parts += (name, 0), (values[name], 0 if is_plain else self.blind_levels(name))
        return Node("named", parts)

    def _object(self, record: Record, blind: int) -> str | Node:
        origin, args, attributes = origin_of(record.maker), record.args, record.attributes()
        if is_generator(record):
            return node("a random generator", _seeds(record))
        match origin:
            case ("logging", "getLogger"):
                return "a connection"
            case ("cloudpickle", "_make_typevar") | ("typing", "_make_typevar"):
                return "a type variable"
            case ("collections", "_tuplegetter"):
                return f"field {args[0]}"
            case ("builtins", "property"):
                return node("property", args[:3])
            case ("pathlib", "PosixPath" | "PurePosixPath"):
                return node("path", [path_of(record)])
            case ("functools", "partial"):
                function, given, keywords = record.state[:3]
                return node("partial", [function, self.named(arguments(function, given, keywords))])
            case ("torch.storage", "_load_from_bytes"):
                return node("storage", data.torch_parts(args[0]))
            case ("numba.core.serialize", "_unpickle__CustomPickled"):
                maker, state = inert.read(args[0])
                varying = ("uuid", "sigs", "siglist")
                return node("numba", [maker, {k: v for k, v in state.items() if k not in varying}])
        if attributes is not None and _is_ours(record):
            for name in attributes.keys() & {"__wrapped__", "_access"}:  # a loader, or a handle
                return node("sparkflow", [attributes[name]])
        state = record.state
        if attributes is not None:
            kept = _ONLY.get(origin, attributes.keys() - _NEVER)
            state = {name: attributes.get(name) for name in kept}
        if origin[0].startswith("pandas."):
            state = tuple(map(_uncached, state)) if type(state) is tuple else _uncached(state)
        if attributes is not None:
            state = self.named(state)
        pairs = _mapping(record.pairs, 0 if origin[1] == "OrderedDict" else blind)
        whole = node("object", [record.maker, state, record.items, pairs])
        whole.parts.extend((argument, blind if len(args) == 1 else 0) for argument in args)
        return whole


def arguments(function: Any, given: Iterable[Any], keywords: Mapping[str, Any]) -> dict[str, Any]:
    """Those of a partial, by the names of their parameters where those are known."""
    known = function_of(function)
    names = known.code.co_varnames[: known.code.co_argcount] if known else ()
    placed = {names[n] if n < len(names) else f"number {n + 1}": a for n, a in enumerate(given)}
    return placed | dict(keywords or {})


def path_of(item: Any) -> str | None:
    """The text of a string, a path, or a path's record. Versions cut a path differently."""
    if type(item) is Record and origin_of(item.maker)[0] == "pathlib":
        return posixpath.join("", *item.args)
    return str(item) if type(item) is str or issubclass(type(item), PurePath) else None


def _is_ours(record: Record) -> bool:
    """Whether it is an instance of a class of sparkflow's. A loader is made by `object.__new__`."""
    kinds = (record.maker, *record.args[:1]) if type(record.maker) is Record else (record.maker,)
    return any(origin_of(kind)[0] == "sparkflow" for kind in kinds)


def _uncached(state: Any) -> Any:
    """Without what pandas has happened to compute."""
    return {k: v for k, v in state.items() if k != "_cache"} if type(state) is dict else state


def _is_connection(kind: type) -> bool:
    place = "{}.{}.".format(*origin_of(kind))
    return not issubclass(kind, enum.Enum) and any(place.startswith(f"{m}.") for m in _CONNECTIONS)


def _array(item: Any) -> list[Any]:
    return data.array_parts(np.asarray(item))


def _plain(item: Any) -> str:
    if type(item) is bytes:
        return f"bytes {data.bytes_digest(item)}"
    return hex(item) if type(item) is int else ascii(item)


def _collection(items: Any, blind: int) -> str | Node:
    tag, any_order = type(items).__name__, isinstance(items, set | frozenset)
    if set(map(type, items)) <= PLAIN:  # one call is much faster than a walk
        with contextlib.suppress(ValueError):  # an integer is too long to write in decimal
            return data.digest(tag, ascii(sorted(map(ascii, items)) if any_order else items))
    return Node(tag, [(item, blind - 1) for item in items], any_order)


def _mapping(pairs: list[tuple[Any, Any]], blind: int) -> Node:
    keys = [key for key, _ in pairs]
    if blind > 0 and len(pairs) > 1:
        if not set(map(type, keys)) <= PLAIN:
            return Node("dict", [(pair, blind) for pair in pairs], any_order=True)
        pairs = sorted(pairs, key=lambda pair: _plain(pair[0]))
    return Node("dict", [([key for key, _ in pairs], 0), ([value for _, value in pairs], blind)])


def _seeds(generator: Record) -> list[Any]:
    """The seed that a generator was given, where it tells. Entropy from the system has 128 bits."""
    waiting, seeds = [generator], list[Any]()
    for record in waiting:  # which grows meanwhile
        state = record.state if type(record.state) is tuple else ()
        is_sequence = origin_of(record.maker)[1].endswith("SeedSequence") and len(state) >= 5
        if is_sequence and not (type(state[0]) is int and state[0].bit_length() > 64):
            seeds += state[0], state[4]  # the entropy, and which child of it this is
        for part in (*record.args, *state):
            if type(part) is Record:
                waiting.append(part)
            elif issubclass(type(part), np.random.BitGenerator | np.random.SeedSequence):
                waiting.append(inert.record_of(part))
    return seeds
