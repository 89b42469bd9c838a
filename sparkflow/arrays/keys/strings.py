"""Strings as offsets and bytes: converting, hashing and storing them without a Python loop."""

from __future__ import annotations

import reprlib
from typing import Any

import numpy as np
import pyarrow as pa

from sparkflow.arrays.arithmetic import Array
from sparkflow.arrays.keys import fast
from sparkflow.arrays.keys.casting import refuse_spark, whole
from sparkflow.arrays.keys.hashing import HASHED, STEP
from sparkflow.arrays.keys.index import WORD, mix, mix_one
from sparkflow.arrays.keys.store import Store
from sparkflow.errors import CastError

_MASKS = np.array([2 ** (8 * size) - 1 for size in range(9)], np.uint64)
_CHUNK = 2**15
_WEIGHT = 4  # the kernels save as much on hashing and comparing a string as on this many integers


def is_text(kind: pa.DataType) -> bool:
    """Whether an Arrow type holds `str`."""
    return str(kind) in ("string", "large_string", "string_view")


def is_bytes(kind: pa.DataType) -> bool:
    """Whether an Arrow type holds `bytes`."""
    fixed = pa.types.is_fixed_size_binary(kind)
    return fixed or str(kind) in ("binary", "large_binary", "binary_view")


def arrow_type(kind: type) -> pa.DataType:
    """The Arrow type in which `str` or `bytes` are kept."""
    return pa.large_string() if kind is str else pa.large_binary()


def parse(values: Any, kind: type, what: str) -> tuple[pa.Array, tuple[int, ...]]:
    """`values` as a flat Arrow array of `str` or `bytes`, nulls kept, and the shape they had."""
    if isinstance(values, pa.Scalar):
        values = values.as_py()
    shape: tuple[int, ...]
    if isinstance(values, pa.Array | pa.ChunkedArray):
        column, shape = whole(values), (len(values),)
    elif values is None or isinstance(values, str | bytes):
        column, shape = _convert([values], kind, what), ()
    elif _is_flat(values):
        column, shape = _convert(values, kind, what), (len(values),)
    else:
        refuse_spark(values, what)
        # Through objects, because NumPy's own string types drop trailing zero bytes.
        array = np.array(values, dtype=object)
        if np.ma.is_masked(values):
            array[np.ma.getmaskarray(values)] = None
        column, shape = _convert(array.ravel(), kind, what), array.shape
    if column.null_count == len(column):
        return pa.nulls(len(column), arrow_type(kind)), shape
    if not (is_text if kind is str else is_bytes)(column.type):
        raise _wrong(values, kind, what)
    return column.cast(arrow_type(kind)), shape


def _is_flat(values: Any) -> bool:
    if isinstance(values, list):
        return not (values and isinstance(values[0], list | np.ndarray))
    return type(values).__name__ in ("Series", "Index")


def _convert(values: Any, kind: type, what: str) -> pa.Array:
    try:
        column = whole(pa.array(values))
    except (pa.ArrowException, TypeError, ValueError, OverflowError) as error:
        raise CastError(f"{_wrong(values, kind, what)} ({error})") from None
    # Arrow quietly turns a mixture of str and bytes into bytes.
    if kind is bytes and any(issubclass(found, str) for found in set(map(type, values))):
        raise _wrong(values, kind, what)
    return column


def _wrong(values: Any, kind: type, what: str) -> CastError:
    found = f"of type {values.type}" if hasattr(values, "type") else reprlib.repr(values)
    return CastError(f"{what} is {found}; expected {kind.__name__}")


def buffers(column: pa.Array) -> tuple[Array, Array]:
    """The offsets and bytes of a large string or binary array, in place."""
    _, offsets, data = column.buffers()
    if not len(column):
        return np.zeros(1, np.int64), np.zeros(0, np.uint8)
    return (
        np.frombuffer(offsets, np.int64, len(column) + 1, 8 * column.offset),
        np.frombuffer(data, np.uint8) if data else np.zeros(0, np.uint8),
    )


def tags(column: pa.Array) -> Array:
    """A 64-bit tag per string: up to 7 bytes are their own tag, and longer ones are hashed."""
    offsets, data = buffers(column)
    found = np.empty(len(column), np.uint64)
    if kernels := fast.kernels(_WEIGHT * len(column)):
        kernels.string_tags(offsets, data, found)
        return found
    for start in range(0, len(column), _CHUNK):
        found[start : start + _CHUNK] = _tags(offsets[start : start + _CHUNK + 1], data)
    return found


