"""Variables and tables, as the machine code reads them and logs its writes to them."""

from __future__ import annotations

import math
from typing import Protocol, TypeGuard

import numpy as np

from sparkflow.arrays.arithmetic import Array, limits
from sparkflow.arrays.keys.index import TagIndex
from sparkflow.arrays.keys.store import Store
from sparkflow.state.copies.access import Access, Spec
from sparkflow.state.numeric import Numeric, NumericKeys
from sparkflow.state.protocols import MERGED, REMOVED
from sparkflow.tasks.compiled.memory import Log, Memory, Slots
from sparkflow.tasks.compiled.parts import (
    LOG_WORDS,
    Foreign,
    Index,
    Resource,
    Scalar,
    Write,
    kind_of,
)
from sparkflow.tasks.functions.undo import write_surely

_FETCHED_BYTES = 64 * 2**20
_FEW = 512  # writes, which are then cheaper through the copy's buffer than as arrays


class Handle(Protocol):
    """What is needed of a resource's handle. Only a table's has `lookup` and `_contains`."""

    _access: Access

    def _reader(self) -> Access: ...
    def _writer(self) -> Access: ...
    def _contains(self, keys: Array) -> Array: ...
    def lookup(self, keys: Array) -> Array: ...


def is_handle(item: object) -> TypeGuard[Handle]:
    """Whether this is a handle of sparkflow's own class, whose methods are therefore known."""
    return type(item).__module__.startswith("sparkflow.") and isinstance(
        getattr(item, "__dict__", {}).get("_access"), Access
    )


def describe(spec: Spec, slots: Slots) -> Resource | Foreign:
    """The part for a resource."""
    if spec.scope != "partition":
        return Foreign(
            f"{spec.what} has scope={spec.scope!r}, so other tasks would see its reads and writes "
            "a whole batch late; use scope='partition', or leave out compile=True"
        )
    numeric = spec.layout.numeric(spec.options)
    if numeric is None or (kind := kind_of(numeric.dtype)) is None:
        return Foreign(
            f"{spec.what} is neither a variable of numbers nor a table from integers to numbers; "
            "use it in a map of its own, or leave out compile=True"
        )
    if numeric.keys is None:
        return _array(spec, numeric, kind, slots)
    return _keyed(spec, numeric, numeric.keys, kind, slots)


def _array(spec: Spec, numeric: Numeric, kind: type, slots: Slots) -> Resource:
    shape, integers = numeric.shape, numeric.integers
    whole = Write(slots.take(LOG_WORDS), "accumulate", None, shape, integers)
    writes = {"accumulate": whole, "assign_add": whole}
    if shape:
        rows = 0, shape[0] - 1
        writes["scatter_add"] = Write(
            slots.take(LOG_WORDS), "scatter_add", rows, shape[1:], integers
        )
    contents = slots.tensor(kind, len(shape)) if shape else Scalar(slots.take(), kind)
    allowed = tuple(pair for pair in writes.items() if pair[0] in spec.task_writes)
    return Resource(spec.what, slots.take(), kind, contents, allowed)


def _keyed(spec: Spec, numeric: Numeric, keys: NumericKeys, kind: type, slots: Slots) -> Resource:
    shape, (low, high) = numeric.shape, limits(keys.dtype)
    index = Index(
        slots.tensor(np.int32, 1),
        slots.tensor(np.uint64, 1),
        slots.tensor(np.uint8, 1),
        slots.tensor(kind, 1 + len(shape)),
        None if keys.default is None else slots.tensor(kind, 1 + len(shape)),
        keys.fills,
        slots.take(),
        slots.take(),
        slots.take(LOG_WORDS),
    )
    bounds, integers = (low, min(high, 2**63 - 1)), numeric.integers
    writes = tuple(
        (method, Write(slots.take(LOG_WORDS), method, bounds, shape, integers))
        for method in ("accumulate", "insert")
        if method in spec.task_writes
    )
    return Resource(
        spec.what, slots.take(), kind, index, writes, bounds, keys.empty_key, keys.is_vocabulary
    )


