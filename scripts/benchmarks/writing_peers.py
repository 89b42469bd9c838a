"""The jobs of `writing_jobs` with no Spark: on Daft, and on pyarrow in two bare processes."""

from __future__ import annotations

import atexit
import functools
import importlib.util
import multiprocessing
import os
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from benchmarks.writing_jobs import COMPRESSION, KEYS, Job, by_key

_PROCESSES, _BLOCK = 2, 65_536


@functools.cache
def import_daft():
    """Daft, which would otherwise report its import and every query over the network."""
    os.environ.update(
        DO_NOT_TRACK="1", SCARF_NO_ANALYTICS="1", DAFT_ANALYTICS_ENABLED="0", DAFT_PROGRESS_BAR="0"
    )
    import daft

    daft.set_execution_config(maintain_order=False)
    return daft


def daft_ways(job: Job) -> dict[str, Callable[[Job, Path, Path], np.ndarray]]:
    """The ways to write a job in Daft, since none is always the fastest. None without Daft."""
    if importlib.util.find_spec("daft") is None:
        return {}
    ways = {"Daft": _on_daft, "Daft, all rows in memory": functools.partial(_on_daft, held=True)}
    if job.by_rows:
        ways["Daft, a loop over batches"] = functools.partial(_on_daft, looped=True)
    return ways


def _on_daft(
    job: Job, source: Path, target: Path, *, held: bool = False, looped: bool = False
) -> np.ndarray:
    """The function runs once. The totals come from the `held` rows, or else from the new files."""
    daft, function = import_daft(), job.function
    whole, double = daft.DataType.int64(), daft.DataType.float64()
    if looped:
        score = daft.func.batch(return_dtype=whole)(lambda c: list(map(function, c.to_pylist())))
    elif job.by_rows:
        score = daft.func(return_dtype=whole)(function)
    else:
        score = daft.func.batch(return_dtype=double)(lambda c: function(c.to_arrow().to_numpy()))
    scored = daft.read_parquet(str(source)).with_column("score", score(daft.col(job.takes)))
    if held:
        scored = scored.collect()
    scored.write_parquet(str(target), compression=COMPRESSION)
    rows = scored if held else daft.read_parquet(str(target))
    totals = rows.groupby("key").sum("score").to_arrow()
    return by_key(totals["key"], totals["score"])


@functools.cache
def _pool() -> ProcessPoolExecutor:
    pool = ProcessPoolExecutor(_PROCESSES, multiprocessing.get_context("spawn"))
    atexit.register(pool.shutdown)
    return pool


def on_pyarrow(job: Job, source: Path, target: Path) -> np.ndarray:
    """The limit: processes that are running already, no checks, no checksums and no sync."""
    target.mkdir()
    files = sorted(source.iterdir())
    shares = [files[number::_PROCESSES] for number in range(_PROCESSES)]
    return sum(_pool().map(functools.partial(_write_share, job, target), shares))


def _write_share(job: Job, target: Path, files: list[Path]) -> np.ndarray:
    totals, writer = np.zeros(KEYS), None
    for file in files:
        for batch in pq.ParquetFile(file).iter_batches(_BLOCK, use_threads=False):
            if job.by_rows:
                score = np.array([job.function(cell) for cell in batch[job.takes].to_pylist()])
            else:
                score = job.function(batch[job.takes].to_numpy())
            totals += by_key(batch["key"], score)
            scored = batch.append_column("score", pa.array(score))
            writer = writer or _writer(target / file.name, scored)
            writer.write_batch(scored)
    writer.close()
    return totals


def _writer(path: Path, first: pa.RecordBatch) -> pq.ParquetWriter:
    """A dictionary slows a column that does not repeat, so only the others get one."""
    head = first[:4096]
    repeating = [n for n in head.schema.names if pc.count_distinct(head[n]).as_py() < len(head) / 2]
    return pq.ParquetWriter(path, first.schema, compression=COMPRESSION, use_dictionary=repeating)
