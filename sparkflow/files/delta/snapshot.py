"""One version of a table: its terms and its files."""

from __future__ import annotations

import functools
import hashlib
import json
import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple
from urllib.parse import quote, unquote

import pyarrow as pa

from sparkflow.files.delta.features import DELETION_VECTORS, Terms

_UNESCAPED = "!$&'()+,/:;=@"  # in the paths that the package writes, besides what `quote` leaves
_ABSOLUTE = re.compile(r"(?i)[a-z][a-z0-9+.-]*:/")


class TableFile(NamedTuple):
    """A data file, as the log has it."""

    spelled: str  # its path as a URI, most often a relative one
    bytes: int
    time: int  # in milliseconds
    rows: int | None  # with the deleted ones

    @property
    def path(self) -> str:
        """Where it is, from the table's folder, unless it `is_absolute`."""
        return unquote(self.spelled)

    @property
    def is_removable(self) -> bool:
        """The package escapes a path anew to remove it, and the file stays if the two differ."""
        return quote(self.path, _UNESCAPED) == self.spelled


def is_absolute(path: str) -> bool:
    """Whether a file's path has a scheme, as in a shallow clone."""
    return bool(_ABSOLUTE.match(path))


@dataclass(frozen=True, eq=False)
class Snapshot:
    """It never changes. It has no files unless its terms let it be read."""

    version: int
    terms: Terms
    actions: pa.Table | None  # a row for each file, with its statistics and partition values
    deleted: Mapping[str, int]  # by the path of a file with a deletion vector, the rows in that
    mark: int | None = None  # see `Table`; only its `refresh` looks for it

    @classmethod
    def of(cls, handle: Any) -> Snapshot:
        """The version that a `DeltaTable` has loaded."""
        metadata, protocol = handle.metadata(), handle.protocol()
        terms = Terms(
            json.loads(handle.schema().to_json()),
            tuple(metadata.partition_columns),
            metadata.configuration,
            protocol.min_reader_version,
            protocol.min_writer_version,
            frozenset(protocol.reader_features or ()),
            frozenset(protocol.writer_features or ()),
        )
        if any(terms.unread()):
            return cls(handle.version(), terms, None, {})
        actions = pa.table(handle.get_add_actions())
        has_vectors = DELETION_VECTORS in terms.reader_features and actions.num_rows
        return cls(
            handle.version(), terms, actions, _deleted(handle, actions) if has_vectors else {}
        )

    @functools.cached_property
    def files(self) -> list[TableFile]:
        """In the order of the `actions`."""
        names = "path", "size_bytes", "modification_time", "num_records"
        columns = [] if self.actions is None else self.actions.select(names).columns
        return list(map(TableFile._make, zip(*(each.to_pylist() for each in columns), strict=True)))

    @functools.cached_property
    def paths(self) -> dict[str, int]:
        """Of each file, with the number of its rows that are deleted."""
        return dict.fromkeys((file.path for file in self.files), 0) | dict(self.deleted)

    @functools.cached_property
    def digest(self) -> str:
        """The same for two versions that have the same rows in the same files."""
        return digest(self.paths)

    def column(self, kind: str, name: str) -> pa.Array | None:
        """For each file, a column's "partition" value, "min" or "max", if the log has such."""
        if self.actions is None or kind not in self.actions.column_names:
            return None
        group = self.actions.column(kind).combine_chunks()
        place = group.type.get_field_index(name)
        found: pa.Array | None = None if place < 0 else group.flatten()[place]
        return found


def digest(paths: Mapping[str, int]) -> str:
    """That of a snapshot with these `paths`. docs/formats.md defines it."""
    text = "".join(f"{path}\0{deleted}\0" for path, deleted in sorted(paths.items()))
    return hashlib.sha256(text.encode()).hexdigest()[:32]


def _deleted(handle: Any, actions: pa.Table) -> dict[str, int]:
    """Only newer releases of the package show the vectors among the actions."""
    paths: dict[str, list[str]] = {}  # by the name of the file
    for path in map(unquote, actions.column("path").to_pylist()):
        paths.setdefault(path.rpartition("/")[2], []).append(path)
    found = {}
    for batch in pa.RecordBatchReader.from_stream(handle.deletion_vectors()):
        for uri, kept in zip(map(unquote, batch[0].to_pylist()), batch[1], strict=True):
            named = paths[uri.rpartition("/")[2]]
            path = max(named, key=lambda path: uri.endswith(path) * len(path))
            found[path] = kept.values.false_count
    return found
