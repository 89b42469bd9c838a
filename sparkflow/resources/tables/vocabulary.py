"""`Vocabulary`."""

from __future__ import annotations

import functools
import numbers
import zlib
from collections.abc import Iterable
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import DTypeLike

from sparkflow.arrays.arithmetic import Array, whole_number
from sparkflow.arrays.keys.casting import read_only, refuse_spark
from sparkflow.arrays.keys.keys import Keys, KeyType
from sparkflow.errors import BadTypeError, BadValueError, CastError, with_values
from sparkflow.files.stores.uris import PathOrUri
from sparkflow.resources.handle import OwnedCopy, label
from sparkflow.resources.tables import shortcuts
from sparkflow.resources.tables.keyed import UNKNOWN, Keyed
from sparkflow.resources.tables.table import Table
from sparkflow.resources.tables.text import entries
from sparkflow.resources.tables.text.sheet import read_sheet
from sparkflow.state.combiners.ufuncs import NoMerge
from sparkflow.state.copies.access import Access, Spec
from sparkflow.state.protocols import KeysLike
from sparkflow.state.table.building import build_static
from sparkflow.state.table.fields import Field
from sparkflow.state.table.value import TableLayout, TableValue

_SIZE = ()  # the key of the number of tokens in the memo, where None is that of `tokens`


