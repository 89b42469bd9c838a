"""Noticing that a file has changed between `read_parquet` and the workers' first look at it.

After that look, `files.File` knows the file's footer, and the workers check for themselves.
"""

from __future__ import annotations

import contextlib
import os
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from pyspark.errors import AnalysisException
from pyspark.sql import SparkSession

from sparkflow.engines.spark.parquet import listing, table_logs
from sparkflow.engines.spark.parquet.files import Listed, changed, differ, name_of
from sparkflow.errors import SparkflowError


class _Inode(NamedTuple):
    stamp: tuple[int, int]
    touched: int  # when anything about it last changed, which no program can set
    rights: tuple[int, ...]  # with the number of links

    def is_as(self, before: _Inode) -> bool:
        """Whether it has the same bytes, as far as that shows."""
        is_explained = self.touched == before.touched or self.rights != before.rights
        return self.stamp == before.stamp and is_explained


def _inode(path: str) -> _Inode | None:
    try:
        found = os.stat(path)
    except OSError:
        return None
    rights = found.st_mode, found.st_uid, found.st_gid, found.st_nlink
    return _Inode((found.st_size, found.st_mtime_ns), found.st_ctime_ns, rights)


class Watch:
    """The files `uris`, which Spark has just listed under `paths`.

    They are `timed` if the times that the workers are told come from that listing.
    """

    def __init__(
        self, spark: SparkSession, paths: list[str], uris: set[str], *, timed: bool = True
    ) -> None:
        self._spark, self._paths, self._uris, self.timed = spark, paths, uris, timed
        local = (name_of(uri) for uri in uris if uri.startswith("file:"))
        self._inodes = {path: inode for path in local if (inode := _inode(path))}

    @contextlib.contextmanager
    def blaming(self) -> Iterator[None]:
        """Surrounds a job over Spark's listing, which fails at a file that has gone."""
        try:
            yield
        except SparkflowError:
            raise
        except Exception as error:
            gone = self._uris - listing.files_under(self._spark, self._paths)
            if named := [uri for uri in gone if name_of(uri) in str(error) or uri in str(error)]:
                raise changed(min(named), "has gone") from None
            raise

    def require_same(self, uris: Iterable[str]) -> None:
        """Raise if one of some files is on the driver's own disk, and has changed there."""
        for uri in uris if self._inodes else ():
            before = self._inodes.get(path := name_of(uri))
            if before and not ((now := _inode(path)) and now.is_as(before)):
                raise changed(uri, "has changed" if now else "has gone")

    def require_listed(self, file: Listed) -> None:
        """The workers do not find a file as it was listed. Raise if Spark no longer does either."""
        self.require_same([file.uri])
        try:
            again = listing.listed(self._spark, [table_logs.literal(file.uri)])
            found = again.selectExpr("length", "unix_millis(modificationTime)").collect()
        except AnalysisException:
            raise changed(file.uri, "has gone") from None
        for size, time in found:
            if size != file.size or (self.timed and differ(time * 10**6, file.time)):
                raise changed(file.uri, "has changed")
