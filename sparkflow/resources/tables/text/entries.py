"""Which columns of a file are the keys, the values or the tokens."""

from __future__ import annotations

import enum
from dataclasses import dataclass, replace
from typing import Any, TypeAlias

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import ArrayLike, DTypeLike

from sparkflow.arrays.arithmetic import Array, DType
from sparkflow.arrays.keys.keys import Column, KeyType, Part, parse_part, take
from sparkflow.errors import BadTypeError, BadValueError
from sparkflow.resources.tables.text.cells import to_keys, to_values
from sparkflow.resources.tables.text.lines import Lines, first, matches
from sparkflow.resources.tables.text.sheet import Sheet
from sparkflow.state.table.fields import differing


class Virtual(enum.Enum):
    """A column that is not written in the file."""

    LINE_NUMBER = "LINE_NUMBER"


LINE_NUMBER = Virtual.LINE_NUMBER
Choice: TypeAlias = str | int | Virtual  # a column, by name or position
Choices: TypeAlias = Choice | list[Choice] | tuple[Choice, ...] | None  # `key=` or `value=`
Default: TypeAlias = "ArrayLike | dict[str, ArrayLike] | None"  # a table's `default_value`
Types: TypeAlias = "type | str | DType | tuple[Types, ...] | dict[str, Types] | None"

_TOTAL = r"(?i:(?:grand )?totals?|sum):?"


def listed(columns: Choices) -> list[Choice]:
    """A `key=` or `value=` argument as a list."""
    if columns is None:
        return []
    return list(columns) if isinstance(columns, list | tuple) else [columns]


def names_a_column(*arguments: Choices) -> bool:
    """Whether any column is asked for by name, so that there has to be a header."""
    return any(isinstance(column, str) for argument in arguments for column in listed(argument))


def read_tokens(sheet: Sheet, column: str | int, dtype: DTypeLike | None) -> tuple[Lines, Column]:
    """One column of tokens: as it is written, and as strings or integers."""
    part = str if dtype is None else parse_part(dtype, "key_dtype")
    if part is not str and not np.issubdtype(part, np.integer):
        raise BadTypeError(f"key_dtype is {dtype!r}; tokens are str or integers")
    tokens = sheet.columns[sheet.place(column)]
    sheet.require_no_gaps()
    if (row := first(matches(tokens.text, ""))) is not None:
        raise tokens.fault(row, "the token is empty; fill it in or remove the line")
    if dtype is None:
        _refuse_total(sheet, tokens, None)
    return tokens, to_keys(tokens, part, "correct it, or pass key_dtype=str")


def repeated_token(tokens: Lines, keys: Column) -> BadValueError | None:
    """The error for the first token that is there twice."""
    earliest = _earliest([keys])
    if (row := first(earliest != np.arange(len(tokens)))) is None:
        return None
    line = tokens.numbers[earliest[row]]
    return tokens.fault(row, f"the token {tokens.show(row)} is also on line {line}; remove one")


def _earliest(keys: list[Column]) -> Array:
    """For each row, the first row with the same key."""
    ids = np.zeros(len(keys[0]), np.int64)
    for column in keys:
        codes = pc.dictionary_encode(pa.array(column)).indices.to_numpy()
        _, starts, groups = np.unique(ids * len(ids) + codes, True, True)
        ids = starts[groups]
    return ids


@dataclass(frozen=True)
class Entries:
    """Keys and values as `HashTable` takes them, and the lines that they came from."""

    keys: Column | tuple[Column, ...]
    values: Column | dict[str, Column]
    rows: Lines

    def conflict(self, otherwise: str) -> BadValueError | None:
        """The error for the first key that has two values. `otherwise` ends its message."""
        keys = list(self.keys) if isinstance(self.keys, tuple) else [self.keys]
        earliest = _earliest(keys)
        values = self.values.values() if isinstance(self.values, dict) else [self.values]
        row = first(np.logical_or.reduce([differing(v, take(v, earliest)) for v in values]))
        if row is None:
            return None
        key = ", ".join(repr(column[row : row + 1].tolist()[0]) for column in keys)
        return self.rows.fault(
            row,
            f"the key {key} is also on line {self.rows.numbers[earliest[row]]}, with another "
            f"value; remove one{otherwise}",
        )


