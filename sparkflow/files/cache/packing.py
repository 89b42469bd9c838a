"""Objects as one run of bytes, whose NumPy and Arrow buffers are read back in place.

This is how data travels within one application. It is pickle, so it is never a storage format.
"""

from __future__ import annotations

import contextlib
import copy
import mmap
import os
import pickle
import struct
import uuid
import zlib
from pathlib import Path
from typing import IO, Any

import pyarrow as pa
from pyspark import cloudpickle

from sparkflow.errors import BadValueError, CacheError

_MAGIC = b"sparkflw"
_HEAD = struct.Struct("<8sQQ")  # magic, total size, number of parts; then each part's size
_ALIGNMENT = 64

Buffer = bytes | bytearray | memoryview | mmap.mmap


class Packed:
    """An object ready to be written. Its arrays are not copied, so write it before they change."""

    def __init__(self, item: Any) -> None:
        buffers: list[pickle.PickleBuffer] = []
        dumps: Any = cloudpickle.dumps
        body = dumps(item, protocol=5, buffer_callback=buffers.append)
        parts = [body, *(buffer.raw() for buffer in buffers)]
        sizes = struct.pack(f"<{len(parts)}Q", *map(len, parts))
        self.size, self._pieces = _HEAD.size + len(sizes), list[Buffer]()
        for part in parts:
            padding = bytes(-self.size % _ALIGNMENT)
            self._pieces += padding, part
            self.size += len(padding) + len(part)
        self._pieces.insert(0, _HEAD.pack(_MAGIC, self.size, len(parts)) + sizes)

    def cut(self, start: int, size: int) -> Packed:
        """A range of its bytes, to be written by itself."""
        part = copy.copy(self)
        part.size, part._pieces = min(size, self.size - start), []
        for piece in self._pieces:
            part._pieces.append(memoryview(piece)[max(start, 0) : max(start + size, 0)])
            start -= len(piece)
        return part

    def write(self, file: IO[bytes]) -> None:
        """Write to an open file."""
        for piece in self._pieces:
            file.write(piece)

    def checksum(self) -> int:
        """The CRC-32 of its bytes."""
        checksum = 0
        for piece in self._pieces:
            checksum = zlib.crc32(piece, checksum)
        return checksum

    def to_bytes(self) -> bytes:
        """All of it, in memory."""
        return b"".join(self._pieces)

    def save(self, path: Path) -> None:
        """Write under a unique name and rename, so that no reader sees half a file."""
        draft = path.with_name(f"{uuid.uuid4().hex}.draft")
        try:
            with draft.open("wb") as file:
                self.write(file)
            os.replace(draft, path)
        finally:
            with contextlib.suppress(OSError):
                draft.unlink()


def pack(item: Any) -> bytes:
    """An object as bytes."""
    return Packed(item).to_bytes()


def unpack(data: Buffer, *, writable: bool = False) -> Any:
    """The object in a buffer. Its arrays are views that keep the buffer alive."""
    view = memoryview(data).cast("B")
    view = view if writable else view.toreadonly()
    magic, size, count = _HEAD.unpack_from(view) if len(view) >= _HEAD.size else (b"", 0, 0)
    if magic != _MAGIC or size != len(view):
        raise CacheError(f"a file of the session cache is damaged: {len(view)} of {size} bytes")
    parts, start = [], _HEAD.size + 8 * count
    for length in struct.unpack_from(f"<{count}Q", view, _HEAD.size):
        start += -start % _ALIGNMENT
        parts.append(view[start : start + length])
        start += length
    try:
        return pickle.loads(parts[0], buffers=parts[1:])
    except ModuleNotFoundError as error:
        if not (error.name or "").startswith("numpy._core"):
            raise
        raise BadValueError(
            "this process has NumPy 1, which cannot read the arrays that NumPy 2 pickles; install "
            "the same major version on the driver and the executors"
        ) from error


def load(path: Path | str, *, writable: bool = False) -> Any:
    """The object in a file, mapped for as long as its arrays live. No descriptor stays open.

    With `writable`, one does, and a page that is written becomes this process's own.
    """
    if writable and os.path.getsize(path):  # an empty file is damaged, and cannot be mapped
        with open(path, "rb") as opened:
            return unpack(mmap.mmap(opened.fileno(), 0, access=mmap.ACCESS_COPY), writable=True)
    with pa.memory_map(os.fspath(path)) as file:
        return unpack(file.read_buffer())
