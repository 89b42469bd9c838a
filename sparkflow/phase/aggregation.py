"""The task bodies of `aggregate`: combine before the shuffle, and merge after it.

Between them travels a *partial* row: the keys, then for each output its value and its number of
rows, then the row's place in the input, by which "last" is decided.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from sparkflow.cache.packing import pack
from sparkflow.columns import decode, infer
from sparkflow.columns.encode import block_to_arrow, check_nulls, rows_to_arrow, spread
from sparkflow.columns.types import is_number, is_vector, list_of
from sparkflow.errors import BadValueError, CastError
from sparkflow.phase.folding import BlocksFold, Merges
from sparkflow.phase.grouping import groups, normal_key, reordered
from sparkflow.phase.inputs import Inputs, batch_of, guarded, in_blocks, joined
from sparkflow.phase.replica import Bound, Call, Mode, Place
from sparkflow.values.casting import NUMERIC, Array, exact, is_list, list_lengths, whole
from sparkflow.values.rules import Rule

CHUNK_BYTES = 32 * 2**20  # rows gathered before they are grouped
HELD_BYTES = 32 * 2**20  # partial rows held before they are spilled into the shuffle


def working_type(kind: Any, rule: str) -> Any:
    """The type in which a column is summed or averaged."""
    if rule not in ("sum", "mean"):
        return kind
    if is_list(kind):
        return list_of(working_type(kind.value_type, rule))
    if pa.types.is_decimal(kind):
        return pa.decimal128(38, kind.scale) if rule == "sum" else pa.float64()
    if not is_number(kind):
        return kind
    return pa.float64() if rule == "mean" or pa.types.is_floating(kind) else pa.int64()


@dataclass(frozen=True)
class Aggregation:
    """One `aggregate`. The input batch has `keys` key columns first.

    Without a `fold`, output n is input n merged by its rule, and no Python runs per group.
    """

    bound: Bound
    inputs: Inputs
    keys: int
    fold: BlocksFold | None
    carried: tuple[Any, ...] = ()  # Arrow fields: the outputs, as partial rows hold them
    outputs: tuple[Any, ...] = ()

    def before(self, batches: Iterable[Any], place: Place) -> Iterator[Any]:
        """Yield a partition's partial rows, each key once unless memory runs short."""
        held: list[Any] = []
        with self.bound.open(place, Mode.READ) as call:
            for number, chunk in enumerate(_chunks(batches)):
                held.append(self._partial(call, chunk, place.index << 32 | number))
                if sum(part.nbytes for part in held) > HELD_BYTES:
                    held = [self._merge(call, joined(held))]
                    if held[0].nbytes > HELD_BYTES // 2:
                        yield held.pop()
            if held:
                yield self._merge(call, joined(held)) if len(held) > 1 else held[0]

    def after(self, batches: Iterable[Any], place: Place) -> Iterator[Any]:
        """Yield the results, from partial rows that come sorted by key and place."""
        last = None
        with self.bound.open(place, Mode.READ) as call:
            for batch in in_blocks(batches, None):
                merged = self._merge(call, batch if last is None else joined([last, batch]))
                last = merged.slice(merged.num_rows - 1)  # its key may go on in the next batch
                if merged.num_rows > 1:
                    yield self._finish(call, merged.slice(0, merged.num_rows - 1))
            if last is not None:
                yield self._finish(call, last)

    def sample(self, batches: Iterable[Any], place: Place) -> Iterator[tuple[int, bytes]]:
        """Yield the types of the function's outputs."""
        for chunk in _chunks(batches):
            with self.bound.open(place, Mode.READ) as call:
                states = self._states(call, self._grouped(chunk), means=False)
            names = dict.fromkeys(name for state in states for name in state)
            values = {n: [_cell(s.get(n, (None,))[0]) for s in states] for n in names}
            yield 0, pack({name: infer.rows_type(values[name], name) for name in names} or None)

    def _grouped(self, batch: Any) -> tuple[Any, Array]:
        keys = [normal_key(column) for column in batch.columns[: self.keys]]
        order, starts = groups(keys)
        batch = batch_of(keys + batch.columns[self.keys :])
        if (np.diff(order) > 0).all():
            return batch, starts
        return batch_of([reordered(column, order) for column in batch.columns]), starts

    def _states(self, call: Call, grouped: tuple[Any, Array], *, means: bool = True) -> list[Any]:
        """What the function makes of each group's usable rows."""
        assert self.fold is not None
        batch, starts = grouped
        ends = np.append(starts[1:], batch.num_rows)
        if (usable := self.inputs.usable(batch)) is not None:
            before = np.concatenate([[0], np.cumsum(usable)])
            batch, starts, ends = batch.filter(pa.array(usable)), before[starts], before[ends]
        blocks = self._blocks(batch)
        states: list[Any] = []
        with call.running():
            for start, end in zip(starts.tolist(), ends.tolist(), strict=True):
                if start == end:
                    states.append({})
                    continue
                cut = (
                    self.inputs.blocks(batch[start:end])
                    if blocks is None
                    else [b[start:end] for b in blocks]
                )
                states.append(self.fold.state(call, cut, end - start if means else 1))
        return states

    def _blocks(self, batch: Any) -> list[Any] | None:
        try:
            return self.inputs.blocks(batch)
        except BadValueError:
            return None  # ragged or too large as a whole; each group may yet make a block

    def _partial(self, call: Call, chunk: Any, place: int) -> Any:
        batch, starts = self._grouped(chunk)
        keys = [column.take(starts) for column in batch.columns[: self.keys]]
        if self.fold is not None:
            cells = self._from_states(call, self._states(call, (batch, starts)))
        else:
            cells = []
            for item, field in zip(self.inputs.parameters, self.carried, strict=True):
                rule = call.function[1].of(field.name)
                column, usable = whole(batch.column(item.column)), self._usable(batch, item)
                cells += _fold(rule, column, usable.astype(np.int64), starts, field, item.shape)
        return batch_of([*keys, *cells, pa.array(np.full(len(starts), place))])

    def _usable(self, batch: Any, item: Any) -> Array:
        """Under a rule, each column leaves out its own nulls, as SQL's aggregates do."""
        usable = Inputs((item,), "raise" if self.inputs.nulls == "raise" else "skip").usable(batch)
        return np.ones(batch.num_rows, bool) if usable is None else usable

    def _from_states(self, call: Call, states: list[Any]) -> list[Any]:
        what, names = call.function[1].what, [field.name for field in self.carried]
        if extra := {name for state in states for name in state} - set(names):
            raise BadValueError(f"{what} returned {sorted(extra)}, but its outputs are {names}")
        cells = []
        for field in self.carried:
            pairs = [state.get(field.name, (None, 0)) for state in states]
            values = [_cell(value) for value, _ in pairs]
            cells.append(_declared(rows_to_arrow, values, field, what))
            cells.append(pa.array([rows for _, rows in pairs], pa.int64()))
        return cells

    def _merge(self, call: Call, partials: Any) -> Any:
        batch, starts = self._grouped(partials)
        if len(starts) == batch.num_rows:
            return batch
        merges: Merges = call.function[1]
        columns = batch.columns[self.keys : -1]
        if any(merges.of(field.name).name == "again" for field in self.carried):
            cells = self._from_states(call, self._again(call, columns, starts))
        else:
            cells = []
            for place, field in enumerate(self.carried):
                values, rows = columns[2 * place], columns[2 * place + 1].to_numpy()
                with call.running():
                    cells += _fold(merges.of(field.name), values, rows, starts, field)
        ends = np.append(starts[1:], batch.num_rows) - 1
        return batch_of(
            [
                *(c.take(starts) for c in batch.columns[: self.keys]),
                *cells,
                batch.columns[-1].take(ends),
            ]
        )

    def _again(self, call: Call, columns: list[Any], starts: Array) -> list[Any]:
        assert self.fold is not None
        cells = {
            field.name: list(
                zip(
                    decode.to_rows(columns[2 * n], field.name),
                    columns[2 * n + 1].to_pylist(),
                    strict=True,
                )
            )
            for n, field in enumerate(self.carried)
        }
        states = []
        with call.running():
            for start, end in zip(starts, np.append(starts[1:], len(columns[0])), strict=True):
                total: Any = None
                for row in range(start, end):
                    state = {name: _state(*column[row]) for name, column in cells.items()}
                    total = state if total is None else self.fold.merge(call, total, state)
                states.append(total)
        return states

    def _finish(self, call: Call, partials: Any) -> Any:
        merges: Merges = call.function[1]
        columns = partials.columns[: self.keys]
        for place, field in enumerate(self.outputs):
            values, rows = partials.columns[self.keys + 2 * place : self.keys + 2 * place + 2]
            if merges.of(field.name).name == "mean":
                values = _divided(values, rows.to_numpy())
            columns.append(_declared(block_to_arrow, values, field, merges.what))
        return batch_of(columns)


