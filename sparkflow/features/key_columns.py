"""The keys of `Index` and `TargetMean` in blocks. Each is what `keys.py` gives for its record."""

from __future__ import annotations

import datetime
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from sparkflow.arrays.columns import frames
from sparkflow.arrays.keys import strings
from sparkflow.engines.frame import Frame
from sparkflow.errors import CastError
from sparkflow.features.columns import Column, elements
from sparkflow.features.keys import NULL, TYPES, Key, KeyForm
from sparkflow.resources.statistics.inputs import with_elements

_TEXT = pa.large_string()
_HEX = np.frombuffer(bytes(range(256)).hex().encode(), np.uint8).reshape(256, 2)
_DAYS = [(day - datetime.date(1970, 1, 1)).days for day in (datetime.date.min, datetime.date.max)]
# The columns that a fitted key takes. The second list has what pandas makes of such values.
_TAKES = {"float": ["float", "float32", "int"], "float32": ["float32", "float", "int"]}
_IN_PROCESS = {"int": ["float", "float32"], "date": ["midnights"]}


@dataclass(frozen=True)
class KeyColumns:
    """The columns of a frame that a step makes keys of."""

    form: KeyForm
    columns: tuple[Column, ...]

    @classmethod
    def to_fit(
        cls,
        frame: Frame,
        names: str | Sequence[str],
        step: str,
        *,
        missing: str | None,
        nested: bool = False,
        pattern: str | None = None,
        lower: bool = False,
    ) -> KeyColumns:
        """Those of a step that is to be fitted. With `nested`, a lone column may be arrays."""
        is_tuple = not isinstance(names, str)
        choices = ["str"] if pattern is not None or (lower and not is_tuple) else list(TYPES)
        nested = nested and not is_tuple and pattern is None
        listed = [names] if isinstance(names, str) else names
        columns = tuple(Column.find(frame, name, step, *choices, nested=nested) for name in listed)
        for column in columns:
            _require_whole_digits(frame, column, step)
        null_depth = None if missing is None else columns[0].depth
        return cls(
            KeyForm(tuple(c.holds for c in columns), is_tuple, null_depth, pattern, lower), columns
        )

    @classmethod
    def fitted(
        cls, frame: Frame, names: Sequence[str], form: KeyForm, step: str, *, nested: bool = False
    ) -> KeyColumns:
        """Those of a step that was fitted."""
        nested, columns = nested and not form.is_tuple and form.pattern is None, []
        for name, kind in zip(names, form.types, strict=True):
            choices = _TAKES.get(kind, [kind]) + ([] if frame.lazy else _IN_PROCESS.get(kind, []))
            columns.append(Column.find(frame, name, step, *choices, nested=nested))
        found = columns[0].depth
        if form.null_depth not in (None, found) and not pa.types.is_null(columns[0].type):
            raise CastError(
                f"{step} was fitted on keys inside {form.null_depth} arrays, but those of column "
                f"{names[0]!r} are inside {found}"
            )
        return cls(form, tuple(columns))

    @property
    def key_dtype(self) -> type:
        """That of a table of the keys."""
        return np.int64 if self.form.is_lone and self.form.types == ("int",) else str

    @property
    def depth(self) -> int:
        """Inside how many arrays a row has its keys."""
        if self.form.pattern is not None:
            return 1
        return self.form.null_depth or self.columns[0].depth

    def array(self, keys: list[Key]) -> pa.Array:
        """Some keys as a table holds them."""
        held = keys if self.form.is_lone else list(map(self.form.held, keys))
        return pa.array(held, _TEXT if self.key_dtype is str else pa.int64())

    def keys(self, step: str, *blocks: pa.Array) -> pa.Array:
        """Each row's key as a table holds it, or its arrays of them. A null is no key."""
        form, outer = self.form, blocks[0]
        if form.null_depth and pa.types.is_null(outer.type):
            return pa.nulls(len(outer), pa.list_(_TEXT))
        parts = [
            self._part(elements(block), kind, f"column {column.name!r}, for {step},")
            for block, kind, column in zip(blocks, form.types, self.columns, strict=True)
        ]
        if form.pattern is not None:
            outer = self._tokens(parts[0])
            parts = [outer.flatten()]
        return with_elements(outer, parts[0] if form.is_lone else self._texts(parts))

    def _part(self, values: pa.Array, kind: str, what: str) -> pa.Array:
        """One part of the keys: texts, or integers that stand for any other type."""
        if pa.types.is_floating(values.type):
            values = pa.array(values.to_numpy(zero_copy_only=False), from_pandas=True)
        if values.null_count == len(values):
            return pa.nulls(len(values), _TEXT if kind in ("str", "bytes") else pa.int64())
        if kind == "str":
            return _lowered(values) if self.form.lower else values.cast(_TEXT)
        if (part := _hex(values) if kind == "bytes" else _integers(values, kind)) is None:
            raise CastError(f"{what} has a value that is not exactly {TYPES[kind].words}")
        return part

    def _tokens(self, texts: pa.Array) -> pa.Array:
        coded, null = texts.dictionary_encode(null_encoding="encode"), self.form.null_depth
        found: list[list[str] | list[None] | None] = [
            self.form.tokens(text) if text is not None else None if null is None else [None]
            for text in coded.dictionary.to_pylist()
        ]
        return pa.array(found, pa.large_list(_TEXT)).take(coded.indices)

    def _texts(self, parts: list[pa.Array]) -> pa.Array:
        colon, nothing = pa.scalar(":", _TEXT), pa.scalar("", _TEXT)
        texts = [part.cast(_TEXT) for part in parts]
        texts = [
            pc.binary_join_element_wise(pc.utf8_length(t).cast(_TEXT), t, colon) for t in texts
        ]
        if self.form.null_depth is not None:
            texts = [text.fill_null(NULL) for text in texts]
        joined: pa.Array = pc.binary_join_element_wise(*texts, nothing)
        return joined


