"""`HashTable`."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, Final, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from sparkflow.arrays.columns import decode
from sparkflow.arrays.columns.types import is_vector
from sparkflow.arrays.keys.keys import Column, Keys, KeyType
from sparkflow.arrays.keys.ragged import depth
from sparkflow.engines import ownership
from sparkflow.errors import BadTypeError, BadValueError, with_values
from sparkflow.files.stores.uris import PathOrUri
from sparkflow.resources.handle import OwnedCopy, label
from sparkflow.resources.tables.table import Table
from sparkflow.resources.tables.text import entries
from sparkflow.resources.tables.text.sheet import Sheet, read_sheet
from sparkflow.resources.tables.text.vectors import read_vectors
from sparkflow.state.combiners.ufuncs import NoMerge
from sparkflow.state.copies.access import Spec
from sparkflow.state.table.building import build_static
from sparkflow.state.table.fields import Field
from sparkflow.state.table.value import TableLayout, TableValue

_DUPLICATES = ("raise", "first", "last")


class _Names(NamedTuple):
    shared: str | None = None
    own: str | None = None


class HashTable(Table):
    """A table that never changes. Each executor keeps one copy, which all its workers map.

    `values` has a row per key, or is a dict of such columns with a dict as `default_value`.
    A key may repeat only with the same value. With a `shared_name` the table is shared by the
    sessions of one runtime; otherwise it is freed with its session, or with its last handle.

    >>> names = sf.HashTable([1, 2], ["one", "two"], "?")
    >>> names.lookup([2, 3]).tolist()
    ['two', '?']
    """

    LINE_NUMBER: Final = entries.LINE_NUMBER
    """As `key` or `value` in `from_file`: the number of each row, from 0."""

    def __init__(
        self,
        keys: Any,
        values: Any,
        default_value: Any,
        *,
        shared_name: str | None = None,
        name: str | None = None,
    ) -> None:
        _refuse_tuples(keys, values)
        self._build(keys, values, default_value, _Names(shared_name, name))

    @classmethod
    def from_dict(
        cls,
        d: Mapping[Any, Any],
        default_value: Any,
        *,
        shared_name: str | None = None,
        name: str | None = None,
    ) -> HashTable:
        """A table from a mapping. With a dict default, each value is a dict of the same columns."""
        if not isinstance(d, Mapping):
            raise BadTypeError(f"expected a dict, not {type(d).__name__}")
        values: Any = list(d.values())
        if isinstance(default_value, dict):
            for key, row in d.items():
                if not isinstance(row, Mapping) or row.keys() != default_value.keys():
                    raise with_values(
                        BadValueError(f"{key!r} has {row!r}; expected {list(default_value)}")
                    )
            values = {column: [row[column] for row in values] for column in default_value}
        return cls(list(d), values, default_value, shared_name=shared_name, name=name)

    @classmethod
    def from_df(
        cls,
        df: Any,
        key: str | Sequence[str],
        value: str | Sequence[str],
        default_value: Any,
        *,
        duplicates: str = "raise",
        shared_name: str | None = None,
        name: str | None = None,
    ) -> HashTable:
        """A table from columns of a frame. Eager: they come to the driver as Arrow batches.

        A list as `key` makes composite keys. A list as `value` takes a dict default, and lookups
        then give `{column: values}`. `duplicates` says what two different values for one key
        mean: `"raise"`, or keep the `"first"` or the `"last"` in the frame's order.
        """
        check_duplicates(duplicates)
        key_names, value_names = ([n] if isinstance(n, str) else list(n) for n in (key, value))
        if not key_names or not value_names:
            raise BadValueError("from_df needs at least one key column and one value column")
        names = key_names + value_names
        frame = ownership.frame_of(df)
        collected = frame.arrays([frame.find(name, "from_df") for name in names])
        columns = dict(zip(names, collected, strict=True))
        for column, array in columns.items():
            if decode.null_rows(array) is not None:
                raise BadValueError(f"column {column!r} has nulls; use dropna or fillna first")
        keys = columns[key] if isinstance(key, str) else tuple(columns[n] for n in key_names)
        arrays = {
            n: decode.to_block(columns[n], f"column {n!r}")
            if is_vector(columns[n].type)
            else columns[n]
            for n in value_names
        }
        table = cls.__new__(cls)
        values = arrays[value] if isinstance(value, str) else arrays
        table._build(keys, values, default_value, _Names(shared_name, name), duplicates)
        return table

    @classmethod
    def from_file(
        cls,
        path: PathOrUri,
        default_value: Any,
        *,
        key: entries.Choices = None,
        value: entries.Choices = None,
        key_dtype: entries.Types = None,
        value_dtype: entries.Types = None,
        delimiter: str | None = None,
        quoting: bool | None = None,
        header: bool | None = None,
        decimal: str | None = None,
        skip_lines: int = 0,
        encoding: str | None = None,
        compression: str | None = "infer",
        duplicates: str = "raise",
        shared_name: str | None = None,
        name: str | None = None,
    ) -> HashTable:
        """A table from a text file at a local path or a `pyarrow.fs` URI. Eager, on the driver.

        A file of one token per line maps each token to its line number, from 0, or with a string
        default each line number to its token. A file of two columns maps the first to the second.
        Otherwise `key` and `value` pick columns, by header name, position or
        `HashTable.LINE_NUMBER`; lists of them, and `duplicates`, work as in `from_df`.

        The text is UTF-8 unless `encoding` says otherwise. The name gives the `delimiter` (`.csv`,
        `.tsv`) and the `compression` (`.gz`, `.bz2`, `.zst`). `delimiter=""` takes lines whole, and
        `quoting=False` takes quotes as plain text. The header and the types are worked out from the
        cells. Where the file can be read in two ways, the error gives the line and the option.

        >>> import pathlib, tempfile
        >>> folder = tempfile.TemporaryDirectory()
        >>> path = pathlib.Path(folder.name, "stock.csv")
        >>> _ = path.write_text("fruit,count\\napple,3\\npear,5\\n")
        >>> sf.HashTable.from_file(path, 0).lookup(["pear", "fig"]).tolist()
        [5, 0]
        >>> folder.cleanup()
        """
        check_duplicates(duplicates)
        if header is None and entries.names_a_column(key, value):
            header = True

        def use(sheet: Sheet) -> entries.Entries:
            return entries.read_entries(
                sheet, key, value, default_value, key_dtype, value_dtype, decimal
            )

        read = read_sheet(
            path,
            delimiter,
            header,
            skip_lines,
            encoding,
            use,
            quoting=quoting,
            compression=compression,
        )
        otherwise = ", or pass duplicates='first' or duplicates='last'"
        return cls._from_entries(
            read, default_value, _Names(shared_name, name), duplicates, otherwise
        )

    @classmethod
    def from_word_vectors(
        cls,
        path: PathOrUri,
        default_value: ArrayLike | None = None,
        *,
        encoding: str | None = None,
        compression: str | None = "infer",
    ) -> HashTable:
        """A table from token to vector, from GloVe, word2vec or fastText text. Eager.

        The first line may be `rows width`. There is no quoting: a token is all that stands before
        the last `width` numbers of its line. The vectors are float32, unless `default_value` is a
        NumPy float or array of floats, whose type they then take. `encoding` and `compression` are
        as for `from_file`.

        >>> import pathlib, tempfile
        >>> with tempfile.TemporaryDirectory() as folder:
        ...     path = pathlib.Path(folder, "vectors.txt")
        ...     _ = path.write_text("the 0.5 1\\nnew york 2 3\\n")
        ...     sf.HashTable.from_word_vectors(path, 0).lookup(["new york", "?"]).tolist()
        [[2.0, 3.0], [0.0, 0.0]]
        """
        read = read_vectors(path, default_value, encoding, compression)
        return cls._from_entries(read, default_value, _Names(), "raise", "")

    @classmethod
    def _from_entries(
        cls, read: entries.Entries, default: Any, names: _Names, duplicates: str, otherwise: str
    ) -> HashTable:
        table = cls.__new__(cls)
        try:
            table._build(read.keys, read.values, default, names, duplicates)
        except BadValueError:
            # Lines are only looked for after a failure, so that a good file is hashed once.
            if duplicates == "raise" and (conflict := read.conflict(otherwise)):
                raise conflict from None
            raise
        return table

    def _build(
        self, keys: Any, values: Any, default: Any, names: _Names, repeats: str = "raise"
    ) -> None:
        what = label("HashTable", names.own if names.shared is None else names.shared)
        key_type = KeyType.infer(keys)
        batch = key_type.parse(keys, what, writing=True)
        if not len(batch) and isinstance(keys, list):
            key_type = KeyType(key_type.parts, "unknown")
        layout = TableLayout(key_type, _fields(values, default, len(batch.shape)), NoMerge(), what)
        value = build_static(layout, batch, layout.parse_values(values, batch), repeats)
        self._adopt(value, *names)

    def _adopt(self, value: TableValue, shared_name: str | None, name: str | None) -> None:
        layout = value.layout
        spec = Spec("HashTable", shared_name or name, layout.what, layout, mutable=False)
        self._declare(OwnedCopy(spec, value), shared=shared_name is not None, strict=True)


def static_copy(layout: TableLayout, keys: list[Column], values: list[Column]) -> HashTable:
    """A private `HashTable` of what another table exported."""
    layout = replace(layout, rule=NoMerge(), what=label("HashTable", None), optimizer=None)
    table = HashTable.__new__(HashTable)
    table._adopt(build_static(layout, Keys(keys, (len(keys[0]),)), values, "last"), None, None)
    return table


def _refuse_tuples(keys: Any, values: Any) -> None:
    """A tuple with a value for each of its items was probably meant as a list of keys."""
    if not isinstance(keys, tuple) or not all(np.isscalar(k) or type(k) is tuple for k in keys):
        return
    column: Any = next(iter(values.values()), None) if isinstance(values, dict) else values
    several = isinstance(column, tuple | range) or depth(column) or getattr(column, "ndim", 0)
    if several and len(column) == len(keys):
        if all(map(np.isscalar, keys)):
            meaning, spelling = "one composite key", "[keys] and [values]"
        else:
            meaning, spelling = "the columns of composite keys", "a tuple of lists"
        raise BadTypeError(
            f"keys is a tuple, which may be {len(keys)} keys or {meaning}; pass list(keys) and "
            f"list(values) for {len(keys)} keys, or {spelling} for {meaning}"
        )


def check_duplicates(duplicates: str) -> None:
    """Check a `duplicates=` argument."""
    if duplicates not in _DUPLICATES:
        raise BadValueError(f"duplicates={duplicates!r}; expected one of {_DUPLICATES}")


def _fields(values: Any, default: Any, key_axes: int) -> tuple[Field, ...]:
    if not isinstance(values, dict):
        if isinstance(default, dict):
            raise BadTypeError("default_value is a dict, but there is only one value column")
        return (Field.infer(None, values, default, key_axes),)
    if not values or not all(isinstance(name, str) for name in values):
        raise BadTypeError("several value columns are given as {column name: values}")
    if default is not None and not (isinstance(default, dict) and set(default) == set(values)):
        raise BadValueError(
            f"default_value is {default!r}; expected None, or a dict of {list(values)}"
        )
    return tuple(
        Field.infer(name, column, default and default[name], key_axes)
        for name, column in values.items()
    )
