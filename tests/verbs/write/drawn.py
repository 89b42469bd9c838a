"""Random frames of every Spark type, and what Spark reads back from two writers.

Values are SQL text, since Python has no form for some of them, such as a date before the year 1.
"""

import contextlib
import json
import struct

import pyspark
from hypothesis import Phase, given, settings
from hypothesis import strategies as st

import sparkflow as sf
from tests import LONG

RELEASE = tuple(map(int, pyspark.__version__.split(".")[:2]))
NAMES = ["a.b", "a b", "`q`", "é😀", "a,;{}()\n\t=", "%41", "a/b", "1", "list", "'\"\\", "select"]
_TEXTS = [
    "",
    " ",
    "..",
    "../x",
    "/",
    "a=b",
    "%2F",
    "null",
    "NULL",
    "1",
    "__HIVE_DEFAULT_PARTITION__",
]
_LETTERS = [*map(chr, range(1, 128)), *"éß\u0085\u2028\uffff😀"]
_SECOND, _DAY = 10**6, 86_400 * 10**6


def seeded(test):
    """Give a test a `chance`. Each example has every type and takes seconds, so none is shrunk."""
    examples = 10 if LONG else 2
    each = given(chance=st.randoms(use_true_random=True))
    return settings(max_examples=examples, phases=[Phase.generate])(each(test))


def _whole(low, high, *edges, form="'{}'"):
    def draw(chance):
        some = chance.randint(low, high)
        return form.format(chance.choice([low, high, 0, some, some, some >> 20, *edges]))

    return draw


def _float(code, *edges):
    def draw(chance):
        (some,) = struct.unpack(code, chance.randbytes(struct.calcsize(code)))
        return f"'{chance.choice([some, some, 'NaN', '-Infinity', '-0.0', 0.0, *edges])}'"

    return draw


def _decimal(digits, scale):
    return _whole(1 - 10**digits, 10**digits - 1, 1, form=f"'{{}}e-{scale}'")


def _text(chance):
    some = "".join(chance.choices(_LETTERS, k=12))
    return f"X'{chance.choice([some, chance.choice(_TEXTS)]).encode().hex()}'"


def _among(*values):
    return lambda chance: chance.choice(values)


def _moment(form):
    """From before the year 1 to past 9999, with the days that the old calendar lacks."""
    edges = -141_430 * _DAY, -1, 1_636_275_600 * _SECOND + 120_000, 4_118_000_000 * _SECOND
    return _whole(-800_000 * _DAY, 3_000_000 * _DAY, *edges, form=form)


_SPAN = _whole(-(10**15), 10**15, 1, 59 * _SECOND, form="{}L * interval '0.000001' second")
_MONTHS = _whole(-(10**6), 10**6, 14, -1, form="make_ym_interval(0, {})")
_FIELDS = ["day", "hour", "minute", "second"]

# The types that may name a folder, each with what draws a value that can be cast to it.
KEYS = {
    "boolean": _among("true", "false"),
    "tinyint": _whole(-(2**7), 2**7 - 1),
    "smallint": _whole(-(2**15), 2**15 - 1),
    "int": _whole(-(2**31), 2**31 - 1),
    "bigint": _whole(-(2**63), 2**63 - 1),
    "float": _float("f", 0.1, 1e7, 1e-3, 1e-45),
    "double": _float("d", 0.1, 1e7, 9999999.5, 1e-3, 9e-4, 5e-324),
    "decimal(9,2)": _decimal(9, 2),
    "decimal(18,10)": _decimal(18, 10),
    "decimal(38,0)": _decimal(38, 0),
    "string": _text,
    "binary": _text,
    "date": _whole(-800_000, 3_000_000, -141_430, form="date_from_unix_date({})"),
    "timestamp": _moment("timestamp_micros({}L)"),
    "timestamp_ntz": _moment("timestamp_micros({}L)"),
    **{f"interval {fields}": _MONTHS for fields in ("year", "month", "year to month")},
    **{f"interval {field}": _SPAN for field in _FIELDS},
    **{f"interval {a} to {b}": _SPAN for n, a in enumerate(_FIELDS) for b in _FIELDS[n + 1 :]},
}
if RELEASE >= (4, 1):
    KEYS["time(6)"] = KEYS["time(0)"] = _among("'00:00:00'", "'23:59:59.999999'", "'1:2:3.5'")
