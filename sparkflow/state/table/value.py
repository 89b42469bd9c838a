"""The contents of a table: an index and its cells, whole or as changes on top of another."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np

from sparkflow.arrays.arithmetic import Array, runs
from sparkflow.arrays.keys.casting import exact
from sparkflow.arrays.keys.index import mix
from sparkflow.arrays.keys.keys import Keys
from sparkflow.arrays.keys.store import Store
from sparkflow.files.datasets import Dataset, Form, Saved
from sparkflow.files.manifest import Fields
from sparkflow.state.buffers import Buffer
from sparkflow.state.combiners.mean import divided
from sparkflow.state.numeric import Numeric, NumericKeys
from sparkflow.state.optimizers import carried_over
from sparkflow.state.protocols import MERGED, REMOVED, SET, Capture, Layout, Write
from sparkflow.state.table import drafts
from sparkflow.state.table.buffers import TableBuffer
from sparkflow.state.table.cells import Rows
from sparkflow.state.table.merging import TableMerger
from sparkflow.state.table.requests import are_parsed
from sparkflow.state.table.schema import TableSchema
from sparkflow.state.table.writing import WritableTable

_IN_PLACE = 4  # changes to more than one key in this many go into a copy of the table


@dataclass(frozen=True, eq=False)
class TableLayout(TableSchema, Layout):
    """Makes, merges and splits the contents of tables with a schema."""

    spooled: ClassVar[bool] = True

    @property
    def writes(self) -> tuple[Write, ...]:
        return (
            TableValue.insert,
            TableValue.accumulate,
            TableValue.remove,
            TableValue.apply_gradient,
        )

    def create(self) -> TableValue:
        """An empty whole table."""
        return TableValue(self, Store())

    def thaw(self, frozen: dict[str, Array]) -> TableValue:
        return TableValue(self, Store(dict(frozen)))

    def merger(self) -> TableMerger:
        return TableMerger(self.create().overlay(Store()))

    def split(self, changes: Rows, shards: int) -> list[Rows | None]:
        # Low bits, because the index places by the high ones.
        mixed = mix(changes.as_keys().tags())
        owner = (mixed >> np.uint64(8) & np.uint64(2**20 - 1)).view(np.int64)
        order, starts = runs(owner % shards)
        pieces: list[Rows | None] = [None] * shards
        for rows in np.split(order, starts[1:]):
            pieces[owner[rows[0]] % shards] = changes.take(rows)
        return pieces

    def steps(self, changes: Rows | Iterable[Rows]) -> Iterator[Rows]:
        for rows in [changes] if isinstance(changes, Rows) else changes:
            yield from drafts.steps(rows)

    def buffer(self) -> Buffer:
        allowed = self.rule.permitted(self.writes)
        if TableValue.accumulate in allowed:
            return TableBuffer(self, (TableValue.accumulate,), accumulating=True)
        return self.replacing_buffer() if allowed else Buffer()

    def replacing_buffer(self) -> Buffer:
        """The buffer for `insert` and `remove`, which the driver's copy has under any rule."""
        return TableBuffer(self, (TableValue.insert, TableValue.remove), accumulating=False)

    def numeric(self, options: Mapping[str, Any]) -> Numeric | None:
        key, field = self.key_type.parts[0], self.fields[0]
        single = self.key_type.form == "single" and not self.named
        if not single or isinstance(key, type) or isinstance(field.part, type):
            return None

        def arguments(method: Write, keys: Array | None, values: Array) -> list[object]:
            assert keys is not None
            batch = Keys([keys.astype(key)], keys.shape)
            parse = self.parse_values if method is TableValue.insert else self.parse_addends
            return [batch, parse(values, batch)]

        vocabulary = "num_oov_buckets" in options
        fills = vocabulary or self.initializer is not None
        keys = NumericKeys(key, field.default, fills, options.get("empty_key"), vocabulary)
        integers = self.rule.number_range(field.part)
        return Numeric(field.part, field.shape, integers, TableValue.plain_arrays, arguments, keys)

    def rounds_totals(self) -> bool:
        return self.rule.rounds_totals(np.dtype(self.fields[0].part))

    def changes_form(self) -> Fields:
        return {"shape": list(self.fields[0].shape)}

    def _stored_columns(self) -> dict[str, Form]:
        """The keys and the rule's state. Tasks take no steps, so the optimizer's is left out."""
        (field,), rule = self.fields, self.rule
        state = rule.columns(rule.working_dtype(np.dtype(field.part)), field.shape)
        keys = {f"key_{n}": (part, ()) for n, part in enumerate(self.key_type.parts)}
        return {**keys, "value_0": state.pop("value"), **state}

    def capture_changes(self, changes: Rows) -> Capture:
        if (changes.marks != MERGED).any() or any(extra.any() for extra in changes.extras):
            return super().capture_changes(changes)  # which refuses a removal or a step
        columns, forms = [*changes.keys, *changes.values], self._stored_columns()
        rows = Dataset(forms, len(changes), changes.nbytes, lambda a, b: [c[a:b] for c in columns])
        return {}, {"rows": rows}

    def read_changes(self, saved: Saved) -> Rows:
        forms, width = self._stored_columns(), len(self.key_type.parts)
        if not (count := saved.rows("rows", forms)):
            raise ValueError(f"{saved} have no rows")
        (columns,) = saved.batches("rows", forms)
        state = list(map(np.asarray, columns[width:]))
        self.rule.check_published(state, str(saved))
        extras = [np.zeros((count, *s), dtype) for dtype, s in self.extras(changes=True).values()]
        return Rows(columns[:width], state, np.full(count, MERGED, np.uint8), None, extras)

    @property
    def served_reads(self) -> tuple[Callable[..., Any], ...]:
        t = TableValue
        return t.get, t.get_one, t.contains, t.size, t.num_buckets, t.export

    def accepts(self, method: Callable[..., Any], arguments: Sequence[Any]) -> bool:
        return are_parsed(self, method.__name__, arguments)