def _numeric(spec: Spec) -> Numeric:
    """What a resource that `describe` took says of itself."""
    numeric = spec.layout.numeric(spec.options)
    assert numeric is not None
    return numeric


def read(resource: Resource, handle: Handle, memory: Memory) -> Fetcher | None:
    """Put a resource in its slots. Gives a `Fetcher` if its contents are not plain arrays here."""
    access, index = handle._reader(), resource.contents
    numeric = _numeric(access.spec)
    if not isinstance(index, Index):
        memory.put(index, access.read(numeric.read))
        return None
    if index.default is not None:
        assert numeric.keys is not None and numeric.keys.default is not None
        memory.put(index.default, numeric.keys.default[None])
    arrays = None if index.fills else access.read(numeric.read)
    if arrays is None:
        return Fetcher(index, handle, memory, numeric.shape)
    _put_index(index, arrays, memory)
    return None


def _put_index(index: Index, arrays: dict[str, Array], memory: Memory) -> None:
    parts = index.slots, index.tags, index.marks, index.values
    for part, name in zip(parts, ("slots", "tags", "mark", "value0"), strict=True):
        memory.put(part, arrays[name])
    memory.words[index.shift] = 65 - len(arrays["slots"]).bit_length()


class Fetcher:
    """A task's copy of the keys that its rows have asked of a table, such as a sharded one."""

    def __init__(self, index: Index, handle: Handle, memory: Memory, shape: tuple[int, ...]):
        self._index, self._handle, self._memory, self._shape = index, handle, memory, shape
        self.missing = Log(memory, index.missing)
        memory.words[index.partial] = 1
        self._clear()

    def _clear(self) -> None:
        self._store = Store()
        self._tags = TagIndex(self._store)
        self._store.allocate("mark", (1,), np.uint8)
        self._store.allocate("value0", (1, *self._shape), self._index.values.kind)
        _put_index(self._index, self._store.arrays, self._memory)

    def trim(self) -> None:
        """Between batches, forget the keys if they have become many."""
        if sum(array.nbytes for array in self._store.arrays.values()) > _FETCHED_BYTES:
            self._clear()

    def fetch(self) -> bool:
        """Get the keys that rows have missed. False if there were none."""
        if not self.missing.count:
            return False
        keys = np.unique(self.missing.numbers(np.int64))
        values, found = np.ma.getdata(self._handle.lookup(keys)), self._handle._contains(keys)
        entries, _ = self._tags.add(keys.view(np.uint64), mostly_new=True)
        self._store.reserve("mark", len(self._tags) + 1)[entries] = np.where(found, MERGED, REMOVED)
        self._store.reserve("value0", len(self._tags) + 1)[entries] = values
        _put_index(self._index, self._store.arrays, self._memory)
        return True


class Writer:
    """The log of one kind of write to one resource, and the way into the task's copy."""

    def __init__(self, resource: Resource, write: Write, handle: Handle, memory: Memory) -> None:
        self._kind, self._write, self._copy = resource.kind, write, handle._writer()
        self._copy.require_writable(write.method)
        spec = self._copy.spec
        self._method = next(each for each in spec.layout.writes if each.__name__ == write.method)
        self._arguments = _numeric(spec).arguments
        self._keyed = int(write.keys is not None)
        self._width = self._keyed + math.prod(write.shape)
        self.log = Log(memory, write.log)

    def apply(self, first: int, last: int) -> None:
        """Make the writes that these rows logged."""
        start, end = self.log.ends.item(first), self.log.ends.item(last)
        if start == end:
            return
        copy, method, shape = self._copy, self._method, self._write.shape
        keys = self.log.data[start : end : self._width]
        records = self.log.numbers(self._kind)[start:end].reshape(-1, self._width)
        values = records[:, self._keyed :].reshape(-1, *shape)
        if len(keys) < _FEW and not shape and method in copy.buffer.methods:
            items = (values.astype(bool) if self._kind is np.bool_ else values).tolist()
            if self._keyed:
                items = [item for pair in zip(keys.tolist(), items, strict=True) for item in pair]
            write_surely(copy, items)
        else:
            arguments = self._arguments(method, keys if self._keyed else None, values)
            write_surely(copy, [], method, *arguments)
