"""One way to make and read frames, so that a suite runs on every engine."""

import pyarrow as pa
import pytest

from sparkflow.columns import frames
from sparkflow.columns.ddl import parse_schema
from sparkflow.columns.decode import to_rows
from sparkflow.columns.encode import rows_to_arrow
from sparkflow.columns.types import describe, to_spark_field

CONNECT = pytest.mark.own_spark("with connect")


def plain(value):
    """Lists and dicts in place of arrays, rows and vectors."""
    if hasattr(value, "toArray"):
        return value.toArray().tolist()
    if hasattr(value, "tolist"):
        return value.tolist()
    if hasattr(value, "__fields__"):
        value = value.asDict()
    if isinstance(value, dict):
        return {key: plain(part) for key, part in value.items()}
    if isinstance(value, bytearray):
        return bytes(value)
    return [plain(part) for part in value] if isinstance(value, list | tuple) else value


class ArrowEngine:
    name = "arrow"

    def frame(self, ddl, rows, partitions=4):
        fields = parse_schema(ddl)
        columns = [
            rows_to_arrow([row[n] for row in rows], f.type, f.name) for n, f in enumerate(fields)
        ]
        return pa.Table.from_arrays(columns, names=[field.name for field in fields])

    def range(self, count, partitions=4):
        return self.frame("id long", [(number,) for number in range(count)])

    def names(self, frame):
        return frames.names(frame)

    def types(self, frame):
        return [describe(frames.column(frame, n).type) for n in range(len(self.names(frame)))]

    def rows(self, frame):
        columns = [to_rows(frames.column(frame, n), "") for n in range(len(self.names(frame)))]
        rows = list(zip(*columns, strict=True)) if columns else [()] * len(frame)
        return [tuple(plain(row)) for row in rows]

    def column(self, frame, name):
        place = self.names(frame).index(name)
        return [row[place] for row in self.rows(frame)]


class PandasEngine(ArrowEngine):
    name = "pandas"

    def frame(self, ddl, rows, partitions=4):
        import pandas as pd

        table = super().frame(ddl, rows)
        # NumPy-backed, unless that would lose a type or make floats of integers.
        usual = ("bigint", "double", "string", "array<bigint>", "array<double>")
        plain = rows and "None" not in repr(rows) and set(self.types(table)) <= set(usual)
        return table.to_pandas(types_mapper=None if plain else pd.ArrowDtype)


class SparkEngine(ArrowEngine):
    name = "spark"

    def __init__(self, spark):
        self.spark = spark

    def frame(self, ddl, rows, partitions=2):
        from pyspark.sql.types import StructType

        schema = StructType([to_spark_field(field) for field in parse_schema(ddl)])
        return self.spark.createDataFrame(rows, schema)

    def range(self, count, partitions=4):
        return self.spark.range(0, count, 1, partitions)

    def names(self, frame):
        return frame.columns

    def types(self, frame):
        return [kind for _, kind in frame.dtypes]

    def rows(self, frame):
        return [tuple(map(plain, row)) for row in frame.collect()]


class ConnectEngine(SparkEngine):
    name = "connect"
