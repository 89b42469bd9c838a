"""After any sequence of changes, kills and choices, an update holds what a clean run would.

The folder `model` has the script, the oracle and the drawing of steps. A failure prints its steps.
"""

import random

import pytest

from sparkflow.commit.updating import stretches
from tests import LONG
from tests.engines.spark.parquet.test_verbs import either  # noqa: F401
from tests.verbs.update.model.inputs import OnSpark
from tests.verbs.update.model.script import Setup
from tests.verbs.update.model.sequences import EVERYTHING, RARE, Sequence
from tests.verbs.update.model.standin import InProcess

# Resources are used again after a write that raised, whose map nothing has reduced.
pytestmark = pytest.mark.filterwarnings("ignore::sparkflow.SparkflowWarning")


def drawn(chance, kind, **fixed):
    options = {name: chance.random() < 0.5 for name in ("blocks", "errors", "chained", "filtered")}
    return Setup(kind, **options | fixed)


def play(sequence, steps, is_enough=lambda: True):
    """Take so many steps, and up to 30 more until that is enough."""
    for step in range(steps + 30):
        if step >= steps and is_enough():
            break
        sequence.step()
    sequence.end()


@pytest.mark.once
@pytest.mark.parametrize("seed", range(40 if LONG else 1))
def test_many_sequences_without_a_jvm(seed, tmp_path, monkeypatch):
    chance, met = random.Random(seed), set()
    engine = InProcess(monkeypatch, random.Random(seed))
    monkeypatch.setattr(stretches, "LEAST", 2)  # so that these few rows have stretches
    monkeypatch.setattr("os.fsync", lambda descriptor: None)
    for number in range(20):
        setup = drawn(chance, "rows", errors=bool(number % 2))
        play(Sequence(engine, setup, tmp_path / str(number), chance, met, rare=True), 20)
        if number >= 3 and met == EVERYTHING | RARE:
            break
    assert met == EVERYTHING | RARE


@pytest.mark.parametrize("seed", range(10 if LONG else 1))
@pytest.mark.spark
def test_sequences_on_spark(either, seed, tmp_path):  # noqa: F811
    chance, engine = random.Random(seed), OnSpark(either)
    for number, kind in enumerate(["files", "rows"]):
        met = set()
        setup = drawn(chance, kind, errors=bool((seed + number) % 2))
        sequence = Sequence(engine, setup, tmp_path / kind, chance, met, partition_by=[None, 'part'][number])
        play(sequence, 6, lambda: met >= EVERYTHING)
        assert met >= EVERYTHING
from tests.verbs.update.test_model_overlaps import *  # TEMP
