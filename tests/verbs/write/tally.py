"""A small job that counts its rows, and ways to look at an output without sparkflow."""

import warnings
from pathlib import Path

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import sparkflow as sf


def _polars(columns):
    return pytest.importorskip("polars").DataFrame(columns)


in_process = pytest.mark.parametrize(
    "make", [pa.table, pd.DataFrame, _polars], ids=["arrow", "pandas", "polars"]
)


def ids(*numbers):
    return pa.table({"id": pa.array(numbers, pa.int64())})


def column(path, name="id"):
    """A column as pyarrow reads it from a folder, sorted unless it has nulls."""
    values = pq.read_table(path)[name].to_pylist()
    return values if None in values else sorted(values)


def everything(path):
    """The bytes of each file in a folder and below it, hidden or not."""
    return {file: file.read_bytes() for file in Path(path).rglob("*") if file.is_file()}


def values(state):
    """The total and the counts in a dict of resources, or of what `sf.reduce` gives for them."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", sf.SparkflowWarning)  # of a map that was not reduced
        total = state["total"]
        return int(getattr(total, "value", total)), state["counts"].to_dict()


def expected(numbers, start=100):
    """What `values` gives for a tally of these ids."""
    parities = [number % 2 for number in numbers]
    return start + sum(numbers), {parity: parities.count(parity) for parity in set(parities)}


def tally(start=100):
    """New resources: the sum of the ids from a start, and how many are even and odd."""
    return {
        "total": sf.Variable(start, merge="sum"),
        "counts": sf.MutableHashTable(int, int, 0, merge="sum"),
    }


def counted(state, frame, trace=None, bad=(), **options):
    """A map that adds each id to a tally and doubles it. It raises for those in `bad`."""
    total, counts = state["total"], state["counts"]

    def count(id):
        if trace is not None:
            trace.add(id)
        total.accumulate(id)
        counts.accumulate(id % 2, 1)
        if id in bad:
            raise KeyError("a bad row")
        return 2 * id

    return sf.map_rows(count, frame, schema="twice long", **options)


def write(state, frame, path, **options):
    """Count a frame, and write it with its tally."""
    return sf.write(counted(state, frame), path, state, **options)


def assert_holds(path, numbers, *states, start=100):
    """The output has these ids, and its stored tally and some others are theirs."""
    assert column(path) == sorted(numbers)
    for state in (sf.load(path), *states):
        assert values(state) == expected(numbers, start)
