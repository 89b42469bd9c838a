"""Making sure that the files which Spark lists in an output of `sf.write` are one whole commit.

Only Spark is asked, since it may see a store that the driver does not.
"""

from __future__ import annotations

import fnmatch
import posixpath
import re
import time
from collections.abc import Callable
from typing import TypeVar
from urllib.parse import quote, unquote

from pyspark.sql import SparkSession

from sparkflow.engines.spark.parquet import listing, table_logs
from sparkflow.engines.spark.parquet.files import name_of
from sparkflow.errors import DamagedError, StorageError
from sparkflow.files.outputs import names
from sparkflow.files.outputs.folder import DONE, VERSIONS, Commit, OutputFolder
from sparkflow.files.stores.locating import Location

T = TypeVar("T")

_PAUSES = (0.0, 0.1, 0.2, 0.4, 0.8, 1.6)  # seconds before each further look
_ASKED = 20  # files that are looked for, of those that a listing should perhaps have had
_MANIFEST = re.compile(r"([0-9]{12})\.json")


class TornError(StorageError):
    """A listing may be of no one commit."""


def patiently(read: Callable[[], T]) -> T:
    """Read again while a writer seems to be moving its files."""
    for pause in _PAUSES:
        try:
            return read()
        except TornError:
            time.sleep(pause)
    return read()


def require_whole(spark: SparkSession, paths: list[str], uris: set[str]) -> None:
    """Raise unless the files `uris`, which were listed under `paths`, are whole commits."""
    doubtful: dict[str, Commit] = {}
    for folder, log in table_logs.outputs_above(spark, uris).items():
        number, found = _latest(log), _within(folder, uris)
        ending = f".{names.digest(found)}{DONE}"
        if not number or any(name.endswith(ending) for name in _marks(log, number)):
            continue
        doubtful[folder] = commit = _read(spark, folder, number)
        if commit.run and commit.done not in log:
            raise TornError(_moving(folder))
        for path in sorted(found.difference(file.path for file in commit.listed)):
            if names.run_of(path.rpartition("/")[2]) in commit.retired:
                raise TornError(
                    f"{name_of(folder)}{path} has rows that a later write replaced; delete it, "
                    "or read again if a write has just ended"
                )
    if not doubtful:
        return
    # Only a part was asked for, or another program has been here. So list again between two looks.
    again = listing.files_under(spark, paths)
    logs = table_logs.outputs_above(spark, uris)
    for folder, commit in doubtful.items():
        same = _within(folder, again) == _within(folder, uris)
        if not same or _latest(logs.get(folder, set())) != commit.number:
            raise TornError(_busy(folder))
        _require_none_missing(spark, paths, uris, folder, commit)


def unfinished(spark: SparkSession, paths: list[str]) -> str | None:
    """What to say if one of some paths, which Spark cannot read, is an output in mid-commit."""
    for path in paths:
        found = listing.files_under(spark, [f"{path.rstrip('/')}/{VERSIONS}"] * 2)
        log = {uri.rpartition("/")[2] for uri in found}
        if (number := _latest(log)) and not _marks(log, number):
            return _moving(min(found).rpartition(VERSIONS)[0])
    return None


def _latest(log: set[str]) -> int:
    return max((int(match[1]) for match in map(_MANIFEST.fullmatch, log) if match), default=0)


def _marks(log: set[str], number: int) -> list[str]:
    return [name for name in log if name.startswith(f"{number:012}.") and name.endswith(DONE)]


def _within(folder: str, uris: set[str]) -> set[str]:
    return {unquote(uri[len(folder) :]) for uri in uris if uri.startswith(folder)}


def _read(spark: SparkSession, folder: str, number: int) -> Commit:
    shown = name_of(folder).rstrip("/")
    log = OutputFolder(Location(shown, shown)).log
    manifest = table_logs.literal(f"{folder}{VERSIONS}/{number:012}.json")
    try:
        rows = spark.read.format("binaryFile").load(manifest).select("content").collect()
    except Exception:  # each engine and file system has its own
        rows = None
    if rows is None:
        raise TornError(
            f"Spark cannot read {log.manifest(number)}, which says what {shown} holds; see that "
            "it may, or read again if other writers have just replaced that file"
        )
    return log.parse(number, bytes(rows[0][0]) if rows else b"")


def _require_none_missing(
    spark: SparkSession, paths: list[str], uris: set[str], folder: str, commit: Commit
) -> None:
    """The paths are matched only roughly, so a file that they may take in is looked for."""
    parts = (posixpath.normpath(re.sub(r"^[\w+.-]+:(//[^/]*)?", "", path)) for path in paths)
    globs = [re.sub(r"\{.*\}", "*", re.sub(r"^(\.*/)+", "", part)) for part in parts]
    taken = re.compile("|".join(fnmatch.translate(f"*/{glob}/*") for glob in globs))
    found, start = _within(folder, uris), unquote(folder)
    absent = [file.path for file in commit.listed if file.path not in found]
    if wanted := [path for path in absent if taken.match(f"{start}{path}/")][:_ASKED]:
        known = min(uri for uri in uris if uri.startswith(folder))
        there = table_logs.existing(spark, (folder + quote(path, "/=") for path in wanted), known)
        if missing := set(wanted) - _within(folder, there):
            log = table_logs.outputs_above(spark, [known]).get(folder, set())
            if _latest(log) != commit.number:
                raise TornError(_busy(folder))
            raise DamagedError(
                f"{name_of(folder)}{min(missing)} is missing, though the output's last commit "
                "lists it; put it back, or use spark.read.parquet to read the rows that are left"
            )


def _moving(folder: str) -> str:
    return (
        f"the files of the last commit to {name_of(folder).rstrip('/')} are not all in place. If a "
        "write is running, read again when it has ended. If not, it was cut short, and the next "
        "sf.write with the same path and quarantine finishes it, in any mode"
    )


def _busy(folder: str) -> str:
    return (
        f"writers kept committing to {name_of(folder).rstrip('/')} while its files were listed; "
        "read it again"
    )
