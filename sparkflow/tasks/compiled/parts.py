"""What a compiled function is made from. A part says where a value is, and never holds one.

Values reach the machine code through an array of 64-bit words, so the same code serves when they
change. A `slot` is the place of a part's first word.
"""

from __future__ import annotations

from dataclasses import dataclass, field
from types import CodeType, NoneType
from typing import Literal, TypeAlias

import numpy as np

from sparkflow.arrays.arithmetic import DType

# The classes that a number may have, narrowest first. `dict` stands for the row's result.
PYTHON_KINDS: tuple[type, ...] = (NoneType, dict, bool, int, float)
NUMPY_KINDS: tuple[type, ...] = (
    *(np.bool_, np.uint8, np.int8, np.uint16, np.int16, np.uint32, np.int32, np.int64),
    *(np.float32, np.float64),
)
KINDS = PYTHON_KINDS + NUMPY_KINDS

# The words that every program has.
ROWS, ROW, FAILED, HAS_DICT, HOLDS_ARRAY, HEAP, HEAP_USED, FIRST_FREE = range(8)
HEAP_BYTES = 64 * 2**20  # for the arrays that one row makes
# The words of a log, which is a list of words that rows append to.
DATA, CAPACITY, COUNT, ENDS, LOG_WORDS = range(5)

Form: TypeAlias = Literal[
    "tuple", "list", "set", "range", "slice", "enumerate", "zip", "reversed", "method"
]


def kind_of(dtype: DType) -> type | None:
    """The class of an array's elements, if compiled code has it."""
    kind = np.dtype(dtype.name).type if dtype.kind in "biuf" else None
    return kind if kind in NUMPY_KINDS else None


def python_kind(kind: type) -> type:
    """The class that `item()` gives for one of NumPy's."""
    return type(kind(0).item())


@dataclass(frozen=True)
class Scalar:
    """One word. `kind` is None for an integer that is too large for it."""

    slot: int
    kind: type | None


@dataclass(frozen=True)
class Tensor:
    """A read-only array: its address, then its shape, then its strides."""

    slot: int
    kind: type
    ndim: int


@dataclass(frozen=True)
class Column:
    """A column of numbers: the address of its values, and that of its null flags or else 0."""

    slot: int
    kind: type


@dataclass(frozen=True)
class ArrayColumn:
    """A column of arrays. A row is the part of `items` between two of the offsets."""

    slot: int  # the address of the offsets
    items: Tensor


@dataclass(frozen=True)
class Output:
    """A new column: the address of its flags for "not null", then that of its values or a log."""

    slot: int
    name: str
    kind: type
    listed: bool
    nullable: bool


@dataclass(frozen=True)
class Items:
    """A short tuple, list or set."""

    form: Form
    parts: tuple[Part, ...]


@dataclass(frozen=True)
class Members:
    """The attributes of a module or an object, or the entries of a dict, that some code names."""

    what: str
    parts: tuple[tuple[str, Part], ...]
    is_dict: bool = False


@dataclass(frozen=True)
class Text:
    """A string, which can name an output, a type or an entry of a dict."""

    text: str


@dataclass(frozen=True)
class Builtin:
    """A function or a class of Python, `math` or NumPy, such as "numpy.sqrt"."""

    name: str


@dataclass(frozen=True)
class Foreign:
    """Anything else. Using it is refused, with this explanation."""

    problem: str


@dataclass(frozen=True, eq=False)
class Body:
    """A Python function, with what its globals, cells and defaults are."""

    digest: str
    code: CodeType = field(repr=False)
    names: dict[str, Part] = field(repr=False)
    cells: tuple[Part, ...] = field(repr=False)
    defaults: dict[str, Part] = field(repr=False)


@dataclass(frozen=True)
class Function:
    """A function of the user's, with the arguments that a method or a `partial` has bound."""

    body: Body
    arguments: tuple[Part, ...] = ()
    keywords: tuple[tuple[str, Part], ...] = ()


@dataclass(frozen=True)
class Index:
    """The arrays of a table. Where the word `partial` is set they hold only the keys fetched."""

    slots: Tensor
    tags: Tensor
    marks: Tensor
    values: Tensor
    default: Tensor | None
    fills: bool  # whether an absent key has a value of its own
    shift: int
    partial: int
    missing: int  # a log of the keys to fetch


@dataclass(frozen=True)
class Write:
    """One kind of write. Each appends a key, if it has `keys`, and a value's numbers to a log."""

    log: int
    method: str
    keys: tuple[int, int] | None  # the lowest and the highest
    shape: tuple[int, ...]
    integers: tuple[int, int]  # those that cannot be to blame for an overflow


@dataclass(frozen=True)
class Resource:
    """A variable or a table."""

    what: str = field(repr=False)
    slot: int
    kind: type
    contents: Scalar | Tensor | Index
    writes: tuple[tuple[str, Write], ...]  # by the name of the handle's method
    keys: tuple[int, int] | None = None
    empty_key: int | None = None
    is_vocabulary: bool = False


Part: TypeAlias = (
    Scalar
    | Tensor
    | Column
    | ArrayColumn
    | Items
    | Members
    | Text
    | Builtin
    | Foreign
    | Function
    | Resource
)


@dataclass(frozen=True)
class Program:
    """All that decides the machine code. Equal programs have the same `repr` in any process."""

    function: Function
    arguments: tuple[tuple[str | None, Part], ...]  # with the keyword, if passed by one
    outputs: tuple[Output, ...]
    bare: bool  # whether a result that is no dict is the only output's value
    ordered: bool  # whether a tuple may hold the outputs, which needs them to be declared
    words: int


@dataclass(frozen=True)
class MachineCode:
    """A compiled program, which can be pickled."""

    library: tuple[str, str, tuple[bytes, bytes]]  # as Numba saves one
    used: frozenset[int]  # the slots of the resources that it reads, its logs, and `HEAP`
