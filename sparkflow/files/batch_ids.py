"""Which batches some contents hold, as a manifest stores it. docs/formats.md defines it."""

from __future__ import annotations

import bisect
import reprlib
from collections.abc import Mapping
from dataclasses import asdict, dataclass, field, replace

from sparkflow.files.manifest import Fields, get, list_of

NO_QUERY = ""  # stands for the query of a batch that no stream made
_RECENT = 16  # batches outside a stream whose marks are kept; a stream replays only its last

BatchId = int | str


@dataclass(frozen=True)
class Mark:
    """What went into one batch, which tells its replay from other work under the same id."""

    code: str  # a digest of the functions' code and of the columns that they take
    input: str  # a digest of the rows, and of the values that the functions capture
    run: str = ""  # differs for each start of a stream's query


@dataclass(frozen=True)
class _Ids:
    """The batches of one query."""

    ranges: tuple[tuple[int, int], ...] = ()  # first and last, in order, with gaps between them
    names: frozenset[str] = frozenset()
    marks: tuple[tuple[BatchId, Mark], ...] = ()  # of the latest batches, oldest first

    def has(self, id: BatchId) -> bool:
        if isinstance(id, str):
            return id in self.names
        after = bisect.bisect_right(self.ranges, id, key=lambda span: span[0])
        return after > 0 and id <= self.ranges[after - 1][1]

    def adding(self, id: BatchId) -> _Ids:
        if isinstance(id, str):
            return replace(self, names=self.names | {id})
        start = bisect.bisect_left(self.ranges, id - 1, key=lambda span: span[1])
        stop = bisect.bisect_right(self.ranges, id + 1, key=lambda span: span[0])
        ends = [id, *(end for span in self.ranges[start:stop] for end in span)]
        joined = min(ends), max(ends)
        return replace(self, ranges=(*self.ranges[:start], joined, *self.ranges[stop:]))

    def marking(self, id: BatchId, mark: Mark, kept: int) -> _Ids:
        marks = (*self.marks, (id, mark))
        latest = list(dict.fromkeys(each for each, _ in reversed(marks)))[:kept]
        return replace(self, marks=tuple(pair for pair in marks if pair[0] in latest))


@dataclass(frozen=True)
class Batches:
    """The ids that were applied, for each query. It never changes, and `Batches()` has none.

    Consecutive integers take the room of two. Formats that kept only a last id give `through`:
    every id up to it counts as applied. That holds for all queries until one, the `heir`, goes on
    from there.
    """

    through: int | None = None
    heir: str | None = None
    queries: Mapping[str, _Ids] = field(default_factory=dict, hash=False)

    def has(self, query: str, id: BatchId) -> bool:
        """Whether this query's batch was applied."""
        return self.inherits(query, id) or self._of(query).has(id)

    def inherits(self, query: str, id: BatchId) -> bool:
        """Whether a batch counts as applied because of `through`."""
        covered = self.through is not None and isinstance(id, int) and id <= self.through
        return covered and (query == NO_QUERY or self.heir in (None, query))

    def marks(self, query: str, id: BatchId | None = None) -> list[Mark]:
        """Those that are still kept, of one batch or of all the query's, oldest first."""
        return [mark for each, mark in self._of(query).marks if id in (None, each)]

    def adding(self, query: str, id: BatchId, mark: Mark | None = None) -> Batches:
        """These batches and one more, or with one more mark for a batch that is there."""
        ids, heir = self._of(query).adding(id), self.heir
        if mark is not None:
            ids = ids.marking(id, mark, _RECENT if query == NO_QUERY else 1)
        if self.through is not None and heir is None and query != NO_QUERY:
            heir = query
        return Batches(self.through, heir, {**self.queries, query: ids})

    def _of(self, query: str) -> _Ids:
        return self.queries.get(query, _Ids())

    def fields(self) -> Fields:
        """Its fields in a manifest."""
        queries = {
            query: {
                "ranges": list(map(list, ids.ranges)),
                "names": sorted(ids.names),
                "marks": [{"id": id, **asdict(mark)} for id, mark in ids.marks],
            }
            for query, ids in self.queries.items()
        }
        batches = {"batches": {"heir": self.heir, "queries": queries}} if queries else {}
        return {"batch_id": self.through, **batches}

    @classmethod
    def from_fields(cls, fields: Fields) -> Batches:
        """What a manifest of any version says. Raises `ValueError` if that makes no sense."""
        through = get(fields, "batch_id", int, type(None))
        if "batches" not in fields:
            return cls(through)
        body = get(fields, "batches", dict)
        queries = {query: _ids_from(ids) for query, ids in get(body, "queries", dict).items()}
        return cls(through, get(body, "heir", str, type(None)), queries)


def _ids_from(fields: Fields) -> _Ids:
    ranges, names = list_of(fields, "ranges", list), list_of(fields, "names", str)
    ends = [end for span in ranges for end in span]
    pairs = all(len(span) == 2 for span in ranges) and all(type(end) is int for end in ends)
    if not pairs or ends != sorted(ends):
        raise ValueError(f"'ranges' is {reprlib.repr(ranges)}; expected ascending pairs of ids")
    marks = tuple(
        (
            get(each, "id", int, str),
            Mark(*(get(each, key, str) for key in ("code", "input", "run"))),
        )
        for each in list_of(fields, "marks", dict)
    )
    return _Ids(tuple(map(tuple, ranges)), frozenset(names), marks)
