"""The calls into Spark that are not public API. docs/private-calls.md lists them all."""
