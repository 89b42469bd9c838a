"""Where tasks run: on Spark, or in this process."""
