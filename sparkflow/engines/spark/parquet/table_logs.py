"""Finding the logs above some files, and refusing tables whose logs say which rows still count."""

from __future__ import annotations

import os
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from urllib.parse import unquote

from pyspark.sql import SparkSession

from sparkflow.engines.private import members
from sparkflow.engines.spark.parquet.files import name_of
from sparkflow.engines.spark.parquet.listing import files_of
from sparkflow.errors import BadValueError
from sparkflow.files.outputs.folder import VERSIONS
from sparkflow.files.outputs.names import folders_of, run_of


@dataclass(frozen=True)
class _Format:
    """The patterns are of paths from the table's own folder."""

    name: str
    reader: str  # what reads it
    log: str  # a file or a folder
    proof: str  # a file there
    rows: str  # how a data file's path starts


_VISIBLE = r"[^_.]|[^/]*="
_BY = "spark.read.format({!r})"
_FORMATS = (
    _Format("Delta Lake", "sf.read_delta", "_delta_log", r"_delta_log/\d+\.", _VISIBLE),
    _Format(
        "Hudi",
        _BY.format("hudi"),
        ".hoodie/hoodie.properties",
        r"\.hoodie/hoodie\.properties",
        _VISIBLE,
    ),
    _Format(
        "Iceberg", _BY.format("iceberg"), "metadata", r"metadata/[^/]*\.metadata\.json", r"data/"
    ),
    _Format(
        "Paimon",
        _BY.format("paimon"),
        "snapshot",
        r"snapshot/snapshot-\d",
        r"([^/]*=[^/]*/)*bucket-",
    ),
)
_OUTPUT = _Format("sparkflow", "sf.read_parquet", VERSIONS, rf"{VERSIONS}/\d+\.", _VISIBLE)
_STORE = re.compile(r"[^/]*//[^/]*/")  # a URI up to its path
_SPECIAL = re.compile(r"[][{}*?,\\]")  # in Hadoop's globs


def outputs_above(spark: SparkSession, uris: Iterable[str]) -> dict[str, set[str]]:
    """The names in the log of each `sf.write` output above some files, by its folder's URI.

    It raises if a folder above them is another kind of table. Spark looks, as it alone may have
    access.
    """
    outputs: dict[str, set[str]] = {}
    for root, files in _by_store(uris).items():
        some = list({file.rpartition("/")[0]: file for file in files}.values())
        outputs |= _look(spark, root, list(_suspects(some)), files[0])
        # Several outputs may be the Hive folders of one dataset. Their files' names tell.
        known = tuple(outputs)
        others = (file for file in files if not (root + file).startswith(known))
        runs = {run: file for file in others if (run := run_of(file.rpartition("/")[2]))}
        folders = [f"{folder}/" for folder in folders_of(runs.values()) if "=" in folder]
        outputs |= _look(spark, root, [(folder, _OUTPUT) for folder in folders], files[0])
    return outputs


def existing(spark: SparkSession, uris: Iterable[str], known: str) -> set[str]:
    """The files at or under some URIs, which are on the store of a `known` file."""
    root = store[0] if (store := _STORE.match(known)) else ""
    paths = [uri.removeprefix(root) for uri in uris]
    return set(_found(spark, root, paths, known.removeprefix(root)))


def literal(uri: str) -> str:
    """What Spark has to be given for the file that it lists with this URI."""
    return _SPECIAL.sub(r"\\\g<0>", unquote(uri))


def _by_store(uris: Iterable[str]) -> dict[str, list[str]]:
    stores: dict[str, list[str]] = {}
    for uri in sorted(uris):
        if store := _STORE.match(uri):
            stores.setdefault(store[0], []).append(uri[store.end() :])
    return stores


def _look(
    spark: SparkSession, root: str, folders: list[tuple[str, _Format]], known: str
) -> dict[str, set[str]]:
    suspects = {folder + kind.log: (folder, kind) for folder, kind in folders}
    outputs: dict[str, set[str]] = {}
    for found in _found(spark, root, list(suspects), known):
        path = found.removeprefix(root)
        for log in (path, path.rpartition("/")[0]):
            folder, kind = suspects.get(log, ("", None))
            if not (kind and re.match(kind.proof, path[len(folder) :])):
                continue
            if kind is not _OUTPUT:
                table = name_of(root + folder).rstrip("/")
                raise BadValueError(
                    f"{table} is a table of {kind.name}, whose Parquet files also hold rows "
                    f"that were deleted or overwritten; read it with {kind.reader}, or use "
                    "spark.read.parquet if you want those rows too"
                )
            outputs.setdefault(root + folder, set()).add(path.rpartition("/")[2])
    return outputs


def _suspects(files: list[str]) -> Iterable[tuple[str, _Format]]:
    """The folders that could be tables with these files. Of Hive's folders, only the first's."""
    for file in files:
        parts = file.split("/")
        for depth in range(len(parts)):
            if file is files[0] or not depth or "=" not in parts[depth - 1]:
                folder = "".join(f"{part}/" for part in parts[:depth])
                rest = file[len(folder) :]
                kinds = (*_FORMATS, _OUTPUT)
                yield from ((folder, kind) for kind in kinds if re.match(kind.rows, rest))


def _found(spark: SparkSession, root: str, paths: Sequence[str], known: str) -> list[str]:
    """The files at or under some paths. One glob asks for all, and `known` makes it match.

    A folder that Spark may not look into fails the whole glob, which is then halved.
    """
    if root.startswith("file:") and _is_here(spark, root + known):
        paths = [path for path in paths if os.path.lexists(name_of(root + path))]
    if not paths:
        return []
    if len(paths) > 1:
        # Hadoop drops the escapes inside braces, so any character stands in for a special one.
        alternatives = ",".join(_SPECIAL.sub("?", unquote(path)) for path in [*paths, known])
        asked = [f"{root}{{{alternatives}}}"]
    else:
        asked = [root + literal(paths[0])]
    try:
        reader = spark.read.format("binaryFile")
        reader = reader.options(recursiveFileLookup=True, ignoreMissingFiles=True)
        # Twice, since Spark would look for a stream's log under a single path.
        return sorted(files_of(reader.load(asked * 2)))
    except Exception:  # each engine and file system has its own
        halves = (paths[: len(paths) // 2], paths[len(paths) // 2 :]) if len(paths) > 1 else ()
        return [file for half in halves for file in _found(spark, root, half, known)]


def _is_here(spark: SparkSession, uri: str) -> bool:
    """Whether Spark lists a local file on the disk that this process sees."""
    return not members.is_remote_session(spark) and os.path.exists(name_of(uri))
