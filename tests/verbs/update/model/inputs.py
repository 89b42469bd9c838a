"""The input of the model test: files that come and go, as either kind of frame."""

import itertools
from collections import Counter

import pyarrow as pa
import pyarrow.parquet as pq

import sparkflow as sf
from tests.verbs.update.jobs import saving_every

LEAST = 3  # of the last digits of the ids that pass the filter


class Corpus:
    """Each version of a file has a number. It is the `source` of its rows if files are known."""

    def __init__(self, folder, setup, chance):
        self.folder, self._setup, self._chance = folder / "in", setup, chance
        self._away, self._numbers = folder / "away", itertools.count(1)
        self._files, self._removed = {}, {}  # the keys in each, by its name
        self.folder.mkdir()
        self._away.mkdir()
        self.add(12)
        self.add(8)

    def keys(self):
        every = (key for keys in self._files.values() for key in keys)
        return Counter(key for key in every if not self._setup.filtered or key[0] % 10 >= LEAST)

    def changes(self):
        """The names of the methods that can be called now."""
        removable, restorable = len(self._files) > 1, bool(self._removed)
        return ["add", "replace", "move", *["remove"] * removable, *["restore"] * restorable]

    def add(self, rows=None):
        number = next(self._numbers)
        self._write(f"{number}.parquet", number, rows or self._chance.choice([0, 1, 8, 12, 12]))

    def replace(self):
        name = self._chance.choice(sorted(self._files))
        ids = [id for id, _ in self._files[name] if self._chance.random() < 0.5]
        self._write(name, next(self._numbers), 6, ids)

    def remove(self, newest=False):
        name = [*self._files][-1] if newest else self._chance.choice(sorted(self._files))
        self._removed[name] = self._files.pop(name)
        (self.folder / name).rename(self._away / name)

    def restore(self):
        name = self._chance.choice(sorted(self._removed))
        self._files[name] = self._removed.pop(name)
        (self._away / name).rename(self.folder / name)

    def move(self):
        self.folder = self.folder.rename(self.folder.with_name(f"in-{next(self._numbers)}"))

    def _write(self, name, number, rows, ids=()):
        """Ids are equal within a file, and the smallest ones also between files."""
        own = range(20 * number, 20 * number + 20)
        ids = sorted([*ids, *self._chance.choices([*own, 4, 4, 5, 10], k=rows)])
        self._files[name] = [(id, number * (self._setup.kind == "files")) for id in ids]
        digits = pa.array([id % 10 for id in ids], pa.int64())
        table = table_of(self._files[name]).append_column("digit", digits)
        pq.write_table(table, self.folder / name, row_group_size=self._chance.choice([2, 5, 100]))


def table_of(keys):
    schema = pa.schema({"id": pa.int64(), "source": pa.int64()})
    return pa.table([[id for id, _ in keys], [source for _, source in keys]], schema=schema)


class OnSpark:
    """Gives the script its frame. An ordinary one has another order and partitioning each time."""

    def __init__(self, spark):
        self._spark = spark

    def frame(self, corpus, setup, chance):
        if setup.kind == "files":
            filters = [("digit", ">=", LEAST)] if setup.filtered else None
            return sf.read_parquet(self._spark, corpus.folder, filters=filters)
        ids = [id for id, _ in corpus.keys().elements()]
        chance.shuffle(ids)
        listed = ", ".join(f"{id}L" for id in [*ids, 0])
        frame = self._spark.range(len(ids), numPartitions=chance.randint(1, 3))
        frame = frame.selectExpr(f"array({listed})[int(id)] id", "0L source")
        return frame.repartition(chance.randint(2, 3)) if chance.random() < 0.25 else frame

    def saving_every(self, seconds):
        return saving_every(self._spark, seconds)
