"""A map verb's work on one batch: call the function, and check what it returns."""

from __future__ import annotations

import reprlib
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa

from sparkflow.columns import infer
from sparkflow.columns.encode import block_to_arrow, check_nulls, classes_of, rows_to_arrow, spread
from sparkflow.errors import BadTypeError, BadValueError, CastError
from sparkflow.phase.inputs import Inputs
from sparkflow.phase.replica import Call

_DECLARE = "its type was taken from the first rows; pass schema= to declare it"


@dataclass(frozen=True)
class Step:
    """What `map_rows` or `map_blocks` was asked to do. `outputs` are Arrow fields."""

    what: str
    inputs: Inputs
    by_rows: bool
    trim: bool
    block_size: int | None = None
    outputs: tuple[Any, ...] = ()
    inferred: bool = False

    @property
    def verb(self) -> str:
        """The name that Spark shows for it."""
        return "map_rows" if self.by_rows else "map_blocks"

    def apply(self, call: Call, batch: Any) -> tuple[list[Any], int]:
        """The new columns for a batch, and their length."""
        if self.by_rows:
            with call.running():
                results = self.inputs.call_rows(call.function, batch)
            return self._row_columns(results), batch.num_rows
        usable = self.inputs.usable(batch)
        taken = batch if usable is None else batch.filter(pa.array(usable))
        result = self._call_block(call, taken) if taken.num_rows else None
        if result is None:
            rows = 0 if self.trim and self.outputs else batch.num_rows
            return [self._convert(rows_to_arrow, [None] * rows, f) for f in self.outputs], rows
        blocks = self._named(result)
        rows = self._length(blocks, taken.num_rows)
        columns = [self._convert(block_to_arrow, blocks[f.name], f) for f in self.outputs]
        if usable is None or self.trim:
            return columns, rows
        return [
            check_nulls(spread(column, usable), field.nullable, f"output {field.name!r}")
            for column, field in zip(columns, self.outputs, strict=True)
        ], batch.num_rows

    def _call_block(self, call: Call, batch: Any) -> Any:
        arguments = self.inputs.blocks(batch)
        with call.running():
            return self.inputs.call_block(call.function, arguments)

    def _convert(self, convert: Any, values: Any, field: Any, *more: Any) -> Any:
        what = f"output {field.name!r} of {self.what}"
        try:
            return check_nulls(convert(values, field.type, what, *more), field.nullable, what)
        except CastError as error:
            remedy = _DECLARE if self.inferred else "change the value, or the type in schema="
            raise type(error)(f"{error}; {remedy}") from None

    def _is_bare(self, result: Any) -> bool:
        """Whether a result is the one output's value. A dict may be that, for a struct or a map."""
        if len(self.outputs) != 1 or self.inferred:
            return False
        (field,) = self.outputs
        if not isinstance(result, Mapping):
            return True
        holds_dicts = pa.types.is_struct(field.type) or pa.types.is_map(field.type)
        return holds_dicts and not (
            len(result) == 1 and field.name in result and _wraps(result, field)
        )

    def _named(self, result: Any) -> Mapping[str, Any]:
        """A block function's result by output name."""
        named = {self.outputs[0].name: result} if self._is_bare(result) else self._as_dict(result)
        self._check_names(named.keys())
        if missing := [field.name for field in self.outputs if field.name not in named]:
            raise BadValueError(f"{self.what} did not return {missing}, which its schema has")
        return named

    def _as_dict(self, result: Any) -> Mapping[str, Any]:
        if isinstance(result, Mapping):
            return result
        if type(result).__name__ == "DataFrame" and hasattr(result, "iloc"):
            return dict(result.items())
        raise BadTypeError(
            f"{self.what} returned {reprlib.repr(result)}; return {{name: value}} or None, "
            "or pass a schema= of one column, such as 'y double'"
        )

    def _check_names(self, names: Any) -> None:
        known = [field.name for field in self.outputs]
        if extra := [name for name in names if name not in known]:
            hint = "; the first rows did not show it, so pass schema=" if self.inferred else ""
            raise BadValueError(f"{self.what} returned {extra}, but its outputs are {known}{hint}")

    def _length(self, blocks: Mapping[str, Any], rows: int) -> int:
        expected = None if self.trim else rows
        for name, block in blocks.items():
            shape = block_shape(block)
            if not shape or (expected is not None and shape[0] != expected):
                raise BadValueError(
                    f"output {name!r} of {self.what} has shape {shape}, but needs shape "
                    f"({rows if expected is None else expected}, ...) for a block of {rows} rows; "
                    "for one value per block use sf.reduce_blocks, or for any number trim=True"
                )
            expected = shape[0]
        return rows if expected is None else expected

    def _row_columns(self, results: list[Any]) -> list[Any]:
        found = classes_of(results)
        classes = found - {type(None)}
        if not any(issubclass(kind, Mapping) for kind in classes) and self._is_bare(0):
            return [self._convert(rows_to_arrow, results, self.outputs[0], found)]
        if not classes and not self.outputs:
            return []
        plain = found == {dict} and not self._is_bare({})
        columns = self._full_dicts(results) if plain else None
        if columns is None:
            records = [{} if row is None else self._record(row) for row in results]
            self._check_names(set().union(*records))
            columns = [[row.get(field.name) for row in records] for field in self.outputs]
        pairs = zip(columns, self.outputs, strict=True)
        return [self._convert(rows_to_arrow, values, field) for values, field in pairs]

    def _full_dicts(self, results: list[Any]) -> list[list[Any]] | None:
        """The usual case, quickly: every row has exactly the outputs."""
        if sum(map(len, results)) != len(results) * len(self.outputs):
            return None
        try:
            return [[row[name] for row in results] for name in (f.name for f in self.outputs)]
        except KeyError:
            return None

    def _record(self, row: Any) -> Mapping[str, Any]:
        return {self.outputs[0].name: row} if self._is_bare(row) else self._as_dict(row)

    def sample(self, call: Call, batch: Any) -> dict[str, Any] | None:
        """The types of what the function returns for a batch; None if it returned nothing."""
        if self.by_rows:
            with call.running():
                results = self.inputs.call_rows(call.function, batch)
            records = [self._as_dict(row) for row in results if row is not None]
            names = dict.fromkeys(name for record in records for name in record)
            found = {n: infer.rows_type([row.get(n) for row in records], n) for n in names}
            return _text_names(found, self.what) if records else None
        usable = self.inputs.usable(batch)
        taken = batch if usable is None else batch.filter(pa.array(usable))
        result = self._call_block(call, taken) if taken.num_rows else None
        if result is None:
            return None
        blocks = self._as_dict(result)
        self._length(blocks, taken.num_rows)
        return _text_names({n: infer.block_type(part, n) for n, part in blocks.items()}, self.what)


def _wraps(result: Mapping[str, Any], field: Any) -> bool:
    """Whether `{name: x}` names the output, and is not a struct or map with that one key."""
    inner = result[field.name]
    own_key = pa.types.is_map(field.type) or field.name in [part.name for part in field.type]
    return not own_key or inner is None or isinstance(inner, Mapping | list | np.ndarray | pa.Array)


def _text_names(types: dict[Any, Any], what: str) -> dict[str, Any]:
    if odd := [name for name in types if not isinstance(name, str)]:
        raise BadTypeError(f"{what} returned a dict with the keys {odd}; column names are strings")
    return types


def block_shape(block: Any) -> tuple[int, ...]:
    """The shape of a block, or at least its number of rows; `()` for a scalar."""
    if isinstance(block, Mapping):
        return block_shape(next(iter(block.values()), None))[:1]
    if isinstance(block, list | tuple | range | pa.Array | pa.ChunkedArray):
        return (len(block),)
    return tuple(block.shape if hasattr(block, "shape") else np.shape(block))
