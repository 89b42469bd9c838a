"""Running sparkflow's own jobs, through the public DataFrame API alone."""

from __future__ import annotations

import contextlib
from abc import abstractmethod
from collections.abc import Iterator
from typing import Any

from sparkflow.cache.folder import CacheSettings
from sparkflow.context import Parcel
from sparkflow.engines import wire, worker
from sparkflow.engines.base import Body, Engine
from sparkflow.errors import BadValueError
from sparkflow.phase import pieces, shipping
from sparkflow.phase.faults import recognise
from sparkflow.phase.pieces import Haul
from sparkflow.phase.replica import Pickled
from sparkflow.progress import showing
from sparkflow.resources import cached
from sparkflow.resources.home import Home

_DIRECT_BYTES = 64 * 2**20  # below this in all, a shuffle costs more than it saves the driver
_SHARD_BYTES = 16 * 2**20
_RECORD_BYTES = 256 * 2**20
_MAX_SHARDS = 4096


class SparkEngine(Engine):
    """What classic Spark and Spark Connect have in common."""

    def __init__(self, settings: CacheSettings, result_bytes: int) -> None:
        super().__init__(settings)
        self.result_bytes = result_bytes or 2**62  # spark.driver.maxResultSize, where 0 is no limit

    def code(self, item: Any, what: str | None = None) -> tuple[Any, list[Home]]:
        data, homes = shipping.dumps(item, what)
        return Pickled(self.parcel(data)), homes

    def snapshot(self, home: Home) -> Parcel:
        return self.parcel(home.current().freeze(), home.spec.what)

    def progress(self) -> str:
        """How far the running jobs are, to follow a title."""
        return ""

    def declaration(self, item: Any, what: str) -> Parcel:
        parcel, homes = self.code(item, what)
        if homes:
            raise BadValueError(f"the functions of {what} cannot use {homes[0].spec.what}")
        return parcel  # type: ignore[no-any-return]

    def shards(self, size: int, sources: int) -> int:
        shard = min(_SHARD_BYTES, self.result_bytes // 4)
        if size * sources <= min(_DIRECT_BYTES, self.result_bytes // 2):
            return 1
        if sources == 1 and size <= min(_RECORD_BYTES, self.result_bytes // 2):
            return 1
        return min(max(-(-size // shard), 2), _MAX_SHARDS)

    def haul(self, frame: Any, body: Body, layouts: Parcel, shards: int, title: str) -> Haul:
        """Run `body` and merge its records: on the executors first, if they come in shards."""
        with self.job(title):
            if shards == 1:
                rows = self.records(frame, body).collect()
            else:
                shuffled = self.records(frame, body, wire.labels(shards)).repartition(shards, "c0")
                merged = self.records(shuffled, worker.Combine(layouts))
                # A job per shard, where together they could pass spark.driver.maxResultSize.
                at_once = shards * _SHARD_BYTES <= self.result_bytes // 2
                rows = merged.collect() if at_once else merged.toLocalIterator()
            return pieces.assemble((row[1] for row in rows), layouts.open(), shards)

    @abstractmethod
    def titled(self, title: str) -> contextlib.AbstractContextManager[None]:
        """Surrounds a job of sparkflow's own, to name it and to cancel it on Ctrl-C."""

    @contextlib.contextmanager
    def job(self, title: str) -> Iterator[None]:
        """Surrounds a job of sparkflow's own. An error from its tasks is raised as itself."""
        try:
            with self.titled(f"sparkflow {title}"), showing(f"sparkflow {title}", self.progress):
                yield
        except Exception as error:
            if (own := recognise(str(error))) is None:
                raise
            raise own from None

    def apply(self, frame: Any, body: Body, schema: Any, name: str) -> Any:
        """`mapInArrow`, for a frame whose columns have wire names and types."""
        return frame.mapInArrow(worker.entry(self.site(), body, name), schema)

    def site(self) -> worker.Site:
        """What a task that is made now has to know of the driver."""
        return worker.Site(self.token, self.settings, self.leases.expiry(), cached.epochs())

    def records(self, frame: Any, body: Body, labels: tuple[int, ...] | None = None) -> Any:
        """The frame of the records that `body` yields."""
        return self.apply(frame, worker.Recorded(body, labels), wire.RECORDS, "sparkflow")
