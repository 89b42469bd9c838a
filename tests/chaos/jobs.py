"""One chaos job: state, a plan around it, and faults, all drawn from a seed."""

import collections
import contextlib
import functools
import os
import pickle
import random
import re
import resource
import signal
import tempfile
import threading
import time
import warnings
from pathlib import Path

import numpy as np
from pyspark import TaskContext
from pyspark.sql import functions as F
from pyspark.sql.utils import is_remote

import sparkflow as sf
from tests.chaos import interrupts, parquet
from tests.support.clusters import Trace, executor_processes, local_dir, own_executor, wait_until

INPUTS = {
    "plain": lambda df, n: df,
    "shuffle": lambda df, n: df.repartition(n),
    "random shuffle": lambda df, n: df.repartition(3).withColumn("r", F.rand()).repartition(n),
    "sort": lambda df, n: df.orderBy(F.desc("id")),
    "union": lambda df, n: df.filter("id % 3 = 0").union(df.filter("id % 3 > 0")),
    "coalesce": lambda df, n: df.coalesce(2),
    "grouped": lambda df, n: df.union(df).distinct(),
    "limit": lambda df, n: df.repartition(n).limit(10**6),
    "cache": lambda df, n: df.cache(),
    "cache_blocks": lambda df, n: sf.cache_blocks(df.repartition(n)),
}
ACTIONS = {
    "count": lambda m: m.count(),
    "write": lambda m: m.write.format("noop").mode("overwrite").save(),
    "sort": lambda m: m.orderBy("id").collect(),
    "self-union": lambda m: m.union(m).count(),
    "group": lambda m: m.groupBy(F.col("id") % 3).count().collect(),
    "coalesce": lambda m: m.coalesce(1).count(),
    "take": lambda m: m.take(40),
    "cache": lambda m: m.cache().count(),
}
IN_TASK = {
    "raise": 6,
    "kill worker": 5,
    "kill executor": 1,
    "full disk": 4,
    "straggle": 4,
    "cancel": 3,
}
BETWEEN = {"nothing": 8, "delete files": 5, "truncate files": 5, "kill executor": 1}
_REASON = re.compile(r"(?:because|once, and) (.*?)(?:, so its state|; pass)")


@sf.cached
def _disk_lock():
    """One thread's full disk must not fail another's trace, and so its row."""
    return threading.Lock()


def weighted(chance, weights):
    return chance.choices(list(weights), list(weights.values()))[0]


class Faults:
    """Called in tasks with the ids just read. Each fault strikes once, at a row of its own."""

    def __init__(self, trace, planned):
        self.trace, self.planned = trace, planned

    def __call__(self, ids):
        _, hard = resource.getrlimit(resource.RLIMIT_FSIZE)
        with _disk_lock():
            resource.setrlimit(resource.RLIMIT_FSIZE, (hard, hard))
            self.trace.add(local_dir(), TaskContext.get().taskAttemptId())
        for number, (row, fault) in enumerate(self.planned):
            if row in ids and self.trace.first(f"{number}.{fault.replace(' ', '-')}"):
                self._strike(fault, hard)

    def _strike(self, fault, hard):
        if fault == "raise":
            raise RuntimeError("a chaos fault")
        if fault == "kill executor":
            own_executor().kill()
        if fault.startswith("kill"):
            os.kill(os.getpid(), signal.SIGKILL)
        if fault == "full disk":  # this worker's writes fail partway, until its next rows
            with _disk_lock():
                resource.setrlimit(resource.RLIMIT_FSIZE, (100, hard))
        if fault in ("straggle", "cancel"):
            time.sleep(1)


