"""From a path or URI to text. The file's name and the caller's options say how, not its bytes."""

from __future__ import annotations

import codecs
import os

import pyarrow as pa

from sparkflow.errors import BadValueError, SparkflowError
from sparkflow.files.stores.redaction import fail
from sparkflow.files.stores.uris import PathOrUri, resolve, without_secrets

_CODECS = {".gz": "gzip", ".bz2": "bz2", ".zst": "zstd"}
_CHUNK = 1 << 20  # bytes that are decoded at once, since a `str` may take four times their memory
_NOT_TEXT = (
    "If the file is compressed, pass compression='gzip', 'bz2' or 'zstd'. If it is not text, "
    "unpack a zip, save an Excel workbook as CSV, or read Parquet as a frame and use from_df"
)


class UnreadableFileError(SparkflowError, OSError):
    """The file system would not give the file."""


class MissingFileError(UnreadableFileError, FileNotFoundError):
    """There is no file at this path."""


def read_text(path: PathOrUri, encoding: str | None, compression: str | None) -> tuple[str, bytes]:
    """The name of a file for messages, and its text as UTF-8 with no byte order mark."""
    if compression not in ("infer", None, *_CODECS.values()):
        raise BadValueError(f"{compression=}; expected 'infer', 'gzip', 'bz2', 'zstd' or None")
    name, data = _fetch(path)
    codec = (
        _CODECS.get(os.path.splitext(name)[1].lower()) if compression == "infer" else compression
    )
    data = _decompress(name, data, codec)
    data = _decode(name, data, encoding or "utf-8")
    # An encoding such as Latin-1 decodes any bytes, so only a NUL shows that they are not text.
    if (encoding is None or compression == "infer") and (place := data.find(b"\0")) >= 0:
        raise BadValueError(
            f"{name}, line {_last_line(data[:place])}: there is a NUL character; remove it, or "
            "pass the file's encoding, such as encoding='utf-16-le' or encoding='utf-16-be'. "
            f"To keep it as text, pass both encoding={encoding or 'utf-8'!r} and "
            f"compression={codec!r}. {_NOT_TEXT}"
        )
    return name, data.removeprefix(codecs.BOM_UTF8)


def _fetch(location: PathOrUri) -> tuple[str, bytes]:
    system, path, given, query = resolve(location, "the path")
    name = without_secrets(given)
    try:
        with open(path, "rb") if system is None else system.open_input_stream(path, None) as file:
            return name, file.read()
    except FileNotFoundError:
        fail(MissingFileError, f"{name} does not exist", given + query)
    except OSError as error:
        if system is not None:  # pyarrow's own error may hold a signature
            fail(UnreadableFileError, f"cannot read {name}: {error}", given + query)
        raise UnreadableFileError(f"cannot read {name}: {error.strerror or error}") from error
    except (ValueError, pa.ArrowException) as error:
        fail(BadValueError, f"cannot read {name}: {error}", given + query)


def _decompress(name: str, data: bytes, codec: str | None) -> bytes:
    try:
        return bytes(pa.input_stream(pa.py_buffer(data), compression=codec).read())
    except (OSError, pa.ArrowException) as error:
        raise BadValueError(
            f"{name} is a damaged {codec} file: {error}. If it is plain text, pass "
            "compression=None, or else the compression that it has: 'gzip', 'bz2' or 'zstd'"
        ) from error


def _decode(name: str, data: bytes, encoding: str) -> bytes:
    try:
        "".encode(encoding)
    except (LookupError, TypeError):
        raise BadValueError(f"{encoding=} is not a text encoding") from None
    chunks = (data[start : start + _CHUNK] for start in range(0, len(data), _CHUNK))
    pieces = []
    try:
        for text in codecs.iterdecode(chunks, encoding):
            pieces.append(text.encode())
    except UnicodeDecodeError as error:
        pieces.append(error.object[: error.start].decode(error.encoding, "replace").encode())
        cause = f"the byte 0x{error.object[error.start]:02x} is not valid {encoding}"
    except UnicodeError as error:  # UTF-16 with no byte order mark, before Python 3.13
        cause = str(error)
    else:
        return b"".join(pieces)
    raise BadValueError(
        f"{name}, line {_last_line(b''.join(pieces))}: {cause}; pass the file's encoding, such as "
        "encoding='cp1252' for Excel's CSV, encoding='utf-16' for Unicode text from Windows, or "
        f"encoding='utf-16-le' for that with no byte order mark. {_NOT_TEXT}"
    )


def _last_line(text: bytes) -> int:
    """The number of the line on which the next character would stand."""
    return text.count(b"\n") + text.count(b"\r") - text.count(b"\r\n") + 1
