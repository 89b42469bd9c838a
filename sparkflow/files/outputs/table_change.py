"""What one write does to a Delta table: the files that it adds and removes.

A table has to have its files before the commit that lists them, and another program's vacuum
deletes old files that no commit lists. So a file is copied into place with a new time, and the
staged one stays until the commit is over.
"""

from __future__ import annotations

import functools
import time
from collections.abc import Callable, Mapping

from sparkflow.errors import StorageError
from sparkflow.files import turns
from sparkflow.files.datasets import REQUESTS, in_order
from sparkflow.files.delta import adding
from sparkflow.files.delta.library import deltalake
from sparkflow.files.delta.snapshot import Snapshot, digest
from sparkflow.files.delta.statistics import statistics
from sparkflow.files.delta.table import Actions, Table, following
from sparkflow.files.manifest import blaming
from sparkflow.files.outputs import names
from sparkflow.files.outputs.contents import Dataset
from sparkflow.files.outputs.data_file import DataFile
from sparkflow.files.stores.locating import Location
from sparkflow.files.versions import discard

_AHEAD = 60_000  # milliseconds. So even a vacuum that keeps no history spares a new local file


class Change:
    """Gives the version `base` of a table the files of a dataset. With `keeps`, the old ones stay.

    `new` has the folder in which each new file is staged. It raises if the table forbids their
    rows. If it `is_blind`, it can follow any other program's change to the rows.
    """

    def __init__(
        self,
        table: Table,
        base: Snapshot | None,
        dataset: Dataset,
        new: Mapping[DataFile, Location],
        *,
        keeps: bool,
        is_blind: bool,
    ) -> None:
        self._table, self._place, self._base, self._dataset = table, table.place, base, dataset
        self._sent = -1  # the version that was last asked for
        self._staged = {file: folder / names.staged_name(file.name) for file, folder in new.items()}
        self._is_blind = is_blind
        old, wanted = base.files if base else [], {file.path for file in dataset.files}
        self.removed = [] if keeps else [file for file in old if file.path not in wanted]
        self._replaces = not keeps and len(self.removed) == len(old)
        self._added = list(in_order((functools.partial(self._add, f) for f in new), REQUESTS))

    def _add(self, file: DataFile) -> tuple[DataFile, dict[str, str | None], str]:
        from pyarrow.parquet import ParquetFile

        place, schema = self._staged[file], self._dataset.schema
        values = adding.partition_values(file.folder, schema)
        with place.opened() as opened:
            with blaming(place):
                read = ParquetFile(opened)
            adding.require_filled(read, schema)
            return file, values, statistics(read, self._base.terms if self._base else None)

    @property
    def digest(self) -> str:
        """That of the table afterwards."""
        paths = dict(self._base.paths) if self._base else {}
        for file in self.removed:
            paths.pop(file.path, None)
        return digest(paths | {file.path: 0 for file in self._staged})

    def make(self, mark: int) -> bool:
        """Place the files and commit, for as long as others' commits allow. True if it has."""
        self._time = time.time_ns() // 10**6 + _AHEAD * (not self._place.is_remote)
        self._each(self._copy)
        for folder in ("", *names.folders_of(file.path for file in self._staged)):
            (self._place / folder).sync()
        snapshot = self._table.refresh()
        for _ in range(turns.TRIES):
            if not self._fits(snapshot):
                break
            if snapshot is not self._base:
                self.mend()
            self._sent = following(snapshot)
            try:
                self._table.commit(self._actions(), mark)
            except StorageError:
                if self.may_arrive(snapshot := self._table.refresh()):
                    raise
            else:
                return True
        return False

    def _fits(self, snapshot: Snapshot | None) -> bool:
        if snapshot is None or self._base is None:
            return snapshot is self._base
        if (snapshot.mark, snapshot.terms) != (self._base.mark, self._base.terms):
            return False
        return self._is_blind or snapshot.digest == self._base.digest

    def _actions(self) -> Actions:
        kinds, now = deltalake().transaction, time.time_ns() // 10**6
        files = [
            kinds.AddAction(file.path, file.bytes, values, self._time, True, measured)
            for file, values, measured in self._added
        ]
        if not self._replaces:
            files += [kinds.RemoveAction(file.path, True, now, file.bytes) for file in self.removed]
        return Actions(self._dataset.schema, self._dataset.partition_by, files, self._replaces)

    def may_arrive(self, latest: Snapshot | None) -> bool:
        """Whether the version that was asked for is still free."""
        return self._sent >= following(latest)

    def mend(self) -> None:
        """Put back the new files that a vacuum has deleted."""

        def mended(file: DataFile) -> None:
            if (self._place / file.path).size() is None:
                self._copy(file)

        self._each(mended)

    def withdraw(self) -> None:
        """Delete the new files from the table's folder."""
        discard(self._place / file.path for file in self._staged)

    def _copy(self, file: DataFile) -> None:
        self._staged[file].copy(self._place / file.path, self._time)

    def _each(self, do: Callable[[DataFile], None]) -> None:
        list(in_order((functools.partial(do, file) for file in self._staged), REQUESTS))
