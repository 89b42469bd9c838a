"""What the examples share: starting Spark, and reading the user's files."""

from __future__ import annotations

import contextlib
import functools
import itertools
import os
import re
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence

import csv_layout
import input_files
import pyarrow as pa
import pyarrow.parquet
from csv_layout import MISSING, NUMBERS, SPACERS, Layout
from input_files import HEAD, File, FileError, list_files, locate
from pyspark import cloudpickle
from pyspark.errors import PySparkRuntimeError
from pyspark.sql import Column, DataFrame, SparkSession
from pyspark.sql import functions as F

# Tasks run some of this code, and a cluster's workers cannot import it.
cloudpickle.register_pickle_by_value(input_files)
cloudpickle.register_pickle_by_value(csv_layout)

REFUSED = "unreadable input: "  # how a task says that the file is at fault


class InputError(Exception):
    """Something that the person running the example has to put right."""


@contextlib.contextmanager
def spark_session(name: str) -> Iterator[SparkSession]:
    """The running Spark, that of spark-submit, or else a local one, which is stopped afterwards."""
    try:
        running = SparkSession.active()
    except PySparkRuntimeError:
        running = None
    if running is not None:
        yield running
        return
    os.environ.setdefault("PYSPARK_PYTHON", sys.executable)
    builder = SparkSession.builder.appName(name).config("spark.ui.showConsoleProgress", "false")
    with builder.config("spark.log.level", "ERROR").getOrCreate() as spark:
        yield spark


def read_table(
    spark: SparkSession, path: str, columns: dict[str, str], decimal: str | None = None
) -> DataFrame:
    """A CSV or Parquet file or folder that has `columns`, each a "string" or a "double".

    The first rows of each file are checked now, and the rest as Spark reads them: run the
    action inside `naming_bad_lines`. Other columns of a CSV file stay text.
    """
    with _as_input_error():
        files = list_files(path)
        if _is_parquet(files[0]):
            return _read_parquet(spark, path, files[0], columns, decimal)
        groups: dict[tuple[Layout, bool], list[File]] = {}
        for file in [file for file in files if file.start()] or files:
            groups.setdefault(csv_layout.sniff(file, columns, decimal), []).append(file)
    frames = [_read_csv(spark, group, *how) for how, group in groups.items()]
    return functools.reduce(lambda a, b: a.unionByName(b, allowMissingColumns=True), frames)


def read_text(spark: SparkSession, paths: Sequence[str]) -> DataFrame:
    """The lines of text files that are not blank, trimmed, in the column `text`.

    As with `read_table`, run the action inside `naming_bad_lines`.
    """
    with _as_input_error():
        files = [file for path in paths for file in list_files(path)]
        heads = [
            sum(1 for _ in itertools.islice(filter(str.strip, f.lines()), HEAD)) for f in files
        ]
        if not any(heads):
            raise FileError(f"there is no text in {', '.join(paths)}")
        native = [file for file in files if file.suits_spark()]
    frames = [_spark_lines(spark, native)] if native else []
    if others := [file for file in files if file not in native]:
        frames.append(_python_lines(spark, others, File.lines))
    text = F.regexp_replace("line", r"^\s+|\s+$", "").alias("text")
    lines = functools.reduce(DataFrame.union, frames)
    return lines.filter(F.col("line").rlike(r"\S")).select(text)


@contextlib.contextmanager
def naming_bad_lines(
    paths: Sequence[str], columns: dict[str, str] | None = None, decimal: str | None = None
) -> Iterator[None]:
    """If a Spark job fails, read its text files, or tables of `columns`, for the line at fault."""
    try:
        yield
    except InputError:
        raise
    except Exception as error:
        with _as_input_error():
            for file in (file for path in paths for file in list_files(path)):
                if columns is None:
                    for _ in file.lines():
                        pass
                elif _is_parquet(file):
                    _parquet_schema(file)
                elif file.start():
                    csv_layout.check_all(file, *csv_layout.sniff(file, columns, decimal))
        if refusal := re.search(f"{REFUSED}(.*?)(?: SQLSTATE.*)?$", str(error), re.MULTILINE):
            raise InputError(f"{', '.join(paths)}: {refusal[1]}") from None
        raise


def python_manual() -> list[str]:
    """The paragraphs of the language reference that comes with Python (PSF License)."""
    from pydoc_data.topics import topics

    paragraphs = (" ".join(part.split()) for text in topics.values() for part in text.split("\n\n"))
    return list(dict.fromkeys(filter(None, paragraphs)))


