"""Fair timing: warmed, alternating, medians, and results checked equal."""

from __future__ import annotations

import statistics
import threading
import time
from collections.abc import Callable
from typing import Any

import numpy as np
import psutil

WORKLOADS: dict[str, Callable[[], None]] = {}
_WARM_RUNS, _WARM_SECONDS = 8, 8.0  # a new JVM takes several runs to compile a job's code


def workload(function: Callable[[], None]) -> Callable[[], None]:
    """Register a workload under its function's name."""
    WORKLOADS[function.__name__] = function
    return function


def compare(
    title: str,
    contenders: dict[str, Callable[[], Any]],
    *,
    repeats: int = 3,
    same: Callable[[Any, Any], None] = np.testing.assert_array_equal,
    tidy: Callable[[], None] = lambda: None,
) -> dict[str, float]:
    """Print and return each contender's median seconds. Ratios are against the first.

    Once the results are checked, `tidy` is called before each run, and is not timed.
    """

    def timed(contender: Callable[[], Any]) -> float:
        tidy()
        start = time.perf_counter()
        contender()
        return time.perf_counter() - start

    first, *others = contenders
    expected = contenders[first]()
    for name in others:
        same(contenders[name](), expected)
    for contender in contenders.values():
        spent = 0.0
        for _ in range(_WARM_RUNS):
            if (spent := spent + timed(contender)) > _WARM_SECONDS:
                break
    times: dict[str, list[float]] = {name: [] for name in contenders}
    for _ in range(repeats):
        for name, contender in contenders.items():
            times[name].append(timed(contender))
    medians = {name: statistics.median(seconds) for name, seconds in times.items()}
    print(f"  {title}")
    for name, seconds in medians.items():
        ratio = "" if name == first else f"  {seconds / medians[first]:6.2f}x the time of {first}"
        print(f"    {name:<34}{seconds:9.4f} s{ratio}", flush=True)
    return medians


class Peaks:
    """The highest resident size of each process during a block, sampled every 5 ms."""

    def __init__(self, *pids: int) -> None:
        self._processes, self._done = list(map(psutil.Process, pids)), threading.Event()
        self.before = self.highest = self._resident()
        self._sampler = threading.Thread(target=self._sample)

    def _resident(self) -> np.ndarray:
        return np.array([process.memory_info().rss for process in self._processes])

    def _sample(self) -> None:
        while not self._done.wait(0.005):
            self.highest = np.maximum(self.highest, self._resident())

    def __enter__(self) -> Peaks:
        self._sampler.start()
        return self

    def __exit__(self, *error: object) -> None:
        self._done.set()
        self._sampler.join()
