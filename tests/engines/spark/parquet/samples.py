"""Seeded tables of every type, and ways to compare the workers' reading with Spark's."""

import datetime
import decimal
import random

import pyarrow as pa

import sparkflow as sf
from sparkflow.engines import runtime

ROWS, TOTAL = 120, 7140  # of the fixture `folder`, and the sum of its ids
UTC = datetime.timezone.utc
NAN, INF = float("nan"), float("inf")
_DAYS = [datetime.date(1969, 12, 31), datetime.date(2020, 2, 29), datetime.date(2024, 1, 1)]
_TIMES = [datetime.datetime(1950, 1, 2, 3, 4, 5, 6000), datetime.datetime(2021, 3, 14, 2, 30)]
_INSTANTS = [time.replace(tzinfo=UTC) for time in _TIMES]
_FLOATS = [NAN, -0.0, 0.0, 0.1, 1.5, -2.0, INF, -INF]
_TEXTS = ["", "a", "A", "b", "zoë", "\uffff", "\U0001f600", "a\0"]
_CENTS = [decimal.Decimal(text) for text in ("0.00", "-1.25", "12345.67")]

# Each column's type, and the values that are drawn for it.
FLAT = {
    "flag": (pa.bool_(), [True, False]),
    "i8": (pa.int8(), [-128, 0, 127]),
    "i16": (pa.int16(), [-300, 0, 300]),
    "i32": (pa.int32(), [-(2**31), 0, 1, 2**31 - 1]),
    "i64": (pa.int64(), [-(2**63), 0, 2**53 + 1, 2**63 - 1]),
    "u8": (pa.uint8(), [0, 255]),
    "u16": (pa.uint16(), [0, 65535]),
    "u32": (pa.uint32(), [0, 5, 2**32 - 1]),
    "u64": (pa.uint64(), [0, 5, 2**64 - 1]),
    "f32": (pa.float32(), _FLOATS),
    "f64": (pa.float64(), _FLOATS),
    "text": (pa.string(), _TEXTS),
    "large": (pa.large_string(), _TEXTS),
    "coded": (pa.dictionary(pa.int8(), pa.string()), _TEXTS),
    "raw": (pa.binary(), [b"", b"\xff\x00", b"a"]),
    "pair": (pa.binary(2), [b"ab", b"\xff\x00"]),
    "cents": (pa.decimal128(7, 2), _CENTS),
    "huge": (pa.decimal128(38, 2), [*_CENTS, decimal.Decimal("9" * 36 + ".99")]),
    "day": (pa.date32(), _DAYS),
    "instant": (pa.timestamp("us", "Asia/Tokyo"), _INSTANTS),
    "coarse": (pa.timestamp("ms", "UTC"), _INSTANTS),
    "wall": (pa.timestamp("us"), _TIMES),
    "a.b `c`": (pa.int32(), [1, 2]),
}
NESTED = {
    "span": (pa.duration("us"), [datetime.timedelta(1, 2, 3)]),
    "floats": (pa.list_(pa.float32()), [[], [1.5, None], [NAN]]),
    "fixed": (pa.list_(pa.int64(), 2), [[1, 2], [None, 3]]),
    "grid": (pa.list_(pa.large_list(pa.uint8())), [[[1], [], None], []]),
    "times": (pa.list_(pa.timestamp("us", "UTC")), [_INSTANTS, [None]]),
    "lookup": (pa.map_(pa.string(), pa.list_(pa.int32())), [[], [("a", [1]), ("b", None)]]),
    "record": (
        pa.struct([pa.field("n", pa.int32(), False), ("at", pa.timestamp("ms", "UTC"))]),
        [{"n": 1, "at": None}, {"n": 2, "at": _INSTANTS[0]}],
    ),
    "records": (pa.list_(pa.struct([("s", pa.string())])), [[{"s": "x"}, None, {"s": None}]]),
}


def table(seed, rows, start=0, columns=FLAT | NESTED):
    """`id`, and every column with runs of values and nulls, so that row groups differ."""
    chance, made = random.Random(seed), {"id": pa.array(range(start, start + rows), pa.int64())}
    for name, (kind, pool) in columns.items():
        pool = pool if name in ("fixed", "record") else [*pool, None]  # pyarrow 18 writes no null
        values = [v for v in chance.choices(pool, k=rows) for _ in range(chance.choice([1, 1, 7]))]
        made[name] = pa.array(values[:rows], kind)
    return pa.table(made)


def comparison(chance):
    """A tuple for `filters`."""
    name = chance.choice([*FLAT, "id", "f32", "f64"])
    pool = [*FLAT[name][1], None] if name in FLAT else [0, 7, 20.5, 41, 100]
    operator = chance.choice(["==", "!=", "<", "<=", ">", ">=", "in", "not in"])
    if "in" in operator:
        return name, operator, chance.sample(pool, chance.randint(operator == "not in", 3))
    return name, operator, chance.choice(pool)


def seen(frame):
    """Every row as a function gets it, in order, as text: NaN, -0.0 and time zones all show."""
    names = frame.columns

    def show(**row):
        return repr([row[f"c{n}"] for n in range(len(names))])

    feed = {f"c{n}": name for n, name in enumerate(names)}
    mapped = sf.map_rows(show, frame, feed_dict=feed, schema="row string", trim=True)
    return [row[0] for row in mapped.collect()]


def last_read(spark):
    """Who read the input of the last verb, and why. `Session.stats` would run a job."""
    read = runtime.cluster_of(spark).reads[-1]
    return read["by"], read["reason"]
