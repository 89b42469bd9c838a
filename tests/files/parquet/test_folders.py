"""The names of folders. tests/verbs/write/test_partitions.py compares them with Spark's own."""

import datetime as dt
import pickle
from decimal import Decimal
from urllib.parse import unquote

import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st
from pyspark.ml.linalg import VectorUDT
from pyspark.sql import types as T

from sparkflow.errors import BadTypeError, BadValueError
from sparkflow.files.parquet.folders import Folders
from tests.files.parquet.outputs import format_of

TEXT, NULL = T.StringType(), "__HIVE_DEFAULT_PARTITION__"
SECOND, DAY = 10**6, 86_400 * 10**6


def folders(kind, values, name="p", **session):
    format = format_of([(name, kind), ("x", TEXT)], [0], **session)
    found = Folders(pickle.loads(pickle.dumps(format)).levels)
    numbers = found.numbers([pa.array(values, format.whole.schema[0].type)])
    return [found.paths[number] for number in numbers]


def texts(kind, values, **session):
    return [unquote(folder.removeprefix("p=")) for folder in folders(kind, values, **session)]


@pytest.mark.parametrize(
    ("kind", "expected"),
    [
        (T.BooleanType(), [(True, "true"), (False, "false"), (None, NULL)]),
        (T.LongType(), [(-(2**63), "-9223372036854775808"), (0, "0"), (None, NULL)]),
        (T.DoubleType(), [(0.0, "0.0"), (-0.0, "-0.0"), (0.001, "0.001"), (9e-4, "9.0E-4")]),
        (T.DoubleType(), [(9999999.0, "9999999.0"), (1e7, "1.0E7"), (5e-324, "4.9E-324")]),
        (T.DoubleType(), [(float("nan"), "NaN"), (float("-inf"), "-Infinity"), (None, NULL)]),
        (T.FloatType(), [(0.1, "0.1"), (1e-45, "1.4E-45"), (1.25e10, "1.25E10"), (1e-3, "0.001")]),
        (T.DecimalType(20, 10), [(Decimal("1e-8"), "0.0000000100"), (None, NULL)]),
        (T.BinaryType(), [(b"\xc3\xa9", "é"), (b"", NULL)]),
        (T.DateType(), [(0, "1970-01-01"), (2932897, "+10000-01-01"), (-719529, "-0001-12-31")]),
        (T.TimestampNTZType(), [(-1, "1969-12-31 23:59:59.999999"), (0, "1970-01-01 00:00:00")]),
        (T.TimestampType(), [(10_120_000, "1970-01-01 00:00:10.12")]),
        (T.YearMonthIntervalType(), [(-14, "INTERVAL '-1-2' YEAR TO MONTH")]),
        (T.YearMonthIntervalType(1), [(14, "INTERVAL '14' MONTH")]),
        (T.DayTimeIntervalType(), [(-DAY - 1, "INTERVAL '-1 00:00:00.000001' DAY TO SECOND")]),
        (T.DayTimeIntervalType(1, 2), [(DAY + 60 * SECOND, "INTERVAL '24:01' HOUR TO MINUTE")]),
    ],
)
def test_values_are_spelled_as_spark_casts_them(kind, expected):
    assert texts(kind, [value for value, _ in expected]) == [text for _, text in expected]


def test_a_small_decimal_has_an_exponent_outside_ansi_mode():
    tiny = T.DecimalType(20, 10), [Decimal("1e-8"), Decimal(0)]
    assert texts(*tiny, release="3.5.0") == texts(*tiny, ansi=False) == ["1.00E-8", "0E-10"]


@pytest.mark.parametrize(
    ("zone", "year", "expected"),
    [
        ("PST", 1800, "1800-07-01 04:07:02"),
        ("America/Los_Angeles", 2100, "2100-07-01 05:00:00"),
        ("GMT+5:30", 2020, "2020-07-01 17:30:00"),
        ("Z", 2020, "2020-07-01 12:00:00"),
    ],
)
def test_a_timestamp_is_in_the_sessions_zone(zone, year, expected):
    moment = dt.datetime(year, 7, 1, 12, tzinfo=dt.timezone.utc)
    assert texts(T.TimestampType(), [moment], zone=zone) == [expected]


def test_an_unknown_zone_raises_only_for_a_timestamp():
    assert texts(T.DateType(), [0], zone="SystemV/Nowhere") == ["1970-01-01"]
    with pytest.raises(BadValueError, match="does not know 'SystemV/Nowhere'"):
        texts(T.TimestampType(), [], zone="SystemV/Nowhere")


def test_names_and_values_are_escaped():
    values = ["../..", "a b+é}", "%41\n", "", "x._COPYING_"]
    expected = ["..%2F..", "a b+é}", "%2541%0A", NULL, "x._COPYING%5F"]
    assert folders(TEXT, values, "a/b=") == [f"a%2Fb%3D={text}" for text in expected]


@given(st.text(st.characters(codec="utf-8", min_codepoint=1), min_size=1, max_size=40))
def test_any_text_is_one_folder_that_gives_it_back(text):
    (folder,) = folders(TEXT, [text])
    name, value = folder.split("=")
    assert (name, unquote(value)) == ("p", text) and "/" not in folder


@pytest.mark.parametrize(
    ("kind", "value", "message"),
    [
        (TEXT, "a\0", "holds a NUL"),
        (TEXT, "é" * 127, "past 255 bytes"),
        (TEXT, "/" * 85, "past 255 bytes"),
        (T.BinaryType(), b"\xff", "is not UTF-8"),
    ],
)
def test_a_value_that_no_folder_can_have_raises(kind, value, message):
    with pytest.raises(BadValueError, match=f"partition column 'p'.*{message}") as raised:
        folders(kind, [value])
    assert raised.value._has_values


def test_the_longest_name_can_be_made(tmp_path):
    (folder,) = folders(TEXT, ["x" * 253])
    (tmp_path / folder).mkdir()
    assert [len(path.name) for path in tmp_path.iterdir()] == [255]


def test_a_path_that_is_too_long_raises(output):
    table = pa.table({f"c{n}": ["x" * 250] for n in range(18)})
    with pytest.raises(BadValueError, match="path longer than"):
        output.write(table, range(17))
    assert not output.names()


@pytest.mark.parametrize("name", ["_p", ".p", "", "a\0", "x" * 254])
def test_a_name_that_readers_would_skip_raises(name):
    with pytest.raises(BadValueError, match="rename the column"):
        format_of([(name, TEXT), ("x", TEXT)], [0])


@pytest.mark.parametrize("kind", [T.NullType(), T.ArrayType(TEXT), VectorUDT()])
def test_a_type_that_spark_does_not_partition_by_raises(kind):
    with pytest.raises(BadTypeError, match="cannot name a folder"):
        format_of([("p", kind), ("x", TEXT)], [0])
