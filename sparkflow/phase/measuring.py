"""The task body of `analyze`."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from typing import Any

from sparkflow.cache.packing import pack
from sparkflow.columns import shapes
from sparkflow.phase.replica import Place


def measure(batches: Iterable[Any], place: Place) -> Iterator[tuple[int, bytes]]:
    """Yield the shape of each column of a partition."""
    seen = None
    for batch in batches:
        found = list(map(shapes.find, batch.columns))
        seen = found if seen is None else list(map(shapes.merge, seen, found))
    if seen is not None:
        yield 0, pack(seen)
