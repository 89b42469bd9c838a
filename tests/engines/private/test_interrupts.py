"""Ctrl-C stays an interrupt, although Py4J may lose the connection that it opens next."""

from unittest import mock

import pytest
from py4j.protocol import Py4JNetworkError

from sparkflow.engines.private import jvm


def interrupted(clean_up):
    try:
        raise KeyboardInterrupt
    finally:
        clean_up()


def lose_the_connection():
    raise Py4JNetworkError("Answer from Java side is empty")


@pytest.mark.parametrize("clean_up", [lambda: None, lose_the_connection], ids=["clean", "lost"])
@pytest.mark.parametrize("failures", [0, 1])
def test_the_work_is_cancelled_and_the_interrupt_raised(clean_up, failures):
    cancel = mock.Mock(side_effect=[Py4JNetworkError()] * failures + [None])
    with pytest.raises(KeyboardInterrupt), jvm.on_interrupt(cancel):
        interrupted(clean_up)
    assert cancel.call_count == failures + 1


def test_a_lost_connection_of_another_cause_is_raised():
    cancel = mock.Mock()

    def job():
        with jvm.on_interrupt(cancel):
            lose_the_connection()

    with pytest.raises(Py4JNetworkError):
        job()
    with pytest.raises(Py4JNetworkError):
        interrupted(job)  # as when a user's own handler calls `reduce`
    cancel.assert_not_called()
