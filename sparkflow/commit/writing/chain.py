"""Maps that run one after another in a writing task, so that their rows never leave the worker."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace

import pyarrow as pa

from sparkflow.arrays.columns.batches import sliced, wire_name
from sparkflow.commit.map_task import Finished, MapTask
from sparkflow.tasks.functions.binding import Bound
from sparkflow.tasks.functions.site import Batches, TaskSite


@dataclass(frozen=True)
class Link:
    """One map. `types` has, by place, those in which the JVM would pass its new columns on."""

    task: MapTask
    types: Mapping[int, pa.DataType]
    sieve: Callable[[pa.RecordBatch], pa.RecordBatch] | None = None  # a `where` after it

    def rebound(self, bound: Bound) -> Link:
        """The same map, with other snapshots or seeds."""
        return replace(self, task=replace(self.task, bound=bound))

    def passed_on(self, batch: pa.RecordBatch) -> pa.RecordBatch:
        """Those of a batch of its rows that pass, with the times in the session's zone."""
        for place, kind in self.types.items():
            if (column := batch.column(place)).type != kind:
                batch = batch.set_column(place, wire_name(place), column.cast(kind))
        return batch if self.sieve is None else self.sieve(batch)


@dataclass(frozen=True)
class Chain:
    """Each map after the first gets at most `block` rows at a time, as it would from the JVM."""

    links: tuple[Link, ...] = ()
    block: int = 0

    def salted(self, salt: str) -> Chain:
        """The same maps, which draw other random numbers for each salt."""
        bounds = (link.task.bound for link in self.links)
        salted = (replace(b, seeds=replace(b.seeds, salt=f"{b.seeds.salt} {salt}")) for b in bounds)
        return replace(self, links=tuple(map(Link.rebound, self.links, salted)))

    def run(
        self, batches: Batches, site: TaskSite, finished: Finished, stack: contextlib.ExitStack
    ) -> Batches:
        """The last map's rows. Each calls `finished` after its own, and ends with the `stack`."""
        for number, link in enumerate(self.links):
            if number:
                batches = (part for batch in batches for part in sliced(batch, self.block))
            mapped = link.task.through(batches, site, finished)
            batches = map(link.passed_on, stack.enter_context(contextlib.closing(mapped)))
        return batches
