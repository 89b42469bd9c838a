"""Files with unusual statistics, encodings and sizes, tested without Spark."""

import pickle
import subprocess
import sys
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given
from hypothesis import strategies as st
from pyspark import cloudpickle

import sparkflow as sf
from sparkflow.arrays.columns.results import BATCH_BYTES
from sparkflow.engines.spark import package
from sparkflow.engines.spark.parquet import pages
from sparkflow.engines.spark.parquet.conditions import Condition
from tests.engines.spark.parquet.test_reading import ID, ids, survey, written

WRITTEN = Path(__file__).parent / "written"
INSTANT = pa.timestamp("us", "UTC")


def batches(path, fields, block=10_000):
    found = survey([path], fields)
    assert not (found.doubts or found.obstacle)
    return found.pieces[0][0].read(fields, [()], block)


def with_footer(path, change):
    data = path.read_bytes()
    start = -8 - int.from_bytes(data[-8:-4], "little")
    footer = change(data[start:-8])
    assert footer != data[start:-8]
    path.write_bytes(data[:start] + footer + len(footer).to_bytes(4, "little") + b"PAR1")
    return path


@pytest.mark.parametrize(
    ("field", "value", "kind"),
    [
        (pa.field("text", pa.string()), b"a", pa.binary()),
        (pa.field("n", pa.int64()), 1, pa.int64()),
    ],
)
def test_statistics_in_the_order_of_categories_lose_no_rows(field, value, kind):
    tests = [[Condition(field, "==", (value,), kind)]]
    assert ids(survey([WRITTEN / "fastparquet.parquet"], [field], tests), tests) == [1]


def test_statistics_of_strings_count_only_where_the_file_gives_their_order(tmp_path):
    field = pa.field("text", pa.string())
    tests = [[Condition(field, "==", (b"b",), pa.binary())]]
    path = written(tmp_path / "a", {"id": [0, 1], "text": ["a", "b"]}, row_group_size=1)
    assert survey([path], [field], tests).pieces[0][0].groups == (1,)
    path.write_bytes((WRITTEN / "fastparquet.parquet").read_bytes())
    with_footer(path, lambda footer: footer.replace(b"fastparquet-python", b"some-other-program"))
    assert ids(survey([path], [field], tests), tests) == [0]


def test_statistics_that_were_cut_short_do_not_end_the_process(tmp_path):
    values = [b"a" * 128, b"b" * 128]
    path = written(tmp_path / "a", {"id": [0, 1], "x": pa.array(values, pa.binary(128))})
    for value, short in zip(values, [b"a" * 64, b"b" * 63 + b"c"], strict=True):
        with_footer(path, lambda footer: footer.replace(b"\x80\x01" + value, b"\x40" + short))  # noqa: B023
    field = pa.field("x", pa.binary())
    tests = [[Condition(field, "==", (values[1],), pa.binary())]]
    code = (
        "import pickle, sys; from tests.engines.spark.parquet.test_reading import ids, survey;"
        "given = pickle.load(sys.stdin.buffer); print(ids(survey(*given), given[2]))"
    )
    sent = pickle.dumps(([path], [field], tests))
    assert subprocess.check_output([sys.executable, "-c", code], input=sent) == b"[1]\n"


def test_int96_gives_sparks_instant_over_the_whole_range():
    fields = [
        pa.field("n", pa.int64()),
        pa.field("t", INSTANT),
        pa.field("ts", pa.list_(INSTANT)),
        pa.field("r", pa.struct({"at": INSTANT, "n": pa.int64()})),
        pa.field("m", pa.map_(INSTANT, INSTANT)),
    ]
    (batch,) = batches(WRITTEN / "spark-int96.parquet", fields)
    batch.validate(full=True)
    assert batch.schema.types == [field.type for field in fields]
    n, t, ts, r, m = batch.columns
    assert {-(2**63), 2**63 - 1, None} < set(n.to_pylist())
    for instants in (t, ts.flatten()):
        assert instants.cast("int64") == n
    assert r.null_count == 1 and r.flatten()[0].cast("int64") == r.flatten()[1]
    assert m.keys.cast("int64") == m.items.cast("int64") == n.drop_null()


