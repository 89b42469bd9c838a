"""The ways to keep an output and its totals up to date, and the check of what they leave."""

from __future__ import annotations

import functools
import logging
import os
import shutil
import tempfile
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.dataset as ds
from pyspark.sql import functions as F

from benchmarks.local_spark import SCRATCH, apart, spark
from benchmarks.writing import Way, grouped, sf_write
from benchmarks.writing_jobs import COMPRESSION, Job, by_key

SCALE = float(os.environ.get("BENCHMARK_SCALE", "1"))  # under 1, for a quick trial
DIRECT, ORDINARY, ANTI_JOIN = "update, sf.read_parquet", "update, ordinary frame", "anti-join"

# Hundreds of updates would each say how much is done already.
logging.getLogger("sparkflow").addFilter(lambda record: "left to do" not in record.getMessage())


def anti_join(job: Job, source: Path, target: Path, *, spread: bool = False) -> np.ndarray:
    """Append the rows whose ids the output lacks, and total two of its columns.

    A slow function gains if the new rows are `spread` over the cores, and a quick one loses.
    """
    function, by_rows = job.function, job.by_rows

    @F.pandas_udf("long" if by_rows else "double")
    def score(cells):
        return cells.map(function) if by_rows else function(cells)

    rows = spark().read.parquet(str(source))
    if (target / "_SUCCESS").exists():
        rows = rows.join(spark().read.schema("id long").parquet(str(target)), "id", "left_anti")
        rows = rows.repartition(spark().sparkContext.defaultParallelism) if spread else rows
    scored = rows.withColumn("score", score(job.takes))
    scored.write.parquet(str(target), mode="append", compression=COMPRESSION)
    return grouped(target)


WAYS: dict[str, Way] = {
    DIRECT: functools.partial(sf_write, mode="update"),
    ORDINARY: functools.partial(sf_write, mode="update", ordinary=True),
    ANTI_JOIN: anti_join,
}


def new_place() -> Path:
    """A path at which there is nothing yet."""
    return Path(tempfile.mkdtemp(dir=SCRATCH.name), "rows")


def scaled(job: Job, rows: int, files: int = 8) -> Job:
    """A job with so many rows, unless this is a trial."""
    return replace(job, rows=max(int(rows * SCALE) // files, 1) * files, files=files)


@dataclass
class Script:
    """One way to do a job, with an output of its own. A call runs it once more."""

    way: Way
    job: Job
    source: Path
    target: Path = field(default_factory=new_place)
    totals: np.ndarray | None = None  # that the last run gave

    def __call__(self) -> None:
        apart("peers" if getattr(self.way, "func", self.way) is anti_join else "ours")
        self.totals = self.way(self.job, self.source, self.target)

    def clear(self) -> None:
        """Delete its output."""
        shutil.rmtree(self.target, ignore_errors=True)

    def as_anti_join(self) -> Script:
        """An anti-join that has got as far as this update, with a copy of its data files."""
        peer = Script(anti_join, self.job, self.source)
        shutil.copytree(self.target, peer.target, ignore=shutil.ignore_patterns("_sparkflow"))
        return peer


def check(scripts: Iterable[Script], job: Job, source: Path) -> None:
    """Compare their rows and totals with those of the job on today's input, done with no Spark."""
    rows = ds.dataset(source).to_table().sort_by("id")
    cells = rows[job.takes]
    if job.by_rows:
        score = np.array(list(map(job.function, cells.to_pylist())))
    else:
        score = job.function(cells.to_numpy())
    rows, totals = rows.append_column("score", pa.array(score)), by_key(rows["key"], score)
    for script in scripts:
        np.testing.assert_allclose(script.totals, totals, rtol=1e-9)
        found = ds.dataset(script.target).to_table(rows.column_names)
        assert found.cast(rows.schema).sort_by("id").equals(rows), script.way


def show(name: str, figures: str) -> None:
    """Print a line of results."""
    print(f"    {name:<34}{figures}", flush=True)
