"""Which Parquet files any process opens or reads, by the word of Linux's inotify."""

from __future__ import annotations

import contextlib
import ctypes
import os
import select
import struct
import threading
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

_ACCESS, _OPEN, _OVERFLOW = 0x1, 0x20, 0x4000
_EVENT = struct.Struct("iIII")  # the watch, the kind, a cookie, and the length of the name


@dataclass
class Touched:
    """The names of some files in one folder."""

    opened: set[bytes] = field(default_factory=set)
    read: set[bytes] = field(default_factory=set)


@contextlib.contextmanager
def watching(folder: Path) -> Iterator[Touched]:
    """The result is complete once the block has ended."""
    libc, chunks, done = ctypes.CDLL(None, use_errno=True), [], threading.Event()
    events = libc.inotify_init()
    if events < 0 or libc.inotify_add_watch(events, bytes(folder), _ACCESS | _OPEN) < 0:
        raise OSError(ctypes.get_errno(), f"cannot watch {folder}")

    def drain() -> None:
        """The kernel's queue is short, so it is emptied all the while."""
        while True:
            is_last = done.is_set()
            while select.select([events], [], [], 0.01)[0]:
                chunks.append(os.read(events, 2**20))
            if is_last:
                return

    touched, reader = Touched(), threading.Thread(target=drain)
    reader.start()
    try:
        yield touched
    finally:
        done.set()
        reader.join()
        os.close(events)
    for kind, name in _parsed(b"".join(chunks)):
        assert not kind & _OVERFLOW, "the kernel dropped some events"
        if name.endswith(b".parquet"):
            (touched.opened if kind & _OPEN else touched.read).add(name)


def _parsed(data: bytes) -> Iterator[tuple[int, bytes]]:
    end = 0
    while end < len(data):
        _, kind, _, length = _EVENT.unpack_from(data, end)
        end += _EVENT.size + length
        yield kind, data[end - length : end].rstrip(b"\0")
