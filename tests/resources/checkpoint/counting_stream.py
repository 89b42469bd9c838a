"""Counts the words of a folder's files in a stream, and saves a checkpoint after each batch."""

import pathlib
import sys

from pyspark.sql import SparkSession

import sparkflow as sf


def count_words(spark, folder, output):
    counts = sf.MutableHashTable(str, int, 0, merge="sum")
    manager = sf.CheckpointManager(sf.Checkpoint(counts=counts), output / "counts")
    if path := manager.restore_latest():
        print(f"Resuming from {path}", flush=True)

    def each_batch(lines, batch_id):
        mapped = sf.map_rows(lambda value: counts.accumulate(value.split(), 1), lines, schema="")
        sf.reduce(counts, mapped, batch_id=batch_id)
        manager.save()
        print(f"Batch {batch_id}", flush=True)

    writer = spark.readStream.option("maxFilesPerTrigger", 1).text(str(folder)).writeStream
    writer = writer.foreachBatch(each_batch).option("checkpointLocation", str(output / "offsets"))
    writer.trigger(availableNow=True).start().awaitTermination()
    return counts.to_dict()


if __name__ == "__main__":
    found = count_words(SparkSession.builder.getOrCreate(), *map(pathlib.Path, sys.argv[1:]))
    print(f"{sum(found.values())} words, {len(found)} distinct")
