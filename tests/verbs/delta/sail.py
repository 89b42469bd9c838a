"""Writes a table in a folder, and has Sail, another implementation of Delta Lake, read it."""

import datetime as dt
import decimal
import sys

import pyarrow as pa
from pyspark.sql import SparkSession

import sparkflow as sf

KEYS = ["kind", "day", "moment", "price"]


def rows_of(numbers):
    def moment(n):
        return dt.datetime(2020, 1, 1 + n % 2, 12, 30, 5, 1500 * (n % 2))

    columns = {
        "id": numbers,
        "kind": [["a b", "50%/é:=", None][n % 3] for n in numbers],
        "day": [moment(n).date() for n in numbers],
        "moment": pa.array(map(moment, numbers), pa.timestamp("us", "UTC")),
        "price": pa.array([decimal.Decimal(n % 2) / 4 for n in numbers], pa.decimal128(9, 2)),
        "local": [moment(n) for n in numbers],
        "text": [f"{n:03}{'x' * 50}" for n in numbers],
        "score": [n / 7 for n in numbers],
        "data": [bytes([n]) for n in numbers],
        "tags": [[n, None] for n in numbers],
        "point": [{"x": n, "y": None if n % 2 else "y"} for n in numbers],
        "pairs": pa.array([[("a", n)] for n in numbers], pa.map_(pa.string(), pa.int64())),
    }
    return pa.table(columns)


def main(path):
    from pysail.spark import SparkConnectServer

    for mode, numbers in [
        ("error", range(9)),
        ("overwrite", range(10, 20)),
        ("append", range(20, 30)),
    ]:
        sf.write(rows_of(numbers), path, mode=mode, format="delta", partition_by=KEYS)
    (server := SparkConnectServer("127.0.0.1")).start()
    spark = SparkSession.builder.remote(
        "sc://{}:{}".format(*server.listening_address)
    ).getOrCreate()
    spark.conf.set("spark.sql.session.timeZone", "UTC")
    table = spark.read.format("delta").load(path)
    for frame, numbers in [
        (table, range(10, 30)),
        (table.where("id >= 19 AND text < '021' AND score > 2.7"), [19, 20]),
        (table.where("kind = '50%/é:=' AND day = '2020-01-02'"), [13, 19, 25]),
        (spark.read.format("delta").option("versionAsOf", 0).load(path), range(9)),
    ]:
        expected = rows_of(numbers)
        found = frame.select(expected.column_names).sort("id").toArrow()
        assert found.to_pylist() == expected.to_pylist(), found
        print("agrees")
    spark.stop()
    server.stop()


if __name__ == "__main__":
    main(sys.argv[1])