class TableValue(WritableTable):
    """A hash table in flat arrays. A write that raises stores nothing. Not thread-safe."""

    layout: TableLayout
    base: TableValue | None

    def _emptied(self) -> TableValue:
        return TableValue(self.layout, Store(), self.base)

    def overlay(self, store: Store) -> TableValue:
        return TableValue(self.layout, store, self)

    def changes(self, rows: int) -> Rows | None:
        return self._published(self.rows(), rows)

    def _published(self, changes: Rows, rows: int) -> Rows | None:
        """Some of this overlay's rows, as they merge with those of other overlays."""
        rule, assigned = self.layout.rule, np.flatnonzero(changes.marks == SET)

        def old() -> Array:
            return self._beneath(changes.as_keys().take(assigned))

        if len(assigned) and rule.subtract_old(changes.values, assigned, old, self.layout.what):
            changes.marks[assigned] = MERGED
        changes.values = rule.publish_keys(changes.values, rows, changes.extras)
        return changes if len(changes) else None

    def _beneath(self, keys: Keys) -> Array:
        """The numbers that the base has for some keys, or those from which it would start them."""
        assert self.base is not None
        (values,), found = self.base.get(keys)
        new = keys.take(np.flatnonzero(~found))
        values[~found] = self.layout.initial(new) if self.layout.initializer else 0
        return np.asarray(values)

    def absorb(self, changes: Rows) -> None:
        received = self.layout.rule.receive_keys(changes.values, changes.extras)
        changes = Rows(changes.keys, received, changes.marks, changes.stamps, changes.extras)
        if (changes.marks & REMOVED).any():
            self.remove(changes.where(changes.marks & REMOVED != 0).as_keys())
        for mark in (MERGED, SET):
            rows = changes.where(changes.marks == mark)
            if len(rows) and mark == MERGED:
                with self._starting(rows.as_keys()) as entries:
                    self.cells.merge(entries, rows.values, self.layout.what)
            elif len(rows):
                values = rows.values[0]
                if isinstance(values, np.ndarray):
                    values = exact(values, self.store.arrays["value0"].dtype, self.layout.what)
                self._put(rows.as_keys(), Rows([], [values, *rows.values[1:]], rows.marks & MERGED))
        if parts := len(self.layout.optimizer._parts if self.layout.optimizer else ()):
            rows = changes.where(changes.extras[parts] > 0)
            state = [divided(total, rows.extras[parts]) for total in rows.extras[:parts]]
            self._keep_state(rows.as_keys(), state)

    def copy(self) -> TableValue:
        if self.base is None:
            return self.layout.thaw({name: array.copy() for name, array in self.freeze().items()})
        whole = self.base.copy()
        whole.absorb(self.rows())
        return whole

    def freeze(self) -> dict[str, Array]:
        return self.store.arrays | self.index.used() | self.cells.used(len(self.index))

    def successor(
        self, changes: Sequence[Any], is_lent: Callable[[], bool]
    ) -> tuple[TableValue, Callable[[], None]]:
        count = sum(map(len, changes))
        if count * _IN_PLACE > len(self.index) or is_lent():
            return self._copy_with_room(count), lambda: None
        steps = (rows for part in changes for rows in self.layout.steps(part))
        arrays, undo = drafts.in_place(self.layout, self.store.arrays, self.index, steps)
        return self.layout.thaw(arrays), undo

    def _copy_with_room(self, rows: int) -> TableValue:
        """A copy that takes `rows` more keys without moving its values, and so holding them twice.

        Room that is never written takes no memory.
        """
        shared = self.freeze()
        draft = self.layout.thaw(shared)
        draft.cells.reserve(len(self.index) + rows)
        own = draft.store.arrays
        own.update({name: array.copy() for name, array in shared.items() if own[name] is array})
        draft.index.reserve(rows)
        return draft

    def under(self, layout: TableLayout) -> TableValue:
        arrays = carried_over(self.store.arrays, self.layout.optimizer, layout.optimizer)
        for name, (dtype, shape) in layout.extras(changes=False).items():
            if name not in arrays:
                arrays[name] = np.zeros((len(arrays["mark"]), *shape), dtype)
        return layout.thaw(arrays)
