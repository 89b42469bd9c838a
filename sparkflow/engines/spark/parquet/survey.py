"""The workers' first look at the files: what they can read there, and how to share it out."""

from __future__ import annotations

import functools
import itertools
import zlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import pyarrow as pa

from sparkflow.engines.spark.parquet import files, filters, pages, pushdown
from sparkflow.engines.spark.parquet.conditions import Alternatives, Condition
from sparkflow.engines.spark.parquet.files import Listed
from sparkflow.engines.spark.parquet.matching import Calendars, Footer
from sparkflow.engines.spark.parquet.reading import Piece, parquet_file
from sparkflow.errors import DamagedError
from sparkflow.files.cache.packing import pack
from sparkflow.files.stores.redaction import scrubbed
from sparkflow.state.copies.access import ShippedData
from sparkflow.tasks.functions.site import Batches, Records, TaskSite

_BUFFER = 2**20


@dataclass
class Findings:
    """What some files came to. A piece has a whole file, with the bytes of each row group."""

    pieces: list[tuple[Piece, list[int]]] = field(default_factory=list)
    doubts: dict[str, str] = field(default_factory=dict)  # why the JVM has to read a column
    obstacle: str | None = None  # why it has to read them all
    damage: str | None = None
    spared: list[Listed] = field(default_factory=list)  # the files that were not opened
    missed: Listed | None = None  # one that the workers do not find as it was listed
    unwanted: int = 0  # how many files are in folders that no alternative passes

    def add(self, later: Findings) -> None:
        """Take in those of the next files."""
        self.pieces += later.pieces
        self.spared += later.spared
        self.unwanted += later.unwanted
        self.missed = self.missed or later.missed
        self.doubts = later.doubts | self.doubts
        self.obstacle, self.damage = self.obstacle or later.obstacle, self.damage or later.damage


class Folders(NamedTuple):
    """What an alternative asks of a file's partition values: one of Spark's flags, and more."""

    flag: int
    conditions: Sequence[Condition] = ()


