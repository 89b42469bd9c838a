"""Numba kernels for the `fast` extra. They work on the arrays of `index.py` and `strings.py`,
and give the same results, so one table may be used with and without them."""

# mypy: allow-untyped-decorators
from __future__ import annotations

from typing import Any

import numba
import numpy as np
from llvmlite import ir
from numba import types

from sparkflow.values.hashing import FIRST, HASHED, SECOND, STEP

_U = np.uint64
_BLOCK = 512  # loads for a block are issued together, so that their cache misses overlap
_jit: Any = numba.njit
_intrinsic: Any = numba.extending.intrinsic


def _array(kind: Any, *, written: bool = False) -> Any:
    array: Any = types.Array
    return array(kind, 1, "C", readonly=not written)


def _kernel(*arguments: Any) -> Any:
    """Compiled for one signature, which read-only arrays fit too, and kept on disk."""
    return _jit(arguments, cache=True, nogil=True)


_inline = _jit(inline="always")
_BYTES, _OFFSETS, _WORDS = _array(types.uint8), _array(types.int64), _array(types.uint64)
_OUT = _array(types.int64, written=True)


@_inline
def _mix(word: Any) -> Any:
    word *= _U(FIRST)
    return (word ^ (word >> _U(32))) * _U(SECOND)


@_inline
def _shift(slots: Any) -> Any:
    bits = 0
    while 1 << bits < len(slots):
        bits += 1
    return _U(64 - bits)


@_inline
def _probe(slots: Any, stored: Any, tag: Any, shift: Any) -> Any:
    """The slot that has a tag, or the free one where it belongs."""
    place, step, mask = _mix(tag) >> shift, _U(0), _U(len(slots) - 1)
    while slots[place] and stored[_U(slots[place])] != tag:
        step += _U(1)
        place = (place + step) & mask
    return place


@_kernel(_array(types.int32), _WORDS, _WORDS, _OUT)
def find(slots: Any, stored: Any, tags: Any, found: Any) -> None:
    """`TagIndex.find`. The first probe of a block has no branch to mispredict."""
    shift, rows = _shift(slots), np.empty(_BLOCK, np.uint64)
    for start in range(0, len(tags), _BLOCK):
        asked, entries = tags[start : start + _BLOCK], found[start : start + _BLOCK]
        for n in range(len(asked)):
            entries[n] = slots[_mix(asked[n]) >> shift]
        left = _U(0)
        for n in range(len(asked)):
            rows[left] = n
            left += _U((entries[n] != 0) & (stored[_U(entries[n])] != asked[n]))
        for row in rows[:left]:
            entries[row] = slots[_probe(slots, stored, asked[row], shift)]


@_kernel(
    _array(types.int32, written=True),
    _array(types.uint64, written=True),
    types.int64,
    _WORDS,
    _OUT,
    _OUT,
)
def claim(slots: Any, stored: Any, count: Any, tags: Any, entries: Any, winners: Any) -> Any:
    """Number tags after the first `count` entries, with room made. Gives how many were new."""
    shift, new = _shift(slots), 0
    for row in range(len(tags)):
        place = _probe(slots, stored, tags[row], shift)
        if not slots[place]:
            winners[new] = row
            new += 1
            slots[place], stored[count + new] = count + new, tags[row]
        entries[row] = slots[place]
    return new


@_intrinsic
def _word(_: Any, data: Any, start: Any) -> Any:
    """Eight bytes from any address."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        array = context.make_array(signature.args[0])(context, builder, arguments[0])
        address = builder.gep(array.data, [arguments[1]])
        return builder.load(builder.bitcast(address, ir.IntType(64).as_pointer()), align=1)

    return types.uint64(data, types.int64), generate


@_inline
def _spread(word: Any) -> Any:
    word = _mix(word)
    return word ^ (word >> _U(29))


@_kernel(_OFFSETS, _BYTES, _array(types.uint64, written=True))
def string_tags(offsets: Any, data: Any, tags: Any) -> None:
    """`strings.tags`."""
    for row in range(len(tags)):
        start, size = offsets[row], offsets[row + 1] - offsets[row]
        if size >= 8:
            tag = _spread(_spread(_word(data, start)) + _U(size)) + _word(data, start + size - 8)
            tag = _spread(tag)
            for place in range(1, (size - 1) // 8):
                tag += _spread(_word(data, start + 8 * place) + _U(place) * _U(STEP))
            tags[row] = tag | _U(HASHED)
            continue
        tag = _U(0)
        if start + 8 <= len(data):
            tag = _word(data, start) & ((_U(1) << _U(8 * size)) - _U(1))
        else:
            for place in range(size):
                tag |= _U(data[start + place]) << _U(8 * place)
        tags[row] = tag | _U(size) << _U(56)


@_kernel(_OFFSETS, _BYTES, _OFFSETS, _BYTES, _OFFSETS, _array(types.boolean, written=True))
def strings_differ(
    offsets: Any, data: Any, own_offsets: Any, own: Any, entries: Any, differ: Any
) -> None:
    """Which strings of 8 bytes or more were found at an entry that holds another."""
    starts, ends = np.empty(_BLOCK, np.int64), np.empty(_BLOCK, np.int64)
    for first in range(0, len(entries), _BLOCK):
        count = min(_BLOCK, len(entries) - first)
        for n in range(count):
            entry = _U(entries[first + n])
            starts[n], ends[n] = own_offsets[entry], own_offsets[entry + _U(1)]
        for n in range(count):
            row = first + n
            start, size = offsets[row], offsets[row + 1] - offsets[row]
            if size < 8 or not entries[row] or size != ends[n] - starts[n]:
                differ[row] = size >= 8 and entries[row] != 0
                continue
            bits = _word(data, start + size - 8) ^ _word(own, ends[n] - 8)
            bits |= _word(data, start) ^ _word(own, starts[n])
            for place in range(8, size - 8, 8):
                bits |= _word(data, start + place) ^ _word(own, starts[n] + place)
            differ[row] = bits != 0
