"""A version of a sharded table as a value: the base of the same overlay that any table has."""

from __future__ import annotations

import functools
from dataclasses import dataclass, replace
from typing import Any, NoReturn

import numpy as np

from sparkflow.arrays.arithmetic import Array
from sparkflow.arrays.keys.keys import Column, Keys
from sparkflow.arrays.keys.store import Store
from sparkflow.errors import BadValueError, StorageError
from sparkflow.files.cache import shared, tally
from sparkflow.files.cache.folder import Folder
from sparkflow.resources.sharded import caching, layers, placement, staging
from sparkflow.resources.sharded.folder import Layer, TableFolder, Version
from sparkflow.resources.sharded.runs import RUN_BYTES, Staged, joined
from sparkflow.state.combiners.base import State, put_rows, rows_of
from sparkflow.state.protocols import MERGED, Scalar
from sparkflow.state.table.cells import Rows
from sparkflow.state.table.value import TableLayout, TableValue

_MOST_MAPPED = 2**13  # files at a time, well below what Linux lets a process map


@dataclass(frozen=True, eq=False)
class ShardedLayout(TableLayout):
    """A table whose snapshot is a manifest, and whose changes are `Staged`."""

    def thaw(self, frozen: dict[str, Any]) -> ShardedValue:
        return ShardedValue(StoredTable(self, frozen["folder"], frozen["version"]), Store())

    def merger(self) -> Staged:  # type: ignore[override]
        return Staged()

    def split(self, changes: Staged, shards: int) -> list[Staged | None]:  # type: ignore[override]
        return [changes, *[None] * (shards - 1)]


