"""Where a task runs, and the shapes of the code that runs there."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any

import pyarrow as pa

from sparkflow.files.cache.folder import Folder


@dataclass
class Lasting:
    """What a task remembers from one run of a map to the next, as between an update's pieces."""

    budgets: dict[int, Any] = field(default_factory=dict)  # of errors, by the map's number
    bad_rows_wrote: bool = False  # whether the writes of a block with marked rows have counted


@dataclass(frozen=True)
class TaskSite:
    """Where a task runs. `index` is its place in the stage, which need not be its partition."""

    folder: Folder
    stage: int
    index: int
    property: Callable[[str], str | None]
    lasting: Lasting = field(default_factory=Lasting)


Batches = Iterable[pa.RecordBatch]
Records = Iterator[tuple[int, bytes]]  # (shard, payload) pairs
Body = Callable[[Iterable[Any], TaskSite], Iterator[Any]]
ExecutorWork = Callable[[TaskSite], Records]  # what a visit runs on each executor
