"""From a path or URI to numbered lines of text."""

from __future__ import annotations

import codecs
import os
import re
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from sparkflow.errors import BadTypeError, BadValueError, SparkflowError
from sparkflow.values.casting import Array

_URI = re.compile(r"[A-Za-z][A-Za-z0-9+.-]*://|file:/")
_CODECS = {"gzip": rb"\x1f\x8b", "zstd": rb"\x28\xb5\x2f\xfd", "bz2": rb"BZh[1-9]1AY&SY"}
# UTF-32 comes first, because its little-endian mark starts with that of UTF-16.
_MARKS = {
    "utf-32": (codecs.BOM_UTF32_LE, codecs.BOM_UTF32_BE),
    "utf-16": (codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE),
    "utf-8": (codecs.BOM_UTF8,),
}


class UnreadableFileError(SparkflowError, OSError):
    """The file system would not give the file."""


class MissingFileError(UnreadableFileError, FileNotFoundError):
    """There is no file at this path."""


@dataclass(frozen=True)
class Lines:
    """Some lines of a file, each with the number that an editor shows for it."""

    path: str
    text: Any  # an Arrow array of strings
    numbers: Array

    def __len__(self) -> int:
        return len(self.numbers)

    def __getitem__(self, rows: slice | Array) -> Lines:
        text = self.text[rows] if isinstance(rows, slice) else self.text.filter(rows)
        return replace(self, text=text, numbers=self.numbers[rows])

    def show(self, row: int) -> str:
        """A line in quotes, cut short if it is long."""
        text = self.text[row].as_py()
        return repr(text if len(text) <= 60 else text[:57] + "...")

    def fault(self, row: int, cause: str) -> BadValueError:
        """The error to raise about a line."""
        return BadValueError(f"{self.path}, line {self.numbers[row]}: {cause}")


def matches(text: Any, pattern: str) -> Array:
    """Which strings match the whole of an RE2 pattern."""
    found = pc.match_substring_regex(text, f"^(?:{pattern})$")
    return np.asarray(found.to_numpy(zero_copy_only=False))


def first(flags: Array) -> int | None:
    """The place of the first True."""
    return int(flags.argmax()) if flags.any() else None


def read_lines(path: Any, encoding: str | None, skip_lines: int) -> Lines:
    """Every line after the first `skip_lines`, whatever ends it."""
    if not isinstance(path, str | os.PathLike):
        raise BadTypeError(f"path is {type(path).__name__}; expected a path or a URI")
    if not hasattr(skip_lines, "__index__") or skip_lines < 0:
        raise BadValueError(f"skip_lines={skip_lines!r}; expected a number of lines")
    name = os.fsdecode(path)
    text = _decode(name, _decompress(name, _fetch(name)), encoding)
    # A mark at the start of a later line is left by joining files with `cat`.
    text = _unix(text).removeprefix("\ufeff").replace("\n\ufeff", "\n")
    split = pc.split_pattern(pa.array([text], pa.large_string()), "\n").flatten()
    return Lines(name, split, np.arange(1, len(split) + 1))[skip_lines:]


def _unix(text: str) -> str:
    return text.replace("\r\n", "\n").replace("\r", "\n")


def _fetch(name: str) -> bytes:
    try:
        if not _URI.match(name):
            with open(os.path.expanduser(name), "rb") as file:
                return file.read()
        from pyarrow.fs import FileSystem  # slow to import, and workers never need it

        system, inner = FileSystem.from_uri(name.replace(" ", "%20"))
        with system.open_input_stream(inner, compression=None) as stream:
            return bytes(stream.read())
    except FileNotFoundError:
        raise MissingFileError(f"{name} does not exist") from None
    except OSError as error:
        raise UnreadableFileError(f"cannot read {name}: {error.strerror or error}") from error
    except (ValueError, pa.ArrowException) as error:
        raise BadValueError(f"cannot read {name}: {error}") from error


def _decompress(name: str, data: bytes) -> bytes:
    for codec, magic in _CODECS.items():
        if re.match(magic, data):
            try:
                return bytes(pa.input_stream(pa.py_buffer(data), compression=codec).read())
            except (OSError, pa.ArrowException) as error:
                raise BadValueError(f"{name} is a damaged {codec} file: {error}") from error
    if data.startswith(b"PAR1") and data.endswith(b"PAR1"):
        raise BadValueError(f"{name} is Parquet, not text; read it as a frame and use from_df")
    if data.startswith(b"PK\x03\x04"):
        raise BadValueError(f"{name} is a zip or Excel file, not text; unpack it or save it as CSV")
    return data


def _decode(name: str, data: bytes, encoding: str | None) -> str:
    marked = (codec for codec, marks in _MARKS.items() if data.startswith(marks))
    codec = encoding or next(marked, "utf-8")
    try:
        text = data.decode(codec)
    except (LookupError, TypeError):
        raise BadValueError(f"encoding={encoding!r} is not a text encoding") from None
    except UnicodeDecodeError as error:
        before = data[: error.start].decode(codec, "replace")
        cause = f"the byte 0x{data[error.start]:02x} is not valid {codec}"
    else:
        if encoding or "\0" not in text:
            return text
        before, cause = text[: text.index("\0")], "there is a NUL character"
    likely = "cp1252" if b"\0" not in data else "utf-16-be" if data[0] == 0 else "utf-16-le"
    line = _unix(before).count("\n") + 1
    raise BadValueError(
        f"{name}, line {line}: {cause}; pass the file's encoding, such as encoding={likely!r}"
    )
