"""The user's script in the model test, and the state that a clean run of it leaves.

What goes wrong in a run is ordered through a file, so it is no part of the recipe. Each call adds
its rows to a trace, and puts the name of its task's attempt in them.
"""

import collections
import json
import os
import warnings
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from pyspark import TaskContext

import sparkflow as sf
from tests.files.outputs.samples import Killed


@dataclass(frozen=True)
class Setup:
    """What stays the same throughout a sequence."""

    kind: str  # of input: "files" or "rows"
    blocks: bool = False
    errors: bool = False  # whether rows fail into a quarantine, which rules out a Mergeable
    chained: bool = False  # whether an earlier map writes state too
    filtered: bool = False
    partitioned: bool = False  # at first


@dataclass(frozen=True)
class Edition:
    """What the user may edit."""

    is_odd: bool = False  # which chooses the function's helper
    factor: int = 2
    version: int = 0
    partition_by: str | None = None

    def value(self, id):
        return self.factor * (2 * id + self.is_odd)


def is_bad(id):
    return id % 7 == 3


def order(folder, fault=None, after=0):
    """Start a run's trace, and say what happens to its tasks after so many rows."""
    (folder / "calls").write_text("")
    (folder / "retried").unlink(missing_ok=True)
    (draft := folder / "draft").write_text(json.dumps([fault, after, os.getpid()]))
    draft.replace(folder / "orders")


def calls(folder):
    """For each row that was called on: its id, its source, the attempt, and whether it failed."""
    return [list(map(int, line.split())) for line in (folder / "calls").read_text().splitlines()]


def _called(folder, ids, sources, may_fail):
    """Trace a call, unless it ends its worker. Gives its attempt's name, and whether it fails."""
    task, trace, retried = TaskContext.get(), Path(folder, "calls"), Path(folder, "retried")
    fault, after, driver = json.loads(Path(folder, "orders").read_text())
    fault = fault if trace.read_text().count("\n") >= after else None
    dead = Path(folder, f"dead-{task.stageId()}")  # which also stops a task that outlives its job
    fault = "kill" if dead.exists() else fault
    if fault == "kill" or (fault == "retry" and not retried.exists()):
        (dead if fault == "kill" else retried).touch()
        if os.getpid() == driver:
            raise Killed
        os._exit(1)
    attempt = (task.stageId() * 1000 + task.partitionId()) * 10 + task.attemptNumber()
    fails = may_fail and (fault == "outage" or any(map(is_bad, ids)))
    if len(ids) == 1 or not fails:  # a block that fails is called again in parts
        rows = zip(ids, sources, strict=True)
        with trace.open("a") as file:
            file.write("".join(f"{id} {source} {attempt} {fails:d}\n" for id, source in rows))
    return attempt, fails


def _even(id):
    return 2 * id


def _odd(id):
    return 2 * id + 1


def _joined(one, other):
    return one + other


def resources(setup):
    state = {
        "total": sf.Variable(100, merge="sum"),
        "greatest": sf.Variable(-1, merge="max"),
        "counts": sf.MutableHashTable(int, int, 0, merge="sum"),
        "least": sf.MutableHashTable(int, int, 10**6, merge="min"),
        "moments": sf.Moments(),
    }
    if setup.chained:
        state["seen"] = sf.Variable(0, merge="sum")
    return state if setup.errors else state | {"bag": sf.Mergeable(list, _joined)}


def mapped(frame, state, setup, edition, folder):
    keywords = "total", "greatest", "counts", "least", "moments", "seen", "bag"
    total, greatest, counts, least, moments, seen, bag = map(state.get, keywords)
    may_fail, folder = setup.errors, str(folder)
    helper, factor = _odd if edition.is_odd else _even, edition.factor

    def see(id):
        seen.accumulate(id)
        return id % 3

    def work(id, source):
        ids, values = np.atleast_1d(id), np.atleast_1d(factor * helper(id))
        attempt, fails = _called(folder, ids.tolist(), np.atleast_1d(source).tolist(), may_fail)
        total.accumulate(values.sum())
        greatest.accumulate(values.max())
        counts.accumulate(ids % 50, np.ones_like(ids))
        least.accumulate(ids % 4, values)
        moments.accumulate(values)
        if bag is not None:
            bag.local.extend(values.tolist())
        if fails:
            raise KeyError("a bad row")
        return {"value": factor * helper(id), "part": id % 3, "attempt": id * 0 + attempt}

    if setup.chained:
        frame = sf.map_rows(see, frame, schema="third long")
    options = {"schema": "value long, part long, attempt long"}
    options["on_error"] = "column" if setup.errors else "raise"
    if setup.blocks:
        return sf.map_blocks(work, frame, block_size=3, **options)
    return sf.map_rows(work, frame, **options)


def clean_state(setup, rows, failed):
    """What `plain` should give for these pairs of an id and its value, and these failed ids."""
    values = sorted(value for _, value in rows)
    state = {
        "total": 100 + sum(values),
        "greatest": max(values, default=-1),
        "counts": dict(collections.Counter(id % 50 for id, _ in rows)),
        "least": {id % 4: value for id, value in sorted(rows, key=lambda row: -row[1])},
        "moments": values and [len(values), sum(values), values[0], values[-1]],
    }
    if setup.chained:
        state["seen"] = sum(id for id, _ in rows) + sum(failed)
    return state if setup.errors else state | {"bag": values}


def plain(state):
    """The contents of some resources, or of what `sf.reduce` gives for them."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", sf.SparkflowWarning)  # of a map that was not reduced
        got = {key: getattr(each, "value", each) for key, each in state.items()}
        found = {key: int(got[key]) for key in ("total", "greatest", "seen") if key in got}
        found |= {key: state[key].to_dict() for key in ("counts", "least")}
    count, mean, *ends = (got["moments"][part] for part in ("count", "mean", "min", "max"))
    found["moments"] = [count, round(count * mean), *ends] if count else []
    return found | ({"bag": sorted(got["bag"])} if "bag" in got else {})
