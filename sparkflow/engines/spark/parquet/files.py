"""Opening the files that Spark listed, and noticing that one has changed."""

from __future__ import annotations

import contextlib
import functools
import os
import time
import zlib
from collections.abc import Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING, NamedTuple
from urllib.parse import unquote, urlsplit

import pyarrow as pa

from sparkflow.errors import DamagedError, SparkflowError, StorageError
from sparkflow.files.stores.redaction import fail, scrubbed, without_secrets
from sparkflow.files.stores.uris import open_system

if TYPE_CHECKING:
    from pyarrow.fs import FileSystem
    from pyarrow.parquet import FileMetaData

# pyarrow 18 can write past its read buffer near the end of a column (Arrow's GH-43949). It reads
# a whole column without one, so local files are then mapped.
CAN_BUFFER = int(pa.__version__.partition(".")[0]) > 18
_SCHEMES = {"s3a": "s3", "s3n": "s3"}  # Hadoop's names for pyarrow's
_TAIL = 8  # bytes after the footer: its length, and a magic word
_ARROW_SCHEMA = b"\x0cARROW:schema\x18"  # as a key of the footer's metadata, in Thrift
_LAST_ORDER = (b"\x1c\0\0\0", b"\x2c\0\0\0")  # by type or by IEEE 754, and the end, in Thrift
# For so long after a file's time, another write may get the same time. A store's clock is not ours.
_FINE_TICK, _COARSE_TICK = 2 * 10**7, 5 * 10**9  # nanoseconds
_CLOCK_NANOSECONDS = 10**9  # Hadoop and pyarrow may round a file's time differently
_AGAIN = "call sf.read_parquet or sf.read_delta again to read the files as they are"


@functools.cache
def _system(root: str) -> tuple[FileSystem, str]:
    system, path = open_system(root)
    return system, path.rstrip("/")


def _locate(uri: str) -> tuple[FileSystem, str]:
    parts = urlsplit(uri)
    system, base = _system(f"{_SCHEMES.get(parts.scheme, parts.scheme)}://{parts.netloc}/")
    return system, base + unquote(parts.path)


def name_of(uri: str) -> str:
    """How messages call a file."""
    return unquote(urlsplit(uri).path if uri.startswith("file:") else without_secrets(uri))


def changed(uri: str, how: str) -> StorageError:
    """The error for a file that is not as it was."""
    return StorageError(f"{name_of(uri)} {how} since it was listed; {_AGAIN}")


def stamp_of(uri: str) -> tuple[int, int] | None:
    """A file's size, and when it was written, in nanoseconds. None if it is not there."""
    system, path = _locate(uri)
    info = system.get_file_info(path)
    return (info.size, info.mtime_ns) if info.is_file else None


def differ(nanoseconds: int | None, milliseconds: int) -> bool:
    """Whether a file's time is not the one that Spark listed."""
    return nanoseconds is None or abs(nanoseconds - milliseconds * 10**6) > _CLOCK_NANOSECONDS


def mark_of(uri: str, milliseconds: int) -> str | None:
    """While a file keeps its size, its time and this, it has the bytes that it has now.

    A local file's time can be set, but not that of the last change to its inode. On a store it
    cannot be set, so the place is enough. A file that was only just written has no mark.
    """
    if uri.startswith("file:"):
        try:
            found = os.stat(_locate(uri)[1])
        except OSError:
            return None
        last, seen = found.st_ctime_ns, f"{found.st_ino} {found.st_ctime_ns}"
        tick = _FINE_TICK if last % 10**9 else _COARSE_TICK
    else:
        last, seen, tick = milliseconds * 10**6, name_of(uri), _COARSE_TICK
    return f"{zlib.crc32(seen.encode()):08x}" if time.time_ns() - last > tick else None


def open_file(uri: str) -> pa.NativeFile:
    """A file to read at any offset."""
    system, path = _locate(uri)
    if system.type_name == "local" and not CAN_BUFFER:
        return pa.memory_map(path)
    return system.open_input_file(path)


def read_footer(opened: pa.NativeFile, uri: str) -> bytes:
    """The end of a file, from the start of its footer."""
    size = opened.size()
    tail = opened.read_at(_TAIL, size - _TAIL) if size > _TAIL else b""
    length = int.from_bytes(tail[:4], "little") + _TAIL
    if tail[4:] not in (b"PAR1", b"PARE") or length > size:
        raise DamagedError(
            f"{name_of(uri)} is damaged, or is not Parquet: it does not end with a footer; "
            "replace it or move it away"
        )
    return bytes(opened.read_at(length, size - length))


def gives_orders(footer: bytes) -> bool:
    """Whether a footer ends with the order of each column's statistics, as newer ones do."""
    return footer[:-_TAIL].endswith(_LAST_ORDER)


def parse_footer(footer: bytes) -> FileMetaData:
    """A footer without the Arrow types that pyarrow stores in it, which Spark does not heed."""
    from pyarrow.parquet import read_metadata

    before, key, after = footer.rpartition(_ARROW_SCHEMA)
    metadata = read_metadata(pa.BufferReader(b"PAR1" + before + key.lower() + after))
    if metadata.serialized_size + _TAIL != len(footer):  # a signature follows it
        raise pa.ArrowNotImplementedError("it has encrypted columns")
    return metadata


Outside = tuple[str, int, int, str, str | None]  # a file's name, and the rest of its `Listed`


class Listed(NamedTuple):
    """What is known of a file without opening it."""

    uri: str
    size: int
    time: int  # in milliseconds, as Spark lists it
    values: str  # of its partition columns, in words
    mark: str | None  # see `mark_of`

    @property
    def outside(self) -> Outside:
        """If it has a mark, any file with the same outside has the same rows."""
        return name_of(self.uri).rpartition("/")[2], self.size, self.time, self.values, self.mark


@dataclass(frozen=True)
class File:
    """A file as it was when the workers read its footer."""

    stamp: tuple[int, int]
    checksum: int  # of its footer, since an object store keeps times only to the second
    listed: Listed
    starts: tuple[int, ...]  # the number of each row group's first row, and last that of all rows

    @property
    def uri(self) -> str:
        """As Spark lists it."""
        return self.listed.uri

    @contextlib.contextmanager
    def opened(self) -> Iterator[tuple[pa.NativeFile, bytes]]:
        """The open file and its footer. Raises with its name unless it is the same throughout."""
        try:
            self._require_same()
            with open_file(self.uri) as opened:
                footer = read_footer(opened, self.uri)
                if zlib.crc32(footer) != self.checksum:
                    raise changed(self.uri, "has changed")
                yield opened, footer
            self._require_same()
        except (SparkflowError, MemoryError):
            raise
        except (OSError, pa.ArrowException) as error:
            with contextlib.suppress(pa.ArrowException):
                self._require_same()
            raise self._unreadable(scrubbed(str(error), self.uri)) from None

    def _unreadable(self, cause: str) -> SparkflowError:
        name = name_of(self.uri)
        if "CRC checksum" in cause:
            return DamagedError(f"{name} is damaged: {cause}; replace it or move it away")
        return StorageError(
            f"pyarrow cannot read {name}: {cause}; use spark.read.parquet, which reads some files "
            "that pyarrow does not. If that fails too, replace the file or move it away"
        )

    def _require_same(self) -> None:
        try:
            stamp = stamp_of(self.uri)
        except OSError as error:
            fail(StorageError, f"cannot read {name_of(self.uri)}: {error}", self.uri)
        if stamp != self.stamp:
            raise changed(self.uri, "has changed" if stamp else "has gone")
