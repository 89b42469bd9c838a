"""Which columns a profile has, and the work of a task that gathers one."""

from __future__ import annotations

import collections
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyspark.sql.types import DataType, StructField, StructType, UserDefinedType

from sparkflow.arrays.columns.frames import quoted
from sparkflow.arrays.columns.types import is_vector, to_arrow
from sparkflow.errors import BadValueError
from sparkflow.profiles import sketches
from sparkflow.profiles.kinds import KINDS, kind_of
from sparkflow.profiles.summaries import Summaries, Summary
from sparkflow.resources.statistics.base import present

TOP_K = 10  # frequent values that a profile gives by default
# Each merge has a fixed cost for each column, so rows wait until there are this many, or bytes.
_ROWS, _BYTES = 2**18, 2**26


@dataclass(frozen=True)
class Column:
    """A column of the frame, or a field inside one."""

    name: str
    type: str
    kind: str
    path: tuple[int, ...]  # the place of the frame's column, and then of a field in each struct
    names_folders: bool = False  # from which an empty string or bytes is read as a null


def columns_of(fields: Sequence[StructField]) -> list[Column]:
    """The columns of a profile of these. A struct is one, and so is each of its fields."""
    found = [each for n, f in enumerate(fields) for each in _within((f.name,), (n,), f.dataType)]
    uses = collections.Counter(column.name for _, column in found)
    columns = [
        replace(column, name=".".join(map(quoted, names)))
        if uses[column.name] > 1 and len(names) > 1
        else column
        for names, column in found
    ]
    for name, count in collections.Counter(column.name for column in columns).most_common(1):
        if count > 1:
            raise BadValueError(
                f"a profile needs the column {name!r}, which is ambiguous: {count} columns have "
                "that name; rename them with toDF"
            )
    return columns


def _within(
    names: tuple[str, ...], path: tuple[int, ...], kind: DataType
) -> Iterator[tuple[tuple[str, ...], Column]]:
    arrow = to_arrow(kind)
    stored = kind.sqlType() if isinstance(kind, UserDefinedType) and not is_vector(arrow) else kind
    # A struct's fields tell of their own changes.
    name = "struct" if isinstance(kind, StructType) else kind.simpleString()
    yield names, Column(".".join(names), name, kind_of(arrow).name, path)
    for place, field in enumerate(stored.fields if isinstance(stored, StructType) else ()):
        yield from _within((*names, field.name), (*path, place), field.dataType)


@dataclass(frozen=True)
class Plan:
    """What to gather."""

    columns: tuple[Column, ...]
    top_k: int

    def nothing(self) -> Summaries:
        """The summaries of no rows."""
        columns = {
            c.name: Summary(c.type, c.kind, 0, 0, 0, KINDS[c.kind].empty) for c in self.columns
        }
        return Summaries(0, self.top_k, columns)

    def gatherer(self) -> Gatherer:
        """A gatherer that has had no rows yet."""
        return Gatherer(self)


class Gatherer:
    """The summaries of the rows of one task, or of one piece of an update."""

    def __init__(self, plan: Plan) -> None:
        self._plan, self._top = plan, sketches.top_rule(plan.top_k)
        self._columns: dict[str, Summary] = {}
        self._waiting: list[pa.RecordBatch] = []
        self._rows = self._waiting_rows = self._waiting_bytes = 0

    def add(self, batch: pa.RecordBatch) -> None:
        """Take some rows."""
        self._waiting.append(batch)
        self._waiting_rows += batch.num_rows
        self._waiting_bytes += batch.nbytes + 1024 * batch.num_columns
        if self._waiting_rows >= _ROWS or self._waiting_bytes >= _BYTES:
            self._settle()

    def _settle(self) -> None:
        for column in self._plan.columns if self._waiting_rows else ():
            what = f"the profile of column {column.name!r}"
            new, old = self._summary(column, what), self._columns.get(column.name)
            self._columns[column.name] = new if old is None else old.merged(new, self._top, what)
        self._rows += self._waiting_rows
        self._waiting, self._waiting_rows, self._waiting_bytes = [], 0, 0

    def _summary(self, column: Column, what: str) -> Summary:
        (place, *inner), kind = column.path, KINDS[column.kind]
        parts = [batch.column(place) for batch in self._waiting]
        parts = [pc.struct_field(part, inner) for part in parts] if inner else parts
        parts = list(map(_as_read, parts)) if column.names_folders else parts
        nulls, count = sum(part.null_count for part in parts), self._waiting_rows
        if nulls == count or not kind.empty:
            return Summary(column.type, column.kind, count - nulls, nulls, 0, kind.empty)
        values, _ = present(pa.concat_arrays(parts), np.array([count]))
        counts = len(values), nulls, count - nulls - len(values)
        return Summary(column.type, column.kind, *counts, kind.sketch(values, self._top, what))

    def result(self) -> Summaries | None:
        """Those of all the rows, if there were any."""
        self._settle()
        return Summaries(self._rows, self._plan.top_k, dict(self._columns)) if self._rows else None


def _as_read(keys: pa.Array) -> pa.Array:
    if keys.type not in (pa.string(), pa.binary()):
        return keys
    return keys.take(
        pa.array(np.arange(len(keys)), mask=np.asarray(pc.binary_length(keys).fill_null(0)) == 0)
    )