def _chunks(batches: Iterable[Any]) -> Iterator[Any]:
    held, size = [], 0
    for batch in in_blocks(batches, None):
        held.append(batch)
        size += batch.nbytes + 32 * batch.num_rows  # and what grouping takes for each row
        if size >= CHUNK_BYTES:
            yield joined(held)
            held, size = [], 0
    if held:
        yield joined(held)


def _cell(value: Array | None) -> Any:
    return None if value is None else value[()]


def _state(value: Any, rows: int) -> tuple[Array | None, int]:
    if value is None or isinstance(value, np.ndarray | int | float):
        return (None if value is None else np.asarray(value)), rows
    return decode.objects([value]).reshape(()), rows


def _declared(convert: Any, values: Any, field: Any, function: str) -> Any:
    what = f"output {field.name!r} of {function}"
    try:
        return check_nulls(convert(values, field.type, what), field.nullable, what)
    except CastError as error:
        raise type(error)(f"{error}; pass schema= with a type that holds it") from None


def _fold(
    rule: Rule, column: Any, rows: Array, starts: Array, field: Any, shape: decode.Shape = None
) -> list[Any]:
    """Merge each run of a column, leaving out entries of no rows. Gives the values and the rows."""
    what, totals = f"column {field.name!r}", np.add.reduceat(rows, starts)
    if not rows.all():
        before = np.concatenate([[0], np.cumsum(rows > 0)])
        column, starts = column.filter(pa.array(rows > 0)), before[starts][totals > 0]
    if not len(column):
        folded = pa.array([], field.type)
    elif rule.name == "last":
        folded = column.take(np.append(starts[1:], len(column)) - 1)
    else:
        folded = _fold_lengths(rule, column, starts, field, shape)
    folded = block_to_arrow(folded, field.type, what)
    return [folded if totals.all() else spread(folded, totals > 0), pa.array(totals)]


