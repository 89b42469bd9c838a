"""Reading a task's input ahead changes neither its rows nor its errors."""

import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

from sparkflow.engines.spark import read_ahead
from sparkflow.engines.spark.read_ahead import ReadAhead

MEGABYTE = pa.array([b"x" * 2**20])


def source(count, read, error=None):
    for number in range(count):
        read.append(number)
        yield pa.record_batch([[number], MEGABYTE], names=["n", "bulk"])
    if error:
        raise error


@given(st.lists(st.integers(0, 4), max_size=12), st.booleans())
def test_every_batch_comes_in_order_and_then_the_error(outputs, fails):
    ahead = ReadAhead(source(len(outputs), [], OSError() if fails else None))
    for number, count in enumerate(outputs):
        assert next(ahead)["n"][0].as_py() == number
        for _ in range(count):
            ahead.after_output()
    with pytest.raises(OSError if fails else StopIteration):
        next(ahead)


def test_only_a_stalled_task_reads_ahead_and_not_far(monkeypatch):
    monkeypatch.setattr(read_ahead, "_MOST_BYTES", 6 * 2**20)
    ahead = ReadAhead(source(50, read := []))
    for _ in range(3):
        next(ahead)
        ahead.after_output()
    assert len(read) == 3
    for _ in range(20):
        ahead.after_output()
        ahead._thread.join()
    assert len(read) == 3 + 6
