import gzip
import os
import subprocess
import sys
import zipfile

import numpy as np
import pyarrow as pa
import pyarrow.parquet
import pytest

import sparkflow as sf
from tests.support.clusters import QUICK_JVM, ROOT


@pytest.fixture
def example(monkeypatch):
    monkeypatch.syspath_prepend(ROOT / "examples")
    import flight_delays

    return flight_delays


@pytest.mark.once
@pytest.mark.slow
def test_routes_equal_spark_sql(spark, example, tmp_path):
    with zipfile.ZipFile(example.data_file("flights.csv.zip")) as archive:
        path = archive.extract("flights.csv", tmp_path)
    output = str(tmp_path / "out")
    spark.range(3).write.parquet(output)  # what Spark's own writer left there is replaced
    delays = example.annotate_and_total(example.read_table(spark, path, example.COLUMNS), output)

    spark.read.csv(path, header=True, nullValue="NA").createOrReplaceTempView("flights")
    query = """SELECT origin, dest, count(*), count(arr_delay), nvl(sum(int(arr_delay)), 0)
        FROM flights GROUP BY origin, dest"""
    expected = {tuple(row[:2]): list(row[2:]) for row in spark.sql(query).collect()}
    assert {route: figures.tolist() for route, figures in delays.routes.items()} == expected
    assert delays.histogram.sum() == np.sum([figures[1] for figures in expected.values()])
    stored = sf.load(output)
    assert {route: each.tolist() for route, each in stored["routes"].to_dict().items()} == expected
    assert stored["histogram"].value.tolist() == delays.histogram.tolist()
    written = spark.read.parquet(output)
    assert written.count() == 336_776
    named = written.filter("carrier = 'UA' AND dest = 'ORD'").first()
    assert (named.airline, named.dest_name) == ("United Air Lines Inc.", "Chicago Ohare Intl")


HEADER = "carrier,origin,dest,arr_delay\n"
FLIGHTS = HEADER + "UA,EWR,IAH,1200.5\nNA,JFK,,NA\n"
ROWS = [("NA", "JFK", None, None), ("UA", "EWR", "IAH", 1200.5)]


def read(example, path, decimal=None):
    with example.spark_session("tests") as spark:
        table = example.read_table(spark, str(path), example.COLUMNS, decimal)
        return sorted(map(tuple, table.select(*example.COLUMNS).collect()))


SAVED = {
    "a [1] {x,y}*.csv": FLIGHTS.replace("\n", "\r\n").encode("utf-8-sig"),
    "cr.csv.gz": gzip.compress(FLIGHTS.replace("\n", "\r").encode()),
    "title.csv": b"Flights\n\nCarrier ;ORIGIN;Dest;Arr Delay;\n"
    b'"UA"; EWR ;IAH;1.200,5;\n\n;;;;\nNA;JFK;"";#N/A;',
    "tabs.csv": b"note\tcarrier\torigin\tdest\tarr_delay\n"
    b'"two\t""words"""\tUA\tEWR\tIAH\t1,200.5\n\tNA\tJFK\t\t\n',
    "bars.csv": b"Flights, by carrier\n" + FLIGHTS.replace(",", "|").encode(),
}


def test_csv_however_it_was_saved(spark, example, tmp_path):
    for name, content in SAVED.items():
        (tmp_path / name).write_bytes(content)
        assert read(example, tmp_path / name) == ROWS, name


@pytest.mark.once
def test_the_files_of_a_folder_share_a_header(spark, example, tmp_path):
    folder = tmp_path / "my flights (100%)"
    folder.mkdir()
    for name, text in {"_SUCCESS": "done", "a.csv": FLIGHTS, "b.csv": FLIGHTS, "c.csv": ""}.items():
        (folder / name).write_text(text)
    assert read(example, folder.as_uri()) == sorted(ROWS * 2)
    (folder / "c.csv").write_text("carrier;origin;dest;arr_delay\n")
    with pytest.raises(example.InputError, match="c.csv at 'carrier;.*expected 4 fields"):
        read(example, folder)


