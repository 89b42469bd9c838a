"""A cluster without Spark, which repeats, loses and misplaces as much as it is told to."""

import itertools
import random
from dataclasses import replace

from sparkflow.commit import cluster
from sparkflow.commit.choice import Choice
from sparkflow.commit.cover import Cover
from sparkflow.commit.partials import Found, choose
from sparkflow.commit.pieces import Fetched
from sparkflow.commit.receipts import Receipt
from sparkflow.commit.stages import StageLog
from sparkflow.files.cache.packing import pack


class Adding:
    """A layout whose changes are plain integers."""

    def __init__(self):
        self.total = 0

    def merger(self):
        return Adding()

    def add(self, changes):
        self.total += changes

    def result(self):
        return self.total


class Cluster:
    """Each row has a random weight, so the sum is right only if every row counts once.

    With `shuffling`, each stage deals the rows to the partitions anew.
    """

    def __init__(self, seed, partitions, executors, *, shuffling=False, trouble=0.2, inline=0.2):
        self.random = random.Random(seed)
        self.count, self.shuffling, self.trouble, self.inline = (
            partitions,
            shuffling,
            trouble,
            inline,
        )
        self.weights = [self.random.getrandbits(50) + 1 for _ in range(2 * partitions)]
        self.files = {f"e{n}": [] for n in range(executors)}
        self.names = list(self.files)
        self.log, self.ids = StageLog("the map", [], partitions), itertools.count(1)
        self.layouts = {"r": Adding()}
        self.retried, self.filled, self.clock = set(), [], 0.0
        self.repeating, self.read = set(), []
        self.dealt, self.flaky, self.written = self._deal(), 0.0, []

    def _happens(self, scale=1.0):
        return self.random.random() < self.trouble * scale

    def _deal(self):
        rows = [[] for _ in range(self.count)]
        for weight in self.weights:
            rows[self.random.randrange(self.count)].append(weight)
        return rows

    def _call(self, stage, partition, rows, *, direct=False):
        """Fill a partition on some executor, and give the receipt."""
        if not rows:
            return Receipt(0, partition, stage)
        failed = sum(row for row in rows if self.flaky and self.random.random() < self.flaky)
        call, executor, total = next(self.ids), self.random.choice(self.names), sum(rows) - failed
        receipt = {"call": call, "executor": executor, "seconds": 0.01, "variant": failed}
        if direct:
            pass
        elif self.random.random() < self.inline:
            receipt["inline"] = pack({"r": total})
        elif self._happens(0.05):
            receipt["size"] = -1
        else:
            receipt["size"] = 1
            self._store(self.files[executor], ((partition, call),), total)
        return Receipt(0, partition, stage, len(rows), sum(rows), **receipt)

    def _store(self, files, ledger, total):
        files.append((ledger, total))
        if len(files) > 2 and self._happens():
            folded = [files[-1], files[-2], files[-3]]
            if not self._happens():  # else it was killed before it could delete the parts
                del files[-3:]
            files.insert(
                0, (sum((part[0] for part in folded), ()), sum(part[1] for part in folded))
            )

    def _stage(self, partitions):
        """Yield a new stage's partitions with their rows, and leave failed attempts behind."""
        stage, retry_at = next(self.ids), self.random.randrange(len(partitions) + 1)
        retried = self._happens(0.3)
        self.dealt = self._deal() if self.shuffling else self.dealt
        for number, partition in enumerate(partitions):
            if retried and number == retry_at:
                self.retried.add(stage)
                self.dealt = self._deal() if self.shuffling else self.dealt
            if self._happens():
                self._call(stage, partition, self.dealt[partition][: self.random.randint(1, 3)])
            yield stage, partition, self.dealt[partition]

    def action(self, *, complete=True, twice=False):
        """A user's action. Receipts of empty partitions do not say which they are."""
        partitions = list(range(self.count if complete else self.random.randrange(self.count)))
        tasks = self._stage(partitions * (1 + twice))
        good = {}
        for index, (stage, partition, rows) in enumerate(tasks):
            if twice:
                self.repeating.add(stage)
            for attempt in range(1 + self._happens(0.3)):  # a speculative duplicate
                receipt = self._call(stage, partition, rows) if rows else Receipt(0, None, stage)
                self.log.add(replace(receipt, task=(index, attempt)))
                good[partition] = receipt.digest - receipt.variant
        self.written += [sum(good.values())] * complete

    def lose(self, share):
        for name in self.random.sample(self.names, int(share * len(self.names))):
            self.files[name].clear()

    def reduce(self, **options):
        cover = Cover(self.count, self.log, self, self, Choice("the map", **options))
        return cover.collect().get("r", 0)

    # What follows is the Runner and the Fetcher.

    def run(self, partitions, hashed, *, direct):
        haul, hashed, total = Fetched(), set(hashed), 0
        self.read += partitions
        for stage, partition, rows in self._stage(partitions):
            if partition in hashed:
                haul.notes.append(Receipt(0, partition, stage, len(rows), sum(rows)))
            else:
                self.filled += [partition] * bool(rows)
                call = self._call(stage, partition, rows, direct=direct)
                haul.notes.append(replace(call, own=True))
                total += call.digest - call.variant
        haul.changes = {"r": total} if direct else {}
        if self._happens():
            self.lose(0.5)
        return haul

    alive, fetch = True, cluster.Cluster.fetch

    def ask_for_partials(self, wanted, attempt):
        self.clock += 1
        calls, notes, total = {}, [], 0
        for receipt in wanted:
            calls.setdefault(receipt.executor, set()).add(receipt.call)
        for name, files in self.files.items():
            if not self._happens():  # else the task went elsewhere
                chosen = list(choose(files, calls.get(name, ())))
                total += sum(changes for _, changes in chosen)
                notes.append(Found(name, tuple(call for ledger, _ in chosen for _, call in ledger)))
        if self._happens(0.3) and notes:  # one executor's answer went into the merge twice
            return Fetched([*notes, notes[0]], {"r": total + len(notes[0].calls)}, len(self.files))
        return Fetched(notes, {"r": total}, len(self.files))

    def doubt(self, stage):
        return "retried" if stage in self.retried else None

    def reads_once(self, stage):
        return stage not in self.repeating

    def now(self):
        return self.clock

    def recomputing(self, partitions, reason):
        pass
