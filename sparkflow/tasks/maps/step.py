"""A map verb's work on one batch: what all of them share in checking a function's results."""

from __future__ import annotations

import functools
import reprlib
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any, ClassVar, TypeAlias, TypeVar

import numpy as np
import pyarrow as pa

from sparkflow.arrays.columns import frames, infer
from sparkflow.arrays.columns.batches import in_blocks
from sparkflow.arrays.columns.encode import fitted, spread
from sparkflow.arrays.columns.results import SMALL
from sparkflow.arrays.columns.types import by_name, is_vector
from sparkflow.arrays.keys.casting import is_list
from sparkflow.errors import BadTypeError, BadValueError
from sparkflow.tasks.functions import masking
from sparkflow.tasks.functions.binding import Call
from sparkflow.tasks.functions.call_options import ERROR, Calling, error_cell
from sparkflow.tasks.functions.inputs import Inputs
from sparkflow.tasks.functions.undo import Undo
from sparkflow.tasks.maps import records

_T = TypeVar("_T")
_PLAIN = SMALL | {dict, list, str, np.ndarray}
_DECLARE = "its type was taken from the first rows; pass schema= to declare it"

Part = tuple[pa.RecordBatch, list[pa.Array], int]  # input rows, their new columns, and the length
Types: TypeAlias = dict[str, pa.DataType]
Tried: TypeAlias = Types | BaseException | None  # for one result of a trial, or one failed row


