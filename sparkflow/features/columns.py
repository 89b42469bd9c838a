"""The columns that steps read: checking their types on the driver, and converting their blocks."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TypeAlias

import numpy as np
import pyarrow as pa

from sparkflow.arrays.arithmetic import Array
from sparkflow.arrays.columns.types import describe, is_number, is_vector, normal
from sparkflow.arrays.columns.vectors import Vectors
from sparkflow.arrays.keys import ragged
from sparkflow.arrays.keys.casting import is_list, list_lengths
from sparkflow.engines.frame import Frame
from sparkflow.errors import BadValueError, CastError
from sparkflow.resources.statistics.inputs import flattened, numbers

Holds: TypeAlias = str  # one of the keys below
_WORDS = {
    "str": "strings",
    "int": "integers",
    "bool": "bools",
    "date": "dates",
    "bytes": "bytes",
    "float": "doubles",
    "float32": "floats",
    "midnights": "timestamps at midnight",
    "numbers": "numbers",
    "vectors": "vectors or arrays of numbers",
}
_EXACTLY = {
    "str": pa.string(),
    "bool": pa.bool_(),
    "date": pa.date32(),
    "bytes": pa.binary(),
    "float": pa.float64(),
    "float32": pa.float32(),
    "midnights": pa.timestamp("us"),
}


@dataclass(frozen=True)
class Column:
    """A frame's column, and the first of the things that a step can take it for."""

    name: str
    type: pa.DataType
    holds: Holds

    @classmethod
    def find(
        cls, frame: Frame, name: str, step: str, *choices: Holds, nested: bool = False
    ) -> Column:
        """The column of this name. With `nested`, it may be arrays of one of the `choices`."""
        field = frame.field(position := frame.find(name, step))
        kind = normal(field.type)
        while nested and is_list(kind):
            kind = kind.value_type
        for choice in choices:
            if pa.types.is_null(kind) or _holds(kind, choice):
                return cls(field.name, normal(field.type), choice)
        if not frame.lazy and not len(frame.arrays([position])[0].drop_null()):
            return cls(field.name, pa.null(), choices[0])  # pandas takes such a column for floats
        expected = " or ".join(_WORDS[choice] for choice in choices)
        raise CastError(
            f"{step} needs {expected}, but column {name!r} is {describe(field.type)}; cast it first"
        )

    @property
    def depth(self) -> int:
        """Inside how many arrays a row has its values."""
        return ragged.depth(pa.nulls(0, self.type)) - 1

    def taken(self, block: pa.Array) -> pa.Array:
        """A block of it."""
        return pa.nulls(len(block)) if pa.types.is_null(self.type) else block


def _holds(kind: pa.DataType, choice: Holds) -> bool:
    if choice == "vectors":
        items = kind.value_type if is_list(kind) else pa.string()
        return is_vector(kind) or pa.types.is_null(items) or _holds(items, "numbers")
    if choice == "numbers":
        return is_number(kind) or pa.types.is_decimal(kind)
    return bool(pa.types.is_integer(kind) if choice == "int" else kind == _EXACTLY[choice])


def elements(block: pa.Array) -> pa.Array:
    """A block's values, or all the elements of its arrays."""
    return flattened(block, np.zeros(0, int), "")[0]


def floats(block: pa.Array) -> Array:
    """Numbers of any type as float64, with NaN for a null."""
    block = numbers(block, "") if pa.types.is_decimal(block.type) else block
    return np.asarray(block.cast(pa.float64(), safe=False).to_numpy(zero_copy_only=False))


def matrix(block: pa.Array, width: int | None, step: str) -> Array:
    """The vectors of a block that are not null, as rows of float64, with NaN for a null."""
    block = block.drop_null()
    if not len(block):
        return np.zeros((0, width or 0))
    vectors = Vectors(block, f"the column of {step}") if is_vector(block.type) else None
    sizes = list_lengths(block) if vectors is None else vectors.sizes
    require_width(sizes, int(sizes[0]) if width is None else width, step)
    return (
        floats(block.flatten()).reshape(len(block), sizes[0])
        if vectors is None
        else vectors.dense()
    )


def require_width(sizes: Array, width: int, step: str) -> None:
    """Raise unless all the vectors have this many elements."""
    if (sizes != width).any():
        raise BadValueError(
            f"{step} needs vectors of one size, but has met {width} and {sizes[sizes != width][0]}"
        )
