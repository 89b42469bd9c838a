"""The job that wrote the stored sample. `write` makes another in a new folder.

Each output has one commit, and then the saved pieces of a second run that its check refused.
"""

import contextlib
import os

import pyarrow as pa
import pyarrow.parquet as pq
from pyspark.sql import SparkSession

import sparkflow as sf

NIGHTS = [["ant", "bee", "", "ant"], ["/word", "", "bee"], ["cat", "ant"]]
WEIGHT = 2
# The hash of a row is stored too, so these have a value of each type that is hashed in its own way.
OTHERS = [
    "length(word) * -0.0d zero",
    "array(length(word), null, -113) numbers",
    "array(array(1.5f), array()) nested",
    "map(word, named_struct('day', date'2020-02-29', 'price', 1.25bd)) prices",
    "timestamp_micros(length(word)) time",
    "cast(word as binary) bytes",
]


def put(folder, night):
    """Add a night's file, unless it is there. A checkout does not keep the time of a file."""
    file = folder / "input" / f"{night}.parquet"
    if not file.exists():
        file.parent.mkdir(parents=True, exist_ok=True)
        pq.write_table(pa.table({"word": NIGHTS[night]}), file)
    os.utime(file, (1_700_000_000 + night, 1_700_000_000 + night))


def weighed(word):
    return WEIGHT * len(word)


def update(spark, folder, kind, **options):
    letters = sf.Variable(100, merge="sum")
    counts = sf.MutableHashTable(str, int, 0, merge="sum")
    lengths = sf.Moments()
    codes = sf.HashTable(["ant", "bee"], [1, 2], 0)

    def measure(word):
        initial = word[0]
        letters.accumulate(weighed(word))
        counts.accumulate(word, 1)
        lengths.accumulate(len(word))
        return {"initial": initial, "code": codes[word]}

    words = sf.read_parquet(spark, folder / "input")
    words = words if kind == "files" else words.selectExpr("word", *OTHERS).coalesce(1)
    return sf.write(
        sf.map_rows(measure, words, schema="initial string, code long", on_error="column"),
        folder / kind / "rows",
        {"letters": letters, "counts": counts, "lengths": lengths},
        mode="update",
        columns=["word", "code", "initial"],
        partition_by="initial",
        quarantine=folder / kind / "bad",
        version="first",
        **options,
    )


def write(folder):
    spark = SparkSession.builder.master("local[1]").getOrCreate()
    for night in range(2):
        put(folder, night)
        for kind in ("files", "rows"):
            with contextlib.suppress(sf.CheckError):
                update(spark, folder, kind, check=lambda written: written.reused_rows == 0)
