"""`retry_on=`."""

import asyncio
import sys

import pytest

import sparkflow as sf
from tests.verbs.calls.kinds import mapped, of_each_kind

MODULE = """
import sparkflow as sf

total = sf.Variable(0, merge="sum")


class BusyError(Exception):
    pass


def ask(id, trace):
    total.assign_add(1)
    if trace.first(str(id)):
        raise BusyError
    return id
"""


def failing(trace):
    def ask(id):
        trace.add(id)
        raise [ConnectionResetError, KeyError, TimeoutError][id]("no")

    return ask


@of_each_kind
@pytest.mark.parametrize(
    "retry_on",
    [
        (ConnectionError, TimeoutError),
        [ConnectionError, TimeoutError],
        ConnectionError | TimeoutError,
        OSError,
        lambda error: type(error) is not KeyError,
    ],
)
def test_only_the_chosen_errors_are_retried(local, trace, kind, retry_on):
    options = {"retries": 2, "retry_on": retry_on, "on_error": "column"}
    result = mapped(kind, failing(trace), local.range(3), **options)
    kinds = [error["type"] for error in local.column(result, "error")]
    assert kinds == ["ConnectionResetError", "KeyError", "TimeoutError"]
    assert trace.numbers() == [0, 0, 0, 1, 2, 2, 2]


@of_each_kind
def test_a_retry_on_that_raises_fails_the_task(local, trace, kind):
    options = {"retries": 2, "retry_on": lambda error: error.status == 429, "on_error": "column"}
    with pytest.raises(AttributeError, match="in retry_on=, which was given a ConnectionReset"):
        mapped(kind, failing(trace), local.range(1), **options)
    assert trace.numbers() == [0]


@pytest.mark.parametrize("retry_on", [TimeoutError, asyncio.TimeoutError])
def test_either_timeout_stands_for_both(local, trace, retry_on):
    async def ask(id):
        trace.add(id)
        await asyncio.wait_for(asyncio.sleep(60), 0 if id else None)

    options = {"retries": 1, "retry_on": retry_on, "on_error": "column", "timeout": 0.05}
    sf.map_rows(ask, local.range(2), **options)
    assert trace.numbers() == [0, 0, 1, 1]


def test_a_fault_of_the_job_is_not_retried_even_if_it_is_named(local, trace):
    def ask(id):
        trace.add(id)
        raise MemoryError

    with pytest.raises(MemoryError):
        mapped("plain", ask, local.range(1), retries=2, retry_on=MemoryError)
    assert trace.numbers() == [0]


@pytest.mark.contract
def test_a_class_is_known_though_its_module_travels_by_value(engine, trace, tmp_path, monkeypatch):
    (tmp_path / "busy_service.py").write_text(MODULE)
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.delitem(sys.modules, "busy_service", raising=False)
    from busy_service import BusyError, ask, total

    for first, retry_on in ((0, BusyError), (2, lambda error: isinstance(error, BusyError))):
        frame = engine.frame("id long", [(first,), (first + 1,)])
        result = mapped("plain", lambda id: ask(id, trace), frame, retries=1, retry_on=retry_on)
        assert engine.column(result, "y") == [first, first + 1]
        assert sf.reduce(total, result) == first + 2
    del sys.modules["busy_service"]
