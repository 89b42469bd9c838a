"""Which rows of which files a piece covers, tested without Spark."""

import datetime
import decimal
import random
from dataclasses import replace

import pyarrow as pa
import pytest

from sparkflow.engines.spark.parquet import filters
from sparkflow.engines.spark.parquet.conditions import Condition
from sparkflow.engines.spark.parquet.survey import splits
from sparkflow.engines.spark.updating import portions, ranges, sources
from sparkflow.engines.spark.updating.portions import Portion, PortionInput
from sparkflow.engines.spark.updating.sources import Part, Version
from sparkflow.errors import DamagedError
from tests.engines.spark.parquet.test_reading import ID, survey, written
from tests.engines.spark.updating.pieces import cover, ids_of, saved

VERSION = Version("/in", "a b\n.parquet", 10, 1700000000000, "day=3", 0xAB, 9)


def left_by(pieces, whole):
    parts = [part for piece in pieces for part in sources.parts_of(piece)]
    for portion in whole:
        own = [part for part in parts if part.version == portion.version]
        spans = [each for part in own for each in part.ranges]
        assert ranges.size(spans) == ranges.size(ranges.union(spans))
        if (rest := ranges.others(ranges.union(spans), portion.version.rows)) or not own:
            yield replace(portion, ranges=rest).between(0, portion.version.rows)


@pytest.mark.parametrize("seed", range(60))
def test_pieces_cover_each_row_once_however_they_are_cut_and_lost(tmp_path, seed):
    chance, paths, total = random.Random(seed), [], 0
    for number in range(chance.randint(1, 4)):
        column = pa.array(range(total, total := total + chance.choice([0, 1, 17, 40])), pa.int64())
        size = chance.choice([3, 10, 100])
        paths.append(written(tmp_path / str(number), {"id": column}, row_group_size=size))
    wanted = sorted(chance.sample(range(total), int(total * chance.choice([0, 0.1, 0.6]))))
    tests = [[Condition(ID, "in", tuple(wanted), pa.int64())]]
    if seed % 3 == 0:
        wanted, tests = list(range(total)), [[]]
    whole = [
        Portion(piece, VERSION._replace(name=piece.file.uri[-1], rows=piece.file.starts[-1]), ())
        for piece, _ in survey(paths, [ID], tests).pieces
    ]
    kept = []
    while left := list(left_by(kept, whole)):
        if chance.random() < 0.5:
            shares = portions.by_rows(left, chance.randint(1, 30))
        else:
            weighed = [(portion.piece, [9] * len(portion.piece.groups)) for portion in left]
            shares = portions.by_groups(left, splits(weighed, 3, 20, 1))
        for share in shares:
            rows = PortionInput(share, [ID], tests, chance.randint(1, 9))
            ahead = [n for batch in rows.batches() for n in batch.column(0).to_pylist()]
            both = [cover(), cover()]
            while ahead:
                count, piece = chance.randint(1, len(ahead)), chance.choice([*both, *both, None])
                rows.note(count, piece)
                (piece or cover()).ids += ahead[:count]
                del ahead[:count]
            rows.end(both[0])
            kept += [saved(piece) for piece in both if chance.random() < 0.7]
    assert ids_of(kept) == wanted


def test_the_stored_form():
    piece = cover()
    piece.ids = [0] * 4
    sources.add(piece.sources, Part(VERSION, None, ((0, 2),), 1))
    sources.add(piece.sources, Part(VERSION, None, ((2, 3), (5, 9)), 3))
    sources.add(piece.sources, empty := Part(VERSION._replace(name="b", rows=0), "0000000c", ()))
    lines = [
        "10 1700000000000 000000ab - 9 4 0-3,5-9 a b\n.parquet",
        "10 1700000000000 000000ab 0000000c 0 0 - b",
    ]
    assert piece.sources == [{"folder": "/in", "values": "day=3", "files": lines}]
    assert sources.parts_of(saved(piece)) == [Part(VERSION, None, ((0, 3), (5, 9)), 4), empty]


@pytest.mark.parametrize(
    "files",
    [
        None,
        [3],
        ["a"],
        *(
            [f"1 1 000000ab - 9 {rest} a"]
            for rest in ["1 0-10", "1 4-2", "1 0-4,2-6", "1 5-6,0-1", "1 -", "2 0-9"]
        ),
    ],
)
def test_a_damaged_record_raises(files):
    piece = cover()
    piece.ids, piece.sources = [0], [{"folder": "/in", "values": "", "files": files}]
    with pytest.raises(DamagedError, match="saved piece"):
        sources.parts_of(saved(piece))


def test_values_are_spelled_as_stored_updates_have_them():
    zone = datetime.timezone(datetime.timedelta(hours=2))
    noon = datetime.datetime(2020, 1, 1, 12)
    values = [None, True, 1, 0.5, "é", b"a", decimal.Decimal("1.50"), noon.date(), noon]
    assert " ".join(map(filters.spelled, [*values, noon.replace(tzinfo=zone)])) == (
        'null true 1 0.5 "\\u00e9" 0x61 1.50 2020-01-01 2020-01-01T12:00:00 2020-01-01T10:00:00Z'
    )


@pytest.mark.parametrize(
    ("alternatives", "text"),
    [
        ([[]], "none"),
        ([["k1"], ["k2"]], "none"),
        ([["b", "k1", "a"]], "a and b"),
        ([["k1", "a"], ["k2", "a"]], "a"),
        ([["k1", "b"], ["k1", "a"]], "a or b"),
        ([["k1", "a"], ["k2"]], "a and k1 or k2"),
    ],
)
def test_filters_on_folders_count_only_where_they_choose_those_on_rows(alternatives, text):
    given = [[filters.Comparison(each[0], None, None, each) for each in s] for s in alternatives]
    assert filters.on_rows_text(given, ["k"]) == text
