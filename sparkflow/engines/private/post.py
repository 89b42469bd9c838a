"""Leaving a small file on an executor whose cores are all busy, which no task could do.

It travels as Spark moves shuffle files off an executor that is about to leave: over the block
manager's own connection, and under the application's own authentication. Such a file is replaced
whole, and Spark neither encrypts it nor keeps any record of it.
"""

from __future__ import annotations

import os
import re
from pathlib import Path
from typing import TYPE_CHECKING, Any

from sparkflow.engines.private.jvm import gateway, static
from sparkflow.engines.private.releases import checked

if TYPE_CHECKING:
    from pyspark import SparkContext

_SHUFFLE = 2**31 - 1  # no application has as many
_DEFAULT = "uploadBlockSync$default$"

Address = tuple[str, int]


def find(box: int) -> Path | None:
    """In a worker: the file that was last sent to its executor under this number."""
    folders = map(Path, os.environ["SPARK_LOCAL_DIRS"].split(","))
    found = (path for each in folders for path in each.glob(f"*/shuffle_{_SHUFFLE}_{box}_0.data"))
    return next(found, None)


class Post:
    """On the driver: sends files under the number `box`."""

    @checked
    def __init__(self, sc: SparkContext, box: int) -> None:
        self._jvm = jvm = gateway(sc).jvm
        self._scheduler = sc._jsc.sc().taskScheduler()
        # Py4J looks at all of an object's methods, and cannot load one of SparkEnv's in 4.3.
        names = "SparkEnv", "storage.BlockManager"
        env, kind = (jvm.java.lang.Class.forName(f"org.apache.spark.{name}") for name in names)
        invoke = jvm.java.lang.invoke
        getter = invoke.MethodHandles.publicLookup().findVirtual(
            env, "blockManager", invoke.MethodType.methodType(kind)
        )
        self._manager = getter.invokeWithArguments([sc._jsc.sc().env()])
        self._service = self._manager.blockTransferService()
        self._block = jvm.org.apache.spark.storage.ShuffleDataBlockId(_SHUFFLE, box, 0)
        self._rest: list[Any] = [
            static(sc, "org.apache.spark.storage.StorageLevel").DISK_ONLY(),
            None,
        ]
        later = sorted(name for name in dir(self._service) if name.startswith(_DEFAULT))
        self._rest += [getattr(self._service, name)() for name in later]

    @checked
    def running_tasks(self) -> dict[str, int]:
        """How many tasks each live executor runs just now, of any job."""
        listed = self._scheduler.runningTasksByExecutors().mkString(",")
        return {name: int(tasks) for name, tasks in re.findall(r"([^,]+) -> (\d+)", listed)}

    @checked
    def addresses(self) -> dict[str, Address]:
        """Those of the executors that take files. One that is about to leave takes none."""
        listed = self._manager.master().getPeers(self._manager.blockManagerId()).mkString()
        found = re.findall(r"BlockManagerId\(([^,]+), ([^,]+), (\d+)", listed)
        return {name: (host, int(port)) for name, host, port in found}

    @checked
    def send(self, executor: str, address: Address, data: bytes) -> None:
        """Return once the executor has the file."""
        wrapped = self._jvm.java.nio.ByteBuffer.wrap(data)
        buffer = self._jvm.org.apache.spark.network.buffer.NioManagedBuffer(wrapped)
        self._service.uploadBlockSync(*address, executor, self._block, buffer, *self._rest)