@dataclass(frozen=True)
class Survey:
    """Reads the footers of the files that Spark lists.

    A row has a file's URI, size and time in milliseconds, its value for each of `partitioned`,
    and a flag for each alternative of `filters`, which says whether those values pass it.
    """

    fields: tuple[pa.Field, ...]  # those that are in the files
    partitioned: tuple[str, ...]
    alternatives: Alternatives
    folders: Sequence[Folders]  # for each alternative
    calendars: Calendars
    timed: bool = True  # whether the listed times are the files' own
    pushed: Sequence[Condition] = ()  # on floats, which Spark's reader gets as the user wrote them
    spared: ShippedData | None = None  # a set of `Outside`s, whose files are not opened

    def __call__(self, batches: Batches, site: TaskSite) -> Records:
        yield 0, pack(self.findings(batches))

    def findings(self, batches: Batches) -> Findings:
        """What the listed files come to."""
        found, spared = Findings(), self.spared.open() if self.spared else ()
        for batch in batches:
            passes = self._passes(batch)
            for row, listed in enumerate(self._listed(batch)):
                if not (passed := [n for n, flags in enumerate(passes) if flags[row]]):
                    found.unwanted += 1
                elif spared and listed.outside in spared:
                    found.spared.append(listed)
                elif found.obstacle is None:  # a store that is out of reach is slow to say so
                    found.add(self._look(listed, batch.take([row]).columns, passed))
        return found

    def _passes(self, batch: pa.RecordBatch) -> list[list[bool]]:
        """For each alternative, whether each file's partition values pass it."""
        values = dict(zip(self.partitioned, batch.columns[3:], strict=False))
        each = (
            [batch.column(3 + len(values) + flag), *(c.passes(values[c.field.name]) for c in more)]
            for flag, more in self.folders
        )
        return [list(map(all, zip(*(f.to_pylist() for f in flags), strict=True))) for flags in each]

    def _listed(self, batch: pa.RecordBatch) -> Iterator[Listed]:
        columns = map(_values, batch.columns[: 3 + len(self.partitioned)])
        for uri, size, time, *values in zip(*columns, strict=True):
            named = sorted(zip(self.partitioned, map(filters.spelled, values), strict=True))
            spelled = ", ".join(map("=".join, named))
            yield Listed(uri, size, time, spelled, files.mark_of(uri, time))

    def _look(self, listed: Listed, row: list[pa.Array], passed: list[int]) -> Findings:
        uri, name = listed.uri, files.name_of(listed.uri)
        try:
            stamp = files.stamp_of(uri)
            is_other = stamp and self.timed and files.differ(stamp[1], listed.time)
            if not stamp or stamp[0] != listed.size or is_other:
                obstacle = f"the workers do not find {name} as Spark does"
                return Findings(obstacle=obstacle, missed=listed)
            with files.open_file(uri) as opened:
                data = files.read_footer(opened, uri)
                metadata = files.parse_footer(data)
                reader = parquet_file(opened, metadata, _BUFFER)
                footer = Footer(
                    metadata,
                    reader.schema_arrow,
                    self.calendars,
                    # On an object store each read is a request.
                    functools.partial(pages.reads_lz4, opened, look=uri.startswith("file:")),
                    ordered=files.gives_orders(data),
                )
                doubts = {
                    column.name: f"column {column.name!r} of {name} {doubt}"
                    for column in self.fields
                    if (doubt := footer.doubt(column))
                }
                for condition in self.pushed:
                    tested = condition.field.name
                    if tested not in doubts and pushdown.may_lose_rows(condition, footer, reader):
                        obstacle = f"Spark's where() may skip NaN or -0.0 in {tested!r} of {name}"
                        return Findings(obstacle=obstacle)
        except DamagedError as error:
            return Findings(damage=str(error))
        except (OSError, pa.ArrowException) as error:
            cause = scrubbed(str(error), uri)
            return Findings(obstacle=f"pyarrow cannot open {name} in the workers: {cause}")
        values = dict(zip(self.partitioned, row[3:], strict=False))
        counts = [metadata.row_group(group).num_rows for group in range(metadata.num_row_groups)]
        groups = [
            group
            for group, rows in enumerate(counts)
            if rows and any(self._may_pass(n, footer, group, doubts) for n in passed)
        ]
        sizes = [
            sum(group.column(n).total_compressed_size for n in range(group.num_columns))
            for group in map(metadata.row_group, groups)
        ]
        starts = (0, *itertools.accumulate(counts))
        file = files.File(stamp, zlib.crc32(data), listed, starts)
        return Findings([(Piece(file, tuple(groups), values, tuple(passed)), sizes)], doubts)

    def _may_pass(
        self, alternative: int, footer: Footer, group: int, doubts: dict[str, str]
    ) -> bool:
        return not any(
            condition.rules_out(footer.bounds(condition.field.name, group))
            for condition in self.alternatives[alternative]
            if condition.field.name not in doubts
        )


def _values(column: pa.Array) -> list[Any]:
    """Dates and times are days and microseconds since 1970, since Python lacks some of them."""
    if pa.types.is_temporal(column.type):
        column = column.view(pa.int32() if column.type.bit_width == 32 else pa.int64())
    return list(column.to_pylist())


def splits(
    pieces: Sequence[tuple[Piece, list[int]]], cores: int, most: int, open_cost: int
) -> list[list[Piece]]:
    """The pieces in order, as even runs of row groups, about as many as Spark would make.

    `most` and `open_cost` are Spark's settings: a task's bytes, and what a file counts for.
    """
    total = sum(sum(sizes) + open_cost for _, sizes in pieces if sizes)
    count = max(-(-total // most), min(cores, total // max(open_cost, 1)), 1)
    count += -count % cores if count > cores else 0  # so that no core idles in the last round

    def places() -> Iterator[tuple[int, int, int]]:
        start = 0.0
        for number, (piece, sizes) in enumerate(pieces):
            for group, size in zip(piece.groups, sizes, strict=True):
                weight = size + open_cost / len(sizes)
                yield int((start + weight / 2) * count / max(total, 1)), number, group
                start += weight

    shares: dict[int, dict[int, list[int]]] = {}
    for split, number, group in places():
        shares.setdefault(split, {}).setdefault(number, []).append(group)
    found = [
        [replace(pieces[number][0], groups=tuple(groups)) for number, groups in share.items()]
        for share in shares.values()
    ] or [[]]
    # A file with nothing to read is still checked for a change.
    for number, piece in enumerate(piece for piece, sizes in pieces if not sizes):
        found[number % len(found)].append(piece)
    return found
