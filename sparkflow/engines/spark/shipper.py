"""Pickling functions and data for Spark's tasks."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import pyspark

from sparkflow.errors import BadValueError, LimitError
from sparkflow.files.cache import packing
from sparkflow.files.cache.folder import CacheSettings
from sparkflow.state.copies.access import ShippedData
from sparkflow.state.copies.driver import DriverCopy
from sparkflow.tasks.functions import pickling
from sparkflow.tasks.functions.binding import Pickled
from sparkflow.tasks.functions.shipper import Shipper


class Inline:
    """Packed data that is pickled with the task."""

    def __init__(self, data: bytes) -> None:
        self._data = data

    def open(self) -> Any:
        return packing.unpack(self._data)


@dataclass(frozen=True)
class _WithBroadcasts:
    """Code, beside the user's broadcasts that it holds.

    Spark gives a job the broadcasts that were pickled with its function, and the code itself is
    pickled only once for all its jobs.
    """

    code: ShippedData
    broadcasts: list[pyspark.Broadcast[Any]]

    def open(self) -> Any:
        return self.code.open()


class SparkShipper(Shipper):
    """What the shippers of classic Spark and Spark Connect have in common."""

    def __init__(self, settings: CacheSettings) -> None:
        self.settings = settings

    def code(
        self, item: Any, what: str | None = None, beside: Any = None
    ) -> tuple[Any, list[DriverCopy]]:
        dumped = pickling.dumps(item, what, beside)
        shipped = _WithBroadcasts(self.ship(dumped.data), dumped.broadcasts)
        return Pickled(shipped, dumped.classes), dumped.resources

    def snapshot(self, resource: DriverCopy) -> ShippedData:
        return self.ship(resource.current().freeze(), resource.spec.what)

    def declaration(self, item: Any, what: str) -> ShippedData:
        shipped, resources = self.code(item, what)
        if resources:
            raise BadValueError(f"the functions of {what} cannot use {resources[0].spec.what}")
        return shipped  # type: ignore[no-any-return]

    def check_size(self, packed: packing.Packed, what: str) -> None:
        """Refuse what is too large to ship, before any of it is written."""
        if packed.size > self.settings.snapshot_bytes:
            raise LimitError(
                f"{what} takes {packed.size:,} bytes, and spark.sparkflow.maxSnapshotSize is "
                f"{self.settings.snapshot_bytes:,}; every executor gets a whole copy, so "
                "consider a join"
            )
