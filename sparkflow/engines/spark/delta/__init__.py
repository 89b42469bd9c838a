"""One version of a Delta Lake table as a list of Parquet files, for the JVM and the workers."""
