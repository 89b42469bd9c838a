"""Objects as one run of bytes, whose NumPy and Arrow buffers are read back in place.

This is how data travels within one application. It is pickle, so it is never a storage format.
"""

from __future__ import annotations

import contextlib
import io
import os
import pickle
import struct
import uuid
from pathlib import Path
from typing import IO, Any

import pyarrow as pa
from pyspark import cloudpickle

from sparkflow.errors import CacheError

_MAGIC = b"sparkflw"
_HEAD = struct.Struct("<8sQQ")  # magic, total size, number of parts; then each part's size
_ALIGNMENT = 64


class Packed:
    """An object ready to be written. Its arrays are not copied, so write it before they change."""

    def __init__(self, item: Any) -> None:
        buffers: list[pickle.PickleBuffer] = []
        dumps: Any = cloudpickle.dumps
        body = dumps(item, protocol=5, buffer_callback=buffers.append)
        self._parts = [memoryview(body), *(buffer.raw() for buffer in buffers)]
        self._sizes = struct.pack(f"<{len(self._parts)}Q", *map(len, self._parts))
        self.size = _HEAD.size + len(self._sizes)
        for part in self._parts:
            self.size += -self.size % _ALIGNMENT + len(part)

    def write(self, file: IO[bytes]) -> None:
        """Write to an open file."""
        written = file.write(_HEAD.pack(_MAGIC, self.size, len(self._parts)) + self._sizes)
        for part in self._parts:
            written += file.write(bytes(-written % _ALIGNMENT)) + file.write(part)

    def to_bytes(self) -> bytes:
        """All of it, in memory."""
        file = io.BytesIO()
        self.write(file)
        return file.getvalue()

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


def unpack(data: Any) -> Any:
    """The object in a buffer. Its arrays are read-only views that keep the buffer alive."""
    view = memoryview(data).cast("B").toreadonly()
    magic, size, count = _HEAD.unpack_from(view) if len(view) >= _HEAD.size else (b"", 0, 0)
    if magic != _MAGIC or size != len(view):
        raise CacheError(f"a file of the session cache is damaged: {len(view)} of {size} bytes")
    parts, start = [], _HEAD.size + 8 * count
    for length in struct.unpack_from(f"<{count}Q", view, _HEAD.size):
        start += -start % _ALIGNMENT
        parts.append(view[start : start + length])
        start += length
    return pickle.loads(parts[0], buffers=parts[1:])


def load(path: Path | str) -> Any:
    """The object in a file, mapped for as long as its arrays live. No descriptor stays open."""
    with pa.memory_map(os.fspath(path)) as file:
        return unpack(file.read_buffer())
