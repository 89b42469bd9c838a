"""Data for the tasks of classic Spark: in the closure if it is small, else as a broadcast."""

from __future__ import annotations

import collections
import contextlib
import os
import threading
import weakref
from typing import Any

from sparkflow.cache import packing
from sparkflow.cache.folder import CacheSettings
from sparkflow.context import Parcel
from sparkflow.engines import jvm
from sparkflow.errors import CacheError, LimitError

_INLINE_BYTES = 2**16
_GARBAGE_BYTES, _GARBAGE_COUNT = 256 * 2**20, 32


def check_size(packed: packing.Packed, settings: CacheSettings, what: str) -> None:
    """Refuse what is too large to ship, before any of it is written."""
    if packed.size > settings.snapshot_bytes:
        raise LimitError(
            f"{what} takes {packed.size:,} bytes, and spark.sparkflow.maxSnapshotSize is "
            f"{settings.snapshot_bytes:,}; every executor gets a whole copy, so consider a join"
        )


class Inline:
    """Packed data that is pickled with the task."""

    def __init__(self, data: bytes) -> None:
        self._data = data

    def open(self) -> Any:
        return packing.unpack(self._data)


class Broadcast:
    """Packed data that each executor fetches once. Its workers all map Spark's one file.

    A plan that was pickled with it keeps it alive in the JVM, with no help from Python.
    """

    def __init__(self, broadcast: Any, *, mapped: bool) -> None:
        self.broadcast, self._mapped = broadcast, mapped

    def open(self) -> Any:
        if not self._mapped:  # under spark.io.encryption.enabled there is no plain file
            return packing.unpack(self.broadcast.value)
        path = jvm.broadcast_path(self.broadcast)
        try:
            return packing.load(path)
        except (OSError, CacheError) as error:
            raise CacheError(
                f"Spark's copy of a snapshot cannot be mapped from {path}: {error}; if "
                "spark.executor.pyspark.memory is set, it has to cover mapped tables too"
            ) from error


class Post:
    """Makes parcels, and deletes the driver's files of those that no plan needs any more."""

    def __init__(self, sc: Any, settings: CacheSettings) -> None:
        self._sc, self._settings = sc, settings
        self._encrypted = jvm.flag(sc, "spark.io.encryption.enabled")
        self._lock = threading.Lock()
        self._sizes: weakref.WeakKeyDictionary[Parcel, int] = weakref.WeakKeyDictionary()
        self._dropped: collections.deque[tuple[jvm.Watch, str, int]] = collections.deque()
        self._held: list[tuple[jvm.Watch, str, int]] = []  # dropped by Python, but not by the JVM

    def parcel(self, data: Any, what: str) -> Parcel:
        """A parcel of `data` as it is now."""
        packed = packing.Packed(data)
        if packed.size <= _INLINE_BYTES:
            return Inline(packed.to_bytes())
        check_size(packed, self._settings, what)
        self.tidy()
        if self._encrypted:
            broadcast = self._sc.broadcast(packed.to_bytes())
        else:
            broadcast = jvm.broadcast_file(self._sc, packed)
        parcel = Broadcast(broadcast, mapped=not self._encrypted)
        self._sizes[parcel] = packed.size
        remains = jvm.Watch(self._sc, broadcast), jvm.broadcast_path(broadcast), packed.size
        weakref.finalize(parcel, self._dropped.append, remains).atexit = False
        return parcel

    def release(self, parcel: Parcel) -> None:
        """Delete a parcel now, although plans may hold it."""
        if isinstance(parcel, Broadcast) and jvm.is_running(self._sc):
            self._sizes.pop(parcel, None)
            parcel.broadcast.destroy(blocking=True)

    def live_bytes(self) -> int:
        """The size of the broadcasts in use, of which an executor has at most one copy each."""
        return sum(self._sizes.values())

    def tidy(self, *, now: bool = False) -> None:
        """Spark deletes a broadcast after a JVM collection, which an idle heap never needs."""
        with self._lock:
            dropped = list(self._dropped.copy())
            size = sum(size for _, path, size in dropped if os.path.exists(path))
            if not (size > _GARBAGE_BYTES or len(dropped) > _GARBAGE_COUNT or (now and size)):
                return
            jvm.collect_garbage(self._sc)
            self._held += [self._dropped.popleft() for _ in dropped]
            gone = [remains for remains in self._held if remains[0].is_gone()]
            for remains in gone:
                self._held.remove(remains)
                with contextlib.suppress(FileNotFoundError):
                    os.unlink(remains[1])
