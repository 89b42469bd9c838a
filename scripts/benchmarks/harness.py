"""Fair timing: warmed, alternating, medians, and results checked equal."""

from __future__ import annotations

import statistics
import time
from collections.abc import Callable
from typing import Any

import numpy as np

WORKLOADS: dict[str, Callable[[], None]] = {}
_WARM_RUNS, _WARM_SECONDS = 8, 8.0  # a new JVM takes several runs to compile a job's code


def workload(function: Callable[[], None]) -> Callable[[], None]:
    """Register a workload under its function's name."""
    WORKLOADS[function.__name__] = function
    return function


def _warm(contender: Callable[[], Any]) -> None:
    until = time.perf_counter() + _WARM_SECONDS
    for _ in range(_WARM_RUNS):
        contender()
        if time.perf_counter() > until:
            return


def compare(
    title: str,
    contenders: dict[str, Callable[[], Any]],
    *,
    repeats: int = 3,
    same: Callable[[Any, Any], None] = np.testing.assert_array_equal,
) -> dict[str, float]:
    """Print and return each contender's median seconds. Ratios are against the first."""
    first, *others = contenders
    expected = contenders[first]()
    for name in others:
        same(contenders[name](), expected)
    for contender in contenders.values():
        _warm(contender)
    times: dict[str, list[float]] = {name: [] for name in contenders}
    for _ in range(repeats):
        for name, contender in contenders.items():
            start = time.perf_counter()
            contender()
            times[name].append(time.perf_counter() - start)
    medians = {name: statistics.median(seconds) for name, seconds in times.items()}
    print(f"  {title}")
    for name, seconds in medians.items():
        ratio = "" if name == first else f"  {seconds / medians[first]:6.2f}x the time of {first}"
        print(f"    {name:<34}{seconds:9.4f} s{ratio}", flush=True)
    return medians