@pytest.mark.once
def test_parquet_with_numbers_as_text(spark, example, tmp_path):
    path = tmp_path / "flights [1].pq"
    columns = {"Carrier": ["UA", "NA"], "origin": ["EWR", "JFK"], "dest": ["IAH", None]}
    for delays in ([1200.5, np.nan], ["1200,5", "NA"]):
        pyarrow.parquet.write_table(pa.table(columns | {"Arr Delay": delays}), path)
        assert read(example, path) == ROWS
    with pytest.raises(example.InputError, match="'1200,5': arr_delay is not clearly a number"):
        read(example, path, decimal=".")


@pytest.mark.once
def test_a_bad_row_far_down_stops_the_example(spark, example, tmp_path):
    path = tmp_path / "flights.csv"
    path.write_text(HEADER + "UA,EWR,IAH,1\n" * 10_500 + "UA,EWR,IAH,1O")
    with pytest.raises(example.InputError, match="flights.csv at '1O': arr_delay is not"):
        example.main([str(path), "--output", str(tmp_path / "out")])


@pytest.mark.once
def test_the_decimal_mark_settles_a_doubt(spark, example, tmp_path):
    path = tmp_path / "flights.csv"
    path.write_text((HEADER + "UA,EWR,IAH,1.234").replace(",", ";"))
    assert [read(example, path, mark)[0][3] for mark in ".,"] == [1.234, 1234]
    with pytest.raises(example.InputError, match="'1.234': .*--decimal"):
        read(example, path)


@pytest.mark.once
@pytest.mark.parametrize(
    ("content", "message"),
    [
        (HEADER + 'UA,EWR,IAH,"1,234"', "'1,234': .*--decimal"),
        (HEADER + 'UA,EWR,IAH,1.5\nUA,EWR,IAH,"1,5"', "'1,5': .*--decimal"),
        (HEADER + '\nUA,"EWR,IAH,1\nUA,EWR,IAH,1', "'UA,\"EWR,IAH,1': expected 4 fields"),
        (HEADER + 'UA,"EWR"x,IAH,1', "expected 4 fields"),
        (HEADER + 'UA,"two\nlines",IAH,1', "expected 4 fields, all on one line"),
        (HEADER + "UA,EWR,IAH,1,5", "'UA,EWR,IAH,1,5': expected 4 fields"),
        (HEADER + "UA,EWR,IAH", "'UA,EWR,IAH': expected 4 fields"),
        (HEADER.encode() + b"UA,\xe9,IAH,1", "not UTF-8"),
        (FLIGHTS.encode("utf-16"), "not UTF-8"),
        ("Flights\ncarrier,origin,dest\n", r"lacks the columns \['arr_delay'\]"),
        ("carrier origin dest arr_delay\n", "no header with commas"),
        (HEADER + "UA,EWR,IAH,1\nTotal,,,1", "row of totals"),
        (HEADER + ",,,-\nUA,EWR,IAH,1", "row of units"),
        ("Dest," + HEADER, "more than one column named 'dest'"),
        ("PAR1 and no more", "Could not read footer"),
        ("", "is empty"),
    ],
)
def test_a_bad_file_is_refused(spark, example, tmp_path, content, message):
    path = tmp_path / "flights.csv"
    path.write_bytes(content.encode() if isinstance(content, str) else content)
    with pytest.raises(example.InputError, match=message):
        read(example, path)


@pytest.mark.own_spark
@pytest.mark.once
def test_the_example_as_a_script(no_spark, tmp_path):
    settings = {"SPARK_LOCAL_IP": "127.0.0.1", "SPARK_SUBMIT_OPTS": QUICK_JVM}
    command = [sys.executable, ROOT / "examples/flight_delays.py", "--output", tmp_path]
    done = subprocess.run(command, env=os.environ | settings, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr[-3000:]
    for line in ("336,776 flights", "9,430 without", "2,257,174 minutes", "224 routes"):
        assert line in done.stdout
    assert (tmp_path / "delays.png").read_bytes().startswith(b"\x89PNG")