@dataclass(frozen=True)
class Step(ABC):
    """What a map verb was asked to do. `outputs` are the new columns, the error column last."""

    verb: ClassVar[str]  # the name that Spark shows for it
    marks_rows: ClassVar[bool] = False  # whether the function may fill the error column itself

    what: str
    inputs: Inputs
    trim: bool
    calling: Calling = Calling()  # noqa: RUF009
    outputs: tuple[pa.Field, ...] = ()
    inferred: bool = False
    unnamed: bool = False  # whether every result is the one output's value, as a UDF's is
    order: tuple[str, ...] | None = None  # the names in a plain tuple, if any were declared

    @property
    @abstractmethod
    def same_rows(self) -> bool:
        """Whether each input row gives exactly one row."""

    @abstractmethod
    def apply(self, call: Call, undo: Undo, batch: pa.RecordBatch) -> Iterator[Part]:
        """The new columns for a batch, in several parts if they are large."""

    @abstractmethod
    def tried(self, call: Call, undo: Undo, batch: pa.RecordBatch) -> Iterator[Tried]:
        """The types of the function's results for a batch."""

    @property
    def call_rows(self) -> int | None:
        """How many rows one call takes; None if that is however many come together."""
        return None

    @property
    def takes_any_batch(self) -> bool:
        """Whether small batches would change no result, and leave no calls that overlap idle."""
        return self.call_rows is not None and self.calling.concurrency is None

    def cut(self, batches: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
        """A partition's rows, in the batches that `apply` takes."""
        return in_blocks(batches, None)

    @functools.cached_property
    def returned(self) -> tuple[pa.Field, ...]:
        """The outputs that the function gives."""
        return tuple(field for field in self.outputs if field.name != self.calling.error_column)

    def error_columns(self, errors: Mapping[int, dict[str, str]], rows: int) -> list[pa.Array]:
        """The error column, if there is one, given the errors of some of its rows."""
        if self.calling.error_column is None:
            return []
        if not errors:
            return [pa.nulls(rows, ERROR)]
        failed = np.zeros(rows, bool)
        failed[list(errors)] = True
        return [spread(pa.array([errors[row] for row in sorted(errors)], ERROR), failed)]

    def split(self, result: Any) -> list[Any]:
        """Each output's value in a row function's result."""
        if self.unnamed:
            return [result]
        width = len(self.order or ())
        if (
            type(result) is tuple and len(result) > 1 and width in (1, len(result))
        ):  # the usual ones
            return [result] if width == 1 else list(result)
        is_record = type(result) not in _PLAIN and records.is_record(result)
        if self.is_bare(result) and (not is_record or records.is_cell(result, self.returned[0])):
            return [result]
        record = self.as_dict(result)
        self._check_names(record)
        return [record.get(field.name) for field in self.returned]

    def convert(
        self, convert: Callable[[_T, pa.DataType, str], pa.Array], values: _T, field: pa.Field
    ) -> pa.Array:
        """An output's values as its column."""
        declared = "returnType" if self.unnamed else "the type in schema="
        remedy = _DECLARE if self.inferred else f"change the value, or {declared}"
        return fitted(convert, values, field, self.what, remedy)

    def is_bare(self, result: Any) -> bool:
        """Whether a result is the one output's value. A dict may be that, for a struct or a map."""
        if len(self.returned) != 1 or self.inferred:
            return False
        (field,) = self.returned
        if self.unnamed or not isinstance(result, Mapping):
            return True
        holds_dicts = pa.types.is_struct(field.type) or pa.types.is_map(field.type)
        return holds_dicts and not (
            len(result) == 1 and field.name in result and _wraps(result, field)
        )

    def unpacked(self, result: Any, rows: int | None) -> Any:
        """A block function's frame or record as a dict, unless it is the only output's block."""
        if type(result) in _PLAIN:  # the tests below would take as long as a quick call
            return result
        if frames.is_table(result):
            return result if self._is_matrix(result) else self.as_dict(result)
        if self.unnamed or not records.is_record(result):
            return result
        is_alone = self.is_bare(0) and len(self.order or ()) < 2
        if is_alone and records.is_block(result, self.returned[0], rows):
            return result
        return self.as_dict(result)

    def named(self, result: Any, rows: int | None = None) -> Mapping[str, Any]:
        """A block function's result by output name. It has so many `rows`, or any number."""
        result = self.unpacked(result, rows)
        named = {self.returned[0].name: result} if self.is_bare(result) else self.as_dict(result)
        self._check_names(named.keys())
        if missing := [field.name for field in self.returned if field.name not in named]:
            raise BadValueError(f"{self.what} did not return {missing}, which its schema has")
        return named

    def _is_matrix(self, frame: frames.Table) -> bool:
        """Whether each row of a returned frame is one array, the value of the only output."""
        if not self.is_bare(0):
            return False
        (field,) = self.returned
        if not (is_list(field.type) or is_vector(field.type)):
            return False
        if frames.names(frame) != [field.name]:
            return True
        found = infer.block_type(frame[field.name], field.name)
        return not (pa.types.is_nested(found) or pa.types.is_null(found))

    def as_dict(self, result: Any) -> Mapping[str, Any]:
        """A result that names its outputs."""
        if isinstance(result, Mapping):
            return result
        if isinstance(named := by_name(result), Mapping):
            return named
        if isinstance(result, tuple) and self.order:
            if len(result) != len(self.order):
                raise BadValueError(
                    f"{self.what} returned a tuple of {len(result)}, but its outputs are "
                    f"{list(self.order)}"
                )
            return dict(zip(self.order, result, strict=True))
        if frames.is_table(result):
            names = frames.names(result)
            if len(set(names)) < len(names):
                raise BadValueError(f"{self.what} returned a frame that repeats a name: {names}")
            if frames.is_arrow(result):
                return dict(zip(names, result.columns, strict=True))
            if frames.is_polars(result):
                return {name: result[name].to_arrow() for name in names}
            return dict(result.items())
        raise BadTypeError(
            f"{self.what} returned {reprlib.repr(result)}; return {{name: value}} or None, "
            "or pass a schema= of one column, such as 'y double', or with a column for each item "
            "of a tuple"
        )

    def _check_names(self, names: Iterable[str]) -> None:
        known = [field.name for field in self.returned]
        if extra := [name for name in names if name not in known]:
            hint = "; the first rows did not show it, so pass schema=" if self.inferred else ""
            raise masking.naming(
                extra, f"{self.what} returned {extra}, but its outputs are {known}{hint}"
            )

    def sample(
        self, call: Call, undo: Undo, batches: Iterable[pa.RecordBatch]
    ) -> Types | str | None:
        """The types of what the function returns for some batches; None if it returned nothing.

        If every row went in the error column, it gives the first error's text.
        """
        kinds: dict[str, set[pa.DataType]] = {}
        returned = succeeded = False
        failure = None
        for batch in batches:
            for types in self.tried(call, undo, batch):
                if isinstance(types, BaseException):
                    failure = failure or _told(types)
                    continue
                returned, succeeded = returned or types is not None, True
                for name, kind in _text_names(types or {}, self.what).items():
                    kinds.setdefault(name, set()).add(kind)
        if returned:
            return {name: infer.common(kinds[name], name) for name in kinds}
        return None if succeeded else failure


def _told(error: BaseException) -> str:
    cell = error_cell(error)
    return f"{cell['type']}: {masking.masked(error) if masking.is_on() else cell['message']}"


def _wraps(result: Mapping[str, Any], field: pa.Field) -> bool:
    """Whether `{name: x}` names the output, and is not a struct or map with that one key."""
    inner = result[field.name]
    own_key = pa.types.is_map(field.type) or field.name in [part.name for part in field.type]
    return not own_key or inner is None or isinstance(inner, Mapping | list | np.ndarray | pa.Array)


def _text_names(types: Types, what: str) -> Types:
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