def read_entries(
    sheet: Sheet,
    key: Choices,
    value: Choices,
    default: Any,
    key_dtype: Types,
    value_dtype: Types,
    decimal: str | None,
) -> Entries:
    """The chosen columns, or the only ones that can be meant, converted to their types."""
    if decimal not in (None, ".", ","):
        raise BadValueError(f"{decimal=}; expected '.' or ','")
    key, value = _choose(sheet, key, value, default)
    rows = sheet.columns[0]

    def text(column: Choice) -> Lines:
        if not isinstance(column, Virtual):
            return sheet.columns[sheet.place(column)]
        sheet.require_no_gaps()
        return replace(rows, text=pa.array(np.arange(len(rows))).cast(pa.large_string()))

    def read_values(column: Choice, dtype: Types, miss: ArrayLike | None) -> Column:
        part = None if dtype is None else parse_part(dtype, "value_dtype")
        if column is LINE_NUMBER and part is None and not isinstance(default, float):
            part = np.dtype(np.int64)
        return to_values(text(column), part, miss, decimal, sheet.delimiter)

    values: Column | dict[str, Column]
    if isinstance(value_dtype, dict) and not isinstance(value, list | tuple):
        raise BadTypeError("value_dtype is a dict, but there is only one value column")
    if not isinstance(value, list | tuple):
        values = read_values(listed(value)[0], value_dtype, default)
    elif _is_vector(default):
        values = np.column_stack([read_values(column, value_dtype, default) for column in value])
    else:
        names = _value_names(sheet, list(value), default)
        dtypes = value_dtype if isinstance(value_dtype, dict) else dict.fromkeys(names, value_dtype)
        if unknown := [name for name in dtypes if name not in names]:
            raise BadValueError(f"value_dtype has {unknown}; the value columns are {names}")
        values = {
            name: read_values(column, dtypes.get(name), default and default[name])
            for name, column in zip(names, value, strict=True)
        }
    # After the values, whose error explains columns that are swapped.
    parts = _key_parts(key_dtype, len(listed(key)))
    keys = [to_keys(text(column), part) for column, part in zip(listed(key), parts, strict=True)]
    if key_dtype is None:
        _refuse_total(sheet, text(listed(key)[0]), decimal)
    return Entries(tuple(keys) if isinstance(key, list | tuple) else keys[0], values, rows)


def _refuse_total(sheet: Sheet, keys: Lines, decimal: str | None) -> None:
    """A spreadsheet's row of totals would count twice, and make strings of integer keys."""
    last = len(keys) - 1
    if last < 2 or not matches(keys.text[last:], _TOTAL)[0]:
        return
    for column in sheet.columns:
        try:
            numbers = np.asarray(to_values(column, None, 0.0, decimal, sheet.delimiter))
        except BadValueError:
            continue  # this column is not one of numbers
        if np.isclose(numbers[:last].sum(), numbers[last], 1e-3, 0):
            raise keys.fault(
                last,
                f"{keys.show(last)} has the sum of the rows above it; remove the line, or pass "
                "key_dtype=str if it is a key",
            )


def _is_vector(default: Default) -> bool:
    return isinstance(default, list | tuple | np.ndarray) and np.ndim(default) == 1


def _choose(sheet: Sheet, key: Choices, value: Choices, default: Any) -> tuple[Choices, Choices]:
    """Fill in whichever of `key` and `value` was left out."""
    if any(given is not None and not listed(given) for given in (key, value)):
        raise BadValueError("from_file needs at least one key column and one value column")
    count = len(sheet.columns)
    if value is None and isinstance(default, dict) and sheet.names:
        value = list(default)
    used = {sheet.place(c) for c in listed(key) + listed(value) if not isinstance(c, Virtual)}
    spare: list[Choice] = [place for place in range(count) if place not in used]
    if count == 1 and LINE_NUMBER not in (key, value):
        # A line number cannot stand in for a miss that is a string, so it has to be the key.
        reverse = key is None and isinstance(default, str | bytes)
        spare.insert(0 if reverse else len(spare), LINE_NUMBER)
    several = _is_vector(default) or isinstance(default, dict)
    needed = (key is None) + (value is None) * (len(default) if several else 1)
    if needed and len(spare) != needed:
        raise sheet.top.fault(
            0,
            f"{sheet.top.show(0)} has {count} column(s); "
            "pass key= and value= to say which to use, by name or by position from 0",
        )
    if key is None:
        key = spare.pop(0)
    if value is None:
        value = spare if several else spare[0]
    return key, value


def _key_parts(key_dtype: Types, count: int) -> list[Part | None]:
    if key_dtype is None:
        return [None] * count
    parts: list[Part | None] = list(KeyType.declare(key_dtype).parts)
    if len(parts) not in (1, count):
        raise BadValueError(f"key_dtype has {len(parts)} types for {count} key column(s)")
    return parts * (count // len(parts))


def _value_names(sheet: Sheet, value: list[Choice], default: Default) -> list[str]:
    """A column given by name keeps it. Those given by position take the default's, in order."""
    if default is not None and not (isinstance(default, dict) and len(default) == len(value)):
        raise BadValueError(
            f"default_value is {default!r}; expected None, or a dict for the columns {value}"
        )
    names = [
        sheet.names[sheet.place(c)] if sheet.names and not isinstance(c, str | Virtual) else c
        for c in value
    ]
    if default is not None and set(names) != set(default):
        spare = iter([name for name in default if name not in value])
        names = [column if isinstance(column, str) else next(spare) for column in value]
    if not all(isinstance(name, str) for name in names) or len(set(names)) < len(names):
        raise BadValueError(f"the value columns {value} need distinct names; pass a dict default")
    if default is not None and set(names) != set(default):
        raise BadValueError(f"default_value is {default!r}; expected None, or a dict of {names}")
    return list(map(str, names))
