"""Data for the tasks of classic Spark: in the closure if it is small, else as a broadcast."""

from __future__ import annotations

import collections
import os
import shutil
import threading
import weakref
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any

from sparkflow.engines.classic.lineage import Lineage
from sparkflow.engines.private import broadcasts, jvm
from sparkflow.engines.spark.shipper import Inline, SparkShipper
from sparkflow.errors import CacheError
from sparkflow.files.cache import packing
from sparkflow.files.cache.folder import CacheSettings, locked
from sparkflow.state.copies.access import ShippedData

if TYPE_CHECKING:
    import pyspark

_INLINE_BYTES = 2**16
_PART_BYTES = 64 * 2**20  # a JVM holds each whole broadcast on its heap before any can spill
_JOINED = ".sparkflow"
_GARBAGE_BYTES, _GARBAGE_COUNT = 256 * 2**20, 32


class Broadcast:
    """Packed data that each executor fetches once. Its workers all map one file.

    A plan that was pickled with it keeps it alive in the JVM, with no help from Python.
    """

    def __init__(self, parts: list[pyspark.Broadcast[bytes]], *, mapped: bool) -> None:
        self.parts, self._mapped = parts, mapped

    def open(self) -> Any:
        if not self._mapped:  # under spark.io.encryption.enabled there is no plain file
            return packing.unpack(b"".join(part.value for part in self.parts))
        paths = [Path(broadcasts.broadcast_path(part)) for part in self.parts]
        try:
            return packing.load(paths[0] if len(paths) == 1 else _joined(paths))
        except (OSError, CacheError) as error:
            raise CacheError(
                f"Spark's copy of a snapshot cannot be mapped from {paths[0]}: {error}; if "
                "spark.executor.pyspark.memory is set, it has to cover mapped tables too"
            ) from error


def _joined(paths: list[Path]) -> Path:
    """One file of all the parts, beside the first. Those whose parts Spark has deleted go."""
    whole, folder = Path(f"{paths[0]}{_JOINED}"), paths[0].parent
    with locked(folder / f"{_JOINED}.lock"):
        if not whole.exists():
            for other in folder.glob(f"*{_JOINED}"):
                if not other.with_suffix("").exists():
                    other.unlink(missing_ok=True)
            with (draft := folder / f"{_JOINED}.draft").open("wb") as file:
                for path in paths:
                    with path.open("rb") as part:
                        shutil.copyfileobj(part, file, 2**20)
            draft.replace(whole)
    return whole


class BroadcastShipper(SparkShipper):
    """Broadcasts what is large, and deletes the driver's files once no plan needs them."""

    def __init__(self, sc: pyspark.SparkContext, settings: CacheSettings, lineage: Lineage) -> None:
        super().__init__(settings)
        self._sc, self._lineage = sc, lineage
        self._encrypted = jvm.flag(sc, "spark.io.encryption.enabled")
        self._lock = threading.Lock()
        self._sizes: weakref.WeakKeyDictionary[ShippedData, int] = weakref.WeakKeyDictionary()
        self._dropped: collections.deque[broadcasts.BroadcastWatch] = collections.deque()
        self._held: list[broadcasts.BroadcastWatch] = []  # dropped by Python, but not by the JVM

    def ship(self, data: Any, what: str = "a function's data") -> ShippedData:
        packed = packing.Packed(data)
        if packed.size <= _INLINE_BYTES:
            return Inline(packed.to_bytes())
        return self._broadcast(packed, what)

    def watched(self, data: Any) -> tuple[ShippedData, Callable[[bool], bool]]:
        # A frame derived from a map holds no Python object, but its plan holds the broadcast.
        shipped = self._broadcast(packing.Packed(data), "a manifest")
        sc, watch = self._sc, broadcasts.BroadcastWatch(self._sc, shipped.parts[0], 0)

        def is_held(collect: bool) -> bool:
            if collect and jvm.is_running(sc):
                jvm.collect_garbage(sc)
                self._lineage.tidy()  # the phases of the plans that just went hold snapshots too
                jvm.collect_garbage(sc)
            return jvm.is_running(sc) and not watch.is_gone()

        return shipped, is_held

    def _broadcast(self, packed: packing.Packed, what: str) -> Broadcast:
        self.check_size(packed, what)
        self.tidy()
        step = packed.size if packed.size <= 2 * _PART_BYTES else _PART_BYTES
        shipped = Broadcast([], mapped=not self._encrypted)
        for start in range(0, packed.size, step):
            part = packed.cut(start, step)
            if self._encrypted:
                broadcast = self._sc.broadcast(part.to_bytes())
            else:
                broadcast = broadcasts.broadcast_file(self._sc, part)
            shipped.parts.append(broadcast)
            watch = broadcasts.BroadcastWatch(self._sc, broadcast, part.size)
            weakref.finalize(shipped, self._dropped.append, watch).atexit = False
        self._sizes[shipped] = packed.size
        return shipped

    def release(self, shipped: ShippedData) -> None:
        if isinstance(shipped, Broadcast) and jvm.is_running(self._sc):
            self._sizes.pop(shipped, None)
            Path(broadcasts.broadcast_path(shipped.parts[0]) + _JOINED).unlink(missing_ok=True)
            for part in shipped.parts:
                part.destroy(blocking=True)

    def shipped_bytes(self) -> int:
        return sum(self._sizes.values())

    def tidy(self, *, now: bool = False) -> None:
        """Spark deletes a broadcast after a JVM collection, which an idle heap never needs."""
        with self._lock:
            dropped = list(self._dropped.copy())
            size = sum(watch.size for watch in dropped if os.path.exists(watch.path))
            if not (size > _GARBAGE_BYTES or len(dropped) > _GARBAGE_COUNT or (now and size)):
                return
            jvm.collect_garbage(self._sc)
            self._held += [self._dropped.popleft() for _ in dropped]
            for watch in [watch for watch in self._held if watch.is_gone()]:
                self._held.remove(watch)
                for suffix in ("", _JOINED):  # in local mode, workers join the driver's files
                    Path(watch.path + suffix).unlink(missing_ok=True)