class StoredTable(TableValue):
    """One version, which can only be read, and only as the base of an overlay.

    A layer is fetched when a key first needs it. It is kept with its index in the session cache,
    under its file's name, so an executor fetches it once for all its workers and all versions.
    """

    def __init__(
        self,
        layout: TableLayout,
        folder: TableFolder,
        version: Version,
        cache: Folder | None = None,
    ) -> None:
        super().__init__(layout, Store())
        self.folder, self.version, self._cache = folder, version, cache
        self.fetched = 0  # bytes
        self._mapped: dict[str, TableValue] = {}
        self._mapped_bytes = 0
        self._checked = self._tidied = False

    def require_reach(self) -> None:
        """Raise unless this process sees the table's folder."""
        self._checked = self._checked or self.folder.log.keeps(self.version)
        if not (self._checked or self.folder.log.numbers()):
            raise unreachable(self.layout.what)

    def require_version(self) -> None:
        """Raise unless the version is still there."""
        self.require_reach()
        if not self._checked:
            raise StorageError(
                f"version {self.version.number} of {self.layout.what} was vacuumed, or the table "
                "was replaced; call the verb again to read the latest version"
            )

    def _layer(self, layer: Layer) -> TableValue:
        name = layer.rows.name
        if name not in self._mapped:
            self.require_version()
            cache, what = self._cache or caching.own_cache(), f"a shard of {self.layout.what}"
            cache.require_plain_text(what)
            build = functools.partial(self._fetch, layer)
            arrays, size, built = shared.get(cache, caching.key(layer), build, what)
            if built:
                if not self._tidied:
                    caching.drop_superseded(cache, self.version)
                self._tidied = True
                self.fetched += (fetched := sum(file.bytes for file in layer.files))
                tally.add(cache, {"fetched_bytes": fetched})
            # A file that the cache has evicted takes room on the disk for as long as it is mapped.
            full = self._mapped_bytes + size > cache.settings.shared_bytes
            if full or len(self._mapped) >= _MOST_MAPPED:
                self._mapped, self._mapped_bytes = {}, 0
            self._mapped[name] = TableValue(self.layout, Store(arrays))
            self._mapped_bytes += size
        return self._mapped[name]

    def _fetch(self, layer: Layer) -> dict[str, Array]:
        table = self.layout.create()
        # A batch is cut into many small probes, whose cost is their rounds. Room makes those fewer.
        table.index.reserve(2 * len(layer))
        for rows in layers.read(self.folder, self.layout, [layer]):
            layers.put(table, rows)
        return table.freeze()

    def _find(self, keys: Keys) -> list[tuple[Array, TableValue, Array]]:
        """For each layer that has the last word on some keys: their rows, it, and their entries."""
        found, shards = [], self.version.shards
        for shard, rows in placement.by_shard(keys.columns, len(shards)):
            if keys.nulls is not None:
                rows = rows[~keys.nulls.take(rows)]
            for layer in reversed(shards[shard].layers):
                if not len(rows):
                    break
                table = self._layer(layer)
                entries = table.index.find(keys.take(rows))
                if entries.all():
                    found.append((rows, table, entries))
                    break
                hit = entries != 0
                found.append((rows[hit], table, entries[hit]))
                rows = rows[~hit]
        return found

    def _get(self, keys: Keys) -> Rows:
        parts, source, count = (
            [self.cells.read(np.zeros(1, np.intp))],
            np.zeros(len(keys), np.intp),
            1,
        )
        for rows, table, entries in self._find(keys):
            parts.append(table.cells.read(entries))
            source[rows] = np.arange(count, count := count + len(rows))
        whole = joined(parts).take(source)
        whole.marks &= MERGED
        return whole

    def get_one(self, key: int | str | bytes) -> Scalar:
        shards, given = self.version.shards, key.encode() if isinstance(key, str) else key
        for layer in reversed(shards[placement.shard_of_one(given, len(shards))].layers):
            table = self._layer(layer)
            if entry := table.index.find_one(given):
                return table.get_one(key) if table.cells.marks.item(entry) & MERGED else None
        return None

    def contains(self, keys: Keys) -> Array:
        found = np.zeros(len(keys), bool)
        for rows, table, entries in self._find(keys):
            found[rows] = table.cells.marks.take(entries) & MERGED
        return found

    def optimizer_state(self, keys: Keys) -> State:
        state = super().optimizer_state(keys)
        for rows, table, entries in self._find(keys):
            put_rows(state, rows, rows_of(table.cells.extras(), entries), self.layout.what)
        return state

    def presented(self, rows: Rows) -> tuple[list[Column], list[Column]]:
        """The keys and values of stored rows, as `export` would give them."""
        values = rows.values if self.layout.holds_values else [part.copy() for part in rows.values]
        return rows.keys, self._finish(replace(rows, values=values))

    def plain_arrays(self) -> None:
        return None

    def size(self) -> int:
        return self.version.keys

    def copy(self) -> NoReturn:
        raise BadValueError(
            f"{self.layout.what} is never held whole by one process; look its keys up, or use "
            "to_df(spark)"
        )


def version_number(value: TableValue) -> int:
    """That of the version under an overlay."""
    while not isinstance(value, StoredTable):
        assert value.base is not None
        value = value.base
    return value.version.number


def unreachable(what: str) -> StorageError:
    """The error of a task that does not see the table's folder."""
    return StorageError(
        f"an executor cannot reach the folder of {what}. It has to be on storage that the driver "
        "and all the executors share, such as a network mount, HDFS or S3, and not on a local disk"
    )


class ShardedValue(TableValue):
    """Changes on top of a version. With a `prefix` for their runs, `changes` stages them."""

    def __init__(self, stored: StoredTable, store: Store, prefix: str | None = None) -> None:
        super().__init__(stored.layout, store, stored)
        self.stored, self._prefix = stored, prefix

    def changes(self, rows: int) -> Staged | None:  # type: ignore[override]
        staged, entries = Staged(), self.cells.occupied(len(self.index))
        if self._prefix is None or not len(entries):
            return None
        if staging.is_reduced(self.stored.folder, self._prefix):
            return None
        self.stored.folder.staging.make_folder()  # which may have been deleted with its runs
        size = sum(array.nbytes for array in TableValue.freeze(self).values())
        for some in np.array_split(entries, min(size // RUN_BYTES + 1, len(entries))):
            if changes := self._published(self.rows(some), rows):
                staged.write(self.stored.folder, self._prefix, changes)
        return staged.result()

    def freeze(self) -> dict[str, Any]:
        return {"folder": self.stored.folder, "version": self.stored.version}