@pytest.mark.parametrize("compression", ["none", "snappy", "gzip", "zstd", "lz4"])
@pytest.mark.parametrize("dictionary", [True, False])
def test_int96_in_a_dictionary_or_not(tmp_path, compression, dictionary):
    """Julian day 0, in 4713 BC, is the first that Spark writes as pyarrow does."""
    for first in (0, -210_866_803_200_000_000):
        instants = pa.array([first, None, 1_600_000_000_123_456] * 9, INSTANT)
        path = tmp_path / "a"
        pq.write_table(
            pa.table({"t": instants}, metadata={"org.apache.spark.version": "4.0.0"}),
            path,
            use_deprecated_int96_timestamps=True,
            compression=compression,
            use_dictionary=dictionary,
            row_group_size=10,
        )
        with_footer(path, lambda footer: footer.replace(b"parquet-cpp", b"parquet-mr "))
        read = [batch.column(0) for batch in batches(path, [pa.field("t", INSTANT)])]
        assert pa.concat_arrays(read) == instants


def test_sparks_lz4_is_read():
    assert [b.column(0).to_pylist() for b in batches(WRITTEN / "spark-lz4.parquet", [ID])] == [
        list(range(10))
    ]


def test_duckdbs_wide_differences_are_left_to_the_jvm():
    fields = [ID, pa.field("x", pa.int32()), pa.field("small", pa.int32())]
    found = survey([WRITTEN / "duckdb.parquet"], fields)
    assert list(found.doubts) == ["x"]
    with pytest.raises(sf.SparkflowError, match=r"duckdb\.parquet.*use spark\.read\.parquet") as e:
        list(found.pieces[0][0].read(fields, [()], 10))
    assert "damaged" not in repr(e.value).lower()


def test_a_column_of_many_small_pages_is_read(tmp_path):
    """pyarrow 18 fails near the end of one, if it reads through a buffer."""
    numbers = np.arange(200_000)
    options = {"use_dictionary": False, "data_page_size": 3000, "write_batch_size": 100}
    path = written(tmp_path / "a", {"id": numbers}, **options)
    assert ids(survey([path], [ID])) == numbers.tolist()


def _late(short, long, rows=16):
    codes = np.repeat([0, 1], [rows, 400]).astype(np.int32)
    return pa.DictionaryArray.from_arrays(codes, [short, long]).dictionary_decode()


LONG_TEXT = "x" * 200_000
PLAIN = {"use_dictionary": False, "compression": "zstd", "write_batch_size": 8}
DELTA = {"use_dictionary": False, "column_encoding": "DELTA_BYTE_ARRAY"}
SKEWED = {
    "a dictionary": lambda: (_late("a", LONG_TEXT), {}),
    "a dictionary in a list": lambda: (_late(["a"], [LONG_TEXT]), {}),
    "a dictionary in a struct": lambda: (_late({"s": "a"}, {"s": LONG_TEXT}), {}),
    "a fixed size": lambda: (_late(b"x" * 200_000, b"y" * 200_000).cast(pa.binary(200_000)), {}),
    "shared prefixes": lambda: (_late("a", LONG_TEXT), DELTA),
    "compression": lambda: (_late("a", LONG_TEXT, 100_000), PLAIN),
    "long lists": lambda: (_late([], [7] * 25_000, 100_000), {"write_batch_size": 8}),
}


@pytest.mark.parametrize("how", SKEWED)
def test_memory_is_bounded_where_a_small_file_holds_large_rows(tmp_path, how):
    column, options = SKEWED[how]()
    path = written(tmp_path / "a", {"x": column}, **options)
    field = pa.field("x", pa.binary() if how == "a fixed size" else column.type)
    before, rows = pa.total_allocated_bytes(), 0
    for batch in batches(path, [field]):
        assert pa.total_allocated_bytes() - before < 4 * BATCH_BYTES
        assert batch.nbytes <= 1.1 * BATCH_BYTES
        assert batch.column(0) == column[rows : rows + len(batch)].cast(field.type)
        rows += len(batch)
    assert rows == len(column)


@given(st.lists(st.binary(max_size=6) | st.sampled_from([b"a" * 256, b"a" * 2**16, bytes(300)])))
def test_the_longest_string_of_a_dictionary_is_found(values):
    page = b"".join(len(value).to_bytes(4, "little") + value for value in values)
    assert pages.lengths(page)[1] == max(map(len, values), default=0)


def test_one_long_string_does_not_make_the_blocks_small(tmp_path):
    path = written(tmp_path / "a", {"x": [LONG_TEXT, *["a"] * 2999]})
    assert list(map(len, batches(path, [pa.field("x", pa.string())], 1000))) == [1000] * 3


def test_an_executors_pyarrow_below_the_floor_is_refused(monkeypatch):
    guard = cloudpickle.dumps(package.EnvironmentCheck())
    monkeypatch.setattr(pa, "__version__", "17.0.0")
    with pytest.raises(sf.SparkflowError, match=r"needs pyarrow 18 or later.* has 17\.0\.0"):
        cloudpickle.loads(guard)
