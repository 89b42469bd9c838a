"""One executor in this process, to which nothing has to be copied."""

from __future__ import annotations

import itertools
import os
import shutil
import sys
import tempfile
import uuid
import weakref
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from typing import Any, TypeVar

from sparkflow.commit import pieces
from sparkflow.commit.cluster import Cluster
from sparkflow.commit.phase import Phase
from sparkflow.commit.pieces import Fetched
from sparkflow.files.cache.folder import CacheSettings, Folder
from sparkflow.state.copies.access import PlainData, ShippedData
from sparkflow.state.copies.driver import DriverCopy
from sparkflow.tasks.functions.shipper import Shipper
from sparkflow.tasks.functions.site import Batches, ExecutorWork, TaskSite
from sparkflow.tasks.functions.survey import survey

T = TypeVar("T")
Task = Callable[[Batches, TaskSite], Iterator[T]]


class LocalShipper(Shipper):
    """Hands tasks the driver's own objects."""

    def ship(self, data: Any, what: str = "") -> ShippedData:
        return PlainData(data)

    def snapshot(self, resource: DriverCopy) -> ShippedData:
        return PlainData(resource.lend_views())

    def code(
        self, item: Any, what: str | None = None, beside: Any = None
    ) -> tuple[Any, list[DriverCopy]]:
        return item, [resource for resource in survey(item).resources if resource.alive]

    def declaration(self, item: Any, what: str) -> ShippedData:
        return PlainData(item)


class LocalCluster(Cluster):
    """One executor in this process, which runs the partitions in turn and in the calling thread.

    Functions are not pickled, so a debugger stops in them.
    """

    shipper = LocalShipper()
    inline_bytes = sys.maxsize
    lazy = False

    def __init__(self) -> None:
        super().__init__(CacheSettings())
        self.phases = weakref.WeakValueDictionary[int, Phase]()  # by id
        self._stages = itertools.count()
        path = os.path.join(tempfile.gettempdir(), f"sparkflow-{uuid.uuid4().hex}")
        self._folder = Folder(path, self.token, self.settings)  # made only if it is needed
        weakref.finalize(self, shutil.rmtree, path, ignore_errors=True)

    def stage(
        self, body: Task[T], inputs: Iterable[Batches], properties: dict[str, str] | None = None
    ) -> list[T]:
        """All that `body` yields for each input in turn, as the tasks of a new stage."""
        self.sweep()
        stage, found = next(self._stages), (properties or {}).get
        return [
            item
            for index, batches in enumerate(inputs)
            for item in body(batches, TaskSite(self._folder, stage, index, found))
        ]

    def sweep(self) -> None:
        self._folder.sweep(self.leases.expiry())

    def visit(
        self, work: ExecutorWork, layouts: ShippedData, shards: int, attempt: int, title: str
    ) -> Fetched:
        records = [payload for _, payload in self.stage(lambda _, site: work(site), [()])]
        return replace(pieces.assemble(records, layouts.open(), shards), executors=1)