class Job:
    steady = True  # whether every run gives the same rows, so that `reduce` has no cause to raise
    raised, interrupted = None, False
    stopped = ()  # why Spark ended a write's job, each time that it did
    tasks = frozenset()  # the ids of the attempts that called a write's functions

    def __init__(self, spark, seed, inputs=()):
        self.spark, self.chance = spark, random.Random(seed)
        chance = self.chance
        self.rows, self.partitions = (
            chance.choice([3, 200, 200, 3000]),
            chance.choice([1, 3, 4, 6, 17]),
        )
        self.input, self.chained = chance.choice(list(INPUTS)), chance.random() < 0.3
        self.by_rows, self.big = chance.random() < 0.3 and self.rows < 1000, chance.random() < 0.7
        self.actions = chance.sample(list(ACTIONS), chance.choice([0, 1, 1, 1, 2]))
        self.faults = [
            (chance.randrange(self.rows), weighted(chance, IN_TASK))
            for _ in range(chance.choice([0, 1, 1, 2]))
        ]
        self.between = weighted(chance, BETWEEN)
        if inputs or chance.random() < 0.25:
            self.input = chance.choice(list(inputs or parquet.INPUTS))
        self.interrupt = interrupts.draw(chance)

    def __str__(self):
        hidden = ("spark", "chance")
        return ", ".join(
            f"{name}={value}" for name, value in vars(self).items() if name not in hidden
        )

    def run(self):
        # A cancelled task may still be writing there.
        with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder, sf.Session():
            trace = Trace(Path(folder, "trace"))
            with self._cancelling(Path(folder)):
                found = self._compute(trace)
            self.spark.catalog.clearCache()
        ids, times = np.arange(self.rows), 1 + self.chained
        expected = [
            times * ids.sum(),
            self.rows - 1,
            ids.mean(),
            collections.Counter(f"key {n % 97}" for n in ids.tolist() * times),
        ]
        assert found == expected, f"{found[:3]} is not {expected[:3]}, or the tables differ"

    def _compute(self, trace):
        total = sf.Variable(np.zeros(20_000 if self.big else 1, np.int64), merge="sum")
        highest, mean = sf.Variable(-1, merge="max"), sf.Variable(0, merge="mean")
        counts, faults = self._counts(trace), Faults(trace, self.faults)

        def fill(id):
            ids = np.atleast_1d(id)
            total.scatter_add(np.zeros(len(ids), int), ids)
            highest.accumulate(ids)
            mean.accumulate(ids)
            counts.accumulate([f"key {n % 97}" for n in ids.tolist()], 1)
            faults(ids)

        mapped = source = self._source(trace.path.parent)
        if self.input in ("cache_blocks", "cached parquet"):
            sf.reduce_blocks(lambda id: trace.add(local_dir()), source, "sum")
        for _ in range(1 + self.chained):
            mapped = (
                sf.map_rows(fill, mapped)
                if self.by_rows
                else sf.map_blocks(fill, mapped, block_size=150)
            )
            mapped = self._after_map(mapped)
        for action in self.actions:
            self._despite_cancels(lambda action=action: ACTIONS[action](mapped), again=False)
        self._damage(trace)
        found = self._reduce([total, highest, mean, counts], mapped)
        return [found[0][0], found[1], found[2], self._listed(counts)]

    def _after_map(self, mapped):
        return parquet.between(mapped) if self.input in parquet.STEPPED else mapped

    def _reduce(self, resources, mapped):
        """Reduce in spite of an interrupt. A refusal changes nothing, and its advice works."""

        def reduce(**options):
            call = functools.partial(sf.reduce, resources, mapped, **options)
            return self._despite_cancels(call, again=True)

        before = self._contents(resources)
        try:
            self.interrupted = interrupts.strikes(self.interrupt, reduce)
            return reduce()
        except sf.SparkflowError as error:
            if "run='last'" not in str(error) or (self.steady and self.input != "random shuffle"):
                raise
            self.raised = _REASON.search(str(error))[1]
        assert self._contents(resources) == before, "reduce raised, and changed a resource"
        return reduce(run="last")

    def _contents(self, resources):
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", sf.SparkflowWarning)  # they are not reduced yet
            return [len(r) if hasattr(r, "lookup") else pickle.dumps(r.value) for r in resources]

    def _key(self, number):
        return f"key {number}"

    def _counts(self, trace):
        return sf.MutableHashTable(type(self._key(0)), int, 0, merge="sum")

    def _listed(self, counts):
        return counts.to_dict()

    def _source(self, folder):
        if self.input in parquet.INPUTS:
            size = self.rows, self.partitions
            return parquet.read(self.spark, folder, self.chance, *size, self.input)
        frame = self.spark.range(0, self.rows, 1, self.partitions)
        return INPUTS[self.input](frame, self.partitions)

    def _despite_cancels(self, call, *, again):
        for _ in range(4):
            try:
                return call()
            except Exception as error:
                # Spark also gives up where it cannot repeat a random shuffle consistently.
                if not any(
                    word in str(error) for word in ("cancelled", "CANCELED", "indeterminate")
                ):
                    raise
                if not again:
                    return None
        raise AssertionError("reduce was cancelled every time")

    @contextlib.contextmanager
    def _cancelling(self, folder):
        """Cancel the running jobs when a task reaches a "cancel" fault."""
        ended, seen = threading.Event(), set()

        def watch():
            while not ended.wait(0.05):
                if fresh := set(folder.glob("*.cancel")) - seen:
                    seen.update(fresh)
                    cancel("chaos")

        if is_remote():
            self.spark.addTag("chaos")
            cancel = self.spark.interruptTag
        else:
            self.spark.sparkContext.setJobGroup("chaos", "")
            cancel = self.spark.sparkContext.cancelJobGroup
        watcher = threading.Thread(target=watch)
        watcher.start()
        try:
            yield
        finally:
            ended.set()
            watcher.join()

    def _damage(self, trace):
        if self.between == "kill executor":
            self.chance.choice(wait_until(executor_processes, "an executor")).kill()
        elif self.between != "nothing":
            for folder in sorted({line[0] for line in trace.lines() if line}):
                for path in sorted(Path(folder, "sparkflow").rglob("*.*")):
                    if self.chance.random() < 0.4:
                        with contextlib.suppress(OSError):
                            if self.between == "delete files":
                                path.unlink()
                            else:
                                os.truncate(path, self.chance.randrange(path.stat().st_size + 1))
