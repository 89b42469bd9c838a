"""Running word counts over a stream of text files. Kill it at any moment: the counts stay exact.

It appends each batch's lines to a Parquet folder, and their words to the counts, in one commit.
It takes the files in FOLDER that it has not yet seen, and stops; with --follow it waits for more.
Without a FOLDER it streams a sample that it writes itself.
"""

from __future__ import annotations

import argparse
import collections
import re
import sys
import unicodedata
from pathlib import Path

import numpy as np
from common import InputError, spark_path, spark_session, utf8
from pyspark.sql import DataFrame, SparkSession
from pyspark.sql import functions as F

import sparkflow as sf

SAMPLE = [
    "It was the best of times, it was the worst of times,",
    "it was the age of wisdom, it was the age of foolishness,",
    "it was the epoch of belief, it was the epoch of incredulity,",
]


def count_words(spark: SparkSession, folder: Path, output: Path, follow: bool) -> dict[str, int]:
    rows, offsets = output / "lines", output / "offsets"
    if any(offsets.glob("commits/[0-9]*")) and not rows.exists():
        raise InputError(
            f"{offsets} says that some files were read, but {rows} does not exist, so their words "
            f"would be missed; use another --output, or delete {output} to count them all again"
        )
    counts = sf.MutableHashTable(str, np.int64, 0, merge="sum")

    def tokenize(line: str) -> int:
        composed = unicodedata.normalize("NFC", line)  # macOS may store é as two characters
        words = re.findall(r"\w+", composed.lower())
        counts.accumulate(words, 1)
        return len(words)

    def each_batch(lines: DataFrame, batch_id: int) -> None:
        # Spark replays a batch unless this function returned. If the commit came first, the
        # output knows the batch's id, and the replay changes nothing.
        counted = sf.map_rows(tokenize, lines, schema="words long")
        sf.write(counted, rows, {"counts": counts}, mode="append", batch_id=batch_id)
        print(f"Batch {batch_id}: {len(counts):,} distinct words so far", flush=True)

    stream = spark.readStream.option("maxFilesPerTrigger", 1).text(spark_path(str(folder)))
    stream = stream.select(utf8(stream.value, F.col("_metadata.file_path")).alias("line"))
    writer = stream.writeStream.foreachBatch(each_batch)
    writer = writer.option("checkpointLocation", str(offsets))
    (writer if follow else writer.trigger(availableNow=True)).start().awaitTermination()
    # If this run found no new file, the counts are only in the output.
    return sf.load(rows)["counts"].to_dict() if rows.exists() else {}


def write_sample(folder: Path) -> Path:
    folder.mkdir(parents=True, exist_ok=True)
    for number, line in enumerate(SAMPLE):
        (folder / f"{number}.txt").write_text(line + "\n")
    return folder


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", nargs="?", type=Path, help="where text files arrive")
    parser.add_argument(
        "--output",
        type=Path,
        default=Path("out/streaming_counts"),
        help="where the lines, the counts and Spark's offsets are kept; delete it to start again",
    )
    parser.add_argument("--follow", action="store_true", help="keep waiting for new files")
    arguments = parser.parse_args()

    output = arguments.output.resolve()
    folder = (arguments.folder or write_sample(output / "sample")).resolve()
    if not folder.is_dir():
        raise InputError(f"{folder} is not a folder")
    # Spark's offsets belong to one source, and it fails obscurely on another.
    output.mkdir(parents=True, exist_ok=True)
    if not (source := output / "source.txt").exists() or not source.read_text():
        source.write_text(str(folder))
    if source.read_text() != str(folder):
        raise InputError(f"{output} has the counts of {source.read_text()}; use another --output")

    with spark_session("streaming_counts") as spark:
        counts = collections.Counter(count_words(spark, folder, output, arguments.follow))
    for word, count in counts.most_common(10):
        print(f"{count:9,}  {word}")
    print(f"{counts.total():,} words, {len(counts):,} distinct")


if __name__ == "__main__":
    try:
        main()
    except (InputError, sf.SparkflowError) as error:
        sys.exit(f"error: {error}")
