"""Fair timing: warmed, alternating, medians, and results checked equal."""

from __future__ import annotations

import os
import statistics
import threading
import time
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np
import psutil

WORKLOADS: dict[str, Callable[[], None]] = {}
_WARM_RUNS, _WARM_SECONDS = 8, 8.0  # a new JVM takes several runs to compile a job's code
_SLOW_SECONDS = 8.0


def workload(function: Callable[[], None]) -> Callable[[], None]:
    """Register a workload under its function's name."""
    WORKLOADS[function.__name__] = function
    return function


def _timed(contender: Callable[[], Any]) -> tuple[float, Any]:
    start = time.perf_counter()
    result = contender()
    return time.perf_counter() - start, result


def _warm(contender: Callable[[], Any]) -> None:
    until = time.perf_counter() + _WARM_SECONDS
    for _ in range(_WARM_RUNS):
        contender()
        if time.perf_counter() > until:
            return


def _checked(
    contenders: dict[str, Callable[[], Any]], same: Callable[[Any, Any], None]
) -> dict[str, float]:
    """Run each once, and compare its result with the first's. Gives their seconds."""
    (first, ours), *others = contenders.items()
    seconds = {}
    seconds[first], expected = _timed(ours)
    for name, contender in others:
        seconds[name], result = _timed(contender)
        same(result, expected)
    return seconds


def compare(
    title: str,
    contenders: dict[str, Callable[[], Any]],
    *,
    repeats: int = 3,
    same: Callable[[Any, Any], None] = np.testing.assert_array_equal,
    tidy: Callable[[], None] = lambda: None,
    small: Iterable[Callable[[], Any]] = (),
) -> dict[str, float]:
    """Print and return each contender's median seconds. Ratios are against the first.

    `tidy` is called before each timed run. Long jobs give `small`, the same contenders on less
    input. They are then warmed by those and by the run that is checked, and a slow one is timed
    only once.
    """
    first, small = next(iter(contenders)), list(small)
    for contender in small:
        _warm(contender)
    checked = _checked(contenders, same)
    for contender in () if small else contenders.values():
        _warm(contender)
    times: dict[str, list[float]] = {name: [] for name in contenders}
    for _ in range(repeats):
        for name, contender in contenders.items():
            if not (small and times[name] and checked[name] > _SLOW_SECONDS):
                tidy()
                times[name].append(_timed(contender)[0])
    medians = {name: statistics.median(seconds) for name, seconds in times.items()}
    print(f"  {title}")
    for name, seconds in medians.items():
        ratio = "" if name == first else f"  {seconds / medians[first]:6.2f}x the time of {first}"
        print(f"    {name:<34}{seconds:9.4f} s{ratio}", flush=True)
    return medians


def in_turn(
    contenders: dict[str, Callable[[], Any]],
    rounds: int,
    before: Callable[[], None] = lambda: None,
) -> dict[str, float]:
    """Each one's median seconds, for jobs whose every run counts. `before` prepares a round.

    Every other round goes backwards, so that none gains by its place.
    """
    times: dict[str, list[float]] = {name: [] for name in contenders}
    for number in range(rounds):
        before()
        for name in reversed(contenders) if number % 2 else contenders:
            os.sync()
            times[name].append(_timed(contenders[name])[0])
    return {name: statistics.median(seconds) for name, seconds in times.items()}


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
