"""The rows of files that an update still has to do: sharing them out, and reading one share."""

from __future__ import annotations

import collections
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa

from sparkflow.arrays.columns.batches import sliced
from sparkflow.commit.updating.inputs import Coverage
from sparkflow.engines.spark.parquet.conditions import Alternatives
from sparkflow.engines.spark.parquet.reading import Piece
from sparkflow.engines.spark.updating import ranges, sources
from sparkflow.engines.spark.updating.ranges import Ranges
from sparkflow.engines.spark.updating.sources import Part, Version


@dataclass(frozen=True)
class Portion:
    """Some rows of a file. Those outside the piece's row groups cannot pass the filters."""

    piece: Piece
    version: Version
    ranges: Ranges

    def in_group(self, group: int) -> Ranges:
        """Those of its rows that are in a row group."""
        return ranges.within(self.ranges, *self.piece.file.starts[group : group + 2])

    @property
    def read(self) -> Ranges:
        """Those of its rows that have to be read."""
        return ranges.union(each for group in self.piece.groups for each in self.in_group(group))

    def between(self, start: int, stop: int) -> Portion:
        """Those of its rows that are from `start` and before `stop`."""
        cut = replace(self, ranges=ranges.within(self.ranges, start, stop))
        groups = tuple(filter(cut.in_group, self.piece.groups))
        return replace(cut, piece=replace(self.piece, groups=groups))


def by_groups(portions: Sequence[Portion], splits: list[list[Piece]]) -> list[list[Portion]]:
    """The portions, cut where some splits of their row groups are."""
    whole = {portion.piece.file.uri: portion for portion in portions}

    def share(piece: Piece) -> Portion:
        portion, starts = whole[piece.file.uri], piece.file.starts
        groups = portion.piece.groups
        if piece.groups == groups:
            return portion
        start = 0 if piece.groups[0] == groups[0] else starts[piece.groups[0]]
        after = next((group for group in groups if group > piece.groups[-1]), -1)
        return portion.between(start, starts[after])

    return [list(map(share, split)) for split in splits]


def by_rows(portions: Sequence[Portion], rows: int) -> list[list[Portion]]:
    """The portions in order, in shares that each have so many rows to read, but for the last."""
    shares: list[list[Portion]] = [[]]
    room = rows
    for portion in portions:
        cut = 0
        for start, stop in portion.read:
            at = start
            while stop - at > room:
                at += room
                if (before := portion.between(cut, at)).ranges:
                    shares[-1].append(before)
                shares.append([])
                cut, room = at, rows
            room -= stop - at
        shares[-1].append(portion.between(cut, portion.version.rows))
    return shares


class PortionInput:
    """The rows of one task, in blocks of at most `block` rows.

    A row that the filters drop is covered together with a later one that passes, or at the end.
    """

    def __init__(
        self,
        portions: list[Portion],
        fields: list[pa.Field],
        alternatives: Alternatives,
        block: int,
    ) -> None:
        self._portions, self._fields, self._alternatives = portions, fields, alternatives
        self._block = block
        # The rows that were read and not yet noted: a portion's place, and their numbers there.
        self._unnoted = collections.deque[tuple[int, range | np.ndarray]]()
        self._place = self._row = 0  # what comes before this row of this portion is dealt with
        self._rowless: list[Part] = []  # but for these, which wait for a piece
        self._is_read = False

    def batches(self) -> Iterator[pa.RecordBatch]:
        """The rows that pass the filters."""
        for place, portion in enumerate(self._portions):
            for numbers, batch in self._read(portion):
                if batch.num_rows:
                    self._unnoted.append((place, numbers))
                    yield from sliced(batch, self._block)
        self._is_read = True

    def _read(self, portion: Portion) -> Iterator[tuple[range | np.ndarray, pa.RecordBatch]]:
        if not (wanted := portion.read):
            return
        read = portion.piece.unfiltered(
            self._fields, self._alternatives, self._block, stop=wanted[-1][1]
        )
        for first, batch, passes in read:
            for start, stop in ranges.within(wanted, first, first + batch.num_rows):
                own = slice(start - first, stop - first)
                if passes is None:
                    yield range(start, stop), batch[own]
                else:
                    numbers = np.flatnonzero(passes[own].to_numpy(zero_copy_only=False)) + start
                    yield numbers, batch[own].filter(passes[own])

    def note(self, rows: int, piece: Coverage | None) -> None:
        """The next of the rows that were read belong to this piece, or to none."""
        while rows:
            place, numbers = self._unnoted[0]
            taken = min(rows, len(numbers))
            if taken < len(numbers):
                self._unnoted[0] = place, numbers[taken:]
            else:
                self._unnoted.popleft()
            self._pass_on_to(place)
            part = self._take(int(numbers[taken - 1]) + 1, taken)
            if piece is not None:
                self._cover(piece, part)
            rows -= taken

    def end(self, piece: Coverage) -> None:
        """Every row was noted. This piece takes whatever input is left that gave no rows."""
        if self._unnoted or not self._is_read:
            raise AssertionError("a task of an update ended before its input did")
        self._pass_on_to(len(self._portions))
        self._cover(piece)

    def _pass_on_to(self, place: int) -> None:
        while self._place < place:
            rest = self._take(self._portions[self._place].version.rows, 0)
            if rest.ranges or not rest.version.rows:
                self._rowless.append(rest)
            self._place, self._row = self._place + 1, 0

    def _take(self, stop: int, given: int) -> Part:
        portion, start, self._row = self._portions[self._place], self._row, stop
        own = ranges.within(portion.ranges, start, stop)
        return Part(portion.version, portion.piece.file.listed.mark, own, given)

    def _cover(self, piece: Coverage, *parts: Part) -> None:
        for part in (*self._rowless, *parts):
            sources.add(piece.sources, part)
        self._rowless = []
