import gzip
import os
import subprocess
import sys
import zipfile

import numpy as np
import pyarrow as pa
import pyarrow.parquet
import pytest

from tests.clusters import QUICK_JVM, ROOT


@pytest.fixture
def example(monkeypatch):
    monkeypatch.syspath_prepend(ROOT / "examples")
    import flight_delays

    return flight_delays


def test_routes_equal_spark_sql(spark, example, tmp_path):
    with zipfile.ZipFile(example.data_file("flights.csv.zip")) as archive:
        path = archive.extract("flights.csv", tmp_path)
    output = str(tmp_path / "out")
    delays = example.annotate_and_total(example.read_table(spark, path, example.COLUMNS), output)

    spark.read.csv(path, header=True, nullValue="NA").createOrReplaceTempView("flights")
    query = """SELECT origin, dest, count(*), count(arr_delay), nvl(sum(int(arr_delay)), 0)
        FROM flights GROUP BY origin, dest"""
    expected = {tuple(row[:2]): list(row[2:]) for row in spark.sql(query).collect()}
    assert {route: figures.tolist() for route, figures in delays.routes.items()} == expected
    assert delays.histogram.sum() == np.sum([figures[1] for figures in expected.values()])
    written = spark.read.parquet(output)
    assert written.count() == 336_776
    named = written.filter("carrier = 'UA' AND dest = 'ORD'").first()
    assert (named.airline, named.dest_name) == ("United Air Lines Inc.", "Chicago Ohare Intl")


HEADER = "carrier,origin,dest,arr_delay\n"
FLIGHTS = HEADER + "UA,EWR,IAH,1200.5\nNA,JFK,,NA\n"
ROWS = [("NA", "JFK", None, None), ("UA", "EWR", "IAH", 1200.5)]


def read(spark, example, path, decimal=None):
    with example.naming_bad_lines([str(path)], example.COLUMNS, decimal):
        table = example.read_table(spark, str(path), example.COLUMNS, decimal)
        return sorted(map(tuple, table.select(*example.COLUMNS).collect()))


def test_csv_however_it_was_saved(spark, example, tmp_path):
    files = {
        "a [1] {x,y}*.csv": FLIGHTS.replace("\n", "\r\n").encode("utf-8-sig"),
        "cr.csv.gz": gzip.compress(FLIGHTS.replace("\n", "\r").encode()),
        "utf-16.csv": FLIGHTS.encode("utf-16"),
        "title.csv": b"Flights\n\nCarrier ;ORIGIN;Dest;Arr Delay;\n"
        b'"UA"; EWR ;IAH;1.200,5;\n\n;;;;\nNA;JFK;"";#N/A;',
        "tabs.csv": b"note\tcarrier\torigin\tdest\tarr_delay\n"
        b'"two\n""lines"""\tUA\tEWR\tIAH\t1,200.5\n\tNA\tJFK\t\t\n',
    }
    folder = tmp_path / "my flights (100%)"
    folder.mkdir()
    (folder / "_SUCCESS").touch()
    for name, content in files.items():
        (folder / name).write_bytes(content)
    assert read(spark, example, folder.as_uri()) == sorted(ROWS * len(files))


def test_parquet_with_numbers_as_text(spark, example, tmp_path):
    path = tmp_path / "flights [1].pq"
    columns = {"Carrier": ["UA", "NA"], "origin": ["EWR", "JFK"], "dest": ["IAH", None]}
    pyarrow.parquet.write_table(pa.table(columns | {"Arr Delay": ["1200,5", "NA"]}), path)
    assert read(spark, example, path) == ROWS
    with pytest.raises(example.InputError, match="arr_delay is not clearly a number: 1200,5$"):
        read(spark, example, path, decimal=".")


@pytest.mark.parametrize(
    ("row", "message"),
    [
        (b"UA,EWR,IAH,1O", "arr_delay is '1O'"),
        (b"UA,EWR,IAH", "3 field"),
        (b"UA,\xe9,IAH,1", "not UTF-8"),
    ],
)
@pytest.mark.once
def test_a_line_that_only_spark_reaches_is_named(spark, example, tmp_path, row, message):
    path = tmp_path / "flights.csv"
    path.write_bytes(HEADER.encode() + b"UA,EWR,IAH,1\n" * 10_500 + row)
    example.read_table(spark, str(path), example.COLUMNS)
    with pytest.raises(example.InputError, match=f"line 10502: .*{message}"):
        example.main([str(path), "--output", str(tmp_path / "out")])


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (HEADER + 'UA,EWR,IAH,"1,234"', "line 2: .*--decimal"),
        (HEADER + 'UA,EWR,IAH,1.5\nUA,EWR,IAH,"1,5"', "line 3: .*decimal mark"),
        (HEADER + '\nUA,"EWR,IAH,1\nUA,EWR,IAH,1', "line 3: a quote opens"),
        (HEADER + 'UA,"EWR"x,IAH,1', "line 2: .*stray quote"),
        (HEADER + "UA,EWR,IAH,1,5", "line 2: .*5 field"),
        ("Flights\ncarrier,origin,dest\n", r"line 2: .*lacks the columns \['arr_delay'\]"),
        (HEADER + "UA,EWR,IAH,1\nTotal,,,1", "line 3: .*row of totals"),
        (HEADER + ",,,-\nUA,EWR,IAH,1", "line 2: .*row of units"),
        ("Dest," + HEADER, "more than one column named 'dest'"),
        ("PAR1 and no more", "not a whole Parquet file"),
        ("", "is empty"),
    ],
)
def test_a_bad_start_is_refused_without_spark(example, tmp_path, content, message):
    (tmp_path / "flights.csv").write_text(content)
    with pytest.raises(example.InputError, match=message):
        example.read_table(None, str(tmp_path / "flights.csv"), example.COLUMNS)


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
