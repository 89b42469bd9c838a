"""Opening a Delta Lake table that has many files and a long log."""

from __future__ import annotations

from pathlib import Path

import pyarrow as pa

import sparkflow as sf
from benchmarks.harness import compare, workload
from benchmarks.local_spark import SCRATCH, spark

_COMMITS, _FILES, _ROWS = 1000, 10, 10  # files in a commit, and rows in a file


def _table() -> Path:
    """Each commit adds a file to each of some partitions. Every hundredth has a checkpoint."""
    import deltalake

    table = path = Path(SCRATCH.name, "table")
    for commit in range(_COMMITS):
        ids = range(commit * _FILES * _ROWS, (commit + 1) * _FILES * _ROWS)
        rows = pa.table({"id": ids, "shop": [id % _FILES for id in ids]})
        deltalake.write_deltalake(table, rows, mode="append", partition_by="shop")
        table = table if commit else deltalake.DeltaTable(path)
    return path


@workload
def open_delta() -> None:
    """Open a table of 10,000 files and 1,000 commits, with `deltalake` alone and as a frame."""
    import deltalake

    path, last = _table(), (_COMMITS - 1) * _FILES * _ROWS

    def alone(**options) -> int:
        return len(deltalake.DeltaTable(path).file_uris(**options))

    def frame(**options) -> int:
        from sparkflow.engines.spark.parquet.direct import rows_of

        return len(rows_of(sf.read_delta(spark(), path, **options)).scan.uris)

    assert alone() == _COMMITS * _FILES
    compare("all the files", {"deltalake": alone, "sf.read_delta": frame}, repeats=5)
    filtered = {
        "deltalake": lambda: alone(file_pruning_predicate=f"id >= {last}"),
        "sf.read_delta": lambda: frame(filters=[("id", ">=", last)]),
    }
    compare("those of the last commit, by their statistics", filtered, repeats=5)
