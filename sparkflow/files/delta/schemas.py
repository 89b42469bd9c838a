"""The columns of a table, as the JSON that Spark and Delta Lake have in common."""

from __future__ import annotations

import json
from collections.abc import Iterator, Sequence
from typing import Any

from sparkflow.errors import BadTypeError
from sparkflow.files.delta.library import deltalake, is_early
from sparkflow.files.manifest import Fields

CHAR = "__CHAR_VARCHAR_TYPE_STRING"  # in a column's metadata, a limit on its length
_TYPES = {
    *("boolean", "byte", "short", "integer", "long", "float", "double", "decimal"),
    *("string", "binary", "date", "timestamp", "timestamp_ntz", "struct", "array", "map"),
}
_RULES = ("delta.", CHAR, "CURRENT_DEFAULT", "EXISTS_DEFAULT")  # how their metadata keys start
_INNER = ("elementType", "keyType", "valueType")
_NULLABLE = ("containsNull", "valueContainsNull")


def parts(schema: Fields, within: str = "") -> Iterator[tuple[str, str, Fields]]:
    """Each column and all that is inside it, with its name, its type's name and its metadata."""

    def inside(name: str, kind: Any, metadata: Fields) -> Iterator[tuple[str, str, Fields]]:
        if isinstance(kind, str):
            yield name, kind.partition("(")[0], metadata
            return
        yield name, kind["type"], metadata
        for key in filter(kind.__contains__, _INNER):
            yield from inside(name, kind[key], {})
        if "fields" in kind:
            yield from parts(kind, f"{name}.")

    for column in schema["fields"]:
        yield from inside(within + column["name"], column["type"], column["metadata"])


def odd_type(schema: Fields) -> str | None:
    """Names a column whose type is not in every Delta table and every Spark, if there is one."""
    for name, kind, metadata in parts(schema):
        if "__COLLATIONS" in metadata:
            return f"column {name!r} has a collation"
        if kind not in _TYPES:
            return f"column {name!r} has the type {'of a Python class' if kind == 'udt' else kind}"
    return None


def plain(kind: Any) -> Any:
    """A type in which all may be null, and whose metadata has none of the rules of a table."""
    if isinstance(kind, str):
        return kind
    made = kind | {key: plain(kind[key]) for key in _INNER if key in kind}
    made |= {key: True for key in _NULLABLE if key in kind}
    return made | {"fields": list(map(_plain_column, kind["fields"]))} if "fields" in kind else made


def _plain_column(column: Fields) -> Fields:
    metadata = {key: each for key, each in column["metadata"].items() if not key.startswith(_RULES)}
    return column | {"type": plain(column["type"]), "nullable": True, "metadata": metadata}


def are_alike(first: Fields | list[Fields], second: Fields | list[Fields]) -> bool:
    """Whether two schemas, or some of their columns, have the same names and types."""
    return bool(_bare(first) == _bare(second))


def _bare(part: Any) -> Any:
    if isinstance(part, dict):
        loose = ("nullable", "metadata", *_NULLABLE)
        return {key: _bare(each) for key, each in part.items() if key not in loose}
    return list(map(_bare, part)) if isinstance(part, list) else part


def replacing(there: Fields | None, new: Fields) -> Fields:
    """The schema after an overwrite. Columns that stay keep their NOT NULL and their comments."""
    old = {column["name"]: column for column in there["fields"]} if there else {}

    def column(own: Fields) -> Fields:
        if (kept := old.get(own["name"])) is None or not are_alike(kept, own):
            return own
        comment = {key: text for key, text in kept["metadata"].items() if key == "comment"}
        return {**kept, "metadata": comment | own["metadata"]}

    return new | {"fields": list(map(column, plain(new)["fields"]))}


def require_storable(schema: Fields, partition_by: Sequence[str]) -> None:
    """Raise unless a table can have these columns."""
    if (odd := odd_type(schema)) is not None:
        raise BadTypeError(f"{odd}, which format='delta' does not write; cast it, or leave it out")
    for column in schema["fields"]:
        inside = {kind for _, kind, _ in parts({"fields": [column]})}
        if inside >= {"map", "timestamp_ntz"} and is_early():  # it would make an invalid table
            raise BadTypeError(
                f"column {column['name']!r} has a map and a timestamp without a zone, which needs "
                "deltalake 1.7; upgrade that package, or cast the timestamp"
            )
        if column["name"] in partition_by and column["type"] == "binary":
            raise BadTypeError(
                f"the partition column {column['name']!r} has bytes, which the readers of Delta "
                "tables do not agree on; partition by hex() of it"
            )
    try:
        native(plain(schema))
    except ValueError as error:
        raise BadTypeError(f"deltalake does not take these columns: {error}") from error


def native(schema: Fields) -> Any:
    """As the package takes it."""
    return deltalake().Schema.from_json(json.dumps(schema))
