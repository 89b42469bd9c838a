"""Writing Parquet files that Spark reads as it reads its own."""
