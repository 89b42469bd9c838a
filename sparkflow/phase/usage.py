"""The errand behind `Session.stats`."""

from __future__ import annotations

from collections.abc import Iterator

from sparkflow.cache import tally
from sparkflow.cache.folder import entries, size_of
from sparkflow.phase import pieces
from sparkflow.phase.partials import fresh_id
from sparkflow.phase.replica import Place
from sparkflow.resources import cached


def report(place: Place) -> Iterator[tuple[int, bytes]]:
    """Yield an executor's name with the bytes in its cache, and its loaders' hits and builds."""
    folder = place.folder
    figures = {"bytes": sum(map(size_of, entries(folder.top)))} | tally.add(
        folder, cached.take_counts()
    )
    return pieces.cut(fresh_id(), (folder.executor, figures), {}, {}, 1)
