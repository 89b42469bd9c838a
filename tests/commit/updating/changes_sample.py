"""Changes as tasks make them, and the resources of the sample in golden/changes-1.arrow."""

import datetime
import operator
from pathlib import Path
from types import SimpleNamespace

import numpy as np

import sparkflow as sf
from sparkflow.commit.scopes.partition.task import Replica
from sparkflow.resources.checkpoint.entries import storing_layout
from sparkflow.resources.handle import OwnedCopy, driver_copy_of, handle_for
from sparkflow.state.copies.access import PlainData

GOLDEN = Path(__file__).parent / "golden" / "changes-1.arrow"
ODD = '0.rows/naïve \0\ud800"'  # a keyword may be any text
_SITE = SimpleNamespace(folder=SimpleNamespace(executor="0"))


def layouts_of(resources):
    return {key: storing_layout(driver_copy_of(each).spec) for key, each in resources.items()}


def changes_of(resource, write, *arguments):
    """What a task changes that calls `write` with its own handle to a resource."""
    held = driver_copy_of(resource)
    replica = Replica(held.spec, _SITE, PlainData(held.lend().freeze()), 0)
    write(handle_for(replica), *arguments)
    return replica.finish(1).changes


def after(resource, parts):
    """Another resource, which has this one's value and then some changes, one after another."""
    held = driver_copy_of(resource)
    value = held.lend().copy()
    for part in parts:
        for step in held.spec.layout.steps(part):
            value.absorb(step)
    return handle_for(OwnedCopy(held.spec, value))


def merged(layout, parts):
    merger = layout.merger()
    for part in parts:
        merger.add(part)
    return merger.result()


def accumulating(*arguments):
    return lambda handle: handle.accumulate(*arguments)


def _holding(handle):
    counts = sf.MutableHashTable(str, int, 0, merge="sum")
    counts.accumulate(["a", "a"], 1)
    handle.local.update(counts=counts, optimizer=sf.optim.SGD(0.5))


def sample():
    """For each keyword, a resource and what a task does to it."""
    table, day = sf.MutableHashTable, datetime.date(2020, 1, 2)
    trained = {"initializer": sf.initializers.Uniform(1, 1), "optimizer": sf.optim.Adam(0.5)}
    return {
        ODD: (sf.Variable(10, merge="sum"), accumulating([2**40, 1])),
        "narrow": (sf.Variable(np.int8(-100), merge="sum"), accumulating([100, 100])),
        "matrix": (
            sf.Variable(np.zeros((2, 2), np.float16), merge="max"),
            accumulating([[1.5, -1], [np.inf, 2]]),
        ),
        "flags": (sf.Variable([False, False], merge="max"), accumulating([True, False])),
        "mean": (sf.Variable([9.0, 9.0], merge="mean"), accumulating([[1, 10], [2, 40]])),
        "gcd": (sf.Variable(36, merge=np.gcd), accumulating([24, 18])),
        "counts": (table(str, int, 0, merge="sum"), accumulating(["", "Łódź", "Łódź"], 1)),
        "means": (
            table((bytes, np.int16), np.float32, [0, 0], merge="mean"),
            accumulating(([b"\xff\0"] * 2, [-1, -1]), [[1, 2], [2, 6]]),
        ),
        "least": (table(np.uint64, np.uint8, 0, merge="min"), accumulating([2**63] * 2, [7, 3])),
        "trained": (table(int, np.float32, 0, merge="sum", **trained), accumulating([5], [0.5])),
        "dense": (
            sf.MutableDenseHashTable(int, int, -1, [0, 0], merge="sum"),
            accumulating([[1, 2], [0, 1]], [12, 1]),
        ),
        "moments": (sf.Moments(), accumulating([1, None, 2, 6])),
        "quantiles": (sf.Quantiles([0, 0.5, 1]), accumulating([2.5, 0.5, 1.5])),
        "distinct": (sf.Distinct(), accumulating(["a", "b", "a"])),
        "words": (sf.TopK(2), accumulating(["b", "é", "é"])),
        "days": (sf.TopK(1), accumulating([day])),
        "nothing": (sf.TopK(1), accumulating([None])),
        "seen": (sf.Mergeable(set, operator.or_), lambda seen: seen.local.update([1, "two"])),
        "holder": (sf.Mergeable(dict, operator.or_), _holding),
    }


def sample_changes():
    """The sample's resources, and their changes. A chain's third map writes to one too."""
    made = sample()
    resources = {keyword: resource for keyword, (resource, _) in made.items()}
    first = {keyword: changes_of(*pair) for keyword, pair in made.items()}
    third = {"counts": changes_of(resources["counts"], accumulating(["Łódź", "third"], 5))}
    return resources, {0: first, 2: third}
