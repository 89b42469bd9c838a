"""Costly calls: how closely a job keeps to a rate, what a look at it costs, and plain maps."""

import asyncio
import functools
import importlib
import io
import os
import subprocess
import sys
import time
import zipfile
from pathlib import Path

import numpy as np
import pyarrow as pa
from pyspark.sql import SparkSession

import sparkflow as sf
from benchmarks.harness import compare, workload
from benchmarks.local_spark import (
    CLUSTER,
    QUIET,
    SCRATCH,
    cluster,
    parquet,
    pooled,
    spark,
    total,
)

RATE = 200
UNEVEN = (2400, 300, 200, 100)  # rows in each partition


class Calls:
    """Functions that wait, and note in one file when each call began."""

    def __init__(self, seconds: float) -> None:
        self._path = path = Path(SCRATCH.name, "calls")
        self.clear()

        def note():
            file = os.open(path, os.O_WRONLY | os.O_APPEND)
            os.write(file, np.float64(time.time()).tobytes())
            os.close(file)

        def plain(id):
            note()
            time.sleep(seconds)
            return id

        async def awaiting(id):
            note()
            await asyncio.sleep(seconds)
            return id

        self.kinds = {
            "plain": (plain, {}),
            "16 threads": (plain, {"concurrency": 16}),
            "async def": (awaiting, {}),
        }

    def clear(self) -> None:
        self._path.write_bytes(b"")

    def times(self) -> np.ndarray:
        return np.sort(np.fromfile(self._path))


def _most_within(times: np.ndarray, seconds: float) -> int:
    return int((np.searchsorted(times, times + seconds) - np.arange(len(times))).max())


def report_rates(session) -> None:
    """Each job is timed whole, from the call of the verb."""
    calls, rows = Calls(0.002), sum(UNEVEN)
    uneven = session.range(UNEVEN[0], numPartitions=1)
    for size in UNEVEN[1:]:
        uneven = uneven.union(session.range(size, numPartitions=1))
    for _ in range(3):  # starts the executors and their workers
        total(sf.map_rows(lambda id: id, uneven, schema="y long", rate=1e6), "y")
    for shape, frame in {"uneven": uneven, "even": session.range(rows, numPartitions=4)}.items():
        for name, (function, options) in calls.kinds.items():
            calls.clear()
            start = time.perf_counter()
            total(sf.map_rows(function, frame, schema="y long", rate=RATE, **options), "y")
            reached, times = rows / (time.perf_counter() - start) / RATE, calls.times()
            assert len(times) == rows
            most = f"{_most_within(times, 1)} in 1 s, {_most_within(times, 2)} in 2 s"
            print(f"    {shape:<8}{name:<12}{reached:5.0%} of the rate; at most {most}", flush=True)


def report_peeks(session) -> None:
    """Five runs of each, the very first of which finds Spark's code cold."""
    calls, frame = Calls(0.005), session.range(1_000_000, numPartitions=2)
    for name, (function, options) in calls.kinds.items():
        counts = []
        for _ in range(5):
            calls.clear()
            rows = sf.map_rows(function, frame, schema="y long", **options).take(2)
            assert [row.y for row in rows] == [0, 1]
            time.sleep(3)  # Spark itself ends a worker after 2 s
            counts.append(len(calls.times()))
        print(f"    {name:<12}{counts} calls", flush=True)


@workload
def rate() -> None:
    """`rate=200` on 3,000 calls of 2 ms, in partitions of 2,400, 300, 200 and 100 rows."""
    with cluster() as session:
        report_rates(session)


@workload
def peek() -> None:
    """`take(2)` on a function of 5 ms over a million rows, with the calls that follow it."""
    with cluster() as session:
        report_peeks(session)


@workload
def connect_calls() -> None:
    """`rate` and `peek` through a Spark Connect server that has two executors."""
    with SparkSession.builder.remote(CLUSTER).config(map=QUIET).getOrCreate() as session:
        report_rates(session)
        report_peeks(session)


def _earlier(commit: str):
    """The package as it was at a commit, under another name, so that one Spark can run both."""
    folder, root = Path(SCRATCH.name, "earlier"), Path(__file__).parents[2]
    command = ["git", "archive", "--format=zip", commit, "sparkflow"]
    with zipfile.ZipFile(io.BytesIO(subprocess.check_output(command, cwd=root))) as archive:
        for name in (name for name in archive.namelist() if name.endswith(".py")):
            path = folder / name.replace("sparkflow", "sparkbase")
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(archive.read(name).replace(b"sparkflow", b"sparkbase"))
    sys.path.append(str(folder))
    os.environ["PYTHONPATH"] += f"{os.pathsep}{folder}"
    return importlib.import_module("sparkbase")


@workload
def plain_maps() -> None:
    """The cheapest maps, beside those of the commit `BENCHMARK_BASE`, or of one with no meter."""
    releases = {"earlier": _earlier(os.environ.get("BENCHMARK_BASE", "cecb3c5")), "sparkflow": sf}
    numbers = np.arange(4_000_000)
    frame, table = parquet("plain", x=numbers), pa.table({"x": numbers})
    direct = {
        lib: lib.read_parquet(spark(), Path(SCRATCH.name, "plain")) for lib in releases.values()
    }
    tasks = spark().range(3200, numPartitions=32).toDF("x")

    def twice(x):
        yield x
        yield x

    def rows(lib, source, function=lambda x: x + 3):
        return lib.map_rows(function, source, schema="y long")

    jobs = {
        "4M rows": lambda lib: total(rows(lib, frame), "y"),
        "4M rows of read_parquet": lambda lib: total(rows(lib, direct[lib]), "y"),
        "4M in blocks": lambda lib: total(lib.map_blocks(lambda x: x, frame, schema="y long"), "y"),
        "32 small tasks": lambda lib: total(rows(lib, tasks), "y"),
        "4M rows in process": lambda lib: len(rows(lib, table)),
        "400k generators in process": lambda lib: len(rows(lib, table[:400_000], twice)),
    }
    for title, job in jobs.items():
        contenders = {name: functools.partial(job, lib) for name, lib in releases.items()}
        compare(title, pooled(contenders), repeats=15)
