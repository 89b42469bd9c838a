"""What the examples share: starting Spark, and reading the user's files with it."""

import contextlib
import csv
import functools
import os
import re
import sys
from collections.abc import Iterator
from pydoc_data.topics import topics
from urllib.parse import unquote, urlparse

from pyspark.sql import Column, DataFrame, SparkSession
from pyspark.sql import functions as F

import sparkflow as sf

FILE_FAULT = "(Cannot read|Could not read|Path does not exist|Encountered error while reading).*"
NOT_TEXT = "this is not UTF-8 text, or has a NUL character; save the file as UTF-8, with no NUL"
NOT_NUMBER = "is not clearly a number; write it as in -1234.5, or name its mark with --decimal"
MISSING = r"(?i)^(|na|n/a|#n/a|nan|null|none|\\n|-)$"
NUMBER = r"^[-+]?(?=\{point}?\d)(\d*|[1-9]\d?\d?(\{group}\d\d\d)+)(\{point}\d*)?([eE][-+]?\d+)?$"


class InputError(Exception):
    """Something that the person running the example has to put right."""


@contextlib.contextmanager
def spark_session(name: str) -> Iterator[SparkSession]:
    """A Spark that runs until the process ends. A job that fails on a file raises InputError."""
    os.environ.setdefault("PYSPARK_PYTHON", sys.executable)
    settings = {"spark.ui.showConsoleProgress": "false", "spark.log.level": "FATAL"}
    try:
        yield SparkSession.builder.appName(name).config(map=settings).getOrCreate()
    except Exception as error:
        if fault := re.search(FILE_FAULT, str(error)):
            raise InputError(fault[0].partition(" SQLSTATE")[0]) from None
        raise


def python_manual() -> list[str]:
    """The paragraphs of the language reference that comes with Python (PSF License)."""
    paragraphs = (" ".join(part.split()) for text in topics.values() for part in text.split("\n\n"))
    return list(dict.fromkeys(filter(None, paragraphs)))


def read_text(spark: SparkSession, paths: list[str]) -> DataFrame:
    """The lines of text files that are not blank, trimmed, in the column `text`."""
    lines = functools.reduce(DataFrame.union, (_lines(spark, path)[0] for path in paths))
    return lines.select(F.regexp_replace("line", r"^\s+|\s+$", "").alias("text"))


def read_table(spark: SparkSession, path: str, columns: dict[str, str], decimal=None) -> DataFrame:
    """CSV or Parquet that has `columns`, each a "string" or a "double". A bad row stops the job."""
    lines, head = _lines(spark, path)
    if head[0].startswith("PAR1"):
        table, separator = sf.read_parquet(spark, spark_path(path)), None
        names = _names(path, table.columns, columns)
        if names == table.columns and set(columns.items()) <= set(table.dtypes):
            return table  # this very frame, whose files a verb reads in its Python workers
        table = table.toDF(*names)
    else:
        table, separator = _read_csv(path, lines, head, columns)
    for name, kind in columns.items():
        value = F.col(name).cast("string")
        if kind == "double":
            mark = decimal if (name, "string") in table.dtypes else "."
            value = _number(path, name, value, mark, separator)
        table = table.withColumn(name, value)
    return table


def utf8(line: Column, file: Column) -> Column:
    """A line that Spark read, which stops the job if it is not UTF-8. Spark does not check that."""
    # A regular expression decodes the line, which changes it only if it is not valid UTF-8.
    valid = F.regexp_replace(line, "\0", "").cast("binary") == line.cast("binary")
    return F.when(valid, line).otherwise(_refuse(file, line, NOT_TEXT))


def spark_path(path: str) -> str:
    """Spark takes every path for a glob, and does not decode a URI."""
    path = os.path.expanduser(unquote(urlparse(path).path) if path.startswith("file:") else path)
    escaped = re.sub(r"[\\*?\[\]{}]", r"\\\g<0>", os.path.abspath(path))
    return f"file://{escaped}" if os.path.exists(path) else path


