"""Digests of arrays by their contents, whatever their layout or their library's version."""

from __future__ import annotations

import hashlib
import importlib
import io
import pickletools
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from sparkflow.arrays.arithmetic import Array
from sparkflow.arrays.keys.keys import Column
from sparkflow.tasks.functions.digests.inert import Record, is_stub, origin_of

_NUMPY_MAKERS = ("dtype", "ndarray", "scalar", "_reconstruct", "_frombuffer")
_STEP_BYTES = 2**22
_GOLDEN = np.uint64(0x9E3779B97F4A7C15)


def digest(*texts: str) -> str:
    """128 bits, in hex."""
    return hashlib.sha256(ascii(texts).encode()).hexdigest()[:32]


def bytes_digest(data: Any) -> str:
    """That of anything with a contiguous buffer."""
    return hashlib.sha256(data).hexdigest()[:32]


def rebuilt(record: Record) -> Any:
    """The array, scalar or type of NumPy or Arrow that a record stands for. Else None."""
    module, name = origin_of(record.maker)
    if not (is_stub(record.maker) and _is_data_maker(module, name)):
        return None
    try:
        return _rebuilt(record)
    except (LookupError, TypeError, ValueError, pa.ArrowException):  # a part is of another class
        return None


def _is_data_maker(module: str, name: str) -> bool:
    return (module == "numpy" and name in _NUMPY_MAKERS) or module == "pyarrow.lib"


def _rebuilt(item: Any) -> Any:
    if type(item) in (list, tuple):
        return type(item)(map(_rebuilt, item))
    if type(item) is dict:
        return {key: _rebuilt(part) for key, part in item.items()}
    if is_stub(item):
        if not _is_data_maker(*origin_of(item)):
            raise LookupError(item.place)
        return getattr(importlib.import_module(item.place[0]), item.place[1])
    if type(item) is not Record:
        return item
    made = _rebuilt(item.maker)(*_rebuilt(item.args))
    if isinstance(made, np.ndarray) and item.state is not None:
        *form, contents = item.state  # the objects in an array stay records
        made.__setstate__((*_rebuilt(form), contents))
    elif item.state is not None:
        made.__setstate__(_rebuilt(item.state))
    return made


def array_parts(array: Array) -> list[Any]:
    """A NumPy array as plain values, and the arrays or objects that are in it."""
    if array.dtype.names is not None:  # the padding between the fields holds anything
        return [array.shape, array.dtype.names, *(array[name] for name in array.dtype.names)]
    if array.dtype.hasobject or array.dtype.kind == "T":
        return [array.shape, array.ravel().tolist()]
    if array.dtype.char in "gG":  # and so does that of a long double
        return [array.shape, array.dtype.char, list(map(str, array.flat))]
    flat = np.ascontiguousarray(array).reshape(-1)
    return [array.shape, array.dtype.str, bytes_digest(flat.view(np.uint8)) if flat.nbytes else ""]


def arrow_parts(data: pa.Array | pa.ChunkedArray | pa.Table | pa.RecordBatch) -> list[Any]:
    """Arrow data as plain values and its columns, however it is cut into chunks."""
    if isinstance(data, pa.Table | pa.RecordBatch):
        return [data.schema.names, sorted((data.schema.metadata or {}).items()), *data.columns]
    kind = data.type
    if pa.types.is_string(kind) or pa.types.is_binary(kind):  # one chunk of these holds 2 GB
        data = data.cast(pa.large_binary())
    chunks = data.chunks if isinstance(data, pa.ChunkedArray) else [data]
    array = pa.concat_arrays(chunks) if chunks else pa.nulls(0)
    valid, present = np.asarray(array.is_valid()), array.drop_null()  # a null's slot holds anything
    if pa.types.is_large_string(array.type) or pa.types.is_large_binary(array.type):
        lengths = np.asarray(pc.binary_length(present))
        text = present.buffers()[2] or b""
        return [str(kind), valid, lengths, bytes_digest(memoryview(text)[: int(lengths.sum())])]
    if pa.types.is_integer(kind) or pa.types.is_floating(kind) or pa.types.is_boolean(kind):
        return [str(kind), valid, np.asarray(present)]
    batch, sink = pa.record_batch([present], ["values"]), pa.BufferOutputStream()
    with pa.ipc.new_stream(sink, batch.schema) as writer:
        writer.write_batch(batch)
    return [str(kind), valid, bytes_digest(sink.getvalue())]


def torch_parts(saved: bytes) -> list[Any]:
    """A tensor's storage: five pickles, which name it by its address in memory, and its bytes."""
    file = io.BytesIO(saved)
    given = [argument for _ in range(5) for _, argument, _ in pickletools.genops(file)]
    words = [each for each in given if isinstance(each, str) and not each.isdigit()]
    return [words, bytes_digest(memoryview(saved)[file.tell() :])]


def rows_digest(batches: Iterable[Sequence[Column]]) -> str:
    """That of a set of rows, in any order and any batches. It adds up a hash of each row."""
    count, total = 0, np.zeros(2, np.uint64)
    for columns in batches:
        rows = len(columns[0])
        step = max(1, _STEP_BYTES * rows // max(1, sum(column.nbytes for column in columns)))
        for start in range(0, rows, step):
            words = np.hstack([_words(column[start : start + step]) for column in columns])
            for lane in (0, 1):
                places = np.arange(words.shape[1], dtype=np.uint64) * np.uint64(2) + np.uint64(lane)
                salts = _mixed((places + np.uint64(1)) * _GOLDEN)
                hashes = _mixed(_mixed(words ^ salts).sum(axis=1, dtype=np.uint64))
                total[lane : lane + 1] += hashes.sum(dtype=np.uint64)
        count += rows
    return digest(str(count), *map(str, total.tolist()))


def _words(column: Column) -> Array:
    """Some 64-bit words for each row."""
    if isinstance(column, pa.Array):
        texts = column.cast(pa.large_binary()).to_pylist()
        hashes = b"".join([hashlib.blake2b(text, digest_size=16).digest() for text in texts])
        return np.frombuffer(hashes, "<u8").reshape(-1, 2)
    flat = np.ascontiguousarray(column).reshape(len(column), column[0].size)
    return flat.view(f"<u{min(flat.itemsize, 8)}").astype(np.uint64)


def _mixed(words: Array) -> Array:
    """The last step of SplitMix64. It is spelled out here because what it gives is stored."""
    words = (words ^ (words >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    words = (words ^ (words >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return np.asarray(words ^ (words >> np.uint64(31)))
