"""The input of an update under `read_parquet`, which is known by its files and their rows."""

from __future__ import annotations

import collections
import functools
from collections.abc import Iterable

import pyarrow as pa
from pyspark.sql.types import StructField

from sparkflow.commit.updating.inputs import KNOWN, Done, Input, Pieces, Remainder, Work
from sparkflow.engines.spark.parquet import readers
from sparkflow.engines.spark.parquet.conditions import Alternatives
from sparkflow.engines.spark.parquet.direct import Delivery, FileRows
from sparkflow.engines.spark.parquet.files import File, Listed, changed, name_of
from sparkflow.engines.spark.parquet.reading import Piece
from sparkflow.engines.spark.updating import portions, ranges, sources
from sparkflow.engines.spark.updating.portions import Portion, PortionInput
from sparkflow.engines.spark.updating.ranges import Range, Ranges
from sparkflow.engines.spark.updating.sources import Part, Version
from sparkflow.errors import BadValueError
from sparkflow.files.cache.packing import pack, unpack
from sparkflow.files.outputs.pieces import SavedPiece
from sparkflow.state.copies.access import ShippedData
from sparkflow.tasks.functions.site import Batches, Records, TaskSite

_LEAST_ROWS = 50  # that are worth a task, and a data file, of their own


class FileInput(Input):
    """Some `columns` of a frame of files with these `names`. `obstacle` has to be called first.

    A file that has moved keeps the version that the pieces have, and new pieces name that too. A
    job has at most so many `tasks`, unless that is None.
    """

    def __init__(
        self, rows: FileRows, names: list[str], columns: list[int], title: str, tasks: int | None
    ) -> None:
        self._rows, self._scan, self._title, self._tasks = rows, rows.scan, title, tasks
        self._columns = [rows.places[column] for column in columns]
        self.identity = {KNOWN: "by its files", "the filters on rows": self._scan.row_filters}
        pairs = {(self._scan.fields[rows.places[n]].name, names[n]) for n in columns}
        if renamed := sorted(f"{old!r} as {new!r}" for old, new in pairs if old != new):
            self.identity["the input's columns"] = ", ".join(renamed)
        self._today: dict[Version, Listed] = {}
        self._opened: dict[str, tuple[Piece, list[int]]] = {}  # by URI; see `Findings.pieces`
        self._parsed: dict[str, list[Part]] = {}  # by the piece's id

    def obstacle(self, known: Pieces) -> str | None:
        """Why the workers cannot read the columns of the files that some pieces do not finish.

        Only these pieces are searched for files that have moved.
        """
        parts = self._parts(known)
        covered = _covered(parts)
        whole = {file for file, own in covered.items() if ranges.size(own) == file.rows}
        finished = {p.outside: p.version for p in parts if p.mark and p.version in whole}
        found = self._scan.look(set(finished))
        if (obstacle := self._scan.obstacle(self._columns, found)) is not None:
            return obstacle
        self._opened = {piece.file.uri: (piece, sizes) for piece, sizes in found.pieces}
        files = [(_version(piece.file), piece.file.listed) for piece, _ in found.pieces]
        files += [(_at(finished[file.outside], file), file) for file in found.spared]
        counts = collections.Counter(version for version, _ in files)
        if twice := [version for version, count in counts.items() if count > 1]:
            return f"the paths take in {twice[0].path} more than once"
        earlier = _before_moves(set(counts), set(covered))
        self._today = {earlier.get(version, version): file for version, file in files}
        return None

    def _open(self, versions: Iterable[Version]) -> None:
        """Read the footers of those of some files that `obstacle` took for finished."""
        if not (wanted := [v for v in versions if self._today[v].uri not in self._opened]):
            return
        others = {file.outside for file in self._today.values()}
        found = self._scan.look(others.difference(self._today[v].outside for v in wanted))
        if (obstacle := self._scan.obstacle(self._columns, found)) is not None:
            raise BadValueError(
                f"{self._title} has to do files again which the workers cannot read ({obstacle}); "
                "read them with spark.read.parquet, and pass changed='redo'"
            )
        again = {piece.file.uri: (piece, sizes) for piece, sizes in found.pieces}
        for version in wanted:
            uri = self._today[version].uri
            if uri not in again or again[uri][0].file.checksum != version.footer:
                raise changed(uri, "has changed")
            self._opened[uri] = again[uri]

    def _parts(self, pieces: Iterable[SavedPiece]) -> list[Part]:
        found = []
        for piece in pieces:
            if piece.id not in self._parsed:
                self._parsed[piece.id] = sources.parts_of(piece)
            found += self._parsed[piece.id]
        return found

    def unfit(self, counted: Pieces, candidates: Pieces) -> set[str]:
        taken, unfit = _covered(part for part in self._parts(counted) if part.given), set()

        def is_free(part: Part) -> bool:
            others = taken.get(part.version, ())
            clash = others and any(ranges.within(others, *each) for each in part.ranges)
            return part.version in self._today and not clash

        for piece in candidates:
            parts = [part for part in self._parts([piece]) if part.given]
            if not all(map(is_free, parts)):
                unfit.add(piece.id)
                continue
            for part in parts:
                taken[part.version] = ranges.union(taken.get(part.version, ()) + part.ranges)
        return unfit

    def gone(self, pieces: Pieces, *, overlapping: bool) -> str | None:
        used = {part.version for part in self._parts(pieces) if part.given}
        if not (gone := sorted({version.path for version in used.difference(self._today)})):
            return None
        is_there = any(version.path == gone[0] for version in self._today)
        first = f"{gone[0]}, which was replaced" if is_there else gone[0]
        return f"1 file ({first})" if len(gone) == 1 else f"{len(gone):,} files (such as {first})"

    def remainder(self, counted: Pieces) -> Remainder:
        parts = [part for part in self._parts(counted) if part.version in self._today]
        covered, done = _covered(parts), sum(part.given for part in parts)
        rests = {v: ranges.others(covered.get(v, ()), v.rows) for v in self._today}
        if not (rests := {v: rest for v, rest in rests.items() if rest or v not in covered}):
            return Remainder(done, 0, None)
        self._open(rests)
        left = [
            Portion(self._opened[self._today[version].uri][0], version, rest).between(
                0, version.rows
            )
            for version, rest in rests.items()
        ]
        rows = sum(ranges.size(portion.read) for portion in left)
        shares = self._shares(left, rows, is_first=not covered)
        filtered = rows and any(self._scan.alternatives)
        return Remainder(done, None if filtered else rows, functools.partial(self._run, shares))

    def _shares(self, left: list[Portion], rows: int, *, is_first: bool) -> list[list[Portion]]:
        """The splits of any other job, unless cores would then idle while a slow function runs."""
        if self._tasks is not None:
            return portions.by_rows(left, max(-(-rows // self._tasks), 1))
        splits = self._scan.split([(portion.piece, self._sizes(portion)) for portion in left])
        tasks = min(self._scan.cores, rows // _LEAST_ROWS)
        if tasks > len(splits) or (tasks == len(splits) and not is_first):
            return portions.by_rows(left, -(-rows // tasks))
        return portions.by_groups(left, splits)

    def _sizes(self, portion: Portion) -> list[int]:
        """The bytes that are left of each of its row groups."""
        whole, sizes = self._opened[portion.piece.file.uri]
        size, starts = dict(zip(whole.groups, sizes, strict=True)), whole.file.starts
        return [
            size[n] * ranges.size(portion.in_group(n)) // (starts[n + 1] - starts[n])
            for n in portion.piece.groups
        ]

    def _run(self, shares: list[list[Portion]], work: Work) -> Done:
        scan, packed = self._scan, pa.array(list(map(pack, shares)), pa.large_binary())
        shipped = scan.cluster.shipper.ship(packed, "the list of Parquet files")
        fields = [scan.fields[column] for column in self._columns]
        body = functools.partial(
            _task, work, shipped, fields, scan.alternatives, self._rows.delivery()
        )
        with scan.cluster.job(self._title):
            results = scan.cluster.collect(self._rows.numbers(len(shares)), body)
            return Done.of(list(map(unpack, results)))


def _task(
    work: Work,
    shares: ShippedData,
    fields: list[StructField],
    alternatives: Alternatives,
    delivery: Delivery,
    batches: Batches,
    site: TaskSite,
) -> Records:
    for split in readers.splits_of(batches, site):
        share, block = unpack(shares.open()[split.number].as_py()), split.block or delivery.block
        yield 0, pack(work(PortionInput(share, split.fields(fields), alternatives, block), site))


def _version(file: File) -> Version:
    folder, _, name = name_of(file.uri).rpartition("/")
    _, size, time, values, _ = file.listed
    return Version(folder, name, size, time, values, file.checksum, file.starts[-1])


def _at(version: Version, file: Listed) -> Version:
    """A version in the folder where it is now."""
    return version._replace(folder=name_of(file.uri).rpartition("/")[0])


def _covered(parts: Iterable[Part]) -> dict[Version, Ranges]:
    found: dict[Version, list[Range]] = {}
    for part in parts:
        found.setdefault(part.version, []).extend(part.ranges)
    return {version: ranges.union(each) for version, each in found.items()}


def _before_moves(today: set[Version], known: set[Version]) -> dict[Version, Version]:
    """The earlier versions of files that have moved. Just one like it has gone, and one is new."""
    alike = collections.defaultdict[Version, list[Version]](list)
    for version in today ^ known:
        alike[version._replace(folder="")].append(version)
    pairs = (sorted(each, key=known.__contains__) for each in alike.values() if len(each) == 2)
    return {new: old for new, old in pairs if new in today and old in known}