def _tags(offsets: Array, data: Array) -> Array:
    size = int(offsets[-1] - offsets[0])
    padded = np.zeros(size + 8, np.uint8)
    padded[:size] = data[offsets[0] : offsets[-1]]
    words: Array = np.ndarray(size + 1, "<u8", padded, strides=(1,))  # one at every byte
    starts, lengths = offsets[:-1] - offsets[0], np.diff(offsets)
    found: Array = words[starts]
    long = np.flatnonzero(lengths > 7)
    heads = found.take(long)
    found &= _MASKS.take(lengths, mode="clip")
    found |= lengths.view(np.uint64) << np.uint64(56)
    if len(long):
        starts, lengths = starts.take(long), lengths.take(long)
        # The first and last eight bytes, which may overlap, and then whole words in between.
        total = _spread(_spread(heads) + lengths.view(np.uint64)) + words[starts + lengths - 8]
        total = _spread(total)
        longer = np.flatnonzero(lengths > 16)
        if len(longer):
            counts = (lengths.take(longer) - 9) // 8
            firsts = np.cumsum(counts) - counts
            place = np.arange(1, counts.sum() + 1) - np.repeat(firsts, counts)
            inner = words[np.repeat(starts.take(longer), counts) + 8 * place]
            inner += place.view(np.uint64) * np.uint64(STEP)
            total[longer] += np.add.reduceat(_spread(inner), firsts)
        found[long] = total | np.uint64(HASHED)
    return found


def _spread(words: Array) -> Array:
    mixed = mix(words)
    mixed ^= mixed >> np.uint64(29)
    return mixed


def _spread_one(word: int) -> int:
    mixed = mix_one(word & WORD)
    return mixed ^ mixed >> 29


def tag_one(key: bytes) -> int:
    """`tags` for one string."""
    size = len(key)
    if size < 8:
        return int.from_bytes(key, "little") | size << 56
    head, tail = int.from_bytes(key[:8], "little"), int.from_bytes(key[-8:], "little")
    total = _spread_one(_spread_one(_spread_one(head) + size) + tail)
    for place in range(1, (size - 1) // 8):
        word = int.from_bytes(key[8 * place : 8 * place + 8], "little")
        total += _spread_one(word + place * STEP)
    return total & WORD | HASHED


class Pool:
    """A growing list of strings in a store. Item 0 is an empty one."""

    def __init__(self, store: Store, name: str, kind: type) -> None:
        self._store, self._kind = store, kind
        self._offsets, self._bytes, self._count = (f"{name}.{part}" for part in "obn")
        if self._offsets not in store.arrays:
            store.allocate(self._offsets, (2,), np.int64)
            store.allocate(self._bytes, (8,), np.uint8)
            store.allocate(self._count, (1,), np.int64)[0] = 1

    def __len__(self) -> int:
        return int(self._store.arrays[self._count].item(0))

    def append(self, column: pa.Array) -> int:
        """Add the strings of an Arrow array. Gives the number of the first."""
        first = len(self)
        offsets, data = buffers(column)
        own = self._store.reserve(self._offsets, first + len(offsets))
        start = own.item(first)
        end = start + offsets.item(-1) - offsets.item(0)
        self._store.reserve(self._bytes, end)[start:end] = data[offsets[0] : offsets[-1]]
        own[first : first + len(offsets)] = offsets + (start - offsets.item(0))
        self._store.arrays[self._count][0] += len(column)
        return first

    def view(self) -> pa.Array:
        """Every string as an Arrow array, in place."""
        parts = [pa.py_buffer(self._store.arrays[name]) for name in (self._offsets, self._bytes)]
        return pa.Array.from_buffers(arrow_type(self._kind), len(self), [None, *parts], 0)

    def item(self, number: int) -> bytes:
        """The bytes of one string."""
        offsets = self._store.arrays[self._offsets]
        data = self._store.arrays[self._bytes]
        return data[offsets.item(number) : offsets.item(number + 1)].tobytes()

    def text(self, number: int) -> str | bytes:
        """One string."""
        return self.item(number).decode() if self._kind is str else self.item(number)

    def used(self) -> dict[str, Array]:
        """This pool's arrays without their spare room."""
        arrays = self._store.arrays
        offsets = arrays[self._offsets][: len(self) + 1]
        return {self._offsets: offsets, self._bytes: arrays[self._bytes][: max(offsets[-1], 1)]}
