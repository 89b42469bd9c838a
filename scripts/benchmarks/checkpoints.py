"""Saving and loading 1 GB tables, beside copying their bytes. No Spark."""

from __future__ import annotations

import ctypes
import gc
import os
import shutil
import statistics
import tempfile
import threading
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import psutil
import pyarrow as pa

import sparkflow as sf
from benchmarks.harness import workload

SIZE = 10**9  # bytes of keys and values
REPEATS = 3


@workload
def checkpoint_vectors() -> None:
    """Save and load 1 GB: random int64 keys, each with 256 float32 values."""
    _measure(np.dtype(np.float32), (256,))


@workload
def checkpoint_scalars() -> None:
    """Save and load 1 GB: random int64 keys, each with one int64 value."""
    _measure(np.dtype(np.int64), ())


def _measure(dtype: np.dtype, shape: tuple[int, ...]) -> None:
    """The baselines move only the keys and values, from and to contiguous arrays.

    They compute no checksum and build no index. Files are read from the page cache.
    """
    default, random = np.zeros(shape, dtype), np.random.default_rng(0)
    rows = SIZE // (8 + default.nbytes)
    keys = random.integers(-(2**63), 2**63, rows)
    values = random.integers(0, 2**20, (rows, *shape), np.int32).astype(dtype)
    table = sf.MutableHashTable(np.int64, dtype, default)
    table.insert(keys, values)
    assert len(table) == rows
    print(f"  {rows:,} keys")
    with tempfile.TemporaryDirectory() as scratch:
        out = Path(scratch, "out")

        def empty() -> None:
            shutil.rmtree(out, ignore_errors=True)
            out.mkdir()
            os.sync()

        def write(folder: Path, *, sync: bool) -> None:
            with open(folder / "plain", "wb") as file:
                file.write(keys)
                file.write(values)
                file.flush()
                if sync:
                    os.fsync(file.fileno())

        checkpoint = sf.Checkpoint(table=table)
        saving = {
            "save, which syncs": lambda: checkpoint.save(out / "ckpt"),
            "write the bytes, and sync": lambda: write(out, sync=True),
            "write the bytes, without sync": lambda: write(out, sync=False),
            "copy the bytes in memory": lambda: (keys.copy(), values.copy()),
        }
        _report(saving, empty)

        empty()
        path = checkpoint.save(out / "ckpt")
        write(out, sync=True)
        for found, expected in zip(sf.load(path)["table"].export(), (keys, values), strict=True):
            assert np.array_equal(found, expected)
        loading = {
            "load": lambda: sf.load(path),
            "read the bytes": lambda: np.fromfile(out / "plain", np.uint8),
            "copy the bytes in memory": saving["copy the bytes in memory"],
        }
        _report(loading, lambda: None)


def _report(contenders: dict[str, Callable[[], Any]], prepare: Callable[[], None]) -> None:
    """Like `harness.compare`, but with untimed preparation, and the first contender's memory."""
    times: dict[str, list[float]] = {name: [] for name in contenders}
    for _ in range(1 + REPEATS):
        for name, contender in contenders.items():
            prepare()
            start = time.perf_counter()
            result = contender()
            times[name].append(time.perf_counter() - start)
            del result
    (ours, seconds), *others = ((n, statistics.median(found[1:])) for n, found in times.items())
    prepare()
    peak, kept = _memory(contenders[ours])
    print(f"    {ours:<32}{seconds:7.3f} s  memory grows by {peak / 1e6:,.0f} MB at its peak")
    if ours == "load":
        print(f"    {'':<43}of which {kept / 1e6:,.0f} MB stay, as the table and its index")
    for name, theirs in others:
        print(f"    {name:<32}{theirs:7.3f} s  sparkflow takes {seconds / theirs:.2f}x", flush=True)


def _memory(action: Callable[[], Any]) -> tuple[int, int]:
    """How far the resident set grows during an action, and how much of that its result holds."""
    process, done = psutil.Process(), threading.Event()

    def settled() -> int:
        gc.collect()
        pa.default_memory_pool().release_unused()
        # Memory that earlier runs left with the allocator would hide what this one needs.
        getattr(ctypes.CDLL(None), "malloc_trim", int)(0)
        return int(process.memory_info().rss)

    def watch() -> None:
        while not done.wait(0.001):
            seen.append(process.memory_info().rss)

    before = settled()
    seen, watcher = [before], threading.Thread(target=watch)
    watcher.start()
    try:
        result = action()
    finally:
        done.set()
        watcher.join()
    peak, holding = max(*seen, process.memory_info().rss), settled()
    del result
    return peak - before, holding - settled()
