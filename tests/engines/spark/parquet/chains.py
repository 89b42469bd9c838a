"""Seeded chains of a frame's own methods, over the columns of `samples.table`."""

import datetime
import decimal
import operator
from dataclasses import dataclass, field

from pyspark.sql import functions as F

from sparkflow.arrays.columns.frames import quoted
from tests.engines.spark.parquet import samples

COMPARE = [operator.eq, operator.ne, operator.lt, operator.le, operator.gt, operator.ge]
POOLS = {name: pool for name, (_, pool) in samples.FLAT.items()}
POOLS |= {"id": [0, 7, 20.5, 41, 100], "k": [1, 2, 3], "s": ["a/b c", "7"], "u64": [0, 5]}
POOLS |= dict.fromkeys(["f32", "f64"], (samples.NAN, 0.0, 0.1, 1.5, -2, samples.INF))
del POOLS["wall"], POOLS["huge"]  # PySpark has no literal for the one, and may round the other
COLUMNS = ["id", "k", "s", *samples.FLAT, *samples.NESTED]

# The column that each needs, and what it does with it.
OTHERS = [
    ("id", lambda df, c: df.where(c % 2 == 0)),
    ("id", lambda df, c: df.where(c > F.lit(20) + 1)),
    ("id", lambda df, c: df.where(c.cast("boolean"))),
    ("id", lambda df, c: df.where(c > "20")),
    ("id", lambda df, c: df.where(c.eqNullSafe(7) | (c > c))),
    ("id", lambda df, c: df.where(c > decimal.Decimal("20.5"))),
    ("id", lambda df, c: df.select("*", (c + 1).alias("next"))),
    ("id", lambda df, c: df.orderBy(c.desc()).limit(9)),
    ("i64", lambda df, c: df.where(c.cast("float") == 2.0**53)),
    ("cents", lambda df, c: df.where(c.cast("decimal(7,0)") == -1)),
    ("f64", lambda df, c: df.where(c.isin(-0.0, *range(1, 12)))),
    ("f64", lambda df, c: df.where(c <= -0.0)),
    ("f64", lambda df, c: df.where(~F.isnan(c))),
    ("f64", lambda df, c: df.where(c.cast("float") == F.lit(0.1).cast("float"))),
    ("text", lambda df, c: df.where(F.upper(c) == "A")),
    ("record", lambda df, c: df.where(c["n"] > 1)),
    ("record", lambda df, c: df.select("*", c["n"].alias("inner"))),
    ("instant", lambda df, c: df.where(c > "2021-03-13 21:00:00")),
    ("instant", lambda df, c: df.where(c >= datetime.date(2021, 3, 14))),
    ("instant", lambda df, c: df.where(c.cast("date") == datetime.date(2021, 3, 13))),
    ("wall", lambda df, c: df.where(c < datetime.datetime(2021, 3, 14, 3))),
    ("day", lambda df, c: df.where(c < F.current_date())),
    ("day", lambda df, c: df.where(c >= datetime.datetime(2020, 2, 29, 1))),
    ("flag", lambda df, c: df.union(df.where(c))),
]


@dataclass
class Chain:
    """`columns` has each column's name after the steps, with the one that it has in the files."""

    chance: object
    columns: list = field(default_factory=lambda: [(name, name) for name in COLUMNS])
    steps: list = field(default_factory=list)
    is_simple: bool = True
    tested: set = field(default_factory=set)

    def __call__(self, frame):
        for step in self.steps:
            frame = step(frame)
        return frame.toDF(*(f"c{n}" for n in range(len(self.columns))))

    def _unique(self):
        names = [name.lower() for name, _ in self.columns]
        return [pair for pair in self.columns if names.count(pair[0].lower()) == 1]

    def _column(self, name):
        text = quoted(self.chance.choice([name, name.upper()]))
        return self.chance.choice([lambda df: F.col(text), lambda df: df[quoted(name)]])

    def add(self):
        if self._unique():
            kinds = [self._select, self._rename, self._drop, self._where, self._other]
            self.chance.choices(kinds, [2, 2, 1, 5, 1])[0]()

    def _select(self):
        pairs = self.chance.sample(self._unique(), -(-len(self._unique()) * 3 // 4))
        pairs += self.chance.sample(pairs, self.chance.randint(0, 1))
        columns = [self._column(name) for name, _ in pairs]
        names = [self.chance.choice([name, name, f"{name} 2"]) for name, _ in pairs]
        self.steps.append(
            lambda df: df.select([c(df).alias(n) for c, n in zip(columns, names, strict=True)])
        )
        self.columns = [(name, source) for name, (_, source) in zip(names, pairs, strict=True)]

    def _rename(self):
        old, other = (self.chance.choice(self._unique())[0] for _ in range(2))
        new = self.chance.choice([other, other.upper(), f"{old}_", f"x.{old}#1"])
        self.steps.append(lambda df: df.withColumnRenamed(old.upper(), new))
        self.columns = [(new if name == old else name, source) for name, source in self.columns]

    def _drop(self):
        gone = self.chance.choice(self.columns)[0]
        self.steps.append(lambda df: df.drop(gone.upper(), "absent"))
        self.columns = [pair for pair in self.columns if pair[0].lower() != gone.lower()]

    def _where(self):
        condition = self._condition(2)
        self.steps.append(lambda df: df.where(condition(df)))

    def _condition(self, depth):
        chance = self.chance
        if depth and chance.random() < 0.4:
            a, b = self._condition(depth - 1), self._condition(depth - 1)
            join = chance.choice([operator.or_, operator.or_, operator.and_, lambda a, b: ~(a & b)])
            return lambda df: join(a(df), b(df))
        name, source = chance.choice(self._unique())
        column, kind = self._column(name), chance.choice(["null", "in", "left", "right", "right"])
        self.tested.add(source)
        if kind == "null" or source not in POOLS:
            method = chance.choice(["isNull", "isNotNull", "isNotNull"])
            return lambda df: getattr(column(df), method)()
        value, compare = chance.choice(POOLS[source]), chance.choice(COMPARE)
        if kind == "in":
            values = [v for v in chance.sample([*POOLS[source], None], 2) if v != 0]
            invert = operator.invert if values and chance.random() < 0.5 else lambda c: c
            return lambda df: invert(column(df).isin(list(map(F.lit, values or [None]))))
        if kind == "left":
            return lambda df: compare(F.lit(value), column(df))
        return lambda df: compare(column(df), F.lit(value))

    def _other(self):
        names = {source: name for name, source in self._unique()}
        if fit := [(names[source], step) for source, step in OTHERS if source in names]:
            name, step = self.chance.choice(fit)
            width, self.is_simple = len(self.columns), False
            self.steps.append(lambda df: _first(step(df, df[quoted(name)]), width))


def _first(frame, width):
    """The old columns, of the rows that a new one picks."""
    if len(frame.columns) == width:
        return frame
    return frame.where(F.col(frame.columns[-1]) > 1).drop(frame.columns[-1])


def draw(chance):
    chain = Chain(chance)
    for _ in range(chance.randint(1, 5)):
        chain.add()
    return chain
