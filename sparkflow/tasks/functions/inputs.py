"""Turning a task's Arrow batches into a function's arguments."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Literal, TypeAlias, TypeVar

import numpy as np
import pyarrow as pa

from sparkflow.arrays.arithmetic import Array
from sparkflow.arrays.columns import decode
from sparkflow.arrays.keys.casting import whole
from sparkflow.errors import BadValueError
from sparkflow.tasks.functions import failed_row
from sparkflow.tasks.functions.faults import guarded

if TYPE_CHECKING:
    from scipy.sparse import csr_array

Nulls: TypeAlias = Literal["raise", "skip", "mask"]
InputForm: TypeAlias = Literal["numpy", "arrow", "sparse"]
Block: TypeAlias = "Array | pa.Array | csr_array"  # by the input's form
_R = TypeVar("_R")


@dataclass(frozen=True)
class Input:
    """One parameter, and the column of the batch that feeds it."""

    keyword: str | None  # None where it is passed by position
    column: int
    name: str
    form: InputForm = "numpy"
    shape: tuple[int, ...] | None = None
    parameter: str = ""

    @property
    def what(self) -> str:
        return f"column {self.name!r}"


@dataclass(frozen=True)
class Inputs:
    """All of a function's parameters, those passed by position first."""

    parameters: tuple[Input, ...]
    nulls: Nulls = "raise"

    def usable(self, batch: pa.RecordBatch) -> Array | None:
        """Which rows a block function gets; None for all. Raises for a null that is not allowed."""
        dropped = None
        for item in self.parameters:
            if item.form == "arrow" or (self.nulls == "mask" and item.form == "numpy"):
                continue
            rows = decode.null_rows(batch.column(item.column))
            if rows is None:
                continue
            if self.nulls != "skip":
                raise BadValueError(
                    f"{item.what} has nulls; pass nulls='skip' to leave those rows out, or "
                    + ("nulls='mask' to get masked arrays" if item.form == "numpy" else "fill them")
                )
            dropped = rows if dropped is None else dropped | rows
        return None if dropped is None else ~dropped

    def taken(self, batch: pa.RecordBatch) -> tuple[pa.RecordBatch, Array | None]:
        """The usable rows of a batch, and which those are."""
        usable = self.usable(batch)
        return batch if usable is None else batch.filter(pa.array(usable)), usable

    def blocks(self, batch: pa.RecordBatch) -> list[Block]:
        """The arguments for a block of usable rows."""
        return [self._block(whole(batch.column(item.column)), item) for item in self.parameters]

    def by_run(self, batch: pa.RecordBatch, starts: Array) -> Iterator[tuple[list[Block], int]]:
        """The arguments for the usable rows of each run, and how many those are."""
        bounds = np.append(starts, batch.num_rows)
        batch, usable = self.taken(batch)
        if usable is not None:
            bounds = np.concatenate([[0], np.cumsum(usable)])[bounds]
        try:
            blocks = self.blocks(batch)
        except BadValueError:  # ragged or too large as a whole; each run may yet make a block
            blocks = None
        for start, end in itertools.pairwise(bounds.tolist()):
            if start == end:
                yield [], 0
            elif blocks is None:
                yield self.blocks(batch[start:end]), end - start
            else:
                yield [block[start:end] for block in blocks], end - start

    def _block(self, column: pa.Array, item: Input) -> Block:
        if item.form == "numpy":
            return decode.to_block(column, item.what, item.shape, masked=self.nulls == "mask")
        return column if item.form == "arrow" else decode.to_sparse(column, item.what)

    def rows(self, batch: pa.RecordBatch) -> list[Iterable[Any]]:
        """For each parameter, its argument in every row."""
        return [_rows(whole(batch.column(item.column)), item) for item in self.parameters]

    def positional(self, function: Callable[..., _R]) -> Callable[..., _R]:
        """The function, taking all its arguments by position."""
        keywords = [item.keyword for item in self.parameters if item.keyword is not None]
        if not keywords:
            return function
        lead = len(self.parameters) - len(keywords)
        return lambda *row: function(*row[:lead], **dict(zip(keywords, row[lead:], strict=True)))

    def call_block(self, function: Callable[..., _R], arguments: list[Block]) -> _R:
        """Call the function once."""
        return guarded(self.positional(function), *arguments)

    def arguments(self, batch: pa.RecordBatch) -> Iterator[Any]:
        """Each row's argument if there is one parameter, and else a tuple of them."""
        columns = self.rows(batch)
        if not columns:
            return itertools.repeat((), batch.num_rows)
        return iter(columns[0]) if len(columns) == 1 else zip(*columns, strict=True)

    def tuples(self, batch: pa.RecordBatch) -> Iterator[tuple[object, ...]]:
        """Each row's arguments."""
        rows = self.arguments(batch)
        return zip(rows, strict=True) if len(self.parameters) == 1 else rows

    def cells(self, row: pa.RecordBatch) -> pa.RecordBatch:
        """The arguments in a batch of one row, as an error carries them."""
        cells = [
            failed_row.cell(p.parameter, row.column(p.column), p.shape) for p in self.parameters
        ]
        return failed_row.batch(cells)


def _rows(column: pa.Array, item: Input) -> Iterable[Any]:
    if item.form == "numpy":
        return decode.to_rows(column, item.what, item.shape)
    if item.form == "arrow":
        return (getattr(cell, "values", cell) for cell in column)
    matrix = decode.to_sparse(column, item.what)
    valid = column.is_valid().to_pylist()
    return (matrix[row : row + 1] if present else None for row, present in enumerate(valid))
