"""The driver's memory during updates from an ordinary frame."""

from __future__ import annotations

import functools
import os
import threading
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from benchmarks.harness import Peaks, workload
from benchmarks.local_spark import cluster, spark, used_heap
from benchmarks.updating_ways import (
    ANTI_JOIN,
    ORDINARY,
    WAYS,
    Script,
    check,
    new_place,
    scaled,
    show,
)
from benchmarks.writing_jobs import NARROW, Job

_SAMPLE_SECONDS = 1.0


def _peaks(run: Callable[[], None]) -> tuple[int, int]:
    """Python's highest resident size, and the most that the JVM's heap holds besides garbage."""
    context, done = spark().sparkContext, threading.Event()
    runtime, before = context._jvm.Runtime.getRuntime(), used_heap(context)

    def sample() -> int:
        highest = before
        while not done.wait(_SAMPLE_SECONDS):
            runtime.gc()
            highest = max(highest, runtime.totalMemory() - runtime.freeMemory())
        return highest

    with ThreadPoolExecutor(1) as pool, Peaks(os.getpid()) as python:
        heap = pool.submit(sample)
        try:
            run()
        finally:
            done.set()
    return python.highest[0], heap.result()


def _twice(script: Script) -> None:
    """A first run, and another with one file more."""
    new = script.source / f"{script.job.files}.parquet"
    new.rename(waiting := new_place())
    script()
    waiting.rename(new)
    script()


def _input(job: Job) -> Path:
    job.add_file(source := job.make_input(new_place()), job.files)
    return source


@workload
def update_memory() -> None:
    """The driver's peak memory over a first run and one with 1% more, at 500,000 and 5M rows."""
    jobs = [scaled(NARROW, rows, files=100) for rows in (500_000, 5_000_000)]
    sources = {job: _input(job) for job in jobs}
    scripts = []
    with cluster():
        for name in (ORDINARY, ANTI_JOIN):
            _twice(Script(WAYS[name], jobs[0], sources[jobs[0]]))  # to warm up
            for job, source in sources.items():
                scripts.append(script := Script(WAYS[name], job, source))
                python, heap = _peaks(functools.partial(_twice, script))
                sizes = f"Python {python / 1e6:4.0f} MB, the JVM's heap {heap / 1e6:4.0f} MB"
                show(name, f"{job.rows:10,} rows: {sizes}")
    for job, source in sources.items():  # only now, since it takes the driver's memory
        check([script for script in scripts if script.job is job], job, source)
