"""After any sequence of changes, kills and choices, an update holds what a clean run would.

The folder `model` has the script, the oracle and the drawing of steps. A failure prints its steps.
"""

import random

import pytest

from tests import LONG
from tests.support.engines import CONNECT
from tests.verbs.update.model.draws import EVERYTHING, USUAL, Draws
from tests.verbs.update.model.inputs import OnSpark
from tests.verbs.update.model.sequences import Sequence
from tests.verbs.update.model.standin import InProcess

# Resources are used again after a write that raised, whose map nothing has reduced.
pytestmark = pytest.mark.filterwarnings("ignore::sparkflow.SparkflowWarning")


def play(engine, draws, folder, kinds, steps):
    """A sequence for each pair of a kind of input and whether rows fail, and more if need be."""
    for number in range(40):
        setup = draws.setup(*kinds[number % len(kinds)])
        sequence = Sequence(engine, setup, folder / str(number), draws)
        for _ in range(steps):
            sequence.step()
        for _ in range(steps if number >= len(kinds) - 1 else 0):
            if draws.unmet:
                sequence.step()
        sequence.end()
        if number >= len(kinds) - 1 and not draws.unmet:
            break
    assert not draws.unmet


EVERY_KIND = [("files", False), ("rows", True), ("files", True), ("rows", False)]


@pytest.mark.once
@pytest.mark.parametrize("seed", range(40 if LONG else 1))
def test_without_a_jvm(seed, tmp_path, monkeypatch):
    engine = InProcess(monkeypatch, random.Random(seed))
    play(engine, Draws(seed, EVERYTHING), tmp_path, EVERY_KIND, 20)


def on_spark(spark, seed, folder, kinds):
    if LONG:
        play(OnSpark(spark), Draws(seed, EVERYTHING), folder, EVERY_KIND, 10)
    else:
        play(OnSpark(spark), Draws(seed, USUAL), folder, kinds, 6)


@pytest.mark.parametrize("seed", range(5) if LONG else [0])
def test_on_a_cluster(spark, seed, tmp_path):
    on_spark(spark, seed, tmp_path, EVERY_KIND[:2])


@CONNECT
@pytest.mark.parametrize("seed", range(5, 10) if LONG else [5])
def test_on_spark_connect(connect, seed, tmp_path):
    on_spark(connect, seed, tmp_path, EVERY_KIND[:1:-1])


@pytest.mark.contract
def test_a_short_sequence(spark, tmp_path):
    draws = Draws(0, {"kill", "killed work reused", "replace", "gone=drop"})
    play(OnSpark(spark), draws, tmp_path, [("rows", False)], 3)