def _require_whole_digits(frame: Frame, column: Column, step: str) -> None:
    """pandas makes floats of integers that have a gap, and large ones then run together."""
    if not (frames.is_pandas(frame.source) and column.type == pa.float64()):
        return
    (values,) = frame.arrays([frame.find(column.name, step)])
    sizes = np.abs(values.drop_null().to_numpy())
    if values.null_count and ((sizes >= 2**53) & (sizes <= 2**64)).any():
        raise CastError(
            f"{step} cannot tell the keys of column {column.name!r} apart, because pandas has made "
            'floats of its integers past 2**53; read it with the dtype "Int64"'
        )


def _lowered(texts: pa.Array) -> pa.Array:
    """By Python's rules, from which Arrow's differ outside ASCII."""
    if not pc.string_is_ascii(texts).false_count:
        lowered: pa.Array = pc.ascii_lower(texts)
        return lowered.cast(_TEXT)
    coded = texts.dictionary_encode()
    return pa.array(list(map(str.lower, coded.dictionary.to_pylist())), _TEXT).take(coded.indices)


def _hex(values: pa.Array) -> pa.Array:
    offsets, data = strings.buffers(values.cast(pa.large_binary()))
    own = (
        pa.py_buffer(2 * (offsets - offsets[0])),
        pa.py_buffer(_HEX[data[offsets[0] : offsets[-1]]]),
    )
    texts = pa.Array.from_buffers(_TEXT, len(values), [None, *own])
    with_nulls: pa.Array = pc.if_else(values.is_valid(), texts, None)
    return with_nulls


def _integers(values: pa.Array, kind: str) -> pa.Array | None:
    """Integers, bools, the days of dates or the bits of floats. None if a value does not fit."""
    nulls = values.is_null().to_numpy(zero_copy_only=False)
    given = values.drop_null().to_numpy(zero_copy_only=False)
    with np.errstate(all="ignore"):
        if kind == "date":
            found = given.astype("M8[D]").view(np.int64)
            fits = (found.view("M8[D]") == given) & (_DAYS[0] <= found) & (found <= _DAYS[1])
        elif kind in ("float", "float32"):
            found = (given.astype(kind).astype(np.float64) + 0.0).view(np.int64)
            fits = given.dtype.kind == "f" or (given <= 2**53) & (given >= -(2**53))
        else:
            found = given.astype(np.int64)
            is_float = given.dtype.kind == "f"
            fits = (
                (found == given) & (np.abs(given) < 2**53)
                if is_float
                else (found < 0) == (given < 0)
            )
    every = np.zeros(len(values), np.int64)
    every[~nulls] = found
    return pa.array(every, mask=nulls) if np.all(fits) else None
