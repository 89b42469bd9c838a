"""What a worker does with Parquet files, tested without Spark."""

import math
import os
import random
from decimal import Decimal

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import sparkflow as sf
from sparkflow.arrays.columns.checksum import checksum
from sparkflow.arrays.columns.results import BATCH_BYTES
from sparkflow.engines.spark.parquet import filters
from sparkflow.engines.spark.parquet.conditions import Condition
from sparkflow.engines.spark.parquet.matching import Calendars
from sparkflow.engines.spark.parquet.survey import Folders, Survey, splits
from tests.engines.spark.parquet import samples
from tests.support.schemas import struct_of

ID = pa.field("id", pa.int64())


def survey(paths, fields, alternatives=((),), corrected=True):
    """What the workers find, given the rows that Spark would list."""
    rows = [
        [p.as_uri(), p.stat().st_size, p.stat().st_mtime_ns // 10**6, *[True] * len(alternatives)]
        for p in paths
    ]
    listed = pa.record_batch(list(zip(*rows)), list(map(str, range(len(rows[0])))))  # noqa: B905
    folders, calendars = list(map(Folders, range(len(alternatives)))), Calendars(corrected, False)
    return Survey(tuple(fields), (), alternatives, folders, calendars).findings([listed])


def written(path, columns, **options):
    pq.write_table(pa.table(columns), path, **options)
    return path


def ids(found, alternatives=((),)):
    batches = (b for piece, _ in found.pieces for b in piece.read([ID], alternatives, 1000))
    return [number for batch in batches for number in batch.column(0).to_pylist()]


def by_sql(value, word, given):
    """Spark SQL's comparison, in plain Python."""
    rank = lambda x: (1, 0) if x != x else (0, x)  # noqa: E731
    if value is None:
        return False
    a, b = rank(value), list(map(rank, given))
    if "in" in word:
        return (a in b) == (word == "in")
    return {"==": a == b[0], "!=": a != b[0], "<": a < b[0], "<=": a <= b[0], ">": a > b[0]}.get(
        word, a >= b[0]
    )


@pytest.mark.parametrize(
    ("name", "kind"),
    [
        ("f64", pa.float64()),
        ("f32", pa.float64()),
        ("i64", pa.int64()),
        ("i32", pa.float64()),
        ("u32", pa.int64()),
        ("raw", pa.binary()),
        ("flag", pa.bool_()),
        ("cents", pa.decimal128(7, 2)),
    ],
)
def test_filters_keep_the_rows_that_sql_does(tmp_path, name, kind):
    table, chance = samples.table(1, 60, columns={name: samples.FLAT[name]}), random.Random(0)
    path = written(tmp_path / "a", table, row_group_size=5)
    field = pa.field(name, pa.int64()) if name == "u32" else table.schema.field(name)
    pool = [v + 0.0 if kind == pa.float64() else v for v in samples.FLAT[name][1]]
    for word in ["==", "!=", "<", "<=", ">", ">=", "in", "not in"]:
        for value in pool:
            values = (value, chance.choice(pool)) if "in" in word else (value,)
            tests = [[Condition(field, word, values, kind)]]
            expected = [n for n, v in enumerate(table[name].to_pylist()) if by_sql(v, word, values)]
            assert ids(survey([path], [field], tests), tests) == expected, (word, values)


@pytest.mark.parametrize(
    ("word", "values", "groups"),
    [("==", [25], [2]), ("<", [10], [0]), (">", [29], [3]), ("in", [5, 35, 99], [0, 3])],
)
def test_statistics_skip_row_groups(tmp_path, word, values, groups):
    path = written(tmp_path / "a", {"id": range(40)}, row_group_size=10)
    tests = [[Condition(ID, word, tuple(values), pa.int64())]]
    assert list(survey([path], [ID], tests).pieces[0][0].groups) == groups


def test_splits_hold_each_row_group_once_and_in_order(tmp_path):
    paths = [
        written(
            tmp_path / str(n),
            {"id": pa.array(range(n * 500, n * 500 + rows), pa.int64())},
            row_group_size=50,
        )
        for n, rows in enumerate([500, 0, 7, 200])
    ]
    found = survey(paths, [ID])
    for cores, most, least in [(1, 10**9, 1), (4, 10**9, 4), (1, 1, 15)]:
        shared = splits(found.pieces, cores, most, 100)
        read = [b.column(0) for split in shared for p in split for b in p.read([ID], [()], 1000)]
        assert len(shared) == least and pa.concat_arrays(read).to_pylist() == ids(found)


def test_memory_does_not_grow_with_a_row_group_or_a_repeated_string(tmp_path):
    text = pa.DictionaryArray.from_arrays(np.zeros(500, np.int32), ["x" * 200_000])
    numbers = np.random.default_rng(0).integers(2**62, size=6_000_000)
    for column, kind in [(text, pa.string()), (pa.array(numbers), pa.int64())]:
        path = written(tmp_path / "a", {"x": column}, row_group_size=10**9, compression="none")
        ((piece, _),) = survey([path], fields := [pa.field("x", kind)]).pieces
        before, rows = pa.total_allocated_bytes(), 0
        for batch in piece.read(fields, [()], 10_000):
            rows += batch.num_rows
            assert pa.total_allocated_bytes() - before < 2.5 * BATCH_BYTES
        assert rows == len(column)


@pytest.mark.parametrize(
    ("columns", "kind", "reason"),
    [
        ({"X": [1]}, pa.int64(), "spelled"),
        ({"x": [1], "X": [1]}, pa.int64(), "spelled"),
        ({"x": pa.array([1], pa.int32())}, pa.int64(), "int32"),
        ({"x": [Decimal("1.5")]}, pa.decimal128(2, 0), "decimal"),
        ({"x": [b"a"]}, pa.string(), "binary"),
        ({"x": pa.array([1], pa.timestamp("ns"))}, pa.int64(), "ns"),
        ({"x": pa.array([1], pa.timestamp("us"))}, pa.timestamp("us", "UTC"), "timestamp"),
        ({"x": [{"a": 1, "b": 2}]}, pa.struct({"b": pa.int64(), "a": pa.int64()}), "struct"),
        ({"x": [{"a": 1}], "x.a": [2]}, pa.struct({"a": pa.int64()}), "ambiguous"),
        ({"x": pa.array([-200_000], pa.date32())}, pa.date32(), "calendar"),
        ({"x": pa.array([-100_000, None], pa.date32())}, pa.date32(), None),
        ({"y": [1]}, pa.int64(), None),
    ],
)
def test_what_is_left_to_the_jvm(tmp_path, columns, kind, reason):
    found = survey([written(tmp_path / "a", columns)], [pa.field("x", kind)], corrected=False)
    assert not found.doubts if reason is None else reason in found.doubts["x"]


def test_a_file_that_is_damaged_changed_or_gone_is_named(tmp_path):
    options = {"compression": "none", "use_dictionary": False, "write_page_checksum": True}
    path = written(tmp_path / "a b%20.parquet", {"id": range(1000)}, **options)
    found, data, times = survey([path], [ID]), path.read_bytes(), path.stat()

    def replaced(content, later=0):
        path.write_bytes(content)
        os.utime(path, ns=(times.st_atime_ns, times.st_mtime_ns + later))
        with pytest.raises(sf.SparkflowError, match="a b%20.parquet") as caught:
            ids(found)
        return str(caught.value)

    assert "damaged" in replaced(data[:4000] + b"?" + data[4001:])
    assert "has changed" in replaced(data, later=10**6)
    assert "has changed" in replaced(data.replace(b"parquet-cpp", b"parquet-xyz"))
    assert "has changed" in replaced(data[:-1])
    assert "damaged" in survey([path], [ID]).damage
    path.unlink()
    with pytest.raises(sf.SparkflowError, match="a b%20.parquet has gone"):
        ids(found)


def test_a_file_that_changes_while_it_is_read_is_named(tmp_path):
    path = written(tmp_path / "a", {"id": range(40)}, row_group_size=10)
    batches = survey([path], [ID]).pieces[0][0].read([ID], [()], 10)
    next(batches)
    written(path, {"id": range(1, 99)}, row_group_size=10)
    with pytest.raises(sf.SparkflowError, match="has changed"):
        list(batches)


def test_a_checksum_depends_on_the_values_alone():
    table = samples.table(0, 30)
    for name in set(table.column_names) - {"large", "coded", "fixed", "grid"}:
        column = table[name].chunk(0)
        assert checksum([column[3:]]) == checksum([pa.concat_arrays([column[3:9], column[9:]])])
        assert checksum([column[3:]]) != checksum([column[:-3]]) or column[3:] == column[:-3], name
    hidden = [pa.array(np.array([1, n]), mask=np.array([False, True])) for n in (2, 3)]
    assert checksum(hidden[:1]) == checksum(hidden[1:]) != checksum([pa.array([None, 1])])


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ("x > 1", "expected a list of"),
        (("x", ">", 1), "expected a list of"),
        ([[]], "expected a list of"),
        ([("x", ">")], "expected a list of"),
        ([("x", "like", 1)], "operator 'like'"),
        ([("x", "in", "abc")], "list of values"),
        ([("x", "==", [math.pi])], "expected a number"),
    ],
)
def test_bad_filters_are_refused(given, message):
    with pytest.raises(sf.SparkflowError, match=message):
        filters.parse(given, struct_of("x long").__getitem__)