class Vocabulary(Keyed):
    """Numbers distinct strings, or integers, 0, 1, 2, ... in the order given. It never changes.

    An unknown token is -1, or with buckets `len(tokens) + crc32(utf8) % num_oov_buckets`, which
    Spark SQL can reproduce. An integer hashes as its decimal text. A null is always -1. It is
    private to its session.

    >>> sf.Vocabulary(["a", "b"]).lookup(["b", "?"]).tolist()
    [1, -1]
    """

    def __init__(
        self, tokens: Iterable[KeysLike], *, num_oov_buckets: int = 0, name: str | None = None
    ) -> None:
        what = label("Vocabulary", name)
        options = {"num_oov_buckets": whole_number("num_oov_buckets", num_oov_buckets, least=0)}
        key_type, batch = _parse_tokens(tokens, what)
        field = Field.declare(None, np.dtype(np.int64), -1)
        layout = TableLayout(key_type, (field,), NoMerge(), what)
        value = build_static(layout, batch, [np.arange(len(batch))], "first")
        if value.size() < len(batch):
            (ids,), _ = value.get(batch)
            again = int(np.argmax(ids != np.arange(len(batch))))
            token = batch.columns[0][again : again + 1].tolist()[0]
            raise with_values(
                BadValueError(f"the token {token!r} is at both {ids[again]} and {again} in {what}")
            )
        spec = Spec("Vocabulary", name, what, layout, mutable=False, options=options)
        resource = OwnedCopy(spec, value)
        resource.checkpointed = False
        self._declare(resource)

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
        """The keys of a table of counts, most frequent first, and in ascending order on a tie."""
        if not isinstance(table, Table):
            raise BadTypeError(f"expected a table of counts, not {type(table).__name__}")
        layout = table._layout
        counted = layout.plain and isinstance(layout.fields[0].part, np.dtype)
        if not counted or (layout.key_type.parts[0] is bytes and len(table)):
            raise BadTypeError(
                f"{layout.what} has to have str or integer keys, and a number for each"
            )
        if isinstance(min_count, bool) or not isinstance(min_count, numbers.Real):
            raise BadTypeError(f"{min_count=}; expected a number")
        (tokens,), (counts,) = table._reader().read(TableValue.export)
        frequent = pa.array(np.asarray(counts) >= min_count)
        listed = pa.table({"token": tokens, "count": counts}).filter(frequent)
        order = pc.sort_indices(listed, [("count", "descending"), ("token", "ascending")])
        kept = order if top_k is None else order[: whole_number("top_k", top_k, least=0)]
        return cls(listed["token"].take(kept), num_oov_buckets=num_oov_buckets, name=name)

    @classmethod
    def from_file(
        cls,
        path: PathOrUri,
        *,
        column: str | int | None = None,
        key_dtype: DTypeLike | None = None,
        delimiter: str | None = None,
        quoting: bool | None = None,
        header: bool | None = None,
        skip_lines: int = 0,
        encoding: str | None = None,
        compression: str | None = "infer",
        num_oov_buckets: int = 0,
        name: str | None = None,
    ) -> Vocabulary:
        """The lines of a text file, or one `column` of it, in order. Eager, on the driver.

        The path and the options are as for `HashTable.from_file`. A repeated token, or a blank
        line before the last token, raises with its line number. The tokens are strings, unless
        `key_dtype` is an integer type.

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
        chosen = 0 if column is None else column
        use = functools.partial(entries.read_tokens, column=chosen, dtype=key_dtype)
        lines, tokens = read_sheet(
            path,
            delimiter,
            header,
            skip_lines,
            encoding,
            use,
            several=several,
            quoting=quoting,
            compression=compression,
        )
        try:
            return cls(tokens, num_oov_buckets=num_oov_buckets, name=name)
        except BadValueError:
            if repeat := entries.repeated_token(lines, tokens):
                raise repeat from None
            raise

    @property
    def num_oov_buckets(self) -> int:
        """How many ids, after those of the tokens, unknown tokens share."""
        return int(self._access.spec.options["num_oov_buckets"])

    @property
    def num_ids(self) -> int:
        """How many ids there are: those of the tokens, and then those of the buckets."""
        return len(self) + self.num_oov_buckets

    @property
    def tokens(self) -> Array:
        """A read-only array of the tokens, so that `tokens[ids]` decodes."""
        access = self._reader()
        if (tokens := access.memo.get(None)) is None:
            (keys,), (ids,) = access.read(TableValue.export)
            listed = self._layout.key_type.present([keys.take(np.argsort(ids))])
            tokens = access.memo[None] = read_only(listed)
        return tokens

    def _shortcuts(self) -> shortcuts.Shortcuts:
        return {"lookup": shortcuts.token_lookup(self._access, self._layout, self.lookup)}

    def lookup(self, tokens: Any, *, ragged: bool = False) -> Any:
        """The int64 id of each token, shaped like `tokens`; an int for one. Also `vocabulary[t]`.

        With `ragged`, the tokens are a list of lists or an Arrow list array, and the result is an
        Arrow list array with the same row lengths.
        """
        access = self._access
        if access.routed:
            access = access.route()
        if ragged:
            rows, flat = self._flatten(tokens)
            return rows.nest(self._ids(access, flat))
        if type(tokens) is str or type(tokens) is int:
            known = access.memo.get(tokens, UNKNOWN)
            if known is UNKNOWN:
                known = self._lookup_one(access, tokens)
            if known is None:
                return self._bucket(access, tokens)
            if known is not UNKNOWN:
                return known
        ids = self._ids(access, tokens)
        return ids if ids.ndim else ids.item()

    def _bucket(self, access: Access, token: str | int) -> int:
        buckets: int = access.spec.options["num_oov_buckets"]
        if not buckets:
            return -1
        size: int = access.memo.get(_SIZE) or access.recall(_SIZE, TableValue.size)
        return size + zlib.crc32(str(token).encode()) % buckets

    def _ids(self, access: Access, tokens: KeysLike) -> Array:
        batch = self._layout.key_type.parse(tokens, access.spec.what)
        (ids,), found = access.read(TableValue.get, batch)
        ids[~found] = -1
        unknown = np.flatnonzero(~(found if batch.nulls is None else found | batch.nulls))
        if self.num_oov_buckets and len(unknown):
            # Once per distinct token: zlib has no batch form.
            coded = pc.dictionary_encode(batch.columns[0].take(unknown))
            texts = coded.dictionary.cast(pa.large_string()).cast(pa.large_binary())
            sums = np.fromiter(map(zlib.crc32, texts.to_pylist()), np.int64)
            ids[unknown] = len(self) + (sums % self.num_oov_buckets)[coded.indices.to_numpy()]
        return np.asarray(ids).reshape(batch.shape)


def _parse_tokens(tokens: Any, what: str) -> tuple[KeyType, Keys]:
    refuse_spark(tokens, "tokens")
    if isinstance(tokens, set | frozenset):
        raise BadTypeError("a set has no order to number tokens by; pass sorted(tokens)")
    if not isinstance(tokens, Iterable) or getattr(tokens, "ndim", 1) == 0:
        raise BadTypeError(f"tokens is {tokens!r}; expected a list of strings or of integers")
    if not hasattr(tokens, "__getitem__") or isinstance(tokens, tuple | dict):
        tokens = list(tokens)
    if isinstance(tokens, pa.Array | pa.ChunkedArray):
        dtype = pa.array([], tokens.type).to_numpy(zero_copy_only=False).dtype
    else:
        dtype = getattr(tokens, "dtype", None)
    if dtype == np.uint64:  # later tokens may be large, even if none of these is
        key_type = KeyType.declare(np.uint64)
    elif len(tokens) or getattr(dtype, "kind", None) in ("i", "u"):
        key_type = KeyType.infer(tokens)
    else:
        key_type = KeyType((str,))
    if key_type.form != "single" or key_type.parts[0] is bytes:
        raise CastError(f"the tokens of {what} are {key_type}; expected strings or integers")
    batch = key_type.parse(tokens, what, writing=True)
    if len(batch.shape) != 1:
        raise BadValueError(f"tokens has shape {batch.shape}; expected a flat list")
    return key_type, batch