def _lines(spark: SparkSession, path: str) -> tuple[DataFrame, list[str]]:
    """Each `line` that is not blank with its `file`, and the first lines of one file."""
    text = spark.read.text(spark_path(path), recursiveFileLookup=True)
    text = text.selectExpr("value", "_metadata.file_path file").filter(text.value.rlike(r"\S"))
    if not (first := text.take(50)):
        raise InputError(f"{path} is empty, or has a name that Spark skips, starting with _ or .")
    head = [value for value, file in first if file == first[0].file]
    return text.withColumn("line", utf8(text.value, text.file)), head


def _read_csv(path: str, lines: DataFrame, head: list[str], columns: dict) -> tuple[DataFrame, str]:
    """The table and its separator. `spark.read.csv` cannot skip a title, so this takes lines."""
    header = max(head, key=lambda line: sum(name in _plain(line) for name in columns))
    if "\0" in "".join(head[:2]):
        raise InputError(f"{path}: {NOT_TEXT}")
    try:
        sep = csv.Sniffer().sniff(header, ",;\t|").delimiter
    except csv.Error:
        raise InputError(f"{path} has no header with commas, semicolons, tabs or |") from None
    names = _names(path, next(csv.reader([header], delimiter=sep, skipinitialspace=True)), columns)
    skipped = lines.value.isin(head[: head.index(header) + 1]) | ~lines.value.rlike(f'[^ "{sep}]')
    schema = "".join(f"c{place} string, " for place in range(len(names))) + "_corrupt_record string"
    options = {"sep": sep, "escape": '"', "unescapedQuoteHandling": "STOP_AT_CLOSING_QUOTE"}
    options |= {"ignoreLeadingWhiteSpace": "true", "ignoreTrailingWhiteSpace": "true"}
    rows = lines.filter(~skipped).withColumn("row", F.from_csv("line", schema, options))
    refuse, broken = functools.partial(_refuse, rows.file, rows.value), rows.row["_corrupt_record"]
    wanted = [rows.row[f"c{names.index(name)}"] for name in columns]
    totals = F.lower("row.c0").rlike("^(grand )?totals?:?$") & F.concat(*wanted).isNull()
    checked = (
        F.when(broken.isNotNull(), refuse(f"expected {len(names)} fields, all on one line"))
        .when(totals, refuse("this is a row of totals; remove it"))
        .when(F.concat_ws("", *wanted).rlike(MISSING), refuse("remove this row of units or notes"))
    )
    fields = [F.trim(f"row.c{place}").alias(name) for place, name in enumerate(names) if name]
    return rows.withColumn("row", checked.otherwise(rows.row)).select(fields), sep


def _plain(name: str) -> str:
    return re.sub(r"[\s_.-]+", "_", name.strip().lower())


def _names(path: str, header: list[str], columns: dict[str, str]) -> list[str]:
    plain = [_plain(name) for name in header]
    if missing := [name for name in columns if name not in plain]:
        raise InputError(f"{path} lacks the columns {missing}; it has {header}")
    if twice := [name for name in plain if name and plain.count(name) > 1]:
        raise InputError(f"{path} has more than one column named {twice[0]!r}; rename one")
    return [new if new in columns else old.strip() for old, new in zip(header, plain, strict=True)]


def _number(path: str, name: str, text: Column, decimal: str | None, sep: str | None) -> Column:
    """A double, null only where the file says so. A cast would also make null of a typing error."""
    refusal = _refuse(F.lit(path), text, f"{name} {NOT_NUMBER}")
    number = F.when(text.isNull() | text.rlike(MISSING), None)
    if decimal is None:  # 1,234 may be either. So may 1.234, except between commas.
        marks = "," if sep == "," else ".,"
        number = number.when(text.rlike(rf"^[-+]?[1-9]\d?\d?[{marks}]\d\d\d$"), refusal)
    for point in decimal or ("." if sep == "," else ".,"):
        group = ".,".replace(point, "")
        plain = F.translate(text, point + group, ".").cast("double")
        number = number.when(text.rlike(NUMBER.format(point=point, group=group)), plain)
    return number.otherwise(refusal)


def _refuse(file: Column, text: Column, cause: str) -> Column:
    return F.raise_error(F.format_string("Cannot read %s at '%.80s': %s", file, text, F.lit(cause)))
