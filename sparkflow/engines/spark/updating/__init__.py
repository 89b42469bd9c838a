"""The input of an update on Spark, by its files or by its rows."""
