"""One Parquet file, with the footer that makes Spark read it as one of its own."""

from __future__ import annotations

import contextlib
import os
import reprlib
import sys
from collections.abc import Collection, Iterator, Sequence
from concurrent.futures import Executor, Future
from dataclasses import dataclass

import pyarrow as pa

from sparkflow.errors import BadValueError, with_values
from sparkflow.files.datasets import Summing
from sparkflow.files.outputs.data_file import DataFile
from sparkflow.files.stores.location import Location

Places = Iterator[tuple[str, Location]]  # a new file's final name, and where to write it now

_SCHEMA_KEY = "org.apache.spark.sql.parquet.row.metadata"
# Unless a file names a release from 3.1 on, Spark refuses its ancient dates or shifts them.
_CALENDAR = {"org.apache.spark.version": "3.5.0"}
_PATH_BYTES, _LINUX_PATH_BYTES = 1023, 4095  # the first holds for macOS and for object stores
_ENCODED_VALUES = 8192  # at a time
_SAVED_BYTES = 8 * 2**20  # fewer are not worth an `fsync` of their own


@dataclass(frozen=True)
class Layout:
    """What the files of an output have in common."""

    schema: pa.Schema
    spark_schema: str  # as JSON
    codec: str
    summed: bool = False  # whether the CRC-32 of each whole file is taken


class OpenFile:
    """A file that is being written. `finish` or `discard` ends it, in any one thread."""

    def __init__(self, folder: str, places: Places) -> None:
        self._folder, (self._name, self.place) = folder, next(places)
        _check_length(folder, self.place)
        self._rows = self.bytes = self._saved = 0
        self._saving: Future[None] | None = None
        self._writing, self._encoding = contextlib.ExitStack(), contextlib.ExitStack()
        self._file = self._writing.enter_context(self.place.writing())

    def start(self, layout: Layout, dictionaries: list[str], statistics: Collection[str]) -> None:
        """Say how the file is encoded. The last two are paths of leaves."""
        from pyarrow.parquet import ParquetWriter  # slow to import

        self._schema, self._sum = layout.schema, Summing(self._file) if layout.summed else None
        with self.place.doing("write"):
            self._writer = ParquetWriter(
                self._file if self._sum is None else pa.PythonFile(self._sum, "w"),
                layout.schema,
                compression=layout.codec,
                # Under a filter, Spark fails on a dictionary in raw LZ4 that is past 8 KiB.
                use_dictionary=layout.codec != "lz4" and dictionaries,
                write_statistics=list(statistics),
                data_page_version="1.0",
                write_batch_size=_ENCODED_VALUES,
                write_page_checksum=True,
                store_decimal_as_integer=True,
            )
            self._encoding.enter_context(self._writer)
            self._writer.add_key_value_metadata({_SCHEMA_KEY: layout.spark_schema, **_CALENDAR})

    def add(self, group: Sequence[pa.RecordBatch]) -> None:
        """Write one row group."""
        table = pa.Table.from_batches(group, self._schema)
        with self.place.doing("write"):
            self._writer.write_table(table, table.num_rows)
            self.bytes = self._file.tell()
        self._rows += table.num_rows

    def save_early(self, threads: Executor) -> None:
        """Have the disk work beside the encoder, so that the last `fsync` is short."""
        busy = self._saving is not None and not self._saving.done()
        if not (busy or self.place.is_remote or self.bytes < self._saved + _SAVED_BYTES):
            self._require_saved()
            self._saved, self._saving = self.bytes, threads.submit(os.fsync, self._file.fileno())

    def _require_saved(self) -> None:
        """The system reports a lost write only once, so the last `fsync` would not show it."""
        if self._saving is not None:
            with self.place.doing("write"):
                self._saving.result()

    def finish(self) -> DataFile:
        """Write the footer, and wait until the file is stored."""
        with self._writing:
            self._encoding.close()
            self._require_saved()
            crc = None if self._sum is None else self._sum.crc
            return DataFile(self._folder, self._name, self._rows, self._file.tell(), crc)

    def discard(self) -> None:
        """Close and delete the file, finished or not. It never raises."""
        with contextlib.suppress(Exception):
            self._encoding.close()
        with contextlib.suppress(Exception), self._writing:
            raise InterruptedError  # so that nothing waits for the disk
        with contextlib.suppress(Exception):
            self.place.delete()


def _check_length(folder: str, staged: Location) -> None:
    """The file moves after the commit, when it is too late to find that its path is too long.

    It is staged inside the output, so the final path is shorter than that one plus `folder`.
    """
    most = _LINUX_PATH_BYTES if sys.platform == "linux" and not staged.is_remote else _PATH_BYTES
    if folder and len(f"{staged.path}/{folder}".encode(errors="replace")) > most:
        raise with_values(
            BadValueError(
                f"the folders {reprlib.repr(folder)} make a path longer than the {most} bytes "
                "that the file system takes; partition by fewer columns, or by shorter values"
            )
        )
