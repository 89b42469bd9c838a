"""What a saved piece says of the files that it was made of. docs/formats.md defines it."""

from __future__ import annotations

import re
import reprlib
from dataclasses import dataclass, replace
from typing import NamedTuple

from sparkflow.engines.spark.parquet.files import Outside
from sparkflow.engines.spark.updating import ranges
from sparkflow.engines.spark.updating.ranges import Ranges
from sparkflow.errors import DamagedError
from sparkflow.files.manifest import Fields, get, list_of
from sparkflow.files.outputs.pieces import SavedPiece

_NONE = "-"
_LINE = re.compile(
    r"(?P<bytes>\d+) (?P<time>-?\d+) (?P<footer>[0-9a-f]{8}) (?P<mark>[0-9a-f]{8}|-) (?P<rows>\d+) "
    r"(?P<given>\d+) (?P<ranges>\d+-\d+(?:,\d+-\d+)*|-) (?P<name>.+)",
    re.ASCII | re.DOTALL,
)


class Version(NamedTuple):
    """A file with certain rows. A file that was replaced is another version."""

    folder: str  # as messages call it, so with no secret
    name: str
    bytes: int
    time: int  # in milliseconds, as Spark lists it
    values: str  # of the Hive partition columns
    footer: int  # its CRC-32
    rows: int

    @property
    def path(self) -> str:
        """What messages call it."""
        return f"{self.folder}/{self.name}"


@dataclass(frozen=True)
class Part:
    """Some rows of a file, of which `given` passed the filters."""

    version: Version
    mark: str | None  # see `files.mark_of`
    ranges: Ranges
    given: int = 0

    @property
    def outside(self) -> Outside:
        """What showed of its file, before that was opened."""
        file = self.version
        return file.name, file.bytes, file.time, file.values, self.mark

    def line(self) -> str:
        """As it is stored."""
        file, spans = self.version, ",".join(f"{start}-{stop}" for start, stop in self.ranges)
        return (
            f"{file.bytes} {file.time} {file.footer:08x} {self.mark or _NONE} {file.rows} "
            f"{self.given} {spans or _NONE} {file.name}"
        )


def add(sources: list[Fields], part: Part) -> None:
    """Put a part among the sources of a piece. It joins the last one, if that is of its file."""
    folder, values = part.version.folder, part.version.values
    same = (e for e in reversed(sources) if (e["folder"], e["values"]) == (folder, values))
    if (entry := next(same, None)) is None:
        sources.append({"folder": folder, "values": values, "files": [part.line()]})
    elif (last := _part(folder, values, entry["files"][-1])).version == part.version:
        both = ranges.union(last.ranges + part.ranges)
        entry["files"][-1] = replace(part, ranges=both, given=last.given + part.given).line()
    else:
        entry["files"].append(part.line())


def parts_of(piece: SavedPiece) -> list[Part]:
    """The parts of files that a piece covers."""
    try:
        parts = [
            _part(get(entry, "folder", str), get(entry, "values", str), line)
            for entry in piece.sources
            for line in list_of(entry, "files", str)
        ]
        if (given := sum(part.given for part in parts)) != piece.rows:
            raise ValueError(f"its files gave {given:,} rows, but it was made of {piece.rows:,}")
    except ValueError as error:
        raise DamagedError(
            f"the record of the saved piece {piece.id} is damaged: {error}; write the output "
            "anew with mode='overwrite'"
        ) from error
    return parts


def _part(folder: str, values: str, line: str) -> Part:
    if (found := _LINE.fullmatch(line)) is None:
        raise ValueError(f"{reprlib.repr(line)} does not describe a part of a file")
    size, time, rows, given = map(int, found.group("bytes", "time", "rows", "given"))
    edges = list(map(int, re.findall(r"\d+", found["ranges"])))
    spans = tuple(zip(edges[::2], edges[1::2], strict=True))
    if spans != ranges.union(spans) or max(edges, default=0) > rows or given > ranges.size(spans):
        raise ValueError(f"{found['name'][:200]!r} cannot have the rows that are listed for it")
    version = Version(folder, found["name"], size, time, values, int(found["footer"], 16), rows)
    return Part(version, None if found["mark"] == _NONE else found["mark"], spans, given)
