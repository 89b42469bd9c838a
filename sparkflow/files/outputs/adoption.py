"""What an append builds on: the listed files, and those that other programs have added."""

from __future__ import annotations

import functools
import json
from dataclasses import replace
from urllib.parse import unquote

import pyarrow as pa
from pyspark.sql.types import StringType, StructField, StructType

from sparkflow.arrays.columns.types import to_spark
from sparkflow.errors import BadValueError, DamagedError
from sparkflow.files.datasets import in_order
from sparkflow.files.delta.schemas import are_alike
from sparkflow.files.manifest import Fields, blaming, get
from sparkflow.files.outputs import names
from sparkflow.files.outputs.contents import Contents, Dataset
from sparkflow.files.outputs.data_file import DataFile
from sparkflow.files.outputs.folder import Commit
from sparkflow.files.stores.locating import Location

_TAIL = 8  # bytes after a footer: its length, and a magic word
_SPARK_SCHEMA = b"org.apache.spark.sql.parquet.row.metadata"


def adopting(
    latest: Commit, quarantined: Commit, places: list[Location], found: list[dict[str, int]]
) -> Contents | None:
    """The contents of a commit, with the files that others have put in its one or two folders.

    `quarantined` is the newest commit in the quarantine's own log, and `found` has each
    folder's data files with their sizes.
    """
    contents = latest.contents
    rows = _adopted(places[0], contents.data if contents else None, found[0], latest)
    before = contents.quarantine if contents else None
    failed = before
    if len(places) > 1:
        own = {file.path for file in before.files} if before else set()
        if {file.path for file in quarantined.listed}.intersection(found[1]) - own:
            raise BadValueError(
                f"the quarantine {places[1]} has rows of a write that {places[0]} does not have; "
                "delete the quarantine if they are of no use, or give another"
            )
        failed = _adopted(places[1], before, found[1], latest)
    if rows is None:
        if failed is not None:
            raise BadValueError(
                f"the quarantine {places[1]} already has data, and {places[0]} has none; give "
                'another quarantine, or pass mode="overwrite" to replace that'
            )
        return None
    if contents is not None and rows is contents.data and failed is before:
        return contents
    contents = contents or Contents(rows)
    more = (failed.rows if failed else 0) - (before.rows if before else 0)
    return replace(contents, data=rows, quarantine=failed, failed_rows=contents.failed_rows + more)


def _unlisted(place: Location, dataset: Dataset | None, found: dict[str, int]) -> dict[str, int]:
    """The files that a dataset does not list. Raises unless all that it lists are as they were."""
    others = dict(found)
    for file in dataset.files if dataset else ():
        if (size := others.pop(file.path, None)) != file.bytes:
            how = "is missing" if size is None else f"has {size:,} bytes, not {file.bytes:,}"
            raise DamagedError(
                f"{place / file.path} {how}, so the folder no longer has the rows that were "
                'committed; put the file back, or write it all again with mode="overwrite"'
            )
    return others


def _adopted(
    place: Location, dataset: Dataset | None, found: dict[str, int], latest: Commit
) -> Dataset | None:
    others = sorted(_unlisted(place, dataset, found).items())
    jobs = [functools.partial(_footer, place / path, size) for path, size in others]
    files, first = [], dataset
    for (path, size), (rows, schema) in zip(others, in_order(jobs), strict=True):
        folder, _, name = path.rpartition("/")
        if names.run_of(name) in latest.retired:
            if not rows:
                continue  # the commit removes it
            raise BadValueError(
                f"{place / path} has rows that a later write replaced; delete it, or give it "
                "another name if they should be part of the output again"
            )
        if latest.contents and latest.contents.is_described:
            raise BadValueError(
                f"another program has added {path!r} to {place}, whose stored state or profile "
                "does not count those rows; move the file away, or write again with "
                'mode="overwrite"'
            )
        keys = tuple(unquote(part.partition("=")[0]) for part in folder.split("/") if part)
        stored: Fields = {"type": "struct", "fields": _columns(schema, keys)}
        first = first or Dataset(_with_keys(stored, keys), keys, ())
        alike = are_alike(_columns(first.schema, first.partition_by), stored["fields"])
        if not alike or (rows and keys != first.partition_by):
            raise BadValueError(
                f"{place / path} has other {'partition folders' if alike else 'columns'} than the "
                'rest of its folder; move it away, or write again with mode="overwrite"'
            )
        files.append(DataFile(folder, name, rows, size))
    return replace(first, files=(*first.files, *files)) if first and files else dataset


def _footer(place: Location, size: int) -> tuple[int, Fields]:
    """How many rows a file has, and its columns as Spark's JSON."""
    from pyarrow.parquet import read_metadata

    with blaming(place):
        tail = place.read(size - _TAIL, _TAIL).to_pybytes() if size > _TAIL else b""
        length = int.from_bytes(tail[:4], "little") + _TAIL
        if tail[4:] != b"PAR1" or length > size:
            raise ValueError("it does not end as Parquet does; replace it or move it away")
        footer = b"PAR1" + place.read(size - length, length).to_pybytes()
        metadata = read_metadata(pa.BufferReader(footer))
        if text := (metadata.metadata or {}).get(_SPARK_SCHEMA):
            schema = json.loads(text)
        else:
            columns = metadata.schema.to_arrow_schema()
            schema = StructType(
                [StructField(c.name, to_spark(c.type)) for c in columns]
            ).jsonValue()
        for column in get(schema, "fields", list):
            get(column, "name", str)
        return metadata.num_rows, schema


def _columns(schema: Fields, keys: tuple[str, ...]) -> list[Fields]:
    return [column for column in schema["fields"] if column["name"] not in keys]


def _with_keys(schema: Fields, keys: tuple[str, ...]) -> Fields:
    """A folder's name does not say what type its value has."""
    columns = [StructField(key, StringType()).jsonValue() for key in keys]
    return schema | {"fields": [*schema["fields"], *columns]}
