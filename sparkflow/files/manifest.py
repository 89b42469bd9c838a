"""`manifest.json`: what a checkpoint holds, and in which files. docs/formats.md defines it."""

from __future__ import annotations

import contextlib
import json
import re
import reprlib
import zlib
from collections.abc import Iterator, Mapping
from dataclasses import asdict, dataclass
from typing import Any

import pyarrow as pa

from sparkflow.errors import BadValueError, DamagedError, NothingSavedError, StorageError
from sparkflow.files.stores.locating import Location

NAME = "manifest.json"
FORMAT, VERSION = "sparkflow-checkpoint", 6
_FILE_NAME = re.compile(r"[A-Za-z0-9][A-Za-z0-9_.-]{0,200}\.arrow")

Fields = dict[str, Any]  # a JSON object, read from a file that may be damaged: see `get`


@dataclass(frozen=True)
class File:
    """One Arrow IPC file in the checkpoint's folder."""

    name: str
    rows: int
    bytes: int
    crc32: str


@dataclass(frozen=True)
class Entry:
    """One saved resource: its fields in the manifest, and the files of each of its datasets."""

    fields: Fields
    data: dict[str, list[File]]


def checksum(crc: int) -> str:
    """A CRC-32 as the manifest spells it."""
    return f"{crc:08x}"


def seal(body: Fields) -> bytes:
    """A JSON object, with a first line that holds the checksum of all the other lines."""
    rest = json.dumps(body, indent=1, allow_nan=False).encode().partition(b"\n")[2] + b"\n"
    return _first_line(rest) + b"\n" + rest


def _first_line(rest: bytes) -> bytes:
    return f'{{"crc32": "{checksum(zlib.crc32(rest))}",'.encode()


def encode(entries: dict[str, Entry]) -> bytes:
    """The manifest of these resources."""
    return seal({"format": FORMAT, "version": VERSION, "resources": fields_of(entries)})


def fields_of(entries: Mapping[str, Entry]) -> Fields:
    """Some resources, as a manifest stores them."""
    return {
        keyword: entry.fields
        | {"data": {name: list(map(asdict, files)) for name, files in entry.data.items()}}
        for keyword, entry in entries.items()
    }


def entries_from(resources: Fields) -> dict[str, Entry]:
    """The resources that a manifest stores so."""
    return {keyword: entry_from(get(resources, keyword, dict)) for keyword in resources}


def read(folder: Location) -> dict[str, Entry]:
    """The resources of a checkpoint, by keyword."""
    place = folder / NAME
    if place.size() is None:
        cause = (
            f"it has no {NAME}, so it is an unfinished save or some other folder"
            if folder.names()
            else "there is no such folder, or it is empty"
        )
        raise NothingSavedError(f"{folder} is not a checkpoint or an output of sf.write: {cause}")
    data = place.read().to_pybytes()
    body = parse(place, data, FORMAT, VERSION)
    with blaming(place):
        entries = entries_from(get(body, "resources", dict))
        require_sealed(data)
    return entries


def parse(place: Location, data: bytes, format: str, newest: int) -> Fields:
    """A manifest of some format, in a version of it that is known here."""
    with blaming(place):
        body: Fields = json.loads(data.decode())
        if get(body, "format", str) != format:
            raise ValueError(f"its format is {reprlib.repr(body['format'])}, not {format!r}")
        version = count(body, "version", least=1)
    if version > newest:  # before the checksum, which a newer format may define anew
        raise BadValueError(
            f"{place} has format version {version}, which is newer than this sparkflow reads "
            f"({newest}); upgrade sparkflow"
        )
    return body


def require_sealed(data: bytes) -> None:
    """Raise unless a manifest has its own checksum."""
    first, _, rest = data.partition(b"\n")
    if first != _first_line(rest):
        raise ValueError("its checksum does not match, so it was altered")


def entry_from(fields: Fields) -> Entry:
    """The resource that a manifest stores so."""
    get(fields, "kind", str)
    get(fields, "batch_id", int, type(None))
    data = get(fields, "data", dict)
    return Entry(fields, {name: list(map(file_from, get(data, name, list))) for name in data})


def file_from(fields: Fields) -> File:
    """The file that a manifest lists so."""
    name = get(fields, "name", str)
    if not _FILE_NAME.fullmatch(name):
        raise ValueError(
            f"it lists {name[:200]!r}, which points outside its folder or is no Arrow file's name"
        )
    return File(name, count(fields, "rows"), count(fields, "bytes"), get(fields, "crc32", str))


def get(fields: Fields, name: str, *kinds: type) -> Any:
    """A field of a JSON object, which has to be of one of these types."""
    if not isinstance(fields, dict) or name not in fields:
        raise ValueError(f"{name!r} is missing from {reprlib.repr(fields)}")
    if type(fields[name]) not in kinds:
        expected = " or ".join(kind.__name__ for kind in kinds)
        raise ValueError(f"{name!r} is {reprlib.repr(fields[name])}; expected {expected}")
    return fields[name]


def list_of(fields: Fields, name: str, kind: type) -> list[Any]:
    """A field that is a list, whose items have to be of this type."""
    items: list[Any] = get(fields, name, list)
    if not set(map(type, items)) <= {kind}:
        raise ValueError(f"{name!r} is {reprlib.repr(items)}; expected a list of {kind.__name__}")
    return items


def count(fields: Fields, name: str, least: int = 0) -> int:
    """A field that is a whole number."""
    number: int = get(fields, name, int)
    if not least <= number < 2**63:
        raise ValueError(f"{name!r} is {reprlib.repr(number)}, which is out of range")
    return number


@contextlib.contextmanager
def blaming(place: Location) -> Iterator[None]:
    """Report whatever goes wrong in making sense of a file as damage to it."""
    try:
        yield
    except (DamagedError, StorageError):
        raise
    except MemoryError as error:
        raise StorageError(f"what {place} describes does not fit in memory") from error
    except (
        ValueError,
        TypeError,
        OverflowError,
        RecursionError,
        OSError,  # Arrow's word for a malformed buffer
        pa.ArrowException,
    ) as error:
        raise DamagedError(f"{place} is damaged: {error}") from error
