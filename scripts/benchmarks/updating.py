"""The time of `mode="update"`, beside the anti-join that users write without it."""

from __future__ import annotations

import functools
import itertools
import shutil
import sys
from dataclasses import replace
from pathlib import Path

from benchmarks.harness import in_turn, workload
from benchmarks.opened_files import watching
from benchmarks.updating_functions import BUSY_SECONDS, busy_words
from benchmarks.updating_ways import (
    ANTI_JOIN,
    DIRECT,
    ORDINARY,
    SCALE,
    WAYS,
    Script,
    anti_join,
    check,
    new_place,
    scaled,
    show,
)
from benchmarks.writing import Way, sf_write
from benchmarks.writing_jobs import NARROW, TEXT, WIDE, Job

_AROUND = 5  # updates on either side of the one whose time is asked for


def _scripts(ways: dict[str, Way], job: Job, source: Path) -> dict[str, Script]:
    return {name: Script(way, job, source) for name, way in ways.items()}


def _first_runs(job: Job, source: Path, ways: dict[str, Way], rounds: int) -> list[Script]:
    scripts = _scripts(ways, job, source)

    def clear() -> None:
        for script in scripts.values():
            script.clear()

    in_turn(scripts, 1)
    seconds = in_turn(scripts, rounds, clear)
    overwrite = next(iter(seconds.values()))
    for name, took in seconds.items():
        show(name, f"{took:6.2f} s  {took / overwrite:5.2f}x the time of the overwrite")
    return list(scripts.values())


@workload
def update_first() -> None:
    """A first update against an overwrite: the narrow, wide and text jobs at half their size."""
    overwrite = functools.partial(sf_write, mode="overwrite")
    direct = {"overwrite, sf.read_parquet": overwrite, DIRECT: WAYS[DIRECT]}
    ordinary = {"overwrite, ordinary frame": functools.partial(overwrite, ordinary=True)}
    ordinary |= {name: WAYS[name] for name in (ORDINARY, ANTI_JOIN)}
    for whole in (NARROW, WIDE, TEXT):
        job = scaled(whole, whole.rows // 2)
        source = job.make_input(new_place())
        print(f"  {job.name}, {job.rows:,} rows")
        scripts = _first_runs(job, source, direct, 7) + _first_runs(job, source, ordinary, 3)
        check(scripts, job, source)
        for script in scripts:
            script.clear()
        shutil.rmtree(source)


def _full_then_new(job: Job) -> tuple[dict[str, float], dict[str, float]]:
    """The seconds of a first run, and of an update with one file more."""
    source, numbers = job.make_input(new_place()), itertools.count(job.files)
    ways = WAYS | {ANTI_JOIN: functools.partial(anti_join, spread=True)}
    scripts = _scripts(ways, job, source)
    full = in_turn(scripts, 1)
    new = in_turn(scripts, 3, lambda: job.add_file(source, next(numbers)))
    check(scripts.values(), replace(job, function=TEXT.function), source)
    return full, new


@workload
def update_hundredth() -> None:
    """Add 1% to 200,000 documents in 100 files, with a row function that takes 0.4 ms."""
    job = scaled(replace(TEXT, function=busy_words), 200_000, files=100)
    _full_then_new(replace(job, rows=400, files=8))  # to warm up
    full, new = _full_then_new(job)
    print(f"  the calls of a full run keep two cores busy for {job.rows * BUSY_SECONDS / 2:.0f} s")
    for name, took in new.items():
        show(name, f"full {full[name]:5.1f} s, 1% new {took:5.2f} s, {took / full[name]:5.1%}")


def _touched(script: Script) -> str:
    """Run it, and say how many files it looked into. Every reader starts with a file's footer."""
    if sys.platform != "linux":
        script()
        return "files are counted only on Linux"
    with watching(script.source) as inputs, watching(script.target) as outputs:
        script()
    return (
        f"input files opened {len(inputs.opened):,}, of which read {len(inputs.read):,}; "
        f"output files opened {len(outputs.opened):,}"
    )


@workload
def update_nothing() -> None:
    """Find nothing new among 10,000 files of 100 rows, and count the files that are opened."""
    files = int(10_000 * SCALE)
    job = replace(NARROW, rows=100 * files, files=files)
    ours = Script(WAYS[DIRECT], job, source := job.make_input(new_place()))
    ours()
    scripts = {DIRECT: ours, ANTI_JOIN: ours.as_anti_join()}
    touched = {name: _touched(script) for name, script in scripts.items()}
    for name, took in in_turn(scripts, 1).items():
        show(name, f"{took:6.2f} s; {touched[name]}")
    check(scripts.values(), job, source)


def _add_file(script: Script) -> None:
    script.job.add_file(script.source, len(list(script.source.iterdir())))


def _updated(times: int) -> Script:
    job = replace(NARROW, rows=1000, files=1)
    (source := new_place()).mkdir()
    script = Script(WAYS[DIRECT], job, source)
    for _ in range(times):
        _add_file(script)
        script()
    return script


@workload
def update_often() -> None:
    """The 300th update with one new file of 1,000 rows against the 30th, and the hidden folder."""
    early = max(int(30 * SCALE), _AROUND + 1)
    late = max(int(300 * SCALE), early + 1)
    counts = early, late
    ours = {count: _updated(count - _AROUND) for count in counts}
    peers = {count: script.as_anti_join() for count, script in ours.items()}
    sides = {DIRECT: ours, ANTI_JOIN: peers}
    in_turn({str(count): peer for count, peer in peers.items()}, 2)  # to warm up
    scripts = {f"{name} {count}": side[count] for name, side in sides.items() for count in counts}
    hidden: dict[int, list[list[int]]] = {count: [] for count in counts}

    def prepare() -> None:
        for count, script in ours.items():
            found = (script.target / "_sparkflow").rglob("*")
            hidden[count].append([file.stat().st_size for file in found if file.is_file()])
            _add_file(script)

    seconds = in_turn(scripts, 2 * _AROUND - 1, prepare)
    for name in sides:
        first, last = (seconds[f"{name} {count}"] for count in counts)
        show(name, f"{early}th {first:5.2f} s, {late}th {last:5.2f} s, {last / first:4.2f}x")
    for count in counts:
        sizes = hidden[count][_AROUND]
        show(f"hidden folder after {count}", f"{sum(sizes) / 1e3:,.0f} kB in {len(sizes)} files")
        check([ours[count], peers[count]], ours[count].job, ours[count].source)