LEAVES = KEYS | {"binary": lambda chance: f"X'{chance.randbytes(chance.randrange(4)).hex()}'"}
if RELEASE >= (4, 0):
    LEAVES["string collate utf8_lcase"] = _text
    LEAVES["variant"] = _among("parse_json('null')", """parse_json('{"a": [1, "x"]}')""", "1.5")
if RELEASE >= (4, 1):
    LEAVES["void"] = _among("null")
if RELEASE >= (4, 3):
    LEAVES["time(9)"] = _among("'23:59:59.999999999'", "'1:2:3'")


def cell(chance, kind, draw):
    return f"cast({'null' if chance.random() < 0.15 else draw(chance)} as {kind})"


def nested(chance, kind, draw):
    """A type with this one inside it, and what draws its values."""
    key, name = chance.choice(["int", "string", "date"]), chance.choice(NAMES).replace("`", "``")

    def inner(chance):
        return cell(chance, kind, draw)

    def array(chance):
        length = chance.randrange(3)
        return f"slice(array({inner(chance)}, {inner(chance)}), 1, {length})"

    def mapping(chance):
        entry = f"map(cast({KEYS[key](chance)} as {key}), {inner(chance)})"
        return entry if chance.random() < 0.8 else "map()"

    def record(chance):
        return f"struct({inner(chance)}, 1)"

    return chance.choice(
        [
            (f"array<{kind}>", array),
            (f"map<{key}, {kind}>", mapping),
            (f"struct<`{name}`: {kind}, n: int>", record),
        ]
    )


def frame(spark, chance, columns, rows):
    """`id`, and a column with an awkward name for each pair of a type and what draws its values."""
    cells = [[str(n), *(cell(chance, *column) for column in columns)] for n in range(rows)]
    values = ", ".join(f"({', '.join(row)})" for row in cells)
    names = [f"{chance.choice(NAMES)}{n}" for n in range(len(columns))]
    return spark.sql(f"select * from values {values}").toDF("id", *names)


@contextlib.contextmanager
def configured(spark, zone, vectorized=True):
    """With every type enabled, and a writer that takes ancient dates as Spark 4's does."""
    chosen = {
        "session.timeZone": zone,
        "timeType.enabled": "true",
        "parquet.datetimeRebaseModeInWrite": "CORRECTED",
        "parquet.int96RebaseModeInWrite": "CORRECTED",
        "parquet.datetimeRebaseModeInRead": "EXCEPTION",
        "sources.parallelPartitionDiscovery.threshold": "1000",
        "parquet.enableVectorizedReader": str(vectorized),
    }
    before = {name: spark.conf.get(f"spark.sql.{name}", None) for name in chosen}
    try:
        for name, value in chosen.items():
            spark.conf.set(f"spark.sql.{name}", value)
        yield
    finally:
        for name, value in before.items():
            if value is None:
                spark.conf.unset(f"spark.sql.{name}")
            else:
                spark.conf.set(f"spark.sql.{name}", value)


def write_both(df, folder, partition_by=()):
    """The folders that `sf.write` and Spark's own writer make of a frame."""
    ours, theirs = folder / "ours", folder / "theirs"
    sf.write(df, ours, partition_by=list(partition_by) or None)
    df.write.partitionBy(*partition_by).parquet(str(theirs))
    return ours, theirs


def seen(df):
    """The types with their metadata, and each row as Spark prints it and as JSON."""
    plain = df.toDF(*(f"c{n}" for n in range(len(df.columns))))
    rows = plain.selectExpr("binary(string(struct(*)))", "to_json(struct(*))").collect()
    return json.loads(df.schema.json())["fields"], sorted(map(tuple, rows))


def assert_same(spark, ours, theirs):
    """Returns how many rows Spark reads from each."""
    found, expected = (seen(spark.read.parquet(str(path))) for path in (ours, theirs))
    assert found[0] == expected[0]
    assert found[1] == expected[1]
    return len(found[1])