def _fold_lengths(rule: Rule, column: Any, starts: Array, field: Any, shape: decode.Shape) -> Any:
    """Arrays have to be of one length within a key, but not from one key to the next."""
    what = f"column {field.name!r}"
    lengths = list_lengths(column) if is_list(column.type) else np.zeros(1)
    sizes = np.diff(starts, append=len(column))
    if lengths.min() < lengths.max() and (np.repeat(lengths[starts], sizes) == lengths).all():
        parts, places = [], []
        for length in np.unique(lengths):
            own = np.flatnonzero(lengths[starts] == length)
            taken = column.filter(pa.array(lengths == length))
            folded = _fold_lengths(rule, taken, np.cumsum(sizes[own]) - sizes[own], field, shape)
            parts.append(block_to_arrow(folded, field.type, what))
            places.append(own)
        return pa.concat_arrays(parts).take(np.argsort(np.concatenate(places)))
    if pa.types.is_decimal(column.type) and pa.types.is_floating(field.type):
        column = column.cast(pa.float64(), safe=False)
    block = decode.to_block(column, what, shape)
    if rule.adds and block.dtype.kind in NUMERIC:
        whole_numbers = rule.name == "sum" and block.dtype.kind != "f"
        block = (
            block.astype(np.float64, copy=False)
            if not whole_numbers
            else exact(block, np.dtype(np.int64), what)
        )
    return guarded(rule.fold_runs, block, starts, what)


def _divided(totals: Any, rows: Array) -> Any:
    """Each row's total over its count, whatever its shape."""
    if is_vector(totals.type):
        pairs = zip(decode.to_rows(totals, "a mean"), rows, strict=True)
        return [None if total is None else total / count for total, count in pairs]
    if not is_list(totals.type):
        return pc.divide(
            totals,
            pa.array(np.maximum(rows, 1)).cast(
                pa.float64() if is_number(totals.type) else pa.int64(), safe=False
            ),
        )
    lengths = list_lengths(totals)
    items = _divided(totals.flatten(), np.repeat(rows, lengths))
    offsets = np.concatenate([[0], np.cumsum(lengths)]).astype(np.int32)
    return pa.ListArray.from_arrays(offsets, items, mask=totals.is_null())