@contextlib.contextmanager
def _as_input_error() -> Iterator[None]:
    try:
        yield
    except FileError as error:
        raise InputError(str(error)) from None


def _refuse(cause: str, text: Column) -> Column:
    return F.raise_error(F.concat(F.lit(f"{REFUSED}{cause}: "), F.substring(text, 1, 80)))


def _spark_lines(spark: SparkSession, files: list[File]) -> DataFrame:
    value = F.col("value")
    # A regular expression decodes the line, which changes it only if it is not valid UTF-8.
    valid = F.regexp_replace(value, "\0", "").cast("binary") == value.cast("binary")
    line = F.when(valid, F.regexp_replace(value, "^\ufeff", ""))
    lines = spark.read.text([file.pattern for file in files])
    return lines.select(line.otherwise(_refuse("not UTF-8", F.hex(value))).alias("line"))


def _python_lines(
    spark: SparkSession, files: list[File], read: Callable[[File], Iterable[str]]
) -> DataFrame:
    """One task for each file that Spark cannot split into lines, such as one in UTF-16."""
    tasks = spark.sparkContext.parallelize(files, len(files))
    rows = tasks.flatMap(lambda file: ((line,) for line in read(file)))
    return spark.createDataFrame(rows, "line string")


def _read_csv(spark: SparkSession, files: list[File], layout: Layout, by_lines: bool) -> DataFrame:
    """Spark's CSV source is not used: it cannot skip a title, and lets short rows through."""
    line = F.col("line")
    if by_lines:
        skipped = line.rlike(layout.blank) | line.isin(*layout.above)
        kept = F.when(skipped, False).when(line.rlike(layout.row), True)
        lines = _spark_lines(spark, files).filter(kept.otherwise(_refuse("a broken row", line)))
    else:
        records = csv_layout.records
        lines = _python_lines(spark, files, lambda f: (text for _, text in records(f, layout)))
    options = {"sep": layout.delimiter, "escape": '"', "mode": "FAILFAST"}
    options |= {"ignoreLeadingWhiteSpace": "true", "ignoreTrailingWhiteSpace": "true"}
    schema = ", ".join(f"c{place} string" for place in range(len(layout.names)))
    selected = []
    for place, name in enumerate(layout.names):
        text = F.trim(F.col(f"row.c{place}"))
        if name in layout.numeric:
            selected.append(_number(text, name, layout).alias(name))
        elif name:
            selected.append(F.when(text != "", text).alias(name))
    return lines.select(F.from_csv(line, schema, options).alias("row")).select(selected)


def _number(text: Column, name: str, layout: Layout) -> Column:
    """A double, null only where the file says so. A cast would also make null of a typing error."""
    refusal = _refuse(f"{name} is not clearly a number", text)
    number = F.when(text.isNull() | text.rlike(MISSING), None)
    if layout.decimal is None:
        number = number.when(text.rlike(layout.doubtful), refusal)
    for mark in layout.decimal or ".,":
        plain = F.translate(text, f"{mark}\u2212{'.,'.replace(mark, '')}{SPACERS}", ".-")
        number = number.when(text.rlike(NUMBERS[mark]), plain.cast("double"))
    return number.otherwise(refusal)


def _is_parquet(file: File) -> bool:
    return file.start().startswith(b"PAR1") or file.path.lower().endswith(".parquet")


def _parquet_schema(file: File) -> pa.Schema:
    try:
        return pyarrow.parquet.read_schema(file.path, filesystem=file.system)
    except (OSError, pa.ArrowException) as error:
        raise FileError(f"{file.name} is not a whole Parquet file: {error}") from None


def _read_parquet(
    spark: SparkSession, path: str, first: File, columns: dict[str, str], decimal: str | None
) -> DataFrame:
    _parquet_schema(first)
    roots = locate(path)
    if hidden := [root.name for root in roots if re.search("/[_.][^/]*$", root.path)]:
        raise FileError(f"Spark skips names that start with _ or a dot; rename {hidden[0]}")
    table = spark.read.parquet(*(root.pattern for root in roots))
    table = table.toDF(*csv_layout.name_columns(path, table.columns, columns))
    found = dict(table.dtypes)
    for name, kind in columns.items():
        column = F.col(name)
        if kind != "string" and found[name] == "string":
            column = _number(F.trim(column), name, Layout(",", (), (), (), decimal))
        elif not re.match("string|void|.*int$|float|double|decimal", found[name]):
            raise FileError(f"{path} has {name} of type {found[name]}; expected {kind}")
        elif kind != "string":
            column = F.when(~F.isnan(column), column)
        table = table.withColumn(name, column.cast(kind))
    return table
