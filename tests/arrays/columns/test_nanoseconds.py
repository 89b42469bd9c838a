"""In process, a time that is finer than Spark's microseconds reaches the function as it is."""

import datetime

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

import sparkflow as sf

NOON = pd.Timestamp("2024-03-01 12:00:00.000000001")
FIRSTS = {
    "naive": NOON,
    "zoned": NOON.tz_localize("Asia/Tokyo"),
    "before 1970": pd.Timestamp(-1001),
    "duration": pd.Timedelta(-1001),
}
FRAMES = {
    "pandas": lambda frame: frame,
    "objects": lambda frame: frame.astype({"t": object}),
    "categories": lambda frame: frame.astype({"t": "category"}),
    "arrow": pa.Table.from_pandas,
    "polars": lambda frame: pl.from_arrow(pa.Table.from_pandas(frame)),
}


@pytest.fixture(params=FIRSTS)
def times(request):
    return [FIRSTS[request.param] + pd.Timedelta(n) for n in (999, 0, 1, 0, 5)]


@pytest.fixture(params=FRAMES)
def frame(request, times):
    return FRAMES[request.param](pd.DataFrame({"t": times, "k": [0, 0, 0, 1, 1]}))


def listed(frame, name):
    return pa.table(frame)[name].to_pylist()


def test_a_block_has_every_nanosecond(frame, times):
    def ticks(t):
        assert np.datetime_data(t.dtype)[0] == "ns"
        return {"n": t.astype(np.int64)}

    assert listed(sf.map_blocks(ticks, frame), "n") == [time.value for time in times]


def test_so_has_a_row(frame, times):
    seen = []
    sf.map_rows(lambda t: seen.append(t), frame, schema="")
    assert seen == times


def test_times_that_differ_by_a_nanosecond_are_different_keys(frame, times):
    counted = sf.map_groups(lambda k: {"n": len(k)}, frame, "t")
    assert listed(counted, "n") == [1, 2, 1, 1]
    assert listed(sf.aggregate({"k": "sum"}, frame, "t"), "t") == list(dict.fromkeys(times))
    assert sf.reduce_rows(min, frame, "t") == min(times)


def test_nulls_and_nesting():
    fine = pa.timestamp("ns")
    table = pa.table(
        {
            "t": pa.array([1, None], fine),
            "a": pa.array([[1, 2], [3, 4]], pa.list_(fine)),
            "s": pa.array([{"d": 5}, {"d": 6}], pa.struct([("d", pa.duration("ns"))])),
        }
    )

    def total(t, a, s):
        return {"n": t.astype(int) + a.astype(int).sum(axis=1) + s["d"].astype(int)}

    assert listed(sf.map_blocks(total, table, nulls="skip"), "n") == [9, None]
    objects = pd.DataFrame({"a": [[NOON, None], None]})
    assert listed(sf.map_rows(lambda a: {"n": a and a[0].nanosecond}, objects), "n")[0] == 1


def test_whole_microseconds_come_as_they_do_from_spark():
    frame = pd.DataFrame({"t": pd.Series([NOON.floor("us")], dtype="datetime64[ns]")})
    kinds = sf.map_blocks(lambda t: {"kind": [str(t.dtype)]}, frame)
    assert listed(kinds, "kind") == ["datetime64[us]"]


@pytest.mark.parametrize(
    "values",
    [
        [datetime.date(2024, 3, 1), datetime.datetime(2024, 3, 1, 12)],
        [NOON.floor("us"), FIRSTS["zoned"].floor("us")],
    ],
)
def test_a_column_of_two_kinds_of_time_is_refused(values):
    with pytest.raises(sf.SparkflowError, match="'t' has both"):
        sf.map_rows(lambda t: None, pd.DataFrame({"t": pd.Series(values, dtype=object)}))


def test_nothing_else_is_cut_short_in_silence():
    clock = pa.table({"t": pa.array([1001], pa.time64("ns"))})
    with pytest.raises(sf.SparkflowError, match=r"column 't'.*pa\.Array"):
        sf.map_rows(lambda t: None, clock)

    def ticks(t: pa.Array):
        return {"n": t.cast(pa.int64())}

    assert listed(sf.map_blocks(ticks, clock), "n") == [1001]
    with pytest.raises(sf.SparkflowError, match="does not fit"):
        sf.map_blocks(lambda: np.array([1500], "m8[ps]"), clock, schema="d interval day to second")
    whole = sf.map_blocks(lambda: {"d": np.array([2 * 10**6], "m8[ps]")}, clock)
    assert listed(whole, "d") == [datetime.timedelta(microseconds=2)]
    mixed = [datetime.date(2024, 3, 1), datetime.datetime(2024, 3, 1, 12)]
    for values in (NOON, [NOON], [NOON.to_datetime64()], [pd.Timedelta(1)], mixed):
        with pytest.raises(sf.SparkflowError, match=r"microseconds|dates and timestamps"):
            sf.Distinct().accumulate(values)


def test_outputs_keep_the_nanoseconds_of_the_arguments(frame, times):
    later = [time + pd.Timedelta(1) for time in times]
    blocks = sf.map_blocks(lambda t: {"u": t + np.timedelta64(1, "ns")}, frame)
    assert [time.value for time in listed(blocks, "u")] == [time.value for time in later]
    assert listed(sf.map_rows(lambda t: {"u": t + pd.Timedelta(1)}, frame), "u") == later
    assert listed(sf.aggregate({"t": "min"}, frame, "k"), "t") == [times[1]] * 2
    again = sf.aggregate(lambda t: {"t": t.max()}, frame, "k", "again")
    assert [time.value for time in listed(again, "t")] == [times[0].value, times[4].value]
