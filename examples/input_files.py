"""Find the user's files and read their lines, with no JVM."""

from __future__ import annotations

import contextlib
import glob
import io
import os
import re
from collections.abc import Iterator
from dataclasses import dataclass

import pyarrow as pa
import pyarrow.fs

HEAD = 10_000  # the lines of each file that are checked before Spark starts on it
MARKS = {b"\xff\xfe\0\0": "utf-32", b"\0\0\xfe\xff": "utf-32"}
MARKS |= {b"\xff\xfe": "utf-16", b"\xfe\xff": "utf-16"}


class FileError(ValueError):
    """A file is broken, or can be read in two ways."""


@dataclass(frozen=True)
class File:
    """A file or a folder. `uri` is not percent-encoded, because Hadoop would not decode it."""

    name: str
    uri: str
    system: pyarrow.fs.FileSystem
    path: str

    @property
    def pattern(self) -> str:
        """The URI for Spark, which takes every path for a glob."""
        return re.sub(r"[\\*?\[\]{}]", r"\\\g<0>", self.uri)

    def fault(self, line: int, cause: str) -> FileError:
        return FileError(f"{self.name}, line {line}: {cause}")

    @contextlib.contextmanager
    def open(self, compression: str | None = None) -> Iterator[pa.NativeFile]:
        try:
            with self.system.open_input_stream(self.path, compression) as stream:
                yield stream
        except (OSError, pa.ArrowException) as error:
            raise FileError(f"cannot read {self.name}: {error}") from None

    def start(self, compression: str | None = None) -> bytes:
        with self.open(compression) as stream:
            return stream.read(10)

    def compression(self) -> str | None:
        start = self.start()
        if re.match(rb"BZh\d1AY&SY", start):
            return "bz2"
        return {b"\x1f\x8b\x08": "gzip", b"\x28\xb5\x2f": "zstd"}.get(start[:3])

    def encoding(self) -> str:
        start = self.start(self.compression())
        if start.startswith((b"PK\x03\x04", b"PAR1\x15")):
            raise FileError(f"{self.name} is a zip, Excel or Parquet file; save it as text")
        return next((name for mark, name in MARKS.items() if start.startswith(mark)), "utf-8")

    def suits_spark(self) -> bool:
        """Whether Spark's own reader, which can share one file among many tasks, gets its lines."""
        base = self.path.rpartition("/")[2]
        implied = {".gz": "gzip", ".bz2": "bz2"}.get(os.path.splitext(base)[1])
        hidden = base.startswith(("_", ".")) or ":" in self.path
        return not hidden and self.compression() == implied and self.encoding() == "utf-8"

    def lines(self) -> Iterator[str]:
        """Each line, ending in a line feed if it ends in anything."""
        encoding = self.encoding()
        errors = "surrogateescape" if encoding == "utf-8" else "surrogatepass"
        with self.open(self.compression()) as stream:
            number = 0
            try:
                for number, line in enumerate(io.TextIOWrapper(stream, encoding, errors), 1):
                    if re.search("[\0\ud800-\udfff]", line):
                        found = "a NUL" if "\0" in line else "a stray byte"
                        cause = f"this is not {encoding.upper()} text, as it has {found}"
                        cause += "; save the file as UTF-8"
                        raise self.fault(number, cause)
                    yield line.removeprefix("\ufeff")
            except UnicodeDecodeError:
                raise self.fault(number + 1, f"the {encoding.upper()} text is cut short") from None


def locate(given: str) -> list[File]:
    """What a path or URI names. A local path that does not exist as written may be a glob."""
    if not re.match(r"\w+://|file:/", given):
        path = os.path.expanduser(given)
        found = [path] if os.path.exists(path) else sorted(glob.glob(path))
        if not found:
            raise FileError(f"{given} does not exist")
        local = pyarrow.fs.LocalFileSystem()
        paths = map(os.path.abspath, found)
        return [File(name, f"file://{p}", local, p) for name, p in zip(found, paths, strict=True)]
    try:
        uri = re.sub("^s3[an]:", "s3:", given).replace(" ", "%20")
        system, path = pyarrow.fs.FileSystem.from_uri(uri)
        if system.get_file_info(path).type == pyarrow.fs.FileType.NotFound:
            raise FileError(f"{given} does not exist")
    except (OSError, pa.ArrowException) as error:
        raise FileError(f"cannot read {given}: {error}") from None
    path = path.rstrip("/")
    return [File(given, f"file://{path}" if system.type_name == "local" else given, system, path)]


def list_files(given: str) -> list[File]:
    """The files that a path names. In a folder, those that start with _ or . do not count."""
    files = []
    for root in locate(given):
        if root.system.get_file_info(root.path).is_file:
            files.append(root)
            continue
        listing = root.system.get_file_info(pyarrow.fs.FileSelector(root.path, recursive=True))
        for tail in sorted(info.path[len(root.path) :] for info in listing if info.is_file):
            if not re.search("/[_.]", tail):
                name, uri = (whole.rstrip("/") + tail for whole in (root.name, root.uri))
                files.append(File(name, uri, root.system, root.path + tail))
    if not files:
        raise FileError(f"{given} has no files")
    return files
