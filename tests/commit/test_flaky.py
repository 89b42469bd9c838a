"""The state describes the rows that an action got, or `reduce` raises, on Spark and on Connect."""

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from pyspark.sql import functions as F

import sparkflow as sf

pytestmark = pytest.mark.classic


@pytest.fixture(params=["range", "parquet"])
def ids(request, either, tmp_path):
    if request.param == "range":
        return either.range(0, 60, 1, 2)
    pq.write_table(pa.table({"id": np.arange(60)}), tmp_path / "ids.parquet")
    return sf.read_parquet(either, tmp_path / "ids.parquet")


def failing(frame, total, trace):
    """Each turn, which is the number of the trace's lines, fails as many rows, but other ones."""

    def call(id):
        if total is not None:
            total.accumulate(id)
        if id % 10 == len(trace.lines()):
            raise ConnectionError("the service is busy")
        return id

    return sf.map_rows(call, frame, schema="y long", on_error="column")


def good(rows):
    return sum(row.y or 0 for row in rows)


def test_two_runs_that_fail_on_other_rows_need_a_choice(ids, trace):
    totals = [sf.Variable(0, merge="sum") for _ in range(2)]
    for place, total in enumerate(totals):
        trace.clear()
        mapped = failing(ids, total, trace)
        first = good(mapped.collect())
        trace.add("again")
        last = good(mapped.select("y").collect())
        with pytest.raises(sf.SparkflowError, match="rows that failed.*run='first' or run='last'"):
            sf.reduce(total, mapped)
        which = ["first", "last"][place]
        assert sf.reduce(total, mapped, run=which) == [first, last][place] != [last, first][place]


def test_a_flaky_map_without_state_shows_in_the_next_one(ids, trace):
    total = sf.Variable(0, merge="sum")
    mapped = sf.map_rows(lambda y: total.accumulate(y or 0), failing(ids, None, trace), schema="")
    first = good(mapped.collect())
    trace.add("again")
    mapped.count()
    with pytest.raises(sf.SparkflowError, match="changed between runs"):
        sf.reduce(total, mapped)
    assert sf.reduce(total, mapped, run="first") == first


def test_a_repeatable_map_that_is_shown_counted_and_written_reduces(either, trace, tmp_path):
    total = sf.Variable(0, merge="sum")
    mapped = failing(either.range(0, 60, 1, 2).repartition(3), total, trace)
    mapped.show(2)
    assert mapped.count() == 60
    mapped.write.parquet(str(tmp_path / "out"))
    assert sf.reduce(total, mapped) == pq.read_table(tmp_path / "out").to_pandas()["y"].sum()


def test_a_show_does_not_compete_with_the_write(either, trace):
    total = sf.Variable(0, merge="sum")
    frame = either.range(0, 60, 1, 3).withColumn("now", F.current_timestamp())
    mapped = failing(frame, total, trace)
    mapped.show(25)
    trace.add("again")
    written = good(mapped.collect())
    trace.add("again")
    mapped.show(25)
    assert sf.reduce(total, mapped, recompute=False) == written


def test_run_is_checked():
    total = sf.Variable(0, merge="sum")
    with pytest.raises(ValueError, match="run='latest'; expected 'first' or 'last'"):
        sf.reduce(total, sf.map_rows(total.accumulate, pa.table({"v": [1]})), run="latest")
