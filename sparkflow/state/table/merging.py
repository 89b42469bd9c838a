"""Merging the changes that tasks made to a table."""

from __future__ import annotations

from sparkflow.state.protocols import MERGED, REMOVED
from sparkflow.state.table.cells import Rows
from sparkflow.state.table.writing import WritableTable


class TableMerger:
    """Merges changes in an overlay on an empty table. A single set of changes is not indexed."""

    def __init__(self, empty: WritableTable) -> None:
        self._table = empty
        self._only: Rows | None = None

    def add(self, changes: Rows) -> None:
        if self._only is None and not len(self._table.index):
            self._only = changes
            return
        if self._only is not None:
            self._merge(self._only)
            self._only = None
        self._merge(changes)

    def _merge(self, changes: Rows) -> None:
        table, cells = self._table, self._table.cells
        entries = table.entries_for(changes.as_keys())
        if changes.stamps is not None:
            later = changes.stamps >= table.store.arrays["stamp"].take(entries)
            cells.put(entries[later], changes.where(later))
            table.tidy()
            return
        valued = changes.marks & MERGED != 0
        rows = changes.where(valued)
        if len(rows):
            cells.merge(entries[valued], rows.values, table.layout.what)
            for total, extra in zip(cells.extras(), rows.extras, strict=True):
                total[entries[valued]] += extra
        if (changes.marks & REMOVED).any():
            cells.mark(entries, cells.marks.take(entries) | changes.marks)

    def result(self) -> Rows | None:
        rows = self._table.rows() if self._only is None else self._only
        return rows if len(rows) else None
