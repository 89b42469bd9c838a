"""Turning a task's Arrow batches into a function's arguments."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa

from sparkflow.columns import decode
from sparkflow.errors import BadValueError, SparkflowError
from sparkflow.phase.faults import explain
from sparkflow.values.casting import Array, whole


@dataclass(frozen=True)
class Input:
    """One parameter, and the column of the batch that feeds it."""

    keyword: str | None  # None where it is passed by position
    column: int
    name: str
    form: str = "numpy"  # or "arrow", or "sparse"
    shape: tuple[int, ...] | None = None
    parameter: str = ""

    @property
    def what(self) -> str:
        return f"column {self.name!r}"


@dataclass(frozen=True)
class Inputs:
    """All of a function's parameters, those passed by position first."""

    parameters: tuple[Input, ...]
    nulls: str = "raise"

    def usable(self, batch: Any) -> Array | None:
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

    def blocks(self, batch: Any) -> list[Any]:
        """The arguments for a block of usable rows."""
        arguments = []
        for item in self.parameters:
            column = whole(batch.column(item.column))
            if item.form == "sparse":
                column = decode.to_sparse(column, item.what)
            elif item.form == "numpy":
                column = decode.to_block(column, item.what, item.shape, masked=self.nulls == "mask")
            arguments.append(column)
        return arguments

    def rows(self, batch: Any) -> list[Iterable[Any]]:
        """For each parameter, its argument in every row."""
        return [_rows(whole(batch.column(item.column)), item) for item in self.parameters]

    def positional(self, function: Callable[..., Any]) -> Callable[..., Any]:
        """The function, taking all its arguments by position."""
        keywords = [item.keyword for item in self.parameters if item.keyword is not None]
        if not keywords:
            return function
        lead = len(self.parameters) - len(keywords)
        return lambda *row: function(*row[:lead], **dict(zip(keywords, row[lead:], strict=True)))

    def call_block(self, function: Callable[..., Any], arguments: list[Any]) -> Any:
        """Call the function once."""
        return guarded(self.positional(function), *arguments)

    def call_rows(self, function: Callable[..., Any], batch: Any) -> list[Any]:
        """Call the function for every row."""
        return guarded(_each, self.positional(function), self.rows(batch), batch.num_rows)  # type: ignore[no-any-return]


def _each(function: Callable[..., Any], columns: list[Iterable[Any]], rows: int) -> list[Any]:
    # Not map(), which would take a StopIteration from the function for the end of the rows.
    if not columns:
        return [function() for _ in range(rows)]
    if len(columns) == 1:
        return [function(value) for value in columns[0]]
    return [function(*row) for row in zip(*columns, strict=True)]


def guarded(function: Callable[..., Any], *args: Any) -> Any:
    """Call a user's code, and put its exception and line first in what is raised."""
    try:
        return function(*args)
    except Exception as error:
        explained: SparkflowError = explain(error)
        if explained is error:
            raise
        raise explained from error


def _rows(column: Any, item: Input) -> Iterable[Any]:
    if item.form == "numpy":
        return decode.to_rows(column, item.what, item.shape)
    if item.form == "arrow":
        return (getattr(cell, "values", cell) for cell in column)
    matrix = decode.to_sparse(column, item.what)
    valid = column.is_valid().to_pylist()
    return (matrix[row : row + 1] if present else None for row, present in enumerate(valid))


def in_blocks(batches: Iterable[Any], size: int | None) -> Iterator[Any]:
    """The batches that have rows, cut and joined to `size` rows each, apart from the last."""
    held: list[Any] = []
    count = 0
    for batch in batches:
        if size is None:
            if batch.num_rows:
                yield batch
            continue
        start = 0
        while start < batch.num_rows:
            held.append(batch.slice(start, size - count))
            start, count = start + held[-1].num_rows, count + held[-1].num_rows
            if count == size:
                yield joined(held)
                held, count = [], 0
    if held:
        yield joined(held)


def joined(batches: list[Any]) -> Any:
    """One batch from several."""
    if len(batches) == 1:
        return batches[0]
    columns = zip(*(batch.columns for batch in batches), strict=True)
    return batch_of([pa.concat_arrays(list(parts)) for parts in columns])


def batch_of(columns: list[Any]) -> Any:
    """A batch whose columns have the names that engines use between the JVM and Python."""
    return pa.RecordBatch.from_arrays(columns, names=[wire_name(n) for n in range(len(columns))])


def wire_name(position: int) -> str:
    """Users' column names may repeat or hold dots, so columns travel under these."""
    return f"c{position}"


def filler(rows: int) -> Any:
    """A column that only carries a number of rows."""
    return pa.array(np.zeros(rows, bool))
