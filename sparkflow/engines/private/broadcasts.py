"""The private calls by which a snapshot travels as a broadcast."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import IO, TYPE_CHECKING

import pyspark

from sparkflow.engines.private.jvm import gateway
from sparkflow.engines.private.releases import checked, differs
from sparkflow.files.cache import packing
from sparkflow.state import stack

if TYPE_CHECKING:
    from pyspark import Broadcast, SparkContext


def is_being_pickled_by_spark() -> bool:
    """Whether the caller was called by Spark, to pickle a UDF or an RDD's function.

    Only then does a broadcast in the pickle reach the executors, and Spark sets no flag for it.
    """
    return any(frame.f_code.co_name == "_prepare_for_python_RDD" for frame in stack.frames())


@functools.cache
def _broadcast_class() -> Callable[..., Broadcast[bytes]]:
    class PackedBroadcast(pyspark.Broadcast):  # type: ignore[type-arg]
        def dump(self, value: packing.Packed, f: IO[bytes]) -> None:
            with f:
                value.write(f)
            self.is_packed = True

    return PackedBroadcast


@checked
def broadcast_file(sc: SparkContext, packed: packing.Packed) -> Broadcast[bytes]:
    """A broadcast whose one file on each executor can be mapped, in place of Spark's pickle."""
    made = _broadcast_class()(sc, packed, sc._pickled_broadcast_vars)
    if not hasattr(made, "is_packed"):
        raise differs("a broadcast's file is not written by Broadcast.dump")
    return made


@checked
def broadcast_path(broadcast: Broadcast[bytes]) -> str:
    """Where a broadcast's file is, on the driver or on an executor."""
    return str(broadcast._path)


class BroadcastWatch:
    """Tells when the JVM has let go of a broadcast."""

    @checked
    def __init__(self, sc: SparkContext, broadcast: Broadcast[bytes], size: int) -> None:
        self.path, self.size = broadcast_path(broadcast), size
        self._reference = gateway(sc).jvm.java.lang.ref.WeakReference(broadcast._jbroadcast)

    def is_gone(self) -> bool:
        return self._reference.get() is None
