"""Seeded histories of a table, which the `deltalake` package makes."""

import random

import deltalake
import pyarrow as pa

from tests.engines.spark.parquet import samples
from tests.verbs.delta import tables

_OTHERS = ("i16", "u8", "u16", "u32", "u64", "large", "coded", "pair", "coarse", "a.b `c`")
COLUMNS = {name: column for name, column in samples.FLAT.items() if name not in _OTHERS}
COLUMNS |= {name: samples.NESTED[name] for name in ("floats", "lookup", "records")}
COLUMNS["instant"] = pa.timestamp("us", "UTC"), COLUMNS["instant"][1]
COLUMNS["text"] = pa.string(), ["a", "A", "zoë", "a b%/'", "\U0001f600", "x" * 80, "x" * 79 + "y"]
# deltalake 1.6 writes a negative decimal as a partition value that it cannot read.
COLUMNS["cents"] = COLUMNS["cents"][0], list(map(abs, COLUMNS["cents"][1]))
STEPS = ("append", "delete", "update", "widen", "compact", "checkpoint", "replace")
_ROWS = 12


def comparison(chance, schema):
    """A tuple for `filters`."""
    while True:
        name, operator, value = samples.comparison(chance)
        if name in schema.names and name != "text":
            return name, operator, value
        if name == "text":
            return (
                name,
                operator.removeprefix("not ").replace("in", "=="),
                chance.choice(COLUMNS[name][1]),
            )


class History:
    """Each step but a checkpoint makes a version, unless it finds nothing to do."""

    def __init__(self, path, seed, partition_by):
        self.path, self.chance, self.keys = path, random.Random(seed), partition_by
        self.columns, self.written = dict(COLUMNS), 0
        self.append()

    def run(self, rounds):
        for step in self.chance.sample(STEPS * rounds, len(STEPS) * rounds):
            getattr(self, step)()
        return range(tables.opened(self.path).version() + 1)

    def append(self, mode="append", **options):
        rows = samples.table(self.chance.random(), _ROWS, self.written, self.columns)
        deltalake.write_deltalake(self.path, rows, mode=mode, partition_by=self.keys, **options)
        self.written += _ROWS

    def delete(self):
        tables.opened(self.path).delete(f"id % 5 = {self.chance.randrange(5)}")

    def update(self):
        changes = {"i32": "7", "text": "'new'"}
        tables.opened(self.path).update(changes, predicate=f"id % 3 = {self.chance.randrange(3)}")

    def widen(self):
        self.columns[f"more {len(self.columns)}"] = pa.int16(), [1, 2]
        self.append(schema_mode="merge")

    def replace(self):
        self.columns["raw"] = self.chance.choice([COLUMNS["i8"], COLUMNS["text"]])
        self.append("overwrite", schema_mode="overwrite")
        self.append()

    def compact(self):
        self.append()
        tables.opened(self.path).optimize.compact()

    def checkpoint(self):
        tables.opened(self.path).create_checkpoint()
