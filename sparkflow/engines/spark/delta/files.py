"""The files of a version as Spark lists them, with the partition values that the log gives them."""

from __future__ import annotations

import itertools
import json
import re
from collections.abc import Sequence
from urllib.parse import quote, unquote

import pyarrow as pa
from pyspark.sql import Column, DataFrame, SparkSession, types
from pyspark.sql import functions as sql

from sparkflow.files.delta.snapshot import TableFile, is_absolute

DESCRIBING = ("uri", "bytes", "time")
_ROOT = re.compile(r"[^/]*(//[^/]*)?")  # of a URI, up to its path
_PLAIN = re.compile(r"[\w/:.,=%+@~()-]*", re.ASCII)  # means itself between quotes in any session


def path_of(uri: str) -> str:
    """What a file is known by, however its store is named and its path escaped."""
    return unquote(_ROOT.sub("", uri, 1))


def uri_of(table: str, file: TableFile) -> str:
    """That of a file in the table with this URI."""
    return file.spelled if is_absolute(file.spelled) else f"{table}/{quote(file.path)}"


def folders(uris: Sequence[str]) -> list[str]:
    """The fewest of some files' own folders under which they all are."""
    found: list[str] = []
    for folder in sorted({f"{uri.rpartition('/')[0]}/" for uri in uris}):
        if not (found and folder.startswith(found[-1])):
            found.append(folder)
    return [folder[:-1] for folder in found]


def key(uri: str) -> str:
    """SQL for a URI in one of the two spellings that Spark has for it."""
    return f"replace({uri}, ':///', ':/')"


def among(uri: str, uris: Sequence[str]) -> Column:
    """Whether the URI in some SQL is one of these. `isin` would call the JVM for each."""
    texts = (each.replace(":///", ":/") for each in sorted(uris))
    listed = (f"'{t}'" if _PLAIN.fullmatch(t) else f"string(X'{t.encode().hex()}')" for t in texts)
    return sql.expr(f"{key(uri)} IN ({', '.join(listed)})")


def described(
    spark: SparkSession,
    files: Sequence[tuple[str, int, int]],
    values: Sequence[tuple[types.DataType, pa.Array]],
    tasks: int,
) -> DataFrame:
    """A row for each file, with the columns of `DESCRIBING` and then its partition `values`.

    They are literals in the plan, so no job makes them, and no engine needs a table from here.
    """
    names = [*DESCRIBING, *(f"p{n}" for n in range(len(values)))]
    cells = zip(*zip(*files, strict=True), *(_texts(each) for _, each in values), strict=True)
    rows = [dict(zip(names, row, strict=True)) for row in cells] if files else []
    tasks = max(min(tasks, len(rows)), 1)
    ends = [len(rows) * task // tasks for task in range(tasks + 1)]
    shares = sql.array(*(sql.lit(json.dumps(rows[a:b])) for a, b in itertools.pairwise(ends)))
    kinds = ["uri string", "bytes long", "time long", *(f"{name} string" for name in names[3:])]
    share = sql.element_at(shares, sql.expr("int(id) + 1"))
    parsed = sql.from_json(share, f"array<struct<{', '.join(kinds)}>>", {"mode": "FAILFAST"})
    typed = (_typed(n, kind).alias(n) for n, (kind, _) in zip(names[3:], values, strict=True))
    return (
        spark.range(tasks, numPartitions=tasks)
        .select(sql.inline(parsed))
        .select(*DESCRIBING, *typed)
    )


def _texts(values: pa.Array) -> list[str | None]:
    """As `_typed` reads them."""
    if pa.types.is_date(values.type):
        values = values.view(pa.int32())
    elif pa.types.is_timestamp(values.type):
        values = values.view(pa.int64()) if values.type.tz else values.cast(pa.string())
    return [
        each if each is None else each.hex() if isinstance(each, bytes) else str(each)
        for each in values.to_pylist()
    ]


def _typed(name: str, kind: types.DataType) -> Column:
    if isinstance(kind, types.DateType):
        return sql.expr(f"date_from_unix_date(int({name}))")
    if isinstance(kind, types.TimestampType):
        return sql.expr(f"timestamp_micros(bigint({name}))")
    return sql.unhex(name) if isinstance(kind, types.BinaryType) else sql.col(name).cast(kind)
