"""Finding the pieces whose files are not as their tasks wrote them.

Every file's size is compared. A file is read for its checksum if no commit lists it yet, or if it
was modified after the last commit, so that an update does not read all of its output.
"""

from __future__ import annotations

import functools
import hashlib
import math
import zlib
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass

from sparkflow.commit.cluster import Cluster
from sparkflow.files.datasets import REQUESTS, in_order
from sparkflow.files.outputs import names
from sparkflow.files.outputs.base import Base
from sparkflow.files.outputs.folder import Commit, OutputFolder
from sparkflow.files.outputs.pieces import SavedPiece
from sparkflow.files.stores.locating import Location
from sparkflow.state.copies.access import ShippedData

_READ_BYTES = 16 * 2**20
_TASK_BYTES, _FILE_COST = 256 * 2**20, 2**18  # what one task, or the driver, reads


@dataclass(frozen=True)
class Fault:
    """What is wrong with a piece."""

    what: str  # a clause that names the file
    hides_input: bool  # whether it is no longer known which input the piece covers


@dataclass(frozen=True)
class _File:
    piece: str
    folder: Location
    name: str
    bytes: int
    checksum: int | str | None  # a CRC-32, or a SHA-256

    def fault(self, how: str) -> Fault:
        return Fault(f"{self.folder / self.name} {how}", self.name.endswith(names.HASHES))

    def is_intact(self) -> bool:
        crc, sha, place = 0, hashlib.sha256(), self.folder / self.name
        for start in range(0, self.bytes, _READ_BYTES):
            data = place.read(start, min(_READ_BYTES, self.bytes - start))
            if isinstance(self.checksum, str):
                sha.update(data)
            else:
                crc = zlib.crc32(data, crc)
        return self.checksum in (crc, sha.hexdigest())


def faults(
    pieces: Sequence[SavedPiece], seen: Base, folders: list[OutputFolder], cluster: Cluster
) -> dict[str, Fault]:
    """By the piece's id."""
    if not pieces:
        return {}
    waiting = {folder.pieces: folder.pieces.entries() for folder in folders}
    base = seen.commit
    files = [
        (file, size)
        for piece in pieces
        for file, size in _files(piece, base, folders, seen.data, waiting)
        if file.name not in seen.drift.merged
    ]
    wrong = {
        file.piece: file.fault(
            f"has {size:,} bytes, not {file.bytes:,}" if isinstance(size, int) else "is missing"
        )
        for file, size in files
        if size != file.bytes
    }
    saved = {piece.id for piece in pieces if piece.number > base.number}
    whole = [
        file for file, _ in files if file.piece not in wrong and file.name not in seen.untouched
    ]
    is_newer = _modified(base, folders[0], {f.folder for f in whole if f.piece not in saved})
    altered = _altered([file for file in whole if file.piece in saved or is_newer(file)], cluster)
    return {file.piece: file.fault("was altered") for file in altered} | wrong


def _files(
    piece: SavedPiece,
    base: Commit,
    folders: list[OutputFolder],
    found: list[dict[str, int]],
    waiting: Mapping[Location, Mapping[str, object]],
) -> Iterator[tuple[_File, object]]:
    """A piece's files, each with the size that it has."""
    hidden = folders[0].pieces
    sums = {names.HASHES: piece.hashes, names.CHANGES: piece.changes and piece.changes[1]}
    for name, size in piece.kept.items():
        checksum = sums[name[name.rindex(".") :]]
        yield _File(piece.id, hidden, name, size, checksum), waiting[hidden].get(name)
    for folder, sizes, own in zip(folders, found, (piece.files, piece.quarantined), strict=False):
        for file in own:
            if piece.number > base.number:
                place, name = folder.pieces, names.staged_name(file.name)
                seen = waiting[place].get(name)
            else:
                place, name = folder.place / file.folder if file.folder else folder.place, file.name
                seen = sizes.get(file.path)
            yield _File(piece.id, place, name, file.bytes, file.crc32), seen


def _modified(
    base: Commit, output: OutputFolder, folders: set[Location]
) -> Callable[[_File], bool]:
    """Tells whether a file in some folders may have been written since a commit was finished."""
    places = [output.log.place, *folders] if folders else []
    times = dict(zip(places, in_order((each.times for each in places), REQUESTS), strict=True))
    finished = times.get(output.log.place, {}).get(base.done, -math.inf)
    # A store gives whole seconds, and the files of the last commit arrived just before its end.
    since = math.nextafter(finished, math.inf) if output.place.is_remote else finished
    return lambda file: times[file.folder].get(file.name, math.inf) >= since


def _altered(files: list[_File], cluster: Cluster) -> list[_File]:
    tasks = min(sum(file.bytes + _FILE_COST for file in files) // _TASK_BYTES + 1, len(files))
    if tasks <= 1:
        return _read(files)
    shares = cluster.shipper.ship([files[n::tasks] for n in range(tasks)], "the list of pieces")
    work = functools.partial(_read_share, shares)
    return [
        file for some in cluster.spread(work, tasks, "write: check saved work") for file in some
    ]


def _read_share(shares: ShippedData, number: int) -> list[_File]:
    return _read(shares.open()[number])


def _read(files: list[_File]) -> list[_File]:
    intact = in_order(file.is_intact for file in files)
    return [file for file, is_intact in zip(files, intact, strict=True) if not is_intact]
