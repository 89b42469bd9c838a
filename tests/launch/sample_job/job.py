from pyspark.sql import SparkSession
from words import counting

import sparkflow as sf

with SparkSession.builder.getOrCreate() as spark:
    lines = spark.createDataFrame([("To be or",), ("not to be",)], "text string")
    sf.reduce(counting.counts, sf.map_rows(counting.count, lines))
    print("counts:", sorted(counting.counts.to_dict().items()))
    counting.counts.reset()
    counted = sf.map_rows(counting.count, lines)
    written = sf.write(counted, "lines", {"counts": counting.counts}, mode="overwrite")
    print("stored:", written.rows, sorted(sf.load("lines")["counts"].to_dict().items()))
