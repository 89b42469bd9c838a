"""Other readers get the values that were written, and skip files by statistics that are true."""

import datetime as dt
import decimal
import json
import math
import subprocess
import sys

import deltalake
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

import sparkflow as sf
from tests.support.clusters import ROOT
from tests.verbs.delta import tables

_TEXT = st.text(st.characters(codec="utf-8", exclude_characters="\0"), max_size=8)
_LONG = st.text("a\U0010ffff\U0001f600é", min_size=31, max_size=35)
KINDS = [
    (pa.bool_(), st.booleans()),
    (pa.int8(), st.integers(-128, 127)),
    (pa.int64(), st.integers(-(2**63), 2**63 - 1)),
    (pa.float32(), st.floats(width=32)),
    (pa.float64(), st.floats()),
    (pa.string(), _TEXT.filter(bool) | _LONG),
    (pa.date32(), st.dates()),
    (pa.timestamp("us"), st.datetimes()),
    (pa.timestamp("us", "UTC"), st.datetimes(timezones=st.just(dt.timezone.utc))),
    (pa.decimal128(15, 9), st.decimals(-(10**5), 10**5, places=9)),
    (pa.decimal128(28, 2), st.decimals(-(10**25), 10**25, places=2)),
]
each_kind = pytest.mark.parametrize(("kind", "values"), KINDS, ids=[str(k) for k, _ in KINDS])


def texts(column):
    """So that NaN equals itself, and a zone's name does not count."""
    plain = column.cast(pa.int64()) if pa.types.is_timestamp(column.type) else column
    return list(map(repr, plain.to_pylist()))


@each_kind
@given(data=st.data())
def test_partition_values_are_read_back_and_removed(tmp_path_factory, kind, values, data):
    drawn = pa.array(data.draw(st.lists(values | st.none(), min_size=1, max_size=4)), kind)
    rows, out = pa.table({"k y": drawn, "id": range(len(drawn))}), tmp_path_factory.mktemp("t")
    for _ in range(2):
        sf.write(rows, out, mode="overwrite", format="delta", partition_by="k y")
    assert texts(tables.queried(out, "SELECT * FROM t ORDER BY id")["k y"]) == texts(drawn)


@each_kind
@given(data=st.data())
def test_the_statistics_hold_for_every_value(tmp_path_factory, kind, values, data):
    drawn = pa.array(data.draw(st.lists(values | st.none(), min_size=1, max_size=6)), kind)
    lists = pa.array([[1]] * len(drawn))
    nested = pa.StructArray.from_arrays([lists, drawn], ["before", "x"])
    sf.write(
        pa.table({"l": lists, "s": nested}), out := tmp_path_factory.mktemp("t"), format="delta"
    )
    (add,) = pa.table(tables.opened(out).get_add_actions()).to_pylist()
    low, high, nulls = (
        (add[part]["s"] or {}).get("x") if part in add else None
        for part in ("min", "max", "null_count")
    )
    known = drawn.drop_null().to_pylist()
    assert add["num_records"] == len(drawn) and nulls in (None, drawn.null_count)
    assert low is high is None or all(low <= value <= high for value in known)


@pytest.mark.parametrize(
    "value",
    [True, "x" * 5000, decimal.Decimal("0.000000001"), decimal.Decimal("-" + "9" * 30)],
    ids=["bool", "long", "small", "wide"],
)
def test_the_packages_pyarrow_reader_finds_a_value_under_a_filter(tmp_path, value):
    sf.write(pa.table({"x": [value]}), tmp_path, format="delta")
    assert tables.opened(tmp_path).to_pyarrow_table(filters=[("x", "=", value)]).num_rows == 1


def test_a_reader_skips_files_by_each_kind_of_column(tmp_path):
    def rows(n):
        moment = dt.datetime(2020, 1, n + 1, microsecond=1500)
        return pa.table(
            {
                "i": [n],
                "f": [n / 3],
                "s": [f"{n}{'x' * 100}"],
                "d": [moment.date()],
                "t": pa.array([moment], pa.timestamp("us", "UTC")),
                "m": pa.array([decimal.Decimal(n) / 4], pa.decimal128(9, 2)),
                "nan": [math.nan],
            }
        )

    for n in range(3):
        sf.write(rows(n), tmp_path, mode="append", format="delta")
    table = tables.opened(tmp_path)
    tests = (
        "i = 2",
        "f > 0.5",
        "s >= '2'",
        "d = '2020-01-03'",
        "t > '2020-01-03 00:00:00'",
        "m > 0.3",
    )
    for test in tests:
        assert len(table.file_uris(file_pruning_predicate=test)) == 1, test
        assert tables.queried(tmp_path, f"SELECT i FROM t WHERE {test}")["i"].to_pylist() == [2]
    assert "nan" not in json.loads(tables.actions(tmp_path, "add")[0]["stats"])["maxValues"]


@pytest.mark.parametrize(
    ("settings", "measured"),
    [
        ({}, [f"c{n}" for n in range(32)]),
        ({"delta.dataSkippingNumIndexedCols": "1"}, ["c0"]),
        ({"delta.dataSkippingNumIndexedCols": "-1"}, [f"c{n}" for n in range(40)]),
        ({"delta.dataSkippingStatsColumns": "c3,`c39`"}, ["c3", "c39"]),
    ],
)
def test_the_table_says_which_columns_have_statistics(tmp_path, settings, measured):
    rows = pa.table({f"c{n}": [n] for n in range(40)})
    deltalake.DeltaTable.create(tmp_path, rows.schema, configuration=settings)
    sf.write(rows, tmp_path, mode="append", format="delta")
    (add,) = tables.actions(tmp_path, "add")
    assert list(json.loads(add["stats"])["minValues"]) == measured


def test_sail_reads_what_was_written(tmp_path):
    """In a process of its own, since PySpark starts no classic Spark after it has used Connect."""
    pytest.importorskip("pysail")
    command = [sys.executable, "-m", "tests.verbs.delta.sail", str(tmp_path)]
    assert subprocess.check_output(command, cwd=ROOT, text=True).split() == ["agrees"] * 4
