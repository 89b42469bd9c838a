"""Profiles, beside Spark's `summary`."""

import os
import shutil
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

import sparkflow as sf
from benchmarks.harness import Peaks, compare, workload
from benchmarks.local_spark import SCRATCH, parquet, read_directly

ROWS = 2_000_000
NUMBERS = [f"x{n}" for n in range(8)]


def _columns(rows: int, seed: int = 0) -> dict[str, pa.Array]:
    """Six doubles with nulls, two integers, and strings from 10 to a million different ones."""
    random, columns = np.random.default_rng(seed), {}
    for name in NUMBERS[:6]:
        columns[name] = pa.array(random.lognormal(size=rows), mask=random.random(rows) < 0.05)
    columns["x6"], columns["x7"] = (pa.array(random.integers(n, size=rows)) for n in (100, 2**40))
    drawn = [random.zipf(1.2, rows) % size for size in (10, 1000, 100_000)]
    for place, numbers in enumerate([*drawn, random.integers(10**6, size=rows)]):
        texts = pa.array(numbers).cast(pa.string())
        columns[f"w{place}"] = pc.binary_join_element_wise("word", texts, "")
    return columns


def _same(theirs, ours) -> None:
    if isinstance(theirs, sf.Profile):
        assert all(theirs[name]["distinct"] == ours[name]["distinct"] for name in ours)
        return
    figures = {row["summary"]: row for row in theirs}
    for name in NUMBERS:
        own = ours[name] | {"stddev": ours[name]["std"], "50%": ours[name]["quantiles"][0.5]}
        for figure in "count", "mean", "stddev", "min", "max", "50%":
            error = 0.03 if figure == "50%" else 1e-9
            np.testing.assert_allclose(float(figures[figure][name]), own[figure], rtol=error)


@workload
def profile() -> None:
    """Profile 2 million rows of 8 numbers and 4 strings."""
    plain, direct = parquet("profile", 4, **_columns(ROWS)), read_directly("profile")
    contenders = {
        "sparkflow, read_parquet": lambda: sf.profile(direct),
        "sparkflow, any frame": lambda: sf.profile(plain),
        "df.summary()": lambda: plain.summary().collect(),
        # Spark tries to read each string as a number, which is no part of a profile.
        "df.summary(), the numbers alone": lambda: plain.select(NUMBERS).summary().collect(),
    }
    compare("2M rows of 12 columns", contenders, same=_same)


@workload
def profile_growth() -> None:
    """Profile ten times as many rows, and watch the driver's memory."""
    many = Path(SCRATCH.name, "many")
    many.mkdir()
    for seed in range(10):
        parquet("few", 4, **_columns(ROWS, seed))
        for file in Path(SCRATCH.name, "few").iterdir():
            shutil.copy(file, many / f"{seed}-{file.name}")
    frames = {"2M rows": read_directly("few"), "20M rows": read_directly("many")}
    contenders = {
        name: lambda frame=frame: sf.profile(frame).rows for name, frame in frames.items()
    }
    compare("from read_parquet", contenders, same=lambda a, b: np.testing.assert_equal(a, 10 * b))
    for name, contender in contenders.items():
        pa.default_memory_pool().release_unused()
        with Peaks(os.getpid()) as peaks:
            contender()
        before, highest = peaks.before[0] / 2**20, peaks.highest[0] / 2**20
        print(f"  {name}: the driver's Python grew from {before:.0f} to {highest:.0f} MB")
