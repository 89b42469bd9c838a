"""What the jobs that `reduce` runs for one phase have in common, whatever the phase's input is."""

from __future__ import annotations

import functools
import os
from collections.abc import Callable, Iterable
from pathlib import Path

from sparkflow.commit.cluster import Cluster
from sparkflow.commit.errands import Errand
from sparkflow.commit.map_task import OWN, REPAIRED, MapTask, repaired_text
from sparkflow.commit.partials import FetchPartials, Found, merged
from sparkflow.commit.pieces import Fetched
from sparkflow.commit.receipts import Receipt
from sparkflow.state.copies.access import ShippedData
from sparkflow.state.copies.driver import DriverCopy


class Jobs:
    """It sizes the changes and fetches the partials, for one attempt to collect them.

    `done` gives, by phase, the partitions that have made their writes to shared state.
    """

    def __init__(
        self,
        cluster: Cluster,
        task: MapTask,
        resources: Iterable[DriverCopy],
        done: Callable[[], dict[int, Iterable[int] | None]],
    ) -> None:
        self.cluster, self.task, self._done = cluster, task, done
        self.written = [resource for resource in resources if resource.spec.written]
        self.layouts = {resource.spec.id: resource.spec.layout for resource in self.written}
        self.fetched_bytes = 0

    @functools.cached_property
    def shipped_layouts(self) -> ShippedData:
        """The layouts, for the tasks that merge changes."""
        return self.cluster.shipper.declaration(self.layouts, "a merge function")

    @functools.cached_property
    def dense_bytes(self) -> int:
        """The size of the resources whose changes do not grow when they are merged."""
        return sum(each.nbytes for each in self.written if each.spec.layout.fixed_size)

    def merged_size(self, sizes: list[int]) -> int:
        """At most how large the merge of partials is: variables overlap, but tables may not."""
        grows = not all(layout.fixed_size for layout in self.layouts.values())
        rest = sum(max(size - self.dense_bytes, 0) for size in sizes) if grows else 0
        return max(max(sizes, default=0), min(self.dense_bytes, sum(sizes)) + rest)

    def properties(self) -> dict[str, str]:
        """The local properties of a job that starts now, and runs some partitions again."""
        done = self._done()
        return {OWN: "true"} | ({REPAIRED: repaired_text(done)} if done else {})

    def ask_for_partials(self, wanted: list[Receipt], attempt: int) -> Fetched:
        """See `Fetcher.ask_for_partials`."""
        calls: dict[str, set[int]] = {}
        for receipt in wanted:
            assert receipt.call is not None
            calls.setdefault(receipt.executor, set()).add(receipt.call)
        sizes = [receipt.size for receipt in wanted]
        self.fetched_bytes, size = max(self.fetched_bytes, sum(sizes)), self.merged_size(sizes)
        if self.cluster.reads_partials(size) and os.path.isdir(wanted[0].area):
            found, changes = merged(Path(wanted[0].area), calls[wanted[0].executor], self.layouts)
            return Fetched([Found(wanted[0].executor, found)], changes, executors=1)
        assert self.task.phase is not None
        shards, layouts = self.cluster.shards(size, len(calls)), self.shipped_layouts
        work = FetchPartials(self.task.phase, self.cluster.shipper.ship(calls), layouts, shards)
        return self.cluster.visit(work, layouts, shards, attempt, "reduce: fetch state")

    def fetch(self, errand: Errand) -> None:
        """See `Cluster.fetch`."""
        self.cluster.fetch(errand)
