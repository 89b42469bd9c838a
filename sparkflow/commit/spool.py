"""Large changes on the driver, kept in a temporary file and read a shard at a time."""

from __future__ import annotations

import io
import tempfile
import weakref
from collections.abc import Iterator
from typing import Any

from sparkflow.errors import CacheError
from sparkflow.files.cache.packing import Packed, unpack
from sparkflow.state.protocols import Layout
from sparkflow.tasks.functions.faults import guarded

_MEMORY_BYTES = 32 * 2**20


class Spool:
    """Changes by shard. Sums of float32 are kept as float64, so they can be twice their table.

    They stay in memory if they are small, or without `on_disk`. The file has no name, and goes
    with this object.
    """

    def __init__(self, layout: Layout, shards: int, *, on_disk: bool) -> None:
        self._layout = layout
        self._file = tempfile.SpooledTemporaryFile(_MEMORY_BYTES if on_disk else 0)  # noqa: SIM115
        self._spans: list[list[tuple[int, int]]] = [[] for _ in range(shards)]
        self._rows = 0
        self.files: list[str] = []  # see `pieces.files`
        weakref.finalize(self, self._file.close)

    def __len__(self) -> int:
        """How many rows were added, which is at least the number of keys."""
        return self._rows

    def put(self, shard: int, rows: Any) -> None:
        """Add changes whose keys all belong to one shard."""
        packed = Packed(rows)
        try:
            start = self._file.seek(0, io.SEEK_END)
            packed.write(self._file)
            self._file.flush()
        except OSError as error:
            raise CacheError(
                f"the changes to {self._layout.what} cannot be kept in {tempfile.gettempdir()} on "
                f"the driver: {error}; make room there, or set TMPDIR before Python starts"
            ) from error
        self._spans[shard].append((start, packed.size))
        self._rows += len(rows)
        self.files += getattr(rows, "files", ())

    def add(self, changes: Any) -> None:
        """Add changes to any keys, or those of another spool."""
        for rows in changes if isinstance(changes, Spool) else [changes]:
            for shard, piece in enumerate(self._layout.split(rows, len(self._spans))):
                if piece is not None:
                    self.put(shard, piece)

    def __iter__(self) -> Iterator[Any]:
        """Each shard's changes, merged."""
        for spans in self._spans:
            merger = self._layout.merger()
            for start, size in spans:
                self._file.seek(start)
                guarded(merger.add, unpack(self._file.read(size)))
            if (rows := merger.result()) is not None:
                yield rows
