"""The calls that are made twice when a driver is killed. Run as a module, it is that driver."""

from __future__ import annotations

import contextlib
import functools
import os
import sys
import time
from dataclasses import replace
from pathlib import Path

import numpy as np
import psutil
import pyarrow.parquet as pq

from benchmarks.harness import workload
from benchmarks.local_spark import spark
from benchmarks.updating_functions import CALL, logged
from benchmarks.updating_ways import ANTI_JOIN, SCALE, WAYS, Script, check, new_place, scaled, show
from benchmarks.writing_jobs import NARROW

_JOB = scaled(replace(NARROW, takes="id", function=int, by_rows=True, expression="id"), 10_000)
_SAVE_SECONDS, _KILLED_AT = 2 * SCALE, 0.8  # the latter is a share of the calls


def _log(target: Path) -> Path:
    return target.with_name("calls")


def _run(name: str, source: Path, target: Path) -> Script:
    spark().conf.set("spark.sparkflow.write.saveSeconds", str(_SAVE_SECONDS))
    job = replace(_JOB, function=functools.partial(logged, str(_log(target))))
    script = Script(WAYS[name], job, source, target)
    script()
    return script


def _kill_a_run(name: str, source: Path, target: Path) -> None:
    """Start a driver, and kill it with its JVM and its workers when it has got far enough."""
    (log := _log(target)).touch()
    scratch = dict.fromkeys(("TMPDIR", "SPARK_LOCAL_DIRS"), str(target.parent))
    command = [sys.executable, "-m", __name__, name, source, target]
    with open(target.with_name("stderr"), "w+") as errors:
        driver = psutil.Popen(command, env=os.environ | scratch, stderr=errors)
        while log.stat().st_size < _KILLED_AT * _JOB.rows * CALL.itemsize:
            assert driver.poll() is None, Path(errors.name).read_text()
            time.sleep(0.01)
    for process in [driver, *driver.children(recursive=True)]:
        with contextlib.suppress(psutil.NoSuchProcess):
            process.kill()
    driver.wait()


def _seconds(calls: np.ndarray) -> float:
    return calls["end"].max() - calls["start"].min()


def _figures(name: str, target: Path) -> str:
    calls = np.fromfile(_log(target), CALL)
    _, from_end = np.unique(calls["id"][::-1], return_index=True)
    last = len(calls) - 1 - from_end  # by id, the call that counts
    lost = np.delete(calls, last)
    tasks = [lost[lost["worker"] == worker] for worker in np.unique(lost["worker"])]
    figures = f"{len(lost):6,} calls repeated, {max(map(_seconds, tasks), default=0):.2f} s"
    if name == ANTI_JOIN:
        return f"{figures} of a task at most"
    pieces = [calls[last[pq.read_table(file)["id"]]] for file in target.glob("*.parquet")]
    return f"{figures} of a task at most; the longest piece {max(map(_seconds, pieces)):.2f} s"


@workload
def update_kill() -> None:
    """Kill the driver after 80% of 10,000 calls of 2 ms, run it again, and count the calls."""
    source, targets = _JOB.make_input(new_place()), {name: new_place() for name in WAYS}
    for name, target in targets.items():
        _kill_a_run(name, source, target)
    print(f"  two tasks, which save every {_SAVE_SECONDS:g} s")
    for name, target in targets.items():
        check([_run(name, source, target)], _JOB, source)
        show(name, _figures(name, target))


if __name__ == "__main__":
    _run(sys.argv[1], *map(Path, sys.argv[2:]))
