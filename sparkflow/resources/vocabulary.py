"""`Vocabulary`."""

from __future__ import annotations

import operator
import os
import zlib
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from sparkflow.errors import BadTypeError, BadValueError
from sparkflow.files import entries
from sparkflow.files.sheet import read_sheet
from sparkflow.resources.access import Spec
from sparkflow.resources.handle import Resource, label
from sparkflow.resources.home import Home
from sparkflow.resources.table import Table
from sparkflow.values.casting import Array, read_only
from sparkflow.values.fields import Field
from sparkflow.values.keys import KeyType
from sparkflow.values.rules import Rule
from sparkflow.values.static import build_static
from sparkflow.values.table import TableLayout

_TOKENS = KeyType((str,))


class Vocabulary(Resource):
    """Numbers distinct strings 0, 1, 2, ... in the order given. It never changes.

    An unknown token is -1, or with buckets `len(tokens) + crc32(utf8) % num_oov_buckets`, which
    Spark SQL can reproduce. A null is always -1. It is private to its session.

    >>> sf.Vocabulary(["a", "b"]).lookup(["b", "?"]).tolist()
    [1, -1]
    """

    def __init__(self, tokens: Any, *, num_oov_buckets: int = 0, name: str | None = None) -> None:
        what = label("Vocabulary", name)
        options = {"num_oov_buckets": _count(num_oov_buckets, "num_oov_buckets")}
        if isinstance(tokens, set | frozenset):
            raise BadTypeError("a set has no order to number tokens by; pass sorted(tokens)")
        ordered = (
            tokens
            if hasattr(tokens, "__getitem__") and not isinstance(tokens, tuple | dict)
            else list(tokens)
        )
        batch = _TOKENS.parse(ordered, what, writing=True)
        if len(batch.shape) != 1:
            raise BadValueError(f"tokens has shape {batch.shape}; expected a list of strings")
        layout = TableLayout(
            _TOKENS, (Field.declare(None, np.dtype(np.int64), -1),), Rule("none"), what
        )
        value = build_static(layout, batch, [np.arange(len(batch))], "first")
        if value.size() < len(batch):
            (ids,), _ = value.get(batch)
            again = int(np.argmax(ids != np.arange(len(batch))))
            token = batch.columns[0][again].as_py()
            raise BadValueError(
                f"the token {token!r} is at both {ids[again]} and {again} in {what}"
            )
        self._declare(
            Home(Spec("Vocabulary", name, what, layout, mutable=False, options=options), value)
        )

    @classmethod
    def from_counts(
        cls,
        table: Table,
        *,
        top_k: int | None = None,
        min_count: float = 1,
        num_oov_buckets: int = 0,
        name: str | None = None,
    ) -> Vocabulary:
        """The keys of a table of counts, most frequent first, and in code point order on a tie."""
        if not isinstance(table, Table):
            raise BadTypeError(f"expected a table of counts, not {type(table).__name__}")
        layout = table._layout
        if not (layout.plain and isinstance(layout.fields[0].part, np.dtype)) or (
            layout.key_type != _TOKENS and len(table)
        ):
            raise BadTypeError(f"{layout.what} has to have str keys, and a number for each")
        (tokens,), (counts,) = table._reader().read("export")
        listed = pa.table({"token": tokens, "count": counts}).filter(pa.array(counts >= min_count))
        order = pc.sort_indices(listed, [("count", "descending"), ("token", "ascending")])
        kept = order if top_k is None else order[: _count(top_k, "top_k")]
        return cls(listed["token"].take(kept), num_oov_buckets=num_oov_buckets, name=name)

    @classmethod
    def from_file(
        cls,
        path: str | os.PathLike[str],
        *,
        column: str | int | None = None,
        delimiter: str | None = None,
        header: bool | None = None,
        skip_lines: int = 0,
        encoding: str | None = None,
        num_oov_buckets: int = 0,
        name: str | None = None,
    ) -> Vocabulary:
        """The lines of a text file, or one `column` of it, in order. Eager, on the driver.

        The path and the options are as for `HashTable.from_file`. A repeated token, or a blank
        line before the last token, raises with its line number.

        >>> import pathlib, tempfile
        >>> folder = tempfile.TemporaryDirectory()
        >>> path = pathlib.Path(folder.name, "vocab.txt")
        >>> _ = path.write_text("the\\nof\\n")
        >>> sf.Vocabulary.from_file(path).lookup(["of", "?"]).tolist()
        [1, -1]
        >>> folder.cleanup()
        """
        if header is None and entries.names_a_column(column):
            header = True
        several = "column= to say which has the tokens" if column is None else None
        sheet = read_sheet(path, delimiter, header, skip_lines, encoding, several=several)
        tokens = entries.read_tokens(sheet, 0 if column is None else column)
        try:
            return cls(tokens.text, num_oov_buckets=num_oov_buckets, name=name)
        except BadValueError:
            if repeat := entries.repeated_token(tokens):
                raise repeat from None
            raise

    @property
    def num_oov_buckets(self) -> int:
        """How many ids, after those of the tokens, unknown tokens share."""
        return int(self._access.spec.options["num_oov_buckets"])

    @property
    def tokens(self) -> Array:
        """A read-only array of the tokens, so that `tokens[ids]` decodes."""
        access = self._reader()
        if (tokens := access.memo.get(None)) is None:
            (keys,), (ids,) = access.read("export")
            listed = keys.take(np.argsort(ids)).to_numpy(zero_copy_only=False)
            tokens = access.memo[None] = read_only(listed)
        return tokens

    def __len__(self) -> int:
        return int(self._reader().read("size"))

    def lookup(self, tokens: Any) -> Any:
        """The int64 id of each token, shaped like `tokens`; an int for one token."""
        access = self._reader()
        batch = _TOKENS.parse(tokens, access.spec.what)
        (ids,), found = access.read("get", batch)
        ids[~found] = -1
        unknown = np.flatnonzero(~(found if batch.nulls is None else found | batch.nulls))
        if self.num_oov_buckets and len(unknown):
            # Once per distinct token: zlib has no batch form.
            coded = batch.columns[0].take(unknown).cast(pa.large_binary()).dictionary_encode()
            sums = np.fromiter(map(zlib.crc32, coded.dictionary.to_pylist()), np.int64)
            ids[unknown] = len(self) + (sums % self.num_oov_buckets)[coded.indices.to_numpy()]
        return ids.reshape(batch.shape) if batch.shape else ids.item()


def _count(number: Any, what: str) -> int:
    if not hasattr(number, "__index__") or number < 0:
        raise BadValueError(f"{what}={number!r}; expected a whole number that is not negative")
    return operator.index(number)
