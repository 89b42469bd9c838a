"""Describing a new data file to a table, and making sure that the table allows its rows."""

from __future__ import annotations

import re
from typing import TYPE_CHECKING, Any
from urllib.parse import unquote

import pyarrow as pa

from sparkflow.arrays.columns.decode import entries
from sparkflow.errors import BadValueError
from sparkflow.files.manifest import Fields

if TYPE_CHECKING:
    from pyarrow.parquet import ParquetFile

_NULL = "__HIVE_DEFAULT_PARTITION__"
_YEAR = re.compile(r"(?!0000)\d{4}-")
_TIMES = ("date", "timestamp", "timestamp_ntz")
_BATCH = 1024  # rows


def partition_values(folder: str, schema: Fields) -> dict[str, str | None]:
    """Those in some Hive folders, where a timestamp is in UTC, as the log spells them."""
    columns, values = {column["name"]: column for column in schema["fields"]}, {}
    for level in filter(None, folder.split("/")):
        name, text = map(unquote, level.split("=", 1))
        kind, value = columns[name]["type"], None if text == _NULL else text
        if value is None and not columns[name]["nullable"]:
            raise _null_in(name)
        if value is not None and kind in _TIMES and not _YEAR.match(value):
            raise BadValueError(
                f"the partition column {name!r} has a value outside the years 1 to 9999, which a "
                "Delta table cannot hold, so nothing was committed; leave out those rows"
            )
        # With no zone, each reader would take its own.
        values[name] = f"{value.replace(' ', 'T')}Z" if value and kind == "timestamp" else value
    return values


def require_filled(file: ParquetFile, schema: Fields) -> None:
    """Raise if a file has a null where a table's schema allows none."""
    metadata, stored = file.metadata, set(file.schema_arrow.names)
    flat = {each.path: n for n, each in enumerate(metadata.schema) if each.path == each.name}
    for column in schema["fields"]:
        name, kind = column["name"], column["type"]
        if name not in stored or (column["nullable"] and not _is_strict(kind)):
            continue
        if isinstance(kind, str):
            groups = map(metadata.row_group, range(metadata.num_row_groups))
            counts = (group.column(flat[name]).statistics for group in groups)
            if all(
                each is not None and each.has_null_count and not each.null_count for each in counts
            ):
                continue
        for batch in file.iter_batches(_BATCH, columns=[name]):
            if _has_null(batch.column(name), kind, column["nullable"]):
                raise _null_in(name)


def _is_strict(kind: Any) -> bool:
    """Whether anything inside a type may not be null."""
    return any(not nullable or _is_strict(inner) for inner, nullable in _inner(kind))


def _inner(kind: Any) -> list[tuple[Any, bool]]:
    """The types inside one, and whether each may be null."""
    if isinstance(kind, str):
        return []
    if kind["type"] == "struct":
        return [(each["type"], each["nullable"]) for each in kind["fields"]]
    if kind["type"] == "array":
        return [(kind["elementType"], kind["containsNull"])]
    return [(kind["keyType"], True), (kind["valueType"], kind["valueContainsNull"])]


def _has_null(values: pa.Array, kind: Any, nullable: bool) -> bool:
    if values.null_count and not nullable:
        return True
    if isinstance(kind, str):
        return False
    if kind["type"] == "array":
        parts: Any = [values.flatten()]
    else:
        parts = (
            entries(values).flatten() if kind["type"] == "map" else values.drop_null()
        ).flatten()
    return any(_has_null(part, *inner) for part, inner in zip(parts, _inner(kind), strict=True))


def _null_in(name: str) -> BadValueError:
    return BadValueError(
        f"column {name!r} has a null where the table's NOT NULL constraint allows none, so nothing "
        "was committed; fill or leave out those rows"
    )
